"""The learned encoding: everything needed to read new rows, and no training rows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy

from diffs_mixed.design.arrays import Arguments, frame_of_arrays
from diffs_mixed.design.coding import Coding
from diffs_mixed.design.encoder import Encoder
from diffs_mixed.design.evaluation import Factor, columns_of
from diffs_mixed.design.expression import parse_expression
from diffs_mixed.design.frames import as_frame, is_dask, names_in
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.notes import give_notes
from diffs_mixed.design.plain import (
    labels_from_plain,
    labels_to_plain,
    value_from_plain,
    value_to_plain,
)
from diffs_mixed.design.scope import Scope
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.rows.census import count_partitions
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.partitioned import DaskRows
from diffs_mixed.rows.source import EncodedRows, Rows
from diffs_mixed.rows.tasks import map_lazily, select, with_named_arguments


def outside_names(factors: tuple[Factor, ...]) -> set[str]:
    """The names that the factors take from the caller and not from the data."""
    names: set[str] = set()
    for factor in factors:
        if not factor.bare:
            expression = parse_expression(factor.code)
            names |= set(expression.functions) | (set(expression.variables) - set(factor.columns))
    return names


@dataclass(frozen=True, eq=False)
class Encoding:
    encoder: Encoder
    formula: str | None  # None for a model made from arrays
    groups_name: str  # for display
    groups: Any  # a column name, a list of them, or None if the labels were passed
    weights: Any  # a column name or None
    missing: str = "drop"
    arguments: Arguments | None = None  # of a model made from arrays

    @property
    def layout(self) -> Layout:
        return self.encoder.coding.layout

    def read(self, data: Any, *, groups: Any = None, weights: Any = None) -> Rows:
        """New rows, with their response, under this encoding."""
        frame, groups, weights = self._resolve(data, groups, weights, True, response=True)
        if is_dask(frame):
            used = select(frame, columns_of(self.encoder.factors), groups, weights)
            census = count_partitions(used, self.encoder, groups, weights)
            census.tally.check(self.missing)
            lazy = DaskRows(frame, self.encoder, groups, weights, census)
            lazy.notes = give_notes(census.tally, lazy.domains)
            return lazy
        table, values = self.encoder.admit(frame, groups, weights)
        table.tally.check(self.missing)
        rows = MemoryRows(table, values, self.encoder.coding)
        rows.notes = give_notes(table.tally, rows.domains)
        return rows

    def encode(
        self, data: Any, *, groups: Any = None, weights: Any = None, need_groups: bool = True
    ) -> EncodedRows:
        """Rows to predict, which need no response."""
        if is_dask(data):
            raise InputTypeError(
                "This needs the rows in memory. Call .compute() on the Dask frame."
            )
        return self.encoder.encode(*self._resolve(data, groups, weights, need_groups, False))

    def map_encoded(
        self,
        data: Any,
        function: Callable[[EncodedRows], Any],
        meta: pd.Series | pd.DataFrame,
        *,
        groups: Any = None,
        weights: Any = None,
        need_groups: bool = True,
    ) -> Any:
        """Lazily apply `function` to each encoded partition of a Dask frame.

        It returns a Series or DataFrame like `meta` on the rows' index, also for no rows.
        """
        frame, groups, weights = self._resolve(data, groups, weights, need_groups, False)
        used = select(frame, columns_of(self.encoder.factors[:-1]), groups, weights)
        return map_lazily(used, partial(_on_encoded, function, self.encoder, groups, weights), meta)

    def _resolve(
        self, data: Any, groups: Any, weights: Any, need_groups: bool, response: bool
    ) -> tuple[Any, Any, Any]:
        """The frame, with the domains and weights that go with it."""
        for factor in self.encoder.factors if response else self.encoder.factors[:-1]:
            factor.require_rowwise("computed for new data")
        if self.arguments is not None:
            frame = frame_of_arrays(data, self.arguments, response)
            groups = data.get("groups") if groups is None else groups
            weights = data.get("weights") if weights is None else weights
        else:
            frame = data if is_dask(data) else as_frame(data)
            groups = self.groups if groups is None else groups
            known = names_in(getattr(frame, "_meta", frame) if is_dask(frame) else frame)
            if weights is None and self.weights in known:
                weights = self.weights
        if need_groups and groups is None:
            raise InputError(
                "The model's domains were not given as a column name, so the new data need "
                "their own. Pass groups."
            )
        resolved = frame, groups if need_groups else None, weights
        return with_named_arguments(*resolved) if is_dask(frame) else resolved

    def unsaved_names(self) -> list[str]:
        """The caller's data that new rows need and `to_dict` leaves out."""
        reusable = tuple(factor for factor in self.encoder.factors if factor.rowwise)
        return sorted(outside_names(reusable) & self.encoder.scope.other_data())

    def to_dict(self) -> dict[str, Any]:
        """JSON-able data from which `from_dict` makes the same encoding."""
        return {
            "formula": self.formula,
            "groups_name": self.groups_name,
            "groups": value_to_plain(self.groups),
            "weights": value_to_plain(self.weights),
            "missing": self.missing,
            "arguments": value_to_plain(self.arguments),
            "layout": {key: value_to_plain(names) for key, names in asdict(self.layout).items()},
            "factors": [_factor_to_plain(factor) for factor in self.encoder.factors],
            "recipes": [
                [[code, _selector_to_plain(selector)] for code, selector in recipe]
                for recipe in self.encoder.coding.recipes
            ],
            "constants": self.encoder.scope.constants(),
        }

    @classmethod
    def from_dict(cls, plain: dict[str, Any], env: patsy.EvalEnvironment) -> "Encoding":
        """Runs none of the formula's code. `env` supplies its functions for later."""
        factors = tuple(map(_factor_from_plain, plain["factors"]))
        layout = Layout(**{key: value_from_plain(v) for key, v in plain["layout"].items()})
        recipes = tuple(
            tuple((code, _selector_from_plain(selector)) for code, selector in recipe)
            for recipe in plain["recipes"]
        )
        scope = Scope.capture(outside_names(factors), env.namespace)
        return cls(
            Encoder(factors, Coding(layout, recipes), scope.with_constants(plain["constants"])),
            plain["formula"],
            plain["groups_name"],
            value_from_plain(plain["groups"]),
            value_from_plain(plain["weights"]),
            plain["missing"],
            value_from_plain(plain["arguments"]),
        )


