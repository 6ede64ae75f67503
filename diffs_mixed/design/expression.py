"""One factor's Python code: the names it needs, its use of other rows, and its value."""

import ast
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np
import patsy.builtins

from diffs_mixed.design.scope import ABSENT, Scope
from diffs_mixed.design.transforms import PartLearned, Recorder, is_stateful
from diffs_mixed.design.wording import literal
from diffs_mixed.exceptions import DiffsMixedError, FormulaError

LAG, DIFF = LAGS = "lag", "diff"
_FUNCTION, _VARIABLE, _OPERATOR = "_function_", "_variable_", "_operator_"

# Calls that are known to look at other rows. Trying a term on a few rows cannot reveal them all,
# since within one partition a column may be constant.
_SUMMARIES = {
    *("mean", "average", "median", "mode", "min", "max", "amin", "amax", "ptp", "sum", "prod"),
    *("std", "var", "sem", "skew", "kurt", "cov", "corr", "quantile", "percentile", "any", "all"),
    *("count", "nunique", "unique", "value_counts", "argmin", "argmax", "idxmin", "idxmax"),
    *("rank", "rankdata", "zscore", "qcut", "get_dummies"),
}
_NEIGHBOURS = {
    *("shift", "roll", "diff", "gradient", "pct_change", "cumsum", "cumprod", "cummin", "cummax"),
    *("cumcount", "rolling", "expanding", "ewm", "ffill", "bfill", "interpolate"),
}
_ORDERED = _NEIGHBOURS | {"duplicated", "sort", "argsort", "sort_values", "factorize", "ngroup"}
_ASKS_FOR_NAN = re.compile(r"\b(nan|NA|coerce)\b|(?<!\bnp)\.(where|mask)\(")
_LIBRARIES = {"np", "numpy", "pd", "pandas", "stats"}
_BUILTINS = {"min", "max", "sum"}
_REMEMBERING = {"bs", "cr", "cc", "C"}  # only their first argument is read again for new data


@dataclass(frozen=True)
class Categories:
    """What C() returns: values that are meant as categories, and how to code them."""

    data: Any
    contrast: Any = None
    levels: Any = None


def _unboxed(value: Any) -> Any:
    """patsy's C() returns a box of a private class, also from inside the caller's functions."""
    if type(value) is type(patsy.builtins.C(None)):
        return Categories(value.data, value.contrast, value.levels)
    return value


def _operate(doubts: list[str], name: str, left: Any, right: Any) -> Any:
    """Python's ^ or +, with a doubt where R and arithmetic would give something else."""
    value = getattr(operator, name)(left, right)
    flags = _is_boolean(left) and _is_boolean(right)
    if name == "xor" and not flags:
        doubts.append("takes ^ as Python's exclusive or, for which write np.bitwise_xor.")
    if name == "add" and flags and np.ndim(value):
        doubts.append("adds booleans. To count them write 1 * a + 1 * b, and for either a | b.")
    return value


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or getattr(getattr(value, "dtype", None), "kind", "") == "b"


def functions_of(calls: Sequence[str]) -> tuple[str, ...]:
    """Of calls of lag() and diff()."""
    return tuple(name for name in LAGS if any(call.startswith(name) for call in calls))


def lag_functions(diff: Any) -> tuple[str, ...]:
    """A function of the caller's that is named `diff` makes an ordinary term."""
    return (LAG,) if callable(diff) else LAGS


def column_of(node: ast.AST) -> ast.Subscript | None:
    """Of `table[rows, j]`, the node for `table[:, j]`."""
    match node:
        case ast.Subscript(table, ast.Tuple([_, column])):
            return ast.Subscript(table, ast.Tuple([ast.Slice(), column], ast.Load()), ast.Load())
    return None


