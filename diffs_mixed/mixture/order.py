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
    """The positions of some order statistics. Sorting values is far faster than their positions."""
    if len(values) <= 10 * len(ranks):
        return np.argsort(values)[ranks]
    ordered = np.sort(values)
    wanted = ordered[ranks]
    # A table of their last bits finds them, among a few others that do no harm.
    bits, wanted_bits = (each.view(np.int64) & (2**20 - 1) for each in (values, wanted))
    holders = np.flatnonzero(np.isin(bits, wanted_bits, kind="table"))
    holders = holders[np.argsort(values[holders])]
    among_equals = ranks - np.searchsorted(ordered, wanted)
    return holders[np.searchsorted(values[holders], wanted) + among_equals]
