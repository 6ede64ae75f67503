"""lag(x, n): each call becomes a column of the frame, before any row is left out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from diffs_mixed._arguments import number_between
from diffs_mixed.design.columns import read_column
from diffs_mixed.design.expression import LAG, parse_expression
from diffs_mixed.design.frames import named_series
from diffs_mixed.design.model_frame import RowCounts, read_domains
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.time import DAYS, Timeline, read_times
from diffs_mixed.design.transforms import Recorder
from diffs_mixed.exceptions import FormulaError, InputError


def with_lags(
    frame: pd.DataFrame, calls: dict[str, Sequence[str]], groups: Any, time: Any, scope: Scope
) -> pd.DataFrame:
    """The frame plus a column named by each call's code. `calls` gives the columns each reads."""
    domains = read_domains(groups, frame)
    lag = partial(_lag, Timeline(domains.codes, domains.labels, read_times(frame, time)))
    frame = frame.copy(deep=False)
    for code, names in calls.items():
        expression = parse_expression(code)
        if expression.stateful_calls(scope) or expression.dependences:
            raise FormulaError(
                f"What {code} lags depends on the other rows. Put the lag innermost, as in "
                "center(lag(x)), or compute that part as a column first."
            )
        inputs = {name: _whole_column(frame, name) for name in names}
        frame[code] = expression.evaluate(inputs, scope.including({LAG: lag}), Recorder(())).array
    return frame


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


def scarce_lags(calls: Sequence[str], counts: RowCounts, time: Any, unit: str | None) -> list[str]:
    """Notes on the lags that most rows lack. One that all lack is an error."""
    remedy = f"n is in the units of {time!r}, so give the step between rows, as in lag(x, 5)."
    if unit == DAYS:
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
