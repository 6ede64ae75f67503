"""What a loaded fit has in place of its rows."""

from dataclasses import dataclass
from typing import Any, NoReturn

import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.design.layout import Layout
from diffs_mixed.exceptions import StorageError
from diffs_mixed.rows.source import Dropped


def _refuse(what: str, remedy: str = "Fit the model to the data again") -> NoReturn:
    raise StorageError(f"{what} the training rows, which were not saved with this fit. {remedy}.")


@dataclass(eq=False)
class SavedRows:
    """A `Rows` that describes the rows, and explains why it cannot read them."""

    layout: Layout
    domains: pd.Index
    nobs: int
    dropped: Dropped
    notes: tuple[str, ...]
    index: None = None
    wild_response: str | None = None

    def pilot_rows(self) -> NoReturn:
        _refuse("A refit with these options needs")

    def summarise(self, transform: Array, by_domain: bool) -> NoReturn:
        _refuse("A refit with these options needs")

    def reweighted(self, weights: Array) -> NoReturn:
        _refuse("A refit with these options needs")

    def combine(self, shared: Array, by_domain: Array, add_offset: bool = False) -> NoReturn:
        _refuse(
            "fittedvalues, resid and predictions without data need", "Pass the rows to predict()"
        )

    def encoded(self) -> NoReturn:
        _refuse("Predictions without data need", "Pass the rows to predict() or get_prediction()")

    def domain_design(self, domain: Any) -> NoReturn:
        _refuse("domain_design needs")

    def domain_values(self, column: str) -> NoReturn:
        _refuse(f"Reading {column!r} needs", "Give subgroups as a mapping from domain to label")
