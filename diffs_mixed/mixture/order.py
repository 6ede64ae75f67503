"""The order in which domains are sampled."""

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.mixture.evidence import Evidence


def canonical_order(evidence: Evidence, seed: int, most: int) -> Array:
    """Up to `most` domains in a random order that names, row order and units do not affect."""
    lengths = la.dot(evidence.theta, evidence.theta)
    vagueness = np.einsum("iim->m", evidence.noise)
    # The last term only separates domains that mirror each other.
    key = np.log(lengths + 1e-6) + 0.1 * np.log(vagueness) + 1e-9 * np.tanh(evidence.theta[0])
    ranks = np.random.default_rng(seed).choice(len(key), min(most, len(key)), replace=False)
    return _at_ranks(key, ranks)


def _at_ranks(values: Array, ranks: Array) -> Array:
    """The positions of some order statistics. Only the narrow bins that hold one are sorted."""
    width = 8 * (np.ptp(values) or 1.0) / len(values)
    bins = ((values - values.min()) / width).astype(np.intp)
    counts = np.bincount(bins)
    own_bins = np.searchsorted(np.cumsum(counts), ranks, "right")
    is_wanted = np.bincount(own_bins, minlength=len(counts)) > 0
    holders = np.flatnonzero(is_wanted[bins])
    passed_over = np.cumsum(counts * ~is_wanted)[own_bins]
    return holders[np.argsort(values[holders])][ranks - passed_over]
