"""The random effects of one population as a flexible peak, apart from the noise that blurs them."""

from dataclasses import dataclass

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.draws import t_stretch
from diffs_mixed.search import noise
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import LEAST_DF, Mixture
from diffs_mixed.search.peak import Peak, Sample, fit_peak
from diffs_mixed.search.tuning import TUNING

_DRAWS = 24  # antithetic pairs from each domain's posterior
_MOST_DOMAINS = 2400
_NEGLIGIBLE = 0.02  # reliability; the estimates cannot show the shape of such an effect


@dataclass(frozen=True)
class Population:
    """Deviations of the local coefficients are `loadings` times a point of the `peak`."""

    loadings: Array  # (u, c)
    peak: Peak

    @property
    def is_skewed(self) -> bool:
        return bool(self.peak.bends.size)

    def draw(self, n_domains: int, rng: np.random.Generator) -> Array:
        """(u, n_domains)"""
        stretch = t_stretch(self.peak.df, n_domains, rng)
        z = rng.standard_normal((self.loadings.shape[1], n_domains)) * stretch
        return self.loadings @ self.peak.points_at(z)


def fit_population(evidence: Evidence, pooled: Mixture, seed: int) -> Population | None:
    """Maximum likelihood by importance sampling, with as many bends as AIC allows.

    `evidence` is in canonical order, and `pooled` is its fit by one Student t. None if no random
    effect shows through the noise.
    """
    evidence = evidence.take(np.arange(min(evidence.n_domains, _MOST_DOMAINS)))
    ratios = noise.domain_ratios(evidence)
    weights = la.invert(pooled.scale * evidence.noise * (1 if ratios is None else ratios))[0]
    resid = evidence.theta - pooled.gamma @ evidence.between_design
    resid[: evidence.q] -= pooled.alpha[0, :, None]
    loadings = evidence.variances.design @ la.root_of(pooled.psi)
    values, axes = np.linalg.eigh(loadings.T @ weights.mean(axis=-1) @ loadings)
    loadings = (loadings @ axes[:, values > _NEGLIGIBLE])[:, ::-1]
    if not loadings.size:
        return None
    information, scores = la.congruence(loadings.T, weights), loadings.T @ la.matvec(weights, resid)
    # The axes' signs are arbitrary, and must not reach the seeded draws.
    signs = np.where((scores**3).sum(axis=1) < 0, -1.0, 1.0)
    information, scores = information * np.outer(signs, signs)[..., None], scores * signs[:, None]
    sample, means = _posterior_sample(information, scores, np.random.default_rng(seed))

    c, d = len(means), min(len(means), TUNING.most_bent)
    bends = dict.fromkeys([0, 1, d]) if evidence.n_domains >= TUNING.least_for_peak else [0]
    points = (means - means.mean(axis=1, keepdims=True)) / means.std(axis=1, keepdims=True)
    peaks = {m: fit_peak(Peak.start(points, d, m), sample) for m in bends}
    best = max(peaks, key=lambda m: peaks[m].loglik - 3 * m - m * (2 * c - m - 1) / 2)
    return Population(loadings * signs, peaks[best])


def _posterior_sample(
    information: Array, scores: Array, rng: np.random.Generator
) -> tuple[Sample, Array]:
    """Weighted draws of each domain's effects, and their means (c, n).

    The rows' log-likelihood in effects s is sᵀ`scores` − sᵀ`information` s / 2, with shapes
    (c, n) and (c, c, n). The draws are from the posterior under a Gaussian prior that is wide
    enough for the domain, and the weights take that prior out again.
    """
    c, n = scores.shape
    width = np.full(n, 2.0)
    for _ in range(3):
        covariance = la.invert(information + np.eye(c)[..., None] / width)[0]
        means = la.matvec(covariance, scores)
        width = 1.5 * (LEAST_DF + c + la.dot(means, means)) / (LEAST_DF + c)
    covariance = la.invert(information + np.eye(c)[..., None] / width)[0]
    means, shocks = la.matvec(covariance, scores), rng.standard_normal((c, _DRAWS, n))
    steps = la.matmul(la.cholesky(covariance), np.concatenate([shocks, -shocks], axis=1))
    points = (means[:, None] + steps).swapaxes(1, 2)
    return Sample(points.reshape(c, -1), (points**2).sum(axis=0) / (2 * width[:, None])), means
