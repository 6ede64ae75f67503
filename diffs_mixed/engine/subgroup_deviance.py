"""The deviance when each subgroup has its own Ψ and σ², and its first two derivatives.

The rows' covariance V is linear in the *entries* of each subgroup: the t = r(r + 1)/2 of Ψ_k, and
then σ_k². With V_a the derivative along one, and P the matrix that takes y to its weighted
residuals, the restricted deviance has the gradient tr(P V_a) − yᵀP V_a P y, the expected Hessian
tr(P V_a P V_b), and the observed Hessian 2 yᵀP V_a P V_b P y less the expected.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import gls
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.variances import Variances


def split_by_subgroup(data: Reduced, labels: Array) -> list[Reduced]:
    """Each subgroup's domains.

    Without cross-products by domain their total is shared out evenly. That serves as long as σ²
    is common, since only sums over the subgroups then count.
    """
    sizes, by_domain, frequency = np.bincount(labels), data.within_by_domain, data.frequency
    if by_domain is None:
        within = np.broadcast_to(data.within / len(sizes), (len(sizes), *data.within.shape))
    else:
        by_domain = by_domain if frequency is None else by_domain * frequency
        within = la.domains_first(la.sum_by_label(np.asarray(by_domain), labels, len(sizes)))
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    return [
        replace(
            data,
            rows=data.rows.take(at, axis=-1),
            rank=data.rank[at],
            counts=data.counts[at],
            within=own,
            within_by_domain=None,
            frequency=None if frequency is None else frequency[at],
        )
        for at, own in zip(members, within, strict=True)
    ]


class Entries:
    """Coordinates for a symmetric (r, r) matrix, in which the random columns are orthonormal."""

    def __init__(self, design: Array) -> None:
        self.axes, self._metric = np.linalg.qr(design)
        r = design.shape[1]
        rows, columns = np.tril_indices(r)
        half = np.zeros((len(rows), r, r))
        half[np.arange(len(rows)), rows, columns] = np.where(rows == columns, 0.5, 0.5**0.5)
        self.basis = half + half.swapaxes(1, 2)  # (t, r, r)

    def of(self, changes: Array) -> Array:
        """(..., t) from changes (..., r, r) of Ψ."""
        return np.tensordot(self._metric @ changes @ self._metric.T, self.basis, ([-2, -1], [1, 2]))

    def gradient_matrix(self, gradient: Array) -> Array:
        """(r, r) the gradient in Ψ, from that in its entries (t,)."""
        return self._metric.T @ np.tensordot(gradient, self.basis, 1) @ self._metric


class Derivatives(NamedTuple):
    """Of the deviance in the n = t + 1 entries of each subgroup.

    A Hessian is its blocks by subgroup plus a part of low rank, through which β links them.
    """

    gradient: Array  # (K, n)
    first_order: Array  # (K, n, n) tr(W V_a W V_b), the information if α and β were known
    expected: Array  # (K, n, n) the blocks of the restricted deviance's expected Hessian
    observed: Array  # (K, n, n)
    slopes: Array  # (K, n, q + p, q + p) of the whitened coefficients' covariance
    beta_scores: Array  # (K, n, p) minus the derivative of the whitened β


@dataclass(frozen=True)
class SubgroupDeviance:
    """The deviance of some data, split by subgroup, at given variances."""

    parts: list[Reduced]
    variances: Variances
    reml: bool
    null: Array | None  # see `gls.Solution`

    @property
    def _rows(self) -> Array:
        return np.array([part.total(part.counts) for part in self.parts])

    @cached_property
    def _products(self) -> tuple[list[tuple[int, slice, Array]], Array, Array, float]:
        """With W relative to the mean σ²: each block's subgroup, domains and UᵀW[U X y], the
        subgroups' ZᵀW[U X y] (K, q, d) and [X y]ᵀW[X y] (K, p + 1, p + 1), and the log
        determinant."""
        parts, variances = self.parts, self.variances
        factors, ratios = variances.design @ variances.factors, variances.scales / variances.scale

        def weigh(job: tuple[int, slice]) -> tuple[Array, Array, float]:
            k, block = job
            products, rest, log_det = gls.weighted_products(parts[k], factors[k], block)
            products /= ratios[k]
            return products, rest, log_det

        blocks, sums = [], np.zeros((len(parts), parts[0].q, parts[0].rows.shape[1]))
        rests = np.array([part.within for part in parts])
        log_det_rows = float(np.log(ratios) @ self._rows)
        jobs = [(k, block) for k, part in enumerate(parts) for block in part.blocks()]
        for (k, block), (products, rest, log_det) in zip(
            jobs, thread_map(weigh, jobs), strict=True
        ):
            blocks.append((k, block, products))
            sums[k] += products[: parts[0].q].sum(axis=-1)
            rests[k] += rest
            log_det_rows += log_det
        return blocks, sums, rests / ratios[:, None, None], log_det_rows

    @cached_property
    def solution(self) -> gls.Solution:
        _, sums, rests, log_det_rows = self._products
        return gls.solve_sums(sums, rests.sum(axis=0), log_det_rows, self.null)

    @cached_property
    def value(self) -> float:
        return self.solution.deviance(round(self._rows.sum()), self.variances.scale, self.reml)

    def derivatives(self, entries: Entries) -> Derivatives:
        """They are found along Ψ_k's entries and along V itself, which is Ψ_k and σ_k² at once."""
        solution, variances = self.solution, self.variances
        (count, q), t = solution.alpha.shape, len(entries.basis)
        width = q + len(solution.beta)
        totals, traces = np.zeros((3, count, t + 1)), np.zeros((3, count, t + 1, t + 1))
        slopes, scores = np.zeros((count, t + 1, width, width)), np.zeros((count, t + 1, width))

        def along_psi(item: tuple[int, slice, Array]) -> tuple[int, tuple[Array, ...]]:
            k, block, products = item
            frequency = self.parts[k].frequency_of(block)
            return k, _sums_along_psi(k, products, frequency, solution, variances.scale, entries)

        for k, sums in thread_map(along_psi, self._products[0] if t else []):
            totals[:, k, :t] += sums[0]
            traces[:, k, :t, :t] += sums[1]
            slopes[k, :t] += sums[2]
            scores[k, :t] += sums[3]
        totals[..., t], slopes[:, t], scores[:, t, q:] = self._sums_along_covariance()
        traces[..., t] = traces[..., t, :] = totals

        # A change of σ_k² alone is one of V, less one of Ψ_k.
        change = np.tile(np.eye(t + 1), (count, 1, 1))
        change[:, t, :t] = -entries.of(variances.psi)
        change[:, t] /= variances.scales[:, None]
        totals = (change @ totals[..., None])[..., 0]
        traces = change @ traces @ change.swapaxes(1, 2)
        slopes = (change @ slopes.reshape(count, t + 1, -1)).reshape(slopes.shape)
        scores = change @ scores

        own = np.concatenate([slopes[:, :, :q, :q], np.sqrt(2) * slopes[:, :, :q, q:]], axis=3)
        own = own.reshape(count, t + 1, -1)
        expected = traces[0] - 2 * traces[1] + own @ own.swapaxes(1, 2)
        squares = traces[2] - scores[..., :q] @ scores[..., :q].swapaxes(1, 2)
        return Derivatives(
            gradient=totals[0] - self.reml * totals[1] - totals[2],
            first_order=traces[0],
            expected=expected,
            observed=2 * squares - (expected if self.reml else traces[0]),
            slopes=slopes,
            beta_scores=scores[..., q:],
        )

    def _sums_along_covariance(self) -> tuple[Array, Array, Array]:
        """The totals (3, K), slopes and β's scores of `_sums_along_psi`, for a change of V by V."""
        _, sums, rests, _ = self._products
        solution, scale = self.solution, self.variances.scale
        (count, q), p = solution.alpha.shape, len(solution.beta)
        explained = solution.alpha_root.swapaxes(1, 2) @ sums[..., -p - 1 :]
        whitener = solution.whitener
        left = whitener.T @ (rests - explained.swapaxes(1, 2) @ explained) @ whitener
        slopes = np.tile(np.eye(q + p), (count, 1, 1))
        slopes[:, q:, q:] = left[:, :p, :p]
        if self.null is not None:
            slopes[:, :q, :q] -= (
                solution.alpha_root.swapaxes(1, 2) @ self.null @ solution.alpha_root
            )
        totals = np.array([self._rows, np.einsum("kii->k", slopes), left[:, p, p] / scale])
        return totals, slopes, left[:, :p, p] / np.sqrt(scale)


