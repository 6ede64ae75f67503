"""What the user wrote: the terms of `response ~ global | heterogeneous | random`, and eval_env."""

import ast
import contextlib
import numbers
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import patsy
from patsy.desc import Evaluator, IntermediateExpr
from patsy.parse_formula import parse_formula as parse_tree

from diffs_mixed.design.expression import parse_expression
from diffs_mixed.design.layout import MOST_COLUMNS
from diffs_mixed.design.scope import meaning
from diffs_mixed.design.wording import QUOTED, as_term, literal
from diffs_mixed.exceptions import (
    DiffsMixedError,
    FormulaError,
    InputTypeError,
    LimitError,
    OptionError,
)

EvalEnv = int | patsy.EvalEnvironment
Namespace = Any  # the caller's variables, read by `name in namespace` and `namespace[name]`
Term = tuple[str, ...]  # the code of each factor; none for the intercept

_SHOWN_CHARACTERS = 200
_SHAPE = "response ~ global | heterogeneous | random"
_TOKEN = re.compile(rf"({QUOTED})|[][(){{}}|~]")


@dataclass(frozen=True)
class Formula:
    text: str  # as `_normalised`
    response: str
    common: tuple[Term, ...]
    heterogeneous: tuple[Term, ...]
    random: tuple[Term, ...] | None  # None: the same columns as the heterogeneous part
    offsets: tuple[str, ...] = ()  # the code inside each offset()
    membership: tuple[Term, ...] = ()  # of the logit for the subgroup, with its intercept
    trials: str | None = None  # the code of a binomial response's

    @cached_property
    def membership_only(self) -> set[str]:
        """The code of the factors that no other part has."""
        return {*self.factors} - {*replace(self, membership=()).factors}

    @property
    def factors(self) -> list[str]:
        """The code of each distinct factor on the right."""
        terms = (*self.heterogeneous, *self.common, *(self.random or ()), self.offsets)
        codes = [code for term in (*terms, *self.membership) for code in term]
        return list(dict.fromkeys(codes if self.trials is None else [*codes, self.trials]))


def _marks(text: str) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    """Each bar, tilde and closing bracket outside quotes, with the brackets open around it."""
    opened: list[int] = []
    for match in _TOKEN.finditer(text):
        if match.group(1):
            continue
        if match.group() in "([{":
            opened.append(match.start())
            continue
        yield match.group(), match.start(), tuple(opened)
        if match.group() in ")]}" and opened:
            opened.pop()


def _split(text: str, separator: str) -> list[str]:
    cuts = [at for mark, at, opened in _marks(text) if mark == separator and not opened]
    return [text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True)]


def has_response(text: str) -> bool:
    return len(_split(text, "~")) > 1


def _written(terms: Iterable[Term]) -> str:
    return " + ".join(":".join(term) for term in terms if term) or "1"


def _refuse_lme4_brackets(response: str, right: str) -> None:
    """A bar in brackets that belong to no call is lme4's way to name the domains."""
    marks, brackets = list(_marks(right)), {}
    for mark, at, opened in marks:
        if mark != "|" or len(opened) != 1 or right[opened[0]] != "(":
            continue
        if not re.search(r"[\w\])]\s*$", right[: opened[0]]):
            end = next((i for m, i, o in marks if m == ")" and o == opened), len(right))
            parts = right[opened[0] + 1 : at].strip("| "), right[at:end].strip("| ")
            brackets[right[opened[0] : end + 1]] = parts
    if not brackets:
        return
    fixed = right
    for bracket in brackets:
        fixed = fixed.replace(bracket, "1")
    levels: dict[tuple[str, ...], list[Term]] = {}
    for part, factor in brackets.values():
        nested = factor.split("/")
        for depth in range(len(nested)):
            typed = (name.strip() for each in nested[: depth + 1] for name in each.split(":"))
            names = tuple(re.sub(r"""^Q\(["']|["']\)$|`""", "", name) for name in typed)
            levels.setdefault(names, []).extend(_terms(part, "random"))
    # The domains are the innermost of nested factors, or else the first.
    domains = max(levels, key=len)
    varying = dict.fromkeys(levels.pop(domains))
    repeated = set(map(frozenset, varying))
    common = (t for t in _terms(_split(fixed, "|")[0], "global") if frozenset(t) not in repeated)
    formula = (
        f"{response} ~ {_written(common)} | {'' if () in varying else '0 + '}{_written(varying)}"
    )
    groups = ", ".join(map(literal, domains))
    arguments = f"groups=[{groups}]" if len(domains) > 1 else f"groups={groups}"
    if levels:
        others = (
            f"{literal(':'.join(n))}: {literal(_written(dict.fromkeys(t)))}"
            for n, t in levels.items()
        )
        arguments += f", other_groups={{{', '.join(others)}}}"
    combined = " Make each a:b of other_groups a column first." * any(len(n) > 1 for n in levels)
    raise FormulaError(
        f"{next(iter(brackets))} is lme4's syntax. Here the domains go in groups=, and the terms "
        f"that vary between them after a bar: mixed_transfer({literal(formula)}, data, "
        f"{arguments}).{combined}"
    )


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
        return evaluator.eval(parse_tree(part), require_evalexpr=False), evaluator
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


