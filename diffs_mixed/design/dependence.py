"""Calls in a term's code that are known to look at other rows.

Trying a term on a few rows cannot reveal them all: within one partition a column may be constant.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

_SUMMARIES = {
    *("mean", "average", "median", "mode", "min", "max", "amin", "amax", "ptp", "sum", "prod"),
    *("std", "var", "sem", "skew", "kurt", "cov", "corr", "quantile", "percentile", "any", "all"),
    *("count", "nunique", "unique", "value_counts", "argmin", "argmax", "idxmin", "idxmax"),
    *("rank", "rankdata", "zscore", "qcut"),
}
_ORDERED = {
    *("shift", "roll", "diff", "gradient", "pct_change", "cumsum", "cumprod", "cummin", "cummax"),
    *("cumcount", "rolling", "expanding", "ewm", "ffill", "bfill", "interpolate", "duplicated"),
    *("sort", "argsort", "sort_values", "factorize", "ngroup"),
}
_LIBRARIES = {"np", "numpy", "pd", "pandas", "stats"}
_BUILTINS = {"min", "max", "sum"}
_REMEMBERING = {"bs", "cr", "cc", "C"}  # only their first argument is read again for new data


@dataclass(frozen=True)
class Dependence:
    """It looks at other rows if one of `variables` is a column."""

    variables: frozenset[str]
    ordered: bool  # on the rows' order or neighbours, and not only on a summary of them
    remembered: bool  # in a setting that the fit keeps, such as a spline's knots


def dependences(node: ast.AST, remembered: bool = False) -> Iterator[Dependence]:
    """Of code as the user wrote it."""
    if isinstance(node, ast.Attribute) and node.attr == "codes":  # they number the levels at hand
        yield Dependence(_variables(node.value), False, remembered)
    settings: list[ast.AST] = []
    if isinstance(node, ast.Call):
        name, subject = _called(node)
        name = name.removeprefix("nan")
        if subject is not None and _pools(name, node) and not _across_columns(node, subject):
            yield Dependence(_variables(subject), name in _ORDERED, remembered)
        if getattr(node.func, "id", None) in _REMEMBERING and node.args:
            settings = [*node.args[1:], *node.keywords]
    for child in ast.iter_child_nodes(node):
        yield from dependences(child, remembered or child in settings)


def _called(call: ast.Call) -> tuple[str, ast.AST | None]:
    """The name of a method or library function, and what it is applied to."""
    function, first = call.func, next(iter(call.args), None)
    if isinstance(function, ast.Name):
        return function.id, first if function.id in _BUILTINS and len(call.args) == 1 else None
    if not isinstance(function, ast.Attribute) or getattr(function.value, "attr", "") == "str":
        return "", None
    library = getattr(function.value, "id", None) in _LIBRARIES
    return function.attr, first if library else function.value


def _pools(name: str, call: ast.Call) -> bool:
    if name == "cut":  # a count of bins spans the values at hand
        bins = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "bins")]
        return any(isinstance(value, ast.Constant) for value in bins)
    return name in _SUMMARIES or name in _ORDERED


def _across_columns(call: ast.Call, subject: ast.AST) -> bool:
    """As np.max([a, b], axis=0) and sum([a, b]) are."""
    if isinstance(subject, ast.List | ast.Tuple | ast.ListComp | ast.GeneratorExp):
        return True
    axes = [keyword.value for keyword in call.keywords if keyword.arg == "axis"]
    if any(ast.unparse(axis) in ("1", "-1", "'columns'") for axis in axes):
        return True
    stacked = any(isinstance(node, ast.List | ast.Tuple) for node in ast.walk(subject))
    return stacked and bool(axes or any(isinstance(a, ast.Constant) for a in call.args))


def _variables(node: ast.AST) -> frozenset[str]:
    if isinstance(node, ast.Name):
        return frozenset([node.id])
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        if node.func.id == "Q":
            return frozenset(getattr(argument, "value", "") for argument in node.args)
        children.remove(node.func)
    return frozenset().union(*map(_variables, children))
