"""What the estimators may ask of the rows, wherever those live."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.missing_codes import NaValues, Spread
from diffs_mixed.design.response import ResponseProfile
from diffs_mixed.design.terms import ResponseLags
from diffs_mixed.design.time import Clock
from diffs_mixed.exceptions import InputError, StorageError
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
    response: Array | None = None  # (n,) to the last digit, if they are a fit's or a transfer's
    shared_effects: Array = field(default_factory=lambda: np.zeros((2, 1)))  # see `Levels.offset`
    trials: Array | None = None  # (n,) of a binomial response, if the rows have them


def no_weights_error(what: str) -> InputError:
    return InputError(
        f"{what} needs the rows' weights, since the fit is weighted. Include the fit's column of "
        "weights, or pass weights= (to get_prediction, for predictions); weights=1 serves all rows."
    )


@dataclass(eq=False, repr=False)
class Rows:
    """The usable rows of one data set, which `MemoryRows` and `DaskRows` can read.

    This class alone describes them, and explains why it cannot read them. A fit has it in place of
    its rows once it is loaded, updated or stripped of them.
    """

    layout: Layout
    domains: pd.Index  # the user's labels, sorted, each with at least one usable row
    nobs: int
    dropped: Dropped = field(default_factory=Dropped)
    notes: tuple[str, ...] = ()  # for the summary: the warnings given while reading, and the like
    why: str = "were not saved with this fit"  # unless they are `readable`
    spans: Array | None = None  # (2, M) each domain's first and last time
    lone: pd.DataFrame | None = None  # of domains that are not among `domains`; see `rows.lone`
    wild_response: str | None = None  # a sentence on any response that looks like a slip
    # The response's columns that hold codes for "missing".
    coded_responses: Mapping[str, Spread] = field(default_factory=dict)
    response: ResponseProfile | None = None  # unless it has labels
    shape_notes: tuple[str, ...] = ()  # for the summary of a Gaussian fit

    readable: ClassVar[bool] = False

    def absent(self, why: str) -> "Rows":
        """What a fit may keep without any row."""
        described = self.layout, self.domains, self.nobs, self.dropped, self.notes
        return Rows(*described, why, self.spans, self.lone, shape_notes=self.shape_notes)

    def _with(self, **changes: Any) -> Self:
        """A view, which shares all other attributes."""
        rows = object.__new__(type(self))
        vars(rows).update(vars(self), **changes)
        return rows

    def _refuse(
        self,
        what: str = "A refit with these options needs",
        remedy: str = "Fit the model to the data again",
    ) -> NoReturn:
        raise StorageError(f"{what} the training rows, which {self.why}. {remedy}.")

    @property
    def index(self) -> pd.Index | None:
        """Of all the data's rows, usable or not; None unless they are in memory."""
        return None

    @property
    def response_lags(self) -> ResponseLags:
        self._refuse()

    def pilot_rows(self) -> Array:
        """(n, d) a few thousand rows, times the root of their weights."""
        self._refuse()

    def triangular_factor(self) -> Array:
        """At most d rows with the weighted cross-product of all."""
        self._refuse()

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        """One pass over the rows, with the result in the order of `domains`.

        `transform` is (d, k); `by_domain` asks for `Summaries.rest`.
        """
        self._refuse()

    def gather(self, shares: pd.Series) -> Array:
        """(2 + d, n) about these `shares` of some domains' rows, in at most one pass.

        Each has its domain's position in `shares`, its weight and its design.
        """
        self._refuse()

    def peaks(self, shared: Array, own: Array) -> Array:
        """(M,) the largest size of `row @ shared + row[:u] @ own[:, domain]`, in one pass.

        The rows are those that `summarise` reads: weighted, and under domain_effects after a 1.
        """
        self._refuse()

    def summed(self, ask: Callable[[Any], Any]) -> Any:
        """The sum of the answers for parts of the rows, each given as `MemoryRows`."""
        self._refuse()

    def ask_by_domain(self, ask: Callable[[Any], Any]) -> Any:
        """The sum of the answers for sets of whole domains, each given as `MemoryRows`."""
        self._refuse()

    def changed_by_domain(self, change: Callable[[Any], Any]) -> "Rows":
        """With each such set replaced by the same rows under other weights."""
        self._refuse()

    def holds(self, column: Any, values: Any) -> bool:
        """Whether a row that was not weighted down has one of these values."""
        self._refuse()

    def encoded_by(self, encoding: Encoding) -> Self:
        """The same rows under an encoding that needs no other factors."""
        return self._with(_encoding=encoding, layout=encoding.layout)

    def decorrelated(self, decay: Decay) -> "Rows":
        """Whose `summarise` takes from each row what AR(1) errors carry over from the last."""
        self._refuse()

    def among(self, domains: pd.Index) -> "Rows":
        """Only the rows of these domains."""
        self._refuse()

    def during(self, first: float, last: float) -> "Rows":
        """Only the rows with such times, and the domains that have any."""
        self._refuse()

    def continuing(self, last: pd.Series) -> "Rows":
        """Without the rows at these times by domain, from which errors are still carried over."""
        self._refuse()

    def sample(self, n_rows: int) -> EncodedRows:
        """About so many rows, domain by domain and in the data's order, with their response."""
        self._refuse()

    def sampling(self, n_rows: int) -> "Rows":
        """A short-lived view whose `summarise` also collects such a `sample` from all the data."""
        return self

    def _sampled(self, n_rows: int) -> tuple[Array, int]:
        """The positions of a sample's domains, and the most rows of each."""
        chosen = np.arange(0, len(self.domains), -(-self.nobs // n_rows))
        return chosen, 2 * n_rows // len(chosen) + 1

    def times(self) -> Array:
        """The distinct ones, sorted."""
        self._refuse()

    def spacing(self) -> Spacing:
        self._refuse()

    def last_rows(self) -> LastRows:
        self._refuse()

    def earliest_rows(self) -> Array:
        """(d, M) the design in each domain's earliest row that was not weighted down, or NaN."""
        self._refuse()

    def membership_columns(self) -> pd.DataFrame:
        """By domain, the membership's columns. Only terms that a fit chose may vary in one."""
        self._refuse()

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> Any:
        """`row @ shared + [1, row[:u]] @ by_domain[:, domain]` for each usable row, on its index.

        A row holds the response less any offset, so a mean needs `add_offset`.
        """
        self._refuse(
            "fittedvalues, resid and predictions without data need", "Pass the rows to predict()"
        )

    def mapped(self, function: Callable[[EncodedRows], Any], meta: Any) -> Any:
        """The function of `encoded`, which gives a Series or frame like `meta`; lazily on Dask."""
        return function(self.encoded())

    def encoded(self) -> EncodedRows:
        """The usable rows in their first order, for prediction."""
        self._refuse(
            "Predictions without data need", "Pass the rows to predict() or get_prediction()"
        )

    def domain_design(self, domain: Any) -> DomainDesign:
        self._refuse("domain_design needs")

    @property
    def column_names(self) -> list[Any]:
        """Of the data, whether or not the model uses them."""
        self._refuse("Reading a column needs", "Pass a frame that has it as data=")

    def columns(self, names: list[Any]) -> pd.DataFrame:
        """Some of the data's columns in the usable rows, in the order of `encoded`."""
        self._refuse("Reading a column needs", "Pass a frame that has it as data=")

    def domain_values(self, column: Any, gaps: NaValues | None = None) -> pd.Series:
        """By domain, the one value that a column has there.

        With `gaps`, rows may lack it or hold those codes, and a domain where all do is left out.
        A source with an `index` also takes a Series on it.
        """
        remedy = "Give subgroups as a mapping from domain to label"
        self._refuse(
            f"Reading {column!r} needs", remedy if gaps is None else "Pass a frame as data="
        )
