"""Domains as prediction sees them: their reduced rows, and where they stand among the subgroups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from diffs_mixed import _linalg as la
from diffs_mixed._parallel import serial_blas
from diffs_mixed._typing import Array
from diffs_mixed.fit import Fit
from diffs_mixed.lmm import domainwise
from diffs_mixed.lmm.reduced import Reduced

_TINY = 1e-300
_NEGLIGIBLE = 0.01  # the probability of a subgroup that cannot predict a row, and is not asked to


@dataclass(frozen=True, eq=False)
class Placement:
    """m domains in the working coordinates of a fit, which they need not have been part of."""

    fit: Fit
    domains: pd.Index
    data: Reduced  # reweighted by the reciprocals of `ratios`
    ratios: Array  # (m,) residual variances over the subgroup's σ²
    labels: Array  # (m,)
    membership: Array | None  # (K, m), or None if the labels are certain
    averaged: bool  # whether predictions average over `membership`, or follow `labels`

    @cached_property
    def alpha(self) -> Array:
        """(q, m) the working α that each domain is predicted with."""
        alpha = self.fit.estimate.solution.alpha
        if self.averaged and self.membership is not None:
            return alpha.T @ self.membership
        return alpha[self.labels].T

    @cached_property
    def _subgroup_coefficients(self) -> Array:
        beta = self.fit.estimate.solution.beta
        coefficients = np.zeros((self.data.u, self.data.n_domains))
        coefficients[: self.data.q] = self.fit.problem.basis.coefficients(self.alpha.T, beta)[0].T
        return coefficients

    @cached_property
    def _domain_coefficients(self) -> Array:
        with serial_blas():
            deviations = self.fit.problem.basis.local_map @ self.deviations
        return self._subgroup_coefficients + deviations

    @cached_property
    def deviations(self) -> Array:
        """(u, m) the working random part that each domain is predicted with."""
        variances, solution = self.fit.estimate.variances, self.fit.estimate.solution
        if not self.averaged or self.membership is None:
            return self._deviations(variances.local_factor(self.labels), self.alpha)
        # The best linear predictor is linear in α, so subgroups of equal variances need only one.
        total = np.zeros((self.data.u, self.data.n_domains))
        for run in variances.alike():
            weights = self.membership[run].sum(axis=0)
            alpha = solution.alpha[run].T @ self.membership[run] / weights.clip(_TINY)
            total += weights * self._deviations(variances.local_factor(run.start), alpha)
        return total

    def _deviations(self, factor: Array, alpha: Array) -> Array:
        beta = self.fit.estimate.solution.beta
        return la.apply(factor, domainwise.random_effects(self.data, factor, alpha, beta))

    def undetermined(self) -> Array:
        """(u, m) coefficients that give zero for a row whose mean the data determine, and
        practically never for another."""
        null, (q, u) = self.fit.estimate.solution.null, (self.data.q, self.data.u)
        assert null is not None
        directions = null @ np.sin(1.0 + np.arange(len(null) * q) ** 2).reshape(-1, q, 1)
        directions = self.fit.problem.basis.transform[:u, :q] @ directions[..., 0].T
        if self.averaged and self.membership is not None:
            return directions @ (self.membership > _NEGLIGIBLE)
        return directions[:, self.labels]

    def coefficients(self, level: str) -> Array:
        """(u, m) of the local columns, in the user's units."""
        return self._domain_coefficients if level == "domain" else self._subgroup_coefficients


def known_domains(fit: Fit) -> Placement:
    problem = fit.problem
    ratios = fit.error_model.ratios
    certain = fit.grouping.names is not None or len(fit.sizes) == 1
    membership = None if certain else fit.membership
    return Placement(fit, problem.domains, problem.data, ratios, fit.labels, membership, False)


def unseen_domain(fit: Fit) -> Placement:
    """One domain with no rows, which stands for all that the fit has not seen."""
    data, zero = fit.problem.data, np.zeros(1, dtype=np.int64)
    rows = np.zeros((*data.rows.shape[:2], 1))
    empty = Reduced(rows, zero, zero, np.zeros_like(data.within), None, data.q, 0.0)
    ratios = fit.error_model.ratios_for(np.zeros(1), zero)
    shares = fit.sizes / len(fit.labels)
    return Placement(fit, pd.RangeIndex(1), empty, ratios, zero, shares[:, None], True)
