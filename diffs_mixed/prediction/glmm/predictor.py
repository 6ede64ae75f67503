"""What a fit of such a family, or a transfer from it, needs to predict."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.extras import is_dask
from diffs_mixed.base.parallel import spans, thread_map, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.families.base import Family
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.response import coded, level_names
from diffs_mixed.prediction.glmm.law import NODES
from diffs_mixed.prediction.glmm.placement import Placed
from diffs_mixed.prediction.glmm.rows import Batch
from diffs_mixed.prediction.means import matches_among
from diffs_mixed.prediction.predictor import check_request, subgroup_position
from diffs_mixed.rows.reading import encode_new, map_encoded
from diffs_mixed.rows.source import EncodedRows, Rows

_BATCH_VALUES = 200_000
_MEASURES: dict[str, Callable[[Batch], Array]] = {
    "mean": lambda batch: batch.law.mean,
    "linear": lambda batch: batch.law.linear,
    "prob": lambda batch: batch.law.chances().T,
}


@dataclass(frozen=True, eq=False)
class FamilyPredictor:
    fit: Fit  # without its rows, so that it travels well to Dask workers
    spec: Encoding
    source: Rows  # the rows of the first placement, predicted when no data are given
    placements: tuple[Placed, ...]  # in order of precedence
    subgroup: int | None = None  # to which every row belongs

    @classmethod
    def of(cls, fit: Fit, spec: Encoding, source: Rows) -> "FamilyPredictor":
        return cls(fit.without_rows(), spec, source, (Placed.of(fit),))

    @property
    def family(self) -> Family:
        assert self.fit.generalized is not None
        return self.fit.generalized.family

    def including(self, placed: Placed, source: Rows) -> "FamilyPredictor":
        return replace(self, source=source, placements=(placed, *self.placements))

    def borrowing(self, domains: pd.Index, membership: Array) -> "FamilyPredictor":
        """As `Predictor.borrowing`."""
        first, *rest = self.placements
        placed = Placed.without_rows(self.fit, domains, membership)
        return replace(self, placements=(first, placed, *rest))

    def of_subgroup(self, name: Any) -> "FamilyPredictor":
        subgroup = subgroup_position(self.fit, name)
        return replace(self, spec=self.spec.without_membership(), placements=(), subgroup=subgroup)

    def without_rows(self) -> "FamilyPredictor":
        return replace(self, source=self.source.absent("a prediction does not keep"))

    def domain_intercepts(self) -> None:
        return None

    def batches(self, rows: EncodedRows, level: str) -> list[Batch]:
        """The complete rows. Warns once of all domains that no placement holds."""
        size = max(_BATCH_VALUES // (len(NODES) * len(self.fit.sizes)), 50)
        used = () if level == "population" else self.placements
        # An index builds its hash table on first use, which threads must not share.
        domains, batches = [placed.domains.copy(deep=True) for placed in used], []
        for match in matches_among(domains, rows):
            placed = used[match.placement] if match.placement >= 0 else None
            for span in spans(len(match.rows), size):
                at, positions = match.rows[span], match.positions[span]
                batches.append(Batch(self.fit, rows, at, placed, positions, level, self.subgroup))
        return batches

    def _roles(self, level: str, groups: Any) -> dict[str, Any]:
        needed = level != "population" and bool(self.placements)
        return {"groups": groups, "need_groups": needed, "domains": self.fit.problem.domains}

    def read(self, data: Any, level: str, groups: Any) -> EncodedRows:
        check_request(data, level, groups, None)
        if data is None:
            return self.source.encoded()
        return encode_new(self.spec, data, **self._roles(level, groups))

    def predict(self, data: Any, level: str, groups: Any, which: str = "mean") -> Any:
        check_request(data, level, groups, None)
        meta = pd.Series(dtype=float)
        if which == "prob":
            if not self.family.levels:
                raise OptionError(
                    f"which='prob' gives each category's chance, and family={self.family.name!r} "
                    "has none. For a new response's range use get_prediction().conf_int(obs=True)."
                )
            meta = pd.DataFrame(columns=level_names(self.spec, self.family), dtype=float)
        function = partial(self.without_rows()._predicted, level, which, meta)
        if data is None:
            return self.source.mapped(function, meta)
        if is_dask(data):
            return map_encoded(self.spec, data, function, meta, **self._roles(level, groups))
        return function(self.read(data, level, groups))

    def _predicted(self, level: str, which: str, meta: Any, rows: EncodedRows) -> Any:
        shape, index = (len(rows.index), *meta.shape[1:]), rows.index.copy()
        values = measured(self.batches(rows, level), _MEASURES[which], shape)
        if values.ndim == 1:
            return pd.Series(values, index)
        return pd.DataFrame(values, index, meta.columns)

    def observed(self, rows: EncodedRows) -> Array:
        """The responses on the scale of the predictions."""
        assert rows.response is not None
        y = rows.response.astype(float)
        if rows.trials is not None:
            return y / np.where(rows.trials > 0, rows.trials, np.nan)
        return self.family.values(coded(self.family, y, self.spec.layout.response))

    def residuals(self) -> Any:
        return self.source.mapped(self.without_rows()._residuals, pd.Series(dtype=float))

    def _residuals(self, rows: EncodedRows) -> pd.Series:
        return self.observed(rows) - self._predicted("domain", "mean", pd.Series(), rows)


def measured(
    batches: list[Batch], measure: Callable[[Batch], Array], shape: tuple[int, ...]
) -> Array:
    """By row, with NaN in those that no batch holds."""
    result = np.full(shape, np.nan)

    def fill(batch: Batch) -> None:
        result[batch.at] = measure(replace(batch))  # a copy, whose cached nodes then go

    with tuned_numpy():
        list(thread_map(fill, batches, "Predicting"))
    return result
