"""Poisson counts, of which a share are zero whatever their rate.

The own parameter a has odds a² for such a zero, so that none at all is an inner point.
"""

from dataclasses import dataclass

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import FARTHEST, Terms, bounded_exp
from diffs_mixed.engine.families.poisson import Poisson

_LEAST_ODDS = 1e-12


def _zero_share(own: Array) -> float:
    return float(own[0] ** 2 / (1 + own[0] ** 2))


@dataclass(frozen=True)
class ZeroInflatedPoisson(Poisson):
    name = "zero-inflated-poisson"

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        odds, is_zero, rate = own[0] ** 2 + _LEAST_ODDS, y == 0, bounded_exp(eta)
        counted = np.exp(-rate)
        either = odds + counted
        value = np.where(is_zero, np.log(either), y * np.minimum(eta, FARTHEST) - rate)
        value -= np.log1p(odds)
        expected = np.where(is_zero, counted / either, 1) * rate
        slope, bend = y - expected, expected * (rate - expected - 1)
        if not in_own:
            return Terms(value, [slope], [[bend]])
        pull, prior = is_zero / either, 1 / (1 + odds)
        once = 2 * own[0] * (pull - prior)
        twice = 2 * (pull - prior) - 4 * own[0] ** 2 * (pull**2 - prior**2)
        return Terms(value, [slope, once], [[bend], [2 * own[0] * pull * expected, twice]])

    def own_designs(self, y: Array) -> list[Array]:
        return [np.ones((1, len(y)))]

    def rough_own(self, y: Array, frequency: Array) -> Array:
        return np.sqrt([0.01 + np.average(y == 0, weights=frequency) / 2])

    def named(self, own: Array) -> dict[str, float]:
        return {"zero_share": _zero_share(own)}

    def mean(self, eta: Array, own: Array) -> Array:
        return (1 - _zero_share(own)) * bounded_exp(eta)

    def variance(self, eta: Array, own: Array) -> Array:
        return self.mean(eta, own) * (1 + _zero_share(own) * bounded_exp(eta))

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        return _zero_share(own) + (1 - _zero_share(own)) * super().cdf(y, eta, own)

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        return super().draw(eta, own, rng) * (rng.random(eta.shape) >= _zero_share(own))
