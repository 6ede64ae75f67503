"""Columns that describe whole domains, read for an analysis that follows the fit."""

from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.extras import is_dask
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import read_column, require_numbers
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.expression import parse_expression
from diffs_mixed.design.formula import Namespace, membership_terms
from diffs_mixed.design.frames import as_frame
from diffs_mixed.design.labels import respelt
from diffs_mixed.design.missing_codes import NaValues, Spread
from diffs_mixed.design.model_frame import display_name
from diffs_mixed.design.scope import ABSENT, Scope
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.reading import read_frame
from diffs_mixed.rows.source import Rows

_FILLER = "_no_response_"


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


def _by_position(rows: Rows, name: Any, domains: pd.Index, codes: NaValues) -> pd.Series:
    """On the positions of the fit's `domains` that have a value."""
    values = rows.domain_values(name, codes)
    labels = respelt(values.index, display_name(domains), domains)
    positions = domains.to_flat_index().get_indexer(labels.to_flat_index())
    if (positions < 0).all():
        raise InputError(
            f"No domain of the fit has a value of {name!r}. Its domains look like "
            f"{quoted(domains[:3])}, and those of the data like {quoted(rows.domains[:3])}."
        )
    return values.set_axis(positions)[positions >= 0].sort_index()


def read_outcome(rows: Rows, name: Any, domains: pd.Index, codes: NaValues) -> tuple[Array, Array]:
    """The positions (m,) of the domains that have it, and its values."""
    values = _by_position(rows, name, domains, codes)
    column = read_column(values, str(name))
    require_numbers(column, str(name), "An outcome")
    if column.infinite:
        raise InputError(f"{name!r} is infinite in some domains. Correct that, or make it NaN.")
    if (
        column.kind == "number"
        and not codes.has_none(name)
        and (spread := Spread.of(column)).codes()
    ):
        raise spread.error(name)
    if np.ptp(column.values.astype(float)) == 0:
        raise InputError(f"{name!r} is the same in all domains, so there is nothing to compare.")
    return values.index.to_numpy(), column.values.astype(float)


def read_terms(
    rows: Rows, terms: str, domains: pd.Index, namespace: Namespace, na_values: NaValues
) -> pd.DataFrame:
    """The terms' columns, on the positions of the domains that have them all."""
    codes = {code for term in membership_terms(terms, namespace) for code in term}
    variables = sorted(
        {name for code in codes for name in parse_expression(code).variables}, key=str
    )
    scope, known = Scope.capture(variables, namespace), rows.column_names
    frame = pd.DataFrame(index=pd.RangeIndex(len(domains)))
    columns = [
        _by_position(rows, name, domains, na_values)
        for name in variables
        if name in known or scope.value(name) is ABSENT
    ]
    frame = pd.concat([frame, *columns], axis=1, join="inner")
    if frame.empty and columns:
        raise InputError(f"No domain has all the columns of {terms!r}. Leave out the emptiest.")
    return _read(frame, np.asarray(frame.index), terms, namespace, na_values).membership_columns()
