"""The `Rows` of a Dask frame."""

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import positions_in, sort_order
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.frames import named_series, names_in
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.design.terms import ResponseLags, response_lags
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.rows.contents import Contents
from diffs_mixed.rows.crossproducts import check_summary_size
from diffs_mixed.rows.dask_frame import DaskFrame
from diffs_mixed.rows.memory import MemoryRows, locate, merge_triangles, varies_error
from diffs_mixed.rows.partition import Partition
from diffs_mixed.rows.serial import Decay, LastRows, Spacing
from diffs_mixed.rows.source import DomainDesign, EncodedRows, Rows, Summaries

_CHANGED = (
    "The Dask frame's rows changed after the model first read them. Make the model again, "
    "from files that stay as they are."
)

Ask = Callable[[MemoryRows], Any]
View = Callable[[MemoryRows], MemoryRows]


class DaskRows(Rows):
    """Each method asks the same of each partition's rows, in at most one pass.

    Views and lazy results stay with a fit, so they hold no lambda, which would not pickle.
    """

    readable = True
    _wanted: tuple[Array, int] | None = None  # by `sampling`
    _excerpt: pd.DataFrame | None = None

    def __init__(self, data: DaskFrame, encoding: Encoding, contents: Contents) -> None:
        found, order = contents.domains, contents.order
        ranks = sort_order(found) if order is None else order.get_indexer(found).argsort()
        super().__init__(encoding.layout, found[ranks], contents.counts.usable)
        self._data, self._encoding = data, encoding
        self._views: tuple[View, ...] = ()
        self._triangles: dict[Any, Array] = {}  # each costs a pass

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._data.holds_unused_columns(self._encoding.factors):
            return super().__reduce_ex__(protocol)
        why = "a pickle leaves out if their Dask frame holds unused columns in memory"
        return copy.copy, (self.absent(why),)

    @property
    def response_lags(self) -> ResponseLags:
        return response_lags(self._encoding)

    @property
    def column_names(self) -> list[Any]:
        return names_in(self._data.frame)

    def _ask(self, ask: Ask, merge: Callable[[Any, Any], Any] | None = None, *also: str) -> Any:
        """The answers of all partitions, merged. Without `merge`, only the first one's."""
        factors, job = self._encoding.factors, partial(_answer, self._encoding, self._views, ask)
        if merge is None:
            answer = self._data.first_partition(factors, job)
        else:
            answer = self._data.reduce(factors, job, merge, "Reading partitions", *also)
        if answer is None:
            raise InputError(_CHANGED)
        return answer

    def _viewed(self, view: View) -> "DaskRows":
        return self._with(_views=(*self._views, view))

    def _in_whole_domains(self) -> "DaskRows":
        return self._with(_data=self._data.in_whole_domains())

    def _narrowed(self, view: View) -> "DaskRows":
        """Under a view that leaves rows out, so that the rest must be counted."""
        rows = self._viewed(view)
        rows.nobs, found = rows._ask(
            lambda part: (part.nobs, part.domains), lambda a, b: (a[0] + b[0], a[1].append(b[1]))
        )
        rows.domains = self.domains[np.unique(_positions(found, self.domains))]
        return rows

    def triangular_factor(self) -> Array:
        if (key := (self.layout, self._views)) not in self._triangles:
            self._triangles[key] = self._ask(MemoryRows.triangular_factor, merge_triangles)
        return self._triangles[key]

    def pilot_rows(self) -> Array:
        """Of the first partition alone, which saves a pass."""
        return self._ask(MemoryRows.pilot_rows)

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        check_summary_size(len(self.layout.local), transform.shape[1], len(self.domains), by_domain)
        chosen, most = self._wanted or ([], 0)
        excerpt = partial(_excerpt, self.domains[chosen], most)
        total, self._excerpt = self._ask(
            lambda part: (part.summarise(transform, by_domain), excerpt(part)),
            lambda a, b: (a[0] + b[0], pd.concat([a[1], b[1]]).groupby(level=0).head(most)),
        )
        if (len(total.domains), total.counts.sum()) != (len(self.domains), self.nobs):
            raise InputError(_CHANGED)
        return total.in_order(_positions(self.domains, total.domains))

    def gather(self, shares: pd.Series) -> Array:
        return self._ask(lambda part: part.gather(shares), lambda a, b: np.hstack([a, b]))

    def peaks(self, shared: Array, own: Array) -> Array:
        def ask(part: MemoryRows) -> Array:
            at, peaks = _positions(part.domains, self.domains), np.zeros(len(self.domains))
            peaks[at] = part.peaks(shared, own[:, at])
            return peaks

        return self._ask(ask, np.maximum)

    def summed(self, ask: Ask) -> Any:
        return self._ask(ask, operator.add)

    def ask_by_domain(self, ask: Ask) -> Any:
        return self._in_whole_domains()._ask(ask, operator.add)

    def changed_by_domain(self, change: View) -> "DaskRows":
        return self._in_whole_domains()._viewed(change)

    def holds(self, column: Any, values: Any) -> bool:
        return self._ask(lambda part: part.holds(column, values), operator.or_)

    def decorrelated(self, decay: Decay) -> "DaskRows":
        return self.changed_by_domain(partial(MemoryRows.decorrelated, decay=decay))

    def among(self, domains: pd.Index) -> "DaskRows":
        return self._narrowed(partial(MemoryRows.among, domains=domains))

    def during(self, first: float, last: float) -> "DaskRows":
        view = partial(MemoryRows.during, first=first, last=last)
        return self._in_whole_domains()._narrowed(view)

    def continuing(self, last: pd.Series) -> "DaskRows":
        return self._in_whole_domains()._narrowed(partial(MemoryRows.continuing, last=last))

    def sample(self, n_rows: int) -> EncodedRows:
        """Of the first partition, which may hold little of each domain, unless `sampling`."""
        if self._excerpt is None or self._excerpt.empty:
            return self._ask(lambda part: part.sample(n_rows))
        table = self._excerpt.sort_index(kind="stable")
        values, codes = table.to_numpy(), table.index.to_numpy()
        rows = EncodedRows(table.index, codes >= 0, values[:, 2:], values[:, 0], codes, None)
        return replace(rows, times=values[:, 1])

    def sampling(self, n_rows: int) -> "DaskRows":
        return self._with(_wanted=self._sampled(n_rows))

    def times(self) -> Array:
        return self._ask(MemoryRows.times, np.union1d)

    def spacing(self) -> Spacing:
        return self.ask_by_domain(MemoryRows.spacing)

    def last_rows(self) -> LastRows:
        values = self._by_domain(_last_rows)
        return LastRows(values[0], values[1], values[2:])

    def earliest_rows(self) -> Array:
        return self._by_domain(MemoryRows.earliest_rows)

    def _by_domain(self, ask: Callable[[MemoryRows], Array]) -> Array:
        """(k, M) from answers (k, m) for sets of whole domains."""
        table = self._in_whole_domains()._ask(
            lambda part: pd.DataFrame(ask(part).T, part.domains), merge_values
        )
        return table.reindex(self.domains).to_numpy().T

    def membership_columns(self) -> pd.DataFrame:
        if self._encoding.tries_membership:
            sums = self._ask(_membership_sums, partial(pd.DataFrame.add, fill_value=0))
            return sums.div(sums.pop(0), axis=0)[[*self.layout.membership]].reindex(self.domains)
        return self._ask(MemoryRows.membership_columns, merge_values).reindex(self.domains)

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> Any:
        """A lazy Dask Series."""
        ask = partial(_combine, self.domains, shared, by_domain, add_offset)
        job = partial(_answer, self._encoding, self._views, ask)
        return self._data.map(self._encoding.factors, job, pd.Series(dtype=float))

    def mapped(self, function: Callable[[EncodedRows], Any], meta: Any) -> Any:
        job = partial(_answer, self._encoding, self._views, partial(_on_encoded, function))
        return self._data.map(self._encoding.factors, job, meta)

    def domain_design(self, domain: Any) -> DomainDesign:
        """The rows that were asked for come to the client."""
        wanted = self.domains[[locate(self.domains, domain)]]
        rows = self._viewed(partial(MemoryRows.among, domains=wanted))
        return rows._ask(lambda part: part.domain_design(part.domains[0]), _join_designs)

    def encoded(self) -> NoReturn:
        raise InputTypeError(
            "The rows came from a Dask frame. Pass them to get_prediction() as a frame in memory."
        )

    def columns(self, names: list[Any]) -> NoReturn:
        raise InputTypeError("The rows came from a Dask frame. Pass some in memory as data=.")

    def domain_values(self, column: str, gaps: NaValues | None = None) -> pd.Series:
        dtype = named_series(self._data.frame, column, "The column").dtype
        values = self._ask(lambda part: part.domain_values(column, gaps), merge_values, column)
        if gaps is not None and isinstance(dtype, pd.CategoricalDtype):
            # Partitions that use different categories are merged as plain values.
            is_known = values.isin(dtype.categories).all()
            values = values.astype(object).astype(dtype if is_known else "category")
            values = values.cat.remove_unused_categories()
        return values.iloc[np.argsort(_positions(values.index, self.domains))]


