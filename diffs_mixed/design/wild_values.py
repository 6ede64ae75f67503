"""Values that are no usual code for "missing", but lie so far out that they may be slips.

A long tail thins out by degrees, so what marks a wild value is the empty stretch before it.
"""

from dataclasses import dataclass

import numpy as np

from diffs_mixed.base.parallel import long_range
from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array

_SAMPLED_VALUES = 256
_GAP = 1000  # times as far from the middle as any nearer value
_SMALLEST = 99  # below this, the others are more likely zeros with rounding errors


@dataclass(frozen=True)
class Extent:
    """The range of a covariate's ordinary values, and those beyond. It adds over partitions."""

    low: float
    high: float
    suspects: frozenset[float] = frozenset()

    def __add__(self, other: "Extent") -> "Extent":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Extent(low, high, self.suspects | other.suspects)

    def wild_values(self) -> list[float]:
        """A suspect of one partition may be ordinary among all."""
        middle, reach = self.low / 2 + self.high / 2, self.high / 2 - self.low / 2
        far = (v for v in sorted(self.suspects) if abs(v - middle) > _GAP * reach / 2)
        return [value for value in far if _SMALLEST <= abs(value) < np.inf]

    @property
    def is_constant(self) -> bool:
        return self.low == self.high != 0 and not self.suspects

    def note(self, name: str) -> str | None:
        if not (wild := self.wild_values()):
            return None
        return (
            f"{name!r} holds {about(wild)}, while its other values lie between {self.low:.2g} and "
            f"{self.high:.2g}. Such rows decide its coefficient alone. If that is an error or a "
            "code for a missing value, set it to NaN or declare it in na_values=."
        )


def about(values: list[float]) -> str:
    """Rounded, since a fit keeps its notes and must keep no row."""
    return "about " + listed(list(dict.fromkeys(f"{value:.2g}" for value in values)))


def extent(values: Array, keep: Array | None, ends: tuple[float, float] | None = None) -> Extent:
    """Of the `values` (n,) that `keep` (n,) marks. Usually only their `ends` are sought."""
    low, high = ends or map(float, long_range(values))
    if max(-low, high) < _SMALLEST:
        return Extent(low, high)
    step = len(values) // _SAMPLED_VALUES | 1
    sample = np.unique(values[::step] if keep is None else values[::step][keep[::step]])
    if len(sample) < 3:  # as of a dummy; the rare values may be anywhere
        sample = np.unique(values if keep is None else values[keep])
    if len(sample) < 3:
        return Extent(low, high)
    middle = float(sample[len(sample) // 2])
    typical = float(np.sort(np.abs(sample.astype(float) - middle))[len(sample) // 2])
    if max(middle - low, high - middle) <= _GAP * typical:
        return Extent(low, high)

    distinct = np.unique(values if keep is None else values[keep]).astype(float)
    distances = np.abs(distinct - middle)
    outer = np.flatnonzero(distances >= typical)
    outer = outer[distances[outer].argsort(kind="stable")]
    for at in np.flatnonzero(distances[outer[1:]] > _GAP * distances[outer[:-1]]):
        beyond, ordinary = distinct[outer[at + 1 :]], distinct[distances <= distances[outer[at]]]
        if np.abs(beyond[0]) >= _SMALLEST:
            return Extent(float(ordinary[0]), float(ordinary[-1]), frozenset(beyond.tolist()))
    return Extent(low, high)
