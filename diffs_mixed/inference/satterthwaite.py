"""Model-based standard errors, with Satterthwaite's degrees of freedom.

A contrast's variance V depends on Γ = Ψ/σ² and log σ². With g its gradient and D the deviance's
Hessian in them, the estimate of V has variance 2 gᵀD⁻¹g, so df = V² / gᵀD⁻¹g. In the whitened
coordinates the derivative of V/σ² along a change Δ of Γ is a quadratic form, Σ_i L_iᵀ Δ L_i, with
L_i the domain's leverage on its random effects.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import spans, thread_map, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, gls
from diffs_mixed.engine.subgroup_deviance import SubgroupDeviance, split_by_subgroup
from diffs_mixed.engine.subgroup_parameters import Parameters
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.whitened import Arrow, Contrasts, Roots

# Past either limit the formula for balanced data stands in for the Hessian.
_MOST_SPARE_DOMAINS = 20_000
_MOST_MULTIPLICATIONS = 1e9
_BLOCK_ENTRIES = 2**21


@dataclass(frozen=True)
class _Sensitivity:
    """How V/σ² moves with the variance parameters, and how well those are known."""

    slopes: Iterable[Arrow]  # along n changes of Γ; along log σ² the slope is V/σ² itself
    root: Array  # (n + 1, any) of D⁻¹


class ModelBased:
    """The covariance σ²(GᵀWG)⁻¹."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        data = fit.problem.data
        self.middle = Arrow.identity(fit.estimate.n_subgroups, data.q, data.p)

    @cached_property
    def _sensitivity(self) -> _Sensitivity:
        with tuned_numpy():
            shared = self._fit.estimate.variances.sharing == covariance.SHARED
            return (_sensitivity if shared else _sensitivity_by_subgroup)(self._fit)

    def _df(self, form: Callable[[Arrow], Array]) -> Array:
        sensitivity, variance = self._sensitivity, form(self.middle)
        if not sensitivity.root.size:
            return np.full(len(variance), np.inf)
        slopes = np.array([*map(form, sensitivity.slopes), variance]) / variance
        reciprocal_df = ((sensitivity.root.T @ slopes) ** 2).sum(axis=0)
        return 1 / reciprocal_df.clip(1e-12, 1.0)

    def coefficient_df(self, roots: Roots) -> Array:
        return self._df(lambda arrow: arrow.diagonal(roots))

    def contrast_df(self, contrasts: Contrasts) -> Array:
        return self._df(lambda arrow: np.diag(arrow.between(contrasts)))

    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]:
        """The denominator df of an F test of orthonormal contrasts, and a factor for F.

        As in lmerTest, the mean of F is matched to that of the contrasts' squared t statistics.
        """
        each = self.contrast_df(contrasts)
        if np.isinf(each).all():
            return np.inf, 1.0
        if each.min() <= 2:  # F then has no mean to match
            return float(min(each.max(), 2.0)), 1.0
        return float(2 + 1 / np.mean(1 / (each - 2))), 1.0


