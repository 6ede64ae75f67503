"""The classes that predict for a fit, which go by its family."""

from typing import Any

import pandas as pd

from diffs_mixed.base.arguments import one_of
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.prediction import assignment
from diffs_mixed.prediction.glmm import placement
from diffs_mixed.prediction.glmm.predictor import FamilyPredictor
from diffs_mixed.prediction.glmm.results import FamilyPrediction, FamilyTransfer, refuse_weights
from diffs_mixed.prediction.predictor import Predictor
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.prediction.transfer import TransferResults
from diffs_mixed.rows.reading import read_new
from diffs_mixed.rows.source import Rows

AnyPredictor = Predictor | FamilyPredictor


def predictor_of(coefficients: Coefficients, spec: Encoding, source: Rows) -> AnyPredictor:
    fit = coefficients.fit
    predictor: AnyPredictor
    if fit.generalized is None:
        predictor = Predictor.of(coefficients, spec, source)
    else:
        predictor = FamilyPredictor.of(fit, spec, source)
    if fit.study is None:
        return predictor
    return borrowing(predictor, fit.study.domains, fit.study.membership)


def borrowing(predictor: AnyPredictor, domains: pd.Index, membership: Array) -> AnyPredictor:
    """For those of the `domains` that have no rows of its outcome, from the others' (K, m)."""
    lacks = ~domains.isin(predictor.fit.domains) & ~domains.isin(predictor.source.domains)
    return predictor.borrowing(domains[lacks], membership[:, lacks]) if lacks.any() else predictor


def prediction(
    predictor: AnyPredictor, data: Any, level: str, groups: Any = None, weights: Any = None
) -> PredictionResults:
    if isinstance(predictor, Predictor):
        return PredictionResults(predictor, data, level, groups, weights)
    return FamilyPrediction(predictor, data, level, groups, weights)


def require_usable_weights(predictor: AnyPredictor, weights: Any) -> None:
    if isinstance(predictor, FamilyPredictor):
        refuse_weights(predictor, weights)


def transfer(
    predictor: AnyPredictor, data: Any, assign: str, groups: Any, weights: Any
) -> TransferResults:
    one_of("assign", assign, assignment.RULES)
    require_usable_weights(predictor, weights)
    known = predictor.fit.problem.domains
    source = read_new(predictor.spec, data, groups=groups, weights=weights, domains=known)
    return transfer_rows(predictor, source, assign)


def transfer_rows(
    predictor: AnyPredictor, source: Rows, assign: str, others: Array | None = None
) -> TransferResults:
    """`others` (K, m) are the log densities of whatever else is known of the domains."""
    kind = TransferResults if isinstance(predictor, Predictor) else FamilyTransfer
    return kind(predictor, source, one_of("assign", assign, assignment.RULES), others)


def membership_and_terms(predictor: AnyPredictor, source: Rows) -> tuple[Array, Array | None]:
    """(K, m) by these rows alone, and the working terms of the membership."""
    placed: Any
    if isinstance(predictor, Predictor):
        placed = assignment.place(predictor.fit, source, "likelihood")[0]
    else:
        placed = placement.place(predictor.fit, source)
    return placed.membership, placed.data.terms
