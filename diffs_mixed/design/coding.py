"""From factors to design columns: their levels, and patsy's rules for contrasts and names."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.contrasts import code_contrast_matrix
from patsy.redundancy import pick_contrasts_for_term

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import (
    Column,
    Kind,
    date_message,
    disguised_text,
    example_of,
    occurring,
    recode,
    require_numbers,
    sort_order,
    union,
)
from diffs_mixed.design.expression import Categories
from diffs_mixed.design.factors import Evaluated, Factor
from diffs_mixed.design.formula import Formula, Term, refuse_ratios
from diffs_mixed.design.labels import merged, respelt
from diffs_mixed.design.layout import INTERCEPT, MOST_COLUMNS, Layout
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.exceptions import FormulaError, InputError, LimitError

# A factor's code, and which of its columns to take or, if it is categorical, each level's value.
Piece = tuple[str, int | Array]
Recipe = tuple[Piece, ...]  # a design column is the product of its pieces
Codings = dict[Term, list[dict[str, bool]]]  # by term and subterm: is a categorical coded in full?


@dataclass(frozen=True)
class Observed:
    """What some rows show of a factor."""

    factor: Factor
    kind: Kind
    width: int
    declared: Categories | None
    seen: pd.Index | None  # None if numeric
    order: pd.Index | None  # all categories of a pandas categorical
    ordered: bool = False

    def __add__(self, other: "Observed") -> "Observed":
        if (self.seen is None, self.width) != (other.seen is None, other.width):
            raise InputError(
                f"{self.factor.code} has a different type or width in different partitions. "
                "Give its columns one dtype, with astype or the reader's dtype=."
            )
        if self.seen is None:
            return self
        # If each partition found its own categories, their order means nothing.
        order = self.order if self.order is not None and self.order.equals(other.order) else None
        return _within_limit(replace(self, seen=union(self.seen, other.seen), order=order))


def observe(value: Evaluated, data: ModelFrame, response: bool) -> Observed:
    column, factor = value.column, value.factor
    if response:
        if column.width > 1 or value.declared:
            raise FormulaError(f"The response {factor.code} must be one numeric column.")
        if column.kind == "date" or not (column.ordered or _could_be_two(column, factor.code)):
            require_numbers(column, factor.code, "The response")
    if (response and column.labels is None) or (column.kind == "number" and not value.declared):
        return Observed(factor, "number", column.width, None, None, None)
    codes, labels = merged(*column.coded(factor.code), factor.code)
    seen = labels
    if column.kind != "flag" or value.declared:
        seen = labels[occurring(codes[data.usable_positions()], len(labels))]
    order = labels if column.kind == "category" else None
    return _within_limit(
        Observed(factor, column.kind, 1, value.declared, seen, order, column.ordered)
    )


def _could_be_two(column: Column, name: str) -> bool:
    """Whether a response holds labels that are no numbers in disguise, or a factor of 0 and 1."""
    if column.labels is None:
        return False
    is_factor = column.kind == "category" and len(column.labels) == 2
    return is_factor or not disguised_text(column.labels, name)


def _response_recipe(found: Observed, factor: Factor) -> Recipe:
    """Labels count as their positions, from 0."""
    if factor.levels is None:
        return ((factor.code, 0),)
    if len(factor.levels) > 2 and not (found.ordered and found.order is not None):
        raise InputError(
            f"The response must be numeric, have two labels, or be ordered, but {factor.code!r} "
            f"holds {quoted(factor.levels)}. Convert it to numbers, or give the labels' order with "
            "pd.Categorical(..., categories=[...], ordered=True)."
        )
    return ((factor.code, np.arange(len(factor.levels), dtype=float)),)


def _refuse_disguises(found: Observed) -> None:
    if found.declared or found.seen is None:
        return
    if found.kind == "date":
        raise InputError(date_message(found.factor.code, example_of(found.seen)))
    if found.kind == "text" and (reason := disguised_text(found.seen, found.factor.code)):
        raise InputError(reason)
    if found.factor.bare and found.seen.dtype == object:
        numbers = sum(isinstance(level, int | float) for level in found.seen.tolist())
        if len(found.seen) / 2 < numbers < len(found.seen):
            raise InputError(
                f"{found.factor.code} is a categorical of numbers and some labels, so each number "
                "would get its own column. For Stata's numbers, pass convert_categoricals=False to "
                f"pd.read_stata; for categories write C({found.factor.code})."
            )


def _within_limit(found: Observed) -> Observed:
    if found.seen is not None and len(found.seen) > MOST_COLUMNS:
        _refuse_disguises(found)
        raise LimitError(
            f"{found.factor.code} has at least {len(found.seen):,} levels, and a design may have "
            f"{MOST_COLUMNS:,} columns. If it is an identifier, pass it as groups= or leave it "
            "out; for an intercept in each domain, pass domain_effects=True in its place; if it "
            "is a quantity, make it numeric."
        )
    return found


def _learn_factor(found: Observed) -> tuple[Factor, Any]:
    """With its width, or with the levels that occur; and the contrast for those, if it has one."""
    if found.seen is None:
        return replace(found.factor, width=found.width), None
    _refuse_disguises(found)
    code, declared, order = found.factor.code, found.declared, found.order
    if declared and declared.levels is not None:
        order = _declared_levels(declared.levels, found.seen, code)
    seen = respelt(found.seen, code, order).unique()  # partitions may spell otherwise
    levels = seen[sort_order(seen)] if order is None else order[seen.get_indexer(order) >= 0]
    factor = replace(found.factor, levels=levels)
    return factor, declared and _on_occurring_levels(declared.contrast, order, factor)


def _declared_levels(levels: object, seen: pd.Index, code: str) -> pd.Index:
    if not pd.api.types.is_list_like(levels):
        raise FormulaError(f"In {code}, levels= must be a list.")
    order = pd.Index(list(levels), tupleize_cols=False)  # type: ignore[call-overload]
    if not order.is_unique:
        raise FormulaError(f"In {code}, levels= repeats a level. Give each once.")
    unknown = seen[order.get_indexer(respelt(seen, code, order)) < 0]
    if len(unknown):
        raise InputError(f"{code} meets {quoted(unknown)}. Add that to its levels=.")
    return order


class _LowestDegrees:
    """patsy's polynomial contrasts of all levels, as far as those at `rows` can estimate them."""

    def __init__(self, contrast: patsy.Poly, levels: list[Any], rows: Array) -> None:
        self._contrast, self._levels, self._rows = contrast, levels, rows

    def _first(self, coded: patsy.ContrastMatrix, count: int) -> patsy.ContrastMatrix:
        return patsy.ContrastMatrix(coded.matrix[self._rows, :count], coded.column_suffixes[:count])

    def code_with_intercept(self, levels: list[Any]) -> patsy.ContrastMatrix:
        return self._first(self._contrast.code_with_intercept(self._levels), len(levels))

    def code_without_intercept(self, levels: list[Any]) -> patsy.ContrastMatrix:
        return self._first(self._contrast.code_without_intercept(self._levels), len(levels) - 1)


