"""The bias that gaps in time give a lagged response beside a random intercept.

A lag holds its domain's level, which raises its GLS score, and the earlier errors, which lower it.
Given the first row the two cancel, unless some of those errors belong to missing rows. The score
then has the mean θh, where θ is the weight of one row in the domain's predicted level, and h is the
sum of the domain's lags' responses to a unit shock at each missing time. One Newton step takes that
mean out. No row is lost, as all after the first gap would be if each run had to start afresh.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.levels import Levels, coefficient_root
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.lagged_response import lag_coefficients, stable_polynomial
from diffs_mixed.reduce.domain_columns import intercept_rows
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import Rows

_HORIZON = 100  # steps of time over which a shock is followed
_FADED = 1e-3  # of a shock
_OFF_GRID = 0.05  # of a step


def missed_shocks(fit: Fit, rows: Rows, before: pd.Series | None = None) -> Array | None:
    """(d, M) h for each column, at the fit's coefficients; None if there are no gaps.

    `before` has the last time of any domain that the `rows` continue.
    """
    lags = rows.response_lags
    if not lags.plain or len(lags.plain) < len(lags.columns):
        return None
    positions, distances = [*lags.plain], np.array([*lags.plain.values()])
    step = distances.min()
    orders = (distances / step).round().astype(int)
    if orders.max() >= _HORIZON or np.abs(distances / step - orders).max() > _OFF_GRID:
        return None
    if before is None and fit.outliers is None and rows.spans is not None:
        lengths = ((rows.spans[1] - rows.spans[0]) / step).round() + 1
        if (lengths <= fit.problem.data.row_counts).all():  # which saves a pass
            return None
    which, _, values = lag_coefficients(fit, positions)
    polynomial = stable_polynomial(orders, values[which[fit.labels]].mean(axis=0))
    shocks = np.eye(_HORIZON)[orders]
    responses = lfilter([1], polynomial, shocks)
    responses = responses[:, : np.flatnonzero(np.abs(responses).max(axis=0) > _FADED)[-1] + 1]
    parts = rows.ask_by_domain(partial(_missed, responses, step, before))
    missed = np.zeros((len(rows.layout.columns), len(rows.domains)))
    missed[positions] = pd.concat(parts).reindex(rows.domains).to_numpy().T
    return missed if missed.any() else None


def _missed(
    responses: Array, step: float, before: pd.Series | None, rows: MemoryRows
) -> list[pd.DataFrame]:
    """By domain, from each of L lags' `responses` (L, n) to a shock 0 to n − 1 steps earlier."""
    codes, times = rows.sound_times()
    starts, reach = np.full(len(rows.domains), np.inf), responses.shape[1]
    np.minimum.at(starts, codes, times)
    if before is not None:
        starts = np.fmin(starts, before.copy(deep=True).reindex(rows.domains).to_numpy() + step)
    ages = ((times - starts[codes]) / step).round().astype(np.int64)
    is_later = np.r_[False, codes[1:] == codes[:-1]]
    # Each gap, as the ages from `low` to `high`, reaches its next row and those after it.
    low, high = np.where(is_later, np.roll(ages, 1) + 1, 0), ages - 1
    gaps, sums = np.flatnonzero(low <= high), np.zeros((len(responses), len(rows.domains)))
    totals, at = np.c_[np.zeros(len(responses)), responses.cumsum(axis=1)], gaps
    while len(gaps):
        far, near = (np.minimum(ages[at] - age, reach) for age in (low[gaps] - 1, high[gaps]))
        sums += la.sum_by_label(totals[:, far] - totals[:, near], codes[at], len(rows.domains))
        goes_on = (near < reach) & np.append(is_later, False)[at + 1]
        gaps, at = gaps[goes_on], at[goes_on] + 1
    # Rows that come more often than the lag are several series, whose gaps this cannot tell.
    sums[:, codes[is_later & (low > ages)]] = 0
    return [pd.DataFrame(sums.T, rows.domains)]


def without_gap_bias(fit: Fit, missed: Array | None) -> Fit:
    """After `with_estimated_variances`, since the step must allow for those moving too."""
    if missed is None or fit.lag_effects is None or fit.serial is not None:
        return fit
    data, estimate, positions = fit.problem.data, fit.estimate, np.flatnonzero(missed.any(axis=1))
    ones = intercept_rows(fit.problem.basis, data)
    information = Levels.of(data, estimate, ones).information
    shrunk = 1 - information * estimate.variances.scale_of(fit.labels) / la.dot(ones, ones)
    which, contrasts, _ = lag_coefficients(fit, positions.tolist())
    means = missed[positions] * shrunk / data.row_counts
    scores = np.bincount(which[fit.labels].T.ravel(), means.ravel(), len(contrasts))
    root = np.c_[coefficient_root(estimate), fit.lag_effects.root]
    moved, solution = -root @ (scores @ contrasts @ root), estimate.solution
    alpha = solution.alpha + moved[data.p :].reshape(solution.alpha.shape)
    solution = replace(solution, alpha=alpha, beta=solution.beta + moved[: data.p])
    effects = replace(fit.lag_effects, correction=moved)
    return replace(fit, estimate=replace(estimate, solution=solution), lag_effects=effects)
