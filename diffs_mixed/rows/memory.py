"""The rows of one pandas frame, held without a copy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from diffs_mixed.base.parallel import spans, thread_map, tuned_numpy
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import factorize, occurring, positions_in, recode
from diffs_mixed.design.encoding import SHARED_EFFECTS, Encoding
from diffs_mixed.design.factors import stored_columns
from diffs_mixed.design.frames import aligned_series
from diffs_mixed.design.labels import merged
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.design.terms import ResponseLags, response_lags
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.arrangement import arrange
from diffs_mixed.rows.crossproducts import chunk_rows, cross_products
from diffs_mixed.rows.serial import Decay, Design, LastRows, Spacing, TimeOrder, decorrelating
from diffs_mixed.rows.snapshot import Snapshot
from diffs_mixed.rows.source import DomainDesign, EncodedRows, Rows, Summaries

_PILOT_ROWS = 4096


class MemoryRows(Rows):
    """The `Rows` of one frame. It holds the factors' values, and makes the design in chunks."""

    readable = True

    def __init__(
        self, data: ModelFrame, values: dict[str, Array], encoding: Encoding, show_progress: bool
    ) -> None:
        super().__init__(encoding.layout, data.usable_domains[1], data.counts.usable)
        self._encoding, self._values = encoding, values
        self._description = "Reading rows" if show_progress else None
        self._weights = None if data.weights is None else data.weights.values
        self._times, self._decay = data.times, Decay(0.0, 1.0)
        self._lowered: Array | None = None  # by row of the frame, whether it was weighted down
        self._hold(*data.usable_domains)
        watched = dict(values)
        if self._weights is not None:
            watched[data.weights_name] = self._weights
        used = [*stored_columns(encoding.factors), encoding.time, *self.domains.names]
        self._snapshot = Snapshot(
            data.frame, watched, [*used, encoding.weights, *encoding.levels.columns]
        )
        self._values = self._values_under(encoding)

    def _values_under(self, encoding: Encoding) -> dict[str, Array]:
        def column(name: Any) -> pd.Series | None:
            return self._snapshot.column(name) if name in self._snapshot.names else None

        n, domains = len(self.domain_codes), (self.domain_codes, self.domains)
        return encoding.with_shared_effects(self._values, n, column, self._times, domains)

    def encoded_by(self, encoding: Encoding) -> "MemoryRows":
        rows = super().encoded_by(encoding)
        if encoding.levels is not self._encoding.levels:
            rows._values = self._values_under(encoding)
        return rows

    def _hold(self, codes: Array, domains: pd.Index) -> None:
        """`codes` give each row of the frame its position in `domains`, or −1 to leave it out."""
        self.domain_codes, self._arrangement = codes, arrange(codes, len(domains))
        self._order = TimeOrder(codes, domains, self._times)
        self.domains, self.nobs = domains, int(self._arrangement.counts.sum())

    @property
    def _usable(self) -> Array | slice:
        """The rows' positions, in the order of the frame."""
        codes = self.domain_codes
        return slice(None) if self.nobs == len(codes) else np.flatnonzero(codes >= 0)

    @property
    def index(self) -> pd.Index:
        return self._snapshot.index

    @property
    def response_lags(self) -> ResponseLags:
        return response_lags(self._encoding)

    @property
    def column_names(self) -> list[Any]:
        return self._snapshot.names

    def _weighted_design(
        self, positions: Array | slice, count: int, constant: bool = False
    ) -> Array:
        """(d, count) for positions in the frame; with `constant`, after a row of ones."""
        design = self._encoding.build(self._values, positions, count)
        if self.layout.origin is not None:
            design -= np.array(self.layout.origin)[:, None]
        if constant:
            design = np.vstack([np.ones(count), design])
        if self._weights is not None:
            design *= np.sqrt(self._weights[positions], dtype=float)
        return design

    def pilot_rows(self) -> Array:
        wanted = max(_PILOT_ROWS, 4 * len(self.layout.columns))
        places = np.arange(min(wanted, self.nobs))
        if self.nobs > wanted:  # one from each stretch, at random so as to miss no season
            edges = np.arange(wanted + 1) * self.nobs // wanted
            places = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        return self._weighted_design(self._arrangement.positions(places), len(places)).T

    def triangular_factor(self) -> Array:
        d = len(self.layout.columns)
        factor: Array = np.empty((0, d))
        with tuned_numpy():
            for span in spans(self.nobs, chunk_rows(d)):
                positions = self._arrangement.positions(span)
                design = self._weighted_design(positions, span.stop - span.start).T
                factor = merge_triangles(factor, design)
        return factor

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        self._snapshot.verify()
        absorbs, log_weight_sum = self.layout.absorbs_intercepts, 0.0
        design: Design = partial(self._weighted_design, constant=absorbs)
        if self._decay.correlation:
            design, log_weight_sum = decorrelating(design, *self._order.previous, self._decay)
        if self._weights is not None:
            log_weight_sum += float(np.log(self._weights[self._usable], dtype=float).sum())
        local, total, rest = cross_products(
            design,
            self._arrangement,
            block_diag(1.0, transform) if absorbs else transform,
            len(self.layout.local) + absorbs,
            by_domain,
            self._description,
        )
        local, sums = (local[1:, 1:], local[0]) if absorbs else (local, None)
        counts = self._arrangement.counts.copy()
        return Summaries(counts, local, total, rest, log_weight_sum, self.domains, sums)

    def decorrelated(self, decay: Decay) -> "MemoryRows":
        return self._with(_decay=decay)

    def only(self, keep: Array) -> "MemoryRows":
        """The usable rows that are marked in `keep`, which is as long as the frame."""
        codes = np.where(keep, self.domain_codes, -1)
        kept = occurring(codes, len(self.domains))
        rows = self._with(wild_response=None, coded_responses={}, spans=None)
        rows._hold(recode(codes, np.cumsum(kept) - 1), self.domains[kept])
        return rows

    def among(self, domains: pd.Index) -> "MemoryRows":
        return self.only(self.domains.isin(domains)[self.domain_codes])

    def during(self, first: float, last: float) -> "MemoryRows":
        assert self._times is not None
        return self.only((first <= self._times.values) & (self._times.values <= last))

    def continuing(self, last: pd.Series) -> "MemoryRows":
        assert self._times is not None
        times = last.copy(deep=True).reindex(self.domains).to_numpy()[self.domain_codes]
        return self.only(self._times.values != times)._with(_order=self._order)

    def gather(self, shares: pd.Series) -> Array:
        places = positions_in(shares.index, self.domains)
        chosen, counts = np.flatnonzero(places >= 0), self._arrangement.counts
        codes = np.repeat(places[chosen], counts[chosen])
        # At random, so as to miss no season.
        taken = np.random.default_rng(0).random(len(codes)) < shares.to_numpy()[codes]
        at = np.flatnonzero(np.repeat(places >= 0, counts))[taken]
        positions = self._arrangement.positions(at)
        design = self._encoding.build(self._values, positions, len(at))
        return np.vstack([codes[taken], self._weights_at(positions, len(at)), design])

    def peaks(self, shared: Array, own: Array) -> Array:
        def sizes(span: slice) -> Array:
            at, count = self._arrangement.positions(span), span.stop - span.start
            design = self._weighted_design(at, count, self.layout.absorbs_intercepts)
            local = own.take(self.domain_codes[at], axis=1)
            return np.abs(shared @ design + np.einsum("un,un->n", design[: len(own)], local))

        parts = thread_map(sizes, spans(self.nobs, chunk_rows(len(shared))))
        return np.maximum.reduceat(np.concatenate([*parts]), self._arrangement.starts)

    def ranges(self, columns: list[int]) -> Array:
        """(L, M) of some of the design's columns within each domain."""

        def part(span: slice) -> Array:
            at = self._arrangement.positions(span)
            return self._encoding.build(self._values, at, span.stop - span.start)[columns]

        parts = thread_map(part, spans(self.nobs, chunk_rows(len(self.layout.columns))))
        values, starts = np.hstack([*parts]), self._arrangement.starts
        return np.maximum.reduceat(values, starts, 1) - np.minimum.reduceat(values, starts, 1)

    def summed(self, ask: Callable[["MemoryRows"], Any]) -> Any:
        return ask(self)

    def ask_by_domain(self, ask: Callable[["MemoryRows"], Any]) -> Any:
        return ask(self)

    def changed_by_domain(self, change: Callable[["MemoryRows"], "MemoryRows"]) -> "MemoryRows":
        return change(self)

    def holds(self, column: Any, values: Any) -> bool:
        found = self.columns([column])[column].to_numpy(float, na_value=np.nan)
        found = found if self._lowered is None else found[~self._lowered[self._usable]]
        return bool(np.isclose(found[:, None], values, 1e-6).any())

    def sample(self, n_rows: int) -> EncodedRows:
        return self.first_rows(*self._sampled(n_rows))

    def first_rows(self, chosen: Array, most: int) -> EncodedRows:
        """Of the domains at these positions."""
        lengths = self._arrangement.counts[chosen].clip(max=most)
        positions = self._arrangement.runs(self._arrangement.starts[chosen], lengths)
        return self._encoded(positions, int(lengths.sum()))

    def times(self) -> Array:
        assert self._times is not None
        return np.unique(self._times.values[self._usable])

    def spacing(self) -> Spacing:
        timeline = self._order.timeline
        return Spacing.of(timeline.gaps[timeline.follows])

    def last_rows(self) -> LastRows:
        self._snapshot.verify()
        at = self._order.timeline.order[np.cumsum(self._arrangement.counts) - 1]
        assert self._times is not None
        design = self._encoding.build(self._values, at, len(at))
        return LastRows(self._times.values[at], self._weights_at(at, len(at)), design)

    def ends(self, first: int, last: int) -> EncodedRows:
        """At most so many of each domain's earliest rows and of its latest, by domain and time."""
        self._snapshot.verify()
        counts = self._arrangement.counts
        left = np.repeat(np.cumsum(counts), counts) - np.arange(self.nobs)
        at = self._order.timeline.order[(left <= last) | (np.repeat(counts, counts) - left < first)]
        return self._encoded(at, len(at))

    @property
    def _sound(self) -> Array:
        """The positions of the rows that were not weighted down, by domain and time."""
        at = self._order.timeline.order
        return at if self._lowered is None else at[~self._lowered[at]]

    def sound_times(self) -> tuple[Array, Array]:
        """The domain's position and the time of each of those."""
        assert self._times is not None
        return self.domain_codes[at := self._sound], self._times.values[at]

    def earliest_rows(self) -> Array:
        self._snapshot.verify()
        at = self._sound
        at = at[np.diff(self.domain_codes[at], prepend=-1) != 0]
        design = np.full((len(self.layout.columns), len(self.domains)), np.nan)
        design[:, self.domain_codes[at]] = self._encoding.build(self._values, at, len(at))
        return design

    def earlier(self, n: float) -> Array:
        """Among the rows of `encoded`, the position of each one's row at time − n, or −1."""
        places = np.full(len(self.domain_codes) + 1, -1)
        places[:-1][self._usable] = np.arange(self.nobs)
        return places[self._order.timeline.earlier(n)[self._usable]]

    def membership_columns(self) -> pd.DataFrame:
        counts, at = self._arrangement.counts, self._arrangement.positions(slice(None))
        columns = self._encoding.build_membership(self._values, at, self.nobs)
        if self._encoding.tries_membership:
            means = np.add.reduceat(columns, self._arrangement.starts, axis=1) / counts
            return pd.DataFrame(means.T, self.domains, list(self.layout.membership))
        firsts = columns[:, self._arrangement.starts]
        for name, column, first in zip(self.layout.membership, columns, firsts, strict=True):
            expected = np.repeat(first, counts)
            unequal = np.flatnonzero(column != expected)  # as a rule none, and isclose is slow
            close = np.isclose(column[unequal], expected[unequal], 1e-9, 1e-12 * np.ptp(first))
            if len(differs := unequal[~close]):
                raise varies_error(name, self.domains[np.unique(self.domain_codes[at][differs])])
        return pd.DataFrame(firsts.T, self.domains, list(self.layout.membership))

    def reweighted(self, weights: Array, part: "MemoryRows") -> "MemoryRows":
        """With a further weight on each row of a `part` of them, in the order of its `encoded`."""
        factors = np.ones(len(self.domain_codes))
        factors[part._usable] = weights
        product = factors * self._weights_at(slice(None), len(factors))
        return self._with(_weights=product, _lowered=factors < 1)

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> pd.Series:
        self._snapshot.verify()
        usable, result = self._usable, np.empty(self.nobs)

        def work(span: slice) -> None:
            positions = span if isinstance(usable, slice) else usable[span]
            design = self._encoding.build(self._values, positions, span.stop - span.start)
            own = by_domain[:, self.domain_codes[positions]]
            result[span] = shared @ design + own[0]
            result[span] += np.einsum("un,un->n", design[: len(own) - 1], own[1:])
            if add_offset:
                result[span] += self._encoding.offset(self._values, positions)

        with tuned_numpy():
            list(thread_map(work, spans(self.nobs, chunk_rows(len(shared))), self._description))
        return pd.Series(result, self.index[usable].copy(), copy=False)

    def encoded(self) -> EncodedRows:
        self._snapshot.verify()
        return self._encoded(self._usable, self.nobs)

    def _encoded(self, at: Array | slice, count: int) -> EncodedRows:
        encoding, values, has_membership = self._encoding, self._values, self.layout.membership
        shared = values.get(SHARED_EFFECTS)
        return EncodedRows(
            index=self.index[at],
            complete=np.ones(count, bool),
            design=encoding.build(values, at, count).T,
            weights=self._weights_at(at, count),
            domain_codes=self.domain_codes[at],
            domain_labels=self.domains,
            offset=encoding.offset(values, at),
            times=None if self._times is None else self._times.values[at],
            membership=encoding.build_membership(values, at, count) if has_membership else None,
            clock=encoding.clock,
            shared_effects=np.zeros((2, 1)) if shared is None else shared[:, at],
            response=values[encoding.factors[-1].code][at],
            trials=None if encoding.trials is None else values[encoding.trials][at],
        )

    def domain_design(self, domain: Any) -> DomainDesign:
        self._snapshot.verify()
        rows = self.first_rows(np.array([locate(self.domains, domain)]), self.nobs)
        design, index, layout = rows.design, rows.index, self.layout
        q, u = len(layout.heterogeneous), len(layout.local)
        return DomainDesign(
            y=pd.Series(design[:, -1], index, name=layout.response),
            X=pd.DataFrame(design[:, u:-1], index, list(layout.common)),
            Z=pd.DataFrame(design[:, :q], index, list(layout.heterogeneous)),
            R=pd.DataFrame(design[:, layout.random_positions], index, list(layout.random)),
            weights=pd.Series(rows.weights, index, name="weights"),
        )

    def _weights_at(self, positions: Array | slice, count: int) -> Array:
        return np.ones(count) if self._weights is None else self._weights[positions].astype(float)

    def columns(self, names: list[Any]) -> pd.DataFrame:
        table = pd.DataFrame({name: self._snapshot.column(name).array for name in names})
        return table.iloc[self._usable]

    def used_columns(self) -> pd.DataFrame:
        """Those that the model reads, in all rows."""
        names = (name for name in self._snapshot.names if name in self._snapshot.used)
        return pd.DataFrame({name: self._snapshot.column(name).array for name in names})

    def domain_values(self, column: Any, gaps: NaValues | None = None) -> pd.Series:
        if isinstance(column, pd.Series):
            series, column = aligned_series(column, self.index, "subgroups"), "subgroups"
        else:
            series = self._snapshot.column(column)
            if gaps is None:  # as given subgroups, which a refit reads again
                self._snapshot.used.add(column)
            else:
                series = gaps.blanked_series(series, column)
        starts, counts = self._arrangement.starts, self._arrangement.counts
        codes, labels = merged(*factorize(series, column), column)
        codes = codes[self._arrangement.positions(slice(None))]
        high = np.maximum.reduceat(codes, starts)
        if gaps is None and (lacking := np.minimum.reduceat(codes, starts) < 0).any():
            raise InputError(
                f"{column!r} has missing values in domain {quoted(self.domains[lacking][:3])}. "
                "Fill them in, or remove those rows."
            )
        differs = np.logical_or.reduceat((codes >= 0) & (codes != np.repeat(high, counts)), starts)
        if differs.any():
            raise varies_error(column, self.domains[differs])
        domains, high = self.domains[high >= 0], high[high >= 0]
        if isinstance(series.dtype, pd.CategoricalDtype):
            values = pd.Categorical.from_codes(high, labels, series.dtype.ordered)
            return pd.Series(values.remove_unused_categories(), domains, name=column)
        return pd.Series(labels[high], domains, name=column)


def merge_triangles(first: Array, second: Array) -> Array:
    """A triangular matrix with the summed cross-product of the two."""
    return np.asarray(np.linalg.qr(np.vstack([first, second]), "r"))


def varies_error(column: str, domains: pd.Index) -> InputError:
    return InputError(
        f"{column!r} must have one value in each domain, but varies within "
        f"{quoted(domains[:3])}. Give a column that is constant within domains."
    )


def locate(domains: pd.Index, domain: Any) -> int:
    """The position of one domain."""
    try:
        position = domains.get_loc(domain)
    except (KeyError, TypeError, pd.errors.InvalidIndexError):
        position = None
    if not isinstance(position, int | np.integer):
        examples = ", ".join(map(repr, domains[:3].tolist()))
        raise InputError(f"There is no domain {domain!r}. The labels look like {examples}.")
    return int(position)
