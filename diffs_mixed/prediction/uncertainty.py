"""The error of a prediction: a normal law for each subgroup that the row's domain may be in."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.prior import as_terms
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.prediction.placement import Placement


class ErrorLaw(NamedTuple):
    """Of the truth minus the prediction in n rows: J normal components, in working units."""

    weights: Array  # (J, n)
    offsets: Array  # (J, n)
    variances: Array  # (J, n)
    between: Array  # (n,) the part of the variance that rests on Ψ, and not on σ²
    subgroups: Array | None = None  # (J, n or 1) of the components, if they stand for subgroups

    def mean_square(self) -> Array:
        squares = np.where(self.weights > 0, self.variances + self.offsets**2, 0)  # 0 · ∞ is 0
        return (self.weights * squares).sum(axis=0)


class Covariances(NamedTuple):
    """Of the working (α, β)."""

    by_subgroup: Array  # (K, q + p, q + p)
    population: Array  # (q + p, q + p) with α averaged over the domains
    joint: Array | None  # of β, each α_k and each subgroup's logits, if the fit has a prior

    @classmethod
    def of(cls, coefficients: Coefficients) -> "Covariances":
        fit, middle = coefficients.fit, coefficients.errors.middle
        # Working coordinates, as the user's can be too collinear for a quadratic form.
        q, p, alpha = fit.problem.data.q, fit.problem.data.p, fit.estimate.solution.alpha
        roots, shares = coefficients.roots_of(np.eye(q + p)), fit.population_shares
        # What wrong labels take from one subgroup they give to another, so means are as without.
        plain = coefficients.given_roots(np.eye(q + p))
        given = coefficients.given_labels.middle
        averaging = np.zeros((q + p, p + alpha.size))
        averaging[:q, p:], averaging[q:, :p] = np.kron(shares, np.eye(q)), np.eye(p)
        added = np.zeros((averaging.shape[1],) * 2)
        if fit.shared_effects is not None and fit.cluster_errors is None:
            added = fit.shared_effects.root @ fit.shared_effects.root.T
        population = given.between(plain.contrasts(averaging)) + averaging @ added @ averaging.T
        # The shares are those of a sample of domains.
        gaps = alpha - shares @ alpha
        population[:q, :q] += gaps.T * shares @ gaps / len(fit.labels)
        prior, joint, root = fit.grouping.prior, None, fit.estimate.solution.joint_root
        if prior is not None:
            logits = np.vstack(list(prior.root))
            joint = block_diag(given.dense(plain) + added, logits @ logits.T)
            if root is not None and fit.cluster_errors is None:
                # The shares' errors make up for much of those of the α
                joint = np.vstack([root, logits]) @ np.vstack([root, logits]).T
        return cls(middle.by_subgroup(roots), population, joint)


def variance_dfs(fit: Fit) -> tuple[Array | None, Array]:
    """Roughly the degrees of freedom (K,) behind each Ψ_k, None if there is none, and each σ_k²."""
    data, options, estimate = fit.problem.data, fit.problem.options, fit.estimate
    variances, count = estimate.variances, len(fit.sizes)
    spare = data.n_domains - count
    between: Array | None = None
    within = data.nobs - estimate.solution.n_params
    own_within = np.bincount(fit.labels, data.counts) - data.q
    if estimate.assumptions.r and options.cov_re is not None:
        between = np.full(count, np.inf)
    elif estimate.assumptions.r and spare:
        between = np.where(variances.own_psi, fit.sizes - 1.0, spare)
        within = max(data.within_fit.df, spare)
        own_within = np.maximum(np.bincount(fit.labels, data.residual_df), fit.sizes - 1)
    if fit.method.maximises_likelihood:  # whose tests are all asymptotic
        return None, np.full(count, np.inf)
    if options.scale is not None:
        return between, np.full(count, np.inf)
    return between, np.where(variances.own_scale, own_within, within).clip(1)


def population_law(
    fit: Fit, covariances: Covariances, design: Array, terms: Array | None
) -> ErrorLaw:
    """For the mean over all domains, or over those with the membership's `terms` (t, n).

    `design` is (d, n), in working coordinates.
    """
    fixed, q = design[fit.problem.basis.fixed_positions], fit.problem.data.q
    if covariances.joint is None:
        variance = la.dot(fixed, covariances.population @ fixed).clip(0)
    else:
        means, size = fit.estimate.solution.alpha @ fixed[:q], design.shape[1]
        known = terms is not None
        terms = terms if known else fit.problem.data.terms
        shares = fit.prior.probabilities(terms)
        terms = as_terms(terms, 1)
        if known:
            in_logits = (shares * (means - (shares * means).sum(axis=0)))[:, None] * terms
        else:
            weighted = shares[:, None] * terms / terms.shape[1]
            in_logits = (
                weighted.sum(axis=2)[..., None] * means[:, None] - weighted @ shares.T @ means
            )
            shares = shares.mean(axis=1, keepdims=True)
        in_alpha = shares[:, None] * fixed[:q]
        gradient = np.vstack([fixed[q:], in_alpha.reshape(-1, size), in_logits.reshape(-1, size)])
        variance = la.dot(gradient, covariances.joint @ gradient).clip(0)
    return ErrorLaw(np.ones((1, len(variance))), 0 * variance[None], variance[None], variance)


def error_law(
    placement: Placement, covariances: Covariances, design: Array, at: Array, level: str, obs: bool
) -> ErrorLaw:
    """For the mean of the domains `at` these positions, or of their subgroups.

    Above the level "domain", `obs` adds the random effects of a fresh domain.

    Given the subgroup this is Henderson's variance: that of the random effects given the domain's
    rows, plus what those rows do not make up for of the errors in α and β.
    """
    fit, q = placement.fit, placement.data.q
    alpha, fixed_part = fit.estimate.solution.alpha, design[fit.problem.basis.fixed_positions]
    if placement.membership is None:
        labels = placement.labels[at]
        part = _random_part(placement, design, at, level, obs, None)
        gradient = fixed_part - part.absorbed
        covariance = la.domains_last(covariances.by_subgroup[labels])
        fixed = la.dot(gradient, la.matvec(covariance, gradient))[None].clip(0)
        ones = np.ones_like(fixed)
        return ErrorLaw(
            ones, 0 * ones, part.variance + fixed, part.between + fixed[0], labels[None]
        )

    weights, predicted = placement.membership[:, at], placement.alpha[:, at]
    offsets, variances = np.empty((2, *weights.shape))
    between, shift = np.zeros((2, len(at)))
    if level == "domain":
        shift = la.dot(design[: placement.data.u], placement.deviations[:, at])
    for run in fit.estimate.variances.alike():
        part = _random_part(placement, design, at, level, obs, run.start)
        gradient = fixed_part - part.absorbed
        offsets[run] = alpha[run] @ gradient[:q] - la.dot(predicted, gradient[:q])
        offsets[run] += part.mean - shift
        fixed = la.dot(gradient, covariances.by_subgroup[run] @ gradient).clip(0)
        variances[run] = part.variance + fixed
        between += (weights[run] * (part.between + fixed)).sum(axis=0)
    return ErrorLaw(weights, offsets, variances, between, np.arange(len(alpha))[:, None])


class _RandomPart(NamedTuple):
    """Of n rows, given their domains' own rows."""

    mean: Array  # (n,) at the α that the domain is predicted with
    variance: Array  # (n,)
    between: Array  # (n,) the part of the variance that rests on Ψ
    absorbed: Array  # (q + p, n) the derivative of the mean in −(α, β)


