"""A term's values at made-up rows, by which a fit knows the caller's functions again.

A file holds no code, so a loaded fit takes whatever function has the name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import Column
from diffs_mixed.design.expression import Categories, parse_expression
from diffs_mixed.design.factors import Factor, as_column, stored_columns
from diffs_mixed.design.lags import unlagged
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.design.plain import (
    labels_from_plain,
    labels_to_plain,
    value_from_plain,
    value_to_plain,
)
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.transforms import Recorder
from diffs_mixed.exceptions import DiffsMixedError, FormulaError

_ROWS = 32
_SAMPLED_ROWS = 4096
_CROWD = 5  # rows that share a value, or are averaged into one, so that it is no row's own
_TEXTS = ["", "a", "Bb c", "12", "2001-02-03"]


@dataclass(frozen=True, eq=False)
class Probe:
    inputs: Mapping[str, pd.Index]  # by column
    values: Array  # numbers, or labels as text

    def require_same(self, factor: Factor, scope: Scope) -> None:
        old, new = self.values, _values(factor, self.inputs, scope)
        same = (old.shape, old.dtype.kind) == (new.shape, new.dtype.kind)
        if same and old.dtype.kind == "f":
            size = np.abs(old).max(initial=0, where=np.isfinite(old))
            same = np.allclose(new, old, 1e-9, 1e-12 * size, equal_nan=True)
        if not same or (old.dtype.kind != "f" and (old != new).any()):
            raise FormulaError(
                f"{factor.code} no longer gives the values that it gave in the fit. Define "
                f"{quoted(_unsaved(factor, scope) or factor.outside_names())} as it was then, or "
                "pass it to load() in eval_env."
            )

    def to_plain(self) -> dict[str, Any]:
        inputs = [[name, labels_to_plain(values)] for name, values in self.inputs.items()]
        return {"inputs": inputs, "values": value_to_plain(self.values)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Probe":
        inputs = {name: labels_from_plain(values) for name, values in plain["inputs"]}
        return cls(inputs, value_from_plain(plain["values"]))


def probe(factor: Factor, data: ModelFrame, scope: Scope) -> Probe | None:
    """None if a file can hold all that the term needs, or the term rejects the made-up rows."""
    if not factor.rowwise or not _unsaved(factor, scope):
        return None
    positions = np.arange(data.counts.total)[data.usable_positions()]
    positions = positions[:: len(positions) // _SAMPLED_ROWS | 1]
    inputs = {
        name: _made_up(data.columns[name], positions, seed)
        for seed, name in enumerate(stored_columns([factor]))
    }
    try:
        return Probe(inputs, _values(factor, inputs, scope))
    except DiffsMixedError:
        return None


def _unsaved(factor: Factor, scope: Scope) -> list[str]:
    names = factor.outside_names(scope.parts)
    return sorted(name for name in names if scope.has_own(name) and not scope.is_constant(name))


def _made_up(whole: Column, positions: Array, seed: int) -> pd.Index:
    """Values like those at `positions`. Columns with different seeds are paired at random."""
    if whole.missing is not None:  # only a lag reads rows that lack a value
        positions = positions[~whole.missing[positions]]
    column = whole.series(positions)
    counts = column.value_counts(sort=False)
    shared = counts[counts >= _CROWD]
    if column.dtype.kind in "iufmM" and 2 * shared.sum() < len(column):
        ranks = column.rank(method="first").to_numpy() - 1
        blocks = ranks * np.clip(len(column) // _CROWD, 1, _ROWS) // len(column)
        values = pd.Index(column.groupby(blocks).mean().astype(column.dtype))
    else:
        values = shared.index.sort_values(key=lambda i: i.astype(str) if i.dtype == object else i)
        values = values if len(values) else pd.Index(_TEXTS)
    if isinstance(values, pd.CategoricalIndex):
        values = values.remove_unused_categories()
    spread = np.linspace(0, len(values) - 1, _ROWS).round().astype(int)
    return values[np.random.default_rng(seed).permutation(spread)].rename(None)


def _values(factor: Factor, inputs: Mapping[str, pd.Index], scope: Scope) -> Array:
    if factor.lags:
        scope = unlagged(scope)
    columns = {name: pd.Series(values, copy=True) for name, values in inputs.items()}
    recorder = Recorder(factor.states, learn=False)
    value = parse_expression(factor.code).evaluate(columns, scope, recorder)
    column = as_column(value.data if isinstance(value, Categories) else value, factor.code)
    if column.labels is None:
        return column.values.astype(float)
    return np.array([*map(str, column.labels), ""])[column.values]
