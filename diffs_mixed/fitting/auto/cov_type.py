"""cov_type="auto": the sandwich, where the domains move a coefficient more than the model says."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import factored
from diffs_mixed.engine.reduced import Reduced, some_domains, whiten
from diffs_mixed.exceptions import LimitError, StorageError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.fitter import with_options
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.search.order import canonical_order

_LEVEL = 0.005  # for all coefficients together
_LEAST_RATIO = 1.2  # of variances; at this, 95% intervals still cover 93%
_MOST_DOMAINS = 4000  # show that ratio
_MOST_ENTRIES = 2**20  # of their reduced rows, so that many columns get fewer domains
_MOST_GLOBAL = 50  # coefficients tested: the last, as dummies come first
_WIDE_ENTRIES = 2**22  # of the cross-products that are made for the test alone
_LEAST_DOMAINS = 30  # worth making them for


def revise(plan: Plan, fit: Fit) -> tuple[Plan, Fit]:
    if (reason := _evidence(plan, fit)) is None:
        return plan.choosing("cov_type", "nonrobust", "the domains vary as the model says"), fit
    clustered = plan.choosing("cov_type", "cluster", reason)
    if fit.generalized is not None:
        return clustered, with_options(plan.glmm, fit, clustered.options)
    if fit.problem.data.within_by_domain is not None:
        return clustered, replace(fit, problem=replace(fit.problem, options=clustered.options))
    try:
        return clustered, clustered.fit()
    except (LimitError, StorageError):
        reason += ", so standard errors may be too small; the sandwich would be too large"
        return plan.choosing("cov_type", "nonrobust", reason), fit


def _evidence(plan: Plan, fit: Fit) -> str | None:
    if fit.serial is None and fit.lag_correlation is not None:
        return f"a domain's successive residuals correlate at about {fit.lag_correlation:.2f}"
    if fit.serial is not None and fit.serial.restarts:
        return "an update lacked the rows from which its first errors were carried over"
    if fit.generalized is not None:
        ratios, df = _family_ratios(fit)
    elif (sample := _sample(plan, fit)) is not None:
        ratios, df = variance_ratios(fit, *sample)
    else:
        return None
    pvalues = np.where(ratios > _LEAST_RATIO, chdtrc(df, df * ratios), 1)
    if pvalues.min() > _LEVEL / len(pvalues):
        return None
    worst, names = pvalues.argmin(), fit.coefficient_names[-len(ratios) :]
    return (
        f"the domains show a standard error of {names[worst]} that is "
        f"{np.sqrt(ratios[worst]):.1f} times the model's"
    )


def _family_ratios(fit: Fit) -> tuple[Array, Array]:
    """As `variance_ratios`, but the df are from the domains' own fourth moments."""
    top = fit.as_maximum()
    root = top.covariance_root()
    contrasts = fit.in_user_units(top.likelihood.space.root_by_kind(root)[0])
    contrasts = contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True) @ root.T
    squares = np.hstack([(contrasts @ each) ** 2 for each in top.likelihood.scores(top.vector)])
    ratios = squares.sum(axis=1) * ~fit.is_undetermined
    df = 2 * ratios**2 / (squares.var(axis=1) * len(fit.labels)).clip(1e-300)
    return ratios, df.clip(1, len(fit.labels))


def _sample(plan: Plan, fit: Fit) -> tuple[Reduced, Array] | None:
    """Some domains with their own cross-products, and their labels."""
    problem, data, rows = fit.problem, fit.problem.data, plan.reduction.rows
    if data.within_by_domain is not None:
        size = int(np.clip(_MOST_ENTRIES // data.rows[..., 0].size, 300, _MOST_DOMAINS))
        if data.n_domains <= size:
            return data, fit.labels
        some = canonical_order(problem.evidence, size)
        return some_domains(data, some), fit.labels[some]
    size = min(_MOST_DOMAINS, _WIDE_ENTRIES // (data.p + 1) ** 2)
    if size < _LEAST_DOMAINS or plan.reductions.held is not None:
        return None
    some = np.sort(canonical_order(problem.evidence, size))
    rows = rows.among(problem.domains[some])
    rows = rows if fit.serial is None else rows.decorrelated(fit.serial.decay)
    sample = fit.reduce(rows, by_domain=True)[0]
    if (columns := problem.domain_columns) is not None:
        sample = columns.added_to(sample, problem.basis, columns.values[:, some])
    return sample, fit.labels[some]


def variance_ratios(fit: Fit, data: Reduced, labels: Array) -> tuple[Array, Array]:
    """For the last β and each α_k, the plain sandwich's variance over the model's, and its df.

    Both are sums over the domains of `data`, which may be a sample. An α is taken at a known β.
    """
    solution, variances, q, u = fit.estimate.solution, fit.estimate.variances, data.q, data.u
    mapping, scales = fit.problem.basis.fixed_map, variances.scale_of(labels)
    mapping = mapping / np.abs(mapping).max(axis=1, keepdims=True)  # ratios have no units
    rows, within = whiten(data.rows, variances.local_factor(labels))[0], data.within_by_domain
    assert within is not None
    contrast = np.r_[-solution.beta, 1.0]
    resid = contrast @ rows[:, u:] - la.matvec(rows[:, :q], solution.alpha[labels].T)

    # A coefficient's error is the sum of the rows' residuals, each times its weight here.
    to_beta = solution.beta_root @ (mapping[q:, q:][-_MOST_GLOBAL:] @ solution.beta_root).T
    coupling = la.domains_last((solution.coupling @ to_beta)[labels])
    in_beta = la.times(rows[:, u:-1], to_beta) - la.matmul(rows[:, :q], coupling)
    to_alpha = solution.alpha_root @ (mapping[:q, :q] @ solution.alpha_root).swapaxes(1, 2)
    weights = np.concatenate(
        [in_beta, la.matmul(rows[:, :q], la.domains_last(to_alpha[labels]))], 1
    )
    errors, expected = la.matvec(la.transpose(weights), resid), (weights**2).sum(axis=0)
    n_beta = to_beta.shape[1]
    errors[:n_beta] += to_beta.T @ factored.times(within, contrast)[:-1]
    expected[:n_beta] += factored.diagonal(
        factored.congruence(np.c_[to_beta.T, np.zeros(n_beta)], within)
    )

    expected = expected / scales
    terms = np.array([(errors / scales) ** 2, expected, expected**2])
    by_subgroup = la.sum_by_label(terms[:, n_beta:], labels, len(solution.alpha)).swapaxes(1, 2)
    seen, model, squares = np.c_[terms[:, :n_beta].sum(axis=-1), by_subgroup.reshape(3, -1)]
    return seen / model.clip(1e-300), (model**2 / squares.clip(1e-300)).clip(1)
