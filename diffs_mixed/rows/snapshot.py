"""A guard on a frame that is held without a copy."""

import zlib
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from diffs_mixed._parallel import long_sum
from diffs_mixed._typing import Array
from diffs_mixed.design.frames import named_series, names_in
from diffs_mixed.exceptions import InputError

_SAMPLED_VALUES = 2048


def _fingerprint(values: Array) -> tuple[int, int]:
    """The sum of the bits sees an edit; the sample sees a reordering."""
    bits = (
        values.view(f"u{values.itemsize}")
        if values.itemsize <= 8
        else values.astype("f8").view("u8")
    )
    sample = bits[:: max(1, len(bits) // _SAMPLED_VALUES)]
    return int(long_sum(bits)), zlib.crc32(sample.tobytes())


def _copies_on_write() -> bool:
    return not pd.__version__.startswith("2.") or pd.options.mode.copy_on_write is True


def _changed(name: Hashable) -> InputError:
    return InputError(
        f"{name!r} was changed in place after the model read it. "
        "Make the model again, or give it a copy of the data."
    )


class Snapshot:
    """A frame as it was when read.

    Under copy-on-write a shallow copy is safe from pandas, but not from writes to an array
    underneath; so the arrays that the design reads are fingerprinted in any case.
    """

    def __init__(self, frame: pd.DataFrame, watched: Mapping[str, Array]) -> None:
        self._frame = frame.copy(deep=False)
        self._frame.index = frame.index.copy()
        self._watched = {name: (array, _fingerprint(array)) for name, array in watched.items()}
        self._column_prints: dict[Hashable, tuple[int, int]] = {}
        if not _copies_on_write():
            for position, (name, series) in enumerate(frame.items()):
                if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iufb":
                    self._column_prints[name] = _fingerprint(series.to_numpy())
                else:
                    self._frame.isetitem(position, series.array.copy())

    @property
    def index(self) -> pd.Index:
        return self._frame.index

    @property
    def names(self) -> list[Hashable]:
        return names_in(self._frame)

    def verify(self) -> None:
        for name, (array, expected) in self._watched.items():
            if _fingerprint(array) != expected:
                raise _changed(name)

    def column(self, name: Hashable) -> pd.Series:
        series = named_series(self._frame, name, "The column")
        expected = self._column_prints.get(name)
        if expected is not None and _fingerprint(series.to_numpy()) != expected:
            raise _changed(name)
        return series