def _terms(part: str, role: str) -> tuple[Term, ...]:
    """Those of one part, by patsy's algebra, less the spellings that it misreads."""
    if not part:
        raise FormulaError(
            f"The {role} part of the formula is empty. Write 1 for an intercept or 0 for nothing."
        )
    if part == "." or re.search(r"(^|[+\s])\.($|[-+\s])", re.sub(r"\(.*\)", "", part)):
        raise FormulaError("A dot for all other columns is not supported. Name each column.")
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


def refuse_ratios(formula: Formula, numeric: set[str]) -> None:
    """`a / b` nests b in a, which hardly anyone means if a is one of the `numeric` factors."""
    for part in _split(_split(formula.text, "~")[1], "|") if "/" in formula.text else ():
        for node, before, _ in _evaluated(part, "")[1].operations():
            codes = {factor.code for term in before for factor in term.factors}
            if node.type == "/" and codes and codes <= numeric:
                a, b = map(_text, node.args)
                raise FormulaError(
                    f"{a} / {b} can be read in two ways. For a ratio write I({a} / {b}), and for "
                    f"nested terms {a} + {a}:{b}."
                )


def _normalised(text: str, namespace: Namespace) -> str:
    """On one line, and with Q(name) as Q("the name") if the caller's variable holds one."""

    def spelt_out(match: re.Match[str]) -> str:
        value = match.group(1) and meaning(match.group(1), namespace)
        return f"Q({literal(value)})" if isinstance(value, str) else match.group()

    return re.sub(rf"{QUOTED}|\bQ\((\w+)\)", spelt_out, re.sub(r"[\r\n]", " ", text))


def _without_offsets(formula: Formula) -> Formula:
    """With each offset(x) of the first two parts moved from the terms to the offsets."""
    offsets = {}
    for term in (*formula.common, *formula.heterogeneous):
        if len(term) == 1 and term[0].startswith("offset("):
            parse_expression(term[0])  # words any error of syntax
            match ast.parse(term[0], mode="eval").body:
                case ast.Call(ast.Name("offset"), [argument], []):
                    offsets[term] = str(ast.get_source_segment(term[0], argument))
    common, heterogeneous = (
        tuple(term for term in part if term not in offsets)
        for part in (formula.common, formula.heterogeneous)
    )
    return replace(
        formula, common=common, heterogeneous=heterogeneous, offsets=(*offsets.values(),)
    )


def parse_formula(text: str, namespace: Namespace) -> Formula:
    """A function of the caller's that is named offset makes an ordinary term."""
    if not isinstance(text, str):
        raise InputTypeError(f"formula must be text, as {_SHAPE!r}, not {type(text).__name__}.")
    line = _normalised(text, namespace)
    sides = _split(line, "~")
    if len(sides) != 2 or not sides[0]:
        raise FormulaError(f"The formula {text!r} needs a response and one ~, as in {_SHAPE!r}.")
    left, right = sides
    _refuse_lme4_brackets(left, right)
    parts = _split(right, "|")
    if len(parts) > 3 or len(_split(left, "|")) > 1:
        raise FormulaError(
            f"The formula {text!r} has too many bars. Its shape is {_SHAPE!r}; "
            "put a logical or in I(...)."
        )
    responses = [term for term in _terms(left, "response") if term]
    if not responses:
        raise FormulaError(f"The response {left!r} must be one column.")
    common = _terms(parts[0], "global")
    heterogeneous = _terms(parts[1], "heterogeneous") if len(parts) > 1 else ((),)
    if len(parts) == 1 and () not in common:
        raise FormulaError(
            f"{text!r} drops the intercept, the only term that could differ between subgroups. "
            "Keep it, or name the heterogeneous terms after a bar, as in 'y ~ 0 + x | 0 + z'."
        )
    if () in heterogeneous:
        common = tuple(term for term in common if term)
    random = _terms(parts[2], "random") if len(parts) > 2 else None
    formula = Formula(line, responses[0][0], common, heterogeneous, random)
    if not callable(meaning("offset", namespace)):
        formula = _without_offsets(formula)
    if not formula.heterogeneous:
        raise FormulaError(
            "The heterogeneous part of the formula has no terms, so subgroups could not differ. "
            "Write 1 after the bar for an intercept."
        )
    _refuse_repeats(formula)
    return formula


def membership_terms(text: Any, namespace: Namespace) -> tuple[Term, ...]:
    """From text such as "male + age0", which may start with a tilde as in R."""
    if not isinstance(text, str):
        raise InputTypeError(
            f"The membership terms must be text, as 'male + age0', not {type(text).__name__}."
        )
    part = _normalised(text, namespace).strip().removeprefix("~")
    if len(_split(part, "|")) > 1 or len(_split(part, "~")) > 1:
        raise FormulaError(f"The membership terms {text!r} can have no response and no bar.")
    terms = _terms(part.strip(), "membership")
    if () not in terms:
        raise FormulaError(
            f"The membership terms {text!r} drop the intercept, which sets the subgroups' shares. "
            "Keep it."
        )
    return terms


