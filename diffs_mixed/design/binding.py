"""Matching a formula's names to the data's columns and the caller's variables."""

import re
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.design.evaluation import Factor
from diffs_mixed.design.expression import parse_expression
from diffs_mixed.design.formula import Formula
from diffs_mixed.design.frames import aligned_series, names_in
from diffs_mixed.design.labels import suggestion
from diffs_mixed.design.scope import ABSENT, Scope
from diffs_mixed.exceptions import FormulaError

_ARRAYS = np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray


def with_outside_columns(formula: Formula, frame: pd.DataFrame, namespace: Any) -> pd.DataFrame:
    """The frame plus those of the caller's variables that hold a value a row."""
    known, outside = names_in(frame), {}
    for expression in map(parse_expression, (*formula.factors, formula.response)):
        for name in expression.variables:
            if name in known or name not in namespace:
                continue
            value = namespace[name]
            vector = isinstance(value, _ARRAYS) and value.ndim == 1
            if (vector and len(value) == len(frame)) or (
                expression.bare and (vector or isinstance(value, list))
            ):
                outside[name] = aligned_series(value, frame.index, repr(name)).array
    if outside:
        frame = frame.copy(deep=False)
        for name, values in outside.items():
            frame[name] = values
    return frame


def bind_factors(formula: Formula, frame: pd.DataFrame, namespace: Any) -> tuple[Factor, ...]:
    """The formula's factors with the columns they read, the response last."""
    known, factors = names_in(frame), []
    for code in (*formula.factors, formula.response):
        expression = parse_expression(code)
        if re.search(r"\bget_dummies\(", code):
            raise FormulaError(
                f"{code} would make other columns for other rows. Write "
                f"C({next((name for name in expression.variables if name in known), '...')}), "
                "which remembers the levels."
            )
        columns = tuple(name for name in expression.variables if name in known)
        outside = [name for name in expression.variables if name not in known]
        scope = Scope({name: namespace[name] for name in outside if name in namespace})
        for name in outside:
            value = scope.value(name)
            as_data = name in (expression.bare, expression.categorized)
            if value is ABSENT or (as_data and not pd.api.types.is_list_like(value)):
                raise FormulaError(_unknown(name, code, known))
        factors.append(Factor(code, columns, bare=bool(expression.bare and columns)))
    return tuple(factors)


def _unknown(name: str, code: str, known: list[Any]) -> str:
    if code in known:
        return f'A formula reads {code} as Python. For the column write Q("{code}").'
    return f"The formula's {name!r} is not a column of the data. {suggestion(name, known)}"


def refuse_groups_as_term(formula: Formula, groups: Any) -> None:
    """In lme4 the domains follow the bar; here they would be coded as covariates."""
    if groups is None:
        return
    names = groups if isinstance(groups, list) else [groups]
    parts = [formula.heterogeneous, formula.random or ()]
    for term in (term for part in parts for term in part if term):
        expressions = [parse_expression(code) for code in term]
        if {e.bare or e.categorized for e in expressions} == set(names):
            slopes = " + ".join(":".join(t) for t in formula.common if t) or "1"
            raise FormulaError(
                f"{':'.join(term)!r} names the domains, so it belongs in groups= and not after "
                "the bar, where the terms that differ between subgroups go. For an intercept: "
                f'mixed_transfer("{formula.response} ~ {slopes} | 1", data, groups={groups!r}); '
                f'for slopes too: "{formula.response} ~ 1 | {slopes}".'
            )