def _on_occurring_levels(contrast: Any, declared: pd.Index | None, factor: Factor) -> Any:
    """The contrast that means on the factor's levels what `contrast` means on the declared.

    A contrast counts the declared levels, as in patsy, but only those with rows get columns.
    """
    if declared is None or factor.levels is None or len(declared) == len(factor.levels):
        return contrast
    levels, rows = declared.tolist(), declared.get_indexer(factor.levels)
    contrast = patsy.Poly() if contrast is patsy.Poly else contrast
    if isinstance(contrast, patsy.Poly):
        for_all = contrast.scores is None or np.size(contrast.scores) == len(levels)
        return _LowestDegrees(contrast, levels, rows) if for_all else contrast
    if isinstance(contrast, patsy.Treatment | patsy.Sum):
        level = contrast.omit if isinstance(contrast, patsy.Sum) else contrast.reference
        if level not in levels and isinstance(level, int) and -len(levels) <= level < len(levels):
            level = levels[level]
        if level in levels and level not in factor.levels:
            raise FormulaError(
                f"{factor.code} names the level {level!r}, which has no usable row. Name one of "
                f"{quoted(factor.levels)}."
            )
        return type(contrast)(level)
    if isinstance(contrast, patsy.ContrastMatrix) and len(contrast.matrix) == len(levels):
        used = contrast.matrix[rows].any(axis=0)
        suffixes = np.array(contrast.column_suffixes)[used].tolist()
        return patsy.ContrastMatrix(contrast.matrix[rows][:, used], suffixes)
    if isinstance(contrast, list | np.ndarray) and len(contrast) == len(levels):
        return [contrast[row] for row in rows]
    return contrast


