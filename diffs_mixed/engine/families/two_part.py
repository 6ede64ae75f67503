"""Amounts whose zeros have a law of their own: the log odds of y > 0 are a + b(η − shift).

Above zero, log y = η + σw, where w has Prentice's (1974) log-gamma law with the skew Q. The amounts
are log-normal at Q = 0 and gamma at Q = σ. The own parameters are a, b, a root of Q, so that the
log-normal is an inner point, and log σ². The shift is a typical η, so that units do not matter.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, expit, gammainc, gammaln, logit, polygamma

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family, Terms, bounded_exp
from diffs_mixed.engine.families.links import LINKS

_LEAST_SKEW = 1e-3  # as good as none, and the derivatives keep their digits


def _skew(own: Array) -> float:
    return float(own[2] ** 2 + _LEAST_SKEW)


def _logs(y: Array) -> Array:
    return np.log(np.where(y > 0, y, 1))


@dataclass(frozen=True)
class TwoPart(Family):
    limits: tuple[float, float] = (0.0, np.inf)

    name = "two-part"
    has_scale = True
    is_discrete = False

    def own(self, shape: Array, scale: float) -> Array:
        return np.r_[shape, np.log(scale)]

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        (a, b, root, log_scale), skew, seen = own, _skew(own), 1.0 * (y > 0)
        sd, k, signs = np.exp(log_scale / 2), skew**-2, 2 * seen - 1
        x = eta - self.shift
        value, slope, bend = LINKS["logit"].tail(signs * (a + b * x))
        slope *= signs
        w = (_logs(y) - eta) * (seen / sd)
        # The kernel of w's log density is −fall, with the derivatives −pull and −rise.
        pull = np.expm1(np.minimum(skew * w, 100)) / skew
        fall, rise = (pull - w) / skew, skew * pull + seen
        value += seen * ((k - 0.5) * np.log(k) - k - gammaln(k) - log_scale / 2) - fall
        scores, hessian = [b * slope + pull / sd], [[b * b * bend - rise / sd**2]]
        if not in_own:
            return Terms(value, scores, hessian)
        gap, twist = np.log(k) - digamma(k) - 0.5 / k, (w * rise - pull) / skew
        once = (2 * fall - w * pull - 2 * k * gap * seen) / skew
        twice = 2 * (w * pull - 2 * fall) / skew - once - w * twist
        twice = twice / skew + seen * k**2 * (4 * gap + 4 + 2 / k - 4 * k * polygamma(1, k))
        none, both = np.zeros(1), (pull + w * rise) / 2
        scores += [(w * pull - seen) / 2, slope, slope * x, 2 * root * once]
        hessian += [
            [-both / sd, -w * both / 2],
            [b * bend, none, bend],
            [slope + b * bend * x, none, bend * x, bend * x * x],
            [2 * root * twist / sd, root * w * twist, none, none, 2 * once + 4 * root**2 * twice],
        ]
        return Terms(value, scores, hessian)

    def own_designs(self, y: Array) -> list[Array]:
        """With log σ² first, as in a `Space`."""
        return [*np.eye(4)[:, [0, *range(1 + self.n_held, 4)], None] * np.ones(len(y))]

    def constants(self, y: Array) -> Array:
        return -_logs(y)

    def rough_eta(self, y: Array) -> Array:
        return np.where(y > 0, _logs(y), self.shift)

    def rough_own(self, y: Array, frequency: Array) -> Array:
        return np.array([logit(np.average(y > 0, weights=frequency)), 0, 0.5])

    def named(self, own: Array) -> dict[str, float]:
        intercept = own[0] - own[1] * self.shift
        return {"nonzero_intercept": intercept, "nonzero_slope": own[1], "skew": _skew(own)}

    @property
    def ends(self) -> tuple[float, float]:
        return self.limits

    def _chance(self, eta: Array, own: Array) -> Array:
        return expit(own[0] + own[1] * (eta - self.shift))

    def _moment(self, eta: Array, own: Array, power: int) -> Array:
        k, step = _skew(own) ** -2, power * np.exp(own[3] / 2) / _skew(own)
        log_factor = gammaln(k + step) - gammaln(k) - step * np.log(k)
        return self._chance(eta, own) * bounded_exp(power * eta + log_factor)

    def mean(self, eta: Array, own: Array) -> Array:
        return self._moment(eta, own, 1)

    def variance(self, eta: Array, own: Array) -> Array:
        return (self._moment(eta, own, 2) - self.mean(eta, own) ** 2).clip(0)

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        k, w = _skew(own) ** -2, (_logs(y) - eta) / np.exp(own[3] / 2)
        below = gammainc(k, k * bounded_exp(_skew(own) * w)) * (y > 0)
        return 1 - self._chance(eta, own) * (1 - below)

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        k = _skew(own) ** -2
        w = np.log(rng.gamma(k, 1 / k, eta.shape)) / _skew(own)
        is_seen = rng.random(eta.shape) < self._chance(eta, own)
        return is_seen * bounded_exp(eta + np.exp(own[3] / 2) * w)


class AmountsAlone(TwoPart):
    """With a and b held at their start, where the zeros say nothing of η."""

    n_held = 2
