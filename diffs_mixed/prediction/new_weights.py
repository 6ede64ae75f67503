"""Whether new rows bring the weights that a weighted fit expects."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from diffs_mixed._warn import warn
from diffs_mixed.design.frames import names_in
from diffs_mixed.exceptions import DiffsMixedWarning


def warn_of_weights() -> None:
    warn(
        "The fit is weighted, but the new rows have no weights and are taken to have weight 1. "
        "Include the fit's column of weights, or pass weights.",
        DiffsMixedWarning,
    )


def has_column(data: Any, name: Any) -> bool:
    """For any frame, table or dict of arrays."""
    if isinstance(data, Mapping):
        return data.get(name) is not None
    if isinstance(data, pd.DataFrame):
        return name in names_in(data)
    if hasattr(data, "collect_schema"):  # a lazy polars frame warns if asked for its columns
        return name in data.collect_schema()
    return name in getattr(data, "column_names", getattr(data, "columns", ()))
