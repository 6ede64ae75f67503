"""Labels and learned state as JSON-able data, and back. Reading runs no code from the data."""

import collections
import datetime
import decimal
import enum
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.exceptions import StorageError

Zone = str | float | None  # a time zone's name, or its offset in seconds if it has none

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
}


def value_to_plain(value: Any) -> Any:
    """One label, number, array or container of them."""
    if isinstance(value, datetime.datetime | np.datetime64):
        return {"scalar": labels_to_plain(pd.DatetimeIndex([value]))}
    if isinstance(value, datetime.timedelta | np.timedelta64 | pd.Period | pd.Interval):
        return {"scalar": labels_to_plain(pd.Index([value]))}
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, list):
        return [value_to_plain(item) for item in value]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"record": value_to_plain([list(value._fields), list(value)])}
    if isinstance(value, tuple):
        return {"tuple": value_to_plain(list(value))}
    if isinstance(value, collections.Counter):
        return {"counter": value_to_plain(dict(value))}
    if isinstance(value, dict):
        return {"dict": [value_to_plain(list(pair)) for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind != "V":
        items = value.ravel().astype(np.int64) if value.dtype.kind in "mM" else value.ravel()
        return {"array": [value_to_plain(items.tolist()), list(value.shape), value.dtype.str]}
    if type(value) is pd.Series:
        parts = value.index, pd.Index(value.array, tupleize_cols=False, name=value.name)
        return {"series": [*map(labels_to_plain, parts)]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, decimal.Decimal | uuid.UUID | datetime.date | datetime.time):
        kind = type(value).__name__.lower()
        if kind in _FROM_TEXT:
            return {kind: str(value)}
    raise StorageError(
        f"A value of type {type(value).__name__} cannot be saved as plain data. Labels, and "
        "what a transform learns, must be made of numbers, text or dates."
    )


def value_from_plain(plain: Any) -> Any:
    if isinstance(plain, list):
        return [value_from_plain(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    ((kind, content),) = plain.items()
    if kind == "scalar":
        return labels_from_plain(content)[0]
    if kind == "tuple":
        return tuple(value_from_plain(content))
    if kind == "dict":
        return dict(value_from_plain(content))
    if kind == "array":
        items = value_from_plain(content[0])
        return np.fromiter(items, content[2], len(items)).reshape(content[1])
    if kind == "series":
        index, values = map(labels_from_plain, content)
        return pd.Series(values, index)
    if kind == "record":
        names, items = value_from_plain(content)
        return collections.namedtuple("Record", names, rename=True)(*items)
    if kind == "counter":
        return collections.Counter(value_from_plain(content))
    return _FROM_TEXT[kind](content)


def is_plain(value: Any) -> bool:
    """Whether `value_to_plain` takes it, and it comes back the same."""
    try:
        value_to_plain(value)
    except StorageError:
        return False
    return _is_kept_exactly(value)


def _is_kept_exactly(value: Any) -> bool:
    """False if it holds a subclass that behaves otherwise, as a defaultdict or a masked array."""
    kind = type(value)
    if isinstance(value, dict):
        plain = kind in (dict, collections.OrderedDict, collections.Counter)
        return plain and all(map(_is_kept_exactly, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        if hasattr(value, "_fields"):  # a named tuple, unless it has methods of its own
            names = {name for name in dir(kind) if not name.startswith("_")}
            plain = names <= {*value._fields, *dir(tuple)}
        else:
            plain = kind in (list, tuple)
        return plain and all(map(_is_kept_exactly, value))
    if isinstance(value, np.ndarray):
        return kind is np.ndarray and (
            value.dtype != object or all(map(_is_kept_exactly, value.flat))
        )
    return not isinstance(value, enum.Enum)


def labels_to_plain(labels: pd.Index) -> dict[str, Any]:
    """An index of any label type, with its names."""
    return {"names": value_to_plain(list(labels.names)), **_content(labels)}


def _content(labels: pd.Index) -> dict[str, Any]:
    if isinstance(labels, pd.MultiIndex):
        levels = [labels_to_plain(level) for level in labels.levels]
        return {"kind": "multi", "levels": levels, "codes": [c.tolist() for c in labels.codes]}
    if isinstance(labels, pd.CategoricalIndex):
        return {
            "kind": "categorical",
            "categories": labels_to_plain(labels.categories),
            "ordered": bool(labels.ordered),
            "codes": labels.codes.tolist(),
        }
    if isinstance(labels, pd.IntervalIndex):
        ends = [labels_to_plain(labels.left), labels_to_plain(labels.right)]
        return {"kind": "interval", "ends": ends, "closed": labels.closed}
    if isinstance(labels, pd.PeriodIndex):
        return {"kind": "period", "freq": labels.freqstr, "values": labels.asi8.tolist()}
    if isinstance(labels, pd.DatetimeIndex):
        ticks = {"unit": labels.unit, "values": labels.asi8.tolist()}
        return {"kind": "datetime", "zone": zone_to_plain(labels.tz), **ticks}
    if isinstance(labels, pd.TimedeltaIndex):
        return {"kind": "timedelta", "unit": labels.unit, "values": labels.asi8.tolist()}
    dtype = labels.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iufb" and np.isfinite(labels).all():
        return {"kind": "number", "dtype": dtype.name, "values": labels.tolist()}
    if labels.inferred_type == "string" and not labels.hasnans:
        return {"kind": "text", "values": labels.tolist()}
    return {"kind": "object", "values": value_to_plain(labels.tolist())}


def zone_to_plain(zone: Any) -> Zone:
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name:
        return str(name)
    if hasattr(zone, "_filename"):  # dateutil knows a zone only by its file
        return "dateutil/" + zone._filename.rpartition("zoneinfo/")[2]
    return (zone.utcoffset(None) or datetime.timedelta()).total_seconds()


def zone_from_plain(zone: Zone) -> Any:
    is_offset = isinstance(zone, float | int)
    return datetime.timezone(datetime.timedelta(seconds=float(zone or 0))) if is_offset else zone


def labels_from_plain(plain: dict[str, Any]) -> pd.Index:
    return _index(plain).set_names(value_from_plain(plain["names"]))


def _index(plain: dict[str, Any]) -> pd.Index:
    match plain["kind"]:
        case "multi":
            return pd.MultiIndex([labels_from_plain(p) for p in plain["levels"]], plain["codes"])
        case "categorical":
            dtype = pd.CategoricalDtype(labels_from_plain(plain["categories"]), plain["ordered"])
            return pd.CategoricalIndex(pd.Categorical.from_codes(plain["codes"], dtype=dtype))
        case "interval":
            left, right = map(labels_from_plain, plain["ends"])
            return pd.IntervalIndex.from_arrays(left, right, plain["closed"])
        case "period":
            ordinals = np.array(plain["values"], np.int64)
            return pd.PeriodIndex.from_ordinals(ordinals, freq=plain["freq"])
        case "datetime":
            times = pd.Index(np.array(plain["values"], np.int64).view(f"M8[{plain['unit']}]"))
            zone = zone_from_plain(plain["zone"])
            return times if zone is None else times.tz_localize("UTC").tz_convert(zone)
        case "timedelta":
            return pd.Index(np.array(plain["values"], np.int64).view(f"m8[{plain['unit']}]"))
        case "number":
            return pd.Index(np.array(plain["values"], plain["dtype"]))
        case "text":
            return pd.Index(plain["values"])
        case "object":
            return pd.Index(value_from_plain(plain["values"]), tupleize_cols=False)
    raise StorageError(f"Labels of the unknown kind {plain['kind']!r} cannot be read.")
