"""Each domain's cross-products of many columns in a few rows, kept as those rows."""

from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array


@dataclass(frozen=True, eq=False)
class Factored:
    """Stands for the stack (k, k, M) of AᵀA, in the operations that need not form all of it.

    For the others, `np.asarray` does.
    """

    rows: Array  # (t, k, M) A

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[..., :], dtype)

    def __getitem__(self, at: tuple[EllipsisType, slice | Array]) -> Array:
        """Some domains' products."""
        return la.gram(self.rows[at])

    def __mul__(self, weights: Array) -> "Factored":
        return Factored(self.rows * np.sqrt(weights))

    def take(self, domains: Array, axis: int) -> "Factored":
        return Factored(self.rows.take(domains, axis))

    def sum(self, axis: int) -> Array:
        """Over the domains."""
        return np.sum([row @ row.T for row in self.rows], axis=0)


Products = Array | Factored


def times(products: Products, vector: Array, block: slice = slice(None)) -> Array:
    """(k, m) some domains' products times one vector (k,)."""
    if isinstance(products, Factored):
        rows = products.rows[..., block]
        return la.matvec(la.transpose(rows), vector @ rows)
    return vector @ products[..., block]


def congruence(matrix: Array, products: Products) -> Products:
    """As `linalg.congruence`."""
    if isinstance(products, Factored):
        return Factored(la.times(products.rows, matrix.T))
    return la.congruence(matrix, products)


def diagonal(products: Products) -> Array:
    """(k, M)"""
    if isinstance(products, Factored):
        return np.einsum("tkm,tkm->km", products.rows, products.rows)
    return la.diagonal(products)
