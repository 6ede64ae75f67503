"""Each row's time, and the rows that come before it in its domain.

In a time zone, whole days go by the zone's calendar and shorter steps by instants.
"""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import read_column
from diffs_mixed.design.frames import named_series
from diffs_mixed.design.plain import Zone, zone_from_plain, zone_to_plain
from diffs_mixed.exceptions import InputError

NUMBERS, DAYS = "numbers", "dates"
WALL_CLOCK = "wall clock"  # the zone of a file that recorded none: times are read as they show
_SAME = 1e-9  # of a day
_ROUNDED = 0.02  # of a step, by which times such as 2018.083 may be off
_SECONDS = 86_400
_LENGTHS = {"day": 1, "hour": 1 / 24, "minute": 60 / _SECONDS, "second": 1 / _SECONDS}

# Dates typed as numbers. The digits after the group start again when the group moves on.
_YEAR, _MONTH, _DAY = r"(?:1[89]|2[01])\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TYPED_DATES = {
    rf"({_YEAR})[1-4]": "for quarters, 4 * (t // 10) + t % 10",
    rf"({_YEAR})\.[1-4]": "for quarters, 4 * (t // 1) + (10 * (t % 1)).round()",
    rf"({_YEAR})\.(?:1|{_MONTH})": "for months, 12 * (t // 1) + (100 * (t % 1)).round()",
    rf"({_YEAR}){_MONTH}": "for months, 12 * (t // 100) + t % 100",
    rf"({_YEAR})(?:0[1-9]|[1-4]\d|5[0-3])": "for weeks, t.rank(method='dense') if none is absent",
    rf"({_YEAR})[0-3]\d\d": "pd.to_datetime(t.astype(str), format='%Y%j')",
    rf"({_YEAR}{_MONTH}){_DAY}": "pd.to_datetime(t.astype(str), format='%Y%m%d')",
    rf"(\d\d{_MONTH}){_DAY}": "pd.to_datetime(t.astype(str), format='%y%m%d')",
    rf"({_YEAR}{_MONTH}{_DAY})[0-2]\d": "pd.to_datetime(t.astype(str), format='%Y%m%d%H')",
    rf"({_YEAR}{_MONTH}{_DAY}[0-2]\d)(?:[0-5]\d){{1,2}}": "pd.to_datetime(t.astype(str))",
}


class Clock(NamedTuple):
    """How times are counted: dates in days, and periods one by one."""

    unit: str  # NUMBERS, DAYS, or the dtype of the periods
    zone: Zone = None

    def on_the_wall(self, values: Array) -> Array:
        """What the zone's clocks show at these instants."""
        if self.zone in (None, WALL_CLOCK):
            return values
        seconds = np.nan_to_num(values * _SECONDS).round().astype(np.int64)
        instants = pd.DatetimeIndex(seconds.view("M8[s]"), tz="UTC")
        local = instants.tz_convert(zone_from_plain(self.zone)).tz_localize(None)
        return values + (local.asi8 - seconds) / _SECONDS

    def elapsed(self, later: Array, earlier: Array) -> Array:
        """A day with a change of the clocks is still one."""
        if self.zone in (None, WALL_CLOCK):
            return later - earlier
        shown = self.on_the_wall(later) - self.on_the_wall(earlier)
        days = shown.round()
        return np.where((days != 0) & (np.abs(shown - days) < _SAME), days, later - earlier)

    def worded(self, gap: float) -> str:
        if self.unit == NUMBERS:
            return f"{gap:.4g}"
        units = _LENGTHS if self.unit == DAYS else {"period": 1}
        unit = next((name for name, length in units.items() if gap > 0.999 * length), [*units][-1])
        count = f"{gap / units[unit]:.4g}"
        return f"{count} {unit}{'s' * (count != '1')}"

    def __str__(self) -> str:
        return self.unit if self.zone in (None, WALL_CLOCK) else f"{self.unit} in a time zone"


class Times(NamedTuple):
    name: Any
    clock: Clock
    values: Array  # (n,) NaN where missing
    written: pd.Series  # as the user has them, for messages


def read_times(frame: pd.DataFrame, name: Any, clock: Clock | None = None) -> Times:
    """`clock` is that of the fit, if these are new rows."""
    series = named_series(frame, name, "time")
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object).infer_objects()
    found, values = _counted(series, name, clock is not None and clock.zone == WALL_CLOCK)
    if clock is not None and str(found) != str(clock) and not np.isnan(values).all():
        raise InputError(
            f"The time {name!r} holds {found}, but the fit's held {clock}. Convert it to the same."
        )
    return Times(name, clock or found, values, series)


def _counted(series: pd.Series, name: Any, drops_zone: bool) -> tuple[Clock, Array]:
    if isinstance(series.dtype, pd.PeriodDtype):
        return Clock(str(series.dtype)), np.where(series.isna(), np.nan, series.array.asi8)
    column = read_column(series, str(name))
    if column.kind == "number" and not column.infinite:
        return Clock(NUMBERS), column.floats()
    if column.kind == "date" and (found := _days(column.labels, drops_zone)):
        return found[0], np.append(found[1], np.nan)[column.values]
    raise InputError(
        f"The time {name!r} must hold finite numbers or dates, but has {quoted(series[:3])}. "
        "Convert it, as with pd.to_numeric or pd.to_datetime."
    )


