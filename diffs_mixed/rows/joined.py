"""A fit's rows together with later ones, for a family whose update needs them all."""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import sort_order
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.rows.dask_rows import merge_values
from diffs_mixed.rows.memory import merge_triangles
from diffs_mixed.rows.source import Dropped, EncodedRows, Rows, Summaries


class JoinedRows(Rows):
    """They can be fitted, but not shown: they have no common index."""

    readable = True

    def __init__(self, old: Rows, new: Rows) -> None:
        domains = old.domains.append(new.domains[~new.domains.isin(old.domains)])
        if np.array_equal(sort_order(old.domains), np.arange(len(old.domains))):
            domains = domains[sort_order(domains)]  # or else the user's order stays
        dropped = Dropped(*np.add(astuple(old.dropped), astuple(new.dropped)).tolist())
        notes = tuple(dict.fromkeys(old.notes + new.notes))
        domains, why = domains.set_names(old.domains.names), "an update keeps only to fit again"
        super().__init__(new.layout, domains, old.nobs + new.nobs, dropped, notes, why)
        self._parts = old, new

    def encoded_by(self, encoding: Encoding) -> "JoinedRows":
        parts = tuple(part.encoded_by(encoding) for part in self._parts)
        return self._with(_parts=parts, layout=encoding.layout)

    def pilot_rows(self) -> Array:
        return self._parts[0].pilot_rows()

    def sample(self, n_rows: int) -> EncodedRows:
        return self._parts[0].sample(n_rows)

    def triangular_factor(self) -> Array:
        return merge_triangles(*(part.triangular_factor() for part in self._parts))

    def summarise(self, transform: Array, by_domain: bool) -> Summaries:
        old, new = (part.summarise(transform, by_domain) for part in self._parts)
        total = old + new
        return total.in_order(total.domains.get_indexer(self.domains))

    def summed(self, ask: Callable[[Any], Any]) -> Any:
        return self._parts[0].summed(ask) + self._parts[1].summed(ask)

    def membership_columns(self) -> pd.DataFrame:
        old, new = (part.membership_columns() for part in self._parts)
        return merge_values(old.round(9), new.round(9)).reindex(self.domains)