def _random_part(
    placement: Placement, design: Array, positions: Array, level: str, obs: bool, k: int | None
) -> _RandomPart:
    """Under the variances of subgroup k, or with None of each domain's own."""
    estimate, data = placement.fit.estimate, placement.data
    variances, fixed = estimate.variances, placement.fit.problem.basis.fixed_positions
    zeros, nothing = np.zeros(len(positions)), np.zeros((len(fixed), 1))
    if not (level == "domain" or obs) or not variances.factors.any():
        return _RandomPart(zeros, zeros, zeros, nothing)
    labels = placement.labels[positions] if k is None else k
    scale, local = variances.scale_of(labels), design[None, : data.u]
    if level != "domain":
        loadings = la.times(local, variances.local_factor(labels))[0]
        variance = scale * la.dot(loadings, loadings)
        return _RandomPart(zeros, variance, variance, nothing)
    distinct, which = np.unique(positions, return_inverse=True)
    factor = variances.local_factor(placement.labels[distinct] if k is None else k)
    loadings = la.times(local, la.of_domains(factor, which))[0]
    rows = la.take(data.rows, distinct)
    spread = la.times(rows[:, : data.u], factor)
    information = la.gram(spread)
    la.diagonal(information)[...] += 1
    solved = la.matvec(la.take(la.invert(information)[0], which), loadings)
    columns = la.matmul(la.transpose(rows[:, [*fixed, -1]]), spread)
    slopes = la.matvec(la.take(columns, which), solved)
    mean = slopes[-1] - estimate.solution.beta @ slopes[data.q : -1]
    mean -= la.dot(placement.alpha[:, positions], slopes[: data.q])
    variance = scale * la.dot(loadings, solved).clip(0)
    return _RandomPart(mean, variance, scale * la.dot(solved, solved), slopes[:-1])
