"""Rows in the order of time, for errors that follow an AR(1) process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed._parallel import spans, thread_map
from diffs_mixed._typing import Array
from diffs_mixed.design.time import Timeline, Times
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.crossproducts import CHUNK_VALUES

Design = Callable[[Array | slice, int], Array]  # (d, count) of the rows at positions in the frame


class Decay(NamedTuple):
    """Errors `step` apart have this `correlation`. ρ itself can underflow, as for times in ms."""

    correlation: float
    step: float

    @property
    def rho(self) -> float:
        """At a distance of 1."""
        return float(np.sign(self.correlation) * abs(self.correlation) ** (1 / self.step))

    @property
    def half_life(self) -> float:
        """The time in which a correlation that is not 0 halves."""
        return float(self.step * np.log(0.5) / np.log(abs(self.correlation)))

    def over(self, gaps: Array) -> Array:
        """The correlation across positive `gaps`, which is 0 for an infinite one."""
        sizes = abs(self.correlation) ** (gaps / self.step)
        if self.correlation >= 0:
            return sizes
        return sizes * np.cos(np.pi * (np.where(np.isfinite(gaps), gaps, 0) % 2))


@dataclass(frozen=True)
class Spacing:
    """The gaps between a domain's successive rows. It adds over partitions."""

    count: int
    log_sum: float
    shortest: float
    longest: float
    whole: bool  # whether all are whole numbers
    odd: bool  # whether any is an odd one

    @classmethod
    def of(cls, gaps: Array) -> "Spacing":
        extremes = float(gaps.min(initial=np.inf)), float(gaps.max(initial=0))
        kinds = np.array(extremes[:1]) if extremes[0] == extremes[1] else gaps
        whole, odd = bool((kinds % 1 == 0).all()), bool((kinds % 2 == 1).any())
        return cls(
            len(gaps),
            float(np.log(kinds).sum() * len(gaps) / max(len(kinds), 1)),
            *extremes,
            whole,
            odd,
        )

    def __add__(self, other: "Spacing") -> "Spacing":
        return Spacing(
            self.count + other.count,
            self.log_sum + other.log_sum,
            min(self.shortest, other.shortest),
            max(self.longest, other.longest),
            self.whole and other.whole,
            self.odd or other.odd,
        )

    @property
    def is_regular(self) -> bool:
        return self.shortest == self.longest

    @property
    def typical(self) -> float:
        return self.shortest if self.is_regular else float(np.exp(self.log_sum / self.count))

    @property
    def allows_negative(self) -> bool:
        """Across even gaps alone, the sign of ρ has no effect."""
        return self.whole and self.odd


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

    def to_frame(self, domains: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(np.vstack([self.times, self.weights, self.design]).T, domains)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "LastRows":
        values = frame.to_numpy().T
        return cls(values[0], values[1], values[2:])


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

    def without_rows(self) -> "SerialErrors":
        return SerialErrors(self.decay, LastRows.at(self.last.times, len(self.last.design)))
