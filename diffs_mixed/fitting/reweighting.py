"""Fits whose rows have learned weights: the partition given those, and those given it, in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from diffs_mixed.engine import reml
from diffs_mixed.engine.reduced import total_products
from diffs_mixed.exceptions import ConvergenceWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.notes import wild_row_notes
from diffs_mixed.fitting.reductions import Reduction
from diffs_mixed.fitting.stages import Find, estimate_partition, fit_problem
from diffs_mixed.methods.base import Grouping, Note, Problem
from diffs_mixed.reduce import serial
from diffs_mixed.reduce.reduction import residual_sums
from diffs_mixed.rows.serial import SerialErrors

_MOST_ROUNDS = 5
_SLIGHT = 0.02  # a smaller change in the weights moves hardly any label
_AT_THE_LIMIT = Note(
    "The errors' correlation went to its limit, as for a random walk, so their variance means "
    "little. Fit the differences, as in I(y - lag(y)), or add a trend.",
    ConvergenceWarning,
)


class Reweighting:
    """Rows as they were reduced, where a robust fit has weighted the wild ones down for good."""

    def __init__(self, problem: Problem, reduction: Reduction) -> None:
        self._problem, self._reduction = problem, reduction

    def reduction(self) -> Reduction:
        """Under the present weights."""
        return self._reduction

    def learn(self, fit: Fit) -> float:
        """Move the weights to suit a fit under them, and say by about what share they moved."""
        return 0.0

    def recorded(self, fit: Fit) -> Fit:
        """With what it takes to weigh new rows alike."""
        outliers, lagged = self._reduction.outliers, self._reduction.lag_correlation
        notes = (*fit.notes, *wild_row_notes(outliers, int(fit.problem.data.row_counts.sum())))
        return replace(fit, notes=notes, outliers=outliers, lag_correlation=lagged)


class Autoregressive(Reweighting):
    """Those rows without their errors' AR(1) correlation, which is tanh(z)."""

    def __init__(self, problem: Problem, reduction: Reduction) -> None:
        super().__init__(problem, reduction)
        self._path = serial.Decorrelations(reduction.rows, reduction.basis, reduction.data)
        self._z, self._is_first = self._path.start(reduction.lag_correlation or 0.0), True

    def reduction(self) -> Reduction:
        plain, data = self._reduction, self._path.at(self._z)
        rows = plain.rows.decorrelated(self._path.decay(self._z))
        return plain._replace(data=data, residual_sums=residual_sums(rows, plain.basis, data))

    def learn(self, fit: Fit) -> float:
        before = self._z
        self._z = self._path.best(self._profile(fit), before, anywhere=self._is_first)
        self._is_first = False
        return abs(self._z - before)

    def recorded(self, fit: Fit) -> Fit:
        plain, at_limit = self._reduction, abs(self._z) > self._path.bounds[1] - 0.1
        last, products = plain.rows.last_rows(), total_products(plain.data)
        errors = SerialErrors(self._path.decay(self._z), last, products)
        notes = (*fit.notes, _AT_THE_LIMIT) if at_limit else fit.notes
        return super().recorded(replace(fit, serial=errors, notes=notes))

    def _profile(self, fit: Fit) -> Callable[[float], float]:
        """The log-likelihood of the fit's partition at any z, up to a constant."""
        problem, factor, known = self._problem, fit.estimate.variances.factors[0], {}
        if fit.problem.variances is problem.variances:
            known[self._z] = (fit.problem.data.log_weight_sum - fit.estimate.deviance) / 2
        if fit.estimate.assumptions.psi is None:
            held = replace(problem.variances, structure=fit.estimate.structure)
            problem = replace(problem, variances=held)
        grouping = _carried_over(fit, fit.problem)

        def loglik(z: float) -> float:
            if z not in known:
                data = fit.error_model.weigh(self._path.at(z))
                rival = data.log_weight_sum - 2 * max(known.values(), default=-np.inf)
                hints = reml.Hints(factor @ factor.T, rival)
                estimate = estimate_partition(problem.on(data), grouping, hints)[1]
                known[z] = (data.log_weight_sum - estimate.deviance) / 2
            return known[z]

        return loglik


class Held(Reweighting):
    """Summaries without their rows, in which the weights and any ρ are fixed."""

    def recorded(self, fit: Fit) -> Fit:
        errors, outliers = self._reduction.serial, self._reduction.outliers
        held = {"the errors' correlation": errors, "the rule for wild rows": outliers}
        kept = [name for name, value in held.items() if value]
        text = f"Held as first estimated, since the rows are gone: {' and '.join(kept)}."
        notes = (*fit.notes, Note(text)) if kept else fit.notes
        return super().recorded(replace(fit, serial=errors, notes=notes))


def fit_reweighted(problem: Problem, reduction: Reduction, find: Find) -> Fit:
    kind = Reweighting if problem.options.correlation is None else Autoregressive
    weights = (kind if reduction.rows.readable else Held)(problem, reduction)
    fit = fit_problem(problem, weights.reduction(), find)
    for turn in range(1, _MOST_ROUNDS + 1):
        if not (change := weights.learn(fit)):
            break
        is_last = change < _SLIGHT or turn == _MOST_ROUNDS
        labels, find = fit.labels, partial(_carried_over, fit) if is_last else find
        fit = fit_problem(problem, weights.reduction(), find)
        if is_last or np.array_equal(labels, fit.labels):
            break
    return weights.recorded(fit)


def _carried_over(fit: Fit, problem: Problem) -> Grouping:
    """The fit's partition, for the same rows under nearly the same weights."""
    grouping, estimate = replace(fit.grouping, prior=None), fit.estimate
    if fit.method.maximises_likelihood:
        return replace(grouping, start=(estimate.model, estimate.params(problem.data, fit.prior)))
    if grouping.mixture is None:
        return grouping
    gamma = problem.evidence.gamma_at(fit.mixture_beta)
    return replace(grouping, mixture=replace(grouping.mixture, gamma=gamma))
