"""The kinds of value that a file holds, each with its way into the file and its checks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.plain import (
    labels_from_plain,
    labels_to_plain,
    value_from_plain,
    value_to_plain,
)


@dataclass
class Reading:
    """The state of one load."""

    arrays: dict[str, Array]
    sizes: dict[str, int] = field(default_factory=dict)  # of the named axes met so far

    def require_size(self, axis: str, size: int, key: str) -> None:
        if self.sizes.setdefault(axis, size) != size:
            raise ValueError(f"{key} has {size} {axis} and not {self.sizes[axis]}")


class Kind(Protocol):
    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        """The value's JSON. What belongs in an array is added to `arrays`."""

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
class Converted:
    """A value that two functions turn into JSON and back."""

    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        return self.to_plain(value)

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        return self.from_plain(plain)


class Numbers:
    """A finite array. Axes of the same name have the same length throughout a file."""

    def __init__(self, *axes: str | None, dtype: str = "<f8") -> None:
        self._axes, self._dtype = axes, dtype

    def write(self, value: Any, key: str, arrays: dict[str, Array]) -> Any:
        arrays[f"{key}.npy"] = np.asarray(value, self._dtype)
        return f"{key}.npy"

    def read(self, plain: Any, key: str, reading: Reading) -> Any:
        array = reading.arrays[plain]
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


class Frame:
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
            reading.arrays[column] if isinstance(column, str) else value_from_plain(column)
            for column in plain["values"]
        )
        table = pd.DataFrame(dict(enumerate(columns)), labels_from_plain(plain["rows"]))
        return table.set_axis(labels_from_plain(plain["columns"]), axis=1)


@dataclass(frozen=True)
class Optional:
    """A key that is left out when its value is `default`, and then read as that."""

    kind: Kind
    meaning: str  # of its absence, which must also be true of every earlier file
    default: Any = None  # or else a number, flag or text
