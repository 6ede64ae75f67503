"""An encoding's fixed terms by name, and which of them go by time or by earlier responses."""

import ast
import re
from typing import NamedTuple

from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.expression import DIFF, LAG, lag_functions, parse_expression
from diffs_mixed.design.factors import lags_of, stored_columns
from diffs_mixed.design.transforms import Recorder

_TIME_WORD = re.compile(
    r"(time|age|year|yr|quarter|month|week|day|date|wave|visit|period|occasion|trend)s?"
)


def fixed_terms(spec: Encoding) -> dict[str, list[int]]:
    """The positions of each heterogeneous or global term's columns. The intercept is none."""
    layout, terms = spec.layout, dict[str, list[int]]()
    for j in *range(len(layout.heterogeneous)), *range(len(layout.local), len(layout.columns) - 1):
        if spec.recipes[j] and layout.columns[j] != layout.constant:
            terms.setdefault(":".join(code for code, _ in spec.recipes[j]), []).append(j)
    return terms


def columns_read(spec: Encoding, position: int, lagged: bool = False) -> set[str]:
    """The data's columns behind one of the design's; with `lagged`, only through lags."""
    codes = {code for code, _ in spec.recipes[position]}
    factors = [factor for factor in spec.factors if factor.code in codes]
    if lagged:
        return {name for names in lags_of(factors).values() for name in names}
    return set(stored_columns(factors))


def lagged_responses(spec: Encoding) -> dict[str, list[int]]:
    """The terms that read earlier responses."""
    if not lags_of(spec.factors[:-1]):
        return {}
    response, terms = columns_read(spec, -1), fixed_terms(spec).items()
    return {term: at for term, at in terms if response <= columns_read(spec, at[0], lagged=True)}


def lag_distance(spec: Encoding, term: str) -> float | None:
    """The n of a term that is the response n earlier, as `np.log(lag(y, n))` is of `np.log(y)`."""
    distances: list[ast.expr] = []

    class Unlagged(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            self.generic_visit(node)
            name = getattr(node.func, "id", None)
            if name == LAG:
                given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
                distances.append(given[0] if given else ast.Constant(1))
            return node.args[0] if name in (LAG, "I", "center") and node.args else node

    if term not in {factor.code for factor in spec.factors}:
        return None
    response, lagged = (
        ast.dump(Unlagged().visit(ast.parse(c))) for c in (spec.factors[-1].code, term)
    )
    if response != lagged or len(distances) != 1:
        return None
    distance = _number(spec, distances[0])
    return distance if distance > 0 else None


class ResponseLags(NamedTuple):
    """Where a row's design reads earlier responses."""

    columns: list[int]
    plain: dict[int, float]  # those that are the response itself, each with its n
    distances: set[float]  # in time, of all the responses that are read


def response_lags(spec: Encoding) -> ResponseLags:
    if not (terms := lagged_responses(spec)):
        return ResponseLags([], {}, set())
    names, response = lag_functions(spec.scope.value(DIFF)), columns_read(spec, -1)

    def reach(node: ast.AST) -> set[float]:
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in names and node.args:
            given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
            n, inner = _number(spec, given[0]) if given else 1.0, reach(node.args[0])
            is_diff = getattr(node.func, "id", None) == DIFF
            return {n + each for each in inner} | (inner if is_diff else set())
        return {each for child in ast.iter_child_nodes(node) for each in reach(child)} or {0.0}

    calls = (code for code, read in lags_of(spec.factors[:-1]).items() if response & {*read})
    return ResponseLags(
        [j for at in terms.values() for j in at],
        {at[0]: n for term, at in terms.items() if (n := lag_distance(spec, term))},
        {n for code in calls for n in reach(ast.parse(code)) if n},
    )


def _number(spec: Encoding, node: ast.expr) -> float:
    return float(parse_expression(ast.unparse(node)).evaluate({}, spec.scope, Recorder()))


def is_named_as_time(column: str) -> bool:
    """As age65, visit_no and studyYear are."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(column))
    return any(_TIME_WORD.fullmatch(word.lower()) for word in words) or column == "t"
