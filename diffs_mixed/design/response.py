"""What a statistician would see in the response at once: two values, counts, a floor, a code."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from diffs_mixed.base.parallel import long_range
from diffs_mixed.base.text import counted, listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import union
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.design.wild_values import Extent, about, extent

_SAMPLED_VALUES = 1024  # without a tie among so many, no value holds a pile
_PILE_SHARE = 0.05
_LEAST_PILE = 10  # rows
_SMALL_MEAN = 10  # larger counts are near enough to Gaussian, unless their tail is long
_LONG_TAIL = 10  # the highest count over the mean


@dataclass(frozen=True)
class ResponseProfile:
    """It adds over partitions."""

    nobs: int
    ends: dict[float, int]  # the rows at the lowest value and at the highest
    whole_total: float  # the sum if all values are whole numbers, and otherwise NaN
    extent: Extent
    suspect_domains: pd.Index  # those that hold a suspect of `extent`

    def __add__(self, other: "ResponseProfile") -> "ResponseProfile":
        values = self.ends.keys() | other.ends.keys()
        return ResponseProfile(
            self.nobs + other.nobs,
            {v: self.ends.get(v, 0) + other.ends.get(v, 0) for v in (min(values), max(values))},
            self.whole_total + other.whole_total,
            self.extent + other.extent,
            union(self.suspect_domains, other.suspect_domains),
        )

    @property
    def is_whole(self) -> bool:
        return not np.isnan(self.whole_total)

    @property
    def is_binary(self) -> bool:
        return len(self.ends) == 2 and sum(self.ends.values()) == self.nobs > 2

    @property
    def piles(self) -> list[float]:
        """The ends that hold many rows."""
        least = max(_PILE_SHARE * self.nobs, _LEAST_PILE)
        return [end for end, count in self.ends.items() if count >= least]

    def notes(self, name: str) -> Iterator[str]:
        """Where the response is plainly not Gaussian."""
        low, high = min(self.ends), max(self.ends)
        if self.is_binary:
            yield (
                f"The response {name!r} is binary: it has the two values {low:g} and {high:g}. The "
                "model is Gaussian, so this is a linear probability model. Domains that never "
                "change can form subgroups of their own, which family='binomial' avoids."
            )
            return
        mean = self.whole_total / self.nobs
        if low == 0 and (mean < _SMALL_MEAN or high > _LONG_TAIL * mean):
            yield (
                f"The response {name!r} looks like a count or a short scale: whole numbers from 0 "
                f"to {high:g}, with a mean of {mean:.3g}. The model is Gaussian. If the spread "
                "grows with the mean, use family='negative-binomial' or family='ordinal'."
            )
        for value, end, bound in (low, "lowest", "floor"), (high, "highest", "ceiling"):
            if value in self.piles:
                yield (
                    f"{self.ends[value] / self.nobs:.0%} of the responses are at the {end} value, "
                    f"{value:g}. The model knows no {bound}, so domains near it seem flat and "
                    "quiet, and predictions can pass it. family='censored' knows of it."
                )

    def wild_note(self, name: str) -> str | None:
        """Names any value that may be a slip, and its domains."""
        if not (wild := self.extent.wild_values()):
            return None
        return (
            f"The response {name!r} holds {about(wild)} in "
            f"{counted(len(self.suspect_domains), 'domain')}: {listed(self.suspect_domains)}. Its "
            f"other values lie between {self.extent.low:.2g} and {self.extent.high:.2g}. If that "
            "is an error or a missing-value code, set it to NaN; robust=True sets wild rows aside."
        )


def profile(values: Array, data: ModelFrame) -> ResponseProfile:
    """Of the usable rows, of which there must be one. `values` is as long as the frame."""
    (codes, domains), usable = data.usable_domains, data.usable_positions()
    values = values[usable]
    ends = {float(end): 1 for end in long_range(values)}
    sample = values[:: len(values) // _SAMPLED_VALUES | 1].astype(float)
    if len(np.unique(sample)) < len(sample):
        ends = {value: int(np.count_nonzero(values == value)) for value in ends}
    whole = not (sample % 1).any() and not (values % 1).any()
    total = float(values.sum(dtype=float)) if whole else np.nan
    span = extent(values, None, (min(ends), max(ends)))
    holders = np.arange(0)
    if span.suspects:
        holders = np.unique(codes[usable][np.isin(values, list(span.suspects))])
    return ResponseProfile(len(values), ends, total, span, domains[holders])
