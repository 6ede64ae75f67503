"""The door: the columns that a model uses, and which of their rows are usable."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.design.columns import Column, by_row, read_column, require_numbers
from diffs_mixed.design.domains import DomainCodes, column_name, read_domains
from diffs_mixed.design.frames import aligned_series, named_series
from diffs_mixed.exceptions import InputError, OptionError


def check_missing_option(missing: Any) -> None:
    if not isinstance(missing, str) or missing not in ("drop", "raise"):
        raise OptionError(f"missing must be 'drop' or 'raise', not {missing!r}.")


@dataclass
class Tally:
    """Counts of rows, which add up over partitions."""

    rows: int = 0
    missing_rows: int = 0
    zero_weight_rows: int = 0
    missing: dict[str, int] = field(default_factory=dict)  # by column
    undefined: dict[str, int] = field(default_factory=dict)  # by term that made NaN of its inputs

    @property
    def usable(self) -> int:
        return self.rows - self.missing_rows - self.zero_weight_rows

    def __add__(self, other: "Tally") -> "Tally":
        def added(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
            return {name: a.get(name, 0) + b.get(name, 0) for name in a | b}

        return Tally(
            self.rows + other.rows,
            self.missing_rows + other.missing_rows,
            self.zero_weight_rows + other.zero_weight_rows,
            added(self.missing, other.missing),
            added(self.undefined, other.undefined),
        )

    def check(self, missing: str) -> None:
        """Refuse data without usable rows, and gaps if the user asked for that."""
        counts = sorted((self.missing | self.undefined).items(), key=lambda item: -item[1])
        gaps = ", ".join(f"{name!r} in {count:,}" for name, count in counts)
        if counts and missing == "raise":
            raise InputError(
                f"Of {self.rows:,} rows, values are missing from {gaps}. "
                "Fill them in, or pass missing='drop' to leave those rows out."
            )
        if not self.rows:
            raise InputError("The data have no rows.")
        if not self.usable:
            reasons = [f"values are missing from {gaps}"] if counts else []
            if self.zero_weight_rows:
                reasons.append(f"weights are zero in {self.zero_weight_rows:,}")
            raise InputError(
                f"None of the {self.rows:,} rows is usable: {'; '.join(reasons)}. "
                "Fill in those values or leave that column out of the model."
            )


class Table:
    """Columns at their full length, and a mask of the rows still usable.

    With `for_prediction`, weights exclude no row, since a mean does not depend on them.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        names: Iterable[str],
        groups: Any,
        weights: Any,
        for_prediction: bool = False,
    ) -> None:
        self.frame = frame
        self.tally = Tally(len(frame))
        self.keep: Array | None = None  # None while every row is usable
        self.columns = {
            name: read_column(named_series(frame, name, "The formula's"), name) for name in names
        }
        self.domains: DomainCodes | None = None
        if groups is not None or not for_prediction:
            self.domains = read_domains(groups, frame)
        self.weights_name, self.weights = _read_weights(weights, frame)

        gaps = {name: column.missing for name, column in self.columns.items()}
        if self.domains is not None:
            gaps |= self.domains.missing
        if self.weights is not None and not for_prediction:
            gaps[self.weights_name] = self.weights.missing
        for name, mask in gaps.items():
            if mask is not None:
                self.tally.missing[name] = int(mask.sum())
                self.tally.missing_rows += self._exclude(mask)
        if self.weights is not None:
            self._check_weights(self.weights)
            if not for_prediction:
                self.tally.zero_weight_rows = self._exclude(self.weights.values == 0)

    def usable_rows(self) -> Array | slice:
        return slice(None) if self.keep is None else np.flatnonzero(self.keep)

    def among_usable(self, mask: Array) -> Array:
        return mask if self.keep is None else mask & self.keep

    def exclude_undefined(self, term: str, mask: Array) -> None:
        count = self._exclude(mask)
        if count:
            self.tally.undefined[term] = count
            self.tally.missing_rows += count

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
    if name is None:
        name, series = "weights", aligned_series(weights, frame.index, "weights")
    else:
        series = named_series(frame, name, "weights")
    column = read_column(series, str(name))
    require_numbers(column, str(name), "Weights")
    return str(name), column
