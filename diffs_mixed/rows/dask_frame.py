"""A Dask frame: each partition is read as a frame in memory is, and the results are merged."""

import operator
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from diffs_mixed._extras import import_extra, is_dask
from diffs_mixed._parallel import progress, serial_blas, spans
from diffs_mixed._typing import Array
from diffs_mixed.design.columns import sort_order
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import Factor, columns_of, learn_next_states
from diffs_mixed.design.frames import is_name, named_series, names_in
from diffs_mixed.design.model_frame import group_names
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.transforms import State, merge_states
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.rows.crossproducts import check_summary_size
from diffs_mixed.rows.memory import MemoryRows, locate, merge_triangles, varies_error
from diffs_mixed.rows.partition import Contents, Partition
from diffs_mixed.rows.source import DomainDesign, Dropped, Summaries

_FAN_IN = 4  # a merge holds this many summaries at once
_CHANGED = (
    "The Dask frame's rows changed after the model first read them. Make the model again, "
    "from files that stay as they are."
)

Job = Callable[[Partition], Any]


class DaskFrame:
    """Reads as a `Partition` does, by passes over all of them."""

    def __init__(self, data: Any, groups: Any, weights: Any) -> None:
        self._data, self.groups, self.weights = _with_named_arguments(data, groups, weights)
        self.frame = self._data._meta  # the columns, without rows

    def argument_names(self) -> tuple[Any, Any]:
        return self.groups, self.weights

    def scan(self, factors: Sequence[Factor], scope: Scope, learn: bool) -> Contents:
        """One pass, after those that learn the transforms."""
        if learn:
            factors = self._learn_states(factors, scope)
        job = partial(Partition.scan, factors=factors, scope=scope, learn=learn)
        return self.reduce(columns_of(factors), job, operator.add, "Finding domains")

    def rows(self, encoding: Encoding, contents: Contents) -> "DaskRows":
        return DaskRows(self, encoding, contents)

    def _learn_states(self, factors: Sequence[Factor], scope: Scope) -> Sequence[Factor]:
        """One pass for each stateful call that a factor chains."""
        for factor in factors:
            rowwise = bool(factor.columns) and not factor.dependences(remembered=True)
            replace(factor, rowwise=rowwise).require_rowwise("computed by partition")
        for _ in range(max(factor.stateful_calls(scope) for factor in factors)):
            job = partial(_next_states, factors, scope)
            new = self.reduce(columns_of(factors), job, _merge_states, "Learning transforms")
            factors = [
                replace(f, states=(*f.states, new[f.code])) if f.code in new else f for f in factors
            ]
        return factors

    def map(self, columns: Sequence[Any], job: Job, meta: Any) -> Any:
        """A lazy Series or DataFrame like `meta`, on the frame's index."""
        empty = meta.iloc[:0].set_axis(self.frame.index)
        return self._select(columns).map_partitions(_call_on, self._node(job), meta=empty)

    def reduce(
        self, columns: Sequence[Any], job: Job, merge: Callable[[Any, Any], Any], description: str
    ) -> Any:
        """One pass, which merges the results that are not None.

        The tree's shape is fixed, so the sum is the same whoever computes it.
        """
        delayed, node = partial(import_extra("dask", "dask").delayed, pure=False), self._node(job)
        level = [delayed(_call_on)(part, node) for part in self._select(columns).to_delayed()]
        marks = [delayed(_finished)(leaf) for leaf in level]
        while len(level) > 1:
            level = [delayed(_fold)(merge, level[span]) for span in spans(len(level), _FAN_IN)]
        with progress(description, len(marks), "partition") as bar, serial_blas():
            return _compute(level[0], marks, bar)

    def _select(self, columns: Sequence[Any]) -> Any:
        """Only what is used, so that Parquet reads nothing else."""
        for name in columns:
            if name not in names_in(self.frame):
                named_series(self.frame, name, "The formula's")
        groups = self.groups if isinstance(self.groups, list) else [self.groups]
        wanted = dict.fromkeys([*columns, *groups, self.weights])
        used = [name for name in wanted if name in list(self.frame.columns)]
        steps = self._data.expr.walk() if hasattr(self._data, "expr") else ()
        if any(type(step).__name__ == "Categorize" for step in steps):
            # Dask's optimiser fails when it moves a choice of columns past categorize().
            return self._data.map_partitions(operator.getitem, used, meta=self.frame[used])
        return self._data[used]

    def _node(self, job: Job) -> Any:
        """One node of the graph, so that what the job carries is not copied into each task."""
        carried, name = (job, self.groups, self.weights), f"diffs-mixed-job-{uuid.uuid4().hex}"
        delayed = import_extra("dask", "dask").delayed
        return delayed(partial(_on_partition, *carried), name=name, traverse=False)


