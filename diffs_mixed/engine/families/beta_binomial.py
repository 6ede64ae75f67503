"""Successes among trials whose chance varies from row to row, by a beta law of mean μ = F(η).

That law's parameters are θμ and θ(1 − μ). The own parameter a has 1/θ = a², as for the negative
binomial. A row's trials are not independent, so they stay together, and `y` is their share.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, digamma, gammaln

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Terms, bounded_exp
from diffs_mixed.engine.families.binomial import Binomial
from diffs_mixed.engine.families.links import LINKS
from diffs_mixed.engine.families.negative_binomial import theta_of

_MOST_SUMMED = 100  # probabilities in a tail; farther from both ends a beta law stands for them


@dataclass(frozen=True)
class BetaBinomial(Binomial):
    name = "beta-binomial"
    takes_totals = True

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        theta, successes = theta_of(own), np.rint(y * self.trials)
        (log_up, up, up_bend), (log_down, down, down_bend) = map(LINKS[self.link].tail, (eta, -eta))
        a, a1, a2 = _rising(theta * bounded_exp(log_up), successes)
        b, b1, b2 = _rising(theta * bounded_exp(log_down), self.trials - successes)
        c, c1, c2 = _rising(np.array(theta), self.trials)
        slope = a1 * up - b1 * down
        bend = a2 * up**2 + a1 * up_bend + b2 * down**2 + b1 * down_bend
        if not in_own:
            return Terms(a + b - c, [slope], [[bend]])
        # In log θ, and then by the chain rule.
        once, step = a1 + b1 - c1, -2 * own[0] * theta
        twice = step**2 * (a2 + b2 - c2) + (step**2 - 2 * theta) * once
        cross = step * (a2 * up - b2 * down)
        return Terms(a + b - c, [slope, step * once], [[bend], [cross, twice]])

    def own_designs(self, y: Array) -> list[Array]:
        return [np.ones((1, len(y)))]

    def rough_own(self, y: Array, frequency: Array) -> Array:
        return np.array([0.3])

    def named(self, own: Array) -> dict[str, float]:
        return {"theta": theta_of(own)}

    def variance(self, eta: Array, own: Array) -> Array:
        return super().variance(eta, own) * (theta_of(own) + self.trials) / (theta_of(own) + 1)

    def _shapes(self, eta: Array, own: Array) -> tuple[Array, Array]:
        a, b = (theta_of(own) * self.mean(each, own).clip(1e-100) for each in (eta, -eta))
        return a, b

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        n, theta, successes = self.trials, theta_of(own), np.rint(y * self.trials)
        # The shorter tail is summed, which may be that of the failures.
        is_lower = 2 * successes < n
        last = np.where(is_lower, successes, n - successes - 1)
        a, b = self._shapes(np.where(is_lower, eta, -eta), own)
        chance = np.exp(gammaln(b + n) - gammaln(b) - gammaln(theta + n) + gammaln(theta))
        tail = chance * (last >= 0)
        for j in range(int(last.max(initial=0, where=last < _MOST_SUMMED))):
            chance *= (j < last) * (n - j) / (j + 1) * (a + j) / (b + np.maximum(n - j - 1, 1))
            tail += chance
        if (last >= _MOST_SUMMED).any():
            shrink = np.maximum(n - 1, 1) / (theta + n)  # gives the beta law the share's variance
            smooth = betainc(a * shrink, b * shrink, (last + 0.5) / n)
            tail = np.where(last < _MOST_SUMMED, tail, smooth)
        return np.where(is_lower, tail, 1 - tail)

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        trials = np.asarray(self.trials, np.int64)
        return rng.binomial(trials, rng.beta(*self._shapes(eta, own))) / trials

    def draw_repeated(
        self, eta: Array, frequency: Array, own: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        origins = np.repeat(np.arange(len(eta)), frequency.astype(np.intp).clip(1))
        each = self.among(np.broadcast_to(self.trials, len(eta))[origins])
        return origins, each.draw(eta[origins], own, rng), frequency[origins].clip(max=1)


def _rising(x: Array, count: Array | float) -> tuple[Array, Array, Array]:
    """log Γ(x + count) / Γ(x), and its two derivatives in log x."""
    end = x + count
    slope = x * (digamma(end) - digamma(x))
    return gammaln(end) - gammaln(x), slope, slope + x**2 * (_trigamma(end) - _trigamma(x))


def _trigamma(x: Array) -> Array:
    """By its recurrence and asymptotic series, to seven digits. scipy's is many times slower."""
    z = 1 / (x + 4)
    series = z * (1 + z * (1 / 2 + z * (1 / 6 + z**2 * (z**2 / 42 - 1 / 30))))
    return series + sum(1 / (x + j) ** 2 for j in range(4))
