"""The order in which domains are sampled."""

import math

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.search.evidence import Evidence


def canonical_order(evidence: Evidence, most: int) -> Array:
    """Up to `most` domains in an order that names, row order and units do not affect.

    Any first few are spread evenly over the sizes of the domains' estimates.
    """
    key = np.empty(evidence.n_domains)

    def fill(block: slice) -> None:
        theta, vagueness = evidence.theta[:, block], np.einsum("iim->m", evidence.noise[..., block])
        lengths = la.dot(theta, theta)
        # The last term only separates domains that mirror each other.
        key[block] = np.log(lengths + 1e-6) + 0.1 * np.log(vagueness) + 1e-9 * np.tanh(theta[0])

    list(thread_map(fill, la.domain_blocks(len(key), 2 * len(evidence.theta))))
    return _at_ranks(key, evenly_spread(len(key), most))


def evenly_spread(size: int, most: int) -> Array:
    """Up to `most` numbers below `size`, by steps of the golden ratio, which never bunch."""
    stride = round(size * (5**0.5 - 1) / 2)
    while math.gcd(stride, size) > 1:
        stride += 1
    return (size // 2 + stride * np.arange(min(most, size))) % size


def _at_ranks(values: Array, ranks: Array) -> Array:
    """The positions of some order statistics. Only the narrow bins that hold one are sorted."""
    width = 8 * (np.ptp(values) or 1.0) / len(values)
    bins, least = np.empty(len(values), np.intp), values.min()
    for block in la.domain_blocks(len(values), 4):  # whole temporaries would cost page faults
        bins[block] = (values[block] - least) / width
    counts = np.bincount(bins)
    own_bins = np.searchsorted(np.cumsum(counts), ranks, "right")
    is_wanted = np.bincount(own_bins, minlength=len(counts)) > 0
    holders = np.flatnonzero(is_wanted[bins])
    passed_over = np.cumsum(counts * ~is_wanted)[own_bins]
    return holders[np.argsort(values[holders])][ranks - passed_over]
