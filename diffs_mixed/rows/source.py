"""What the estimators may ask of the rows, wherever those live."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.missing_codes import NaValues, Spread
from diffs_mixed.design.time import Clock
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.crossproducts import check_summary_size
from diffs_mixed.rows.serial import Decay, LastRows, Spacing


@dataclass(frozen=True)
class Summaries:
    """Weighted cross-products by domain of `stacked design @ transform`, which has k columns.

    Domains stand on the last axis, in the order of `domains`. The summaries of two sets of rows
    add up to those of both, if the transform is the same.
    """

    counts: Array  # (M,) rows
    local: Array  # (u, k, M) the first u columns against all
    rest_total: Array  # (k - u, k - u) the others against each other, summed over domains
    rest: Array | None  # (k - u, k - u, M) the same by domain, if asked for
    log_weight_sum: float
    domains: pd.Index
    sums: Array | None = None  # (1 + k, M) a constant against itself and all, under domain_effects

    def __add__(self, other: "Summaries") -> "Summaries":
        """Domains that only `other` has come last."""
        known, at = len(self.domains), self.domains.get_indexer(other.domains)
        new = at < 0
        at[new] = known + np.arange(new.sum())
        domains = self.domains.append(other.domains[new]) if new.any() else self.domains
        u, k, _ = self.local.shape
        check_summary_size(u, k, len(domains), self.rest is not None)

        def added(own: Array, others: Array) -> Array:
            total = np.zeros((*own.shape[:-1], len(domains)), own.dtype)
            total[..., :known] = own
            total[..., at] += others
            return total

        return Summaries(
            added(self.counts, other.counts),
            added(self.local, other.local),
            self.rest_total + other.rest_total,
            None if self.rest is None or other.rest is None else added(self.rest, other.rest),
            self.log_weight_sum + other.log_weight_sum,
            domains,
            None if self.sums is None or other.sums is None else added(self.sums, other.sums),
        )

    def in_order(self, order: Array) -> "Summaries":
        """The same, with the domains permuted."""
        return replace(
            self,
            counts=self.counts[order],
            local=self.local.take(order, axis=-1),
            rest=None if self.rest is None else self.rest.take(order, axis=-1),
            domains=self.domains[order],
            sums=None if self.sums is None else self.sums[:, order],
        )


@dataclass(frozen=True)
class Dropped:
    """What was left out of the data."""

    missing_rows: int = 0
    zero_weight_rows: int = 0
    domains: int = 0  # that lost every row


@dataclass(frozen=True)
class DomainDesign:
    """One domain's labelled response, less any offset, and its designs and weights."""

    y: pd.Series
    X: pd.DataFrame
    Z: pd.DataFrame
    R: pd.DataFrame
    weights: pd.Series


@dataclass(frozen=True)
class EncodedRows:
    """Rows to predict, all n of them in the caller's order."""

    index: pd.Index
    complete: Array  # (n,) bool
    design: Array  # (n, d) stacked, of which y is not to be read; NaN in incomplete rows
    weights: Array  # (n,) NaN where missing, which leaves a row complete
    domain_codes: Array | None  # (n,) positions in `domain_labels`, -1 where missing
    domain_labels: pd.Index | None  # distinct and sorted
    offset: Array | float = 0.0  # (n,) to be added to the means
    times: Array | None = None  # (n,) if the rows have them
    membership: Array | None = None  # (columns, n) of the membership, if the rows have those
    has_weights: bool = True  # False if the fit is weighted and these rows are not
    clock: Clock | None = None  # of the times


def no_weights_error(what: str) -> InputError:
    return InputError(
        f"{what} needs the rows' weights, since the fit is weighted. Include the fit's column of "
        "weights, or pass weights= (to get_prediction, for predictions); weights=1 serves all rows."
    )


class Rows(Protocol):
    """The usable rows of one data set."""

    layout: Layout
    domains: pd.Index  # the user's labels, sorted, each with at least one usable row
    nobs: int
    dropped: Dropped
    notes: tuple[str, ...]  # for the summary: the warnings given while reading, and the like
    wild_response: str | None  # a sentence on any response that looks like a slip
    coded_responses: Mapping[str, Spread]  # the response's columns that hold codes for "missing"
    spans: Array | None  # (2, M) each domain's first and last time
    lone: pd.DataFrame | None  # of domains that are not among `domains`; see `rows.lone`

    @property
    def index(self) -> pd.Index | None:
        """Of all the data's rows, usable or not; None unless they are in memory."""

    def pilot_rows(self) -> Array:
        """(n, d) a few thousand rows, times the root of their weights."""

    def triangular_factor(self) -> Array:
        """At most d rows with the weighted cross-product of all."""

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        """One pass over the rows, with the result in the order of `domains`.

        `transform` is (d, k); `by_domain` asks for `Summaries.rest`.
        """

    def reweighted(self, weights: Array) -> "Rows":
        """With a further weight on each usable row, in the order of `encoded`."""

    def encoded_by(self, encoding: Encoding) -> "Rows":
        """The same rows under an encoding with fewer columns."""

    def decorrelated(self, decay: Decay) -> "Rows":
        """Whose `summarise` takes from each row what AR(1) errors carry over from the last."""

    def among(self, marked: Array) -> "Rows":
        """Only the rows of the domains that are `marked` (M,)."""

    def during(self, first: float, last: float) -> "Rows":
        """Only the rows with such times, and the domains that have any."""

    def sample(self, n_rows: int) -> EncodedRows:
        """About so many rows, domain by domain and in the data's order, with their response."""

    def times(self) -> Array:
        """The distinct ones, sorted."""

    def spacing(self) -> Spacing: ...

    def last_rows(self) -> LastRows: ...

    def membership_columns(self) -> pd.DataFrame:
        """By domain, the columns of the membership, which must be constant in each."""

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> Any:
        """`row @ shared + [1, row[:u]] @ by_domain[:, domain]` for each usable row, on its index.

        A row holds the response less any offset, so a mean needs `add_offset`.
        """

    def encoded(self) -> EncodedRows:
        """The usable rows in their first order, for prediction."""

    def domain_design(self, domain: Any) -> DomainDesign: ...

    @property
    def column_names(self) -> list[Any]:
        """Of the data, whether or not the model uses them."""

    def columns(self, names: list[Any]) -> pd.DataFrame:
        """Some of the data's columns in the usable rows, in the order of `encoded`."""

    def domain_values(self, column: Any, gaps: NaValues | None = None) -> pd.Series:
        """By domain, the one value that a column has there.

        With `gaps`, rows may lack it or hold those codes, and a domain where all do is left out.
        A source with an `index` also takes a Series on it.
        """
