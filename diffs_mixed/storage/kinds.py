"""The kinds of value that a file holds, each with its way into the file and its checks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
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
class Contents:
    """Of one outcome in a file, as it is written or read."""

    document: dict[str, Any] = field(default_factory=dict)  # the JSON of each key
    arrays: dict[str, Array] = field(default_factory=dict)  # which that JSON names
    sizes: dict[str, int] = field(default_factory=dict)  # of the named axes read so far
    folder: str = ""  # of the arrays that are written

    def require_size(self, axis: str, size: int, key: str) -> None:
        if self.sizes.setdefault(axis, size) != size:
            raise ValueError(f"{key} has {size} {axis} and not {self.sizes[axis]}")


class Kind(Protocol):
    def write(self, value: Any, key: str, file: Contents) -> Any:
        """The value's JSON. What belongs in an array is added to the file's arrays."""

    def read(self, plain: Any, key: str, file: Contents) -> Any: ...


@dataclass(frozen=True)
class Key:
    """One entry of the document."""

    name: str
    kind: Kind
    absent: str | None = None  # what it means if it is left out, as must hold for earlier files
    default: Any = None  # the value that is left out: None, or else a number, flag, text or ()

    @property
    def keys(self) -> list["Key"]:
        return [self]

    def write(self, value: Any, file: Contents) -> None:
        is_default = value is None or (self.default is not None and value == self.default)
        if not (self.absent and is_default):
            file.document[self.name] = self.kind.write(value, self.name, file)

    def read(self, file: Contents) -> Any:
        if self.absent and self.name not in file.document:
            return self.default
        return self.kind.read(file.document[self.name], self.name, file)


class Record:
    """An object whose `fields` are keys or further records, and which `build` makes from them.

    One that may be `absent` is then None. Its keys stand or fall together.
    """

    def __init__(
        self, build: Callable[..., Any], absent: str | None = None, /, **fields: "Key | Record"
    ) -> None:
        self._build, self._absent, self._fields = build, absent, fields
        self.keys: list[Key] = [
            replace(key, absent=key.absent or absent)
            for part in fields.values()
            for key in part.keys
        ]

    def write(self, record: Any, file: Contents, /, **instead: Any) -> None:
        """The record's attributes, but for the fields whose values are given `instead`."""
        if record is not None:
            for name, part in self._fields.items():
                part.write(instead[name] if name in instead else getattr(record, name), file)

    def read(self, file: Contents, /, **others: Any) -> Any:
        """`others` are the fields that are not saved, or are saved elsewhere."""
        if self._absent and not any(key.name in file.document for key in self.keys):
            return None
        saved = {name: part.read(file) for name, part in self._fields.items()}
        return self._build(**saved, **others)


@dataclass(frozen=True)
class Scalar:
    kind: type

    def write(self, value: Any, key: str, file: Contents) -> Any:
        return value_to_plain(self.kind(value))

    def read(self, plain: Any, key: str, file: Contents) -> Any:
        value = value_from_plain(plain)
        if type(value) is not self.kind:
            raise ValueError(f"{key} is not of type {self.kind.__name__}")
        return value


@dataclass(frozen=True)
class Converted:
    """A value that two functions turn into JSON and back."""

    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]

    def write(self, value: Any, key: str, file: Contents) -> Any:
        return self.to_plain(value)

    def read(self, plain: Any, key: str, file: Contents) -> Any:
        return self.from_plain(plain)


class Numbers:
    """A finite array. Axes of the same name have the same length throughout a file."""

    def __init__(self, *axes: str | None, dtype: str = "<f8") -> None:
        self._axes, self._dtype = axes, dtype

    def write(self, value: Any, key: str, file: Contents) -> Any:
        file.arrays[name := f"{file.folder}{key}.npy"] = np.asarray(value, self._dtype)
        return name

    def read(self, plain: Any, key: str, file: Contents) -> Any:
        array = file.arrays[plain]
        if array.dtype != self._dtype or array.ndim != len(self._axes):
            raise ValueError(f"{key} has the wrong type or shape")
        if not np.isfinite(array).all():
            raise ValueError(f"{key} is not finite")
        for axis, size in zip(self._axes, array.shape, strict=True):
            if axis is not None:
                file.require_size(axis, size, key)
        return array


@dataclass(frozen=True)
class Labels:
    axis: str

    def write(self, value: Any, key: str, file: Contents) -> Any:
        return labels_to_plain(value)

    def read(self, plain: Any, key: str, file: Contents) -> Any:
        labels = labels_from_plain(plain)
        file.require_size(self.axis, len(labels), key)
        return labels


class Frame:
    """A DataFrame: columns of numbers or flags as arrays, and others as lists."""

    def write(self, value: Any, key: str, file: Contents) -> Any:
        columns = []
        for position, (_, column) in enumerate(value.items()):
            kind = column.dtype.kind if isinstance(column.dtype, np.dtype) else "O"
            dtype = {"f": "<f8", "i": "<i8", "b": "|b1"}.get(kind)
            if dtype is None:
                columns.append(value_to_plain(column.tolist()))
            else:
                columns.append(Numbers(dtype=dtype).write(column, f"{key}/{position}", file))
        labels = {"rows": labels_to_plain(value.index), "columns": labels_to_plain(value.columns)}
        return {**labels, "values": columns}

    def read(self, plain: Any, key: str, file: Contents) -> Any:
        columns = (
            file.arrays[column] if isinstance(column, str) else value_from_plain(column)
            for column in plain["values"]
        )
        table = pd.DataFrame(dict(enumerate(columns)), labels_from_plain(plain["rows"]))
        return table.set_axis(labels_from_plain(plain["columns"]), axis=1)
