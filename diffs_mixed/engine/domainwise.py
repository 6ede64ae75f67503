"""What each domain says by itself, given the variances."""

from dataclasses import dataclass

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.differences import OwnEstimates
from diffs_mixed.engine.reduced import Reduced, whiten
from diffs_mixed.engine.residuals import sums_at
from diffs_mixed.engine.variances import Labels, Variances


def local_products(data: Reduced, factor: Array, beta: Array, block: slice) -> Array:
    """(u, u + 1, m): UᵀWU beside UᵀW(y − Xβ), with W relative to σ²."""
    rows = whiten(data.with_beta(beta, block), la.of_domains(factor, block))[0]
    return la.matmul(la.transpose(rows[:, :-1]), rows)


def _solve(products: Array, rank: Array) -> tuple[Array, Array, Array]:
    """A solution, a generalized inverse and the rank of normal equations (n, n + 1, m)."""
    size = len(products)
    rows, rank = la.semidefinite_rows(products, rank)
    present = np.eye(size)[..., None] * (la.diagonal(rows[:, :size]) != 0)
    solved = la.solve_rows(rows[:, :size], np.concatenate([present, rows[:, size:]], axis=1))
    return solved[:, size], la.gram(la.transpose(solved[:, :size])), rank


def own_estimates(data: Reduced, variances: Variances, labels: Labels, beta: Array) -> OwnEstimates:
    """θ̂_i with β (p,) held at its common value, under the variances of the subgroups `labels`."""
    q, n_domains = data.q, data.n_domains
    rank = (la.diagonal(data.rows[:q, :q]) != 0).sum(axis=0)  # of Z in each domain
    factor = variances.local_factor(labels)
    scales = np.broadcast_to(variances.scale_of(labels), n_domains)
    theta = np.empty((q, n_domains))
    covariance, precision = (la.arranged(np.empty((q, q, n_domains))) for _ in range(2))

    def estimate_block(block: slice) -> None:
        products = local_products(data, factor, beta, block)[:q, [*range(q), -1]] / scales[block]
        precision[..., block] = products[:, :q]
        theta[:, block], covariance[..., block], rank[block] = _solve(products, rank[block])

    list(thread_map(estimate_block, data.blocks()))
    return OwnEstimates(theta, covariance, rank, precision)


def random_effects(data: Reduced, factor: Array, alpha: Array, beta: Array) -> Array:
    """(c, M) the best linear predictors, as multiples of `factor`'s columns; α is (q, M)."""

    def predict_block(block: slice) -> Array:
        products = local_products(data, factor, beta, block)
        scores = products[:, -1] - la.matvec(products[:, : data.q], alpha[:, block])
        return la.times(scores[None], la.of_domains(factor, block))[0]

    return np.concatenate(list(thread_map(predict_block, data.blocks())), axis=1)


def squared_errors(data: Reduced, factor: Array, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """(K, m) of the rows about each α (K, q), after `whiten`ing, and its log determinants (m,)."""

    def measure(block: slice) -> tuple[Array, Array]:
        rows, log_det = whiten(data.with_beta(beta, block), factor)
        return ((rows[:, -1:] - alpha @ rows[:, : data.q]) ** 2).sum(axis=0), log_det

    blocks = la.domain_blocks(data.n_domains, data.u * (len(alpha) + data.u))
    errors, log_det = zip(*thread_map(measure, blocks), strict=True)
    return np.concatenate(errors, axis=1), np.concatenate(log_det)


def deviances(data: Reduced, variances: Variances, alpha: Array, beta: Array) -> Array:
    """(K, M) minus twice the log density of each domain's rows if it were in each subgroup.

    Terms that are the same for all subgroups are left out. α is (K, q) and β is (p,).
    """
    result = np.empty((len(alpha), data.n_domains))
    for run in variances.alike():
        errors, log_det = squared_errors(data, variances.local_factor(run.start), alpha[run], beta)
        result[run] = log_det + errors / variances.scale_of(run.start)
    if variances.own_scale.any():
        scales = variances.scales[:, None]
        result += sums_at(data, beta) / scales + data.counts * np.log(scales)
    return result


@dataclass(frozen=True)
class SeparateFits:
    """GLS of y on [Z X] in each domain alone, in working coordinates."""

    coefficients: Array  # (q + p, M)
    covariance: Array  # (q + p, q + p, M)
    rank: Array  # (M,)

    def own(self, q: int, mapping: Array) -> OwnEstimates:
        """The θ block. Working X has Z taken out, so through `mapping` its own β moves its θ."""
        to_theta = np.linalg.solve(mapping[:q, :q], mapping[:q])
        covariance = la.arranged(la.congruence(to_theta, self.covariance))
        precision = la.invert(covariance.copy("K"))[0]
        return OwnEstimates(
            to_theta @ self.coefficients, covariance, np.full(len(self.rank), q), precision
        )


def separate_fits(data: Reduced, factor: Array, scale: float) -> SeparateFits:
    within = data.within_by_domain
    assert within is not None
    q, d = data.q, data.rows.shape[1]
    fixed = [*range(q), *range(data.u, d)]

    def fit_block(block: slice) -> tuple[Array, Array, Array]:
        products = la.gram(whiten(data.rows[..., block], factor)[0][:, fixed])
        products[q:, q:] += within[..., block]
        plain = la.gram(data.rows[:, fixed[:-1], block])
        plain[q:, q:] += within[..., block][:-1, :-1]
        rank = la.semidefinite_rows(plain, data.counts[block])[1]
        return _solve(products[:-1] / scale, rank)

    parts = zip(*thread_map(fit_block, la.domain_blocks(data.n_domains, d * d)), strict=True)
    return SeparateFits(*(np.concatenate(part, axis=-1) for part in parts))