def _days(labels: Any, drops_zone: bool) -> tuple[Clock, Array] | None:
    values, zone = labels if labels.dtype.kind in "mM" else pd.Index(labels.tolist()), None
    try:
        if values.dtype.kind != "m":
            values = pd.DatetimeIndex(values)
            zone = None if drops_zone else zone_to_plain(values.tz)
            values = values.tz_localize(None) if zone is None else values.tz_convert(None)
            values = values - pd.Timestamp(0).as_unit("s")
    except (TypeError, ValueError):
        return None
    return Clock(DAYS, zone), np.asarray(values / pd.Timedelta(days=1).as_unit("s"), float)


def _refuse_typed_dates(times: Times, distinct: Array) -> None:
    """From 201812 to 201901 is one step, and not 89."""
    for pattern, remedy in _TYPED_DATES.items():
        groups = set()
        for value in distinct:
            if not (match := re.fullmatch(pattern, f"{value:.14g}")):
                break
            groups.add(match.group(1))
        else:
            if len(groups) > 1 and len(np.unique(np.diff(distinct).round(6))) > 1:
                raise InputError(
                    f"The time {times.name!r} seems to hold dates typed as numbers, such as "
                    f"{distinct[-1]:.14g}, whose steps are uneven. Make it a period, a date or a "
                    f"count of steps. With t for that column: {remedy}. If they are plain numbers, "
                    "subtract the first."
                )


def _refuse_days_for_months(times: Times, distinct: Array, n: float) -> None:
    """Months, quarters and years have no one length, so a lag in days would miss some."""
    days = pd.DatetimeIndex(np.floor(times.clock.on_the_wall(distinct)).astype("M8[D]"))
    monthly = days.is_month_end.all() or days.day.nunique() == 1
    if monthly and days.is_unique and len(np.unique(np.diff(days))) > 1:
        raise InputError(
            f"The time {times.name!r} holds one date a month, quarter or year, and these are not "
            f"always {n:g} days apart. Make it a period, as with "
            f"data[{times.name!r}].dt.to_period('M'), and give the lag in periods."
        )


class Timeline:
    """The rows that have a domain and a time, sorted by both."""

    def __init__(self, codes: Array, domains: pd.Index, times: Times) -> None:
        order = np.flatnonzero((codes >= 0) & ~np.isnan(times.values))
        codes, values = codes[order], times.values[order]
        later = (codes[1:] > codes[:-1]) | ((codes[1:] == codes[:-1]) & (values[1:] > values[:-1]))
        if not later.all():
            ranks = np.lexsort((values, codes))
            order, codes, values = order[ranks], codes[ranks], values[ranks]
        self.order, self._codes, self._values, self._times = order, codes, values, times
        self.follows = np.r_[False, codes[1:] == codes[:-1]][: len(order)]  # a row of its domain
        self.gaps = np.full(len(order), np.inf)
        np.copyto(
            self.gaps[1:], times.clock.elapsed(values[1:], values[:-1]), where=self.follows[1:]
        )
        if (repeats := np.flatnonzero(self.gaps == 0)).size:
            first = repeats[:1]
            raise InputError(
                f"The time {times.name!r} is {quoted(times.written.iloc[order[first]])} in more "
                f"than one row of domain {quoted(domains[codes[first]])} ({len(repeats):,} repeats "
                "in all). Lags and AR(1) errors need one row a time: drop or average the repeats, "
                "or check groups=."
            )
        self._require_digits(self.gaps.min(initial=np.inf))
        if times.clock.unit == NUMBERS and len(values) and values.min() > 1800:
            _refuse_typed_dates(times, np.sort(pd.unique(values)))

    def _require_digits(self, step: float) -> None:
        values = self._values
        if len(values) and step < 100 * np.spacing(max(values.max(), -values.min())):
            raise InputError(
                f"The times in {self._times.name!r} are too large for a step of "
                f"{self._times.clock.worded(step)} to show. Count them from the first, in the unit "
                "of your lags."
            )

    def lagged(self, n: float) -> Array:
        """For each row of the frame, the position of its domain's row at time − n, or −1."""
        if n:
            self._require_digits(abs(n))
        if self._times.clock.unit == DAYS and n:
            _refuse_days_for_months(self._times, np.unique(self._values), n)
        return self.earlier(n)

    def earlier(self, n: float) -> Array:
        """`lagged` without its checks, which a few of the rows could fail by chance."""
        clock, (instants, ranks) = self._times.clock, np.unique(self._values, return_inverse=True)
        found = self._earlier(instants, ranks, n)
        if clock.zone is not None and n % 1 == 0:
            shown, of_instant = np.unique(
                clock.on_the_wall(instants).round(10), return_inverse=True
            )
            by_calendar = self._earlier(shown, of_instant[ranks], n)
            found = np.where(by_calendar >= 0, by_calendar, found)
        positions = np.full(len(self._times.values), -1)
        positions[self.order] = found
        return positions

    def _earlier(self, times: Array, ranks: Array, n: float) -> Array:
        """By sorted row, whose time is at `ranks` of the distinct `times`."""
        slack = _ROUNDED * np.diff(times).min(initial=abs(n))
        slack = np.maximum(slack, 4 * np.spacing(np.abs(times)))
        earlier = np.searchsorted(times, times - n - slack).clip(max=max(len(times) - 1, 0))
        exists = np.abs(times[earlier] - (times - n)) <= slack
        keys, wanted = (
            self._codes.astype(np.int64) * len(times) + r for r in (ranks, earlier[ranks])
        )
        order = np.argsort(keys, kind="stable")  # the wall clock can go back
        found = order[np.searchsorted(keys[order], wanted).clip(max=max(len(keys) - 1, 0))]
        return np.where(exists[ranks] & (keys[found] == wanted), self.order[found], -1)
