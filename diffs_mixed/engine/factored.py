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


def part(products: Products, domains: slice | Array) -> Products:
    if isinstance(products, Factored):
        return Factored(products.rows[..., domains])
    return products[..., domains] if isinstance(domains, slice) else la.take(products, domains)


def rows_of(products: Products, most_rank: int) -> Array:
    """(t, k, M) that have these products, with t at most `most_rank`."""
    if isinstance(products, Factored):
        return products.rows[:most_rank]  # the pivots have left the zeros last
    return la.pivoted_rows(products, most_rank)


def times(products: Products, vector: Array) -> Array:
    """(k, M) each domain's products times one vector (k,)."""
    if isinstance(products, Factored):
        return la.matvec(la.transpose(products.rows), vector @ products.rows)
    return vector @ products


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