def _sums_along_psi(
    k: int,
    products: Array,
    frequency: Array | None,
    solution: gls.Solution,
    scale: float,
    entries: Entries,
) -> tuple[Array, ...]:
    """Sums over a block of subgroup k's domains, for the changes Δ of `entries.basis`.

    A domain has the precision P = RᵀV⁻¹R, the score e = RᵀV⁻¹(y − fit) and the leverage L.

    Returns
    -------
    totals : (3, t)
        tr(Δ_a A), for A = P, LLᵀ and eeᵀ.
    traces : (3, t, t)
        tr(Δ_a P Δ_b A), for the same.
    slopes : (t, q + p, q + p)
        LᵀΔ_a L.
    scores : (t, q + p)
        LᵀΔ_a e.
    """
    (u, _, m), axes, basis = products.shape, entries.axes.T, entries.basis
    r, flat = len(axes), basis.reshape(len(basis), -1)
    score, leverage = gls.scores_and_leverage(products, np.full(m, k), solution, frequency)
    score, leverage = axes @ score / scale, np.tensordot(axes, leverage, 1) / np.sqrt(scale)
    precision = la.congruence(axes, products[:, :u]) / scale
    stacks = [precision, la.gram(la.transpose(leverage)), score[:, None] * score]
    traces, once = [], precision if frequency is None else precision / frequency
    for stack in stacks:
        moments = once.reshape(-1, m) @ stack.reshape(-1, m).T
        moments = moments.reshape(r, r, r, r).swapaxes(1, 2).reshape(r * r, r * r)
        traces.append(flat @ moments @ flat.T)
    both = np.concatenate([leverage, score[:, None]], axis=1)
    forms = np.zeros((len(basis), leverage.shape[1], both.shape[1]))
    for i in range(r):  # a row at a time, as a wide design makes all of them large
        forms += np.tensordot(basis[:, i], leverage[i] @ both.swapaxes(1, 2), 1)
    totals = np.array([flat @ stack.sum(axis=-1).ravel() for stack in stacks])
    return totals, np.array(traces), forms[..., :-1], forms[..., -1]
