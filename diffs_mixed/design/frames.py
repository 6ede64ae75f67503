"""Whatever frame or arrays the user holds, as a pandas frame and values aligned with it."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import did_you_mean
from diffs_mixed.base.text import quoted
from diffs_mixed.design.columns import read_column, require_numbers, with_sorted_levels
from diffs_mixed.design.layout import INTERCEPT, MOST_COLUMNS, Layout
from diffs_mixed.exceptions import InputError, InputTypeError, LimitError

Arguments = dict[str, tuple[str, ...]]  # the names of each array's columns
_PREFIXES = {"exog_het": "z", "exog": "x", "exog_re": "r"}


def to_pandas(data: Any) -> Any:
    """A polars or pyarrow table or column, by its own converter."""
    converted = data.to_pandas()
    if isinstance(converted, pd.Series):
        return with_sorted_levels(_with_exact_integers(converted, data))
    names = _column_names(data)
    # The order of a categorical that came from pandas was somebody's choice.
    metadata = getattr(getattr(data, "schema", None), "pandas_metadata", None) or {}
    chosen = [c["name"] for c in metadata.get("columns", ()) if c["pandas_type"] == "categorical"]
    for position, (name, series) in enumerate(list(converted.items())):
        if names.count(name) == 1 and name not in chosen:
            mended = with_sorted_levels(_with_exact_integers(series, data[name]))
            if mended is not series:
                converted.isetitem(position, mended)
    return converted


def _column_names(table: Any) -> list[Any]:
    return list(getattr(table, "column_names", None) or getattr(table, "columns", ()))


def _table_to_pandas(table: Any) -> Any:
    """A column that pandas cannot hold becomes one of lists, which is refused only if used."""
    try:
        return to_pandas(table)
    except ImportError as error:
        raise InputTypeError(
            "A polars frame is read through pyarrow: pip install pyarrow."
        ) from error
    except Exception:
        if not hasattr(table, "select"):
            raise
    columns = []
    for name in _column_names(table):
        try:
            columns.append(to_pandas(table[name]).rename(name))
        except Exception:
            columns.append(pd.Series([[]] * len(table), name=name))
    return pd.concat(columns, axis=1)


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
        data = _table_to_pandas(data)
    elif isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
        one_row = isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values()))
        try:
            data = pd.DataFrame([data] if one_row else _flat_columns(data))
        except (ValueError, TypeError) as error:
            raise InputError(f"The columns in data do not form a table: {error}.") from error
    elif isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data):
        data = _frame_of_records(data)
    elif isinstance(data, list) and not data:
        raise InputError("data is an empty list. Give it a dict for each row.")
    if not isinstance(data, pd.DataFrame):
        raise InputTypeError(
            "data must be a pandas, polars or Dask DataFrame, a pyarrow Table, a dict of columns "
            f"or a list with a dict for each row, not {type(data).__name__}."
        )
    return data


def _frame_of_records(records: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
    """A key that a record lacks is a missing value."""
    columns: dict[Any, Any] = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = columns[name] = [record.get(name) for record in records]
        # A gap turns integers into floats, which would merge identifiers above 2**53.
        if {*map(type, values)} == {int, type(None)}:
            columns[name] = pd.array(values)
    return pd.DataFrame(columns)


def _flat_columns(data: Any) -> dict[Any, Any]:
    """Of a dict or a structured array. A matrix becomes a column of rows, refused only if used."""
    columns = {
        name: data[name] for name in (data if isinstance(data, Mapping) else data.dtype.names)
    }
    matrices = (n for n, c in columns.items() if isinstance(c, np.ndarray) and c.ndim > 1)
    return columns | {name: list(columns[name]) for name in matrices}


def names_in(frame: Any) -> list[Any]:
    """What can be asked for by name: columns and index levels."""
    names = [*frame.columns, *(name for name in frame.index.names if name is not None)]
    return [name for name in names if name is not pd.NA]  # which cannot be compared


def is_name(value: Any, names: Collection[Any]) -> bool:
    parts = value if isinstance(value, tuple) else [value]
    return all(map(pd.api.types.is_scalar, parts)) and value in names


def named_series(frame: pd.DataFrame, name: Hashable, role: str) -> pd.Series:
    """A column, or else an index level."""
    if name in frame.columns:
        series = frame[name]
        if isinstance(series, pd.DataFrame):
            raise InputError(f"The data have several columns named {name!r}. Keep or rename one.")
        if isinstance(series.dtype, pd.ArrowDtype) and "_view" in str(series.dtype):
            # pandas cannot take rows of these.
            return series.array.__arrow_array__().to_pandas().set_axis(series.index)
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
    remedy = "Make it a column of the data, or pass .to_numpy() if it is in the rows' order."
    if not values.index.is_unique:
        raise InputError(f"{role} has repeated index labels unlike the data's. {remedy}")
    comparable = values.index.nlevels == index.nlevels
    positions = values.index.get_indexer(index) if comparable else np.full(len(index), -1)
    if (positions < 0).any():
        absent = int((positions < 0).sum())
        raise InputError(f"The index of {role} lacks {absent:,} of the data's rows. {remedy}")
    return values.iloc[positions]


def suggestion(name: Any, known: Iterable[Any]) -> str:
    """A sentence with the nearest known name, or with some of them if none is near."""
    known = [item for item in known if item is not None]
    listing = f"The columns are {quoted(known, 8)}." if known else "The data have no columns."
    return did_you_mean(name, known) or listing


def _as_block(values: Any, argument: str) -> pd.DataFrame:
    """A frame whose columns are labelled by text only where the user did so."""
    if hasattr(values, "to_pandas"):
        values = to_pandas(values)
    if isinstance(values, pd.Series):
        return values.to_frame()
    if isinstance(values, pd.DataFrame):
        block = values
    else:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise InputError(f"{argument} has rows of unequal length.") from error
        if array.ndim not in (1, 2):
            raise InputTypeError(
                f"{argument} must be a dense array of one or two dimensions, "
                f"not {type(values).__name__} of shape {array.shape}."
            )
        names = getattr(getattr(values, "design_info", None), "column_names", None)
        block = pd.DataFrame(array, columns=names, copy=False)
    if block.shape[1] > MOST_COLUMNS:
        raise LimitError(
            f"{argument} has {block.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Each row must be an observation."
        )
    return block


def _blocks(given: Mapping[str, Any], groups: Any) -> tuple[dict[str, pd.DataFrame], pd.Index]:
    """The arguments as frames of the same rows, and their index."""
    blocks = {name: _as_block(v, name) for name, v in given.items() if v is not None}
    blocks = {name: b for name, b in blocks.items() if b.shape[1] or name == "exog_het"}
    indexed = [name for name in blocks if isinstance(given[name], pd.Series | pd.DataFrame)]
    leader = (indexed or list(blocks))[0]
    index = blocks[leader].index
    for name, block in blocks.items():
        if len(block) != len(index):
            raise InputError(
                f"{name} has {len(block):,} rows but {leader} has {len(index):,}. "
                "Give each one row an observation."
            )
        if name in indexed and not block.index.equals(index):
            raise InputError(
                f"{name} and {leader} have different indexes. Align them, or pass .to_numpy() "
                "to match by position."
            )
    if not indexed and isinstance(groups, pd.Series) and len(groups) == len(index):
        return blocks, groups.index  # plain arrays have no index of their own to align by
    return blocks, index


def _numbers(series: pd.Series, name: str, argument: str) -> pd.Series:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iufb":
        return series.reset_index(drop=True)
    column = read_column(series, name)
    require_numbers(column, name, argument)
    return pd.Series(column.floats(), copy=False)


def _frame(columns: dict[str, pd.Series], index: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame(columns, copy=False)
    frame.index = index
    return frame


def _equal(a: pd.Series, b: pd.Series) -> bool:
    left, right = a.to_numpy(), b.to_numpy()
    return all(np.array_equal(left[:n], right[:n], equal_nan=True) for n in (16, None))


def learn_arrays(given: Mapping[str, Any], groups: Any) -> tuple[pd.DataFrame, Layout, Arguments]:
    """Name the columns of endog, exog_het, exog and exog_re, and set them in one frame."""
    for argument in ("endog", "exog_het"):
        if given[argument] is None:
            raise InputTypeError(f"{argument} is needed, but is None.")
    blocks, index = _blocks(given, groups)
    if "endog" not in blocks or blocks["endog"].shape[1] != 1:
        raise InputError("endog must be one column.")
    if not blocks["exog_het"].shape[1]:
        raise InputError("exog_het has no columns. Give it at least a column of ones.")
    columns: dict[str, pd.Series] = {}
    names: Arguments = {}
    taken = {label for block in blocks.values() for label in block.columns}
    for argument in ("endog", *_PREFIXES):
        own: list[str] = []
        for j, (label, raw) in enumerate(blocks.get(argument, pd.DataFrame()).items(), 1):
            default = "y" if argument == "endog" else f"{_PREFIXES[argument]}{j}"
            while default in taken:
                default += "_"
            name = label if isinstance(label, str) else default
            series = _numbers(raw, name, argument)
            twins = (*names["exog_het"], *names["exog"]) if argument == "exog_re" else ()
            twin = next((other for other in twins if _equal(series, columns[other])), None)
            unnamed = not isinstance(label, str) and argument != "endog"
            if unnamed and INTERCEPT not in {*taken, *columns} and (series == 1).all():
                name = INTERCEPT
            if twin in own or (twin is None and name in columns):
                raise InputError(
                    f"The column {twin or name!r} is given twice, the second time in {argument}. "
                    "Remove it there, or rename it if it is another column."
                )
            columns.setdefault(twin or name, series)
            own.append(twin or name)
        names[argument] = tuple(own)
    z = names["exog_het"]
    random = z if given["exog_re"] is None else names["exog_re"]
    extra = tuple(name for name in random if name not in z)
    layout = Layout(names["endog"][0], z, extra, names["exog"], random)
    return _frame(columns, index), layout, names


def frame_of_arrays(data: Any, names: Arguments, response: bool) -> pd.DataFrame:
    """New data for a model made from arrays."""
    needed = []
    covered: set[str] = set()
    for argument, own in names.items():
        if set(own) - covered and (response or argument != "endog"):
            needed.append(argument)
        covered |= set(own)
    if not isinstance(data, Mapping) or any(data.get(name) is None for name in needed):
        raise InputTypeError(
            f"This model was made from arrays, so new data is a dict with {quoted(needed)} "
            "and, where domains matter, 'groups'."
        )
    given = {argument: data[argument] for argument in needed}
    for argument, value in given.items():
        if len(names[argument]) > 1 and not isinstance(value, pd.Series) and np.ndim(value) == 1:
            given[argument] = np.asarray(value)[None]  # one row
    blocks, index = _blocks(given, data.get("groups"))
    columns: dict[str, pd.Series] = {}
    for argument in needed:
        own, block = names[argument], blocks.get(argument, pd.DataFrame())
        if block.columns.is_unique and set(own) <= set(block.columns):
            block = block[list(own)]
        elif block.shape[1] != len(own) or any(
            label in own and label != name for label, name in zip(block.columns, own, strict=True)
        ):
            raise InputError(
                f"{argument} must have the columns {quoted(own, 8)}, but has "
                f"{quoted(block.columns, 8)}."
            )
        for name, (_, series) in zip(own, block.items(), strict=True):
            columns.setdefault(name, _numbers(series, name, argument))
    return _frame(columns, index)
