"""The `subgroups` argument, turned into labels by domain."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from diffs_mixed.design.labels import respelt
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.source import Rows


def labels_by_domain(subgroups: Any, source: Rows) -> pd.Series:
    """From a column name, a mapping, or a Series that is indexed by domain or by row."""
    if isinstance(subgroups, Mapping):
        # Plain keys, since a MultiIndex would pad tuples of unequal length.
        keys = pd.Index(list(subgroups), tupleize_cols=False)
        if source.domains.nlevels == 1:
            keys = respelt(keys, "subgroups", source.domains)
        return pd.Series(list(subgroups.values()), keys)
    if isinstance(subgroups, pd.Series) and not _is_on_rows(subgroups, source):
        return subgroups
    return source.domain_values(subgroups)


def _is_on_rows(labels: pd.Series, source: Rows) -> bool:
    """Row numbers and domain labels are often both small integers, so a match proves little."""
    index, rows = labels.index, source.index
    named = None not in index.names and list(index.names) == list(source.domains.names)
    if named and index.is_unique:
        return False
    keys, domains = index.to_flat_index(), source.domains.to_flat_index()
    only_domains = keys.isin(domains).all()
    if rows is None:
        if not only_domains and keys.dtype.kind in "iu" and len(keys) >= source.nobs:
            raise _ambiguous()
        return False
    row_keys = rows.to_flat_index()
    covers_rows = len(keys) >= len(rows) and row_keys.isin(keys).all()
    if index.equals(rows) or (covers_rows and len(keys) == len(rows)):
        if only_domains and index.is_unique:  # one row a domain
            by_row = source.domain_values(labels).tolist()
            if by_row != labels.set_axis(keys).reindex(domains).tolist():
                raise _ambiguous()
        return True
    if only_domains:
        return False
    if not domains.isin(keys).all():
        return bool(covers_rows)
    like_a_column = labels.name is not None and index.names == rows.names
    if covers_rows or (like_a_column and keys.isin(row_keys).all()):
        raise _ambiguous()
    return False


def _ambiguous() -> InputError:
    return InputError(
        "The index of subgroups could hold the data's rows or the domains. For a label a row, "
        "make it a column of the data and pass its name; for a label a domain, pass .to_dict()."
    )
