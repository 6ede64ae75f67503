"""Whether a factor is numeric or categorical, and its levels: learned, then enforced."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.design.columns import (
    Kind,
    date_message,
    disguised_text,
    example_of,
    require_numbers,
)
from diffs_mixed.design.evaluation import Evaluated, Factor
from diffs_mixed.design.expression import Categories
from diffs_mixed.design.labels import occurring, recode, sort_order, union
from diffs_mixed.design.table import Table
from diffs_mixed.exceptions import FormulaError, InputError, LimitError

MOST_COLUMNS = 2000


@dataclass(frozen=True)
class Survey:
    """What some rows show of a factor."""

    factor: Factor
    kind: Kind
    width: int
    declared: Categories | None
    seen: pd.Index | None  # None if numeric
    order: pd.Index | None  # all categories of a pandas categorical


def survey(value: Evaluated, table: Table, response: bool = False) -> Survey:
    column, factor = value.column, value.factor
    width = 1 if column.values.ndim == 1 else column.values.shape[1]
    if response:
        if width > 1 or value.declared:
            raise FormulaError(f"The response {factor.code} must be one numeric column.")
        require_numbers(column, factor.code, "The response")
    if response or (column.kind == "number" and not value.declared):
        return Survey(factor, "number", width, None, None, None)
    column = column.coded(factor.code)
    labels = column.labels
    assert labels is not None
    seen = labels
    if column.kind != "flag" or value.declared:
        seen = labels[occurring(column.values[table.usable_rows()], len(labels))]
    order = labels if column.kind == "category" else None
    return _within_limit(Survey(factor, column.kind, 1, value.declared, seen, order))


def _refuse_disguises(found: Survey) -> None:
    if found.declared or found.seen is None:
        return
    if found.kind == "date":
        raise InputError(date_message(found.factor.code, example_of(found.seen)))
    if found.kind == "text" and (reason := disguised_text(found.seen, found.factor.code)):
        raise InputError(reason)


def _within_limit(found: Survey) -> Survey:
    if found.seen is not None and len(found.seen) > MOST_COLUMNS:
        _refuse_disguises(found)
        raise LimitError(
            f"{found.factor.code} has at least {len(found.seen):,} levels, and a design may have "
            f"{MOST_COLUMNS:,} columns. If it is an identifier, pass it as groups= or leave it "
            "out; if it is a quantity, make it numeric."
        )
    return found


def merge_surveys(parts: Sequence[Survey]) -> Survey:
    first = parts[0]
    if len({(part.seen is None, part.width) for part in parts}) > 1:
        raise InputError(
            f"{first.factor.code} has a different type or width in different partitions. "
            "Give its columns one dtype, with astype or the reader's dtype=."
        )
    factor = replace(first.factor, rowwise=all(part.factor.rowwise for part in parts))
    if first.seen is None:
        return replace(first, factor=factor)
    order = first.order
    if any(p.order is None or not p.order.equals(order) for p in parts):
        order = None  # each partition found its own categories, so their order means nothing
    seen = union([part.seen for part in parts if part.seen is not None])
    return _within_limit(replace(first, factor=factor, seen=seen, order=order))


def learn_factor(found: Survey) -> Factor:
    """Fix the factor's width, or its levels. Levels that never occur get no column."""
    if found.seen is None:
        return replace(found.factor, width=found.width)
    _refuse_disguises(found)
    order = found.order
    if found.declared and found.declared.levels is not None:
        order = _declared_levels(found.declared.levels, found.seen, found.factor.code)
    if order is None:
        return replace(found.factor, levels=found.seen[sort_order(found.seen)])
    return replace(found.factor, levels=order[found.seen.get_indexer(order) >= 0])


def _declared_levels(levels: object, seen: pd.Index, code: str) -> pd.Index:
    if not pd.api.types.is_list_like(levels):
        raise FormulaError(f"In {code}, levels= must be a list.")
    order = pd.Index(list(levels), tupleize_cols=False)  # type: ignore[call-overload]
    if not order.is_unique:
        raise FormulaError(f"In {code}, levels= repeats a level. Give each once.")
    unknown = seen[order.get_indexer(seen) < 0]
    if len(unknown):
        raise InputError(f"{code} meets {quoted(unknown)}. Add that to its levels=.")
    return order


def conform(value: Evaluated, factor: Factor, table: Table) -> Array:
    """Numbers, or codes into the learned levels, as the design reads them."""
    column = value.column
    if factor.levels is None:
        require_numbers(column, factor.code, "A term that was fitted as a number")
        if (1 if column.values.ndim == 1 else column.values.shape[1]) != factor.width:
            raise FormulaError(f"{factor.code} no longer gives {factor.width} columns.")
        return column.values
    column = column.coded(factor.code)
    labels, levels = column.labels, factor.levels
    assert labels is not None
    if (labels.dtype.kind == "b") != (levels.dtype.kind == "b"):  # 0 and 1 stand for booleans
        labels, levels = (i.astype(int) if i.dtype.kind == "b" else i for i in (labels, levels))
    positions = levels.get_indexer(labels)
    if (positions < 0).any():
        unseen = occurring(column.values[table.usable_rows()], len(labels)) & (positions < 0)
        if unseen.any():
            raise InputError(
                f"{factor.code} has the level {quoted(labels[unseen])}, which the fit has not "
                f"seen. It knows {quoted(factor.levels, 8)}. Recode or remove those rows."
            )
    if np.array_equal(positions, np.arange(len(positions))):
        return column.values
    return recode(column.values, positions)
