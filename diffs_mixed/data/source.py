"""What the estimators may ask of the rows, wherever those live."""

from dataclasses import dataclass
from typing import Any, Protocol

import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.data.layout import Layout


@dataclass(frozen=True)
class Summaries:
    """Weighted cross-products by domain of `stacked design @ transform`, which has k columns.

    Domains stand on the last axis, in the order of `RowSource.domains`.
    """

    counts: Array  # (M,) rows
    local: Array  # (u, k, M) the first u columns against all
    rest_total: Array  # (k - u, k - u) the others against each other, summed over domains
    rest: Array | None  # (k - u, k - u, M) the same by domain, if asked for
    log_weight_sum: float


@dataclass(frozen=True)
class Dropped:
    """What was left out of the data."""

    missing_rows: int = 0
    zero_weight_rows: int = 0
    domains: int = 0  # that lost every row


@dataclass(frozen=True)
class DomainDesign:
    """One domain's labelled response, designs and weights."""

    y: pd.Series
    X: pd.DataFrame
    Z: pd.DataFrame
    R: pd.DataFrame
    weights: pd.Series


class RowSource(Protocol):
    """The usable rows of one data set."""

    layout: Layout
    domains: pd.Index  # the user's labels, sorted, each with at least one usable row
    nobs: int
    dropped: Dropped
    notes: tuple[str, ...]  # the text of each warning given while reading

    def pilot_rows(self) -> Array:
        """(n, d) a few thousand rows from across the data, times the root of their weights."""

    def summarise(self, transform: Array, whole: bool) -> Summaries:
        """One pass over the rows. `transform` is (d, k); `whole` asks for `Summaries.rest`."""

    def combine(self, shared: Array, by_domain: Array) -> Any:
        """`row @ shared + row[:u] @ by_domain[:, domain]` for each usable row, on its index."""

    def domain_design(self, domain: Any) -> DomainDesign: ...

    def domain_values(self, column: str) -> pd.Series:
        """By domain, the value of a column that must be constant and present in each."""
