"""Wording shared by messages and notes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np


def listed(labels: Sequence[Any] | Any, most: int = 5) -> str:
    """The first few labels, and how many more there are."""
    shown = ", ".join(str(label) for label in labels[:most])
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most:,} more"


def quoted(labels: Iterable[Any], most: int = 5) -> str:
    """As `listed`, but so that the text '1' and the number 1 look different."""
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    return listed([*map(repr, plain[:most]), *plain[most:]], most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def by_response(remarks: Mapping[str, Sequence[str]]) -> list[str]:
    """Those of several outcomes. One that not all have names its own."""
    first, *others = remarks.values()
    shared = [text for text in first if all(text in each for each in others)]
    own = (
        f"{name}: {text}" for name, each in remarks.items() for text in each if text not in shared
    )
    return [*shared, *own]
