"""Labels that print alike are one label, under one of the spellings that the user has."""

import contextlib
import datetime
import re
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import Column, Kind, recode, require_numbers
from diffs_mixed.exceptions import InputError

NUMBERS, CLEAN_TEXT = "numbers", "clean text"
_INVISIBLE = re.compile("[\x00\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_MAY_PRINT_OTHERWISE = r"^ | $|[^\x20-\x7e]"
_TOUCHED_BY_FOLDING = r"\.0$|[^\x00-\x40\x5b-\x7f]"  # 7.0, capitals, non-ASCII


def printed(label: Any) -> str:
    """The same text for labels that look the same."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if isinstance(label, datetime.datetime) and label.time() == datetime.time():
        label = label.date()
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", _INVISIBLE.sub("", text))).strip()


def respelt(labels: pd.Index, name: str, known: pd.Index | None = None) -> pd.Index:
    """Each of these distinct labels in the spelling of its like, by choice one that is `known`."""
    if isinstance(labels, pd.MultiIndex):
        levels = [
            respelt(level, str(labels.names[j]), known_level(known, j, labels.nlevels)).take(codes)
            for j, (level, codes) in enumerate(zip(labels.levels, labels.codes, strict=True))
        ]
        return pd.MultiIndex.from_arrays(levels, names=labels.names)
    if known is None or known.nlevels > 1:
        known = labels[:0]
    if labels.dtype.kind in "iufb" and known.dtype.kind in "iufb":
        return labels
    if len(known) and known.dtype != labels.dtype:  # or pandas would parse text to compare it
        new = labels[~labels.astype(object).isin(known.astype(object))]
    elif not len(new := labels[known.get_indexer(labels) < 0]):
        return labels
    pool = known.append(new) if len(known) else new
    if not (spellings := _spellings(pool, len(known), name)):
        return labels
    values = [spellings.get(label, label) for label in labels]
    result = pd.Index(values, tupleize_cols=False, name=labels.name)
    return _in_type(result, known) if len(known) and result.dtype == object else result


def known_level(known: pd.Index | None, level: int, count: int) -> pd.Index | None:
    """The labels in one of the `count` columns that name a domain."""
    if known is None or known.nlevels != count:
        return None
    return known.levels[level] if count > 1 else known


def _spellings(pool: pd.Index, n_known: int, name: str) -> dict[Any, Any]:
    """For the labels that must change. The first `n_known` of the pool never do."""
    if pool.inferred_type == "string":
        odd = np.asarray(pool.str.contains(_MAY_PRINT_OTHERWISE), bool)
        if not odd.any():
            return {}
        texts = pool.to_numpy(object, copy=True)
        texts[odd] = [*map(printed, texts[odd])]
    elif pool.dtype == object:
        texts = np.array([*map(printed, pool)], object)
        _refuse_padded_numbers(pool, texts, name)
    else:
        return {}
    alike: dict[str, list[tuple[Any, ...]]] = {}
    for at in np.flatnonzero(pd.Index(texts).duplicated(keep=False)):
        label = pool[at]
        rank = at >= n_known, isinstance(label, str), label != texts[at], repr(label)
        alike.setdefault(texts[at], []).append((*rank, label))
    return {each[-1]: min(group)[-1] for group in alike.values() for each in group if each[0]}


def _refuse_padded_numbers(pool: pd.Index, texts: Array, name: str) -> None:
    """Beside the number 7, "007" may be that id before a reader took its zeros, or another."""
    is_text = np.array([isinstance(label, str) for label in pool])
    as_numbers = [*map(printed, pd.to_numeric(texts[is_text], errors="coerce").tolist())]
    padded = pd.Index(as_numbers).isin(texts[~is_text]) & (texts[is_text] != as_numbers)
    if padded.any():
        at = padded.argmax()
        raise InputError(
            f"{name!r} has both the text {pool[is_text][at]!r} and the number {as_numbers[at]}, "
            "in the data or between them and the fit. Give the labels one type, with the reader's "
            "dtype= or pd.to_numeric."
        )


def _in_type(labels: pd.Index, known: pd.Index) -> pd.Index:
    """Where some matched known labels of another type, the rest follow if they print the same."""
    if known.dtype == object and known.inferred_type != "string":
        return labels
    texts = pd.Index([label if isinstance(label, str) else printed(label) for label in labels])
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        cast = texts.astype(known.dtype).rename(labels.name)
        if [*map(printed, cast)] == [*map(printed, labels)]:
            return cast
    return labels


def merged(
    codes: Array, labels: pd.Index, name: str, known: pd.Index | None = None
) -> tuple[Array, pd.Index]:
    """Codes and labels, with one code for all that print alike."""
    spelt = respelt(labels, name, known)
    if spelt is labels:
        return codes, labels
    distinct = spelt.unique()
    return recode(codes, distinct.get_indexer(spelt)), distinct


def form_of(column: Column) -> str | None:
    """What code that compares the column with a constant relies on, if it can be restored."""
    if column.labels is None:
        return NUMBERS
    is_text = column.labels.inferred_type == "string"
    odd = column.labels[column.labels.str.contains(_MAY_PRINT_OTHERWISE)] if is_text else []
    return CLEAN_TEXT if is_text and {*map(printed, odd)} <= {*column.labels} else None


def in_form(column: Column, form: str | None, name: str) -> Column:
    """With one label for all that print alike, and in the `form` that the fit's rows had.

    To Python "a " is not "a" and "1" is not 1.
    """
    if form == NUMBERS:
        require_numbers(column, name, "A column that was fitted as numbers")
    if form == CLEAN_TEXT:
        codes, labels = column.coded(name)
        new_of_old, labels = pd.factorize(pd.Index([*map(printed, labels)]))
        kind: Kind = "category" if column.kind == "category" else "text"
        return replace(column, kind=kind, values=recode(codes, new_of_old), labels=labels)
    if column.labels is None:
        return column
    codes, labels = merged(column.values, column.labels, name)
    return replace(column, values=codes, labels=labels)


def lookalike_note(labels: pd.Index, name: str) -> str | None:
    """A warning's text if some labels differ only by letter case, or as "7" and "7.0" do."""
    if isinstance(labels, pd.MultiIndex):
        pairs = zip(labels.levels, labels.names, strict=True)
        return next(filter(None, (lookalike_note(level, str(n)) for level, n in pairs)), None)
    if labels.inferred_type != "string" or not labels.str.contains(_TOUCHED_BY_FOLDING).any():
        return None
    folded = labels.str.strip().str.lower().str.removesuffix(".0")
    if not (repeated := folded.duplicated()).any():
        return None
    return (
        f"Labels of {name!r} differ only by letter case or a final .0, such as "
        f"{quoted(labels[folded == folded[repeated][0]])}, and are kept apart. If they are the "
        'same, clean them with .str.lower().str.removesuffix(".0").'
    )