class DaskRows:
    """A `Rows` whose every method is one pass, which asks the same of each partition's rows."""

    index = None
    dropped = Dropped()
    notes: tuple[str, ...] = ()
    wild_response: str | None = None

    def __init__(self, data: DaskFrame, encoding: Encoding, contents: Contents) -> None:
        self._data, self._encoding = data, encoding
        self.layout, self.nobs = encoding.layout, contents.counts.usable
        found, order = contents.domains, contents.order
        ranks = sort_order(found) if order is None else order.get_indexer(found).argsort()
        self.domains = found[ranks]
        self._triangle: Array | None = None

    def _reduce(self, ask: Callable[[MemoryRows], Any], merge: Any, *also: str) -> Any:
        columns = [*columns_of(self._encoding.factors), *also]
        job = partial(_ask_rows, self._encoding, ask)
        merged = self._data.reduce(columns, job, merge, "Reading partitions")
        if merged is None:
            raise InputError(_CHANGED)
        return merged

    def triangular_factor(self) -> Array:
        """At most d rows with the weighted cross-product of all."""
        if self._triangle is None:
            self._triangle = self._reduce(MemoryRows.triangular_factor, merge_triangles)
        return self._triangle

    def pilot_rows(self) -> Array:
        """No real rows, but a triangular matrix with the same mean cross-product."""
        triangle = self.triangular_factor()
        return triangle * np.sqrt(len(triangle) / self.nobs)

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        check_summary_size(len(self.layout.local), transform.shape[1], len(self.domains), by_domain)
        ask = partial(MemoryRows.summarise, transform=transform, by_domain=by_domain)
        total = self._reduce(ask, operator.add)
        if (len(total.domains), total.counts.sum()) != (len(self.domains), self.nobs):
            raise InputError(_CHANGED)
        return total.in_order(_positions(self.domains, total.domains))

    def reweighted(self, weights: Array) -> NoReturn:
        self.encoded()

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> Any:
        """A lazy Dask Series."""
        job = partial(_combine, self._encoding, self.domains, shared, by_domain, add_offset)
        return self._data.map(columns_of(self._encoding.factors), job, pd.Series(dtype=float))

    def domain_design(self, domain: Any) -> DomainDesign:
        """The one case in which rows come to the client: those that were asked for."""
        ask = partial(_design_if_present, self.domains[[locate(self.domains, domain)]])
        return self._reduce(ask, _join_designs)

    def encoded(self) -> NoReturn:
        raise InputTypeError(
            "The rows came from a Dask frame. Pass them to get_prediction() as a frame in memory."
        )

    def domain_values(self, column: str) -> pd.Series:
        named_series(self._data.frame, column, "The column")
        ask = partial(MemoryRows.domain_values, column=column)
        return self._reduce(ask, _merge_values, column).reindex(self.domains)


