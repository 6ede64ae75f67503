"""From a maximum by quadrature to a `Fit`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import INTERCEPT
from diffs_mixed.engine.accuracy import ROUGH, logliks, rule_of
from diffs_mixed.engine.maximise import Maximum, estimate_at
from diffs_mixed.engine.prior import Prior, filled
from diffs_mixed.exceptions import ConvergenceWarning, IdentificationWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.generalized import Generalized
from diffs_mixed.fitting.glmm.problem import Glmm
from diffs_mixed.fitting.glmm.response import is_stuck
from diffs_mixed.fitting.notes import mixture_notes
from diffs_mixed.fitting.numbering import numbered_as_before, reordered
from diffs_mixed.methods.base import Grouping, Note
from diffs_mixed.reduce.error_models import IndependentErrors

# A standard error in working units. Where the likelihood rises for ever, Newton's method ends at
# about a thousand; and an estimate this vague leaves every response possible.
FLAT = 30.0
_WIDEST_SD = 25.0  # of the random effects, in working units
_STEP = 1e-5


def fit_at(glmm: Glmm, top: Maximum, grouping: Grouping, in_order: bool = False) -> Fit:
    """`top` is on all the domains. Unless they were given, the labels are its most probable, and
    numbered by size unless its subgroups are `in_order`."""
    responses, params, membership = rule_of(top), top.parameters, top.membership
    labels = filled(membership.argmax(axis=0), membership, np.ones(membership.shape[1]))
    posterior = responses.posterior(params)
    problem = glmm.problem(params, labels, posterior.mean_in(labels))

    flat, root = split_root(top, glmm.options.cov_type == "cluster")
    joint_root, logits_root = top.likelihood.space.root_by_kind(root)
    estimate = estimate_at(top, problem.data, labels, joint_root)
    solution = replace(estimate.solution, null=None)
    deviance = estimate.deviance - 2 * glmm.constant(glmm.responses.rows)
    estimate = replace(estimate, solution=solution, deviance=deviance)
    if grouping.names is None:
        grouping = replace(
            grouping, probabilities=membership, prior=Prior(params.logits, logits_root)
        )
    grouping = replace(
        grouping, labels=labels, converged=top.converged, criterion=glmm.criterion(top)
    )
    stuck = is_stuck(glmm.family, responses.rows)
    own = Generalized(
        glmm.family,
        params.shape,
        *_other_roots(top, root),
        posterior,
        np.zeros(0),
        stuck,
        glmm.fingerprint,
        responses,
    )
    errors = IndependentErrors.learn(problem.data, np.zeros(len(labels)))
    fit = Fit(problem, grouping, estimate, errors, generalized=own)

    drift, spread = (np.linalg.norm(fit.in_user_units(r), axis=1) for r in (flat, joint_root))
    fit = replace(fit, generalized=replace(own, is_unbounded=drift > 3 * spread))
    if grouping.names is None and not in_order:
        fit = reordered(fit, _by_size(fit))
        fit = fit if glmm.earlier is None else numbered_as_before(fit, glmm.earlier)
    if glmm.family.n_held:
        fit = _with_thresholds_moved(fit)
    causes = [*_notes(fit, top)]
    # Where a note gives the cause, there is no need to say that the climb had no end.
    others = (
        note for note in mixture_notes(fit) if not causes or note.category is not ConvergenceWarning
    )
    return replace(fit, notes=(*grouping.notes, *causes, *others))


def split_root(top: Maximum, clustered: bool) -> tuple[Array, Array]:
    """A root (p + Kq, any) along which β and the α_k are not determined, and one (N, N) of the
    covariance of all parameters without those directions."""
    root, space = top.covariance_root(), top.likelihood.space
    fixed = space.root_by_kind(root)[0]
    _, sizes, axes = np.linalg.svd(fixed, full_matrices=False)
    axes = axes[sizes > FLAT]
    rest = root - root @ axes.T @ axes
    if clustered:  # the sandwich is the model's root times a further factor
        rest = rest @ np.linalg.solve(root, top.covariance_root(clustered))
    return fixed @ axes.T, rest


def _other_roots(top: Maximum, root: Array) -> tuple[Array, Array]:
    """`own_root` and `psi_root`."""

    def values(vector: Array) -> list[Array]:
        params = top.likelihood.space.at(vector)
        own = [rule_of(top).own(params, k) for k in range(params.count)]
        return [np.array(own), params.roots @ params.roots.swapaxes(1, 2)]

    steps = _STEP * np.eye(len(root))
    ahead, behind = (zip(*map(values, top.vector + s), strict=True) for s in (steps, -steps))
    own, psi = (
        np.tensordot(np.subtract(a, b) / (2 * _STEP), root, (0, 0))
        for a, b in zip(ahead, behind, strict=True)
    )
    return own, psi


def _by_size(fit: Fit) -> Array:
    """The order of the subgroups. One that thresholds are measured from must be finite."""
    assert fit.generalized is not None
    alpha = fit.estimate.solution.alpha
    is_unbounded = fit.is_undetermined[fit.problem.data.p :].reshape(alpha.shape).any(axis=1)
    return np.lexsort(
        (*alpha.round(4).T[::-1], -fit.sizes, is_unbounded * fit.generalized.family.n_held)
    )


def _first_intercept(fit: Fit) -> tuple[Array, Array, float]:
    """Over the working β and each α_k: the step that adds 1 to every subgroup's intercept; and the
    weights and the constant that give the first subgroup's."""
    basis, (count, q) = fit.problem.basis, fit.estimate.solution.alpha.shape
    at = (*basis.layout.heterogeneous, *basis.layout.common).index(INTERCEPT)
    step = solve_triangular(basis.fixed_map, np.eye(len(basis.fixed_map))[at])
    row = basis.fixed_map[at]
    weights = np.r_[row[q:], row[:q], np.zeros((count - 1) * q)]
    return np.r_[step[q:], np.tile(step[:q], count)], weights, basis.pooled[at]


