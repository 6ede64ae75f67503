"""Any column a user holds, reduced to numbers or to coded labels."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.design.labels import factorize
from diffs_mixed.exceptions import InputError, InputTypeError

Kind = Literal["number", "flag", "text", "category", "date"]

_NUMBER_TEXT = re.compile(r"[-+−(<>]?\s?[$€£¥]?\s?[-+]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%$€£)]?")
_DATE_TEXT = re.compile(r"(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/]\d\d?[-/]\d{2,4})([ T]\d\d?:.*)?")
_PLACEHOLDERS = {"", "-", "--", ".", "?", "n/a", "#n/a", "na", "nan", "null", "none", "missing"}
_INSPECTED_LABELS = 1000
_OBJECT_NUMBERS = {"floating", "mixed-integer-float", "decimal", "integer-na", "empty"}
_OBJECT_DATES = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}


@dataclass(frozen=True)
class Column:
    """Numbers, (n,) or (n, c), perhaps the user's own memory; or codes into `labels`."""

    kind: Kind
    values: Array
    missing: Array | None = None  # None if no row is
    labels: pd.Index | None = None
    ordered: bool = False  # as a pandas categorical
    infinite: bool = False  # False if surely no value is

    def coded(self, name: str) -> "Column":
        """The same values as codes and labels."""
        if self.labels is not None:
            return self
        if self.values.ndim > 1:
            raise InputError(f"{name!r} has several columns, so it cannot be categorical.")
        if self.kind == "flag":
            codes, labels = self.values.astype(np.int8), pd.Index([False, True])
        else:
            codes, labels = factorize(pd.Series(self.values, copy=False), name)
        if self.missing is not None:
            codes[self.missing] = -1
        return replace(self, values=codes, labels=labels, infinite=False)

    def series(self, rows: Array | slice, keep_codes: bool = False) -> pd.Series:
        """Some complete rows as a formula's code sees them, in memory of their own."""
        values = self.values[rows]
        if self.labels is None:
            # Narrow types would overflow silently in I(month ** 2).
            wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(values.dtype.kind)
            wide = None if values.dtype == np.uint64 else wide
            return pd.Series(np.array(values, dtype=wide), copy=False)
        if keep_codes or self.kind == "category":
            return pd.Series(pd.Categorical.from_codes(values, self.labels, self.ordered))
        return pd.Series(self.labels.take(values))

    def scattered(self, rows: Array, length: int) -> "Column":
        """This column of some rows, set among all. The others are never read."""

        def spread(part: Array, fill: int) -> Array:
            whole = np.full((length, *part.shape[1:]), fill, part.dtype)
            whole[rows] = part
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
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):  # one quick pass clears the usual, clean column
            return Column("number", values)
    missing = by_row(np.isnan(values))
    return Column("number", values, _any_or_none(missing), infinite=bool(np.isinf(values).any()))


def read_column(series: pd.Series, name: str) -> Column:
    """Normalise a column of any pandas dtype."""
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return read_column(series.sparse.to_dense(), name)
    if isinstance(dtype, pd.ArrowDtype):
        if str(dtype).startswith("dictionary"):
            return read_column(series.array.__arrow_array__().to_pandas(), name)
        if str(dtype).startswith(("decimal", "null")):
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
        "Convert it with pd.to_numeric, or read the file with decimal=, thousands= or "
        f"na_values=. If its values are categories, write C({name})."
    )


def date_message(name: str, example: Any) -> str:
    return (
        f"{name!r} holds dates or durations, such as {str(example)!r}. Turn it into a number in "
        f"the unit you mean, as with .dt.year or .dt.days, or write C({name}) for one level each."
    )


def require_numbers(column: Column, name: str, role: str) -> None:
    """Refuse labels where only numbers will do."""
    if column.labels is None:
        return
    example = example_of(column.labels)
    if column.kind == "date":
        raise InputError(date_message(name, example).partition(", or write")[0] + ".")
    disguised = disguised_text(column.labels, name)
    if disguised:
        raise InputError(disguised.partition(" If its values")[0])
    raise InputError(
        f"{role} must be numeric, but {name!r} holds labels such as {example!r}. "
        "Convert it to numbers."
    )


def example_of(labels: pd.Index) -> Any:
    """A label to show as an example."""
    return next(iter(labels[:1].tolist()), None)
