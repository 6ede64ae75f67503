"""Applying a learned encoding to one pandas frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._parallel import spans, thread_map
from diffs_mixed._typing import Array
from diffs_mixed.design.coding import Coding
from diffs_mixed.design.evaluation import Factor, columns_of, evaluate_factors
from diffs_mixed.design.levels import conform
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.table import Table
from diffs_mixed.rows.crossproducts import chunk_rows
from diffs_mixed.rows.source import EncodedRows


@dataclass(frozen=True, eq=False)
class Encoder:
    factors: tuple[Factor, ...]  # the response is the last
    coding: Coding
    scope: Scope

    def admit(
        self, frame: pd.DataFrame, groups: Any, weights: Any, for_prediction: bool = False
    ) -> tuple[Table, dict[str, Array]]:
        """The table and the values of its factors, which are none if no row is usable."""
        factors = self.factors[:-1] if for_prediction else self.factors
        table = Table(frame, columns_of(factors), groups, weights, for_prediction)
        found = evaluate_factors(table, factors, self.scope, probe=False)
        return table, {f.code: conform(found[f.code], f, table) for f in factors if found}

    def encode(self, frame: pd.DataFrame, groups: Any, weights: Any) -> EncodedRows:
        table, values = self.admit(frame, groups, weights, for_prediction=True)
        n, d = len(frame), len(self.coding.recipes)
        design = np.empty((n, d)) if table.keep is None else np.full((n, d), np.nan)
        positions = None if table.keep is None else np.flatnonzero(table.keep)

        def work(span: slice) -> None:
            rows = span if positions is None else positions[span]
            design[rows] = self.coding.build(values, rows, span.stop - span.start).T

        list(thread_map(work, spans(table.tally.usable, chunk_rows(d))))
        row_weights = np.ones(n)
        if table.weights is not None:
            row_weights[:] = table.weights.values
            if table.weights.missing is not None:
                row_weights[table.weights.missing] = np.nan
        complete = np.ones(n, bool) if table.keep is None else table.keep
        domains = table.domains
        codes, labels = (None, None) if domains is None else (domains.codes, domains.labels)
        return EncodedRows(frame.index.copy(), complete, design, row_weights, codes, labels)
