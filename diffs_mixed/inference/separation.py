"""Is there a gap between two subgroups, or are they slices of one cloud?"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtr

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import LimitError
from diffs_mixed.fit import Fit

MOST_COMPARED = 500  # subgroups
GAP_LEVEL = 0.01
_HALF_WINDOW = 1 / 6  # of the distance between the two centres
_MOST_MEMBERS = 20_000
_ENOUGH_DOMAINS = 5
_FAR = 6.5  # standard deviations: apart, though too few domains to show the gap by counting
_VERY_FAR = 10.0  # the same for subgroups of two to four


@dataclass(frozen=True)
class Separation:
    """(K, K) tables, and the label of each subgroup once the unseparated are joined."""

    observed_distance: Array  # in standard deviations of the domains' own estimates
    gap_pvalue: Array
    separated: Array
    joined: Array  # (K,)
    remote: Array  # (K,) lone domains far from every other subgroup

    @property
    def merged(self) -> Array:
        """As `joined`, but remote domains stay apart: in a subgroup they would inflate Ψ."""
        apart = np.where(self.remote, -1 - np.arange(len(self.joined)), self.joined)
        return np.unique(apart, return_inverse=True)[1]


def separation(fit: Fit) -> Separation:
    count, sizes = len(fit.sizes), fit.sizes
    if count > MOST_COMPARED:
        raise LimitError(
            f"Comparing every two subgroups is limited to {MOST_COMPARED} subgroups; there are "
            f"{count:,}. Use t_test or wald_test for the pairs that matter."
        )
    ends, middles, squared = np.stack([_counts_toward_others(fit, k) for k in range(count)], axis=1)
    middle, end = (middles + middles.T).astype(int), np.minimum(ends, ends.T).astype(int)
    # Without a gap the density in the middle is at least that at the thinner end.
    pvalue = np.where(middle + end > 0, bdtr(middle, middle + end, 0.5), 1.0)
    distance = np.sqrt((squared + squared.T) / (sizes + sizes[:, None]))
    smaller = np.minimum(sizes, sizes[:, None])
    far = np.where(
        smaller >= _ENOUGH_DOMAINS, distance > _FAR, (smaller > 1) & (distance > _VERY_FAR)
    )
    separated = (pvalue < GAP_LEVEL) | far

    # A small subgroup can be told from none, so it joins only its nearest and bridges no gap.
    links = ~separated & (smaller >= _ENOUGH_DOMAINS)
    for k in np.flatnonzero(sizes < _ENOUGH_DOMAINS):
        candidates = np.where(separated[k] | (np.arange(count) == k), np.inf, distance[k])
        if sizes[k] > 1:
            candidates[sizes == 1] = np.inf
        links[k, candidates.argmin()] |= np.isfinite(candidates.min())
    remote = (sizes == 1) & ((distance > _VERY_FAR).sum(axis=1) == count - 1)
    joined = connected_components(links, directed=False)[1]
    return Separation(distance, pvalue, separated, joined, remote)


def _counts_toward_others(fit: Fit, k: int) -> Array:
    """(3, K): along the line to each other centre, subgroup k's domains at its own end and in the
    middle, and the sum of the line's squared lengths in their metrics."""
    members = fit.members[k][:_MOST_MEMBERS]
    lines = fit.centres - fit.centres[k]
    precision = la.take(fit.precision, members)
    pulls = la.matvec(precision, fit.own.theta[:, members] - fit.centres[k, :, None])
    outer = (lines[:, :, None] * lines[:, None]).reshape(len(lines), -1)
    lengths = (outer @ precision.reshape(-1, len(members))).clip(1e-300)
    positions = lines @ pulls / lengths
    # Domains that can barely see along the line would blur any gap.
    sharp = lengths >= np.median(lengths, axis=1, keepdims=True) / 4
    ends = (sharp & (np.abs(positions) < _HALF_WINDOW)).sum(axis=1)
    middles = (sharp & (np.abs(positions - 0.5) < _HALF_WINDOW)).sum(axis=1)
    return np.array([ends, middles, lengths.mean(axis=1) * fit.sizes[k]])
