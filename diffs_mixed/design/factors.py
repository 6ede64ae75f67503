"""A formula's factors: the columns that each reads, and its value on the usable rows."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import Column, not_numbers, number_column, read_column
from diffs_mixed.design.expression import (
    DIFF,
    LAG,
    Categories,
    Dependence,
    Expression,
    functions_of,
    lag_functions,
    parse_expression,
)
from diffs_mixed.design.formula import Formula
from diffs_mixed.design.frames import aligned_series, names_in, reindexed, suggestion
from diffs_mixed.design.labels import in_form
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.design.scope import ABSENT, Scope, meaning
from diffs_mixed.design.transforms import PartLearned, Recorder, State
from diffs_mixed.design.wording import as_term
from diffs_mixed.exceptions import FormulaError, InputError

_PROBE_ROWS = 37
_ARRAYS = np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray


@dataclass(frozen=True)
class Factor:
    """One variable of the design, and what was learned about it."""

    code: str
    columns: tuple[str, ...]  # that it reads
    bare: bool  # its value is its one column
    states: tuple[State, ...] = ()  # of its stateful calls
    rowwise: bool = True  # False if its value depends on other rows
    levels: pd.Index | None = None  # None if numeric
    width: int = 1
    # Its columns that are calls of lag() or diff(), each with the data's columns that it reads.
    lags: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def expression(self) -> Expression:
        return parse_expression(self.code, functions_of([code for code, _ in self.lags]))

    def stateful_calls(self, scope: Scope) -> int:
        return 0 if self.bare else self.expression.stateful_calls(scope)

    def dependences(self, remembered: bool = False) -> list[Dependence]:
        """Where its code is seen to use other rows; with `remembered`, in settings too."""
        found = () if self.bare else self.expression.dependences
        of_columns = (d for d in found if not d.variables.isdisjoint(stored_columns([self])))
        return [d for d in of_columns if remembered or not d.remembered]

    def outside_names(self, parts: frozenset[str] = frozenset()) -> set[str]:
        """What it takes from the caller and not from the data. See `Scope.parts`."""
        if self.bare and not self.lags:
            return set()
        whole = parse_expression(self.code, (), parts)
        functions = {*whole.functions} - {LAG if self.lags else None}
        return functions | ({*whole.variables} - {*stored_columns([self])})

    def require_rowwise(self, action: str) -> None:
        if not self.rowwise or self.dependences():
            raise FormulaError(
                f"The value of {self.code} depends on the other rows, so it cannot be {action}. "
                "Use center(), standardize() or C(), which remember the whole data, or compute "
                "the term as a column first."
            )


@dataclass(frozen=True)
class Evaluated:
    """A factor's value, as long as the model frame."""

    factor: Factor
    column: Column
    declared: Categories | None = None  # the arguments of C(), without the data
    notes: tuple[str, ...] = ()  # warnings
    doubts: tuple[str, ...] = ()  # reasons not to fit it
    is_partial: bool = False  # whether a NaN from complete rows is a fault, as that of log(-1)


def _is_flat_list(value: Any) -> bool:
    """Of numbers or labels, and not the rows of a matrix."""
    return isinstance(value, list) and not (value and isinstance(value[0], list | np.ndarray))


def with_outside_columns(formula: Formula, frame: pd.DataFrame, namespace: Any) -> pd.DataFrame:
    """The frame plus those of the caller's variables that hold a value a row."""
    known, outside = names_in(frame), {}
    for expression in map(parse_expression, (*formula.factors, formula.response)):
        for name in expression.variables:
            if name in known or name not in namespace:
                continue
            value = namespace[name]
            vector = isinstance(value, _ARRAYS) and value.ndim == 1
            if (vector and len(value) == len(frame)) or (
                expression.bare and (vector or _is_flat_list(value))
            ):
                outside[name] = aligned_series(value, frame.index, repr(name)).array
    if outside:
        frame = frame.copy(deep=False)
        for name, values in outside.items():
            frame[name] = values
    return frame


def bind_factors(
    formula: Formula, frame: pd.DataFrame, namespace: Any, timed: bool
) -> tuple[Factor, ...]:
    """The formula's factors with the columns they read, the response last.

    Only a model that is `timed` has lags; in another, lag may be a function of the caller's.
    """
    known, factors = names_in(frame), []
    functions = lag_functions(meaning(DIFF, namespace)) if timed else ()
    for code in (*formula.factors, formula.response):
        expression = parse_expression(code, functions)
        columns = _columns_read(expression, [*known, *expression.lags], namespace)
        lags = tuple(
            (call, _columns_read(parse_expression(call), known, namespace))
            for call in expression.lags
        )
        factors.append(Factor(code, columns, bool(expression.bare and columns), lags=lags))
    return tuple(factors)


