"""A family's rows in working coordinates, and the Gaussian problem that stands for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffs_mixed.base.options import FitOptions, known_covariance
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine import covariance
from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum, rule_of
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
from diffs_mixed.search.challenge import criterion
from diffs_mixed.search.splitting import sampled
from diffs_mixed.search.tuning import TUNING

MOST_RANDOM_COLUMNS = 10  # the nodes' scores take their square
_FEW_STEPS = ROUGH._replace(tolerance=1, most_steps=6)
_STARTING_SD = 0.7  # of the random effects together, on the link's scale
_RUNG = 3.0  # the ratio of successive shifts
_NOTCHES = 16  # between two rungs, so that the noise of rough fits does not reach the answer


@dataclass(frozen=True, eq=False)
class Glmm:
    responses: Quadrature
    basis: Basis
    table: ResponseTable
    options: FitOptions
    columns: DomainColumns | None
    earlier: Array | None  # see `Reduction`
    clusters: Sequence[Array] = ()  # for each such column, the domains' codes (M,)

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
        cov_re = known_covariance(options.cov_re, spec.layout.random)
        scale = options.scale if family.has_scale else 1.0
        spare = len(table.domains) - (options.n_subgroups or 1)
        re_var, resid_var = (
            "common" if kind == "auto" else kind for kind in (options.re_var, options.resid_var)
        )

        def under(family: Family) -> "Glmm":
            own = _about_a_rough_fit(basis, family, rows)
            variances = variance_model(own, options.cov_structure, cov_re, scale)
            structure = variances.settled_structure(spare) or covariance.DIAGONAL
            model = Model(variances, structure, Sharing(re_var, resid_var))
            working, data = in_working_units(rows, own), linear.data
            responses = Quadrature(family, working, model, data.q, own.unit, data.terms)
            return cls(responses, own, table, options, columns, reductions.earlier)

        return _best_shifted(under, family, rows) if family.n_profiled else under(family)

    @property
    def family(self) -> Family:
        return self.responses.family

    def constant(self, rows: Responses) -> float:
        """Of the log-likelihood of these rows, which may be a sample's."""
        return float(rows.frequency @ self.family.constants(rows.y)) + self.table.log_orders

    def criterion(self, top: Maximum) -> float:
        """With all that differs between families."""
        domains = rule_of(top)
        profiled = self.family.n_profiled * np.log(domains.n_domains)
        return float(criterion(top) + profiled - 2 * self.constant(domains.rows))

    @property
    def fingerprint(self) -> Array:
        rows = self.table.rows
        weights = (
            rows.frequency * (1 + rows.y) * rows.by_row(2 + np.cos(np.arange(len(rows.counts))))
        )
        return np.append(rows.design @ weights, weights.sum())

    @cached_property
    def sampled(self) -> Array:
        """The positions of the domains on which subgroups are searched for."""
        return sampled(self.responses, TUNING.whole_sample)

    @cached_property
    def sample(self) -> Quadrature:
        return self.responses.of(self.sampled)

    @cached_property
    def pooled(self) -> Maximum:
        """Of one subgroup, on the `sample`."""
        return accurate_maximum(self.sample, self._start, ROUGH)

    @cached_property
    def rough(self) -> Maximum:
        """Near that, by a few steps under the coarsest rule."""
        return climb(self.sample, self._start, effort=_FEW_STEPS.effort(1))

    @cached_property
    def _start(self) -> Params:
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
        # The coarsest rule errs by more than this, so a finer one takes the last steps better.
        near = _FEW_STEPS._replace(tolerance=max(1, domains.n_domains / 200))
        return climb(domains, start, effort=near.effort(1)).parameters

    def problem(self, params: Params, labels: Array, effects: Array) -> Problem:
        """Of the working response, at the domains' subgroups (M,) and random effects (r, M)."""
        data = working_data(self.responses, params, labels, effects, self.table.row_counts)
        variances, domains = self.responses.model.variances, self.table.domains
        return Problem(data, self.basis, variances, domains, self.options, self.columns)


def _best_shifted(under: Callable[[Family], Glmm], family: Family, rows: Responses) -> Glmm:
    """By the likelihood of one subgroup. The shifts go down from one that hardly bends the scale,
    so that amounts without skewness cost two rough fits."""
    amounts = rows.y - family.limits[0]
    typical = np.average(amounts, weights=rows.frequency * (amounts > family.least))

    def at(rung: float) -> tuple[float, Glmm]:
        glmm = under(replace(family, shift=max(typical * _RUNG**-rung - family.least, 0.0)))
        return glmm.criterion(glmm.rough), glmm

    rung, before, (value, best) = -2, np.inf, at(-2)
    while best.family.shift and (after := at(rung + 1))[0] < value:
        rung, before, (value, best) = rung + 1, value, after
    if not best.family.shift or np.isinf(before):
        return best
    step = (before - after[0]) / (before - 2 * value + after[0]) / 2  # to a parabola's vertex
    vertex = at(rung + round(step * _NOTCHES) / _NOTCHES)
    return vertex[1] if vertex[0] < value else best


def _about_a_rough_fit(basis: Basis, family: Family, rows: Responses) -> Basis:
    """With the pooled fit on the link's scale, and with a unit of 1 unless the family has a σ."""
    at, transform = basis.fixed_positions, basis.transform.copy()
    columns, response = transform[:-1, at].T @ rows.design, family.rough_eta(rows.y) - rows.offset
    weighted = columns * rows.frequency
    fit = np.linalg.lstsq(weighted @ columns.T, weighted @ response, rcond=None)[0]
    unit = basis.unit if family.has_scale else 1
    if family.has_scale and family.link != "identity":
        unit = np.sqrt(np.average((response - fit @ columns) ** 2, weights=rows.frequency))
    transform[:, -1] = np.r_[-transform[:-1, at] @ fit, 1] / unit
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
