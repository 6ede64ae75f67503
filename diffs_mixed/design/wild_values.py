"""Values of a covariate that lie so far from the others that they are likely codes or slips.

A long tail thins out by degrees, so what marks a wild value is the empty stretch before it.
"""

import re
from dataclasses import dataclass

import numpy as np

from diffs_mixed._parallel import long_range
from diffs_mixed._text import listed
from diffs_mixed._typing import Array

_SAMPLED_VALUES = 256
_GAP = 1000  # times as far from the middle as any nearer value
_GAP_OF_NINES = 10  # enough for 99, -999 or 999.9
_SMALLEST = 99  # below this, the others are more likely zeros with rounding errors


def _gap_needed(value: float) -> float:
    if not _SMALLEST <= abs(value) < np.inf:
        return np.inf
    return _GAP_OF_NINES if re.fullmatch(r"-?9+(\.9+)?", f"{value:.7g}") else _GAP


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
        return [v for v in sorted(self.suspects) if abs(v - middle) > _gap_needed(v) * reach / 2]

    @property
    def is_constant(self) -> bool:
        return self.low == self.high != 0 and not self.suspects

    def note(self, name: str) -> str | None:
        if not (wild := self.wild_values()):
            return None
        return (
            f"{name!r} holds {listed([f'{value:.10g}' for value in wild])}, while its other "
            f"values lie between {self.low:.4g} and {self.high:.4g}. Such rows decide its "
            "coefficient alone. If that is an error or a missing-value code, set it to NaN."
        )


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
    if all(abs(end - middle) <= _gap_needed(end) * typical for end in (low, high)):
        return Extent(low, high)

    distinct = np.unique(values if keep is None else values[keep]).astype(float)
    distances = np.abs(distinct - middle)
    outer = np.flatnonzero(distances >= typical)
    outer = outer[distances[outer].argsort(kind="stable")]
    ratios = distances[outer[1:]] / distances[outer[:-1]]
    for at in np.flatnonzero(ratios > _GAP_OF_NINES):
        beyond = distinct[outer[at + 1 :]]
        if ratios[at] > min(map(_gap_needed, beyond[:_SAMPLED_VALUES])):
            ordinary = distinct[distances <= distances[outer[at]]]
            return Extent(float(ordinary[0]), float(ordinary[-1]), frozenset(beyond.tolist()))
    return Extent(low, high)
