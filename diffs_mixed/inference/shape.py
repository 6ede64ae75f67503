"""Do a subgroup's standardized differences have the shape of χ²?"""

from functools import lru_cache

import numpy as np
from scipy.special import chdtri

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit

_DRAWS = 199
_TAIL_DRAWS = 20
_LEAST_DOMAINS = 8
_MOST_DOMAINS = 400
_MOST_PAIRS = 2400
_LEVELS = np.arange(0.025, 1, 0.05)


def shape_pvalue(fit: Fit, k: int) -> float:
    """From simulation, with the mean and spread estimated afresh in each draw.

    NaN with fewer than eight domains that can estimate every coefficient.
    """
    q, members = fit.own.q, fit.members[k]
    members = members[fit.own.rank[members] == q][:_MOST_DOMAINS]
    if len(members) < _LEAST_DOMAINS:
        return np.nan
    precision = la.domains_first(fit.precision)[members]
    # Symmetric roots in the metric of the mean precision turn all domains alike.
    lower = np.linalg.cholesky(precision.mean(axis=0))
    inverse = np.linalg.inv(lower)
    values, vectors = np.linalg.eigh(inverse @ precision @ inverse.T)
    gaps = (fit.own.theta[:, members].T - fit.centres[k]) @ lower
    along = np.einsum("mij,mi->mj", vectors, gaps) * np.sqrt(values.clip(0))
    observed = _departure(np.einsum("mij,mj->mi", vectors, along))
    null = _null_departures(len(members), q, fit.problem.options.seed)
    pvalue = (1 + (null >= observed).sum()) / (1 + _DRAWS)
    if observed > null.max():  # the statistic has an exponential tail; take its rate from the draws
        tail = np.sort(null)[-_TAIL_DRAWS - 1 :]
        pvalue *= np.exp(-(observed - tail[-1]) / (tail[1:] - tail[0]).mean())
    return float(pvalue)


@lru_cache(maxsize=256)
def _null_departures(size: int, q: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    return np.array([_departure(rng.standard_normal((size, q))) for _ in range(_DRAWS)])


@lru_cache(maxsize=4)
def _pairs_and_quantiles(size: int, q: int) -> tuple[Array, Array, Array]:
    """Each point with its next few, round a circle: all pairs if they are few."""
    lags = np.arange(1, min((size - 1) // 2, _MOST_PAIRS // size) + 1)
    first = np.tile(np.arange(size), len(lags))
    return first, (first + np.repeat(lags, size)) % size, chdtri(q, 1 - _LEVELS)


def _departure(points: Array) -> float:
    """Cramér and von Mises's distance of the pairs' ‖δ‖² from χ²; `points` is (m, q)."""
    size, q = points.shape
    points = points - points.mean(axis=0)
    scatter = points.T @ points / (size - 1)
    if size > 2 * q:
        values, vectors = np.linalg.eigh(scatter)
        points = points @ (vectors / np.sqrt(values.clip(1e-12 * values[-1] + 1e-300)))
    else:
        points = points / np.sqrt(np.trace(scatter) / q + 1e-300)
    first, second, quantiles = _pairs_and_quantiles(size, q)
    gaps = points.take(first, axis=0) - points.take(second, axis=0)
    deltas = np.sort(np.einsum("nq,nq->n", gaps, gaps)) / 2
    return float(((np.searchsorted(deltas, quantiles) / len(deltas) - _LEVELS) ** 2).sum())