def random_terms(text: Any, role: str, namespace: Namespace) -> tuple[Term, ...]:
    """From text such as "1 + year", without the intercept, which they must have."""
    if not isinstance(text, str):
        raise InputTypeError(f"{role} must be text, as '1' or 'year', not {type(text).__name__}.")
    if () not in (terms := _terms(_normalised(text, namespace).strip(), role)):
        raise FormulaError(f"{role} drops the intercept, which every level has. Keep it.")
    return tuple(term for term in terms if term)


def with_membership(formula: Formula, text: Any, namespace: Namespace) -> Formula:
    formula = replace(formula, membership=membership_terms(text, namespace))
    _refuse_repeats(formula)
    return formula


def with_row_sizes(formula: Formula, offset: Any, exposure: Any, trials: Any) -> Formula:
    """Each of these is None or the name of a column."""
    given = {"offset": offset, "exposure": exposure, "trials": trials}
    for role, name in given.items():
        if not isinstance(name, str | None):
            raise InputTypeError(
                f"{role} must name a column, so that new rows can have it too, and not be "
                f"{type(name).__name__}. Make it a column of the data."
            )
    codes = {role: as_term(name) for role, name in given.items() if name is not None}
    if formula.response in codes.values():
        raise FormulaError(f"The response {formula.response!r} cannot be its own offset or trials.")
    offsets = [codes["offset"]] if offset is not None else []
    offsets += [f"np.log({codes['exposure']})"] if exposure is not None else []
    if repeated := [code for code in offsets if code in formula.offsets]:
        raise FormulaError(f"The formula has offset({repeated[0]}) already. Give it once.")
    return replace(formula, offsets=(*formula.offsets, *offsets), trials=codes.get("trials"))


def with_domain_intercepts(formula: Formula) -> Formula:
    """With an intercept in every part, so that categorical terms are coded beside one."""
    if not any(formula.heterogeneous):
        raise FormulaError(
            "domain_effects=True gives each domain its own intercept, so subgroups could not "
            "differ in that. Put the terms whose slopes may differ after a bar, as in 'y ~ 1 | x'."
        )
    common, heterogeneous, random = (
        tuple(term for term in part if term)
        for part in (formula.common, formula.heterogeneous, formula.random or ())
    )
    return replace(
        formula,
        common=common,
        heterogeneous=((), *heterogeneous),
        random=None if formula.random is None else ((), *random),
    )


def _refuse_repeats(formula: Formula) -> None:
    varying = set(map(frozenset, formula.heterogeneous))
    for term in formula.common:
        if frozenset(term) in varying:
            raise FormulaError(
                f"{':'.join(term)!r} stands on both sides of the bar. A term is either global or "
                "heterogeneous: remove it before the bar to let it differ between subgroups, or "
                "move it from the second part to a third for only a random slope."
            )
    if formula.response in formula.factors:
        raise FormulaError(
            f"The response {formula.response!r} is also a term. Remove it from the right of ~."
        )


def refuse_groups_as_term(formula: Formula, groups: Any) -> None:
    """In lme4 the domains follow the bar; here they would be coded as covariates."""
    if groups is None:
        return
    names = groups if isinstance(groups, list) else [groups]
    parts = [formula.heterogeneous, formula.random or ()]
    for term in (term for part in parts for term in part if term):
        expressions = [parse_expression(code) for code in term]
        if {e.bare or e.categorized for e in expressions} == set(names):
            slopes = _written([*formula.common, *((f"offset({o})",) for o in formula.offsets)])
            intercepts = literal(f"{formula.response} ~ {slopes} | 1")
            raise FormulaError(
                f"{':'.join(term)!r} names the domains, so it belongs in groups= and not after "
                "the bar, where the terms that differ between subgroups go. For an intercept: "
                f"mixed_transfer({intercepts}, data, groups={groups!r}); "
                f"for slopes too: {literal(f'{formula.response} ~ 1 | {slopes}')}."
            )


def caller_environment(eval_env: Any) -> patsy.EvalEnvironment:
    """The namespace that `eval_env` means to the caller of this function's caller."""
    if isinstance(eval_env, patsy.EvalEnvironment):
        return eval_env
    if not isinstance(eval_env, numbers.Integral):
        raise InputTypeError(
            f"eval_env must be a count of frames above the caller, not {type(eval_env).__name__}. "
            "For names of your own pass patsy.EvalEnvironment([names])."
        )
    with contextlib.suppress(ValueError):  # the stack is not that deep
        if int(eval_env) >= 0:
            return patsy.EvalEnvironment.capture(int(eval_env), reference=2)
    raise OptionError(f"eval_env is {eval_env}, but no such frame is above the caller. Use 0.")
