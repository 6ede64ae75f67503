"""The values of a formula's factors on a table's usable rows."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.design.columns import Column, disguised_text, number_column, read_column
from diffs_mixed.design.dependence import Dependence
from diffs_mixed.design.expression import Categories, Expression, parse_expression
from diffs_mixed.design.frames import reindexed
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.table import Table
from diffs_mixed.design.transforms import PartLearned, Recorder, State
from diffs_mixed.exceptions import FormulaError, InputError

_PROBE_ROWS = 37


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

    def stateful_calls(self, scope: Scope) -> int:
        return 0 if self.bare else parse_expression(self.code).stateful_calls(scope)

    def dependences(self, remembered: bool = False) -> list[Dependence]:
        """Where its code is seen to use other rows; with `remembered`, in settings too."""
        found = () if self.bare else parse_expression(self.code).dependences
        of_columns = (d for d in found if not d.variables.isdisjoint(self.columns))
        return [d for d in of_columns if remembered or not d.remembered]

    def require_rowwise(self, action: str) -> None:
        if not self.rowwise or self.dependences():
            raise FormulaError(
                f"The value of {self.code} depends on the other rows, so it cannot be {action}. "
                "Use center() or standardize(), which remember the whole data, or compute the "
                "term as a column first."
            )


@dataclass(frozen=True)
class Evaluated:
    """A factor's value, as long as the table."""

    factor: Factor
    column: Column
    declared: Categories | None = None  # the arguments of C(), without the data


def columns_of(factors: Sequence[Factor]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in factor.columns))


def evaluate_factors(
    table: Table, factors: Sequence[Factor], scope: Scope, probe: bool
) -> dict[str, Evaluated]:
    """Evaluate each factor once, learning any state it lacks; nothing if no row is usable.

    Rows on which a term is undefined leave the table. Stateful terms come last, so that they
    learn from the rows that stay. `probe` asks which terms depend on other rows.
    """
    if not table.tally.usable:
        return {}
    results = {}
    for factor in sorted(factors, key=lambda factor: factor.stateful_calls(scope) > 0):
        if factor.bare:
            result = Evaluated(factor, table.columns[factor.columns[0]])
        else:
            result = _compute(table, factor, scope, probe)
            if result.column.missing is not None:
                table.exclude_undefined(factor.code, result.column.missing)
            if not table.tally.usable:
                return {}
        results[factor.code] = result
    for code, result in results.items():
        table.refuse_infinite(result.column, code)
    return {factor.code: results[factor.code] for factor in factors}


def learn_next_states(table: Table, factors: Sequence[Factor], scope: Scope) -> dict[str, State]:
    """What one partition tells the first stateful call of each factor that has no state yet."""
    evaluate_factors(table, [f for f in factors if not f.stateful_calls(scope)], scope, False)
    states = {}
    for factor in factors:
        if table.tally.usable and len(factor.states) < factor.stateful_calls(scope):
            recorder = Recorder(factor.states, by_part=True)
            try:
                _run(table, factor, scope, table.usable_rows(), recorder)
            except PartLearned as learned:
                states[factor.code] = learned.state
    return states


def _run(
    table: Table, factor: Factor, scope: Scope, rows: Array | slice, recorder: Recorder
) -> tuple[Column, Categories | None]:
    expression = parse_expression(factor.code)
    inputs = {
        name: table.columns[name].series(rows, keep_codes=name == expression.categorized)
        for name in factor.columns
    }
    # Only a term that looks beyond its row can meet the caller's pandas objects, which align.
    index = None if factor.rowwise else table.frame.index[rows]
    if index is not None:
        for name, series in inputs.items():
            missing = table.columns[name].missing
            if missing is not None and missing[rows].any():
                series = series.mask(missing[rows])
            inputs[name] = series.set_axis(index)
    try:
        value = expression.evaluate(inputs, scope, recorder)
    except FormulaError as error:
        _blame_inputs(expression, {name: table.columns[name] for name in factor.columns}, error)
        raise
    declared = None
    if isinstance(value, Categories):
        value, declared = value.data, replace(value, data=None)
    if index is not None and isinstance(value, pd.Series | pd.DataFrame):
        value = _on_rows(value, index, factor, scope)
    column = _as_column(value, factor.code)
    if expression.categorized in factor.columns:  # only carried as a categorical, for speed
        column = replace(column, kind=table.columns[factor.columns[0]].kind)
    return column, declared


