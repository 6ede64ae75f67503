"""Rows under AR(1) errors whose order in time is unknown, so that any two correlate alike.

That keeps the part of the errors which persists in a domain, where independence would lose it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from diffs_mixed.base.typing import Array
from diffs_mixed.rows.serial import Decay
from diffs_mixed.rows.source import EncodedRows, Rows, Summaries


class MeanRows(NamedTuple):
    """Of m domains, each the row whose standardised error is the mean of its rows'."""

    counts: Array  # (m,)
    weights: Array  # (m,)
    design: Array  # (d, m) in the user's units

    @classmethod
    def of(cls, codes: Array, weights: Array, design: Array) -> "MeanRows":
        """From a `design` (d, n) in which every domain has a row."""
        counts, roots = np.bincount(codes), np.sqrt(weights)
        totals = np.bincount(codes, roots)
        means = np.array([np.bincount(codes, roots * column) for column in design]) / totals
        return cls(counts, (totals / counts) ** 2, means)


def mean_rows(rows: Rows) -> MeanRows:
    def of_part(part: Rows) -> list[pd.DataFrame]:
        encoded: EncodedRows = part.encoded()
        assert encoded.domain_codes is not None
        means = MeanRows.of(encoded.domain_codes, encoded.weights, encoded.design.T)
        return [pd.DataFrame(np.vstack(means).T, part.domains)]

    values = pd.concat(rows.ask_by_domain(of_part)).reindex(rows.domains).to_numpy().T
    return MeanRows(values[0].astype(np.int64), values[1], values[2:])


def mean_correlation(decay: Decay, lengths: Array) -> Array:
    """Of two errors among so many, at the usual gap. A negative one is slight, and taken as 0."""
    sums = np.r_[0.0, (decay.rho ** np.arange(1, lengths.max())).cumsum().cumsum()]
    return (2 * sums[lengths - 1] / (lengths * (lengths - 1)).clip(1)).clip(0)


def working_rows(rows: Rows, transform: Array, weights: Array, design: Array) -> Array:
    """A `design` (d, m) as `summarise` would read it: under domain_effects, after a constant."""
    design = design - np.array(rows.layout.origin or 0.0)[..., None]
    if rows.layout.absorbs_intercepts:
        design, transform = np.vstack([np.ones(len(weights)), design]), block_diag(1.0, transform)
    return transform.T @ design * np.sqrt(weights)


def with_products(summaries: Summaries, rows: Array, factors: Array) -> Summaries:
    """Plus `factors` (m,) times the cross-products of one of the `working_rows` in each domain."""
    u, sums, rest = len(summaries.local), summaries.sums, summaries.rest
    if sums is not None:
        sums, rows = sums + factors * rows[0] * rows, rows[1:]
    scaled = factors * rows
    return replace(
        summaries,
        local=summaries.local + scaled[:u, None] * rows,
        rest_total=summaries.rest_total + scaled[u:] @ rows[u:].T,
        rest=None if rest is None else rest + scaled[u:, None] * rows[u:],
        sums=sums,
    )


class UnorderedRows(Rows):
    """Only to be summarised, without the `correlation` (m,) of each domain's errors."""

    def __init__(self, rows: Rows, means: MeanRows, correlation: Array) -> None:
        super().__init__(rows.layout, rows.domains, rows.nobs)
        self._rows, self._means, self._correlation = rows, means, correlation
        # Of the sum of a domain's errors, over that of independent ones.
        self._inflation = 1 + (means.counts - 1) * correlation

    def mean_weights(self) -> Array:
        """(m,) under which the mean rows have errors of the usual variance."""
        return self._means.weights * self._means.counts / self._inflation

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        counts, left = self._means.counts, 1 - self._correlation
        factors = pd.Series(1 / left, self.domains)

        def scaled(part: Any) -> Any:
            by_row = factors.copy(deep=True).reindex(part.domains).to_numpy()[part.domain_codes]
            return part.reweighted(by_row[part.domain_codes >= 0], part)

        plain = self._rows.changed_by_domain(scaled).summarise(transform, by_domain)
        logs = plain.log_weight_sum + float(np.log(left / self._inflation).sum())
        means = working_rows(self, transform, self.mean_weights(), self._means.design)
        return with_products(
            replace(plain, log_weight_sum=logs), means, -counts * self._correlation / left
        )
