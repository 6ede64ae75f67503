"""The `Rows` of a Dask frame."""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import sort_order
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.frames import named_series, names_in
from diffs_mixed.design.missing_codes import NaValues, Spread
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.rows.absent import AbsentRows
from diffs_mixed.rows.contents import Contents
from diffs_mixed.rows.crossproducts import check_summary_size
from diffs_mixed.rows.dask_frame import DaskFrame
from diffs_mixed.rows.memory import MemoryRows, locate, merge_triangles, varies_error
from diffs_mixed.rows.partition import Partition
from diffs_mixed.rows.serial import Decay, LastRows, Spacing
from diffs_mixed.rows.source import DomainDesign, Dropped, EncodedRows, Summaries

_CHANGED = (
    "The Dask frame's rows changed after the model first read them. Make the model again, "
    "from files that stay as they are."
)


class DaskRows:
    """A `Rows` whose methods ask the same of each partition's rows, in at most one pass."""

    index = None
    dropped = Dropped()
    notes: tuple[str, ...] = ()
    wild_response: str | None = None
    spans: Array | None = None
    lone: pd.DataFrame | None = None

    def __init__(self, data: DaskFrame, encoding: Encoding, contents: Contents) -> None:
        self._data, self._encoding = data, encoding
        self.layout, self.nobs = encoding.layout, contents.counts.usable
        found, order = contents.domains, contents.order
        ranks = sort_order(found) if order is None else order.get_indexer(found).argsort()
        self.domains = found[ranks]
        self.coded_responses: Mapping[str, Spread] = {}
        self._triangle: Array | None = None
        self._views: tuple[Callable[[MemoryRows], MemoryRows], ...] = ()

    def __copy__(self) -> "DaskRows":
        rows = object.__new__(DaskRows)
        vars(rows).update(vars(self))
        return rows

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._data.holds_unused_columns(self._encoding.factors):
            return super().__reduce_ex__(protocol)
        why = "a pickle leaves out if their Dask frame holds unused columns in memory"
        return copy.copy, (AbsentRows.of(self, why),)

    @property
    def column_names(self) -> list[Any]:
        return names_in(self._data.frame)

    def _reduce(self, ask: Callable[[MemoryRows], Any], merge: Any, *also: str) -> Any:
        job = partial(_ask_rows, self._encoding, partial(_ask_view, self._views, ask))
        merged = self._data.reduce(self._encoding.factors, job, merge, "Reading partitions", *also)
        if merged is None:
            raise InputError(_CHANGED)
        return merged

    def triangular_factor(self) -> Array:
        """At most d rows with the weighted cross-product of all."""
        if self._triangle is None:
            self._triangle = self._reduce(MemoryRows.triangular_factor, merge_triangles)
        return self._triangle

    def pilot_rows(self) -> Array:
        """Of the first partition alone, which saves a pass."""
        return self._ask_first(MemoryRows.pilot_rows)

    def _ask_first(self, ask: Callable[[MemoryRows], Any]) -> Any:
        job = partial(_ask_rows, self._encoding, partial(_ask_view, self._views, ask))
        if (answer := self._data.first_partition(self._encoding.factors, job)) is None:
            raise InputError(_CHANGED)
        return answer

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        check_summary_size(len(self.layout.local), transform.shape[1], len(self.domains), by_domain)
        ask = partial(MemoryRows.summarise, transform=transform, by_domain=by_domain)
        total = self._reduce(ask, operator.add)
        if (len(total.domains), total.counts.sum()) != (len(self.domains), self.nobs):
            raise InputError(_CHANGED)
        return total.in_order(_positions(self.domains, total.domains))

    def reweighted(self, weights: Array) -> NoReturn:
        self.encoded()

    def encoded_by(self, encoding: Encoding) -> "DaskRows":
        rows = copy.copy(self)
        rows._encoding, rows.layout, rows._triangle = encoding, encoding.layout, None
        return rows

    def _in_whole_domains(self, *views: Callable[[MemoryRows], MemoryRows]) -> "DaskRows":
        rows = copy.copy(self)
        rows._data, rows._views = self._data.in_whole_domains(), self._views + views
        return rows

    def decorrelated(self, decay: Decay) -> "DaskRows":
        return self._in_whole_domains(partial(MemoryRows.decorrelated, decay=decay))

    def among(self, marked: Array) -> "DaskRows":
        rows = copy.copy(self)
        rows.domains, rows._triangle = self.domains[marked], None
        rows._views += (partial(_among, rows.domains),)
        rows.nobs = rows._reduce(_size, _add_sizes)[0]
        return rows

    def during(self, first: float, last: float) -> "DaskRows":
        rows = self._in_whole_domains(partial(MemoryRows.during, first=first, last=last))
        rows.nobs, found = rows._reduce(_size, _add_sizes)
        rows.domains = self.domains[np.sort(_positions(found, self.domains))]
        return rows

    def sample(self, n_rows: int) -> EncodedRows:
        return self._ask_first(partial(MemoryRows.sample, n_rows=n_rows))

    def times(self) -> Array:
        return self._reduce(MemoryRows.times, np.union1d)

    def spacing(self) -> Spacing:
        return self._in_whole_domains()._reduce(MemoryRows.spacing, operator.add)

    def last_rows(self) -> LastRows:
        table = self._in_whole_domains()._reduce(_last_rows, _merge_values)
        return LastRows.from_frame(table.reindex(self.domains))

    def membership_columns(self) -> pd.DataFrame:
        return self._reduce(MemoryRows.membership_columns, _merge_values).reindex(self.domains)

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> Any:
        """A lazy Dask Series."""
        job = partial(
            _combine, self._encoding, self._views, self.domains, shared, by_domain, add_offset
        )
        return self._data.map(self._encoding.factors, job, pd.Series(dtype=float))

    def domain_design(self, domain: Any) -> DomainDesign:
        """The rows that were asked for come to the client."""
        ask = partial(_design_if_present, self.domains[[locate(self.domains, domain)]])
        return self._reduce(ask, _join_designs)

    def encoded(self) -> NoReturn:
        raise InputTypeError(
            "The rows came from a Dask frame. Pass them to get_prediction() as a frame in memory."
        )

    def columns(self, names: list[Any]) -> NoReturn:
        raise InputTypeError("The rows came from a Dask frame. Pass some in memory as data=.")

    def domain_values(self, column: str, gaps: NaValues | None = None) -> pd.Series:
        named_series(self._data.frame, column, "The column")
        ask = partial(MemoryRows.domain_values, column=column, gaps=gaps)
        values = self._reduce(ask, _merge_values, column)
        return values.iloc[np.argsort(_positions(values.index, self.domains))]


