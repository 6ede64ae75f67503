"""Warnings given while reading, which the summary repeats."""

import inspect
import warnings
from collections.abc import Iterable

import pandas as pd

from diffs_mixed.data.domains import display_name
from diffs_mixed.data.evaluation import Factor
from diffs_mixed.data.labels import lookalike_note
from diffs_mixed.data.table import Tally
from diffs_mixed.exceptions import DiffsMixedWarning, LabelWarning


def _warn(text: str, category: type[Warning]) -> str:
    """Warn at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("diffs_mixed."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)
    return text


def give_notes(tally: Tally, domains: pd.Index, factors: Iterable[Factor] = ()) -> tuple[str, ...]:
    lookalikes = [lookalike_note(domains, display_name(domains))]
    lookalikes += [lookalike_note(f.levels, f.code) for f in factors if f.levels is not None]
    notes = [_warn(text, LabelWarning) for text in lookalikes if text]
    for term, count in tally.undefined.items():
        text = f"{term} is undefined (NaN) in {count:,} otherwise complete rows; they are left out."
        notes.append(_warn(text, DiffsMixedWarning))
    return tuple(notes)
