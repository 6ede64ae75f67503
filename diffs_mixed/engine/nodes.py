"""Rules for the mean of a function of r standard normal variables, from rough to fine.

Each is exact for polynomials of degree five, which the information in a variance needs.
"""

from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import roots_genlaguerre, roots_hermitenorm

from diffs_mixed.base.typing import Array

_MOST_NODES = 2200  # before a grid loses its corners
_MOST_ON_A_GRID = 3  # variables
_ORDERS = (3, 5, 7, 9, 13, 19, 27, 39, 57, 85, 125)  # of Gauss and Hermite's rule
_SHELLS = ((2, 1), (3, 2), (3, 5), (4, 10), (5, 18))  # radii, and turns of the sphere at each


class Rule(NamedTuple):
    nodes: Array  # (Q, r)
    log_weights: Array  # (Q,)


def finest_level(r: int) -> int:
    sizes = [order**r for order in _ORDERS]
    if r > _MOST_ON_A_GRID:
        sizes = [radii * turns * (2**r + 2 * r) for radii, turns in _SHELLS]
    return sum(size <= _MOST_NODES for size in sizes[1:]) if r else 0


@cache
def rule(r: int, level: int) -> Rule:
    if r > _MOST_ON_A_GRID:
        return _shells(r, *_SHELLS[level])
    points, weights = roots_hermitenorm(_ORDERS[level])
    logs = reduce(np.add.outer, [np.log(weights / weights.sum())] * r, np.zeros(1)).ravel()
    nodes = points[np.indices((len(points),) * r).reshape(r, len(logs))].T
    # The corners lie further out than the rule reaches along any axis, and weigh nothing.
    kept = logs >= min(np.log(weights[0] / weights.sum()) + logs.max(), np.log(1e-9))
    return Rule(nodes[kept], logs[kept])


def _shells(r: int, n_radii: int, n_turns: int) -> Rule:
    """Gauss and Laguerre's radii, each with the axes and a cube's corners in several attitudes."""
    corners = np.array([*product((-1, 1), repeat=r)]) / np.sqrt(r)
    sphere = np.vstack([np.eye(r), -np.eye(r), corners])
    on_sphere = np.r_[np.full(2 * r, 1 / r), np.full(2**r, r / 2**r)] / (r + 2)
    half_squares, weights = roots_genlaguerre(n_radii, r / 2 - 1)
    turns = np.linalg.qr(np.random.default_rng(0).standard_normal((n_radii, n_turns, r, r)))[0]
    nodes = np.sqrt(2 * half_squares)[:, None, None, None] * (sphere @ turns)
    weights = np.outer(np.repeat(weights / weights.sum() / n_turns, n_turns), on_sphere)
    return Rule(nodes.reshape(-1, r), np.log(weights).ravel())
