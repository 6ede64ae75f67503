"""Transforms that learn from the data, such as center() and bs(), with their state as data.

The state of one of patsy's splines is the arguments that make it the same on any rows.
"""

import inspect
import numbers
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import patsy
import patsy.builtins

from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import LARGEST
from diffs_mixed.exceptions import FormulaError

State = dict[str, Any]

_PLACING = ("knots", "lower_bound", "upper_bound")


def is_stateful(function: Any) -> bool:
    return hasattr(function, "__patsy_stateful_transform__")


class _Transform:
    """One call of a stateful function. As it stands, of one that follows patsy's protocol."""

    note: str | None = None  # a warning about the rows that it was applied to

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.instance = function.__patsy_stateful_transform__()

    def learn(self) -> State:
        self.instance.memorize_chunk(*self.args, **self.kwargs)
        self.instance.memorize_finish()
        slots = (n for n, v in inspect.getmembers(type(self.instance), inspect.ismemberdescriptor))
        names = [*getattr(self.instance, "__dict__", ()), *slots]
        return {n: getattr(self.instance, n) for n in names if hasattr(self.instance, n)}

    def apply(self, state: State) -> Any:
        for name, value in state.items():
            setattr(self.instance, name, value)
        return self.instance.transform(*self.args, **self.kwargs)

    def require_mergeable(self, name: str) -> None:
        """Refuse if `merge_states` cannot make the whole's state from those of partitions."""
        if self.function not in _TRANSFORMS:
            raise FormulaError(f"{name}() cannot learn by partition. Compute it as a column first.")

    @cached_property
    def given(self) -> dict[str, Any]:
        """The call's arguments by name, with the defaults."""
        bound = inspect.signature(self.instance.transform).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)


class _Center(_Transform):
    """In place of patsy's, which loops over rows, is spoilt by one NaN and cannot be merged."""

    def learn(self) -> State:
        values = np.asarray(self.given["x"], dtype=float)
        finite = np.isfinite(values)
        count = finite.sum(axis=0)
        mean = values.sum(axis=0, where=finite) / np.maximum(count, 1)
        squares = ((values - mean) ** 2).sum(axis=0, where=finite)
        return {"count": count, "mean": mean, "squares": squares}

    def apply(self, state: State) -> Any:
        return self.given["x"] - state["mean"]


class _Standardize(_Center):
    def learn(self) -> State:
        _require_moderate(self.given["x"])
        return super().learn()

    def apply(self, state: State) -> Any:
        given, spread = self.given, 1.0
        if given["rescale"]:
            spread = np.sqrt(state["squares"] / (state["count"] - given["ddof"]))
        if not np.all(spread > 0):
            raise ValueError("a constant cannot be standardized")
        return (given["x"] - (state["mean"] if given["center"] else 0.0)) / spread


class _Spline(_Transform):
    """patsy does not tell where it puts knots, so they are placed here by its documented rules."""

    def apply(self, state: State) -> Any:
        return self.function(**self.given | _settings(state))

    def require_mergeable(self, name: str) -> None:
        if any(self.given[key] is None for key in _PLACING):
            raise FormulaError(
                f"On a Dask frame {name}() needs explicit knots=, lower_bound= and upper_bound=, "
                "since placing them would take every value."
            )

    def bounded(self, x: Array) -> State:
        """The knots as given, and the bounds as given or else those of `x`."""
        knots, lower, upper = map(self.given.get, _PLACING)
        return {
            "knots": None if knots is None else np.array(knots),
            "lower_bound": x.min() if lower is None else lower,
            "upper_bound": x.max() if upper is None else upper,
        }


class _BSpline(_Spline):
    def learn(self) -> State:
        given = self.given
        x = np.asarray(given["x"])
        state = self.bounded(x) | {"degree": given["degree"]}
        if given["knots"] is None and given["df"] is not None:
            count = given["df"] - int(given["degree"]) - bool(given["include_intercept"])
            state["knots"] = _quantiles(x, count)
        return state

    def apply(self, state: State) -> Any:
        """Past a bound the outermost polynomial piece goes on, as in R."""
        given, lower, upper = self.given | state, state["lower_bound"], state["upper_bound"]
        x = np.asarray(given["x"], dtype=float).ravel()
        if lower >= upper or not ((x < lower) | (x > upper)).any():
            return super().apply(state)
        self.note = (
            f"is extrapolated beyond its bounds, {lower:.6g} and {upper:.6g}, by its outermost "
            "polynomial pieces, which can swing widely. cr() goes on as a straight line."
        )
        basis = self.function(**given | {"x": x.clip(lower, upper)})
        knots = np.unique([lower, upper, *(() if state["knots"] is None else state["knots"])])
        order = int(state["degree"]) + 1
        nodes = (np.arange(order) + 0.5) / order
        for outside, (start, end) in ((x < lower, knots[:2]), (x > upper, knots[-2:])):
            piece = self.function(**given | {"x": start + nodes * (end - start)})
            coefficients = np.linalg.solve(np.vander(nodes), piece)
            basis[outside] = np.vander((x[outside] - start) / (end - start), order) @ coefficients
        return basis


