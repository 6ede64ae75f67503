"""Placing new domains among the subgroups of a fit, which stays as it is."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, fdtrc, softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import domainwise
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.differences import OwnEstimates
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.prediction.domain_levels import ShownLevels
from diffs_mixed.prediction.placement import Placement
from diffs_mixed.prediction.shown_rows import with_independent_errors
from diffs_mixed.prediction.uncertainty import variance_dfs
from diffs_mixed.reduce.screening import judge
from diffs_mixed.rows.reading import require_no_codes
from diffs_mixed.rows.source import Rows

RULES = ("likelihood", "residual", "nearest")


def place(
    fit: Fit, source: Rows, rule: str, others: Array | None = None
) -> tuple[Placement, dict[str, Array]]:
    """With the columns of `_misfit`."""
    estimate, solution = fit.estimate, fit.estimate.solution
    own_beta = rule == "nearest" and fit.method.fits_domains_alone
    by_domain = (
        own_beta
        or bool(estimate.variances.own_scale.any())
        or (fit.grouping.sharing or Sharing()).resid_var == "subgroup"
    )
    screen = None if fit.outliers is None else fit.outliers.screen
    weighed = None if screen is None else judge(source, screen).weigh(source, screen.cutoff)[0]
    require_no_codes(source, weighed)
    source = weighed or source
    (independent, kept), basis = with_independent_errors(fit, source), fit.problem.basis
    data, ratios = fit.reduce(independent, by_domain)
    if source.layout.membership:
        data = replace(data, terms=basis.terms(source.membership_columns().to_numpy().T))
    columns = fit.problem.domain_columns
    if shown := columns and ShownLevels(fit, columns, source, data):
        data = shown.marginal
    distances, euclidean = np.zeros((2, estimate.n_subgroups, data.n_domains))
    for run in estimate.variances.alike():
        own = domainwise.own_estimates(data, estimate.variances, run.start, solution.beta)
        distances[run] = _chi2_distances(own, solution.alpha[run])
        if rule == "nearest":
            euclidean[run] = _euclidean_distances(fit, data, own, own_beta, run)
    membership = fit.membership_of(data)
    if others is not None:
        membership = softmax(np.log(membership.clip(1e-300)) + others, axis=0)
    if rule == "likelihood":
        labels = membership.argmax(axis=0)
    elif rule == "residual":
        no_effects = np.zeros((data.u, 0))
        errors = domainwise.squared_errors(data, no_effects, solution.alpha, solution.beta)[0]
        labels = errors.argmin(axis=0)
    else:
        labels = euclidean.argmin(axis=0)
    data, levels = shown.given(membership) if shown else (data, None)
    placement = Placement(
        fit, source.domains, data, ratios, labels, membership, rule == "likelihood", shown=kept
    )
    misfit = _misfit(fit, distances, own.rank, labels)
    return replace(placement, fits_none=misfit["fits_none"], levels=levels), misfit


def _chi2_distances(own: OwnEstimates, alpha: Array) -> Array:
    """(K, m)"""
    assert own.precision is not None
    precision = own.precision

    def measure(block: slice) -> Array:
        gaps = own.theta[:, block] - alpha[..., None]
        return la.dot(gaps, la.matvec(precision[..., block], gaps)).clip(0)

    blocks = la.domain_blocks(own.n_domains, alpha.size + own.q**2)
    return np.concatenate(list(thread_map(measure, blocks)), axis=1)


def _euclidean_distances(
    fit: Fit, data: Reduced, own: OwnEstimates, own_beta: bool, run: slice
) -> Array:
    """(k, m) squared, in the user's units, from the α of a run of subgroups to the domain's own θ.

    Rows that leave θ open have a flat of solutions, and the distance is to that flat.
    """
    basis, estimate, q = fit.problem.basis, fit.estimate, data.q
    theta = basis.coefficients(own.theta.T, estimate.solution.beta)[0].T
    if own_beta:
        factor = estimate.variances.local_factor(run.start)
        alone = domainwise.separate_fits(data, factor, estimate.variances.scales[run.start])
        separate = basis.fixed_map[:q] @ alone.coefficients + basis.pooled[:q, None]
        theta = np.where(alone.rank == q + data.p, separate, theta)
    seen = _orthonormal(la.times(data.rows[:q, :q], np.linalg.inv(basis.fixed_map[:q, :q])))
    centres = basis.coefficients(estimate.solution.alpha[run], estimate.solution.beta)[0]
    return np.array([(la.matvec(seen, theta - c[:, None]) ** 2).sum(axis=0) for c in centres])


def _orthonormal(rows: Array) -> Array:
    """Gram and Schmidt on rows (q, q, m) that are independent or zero. Overwrites them."""
    for j, row in enumerate(rows):
        for _ in range(2):  # twice is enough
            row -= la.matvec(la.transpose(rows[:j]), la.matvec(rows[:j], row))
        length = np.sqrt(la.dot(row, row))
        row /= np.where(length > 0, length, 1.0)
    return rows


def _misfit(fit: Fit, distances: Array, df: Array, labels: Array) -> dict[str, Array]:
    """(m,) each: the χ² test against the assigned subgroup, and whether all are too far."""
    between, within = variance_dfs(fit)
    spare = within if between is None else between

    def pvalues(statistic: Array, subgroups: Array | int) -> Array:
        # F and not χ², since a Ψ from few domains is often too small.
        some, below = np.maximum(df, 1), spare[subgroups]
        known = np.isinf(below).all()
        tail = chdtrc(some, statistic) if known else fdtrc(some, below, statistic / some)
        return np.where(df > 0, tail, 1.0)

    statistic = distances[labels, np.arange(len(labels))]
    runs = fit.estimate.variances.alike()
    best = np.max([pvalues(distances[run].min(axis=0), run.start) for run in runs], axis=0)
    # Bonferroni's bound: a million ordinary domains should not raise a thousand flags.
    fits_none = best < fit.problem.options.nu / len(labels)
    pvalue = pvalues(statistic, labels)
    return {"statistic": statistic, "df": df, "pvalue": pvalue, "fits_none": fits_none}