def _on_rows(value: Any, index: pd.Index, factor: Factor, scope: Scope) -> Any:
    """A term's Series or DataFrame in the order of the rows."""
    if value.index.equals(index):
        return value
    outside = (n for n in parse_expression(factor.code).variables if n not in factor.columns)
    labelled = any(isinstance(scope.value(name), pd.Series | pd.DataFrame) for name in outside)
    if labelled or not value.index.equals(pd.RangeIndex(len(index))):
        return reindexed(value, index, factor.code)
    if index.nlevels == 1 and index.is_unique and index.isin(value.index).all():
        raise FormulaError(
            f"{factor.code} gave values numbered from 0, which could be positions or the data's "
            "index labels. Compute the term as a column first."
        )
    return value


def _blame_inputs(expression: Expression, inputs: Mapping[str, Column], error: Exception) -> None:
    for name, column in inputs.items():
        if column.kind == "text" and column.labels is not None and name != expression.categorized:
            reason = disguised_text(column.labels, name)
            if reason:
                raise InputError(f"Cannot evaluate {expression.code}. {reason}") from error


def _as_column(value: Any, code: str) -> Column:
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | list):
        return read_column(pd.Series(value, copy=False), code)
    array = np.asarray(value)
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


def _compute(table: Table, factor: Factor, scope: Scope, probe: bool) -> Evaluated:
    if not probe:
        return _evaluate(table, factor, scope, table.usable_rows())
    dependences = factor.dependences()
    if not dependences:
        # An error that is not due to the rows' labels or number comes again below.
        with contextlib.suppress(FormulaError):
            value = _evaluate(table, factor, scope, table.usable_rows())
            if _is_rowwise(table, value.factor, scope, value.column):
                return value
    # A lag must see the rows that are left out; a mean is that of the rows that stay.
    summary = bool(dependences) and not any(found.ordered for found in dependences)
    rows = table.usable_rows() if summary else slice(None)
    return _evaluate(table, replace(factor, rowwise=False), scope, rows)


def _evaluate(table: Table, factor: Factor, scope: Scope, rows: Array | slice) -> Evaluated:
    recorder = Recorder(factor.states)
    column, declared = _run(table, factor, scope, rows, recorder)
    length = len(column.values)
    if not isinstance(rows, slice) and length == len(rows):
        column = column.scattered(rows, table.tally.rows)
    elif length != table.tally.rows:
        raise FormulaError(
            f"{factor.code} gave {length:,} values for {table.tally.usable:,} rows. "
            "A term must give one value a row, from columns of the data."
        )
    return Evaluated(replace(factor, states=tuple(recorder.states)), column, declared)


def _is_rowwise(table: Table, factor: Factor, scope: Scope, whole: Column) -> bool:
    """Whether a few rows, taken out of their company and order, keep their values."""
    if not factor.columns:
        return False
    expression = parse_expression(factor.code)
    if expression.categorized and len(factor.columns) == 1:
        return True
    rows = np.arange(table.tally.rows) if table.keep is None else np.flatnonzero(table.keep)
    first = (whole.values if whole.values.ndim == 1 else whole.values[:, 0])[table.usable_rows()]
    # Alone, an extreme row gives away a comparison with the mean or the median.
    extremes = rows[[first.argmin()]], rows[[first.argmax()]]
    for sample in (rows[:: -max(1, len(rows) // _PROBE_ROWS)], *extremes):
        try:
            part, _ = _run(table, factor, scope, sample, Recorder(factor.states))
        except InputError:
            if len(sample) > 1:
                return False
            continue  # some functions cannot take a single row
        if not _same_values(part, whole, sample):
            return False
    return True


def _same_values(part: Column, whole: Column, rows: Array) -> bool:
    expected = whole.values[rows]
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
