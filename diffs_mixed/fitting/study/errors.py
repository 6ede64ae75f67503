"""The errors of a study's estimates and of its shares."""

import numpy as np
import pandas as pd

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.engine.prior import log_prior
from diffs_mixed.fitting.levels.clusters import clustered, influence_of_domains
from diffs_mixed.fitting.study.outcome import Errors, Outcome
from diffs_mixed.rows.cohort import Cohort

_HEAVY = 0.01  # of all the sampling weights


def errors_at(top: Maximum, outcomes: list[Outcome], cohort: Cohort) -> Errors:
    model, plan = top.covariance_root(), outcomes[0].plan
    weights, codes = cohort.sampling_weights, []
    if not plan.spec.levels.clusters:
        if weights is None:
            is_sandwich = plan.options.cov_type == "cluster"
            return Errors(model, top.covariance_root(True) if is_sandwich else model)
        # The fit is drawn toward a heavy domain, whose score then understates its pull.
        influence = influence_of_domains(top, np.eye(len(model)))
        moves = influence.scores.copy()
        for i in np.flatnonzero(weights > _HEAVY * weights.sum()):
            moves[:, i] = influence.without(np.array([i]))
        return Errors(model, model @ la.root_of(moves @ moves.T))
    for column in plan.spec.levels.clusters:
        values = pd.concat([each.plan.reductions.source.domain_values(column) for each in outcomes])
        values = values[~values.index.duplicated()].reindex(cohort.table.index)
        codes.append(pd.factorize(values)[0])
    covariance, df = clustered(influence_of_domains(top, np.eye(len(model))), codes)
    return Errors(model, model @ la.root_of(covariance), df)


def prior_and_share_errors(top: Maximum, errors: Errors, weights: Array) -> tuple[Array, Array]:
    """`Study.prior` and `Study.share_errors`."""
    whole, count, parts = top.likelihood, len(top.membership), weights / weights.sum()
    if whole.labels is not None or count == 1:
        variances = (top.membership - (top.membership @ parts)[:, None]) ** 2 @ parts**2
        return np.ones((count, 1)), np.sqrt(variances)
    prior = np.exp(log_prior(top.parameters.logits, whole.domains.terms))
    each = np.broadcast_to(prior, top.membership.shape)
    entered = each if whole.condition is None else whole.condition.membership(top.vector)
    seen, moves = whole.condition or whole, whole.is_logit | (whole.condition is not None)
    slopes = [seen.membership_gradient(top.vector, e, parts[None], entered) for e in np.eye(count)]
    variances = ((np.vstack(slopes) * moves @ errors.reported) ** 2).sum(axis=1)
    # The membership terms and the times of entry are those of a sample too.
    variances += (entered - (entered @ parts)[:, None]) ** 2 @ parts**2
    prior = prior * (entered @ parts / (each @ parts).clip(1e-300))[:, None]
    return prior / prior.sum(axis=0), np.sqrt(variances)
