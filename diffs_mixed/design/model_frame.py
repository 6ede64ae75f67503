"""The model frame: the columns, domains and weights that a model uses, and the usable rows."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import (
    Column,
    by_row,
    code_type,
    decoded,
    factorize,
    occurring,
    read_column,
    recode,
    require_numbers,
    sort_order,
)
from diffs_mixed.design.frames import aligned_series, is_name, named_series, names_in
from diffs_mixed.design.labels import known_level, merged
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.design.time import Clock, read_times
from diffs_mixed.exceptions import InputError, InputTypeError


class Roles(NamedTuple):
    """What the user gave beside the formula: names of columns or, but for `time`, their values."""

    groups: Any
    weights: Any = None
    time: Any = None
    na_values: NaValues = NaValues()
    by_domain: tuple[str, ...] = ()  # columns for which one row of a domain speaks for all
    absorbs: bool = False  # whether each domain has its own intercept
    # By which new rows are read: the fit's clock, and its spelling of the domains and columns.
    clock: Clock | None = None
    domains: pd.Index | None = None
    forms: Mapping[str, str] | None = None  # see `labels.form_of`
    labels: tuple[Any, ...] = ()  # further columns to read, if the rows have them


@dataclass(frozen=True)
class DomainCodes:
    """Each row's position in `labels`, or -1. The labels are sorted and all occur."""

    codes: Array
    labels: pd.Index
    missing: dict[str, Array]  # by the name of the column that lacks values
    order: pd.Index | None  # the categories that sort them, if they are an ordered categorical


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
    if len(groups) > len(names):
        return None
    if (texts and len(groups) != len(frame)) or all(is_name(item, names) for item in groups):
        unique = list(dict.fromkeys(groups))
        return unique if len(unique) > 1 else unique[0]
    return None


def require_groups(groups: Any) -> None:
    if groups is None:
        raise InputTypeError("groups is needed: the column that says which domain a row is in.")


def _parts(groups: Any, frame: pd.DataFrame) -> list[tuple[Any, pd.Series]]:
    require_groups(groups)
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


def _sorted_codes(
    series: pd.Series, name: str, known: pd.Index | None
) -> tuple[Array, pd.Index, pd.Index | None]:
    series = decoded(series)
    codes, labels = factorize(series, name)
    ordered = bool(getattr(series.dtype, "ordered", False))
    if labels.dtype.kind == "f" and len(labels):
        _require_exact(labels, name)
    codes, labels = merged(codes, labels, name, known)
    order = labels if ordered else None
    used = np.flatnonzero(occurring(codes, len(labels)) & ~labels.isna())
    if not ordered:
        used = used[sort_order(labels[used] if len(used) < len(labels) else labels)]
    if np.array_equal(used, np.arange(len(labels))):
        return codes, labels, order
    new_of_old = np.full(len(labels), -1)
    new_of_old[used] = np.arange(len(used))
    return recode(codes, new_of_old), labels[used], order


def _require_exact(labels: pd.Index, name: str) -> None:
    size = np.abs(labels.dropna().to_numpy()).max(initial=0)
    if np.isinf(size):
        raise InputError(f"{name!r} holds infinite values. Give those rows a label, or NaN.")
    if np.spacing(size) > 1:
        raise InputError(
            f"{name!r} holds long ids as floating-point numbers, such as {size:.0f}, which have "
            "lost their last digits. Read them as text or as 'Int64', with the reader's dtype=."
        )


