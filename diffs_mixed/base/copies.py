"""Copies of pandas objects that no edit can pass through."""

from typing import Any

import pandas as pd


def independent_copy(table: Any) -> Any:
    """A Series or DataFrame with values and axes of its own. An axis has a name that can be set."""
    if not isinstance(table, pd.Series | pd.DataFrame):
        return table.copy()  # a lazy one
    own = table.copy()
    own.index = table.index.copy()
    if isinstance(own, pd.DataFrame):
        own.columns = table.columns.copy()
    return own
