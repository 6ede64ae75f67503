"""Of the caller's variables, a model keeps only the parts that its formula reads.

`I(x - D["centre"])` keeps one number under the name `D['centre']`, and nothing else of D.
"""

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from diffs_mixed.design.expression import Expression, column_of, parse_expression
from diffs_mixed.design.factors import Factor
from diffs_mixed.design.plain import is_plain
from diffs_mixed.design.scope import ABSENT, Scope, is_code
from diffs_mixed.design.transforms import Recorder
from diffs_mixed.exceptions import FormulaError


def narrowed(scope: Scope, factors: Sequence[Factor], lengths: Collection[int]) -> Scope:
    """What new rows need of the scope. `lengths` are those of a column of the training rows."""
    kept: dict[str, Any] = {}
    factors = [factor for factor in factors if factor.rowwise and factor.outside_names()]
    for factor in factors:
        outside = factor.outside_names() & {*parse_expression(factor.code).variables}
        kept |= _parts(ast.parse(factor.code, mode="eval").body, outside, scope)
    parts = frozenset(kept)
    for factor in factors:
        variables = parse_expression(factor.code, (), parts).variables
        for name in filter(scope.has_own, factor.outside_names(parts)):
            if name in variables or callable(scope.value(name)):
                kept[name] = scope.value(name)
    return Scope(kept, lengths)


def _parts(node: ast.AST, outside: set[str], scope: Scope) -> Iterator[tuple[str, Any]]:
    """The largest pieces of the code that read the caller's data and no column, with values."""
    if (value := _value(node, outside, scope)) is not ABSENT:
        yield ast.unparse(node), value
    elif (column := column_of(node)) and _is_column_of_array(column, outside, scope):
        yield ast.unparse(column), _value(column, outside, scope)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _parts(child, outside, scope)


def _is_column_of_array(column: ast.Subscript, outside: set[str], scope: Scope) -> bool:
    table = _evaluated(column.value, outside, scope)[1]
    return type(table) is np.ndarray and np.ndim(_value(column, outside, scope)) == 1


def _value(node: ast.AST, outside: set[str], scope: Scope) -> Any:
    """ABSENT unless it is better kept than the variables that it is made of."""
    if isinstance(node, ast.Name | ast.Lambda):
        return ABSENT
    expression, value = _evaluated(node, outside, scope)
    if expression is None or isinstance(value, Iterator):
        return ABSENT
    data = [value for value in map(scope.value, expression.variables) if not is_code(value)]
    return value if data and (is_plain(value) or not all(map(is_plain, data))) else ABSENT


def _evaluated(node: ast.AST, outside: set[str], scope: Scope) -> tuple[Expression | None, Any]:
    if not isinstance(node, ast.expr):
        return None, ABSENT
    try:
        expression = parse_expression(ast.unparse(node))
        if outside.issuperset(expression.variables) and not expression.stateful_calls(scope):
            return expression, expression.evaluate({}, scope, Recorder())
    except FormulaError:  # a slice or a starred argument is no value by itself
        pass
    return None, ABSENT
