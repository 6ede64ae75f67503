"""A fit's domain columns for new domains, whose few rows show their means only roughly."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.levels import Levels
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.reduce.domain_columns import DomainColumns, domain_means, intercept_rows
from diffs_mixed.rows.source import Rows


class DomainLevels(NamedTuple):
    """Of m domains."""

    values: Array  # (c, m) of the domain columns
    variances: Array  # (m,) working, that their errors add to a predicted level


def effects_of(fit: Fit, columns: DomainColumns) -> Array:
    """(c,) their coefficients, in the user's units."""
    return fit.alpha_and_beta[1][-len(columns.names) :]


def known_levels(fit: Fit) -> DomainLevels | None:
    columns = fit.problem.domain_columns
    return None if columns is None else DomainLevels(columns.values, np.zeros(len(fit.labels)))


def unseen_levels(fit: Fit, like: Array, size: int) -> DomainLevels | None:
    """For domains without rows, which could be any of the fit's that they are `like`."""
    if (columns := fit.problem.domain_columns) is None:
        return None
    squares = (effects_of(fit, columns) @ columns.values[:, like] / fit.problem.basis.unit) ** 2
    return DomainLevels(np.zeros((len(columns.names), size)), np.full(size, squares.mean()))


class ShownLevels:
    """The best linear predictor of the columns, first from the covariates and then from y too.

    What the covariates leave open acts as a further random intercept, which `marginal` is rid of.
    """

    def __init__(self, fit: Fit, columns: DomainColumns, rows: Rows, data: Reduced) -> None:
        """`data` are the `rows`, reduced without the columns."""
        basis, self._fit, self._columns = fit.problem.basis, fit, columns
        narrow, shown = columns.basis_without(basis), np.zeros((len(columns.names), data.n_domains))
        if size := len(columns.sources):
            shown[:size] = domain_means(narrow, data, columns.sources)[0]
        if fit.first is not None and size < len(shown):
            shown[-1] = fit.first.of(rows.earliest_rows())
        self._ones = intercept_rows(narrow, data)
        # The fitted means have their noise too, so as many rows as those had are taken at face.
        fitted = (intercept_rows(basis, fit.problem.data) ** 2).sum(axis=0)
        excess = (1 / la.dot(self._ones, self._ones) - np.mean(1 / fitted)).clip(0)
        # In axes where the columns have unit variance and their noise is diagonal.
        root = np.linalg.cholesky(columns.values @ columns.values.T / len(fitted))
        inverse = np.linalg.inv(root)
        noise, axes = np.linalg.eigh(inverse @ columns.noise @ inverse.T)
        root, inverse = root @ axes, axes.T @ inverse
        kept = 1 / (1 + noise.clip(0)[:, None] * excess)
        self._values = root @ (kept * (inverse @ (shown - columns.centre[:, None])))
        effects = root.T @ effects_of(fit, columns) / basis.unit
        self._variances = effects**2 @ (1 - kept)
        self._covariances = root @ ((1 - kept) * effects[:, None])  # (c, m) with the level
        self._data = columns.added_to(data, basis, self._values)
        spread = np.sqrt(self._variances / fit.estimate.scale) * self._ones
        covariance = np.eye(data.u)[..., None] + spread * spread[:, None]
        self.marginal = replace(self._data, rows=la.whitened(covariance, self._data.rows)[0])

    def given(self, membership: Array) -> tuple[Reduced, DomainLevels]:
        """With the subgroups' probabilities (K, m)."""
        estimate, data, basis = self._fit.estimate, self._data, self._fit.problem.basis
        steps, variances = np.zeros((2, data.n_domains))
        for k, weights in enumerate(membership):
            as_members = replace(estimate, labels=np.full(data.n_domains, k))
            levels = Levels.of(data, as_members, self._ones)
            left = weights / (1 + self._variances * levels.information)
            steps += left * levels.scores
            # The random intercept makes up for the rest of an error.
            share = (
                levels.information * estimate.variances.scale_of(k) / la.dot(self._ones, self._ones)
            )
            variances += left * self._variances * share**2
        steps = self._covariances * steps
        shifted = self._columns.shifted(data, basis, steps)
        return shifted, DomainLevels(self._values + steps, variances)
