"""Transforms that learn from the data, such as center() and bs(), with their state as data."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import patsy

from diffs_mixed.exceptions import FormulaError

State = dict[str, Any]

_CENTER = patsy.center.__patsy_stateful_transform__
_STANDARDIZE = patsy.standardize.__patsy_stateful_transform__
_TENSOR = patsy.te.__patsy_stateful_transform__
_SPLINES = {spline.__patsy_stateful_transform__ for spline in (patsy.bs, patsy.cr, patsy.cc)}


def is_stateful(function: Any) -> bool:
    return hasattr(function, "__patsy_stateful_transform__")


def _moments(x: Any, *_: Any, **__: Any) -> State:
    """In place of patsy's, which loops over rows, is spoilt by one NaN and cannot be merged."""
    values = np.asarray(x, dtype=float)
    finite = np.isfinite(values)
    count = finite.sum(axis=0)
    mean = values.sum(axis=0, where=finite) / np.maximum(count, 1)
    return {"count": count, "mean": mean, "squares": ((values - mean) ** 2).sum(0, where=finite)}


def _centered(state: State, x: Any) -> Any:
    return x - state["mean"]


def _standardized(
    state: State, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
) -> Any:
    spread = np.sqrt(state["squares"] / (state["count"] - ddof)) if rescale else 1.0
    if not np.all(spread > 0):
        raise ValueError("a constant cannot be standardized")
    return (x - (state["mean"] if center else 0.0)) / spread


def merge_states(states: Sequence[State]) -> State:
    """The state of the whole from those of its parts. Only moments differ between parts."""
    if "squares" not in states[0]:
        return states[0]
    count = sum(s["count"] for s in states)
    mean = sum(s["count"] * s["mean"] for s in states) / np.maximum(count, 1)
    squares = sum(s["squares"] + s["count"] * (s["mean"] - mean) ** 2 for s in states)
    return {"count": count, "mean": mean, "squares": squares}


def _learn(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> State:
    if kind in (_CENTER, _STANDARDIZE):
        return _moments(*args, **kwargs)
    transform = kind()
    transform.memorize_chunk(*args, **kwargs)
    transform.memorize_finish()
    return dict(vars(transform))


def _apply(kind: type, state: State, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kind in (_CENTER, _STANDARDIZE):
        return (_centered if kind is _CENTER else _standardized)(state, *args, **kwargs)
    transform = kind()
    vars(transform).update(state)
    return transform.transform(*args, **kwargs)


def _require_mergeable(kind: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if kind in (_CENTER, _STANDARDIZE):
        return
    given = kwargs
    if kind in _SPLINES:
        given = inspect.signature(kind().memorize_chunk).bind(*args, **kwargs).arguments
        if any(given.get(key) is None for key in ("knots", "lower_bound", "upper_bound")):
            raise FormulaError(
                f"On a Dask frame {name}() needs explicit knots=, lower_bound= and upper_bound=, "
                "since placing them would take every value."
            )
    elif kind is not _TENSOR:
        raise FormulaError(f"{name}() cannot learn by partition. Compute it as a column first.")
    if isinstance(given.get("constraints"), str):
        raise FormulaError(
            f"On a Dask frame {name}() cannot learn constraints='center'. Give them as an array."
        )


class PartLearned(Exception):
    """Ends an evaluation on one partition once the next transform has seen its rows."""

    def __init__(self, state: State) -> None:
        self.state = state


class Recorder:
    """Gives each stateful call of one evaluation its state, by order of execution.

    A call past the known states learns from the rows at hand; `by_part` says those are not all.
    """

    def __init__(self, states: Sequence[State] = (), by_part: bool = False) -> None:
        self.states = list(states)
        self._by_part = by_part
        self._calls = 0

    def wrap(self, function: Any, name: str) -> Callable[..., Any]:
        kind = function.__patsy_stateful_transform__

        def call(*args: Any, **kwargs: Any) -> Any:
            if self._calls == len(self.states):
                if self._by_part:
                    _require_mergeable(kind, name, args, kwargs)
                    raise PartLearned(_learn(kind, args, kwargs))
                self.states.append(_learn(kind, args, kwargs))
            self._calls += 1
            return _apply(kind, self.states[self._calls - 1], args, kwargs)

        return call
