"""Skewed amounts with a pile at their lower limit: Tobin's model for log(y − limit + shift).

The shift bends the scale from a plain logarithm to nearly a straight line. The pile holds all that
falls short of the least amount, which may lie well above the limit, as where there is a lowest fee.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import bounded_exp
from diffs_mixed.engine.families.censored import Censored


@dataclass(frozen=True)
class LogCensored(Censored):
    n_profiled = 1

    def _is_seen(self, y: Array) -> Array:
        return (y - self.limits[0] > self.least) & (y < self.limits[1])

    def latent(self, y: Array) -> Array:
        return np.log(np.maximum(y - self.limits[0], self.least) + self.shift)

    def constants(self, y: Array) -> Array:
        """With the Jacobian, so that the likelihood is of y itself."""
        return super().constants(y) - self.latent(y) * self._is_seen(y)

    def named(self, own: Array) -> dict[str, float]:
        return {"shift": self.shift}

    def _excess(self, eta: Array, own: Array, power: int) -> Array:
        """The mean of that power of y − limit + shift."""
        sd, (lower, upper) = np.exp(own[0] / 2), self.limits
        low, high = ((end - eta) / sd for end in self.latent(np.array(self.limits)))
        a, b = low - power * sd, high - power * sd
        between = ndtr(np.minimum(b, -a)) - ndtr(np.minimum(a, -b))  # in the tail that has digits
        total = bounded_exp(power * eta + (power * sd) ** 2 / 2) * between
        if np.isfinite(upper):
            total += (upper - lower + self.shift) ** power * ndtr(-high)
        return total + self.shift**power * ndtr(low)

    def mean(self, eta: Array, own: Array) -> Array:
        return (self._excess(eta, own, 1) - self.shift + self.limits[0]).clip(*self.limits)

    def variance(self, eta: Array, own: Array) -> Array:
        return (self._excess(eta, own, 2) - self._excess(eta, own, 1) ** 2).clip(0)

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        amounts = bounded_exp(rng.normal(eta, np.exp(own[0] / 2))) - self.shift
        return (self.limits[0] + amounts * (amounts > self.least)).clip(*self.limits)