def _read_domains(roles: Roles, frame: pd.DataFrame) -> DomainCodes:
    parts = _parts(roles.groups, frame)
    names = [name for name, _ in parts]
    shown = ["groups" if name is None else str(name) for name in names]
    coded = [
        _sorted_codes(series, shown[j], known_level(roles.domains, j, len(parts)))
        for j, (_, series) in enumerate(parts)
    ]
    missing = {
        text: codes < 0
        for text, (codes, _, _) in zip(shown, coded, strict=True)
        if codes.min(initial=0) < 0
    }
    if len(parts) == 1:
        codes, labels, order = coded[0]
        return DomainCodes(codes, labels.rename(names[0]), missing, order)

    complete = np.flatnonzero(np.all([codes >= 0 for codes, _, _ in coded], axis=0))
    joint = np.zeros(len(complete), np.int64)
    for codes, labels, _ in coded:  # renumbered at each step, so the product cannot overflow
        joint = pd.factorize(joint * len(labels) + codes[complete], sort=True)[0]
    row_of = np.zeros(joint.max(initial=-1) + 1, np.intp)
    row_of[joint] = complete
    labels = pd.MultiIndex([c[1] for c in coded], [c[0][row_of] for c in coded], names=names)
    codes = np.full(len(frame), -1, code_type(len(labels)))
    codes[complete] = joint
    return DomainCodes(codes, labels, missing, None)


def display_name(labels: pd.Index) -> str:
    return ", ".join(str(name) for name in labels.names if name is not None) or "domain"


@dataclass
class RowCounts:
    """Counts of rows, which add up over partitions."""

    total: int = 0
    missing_rows: int = 0
    zero_weight_rows: int = 0
    missing: Counter[str] = field(default_factory=Counter)  # by column or term
    undefined: Counter[str] = field(default_factory=Counter)  # by term that made NaN of its inputs

    @property
    def usable(self) -> int:
        return self.total - self.missing_rows - self.zero_weight_rows

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.total + other.total,
            self.missing_rows + other.missing_rows,
            self.zero_weight_rows + other.zero_weight_rows,
            self.missing + other.missing,
            self.undefined + other.undefined,
        )

    def check(self, missing: str, lags: Iterable[str]) -> None:
        """Refuse undefined terms, data without usable rows, and gaps if the user asked for that.

        A domain's first rows never have `lags`, so those are not held against the data.
        """
        for term, count in self.undefined.items():
            raise InputError(
                f"{term} is undefined (NaN) in {counted(count, 'complete row')}, and the other "
                "rows alone could give a biased fit. Use a transform that suits all values, or "
                "leave those rows out on purpose, as in np.log(x.where(x > 0))."
            )
        gaps = ", ".join(f"{name!r} in {count:,}" for name, count in self.missing.most_common())
        if missing == "raise" and self.missing.keys() - set(lags):
            raise InputError(
                f"Of {self.total:,} rows, values are missing from {gaps}. "
                "Fill them in, or pass missing='drop' to leave those rows out."
            )
        if not self.total:
            raise InputError("The data have no rows.")
        if not self.usable:
            reasons = [f"values are missing from {gaps}"] if gaps else []
            if self.zero_weight_rows:
                reasons.append(f"weights are zero in {self.zero_weight_rows:,}")
            raise InputError(
                f"None of the {self.total:,} rows is usable: {'; '.join(reasons)}. "
                "Fill in those values or leave that column out of the model."
            )


