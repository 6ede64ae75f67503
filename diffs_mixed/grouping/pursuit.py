"""Projection pursuit: the direction along which points are most clustered."""

import numpy as np
from scipy.special import ndtri

from diffs_mixed._typing import Array

_STEPS = 8
_CLEAR = 1.5  # over the root of the number of points; Gaussian points seldom lose more entropy


def clustered_direction(points: Array, spread: Array, guesses: Array) -> Array | None:
    """(q,) weights that give `points` (q, n) unit variance and the least entropy, if it is low.

    Starts from the rows of `guesses`, and follows the fixed-point steps of FastICA from there.
    """
    root = np.linalg.cholesky(spread)
    white = np.linalg.solve(root, points - points.mean(axis=1, keepdims=True))
    size = white.shape[1]
    flattest = np.linalg.eigh((white * (white**2).sum(axis=0)) @ white.T)[1].T[:2]
    starts = _unit(np.r_[guesses @ root, flattest])
    directions = starts
    for _ in range(_STEPS):
        squashed = np.tanh(directions @ white)
        slopes = (1 - squashed**2).mean(axis=1, keepdims=True)
        directions = _unit(squashed @ white.T / size - slopes * directions)
    candidates = np.r_[starts, directions]

    # Vasicek's estimate, against its value for normal quantiles.
    lag = max(int(np.sqrt(size) / 2), 1)
    normal = ndtri((np.arange(size) + 0.5) / size)
    ordered = np.sort(np.r_[candidates @ white, normal[None]], axis=1)
    entropy = np.log(ordered[:, lag:] - ordered[:, :-lag] + 1e-3).mean(axis=1)
    best = entropy[:-1].round(9).argmin()
    if entropy[-1] - entropy[best] < 0.5 / lag + _CLEAR / np.sqrt(size):
        return None
    return np.linalg.solve(root.T, candidates[best])


def _unit(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
