"""The caller's side of a prediction: its rows, its options and its warnings."""

import inspect
import warnings
from typing import Any

import numpy as np

from diffs_mixed.data.encoder import EncodedRows
from diffs_mixed.data.memory import MemoryRows
from diffs_mixed.data.source import RowSource
from diffs_mixed.exceptions import InputError, OptionError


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


def encoded_rows(source: RowSource) -> EncodedRows:
    """The usable rows of a source, in their first order."""
    if not isinstance(source, MemoryRows):
        raise InputError(
            "The rows are not in memory: they were not saved, or came from a Dask frame. Pass the "
            "rows to predict as data."
        )
    source._snapshot.verify()
    at = slice(None) if source._keep is None else np.flatnonzero(source._keep)
    count = source.nobs
    weights = np.ones(count) if source._weights is None else source._weights[at].astype(float)
    design = source._coding.build(source._values, at, count).T
    index, codes = source._snapshot.index[at], source._codes[at]
    return EncodedRows(index, np.ones(count, bool), design, weights, codes, source.domains)
