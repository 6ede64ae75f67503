"""What the bootstrap draws from, and how it estimates β and α again from each draw."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import draws, gls
from diffs_mixed.engine.covariance import VarianceModel
from diffs_mixed.engine.draws import draw_labels
from diffs_mixed.engine.gaussian import Gaussian
from diffs_mixed.engine.maximise import maximise
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.reduced import Reduced, some_domains
from diffs_mixed.engine.reml import Estimate
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.resampling import DrawFailed
from diffs_mixed.inference.whitened import Arrow, Roots
from diffs_mixed.reduce import identification
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.search import unequal
from diffs_mixed.search.evidence import Evidence, gather_evidence
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.moves import with_structure
from diffs_mixed.search.posterior import likeliest, posterior

# EM starts at the truth of the draw, so stopping early would understate the errors.
_TOLERANCE = 1e-3
_MOST_STEPS = 300
_LEAST_MEMBERSHIP = 0.1  # of a domain; a subgroup with less has vanished


class Coefficients(NamedTuple):
    """β and then each α_k, in the user's units."""

    params: Array
    rough_se: Array  # it only studentizes the draws


class Refit(NamedTuple):
    coefficients: Coefficients
    kept_label: Array | bool  # (M,)


@dataclass(frozen=True)
class AsFitted:
    """Each draw is estimated as the data were: given the labels, or as a Gaussian mixture."""

    data: Reduced
    basis: Basis
    estimate: Estimate
    params: Params
    is_mixture: bool

    @classmethod
    def of(cls, fit: Fit, order: Array) -> "AsFitted":
        data, is_mixture = some_domains(fit.problem.data, order), fit.method.maximises_likelihood
        estimate = replace(fit.estimate, labels=fit.labels[order])
        params = estimate.params(data, fit.grouping.prior)
        if is_mixture:  # with the errors that the draws will have, whatever the fit's cov_type
            solution = maximise(Gaussian(data, estimate.model), params).estimate.solution
            if fit.lag_effects is not None:  # the corrected estimates are not at that maximum
                solution = replace(solution, alpha=params.alpha, beta=params.beta)
            estimate = replace(estimate, solution=solution)
        return cls(data, fit.problem.basis, estimate, params, is_mixture)

    @property
    def truth(self) -> Coefficients:
        return _in_user_units(self.basis, self.estimate.solution, self.estimate.scale)

    @property
    def labels(self) -> Array:
        return self.estimate.labels

    def __call__(self, rng: np.random.Generator) -> Refit:
        labels = draws.draw_members(self.params, self.data, rng) if self.is_mixture else self.labels
        drawn = Gaussian(self.data, self.estimate.model).draw(self.params, labels, rng)
        return self.refit(drawn.data, labels, rng)

    def refit(self, drawn: Reduced, labels: Array, rng: np.random.Generator) -> Refit:
        domains, given = Gaussian(drawn, self.estimate.model), None if self.is_mixture else labels
        again, converged, _, top = maximise(domains, self.params, given, reml=self.estimate.reml)
        if not converged:
            raise DrawFailed("the likelihood reached no maximum")
        coefficients = _in_user_units(self.basis, again.solution, again.scale)
        if top is None:
            return Refit(coefficients, True)
        subgroup_of, p = matched(top.membership, labels), drawn.p
        places = p + np.arange(self.params.alpha.size).reshape(-1, drawn.q)
        order = np.r_[:p, places[np.argsort(subgroup_of)].ravel()]
        shaken = draws.with_more_noise(self.data, self.params.scales[self.labels], rng)
        likelihood = replace(top.likelihood, domains=replace(domains, data=shaken))
        placed = subgroup_of[likelihood.membership(top.vector).argmax(axis=0)]
        return Refit(Coefficients(*(part[order] for part in coefficients)), placed == self.labels)


@dataclass(frozen=True)
class UncertainLabels:
    """A found partition. The mixture's estimates stand in for those of the hard labels.

    Hard labels push the α_k apart by an amount that depends on the unknown overlap, so that
    subtracting a simulated bias adds an error which the draws do not show.
    """

    data: Reduced
    basis: Basis
    variances: VarianceModel
    mixture: Mixture
    beta: Array
    membership: Array  # (C, M) of the mixture's components
    subgroup_of: Array  # (C,) several components make one subgroup after require_gap
    labels: Array  # (M,) as reported
    truth: Coefficients
    null: Array | None  # (C, q, q) see `Solution.null`

    @classmethod
    def of(cls, fit: Fit, order: Array) -> "UncertainLabels":
        problem, start, subgroup_of = fit.problem, fit.grouping.mixture, fit.grouping.components
        assert start is not None and subgroup_of is not None
        data, variances = some_domains(problem.data, order), problem.variances
        evidence = gather_evidence(data, variances)
        # A correlation that the search left out would bias α by an error the draws cannot show.
        start = with_structure(evidence, start, fit.estimate.structure)
        null = fit.estimate.solution.null
        null = None if null is None else null[subgroup_of]
        mixture, membership, solution = _fit_mixture(data, evidence, start, null)
        solution_by_subgroup = _pooled(solution, subgroup_of, membership)
        return cls(
            data=data,
            basis=problem.basis,
            variances=variances,
            mixture=replace(mixture, alpha=solution.alpha),
            beta=solution.beta,
            membership=membership,
            subgroup_of=subgroup_of,
            labels=fit.labels[order],
            truth=_in_user_units(problem.basis, solution_by_subgroup, mixture.scale),
            null=null,
        )

    def __call__(self, rng: np.random.Generator) -> Refit:
        # By each domain's own probabilities and not the shares, which would often leave a small
        # subgroup empty and would undo any link between a subgroup and its domains' designs.
        components = draw_labels(self.membership, rng)
        params = self.mixture.params(self.beta)
        drawn = draws.draw(self.data, self.variances.design, params, components, rng)
        return self._refit(drawn, gather_evidence(drawn, self.variances), components, rng)

    def refit(self, drawn: Reduced, labels: Array, rng: np.random.Generator) -> Refit:
        """For real domains, which are matched by where the mixture places them."""
        evidence = gather_evidence(drawn, self.variances)
        components = likeliest(evidence, replace(self.mixture, gamma=evidence.gamma_at(self.beta)))
        return self._refit(drawn, evidence, components, rng)

    def _refit(
        self, drawn: Reduced, evidence: Evidence, components: Array, rng: np.random.Generator
    ) -> Refit:
        start = replace(self.mixture, gamma=evidence.gamma_at(self.beta))
        mixture, membership, solution = _fit_mixture(drawn, evidence, start, self.null)
        subgroup_of = self.subgroup_of[matched(membership, components)]
        solution = _pooled(solution, subgroup_of, membership)
        coefficients = _in_user_units(self.basis, solution, mixture.scale)

        scales = self.mixture.variances.scale @ self.membership
        shaken = draws.with_more_noise(self.data, scales, rng)
        evidence = gather_evidence(shaken, self.variances)
        placed = likeliest(evidence, replace(mixture, gamma=evidence.gamma_at(solution.beta)))
        return Refit(coefficients, subgroup_of[placed] == self.labels)


