"""One outcome of a study: its part of the likelihood, and its `Fit` at the joint maximum."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import rule_of
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.domains import Domains
from diffs_mixed.engine.gaussian import Gaussian
from diffs_mixed.engine.joint import Padded
from diffs_mixed.engine.likelihood import Likelihood
from diffs_mixed.engine.maximise import Maximum, climb, mixture_estimate
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.fitting.fit import ClusterErrors, Fit
from diffs_mixed.fitting.glmm.fitter import reading_notes, total_effect_notes
from diffs_mixed.fitting.glmm.outcome import fit_at
from diffs_mixed.fitting.glmm.problem import Glmm
from diffs_mixed.fitting.lagged_response import without_nickell_bias
from diffs_mixed.fitting.notes import fit_notes
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.study.record import Study
from diffs_mixed.methods.base import Grouping, Note
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.search.challenge import criterion, first_within_margin
from diffs_mixed.search.joint import Alone
from diffs_mixed.search.regrouping import off_the_boundary, with_subgroups


class Terms(NamedTuple):
    """Of the membership, over all the study's domains."""

    mapping: Array | None  # see `Basis.terms_map`
    values: Array | None  # (t, M)


class Errors(NamedTuple):
    """Roots (N, N) of the covariance of all parameters."""

    model: Array
    reported: Array  # the same object, unless it is a sandwich
    df: float | None = None  # under `clusters`


@dataclass(frozen=True, eq=False)
class _OfOutcome(Maximum):
    """The joint maximum, with one outcome's domains and space as its likelihood."""

    probabilities: Array  # (K, m)
    errors: Errors

    @cached_property
    def membership(self) -> Array:
        return self.probabilities

    def covariance_root(self, clustered: bool = False) -> Array:
        return self.errors.reported if clustered else self.errors.model


