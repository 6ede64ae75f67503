"""Terms that go by a domain's earlier rows: lag(x, n), diff(x, n), and pandas' own shifts."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import number_between
from diffs_mixed.design.columns import read_column
from diffs_mixed.design.expression import DIFF, LAG, lag_functions, parse_expression
from diffs_mixed.design.factors import Factor, stored_columns
from diffs_mixed.design.frames import named_series
from diffs_mixed.design.model_frame import ModelFrame, RowCounts
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.time import DAYS, Clock, Timeline
from diffs_mixed.design.transforms import Recorder
from diffs_mixed.design.wording import as_term
from diffs_mixed.exceptions import FormulaError, InputError

_MINDS_GAPS = re.compile(r"\b(isna|notna|isnan|isfinite|isnull|notnull|fillna)\(")
_IN_TIME = "With time=, lag(x) and diff(x) go by each domain's times."


def unlagged(scope: Scope) -> Scope:
    """In which a lag gives what it lags, row by row."""
    return scope.including(dict.fromkeys(lag_functions(scope.value(DIFF)), lambda x, n=1: x))


def add_lags(data: ModelFrame, calls: dict[str, Sequence[str]], scope: Scope) -> None:
    """Make a column of each call, before any row is left out. `calls` gives the columns each reads.

    Complete rows in which what a call lags is NaN are counted as undefined.
    """
    assert data.domains is not None and data.times is not None
    timeline = Timeline(data.domains.codes, data.domains.labels, data.times)
    names = lag_functions(scope.value(DIFF))
    for code, columns in calls.items():
        expression, recorder = parse_expression(code), Recorder()
        if expression.stateful_calls(scope) or expression.dependences:
            raise FormulaError(
                f"What {code} lags depends on the other rows. Put the lag innermost, as in "
                "center(lag(x)), or compute that part as a column first."
            )
        inputs = {name: _whole_column(data, name) for name in columns}
        gappy = [] if _MINDS_GAPS.search(code) else [c for c in inputs.values() if c.hasnans]
        functions = {
            name: partial(_beside_gaps, {LAG: _lag, DIFF: _diff}[name], timeline, gappy)
            for name in names
        }
        lagged = expression.evaluate(inputs, scope.including(functions), recorder)
        data.columns[code] = read_column(lagged, code)
        for doubt in recorder.doubts:
            raise FormulaError(f"{code} {doubt}")
        if not expression.asks_for_nan:
            lacking = pd.isna(expression.evaluate(inputs, unlagged(scope), recorder))
            if count := int(np.all([lacking, *map(pd.notna, inputs.values())], axis=0).sum()):
                data.counts.undefined[code] = count


def _whole_column(data: ModelFrame, name: str) -> pd.Series:
    """Text and dates keep their dtype."""
    if data.columns[name].kind in ("text", "date"):
        return named_series(data.frame, name, "The formula's").reset_index(drop=True)
    return data.columns[name].series()


def _beside_gaps(
    function: Callable[..., pd.Series],
    timeline: Timeline,
    gappy: list[pd.Series],
    x: Any,
    n: float = 1,
) -> pd.Series:
    """A comparison makes False of a missing value, so the innermost call puts the gaps back."""
    values = pd.Series(x)
    while gappy:
        column = gappy.pop()
        if column.dtype.kind != "f" or values.dtype.kind == "b":  # arithmetic keeps them
            values = values.convert_dtypes() if values.dtype.kind in "iub" else values
            values = values.mask(column.isna().to_numpy())
    return function(timeline, values, n)


def _lag(timeline: Timeline, values: pd.Series, n: float) -> pd.Series:
    positions = timeline.lagged(number_between("The n of lag(x, n)", n))
    if values.dtype.kind in "iub":  # so that levels keep their names beside missing values
        values = values.convert_dtypes()
    return pd.Series(values.array.take(positions, allow_fill=True))


def _diff(timeline: Timeline, values: pd.Series, n: float) -> pd.Series:
    values = values.astype(float) if values.dtype.kind in "ub" else values
    return values - _lag(timeline, values, n)


def scarce_lags(
    calls: Sequence[str], counts: RowCounts, time: Any, clock: Clock | None
) -> list[str]:
    """Notes on the lags that most rows lack. One that all lack is an error."""
    remedy = f"n is in the units of {time!r}, so give the step between rows, as in lag(x, 5)."
    if clock is not None and clock.unit == DAYS:
        remedy = (
            "For dates n is in days. For months, quarters or years make the time a period, as with "
            f"data[{time!r}].dt.to_period('M')."
        )
    notes = []
    for code in calls:
        lacking = counts.missing.get(code, 0)
        if lacking and lacking == counts.total:
            raise InputError(f"No row has {code}: none has a row of its domain n earlier. {remedy}")
        if 2 * lacking > counts.total:
            notes.append(f"{code} is missing in {lacking:,} of {counts.total:,} rows. {remedy}")
    return notes


def refuse_wrong_neighbours(factor: Factor, data: ModelFrame, groups: Any) -> None:
    """As in x.shift(). `groups` is the name of the domains' column, a list of names, or None."""
    found = [each for each in factor.dependences() if each.neighbours]
    if not all(each.grouped for each in found):
        names = groups if isinstance(groups, list) else [groups]
        remedy = "For the rows' order, compute a column first, with groupby."
        if all(isinstance(name, str) for name in names):
            keys = ", ".join(map(as_term, names))
            keys = f"[{keys}]" if len(names) > 1 else keys
            example = f"{as_term(stored_columns([factor])[0])}.groupby({keys}).shift()"
            remedy = f"For the rows' order, group first, as in {example}."
        raise FormulaError(
            f"{factor.code} runs down the whole frame, from one domain into the next. "
            f"{_IN_TIME} {remedy}"
        )
    if found and data.times is not None and data.domains is not None:
        order = np.argsort(data.domains.codes, kind="stable")
        codes, times = data.domains.codes[order], data.times.values[order]
        if ((np.diff(times) < 0) & (np.diff(codes) == 0) & (codes[1:] >= 0)).any():
            raise FormulaError(
                f"{factor.code} goes by the order of the rows, which is not that of "
                f"{data.times.name!r}. {_IN_TIME} For other terms, sort the data first."
            )
