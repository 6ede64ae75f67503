"""Running a function on each partition of a Dask frame, and merging the results in a tree."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pandas as pd

from diffs_mixed._extras import import_extra
from diffs_mixed._parallel import progress, serial_blas, spans
from diffs_mixed.design.domains import group_names
from diffs_mixed.design.frames import is_dask, is_name, named_series, names_in
from diffs_mixed.exceptions import InputTypeError

Part = TypeVar("Part")

_FAN_IN = 4  # a merge holds this many summaries at once


def with_named_arguments(data: Any, groups: Any, weights: Any) -> tuple[Any, Any, Any]:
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


def select(data: Any, columns: Sequence[Any], groups: Any, weights: Any) -> Any:
    """Only what is used, so that Parquet reads nothing else."""
    wanted = [*columns, *(groups if isinstance(groups, list) else [groups]), weights]
    for name in columns:
        if name not in names_in(data._meta):
            named_series(data._meta, name, "The formula's")
    return data[[name for name in dict.fromkeys(wanted) if name in list(data.columns)]]


def _call_on(partition: pd.DataFrame, function: Callable[[Any], Any]) -> Any:
    return function(partition)


def _finished(_: Any) -> None:
    """Marks a partition as done without keeping its result alive."""


def _shared(function: Callable[..., Any]) -> Any:
    """One node of the graph, so that what the function carries is not copied into each task."""
    dask = import_extra("dask", "dask")
    return dask.delayed(function, name=f"diffs-mixed-job-{uuid.uuid4().hex}", traverse=False)


def map_lazily(data: Any, function: Callable[[pd.DataFrame], Any], meta: Any) -> Any:
    """A Dask Series or DataFrame like `meta`, on the frame's index."""
    empty = meta.iloc[:0].set_axis(data._meta.index)
    return data.map_partitions(_call_on, _shared(function), meta=empty)


def reduce_partitions(
    data: Any,
    function: Callable[[pd.DataFrame], Part],
    merge: Callable[[list[Part]], Part],
    description: str,
) -> Part:
    """One pass. The tree's shape is fixed, so the sum is the same whoever computes it."""
    delayed = import_extra("dask", "dask").delayed
    job = _shared(function)
    level = [delayed(_call_on, pure=False)(partition, job) for partition in data.to_delayed()]
    marks = [delayed(_finished, pure=False)(leaf) for leaf in level]
    while len(level) > 1:
        level = [delayed(merge, pure=False)(level[span]) for span in spans(len(level), _FAN_IN)]
    with progress(description, len(marks), "partition") as bar, serial_blas():
        return _compute(level[0], marks, bar)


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
