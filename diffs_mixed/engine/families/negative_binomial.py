"""Counts whose variance is μ + μ²/θ.

The own parameter a has 1/θ = a², so that Poisson counts are an inner point and not a limit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaln, digamma, gammaln, polygamma

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import FARTHEST, Terms, bounded_exp
from diffs_mixed.engine.families.poisson import Poisson

_LARGEST_THETA = 1e6  # beyond, differences of the gamma function lose their digits


def theta_of(own: Array) -> float:
    return float(1 / (own[0] ** 2 + 1 / _LARGEST_THETA))


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    name = "negative-binomial"

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        theta = theta_of(own)
        log_odds = (eta - np.log(theta)).clip(-FARTHEST, FARTHEST)
        odds, size = np.exp(log_odds), y + theta
        share, softplus = odds / (total := 1 + odds), np.log(total)
        # The gamma functions are dear, and as a rule the counts are few.
        counts = np.arange(y.max() + 1) if y.max() < len(y) else y
        at = slice(None) if counts is y else y.astype(np.intp)
        some = np.maximum(counts, 1)
        rising = (counts > 0) * (gammaln(some) - betaln(some, theta))  # log Γ(y + θ) / Γ(θ)
        value = y * log_odds - size * softplus + rising[at]
        slope, bend = y - size * share, -size * share / total
        if not in_own:
            return Terms(value, [slope], [[bend]])
        # In log θ, and then by the chain rule.
        rest = theta * ((digamma(counts + theta) - digamma(theta))[at] - softplus)
        trigammas = theta**2 * (polygamma(1, counts + theta) - polygamma(1, theta))[at]
        once, twice = rest - slope, bend + 2 * theta * share + rest + trigammas
        step = -2 * own[0] * theta
        twice = step**2 * twice + (step**2 - 2 * theta) * once
        return Terms(value, [slope, step * once], [[bend], [-step * (bend + theta * share), twice]])

    def own_designs(self, y: Array) -> list[Array]:
        return [np.ones((1, len(y)))]

    def rough_own(self, y: Array, frequency: Array) -> Array:
        return np.array([0.5])

    def named(self, own: Array) -> dict[str, float]:
        return {"theta": theta_of(own)}

    def variance(self, eta: Array, own: Array) -> Array:
        rate = bounded_exp(eta)
        return rate + rate**2 / theta_of(own)

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        theta = theta_of(own)
        return betainc(theta, y + 1, theta / (theta + bounded_exp(eta)))

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        frailty = rng.gamma(theta_of(own), 1 / theta_of(own), eta.shape)
        return super().draw(eta + np.log(frailty + 1e-300), own, rng)