def _columns_read(expression: Expression, known: list[Any], namespace: Any) -> tuple[str, ...]:
    columns = []
    for name in expression.variables:
        value = meaning(name, namespace)
        as_data = name in (expression.bare, expression.categorized)
        if name in known and not _means_code(name, value, expression.code):
            columns.append(name)
        elif value is ABSENT or (as_data and not pd.api.types.is_list_like(value)):
            raise FormulaError(_unknown(name, known))
    return tuple(columns)


def _means_code(name: Any, value: Any, code: str) -> bool:
    """As np does in np.log(x) and Sum in C(k, Sum), even if a column has that name."""
    if isinstance(value, ModuleType):
        attributes = re.findall(rf"\b{name}\.(\w+)", code)
        return any(hasattr(value, a) and not hasattr(pd.Series, a) for a in attributes)
    contrast = isinstance(value, type) and hasattr(value, "code_without_intercept")
    return contrast and bool(re.match(rf"C\(.*, (contrast=)?{name}[,)]", code))


def _unknown(name: str, known: list[Any]) -> str:
    """With the columns as a formula must name them."""
    terms = [as_term(column) for column in known if isinstance(column, str)]
    advice = suggestion(name, known)
    near = (term for term in terms if term.startswith("Q(") and term[3:-2] in advice)
    spelling = next((f" Write such a name as {term}." for term in near), "")
    return f"The formula's {name!r} is not a column of the data. {advice}{spelling}"


def lags_of(factors: Sequence[Factor]) -> dict[str, Sequence[str]]:
    """The columns that each call of lag() reads."""
    return {code: columns for factor in factors for code, columns in factor.lags}


def stored_columns(factors: Sequence[Factor]) -> list[str]:
    """Those of the data that the factors read, themselves or through their lags."""
    lags = lags_of(factors)
    stored = (each for name in columns_of(factors) for each in lags.get(name, [name]))
    return list(dict.fromkeys(stored))


def columns_of(factors: Sequence[Factor]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in factor.columns))


def evaluate_factors(
    data: ModelFrame, factors: Sequence[Factor], scope: Scope, probe: bool
) -> dict[str, Evaluated]:
    """Evaluate each factor once, learning any state it lacks; nothing if no row is usable.

    Rows in which a term is NaN leave `data`. Stateful terms come last, so that they
    learn from the rows that stay. `probe` asks which terms depend on other rows.
    """
    if not data.counts.usable:
        return {}
    results = {}
    for factor in sorted(factors, key=lambda factor: factor.stateful_calls(scope) > 0):
        if factor.bare:
            result = Evaluated(factor, data.columns[factor.columns[0]])
        else:
            result = _compute(data, factor, scope, probe)
            if result.column.missing is not None:
                data.exclude(factor.code, result.column.missing, undefined=result.is_partial)
            if not data.counts.usable:
                return {}
        results[factor.code] = result
    for code, result in results.items():
        data.refuse_infinite(result.column, code)
    return {factor.code: results[factor.code] for factor in factors}


def learn_next_states(
    data: ModelFrame, factors: Sequence[Factor], scope: Scope
) -> dict[str, State]:
    """What one partition tells the first stateful call of each factor that has no state yet."""
    evaluate_factors(data, [f for f in factors if not f.stateful_calls(scope)], scope, False)
    states = {}
    for factor in factors:
        if data.counts.usable and len(factor.states) < factor.stateful_calls(scope):
            recorder = Recorder(factor.states, by_part=True)
            try:
                _run(data, factor, scope, data.usable_positions(), recorder)
            except PartLearned as learned:
                states[factor.code] = learned.state
    return states


def _run(
    data: ModelFrame, factor: Factor, scope: Scope, positions: Array | slice, recorder: Recorder
) -> tuple[Column, Categories | None]:
    expression = factor.expression
    # Only a term that looks beyond its row can meet the caller's pandas objects, which align.
    index = None if factor.rowwise else data.frame.index[positions]
    inputs = {}
    for name in factor.columns:
        column, categorized = data.columns[name], name == expression.categorized
        column = column if categorized else in_form(column, data.forms.get(name), name)
        series = column.series(positions, keep_codes=categorized)
        inputs[name] = series if index is None else series.set_axis(index)
    try:
        value = expression.evaluate(inputs, scope, recorder)
    except FormulaError as error:
        for name in factor.columns:
            if name != expression.categorized and (reason := not_numbers(data.columns[name], name)):
                raise InputError(f"{error} {reason}") from error
        raise
    declared = None
    if isinstance(value, Categories):
        value, declared = value.data, replace(value, data=None)
    if index is not None and isinstance(value, pd.Series | pd.DataFrame):
        value = _on_rows(value, index, factor, scope)
    column = as_column(value, factor.code)
    if expression.categorized in factor.columns:  # only carried as a categorical, for speed
        column = replace(column, kind=data.columns[factor.columns[0]].kind)
    return column, declared


