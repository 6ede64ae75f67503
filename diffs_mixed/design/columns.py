"""Any column a user holds, reduced to numbers or to coded labels."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from diffs_mixed.base.parallel import long_range, long_spans, long_sum, thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputError, InputTypeError

Kind = Literal["number", "flag", "text", "category", "date"]
_NUMBER_TEXT = re.compile(r"[-+−(<>]?\s?[$€£¥]?\s?[-+]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%$€£)]?")
_DATE_TEXT = re.compile(r"(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/]\d\d?[-/]\d{2,4})([ T]\d\d?:.*)?")
_PLACEHOLDERS = {"", "-", "--", ".", "?", "n/a", "#n/a", "na", "nan", "null", "none", "missing"}
_INSPECTED_LABELS = 1000
_OBJECT_NUMBERS = {"floating", "mixed-integer-float", "decimal", "integer-na", "empty"}
_OBJECT_DATES = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}
_PROBE_ROWS = 1024


@dataclass(frozen=True)
class Column:
    """Numbers, (n,) or (n, c), perhaps the user's own memory; or codes into `labels`."""

    kind: Kind
    values: Array
    missing: Array | None = None  # None if no row is
    labels: pd.Index | None = None
    ordered: bool = False  # as a pandas categorical
    infinite: bool = False  # False if surely no value is

    @property
    def width(self) -> int:
        return 1 if self.values.ndim == 1 else int(self.values.shape[1])

    def coded(self, name: str) -> tuple[Array, pd.Index]:
        """The same values as codes, which are -1 where missing, and labels."""
        if self.labels is not None:
            return self.values, self.labels
        if self.values.ndim > 1:
            raise InputError(f"{name!r} has several columns, so it cannot be categorical.")
        if self.kind == "flag":
            codes, labels = self.values.astype(np.int8), pd.Index([False, True])
        else:
            codes, labels = factorize(pd.Series(self.values, copy=False), name)
        if self.missing is not None:
            codes[self.missing] = -1
        return codes, labels

    def floats(self) -> Array:
        """A copy of the numbers, with NaN where they are missing."""
        values = self.values.astype(float)
        if self.missing is not None:
            values[self.missing] = np.nan
        return values

    def series(self, positions: Array | slice = slice(None), keep_codes: bool = False) -> pd.Series:
        """Some rows as a formula's code sees them, in memory of their own."""
        values, labels = self.values[positions], self.labels
        if labels is not None:
            if keep_codes or self.kind == "category":
                return pd.Series(pd.Categorical.from_codes(values, labels, self.ordered))
            return pd.Series(labels.array.take(values, allow_fill=True), dtype=labels.dtype)
        # Narrow types would overflow silently in I(month ** 2).
        wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(values.dtype.kind)
        wide = None if values.dtype == np.uint64 else wide
        series = pd.Series(np.array(values, dtype=wide), copy=False)
        if self.missing is not None and (missing := self.missing[positions]).any():
            return series.mask(missing)
        return series

    def scattered(self, positions: Array, length: int) -> "Column":
        """This column of some rows, set among all. The others are never read."""

        def spread(part: Array, fill: int) -> Array:
            whole = np.full((length, *part.shape[1:]), fill, part.dtype)
            whole[positions] = part
            return whole

        missing = None if self.missing is None else spread(self.missing, 0)
        fill = 0 if self.labels is None else -1
        return replace(self, values=spread(self.values, fill), missing=missing)


def by_row(mask: Array) -> Array:
    """(n,) whether anything in each row is set."""
    return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))


def _any_or_none(mask: Array) -> Array | None:
    return mask if mask.any() else None


def number_column(values: Array) -> Column:
    if values.dtype.kind != "f":
        return Column("flag" if values.dtype.kind == "b" else "number", values)
    with np.errstate(all="ignore"):  # one quick pass clears the usual, clean column
        if np.isfinite(long_sum(values)):
            return Column("number", values)
    missing = by_row(np.isnan(values))
    return Column("number", values, _any_or_none(missing), infinite=bool(np.isinf(values).any()))


def with_sorted_levels(series: pd.Series) -> pd.Series:
    """An unordered categorical of polars or Arrow lists its levels as the rows happened to come."""
    if not isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.ordered:
        return series
    levels = series.dtype.categories
    return series.cat.reorder_categories(levels[sort_order(levels)])