@dataclass(frozen=True)
class WholeDomains:
    """Redraws each subgroup's domains with replacement, so their rows may depend in any way."""

    model: AsFitted | UncertainLabels

    def __call__(self, rng: np.random.Generator) -> Refit:
        labels = self.model.labels
        drawn = some_domains(self.model.data, within_subgroups(labels, rng))
        try:
            rows = identification.subgroup_rows(drawn, labels)
            identification.require_global_effects(drawn, rows, self.model.basis.layout, False)
        except IdentificationError:
            raise DrawFailed("the domains drawn did not determine a global coefficient") from None
        before = identification.subgroup_rows(self.model.data, labels)
        now, then = (np.count_nonzero(la.diagonal(each[:, : drawn.q])) for each in (rows, before))
        if now < then:
            raise DrawFailed("the domains drawn did not determine a subgroup's coefficient")
        return self.model.refit(drawn, labels, rng)


def within_subgroups(labels: Array, rng: np.random.Generator) -> Array:
    """(M,) for each domain, one of the same subgroup."""
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    return order[(np.cumsum(sizes) - sizes)[labels] + rng.integers(sizes[labels])]


def matched(membership: Array, drawn: Array) -> Array:
    """(C,) for each fitted component, the drawn one that it shares most domains with."""
    overlap = la.sum_by_label(membership, drawn, len(membership))
    return linear_sum_assignment(overlap, maximize=True)[1]


def _fit_mixture(
    data: Reduced, evidence: Evidence, start: Mixture, null: Array | None
) -> tuple[Mixture, Array, gls.Solution]:
    """EM, then one step in which all of β moves, since EM leaves most of it at the within fit."""
    mixture = unequal.converge(evidence, start, _TOLERANCE, _MOST_STEPS)
    membership, distance = posterior(evidence, mixture)
    weights = membership * (mixture.df + evidence.rank) / (mixture.df + distance)
    design, own = evidence.variances.design, mixture.variances
    if mixture.unequal is None:
        factor = design @ draws.stable_root(mixture.psi / mixture.scale)
        return mixture, membership, gls.solve_soft(data, weights, factor, null)
    factors = design @ np.array([*map(draws.stable_root, own.psi / own.scale[:, None, None])])
    precisions, within = (mixture.scale / own.scale)[:, None], data.within
    if own.sharing.resid_var == "subgroup":
        assert data.within_by_domain is not None
        within = np.asarray(data.within_by_domain) @ (membership * precisions).sum(axis=0)
    solution = gls.solve_soft(replace(data, within=within), weights * precisions, factors, null)
    return mixture, membership, solution


def _pooled(solution: gls.Solution, subgroup_of: Array, membership: Array) -> gls.Solution:
    """By subgroup: its α is the mean of its components', weighted by their sizes."""
    sizes = (subgroup_of == np.arange(subgroup_of.max() + 1)[:, None]) * membership.sum(axis=1)
    totals = sizes.sum(axis=1, keepdims=True)
    if totals.min() < _LEAST_MEMBERSHIP:
        raise DrawFailed("a subgroup lost all its domains")
    shares, own = sizes / totals, solution.alpha_root @ solution.alpha_root.swapaxes(1, 2)
    return replace(
        solution,
        alpha=shares @ solution.alpha,
        alpha_root=np.linalg.cholesky(np.tensordot(shares**2, own, 1)),
        coupling=np.tensordot(shares, solution.coupling, 1),
    )


def _in_user_units(basis: Basis, solution: gls.Solution, scale: float) -> Coefficients:
    alpha, beta = basis.coefficients(solution.alpha, solution.beta)
    roots = Roots.of(solution, scale, basis.fixed_map)
    variances = Arrow.identity(*roots.in_alpha.shape).diagonal(roots)
    params = np.r_[beta, alpha.ravel()]
    if not (np.isfinite(params).all() and np.isfinite(variances).all()):
        raise DrawFailed("the estimates were not finite")
    return Coefficients(params, np.sqrt(variances))