def _answer(encoding: Encoding, views: Sequence[View], ask: Ask, part: Partition) -> Any:
    """None if the partition has no usable row in view."""
    if not part.evaluate(encoding.factors, encoding.scope):
        return None
    rows = part.rows(encoding)
    for view in views:
        if not (rows := view(rows)).nobs:
            return None
    return ask(rows)


def _on_encoded(function: Callable[[EncodedRows], Any], rows: MemoryRows) -> Any:
    return function(rows.encoded())


def _last_rows(rows: MemoryRows) -> Array:
    last = rows.last_rows()
    return np.vstack([last.times, last.weights, last.design])


def _excerpt(domains: pd.Index, most: int, part: MemoryRows) -> pd.DataFrame:
    """The weight, time and design of the first rows of these `domains`, by position in them."""
    places = positions_in(domains, part.domains)
    if (places < 0).all():
        return pd.DataFrame(np.empty((0, 2 + len(part.layout.columns))))
    rows = part.first_rows(np.flatnonzero(places >= 0), most)
    times = 0 * rows.weights if rows.times is None else rows.times
    return pd.DataFrame(np.c_[rows.weights, times, rows.design], places[rows.domain_codes])


def _membership_sums(rows: MemoryRows) -> pd.DataFrame:
    """By domain, with the count of rows as column 0."""
    means = rows.membership_columns()
    means[0] = 1.0
    return means.mul(np.bincount(rows.domain_codes[rows.domain_codes >= 0]), axis=0)


def _positions(wanted: pd.Index, among: pd.Index) -> Array:
    positions = positions_in(among, wanted)
    if (positions < 0).any():
        raise InputError(_CHANGED)
    return positions


def _combine(
    domains: pd.Index, shared: Array, by_domain: Array, add_offset: bool, rows: MemoryRows
) -> pd.Series:
    return rows.combine(shared, by_domain[:, _positions(rows.domains, domains)], add_offset)


def _join_designs(first: DomainDesign, second: DomainDesign) -> DomainDesign:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return DomainDesign(*map(pd.concat, pairs))


def merge_values(first: Any, second: Any) -> Any:
    """Two Series, or two frames, by domain. A domain that both have must agree."""
    values = pd.concat([first, second])
    firsts = values[~values.index.duplicated()]
    table = pd.DataFrame(values)
    differs = pd.DataFrame(firsts).reindex(values.index).to_numpy() != table.to_numpy()
    for j in np.flatnonzero(differs.any(axis=0)):
        raise varies_error(table.columns[j], values.index[differs[:, j]].unique())
    return firsts