def _on_rows(value: Any, index: pd.Index, factor: Factor, scope: Scope) -> Any:
    """A term's Series or DataFrame in the order of the rows."""
    if value.index.equals(index):
        return value
    if value.index.nlevels > index.nlevels:  # groupby().rolling() puts its keys first
        keys = list(range(value.index.nlevels - index.nlevels))
        return reindexed(value.droplevel(keys), index, factor.code)
    outside = (n for n in factor.expression.variables if n not in factor.columns)
    labelled = any(isinstance(scope.value(name), pd.Series | pd.DataFrame) for name in outside)
    if labelled or not value.index.equals(pd.RangeIndex(len(index))):
        return reindexed(value, index, factor.code)
    if index.nlevels == 1 and index.is_unique and index.isin(value.index).all():
        raise FormulaError(
            f"{factor.code} gave values numbered from 0, which could be positions or the data's "
            "index labels. Compute the term as a column first."
        )
    return value


def as_column(value: Any, code: str) -> Column:
    labelled = isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    if labelled or _is_flat_list(value):
        return read_column(pd.Series(value, copy=False), code)
    if isinstance(value, pd.DataFrame) and value.shape[1] > 1:
        with contextlib.suppress(ValueError, TypeError):  # columns of several numeric dtypes
            value = value.to_numpy(float, na_value=np.nan)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise FormulaError(f"{code} gave rows of unequal length. Check the term.") from error
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 1:
        return read_column(pd.Series(array, copy=False), code)
    if array.ndim == 2 and array.shape[1] and array.dtype.kind in "iufb":
        return number_column(np.asfortranarray(array, dtype=float))
    raise FormulaError(
        f"{code} must give a value or a row of numbers for each row of the data, but gave "
        f"{type(value).__name__} of shape {array.shape}. Check the term."
    )


def _compute(data: ModelFrame, factor: Factor, scope: Scope, probe: bool) -> Evaluated:
    if not probe:
        return _evaluate(data, factor, scope, data.usable_positions(), learn=False)
    dependences = factor.dependences()
    if not dependences:
        # An error that is not due to the rows' labels or number comes again below.
        with contextlib.suppress(FormulaError):
            value = _evaluate(data, factor, scope, data.usable_positions())
            if _is_rowwise(data, value.factor, scope, value.column):
                return value
    # A lag must see the rows that are left out; a mean is that of the rows that stay.
    summary = bool(dependences) and not any(found.ordered for found in dependences)
    positions = data.usable_positions() if summary else slice(None)
    return _evaluate(data, replace(factor, rowwise=False), scope, positions)


def _evaluate(
    data: ModelFrame, factor: Factor, scope: Scope, positions: Array | slice, learn: bool = True
) -> Evaluated:
    recorder = Recorder(factor.states, learn=learn)
    column, declared = _run(data, factor, scope, positions, recorder)
    length = len(column.values)
    if not isinstance(positions, slice) and length == len(positions):
        column = column.scattered(positions, data.counts.total)
    elif length != data.counts.total:
        raise FormulaError(
            f"{factor.code} gave {length:,} values for {data.counts.usable:,} rows. "
            "A term must give one value a row, from columns of the data."
        )
    notes, doubts = (
        tuple(f"{factor.code} {text}" for text in texts)
        for texts in (recorder.notes, recorder.doubts)
    )
    # A shift has no value in a domain's first row, and the caller's array may have gaps.
    partial = (factor.rowwise or recorder.met_invalid) and not factor.expression.asks_for_nan
    factor = replace(factor, states=tuple(recorder.states))
    return Evaluated(factor, column, declared, notes, doubts, partial)


def _is_rowwise(data: ModelFrame, factor: Factor, scope: Scope, whole: Column) -> bool:
    """Whether a few rows, taken out of their company and order, keep their values."""
    if not factor.columns:
        return False
    expression = factor.expression
    if expression.categorized and len(factor.columns) == 1:
        return True
    positions = np.arange(data.counts.total) if data.keep is None else np.flatnonzero(data.keep)
    first = whole.values if whole.values.ndim == 1 else whole.values[:, 0]
    first = first[data.usable_positions()]
    # Alone, an extreme row gives away a comparison with the mean or the median.
    extremes = positions[[first.argmin()]], positions[[first.argmax()]]
    for sample in (positions[:: -max(1, len(positions) // _PROBE_ROWS)], *extremes):
        try:
            part, _ = _run(data, factor, scope, sample, Recorder(factor.states))
        except InputError:
            if len(sample) > 1:
                return False
            continue  # some functions cannot take a single row
        if not _same_values(part, whole, sample):
            return False
    return True


def _same_values(part: Column, whole: Column, positions: Array) -> bool:
    expected = whole.values[positions]
    if part.values.shape != expected.shape:
        return False
    if part.labels is not None and whole.labels is not None:
        translated = np.append(whole.labels.get_indexer(part.labels), -1)[part.values]
        return bool(np.array_equal(translated, expected))
    if part.labels is not None or whole.labels is not None:
        return bool(part.missing is not None and part.missing.all())
    size = np.abs(expected.astype(float))
    rounding = 1e-12 * size.max(initial=0, where=np.isfinite(size))
    return bool(np.allclose(part.values, expected, rtol=1e-10, atol=rounding, equal_nan=True))
