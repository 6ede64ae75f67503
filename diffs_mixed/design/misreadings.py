"""Terms that could be fitted as typed, but would not be the model that was meant."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffs_mixed.design.factors import Factor, stored_columns
from diffs_mixed.design.formula import Formula, parts_of
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.design.terms import refuse_ratios
from diffs_mixed.design.wording import as_term
from diffs_mixed.exceptions import FormulaError, InputError

_IN_TIME = "With time=, lag(x) and diff(x) go by each domain's times."


def refuse_misread_terms(formula: Formula, factors: Sequence[Factor]) -> None:
    """Once the factors' levels are known."""
    numeric = {factor.code for factor in factors if factor.levels is None}
    for part in parts_of(formula.text)[1:]:
        refuse_ratios(part, numeric)
    for factor in factors:
        if factor.bare and _mostly_numbers(factor):
            raise InputError(
                f"{factor.code} is a categorical of numbers and some labels, so each number would "
                "get its own column. For Stata's numbers, pass convert_categoricals=False to "
                f"pd.read_stata; for categories write C({factor.code})."
            )


def _mostly_numbers(factor: Factor) -> bool:
    if factor.levels is None or factor.levels.dtype != object:
        return False
    numbers = sum(isinstance(level, int | float) for level in factor.levels.tolist())
    return len(factor.levels) / 2 < numbers < len(factor.levels)


def refuse_wrong_neighbours(factor: Factor, data: ModelFrame, groups: Any) -> None:
    """As in x.shift(). `groups` is the name of the domains' column, a list of names, or None."""
    found = [each for each in factor.dependences() if each.neighbours]
    if not all(each.grouped for each in found):
        names = groups if isinstance(groups, list) else [groups]
        remedy = "For the rows' order, compute a column first, with groupby."
        if all(isinstance(name, str) for name in names):
            keys = ", ".join(map(as_term, names))
            keys = f"[{keys}]" if len(names) > 1 else keys
            example = f"{as_term(stored_columns([factor])[0])}.groupby({keys}).shift()"
            remedy = f"For the rows' order, group first, as in {example}."
        raise FormulaError(
            f"{factor.code} runs down the whole frame, from one domain into the next. "
            f"{_IN_TIME} {remedy}"
        )
    if found and data.times is not None and data.domains is not None:
        order = np.argsort(data.domains.codes, kind="stable")
        codes, times = data.domains.codes[order], data.times.values[order]
        if ((np.diff(times) < 0) & (np.diff(codes) == 0) & (codes[1:] >= 0)).any():
            raise FormulaError(
                f"{factor.code} goes by the order of the rows, which is not that of "
                f"{data.times.name!r}. {_IN_TIME} For other terms, sort the data first."
            )
