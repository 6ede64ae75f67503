"""Projection pursuit: views of the estimates in which they are most clustered."""

import numpy as np
from scipy.special import ndtri

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Mixture

_STEPS = 8
_REACHES = (4.0, 1.0, 0.3)  # of each sweep, in standard deviations of the estimates


def clustered_direction(points: Array, spread: Array, guesses: Array) -> Array | None:
    """(q,) weights that give `points` (q, n) unit variance and the least entropy, if it is low."""
    candidates, size = _interesting_directions(points, spread, guesses), points.shape[1]
    normal = ndtri((np.arange(size) + 0.5) / size)
    entropy = _entropy(np.r_[candidates @ points, normal[None]])
    best = entropy[:-1].round(9).argmin()
    return candidates[best] if entropy[-1] - entropy[best] > _clear_loss(size) else None


def _interesting_directions(points: Array, spread: Array, guesses: Array) -> Array:
    """The rows of `guesses`, and where FastICA's steps lead from them, scaled to unit variance."""
    root = np.linalg.cholesky(spread)
    white = np.linalg.solve(root, points - points.mean(axis=1, keepdims=True))
    flattest = np.linalg.eigh((white * (white**2).sum(axis=0)) @ white.T)[1].T[:2]
    starts = directions = _unit(np.r_[guesses @ root, flattest])
    for _ in range(_STEPS):
        squashed = np.tanh(directions @ white)
        slopes = (1 - squashed**2).mean(axis=1, keepdims=True)
        directions = _unit(squashed @ white.T / white.shape[1] - slopes * directions)
    return np.linalg.solve(root.T, np.r_[starts, directions].T).T


def clustered_gamma(evidence: Evidence, pooled: Mixture) -> Array | None:
    """A γ at which the estimates are clearly more clustered than at the one-subgroup fit's.

    A covariate that is constant within domains and differs between subgroups takes up their gap
    in that fit, and smears them.
    """
    if not 0 < len(pooled.gamma) < evidence.n_domains / 4:
        return None
    vague = np.einsum("iim->m", evidence.noise)
    informed = vague <= 4 * np.median(vague)
    between = evidence.between_design[..., informed]
    between = between - between.mean(axis=-1, keepdims=True)
    # Look along the coefficient that the covariates move most, as a rule the intercept.
    axis = np.linalg.eigh(la.summed_product(between, between))[1][:, -1]
    columns = np.tensordot(axis, between, 1)
    resid = axis @ evidence.theta[:, informed] - pooled.gamma @ columns
    unit, size = resid.std(), len(resid)
    if unit < 1e-9:
        return None

    def cost(steps: Array) -> Array:
        within = (pooled.gamma + steps) ** 2 @ evidence.between_information / pooled.scale
        return _entropy((resid - steps @ columns) / unit) + within / (2 * size)

    joint = np.r_[resid[None], columns]
    spread = np.cov(joint)
    spread += np.diag(1e-9 * np.diag(spread) + 1e-12 * np.trace(spread))
    found = _interesting_directions(joint, spread, np.eye(len(joint)))
    found = found[np.abs(found[:, 0]) * unit > 0.05]
    steps = -found[:, 1:] / found[:, :1]
    step = steps[cost(steps).argmin()]
    for reach in _REACHES:
        for move in np.diag(unit / np.sqrt(np.diag(spread)[1:])):
            steps = step + np.linspace(-reach, reach, 25)[:, None] * move
            step = steps[cost(steps).argmin()]
    gain = cost(0 * step[None]) - cost(step[None])
    return pooled.gamma + step if gain > _clear_loss(size) / 2 else None


def _lag(size: int) -> int:
    return max(int(np.sqrt(size) / 2), 1)


def _entropy(samples: Array) -> Array:
    """Vasicek's estimate for each row, up to a constant. The rows' spread is about 1."""
    ordered, lag = np.sort(samples, axis=1), _lag(samples.shape[1])
    return np.log(ordered[:, lag:] - ordered[:, :-lag] + 1e-3).mean(axis=1)


def _clear_loss(size: int) -> float:
    """More entropy than a Gaussian sample lacks through the estimate's bias and by chance."""
    return 0.5 / _lag(size) + 1.5 / float(np.sqrt(size))


def _unit(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
