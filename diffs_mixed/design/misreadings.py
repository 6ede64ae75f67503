"""Warnings for formulas that can be fitted as typed, but were likely meant otherwise."""

from collections.abc import Iterator, Sequence
from typing import Any

from patsy.desc import Evaluator
from patsy.parse_formula import parse_formula

from diffs_mixed.design.factors import Factor
from diffs_mixed.design.formula import Formula, parts_of
from diffs_mixed.design.wording import as_term


def misreadings(formula: Formula, factors: Sequence[Factor], groups: Any) -> list[str]:
    """`groups` is the name of the domains' column, a list of names, or None."""
    response, *parts = parts_of(formula.text)
    notes = []
    if parse_formula(response).args[0].args:
        notes.append(
            f"The response {response} is read as plain {formula.response}. For arithmetic write "
            f"I({response})."
        )
    numeric = {factor.code for factor in factors if factor.levels is None}
    for part in parts:
        notes += _idle_operators(parse_formula(part).args[0], part, numeric)
    for factor in factors:
        if any(found.neighbours for found in factor.dependences()):
            notes.append(_across_domains(factor, groups))
        if factor.bare and factor.levels is not None and _mostly_numbers(factor):
            notes.append(
                f"{factor.code} is a categorical of numbers and some labels, so each number gets "
                "its own column. For Stata's numbers, pass convert_categoricals=False to "
                f"pd.read_stata; for categories write C({factor.code})."
            )
    return notes


def _mostly_numbers(factor: Factor) -> bool:
    if factor.levels is None or factor.levels.dtype != object:
        return False
    numbers = sum(isinstance(level, int | float) for level in factor.levels.tolist())
    return len(factor.levels) / 2 < numbers < len(factor.levels)


def _terms(node: Any) -> set[Any]:
    return set(Evaluator().eval(node).terms)


def _idle_operators(node: Any, part: str, numeric: set[str]) -> Iterator[str]:
    """Operators of patsy's tree that look like arithmetic, and do nothing useful to the terms."""
    for child in node.args:
        yield from _idle_operators(child, part, numeric)
    if len(node.args) != 2 or node.type == "+":
        return
    left, right = node.args
    if node.type == "-" and right.type in ("ZERO", "ONE"):
        return
    before = _terms(left)
    codes = {factor.code for term in before for factor in term.factors}
    if node.type == "/" and codes and codes <= numeric:
        yield f"In {part}, a / b means a + a:b. For a ratio write I(a / b)."
    elif _terms(node) == before:
        example = {"**": "I(x ** 2)", "-": "I(a - b)"}.get(node.type, "I(x * x)")
        yield (
            f"In {part}, {node.type} acts on terms and changes nothing. For arithmetic write "
            f"it inside I(...), as in {example}."
        )


def _across_domains(factor: Factor, groups: Any) -> str:
    names = groups if isinstance(groups, list) else [groups]
    remedy = "Compute it as a column first, with groupby."
    if all(isinstance(name, str) for name in names):
        keys = ", ".join(map(as_term, names))
        keys = f"[{keys}]" if len(names) > 1 else keys
        example = f"{as_term(factor.columns[0])}.groupby({keys}).shift()"
        remedy = f"To stay within each, group first, as in {example}."
    return f"{factor.code} runs down the whole frame, from one domain into the next. {remedy}"
