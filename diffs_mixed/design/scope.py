"""The functions and constants that a formula takes from its caller."""

import builtins
import contextlib
import copy
import importlib
import pickle
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from diffs_mixed._copies import independent_copy
from diffs_mixed.design.plain import is_kept_exactly, value_from_plain, value_to_plain
from diffs_mixed.design.transforms import FORMULA_FUNCTIONS
from diffs_mixed.exceptions import StorageError

ABSENT: Any = object()

_DEFAULTS = {**vars(builtins), "np": np, "pd": pd, **FORMULA_FUNCTIONS}


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def _frozen(value: Any) -> Any:
    """A copy that the caller's later edits do not reach."""
    if _is_code(value):
        return value
    if isinstance(value, pd.Series | pd.DataFrame):
        return independent_copy(value)
    for duplicate in copy.deepcopy, copy.copy:
        with contextlib.suppress(Exception):  # it may hold a module, a lock or an open file
            return duplicate(value)
    return value


class Scope:
    """Only the names that the formula uses, as they were when it was read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    @classmethod
    def capture(cls, names: Iterable[str], namespace: Any) -> "Scope":
        return cls({name: _frozen(namespace[name]) for name in names if name in namespace})

    def value(self, name: str) -> Any:
        return self._values.get(name, _DEFAULTS.get(name, ABSENT))

    def function(self, name: str) -> Any:
        """A caller's variable named C or scale does not hide the function."""
        value = self.value(name)
        return value if callable(value) else _DEFAULTS.get(name, value)

    def including(self, name: str, value: Any) -> "Scope":
        return Scope(self._values | {name: value})

    def constants(self) -> dict[str, Any]:
        """The values that are plain data, such as knots."""
        plain = {}
        for name, value in self._values.items():
            with contextlib.suppress(StorageError):
                if is_kept_exactly(value):
                    plain[name] = value_to_plain(value)
        return plain

    def other_data(self) -> set[str]:
        """The names of values that are neither plain data nor code."""
        data = {name for name, value in self._values.items() if not _is_code(value)}
        return data - self.constants().keys()

    def with_constants(self, plain: Mapping[str, Any]) -> "Scope":
        return Scope(self._values | {name: value_from_plain(v) for name, v in plain.items()})

    def __getstate__(self) -> dict[str, Any]:
        modules = {n: v.__name__ for n, v in self._values.items() if isinstance(v, ModuleType)}
        others = {n: _pickled(v) for n, v in self._values.items() if n not in modules}
        return {"modules": modules, "pickles": {n: p for n, p in others.items() if p}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._values = {n: importlib.import_module(m) for n, m in state["modules"].items()}
        self._values |= {name: pickle.loads(data) for name, data in state["pickles"].items()}


def _pickled(value: Any) -> bytes | None:
    """None for what cannot travel: the fit stays usable, and encoding names what it lacks.

    cloudpickle also carries lambdas and a notebook's functions.
    """
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
