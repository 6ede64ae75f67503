"""From terms to design columns, by patsy's rules for contrasts and names."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy
from patsy.contrasts import code_contrast_matrix
from patsy.redundancy import pick_contrasts_for_term

from diffs_mixed._typing import Array
from diffs_mixed.design.evaluation import Factor
from diffs_mixed.design.formula import Formula, Term
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.levels import MOST_COLUMNS
from diffs_mixed.exceptions import FormulaError, LimitError

INTERCEPT = "Intercept"

# A factor's code, and which of its columns to take or, if it is categorical, each level's value.
Piece = tuple[str, int | Array]
Recipe = tuple[Piece, ...]  # a design column is the product of its pieces
Codings = dict[Term, list[dict[str, bool]]]  # by term and subterm: is a categorical coded in full?


@dataclass(frozen=True)
class Coding:
    """How to make each column of the stacked design."""

    layout: Layout
    recipes: tuple[Recipe, ...]

    def build(self, values: Mapping[str, Array], rows: Array | slice, count: int) -> Array:
        """(d, count) the transposed design of some rows. The response is 0 if not in `values`."""
        taken: dict[str, Array] = {}
        design = np.empty((len(self.recipes), count))
        for out, recipe in zip(design, self.recipes, strict=True):
            if not recipe or recipe[0][0] not in values:
                out[:] = 0.0 if recipe else 1.0
                continue
            for position, (code, selector) in enumerate(recipe):
                if code not in taken:
                    whole = values[code]
                    fast = isinstance(rows, np.ndarray) and whole.flags.c_contiguous
                    part = whole.take(rows, axis=0) if fast else whole[rows]  # type: ignore[arg-type]
                    taken[code] = part if isinstance(selector, int) else part.astype(np.intp)
                part = taken[code]
                if not isinstance(selector, int):
                    part = selector.take(part)
                elif part.ndim == 2:
                    part = part[:, selector]
                if position:
                    out *= part
                else:
                    out[:] = part
        return design

    def without_global_intercept(self) -> "Coding":
        old = self.layout
        at = len(old.local) + old.common.index(INTERCEPT)
        common = tuple(name for name in old.common if name != INTERCEPT)
        layout = Layout(old.response, old.heterogeneous, old.extra, common, old.random)
        return Coding(layout, self.recipes[:at] + self.recipes[at + 1 :])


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


def learn_coding(
    formula: Formula, factors: Mapping[str, Factor], contrasts: Mapping[str, Any]
) -> Coding:
    varying, common = formula.heterogeneous, formula.common
    categorical = [term for term in varying if not _numeric_part(term, factors)]
    constant = sorted(categorical, key=len)[:1]  # the heterogeneous term that spans the constant
    if constant:
        common = tuple(term for term in common if term)
    others = sorted((term for term in (*varying, *common) if term not in constant), key=len)
    fixed = _choose_codings([*constant, *others], factors)
    random = _choose_codings(sorted(formula.random or (), key=len), factors)
    _check_width([random, fixed], factors)

    z = _columns(varying, fixed, factors, contrasts)
    x = _columns(common, fixed, factors, contrasts)
    r = z
    if formula.random is not None:
        twins = {_identity(recipe): (name, recipe) for name, recipe in (*x, *z)}
        written = _columns(formula.random, random, factors, contrasts)
        r = [twins.get(_identity(recipe), (name, recipe)) for name, recipe in written]
    in_z = {_identity(recipe) for _, recipe in z}
    e = [(name, recipe) for name, recipe in r if _identity(recipe) not in in_z]
    for columns in (z + x, z + e):
        _require_distinct([name for name, _ in columns])
    layout = Layout(formula.response, *(tuple(name for name, _ in part) for part in (z, e, x, r)))
    recipes = (*(recipe for _, recipe in (*z, *e, *x)), ((formula.response, 0),))
    return Coding(layout, recipes)


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise FormulaError(
            f"Two design columns would be named {repeated!r}. Rename the column, or the levels "
            "that print alike."
        )
