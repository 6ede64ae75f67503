"""Closed-form generalized least squares for a partition and given variance ratios."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtrtri

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.block_arrow import eliminate
from diffs_mixed.engine.reduced import Reduced, whiten

DEPENDENT = 1e-10  # the share of a column's sum of squares that is only rounding

_KEPT_UP_TO = 500_000  # domains; beyond, fresh memory for the products costs as much as making them


@dataclass(frozen=True)
class Solution:
    """(β, α) = (GᵀWG)⁻¹GᵀWy in working coordinates, with W relative to σ².

    The normal matrix is block-arrow. With A_k the block of subgroup k and S what is left for β
    once the blocks are eliminated, α_k = (its fit without X) − coupling_k β.
    """

    alpha: Array  # (K, q)
    beta: Array  # (p,)
    alpha_root: Array  # (K, q, q) roots of A_k⁻¹
    coupling: Array  # (K, q, p)
    beta_root: Array  # (p, p) a root of S⁻¹
    rss: float
    log_det_rows: float  # of the rows' covariance
    log_det_normal: float  # of GᵀWG
    # (K, q, q) projectors onto the null spaces of the A_k, if there are any. They are added to the
    # A_k, so only what is orthogonal to them is an estimate.
    null: Array | None = None
    # (p + Kq, n) of the covariance of β and each α_k, if it is the mixture's and not that of GLS.
    joint_root: Array | None = None

    @property
    def n_params(self) -> int:
        undetermined = 0 if self.null is None else round(np.einsum("kii->", self.null))
        return self.alpha.size + self.beta.size - undetermined

    def deviance(self, nobs: int, scale: float, reml: bool) -> float:
        """Minus twice the log-likelihood at this σ², restricted if `reml`."""
        df = nobs - reml * self.n_params
        log_det = self.log_det_rows + reml * self.log_det_normal
        return float(log_det + df * np.log(2 * np.pi * scale) + self.rss / scale)

    @cached_property
    def whitener(self) -> Array:
        """(p + 1, p + 1) from [X y] to the whitened coordinates of β and to y − Xβ."""
        matrix = np.eye(len(self.beta) + 1)
        matrix[:-1, :-1], matrix[:-1, -1] = self.beta_root, -self.beta
        return matrix


def weighted_products(data: Reduced, factor: Array, block: slice) -> tuple[Array, Array, float]:
    """UᵀW[U X y] by domain (u, d, m), the block's sum of [X y]ᵀW[X y], and its log determinant."""
    rows, log_det = whiten(data.rows[..., block], factor)
    if data.frequency is not None:
        rows, log_det = rows * np.sqrt(data.frequency[block]), log_det * data.frequency[block]
    rest = la.transpose(rows[:, data.u :])
    products = la.matmul(la.transpose(rows[:, : data.u]), rows)
    return products, la.summed_product(rest, rest), float(log_det.sum())


def solve(
    data: Reduced, labels: Array, factor: Array, null: Array | None = None
) -> tuple[Solution, list[Array | None]]:
    """The solution for labels 0 … K − 1, and `weighted_products` for each of `data.blocks()`, or
    None where they are not worth keeping."""
    q, count = data.q, int(labels.max()) + 1

    def accumulate(block: slice) -> tuple[Array, Array, Array, float]:
        products, rest, log_det = weighted_products(data, factor, block)
        return products, la.sum_by_label(products[:q], labels[block], count), rest, log_det

    kept, rest, log_det_rows = [], data.within.copy(), 0.0
    sums = np.zeros((q, data.rows.shape[1], count))
    for products, block_sums, block_rest, log_det in thread_map(accumulate, data.blocks()):
        kept.append(products if data.n_domains <= _KEPT_UP_TO else None)
        sums += block_sums
        rest += block_rest
        log_det_rows += log_det

    return solve_sums(la.domains_first(sums), rest, log_det_rows, null), kept