@dataclass(frozen=True, eq=False)
class Outcome:
    """Its own fit has settled what `"auto"` decides, and any ρ and weights of rows, for good."""

    plan: Plan
    own: Fit
    at: Array  # (m,) the positions of its domains among the study's
    size: int  # M
    terms: Terms

    @cached_property
    def _domains(self) -> Domains:
        problem, own = self.own.problem, self.own
        if own.generalized is not None:
            assert own.generalized.responses is not None
            return replace(own.generalized.responses, terms=self._own_terms, level=0)
        sharing = problem.sharing(own.grouping.sharing)
        model = own.estimate.model._replace(variances=problem.variances, sharing=sharing)
        return Gaussian(replace(problem.data, terms=self._own_terms), model)

    @property
    def _own_terms(self) -> Array | None:
        return None if self.terms.values is None else self.terms.values[:, self.at]

    @property
    def _basis(self) -> Basis:
        basis, names = self.own.problem.basis, self.plan.spec.layout.membership
        layout = replace(basis.layout, membership=names)
        return replace(basis, layout=layout, terms_map=self.terms.mapping)

    @property
    def part(self) -> Padded:
        domains, is_sorted = self._domains, (np.diff(self.at) > 0).all()
        domains = domains if is_sorted else domains.of(np.argsort(self.at))
        return Padded(domains, np.isin(np.arange(self.size), self.at), self.terms.values)

    @cached_property
    def alone(self) -> Alone:
        labels, sizes = np.full(self.size, -1), self.own.sizes
        labels[self.at] = self.own.labels
        logits = np.zeros((len(sizes), 1 if self.terms.values is None else len(self.terms.values)))
        logits[:, 0] = np.log(sizes)
        return Alone(off_the_boundary(replace(self.own.params, logits=logits)), labels)

    def wider_sharing(self, cells: Array) -> dict[str, str]:
        """The options under which the `cells` (M,) of all the outcomes' partitions, where they are
        not −1, have variances of their own, if BIC wants that. Its own search cannot see subgroups
        that differ only so in this outcome, and the joint search would cut up the wider one."""
        options, domains = self.plan.options, self._domains
        some = np.flatnonzero(cells[self.at] >= 0)
        _, first, labels = np.unique(cells[self.at[some]], return_index=True, return_inverse=True)
        if not isinstance(domains, Gaussian) or len(first) <= len(self.own.sizes):
            return {}
        (re_var, resid_var), known = domains.model.sharing, domains.model.variances
        spreads, noises = [re_var], [resid_var]
        if options.re_var == "auto" and re_var == "common" and known.r and known.psi is None:
            spreads.append("proportional")
        if options.resid_var == "auto" and resid_var == "common" and known.scale is None:
            noises += ["subgroup"] * (domains.data.within_by_domain is not None)
        start, criteria = with_subgroups(self.alone.params, self.own.labels[some[first]]), {}
        in_cells = domains.of(some)
        for sharing in starmap(Sharing, product(spreads, noises)):
            own = replace(in_cells, model=domains.model._replace(sharing=sharing))
            criteria[sharing] = criterion(climb(own, start, labels=labels))
        best = first_within_margin(criteria)
        return dict(best._asdict().items() - domains.model.sharing._asdict().items())

    @property
    def n_held(self) -> int:
        """Parameters that its own fit has estimated: ρ, and those of variances by domain."""
        in_errors = self.own.error_model.n_params(self.own.problem.data) or 0
        return in_errors + (self.own.serial is not None)

    def constant(self, weights: Array) -> float:
        """Of its log-likelihood in the user's units, given the domains' weights (M,)."""
        data, weights = self.own.problem.data, weights[self.at]
        typical = np.average(weights, weights=data.row_counts)  # for what is kept only as a total
        if self.own.generalized is None:
            in_units = weights @ data.counts * np.log(self._basis.unit)
            return float(typical * data.log_weight_sum / 2 - in_units)
        domains = self._domains
        assert isinstance(domains, Quadrature)
        by_domain = domains.rows.sums(domains.family.constants(domains.rows.y))
        return float(weights @ by_domain + typical * self.plan.reductions.table.log_orders)

    def total_effects(self, one: Maximum, j: int, sandwich: Array) -> tuple[Note, ...]:
        """Of the chosen membership terms, from the maximum of one subgroup."""
        space, names = one.likelihood.parts[j].space, self.plan.spec.layout.membership
        return total_effect_notes(self._basis, one.points[j], sandwich[space.places[0].beta], names)

    def fitted(self, top: Maximum, j: int, errors: Errors, grouping: Grouping, study: Study) -> Fit:
        """It is part j of the likelihood."""
        part, domains = top.likelihood.parts[j], self._domains
        if isinstance(domains, Quadrature):
            assert isinstance(part.domains, Padded) and isinstance(part.domains.own, Quadrature)
            domains = replace(domains, level=part.domains.own.level)
        labels = None if grouping.names is None else study.labels[self.at]
        likelihood, membership = Likelihood(domains, part.space, labels), top.membership[:, self.at]
        view = _OfOutcome(
            likelihood, top.vector, top.derivatives, top.converged, membership, errors
        )
        grouping = replace(grouping, sharing=domains.model.sharing, converged=top.converged)
        fit = (self._of_family if self.own.generalized else self._linear)(view, grouping, study)
        if errors.df is not None:
            root = fit.estimate.solution.joint_root
            assert root is not None
            fit = replace(fit, cluster_errors=ClusterErrors(root, errors.df))
        return replace(fit, choices=self.plan.choices, automatic=self.own.automatic)

    def _of_family(self, top: _OfOutcome, grouping: Grouping, study: Study) -> Fit:
        plan, options = self.plan, self.plan.options
        options = options if top.errors.df is None else replace(options, cov_type="cluster")
        # From its own fit, since `plan.glmm` would code the rows and choose any shift again.
        table, columns = plan.reductions.table, self.own.problem.domain_columns
        glmm = Glmm(rule_of(top), self._basis, table, options, columns, earlier=None)
        fit = fit_at(glmm, top, grouping, in_order=True)
        notes = (*fit.notes, *reading_notes(plan.spec, plan.reductions.source))
        return replace(fit, study=study, notes=notes)

    def _linear(self, top: _OfOutcome, grouping: Grouping, study: Study) -> Fit:
        own, plan = self.own, self.plan
        data = replace(own.problem.data, terms=self._own_terms)
        estimate, _, prior, _ = mixture_estimate(top, data, top.errors.reported)
        if grouping.names is None:
            grouping = replace(grouping, probabilities=top.membership, prior=prior)
        fit = replace(
            own,
            problem=replace(own.problem, data=data, basis=self._basis, options=plan.options),
            grouping=replace(grouping, labels=estimate.labels),
            estimate=estimate,
            study=study,
            numbers=None,
            lag_effects=None,
        )
        if own.lag_effects is not None and plan.spec.layout.absorbs_intercepts:
            fit = without_nickell_bias(fit, plan.spec, plan.reduction.rows)
        # Those on its own partition no longer hold.
        wanted = own.problem.sharing(own.grouping.sharing)
        wild = None if plan.options.robust else plan.reduction.rows.wild_response
        stale = {*own.grouping.notes, *fit_notes(own, wanted, wild)}
        kept = (note for note in own.notes if note not in stale)
        return replace(fit, notes=(*grouping.notes, *fit_notes(fit, wanted, wild), *kept))
