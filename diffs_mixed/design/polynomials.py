"""R's poly(): polynomials that are orthonormal over the fitted rows.

Those up to degree d depend on the rows only through their moments up to 2d, which the Gaussian
quadrature rule of d + 1 nodes keeps. So the rule is the state, and rules of partitions merge.
"""

import numbers
from typing import Any

import numpy as np
import patsy

from diffs_mixed.base.typing import Array


def _recurrence(nodes: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Stieltjes' a and b, each (count,): b[k + 1] p[k + 1] = (x − a[k]) p[k] − b[k] p[k − 1]."""
    a, b = np.empty(count), np.empty(count)
    previous, unscaled = np.zeros(len(nodes)), np.ones(len(nodes))
    for k in range(count):
        b[k] = np.sqrt(weights @ unscaled**2)
        current = unscaled / b[k]
        a[k] = weights @ (nodes * current**2)
        previous, unscaled = current, (nodes - a[k]) * current - b[k] * previous
    return a, b


def quadrature(x: Array, weights: Array, degree: int) -> dict[str, Any]:
    """The rule for the values `x` (n,), which occur `weights` (n,) times, by Golub and Welsch."""
    nodes, positions = np.unique(x, return_inverse=True)
    weights = np.bincount(positions, weights)
    if len(nodes) > degree + 1:
        a, b = _recurrence(nodes, weights, degree + 1)
        nodes, vectors = np.linalg.eigh(np.diag(a) + np.diag(b[1:], -1))
        weights = (b[0] * vectors[0]) ** 2
    return {"nodes": nodes, "weights": weights, "degree": degree}


class Polynomial:
    """A stateful transform, by patsy's protocol."""

    nodes: Array
    weights: Array

    def memorize_chunk(self, x: Any, degree: int = 1, *, raw: bool = False) -> None:
        x = np.asarray(x, dtype=float)
        if x.ndim != 1 or not isinstance(degree, numbers.Real) or degree not in range(1, 100):
            raise ValueError("poly() takes one variable and a whole degree from 1 to 99")
        x = x[np.isfinite(x)]
        vars(self).update(quadrature(x, np.ones(len(x)), int(degree)))

    def memorize_finish(self) -> None:
        """The one chunk has said all."""

    def transform(self, x: Any, degree: int = 1, *, raw: bool = False) -> Array:
        x, degree = np.asarray(x, dtype=float), int(degree)
        if raw:
            return np.asarray(x[:, None] ** np.arange(1, degree + 1))
        if len(self.nodes) <= degree:
            raise ValueError(f"the degree must be below the {len(self.nodes)} distinct values")
        a, b = _recurrence(self.nodes, self.weights, degree + 1)
        columns = [np.zeros(len(x)), np.full(len(x), 1 / b[0])]
        for k in range(degree):
            columns.append(((x - a[k]) * columns[-1] - b[k] * columns[-2]) / b[k + 1])
        return np.array(columns[2:]).T


poly = patsy.stateful_transform(Polynomial)
