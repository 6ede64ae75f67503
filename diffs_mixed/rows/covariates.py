"""Columns that describe whole domains, read for an analysis that follows the fit."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.extras import is_dask
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import not_numbers, read_column, sort_order
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.expression import parse_expression
from diffs_mixed.design.formula import Namespace, membership_terms
from diffs_mixed.design.frames import as_frame
from diffs_mixed.design.labels import respelt
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.design.model_frame import display_name
from diffs_mixed.design.scope import ABSENT, Scope
from diffs_mixed.exceptions import InputError, LimitError
from diffs_mixed.rows.reading import read_frame
from diffs_mixed.rows.source import Rows

_FILLER = "_no_response_"
_MOST_LABELS = 50


def rows_of(data: Any, encoding: Encoding, groups: Any) -> Rows:
    """Any frame, with nothing read but its domains."""
    groups = encoding.groups if groups is None else groups
    if groups is None:
        raise InputError("The model's domains were not given as a column name. Pass groups.")
    return _read(data if is_dask(data) else as_frame(data), groups, None, {}, encoding.na_values)


def _read(
    frame: Any, groups: Any, terms: str | None, namespace: Namespace, codes: NaValues
) -> Rows:
    frame = frame.assign(**{_FILLER: 0.5})
    return read_frame(
        f"{_FILLER} ~ 1",
        frame,
        groups=groups,
        na_values=codes.given,
        membership=terms,
        namespace=namespace,
    )[1]


def by_position(
    rows: Rows, name: Any, domains: pd.Index, codes: NaValues, is_needed: bool = True
) -> pd.Series:
    """On the positions of the fit's `domains` that have a value."""
    values = rows.domain_values(name, codes)
    labels = respelt(values.index, display_name(domains), domains)
    positions = domains.to_flat_index().get_indexer(labels.to_flat_index())
    if is_needed and (positions < 0).all():
        raise InputError(
            f"No domain of the fit has a value of {name!r}. Its domains look like "
            f"{quoted(domains[:3])}, and those of the data like {quoted(rows.domains[:3])}."
        )
    return values.set_axis(positions)[positions >= 0].sort_index()


class Outcome(NamedTuple):
    """Of the m domains that have it."""

    name: Any
    domains: Array  # (m,) positions
    values: Array  # (m,) numbers, or positions among the `labels`
    labels: pd.Index | None  # None for numbers, and for booleans
    is_coded: bool  # it has labels, or is 0 and 1


def read_outcome(rows: Rows, name: Any, domains: pd.Index, codes: NaValues) -> Outcome:
    values = by_position(rows, name, domains, codes)
    column, at = read_column(values, str(name)), values.index.to_numpy()
    if column.kind == "date" or (column.kind == "text" and not_numbers(column, str(name))):
        raise InputError(
            f"{name!r} holds dates, or numbers as text, such as {str(values.iloc[0])!r}. "
            "An outcome is numbers or labels: use pd.to_numeric, or .astype('category')."
        )
    if column.infinite:
        raise InputError(f"{name!r} is infinite in some domains. Correct that, or make it NaN.")
    if column.kind == "number":
        codes.refuse_undeclared(column, name)
    if (column.values == column.values[0]).all():
        raise InputError(f"{name!r} is the same in all domains, so there is nothing to compare.")
    if column.labels is None:
        numbers = column.values.astype(float)
        is_binary = bool(np.isin(numbers, (0, 1)).all())
        return Outcome(name, at, numbers.astype(int) if is_binary else numbers, None, is_binary)
    order = (
        np.arange(len(column.labels)) if column.kind == "category" else sort_order(column.labels)
    )
    used, positions = np.unique(np.argsort(order)[column.values], return_inverse=True)
    if len(used) > _MOST_LABELS:
        raise LimitError(
            f"{name!r} has {len(used):,} labels, and an outcome is limited to {_MOST_LABELS}. "
            "Merge the rare ones."
        )
    return Outcome(name, at, positions, column.labels[order[used]].rename(name), True)


def read_terms(
    rows: Rows, terms: str, domains: pd.Index, namespace: Namespace, na_values: NaValues
) -> pd.DataFrame:
    """The terms' columns, on the positions of the domains that have them all."""
    codes = {code for term in membership_terms(terms, namespace) for code in term}
    variables = {name for code in codes for name in parse_expression(code).variables}
    scope, known = Scope.capture(variables, namespace), rows.column_names
    frame = pd.DataFrame(index=pd.RangeIndex(len(domains)))
    columns = [
        by_position(rows, name, domains, na_values)
        for name in sorted(variables, key=str)
        if name in known or scope.value(name) is ABSENT
    ]
    frame = pd.concat([frame, *columns], axis=1, join="inner")
    if frame.empty and columns:
        raise InputError(f"No domain has all the columns of {terms!r}. Leave out the emptiest.")
    return _read(frame, np.asarray(frame.index), terms, namespace, na_values).membership_columns()
