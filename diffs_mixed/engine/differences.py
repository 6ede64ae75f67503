"""Standardized differences between domains."""

from dataclasses import dataclass

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import LimitError

MOST_DOMAINS_FOR_ALL_PAIRS = 10_000


@dataclass(frozen=True)
class OwnEstimates:
    """Each domain's own θ̂ and its covariance about the subgroup's α.

    A domain that lacks rank has one of its many solutions as θ̂, and only `precision` describes it.
    """

    theta: Array  # (q, M)
    covariance: Array  # (q, q, M)
    rank: Array  # (M,)
    precision: Array | None = None  # (q, q, M); needed only if some domain lacks rank

    @property
    def q(self) -> int:
        return len(self.theta)

    @property
    def n_domains(self) -> int:
        return len(self.rank)


def squared_differences(own: OwnEstimates, first: Array, second: Array) -> tuple[Array, Array]:
    """‖δ‖² and its degrees of freedom for the pairs (first[n], second[n])."""

    def compare(block: slice) -> tuple[Array, Array]:
        i, j = first[block], second[block]
        df = np.minimum(own.rank[i], own.rank[j])
        partial = df < own.q
        if not partial.any():
            return _full_rank(own, i, j), df
        statistic = np.empty(len(i))
        statistic[~partial] = _full_rank(own, i[~partial], j[~partial])
        statistic[partial], df[partial] = _shared_directions(own, i[partial], j[partial])
        return statistic, df

    if not len(first):
        return np.zeros(0), np.zeros(0, dtype=np.int64)
    blocks = la.domain_blocks(len(first), own.q**2)
    statistics, dfs = zip(*thread_map(compare, blocks, "Comparing domains"), strict=True)
    return np.concatenate(statistics), np.concatenate(dfs)


def _gaps(own: OwnEstimates, i: Array, j: Array) -> Array:
    return la.take(own.theta, i) - la.take(own.theta, j)


def _full_rank(own: OwnEstimates, i: Array, j: Array) -> Array:
    total = la.take(own.covariance, i)
    total += la.take(own.covariance, j)
    return la.inverse_quadratic(total, _gaps(own, i, j))


def _shared_directions(own: OwnEstimates, i: Array, j: Array) -> tuple[Array, Array]:
    """gapᵀ P_i (P_i + P_j)⁻ P_j gap: the parallel sum spans what both domains can estimate."""
    assert own.precision is not None
    left, right = la.take(own.precision, i), la.take(own.precision, j)
    gaps = _gaps(own, i, j)
    scores = np.stack([la.matvec(left, gaps), la.matvec(right, gaps)], axis=1)
    ranks = own.rank[i] + own.rank[j]
    rows, joint = la.semidefinite_rows(np.concatenate([left + right, scores], axis=1), ranks)
    df = np.clip(ranks - joint, 0, np.minimum(own.rank[i], own.rank[j]))
    return np.maximum(la.dot(rows[:, -2], rows[:, -1]), 0) * (df > 0), df


def require_all_pairs(n_domains: int, what: str, way_out: str) -> None:
    if n_domains > MOST_DOMAINS_FOR_ALL_PAIRS:
        raise LimitError(
            f"{what} compares every two domains, which is limited to "
            f"{MOST_DOMAINS_FOR_ALL_PAIRS:,} domains; there are {n_domains:,}. {way_out}"
        )


def difference_matrix(own: OwnEstimates) -> Array:
    """Δ, (M, M)."""
    size = own.n_domains
    delta = np.zeros((size, size))

    def fill(rows: slice) -> None:
        i, j = np.nonzero(np.arange(size)[rows, None] < np.arange(size))
        i += rows.start
        delta[i, j] = delta[j, i] = squared_differences(own, i, j)[0]

    list(thread_map(fill, la.domain_blocks(size, size * own.q**2 // 2), "Comparing domains"))
    return delta
