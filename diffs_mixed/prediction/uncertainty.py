"""The error of a prediction: a normal law for each subgroup that the row's domain may be in."""

from typing import NamedTuple

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.fit import Fit
from diffs_mixed.inference.whitened import Arrow, Roots
from diffs_mixed.prediction.placement import Placement


class ErrorLaw(NamedTuple):
    """Of the truth minus the prediction in n rows: J normal components, in working units."""

    weights: Array  # (J, n)
    offsets: Array  # (J, n)
    variances: Array  # (J, n)
    between: Array  # (n,) the part of the variance that rests on Ψ, and not on σ²

    def mean_square(self) -> Array:
        squares = np.where(self.weights > 0, self.variances + self.offsets**2, 0)  # 0 · ∞ is 0
        return (self.weights * squares).sum(axis=0)


class Covariances(NamedTuple):
    """Of the working (α, β)."""

    by_subgroup: Array  # (K, q + p, q + p)
    population: Array  # (q + p, q + p) with α averaged over the domains

    @classmethod
    def of(cls, fit: Fit, middle: Arrow) -> "Covariances":
        # Working coordinates, as the user's can be too collinear for a quadratic form.
        q, p, alpha = fit.problem.data.q, fit.problem.data.p, fit.estimate.solution.alpha
        roots = Roots.of(fit, np.sqrt(fit.estimate.scale) * np.eye(q + p))
        shares = fit.sizes / len(fit.labels)
        averaging = np.zeros((q + p, p + alpha.size))
        averaging[:q, p:], averaging[q:, :p] = np.kron(shares, np.eye(q)), np.eye(p)
        population = middle.between(roots.contrasts(averaging))
        # The shares are those of a sample of domains.
        gaps = alpha - shares @ alpha
        population[:q, :q] += gaps.T * shares @ gaps / len(fit.labels)
        return cls(middle.by_subgroup(roots), population)


def variance_dfs(fit: Fit) -> tuple[float | None, float]:
    """Roughly the degrees of freedom behind Ψ, None without random effects, and behind σ²."""
    data, options = fit.problem.data, fit.problem.options
    spare = data.n_domains - len(fit.sizes)
    between: float | None = None
    within = data.nobs - fit.estimate.solution.n_params
    if fit.estimate.variances.r and options.cov_re is not None:
        between = np.inf
    elif fit.estimate.variances.r and spare:
        between, within = spare, max(data.within_fit.df, spare)
    return between, max(within, 1) if options.scale is None else np.inf


def population_law(fit: Fit, covariances: Covariances, design: Array) -> ErrorLaw:
    """For the mean over all domains. `design` is (d, n), in working coordinates."""
    fixed = design[fit.problem.basis.fixed_positions]
    variance = la.dot(fixed, covariances.population @ fixed).clip(0)
    return ErrorLaw(np.ones((1, len(variance))), 0 * variance[None], variance[None], variance)


def error_law(
    placement: Placement, covariances: Covariances, design: Array, positions: Array, level: str
) -> ErrorLaw:
    """For the mean of the domains at `positions`, or of their subgroups.

    Given the subgroup this is Henderson's variance: that of the random effects given the domain's
    rows, plus what those rows do not make up for of the errors in α and β.
    """
    fit, q = placement.fit, placement.data.q
    gradient = design[fit.problem.basis.fixed_positions]
    own = between = np.zeros(len(positions))
    if level == "domain" and fit.estimate.factor.any():
        own, between, absorbed = _random_part(placement, design, positions)
        gradient = gradient - absorbed
    if placement.membership is None:
        weights, offsets = np.ones((1, len(positions))), np.zeros((1, len(positions)))
        covariance = la.domains_last(covariances.by_subgroup[placement.labels[positions]])
        fixed = la.dot(gradient, la.matvec(covariance, gradient))[None].clip(0)
    else:
        weights = placement.membership[:, positions]
        offsets = fit.estimate.solution.alpha @ gradient[:q]
        offsets -= la.dot(placement.alpha[:, positions], gradient[:q])
        fixed = la.dot(gradient, covariances.by_subgroup @ gradient).clip(0)
    return ErrorLaw(weights, offsets, own + fixed, between + (weights * fixed).sum(axis=0))


def _random_part(
    placement: Placement, design: Array, positions: Array
) -> tuple[Array, Array, Array]:
    """By row: the variance left in its random part, how much of that rests on Ψ, and the
    derivative (q + p, n) of the predicted random part in −(α, β)."""
    estimate = placement.fit.estimate
    factor, u = estimate.local_factor, placement.data.u
    distinct, which = np.unique(positions, return_inverse=True)
    rows = la.take(placement.data.rows, distinct)
    spread = la.times(rows[:, :u], factor)
    information = la.gram(spread)
    la.diagonal(information)[...] += 1
    loadings = factor.T @ design[:u]
    solved = la.matvec(la.take(la.invert(information)[0], which), loadings)
    fixed_rows = rows[:, placement.fit.problem.basis.fixed_positions]
    absorbed = la.matvec(la.take(la.matmul(la.transpose(fixed_rows), spread), which), solved)
    scale = estimate.scale
    return scale * la.dot(loadings, solved).clip(0), scale * la.dot(solved, solved), absorbed


def with_new_row(
    law: ErrorLaw, placement: Placement, design: Array, noise: Array, level: str
) -> ErrorLaw:
    """For an observation whose residual variance is `noise` times σ²."""
    estimate, between = placement.fit.estimate, np.zeros(len(noise))
    if level != "domain":
        loadings = estimate.local_factor.T @ design[: placement.data.u]
        between = estimate.scale * la.dot(loadings, loadings)
    variances = law.variances + between + estimate.scale * noise
    return law._replace(variances=variances, between=law.between + between)
