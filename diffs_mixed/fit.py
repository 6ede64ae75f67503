"""A finished fit in working coordinates, and what follows from it by domain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import softmax

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.lmm import domainwise
from diffs_mixed.lmm.covariance import SHARED
from diffs_mixed.lmm.differences import OwnEstimates
from diffs_mixed.lmm.error_models import ErrorModel
from diffs_mixed.lmm.reduced import Reduced
from diffs_mixed.lmm.reml import Estimate
from diffs_mixed.lmm.robust import Outliers
from diffs_mixed.methods import paper
from diffs_mixed.methods.base import Grouping, Method, Note, Problem
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.mixture.posterior import by_subgroup, posterior


@dataclass(frozen=True)
class Fit:
    problem: Problem
    grouping: Grouping
    estimate: Estimate
    error_model: ErrorModel  # by which `problem.data` is already weighted
    notes: tuple[Note, ...] = ()
    outliers: Outliers | None = None  # under robust=True, by which `problem.data` is weighted too

    @property
    def method(self) -> Method:
        return METHODS[self.problem.options.method]

    @property
    def labels(self) -> Array:
        return self.estimate.labels

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.labels)

    @cached_property
    def names(self) -> pd.Index:
        """Of the subgroups."""
        names = self.grouping.names
        return (pd.RangeIndex(1, len(self.sizes) + 1) if names is None else names).rename(
            "subgroup"
        )

    @cached_property
    def separate(self) -> domainwise.SeparateFits | None:
        """Under the published method, each domain's fit with its own β."""
        return paper.published_fits(self.problem) if self.method.fits_domains_alone else None

    @cached_property
    def own(self) -> OwnEstimates:
        if self.separate is not None:
            return self.separate.own(self.problem.basis)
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

    @cached_property
    def membership(self) -> Array:
        """(K, M): from the mixture if one was fitted, else Gaussian about the final α_k."""
        grouping, count = self.grouping, len(self.sizes)
        if grouping.names is not None or count == 1:
            return (self.labels == np.arange(count)[:, None]).astype(float)
        if grouping.mixture is not None:
            assert grouping.components is not None
            by_component = posterior(self.problem.evidence, grouping.mixture).membership
            return by_subgroup(by_component, grouping.components)
        if self.separate is None or self.estimate.variances.sharing != SHARED:
            return self.gaussian_membership(self.problem.data)
        gaps = (self.own.theta - centre[:, None] for centre in self.centres)
        return self._posterior(np.array([la.dot(g, la.matvec(self.precision, g)) for g in gaps]))

    def gaussian_membership(self, data: Reduced) -> Array:
        """(K, m) for any domains, with each subgroup's final α_k, Ψ_k and σ_k²."""
        variances, solution = self.estimate.variances, self.estimate.solution
        return self._posterior(domainwise.deviances(data, variances, solution.alpha, solution.beta))

    def _posterior(self, deviances: Array) -> Array:
        return softmax(np.log(self.sizes)[:, None] - deviances / 2, axis=0)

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
        """Each subgroup's domains, in a seeded order that their names do not affect."""
        order = np.lexsort((self.distances, self.labels))
        rng = np.random.default_rng(self.problem.options.seed)
        return [rng.permutation(part) for part in np.split(order, np.cumsum(self.sizes)[:-1])]

    @property
    def llf(self) -> float:
        basis, data, estimate = self.problem.basis, self.problem.data, self.estimate
        llf = (data.log_weight_sum - estimate.deviance) / 2 - data.nobs * np.log(basis.unit)
        jacobian = basis.log_jacobian(estimate.n_subgroups, estimate.solution.null)
        return float(llf + estimate.reml * jacobian)

    @property
    def n_variance_params(self) -> int:
        estimate = self.estimate
        in_errors = self.error_model.n_params(self.problem.data)
        if in_errors is None:
            in_errors = (
                int(estimate.variances.own_scale.sum()) or estimate.assumptions.scale is None
            )
        return estimate.variances.n_psi_params(estimate.structure) + in_errors