def _with_named_arguments(data: Any, groups: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The frame, and `groups` and `weights` as names in it."""
    if not isinstance(getattr(data, "_meta", None), pd.DataFrame):
        raise InputTypeError(f"data must be a Dask DataFrame, not {type(data).__name__}.")
    data, names = data.copy(), []  # lazy, but out of reach of the caller's later assignments
    for role, value in (("groups", groups), ("weights", weights)):
        if is_dask(value) and value.ndim == 1:
            own = is_name(value.name, list(data.columns)) and data[value.name]._name == value._name
            name = value.name if own else f"({role})"
            data = data if own else data.assign(**{name: value})
        else:
            name = None if isinstance(value, pd.Series) else group_names(value, data._meta)
            if name is None and value is not None:
                raise InputTypeError(
                    f"With a Dask frame, {role} must be a column name or a Dask Series, not "
                    f"{type(value).__name__}. Make it a column of the frame."
                )
        for part in name if isinstance(name, list) else [name]:
            if part is not None:
                named_series(data._meta, part, role)
        names.append(name)
    return data, names[0], names[1]


def _on_partition(job: Job, groups: Any, weights: Any, frame: pd.DataFrame) -> Any:
    return job(Partition(frame, groups, weights, alone=False))


def _call_on(partition: pd.DataFrame, function: Callable[[Any], Any]) -> Any:
    return function(partition)


def _finished(_: Any) -> None:
    """Marks a partition as done without keeping its result alive."""


def _fold(merge: Callable[[Any, Any], Any], parts: list[Any]) -> Any:
    present = [part for part in parts if part is not None]
    return reduce(merge, present) if present else None


def _compute(root: Any, marks: list[Any], bar: Any) -> Any:
    base = import_extra("dask.base", "dask")
    client = getattr(base.get_scheduler(collections=[root]), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        keys = {mark.key for mark in marks}
        callback = import_extra("dask.callbacks", "dask").Callback
        with callback(posttask=lambda key, *_: bar.update(int(key in keys))):
            return base.compute(root, *marks)[0]
    assert client is not None
    futures = client.compute([root, *marks])
    try:
        for future in import_extra("distributed", "dask").as_completed(
            futures[1:], loop=client.loop
        ):
            if future.status == "error":
                future.result()
            bar.update()
        return futures[0].result()
    finally:
        client.cancel(futures)


def _next_states(factors: Sequence[Factor], scope: Scope, part: Partition) -> dict[str, State]:
    return learn_next_states(part.model_frame(factors), factors, scope)


def _merge_states(first: dict[str, State], second: dict[str, State]) -> dict[str, State]:
    both = first.keys() & second.keys()
    return first | second | {code: merge_states([first[code], second[code]]) for code in both}


def _ask_rows(encoding: Encoding, ask: Callable[[MemoryRows], Any], part: Partition) -> Any:
    """None if the partition has no usable row."""
    contents = part.scan(encoding.factors, encoding.scope, learn=False)
    return ask(part.rows(encoding, contents)) if contents.counts.usable else None


def _positions(wanted: pd.Index, among: pd.Index) -> Array:
    # An index builds its hash table on first use, which threads must not share.
    positions = among.copy(deep=True).get_indexer(wanted)
    if (positions < 0).any():
        raise InputError(_CHANGED)
    return np.asarray(positions)


def _combine(
    encoding: Encoding,
    domains: pd.Index,
    shared: Array,
    by_domain: Array,
    add_offset: bool,
    part: Partition,
) -> pd.Series:
    def ask(rows: MemoryRows) -> pd.Series:
        return rows.combine(shared, by_domain[:, _positions(rows.domains, domains)], add_offset)

    values = _ask_rows(encoding, ask, part)
    return pd.Series(index=part.frame.index[:0], dtype=float) if values is None else values


def _design_if_present(domain: pd.Index, rows: MemoryRows) -> DomainDesign | None:
    position = rows.domains.get_indexer(domain)[0]
    return None if position < 0 else rows.domain_design(rows.domains[position])


def _join_designs(first: DomainDesign, second: DomainDesign) -> DomainDesign:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return DomainDesign(*map(pd.concat, pairs))


def _merge_values(first: pd.Series, second: pd.Series) -> pd.Series:
    values = pd.concat([first, second])
    firsts = values[~values.index.duplicated()]
    differs = firsts.reindex(values.index).to_numpy() != values.to_numpy()
    if differs.any():
        raise varies_error(values.name, values.index[differs].unique())
    return firsts
