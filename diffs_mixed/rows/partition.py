"""Reading one pandas frame: all the data if they are in memory, or one partition of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._parallel import spans, thread_map
from diffs_mixed._warn import warn
from diffs_mixed.design.coding import Observed, observe
from diffs_mixed.design.columns import Column, union
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import Factor, columns_of, evaluate_factors
from diffs_mixed.design.model_frame import ModelFrame, RowCounts, column_name, group_names
from diffs_mixed.design.response import ResponseProfile, profile
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.wild_values import Extent, extent
from diffs_mixed.exceptions import DiffsMixedWarning
from diffs_mixed.rows.crossproducts import chunk_rows
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import EncodedRows


@dataclass(frozen=True)
class Contents:
    """What must be known of all the rows before any can be encoded. It adds over partitions."""

    counts: RowCounts
    all_domains: pd.Index
    domains: pd.Index  # those with a usable row
    order: pd.Index | None  # the categories, if the domains are an ordered categorical
    observed: list[Observed]  # by factor; none if no row is usable or the encoding is known
    notes: tuple[str, ...]  # warnings from evaluating the terms
    extents: dict[str, Extent]  # by numeric covariate; none if the encoding is known
    response: ResponseProfile | None  # None where `observed` is empty

    def __add__(self, other: "Contents") -> "Contents":
        observed = self.observed or other.observed
        if self.observed and other.observed:
            observed = [a + b for a, b in zip(self.observed, other.observed, strict=True)]
        extents = self.extents | other.extents
        for name in self.extents.keys() & other.extents.keys():
            extents[name] = self.extents[name] + other.extents[name]
        response = self.response or other.response
        if self.response and other.response:
            response = self.response + other.response
        return Contents(
            self.counts + other.counts,
            union(self.all_domains, other.all_domains),
            union(self.domains, other.domains),
            self.order,
            observed,
            tuple(dict.fromkeys(self.notes + other.notes)),
            extents,
            response,
        )


class Partition:
    """A pandas frame with its `groups` and `weights`. Its terms are evaluated once."""

    def __init__(self, frame: pd.DataFrame, groups: Any, weights: Any, alone: bool = True) -> None:
        self.frame, self.groups, self.weights = frame, groups, weights
        self._alone = alone

    def argument_names(self) -> tuple[Any, Any]:
        """Under which new data have their groups and weights; None for values that were passed."""
        return group_names(self.groups, self.frame), column_name(self.weights, self.frame)

    def model_frame(self, factors: Sequence[Factor], for_prediction: bool = False) -> ModelFrame:
        names = columns_of(factors)
        return ModelFrame(self.frame, names, self.groups, self.weights, for_prediction)

    def scan(self, factors: Sequence[Factor], scope: Scope, learn: bool) -> Contents:
        """Evaluate the factors. With `learn`, also find their states, levels and widths."""
        self._data = data = self.model_frame(factors)
        self._evaluated = evaluate_factors(data, factors, scope, probe=learn)
        observed = []
        for code, value in self._evaluated.items() if learn else ():
            if not self._alone:
                value.factor.require_rowwise("computed by partition")
            observed.append(observe(value, data, response=code == factors[-1].code))
        assert data.domains is not None
        labels, order = data.domains.labels, data.domains.order
        notes = tuple(note for value in self._evaluated.values() for note in value.notes)
        extents = self._extents(observed[:-1])
        response = None
        if observed:
            response = profile(self._evaluated[factors[-1].code].column.values, data)
        return Contents(
            data.counts, labels, data.usable_domains[1], order, observed, notes, extents, response
        )

    def _extents(self, covariates: Sequence[Observed]) -> dict[str, Extent]:
        """Of each numeric term or, since a spline hides a wild value, of the columns under it."""
        columns: dict[str, Column] = {}
        for factor in (found.factor for found in covariates if found.seen is None):
            if factor.bare or factor.states:
                columns |= {name: self._data.columns[name] for name in factor.columns}
            else:
                columns[factor.code] = self._evaluated[factor.code].column
        return {
            name: extent(column.values, self._data.keep)
            for name, column in columns.items()
            if column.kind == "number" and column.values.ndim == 1
        }

    def rows(self, encoding: Encoding, contents: Contents) -> MemoryRows:
        """Of the values that `scan` found."""
        values = encoding.conform(self._data, self._evaluated)
        return MemoryRows(self._data, values, encoding, show_progress=self._alone)

    def encode(self, encoding: Encoding) -> EncodedRows:
        """Every row, usable or not, without its response."""
        factors = encoding.factors[:-1]
        data = self.model_frame(factors, for_prediction=True)
        evaluated = evaluate_factors(data, factors, encoding.scope, False)
        for note in dict.fromkeys(note for value in evaluated.values() for note in value.notes):
            warn(note, DiffsMixedWarning)
        values = encoding.conform(data, evaluated)
        n, d = len(self.frame), len(encoding.recipes)
        design = np.empty((n, d)) if data.keep is None else np.full((n, d), np.nan)
        usable = None if data.keep is None else np.flatnonzero(data.keep)

        def work(span: slice) -> None:
            positions = span if usable is None else usable[span]
            design[positions] = encoding.build(values, positions, span.stop - span.start).T

        list(thread_map(work, spans(data.counts.usable, chunk_rows(d))))
        weights = np.ones(n)
        if data.weights is not None:
            weights[:] = data.weights.values
            if data.weights.missing is not None:
                weights[data.weights.missing] = np.nan
        complete = np.ones(n, bool) if data.keep is None else data.keep
        domains = data.domains
        codes, labels = (None, None) if domains is None else (domains.codes, domains.labels)
        index, offset = self.frame.index.copy(), -design[:, -1]  # the response is 0
        return EncodedRows(index, complete, design, weights, codes, labels, offset)