def _sensitivity(fit: Fit) -> _Sensitivity:
    estimate, data, options = fit.estimate, fit.problem.data, fit.problem.options
    r, free_scale = estimate.assumptions.r, options.scale is None
    df_resid = max(data.nobs - estimate.solution.n_params, 1)
    spare = data.n_domains - estimate.n_subgroups
    free_psi = _counts_psi_as_estimated(fit)
    factor = estimate.variances.factors[0]
    if not factor.any() or not (free_psi or free_scale):
        return _Sensitivity([], np.full((1, int(free_scale)), df_resid**-0.5))
    structure = estimate.structure
    if free_psi and structure == covariance.KNOWN:
        structure = covariance.UNSTRUCTURED
    width = r + data.q + data.p
    cost = max(structure.n_params(r), 1) * data.n_domains * r * width * (width - r)
    if free_psi and (spare > _MOST_SPARE_DOMAINS or cost > _MOST_MULTIPLICATIONS):
        return _as_if_balanced(fit, free_scale)

    # As in lme4, a variance on the boundary has no first-order effect and so counts as known.
    factor, directions = structure.tangent(factor, estimate.variances.design)
    changes = covariance.psi_changes(factor, directions)
    size = len(changes)
    blocks = spans(data.n_domains, max(_BLOCK_ENTRIES // (size * data.u * width), 1))
    terms = reduce(add, (_Terms.of(fit, changes, block) for block in blocks))
    free = np.eye(size + 1)[:, : size + free_scale]
    if not free_psi:  # Ψ stays, so Γ falls as σ² rises
        free = np.array([[-0.5 * np.linalg.norm(estimate.variances.design @ factor)], [1.0]])
    root = _hessian_root(
        fit,
        observed=free.T @ terms.observed(fit, directions) @ free,
        expected=free.T @ terms.expected(df_resid) @ free,
    )
    return _Sensitivity(terms.slopes, free @ root)


def _hessian_root(fit: Fit, observed: Array, expected: Array) -> Array:
    """A root of D⁻¹. The observed Hessian means something only at the deviance's minimum."""
    if fit.estimate.assumptions.psi is None and not fit.error_model.estimates_weights:
        root, at_minimum = _inverse_root(observed)
        if at_minimum:
            return root
    return _inverse_root(expected)[0]


@dataclass(frozen=True)
class _SubgroupSlopes:
    """The slope along each parameter, made when it is needed, as all of them can be large."""

    parameters: Parameters
    by_entry: Array  # (K, n, q + p, q + p)

    def __iter__(self) -> Iterator[Arrow]:
        (count, size, width, _), q = self.by_entry.shape, self.parameters.parts[0].q
        columns = self.parameters.jacobian.tocsc()
        for start, stop in zip(columns.indptr[:-1], columns.indptr[1:], strict=True):
            subgroup, entry = np.divmod(columns.indices[start:stop], size)
            moved = self.by_entry[subgroup, entry] * columns.data[start:stop, None, None]
            top = np.zeros((count, q, width))
            np.add.at(top, subgroup, moved[:, :q])
            yield Arrow(top[..., :q], top[..., q:], moved[:, q:, q:].sum(axis=0))


def _sensitivity_by_subgroup(fit: Fit) -> _Sensitivity:
    estimate, free_scale = fit.estimate, fit.problem.options.scale is None
    parts, structure = split_by_subgroup(fit.problem.data, fit.labels), estimate.structure
    if structure == covariance.KNOWN and _counts_psi_as_estimated(fit):
        structure = covariance.UNSTRUCTURED
    parameters = Parameters(parts, estimate.variances, structure, free_scale)
    deviance = SubgroupDeviance(parts, estimate.variances, estimate.reml, estimate.solution.null)
    derivatives = deviance.derivatives(parameters.entries)
    root = _hessian_root(
        fit,
        observed=parameters.observed_hessian(derivatives, estimate.reml),
        expected=parameters.expected_hessian(derivatives),
    )
    # The residual variances are among the parameters, so the unit of V stays as it is.
    root = np.r_[root, np.zeros((1, root.shape[1]))]
    return _Sensitivity(_SubgroupSlopes(parameters, derivatives.slopes), root)


def _counts_psi_as_estimated(fit: Fit) -> bool:
    """Also where it is held, having been borrowed from the default fit."""
    spare = len(fit.labels) > fit.estimate.n_subgroups
    return fit.problem.options.cov_re is None and spare and fit.estimate.assumptions.r > 0


def _by_domain(fit: Fit, block: slice) -> tuple[Array, Array, Array]:
    """RᵀWR (r, r, m), RᵀW(y − fit)/σ (r, m) and the leverage L (r, q + p, m)."""
    estimate, data = fit.estimate, fit.problem.data
    design = estimate.variances.design
    products = gls.weighted_products(data, estimate.variances.local_factor(0), block)[0]
    scores, leverage = gls.scores_and_leverage(products, fit.labels[block], estimate.solution)
    return (
        la.congruence(design.T, products[:, : data.u]),
        design.T @ scores / np.sqrt(estimate.scale),
        np.tensordot(design.T, leverage, 1),
    )


@dataclass(frozen=True)
class _Terms:
    """Sums over domains for the Hessian along n changes Δ. P = RᵀWR, and e are the scores."""

    traces: Array  # (3, n, n) of Δ_a P Δ_b times P, LLᵀ and eeᵀ
    totals: Array  # (3, r, r) of P, LLᵀ and eeᵀ
    shifts: Array  # (n, Kq + p) of LᵀΔe
    slopes: list[Arrow]  # of LᵀΔL
    changes: Array  # (n, r, r)

    @classmethod
    def of(cls, fit: Fit, changes: Array, block: slice) -> "_Terms":
        precision, scores, leverage = _by_domain(fit, block)
        labels, count, q = fit.labels[block], fit.estimate.n_subgroups, fit.problem.data.q
        stacks = [precision, la.gram(la.transpose(leverage)), scores[:, None] * scores]
        left = la.transpose(np.tensordot(changes, precision, 1)).reshape(len(changes), -1)
        traces = [left @ np.tensordot(changes, s, 1).reshape(left.shape).T for s in stacks]
        shifts = la.matvec(la.transpose(leverage), changes @ scores)
        own_shifts = la.sum_by_label(shifts[:, :q], labels, count).reshape(len(changes), -1)
        return cls(
            np.array(traces),
            np.array([stack.sum(axis=-1) for stack in stacks]),
            np.c_[own_shifts, shifts[:, q:].sum(axis=-1)],
            [
                Arrow.summed(leverage, np.tensordot(c, leverage, 1), labels, count, q)
                for c in changes
            ],
            changes,
        )

    def __add__(self, other: "_Terms") -> "_Terms":
        return _Terms(
            self.traces + other.traces,
            self.totals + other.totals,
            self.shifts + other.shifts,
            list(map(add, self.slopes, other.slopes)),
            self.changes,
        )

    def _information(self, reml: bool) -> Array:
        if not reml:
            return self.traces[0]
        entries = np.array([slope.entries() for slope in self.slopes])
        return self.traces[0] - 2 * self.traces[1] + entries @ entries.T

    def _bordered(self, block: Array, mixed: Array, corner: float) -> Array:
        side = np.tensordot(self.changes, mixed, 2)[:, None]
        return np.block([[block, side], [side.T, np.array(corner)]])

    def expected(self, df_resid: int) -> Array:
        return self._bordered(self._information(True), self.totals[0] - self.totals[1], df_resid)

    def observed(self, fit: Fit, directions: Array) -> Array:
        estimate = fit.estimate
        gradient = self.totals[0] - estimate.reml * self.totals[1] - self.totals[2]
        block = 2 * (self.traces[2] - self.shifts @ self.shifts.T) - self._information(
            estimate.reml
        )
        block += covariance.curvature(gradient, directions)
        return self._bordered(block, self.totals[2], estimate.solution.rss / estimate.scale)


def _inverse_root(hessian: Array) -> tuple[Array, bool]:
    """A root of the inverse where the Hessian is not flat, and whether it nowhere curves down."""
    sizes = np.sqrt(np.abs(np.diag(hessian)))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(hessian / np.outer(sizes, sizes))
    curved = values > 1e-8
    return vectors[:, curved] / np.sqrt(values[curved]) / sizes[:, None], bool(values[0] > -1e-3)


def _as_if_balanced(fit: Fit, free_scale: bool) -> _Sensitivity:
    """V as a part between domains, on M − K df, and a part within them.

    That is exact for balanced domains and an unstructured Ψ, and costs two passes.
    """
    data, count = fit.problem.data, fit.estimate.n_subgroups
    design, factor = fit.estimate.variances.design, fit.estimate.variances.local_factor(0)

    def precision(block: slice) -> Array:
        return gls.weighted_products(data, factor, block)[0][:, : data.u].sum(axis=-1)

    mean = design.T @ sum(thread_map(precision, data.blocks())) @ design / data.n_domains
    whitener = la.root_of(np.linalg.pinv(mean, hermitian=True)).T

    def slope(block: slice) -> Arrow:
        leverage = np.tensordot(whitener, _by_domain(fit, block)[2], 1)
        return Arrow.summed(leverage, leverage, fit.labels[block], count, data.q)

    between = max(data.n_domains - count, 1) ** -0.5
    within = free_scale * max(data.within_fit.df, data.n_domains - count, 1) ** -0.5
    root = np.array([[between, -within], [0.0, within]])
    return _Sensitivity([reduce(add, thread_map(slope, data.blocks()))], root)
