"""What a transfer's rows foretell of their domain's other errors, under AR(1) errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.continuing import follows_in_time
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.reduce.unordered import MeanRows, UnorderedRows, mean_correlation, mean_rows
from diffs_mixed.rows.serial import Decay
from diffs_mixed.rows.source import EncodedRows, Rows

_MOST_ROWS = 50  # kept of a domain, the latest, so that memory follows the count of domains


class Source(NamedTuple):
    """For each of n rows, one whose standardised error foretells its own."""

    coefficients: Array  # (n,)
    correlations: Array  # (n,) their products sum to the share of the variance that is foretold
    weights: Array  # (n,)
    design: Array  # (d, n)


class _Timed(NamedTuple):
    """n rows of m domains, by domain and time."""

    codes: Array
    times: Array
    weights: Array
    design: Array  # (d, n)
    is_whole: Array  # (m,) whether the domain's first row is among them


@dataclass(frozen=True, eq=False)
class ShownRows:
    """Of m domains, in the user's units."""

    decay: Decay
    means: MeanRows
    correlation: Array  # (m,) of two errors at unknown times
    timed: _Timed | None

    def without_responses(self) -> "ShownRows":
        """Enough for standard errors."""

        def blank(rows: Any) -> Any:
            return rows._replace(design=np.vstack([rows.design[:-1], 0 * rows.weights]))

        return replace(self, means=blank(self.means), timed=self.timed and blank(self.timed))

    @cached_property
    def _keys(self) -> tuple[Array, Array]:
        """The distinct times, and for each row a number that sorts as its domain and time do."""
        assert self.timed is not None
        times, ranks = np.unique(self.timed.times, return_inverse=True)
        return times, self.timed.codes * (len(times) + 1) + ranks

    def sources(self, rows: EncodedRows, at: Array, positions: Array) -> list[Source]:
        """For the rows `at`, whose domains are at `positions`: the neighbours in time, which tell
        all that the others could, or without times the mean row."""
        counts, correlation = self.means.counts[positions], self.correlation[positions]
        share = counts * correlation / (1 + (counts - 1) * correlation)
        mean = Source(
            share, correlation, self.means.weights[positions], self.means.design[:, positions]
        )
        if (timed := self.timed) is None or rows.times is None:
            return [mean]
        assert rows.clock is not None
        (distinct, keys), times = self._keys, rows.times[at]
        wanted = positions * (len(distinct) + 1) + np.searchsorted(distinct, times)
        after = np.searchsorted(keys, wanted)
        sides = np.array([after - 1, after]).clip(0, len(keys) - 1)
        gaps = np.array([rows.clock.elapsed(times, timed.times[side]) for side in sides])
        is_near = (timed.codes[sides] == positions) & (gaps * [[1], [-1]] > 0)
        # A row that was shown keeps its residual, as in fittedvalues; so may one that was not kept.
        is_near &= ~((timed.codes[sides] == positions) & (gaps == 0)).any(axis=0)
        is_near[1] &= is_near[0] | timed.is_whole[positions]
        near = self.decay.over(np.where(is_near, np.abs(gaps), np.inf))
        coefficients = near * (1 - near[::-1] ** 2) / (1 - near.prod(axis=0) ** 2)
        weights, designs = timed.weights[sides], (timed.design[:, side] for side in sides)
        return [
            *map(Source, coefficients, near, weights, designs),
            mean._replace(coefficients=share * np.isnan(times)),
        ]


def with_independent_errors(fit: Fit, rows: Rows) -> tuple[Rows, ShownRows | None]:
    """The rows to summarise, and what prediction keeps of them."""
    if fit.serial is None:
        return rows, None
    decay, usual = fit.serial.decay, round(fit.problem.data.row_counts.mean())
    timed = _latest(rows) if follows_in_time(fit, rows) else None
    means = MeanRows.of(timed.codes, timed.weights, timed.design) if timed else mean_rows(rows)
    # Rows without times could be any of a domain as long as the fit's.
    correlation = mean_correlation(decay, means.counts.clip(usual))
    plain = rows.decorrelated(decay) if timed else UnorderedRows(rows, means, correlation)
    return plain, ShownRows(decay, means, correlation, timed)


def _latest(rows: Rows) -> _Timed:
    def of_part(part: Any) -> list[pd.DataFrame]:
        kept = part.ends(0, _MOST_ROWS)
        values = np.c_[kept.times, kept.weights, kept.design]
        return [pd.DataFrame(values, part.domains[kept.domain_codes])]

    table = pd.concat(rows.ask_by_domain(of_part))
    codes = rows.domains.get_indexer(table.index)
    order = np.argsort(codes, kind="stable")
    codes, values = codes[order], table.to_numpy()[order].T
    is_whole = np.bincount(codes) < _MOST_ROWS
    return _Timed(codes, values[0], values[1], values[2:], is_whole)
