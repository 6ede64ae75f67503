"""What a fit, or a transfer from it, needs to predict."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from diffs_mixed._arguments import one_of
from diffs_mixed._extras import is_dask
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fit import Fit
from diffs_mixed.inference.whitened import Arrow
from diffs_mixed.prediction.means import ROUNDING, Means
from diffs_mixed.prediction.new_weights import has_column
from diffs_mixed.prediction.placement import Placement, known_domains, unseen_domain
from diffs_mixed.prediction.uncertainty import Covariances
from diffs_mixed.rows.reading import encode_new, map_encoded
from diffs_mixed.rows.source import EncodedRows, Rows

LEVELS = ("domain", "subgroup", "population")


class CoefficientErrors(Protocol):
    @property
    def middle(self) -> Arrow: ...


@dataclass(frozen=True, eq=False)
class Predictor:
    fit: Fit
    spec: Encoding
    errors: CoefficientErrors
    source: Rows  # the rows of the first placement, predicted when no data are given
    placements: tuple[Placement, ...]  # in order of precedence; the last is for unseen domains

    @classmethod
    def of(cls, fit: Fit, spec: Encoding, errors: CoefficientErrors, source: Rows) -> "Predictor":
        return cls(fit, spec, errors, source, (known_domains(fit), unseen_domain(fit)))

    def including(self, placement: Placement, source: Rows) -> "Predictor":
        return replace(self, source=source, placements=(placement, *self.placements))

    @cached_property
    def covariances(self) -> Covariances:
        return Covariances.of(self.fit, self.errors.middle)

    def means(self, level: str) -> Means:
        solution = self.fit.estimate.solution
        beta = self.fit.problem.basis.coefficients(solution.alpha, solution.beta)[1]
        used = self.placements[-1:] if level == "population" else self.placements
        return Means(
            np.r_[np.zeros(self.fit.problem.data.u), beta, 0.0],
            tuple(placement.domains for placement in used[:-1]),
            tuple(placement.coefficients(level) for placement in used),
            tuple(placement.undetermined() for placement in used if solution.null is not None),
        )

    def predict(self, data: Any, level: str, groups: Any) -> pd.Series:
        _check_request(data, level, groups, None)
        means = self.means(level)
        if data is None:
            shape = self.fit.problem.data.u, len(self.source.domains)
            local = np.broadcast_to(means.local[0], shape)
            predicted = self.source.combine(means.shared, local, add_offset=True)
            if means.undetermined:
                probe = np.broadcast_to(means.undetermined[0], shape)
                return predicted.mask(self.source.combine(0 * means.shared, probe).abs() > ROUNDING)
            return predicted
        if is_dask(data):
            return map_encoded(
                self.spec,
                data,
                means.of_partition,
                pd.Series(dtype=float),
                groups=groups,
                need_groups=level != "population",
            )
        rows = self.encode(data, level, groups, None)
        return means.of(rows, means.match(rows))

    def residuals(self) -> pd.Series:
        means = self.means("domain")
        return self.source.combine(np.r_[-means.shared[:-1], 1.0], -means.local[0])

    def encode(self, data: Any, level: str, groups: Any, weights: Any) -> EncodedRows:
        _check_request(data, level, groups, weights)
        if data is None:
            return self.source.encoded()
        need_groups = level != "population"
        return encode_new(self.spec, data, groups=groups, weights=weights, need_groups=need_groups)

    def lacks_weights(self, data: Any, weights: Any) -> bool:
        """Whether the fit was weighted and these new rows are not."""
        name = "weights" if self.spec.formula is None else self.spec.weights
        if data is None or weights is not None or (name is not None and has_column(data, name)):
            return False
        return self.spec.weighted


def _check_request(data: Any, level: str, groups: Any, weights: Any) -> None:
    one_of("level", level, LEVELS)
    if data is None and (groups is not None or weights is not None):
        raise OptionError("groups and weights describe new rows. Pass those rows as data too.")
