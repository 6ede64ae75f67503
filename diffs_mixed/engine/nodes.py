"""Rules for the mean of a function of r standard normal variables, from rough to fine."""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, roots_hermitenorm
from scipy.stats import qmc

from diffs_mixed.base.typing import Array

_ORDERS = (3, 5, 7, 9, 13, 19, 27, 39, 57, 85, 125)  # of Gauss and Hermite's rule
_MOST_NODES = 2200  # before a grid loses its corners
_MOST_ON_A_GRID = 3  # variables
_QUASI_RANDOM = (64, 128, 256, 512, 1024, 2048)  # nodes


class Rule(NamedTuple):
    nodes: Array  # (Q, r)
    log_weights: Array  # (Q,)


def finest_level(r: int) -> int:
    if r > _MOST_ON_A_GRID:
        return len(_QUASI_RANDOM) - 1
    return sum(order**r <= _MOST_NODES for order in _ORDERS) - 1 if r else 0


@cache
def rule(r: int, level: int) -> Rule:
    if r > _MOST_ON_A_GRID:
        return _quasi_random(r, _QUASI_RANDOM[level])
    points, weights = roots_hermitenorm(_ORDERS[level])
    logs = reduce(np.add.outer, [np.log(weights / weights.sum())] * r, np.zeros(1)).ravel()
    nodes = points[np.indices((len(points),) * r).reshape(r, len(logs))].T
    # The corners lie further out than the rule reaches along any axis, and weigh nothing.
    kept = logs >= min(np.log(weights[0] / weights.sum()) + logs.max(), np.log(1e-9))
    return Rule(nodes[kept], logs[kept])


def _quasi_random(r: int, size: int) -> Rule:
    """Sobol's points and their mirror images, made exact for quadratics."""
    half = ndtri(qmc.Sobol(r, seed=0).random(size // 2))
    nodes = np.vstack([half, -half])
    nodes = np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / size), nodes.T).T
    return Rule(nodes, np.full(size, -np.log(size)))