class _CubicSpline(_Spline):
    def learn(self) -> State:
        given = self.given
        x, df, constraints = np.asarray(given["x"]), given["df"], given["constraints"]
        state = self.bounded(x)
        if given["knots"] is None and df is not None:
            count = df - (1 if self.function is patsy.cc else 2)
            if constraints is not None:
                count += len(np.atleast_2d(constraints))  # each takes one column away
            inside = np.unique(x[(state["lower_bound"] <= x) & (x <= state["upper_bound"])])
            if count < 0 or len(inside) < min(count, 2):
                return state  # patsy will say why it cannot place them
            state["knots"] = _quantiles(inside, count)
        if self.function is patsy.cr and state["knots"] is not None and not state["knots"].size:
            raise ValueError(
                "without an inner knot cr() is a straight line. Give it a larger df, or write "
                "the variable by itself"
            )
        return state | _learn_constraints(constraints, lambda: self.function(x, **state))


class _Tensor(_Transform):
    """Its margins learn, and are checked, in their own calls."""

    def learn(self) -> State:
        return _learn_constraints(self.kwargs.get("constraints"), lambda: self.function(*self.args))

    def apply(self, state: State) -> Any:
        return self.function(*self.args, **_settings(state))


def _recurrence(nodes: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Stieltjes' a and b, each (count,): b[k + 1] p[k + 1] = (x − a[k]) p[k] − b[k] p[k − 1]."""
    a, b = np.empty(count), np.empty(count)
    previous, unscaled = np.zeros(len(nodes)), np.ones(len(nodes))
    for k in range(count):
        b[k] = np.sqrt(weights @ unscaled**2)
        current = unscaled / b[k]
        a[k] = weights @ (nodes * current**2)
        previous, unscaled = current, (nodes - a[k]) * current - b[k] * previous
    return a, b


def _quadrature(x: Array, weights: Array, degree: int) -> dict[str, Any]:
    """The rule for the values `x` (n,), which occur `weights` (n,) times, by Golub and Welsch."""
    nodes, positions = np.unique(x, return_inverse=True)
    weights = np.bincount(positions, weights)
    if len(nodes) > degree + 1:
        a, b = _recurrence(nodes, weights, degree + 1)
        nodes, vectors = np.linalg.eigh(np.diag(a) + np.diag(b[1:], -1))
        weights = (b[0] * vectors[0]) ** 2
    return {"nodes": nodes, "weights": weights, "degree": degree}


class Polynomial:
    """R's poly(), by patsy's protocol: polynomials that are orthonormal over the fitted rows.

    Those up to degree d depend on the rows only through their moments up to 2d, which the Gaussian
    quadrature rule of d + 1 nodes keeps. So the rule is the state, and rules of partitions merge.
    """

    nodes: Array
    weights: Array

    def memorize_chunk(self, x: Any, degree: int = 1, *, raw: bool = False) -> None:
        x = np.asarray(x, dtype=float)
        _require_moderate(x)
        if x.ndim != 1 or not isinstance(degree, numbers.Real) or degree not in range(1, 100):
            raise ValueError("poly() takes one variable and a whole degree from 1 to 99")
        x = x[np.isfinite(x)]
        vars(self).update(_quadrature(x, np.ones(len(x)), int(degree)))

    def memorize_finish(self) -> None:
        """The one chunk has said all."""

    def transform(self, x: Any, degree: int = 1, *, raw: bool = False) -> Array:
        x, degree = np.asarray(x, dtype=float), int(degree)
        if raw:
            return np.asarray(x[:, None] ** np.arange(1, degree + 1))
        if len(self.nodes) <= degree:
            raise ValueError(f"the degree must be below the {len(self.nodes)} distinct values")
        a, b = _recurrence(self.nodes, self.weights, degree + 1)
        columns = [np.zeros(len(x)), np.full(len(x), 1 / b[0])]
        for k in range(degree):
            columns.append(((x - a[k]) * columns[-1] - b[k] * columns[-2]) / b[k + 1])
        return np.array(columns[2:]).T


poly = patsy.stateful_transform(Polynomial)


def _require_moderate(x: Any) -> None:
    sizes = np.abs(np.asarray(x, dtype=float))
    size = sizes.max(initial=0, where=np.isfinite(sizes))
    if size and not 1 / LARGEST < size < LARGEST:
        raise ValueError(f"values of size {size:.0e} cannot be squared. Change their units")


def _quantiles(x: Array, count: int) -> Array:
    """`count` equally spaced ones, between the least value and the greatest."""
    return np.quantile(x, np.linspace(0, 1, count + 2)[1:-1]) if count > 0 else np.empty(0)


def _learn_constraints(constraints: Any, free_basis: Callable[[], Array]) -> State:
    """To centre a smooth is to constrain it by the means of its unconstrained basis."""
    if isinstance(constraints, str) and constraints == "center":
        basis = np.asarray(free_basis())
        return {"constraints": basis.mean(axis=0, keepdims=True), "count": len(basis)}
    return {"constraints": None if constraints is None else np.array(constraints, ndmin=2)}


def _settings(state: State) -> State:
    """A spline's arguments, without the count of rows by which centring constraints merge."""
    return {key: value for key, value in state.items() if key != "count"}


FORMULA_FUNCTIONS = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
FORMULA_FUNCTIONS |= {"poly": poly, "TRUE": True, "FALSE": False}

_TRANSFORMS: dict[Any, type[_Transform]] = {
    patsy.center: _Center,
    patsy.standardize: _Standardize,
    poly: _Transform,
    patsy.bs: _BSpline,
    patsy.cr: _CubicSpline,
    patsy.cc: _CubicSpline,
    patsy.te: _Tensor,
}


def merge_states(states: Sequence[State]) -> State:
    """The state of the whole from those of its parts. Only moments differ between parts."""
    first = states[0]
    if "nodes" in first:
        nodes, weights = (np.concatenate([s[key] for s in states]) for key in ("nodes", "weights"))
        return _quadrature(nodes, weights, first["degree"])
    if "count" not in first:
        return first
    count = sum(s["count"] for s in states)
    if "constraints" in first:
        means = sum(s["count"] * s["constraints"] for s in states) / count
        return first | {"constraints": means, "count": count}
    mean = sum(s["count"] * s["mean"] for s in states) / np.maximum(count, 1)
    squares = sum(s["squares"] + s["count"] * (s["mean"] - mean) ** 2 for s in states)
    return {"count": count, "mean": mean, "squares": squares}


class PartLearned(Exception):
    """Ends an evaluation on one partition once the next transform has seen its rows."""

    def __init__(self, state: State) -> None:
        self.state = state


class Recorder:
    """Gives each stateful call of one evaluation its state, by order of execution.

    A call past the known states learns from the rows at hand; `by_part` says those are not all.
    `notes` gathers warnings, and `doubts` reasons not to fit the term. Each is the end of a
    sentence that starts with the term.
    """

    def __init__(
        self, states: Sequence[State] = (), by_part: bool = False, learn: bool = True
    ) -> None:
        self.states = list(states)
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.met_invalid = False  # an operation such as log(-1)
        self._learn = learn
        self._by_part = by_part
        self._calls = 0

    def note_invalid(self, *_: Any) -> None:
        self.met_invalid = True

    def wrap(self, function: Any, name: str) -> Callable[..., Any]:
        # By class, since pickling may have copied the function.
        kind = function.__patsy_stateful_transform__
        function = next(
            (f for f in _TRANSFORMS if f.__patsy_stateful_transform__ is kind), function
        )

        def call(*args: Any, **kwargs: Any) -> Any:
            transform = _TRANSFORMS.get(function, _Transform)(function, args, kwargs)
            if self._calls == len(self.states):
                if not self._learn:
                    raise FormulaError(
                        f"The fit was made with another function named {name}. Define or import "
                        "that one where the fit is loaded, or pass eval_env."
                    )
                if self._by_part:
                    transform.require_mergeable(name)
                    raise PartLearned(transform.learn())
                self.states.append(transform.learn())
            self._calls += 1
            value = transform.apply(self.states[self._calls - 1])
            if transform.note:
                self.notes.append(transform.note)
            return value

        return call