def decoded(series: pd.Series) -> pd.Series:
    """Sparse values as dense ones, and an Arrow dictionary as a categorical."""
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(series.dtype, pd.ArrowDtype) and str(series.dtype).startswith("dictionary"):
        return with_sorted_levels(series.array.__arrow_array__().to_pandas())
    return series


def read_column(series: pd.Series, name: str) -> Column:
    """Normalise a column of any pandas dtype."""
    series = decoded(series)
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith(("decimal", "null")):
        return read_column(series.astype(object), name)
    if isinstance(dtype, np.dtype) and dtype.kind in "iufb":
        return number_column(series.to_numpy())
    content = pd.api.types.infer_dtype(series, skipna=True) if dtype == np.dtype(object) else ""
    if dtype.kind == "c" or content == "complex":
        raise InputTypeError(f"{name!r} holds complex numbers. Use their real part or modulus.")
    if dtype.kind == "f" or content in _OBJECT_NUMBERS:
        return number_column(series.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind in "iub" or content in ("integer", "boolean"):
        flag = dtype.kind == "b" or content == "boolean"
        try:
            values = series.to_numpy(bool if flag else np.int64, na_value=False if flag else 0)
        except (OverflowError, ValueError):
            return number_column(series.to_numpy(np.float64, na_value=np.nan))
        return Column("flag" if flag else "number", values, _any_or_none(series.isna().to_numpy()))
    codes, labels = factorize(series, name)
    kind: Kind = "text"
    if isinstance(dtype, pd.CategoricalDtype):
        kind = "category"
    elif dtype.kind in "mM" or labels.inferred_type in _OBJECT_DATES:
        kind = "date"
    ordered = bool(getattr(dtype, "ordered", False))
    return Column(kind, codes, _any_or_none(codes < 0), labels, ordered)


def disguised_text(labels: pd.Index, name: str) -> str | None:
    """Why text that is mostly numbers or dates is no categorical, if it is such text."""
    texts = [str(label).strip() for label in labels[:_INSPECTED_LABELS]]
    real = [text for text in texts if text.lower() not in _PLACEHOLDERS]
    dates = [text for text in real if _DATE_TEXT.fullmatch(text)]
    if 2 * len(dates) > len(real):
        return (
            f"{name!r} holds dates as text, such as {dates[0]!r}. Convert them with "
            f"pd.to_datetime and then to a number, or write C({name}) if they are categories."
        )
    if 2 * sum(bool(_NUMBER_TEXT.fullmatch(text)) for text in real) <= len(real):
        return None
    unreadable = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").isna().to_numpy()
    return (
        f"{name!r} is text that looks like numbers, such as {texts[unreadable.argmax()]!r}. "
        "Read the file with decimal=, thousands= or na_values=, or convert it with "
        'pd.to_numeric(..., errors="coerce"), which makes NaN of such text. '
        f"If its values are categories, write C({name})."
    )


def date_message(name: str, example: Any) -> str:
    return (
        f"{name!r} holds dates or durations, such as {str(example)!r}. Turn it into a number in "
        f"the unit you mean, as with .dt.year or .dt.days, or write C({name}) for one level each."
    )


def not_numbers(column: Column, name: str) -> str | None:
    """How to make numbers of labels that seem to stand for them."""
    if column.labels is None:
        return None
    if column.kind != "category":
        reason = disguised_text(column.labels, name) if column.kind == "text" else None
        return reason and reason.partition(" If its values")[0]
    if column.labels.dtype.kind in "iuf":
        return f"{name!r} is a categorical. For its numbers, convert it with .astype(float)."
    return (
        f"{name!r} is a categorical with labels such as {example_of(column.labels)!r}. If they "
        "are Stata's value labels, read the numbers with pd.read_stata(..., "
        "convert_categoricals=False); otherwise .map() each to its number, then .astype(float)."
    )


def require_numbers(column: Column, name: str, role: str) -> None:
    """Refuse labels where only numbers will do."""
    if column.labels is None:
        return
    example = example_of(column.labels)
    if column.kind == "date":
        raise InputError(date_message(name, example).partition(", or write")[0] + ".")
    if reason := not_numbers(column, name):
        raise InputError(f"{role} must be numeric. {reason}")
    raise InputError(
        f"{role} must be numeric, but {name!r} holds labels such as {example!r}. "
        "Convert it to numbers."
    )


def example_of(labels: pd.Index) -> Any:
    """A label to show as an example."""
    return next(iter(labels[:1].tolist()), None)


def code_type(count: int) -> type:
    """The narrowest integer that holds `count` codes and -1."""
    return next(t for t in (np.int8, np.int16, np.int32, np.int64) if count < np.iinfo(t).max)


def factorize(values: pd.Series, name: str) -> tuple[Array, pd.Index]:
    """Codes (-1 where missing) and labels, in no particular order and perhaps with unused ones."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return np.array(values.array.codes), _with_numpy_dtype(values.dtype.categories)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        integers = values.to_numpy()
        low, high = map(int, long_range(integers))
        if high - low <= len(integers):  # dense integers are their own codes: no hashing
            codes: Array = np.empty(len(integers), code_type(high - low + 1))

            def shift(span: slice) -> None:
                np.subtract(integers[span], low, out=codes[span], dtype=np.int64, casting="unsafe")

            list(thread_map(shift, long_spans(len(codes))))
            return codes, pd.Index(np.arange(low, high + 1, dtype=integers.dtype))
    try:
        heads = _run_heads(values)
        codes, labels = pd.factorize(values if heads is None else values.iloc[heads])
    except (TypeError, NotImplementedError) as error:
        raise InputTypeError(
            f"{name!r} holds values that cannot be labels, such as lists. "
            "Give it one number, text or date a row."
        ) from error
    codes = codes.astype(code_type(len(labels)))
    if heads is not None:
        codes = np.repeat(codes, np.diff(heads, append=len(values)))
    return codes, _with_numpy_dtype(labels)


def _run_heads(values: pd.Series) -> Array | None:
    """Where each run of equal values starts, if runs are long: comparing beats hashing."""
    if len(values) < 8 * _PROBE_ROWS or values.dtype == object:
        return None

    def changes(array: Any) -> Array:
        differs = array[1:] != array[:-1]
        return differs if isinstance(differs, np.ndarray) else differs.to_numpy(bool, na_value=True)

    array = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if changes(array[:_PROBE_ROWS]).mean() > 0.2:
        return None
    return np.append(0, np.flatnonzero(changes(array)) + 1)


def _with_numpy_dtype(labels: pd.Index) -> pd.Index:
    """The same labels whether they came as objects, nullable or Arrow values."""
    labels = labels.rename(None) if labels.nlevels == 1 else labels.to_flat_index()
    dtype = labels.dtype
    if pd.api.types.is_object_dtype(dtype):
        return labels.infer_objects()
    if dtype.kind in "iufb" and not isinstance(dtype, np.dtype):
        return pd.Index(labels.to_numpy(getattr(dtype, "numpy_dtype", None)))
    if isinstance(dtype, pd.ArrowDtype | pd.StringDtype) and dtype != "str":
        return pd.Index(labels.tolist(), tupleize_cols=False)
    return labels


def sort_order(labels: pd.Index) -> Array:
    """The order that sorts labels; those that cannot be compared go by type, then as text."""
    try:
        if labels.is_monotonic_increasing:
            return np.arange(len(labels))
        return np.asarray(labels.argsort())
    except TypeError:
        keys = [(type(label).__name__, str(label)) for label in labels]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)


def recode(codes: Array, new_of_old: Array) -> Array:
    """Translate codes, keeping -1 for missing."""
    lookup: Array = np.append(new_of_old, -1).astype(code_type(int(new_of_old.max(initial=0)) + 1))
    return lookup[codes]


def occurring(codes: Array, count: int) -> Array:
    """(count,) whether each code occurs."""
    seen = np.zeros(count + 1, bool)

    def mark(span: slice) -> None:
        seen[codes[span]] = True

    list(thread_map(mark, long_spans(len(codes))))
    return seen[:-1]


def positions_in(known: pd.Index, labels: pd.Index) -> Array:
    """Of each label, or −1. An index builds its hash table on first use, so threads take a copy."""
    return known.copy(deep=True).get_indexer(labels)


def union(first: pd.Index, second: pd.Index) -> pd.Index:
    """Of two sets of distinct labels, in order of appearance. An empty one sets no dtype."""
    if not len(first) or not len(second):
        return second if len(second) else first
    return first.append(second).unique()
