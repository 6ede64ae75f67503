"""The `groups` argument, turned into a code for each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.design.columns import read_column
from diffs_mixed.design.frames import aligned_series, is_name, named_series, names_in
from diffs_mixed.design.labels import code_type, factorize, occurring, recode, sort_order
from diffs_mixed.exceptions import InputError, InputTypeError


@dataclass(frozen=True)
class DomainCodes:
    """Each row's position in `labels`, or -1. The labels are sorted and all occur."""

    codes: Array
    labels: pd.Index
    missing: dict[str, Array]  # by the name of the column that lacks values
    ordered: bool  # in an ordered categorical's order, not by value


def column_name(value: Any, frame: pd.DataFrame) -> Any:
    """The name under which `value` can be found in new data too, or None."""
    if isinstance(value, str) or is_name(value, names_in(frame)):
        return value
    if isinstance(value, pd.Series) and is_name(value.name, list(frame.columns)):
        return value.name if value.equals(frame[value.name]) else None
    return None


def group_names(groups: Any, frame: pd.DataFrame) -> Any:
    """`groups` as a name or a list of names, or None if it holds the labels themselves."""
    name = column_name(groups, frame)
    if name is not None or not isinstance(groups, list | tuple) or not groups:
        return name
    names = names_in(frame)
    texts = all(isinstance(item, str) for item in groups)
    if (texts and len(groups) != len(frame) and len(groups) <= len(names)) or (
        len(groups) <= len(names) and all(is_name(item, names) for item in groups)
    ):
        unique = list(dict.fromkeys(groups))
        return unique if len(unique) > 1 else unique[0]
    return None


def _parts(groups: Any, frame: pd.DataFrame) -> list[tuple[Any, pd.Series]]:
    if groups is None:
        raise InputTypeError("groups is needed: the column that says which domain a row is in.")
    names = None if isinstance(groups, pd.Series) else group_names(groups, frame)
    if names is not None:
        names = names if isinstance(names, list) else [names]
        return [(name, named_series(frame, name, "groups")) for name in names]
    if isinstance(groups, pd.MultiIndex):
        parts = [groups.get_level_values(level) for level in range(groups.nlevels)]
    elif isinstance(groups, pd.DataFrame) and groups.shape[1]:
        parts = [series for _, series in groups.items()]
    else:
        parts = [groups]
    return [(getattr(p, "name", None), aligned_series(p, frame.index, "groups")) for p in parts]


def _sorted_codes(series: pd.Series, name: str) -> tuple[Array, pd.Index, bool]:
    if str(series.dtype).startswith("dictionary"):
        column = read_column(series, name).coded(name)
        codes, labels, ordered = column.values, column.labels, column.ordered
        assert labels is not None
    else:
        codes, labels = factorize(series, name)
        ordered = bool(getattr(series.dtype, "ordered", False))
    used = np.flatnonzero(occurring(codes, len(labels)) & ~labels.isna())
    if not ordered:
        used = used[sort_order(labels[used] if len(used) < len(labels) else labels)]
    if np.array_equal(used, np.arange(len(labels))):
        return codes, labels, ordered
    new_of_old = np.full(len(labels), -1)
    new_of_old[used] = np.arange(len(used))
    return recode(codes, new_of_old), labels[used], ordered


def read_domains(groups: Any, frame: pd.DataFrame) -> DomainCodes:
    parts = _parts(groups, frame)
    names = [name for name, _ in parts]
    shown = ["groups" if name is None else str(name) for name in names]
    coded = [_sorted_codes(series, text) for (_, series), text in zip(parts, shown, strict=True)]
    missing = {
        text: codes < 0
        for text, (codes, _, _) in zip(shown, coded, strict=True)
        if codes.min(initial=0) < 0
    }
    for text, (_, labels, _) in zip(shown, coded, strict=True):
        if labels.dtype.kind == "f" and np.isinf(labels).any():
            raise InputError(f"{text!r} holds infinite values. Give those rows a label, or NaN.")
    if len(parts) == 1:
        codes, labels, ordered = coded[0]
        return DomainCodes(codes, labels.rename(names[0]), missing, ordered)

    complete = np.flatnonzero(np.all([codes >= 0 for codes, _, _ in coded], axis=0))
    joint = np.zeros(len(complete), np.int64)
    for codes, labels, _ in coded:  # renumbered at each step, so the product cannot overflow
        joint = pd.factorize(joint * len(labels) + codes[complete], sort=True)[0]
    row_of = np.zeros(joint.max(initial=-1) + 1, np.intp)
    row_of[joint] = complete
    labels = pd.MultiIndex([c[1] for c in coded], [c[0][row_of] for c in coded], names=names)
    codes = np.full(len(frame), -1, code_type(len(labels)))
    codes[complete] = joint
    return DomainCodes(codes, labels, missing, False)


def display_name(labels: pd.Index) -> str:
    return ", ".join(str(name) for name in labels.names if name is not None) or "domain"


def locate(domains: pd.Index, domain: Any) -> int:
    """The position of one domain."""
    try:
        position = domains.get_loc(domain)
    except (KeyError, TypeError, pd.errors.InvalidIndexError):
        position = None
    if not isinstance(position, int | np.integer):
        examples = ", ".join(map(repr, domains[:3].tolist()))
        raise InputError(f"There is no domain {domain!r}. The labels look like {examples}.")
    return int(position)
