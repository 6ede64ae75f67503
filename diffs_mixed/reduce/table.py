"""The distinct rows that a family other than the Gaussian needs, and their working response."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import gammaln

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.responses import Responses
from diffs_mixed.exceptions import InputError, LimitError
from diffs_mixed.reduce.reduction import reduce_summaries
from diffs_mixed.rows.crossproducts import MOST_SUMMARY_VALUES, chunk_rows
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import Rows, Summaries

MOST_HELD_VALUES = MOST_SUMMARY_VALUES // 8  # since the fit makes several copies


@dataclass(frozen=True)
class ResponseTable:
    """In the user's units. It adds over partitions."""

    totals: Responses  # where there are trials, as shares of them
    domains: pd.Index
    row_counts: Array  # (M,) as the user counts them
    log_orders: float  # of the ways in which the trials' successes could have come

    @cached_property
    def rows(self) -> Responses:
        """Where there are trials, as successes and failures."""
        return self.totals.by_trial()

    def __add__(self, other: "ResponseTable") -> "ResponseTable":
        codes, domains = self.domains.append(other.domains).factorize()
        parts = self.totals, other.totals
        fields: tuple[str, ...] = ("design", "offset", "y", "frequency", "counts")
        fields += ("trials",) * (self.totals.trials is not None)
        rows = Responses(*(np.concatenate([getattr(p, f) for p in parts], axis=-1) for f in fields))
        if rows.design.size > MOST_HELD_VALUES:
            raise LimitError(
                "A family other than the Gaussian holds the distinct rows in memory, and is "
                f"limited to {MOST_HELD_VALUES:,} values of the design. Fit a sample of the "
                "domains, round the covariates so that rows repeat, or pass family='gaussian'."
            )
        counts = np.bincount(codes, np.r_[self.row_counts, other.row_counts]).astype(np.int64)
        log_orders = self.log_orders + other.log_orders
        return ResponseTable(rows.collapsed(rows.by_row(codes)), domains, counts, log_orders)


def read_table(source: Rows) -> ResponseTable:
    """In the order of its domains."""
    table = source.summed(_of_part)
    if table.domains.equals(source.domains):
        return table
    order = table.domains.get_indexer(source.domains)
    return ResponseTable(
        table.totals.of(order), source.domains, table.row_counts[order], table.log_orders
    )


def _of_part(part: MemoryRows) -> ResponseTable:
    read = part.encoded()
    assert read.response is not None and read.domain_codes is not None
    y, codes = read.response.astype(float), read.domain_codes
    counts, log_orders = np.bincount(codes), 0.0
    offset, ones = (np.broadcast_to(value, len(y)) for value in (read.offset, 1.0))
    rows = Responses(read.design.T[:-1], offset, y, ones, counts)
    if read.trials is not None:
        failures = _failures(y, read.trials, part.layout.response)
        trials = y + failures
        log_orders = float((gammaln(trials + 1) - gammaln(y + 1) - gammaln(failures + 1)).sum())
        rows = replace(rows, y=y / trials.clip(1), frequency=1.0 * (trials > 0), trials=trials)
    return ResponseTable(rows.collapsed(codes), part.domains, counts, log_orders)


def _failures(successes: Array, trials: Array, name: str) -> Array:
    is_wrong = (successes < 0) | (successes > trials) | (successes % 1 != 0) | (trials % 1 != 0)
    if is_wrong.any():
        at = is_wrong.argmax()
        raise InputError(
            f"With trials, the response {name!r} counts the successes: a whole number from 0 to "
            f"the row's trials. One row has {successes[at]:g} of {trials[at]:g}. Correct it; a "
            "proportion must be multiplied by its trials and rounded."
        )
    return trials - successes


@dataclass(frozen=True)
class _Totals:
    by_domain: pd.DataFrame

    def __add__(self, other: "_Totals") -> "_Totals":
        both = pd.concat([self.by_domain, other.by_domain])
        return _Totals(both.groupby(level=[*range(both.index.nlevels)], sort=False).sum())


def domain_averages(source: Rows, values: list[float]) -> Array:
    """(1 + v, M) the mean response, and the share of rows at each value. It holds no table."""
    totals = source.summed(partial(_totals_of_part, values)).by_domain
    sums = totals.to_numpy()[totals.index.get_indexer(source.domains)].T
    return sums[1:] / sums[0]


def _totals_of_part(values: list[float], part: MemoryRows) -> _Totals:
    read = part.encoded()
    assert read.response is not None and read.domain_codes is not None
    y = read.response.astype(float)
    sums = [np.bincount(read.domain_codes, each) for each in (None, y, *(y == v for v in values))]
    return _Totals(pd.DataFrame(np.transpose(sums), part.domains))


def reduced(
    rows: Responses, weights: Array, response: Array, row_counts: Array, q: int, u: int
) -> Reduced:
    """Of the design and a working `response` (n,), under `weights` (n,) that hold the frequency."""
    size = len(rows.design) + 1
    local, rest = la.zeros(u, size, len(row_counts)), np.zeros((size - u,) * 2)
    for block in rows.blocks(chunk_rows(u * size)):
        at = slice(rows.edges[block.start], rows.edges[block.stop])
        columns = np.vstack([rows.design[:, at], response[at]]) * np.sqrt(weights[at])
        starts = rows.edges[block] - at.start
        local[..., block] = np.add.reduceat(columns[:u, None] * columns, starts, axis=-1)
        rest += columns[u:] @ columns[u:].T
    domains = pd.RangeIndex(len(row_counts))
    return reduce_summaries(Summaries(row_counts, local, rest, None, 0.0, domains), q)
