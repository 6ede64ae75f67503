"""All the rows with their labels, domain by domain and in the order of time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import decoded, factorize, sort_order
from diffs_mixed.design.labels import merged
from diffs_mixed.exceptions import InputError, LimitError
from diffs_mixed.reduce.table import MOST_HELD_VALUES
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import Rows


@dataclass(frozen=True, eq=False)
class LevelTable:
    design: Array  # (d, n) in the user's units; the response still has the levels' effects
    weights: Array  # (n,)
    times: Array  # (n,) all 0 if there are none
    codes: Array  # (n,) of the domains
    labels: pd.DataFrame  # the columns that name groups or clusters
    _coded: dict[Any, tuple[Array, pd.Index]] = field(default_factory=dict, init=False)

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes)

    @cached_property
    def by_time(self) -> tuple[Array, Array]:
        """The distinct times, and each row's position among them."""
        return np.unique(self.times, return_inverse=True)

    def within(self, columns: Array) -> Array:
        """(c, n) less each domain's means."""
        sums = np.add.reduceat(columns, np.cumsum(self.counts) - self.counts, axis=1)
        return columns - (sums / self.counts)[:, self.codes]

    def coded(self, column: Any, role: str) -> tuple[Array, pd.Index]:
        """Each row's position among the sorted labels of a column."""
        if column not in self._coded:
            self._coded[column] = self._code(column, role)
        return self._coded[column]

    def _code(self, column: Any, role: str) -> tuple[Array, pd.Index]:
        codes, labels = merged(*factorize(decoded(self.labels[column]), str(column)), str(column))
        if lacking := int((codes < 0).sum()):
            raise InputError(
                f"{column!r}, of {role}, is missing in {counted(lacking, 'row')}. Fill in those "
                "labels, or remove the rows."
            )
        used = np.flatnonzero(np.bincount(codes))
        if len(used) < 2:
            raise InputError(
                f"{column!r}, of {role}, has the one label {labels[used].tolist()[0]!r}, so "
                "nothing varies between its groups. Leave it out."
            )
        used = used[sort_order(labels[used])]
        positions = np.zeros(len(labels), np.intp)
        positions[used] = np.arange(len(used))
        return positions[codes], labels[used].rename(column)


def read_levels(rows: Rows, columns: tuple[Any, ...]) -> LevelTable:
    if rows.nobs * len(rows.layout.columns) > MOST_HELD_VALUES:
        raise LimitError(
            "other_groups, time_effects, common_shocks and clusters hold the rows in memory, and "
            f"are limited to {MOST_HELD_VALUES:,} values of the design. Fit a sample of the "
            "domains."
        )

    def of_part(part: MemoryRows) -> list[tuple[Any, ...]]:
        read = part.encoded()
        design = read.design.T.copy()
        design[-1] += read.shared_effects[0]
        times = np.zeros(part.nobs) if read.times is None else read.times
        codes = rows.domains.copy(deep=True).get_indexer(part.domains)[read.domain_codes]
        labels = part.columns([*columns]) if columns else pd.DataFrame(index=range(part.nobs))
        return [(design, read.weights, times, codes, labels)]

    *arrays, labels = zip(*rows.summed(of_part), strict=True)
    design, weights, times, codes = (np.concatenate(each, axis=-1) for each in arrays)
    order = np.lexsort((times, codes))
    labels_in_order = pd.concat(labels, ignore_index=True).iloc[order]
    return LevelTable(design[:, order], weights[order], times[order], codes[order], labels_in_order)


def clusters_of_domains(rows: Rows, columns: tuple[Any, ...]) -> list[Array]:
    """For each column the codes (M,) of the domains' first rows."""
    table = read_levels(rows, columns)
    firsts = np.cumsum(table.counts) - table.counts
    return [table.coded(column, "clusters")[0][firsts] for column in columns]
