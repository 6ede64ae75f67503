"""Generalized least squares in which each domain counts toward every subgroup, by a weight."""

from typing import NamedTuple

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.lmm.reduced import Reduced, whiten


class SoftSolution(NamedTuple):
    """In working coordinates; the roots are of covariances over σ², were the weights known."""

    alpha: Array  # (K, q)
    beta: Array  # (p,)
    alpha_root: Array  # (K, q, q) with β held
    shared_root: Array  # (K, q + p, p) how the error of β enters (α_k, β)


def solve_soft(data: Reduced, weights: Array, factor: Array) -> SoftSolution:
    """`weights` is (K, M), and `factor` is as for `whiten`."""
    q, u, d, count = data.q, data.u, data.rows.shape[1], len(weights)
    sums, rest = np.zeros((count, q, d)), data.within.copy()
    for block in data.blocks():
        rows = whiten(data.rows[..., block], factor)[0]
        products = la.matmul(la.transpose(rows[:, :q]), rows)
        sums += np.tensordot(weights[:, block], products, (1, 2))
        common = la.transpose(rows[:, u:])
        rest += la.summed_product(common * weights[:, block].sum(axis=0), common)

    alpha_root = np.linalg.inv(np.linalg.cholesky(sums[..., :q])).swapaxes(1, 2)
    half = alpha_root.swapaxes(1, 2) @ sums[..., u:]
    rest -= np.einsum("kqi,kqj->ij", half, half)
    beta_root = np.linalg.inv(np.linalg.cholesky(rest[:-1, :-1])).T
    beta = beta_root @ beta_root.T @ rest[:-1, -1]
    fits = alpha_root @ half
    in_beta = np.broadcast_to(beta_root, (count, *beta_root.shape))
    shared_root = np.concatenate([-fits[..., :-1] @ beta_root, in_beta], axis=1)
    return SoftSolution(fits @ np.r_[-beta, 1.0], beta, alpha_root, shared_root)