def conform(value: Evaluated, factor: Factor, data: ModelFrame) -> Array:
    """Numbers, or codes into the learned levels, as the design reads them."""
    column = value.column
    if factor.levels is None:
        require_numbers(column, factor.code, "A term that was fitted as a number")
        if column.width != factor.width:
            raise FormulaError(f"{factor.code} no longer gives {factor.width} columns.")
        return column.values
    (codes, labels), levels = column.coded(factor.code), factor.levels
    if (labels.dtype.kind == "b") != (levels.dtype.kind == "b"):  # 0 and 1 stand for booleans
        labels, levels = (i.astype(int) if i.dtype.kind == "b" else i for i in (labels, levels))
    positions = levels.get_indexer(respelt(labels, factor.code, levels))
    if (positions < 0).any():
        unseen = occurring(codes[data.usable_positions()], len(labels)) & (positions < 0)
        if unseen.any():
            raise InputError(
                f"{factor.code} has the level {quoted(labels[unseen])}, which the fit has not "
                f"seen. It knows {quoted(factor.levels, 8)}. Recode or remove those rows, or "
                "fit all the rows again."
            )
    if np.array_equal(positions, np.arange(len(positions))):
        return codes
    return recode(codes, positions)


def _numeric_part(term: Term, factors: Mapping[str, Factor]) -> frozenset[str]:
    return frozenset(code for code in term if factors[code].levels is None)


def _in_patsy_order(terms: Sequence[Term], factors: Mapping[str, Factor]) -> list[Term]:
    buckets = list(dict.fromkeys([frozenset(), *(_numeric_part(t, factors) for t in terms)]))
    return sorted(terms, key=lambda t: (buckets.index(_numeric_part(t, factors)), len(t)))


def _choose_codings(terms: Sequence[Term], factors: Mapping[str, Factor]) -> Codings:
    """Each term gets what the terms before it do not span."""
    used: dict[frozenset[str], set[Any]] = {}
    codings = {}
    for term in terms:
        numeric = _numeric_part(term, factors)
        if 2 ** (len(term) - len(numeric)) > MOST_COLUMNS:
            raise _too_wide(term, 2 ** (len(term) - len(numeric)))
        spanned = used.setdefault(numeric, set())
        codings[term] = pick_contrasts_for_term(patsy.Term(term), numeric, spanned)
    return codings


def _too_wide(term: Term, count: int) -> LimitError:
    return LimitError(
        f"The design would have {count:,} columns or more, and the limit is {MOST_COLUMNS:,}. "
        f"The widest term is {':'.join(term)}. Leave it out, or merge some of its levels."
    )


def _check_width(parts: Sequence[Codings], factors: Mapping[str, Factor]) -> None:
    """Count columns before any contrast matrix is made."""

    def width(code: str, coding: dict[str, bool]) -> int:
        levels = factors[code].levels
        if levels is None:
            return factors[code].width
        return len(levels) - (not coding[code]) if code in coding else 1

    widths = {
        term: sum(math.prod(width(code, coding) for code in term) for coding in codings)
        for part in parts
        for term, codings in part.items()
    }
    if sum(widths.values()) > MOST_COLUMNS:
        raise _too_wide(max(widths, key=widths.__getitem__), sum(widths.values()))


def _pieces(factor: Factor, full: bool, contrast: Any) -> list[tuple[str, Piece]]:
    code = factor.code
    if factor.levels is None:
        return [
            (f"{code}[{j}]" if factor.width > 1 else code, (code, j)) for j in range(factor.width)
        ]
    levels = factor.levels.tolist()
    if len(levels) == 1 and not full:
        raise FormulaError(
            f"{code} has the one level {levels[0]!r} in the usable rows, so it has no effect to "
            "estimate. Remove it from the formula."
        )
    try:
        coded = code_contrast_matrix(full, levels, contrast, default=patsy.Treatment)
        matrix = np.array(coded.matrix.T, dtype=float, order="C")
        if matrix.shape[1] != len(levels) or not np.isfinite(matrix).all():
            raise ValueError("the contrast needs a row of finite numbers for each level")
    except Exception as error:
        raise FormulaError(
            f"Cannot code {code} on the {len(levels)} levels that occur: {error}."
        ) from error
    pairs = zip(coded.column_suffixes, matrix, strict=True)
    return [(code + suffix, (code, vector)) for suffix, vector in pairs]


