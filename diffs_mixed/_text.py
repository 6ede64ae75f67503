"""Wording shared by messages and notes."""

from collections.abc import Sequence
from typing import Any


def listed(labels: Sequence[Any] | Any, most: int = 5) -> str:
    """The first few labels, and how many more there are."""
    shown = ", ".join(str(label) for label in labels[:most])
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
