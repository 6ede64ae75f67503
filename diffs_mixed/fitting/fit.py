"""A finished fit in working coordinates, and what follows from it by domain."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.base.options import FitOptions
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import INTERCEPT
from diffs_mixed.engine import domainwise
from diffs_mixed.engine.accuracy import FINAL
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.differences import OwnEstimates
from diffs_mixed.engine.domains import Domains
from diffs_mixed.engine.gaussian import Gaussian
from diffs_mixed.engine.maximise import Maximum, climb, maximise
from diffs_mixed.engine.newton import Effort
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import Prior, fit_logit
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import Estimate
from diffs_mixed.exceptions import InputError, InputTypeError, OptionError
from diffs_mixed.fitting.generalized import Generalized
from diffs_mixed.fitting.study.record import Study
from diffs_mixed.methods import paper
from diffs_mixed.methods.base import Grouping, Method, Note, Problem
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.reduce.domain_columns import FirstRows
from diffs_mixed.reduce.error_models import ErrorModel
from diffs_mixed.reduce.robust import Outliers
from diffs_mixed.rows.serial import SerialErrors
from diffs_mixed.rows.source import Rows
from diffs_mixed.search.order import evenly_spread
from diffs_mixed.search.posterior import by_subgroup, membership_of_rows, subgroup_densities

UNDETERMINED = 1e-6  # the share of a contrast that may lie in the null space, as rounding


class Choice(NamedTuple):
    """An argument that was settled from the data."""

    name: str
    value: Any
    reason: str


@dataclass(frozen=True, eq=False)
class LagEffects:
    """Of a lagged response on the working β and each α_k; see `fitting.lagged_response`."""

    correction: Array  # (p + Kq,) that the estimates have had
    root: Array  # (p + Kq, any) of what their covariance has beyond that of GLS


@dataclass(frozen=True, eq=False)
class SharedEffects:
    """Of other groups, times and shocks, which `problem.data` no longer have."""

    root: Array  # (p + Kq, any) of what their errors add to the covariance of β and each α_k
    df: Array  # of each of its square blocks
    deviance: float  # of the whole model
    n_params: int  # variances
    n_absorbed: int  # fixed effects


@dataclass(frozen=True, eq=False)
class ClusterErrors:
    root: Array  # (p + Kq, any) of the covariance of the working β and each α_k
    df: float


@dataclass(frozen=True)
class Fit:
    problem: Problem
    grouping: Grouping
    estimate: Estimate
    error_model: ErrorModel  # by which `problem.data` is already weighted
    notes: tuple[Note, ...] = ()
    outliers: Outliers | None = None  # under robust=True, by which `problem.data` is weighted too
    serial: SerialErrors | None = None  # under AR(1) errors, which `problem.data` no longer has
    lag_correlation: float | None = None  # of the residuals before that, if it is clear
    transfer_sets: Array | None = None  # of a loaded fit; see `prediction.hedging`
    numbers: Array | None = None  # (K,) of found subgroups, which an update has kept
    choices: tuple[Choice, ...] = ()
    automatic: tuple[str, ...] = ()  # the options that were "auto"; `problem` has them settled
    first: FirstRows | None = None
    lag_effects: LagEffects | None = None
    shared_effects: SharedEffects | None = None
    cluster_errors: ClusterErrors | None = None
    # Unless the response is Gaussian. `problem.data` are then of the working response.
    generalized: Generalized | None = None
    study: Study | None = None  # with several outcomes, an event or sampling weights

    @property
    def asked(self) -> FitOptions:
        """The options as the user gave them."""
        automatic: dict[str, Any] = dict.fromkeys(self.automatic, "auto")
        return replace(self.problem.options, **automatic)

    @property
    def method(self) -> Method:
        method = METHODS[self.problem.options.method]
        is_plain = self.generalized is None and self.study is None
        return method if is_plain else replace(method, maximises_likelihood=True)

    @property
    def domains(self) -> pd.Index:
        return self.problem.domains

    def positions(self, domains: Any) -> Array:
        """Of one domain or several, as the user names them."""
        labels = list(domains) if pd.api.types.is_list_like(domains) else [domains]
        examples = f"{quoted(self.domains[:3])}, ..."
        if not all(map(pd.api.types.is_hashable, labels)):
            raise InputTypeError(
                "A domain is named by one label, or by a tuple if groups has several columns. "
                f"The fit's domains are {examples}"
            )
        # As tuples, so that one of another length is unknown and not matched in part.
        positions = self.domains.to_flat_index().get_indexer(pd.Index(labels, tupleize_cols=False))
        if unknown := [labels[at] for at in np.flatnonzero(positions < 0)]:
            raise InputError(f"The fit has no domain {quoted(unknown)}. Its domains are {examples}")
        return positions

    @property
    def classes(self) -> "Fit | Study":
        """Which has the `domains`, `labels`, `sizes` and `membership` of all the outcomes."""
        return self.study or self

    @property
    def n_effective(self) -> float:
        """The number of domains that a criterion counts."""
        return len(self.labels) if self.study is None else float(self.study.weights.sum())

    @property
    def sampling_weights(self) -> Array | float:
        """Of this outcome's domains, with a mean of about 1."""
        if self.study is None:
            return 1.0
        weights = self.study.weights[self.study.domains.get_indexer(self.domains)]
        return weights / weights.mean()

    @property
    def has_event(self) -> bool:
        return self.study is not None and self.study.hazards is not None

    def require_event(self, what: str) -> None:
        if not self.has_event:
            raise OptionError(f"{what} needs a fit with event=(time, happened).")

    def require_no_clusters(self, what: str, remedy: str) -> None:
        if self.cluster_errors is not None:
            raise OptionError(
                f"{what} draws domains, which are not independent within the fit's clusters. "
                f"{remedy}, or fit with clusters=[]."
            )

    def require_no_study(self, what: str) -> None:
        if self.study is not None:
            raise OptionError(
                f"{what} is not available for a fit with {self.study.arguments}. Its standard "
                "errors allow for wrong labels, and compare_counts() gives criteria by count."
            )

    @property
    def params(self) -> Params:
        params = self.estimate.params(self.problem.data, self.grouping.prior)
        if (own := self.generalized) is None:
            return params
        return replace(params, shape=own.shape, n_held=own.family.n_held)

    @property
    def responses(self) -> Domains | None:
        """For the likelihood. None if that needs rows which are gone, or is a study's."""
        if self.study is not None:
            return None
        if self.generalized is None:
            return Gaussian(self.problem.data, self.estimate.model)
        return self.generalized.responses

    @property
    def effort(self) -> Effort | None:
        """That suits a maximum of that likelihood."""
        return None if self.generalized is None else FINAL.effort(len(self.labels))

    @property
    def given_labels(self) -> Array | None:
        """None if the subgroups were found."""
        return None if self.grouping.names is None else self.labels

    def as_maximum(self) -> Maximum:
        """The likelihood with its derivatives at the estimates, which do not move."""
        domains, effort = self.responses, Effort(most_steps=0)
        assert domains is not None
        return climb(domains, self.params, effort=effort, labels=self.given_labels)

    def without_rows(self) -> "Fit":
        own = self.generalized and replace(self.generalized, responses=None)
        serial = self.serial and self.serial.without_rows()
        study = self.study and replace(self.study, top=None)
        return replace(self, serial=serial, generalized=own, study=study)

    @property
    def labels(self) -> Array:
        return self.estimate.labels

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.labels)

    @cached_property
    def names(self) -> pd.Index:
        """Of the subgroups."""
        names = self.grouping.names if self.numbers is None else pd.Index(self.numbers)
        names = pd.RangeIndex(1, len(self.sizes) + 1) if names is None else names
        return names.rename("subgroup")

    @cached_property
    def coefficient_names(self) -> pd.Index:
        """Of β and then each α_k."""
        layout = self.problem.basis.layout
        own = (f"subgroup[{k}]:{term}" for k in self.names for term in layout.heterogeneous)
        return pd.Index([*layout.common, *own])

    @property
    def ordinal_intercepts(self) -> Array:
        """Their positions among those, of which the first is 0 by convention. Other families
        have none."""
        if self.generalized is None or not self.generalized.family.n_held:
            return np.zeros(0, np.intp)
        return np.flatnonzero(self.is_of_column(INTERCEPT))

    def is_of_column(self, name: str | None) -> Array:
        """(p + Kq,) whether each coefficient is that column's."""
        layout = self.problem.basis.layout
        columns = [*layout.common, *layout.heterogeneous * len(self.sizes)]
        return np.array([column == name for column in columns])

    @property
    def alpha_and_beta(self) -> tuple[Array, Array]:
        """(K, q) and (p,), in the user's units."""
        solution = self.estimate.solution
        return self.problem.basis.coefficients(solution.alpha, solution.beta)

    @property
    def beta_of_rows(self) -> Array:
        """The working β without any domain columns, which no row has."""
        columns, beta = self.problem.domain_columns, self.estimate.solution.beta
        return beta if columns is None else columns.beta_without(self.problem.basis, beta)

    def reduce(self, rows: Rows, by_domain: bool) -> tuple[Reduced, Array]:
        """As `ErrorModel.reduce`, and so without any domain columns."""
        basis, columns = self.problem.basis, self.problem.domain_columns
        basis = basis if columns is None else columns.basis_without(basis)
        return self.error_model.reduce(rows, basis, self.beta_of_rows, by_domain)

    def in_user_units(self, changes: Array) -> Array:
        """(p + Kq, n) from changes of the working β and each α_k."""
        mapping, q, p = self.problem.basis.fixed_map, self.problem.data.q, self.problem.data.p
        shared = mapping[:, q:] @ changes[:p]
        own = mapping[:q, :q] @ changes[p:].reshape(len(self.sizes), q, changes.shape[1])
        return np.vstack([shared[q:], *(own + shared[:q])])

    @property
    def lag_correction(self) -> Array | float:
        """Of each coefficient, in the user's units."""
        if self.lag_effects is None:
            return 0.0
        return self.in_user_units(self.lag_effects.correction[:, None])[:, 0]

    @cached_property
    def is_undetermined(self) -> Array:
        """For each of those, whether the data leave it open."""
        null, data = self.estimate.solution.null, self.problem.data
        if self.generalized is not None:
            return self.generalized.is_unbounded
        if null is None:
            return np.zeros(len(self.coefficient_names), bool)
        mapping = self.problem.basis.fixed_map[: data.q, : data.q]
        shares = np.linalg.norm(mapping @ null, axis=2) / np.linalg.norm(mapping, axis=1)
        return np.r_[np.zeros(data.p, bool), shares.ravel() > UNDETERMINED]

    @cached_property
    def separate(self) -> domainwise.SeparateFits | None:
        """Under the published method, each domain's fit with its own β."""
        return paper.published_fits(self.problem) if self.method.fits_domains_alone else None

    @cached_property
    def own(self) -> OwnEstimates:
        if self.separate is not None:
            return self.separate.own(self.problem.data.q, self.problem.basis.fixed_map)
        estimate = self.estimate
        return domainwise.own_estimates(
            self.problem.data, estimate.variances, self.labels, estimate.solution.beta
        )

    @cached_property
    def centres(self) -> Array:
        """(K, q) the α_k in the coordinates of `own`."""
        solution = self.estimate.solution
        if self.separate is None:
            return solution.alpha
        q, mapping = self.problem.data.q, self.problem.basis.fixed_map
        return solution.alpha + np.linalg.solve(mapping[:q, :q], mapping[:q, q:] @ solution.beta)

    @property
    def precision(self) -> Array:
        """(q, q, M) of the domains' own estimates."""
        assert self.own.precision is not None
        return self.own.precision

    @cached_property
    def mean_precision(self) -> Array:
        """(K, q, q) over each subgroup's domains."""
        totals = la.sum_by_label(self.precision, self.labels, len(self.sizes))
        return la.domains_first(totals / self.sizes)

    @cached_property
    def distances(self) -> Array:
        """(M,) each domain's χ² distance from its subgroup."""
        gaps = self.own.theta - self.centres[self.labels].T
        return la.dot(gaps, la.matvec(self.precision, gaps)).clip(0)

    @cached_property
    def spherical_effects(self) -> Array:
        """(c, M) the random effects, as multiples of the columns of the subgroup's factor."""
        solution, factor = self.estimate.solution, self.estimate.variances.local_factor(self.labels)
        alpha = solution.alpha[self.labels].T
        return domainwise.random_effects(self.problem.data, factor, alpha, solution.beta)

    @property
    def is_certain(self) -> bool:
        """Whether no label can be wrong."""
        return self.grouping.names is not None or len(self.sizes) == 1

    @cached_property
    def membership(self) -> Array:
        """(K, M) each domain's probability of each subgroup."""
        if self.grouping.probabilities is not None:
            return self.grouping.probabilities
        return self._with_prior(self.densities(), self.problem.data.terms)

    def membership_of(self, data: Reduced) -> Array:
        """(K, m) for any domains, by the law that gave the fit's own their probabilities."""
        mixture, components = self.grouping.mixture, self.grouping.components
        if mixture is None or components is None:
            return self._with_prior(self._gaussian_densities(data), data.terms)
        design = self.problem.variances.design
        by_component = membership_of_rows(data, design, mixture, self.mixture_beta)
        return self._with_prior(by_subgroup(by_component, components) / self._shares, data.terms)

    def densities(self) -> Array:
        """(K, M) up to a factor for each domain: the mixture's, or Gaussian about the final α_k."""
        grouping = self.grouping
        if self.is_certain:
            return (self.labels == np.arange(len(self.sizes))[:, None]).astype(float)
        if grouping.probabilities is not None:
            if self.method.maximises_likelihood:
                prior = self.prior.probabilities(self.problem.data.terms)
                return grouping.probabilities / prior.clip(1e-300)
            return grouping.probabilities / grouping.probabilities.mean(axis=1, keepdims=True)
        if grouping.mixture is not None:
            assert grouping.components is not None
            return subgroup_densities(self.problem.evidence, grouping.mixture, grouping.components)
        if self.separate is None or self.estimate.variances.sharing != SHARED:
            return self._gaussian_densities(self.problem.data)
        gaps = (self.own.theta - centre[:, None] for centre in self.centres)
        deviances = np.array([la.dot(g, la.matvec(self.precision, g)) for g in gaps])
        return softmax(-deviances / 2, axis=0)

    def _gaussian_densities(self, data: Reduced) -> Array:
        variances, solution = self.estimate.variances, self.estimate.solution
        deviances = domainwise.deviances(data, variances, solution.alpha, solution.beta)
        return softmax(-deviances / 2, axis=0)

    @property
    def _shares(self) -> Array:
        """(K, 1) of the law that places the domains."""
        mixture, components = self.grouping.mixture, self.grouping.components
        if mixture is None or components is None:
            return self.sizes[:, None] / len(self.labels)
        return by_subgroup(mixture.shares[:, None], components)

    def _with_prior(self, densities: Array, terms: Array | None) -> Array:
        prior = self.grouping.prior
        joint = densities * (
            self._shares if prior is None else prior.probabilities(terms).clip(1e-300)
        )
        return joint / joint.sum(axis=0)

    @cached_property
    def prior(self) -> Prior:
        """The logit for the subgroup. Where the method has none, given the densities."""
        is_weighted = self.study is not None and self.study.cohort.weights is not None
        weights = np.asarray(self.sampling_weights) if is_weighted else None
        return self.grouping.prior or fit_logit(self.densities(), self.problem.data.terms, weights)

    @cached_property
    def population_shares(self) -> Array:
        """(K,) for a domain of which nothing is known."""
        if self.study is not None:
            return self.study.shares
        if self.grouping.prior is not None:
            return self.prior.probabilities(self.problem.data.terms).mean(axis=1)
        if (doubt := self.grouping.doubt) is None:
            return self.sizes / len(self.labels)
        sure = self.sizes - np.bincount(self.labels[doubt.domains], minlength=len(self.sizes))
        return (sure + doubt.probabilities.sum(axis=1)) / len(self.labels)

    @property
    def mixture_beta(self) -> Array:
        """(p,) the working β of the mixture, if one was fitted."""
        assert self.grouping.mixture is not None
        return self.problem.evidence.beta_at(self.grouping.mixture.gamma)

    @cached_property
    def probability(self) -> Array:
        """(M,) of each domain's own subgroup."""
        if self.grouping.names is not None:
            return np.ones(len(self.labels))
        return self.membership[self.labels, np.arange(len(self.labels))]

    @cached_property
    def members(self) -> list[Array]:
        """Each subgroup's domains, in a mixed order that their names do not affect."""
        order = np.lexsort((self.distances, self.labels))
        parts = np.split(order, np.cumsum(self.sizes)[:-1])
        return [part[evenly_spread(len(part), len(part))] for part in parts]

    @property
    def completed(self) -> "Fit":
        """As a fit with known labels, in which each unsure domain stands in several subgroups."""
        if self.grouping.doubt is None:
            return self
        by_domain = self.estimate.variances.sharing.resid_var != "common"
        data, labels = self.grouping.doubt.completed(self.problem.data, self.labels, by_domain)
        estimate = replace(self.estimate, labels=labels)
        return replace(self, problem=replace(self.problem, data=data), estimate=estimate)

    @cached_property
    def llf(self) -> float:
        """Of the mixture if that was maximised, and otherwise of the partition taken as known."""
        basis, data, estimate = self.problem.basis, self.problem.data, self.estimate
        if self.study is not None:
            return self.study.llf
        if self.generalized is not None:
            return -estimate.deviance / 2
        if self.shared_effects is not None:
            estimate = replace(estimate, deviance=self.shared_effects.deviance)
        elif self.grouping.doubt is not None:
            domains = Gaussian(data, estimate.model)
            estimate = maximise(domains, labels=self.labels, reml=estimate.reml).estimate
        llf = (data.log_weight_sum - estimate.deviance) / 2 - data.nobs * np.log(basis.unit)
        jacobian = basis.log_jacobian(estimate.n_subgroups, estimate.solution.null)
        return float(llf + estimate.reml * jacobian)

    @property
    def n_params(self) -> int:
        """Of the likelihood `llf`."""
        if self.study is not None:
            return self.study.n_params
        estimate = self.estimate
        in_errors = self.error_model.n_params(self.problem.data)
        if in_errors is None:
            in_errors = (
                int(estimate.variances.own_scale.sum()) or estimate.assumptions.scale is None
            )
        if self.generalized is not None:
            family = self.generalized.family
            in_errors += len(self.generalized.shape) - family.n_held + family.n_profiled
        has_logits = self.method.maximises_likelihood and self.grouping.names is None
        in_prior = self.prior.logits[1:].size if has_logits else 0
        in_psi = estimate.variances.n_psi_params(estimate.structure)
        in_psi += 0 if self.shared_effects is None else self.shared_effects.n_params
        return (
            estimate.solution.n_params + in_psi + in_errors + in_prior + (self.serial is not None)
        )
