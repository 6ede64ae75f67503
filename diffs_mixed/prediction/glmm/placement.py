"""Domains whose rows have been seen: where they stand, and what is known of their effects."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.engine import domainwise
from diffs_mixed.engine.accuracy import FINAL, sufficient
from diffs_mixed.engine.prior import log_prior
from diffs_mixed.engine.quadrature import Posterior, Quadrature
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.exceptions import OutlierWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.problem import in_working_units, working_data
from diffs_mixed.fitting.glmm.response import coded_rows
from diffs_mixed.inference.tables import chi2_pvalue
from diffs_mixed.reduce.domain_columns import DomainColumns
from diffs_mixed.reduce.table import ResponseTable, read_table
from diffs_mixed.rows.reading import require_no_codes
from diffs_mixed.rows.source import Rows


@dataclass(frozen=True, eq=False)
class Placed:
    domains: pd.Index
    labels: Array  # (m,)
    membership: Array  # (K, m)
    posterior: Posterior
    data: Reduced  # of the working response
    columns: Array  # (c, m) their domain means, if the fit has any

    @classmethod
    def of(cls, fit: Fit) -> "Placed":
        """The fit's own."""
        assert fit.generalized is not None
        problem, columns = fit.problem, fit.problem.domain_columns
        values = np.zeros((0, len(fit.labels))) if columns is None else columns.values
        posterior = fit.generalized.posterior
        return cls(problem.domains, fit.labels, fit.membership, posterior, problem.data, values)

    @classmethod
    def without_rows(cls, fit: Fit, domains: pd.Index, membership: Array) -> "Placed":
        own, roots = cls.of(fit), fit.params.roots
        mean, _, third = (np.zeros((*each.shape[:-1], len(domains))) for each in own.posterior)
        psi = (roots @ roots.swapaxes(1, 2))[..., None].repeat(len(domains), axis=-1)
        columns, labels = np.zeros((len(own.columns), len(domains))), membership.argmax(axis=0)
        return cls(domains, labels, membership, Posterior(mean, psi, third), own.data, columns)


def place(fit: Fit, source: Rows, others: Array | None = None) -> Placed:
    assert fit.generalized is not None
    require_no_codes(source)
    basis, family, params = fit.problem.basis, fit.generalized.family, fit.params
    table, terms = read_table(source), None
    means = _shrunk_means(fit.problem.domain_columns, table)
    if any(choice.name == "limits" for choice in fit.choices):
        table = _within(family.limits, table)
    rows = coded_rows(family, table, source.layout.response)
    rows = in_working_units(
        replace(rows, design=np.vstack([rows.design, rows.by_row(means)])), basis
    )
    if source.layout.membership:
        terms = basis.terms(source.membership_columns().to_numpy().T)
    responses = Quadrature(
        family, rows, fit.estimate.model, params.alpha.shape[1], basis.unit, terms
    )
    responses = sufficient(responses, params, FINAL)
    joint = responses.log_densities(params) + log_prior(params.logits, terms)
    membership = softmax(joint if others is None else joint + others, axis=0)
    labels, posterior = membership.argmax(axis=0), responses.posterior(params)
    data = working_data(responses, params, labels, posterior.mean_in(labels), table.row_counts)
    return Placed(table.domains, labels, membership, posterior, data, means)


def _within(limits: tuple[float, float], table: ResponseTable) -> ResponseTable:
    """Limits that were only read off the fit's rows are no ground to refuse new ones."""
    y = table.rows.y.clip(*limits)
    if count := int(table.rows.frequency @ ~np.isclose(y, table.rows.y, rtol=1e-6, atol=0)):
        warn(
            f"The limits {limits[0]:g} and {limits[1]:g}, which the fit took from its data, are "
            f"passed by {counted(count, 'new row')}. Those count as censored there; if the "
            "response has no such limit, fit again with them included.",
            OutlierWarning,
        )
    return replace(table, totals=replace(table.totals, y=y))


def _shrunk_means(columns: DomainColumns | None, table: ResponseTable) -> Array:
    """(c, m) the means of a few rows, drawn toward those of the fit's domains."""
    if columns is None:
        return np.zeros((0, len(table.domains)))
    rows, between = table.rows, np.atleast_2d(np.cov(columns.values))
    means = rows.sums(rows.design[columns.sources]) / rows.sums(np.ones(len(rows.y))).clip(1)
    total = between[..., None] + columns.noise[..., None] / table.row_counts
    return between @ la.matvec(la.invert(total)[0], means - columns.centre[:, None])


def misfit(fit: Fit, placed: Placed) -> dict[str, Array]:
    """(m,) each: the χ² test against the domain's subgroup, and whether it is too far."""
    solution = fit.estimate.solution
    own = domainwise.own_estimates(
        placed.data, fit.estimate.variances, placed.labels, solution.beta
    )
    assert own.precision is not None
    gaps = own.theta - solution.alpha[placed.labels].T
    statistic = la.dot(gaps, la.matvec(own.precision, gaps)).clip(0)
    pvalue = np.nan_to_num(chi2_pvalue(statistic, own.rank), nan=1.0)
    fits_none = pvalue < fit.problem.options.nu / len(pvalue)
    return {"statistic": statistic, "df": own.rank, "pvalue": pvalue, "fits_none": fits_none}
