"""Pickles that refuse to carry rows, wherever an object or a function's closure hides them."""

import io
import pickle
from collections.abc import Callable, Collection
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

_COLUMNS = list | pd.Series | pd.DataFrame | pd.Index


class _HoldsRows(Exception):
    pass


def is_as_long(lengths: Collection[int], value: Any) -> bool:
    """Whether it has an entry for each row of data that have one of these lengths."""
    if isinstance(value, np.ndarray):
        return any(length in lengths for length in value.shape)
    return isinstance(value, _COLUMNS) and len(value) in lengths


def pickled_without(is_rows: Callable[[Any], object], value: Any) -> bytes | None:
    """None if it cannot be pickled, or any part of it `is_rows`.

    cloudpickle also carries lambdas and a notebook's functions, with the variables they read.
    """

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> None:
            if is_rows(part):
                raise _HoldsRows

    try:
        Pickler(stream := io.BytesIO()).dump(value)
    except (_HoldsRows, pickle.PicklingError, AttributeError, TypeError):
        return None
    return stream.getvalue()
