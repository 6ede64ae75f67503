"""Each row's time, and the rows that come before it in its domain."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.design.columns import read_column
from diffs_mixed.design.frames import named_series
from diffs_mixed.exceptions import InputError

NUMBERS, DAYS = "numbers", "dates"
_SAME = 1e-9  # of a lag, within which two times are one


class Times(NamedTuple):
    """A column of times as numbers: dates in days, and periods counted one by one."""

    name: Any
    unit: str  # NUMBERS, DAYS, or the dtype of the periods
    values: Array  # (n,) NaN where missing
    written: pd.Series  # as the user has them, for messages


def read_times(frame: pd.DataFrame, name: Any) -> Times:
    series = named_series(frame, name, "time")
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object).infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        ordinals = np.where(series.isna(), np.nan, series.array.asi8)
        return Times(name, str(series.dtype), ordinals, series)
    column = read_column(series, str(name))
    if column.kind == "number" and not column.infinite:
        values = column.values.astype(float)
        if column.missing is not None:
            values[column.missing] = np.nan
        return Times(name, NUMBERS, values, series)
    if column.kind == "date" and (days := _days(column.labels)) is not None:
        return Times(name, DAYS, np.append(days, np.nan)[column.values], series)
    raise InputError(
        f"The time {name!r} must hold finite numbers or dates, but has {quoted(series[:3])}. "
        "Convert it, as with pd.to_numeric or pd.to_datetime."
    )


def _days(labels: Any) -> Array | None:
    values = pd.Index(labels.tolist())
    try:
        if values.dtype.kind != "m":
            # By the clock on the wall, so that a day with a change to summer time is still one.
            values = pd.DatetimeIndex(values).tz_localize(None) - pd.Timestamp(0).as_unit("s")
    except (TypeError, ValueError):
        return None
    return np.asarray(values / pd.Timedelta(days=1).as_unit("s"), float)


class Timeline:
    """The rows that have a domain and a time, sorted by both."""

    def __init__(self, codes: Array, domains: pd.Index, times: Times) -> None:
        order = np.flatnonzero((codes >= 0) & ~np.isnan(times.values))
        codes, values = codes[order], times.values[order]
        later = (codes[1:] > codes[:-1]) | ((codes[1:] == codes[:-1]) & (values[1:] > values[:-1]))
        if not later.all():
            ranks = np.lexsort((values, codes))
            order, codes, values = order[ranks], codes[ranks], values[ranks]
        self.order, self._codes, self._values = order, codes, values
        self._length = len(times.values)
        self.follows = np.r_[False, codes[1:] == codes[:-1]][: len(order)]  # a row of its domain
        self.gaps = np.full(len(order), np.inf)
        np.subtract(values[1:], values[:-1], out=self.gaps[1:], where=self.follows[1:])
        if (repeats := np.flatnonzero(self.gaps == 0)).size:
            first = repeats[:1]
            raise InputError(
                f"The time {times.name!r} is {quoted(times.written.iloc[order[first]])} in more "
                f"than one row of domain {quoted(domains[codes[first]])} ({len(repeats):,} repeats "
                "in all). Lags and AR(1) errors need one row a time: drop or average the repeats, "
                "or check groups=."
            )

    def lagged(self, n: float) -> Array:
        """For each row of the frame, the position of its domain's row at time − n, or −1."""
        times, ranks = np.unique(self._values, return_inverse=True)
        slack = _SAME * abs(n) + 4 * np.spacing(np.abs(times))
        earlier = np.searchsorted(times, times - n - slack).clip(max=max(len(times) - 1, 0))
        exists = np.abs(times[earlier] - (times - n)) <= slack
        keys, wanted = (
            self._codes.astype(np.int64) * len(times) + r for r in (ranks, earlier[ranks])
        )
        found = np.searchsorted(keys, wanted).clip(max=max(len(keys) - 1, 0))
        positions = np.full(self._length, -1)
        positions[self.order] = np.where(
            exists[ranks] & (keys[found] == wanted), self.order[found], -1
        )
        return positions
