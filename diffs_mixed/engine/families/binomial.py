"""Yes or no. A total of trials comes as two rows: its successes and its failures."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import bdtr

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family, Terms
from diffs_mixed.engine.families.links import LINKS


@dataclass(frozen=True)
class Binomial(Family):
    trials: Array | float = 1.0  # see `among`; only `variance` and `cdf` heed them here

    name = "binomial"

    def among(self, trials: Array | None) -> Self:
        return self if trials is None else replace(self, trials=trials.clip(1))

    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        signs = 2 * y - 1
        value, slope, bend = LINKS[self.link].tail(signs * eta)
        slope *= signs
        return Terms(value, [slope], [[bend]])

    def rough_eta(self, y: Array) -> Array:
        return LINKS[self.link].quantile(0.15 + 0.7 * y)

    @property
    def ends(self) -> tuple[float, float]:
        return 0.0, 1.0

    def mean(self, eta: Array, own: Array) -> Array:
        return LINKS[self.link].cdf(eta)

    def variance(self, eta: Array, own: Array) -> Array:
        return self.mean(eta, own) * self.mean(-eta, own) / self.trials

    def cdf(self, y: Array, eta: Array, own: Array) -> Array:
        if np.ndim(self.trials):
            trials = np.asarray(self.trials, np.int64)
            return bdtr(np.rint(y * trials), trials, self.mean(eta, own))
        return np.where(y < 1, self.mean(-eta, own), 1.0)

    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array:
        return 1.0 * (rng.random(eta.shape) < self.mean(eta, own))

    def draw_repeated(
        self, eta: Array, frequency: Array, own: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        successes = rng.binomial(frequency.astype(np.int64), self.mean(eta, own))
        counts = np.c_[frequency - successes, successes]
        origins, y = np.nonzero(counts)
        return origins, 1.0 * y, counts[origins, y]
