"""Bringing each domain's rows of a Dask frame into one partition, and results back again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.design.frames import named_series, names_in
from diffs_mixed.design.labels import printed

_KEY = "(domain)"
_MOST_ROWS = 2**40  # in a partition, so that one number holds a row's partition and position


def by_domain(data: Any, groups: list[Any]) -> Any:
    keyed = data.map_partitions(_with_key, groups, meta=data._meta.assign(**{_KEY: np.uint64(0)}))
    # By tasks, since the other ways order the rows differently from run to run.
    return keyed.shuffle(_KEY, shuffle_method="tasks")


def _with_key(frame: pd.DataFrame, groups: list[Any]) -> pd.DataFrame:
    """Equal for labels that print alike."""
    key = np.zeros(len(frame), np.uint64)
    for name in groups:
        codes, labels = pd.factorize(named_series(frame, name, "groups"))
        texts = np.array([*map(printed, labels.tolist()), ""], object)
        key = key * np.uint64(31) + pd.util.hash_array(texts)[codes]
    return frame.assign(**{_KEY: key})


def map_by_domain(
    data: Any, groups: list[Any], call: Callable[..., Any], job: Any, meta: pd.Series
) -> Any:
    """`call(partition, job)` on whole domains, with its results in the rows' first places.

    They pass through one partition. Shuffled back, Dask would not align them with the frame.
    """
    numbered = data.map_partitions(_numbered, meta=_numbered(data._meta))
    empty = meta.set_axis(numbered._meta.index)
    results = by_domain(numbered, groups).map_partitions(call, job, meta=empty)
    gathered = results.repartition(npartitions=1).map_partitions(pd.Series.sort_index, meta=empty)
    return data.map_partitions(_restored, gathered, meta=meta, align_dataframes=False)


def _first_place(partition_info: Any) -> int:
    return int(partition_info["number"]) * _MOST_ROWS if partition_info else 0


def _numbered(frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    columns = {name: named_series(frame, name, "").array for name in names_in(frame)}
    return pd.DataFrame(columns, _first_place(partition_info) + np.arange(len(frame)))


def _restored(frame: pd.DataFrame, results: pd.Series, partition_info: Any = None) -> pd.Series:
    places, first = results.index.to_numpy(), _first_place(partition_info)
    own = slice(*np.searchsorted(places, [first, first + _MOST_ROWS]))
    return pd.Series(results.to_numpy()[own], frame.index[places[own] - first])
