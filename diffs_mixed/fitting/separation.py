"""The gaps between a fit's subgroups."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.differences import OwnEstimates
from diffs_mixed.exceptions import LimitError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.methods.base import Note
from diffs_mixed.search.gaps import Landscape
from diffs_mixed.search.overlap import Overlaps

MOST_COMPARED = 500  # subgroups
_MOST = 0.75  # of the domains
_DOMAINS_A_TABLE = 20_000_000  # summed over its pairs; beyond this each pair has a sample


@dataclass(frozen=True)
class Separation:
    """Which subgroups a gap separates, and the evidence for each two."""

    landscape: Landscape

    @cached_property
    def joined(self) -> Array:
        """(K,) from 0 by decreasing size: the set of each subgroup that no gap divides."""
        sets = self.landscape.sets
        first = np.unique(sets, return_index=True)[1]
        return np.argsort(np.lexsort((first, -np.bincount(sets, self.landscape.sizes))))[sets]

    @property
    def verdict(self) -> str | None:
        """ "separated", "one spread" or "too few"; None for one subgroup."""
        land, n_sets = self.landscape, self.joined.max() + 1
        if len(land.sizes) == 1:
            return None
        if n_sets > 1:
            return "separated"
        # A spread's thin tails are too few by nature, so they do not count against it.
        largest = np.bincount(land.spreads, land.sizes).argmax() == land.spreads
        is_whole = largest.sum() > 1 and land.sizes[largest].sum() > _MOST * land.sizes.sum()
        return "one spread" if is_whole else "too few"

    @property
    def merged(self) -> Array:
        """As `joined`, but remote domains stay apart: in a subgroup they would inflate Ψ."""
        apart = np.where(self.landscape.remote, -1 - np.arange(len(self.joined)), self.joined)
        return np.unique(apart, return_inverse=True)[1]

    def gap_pvalues(self, first: Array, second: Array) -> Array:
        """For some pairs. Only their own sets count, or a third set between would hide a gap."""
        most, joined = _DOMAINS_A_TABLE // max(len(first), 1), self.joined
        return np.array(
            [
                self.landscape.valley_pvalue(i, j, np.isin(joined, joined[[i, j]]), most=most)
                for i, j in zip(first.tolist(), second.tolist(), strict=True)
            ]
        )


def separation(fit: Fit) -> Separation:
    if (count := len(fit.sizes)) > MOST_COMPARED:
        raise LimitError(
            f"Comparing every two subgroups is limited to {MOST_COMPARED} subgroups; there are "
            f"{count:,}. Use t_test or wald_test for the pairs that matter."
        )
    estimate = fit.estimate
    unequal = estimate.variances.sharing != SHARED or estimate.solution.null is not None
    estimates = partial(_estimates, fit.own)
    clouds = fit.centres, fit.mean_precision, unequal
    if (study := fit.study) is not None and study.is_joint and not fit.is_certain:
        labels, membership = study.for_gaps()
        members = [np.flatnonzero(labels == k) for k in range(count)]
        return Separation(Overlaps(estimates, members, *clouds, membership=membership))
    if fit.generalized is None or fit.is_certain:
        return Separation(Landscape(estimates, fit.members, *clouds))
    return Separation(Overlaps(estimates, fit.members, *clouds, membership=fit.membership))


def merged_note(before: int, after: int) -> Note:
    return Note(f"{before} subgroups were merged into {after} for want of a gap.")


def _estimates(own: OwnEstimates, domains: Array) -> tuple[Array, Array, Array]:
    assert own.precision is not None
    return own.theta[:, domains], la.take(own.precision, domains), own.rank[domains]
