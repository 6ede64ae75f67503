"""A Gaussian response that is recorded as a limit wherever it lies beyond: Tobin's model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family, Terms
from diffs_mixed.engine.families.links import LINKS, LOG_ROOT_TAU


@dataclass(frozen=True)
class Censored(Family):
    name = "censored"
    has_scale = True
    is_discrete = False

    def _is_seen(self, y: Array) -> Array:
        return (self.limits[0] < y) & (y < self.limits[1])

    def latent(self, y: Array) -> Array:
        """On the scale of η."""
        return y

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        is_seen, signs = self._is_seen(y), np.where(y < self.limits[1], 1, -1) / np.exp(own[0] / 2)
        x = (self.latent(y) - eta) * signs
        value, slope, bend = -(x * x + own[0]) / 2, -x, np.full(x.shape, -1.0)
        at = np.flatnonzero(~is_seen)
        value[..., at], slope[..., at], bend[..., at] = LINKS["probit"].tail(x[..., at])
        scores, hessian = [-signs * slope], [[signs**2 * bend]]
        if in_own:
            both = (slope + x * bend) / 2
            scores.append(-(x * slope + is_seen) / 2)
            hessian.append([signs * both, x * both / 2])
        return Terms(value, scores, hessian)

    def own_designs(self, y: Array) -> list[Array]:
        return [np.ones((1, len(y)))]

    def constants(self, y: Array) -> Array:
        return -LOG_ROOT_TAU * self._is_seen(y)

    def rough_eta(self, y: Array) -> Array:
        return self.latent(y)

    @property
    def ends(self) -> tuple[float, float]:
        return self.limits

    def _moments(self, eta: Array, own: Array) -> tuple[Array, Array]:
        """The first two of (y − η) / σ."""
        first, second = np.zeros(eta.shape), np.ones(eta.shape)
        for limit, sign in zip(self.limits, (1, -1), strict=True):
            if np.isfinite(limit):
                x = sign * (limit - eta) / np.exp(own[0] / 2)
                beyond, density = ndtr(x), np.exp(-x * x / 2 - LOG_ROOT_TAU)
                first += sign * (x * beyond + density)
                second += (x * x - 1) * beyond + x * density
        return first, second

    def mean(self, eta: Array, own: Array) -> Array:
        return (eta + np.exp(own[0] / 2) * self._moments(eta, own)[0]).clip(*self.limits)

    def variance(self, eta: Array, own: Array) -> Array:
        first, second = self._moments(eta, own)
        return np.exp(own[0]) * (second - first**2).clip(0)

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        return np.where(y < self.limits[1], ndtr((self.latent(y) - eta) / np.exp(own[0] / 2)), 1.0)

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        return rng.normal(eta, np.exp(own[0] / 2)).clip(*self.limits)
