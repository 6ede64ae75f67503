"""Checks of the simulator's arguments."""

from typing import Any

import numpy as np

from diffs_mixed._arguments import number_between, whole_number
from diffs_mixed._typing import Array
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
    if not np.iterable(shares):
        raise InputTypeError(f"shares must be a list with a number a subgroup, not {shares!r}.")
    weights = np.array([number_between("shares", share, low=0) for share in shares])
    if len(weights) != n_subgroups:
        raise OptionError(
            f"shares has {len(weights)} entries but n_subgroups is {n_subgroups}. "
            "Give one share for each subgroup."
        )
    return weights / weights.sum()
