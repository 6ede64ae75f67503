"""A family's rows in working coordinates, and the Gaussian problem that stands for them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffs_mixed.base.options import FitOptions, known_covariance
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine import covariance
from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.maximise import Maximum, climb
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.responses import Responses
from diffs_mixed.exceptions import LimitError
from diffs_mixed.fitting.domain_terms import named_means
from diffs_mixed.fitting.glmm.response import coded_rows, described
from diffs_mixed.fitting.reductions import Reductions
from diffs_mixed.methods.base import Problem
from diffs_mixed.reduce.assumptions import variance_model
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.domain_columns import DomainColumns
from diffs_mixed.reduce.table import ResponseTable, reduced
from diffs_mixed.search.splitting import sampled
from diffs_mixed.search.tuning import TUNING

MOST_RANDOM_COLUMNS = 10  # the nodes' scores take their square
_STARTING_SD = 0.7  # of the random effects together, on the link's scale


@dataclass(frozen=True, eq=False)
class Glmm:
    responses: Quadrature
    basis: Basis
    table: ResponseTable
    options: FitOptions
    columns: DomainColumns | None
    earlier: Array | None  # see `Reduction`

    @classmethod
    def of(cls, spec: Encoding, reductions: Reductions, options: FitOptions) -> "Glmm":
        if len(spec.layout.random) > MOST_RANDOM_COLUMNS:
            raise LimitError(
                f"family={options.family!r} is limited to {MOST_RANDOM_COLUMNS} random columns, "
                f"and the formula has {len(spec.layout.random)}. Name fewer after a second bar, as "
                "in 'y ~ x | z | 1', or pass family='gaussian'."
            )
        table = reductions.table
        family = described(spec, options, table.rows)
        rows = coded_rows(family, table, spec.layout.response)
        # The linear model has chosen coordinates for the same columns, and refused dependent ones.
        linear, columns = reductions.get(False, robust=False), None
        basis = linear.basis
        if options.domain_means:
            columns = named_means(spec, options.domain_means, linear)
            basis = columns.basis_with(basis, linear.data)
            rows = replace(rows, design=np.vstack([rows.design, rows.by_row(columns.values)]))
        basis = _about_a_rough_fit(basis, family, rows)
        cov_re = known_covariance(options.cov_re, spec.layout.random)
        scale = options.scale if family.has_scale else 1.0
        variances = variance_model(basis, options.cov_structure, cov_re, scale)
        spare = len(table.domains) - (options.n_subgroups or 1)
        re_var, resid_var = (
            "common" if kind == "auto" else kind for kind in (options.re_var, options.resid_var)
        )
        structure = variances.settled_structure(spare) or covariance.DIAGONAL
        model = Model(variances, structure, Sharing(re_var, resid_var))
        rows, q = in_working_units(rows, basis), linear.data.q
        responses = Quadrature(family, rows, model, q, basis.unit, linear.data.terms)
        return cls(responses, basis, table, options, columns, reductions.earlier)

    @property
    def family(self) -> Family:
        return self.responses.family

    def constant(self, rows: Responses) -> float:
        """Of the log-likelihood of these rows, which may be a sample's."""
        return float(rows.frequency @ self.family.constants(rows.y)) + self.table.log_orders

    @property
    def fingerprint(self) -> Array:
        rows = self.table.rows
        weights = (
            rows.frequency * (1 + rows.y) * rows.by_row(2 + np.cos(np.arange(len(rows.counts))))
        )
        return np.append(rows.design @ weights, weights.sum())

    @cached_property
    def sample(self) -> Quadrature:
        """The domains on which subgroups are searched for."""
        return self.responses.of(sampled(self.responses, TUNING.whole_sample))

    @cached_property
    def pooled(self) -> Maximum:
        """Of one subgroup, on the `sample`."""
        domains, rows = self.sample, self.responses.rows
        r, u = domains.model.variances.r, len(self.basis.layout.local)
        start = Params(
            alpha=np.zeros((1, domains.q)),
            beta=np.zeros(len(rows.design) - u),
            logits=np.zeros((1, 1 if domains.terms is None else len(domains.terms))),
            roots=np.eye(r)[None] * _STARTING_SD / np.sqrt(max(r, 1)),
            scales=np.array([0.5 if self.family.has_scale else 1.0]),
            shape=self.family.rough_own(rows.y, rows.frequency),
            n_held=self.family.n_held,
        )
        # The roughest rule errs by more than this, so further steps by it would only wander.
        near = ROUGH._replace(tolerance=max(1, domains.n_domains / 200), most_steps=6)
        start = climb(domains, start, effort=near.effort(1)).parameters
        return accurate_maximum(domains, start, ROUGH)

    def problem(self, params: Params, labels: Array, effects: Array) -> Problem:
        """Of the working response, at the domains' subgroups (M,) and random effects (r, M)."""
        data = working_data(self.responses, params, labels, effects, self.table.row_counts)
        variances, domains = self.responses.model.variances, self.table.domains
        return Problem(data, self.basis, variances, domains, self.options, self.columns)


def _about_a_rough_fit(basis: Basis, family: Family, rows: Responses) -> Basis:
    """With the pooled fit on the link's scale, and with a unit of 1 unless the family has a σ."""
    at, transform = basis.fixed_positions, basis.transform.copy()
    columns, response = transform[:-1, at].T @ rows.design, family.rough_eta(rows.y) - rows.offset
    weighted = columns * rows.frequency
    fit = np.linalg.lstsq(weighted @ columns.T, weighted @ response, rcond=None)[0]
    transform[:, -1] = np.r_[-transform[:-1, at] @ fit, 1] / (basis.unit if family.has_scale else 1)
    return replace(basis, transform=transform)


def in_working_units(rows: Responses, basis: Basis) -> Responses:
    """As `Quadrature` takes them."""
    mapping = basis.transform[:-1] * basis.unit
    offset = rows.offset - mapping[:, -1] @ rows.design
    return replace(rows, design=mapping[:, :-1].T @ rows.design, offset=offset)


def working_data(
    responses: Quadrature, params: Params, labels: Array, effects: Array, row_counts: Array
) -> Reduced:
    weights, response = responses.working(params, labels, effects)
    weights /= responses.unit**2
    u = len(responses.model.variances.design)
    data = reduced(responses.rows, weights, response, row_counts, responses.q, u)
    return replace(data, terms=responses.terms)
