"""Rows that stay on Dask's workers. Each partition goes through the same door as a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.design.domains import locate
from diffs_mixed.design.encoder import Encoder
from diffs_mixed.design.evaluation import columns_of
from diffs_mixed.design.frames import named_series
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.rows.census import Census
from diffs_mixed.rows.crossproducts import allocate, check_summary_size
from diffs_mixed.rows.memory import MemoryRows, labelled_design, merge_triangles, varies_error
from diffs_mixed.rows.source import DomainDesign, Summaries
from diffs_mixed.rows.tasks import map_lazily, reduce_partitions, select

_CHANGED = (
    "The Dask frame's rows changed after the model first read them. Make the model again, "
    "from files that stay as they are."
)

Placed = tuple[Array, Summaries]  # some domains' positions among all, and their summaries
DomainRows = list[tuple[Array, Array, pd.Index]]


@dataclass(frozen=True, eq=False)
class _Reader:
    """What a worker needs to read a partition. An unusable partition gives None or nothing."""

    encoder: Encoder
    groups: Any
    weights: Any

    def rows(self, frame: pd.DataFrame) -> MemoryRows | None:
        table, values = self.encoder.admit(frame, self.groups, self.weights)
        if not table.tally.usable:
            return None
        return MemoryRows(table, values, self.encoder.coding, show_progress=False)

    def triangle(self, frame: pd.DataFrame) -> Array:
        rows = self.rows(frame)
        return (
            np.empty((0, len(self.encoder.coding.recipes)))
            if rows is None
            else rows.triangular_factor()
        )

    def summarise(
        self, domains: pd.Index, transform: Array, by_domain: bool, frame: pd.DataFrame
    ) -> Placed | None:
        rows = self.rows(frame)
        return (
            None if rows is None else (_place(rows, domains), rows.summarise(transform, by_domain))
        )

    def combine(
        self, domains: pd.Index, shared: Array, by_domain: Array, frame: pd.DataFrame
    ) -> pd.Series:
        rows = self.rows(frame)
        if rows is None:
            return pd.Series(index=frame.index[:0], dtype=float)
        return rows.combine(shared, by_domain[:, _place(rows, domains)])

    def domain_rows(self, domain: pd.Index, frame: pd.DataFrame) -> DomainRows:
        rows = self.rows(frame)
        position = -1 if rows is None else rows.domains.get_indexer(domain)[0]
        return [] if rows is None or position < 0 else [rows.domain_rows(position)]

    def domain_values(self, column: str, frame: pd.DataFrame) -> pd.Series | None:
        rows = self.rows(frame)
        return None if rows is None else rows.domain_values(column)


def _place(rows: MemoryRows, domains: pd.Index) -> Array:
    # An index builds its hash table on first use, which threads must not share.
    positions = domains.copy(deep=True).get_indexer(rows.domains)
    if (positions < 0).any():
        raise InputError(_CHANGED)
    return np.asarray(positions)


def _merge_summaries(parts: list[Placed | None]) -> Placed | None:
    """Over the domains that occur in the parts, so a partition's cost does not grow with M."""
    filled = [part for part in parts if part is not None]
    if not filled:
        return None
    positions = np.unique(np.concatenate([own for own, _ in filled]))
    first = filled[0][1]
    u, k, _ = first.local.shape
    local, rest = allocate(u, k, len(positions), first.rest is not None)
    counts = np.zeros(len(positions), np.int64)
    for own, summaries in filled:
        at = np.searchsorted(positions, own)
        counts[at] += summaries.counts
        local[:, :, at] += summaries.local
        if rest is not None:
            rest[:, :, at] += summaries.rest
    rest_total = np.sum([summaries.rest_total for _, summaries in filled], axis=0)
    log_weight_sum = sum(summaries.log_weight_sum for _, summaries in filled)
    return positions, Summaries(counts, local, rest_total, rest, log_weight_sum)


def _join(parts: list[DomainRows]) -> DomainRows:
    return [rows for part in parts for rows in part]


def _merge_values(parts: list[pd.Series | None]) -> pd.Series | None:
    filled = [part for part in parts if part is not None]
    if not filled:
        return None
    values = pd.concat(filled)
    firsts = values[~values.index.duplicated()]
    differs = firsts.reindex(values.index).to_numpy() != values.to_numpy()
    if differs.any():
        raise varies_error(values.name, values.index[differs].unique())
    return firsts


class DaskRows:
    """A `Rows` whose every method is one pass over the partitions."""

    index = None

    def __init__(
        self, data: Any, encoder: Encoder, groups: Any, weights: Any, census: Census
    ) -> None:
        self._data, self._reader = data, _Reader(encoder, groups, weights)
        self.layout = encoder.coding.layout
        self.domains = census.sorted_domains()
        self.nobs, self.dropped = census.tally.usable, census.dropped()
        self.notes: tuple[str, ...] = ()
        self._triangle: Array | None = None

    def _used(self, *also: str) -> Any:
        reader = self._reader
        columns = [*columns_of(reader.encoder.factors), *also]
        return select(self._data, columns, reader.groups, reader.weights)

    def _reduce(self, job: Callable[..., Any], merge: Callable[..., Any], *also: str) -> Any:
        return reduce_partitions(self._used(*also), job, merge, "Reading partitions")

    def triangular_factor(self) -> Array:
        """At most d rows with the weighted cross-product of all."""
        if self._triangle is None:
            self._triangle = self._reduce(self._reader.triangle, merge_triangles)
        return self._triangle

    def pilot_rows(self) -> Array:
        """No real rows, but a triangular matrix with the same mean cross-product."""
        triangle = self.triangular_factor()
        return triangle * np.sqrt(len(triangle) / self.nobs)

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        check_summary_size(len(self.layout.local), transform.shape[1], len(self.domains), by_domain)
        job = partial(self._reader.summarise, self.domains, transform, by_domain)
        merged = _merge_summaries([self._reduce(job, _merge_summaries)])  # sorts a lone partition
        if not merged or (len(merged[0]), merged[1].counts.sum()) != (len(self.domains), self.nobs):
            raise InputError(_CHANGED)
        return merged[1]

    def combine(self, shared: Array, by_domain: Array) -> Any:
        """A lazy Dask Series."""
        job = partial(self._reader.combine, self.domains, shared, by_domain)
        return map_lazily(self._used(), job, pd.Series(dtype=float))

    def domain_design(self, domain: Any) -> DomainDesign:
        """The one case in which rows come to the client: those that were asked for."""
        job = partial(self._reader.domain_rows, self.domains[[locate(self.domains, domain)]])
        parts = self._reduce(job, _join)
        if not parts:
            raise InputError(_CHANGED)
        designs, weights, indexes = zip(*parts, strict=True)
        index = indexes[0].append(list(indexes[1:]))
        return labelled_design(self.layout, np.vstack(designs), np.concatenate(weights), index)

    def encoded(self) -> NoReturn:
        raise InputTypeError(
            "The rows came from a Dask frame. Pass them to get_prediction() as a frame in memory."
        )

    def domain_values(self, column: str) -> pd.Series:
        named_series(self._data._meta, column, "The column")
        values = self._reduce(partial(self._reader.domain_values, column), _merge_values, column)
        return values.reindex(self.domains)
