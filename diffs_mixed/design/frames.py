"""Finding columns, and values given beside them, in whatever frame the user holds."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.design.labels import suggestion
from diffs_mixed.exceptions import InputError, InputTypeError


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "npartitions")


def to_pandas(data: Any) -> Any:
    """A polars or pyarrow table or column, by its own converter."""
    converted = data.to_pandas()
    if isinstance(converted, pd.Series):
        return _with_exact_integers(converted, data)
    if isinstance(converted, pd.DataFrame) and converted.columns.is_unique:
        names = list(getattr(data, "column_names", None) or getattr(data, "columns", ()))
        for name, dtype in converted.dtypes.items():
            if dtype == np.float64 and isinstance(name, str) and name in names:
                series = converted[name]
                if (exact := _with_exact_integers(series, data[name])) is not series:
                    converted[name] = exact
    return converted


def _with_exact_integers(converted: pd.Series, column: Any) -> pd.Series:
    """A null turns integers into floats, which would merge identifiers above 2**53."""
    if converted.dtype != np.float64:
        return converted
    arrow = column.to_arrow() if hasattr(column, "to_arrow") else column
    if not str(getattr(arrow, "type", "")).startswith(("int", "uint")):
        return converted
    return pd.Series(pd.arrays.ArrowExtensionArray(arrow), converted.index, name=converted.name)


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame that shares the user's memory where it can."""
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "collect") and hasattr(data, "collect_schema"):
        raise InputTypeError("data is a lazy polars frame. Call .collect() on it first.")
    if hasattr(data, "to_pandas"):
        data = to_pandas(data)
    elif isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
        one_row = isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values()))
        try:
            data = pd.DataFrame([data] if one_row else data)
        except (ValueError, TypeError) as error:
            raise InputError(f"The columns in data do not form a table: {error}.") from error
    if not isinstance(data, pd.DataFrame):
        raise InputTypeError(
            "data must be a pandas, polars or Dask DataFrame, a pyarrow Table or a dict of "
            f"columns, not {type(data).__name__}."
        )
    return data


def names_in(frame: Any) -> list[Any]:
    """What can be asked for by name: columns and index levels."""
    return [*frame.columns, *(name for name in frame.index.names if name is not None)]


def is_name(value: Any, names: Collection[Any]) -> bool:
    return (pd.api.types.is_scalar(value) or _is_flat_tuple(value)) and value in names


def _is_flat_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and all(map(pd.api.types.is_scalar, value))


def named_series(frame: pd.DataFrame, name: Hashable, role: str) -> pd.Series:
    """A column, or else an index level."""
    if name in frame.columns:
        series = frame[name]
        if isinstance(series, pd.DataFrame):
            raise InputError(f"The data have several columns named {name!r}. Keep or rename one.")
        return series
    if name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), copy=False)
    raise InputError(
        f"{role} {name!r} is not a column or index level of the data. "
        + suggestion(name, names_in(frame))
    )


def aligned_series(values: Any, index: pd.Index, role: str) -> pd.Series:
    """One value a row: a Series is matched by index, anything else by position."""
    if isinstance(values, pd.DataFrame):
        values = values.squeeze(axis=1)
    if isinstance(values, pd.Series):
        return values if values.index.equals(index) else reindexed(values, index, role)
    if hasattr(values, "to_pandas"):
        values = to_pandas(values)
    if isinstance(values, Mapping | set) or not pd.api.types.is_list_like(values):
        raise InputTypeError(
            f"{role} must be a column name or one value a row, not {type(values).__name__}."
        )
    if isinstance(values, pd.DataFrame):
        values = values.squeeze(axis=1)
    if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
        values = values[:, 0]
    if getattr(values, "ndim", 1) != 1:
        raise InputError(f"{role} must have one value a row, but has shape {values.shape}.")
    series = pd.Series(values, copy=False)
    if len(series) != len(index):
        raise InputError(
            f"{role} has {len(series):,} values but the data have {len(index):,} rows. "
            "Give one value a row, or a column name."
        )
    return series


def reindexed(values: Any, index: pd.Index, role: str) -> Any:
    """The rows of a Series or DataFrame that have these labels."""
    remedy = "Make it a column of the data, or pass .to_numpy() to match by position."
    if not values.index.is_unique:
        raise InputError(f"{role} has repeated index labels unlike the data's. {remedy}")
    comparable = values.index.nlevels == index.nlevels
    positions = values.index.get_indexer(index) if comparable else np.full(len(index), -1)
    if (positions < 0).any():
        absent = int((positions < 0).sum())
        raise InputError(f"The index of {role} lacks {absent:,} of the data's rows. {remedy}")
    return values.iloc[positions]
