"""Warnings given while reading, which the summary repeats."""

from collections.abc import Iterable

import pandas as pd

from diffs_mixed._warn import warn
from diffs_mixed.design.domains import display_name
from diffs_mixed.design.evaluation import Factor
from diffs_mixed.design.labels import lookalike_note
from diffs_mixed.design.table import Tally
from diffs_mixed.exceptions import DiffsMixedWarning, LabelWarning


def give_notes(tally: Tally, domains: pd.Index, factors: Iterable[Factor] = ()) -> tuple[str, ...]:
    lookalikes = [lookalike_note(domains, display_name(domains))]
    lookalikes += [lookalike_note(f.levels, f.code) for f in factors if f.levels is not None]
    notes: dict[str, type[Warning]] = {text: LabelWarning for text in lookalikes if text}
    for term, count in tally.undefined.items():
        text = f"{term} is undefined (NaN) in {count:,} otherwise complete rows; they are left out."
        notes[text] = DiffsMixedWarning
    for text, category in notes.items():
        warn(text, category)
    return tuple(notes)
