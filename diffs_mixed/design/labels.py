"""Labels of domains and levels: coding, ordering and matching them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._arguments import did_you_mean
from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import InputTypeError

_PROBE_ROWS = 1024
_TOUCHED_BY_FOLDING = r"^\s|\s$|[^\x00-\x40\x5b-\x7f]"  # outer spaces, capitals, non-ASCII


def suggestion(name: Any, known: Iterable[Any]) -> str:
    """A sentence with the nearest known name, or with some of them if none is near."""
    known = [item for item in known if item is not None]
    listing = f"The columns are {quoted(known, 8)}." if known else "The data have no columns."
    return did_you_mean(name, known) or listing


def code_type(count: int) -> type:
    """The narrowest integer that holds `count` codes and -1."""
    return next(t for t in (np.int8, np.int16, np.int32, np.int64) if count < np.iinfo(t).max)


def factorize(values: pd.Series, name: str) -> tuple[Array, pd.Index]:
    """Codes (-1 where missing) and labels, in no particular order and perhaps with unused ones."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return np.array(values.array.codes), _with_numpy_dtype(values.dtype.categories)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        integers = values.to_numpy()
        low, high = int(integers.min()), int(integers.max())
        if high - low <= len(integers):  # dense integers are their own codes: no hashing
            codes: Array = np.empty(len(integers), code_type(high - low + 1))
            np.subtract(integers, low, out=codes, dtype=np.int64, casting="unsafe")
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
    table: Array = np.append(new_of_old, -1).astype(code_type(int(new_of_old.max(initial=0)) + 1))
    return table[codes]


def occurring(codes: Array, count: int) -> Array:
    """(count,) whether each code occurs."""
    seen = np.zeros(count + 1, bool)
    seen[codes] = True
    return seen[:-1]


def union(parts: Sequence[pd.Index]) -> pd.Index:
    """The distinct labels of several parts, in order of appearance."""
    filled = [part for part in parts if len(part)] or [parts[0]]
    return filled[0].append(filled[1:]).unique()


def lookalike_note(labels: pd.Index, name: str) -> str | None:
    """A warning's text if some labels differ only by letter case or surrounding spaces."""
    if isinstance(labels, pd.MultiIndex):
        pairs = zip(labels.levels, labels.names, strict=True)
        return next(filter(None, (lookalike_note(level, str(n)) for level, n in pairs)), None)
    if labels.dtype == object:
        labels = labels[[isinstance(label, str) for label in labels]]
    elif not isinstance(labels.dtype, pd.StringDtype):
        return None
    if len(labels) < 2 or not labels.str.contains(_TOUCHED_BY_FOLDING).any():
        return None
    folded = labels.str.strip().str.lower()
    repeated = folded.duplicated()
    if not repeated.any():
        return None
    alike = labels[folded == folded[repeated][0]]
    return (
        f"Labels of {name!r} differ only by letter case or surrounding spaces, such as "
        f"{quoted(alike)}, and are kept apart. If they are the same, clean them with "
        ".str.strip().str.lower()."
    )
