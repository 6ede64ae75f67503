"""The distinct rows of each domain. No sums can stand for a response that is not Gaussian."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from diffs_mixed.base.typing import Array


@dataclass(frozen=True)
class Responses:
    """n rows of M domains, domain by domain. η is `offset` plus the coefficients times `design`."""

    design: Array  # (d − 1, n) the columns [Z E X]
    offset: Array  # (n,)
    y: Array  # (n,)
    frequency: Array  # (n,) how many rows or trials each stands for
    counts: Array  # (M,) of these rows, at least one
    trials: Array | None = None  # (n,) if `y` is a share of successes among them

    @cached_property
    def edges(self) -> Array:
        """(M + 1,) where each domain's rows start."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    @cached_property
    def repeats(self) -> bool:
        return bool((self.frequency != 1).any())

    def sums(self, values: Array) -> Array:
        """(..., M) by domain, of values (..., n) that each count by their row's frequency."""
        values = values * self.frequency if self.repeats else values
        if self._common_count:  # several times faster
            runs = values.reshape(-1, self._common_count)
            return (runs @ np.ones(self._common_count)).reshape(*values.shape[:-1], -1)
        return np.add.reduceat(values, self.edges[:-1], axis=-1)

    @cached_property
    def _common_count(self) -> int:
        return int(self.counts[0]) * bool((self.counts == self.counts[0]).all())

    def by_row(self, values: Array) -> Array:
        """(..., n) from a value (..., M) for each domain."""
        return np.repeat(values, self.counts, axis=-1)

    def blocks(self, most_rows: int) -> list[slice]:
        """Runs of domains with about so many rows."""
        cuts = np.searchsorted(self.edges, np.arange(0, len(self.y), max(most_rows, 1)))
        return [slice(*ends) for ends in pairwise(np.unique([*cuts, len(self.counts)]).tolist())]

    def of(self, domains: slice | Array) -> "Responses":
        """Some domains, which may repeat."""
        counts = self.counts[domains]
        if isinstance(domains, slice):
            first, last, _ = domains.indices(len(self.counts))
            return self.at(slice(self.edges[first], self.edges[last]), counts)
        shifts = np.repeat(self.edges[domains] - np.cumsum(counts) + counts, counts)
        return self.at(shifts + np.arange(len(shifts)), counts)

    def at(self, rows: slice | Array, counts: Array) -> "Responses":
        design = self.design[:, rows] if isinstance(rows, slice) else self.design.take(rows, axis=1)
        offset, y, frequency = self.offset[rows], self.y[rows], self.frequency[rows]
        return Responses(design, offset, y, frequency, counts, self.trials_at(rows))

    def trials_at(self, rows: slice | Array) -> Array | None:
        return None if self.trials is None else self.trials[rows]

    def by_trial(self) -> "Responses":
        """With each total of trials as two rows: its failures and its successes."""
        if self.trials is None:
            return self
        successes = np.rint(self.y * self.trials)
        frequency = np.c_[self.trials - successes, successes] * self.frequency[:, None]
        at, y = np.nonzero(np.c_[self.y < 1, self.y > 0])
        rows = replace(self.at(at, self.counts), y=1.0 * y, frequency=frequency[at, y], trials=None)
        return rows.collapsed(self.by_row(np.arange(len(self.counts)))[at])

    def collapsed(self, codes: Array) -> "Responses":
        """With equal rows of a domain as one, in an order that the data's own does not affect.

        `codes` (n,) are the rows' domains, which need not stand together.
        """
        columns = [*self.design, self.offset, self.y]
        if self.trials is not None:
            columns.append(self.trials)
        mixed = np.zeros(len(codes))
        for j, column in enumerate(columns, start=1):
            mixed += np.cos(j) * column
        order = np.lexsort((mixed, codes))
        is_new = np.diff(codes[order], prepend=-1) != 0
        for column in columns:
            is_new[1:] |= np.diff(column[order]) != 0
        firsts = np.flatnonzero(is_new)
        distinct = self.at(order[firsts], np.bincount(codes[order[firsts]]))
        return replace(distinct, frequency=np.add.reduceat(self.frequency[order], firsts))
