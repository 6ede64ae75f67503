"""Checks of the simulator's arguments."""

from typing import Any

import numpy as np

from diffs_mixed.base.arguments import number_between, whole_number
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputTypeError, OptionError


def check_row_range(n_rows: Any) -> tuple[int, int]:
    """The fewest and the most rows of a domain, from a count or a pair."""
    ends = n_rows if isinstance(n_rows, tuple | list) else (n_rows, n_rows)
    if len(ends) != 2:
        raise OptionError(f"n_rows must be a count or a (low, high) pair, not {n_rows!r}.")
    low, high = (whole_number("n_rows", end, 1) for end in ends)
    if low > high:
        raise OptionError(f"n_rows={n_rows!r} is reversed. Give ({high}, {low}).")
    return low, high


def check_shares(shares: Any, n_subgroups: int) -> Array:
    """Shares that sum to one; equal ones by default."""
    if shares is None:
        return np.full(n_subgroups, 1 / n_subgroups)
    weights = check_each("shares", shares, n_subgroups, "subgroup", low=0)
    return weights / weights.sum()


def check_each(name: str, values: Any, count: int, unit: str, **limits: Any) -> Array:
    """One number for each of `count` subgroups or columns, within `number_between`'s limits."""
    if not np.iterable(values) or isinstance(values, str):
        raise InputTypeError(f"{name} must be a list with a number a {unit}, not {values!r}.")
    numbers = np.array([number_between(name, value, **limits) for value in values])
    if len(numbers) != count:
        raise OptionError(
            f"{name} has {len(numbers)} entries. Give one {name.removesuffix('s')} for each "
            f"{unit}; there are {count}."
        )
    return numbers