def _ask_rows(encoding: Encoding, ask: Callable[[MemoryRows], Any], part: Partition) -> Any:
    """None if the partition has no usable row."""
    return ask(part.rows(encoding)) if part.evaluate(encoding.factors, encoding.scope) else None


def _ask_view(
    views: Sequence[Callable[[MemoryRows], MemoryRows]],
    ask: Callable[[MemoryRows], Any],
    rows: MemoryRows,
) -> Any:
    for view in views:
        if not (rows := view(rows)).nobs:
            return None
    return ask(rows)


def _among(domains: pd.Index, rows: MemoryRows) -> MemoryRows:
    return rows.among(rows.domains.isin(domains))


def _size(rows: MemoryRows) -> tuple[int, pd.Index]:
    return rows.nobs, rows.domains


def _add_sizes(first: tuple[int, pd.Index], second: tuple[int, pd.Index]) -> tuple[int, pd.Index]:
    return first[0] + second[0], first[1].append(second[1])


def _last_rows(rows: MemoryRows) -> pd.DataFrame:
    return rows.last_rows().to_frame(rows.domains)


def _positions(wanted: pd.Index, among: pd.Index) -> Array:
    # An index builds its hash table on first use, which threads must not share.
    positions = among.copy(deep=True).get_indexer(wanted)
    if (positions < 0).any():
        raise InputError(_CHANGED)
    return np.asarray(positions)


def _combine(
    encoding: Encoding,
    views: Sequence[Callable[[MemoryRows], MemoryRows]],
    domains: pd.Index,
    shared: Array,
    by_domain: Array,
    add_offset: bool,
    part: Partition,
) -> pd.Series:
    def ask(rows: MemoryRows) -> pd.Series:
        return rows.combine(shared, by_domain[:, _positions(rows.domains, domains)], add_offset)

    values = _ask_rows(encoding, partial(_ask_view, views, ask), part)
    return pd.Series(index=part.frame.index[:0], dtype=float) if values is None else values


def _design_if_present(domain: pd.Index, rows: MemoryRows) -> DomainDesign | None:
    position = rows.domains.get_indexer(domain)[0]
    return None if position < 0 else rows.domain_design(rows.domains[position])


def _join_designs(first: DomainDesign, second: DomainDesign) -> DomainDesign:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return DomainDesign(*map(pd.concat, pairs))


def _merge_values(first: Any, second: Any) -> Any:
    """Two Series, or two frames, by domain. A domain that both have must agree."""
    values = pd.concat([first, second])
    firsts = values[~values.index.duplicated()]
    table = pd.DataFrame(values)
    differs = pd.DataFrame(firsts).reindex(values.index).to_numpy() != table.to_numpy()
    for j in np.flatnonzero(differs.any(axis=0)):
        raise varies_error(table.columns[j], values.index[differs[:, j]].unique())
    return firsts
