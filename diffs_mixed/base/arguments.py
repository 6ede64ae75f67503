"""Checks of single arguments, and the hint for a misspelt name."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from diffs_mixed.exceptions import InputTypeError, OptionError


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputTypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise OptionError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def number_between(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, closed: bool = False
) -> float:
    """`value` as a finite number between `low` and `high`, which it may equal if `closed`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputTypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if math.isfinite(number) and (low <= number <= high if closed else low < number < high):
        return number
    above, below = ("at least", "at most") if closed else ("above", "below")
    rules = [f"{word} {end:g}" for word, end in ((above, low), (below, high)) if math.isfinite(end)]
    if not math.isfinite(number):
        rules.insert(0, "finite")
    raise OptionError(f"{name} must be {' and '.join(rules)}, not {value}.")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    short = value is None or isinstance(value, str | numbers.Number)
    shown = repr(value) if short else f"of type {type(value).__name__}"
    listing = f"Choose from {', '.join(map(repr, choices))}."
    hint = did_you_mean(value, choices) if short else ""
    raise OptionError(" ".join(filter(None, [f"Unknown {name} {shown}.", hint, listing])))


def did_you_mean(name: Any, known: Iterable[Any]) -> str:
    """A question with the nearest known name, whatever its case; empty if none is near."""
    folded = {str(item).casefold(): item for item in known}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.5)
    return f"Did you mean {folded[near[0]]!r}?" if near else ""
