"""The functions and constants that a formula takes from its caller, kept free of rows."""

import builtins
import contextlib
import copy
import importlib
import io
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from diffs_mixed.base.copies import independent_copy
from diffs_mixed.design.plain import is_plain
from diffs_mixed.design.transforms import FORMULA_FUNCTIONS

ABSENT: Any = object()

_DEFAULTS = {**vars(builtins), "np": np, "pd": pd, **FORMULA_FUNCTIONS}
_COLUMNS = list | pd.Series | pd.DataFrame | pd.Index


def is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def meaning(name: str, namespace: Any) -> Any:
    """What a name that is no column stands for: the caller's value, a default, or ABSENT."""
    return namespace[name] if name in namespace else _DEFAULTS.get(name, ABSENT)


def _frozen(value: Any) -> Any:
    """A copy that the caller's later edits do not reach."""
    if is_code(value):
        return value
    if isinstance(value, pd.Series | pd.DataFrame):
        return independent_copy(value)
    for duplicate in copy.deepcopy, copy.copy:
        with contextlib.suppress(Exception):  # it may hold a module, a lock or an open file
            return duplicate(value)
    return value


class Scope:
    """Only the names that the formula uses, as they were when it was read.

    A value with one of the `lengths` holds rows, and goes into no file or pickle.
    """

    def __init__(self, values: Mapping[str, Any], lengths: Collection[int] = ()) -> None:
        self._values, self.lengths = dict(values), tuple(lengths)

    @classmethod
    def capture(
        cls, names: Iterable[str], namespace: Any, lengths: Collection[int] = ()
    ) -> "Scope":
        return cls({name: _frozen(namespace[name]) for name in names if name in namespace}, lengths)

    @cached_property
    def parts(self) -> frozenset[str]:
        """The pieces of code that are kept by their value; see `design.constants`."""
        return frozenset(name for name in self._values if not name.isidentifier())

    def has_own(self, name: str) -> bool:
        """Whether the caller gave the name a meaning other than its default."""
        return name in self._values and self._values[name] is not _DEFAULTS.get(name, ABSENT)

    def value(self, name: str) -> Any:
        return self._values.get(name, _DEFAULTS.get(name, ABSENT))

    def function(self, name: str) -> Any:
        """A caller's variable named C or scale does not hide the function."""
        value = self.value(name)
        return value if callable(value) else _DEFAULTS.get(name, value)

    def including(self, values: Mapping[str, Any]) -> "Scope":
        return Scope({**self._values, **values}, self.lengths)

    def pickled(self, value: Any) -> bytes | None:
        """None if it holds rows or cannot be pickled."""
        return pickled_without(self._is_rows, value)

    def _is_rows(self, value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return any(length in self.lengths for length in value.shape)
        return isinstance(value, _COLUMNS) and len(value) in self.lengths

    def is_constant(self, name: str) -> bool:
        """Whether a file can hold its value, as it can a list of knots."""
        value = self._values.get(name, ABSENT)
        return not is_code(value) and bool(self.pickled(value)) and is_plain(value)

    def __getstate__(self) -> dict[str, Any]:
        """Without what cannot travel: the fit stays usable, and encoding names what it lacks."""
        modules = {n: v.__name__ for n, v in self._values.items() if isinstance(v, ModuleType)}
        others = {
            n: self.pickled(v) or _by_name(v) for n, v in self._values.items() if n not in modules
        }
        pickles = {name: data for name, data in others.items() if data}
        return {"modules": modules, "pickles": pickles, "lengths": self.lengths}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.lengths = state["lengths"]
        self._values = {n: importlib.import_module(m) for n, m in state["modules"].items()}
        for name, data in state["pickles"].items():
            with contextlib.suppress(AttributeError):  # a function by name, which is not here
                self._values[name] = pickle.loads(data)


def _by_name(value: Any) -> bytes | None:
    """A function that reads the training frame travels without it, as a reference."""
    with contextlib.suppress(pickle.PicklingError, AttributeError):
        if isinstance(value, FunctionType):
            return pickle.dumps(value)
    return None


def pickled_without(is_rows: Callable[[Any], object], value: Any) -> bytes | None:
    """None if it cannot be pickled, or any part of it `is_rows`, even inside a closure.

    cloudpickle also carries lambdas and a notebook's functions, with the variables they read.
    """

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> None:
            if is_rows(part):
                raise pickle.PicklingError("it holds rows")

    try:
        Pickler(stream := io.BytesIO()).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return stream.getvalue()
