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
from diffs_mixed.design.factors import Factor, columns_of, evaluate_factors, lags_of
from diffs_mixed.design.lags import with_lags
from diffs_mixed.design.model_frame import ModelFrame, Roles, RowCounts, column_name, group_names
from diffs_mixed.design.probes import Probe, probe
from diffs_mixed.design.response import ResponseProfile, profile
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.wild_values import Extent, extent
from diffs_mixed.exceptions import DiffsMixedWarning, InputError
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
    time_unit: str | None
    probes: dict[str, Probe]  # by factor; none if the encoding is known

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
            self.time_unit or other.time_unit,
            other.probes | self.probes,
        )


class Partition:
    """A pandas frame with the roles of its columns. Its terms are evaluated once."""

    def __init__(self, frame: pd.DataFrame, roles: Roles, alone: bool = True) -> None:
        self.frame, self.roles = frame, roles
        self._alone = alone

    def argument_names(self) -> tuple[Any, Any]:
        """Under which new data have their groups and weights; None for values that were passed."""
        groups, weights, _ = self.roles
        return group_names(groups, self.frame), column_name(weights, self.frame)

    def model_frame(
        self, factors: Sequence[Factor], scope: Scope, for_prediction: bool = False
    ) -> ModelFrame:
        frame = self.frame
        if calls := lags_of(factors):
            frame = with_lags(frame, calls, self.roles.groups, self.roles.time, scope)
        return ModelFrame(frame, columns_of(factors), self.roles, for_prediction)

    def scan(self, factors: Sequence[Factor], scope: Scope, learn: bool) -> Contents:
        """Evaluate the factors. With `learn`, also find their states, levels and widths."""
        self._data = data = self.model_frame(factors, scope)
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
        usable = data.usable_domains[1]
        unit = (
            data.times.unit if data.times is not None and data.times.written.notna().any() else None
        )
        probes = {o.factor.code: p for o in observed if (p := probe(o.factor, data, scope))}
        return Contents(
            data.counts, labels, usable, order, observed, notes, extents, response, unit, probes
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

    def rows(self, encoding: Encoding) -> MemoryRows:
        """Of the values that `scan` found."""
        _require_unit(encoding, self._data)
        values = encoding.conform(self._data, self._evaluated)
        return MemoryRows(self._data, values, encoding, show_progress=self._alone)

    def encode(self, encoding: Encoding, response: bool = False) -> EncodedRows:
        """Every row, usable or not. Only without its `response` is the offset known."""
        factors = encoding.factors if response else encoding.factors[:-1]
        data = self.model_frame(factors, encoding.scope, for_prediction=True)
        _require_unit(encoding, data)
        evaluated = evaluate_factors(data, factors, encoding.scope, False)
        for note in dict.fromkeys(note for value in evaluated.values() for note in value.notes):
            warn(note, DiffsMixedWarning)
        for code in lags_of(factors):
            if self._alone and data.counts.missing.get(code) == len(self.frame):
                warn(
                    f"No row has {code}, so all predictions are NaN. Lags come from the frame that "
                    "is passed: include each domain's earlier rows.",
                    DiffsMixedWarning,
                )
        values = encoding.conform(data, evaluated)
        n, d = len(self.frame), len(encoding.layout.columns)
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
        times, membership = None if data.times is None else data.times.values, None
        if encoding.layout.membership:
            membership = np.zeros((len(encoding.layout.membership), n))
            at = data.usable_positions()
            membership[:, at] = encoding.build_membership(values, at, data.counts.usable)
        weighted = data.weights is not None or not encoding.weighted
        return EncodedRows(
            index, complete, design, weights, codes, labels, offset, times, membership, weighted
        )


def _require_unit(encoding: Encoding, data: ModelFrame) -> None:
    times = data.times
    if times is not None and times.unit != encoding.time_unit and not np.isnan(times.values).all():
        raise InputError(
            f"The time {times.name!r} holds {times.unit}, but the fit's held {encoding.time_unit}. "
            "Convert it to the same."
        )
