"""Rows in the order of time, for errors that follow an AR(1) process."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.parallel import spans, thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.design.time import Timeline, Times
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.crossproducts import CHUNK_VALUES

Design = Callable[[Array | slice, int], Array]  # (d, count) of the rows at positions in the frame

_BINS = 2000  # of gaps, to a factor of e
_JITTER = 0.11  # of a gap that is still a whole number of usual ones, as months of 28 days are
_MOST_PARTS = 12  # of the shortest gap, in a unit of which all gaps are multiples


class Decay(NamedTuple):
    """Errors `step` apart correlate by the size of `correlation`.

    If that is negative, the sign changes with each `beat` of time.
    """

    correlation: float
    step: float
    beat: float = 1.0
    usual_gap: float = 1.0

    @property
    def rho(self) -> float:
        """Across the usual gap."""
        return float(self.over(np.array(self.usual_gap)))

    def over(self, gaps: Array) -> Array:
        """The correlation across positive `gaps`, which is 0 for an infinite one."""
        sizes = abs(self.correlation) ** (gaps / self.step)
        if self.correlation >= 0:
            return sizes
        return (
            sizes * np.cos(np.pi * (np.where(np.isfinite(gaps), gaps / self.beat, 0) % 2)).round()
        )


@dataclass(frozen=True)
class Spacing:
    """The gaps between a domain's successive rows. It adds over partitions."""

    bins: pd.DataFrame  # the count and sum of nearly equal gaps, in order
    shortest: float
    longest: float

    @classmethod
    def of(cls, gaps: Array) -> "Spacing":
        shortest, longest = float(gaps.min(initial=np.inf)), float(gaps.max(initial=0))
        kinds, repeats = (gaps[:1], len(gaps)) if shortest == longest else (gaps, 1)
        bins = pd.Series(kinds).groupby((_BINS * np.log(kinds)).round()).agg(["count", "sum"])
        return cls(bins * repeats, shortest, longest)

    def __add__(self, other: "Spacing") -> "Spacing":
        bins = self.bins.add(other.bins, fill_value=0).sort_index()
        return Spacing(bins, min(self.shortest, other.shortest), max(self.longest, other.longest))

    @property
    def count(self) -> int:
        return int(self.bins["count"].sum())

    @property
    def is_regular(self) -> bool:
        return self.longest <= self.shortest * (1 + 1e-9)

    @cached_property
    def _gaps(self) -> Array:
        return (self.bins["sum"] / self.bins["count"]).to_numpy()

    @cached_property
    def typical(self) -> float:
        return float(np.exp(np.average(np.log(self._gaps), weights=self.bins["count"])))

    @cached_property
    def _median(self) -> float:
        return float(self._gaps[np.searchsorted(self.bins["count"].cumsum(), self.count / 2)])

    @property
    def usual(self) -> float:
        """The median gap; rounded if few have just that, and then by choice to 1."""
        if 10 * self.bins["count"].max() > self.count:
            return float(f"{self._median:.9g}")
        return 1.0 if 2 / 3 < self._median < 3 / 2 else float(f"{self._median:.2g}")

    @cached_property
    def beat(self) -> float | None:
        """The time of which all gaps are multiples, or nearly so. Without one, ρ has no sign."""
        for parts in range(1, _MOST_PARTS + 1):
            beats = self._gaps * parts / self._gaps[0]
            if (np.abs(beats - beats.round()) <= 0.01).all():
                return float(self._gaps[0] / parts)
        beats = self._gaps / self._median
        near = np.abs(beats - beats.round()) <= (_JITTER * beats.round()).clip(max=0.3)
        return self._median if near.all() else None


@dataclass(frozen=True)
class LastRows:
    """The latest row of each of M domains, from which forecasts start.

    A fit without its rows keeps only their times: even a residual would give the response away.
    """

    times: Array  # (M,)
    weights: Array  # (M,) NaN where the row is not at hand
    design: Array  # (d, M) in the user's units

    @classmethod
    def at(cls, times: Array, width: int) -> "LastRows":
        return cls(times, np.full(len(times), np.nan), np.zeros((width, len(times))))


@dataclass(frozen=True, eq=False)
class TimeOrder:
    """Of one frame's usable rows. It is worked out once, and only if an option needs it."""

    codes: Array
    domains: pd.Index
    times: Times | None

    @cached_property
    def timeline(self) -> Timeline:
        if self.times is None:
            raise InputError(
                "AR(1) errors need each row's time. Include the fit's column of times."
            )
        return Timeline(self.codes, self.domains, self.times)

    @cached_property
    def previous(self) -> tuple[Array, Array]:
        """By row of the frame, the position of the one before it, and the time since then.

        A domain's first row has itself, infinitely long ago.
        """
        order, follows = self.timeline.order, self.timeline.follows
        if len(order) == len(self.codes) and (order[1:] > order[:-1]).all():
            return order - follows, self.timeline.gaps
        positions, gaps = np.arange(len(self.codes)), np.full(len(self.codes), np.inf)
        positions[order[follows]], gaps[order] = order[:-1][follows[1:]], self.timeline.gaps
        return positions, gaps


def decorrelating(
    design: Design, previous: Array, gaps: Array, decay: Decay
) -> tuple[Design, float]:
    """Prais and Winsten's rows, whose errors are independent, and the log of their precision."""
    carried, roots = np.empty((2, len(gaps)))

    def fill(span: slice) -> float:
        carried[span] = decay.over(gaps[span])
        roots[span] = 1 / np.sqrt(1 - carried[span] ** 2)
        return 2 * float(np.log(roots[span]).sum())

    def innovations(positions: Array | slice, count: int) -> Array:
        rows = design(positions, count)
        rows -= carried[positions] * design(previous[positions], count)
        rows *= roots[positions]
        return rows

    return innovations, sum(thread_map(fill, spans(len(gaps), CHUNK_VALUES)))


@dataclass(frozen=True)
class SerialErrors:
    """What a fit keeps of its AR(1) errors."""

    decay: Decay
    last: LastRows
    products: Array | None  # (d, d) of the working columns as they were, to know the rows by
    restarts: int = 0  # times that an update had to foretell a domain's last error from its sums

    def without_rows(self) -> "SerialErrors":
        return replace(self, last=LastRows.at(self.last.times, len(self.last.design)))
