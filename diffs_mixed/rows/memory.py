"""The rows of one pandas frame, held without a copy."""

import copy
import zlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._parallel import serial_blas, spans, thread_map
from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.design.columns import factorize
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.frames import aligned_series, named_series
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.crossproducts import arrange, chunk_rows, cross_products
from diffs_mixed.rows.source import DomainDesign, Dropped, EncodedRows, Summaries

_PILOT_ROWS = 4096
_SAMPLED_VALUES = 2048


class MemoryRows:
    """The `Rows` of one frame. It holds the factors' values, and makes the design in chunks."""

    dropped = Dropped()
    notes: tuple[str, ...] = ()
    wild_response: str | None = None

    def __init__(
        self, data: ModelFrame, values: dict[str, Array], encoding: Encoding, show_progress: bool
    ) -> None:
        self.layout, self.nobs = encoding.layout, data.counts.usable
        self._encoding, self._values, self._keep = encoding, values, data.keep
        self._description = "Reading rows" if show_progress else None
        self._codes, self.domains = data.usable_domains
        self._arrangement = arrange(self._codes, len(self.domains))
        self._weights = None if data.weights is None else data.weights.values
        watched = dict(values)
        if self._weights is not None:
            watched[data.weights_name] = self._weights
        self._snapshot = _Snapshot(data.frame, watched)

    @property
    def index(self) -> pd.Index:
        return self._snapshot.index

    def weighted_design(self, positions: Array | slice, count: int) -> Array:
        """(d, count) for positions in the frame."""
        design = self._encoding.build(self._values, positions, count)
        if self._weights is not None:
            design *= np.sqrt(self._weights[positions], dtype=float)
        return design

    def pilot_rows(self) -> Array:
        self._snapshot.verify()
        wanted = max(_PILOT_ROWS, 4 * len(self.layout.columns))
        positions = np.arange(min(wanted, self.nobs))
        if self.nobs > wanted:  # one from each stretch, at random so as to miss no season
            edges = np.arange(wanted + 1) * self.nobs // wanted
            positions = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        if self._arrangement.order is not None:
            positions = self._arrangement.order[positions]
        return self.weighted_design(positions, len(positions)).T

    def triangular_factor(self) -> Array:
        """At most d rows with the weighted cross-product of all."""
        d = len(self.layout.columns)
        factor: Array = np.empty((0, d))
        with serial_blas():
            for span in spans(self.nobs, chunk_rows(d)):
                positions = self._arrangement.positions(span.start, span.stop)
                design = self.weighted_design(positions, span.stop - span.start).T
                factor = merge_triangles(factor, design)
        return factor

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        self._snapshot.verify()
        u = len(self.layout.local)
        products = cross_products(
            self.weighted_design, self._arrangement, transform, u, by_domain, self._description
        )
        log_weight_sum = 0.0
        if self._weights is not None:
            usable = self._weights if self._keep is None else self._weights[self._keep]
            log_weight_sum = float(np.log(usable, dtype=float).sum())
        return Summaries(self._arrangement.counts.copy(), *products, log_weight_sum, self.domains)

    def reweighted(self, weights: Array) -> "MemoryRows":
        rows = copy.copy(self)
        rows._weights = self._weights_at(slice(None), len(self._codes))
        rows._weights[slice(None) if self._keep is None else self._keep] *= weights
        return rows

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> pd.Series:
        self._snapshot.verify()
        usable = None if self._keep is None else np.flatnonzero(self._keep)
        result = np.empty(self.nobs)

        def work(span: slice) -> None:
            positions = span if usable is None else usable[span]
            design = self._encoding.build(self._values, positions, span.stop - span.start)
            own = by_domain[:, self._codes[positions]]
            result[span] = shared @ design + np.einsum("un,un->n", design[: len(own)], own)
            if add_offset:
                result[span] += self._encoding.offset(self._values, positions)

        with serial_blas():
            list(thread_map(work, spans(self.nobs, chunk_rows(len(shared))), self._description))
        index = self.index.copy() if usable is None else self.index[usable]
        return pd.Series(result, index, copy=False)

    def encoded(self) -> EncodedRows:
        self._snapshot.verify()
        at, count = slice(None) if self._keep is None else np.flatnonzero(self._keep), self.nobs
        weights = self._weights_at(at, count)
        design = self._encoding.build(self._values, at, count).T
        index, codes = self._snapshot.index[at], self._codes[at]
        complete, offset = np.ones(count, bool), self._encoding.offset(self._values, at)
        return EncodedRows(index, complete, design, weights, codes, self.domains, offset)

    def domain_design(self, domain: Any) -> DomainDesign:
        self._snapshot.verify()
        position, counts = locate(self.domains, domain), self._arrangement.counts
        start, count = int(counts[:position].sum()), int(counts[position])
        positions = self._arrangement.positions(start, start + count)
        design, index = (
            self._encoding.build(self._values, positions, count).T,
            self.index[positions],
        )
        layout = self.layout
        q, u = len(layout.heterogeneous), len(layout.local)
        return DomainDesign(
            y=pd.Series(design[:, -1], index, name=layout.response),
            X=pd.DataFrame(design[:, u:-1], index, list(layout.common)),
            Z=pd.DataFrame(design[:, :q], index, list(layout.heterogeneous)),
            R=pd.DataFrame(design[:, layout.random_positions], index, list(layout.random)),
            weights=pd.Series(self._weights_at(positions, count), index, name="weights"),
        )

    def _weights_at(self, positions: Array | slice, count: int) -> Array:
        return np.ones(count) if self._weights is None else self._weights[positions].astype(float)

    def domain_values(self, column: Any) -> pd.Series:
        if isinstance(column, pd.Series):
            series, column = aligned_series(column, self.index, "subgroups"), "subgroups"
        else:
            series = self._snapshot.column(column)
        positions, counts = self._arrangement.positions(0, self.nobs), self._arrangement.counts
        codes, labels = factorize(series, column)
        codes, starts = codes[positions], np.cumsum(counts) - counts
        low, high = np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
        if (low < 0).any():
            raise InputError(
                f"{column!r} has missing values in domain {quoted(self.domains[low < 0][:3])}. "
                "Fill them in, or remove those rows."
            )
        if (low != high).any():
            raise varies_error(column, self.domains[low != high])
        if isinstance(series.dtype, pd.CategoricalDtype):
            values = pd.Categorical.from_codes(low, dtype=series.dtype).remove_unused_categories()
            return pd.Series(values, self.domains, name=column)
        return pd.Series(labels[low], self.domains, name=column)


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


