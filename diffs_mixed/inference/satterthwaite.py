"""Model-based standard errors, with Satterthwaite's degrees of freedom.

A contrast's variance V depends on the variance parameters. With g its gradient and D the deviance's
Hessian in them, the estimate of V has variance 2 gᵀD⁻¹g, so df = V² / gᵀD⁻¹g. In the whitened
coordinates the derivative of V along a change Δ of Ψ is a quadratic form, Σ_i L_iᵀ Δ L_i, with L_i
the domain's leverage on its random effects.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, gls
from diffs_mixed.engine.subgroup_deviance import SubgroupDeviance, split_by_subgroup
from diffs_mixed.engine.subgroup_parameters import Parameters
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.whitened import Arrow, Contrasts, Roots

# Past any limit the formula for balanced data stands in for the Hessian.
_MOST_SPARE_DOMAINS = 20_000
_MOST_MULTIPLICATIONS = 1e9
_MOST_SUBGROUPS = 500


@dataclass(frozen=True)
class _Sensitivity:
    """How V/σ² moves with the variance parameters, and how well those are known."""

    slopes: Iterable[Arrow]  # along n parameters; along a last, the log of V's unit, it is V/σ²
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
            return _sensitivity(self._fit.completed)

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
    r, spare = estimate.assumptions.r, round(data.total()) - estimate.n_subgroups
    # Ψ counts as estimated also where it is held, having been borrowed from the default fit.
    free_psi, free_scale = options.cov_re is None and spare > 0 and r > 0, options.scale is None
    if estimate.variances.sharing == covariance.SHARED:
        if not estimate.variances.factors.any() or not (free_psi or free_scale):
            df_resid = max(data.nobs - estimate.solution.n_params, 1)
            return _Sensitivity([], np.full((1, int(free_scale)), df_resid**-0.5))
        width = r + data.q + data.p
        cost = covariance.UNSTRUCTURED.n_params(r) * data.n_domains * r * width * (width - r)
        many = spare > _MOST_SPARE_DOMAINS or estimate.n_subgroups > _MOST_SUBGROUPS
        if many or cost > _MOST_MULTIPLICATIONS:
            return _as_if_balanced(fit, free_psi, free_scale)

    parts, structure = split_by_subgroup(data, fit.labels), estimate.structure
    if structure == covariance.KNOWN and free_psi:
        structure = covariance.UNSTRUCTURED
    # As in lme4, a variance on the boundary has no first-order effect and so counts as known.
    parameters = Parameters(parts, estimate.variances, structure, free_scale)
    deviance = SubgroupDeviance(parts, estimate.variances, estimate.reml, estimate.solution.null)
    derivatives = deviance.derivatives(parameters.entries)
    root, at_minimum = _inverse_root(parameters.observed_hessian(derivatives, estimate.reml))
    # The observed Hessian means something only at the deviance's minimum.
    if not at_minimum or estimate.assumptions.psi is not None or fit.error_model.estimates_weights:
        root = _inverse_root(parameters.expected_hessian(derivatives))[0]
    # The residual variances are among the parameters, so the unit of V stays as it is.
    root = np.r_[root, np.zeros((1, root.shape[1]))]
    return _Sensitivity(_SubgroupSlopes(parameters, derivatives.slopes), root)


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


def _inverse_root(hessian: Array) -> tuple[Array, bool]:
    """A root of the inverse where the Hessian is not flat, and whether it nowhere curves down."""
    sizes = np.sqrt(np.abs(np.diag(hessian)))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(hessian / np.outer(sizes, sizes))
    curved = values > 1e-8
    return vectors[:, curved] / np.sqrt(values[curved]) / sizes[:, None], bool(values[0] > -1e-3)


def _as_if_balanced(fit: Fit, free_psi: bool, free_scale: bool) -> _Sensitivity:
    """V as a part between domains, on M − K df, and a part within them.

    That is exact for balanced domains and an unstructured Ψ, and costs two passes.
    """
    data, count = fit.problem.data, fit.estimate.n_subgroups
    design, factor = fit.estimate.variances.design, fit.estimate.variances.local_factor(0)

    def precision(block: slice) -> Array:
        return gls.weighted_products(data, factor, block)[0][:, : data.u].sum(axis=-1)

    mean = design.T @ sum(thread_map(precision, data.blocks())) @ design / data.total()
    whitener = la.root_of(np.linalg.pinv(mean, hermitian=True)).T

    def slope(block: slice) -> Arrow:
        products, labels = gls.weighted_products(data, factor, block)[0], fit.labels[block]
        leverage = gls.scores_and_leverage(
            products, labels, fit.estimate.solution, data.frequency_of(block)
        )[1]
        leverage = np.tensordot(whitener @ design.T, leverage, 1)
        return Arrow.summed(leverage, labels, count, data.q)

    between = free_psi * max(data.total() - count, 1) ** -0.5
    within = free_scale * max(data.within_fit.df, data.total() - count, 1) ** -0.5
    root = np.array([[between, -within], [0.0, within]])
    return _Sensitivity([reduce(add, thread_map(slope, data.blocks()))], root)
