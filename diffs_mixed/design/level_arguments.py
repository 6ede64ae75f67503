"""other_groups=, clusters= and time_effects=, checked against the formula and the frame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from diffs_mixed.base.arguments import flag
from diffs_mixed.base.text import quoted
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.formula import Namespace, random_terms
from diffs_mixed.design.frames import named_series
from diffs_mixed.design.levels import Levels, OtherGroups
from diffs_mixed.exceptions import FormulaError, InputTypeError, OptionError


def asked_levels(
    frame: pd.DataFrame, groups: Any, time: Any, other_groups: Any, clusters: Any, time_effects: Any
) -> Levels:
    """Without their terms, which need the design. `groups` are by name, or None."""
    by_column = _names("clusters", clusters, frame)
    if len(by_column) > 2:
        raise OptionError(f"clusters takes one column or two, not {quoted(by_column)}.")
    if flag("time_effects", time_effects) and time is None:
        raise OptionError("time_effects=True needs each row's time. Name that column as time=.")
    others = map(OtherGroups, _names("other_groups", other_groups, frame))
    tried = tuple(groups) if other_groups is None and isinstance(groups, list) else ()
    return Levels(
        tuple(others), bool(time_effects), by_column, tried, tries_clusters=clusters is None
    )


def _names(role: str, given: Any, frame: pd.DataFrame) -> tuple[Any, ...]:
    names = given if isinstance(given, list | tuple | Mapping) else [given] * (given is not None)
    for name in names:
        if not isinstance(name, str | int):
            raise InputTypeError(
                f"{role} must name columns, and not hold {type(name).__name__}. Make that a column "
                "of the data."
            )
        named_series(frame, name, role)
    return (*dict.fromkeys(names),)


def with_slopes(encoding: Encoding, other_groups: Any, namespace: Namespace) -> Encoding:
    """With the design's columns for the terms that `other_groups` gives as a dict."""
    if not isinstance(other_groups, Mapping):
        return encoding
    columns: dict[frozenset[str], dict[str, None]] = {}
    for name, recipe in zip(encoding.layout.columns[:-1], encoding.recipes, strict=False):
        columns.setdefault(frozenset(code for code, _ in recipe), {})[name] = None

    def slopes(level: OtherGroups) -> OtherGroups:
        terms = random_terms(
            other_groups[level.column], f"other_groups[{level.column!r}]", namespace
        )
        for term in (term for term in terms if frozenset(term) not in columns):
            raise FormulaError(
                f"other_groups gives {level.column!r} a slope in {':'.join(term)!r}, which is no "
                "term of the formula. Add it there, for its mean slope."
            )
        return replace(level, terms=tuple(name for t in terms for name in columns[frozenset(t)]))

    groups = tuple(map(slopes, encoding.levels.groups))
    return replace(encoding, levels=replace(encoding.levels, groups=groups))
