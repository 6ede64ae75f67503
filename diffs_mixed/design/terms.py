"""The terms of one part of a formula, by patsy's algebra, less the spellings that it misreads."""

from collections.abc import Iterator
from typing import Any

from patsy.desc import Evaluator, IntermediateExpr
from patsy.parse_formula import parse_formula

from diffs_mixed.design.layout import MOST_COLUMNS
from diffs_mixed.exceptions import DiffsMixedError, FormulaError, LimitError

Term = tuple[str, ...]  # the code of each factor; none for the intercept

_SHOWN_CHARACTERS = 200


class _Evaluator(Evaluator):  # type: ignore[misc]
    """Remembers each node's terms."""

    def __init__(self) -> None:
        super().__init__()
        self.add_op("+", 2, _sum)
        self.seen: dict[Any, Any] = {}

    def eval(self, tree: Any, require_evalexpr: bool = True) -> Any:
        self.seen[tree] = super().eval(tree, require_evalexpr)
        return self.seen[tree]

    def operations(self) -> Iterator[tuple[Any, set[Any], set[Any]]]:
        """Each that looks like arithmetic, with the terms to its left and those that it gives."""
        for node, value in self.seen.items():
            if len(node.args) == 2 and node.type in ("-", "*", "/", ":", "**"):
                yield node, set(self.seen[node.args[0]].terms), set(value.terms)


def _sum(evaluator: Evaluator, node: Any) -> Any:
    """patsy's own recurses once a term, and passes over the -1 in `t + -1`."""
    operands = []
    while node.type == "+" and len(node.args) == 2:
        node, right = node.args
        operands.append(right)
    values = [evaluator.eval(operand) for operand in (node, *reversed(operands))]
    last = next((v for v in reversed(values) if v.intercept or v.intercept_removed), values[0])
    terms = [term for value in values for term in value.terms]
    return IntermediateExpr(last.intercept, last.intercept_origin, last.intercept_removed, terms)


def _evaluated(part: str, role: str) -> tuple[Any, _Evaluator]:
    evaluator = _Evaluator()
    try:
        return evaluator.eval(parse_formula(part), require_evalexpr=False), evaluator
    except (DiffsMixedError, MemoryError):
        raise
    except Exception as error:  # patsy lets the tokenizer's own errors through
        raise FormulaError(
            f"Cannot read the {role} part of the formula, {part[:_SHOWN_CHARACTERS]!r}: "
            f"{getattr(error, 'message', error)}. "
            'Put arithmetic in I(...) and unusual column names in Q("...").'
        ) from error


def _text(node: Any) -> str:
    return str(node.origin.relevant_code())


def read_terms(part: str, role: str) -> tuple[Term, ...]:
    description, evaluator = _evaluated(part, role)
    if len(description.rhs_termlist) > MOST_COLUMNS:
        raise LimitError(
            f"The {role} part of the formula has {len(description.rhs_termlist):,} terms, and a "
            f"design may have {MOST_COLUMNS:,} columns. Leave some out."
        )
    if role == "response" and len(evaluator.seen) > 2:
        raise FormulaError(f"The response must be one column. For arithmetic write I({part}).")
    for node, before, after in evaluator.operations():
        plain = node.type in ("-", "**") and node.args[1].type in ("ZERO", "ONE")
        if before == after and not plain:
            sign = node.type.replace(":", "*")
            raise FormulaError(
                f"In {_text(node)}, {node.type} acts on terms and changes nothing. For arithmetic "
                f"write I({_text(node.args[0]).rpartition('+')[2].strip()} {sign} "
                f"{_text(node.args[1])}), or else leave it out."
            )
    return tuple(tuple(factor.code for factor in term.factors) for term in description.rhs_termlist)


def refuse_ratios(part: str, numeric: set[str]) -> None:
    """`a / b` nests b in a, which hardly anyone means if a is one of the `numeric` factors."""
    for node, before, _ in _evaluated(part, "")[1].operations() if "/" in part else ():
        codes = {factor.code for term in before for factor in term.factors}
        if node.type == "/" and codes and codes <= numeric:
            a, b = map(_text, node.args)
            raise FormulaError(
                f"{a} / {b} can be read in two ways. For a ratio write I({a} / {b}), and for "
                f"nested terms {a} + {a}:{b}."
            )