def _fingerprint(values: Array) -> tuple[int, int]:
    """The sum of the bits sees an edit; the sample sees a reordering."""
    bits = (
        values.view(f"u{values.itemsize}")
        if values.itemsize <= 8
        else values.astype("f8").view("u8")
    )
    sample = bits[:: max(1, len(bits) // _SAMPLED_VALUES)]
    return int(bits.sum(dtype=np.uint64)), zlib.crc32(sample.tobytes())


def _copies_on_write() -> bool:
    return not pd.__version__.startswith("2.") or pd.options.mode.copy_on_write is True


def _changed(name: Hashable) -> InputError:
    return InputError(
        f"{name!r} was changed in place after the model read it. "
        "Make the model again, or give it a copy of the data."
    )


class _Snapshot:
    """A frame as it was when read.

    Under copy-on-write a shallow copy is safe from pandas, but not from writes to an array
    underneath; so the arrays that the design reads are fingerprinted in any case.
    """

    def __init__(self, frame: pd.DataFrame, watched: Mapping[str, Array]) -> None:
        self._frame = frame.copy(deep=False)
        self._frame.index = frame.index.copy()
        self._watched = {name: (array, _fingerprint(array)) for name, array in watched.items()}
        self._column_prints: dict[Hashable, tuple[int, int]] = {}
        if not _copies_on_write():
            for position, (name, series) in enumerate(frame.items()):
                if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iufb":
                    self._column_prints[name] = _fingerprint(series.to_numpy())
                else:
                    self._frame.isetitem(position, series.array.copy())

    @property
    def index(self) -> pd.Index:
        return self._frame.index

    def verify(self) -> None:
        for name, (array, expected) in self._watched.items():
            if _fingerprint(array) != expected:
                raise _changed(name)

    def column(self, name: Hashable) -> pd.Series:
        series = named_series(self._frame, name, "The column")
        expected = self._column_prints.get(name)
        if expected is not None and _fingerprint(series.to_numpy()) != expected:
            raise _changed(name)
        return series