def without_first_intercept(fit: Fit, root: Array) -> Array:
    """A root of their covariance, where an ordinal model holds that intercept at 0."""
    if not len(fit.ordinal_intercepts):
        return root
    step, weights, _ = _first_intercept(fit)
    return root - np.outer(step, weights @ root)


def _with_thresholds_moved(fit: Fit) -> Fit:
    """The same ordinal model, with the first subgroup's intercept moved into the thresholds."""
    solution, own = fit.estimate.solution, fit.generalized
    step, weights, constant = _first_intercept(fit)
    root = solution.joint_root
    assert own is not None and root is not None
    vector, p = np.r_[solution.beta, solution.alpha.ravel()], len(solution.beta)
    value = weights @ vector + constant
    vector -= value * step
    own = replace(own, shape=own.shape - value, own_root=own.own_root - weights @ root)
    alpha, root = vector[p:].reshape(solution.alpha.shape), without_first_intercept(fit, root)
    solution = replace(solution, beta=vector[:p], alpha=alpha, joint_root=root)
    return replace(fit, estimate=replace(fit.estimate, solution=solution), generalized=own)


def _notes(fit: Fit, top: Maximum) -> Iterator[Note]:
    assert fit.generalized is not None
    responses, stuck = rule_of(top), fit.generalized.is_stuck
    if len(names := fit.coefficient_names[fit.is_undetermined]):
        alike = fit.names[np.bincount(fit.labels, ~stuck) == 0]
        cause = (
            f"In subgroup {listed(alike)} the responses never leave the end of their range"
            if len(alike)
            else "Some terms separate the responses at an end of their range from all the others, "
            "or do not vary in a subgroup"
        )
        yield Note(
            f"{cause}, so there is no finite estimate of {listed(names)}. These are NaN. The other "
            "estimates and the predictions hold; to get them all, merge rare levels or drop terms.",
            IdentificationWarning,
        )
    if np.abs(top.parameters.roots).max(initial=0) > _WIDEST_SD and responses.family.is_discrete:
        yield Note(
            f"The random effects alone foretell almost every response, as when these never change "
            f"within a domain ({stuck.mean():.0%} of the domains here). Their variance then has no "
            "useful estimate, and the coefficients grow with it. Use fewer random terms, or none, "
            "as in 'y ~ x | 1 | 0'.",
            IdentificationWarning,
        )
    elif responses.finer() is None and responses.level:
        points = (responses, replace(responses, level=responses.level - 1))
        fine, coarse = (logliks(r, top.parameters, top.likelihood.labels).sum() for r in points)
        if abs(fine - coarse) > ROUGH.allowed(len(stuck)):
            yield Note(
                f"The finest quadrature leaves the log-likelihood uncertain by "
                f"{abs(fine - coarse):.1f}, since the random effects are many or very wide. Use "
                "fewer random terms.",
                ConvergenceWarning,
            )
