"""Reading one pandas frame: all the data if they are in memory, or one partition of them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.parallel import spans, thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.coding import Observed, observe
from diffs_mixed.design.columns import Column, occurring
from diffs_mixed.design.encoding import SHARED_EFFECTS, Encoding
from diffs_mixed.design.factors import Factor, columns_of, evaluate_factors, lags_of, stored_columns
from diffs_mixed.design.frames import named_series, names_in
from diffs_mixed.design.labels import form_of
from diffs_mixed.design.lags import add_lags, refuse_wrong_neighbours
from diffs_mixed.design.missing_codes import Spread
from diffs_mixed.design.model_frame import ModelFrame, Roles, column_name, group_names
from diffs_mixed.design.probes import probe
from diffs_mixed.design.response import profile
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.wild_values import Extent, extent
from diffs_mixed.exceptions import DiffsMixedWarning, FormulaError
from diffs_mixed.rows.contents import Contents, time_spans
from diffs_mixed.rows.crossproducts import chunk_rows
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import EncodedRows


class Partition:
    """A pandas frame with the roles of its columns. Its terms are evaluated once."""

    def __init__(self, frame: pd.DataFrame, roles: Roles, alone: bool = True) -> None:
        self.frame, self.roles = frame, roles
        self._alone = alone

    def argument_names(self) -> tuple[Any, Any]:
        """Under which new data have their groups and weights; None for values that were passed."""
        roles = self.roles
        return group_names(roles.groups, self.frame), column_name(roles.weights, self.frame)

    def model_frame(
        self, factors: Sequence[Factor], scope: Scope, for_prediction: bool = False
    ) -> ModelFrame:
        frame, roles = self.frame, self.roles
        if roles.na_values.given:
            ids = [*self._names_of_groups(), *(n for n in roles.labels if n in names_in(frame))]
            weights = column_name(roles.weights, frame)
            names = [*stored_columns(factors), *ids, *{weights, roles.time} - {None}]
            frame = roles.na_values.blanked(frame, names, ids)
        data = ModelFrame(frame, stored_columns(factors), roles, for_prediction)
        if calls := lags_of(factors):
            add_lags(data, calls, scope)
        data.exclude_incomplete(columns_of(factors))
        return data

    def _names_of_groups(self) -> list[Any]:
        names = self.argument_names()[0]
        return names if isinstance(names, list) else [names] * (names is not None)

    def evaluate(self, factors: Sequence[Factor], scope: Scope, learn: bool = False) -> int:
        """The count of usable rows. With `learn`, the factors find their states."""
        self._data = data = self.model_frame(factors, scope)
        for factor in factors if learn else ():
            if factor.dependences():
                refuse_wrong_neighbours(factor, data, self.argument_names()[0])
        self._evaluated = evaluate_factors(data, factors, scope, probe=learn)
        return data.counts.usable

    def scan(self, factors: Sequence[Factor], scope: Scope, learn: bool) -> Contents:
        """Evaluate the factors. With `learn`, also find their levels and widths."""
        self.evaluate(factors, scope, learn)
        data, observed, response = self._data, [], None
        for code, value in self._evaluated.items() if learn else ():
            for doubt in value.doubts:
                raise FormulaError(doubt)
            if not self._alone:
                value.factor.require_rowwise("computed by partition")
            observed.append(observe(value, data, response=code == factors[-1].code))
        if observed and observed[-1].seen is None:
            response = profile(self._evaluated[factors[-1].code].column.values, data)
        assert data.domains is not None
        domains, times = data.domains, data.times
        codes, usable = data.usable_domains
        lone = usable[np.bincount(codes[codes >= 0]) == 1] if self.roles.absorbs else usable[:0]
        computed = [
            o.factor for o in observed if not (o.factor.bare or o.factor.expression.categorized)
        ]
        unfilled = {
            name: domains.labels[occurring(domains.codes[lacking], len(domains.labels))]
            for name in self.roles.by_domain
            if name in columns_of(factors) and (lacking := data.columns[name].missing) is not None
        }
        return Contents(
            counts=data.counts,
            all_domains=domains.labels,
            domains=usable,
            lone=lone,
            order=domains.order,
            notes=tuple(note for value in self._evaluated.values() for note in value.notes),
            spreads=self._spreads(data, factors),
            unfilled=unfilled,
            clock=times.clock if times is not None and times.written.notna().any() else None,
            spans=None if times is None else time_spans(codes, usable, times.values),
            observed=observed,
            extents=self._extents(observed[:-1]),
            response=response,
            forms={n: form_of(data.columns[n]) for n in columns_of(computed)},
            probes={o.factor.code: p for o in observed if (p := probe(o.factor, data, scope))},
        )

    def _spreads(self, data: ModelFrame, factors: Sequence[Factor]) -> dict[str, Spread]:
        """A code is no fault as a level of C(x), or where the formula names it, as in x == 999."""
        spreads, computed = {}, [f for f in factors if not f.bare or f.lags]
        named = {abs(float(n)) for f in computed for n in re.findall(r"\b\d+\.?\d*", f.code)}
        quantities = [f for f in factors if f.bare or not f.expression.categorized]
        lagged = {name for names in lags_of(factors).values() for name in names}
        ids = self._names_of_groups()
        for name in (name for name in stored_columns(quantities) if name not in ids):
            column = data.columns[name]
            if column.kind == "number" and not self.roles.na_values.has_none(name):
                spread = Spread.of(column, None if name in lagged else data.keep)
                suspects = frozenset(v for v in spread.suspects if abs(v) not in named)
                spreads[name] = replace(spread, suspects=suspects)
        return spreads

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
        """Of the values that `evaluate` found."""
        values = encoding.conform(self._data, self._evaluated)
        return MemoryRows(self._data, values, encoding, show_progress=self._alone)

    def encode(self, encoding: Encoding, response: bool = False) -> EncodedRows:
        """Every row, usable or not. Only without its `response` is the offset known."""
        factors = encoding.factors if response else encoding.factors[:-1]
        data = self.model_frame(factors, encoding.scope, for_prediction=True)
        for name, spread in encoding.judged(self._spreads(data, encoding.factors[:-1])).items():
            raise spread.error(name, " New rows are read with the fit's na_values.")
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
        if encoding.levels.by_time is not None and data.times is not None:
            encoding.levels.by_time.warn_of_new(data.times.values[data.usable_positions()])
        domains = None if data.domains is None else (data.domains.codes, data.domains.labels)
        values = encoding.with_shared_effects(
            encoding.conform(data, evaluated),
            len(self.frame),
            partial(_column, data.frame),
            data.times,
            domains,
        )
        return _all_rows(data, values, encoding)


def _column(frame: pd.DataFrame, name: Any) -> pd.Series | None:
    return named_series(frame, name, "The column") if name in names_in(frame) else None


def _all_rows(data: ModelFrame, values: dict[str, Array], encoding: Encoding) -> EncodedRows:
    n, d, count = len(data.frame), len(encoding.layout.columns), data.counts.usable
    design = np.empty((n, d)) if data.keep is None else np.full((n, d), np.nan)
    usable, weights, membership = data.usable_positions(), np.ones(n), None

    def work(span: slice) -> None:
        positions = span if isinstance(usable, slice) else usable[span]
        design[positions] = encoding.build(values, positions, span.stop - span.start).T

    list(thread_map(work, spans(count, chunk_rows(d))))
    if data.weights is not None:
        weights[:] = data.weights.values
        if data.weights.missing is not None:
            weights[data.weights.missing] = np.nan
    if encoding.layout.membership:
        membership = np.zeros((len(encoding.layout.membership), n))
        membership[:, usable] = encoding.build_membership(values, usable, count)
    return EncodedRows(
        index=data.frame.index.copy(),
        complete=np.ones(n, bool) if data.keep is None else data.keep,
        design=design,
        weights=weights,
        domain_codes=None if data.domains is None else data.domains.codes,
        domain_labels=None if data.domains is None else data.domains.labels,
        offset=-design[:, -1],  # the response is 0
        times=None if data.times is None else data.times.values,
        membership=membership,
        has_weights=data.weights is not None or not encoding.weighted,
        clock=encoding.clock,
        shared_effects=values.get(SHARED_EFFECTS, np.zeros((2, 1))),
        trials=None if encoding.trials is None else values.get(encoding.trials),
    )
