"""Minimise a quadratic loss plus a penalty on ‖θ_i − θ_j‖ for every two domains.

Each step minimises a quadratic that lies above the objective, so there is no step size to choose.
Its matrix is a graph Laplacian plus a diagonal, the same for each of the q coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import gls
from diffs_mixed.engine.reduced import Reduced

# The derivative of a concave penalty, from the distances and λ.
Slope = Callable[[Array, float], Array | float]

MOST_STEPS = 2_000


@dataclass(frozen=True)
class Loss:
    """Half the weighted sum of squares over σ², in θ (M, q), with β profiled out.

    θ is in coordinates in which the domains' mean precision is I, so distances are in standard
    deviations of a typical domain's own estimate, whatever the columns' units.
    """

    precision: Array  # (M, q, q) ZᵀWZ
    cross: Array  # (M, q, p + 1) ZᵀW[X y]
    beta_pooled: Array  # (p,) β at θ = 0
    beta_inverse: Array  # (p, p) of XᵀWX
    to_working: Array  # (q, q)

    @classmethod
    def of(cls, data: Reduced, factor: Array, scale: float) -> "Loss":
        """`factor` (u, c) is a root of the local coefficients' covariance over σ²."""
        q = data.q
        products, rest, _ = gls.weighted_products(data, factor, slice(None))
        products, rest = la.domains_first(products[:q]) / scale, (rest + data.within) / scale
        to_working = np.linalg.inv(np.linalg.cholesky(products[:, :, :q].mean(axis=0))).T
        products = to_working.T @ products
        inverse = np.linalg.inv(rest[:-1, :-1])
        precision, cross = products[:, :, :q] @ to_working, products[:, :, data.u :].copy()
        return cls(precision, cross, inverse @ rest[:-1, -1], inverse, to_working)

    @cached_property
    def curvature(self) -> Array:
        """(M,) bounds on each domain's precision; positive even if its Z is all zero."""
        return np.linalg.eigvalsh(self.precision)[:, -1].clip(1e-6)

    def beta(self, theta: Array) -> Array:
        explained = theta.ravel() @ self.cross.reshape(theta.size, -1)
        return self.beta_pooled - self.beta_inverse @ explained[:-1]

    def gradient(self, theta: Array) -> Array:
        moments = self.cross.reshape(theta.size, -1) @ np.r_[-self.beta(theta), 1.0]
        return (self.precision @ theta[..., None])[..., 0] - moments.reshape(theta.shape)


@dataclass(frozen=True)
class PathPoint:
    strength: float  # λ
    theta: Array  # (M, q)
    labels: Array  # (M,)
    n_steps: int
    converged: bool

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1


def solve(loss: Loss, slope: Slope, strength: float, start: Array, resolution: float) -> PathPoint:
    """Descend from `start`. Domains within `resolution` of each other are fused.

    Below that distance the penalty is rounded off to a parabola, which keeps the weights finite.
    """
    theta, point, streak, n_steps, converged = start, start, 0, 0, False
    while not converged and n_steps < MOST_STEPS:
        distances = np.maximum(pdist(point), resolution)
        matrix = squareform(-slope(distances, strength) / distances)
        np.fill_diagonal(matrix, -matrix.sum(axis=1))
        gradient = loss.gradient(point) + matrix @ point
        converged = bool(np.square(gradient).sum(axis=1).max() <= (10 * resolution) ** 2)
        matrix.flat[:: len(matrix) + 1] += loss.curvature
        factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        stepped = point - cho_solve(factor, gradient, check_finite=False)
        # Nesterov's momentum, dropped whenever it points uphill.
        streak = streak + 1 if np.vdot(gradient, stepped - theta) < 0 else 0
        theta, point = stepped, stepped + streak / (streak + 3) * (stepped - theta)
        n_steps += 1
    labels = connected_components(squareform(pdist(theta) <= resolution), directed=False)[1]
    return PathPoint(strength, theta, labels.astype(np.int64), n_steps, converged)
