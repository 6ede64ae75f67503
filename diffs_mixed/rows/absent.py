"""What a fit has in place of its rows, once it is loaded, updated or stripped of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.missing_codes import NaValues, Spread
from diffs_mixed.exceptions import StorageError
from diffs_mixed.rows.source import Dropped, Rows


@dataclass(eq=False)
class AbsentRows:
    """A `Rows` that describes the rows, and explains why it cannot read them."""

    layout: Layout
    domains: pd.Index
    nobs: int
    dropped: Dropped
    notes: tuple[str, ...]
    why: str = "were not saved with this fit"
    spans: Array | None = None
    lone: pd.DataFrame | None = None
    index: None = None
    wild_response: str | None = None
    coded_responses: Mapping[str, Spread] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, why: str) -> "AbsentRows":
        return cls(
            rows.layout,
            rows.domains,
            rows.nobs,
            rows.dropped,
            rows.notes,
            why,
            rows.spans,
            rows.lone,
        )

    def _refuse(self, what: str, remedy: str = "Fit the model to the data again") -> NoReturn:
        raise StorageError(f"{what} the training rows, which {self.why}. {remedy}.")

    def _refuse_refit(self, *args: Any, **options: Any) -> NoReturn:
        self._refuse("A refit with these options needs")

    pilot_rows = triangular_factor = summarise = _refuse_refit
    reweighted = encoded_by = decorrelated = among = during = _refuse_refit
    sample = times = spacing = last_rows = membership_columns = _refuse_refit

    @property
    def column_names(self) -> list[Any]:
        self._refuse("Reading a column needs", "Pass a frame that has it as data=")

    def columns(self, names: list[Any]) -> NoReturn:
        self._refuse("Reading a column needs", "Pass a frame that has it as data=")

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> NoReturn:
        self._refuse(
            "fittedvalues, resid and predictions without data need", "Pass the rows to predict()"
        )

    def encoded(self) -> NoReturn:
        self._refuse(
            "Predictions without data need", "Pass the rows to predict() or get_prediction()"
        )

    def domain_design(self, domain: Any) -> NoReturn:
        self._refuse("domain_design needs")

    def domain_values(self, column: str, gaps: NaValues | None = None) -> NoReturn:
        remedy = "Give subgroups as a mapping from domain to label"
        self._refuse(
            f"Reading {column!r} needs", remedy if gaps is None else "Pass a frame as data="
        )