def _on_encoded(
    function: Callable[[EncodedRows], Any],
    encoder: Encoder,
    groups: Any,
    weights: Any,
    frame: pd.DataFrame,
) -> Any:
    return function(encoder.encode(frame, groups, weights))


def _selector_to_plain(selector: Any) -> Any:
    """Contrasts are mostly zeros, so only the rest is kept."""
    if isinstance(selector, int):
        return selector
    at = np.flatnonzero(selector)
    return {"length": len(selector), "at": at.tolist(), "values": selector[at].tolist()}


def _selector_from_plain(plain: Any) -> Any:
    if isinstance(plain, int):
        return plain
    selector = np.zeros(plain["length"])
    selector[plain["at"]] = plain["values"]
    return selector


def _factor_to_plain(factor: Factor) -> dict[str, Any]:
    return {
        "code": factor.code,
        "columns": list(factor.columns),
        "bare": factor.bare,
        "states": value_to_plain(list(factor.states)),
        "rowwise": factor.rowwise,
        "levels": None if factor.levels is None else labels_to_plain(factor.levels),
        "width": factor.width,
    }


def _factor_from_plain(plain: dict[str, Any]) -> Factor:
    return Factor(
        plain["code"],
        tuple(plain["columns"]),
        plain["bare"],
        tuple(value_from_plain(plain["states"])),
        plain["rowwise"],
        None if plain["levels"] is None else labels_from_plain(plain["levels"]),
        plain["width"],
    )
