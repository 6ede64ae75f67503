"""The columns that a summary is asked to leave out."""

from itertools import chain
from typing import Any

import pandas as pd

from diffs_mixed.base.arguments import did_you_mean
from diffs_mixed.base.text import quoted
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import stored_columns
from diffs_mixed.design.layout import Layout
from diffs_mixed.exceptions import InputTypeError, OptionError


def omitted_columns(omit: Any, *outcomes: tuple[Encoding, Layout]) -> list[dict[str, list[str]]]:
    """By outcome, for each name that it has: that coefficient, or that term's, or else those that
    read that column."""
    names = [] if omit is None else list(omit) if pd.api.types.is_list_like(omit) else [omit]
    if not all(isinstance(name, str) for name in names):
        raise InputTypeError(f"omit must be a term's name or a list of them, not {omit!r}.")
    found, terms = zip(*(_of_outcome(names, *each) for each in outcomes), strict=True)
    for name in names:
        if not any(name in own for own in found):
            known = [*dict.fromkeys(chain(*terms))]
            raise OptionError(
                f"omit names {name!r}, which is no term of the model. Its terms are "
                f"{quoted(known, 20)}. {did_you_mean(name, known)}".rstrip()
            )
    return list(found)


def _of_outcome(
    names: list[str], spec: Encoding, layout: Layout
) -> tuple[dict[str, list[str]], list[str]]:
    """With all its terms."""
    recipes = zip((*spec.layout.columns, *spec.layout.membership), spec.recipes, strict=False)
    codes = {column: [code for code, _ in recipe] for column, recipe in recipes}
    shown = dict.fromkeys([*layout.common, *layout.heterogeneous, *layout.membership])
    terms = {column: ":".join(codes.get(column) or [column]) for column in shown}
    reads = {
        column: stored_columns([f for f in spec.factors if f.code in codes.get(column, ())])
        for column in shown
    }
    found = {}
    for name in names:
        as_term = [c for c in shown if _squeezed(name) in (_squeezed(c), _squeezed(terms[c]))]
        found[name] = as_term or [column for column in shown if name in reads[column]]
    return {name: columns for name, columns in found.items() if columns}, [*terms.values()]


def _squeezed(name: str) -> list[str]:
    """Whatever its spaces, and the order of an interaction."""
    return sorted("".join(name.split()).split(":"))
