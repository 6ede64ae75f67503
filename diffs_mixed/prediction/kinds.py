"""The classes that predict for a fit, which go by its family."""

from typing import Any

from diffs_mixed.design.encoding import Encoding
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.prediction.glmm.predictor import FamilyPredictor
from diffs_mixed.prediction.glmm.results import FamilyPrediction, FamilyTransfer, refuse_weights
from diffs_mixed.prediction.predictor import Predictor
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.prediction.transfer import TransferResults
from diffs_mixed.rows.source import Rows

AnyPredictor = Predictor | FamilyPredictor


def predictor_of(coefficients: Coefficients, spec: Encoding, source: Rows) -> AnyPredictor:
    if coefficients.fit.generalized is None:
        return Predictor.of(coefficients, spec, source)
    return FamilyPredictor.of(coefficients.fit, spec, source)


def prediction(
    predictor: AnyPredictor, data: Any, level: str, groups: Any = None, weights: Any = None
) -> PredictionResults:
    if isinstance(predictor, Predictor):
        return PredictionResults(predictor, data, level, groups, weights)
    return FamilyPrediction(predictor, data, level, groups, weights)


def transfer(
    predictor: AnyPredictor, data: Any, assign: str, groups: Any, weights: Any
) -> TransferResults:
    if isinstance(predictor, Predictor):
        return TransferResults(predictor, data, assign, groups, weights)
    refuse_weights(predictor, weights)
    return FamilyTransfer(predictor, data, assign, groups, weights)