class _Renamer(ast.NodeTransformer):
    """Parts called names from variables, so a column may be named C, and resolves Q("...")."""

    def __init__(
        self, source: str, own: set[str], lags: tuple[str, ...], parts: frozenset[str]
    ) -> None:
        self._source = source
        self._parts = parts
        self._own = own
        self._lag_functions = lags
        self.lags: list[str] = []
        self.functions: list[str] = []
        self.variables: list[str] = []
        self.doubts: list[str] = []

    def _variable(self, name: str, node: ast.AST) -> ast.AST:
        if name not in self.variables:
            self.variables.append(name)
        renamed = ast.Name(f"{_VARIABLE}{self.variables.index(name)}", ast.Load())
        return ast.copy_location(renamed, node)

    def visit(self, node: ast.AST) -> Any:
        if self._parts and isinstance(node, ast.expr):
            if ast.unparse(node) in self._parts:
                return self._variable(ast.unparse(node), node)
            if (column := column_of(node)) and ast.unparse(column) in self._parts:
                rows: Any = node
                rows.value = self._variable(ast.unparse(column), node)
                rows.slice = self.visit(rows.slice.elts[0])
                return rows
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._own:
            return node
        # As typed: Python would turn a column's micro sign into a Greek mu.
        return self._variable(ast.get_source_segment(self._source, node) or node.id, node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = {ast.BitXor: "xor", ast.Add: "add"}.get(type(node.op))
        if name is None:
            return node
        call = ast.Call(
            ast.Name(_OPERATOR, ast.Load()), [ast.Constant(name), node.left, node.right], []
        )
        return ast.fix_missing_locations(ast.copy_location(call, node))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        for side in node.left, node.comparators[-1]:
            unbracketed = (
                side.col_offset == node.col_offset or side.end_col_offset == node.end_col_offset
            )
            if unbracketed and isinstance(getattr(side, "op", None), ast.BitAnd | ast.BitOr):
                self.doubts.append(
                    "applies & or | before it compares. Put each comparison in brackets, as in "
                    "(x > 1) & b."
                )
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        if not isinstance(function, ast.Name) or function.id in self._own:
            return self.generic_visit(node)
        if function.id == "Q":
            if len(node.args) != 1 or not isinstance(node.args[0], ast.Constant):
                raise FormulaError(f'In {self._source}, Q needs a name in quotes: Q("my column").')
            name: Any = node.args[0].value
            return self._variable(name, node)
        if function.id in self._lag_functions:
            self.lags.append(str(ast.get_source_segment(self._source, node)))
            return self._variable(self.lags[-1], node)
        self.functions.append(function.id)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        function.id = _FUNCTION + function.id
        return node


@dataclass(frozen=True)
class Expression:
    code: str
    compiled: CodeType
    functions: tuple[str, ...]  # one for each call
    variables: tuple[str, ...]
    bare: str | None  # the variable, if the code is nothing else
    categorized: str | None  # the variable x, if the code is C(x, ...) and has no other x
    dependences: tuple["Dependence", ...]
    doubts: tuple[str, ...]  # as those of a Recorder
    lags: tuple[str, ...]  # those of the variables that are calls of lag() or diff()

    @property
    def asks_for_nan(self) -> bool:
        """Whether it leaves rows out on purpose, as np.log(y.where(y > 0)) does."""
        return bool(_ASKS_FOR_NAN.search(self.code))

    def stateful_calls(self, scope: Scope) -> int:
        return sum(is_stateful(scope.function(name)) for name in self.functions)

    def evaluate(self, columns: Mapping[str, Any], scope: Scope, recorder: Recorder) -> Any:
        expression = parse_expression(self.code, functions_of(self.lags), scope.parts)
        return expression._evaluate(columns, scope, recorder)

    def _evaluate(self, columns: Mapping[str, Any], scope: Scope, recorder: Recorder) -> Any:
        namespace: dict[str, Any] = {_OPERATOR: partial(_operate, recorder.doubts)}
        recorder.doubts.extend(self.doubts)
        for position, name in enumerate(self.variables):
            value = columns[name] if name in columns else scope.value(name)
            namespace[f"{_VARIABLE}{position}"] = self._require(name, value)
        for name in self.functions:
            function = self._require(name, scope.function(name))
            if is_stateful(function):
                function = recorder.wrap(function, name)
            namespace[_FUNCTION + name] = function
        try:
            # NaN and infinity are reported by row afterwards.
            with np.errstate(all="ignore", invalid="call", call=recorder.note_invalid):
                return _unboxed(eval(self.compiled, namespace))
        except (PartLearned, DiffsMixedError, MemoryError):
            raise
        except Exception as error:
            doubts = "".join(f" It {doubt}" for doubt in self.doubts)
            raise FormulaError(
                f"Cannot evaluate {self.code}: {type(error).__name__}: {error}.{doubts}"
            ) from error

    def _require(self, name: str, value: Any) -> Any:
        if value is not ABSENT:
            return value
        remedy = "Define or import it where the model is made or loaded, or pass eval_env."
        if hasattr(np, name):
            remedy = f"Did you mean np.{name}?"
        if name in LAGS:
            remedy = "For lags and differences within domains, name the column of times as time=."
        raise FormulaError(f"{self.code} uses {name!r}, which is not defined. {remedy}")


@lru_cache(maxsize=8192)
def parse_expression(
    code: str, lags: tuple[str, ...] = (), parts: frozenset[str] = frozenset()
) -> Expression:
    """Compile the code without running it.

    Each of its `parts` is a variable, and so is each call of a function in `lags`.
    """
    try:
        tree = ast.parse(code, mode="eval")
        own = {
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.arg)
            or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        }
        renamer = _Renamer(code, own, lags, parts)
        body = renamer.visit(tree).body
        compiled = compile(tree, "<formula>", "eval")
    except DiffsMixedError:
        raise
    except (SyntaxError, ValueError) as error:
        raise FormulaError(
            f"Cannot read the term {code!r}. Join terms with +, and write a column name that "
            f"has spaces or signs, or is a Python keyword, as Q({literal(code)})."
        ) from error
    first = _VARIABLE + "0"
    uses = sum(isinstance(node, ast.Name) and node.id == first for node in ast.walk(tree))
    categorized = (
        isinstance(body, ast.Call)
        and getattr(body.func, "id", None) == _FUNCTION + "C"
        and [getattr(argument, "id", None) for argument in body.args[:1]] == [first]
        and uses == 1
    )
    variables = tuple(renamer.variables)
    return Expression(
        code,
        compiled,
        tuple(renamer.functions),
        variables,
        variables[0] if isinstance(body, ast.Name) else None,
        variables[0] if categorized else None,
        tuple(_dependences(ast.parse(code, mode="eval"))),  # the renamer changed `tree`
        tuple(renamer.doubts),
        tuple(renamer.lags),
    )