class ModelFrame:
    """Each column that the model uses, read once at its full length, and a mask of usable rows.

    With `for_prediction`, weights and times exclude no row, since a mean does not need them.
    """

    def __init__(
        self, frame: pd.DataFrame, names: Iterable[str], roles: Roles, for_prediction: bool = False
    ) -> None:
        self.frame, self.forms = frame, roles.forms or {}
        self.counts = RowCounts(len(frame))
        self.keep: Array | None = None  # None while every row is usable
        self._for_prediction = for_prediction
        self.domains: DomainCodes | None = None
        if roles.groups is not None or not for_prediction:
            self.domains = _read_domains(roles, frame)
        self.columns = {name: self._read(name, name in roles.by_domain) for name in names}
        self.weights_name, self.weights = _read_weights(roles.weights, self.frame)
        self.times = None if roles.time is None else read_times(self.frame, roles.time, roles.clock)

    def _read(self, name: str, by_domain: bool) -> Column:
        """A column that describes whole domains is often filled in only at the first visit."""
        series = named_series(self.frame, name, "The formula's")
        if by_domain and self.domains is not None and series.hasnans:
            series = series.reset_index(drop=True)
            firsts = series.groupby(self.domains.codes).transform("first")
            series, self.frame = series.mask(series.isna(), firsts), self.frame.copy(deep=False)
            self.frame[name] = series.array
        return read_column(series, name)

    def exclude_incomplete(self, names: Iterable[str]) -> None:
        """The rows that lack one of these columns, or their domain, weight or time."""
        gaps = {name: self.columns[name].missing for name in names}
        if self.domains is not None:
            gaps |= self.domains.missing
        if self.weights is not None and not self._for_prediction:
            gaps[self.weights_name] = self.weights.missing
        if self.times is not None and not self._for_prediction:
            gaps[self.times.name] = np.isnan(self.times.values)
        for name, mask in gaps.items():
            if mask is not None and mask.any():
                self.counts.missing[name] = int(mask.sum())
                self.counts.missing_rows += self._exclude(mask)
        if self.weights is not None:
            self._check_weights(self.weights)
            if not self._for_prediction:
                self.counts.zero_weight_rows = self._exclude(self.weights.values == 0)

    def usable_positions(self) -> Array | slice:
        return slice(None) if self.keep is None else np.flatnonzero(self.keep)

    @cached_property
    def usable_domains(self) -> tuple[Array, pd.Index]:
        """Once every term is evaluated: each row's code or -1, and the domains that kept a row."""
        assert self.domains is not None
        codes, labels = self.domains.codes, self.domains.labels
        if self.keep is None:
            return codes, labels
        codes = np.where(self.keep, codes, codes.dtype.type(-1))
        kept = occurring(codes, len(labels))
        return (codes, labels) if kept.all() else (recode(codes, np.cumsum(kept) - 1), labels[kept])

    def among_usable(self, mask: Array) -> Array:
        return mask if self.keep is None else mask & self.keep

    def exclude(self, term: str, mask: Array, undefined: bool) -> None:
        """The rows in which a term is NaN: missing, or `undefined` although its inputs are not."""
        if count := self._exclude(mask):
            (self.counts.undefined if undefined else self.counts.missing)[term] = count
            self.counts.missing_rows += count

    def refuse_infinite(self, column: Column, name: str) -> None:
        if not column.infinite:
            return
        rows = self.among_usable(by_row(np.isinf(column.values)))
        if rows.any():
            raise InputError(
                f"{name!r} is infinite {self._where(rows)}. Correct those values, or set them "
                "to NaN to leave the rows out."
            )

    def _where(self, rows: Array) -> str:
        first = int(rows.argmax())
        return f"at index {self.frame.index[first : first + 1].tolist()[0]!r}" + (
            f" and in {rows.sum() - 1:,} more rows" if rows.sum() > 1 else ""
        )

    def _exclude(self, mask: Array) -> int:
        count = int(np.count_nonzero(self.among_usable(mask)))
        if count:
            self.keep = self.among_usable(~mask)
        return count

    def _check_weights(self, weights: Column) -> None:
        self.refuse_infinite(weights, self.weights_name)
        negative = self.among_usable(weights.values < 0)
        if negative.any():
            raise InputError(
                f"The weight {self.weights_name!r} is negative {self._where(negative)}. Weights "
                "are inverse variances: make them positive, or zero to leave a row out."
            )


def _read_weights(weights: Any, frame: pd.DataFrame) -> tuple[str, Column | None]:
    if weights is None:
        return "weights", None
    name = column_name(weights, frame)
    if name is None and isinstance(weights, int | float | np.number):
        name, series = "weights", pd.Series(np.full(len(frame), weights))
    elif name is None:
        name, series = "weights", aligned_series(weights, frame.index, "weights")
    else:
        series = named_series(frame, name, "weights")
    column = read_column(series, str(name))
    require_numbers(column, str(name), "Weights")
    return str(name), column
