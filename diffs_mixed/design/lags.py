"""lag(x, n) and diff(x, n): each call becomes a column of the frame, before any row is left out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import number_between
from diffs_mixed.design.columns import read_column
from diffs_mixed.design.expression import DIFF, LAG, lag_functions, parse_expression
from diffs_mixed.design.frames import named_series
from diffs_mixed.design.model_frame import Roles, RowCounts, read_domains
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.time import DAYS, Clock, Timeline, read_times
from diffs_mixed.design.transforms import Recorder
from diffs_mixed.exceptions import FormulaError, InputError


def unlagged(scope: Scope) -> Scope:
    """In which a lag gives what it lags, row by row."""
    return scope.including(dict.fromkeys(lag_functions(scope), lambda x, n=1: x))


def with_lags(
    frame: pd.DataFrame, calls: dict[str, Sequence[str]], roles: Roles, scope: Scope
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The frame plus a column named by each call's code. `calls` gives the columns each reads.

    Also by call, the complete rows in which what it lags is undefined.
    """
    domains = read_domains(roles, frame)
    timeline = Timeline(domains.codes, domains.labels, read_times(frame, roles.time, roles.clock))
    functions = {
        name: partial({LAG: _lag, DIFF: _diff}[name], timeline) for name in lag_functions(scope)
    }
    frame, undefined = frame.copy(deep=False), {}
    for code, names in calls.items():
        expression, recorder = parse_expression(code), Recorder()
        if expression.stateful_calls(scope) or expression.dependences:
            raise FormulaError(
                f"What {code} lags depends on the other rows. Put the lag innermost, as in "
                "center(lag(x)), or compute that part as a column first."
            )
        inputs = {name: _whole_column(frame, name) for name in names}
        frame[code] = expression.evaluate(inputs, scope.including(functions), recorder).array
        for doubt in recorder.doubts:
            raise FormulaError(f"{code} {doubt}")
        if not expression.asks_for_nan:
            lacking = pd.isna(expression.evaluate(inputs, unlagged(scope), recorder))
            if count := int(np.all([lacking, *map(pd.notna, inputs.values())], axis=0).sum()):
                undefined[code] = count
    return frame, undefined


def _whole_column(frame: pd.DataFrame, name: str) -> pd.Series:
    series = named_series(frame, name, "The formula's")
    column = read_column(series, name)
    if column.labels is not None and column.kind != "category":
        return series.reset_index(drop=True)
    values = column.series(slice(None))
    return values if column.missing is None else values.mask(column.missing)


def _lag(timeline: Timeline, x: Any, n: float = 1) -> pd.Series:
    positions = timeline.lagged(number_between("The n of lag(x, n)", n))
    values = pd.Series(x)
    if values.dtype.kind in "iub":  # so that levels keep their names beside missing values
        values = values.convert_dtypes()
    return pd.Series(values.array.take(positions, allow_fill=True))


def _diff(timeline: Timeline, x: Any, n: float = 1) -> pd.Series:
    values = pd.Series(x)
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
