"""Predictions with their intervals, and transfers, on the scale of such a family's response."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri

from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import OptionError
from diffs_mixed.prediction.glmm.placement import misfit, place
from diffs_mixed.prediction.glmm.predictor import FamilyPredictor, measured
from diffs_mixed.prediction.glmm.rows import Batch
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.prediction.transfer import TransferResults
from diffs_mixed.rows.source import Rows


class FamilyPrediction(PredictionResults):
    def __init__(
        self, predictor: FamilyPredictor, data: Any, level: str, groups: Any, weights: Any
    ) -> None:
        refuse_weights(predictor, weights)
        self._family, self._rows = predictor.family, predictor.read(data, level, groups)
        self._level, self._batches = level, predictor.batches(self._rows, level)
        self._means = self._measured(lambda batch: batch.law.mean)
        self.row_labels = self._rows.index.copy()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def _measured(self, measure: Callable[[Batch], Array]) -> Array:
        return measured(self._batches, measure, (len(self._rows.index),))

    def _trials(self, batch: Batch) -> Array | None:
        return None if self._rows.trials is None else self._rows.trials[batch.at]

    def _spread(self, batch: Batch) -> Array:
        """The mean square error for a domain's own mean."""
        return batch.uncertain_law.mean_variance(self._means[batch.at])

    @cached_property
    def _se_mean(self) -> Array:
        if self._level == "domain":
            return np.sqrt(self._measured(self._spread))
        return self._measured(Batch.mean_error)

    @cached_property
    def _se_obs(self) -> Array:
        def variance(batch: Batch) -> Array:
            return self._spread(batch) + batch.uncertain_law.noise(self._trials(batch))

        return np.sqrt(self._measured(variance))

    def _interval(self, obs: bool, alpha: float) -> Array:
        def end(level: float) -> Array:
            if obs:
                return self._measured(lambda b: b.uncertain_law.quantile(level, self._trials(b)))
            if self._level == "domain":
                return self._measured(lambda batch: batch.uncertain_law.mean_quantile(level))
            ends = self._family.values(np.array(self._family.ends))
            return _moved_within(self._means, ndtri(level) * self._se_mean, *ends)

        return np.c_[end(alpha / 2), end(1 - alpha / 2)]


def _moved_within(values: Array, steps: Array, low: float, high: float) -> Array:
    """By steps that are made on a log or logit scale, and so stay between `low` and `high`."""
    if np.isinf(low):
        return -_moved_within(-values, -steps, -high, -low)
    above = (values - low).clip(1e-300)
    if np.isinf(high):
        return low + above * np.exp((steps / above).clip(max=50))
    share = (above / (high - low)).clip(max=1 - 1e-16)
    return low + (high - low) * expit(logit(share) + steps / (above * (1 - share)))


def refuse_weights(predictor: FamilyPredictor, weights: Any) -> None:
    if weights is not None:
        raise OptionError(
            f"weights= needs a Gaussian response, and the fit has family={predictor.family.name!r}."
            " Leave it out."
        )


class FamilyTransfer(TransferResults):
    _prediction = FamilyPrediction

    def _place(
        self, predictor: Any, source: Rows, assign: str, others: Array | None
    ) -> tuple[Any, dict[str, Array]]:
        if assign != "likelihood":
            raise OptionError(
                f"assign={assign!r} needs a Gaussian response, and the fit has "
                f"family={predictor.family.name!r}. Use the default, 'likelihood'."
            )
        placed = place(predictor.fit, source, others)
        return placed, misfit(predictor.fit, placed)
