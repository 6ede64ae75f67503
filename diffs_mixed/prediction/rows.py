"""The caller's side of a prediction: its rows, its options and its warnings."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.data.encoder import EncodedRows
from diffs_mixed.data.frames import names_in
from diffs_mixed.data.memory import MemoryRows
from diffs_mixed.data.partitioned import DaskRows
from diffs_mixed.data.source import RowSource
from diffs_mixed.exceptions import DiffsMixedWarning, InputTypeError, OptionError, StorageError


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        shown = repr(value) if isinstance(value, str) else f"of type {type(value).__name__}"
        raise OptionError(f"Unknown {name} {shown}. Choose from {', '.join(map(repr, choices))}.")


def warn(text: str, category: type[Warning]) -> None:
    """Warn at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("diffs_mixed."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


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


def encoded_rows(source: RowSource) -> EncodedRows:
    """The usable rows of a source, in their first order."""
    remedy = "Pass the rows to get_prediction() as a frame in memory."
    if isinstance(source, DaskRows):
        raise InputTypeError(f"The rows came from a Dask frame. {remedy}")
    if not isinstance(source, MemoryRows):
        raise StorageError(f"The training rows were not saved with this fit. {remedy}")
    source._snapshot.verify()
    at = slice(None) if source._keep is None else np.flatnonzero(source._keep)
    count = source.nobs
    weights = np.ones(count) if source._weights is None else source._weights[at].astype(float)
    design = source._coding.build(source._values, at, count).T
    index, codes = source._snapshot.index[at], source._codes[at]
    return EncodedRows(index, np.ones(count, bool), design, weights, codes, source.domains)
