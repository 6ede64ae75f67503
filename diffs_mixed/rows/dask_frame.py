"""A Dask frame: each partition is read as a frame in memory is, and the results are merged."""

import copy
import operator
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.extras import import_extra, is_dask
from diffs_mixed.base.parallel import progress, spans, tuned_numpy
from diffs_mixed.base.text import quoted
from diffs_mixed.design.factors import Factor, lags_of, learn_next_states, stored_columns
from diffs_mixed.design.frames import is_name, named_series, names_in
from diffs_mixed.design.labels import respelt
from diffs_mixed.design.model_frame import Roles, display_name, group_names
from diffs_mixed.design.scope import Scope, pickled_without
from diffs_mixed.design.transforms import State, merge_states
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.rows import shuffling
from diffs_mixed.rows.contents import Contents, joined
from diffs_mixed.rows.partition import Partition

_FAN_IN = 4  # a merge holds this many summaries at once
_PASSED = "(groups)", "(weights)"  # the columns that hold an argument's values
Job = Callable[[Partition], Any]


class DaskFrame:
    """Reads as a `Partition` does, by passes over all of them."""

    def __init__(self, data: Any, roles: Roles) -> None:
        self._data, groups, weights = _with_named_arguments(data, roles.groups, roles.weights)
        self.roles = roles._replace(groups=groups, weights=weights)
        self.frame = self._data._meta  # the columns, without rows
        self._whole_domains = False
        if roles.time is not None:
            named_series(self.frame, roles.time, "time")

    def argument_names(self) -> tuple[Any, Any]:
        """None for a Series that was passed."""
        groups, weights = (None if name in _PASSED else name for name in self.roles[:2])
        return groups, weights

    def holds_unused_columns(self, factors: Sequence[Factor]) -> bool:
        """Whether its graph does, as that of a frame from `from_pandas` may."""
        used = {*self._used(factors)}

        def is_wider(part: Any) -> bool:
            if isinstance(part, pd.DataFrame):
                return len(part) > 0 and not used.issuperset(part.columns)
            return isinstance(part, np.ndarray) and part.ndim == 2 and len(part) > len(part.T) > 0

        return pickled_without(is_wider, self._data) is None

    def in_whole_domains(self) -> "DaskFrame":
        """Shuffled in each pass, so that a row meets the others of its domain."""
        shuffled = copy.copy(self)
        shuffled._whole_domains = True
        return shuffled

    def scan(self, factors: Sequence[Factor], scope: Scope, learn: bool) -> Contents:
        """One pass, after those that learn the transforms."""
        if learn:
            factors = self._learn_states(factors, scope)
        job = partial(Partition.scan, factors=factors, scope=scope, learn=learn)
        contents = self.reduce(factors, job, operator.add, "Finding domains")
        # Each partition chose its own spelling, among labels that print alike.
        found = contents.all_domains
        spelt = respelt(found, display_name(found), self.roles.domains).unique()
        if not spelt.equals(found):
            self.roles = self.roles._replace(domains=spelt)
            contents = self.reduce(factors, job, operator.add, "Finding domains")
        for name, domains in contents.unfilled.items():
            if (split := domains.isin(contents.domains)).any():
                raise InputError(
                    f"{name!r} is missing in some rows of domain {quoted(domains[split])}, and "
                    "given in another partition. Fill it in throughout each domain."
                )
        return contents

    def _learn_states(self, factors: Sequence[Factor], scope: Scope) -> Sequence[Factor]:
        """One pass for each stateful call that a factor chains."""
        for factor in factors:
            rowwise = bool(factor.columns) and not factor.dependences(remembered=True)
            replace(factor, rowwise=rowwise).require_rowwise("computed by partition")
        for _ in range(max(factor.stateful_calls(scope) for factor in factors)):
            job = partial(_next_states, factors, scope)
            merge = partial(joined, join=lambda *states: merge_states(states))
            new = self.reduce(factors, job, merge, "Learning transforms")
            factors = [
                replace(f, states=(*f.states, new[f.code])) if f.code in new else f for f in factors
            ]
        return factors

    def map(self, factors: Sequence[Factor], job: Job, meta: pd.Series) -> Any:
        """A lazy Series like `meta` on the frame's index. A job's None stands for no rows."""
        empty = meta.iloc[:0].set_axis(self.frame.index)
        data, node = self._unshuffled(factors), self._node(job)
        call = partial(_call_or_empty, empty=empty)
        if not self._needs_shuffle(factors):
            return data.map_partitions(call, node, meta=empty)
        return shuffling.map_by_domain(data, self._groups, call, node, empty)

    def reduce(
        self,
        factors: Sequence[Factor],
        job: Job,
        merge: Callable[[Any, Any], Any],
        description: str,
        *also: Any,
    ) -> Any:
        """One pass, which merges the results that are not None.

        The tree's shape is fixed, so the sum is the same whoever computes it.
        """
        level = self._results(factors, job, *also)
        marks = [_delayed(_finished)(leaf) for leaf in level]
        while len(level) > 1:
            level = [_delayed(_fold)(merge, level[span]) for span in spans(len(level), _FAN_IN)]
        with progress(description, len(marks), "partition") as bar, tuned_numpy():
            return _compute(level[0], marks, bar)

    def first_partition(self, factors: Sequence[Factor], job: Job) -> Any:
        """The job's result on the first partition that gives one."""
        results = (result.compute() for result in self._results(factors, job))
        return next((result for result in results if result is not None), None)

    def _results(self, factors: Sequence[Factor], job: Job, *also: Any) -> list[Any]:
        """The job's on each partition, lazily."""
        data, node = self._unshuffled(factors, *also), self._node(job)
        if self._needs_shuffle(factors):
            data = shuffling.by_domain(data, self._groups)
        return [_delayed(operator.call)(node, part) for part in data.to_delayed()]

    def _used(self, factors: Sequence[Factor], *also: Any) -> list[Any]:
        columns, roles = [*stored_columns(factors), *also], self.roles
        for name in columns:
            if name not in names_in(self.frame):
                named_series(self.frame, name, "The formula's")
        wanted = dict.fromkeys([*columns, *self._groups, roles.weights, roles.time, *roles.labels])
        return [name for name in wanted if name in list(self.frame.columns)]

    @property
    def _groups(self) -> list[Any]:
        return self.roles.groups if isinstance(self.roles.groups, list) else [self.roles.groups]

    def _needs_shuffle(self, factors: Sequence[Factor]) -> bool:
        return bool(self._whole_domains or lags_of(factors)) and self._data.npartitions > 1

    def _unshuffled(self, factors: Sequence[Factor], *also: Any) -> Any:
        """Only what is used, so that Parquet reads nothing else."""
        used = self._used(factors, *also)
        steps = self._data.expr.walk() if hasattr(self._data, "expr") else ()
        if any(type(step).__name__ == "Categorize" for step in steps):
            # Dask's optimiser fails when it moves a choice of columns past categorize().
            return self._data.map_partitions(operator.getitem, used, meta=self.frame[used])
        return self._data[used]

    def _node(self, job: Job) -> Any:
        """One node of the graph, so that what the job carries is not copied into each task."""
        name = f"diffs-mixed-job-{uuid.uuid4().hex}"
        return _delayed(partial(_on_partition, job, self.roles), name=name, traverse=False)


