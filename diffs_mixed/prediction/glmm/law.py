"""The law of some rows' η, a mixture over the subgroups, and what follows for their responses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family

# Even steps suit a logistic curve under a wide law far better than Gauss and Hermite's do.
NODES = np.linspace(-7, 7, 57)[:, None]
_WEIGHTS = softmax(-(NODES**2) / 2)
_MOST_SKEW = 3.0
_HALVINGS = 45


@dataclass(frozen=True)
class Law:
    """In each subgroup η is a shifted log-normal with its first three moments."""

    family: Family
    own: Array  # (K, s) the family's parameters
    shares: Array  # (K, n)
    centre: Array  # (K, n)
    variance: Array  # (K, n)
    skew: Array | float = 0.0  # (K, n)

    @cached_property
    def _eta(self) -> Array:
        """(K, G, n) at the nodes."""
        nodes = NODES
        if np.any(self.skew):
            spread = 2 * np.sinh(np.arcsinh(np.clip(self.skew, -_MOST_SKEW, _MOST_SKEW) / 2) / 3)
            spread = np.where(np.abs(spread) < 1e-8, 1e-8, spread)[:, None]
            sd = np.sign(spread) * np.sqrt(np.log1p(spread**2))
            # A long upper tail would give a rate no finite mean.
            nodes = (np.expm1(sd * NODES - sd**2 / 2) / spread).clip(max=NODES.max())
        return self.centre[:, None] + np.sqrt(self.variance)[:, None] * nodes

    def _at_nodes(self, function: Callable[[Array, Array], Array]) -> Array:
        return np.array([*map(function, self._eta, self.own)])

    def _expected(self, values: Array) -> Array:
        return (self.shares * (_WEIGHTS * values).sum(axis=1)).sum(axis=0)

    @cached_property
    def _means(self) -> Array:
        return self._at_nodes(self.family.mean)

    @property
    def by_subgroup(self) -> Array:
        """(K, n) the mean response."""
        return (_WEIGHTS * self._means).sum(axis=1)

    @property
    def mean(self) -> Array:
        ends = self.family.values(np.array(self.family.ends))
        return self._expected(self._means).clip(*ends)

    @property
    def linear(self) -> Array:
        return (self.shares * self.centre).sum(axis=0)

    def widened(self, variance: Array) -> "Law":
        total = self.variance + variance
        skew = self.skew * (self.variance / total.clip(1e-300)) ** 1.5
        return replace(self, variance=total, skew=skew)

    def mean_variance(self, about: Array) -> Array:
        """The mean square of the rows' true means about these (n,)."""
        return self._expected((self._means - about) ** 2)

    def noise(self, trials: Array | None = None) -> Array:
        """The responses' variance about their true means; with `trials` (n,), their shares'."""
        return self._expected(self._at_nodes(self.family.among(trials).variance))

    def mean_quantile(self, level: float) -> Array:
        """Of the rows' true means."""
        values = self._means.reshape(-1, self._means.shape[-1])
        order, rows = np.argsort(values, axis=0), np.arange(values.shape[1])
        weights = (self.shares[:, None] * _WEIGHTS).reshape(values.shape)[order, rows]
        below, values = np.cumsum(weights, axis=0) - weights / 2, values[order, rows]
        at = (below < level).sum(axis=0).clip(1, len(values) - 1)
        low, high = below[at - 1, rows], below[at, rows]
        part = ((level - low) / (high - low).clip(1e-300)).clip(0, 1)
        return values[at - 1, rows] * (1 - part) + values[at, rows] * part

    def cdf(self, y: Array | float) -> Array:
        return self._expected(
            self._at_nodes(lambda eta, own: self.family.cdf(np.asarray(y), eta, own))
        )

    def chances(self) -> Array:
        """(J, n) of each of the family's levels."""
        below = [self.cdf(j) for j in range(len(self.family.levels) - 1)]
        return np.diff(below, axis=0, prepend=0, append=1).clip(0)

    def quantile(self, level: float, trials: Array | None = None) -> Array:
        """Of a new response; with `trials` (n,), of their share of successes."""
        if trials is not None:
            law, n = replace(self, family=self.family.among(trials)), trials.clip(1)
            return _inverse(lambda y: law.cdf(y / n), level, 0 * n, n, whole=True) / n
        # Cantelli's inequality bounds it.
        mean, (low, high) = self.mean, self.family.ends
        reach = np.sqrt((self.mean_variance(mean) + self.noise()) / min(level, 1 - level))
        if self.family.levels:
            mean, reach = 0 * mean, high
        low, high = ((mean + step).clip(low, high) for step in (-reach, reach))
        return self.family.values(_inverse(self.cdf, level, low, high, self.family.is_discrete))

    def log_density(self, y: Array) -> Array:
        """Of the family's own form of the responses."""
        logs = self._at_nodes(lambda eta, own: self.family.terms(y, eta, own).log_density)
        return logsumexp(logs, (0, 1), self.shares[:, None] * _WEIGHTS) + self.family.constants(y)


def _inverse(
    cdf: Callable[[Array], Array], level: float, low: Array, high: Array, whole: bool
) -> Array:
    """The least value from `low` to `high` at which the `cdf` reaches the `level`."""
    low, high = (np.floor(low), np.ceil(high)) if whole else (low, high)
    high = np.where(cdf(low) >= level, low, high)
    for _ in range(_HALVINGS):
        if (high - low <= whole).all():
            break
        middle = np.floor((low + high) / 2) if whole else (low + high) / 2
        reached = cdf(middle) >= level
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
