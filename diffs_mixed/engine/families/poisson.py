"""Counts whose variance is their mean, exp(η)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, pdtr

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import FARTHEST, Family, Terms, bounded_exp

LARGEST_RATE = 1e15  # from which numpy can draw


@dataclass(frozen=True)
class Poisson(Family):
    name = "poisson"

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        rate = bounded_exp(eta)
        return Terms(y * np.minimum(eta, FARTHEST) - rate, [y - rate], [[-rate]])

    def constants(self, y: Array) -> Array:
        return -gammaln(y + 1)

    def rough_eta(self, y: Array) -> Array:
        return np.log(y + 0.5)

    @property
    def ends(self) -> tuple[float, float]:
        return 0.0, np.inf

    def mean(self, eta: Array, own: Array) -> Array:
        return bounded_exp(eta)

    def variance(self, eta: Array, own: Array) -> Array:
        return bounded_exp(eta)

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        return pdtr(y, bounded_exp(eta))

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        return 1.0 * rng.poisson(bounded_exp(eta).clip(max=LARGEST_RATE))
