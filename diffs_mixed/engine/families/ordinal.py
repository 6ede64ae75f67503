"""Ordered categories, with P(y ≤ j) = F(threshold j − η).

The thresholds are the own parameters. The first is held, since η has an intercept.
"""

from dataclasses import dataclass

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family, Terms
from diffs_mixed.engine.families.links import LINKS

_BEYOND = 1e3  # stands for the thresholds at infinity, whose densities are then exactly 0


def _cuts(own: Array) -> Array:
    return np.r_[-_BEYOND, own, _BEYOND]


@dataclass(frozen=True)
class Ordinal(Family):
    name = "ordinal"
    n_held = 1

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        cuts, at = _cuts(own), y.astype(np.intp)
        part = LINKS[self.link].interval(cuts[at] - eta, np.diff(cuts)[at])
        with_lower, with_upper = -part.lower_twice - part.both, -part.upper_twice - part.both
        hessian = [
            [-with_lower - with_upper],
            [with_lower, part.lower_twice],
            [with_upper, part.both, part.upper_twice],
        ]
        return Terms(part.value, [-part.lower - part.upper, part.lower, part.upper], hessian)

    def own_designs(self, y: Array) -> list[Array]:
        places = np.arange(2, len(self.levels))[:, None]
        return [1.0 * (places == y), 1.0 * (places == y + 1)]

    def _rough_cuts(self, y: Array, frequency: Array | None) -> Array:
        counts = np.bincount(y.astype(np.intp), frequency, len(self.levels)) + 0.5
        return LINKS[self.link].quantile(np.cumsum(counts)[:-1] / counts.sum())

    def rough_eta(self, y: Array) -> Array:
        cuts = self._rough_cuts(y, None)
        return np.r_[cuts[0] - 1, (cuts[1:] + cuts[:-1]) / 2, cuts[-1] + 1][y.astype(np.intp)]

    def rough_own(self, y: Array, frequency: Array) -> Array:
        return self._rough_cuts(y, frequency)

    @property
    def ends(self) -> tuple[float, float]:
        return 0.0, len(self.levels) - 1.0

    def values(self, y: Array) -> Array:
        return np.array(self.levels)[np.asarray(y, np.intp)]

    def _expected(self, scores: Array, eta: Array, own: Array) -> Array:
        steps = zip(np.diff(scores), own, strict=True)
        return scores[0] + sum(step * LINKS[self.link].cdf(eta - cut) for step, cut in steps)

    def mean(self, eta: Array, own: Array) -> Array:
        return self._expected(np.array(self.levels), eta, own)

    def variance(self, eta: Array, own: Array) -> Array:
        return self._expected(np.square(self.levels), eta, own) - self.mean(eta, own) ** 2

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        return LINKS[self.link].cdf(_cuts(own)[np.asarray(y, np.intp) + 1] - eta)

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        latent = eta + LINKS[self.link].quantile(rng.random(eta.shape))
        return 1.0 * np.searchsorted(own, latent)
