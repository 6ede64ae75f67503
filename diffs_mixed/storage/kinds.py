"""The kinds of value that the format holds, each with its way into a file and its checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.design.plain import (
    labels_from_plain,
    labels_to_plain,
    value_from_plain,
    value_to_plain,
)


@dataclass
class Reading:
    """The state of one load."""

    array: Callable[[str], Array]
    sizes: dict[str, int] = field(default_factory=dict)  # of the named axes met so far

    def require_size(self, axis: str, size: int, key: str) -> None:
        if self.sizes.setdefault(axis, size) != size:
            raise ValueError(f"{key} has {size} {axis} and not {self.sizes[axis]}")


class Kind(Protocol):
    """`key` is the value's path in the document."""

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any: ...

    def read(self, plain: Any, key: str, reading: Reading) -> Any: ...


@dataclass(frozen=True)
class Scalar:
    kind: type

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        return value_to_plain(self.kind(value))

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        value = value_from_plain(plain)
        if type(value) is not self.kind:
            raise ValueError(f"{key} is not of type {self.kind.__name__}")
        return value


@dataclass(frozen=True)
class Choice:
    """One of a few values, by the name that the format gives it."""

    by_name: Mapping[str, Any]

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        return {choice: name for name, choice in self.by_name.items()}[value]

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        if plain not in self.by_name:
            raise ValueError(f"{key} has the unknown value {plain!r}")
        return self.by_name[plain]


class Numbers:
    """A finite array. Axes of the same name have the same length throughout a file."""

    def __init__(self, *axes: str | None, dtype: str = "<f8") -> None:
        self._axes, self._dtype = axes, dtype

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        arrays[f"{key}.npy"] = np.asarray(value, self._dtype)
        return f"{key}.npy"

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        array = reading.array(plain)
        if array.dtype != self._dtype or array.ndim != len(self._axes):
            raise ValueError(f"{key} has the wrong type or shape")
        if not np.isfinite(array).all():
            raise ValueError(f"{key} is not finite")
        for axis, size in zip(self._axes, array.shape, strict=True):
            if axis is not None:
                reading.require_size(axis, size, key)
        return array


@dataclass(frozen=True)
class Labels:
    axis: str

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        return labels_to_plain(value)

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        labels = labels_from_plain(plain)
        reading.require_size(self.axis, len(labels), key)
        return labels


class Table:
    """A DataFrame: columns of numbers or flags as arrays, and others as lists."""

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        columns = []
        for position, (_, column) in enumerate(value.items()):
            kind = column.dtype.kind if isinstance(column.dtype, np.dtype) else "O"
            dtype = {"f": "<f8", "i": "<i8", "b": "|b1"}.get(kind)
            if dtype is None:
                columns.append(value_to_plain(column.tolist()))
            else:
                columns.append(Numbers(dtype=dtype).write(column, f"{key}/{position}", arrays))
        labels = {"rows": labels_to_plain(value.index), "columns": labels_to_plain(value.columns)}
        return {**labels, "values": columns}

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        columns = (
            reading.array(column) if isinstance(column, str) else value_from_plain(column)
            for column in plain["values"]
        )
        table = pd.DataFrame(dict(enumerate(columns)), labels_from_plain(plain["rows"]))
        return table.set_axis(labels_from_plain(plain["columns"]), axis=1)


@dataclass(frozen=True)
class Maybe:
    kind: Kind

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        return None if value is None else self.kind.write(value, key, arrays)

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        return None if plain is None else self.kind.read(plain, key, reading)


@dataclass(frozen=True)
class Several:
    kind: Kind

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        return [self.kind.write(item, f"{key}/{at}", arrays) for at, item in enumerate(value)]

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        return tuple(self.kind.read(item, key, reading) for item in plain)


@dataclass(frozen=True)
class Record:
    """Ties the format's keys, which never change, to the attributes of a class, which may.

    Reading gives an instance, unless some attributes are `derived`: then a dict of the others.
    """

    of: type
    keys: Mapping[str, tuple[str, Kind]]
    derived: tuple[str, ...] = ()

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        return {
            name: kind.write(getattr(value, attribute), f"{key}/{name}", arrays)
            for name, (attribute, kind) in self.keys.items()
        }

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        values = {
            attribute: kind.read(plain[name], f"{key}/{name}", reading)
            for name, (attribute, kind) in self.keys.items()
        }
        return values if self.derived else self.of(**values)