@dataclass(frozen=True)
class Dependence:
    """It looks at other rows if one of `variables` is a column."""

    variables: frozenset[str]
    ordered: bool  # on the rows' order or neighbours, and not only on a summary of them
    remembered: bool  # in a setting that the fit keeps, such as a spline's knots
    neighbours: bool = False  # on the rows before or after
    grouped: bool = False  # by a groupby


def _dependences(node: ast.AST, remembered: bool = False) -> Iterator[Dependence]:
    """Of code as the user wrote it."""
    if isinstance(node, ast.Attribute) and node.attr == "codes":  # they number the levels at hand
        yield Dependence(_variables(node.value), False, remembered)
    settings: list[ast.AST] = []
    if isinstance(node, ast.Call):
        name, subject = _called(node)
        name = name.removeprefix("nan")
        if subject is not None and _pools(name, node) and not _across_columns(node, subject):
            grouped = isinstance(subject, ast.Call) and _called(subject)[0] == "groupby"
            variables = _variables(subject)
            yield Dependence(variables, name in _ORDERED, remembered, name in _NEIGHBOURS, grouped)
        if getattr(node.func, "id", None) in _REMEMBERING and node.args:
            settings = [*node.args[1:], *node.keywords]
    for child in ast.iter_child_nodes(node):
        yield from _dependences(child, remembered or child in settings)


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
    # In a list, since a starred argument is no expression by itself.
    return frozenset(parse_expression(f"[{ast.unparse(node)}]").variables)