def solve_soft(data: Reduced, weights: Array, factor: Array, null: Array | None = None) -> Solution:
    """The solution if each domain counts toward every subgroup, by `weights` (K, M).

    `factor` is (u, c) for all subgroups, or (K, u, c) with one for each. The roots are those of
    known weights, and there is no likelihood.
    """
    q, u = data.q, data.u
    sums, rest = np.zeros((len(weights), q, data.rows.shape[1])), data.within.copy()
    factors = [factor] if factor.ndim == 2 else factor
    alike = np.split(np.arange(len(weights)), len(factors))
    for own, subgroups in zip(factors, alike, strict=True):
        for block in data.blocks():
            rows, shares = whiten(data.rows[..., block], own)[0], weights[subgroups, block]
            products = la.matmul(la.transpose(rows[:, :q]), rows)
            sums[subgroups] += np.tensordot(shares, products, (1, 2))
            common = la.transpose(rows[:, u:])
            rest += la.summed_product(common * shares.sum(axis=0), common)
    return solve_sums(sums, rest, np.nan, null)


def solve_sums(sums: Array, rest: Array, log_det_rows: float, null: Array | None) -> Solution:
    """From each subgroup's ZᵀW[U X y] (K, q, d) and the total [X y]ᵀW[X y]."""
    seen = sums[..., : sums.shape[1]]
    blocks = seen if null is None else seen + null
    alpha, beta, coupling, schur = eliminate(blocks, sums[..., -len(rest) :], rest)
    if null is not None:
        alpha = _nearest_the_others(alpha, seen, null)
    lower, beta_lower = np.linalg.cholesky(blocks), np.linalg.cholesky(schur[:-1, :-1])
    pivots = np.append(lower.diagonal(0, 1, 2), beta_lower.diagonal())
    return Solution(
        alpha=alpha,
        beta=beta,
        alpha_root=np.linalg.inv(lower).swapaxes(1, 2),
        coupling=coupling,
        beta_root=dtrtri(beta_lower, lower=True)[0].T if len(beta) else beta_lower,
        rss=float(schur[-1, -1] - beta @ schur[:-1, -1]),
        log_det_rows=log_det_rows,
        log_det_normal=2 * float(np.log(pivots).sum()),
        null=null,
    )


def _nearest_the_others(alpha: Array, blocks: Array, null: Array) -> Array:
    """Move each α_k within its null space toward the mean of all.

    Nobody sees those values, but new domains and other subgroups are compared with them.
    """
    total = blocks.sum(axis=0)
    gaps = np.einsum("kij,kj->i", blocks, alpha) - alpha @ total
    steps = np.linalg.pinv(null @ total @ null, 1e-10, hermitian=True) @ gaps[..., None]
    return alpha + (null @ steps)[..., 0]


def scores_and_leverage(
    products: Array, labels: Array, solution: Solution, frequency: Array | None
) -> tuple[Array, Array]:
    """By domain, UᵀW(y − fit) (u, m) and a root of UᵀWG (GᵀWG)⁻¹ GᵀWU (u, q + p, m).

    Both have the root of the `frequency` (m,) that `products` have, so their squares add up.
    """
    u, q = len(products), solution.alpha.shape[1]
    per_subgroup = np.concatenate(
        [solution.alpha_root, -solution.coupling @ solution.beta_root, -solution.alpha[..., None]],
        axis=2,
    )
    stack = la.domains_last(per_subgroup).copy()  # in the order that `take` gathers fastest
    result = la.matmul(products[:, :q], la.take(stack, labels))
    result[:, q:] += la.times(products[:, u:], solution.whitener)
    if frequency is not None:
        result /= np.sqrt(frequency)
    return result[:, -1], result[:, :-1]


def null_projectors(data: Reduced, labels: Array) -> Array | None:
    """(K, q, q) onto the directions of α_k that no row of subgroup k sees, or None."""
    q, rows = data.q, data.rows[: data.q, : data.q]
    blind = np.ones(labels.max() + 1, bool)  # no domain of theirs sees every direction
    for block in data.blocks():
        blind[labels[block][la.diagonal(rows[..., block]).all(axis=0)]] = False
        if not blind.any():
            return None
    own = la.gram(rows)
    own /= np.einsum("iim->m", own).clip(1e-300)  # so that no heavy domain hides the others
    values, vectors = np.linalg.eigh(la.domains_first(la.sum_by_label(own, labels, len(blind))))
    unseen = (values <= DEPENDENT / q * values[:, -1:]) & blind[:, None]
    return (vectors * unseen[:, None]) @ vectors.swapaxes(1, 2) if unseen.any() else None
