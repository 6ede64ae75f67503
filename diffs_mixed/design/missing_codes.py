"""Codes for "missing": those that the user declares, and conventional ones that were not."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.parallel import long_range
from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import Column, read_column
from diffs_mixed.design.frames import named_series
from diffs_mixed.exceptions import InputError, InputTypeError

# Those of surveys and instruments, and the limits of integer types.
_CONVENTIONAL = re.compile(
    r"-?(9+[6-9]|99+\.9+|8{3,}|7{3,})|-88|-77|32767|-3276[78]|65535|2147483647|-214748364[78]"
)
_SAMPLED_VALUES = 512
_LEAST_GAP = 2  # before a code, in ranges of the other values
_LONGEST_TAIL = 5  # the last value's distance from the median over the ninth decile's


@dataclass(frozen=True)
class NaValues:
    """The `na_values` argument."""

    given: list[Any] | dict[Any, list[Any]] | None = None

    @classmethod
    def checked(cls, given: Any) -> "NaValues":
        if isinstance(given, Mapping):
            return cls({name: _as_list(codes) for name, codes in given.items()})
        return cls(None if given is None else _as_list(given))

    def of(self, name: Any) -> list[Any] | None:
        """None where nothing was declared."""
        return self.given.get(name) if isinstance(self.given, dict) else self.given

    def has_none(self, name: Any) -> bool:
        return self.of(name) == []

    def refuse_undeclared(self, column: Column, name: Any) -> None:
        """Conventional codes among a column's numbers."""
        if not self.has_none(name) and (spread := Spread.of(column)).codes():
            raise spread.error(name)

    def blanked(
        self, frame: pd.DataFrame, names: Iterable[Any], ids: Iterable[Any]
    ) -> pd.DataFrame:
        """With NaN for the codes in these columns. A list is not for `ids`, which count to 999."""
        ids = set() if isinstance(self.given, dict) else set(ids)
        for name in names:
            if self.of(name) and name not in ids:
                series = named_series(frame, name, "The formula's")
                if (clean := self.blanked_series(series, name)) is not series:
                    frame = frame.copy(deep=False)
                    frame[name] = clean.array
        return frame

    def blanked_series(self, series: pd.Series, name: Any) -> pd.Series:
        if not (codes := self.of(name)):
            return series
        column = read_column(series, str(name))
        numbers = pd.to_numeric(pd.Series(codes, dtype=object), errors="coerce").dropna()
        if column.labels is not None:
            texts = column.labels.astype(str).str.strip()
            coded = texts.isin(map(str, codes)) | pd.to_numeric(texts, "coerce").isin(numbers)
            rows = np.append(coded, False)[column.values]
        else:
            kind = column.values.dtype  # a float32 holds -99.99 less exactly
            rows = np.isin(column.values, numbers.to_numpy(kind if kind.kind == "f" else float))
        if column.kind == "flag" or not rows.any():
            return series
        # Integers stay such, so that levels keep their names and ids their digits.
        series = (series.convert_dtypes() if series.dtype.kind in "iu" else series).mask(rows)
        if column.kind == "text" and not all(isinstance(code, int | float) for code in codes):
            with contextlib.suppress(ValueError, TypeError):  # only the codes made it text
                return pd.to_numeric(series.astype(object))
        return series


def _as_list(codes: Any) -> list[Any]:
    codes = list(codes) if pd.api.types.is_list_like(codes) else [codes]
    codes = [code.item() if isinstance(code, np.generic) else code for code in codes]
    if not all(
        isinstance(code, int | float | str) and not isinstance(code, bool) for code in codes
    ):
        raise InputTypeError(
            "na_values must be a list of numbers or texts, such as [-99, 999], or a dict of such "
            "lists by column."
        )
    return codes


def _is_conventional(value: Any) -> bool:
    return bool(_CONVENTIONAL.fullmatch(str(value).removesuffix(".0")))


@dataclass(frozen=True)
class Spread:
    """A column's conventional values at either end, and its others. It adds over partitions."""

    low: float
    high: float
    count: int
    deciles: Array  # (3,) roughly the first, fifth and ninth
    suspects: frozenset[float] = frozenset()

    @classmethod
    def of(cls, column: Column, keep: Array | None = None) -> "Spread":
        values = column.values
        if column.missing is not None:
            keep = ~column.missing if keep is None else keep & ~column.missing
        if column.infinite:
            keep = np.isfinite(values) if keep is None else keep & np.isfinite(values)
        values = values if keep is None else values[keep]
        ends, suspects = [*long_range(values)] if len(values) else [], []
        if any(map(_is_conventional, ends)):
            distinct = list(np.unique(values))
            for end in 0, -1:
                while distinct and _is_conventional(distinct[end]):
                    suspects.append(distinct.pop(end))
            values, ends = values[~np.isin(values, suspects)], distinct[:1] + distinct[-1:]
        codes = frozenset(float(str(value)) for value in suspects)
        if not len(values):
            return cls(np.inf, -np.inf, 0, np.zeros(3), codes)
        sample = np.sort(values[:: len(values) // _SAMPLED_VALUES | 1]).astype(float)
        deciles = sample[len(sample) * np.array([1, 5, 9]) // 10]
        return cls(float(ends[0]), float(ends[1]), len(values), deciles, codes)

    def __add__(self, other: "Spread") -> "Spread":
        count = self.count + other.count
        deciles = (self.count * self.deciles + other.count * other.deciles) / max(count, 1)
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Spread(low, high, count, deciles, self.suspects | other.suspects)

    def codes(self) -> list[float]:
        """The suspects that lie far outside. Where the other values are all one, nothing is far."""
        return [v for v in sorted(self.suspects) if self.low < self.high and self._is_far(v)]

    def _is_far(self, value: float) -> bool:
        """The longer the tail on its side, the wider the gap must be."""
        if value < 0 <= self.low:
            return True
        lower, middle, upper = self.deciles
        end, decile = (self.high, upper) if value > self.high else (self.low, lower)
        span, reach = self.high - self.low, abs(end - middle)
        tail = min(reach / max(abs(decile - middle), min(span, 1.0)), _LONGEST_TAIL)
        gap = max(value - self.high, self.low - value)
        return bool(gap > max(_LEAST_GAP * span, tail**2 * reach))

    def blurred(self) -> "Spread":
        """What a fit keeps to judge new rows by: rounded, so that it holds no row's value."""
        ends = [self.low, self.high] * bool(self.count) + [*self.suspects.difference(self.codes())]
        low, high = min(ends), max(ends)
        unit = 10 ** np.floor(np.log10((high - low or abs(high) or 1) / 5))
        low, high = np.floor(low / unit) * unit, np.ceil(high / unit) * unit
        return Spread(float(low), float(high), self.count, (self.deciles / unit).round() * unit)

    def to_plain(self) -> list[float]:
        return [self.low, self.high, self.count, *self.deciles.tolist()]

    @classmethod
    def from_plain(cls, plain: list[float]) -> "Spread":
        return cls(plain[0], plain[1], int(plain[2]), np.array(plain[3:]))

    def error(self, name: Any, remedy: str = "") -> InputError:
        codes = [f"{value:.12g}" for value in self.codes()]
        return InputError(
            f"{name!r} holds {listed(codes)}, a usual code for a missing value, while its other "
            f"values lie between {self.low:.4g} and {self.high:.4g}. Set it to NaN, or pass "
            f"na_values={{{name!r}: [{', '.join(codes)}]}}; if it is a real value, pass "
            f"na_values={{{name!r}: []}}.{remedy}"
        )
