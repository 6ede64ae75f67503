"""Rows held in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._parallel import serial_blas, spans, thread_map
from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.design.coding import Coding
from diffs_mixed.design.domains import locate
from diffs_mixed.design.frames import aligned_series
from diffs_mixed.design.labels import factorize, occurring, recode
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.table import Table
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.crossproducts import arrange, chunk_rows, cross_products
from diffs_mixed.rows.snapshot import Snapshot
from diffs_mixed.rows.source import DomainDesign, Dropped, EncodedRows, Summaries

_PILOT_ROWS = 4096


def usable_domains(table: Table) -> tuple[Array, pd.Index]:
    """Each row's code, -1 if unusable, among the domains that kept a row."""
    assert table.domains is not None
    codes, labels = table.domains.codes, table.domains.labels
    if table.keep is None:
        return codes, labels
    codes = np.where(table.keep, codes, codes.dtype.type(-1))
    kept = occurring(codes, len(labels))
    return (codes, labels) if kept.all() else (recode(codes, np.cumsum(kept) - 1), labels[kept])


def labelled_design(layout: Layout, design: Array, weights: Array, index: pd.Index) -> DomainDesign:
    """Cut an (n, d) stacked design into its parts."""
    q, u = len(layout.heterogeneous), len(layout.local)
    return DomainDesign(
        y=pd.Series(design[:, -1], index, name=layout.response),
        X=pd.DataFrame(design[:, u:-1], index, list(layout.common)),
        Z=pd.DataFrame(design[:, :q], index, list(layout.heterogeneous)),
        R=pd.DataFrame(design[:, layout.random_positions], index, list(layout.random)),
        weights=pd.Series(weights, index, name="weights"),
    )


def merge_triangles(parts: list[Array]) -> Array:
    """A triangular matrix with the summed cross-product of the parts."""
    stacked = np.vstack(parts)
    return np.asarray(np.linalg.qr(stacked, "r")) if len(stacked) else stacked


def varies_error(column: str, domains: pd.Index) -> InputError:
    return InputError(
        f"{column!r} must have one value in each domain, but varies within "
        f"{quoted(domains[:3])}. Give a column that is constant within domains."
    )


class MemoryRows:
    """A `Rows` over the factors' values; the design is made a chunk at a time."""

    def __init__(
        self,
        table: Table,
        values: Mapping[str, Array],
        coding: Coding,
        notes: tuple[str, ...] = (),
        show_progress: bool = True,
    ) -> None:
        assert table.domains is not None
        self.layout, self.notes, self.nobs = coding.layout, notes, table.tally.usable
        self._coding, self._values = coding, dict(values)
        self._description = "Reading rows" if show_progress else None
        self._codes, self.domains = usable_domains(table)
        self._keep = table.keep
        self._arrangement = arrange(self._codes, len(self.domains))
        lost = len(table.domains.labels) - len(self.domains)
        self.dropped = Dropped(table.tally.missing_rows, table.tally.zero_weight_rows, lost)
        self._weights = None if table.weights is None else table.weights.values
        watched = dict(values)
        if self._weights is not None:
            watched[table.weights_name] = self._weights
        self._snapshot = Snapshot(table.frame, watched)

    @property
    def index(self) -> pd.Index:
        return self._snapshot.index

    def weighted_design(self, rows: Array | slice, count: int) -> Array:
        """(d, count) for positions in the table."""
        design = self._coding.build(self._values, rows, count)
        if self._weights is not None:
            design *= np.sqrt(self._weights[rows], dtype=float)
        return design

    def pilot_rows(self) -> Array:
        self._snapshot.verify()
        wanted = max(_PILOT_ROWS, 4 * len(self.layout.columns))
        rows = np.arange(min(wanted, self.nobs))
        if self.nobs > wanted:  # one from each stretch, at random so as to miss no season
            edges = np.arange(wanted + 1) * self.nobs // wanted
            rows = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        order = self._arrangement.order
        return self.weighted_design(rows if order is None else order[rows], len(rows)).T

    def triangular_factor(self) -> Array:
        """At most d rows with the weighted cross-product of all."""
        d = len(self.layout.columns)
        factor: Array = np.empty((0, d))
        with serial_blas():
            for span in spans(self.nobs, chunk_rows(d)):
                rows = self._arrangement.rows(span.start, span.stop)
                design = self.weighted_design(rows, span.stop - span.start).T
                factor = merge_triangles([factor, design])
        return factor

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        self._snapshot.verify()
        u = len(self.layout.local)
        products = cross_products(
            self.weighted_design, self._arrangement, transform, u, by_domain, self._description
        )
        log_weight_sum = 0.0
        if self._weights is not None:
            usable = self._weights if self._keep is None else self._weights[self._keep]
            log_weight_sum = float(np.log(usable, dtype=float).sum())
        return Summaries(self._arrangement.counts.copy(), *products, log_weight_sum)

    def combine(self, shared: Array, by_domain: Array) -> pd.Series:
        self._snapshot.verify()
        positions = None if self._keep is None else np.flatnonzero(self._keep)
        result = np.empty(self.nobs)

        def work(span: slice) -> None:
            rows = span if positions is None else positions[span]
            design = self._coding.build(self._values, rows, span.stop - span.start)
            own = by_domain[:, self._codes[rows]]
            result[span] = shared @ design + np.einsum("un,un->n", design[: len(own)], own)

        with serial_blas():
            list(thread_map(work, spans(self.nobs, chunk_rows(len(shared))), self._description))
        index = self.index.copy() if positions is None else self.index[positions]
        return pd.Series(result, index, copy=False)

    def encoded(self) -> EncodedRows:
        self._snapshot.verify()
        at, count = slice(None) if self._keep is None else np.flatnonzero(self._keep), self.nobs
        weights = np.ones(count) if self._weights is None else self._weights[at].astype(float)
        design = self._coding.build(self._values, at, count).T
        index, codes = self._snapshot.index[at], self._codes[at]
        return EncodedRows(index, np.ones(count, bool), design, weights, codes, self.domains)

    def domain_rows(self, position: int) -> tuple[Array, Array, pd.Index]:
        """One domain's (n, d) stacked design, weights and index."""
        counts = self._arrangement.counts
        start, count = int(counts[:position].sum()), int(counts[position])
        rows = self._arrangement.rows(start, start + count)
        weights = np.ones(count) if self._weights is None else self._weights[rows].astype(float)
        return self._coding.build(self._values, rows, count).T, weights, self._snapshot.index[rows]

    def domain_design(self, domain: Any) -> DomainDesign:
        self._snapshot.verify()
        return labelled_design(self.layout, *self.domain_rows(locate(self.domains, domain)))

    def domain_values(self, column: Any) -> pd.Series:
        if isinstance(column, pd.Series):
            series, column = aligned_series(column, self.index, "subgroups"), "subgroups"
        else:
            series = self._snapshot.column(column)
        rows, counts = self._arrangement.rows(0, self.nobs), self._arrangement.counts
        codes, labels = factorize(series, column)
        codes, starts = codes[rows], np.cumsum(counts) - counts
        low, high = np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
        if (low < 0).any():
            raise InputError(
                f"{column!r} has missing values in domain {quoted(self.domains[low < 0][:3])}. "
                "Fill them in, or remove those rows."
            )
        if (low != high).any():
            raise varies_error(column, self.domains[low != high])
        if isinstance(series.dtype, pd.CategoricalDtype):
            values = pd.Categorical.from_codes(low, dtype=series.dtype).remove_unused_categories()
            return pd.Series(values, self.domains, name=column)
        return pd.Series(labels[low], self.domains, name=column)
