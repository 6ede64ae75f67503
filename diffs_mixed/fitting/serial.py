"""A fit with AR(1) errors: the partition given ρ, and ρ given the partition, in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from diffs_mixed.engine import reml
from diffs_mixed.engine.reduced import total_products
from diffs_mixed.exceptions import ConvergenceWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.reductions import Reduction
from diffs_mixed.fitting.stages import Find, estimate_partition, fit_problem
from diffs_mixed.methods.base import Grouping, Note, Problem
from diffs_mixed.reduce import serial
from diffs_mixed.reduce.reduction import residual_sums
from diffs_mixed.rows.serial import SerialErrors

_MOST_ROUNDS = 5
_SAME_Z = 0.02  # a smaller change moves hardly any label
_AT_THE_LIMIT = Note(
    "The errors' correlation went to its limit, as for a random walk, so their variance means "
    "little. Fit the differences, as in I(y - lag(y)), or add a trend.",
    ConvergenceWarning,
)


def fit_with_ar1(
    problem: Problem, reduction: Reduction, find: Find, wild_response: str | None
) -> Fit:
    reductions = serial.Decorrelations(reduction.rows, reduction.basis, reduction.data)

    def fit_at(z: float, find: Find) -> Fit:
        data, rows = reductions.at(z), reduction.rows.decorrelated(reductions.decay(z))
        sums = residual_sums(rows, problem.basis, data)
        return fit_problem(replace(problem, data=data), sums, find, wild_response)

    z = reductions.start(reduction.lag_correlation or 0.0)
    fit = fit_at(z, find)
    for turn in range(1, _MOST_ROUNDS + 1):
        before, z = z, reductions.best(_profile(problem, reductions, fit, z), z, anywhere=turn == 1)
        if turn == _MOST_ROUNDS or abs(z - before) < _SAME_Z:
            fit = fit_at(z, partial(_carried_over, fit))
            break
        labels, fit = fit.labels, fit_at(z, find)
        if np.array_equal(labels, fit.labels):
            break
    notes = (*fit.notes, _AT_THE_LIMIT) if abs(z) > reductions.bounds[1] - 0.1 else fit.notes
    last, products = reduction.rows.last_rows(), total_products(reduction.data)
    return replace(fit, serial=SerialErrors(reductions.decay(z), last, products), notes=notes)


def _profile(
    problem: Problem, reductions: serial.Decorrelations, fit: Fit, z: float
) -> Callable[[float], float]:
    """The log-likelihood of the partition of a `fit` at `z`, up to a constant, at any other z."""
    factor, known = fit.estimate.variances.factors[0], {}
    if fit.problem.variances is problem.variances:
        known[z] = (fit.problem.data.log_weight_sum - fit.estimate.deviance) / 2
    if fit.estimate.assumptions.psi is None:
        held = replace(problem.variances, structure=fit.estimate.structure)
        problem = replace(problem, variances=held)

    grouping = _carried_over(fit, fit.problem)

    def loglik(at: float) -> float:
        if at not in known:
            data = fit.error_model.weigh(reductions.at(at))
            rival = data.log_weight_sum - 2 * max(known.values(), default=-np.inf)
            hints = reml.Hints(factor @ factor.T, rival)
            estimate = estimate_partition(replace(problem, data=data), grouping, hints)[1]
            known[at] = (data.log_weight_sum - estimate.deviance) / 2
        return known[at]

    return loglik


def _carried_over(fit: Fit, problem: Problem) -> Grouping:
    """The fit's partition, for the same rows at nearly the same ρ."""
    grouping, estimate = replace(fit.grouping, prior=None), fit.estimate
    if fit.method.maximises_likelihood:
        return replace(grouping, start=(estimate.model, estimate.params(problem.data, fit.prior)))
    if grouping.mixture is None:
        return grouping
    gamma = problem.evidence.gamma_at(fit.mixture_beta)
    return replace(grouping, mixture=replace(grouping.mixture, gamma=gamma))
