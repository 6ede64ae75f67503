"""Each domain's least-squares fit of some of its rows, with an error for every row."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import Layout
from diffs_mixed.rows.crossproducts import chunk_rows


class Earlier(NamedTuple):
    """What is left of m domains' earlier rows, in the columns of `SortedRows`."""

    products: Array  # (u, u + p + 1, m) the local columns against all
    rss: Array  # (m,)
    df: Array  # (m,)

    def at(self, positions: Array | slice) -> "Earlier":
        return Earlier(*(part[..., positions] for part in self))


@dataclass(frozen=True)
class SortedRows:
    """The n rows, times the roots of their weights, domain by domain."""

    local: Array  # (u, n)
    common: Array  # (p, n)
    response: Array  # (n,)
    recorded: Array  # (n,) the response without the weights
    counts: Array  # (M,)
    earlier: Earlier | None = None

    @classmethod
    def of(
        cls, codes: Array, weights: Array, design: Array, layout: Layout, transform: Array
    ) -> tuple["SortedRows", Array]:
        """From the rows' domains, weights and design (d, n). Also their order (n,)."""
        order, u = np.argsort(codes, kind="stable"), len(layout.local)
        roots, origin, design = np.sqrt(weights[order]), layout.origin, la.take(design, order)
        recorded = design[-1].copy()
        if origin is not None:
            design -= np.array(origin)[:, None]
        design *= roots
        columns, counts = transform.T @ design[:-1], np.bincount(codes.astype(np.intp))
        local = columns[:u] if origin is None else np.vstack([roots, columns[:u]])
        return cls(local, columns[u:], design[-1], recorded, counts[counts > 0]), order

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def blocks(self) -> list[tuple[slice, "SortedRows"]]:
        """Cache-sized runs of whole domains, each with the span of its rows."""
        edges = np.append(self.starts, len(self.response))
        size = chunk_rows(len(self.local) + len(self.common))
        cuts = np.unique([*edges.searchsorted(np.arange(0, edges[-1], size)), len(self.counts)])
        blocks = []
        for first, last in pairwise(cuts):
            span = slice(edges[first], edges[last])
            columns = self.local[:, span], self.common[:, span], self.response[span]
            earlier = self.earlier and self.earlier.at(slice(first, last))
            block = SortedRows(*columns, self.recorded[span], self.counts[first:last], earlier)
            blocks.append((span, block))
        return blocks

    def by_domain(self, values: Array, operation: np.ufunc = np.add) -> Array:
        return operation.reduceat(values, self.starts, axis=-1)

    def by_row(self, values: Array) -> Array:
        return np.repeat(values, self.counts, axis=-1)


class OwnErrors(NamedTuple):
    """For m domains of n rows."""

    deviations: Array  # (u, m) of the local coefficients from their centre
    errors: Array  # (n,) of prediction from the other rows, scaled to the variance of a residual
    telling: Array  # (n,) whether a row shows σ: it is kept, and not bound to be fitted exactly
    df: Array  # (m,)
    rss: Array  # (m,)


class OwnFits:
    """Of the `kept` rows (n,), under a prior with this `centre` and `precision` times σ², (u,)."""

    def __init__(self, rows: SortedRows, kept: Array, precision: Array, centre: Array) -> None:
        self._rows, self._kept, self._centre = rows, kept, centre
        self._response = rows.response - centre @ rows.local
        information = np.array([rows.by_domain(z * rows.local) for z in rows.local * kept])
        if rows.earlier is not None:
            information += rows.earlier.products[:, : len(centre)]
        pivots = la.diagonal(information)
        pivots += np.maximum(precision[:, None], 1e-10 * pivots.sum(axis=0))
        self._inverse = la.invert(information)[0]

    def _fit(self, values: Array, earlier: Array | float = 0.0) -> tuple[Array, Array]:
        """The coefficients (u, m) and the residuals (n,)."""
        rows = self._rows
        products = rows.by_domain(rows.local * (values * self._kept)) + earlier
        coefficients = la.matvec(self._inverse, products)
        return coefficients, values - la.dot(rows.local, rows.by_row(coefficients))

    def _flat(self) -> Array:
        """(m,) whether a domain has several rows, and those kept all have the same response."""
        rows = self._rows
        recorded = np.where(self._kept, rows.recorded, np.nan)
        alike = rows.by_domain(recorded, np.fmin) == rows.by_domain(recorded, np.fmax)
        return alike & (rows.counts > 1)

    def within_products(self) -> Array:
        """(p, p + 1) the normal equations of β, once the local coefficients are eliminated."""
        rows = self._rows
        within = np.array([self._fit(column)[1] for column in rows.common]) * self._kept
        return np.column_stack([la.inner(within, rows.common), within @ self._response])

    def at(self, beta: Array) -> OwnErrors:
        rows, kept = self._rows, self._kept
        old, contrast = rows.earlier, np.r_[-self._centre, -beta, 1.0]
        products = 0.0 if old is None else contrast @ old.products
        deviations, resid = self._fit(self._response - beta @ rows.common, products)
        leverage = sum(
            column * la.dot(rows.by_row(row), rows.local)
            for column, row in zip(rows.local, self._inverse, strict=True)
        )
        return OwnErrors(
            deviations,
            errors=resid / np.sqrt(np.where(kept, 1 - leverage, 1 + leverage).clip(1e-12)),
            telling=kept & (leverage < 1 - 1e-6) & ~rows.by_row(self._flat()),
            df=rows.by_domain(kept * (1 - leverage)) + (0 if old is None else old.df),
            rss=rows.by_domain(kept * resid**2) + (0 if old is None else old.rss),
        )