def _with_named_arguments(data: Any, groups: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The frame, and `groups` and `weights` as names in it."""
    if not isinstance(getattr(data, "_meta", None), pd.DataFrame):
        raise InputTypeError(f"data must be a Dask DataFrame, not {type(data).__name__}.")
    data, names = data.copy(), []  # lazy, but out of reach of the caller's later assignments
    for role, value in (("groups", groups), ("weights", weights)):
        if role == "weights" and isinstance(value, int | float) and value not in data.columns:
            value = data.assign(**{f"({role})": value})[f"({role})"]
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


def _delayed(value: Any, **options: Any) -> Any:
    return import_extra("dask", "dask").delayed(value, pure=False, **options)


def _on_partition(job: Job, roles: Roles, frame: pd.DataFrame) -> Any:
    if roles.domains is not None:  # an index builds its hash table on first use, so is not shared
        roles = roles._replace(domains=roles.domains.copy(deep=True))
    return job(Partition(frame, roles, alone=False))


def _call_or_empty(partition: pd.DataFrame, function: Job, empty: pd.Series) -> pd.Series:
    result = function(partition)
    return empty.set_axis(partition.index[:0]) if result is None else result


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
        as_completed = import_extra("distributed", "dask").as_completed
        for future in as_completed(futures[1:], loop=client.loop):
            if future.status == "error":
                future.result()
            bar.update()
        return futures[0].result()
    finally:
        client.cancel(futures)


def _next_states(factors: Sequence[Factor], scope: Scope, part: Partition) -> dict[str, State]:
    return learn_next_states(part.model_frame(factors, scope), factors, scope)