def _columns(
    terms: Sequence[Term],
    codings: Codings,
    factors: Mapping[str, Factor],
    contrasts: Mapping[str, Any],
) -> list[tuple[str, Recipe]]:
    columns = []
    for term in _in_patsy_order(terms, factors):
        if not codings[term]:
            raise FormulaError(
                f"The heterogeneous terms already span {':'.join(term)}. Remove it from the "
                "global part."
            )
        for coding in codings[term]:
            choices = [
                _pieces(factors[code], coding.get(code, False), contrasts.get(code))
                for code in term
                if code in coding or factors[code].levels is None
            ]
            for backwards in itertools.product(*reversed(choices)):  # the first varies fastest
                name = ":".join(name for name, _ in reversed(backwards)) or INTERCEPT
                columns.append((name, tuple(piece for _, piece in reversed(backwards))))
    return columns


def _identity(recipe: Recipe) -> frozenset[Any]:
    """Equal for columns with equal values, as a:b and b:a, or k[b] and k[T.b]."""
    return frozenset((c, s if isinstance(s, int) else s.tobytes()) for c, s in recipe)


def learn_columns(
    formula: Formula, observed: Sequence[Observed]
) -> tuple[tuple[Factor, ...], Layout, tuple[Recipe, ...]]:
    """The factors with their levels, and the name and recipe of each column.

    The recipes are those of the stacked design, and then of the membership's columns.
    """
    learned = [*map(_learn_factor, observed)]
    factors = {factor.code: factor for factor, _ in learned}
    contrasts = {factor.code: contrast for factor, contrast in learned}
    refuse_ratios(formula, {code for code, factor in factors.items() if factor.levels is None})
    for code in formula.offsets:
        if factors[code].levels is not None or factors[code].width > 1:
            raise FormulaError(
                f"offset({code}) must be one column of numbers. Convert it, as with .astype(float)."
            )
    if (n := formula.trials) and (factors[n].levels is not None or factors[n].width > 1):
        raise InputError(f"The trials {n} must be one column of whole numbers. Convert it.")
    varying, common = formula.heterogeneous, formula.common
    categorical = [term for term in varying if not _numeric_part(term, factors)]
    constant = sorted(categorical, key=len)[:1]  # the heterogeneous term that spans the constant
    if constant:
        common = tuple(term for term in common if term)
    others = sorted((term for term in (*varying, *common) if term not in constant), key=len)
    fixed = _choose_codings([*constant, *others], factors)
    random = _choose_codings(sorted(formula.random or (), key=len), factors)
    membership = _choose_codings(sorted(formula.membership, key=len), factors)
    _check_width([random, fixed], factors)
    _check_width([membership], factors)

    z = _columns(varying, fixed, factors, contrasts)
    x = _columns(common, fixed, factors, contrasts)
    r = z
    if formula.random is not None:
        twins = {_identity(recipe): (name, recipe) for name, recipe in (*x, *z)}
        written = _columns(formula.random, random, factors, contrasts)
        r = [twins.get(_identity(recipe), (name, recipe)) for name, recipe in written]
    in_z = {_identity(recipe) for _, recipe in z}
    e = [(name, recipe) for name, recipe in r if _identity(recipe) not in in_z]
    w = _columns(formula.membership, membership, factors, contrasts)[1:]
    for columns in (z + x, z + e, w):
        _require_distinct([name for name, _ in columns])

    names = [tuple(name for name, _ in part) for part in (z, e, x, r, w)]
    layout = Layout(formula.response, names[0], names[1], names[2], names[3], membership=names[4])
    y = [(formula.response, _response_recipe(observed[-1], factors[formula.response]))]
    return tuple(factors.values()), layout, tuple(recipe for _, recipe in (*z, *e, *x, *y, *w))


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise FormulaError(f"Two design columns would be named {repeated!r}. Rename one.")
