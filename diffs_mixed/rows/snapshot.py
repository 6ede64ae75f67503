"""A guard on a frame that is held without a copy."""

import zlib
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.parallel import long_sum
from diffs_mixed.base.typing import Array
from diffs_mixed.design.frames import named_series, names_in
from diffs_mixed.exceptions import InputError, StorageError

_SAMPLED_VALUES = 2048


def _fingerprint(values: Array) -> tuple[int, int]:
    """The sum of the bits sees an edit; the sample sees a reordering."""
    values = values.astype("f8") if values.itemsize > 8 else values
    bits = values.view(f"u{values.itemsize}")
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
    underneath; so the arrays that the design reads are fingerprinted in any case. A pickle
    keeps only the columns that are `used`.
    """

    def __init__(
        self, frame: pd.DataFrame, watched: Mapping[str, Array], used: Iterable[Hashable]
    ) -> None:
        self.used, self.names = set(used), names_in(frame)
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

    def __getstate__(self) -> dict[str, Any]:
        kept = [at for at, name in enumerate(self._frame.columns) if name in self.used]
        frame = self._frame.iloc[:, kept].copy(deep=False)
        for at, (_, series) in enumerate(list(frame.items())):
            if isinstance(series.dtype, pd.CategoricalDtype):
                frame.isetitem(at, series.cat.remove_unused_categories())
        frame.attrs = {}
        prints = {name: p for name, p in self._column_prints.items() if name in self.used}
        return vars(self) | {"_frame": frame, "_column_prints": prints}

    def verify(self) -> None:
        for name, (array, expected) in self._watched.items():
            if _fingerprint(array) != expected:
                raise _changed(name)

    def column(self, name: Hashable) -> pd.Series:
        if name in self.names and name not in names_in(self._frame):
            raise StorageError(
                f"A pickle keeps only the columns that the model uses, and so not {name!r}. Pass "
                "a frame that has it as data=, or subgroups as a mapping from domain to label."
            )
        series = named_series(self._frame, name, "The column")
        expected = self._column_prints.get(name)
        if expected is not None and _fingerprint(series.to_numpy()) != expected:
            raise _changed(name)
        return series
