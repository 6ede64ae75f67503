"""Domains as prediction sees them: their reduced rows, and where they stand among the subgroups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import domainwise
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.prediction.anchors import Anchors
from diffs_mixed.prediction.domain_levels import (
    DomainLevels,
    effects_of,
    known_levels,
    unseen_levels,
)
from diffs_mixed.prediction.shown_rows import ShownRows
from diffs_mixed.reduce.domain_columns import intercept_at
from diffs_mixed.rows.serial import LastRows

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
    last: LastRows | None = None  # under AR(1) errors, of the fit's domains
    shown: ShownRows | None = None  # and of new ones
    stands_for: Array | None = None  # for domains without rows, which of the fit's they are like
    like: Array | None = None  # (K,) if `fit` has added components, the subgroup each is most like
    fits_none: Array | None = None  # (m,) for new domains
    levels: DomainLevels | None = None  # if the fit has domain columns

    def with_levels(self, design: Array, positions: Array) -> tuple[Array, Array | float]:
        """The rows' `design` (d, n) with any domain columns, and the variance that those add."""
        if self.levels is None:
            return design, 0.0
        ones = design[intercept_at(self.fit.problem.basis.layout)]
        wide = np.vstack([design[:-1], self.levels.values[:, positions] * ones, design[-1:]])
        return wide, self.levels.variances[positions] * ones**2

    def anchors(self, level: str) -> Anchors:
        absorbed, means, basis = self.data.absorbed, None, self.fit.problem.basis
        if absorbed is not None:
            means = solve_triangular(basis.transform, absorbed[1:], trans="T")
            means += np.array(basis.layout.origin)[:, None]
        if self.fit.serial is None or level != "domain":
            return Anchors(means)
        is_chosen = "correlation" in self.fit.automatic
        return Anchors(means, self.last, self.fit.serial.decay, is_chosen, self.shown)

    def intercept_variances(self, fresh: bool) -> Array:
        """(m,) working. For domains without rows, of the mean intercept or of a `fresh` one."""
        absorbed, estimate = self.fit.problem.data.absorbed, self.fit.estimate
        if absorbed is None or self.data.absorbed is None:
            return np.zeros(len(self.labels))
        if self.stands_for is None:
            return estimate.variances.scale_of(self.labels) / self.data.absorbed[0]
        gaps = absorbed[1:, self.stands_for] - self.data.absorbed[1:, :1]
        alpha = estimate.solution.alpha[self.fit.labels[self.stands_for]].T
        levels = gaps[-1] - estimate.solution.beta @ gaps[self.data.u : -1]
        spread = np.var(levels - la.dot(gaps[: self.data.q], alpha))
        return np.full(len(self.labels), spread * (fresh + 1 / len(levels)))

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
        if self.levels is not None and (columns := self.fit.problem.domain_columns):
            at = intercept_at(self.fit.problem.basis.layout)
            coefficients[at] += effects_of(self.fit, columns) @ self.levels.values
        return coefficients

    @cached_property
    def _domain_coefficients(self) -> Array:
        with tuned_numpy():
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


def shared_coefficients(fit: Fit) -> Array:
    """(d,) of the stacked design, in the user's units: β, and zero for the other columns."""
    beta, columns = fit.alpha_and_beta[1], fit.problem.domain_columns
    shared = np.r_[np.zeros(fit.problem.data.u), beta, 0.0]
    return shared if columns is None else np.delete(shared, columns.positions)


def known_domains(fit: Fit) -> Placement:
    problem, ratios = fit.problem, fit.error_model.ratios
    membership = None if fit.is_certain else fit.membership
    last = None if fit.serial is None else fit.serial.last
    return Placement(
        fit,
        problem.domains,
        problem.data,
        ratios,
        fit.labels,
        membership,
        False,
        last,
        levels=known_levels(fit),
    )


def unseen_domains(fit: Fit, probabilities: Array) -> Placement:
    """m domains without rows, of which only the `probabilities` (K, m) are known."""
    labels = np.zeros(probabilities.shape[1], dtype=np.int64)
    return _without_rows(fit, labels, probabilities, np.arange(len(fit.labels)))


def typical_member(fit: Fit, k: int) -> Placement:
    """One domain without rows that is known to be in subgroup k."""
    return _without_rows(fit, np.array([k]), None, np.flatnonzero(fit.labels == k))


def _without_rows(fit: Fit, labels: Array, membership: Array | None, like: Array) -> Placement:
    data, size, zeros = fit.problem.data, len(labels), 0 * labels
    absorbed = data.absorbed
    if absorbed is not None:
        absorbed = absorbed[:, like].mean(axis=1, keepdims=True).repeat(size, axis=1)
    rows = np.zeros((*data.rows.shape[:2], size))
    empty = Reduced(rows, zeros, zeros, 0 * data.within, None, data.q, 0.0, None, absorbed)
    ratios = fit.error_model.ratios_for(np.zeros(1), zeros[:1]).repeat(size)
    return Placement(
        fit,
        pd.RangeIndex(size),
        empty,
        ratios,
        labels,
        membership,
        True,
        stands_for=like,
        levels=unseen_levels(fit, like, size),
    )
