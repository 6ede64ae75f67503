"""Equal-tailed intervals of a mixture of normal laws.

The mean plus or minus two standard errors would not do: for a domain that may be in either of two
distant subgroups it covers far more than it claims.
"""

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from diffs_mixed.base.typing import Array
from diffs_mixed.prediction.uncertainty import ErrorLaw

_MOST_STEPS = 100
_TOLERANCE = 1e-10  # of the tail's probability
_SMALLEST_VARIANCE = 1e-100
_RECIPROCAL_DFS = np.linspace(0, 1, 257) ** 2


def interval(law: ErrorLaw, alpha: float, dfs: tuple[Array | None, Array]) -> Array:
    """(2, n) the ends of the interval of level 1 − `alpha`, relative to the prediction.

    `dfs` are those of `variance_dfs`.
    """
    finite = np.isfinite(law.variances[0])  # a weight of zero or NaN makes it otherwise
    variances = np.where(finite, law.variances, 1.0).clip(_SMALLEST_VARIANCE)
    between_df, within_df = dfs
    reciprocal_df = 1 / _of_components(within_df, law)
    if between_df is not None:  # Satterthwaite's rule
        share = (law.between / (law.weights * variances).sum(axis=0)).clip(0, 1)
        reciprocal_df = (
            share**2 / _of_components(between_df, law) + (1 - share) ** 2 * reciprocal_df
        )
    deviations = np.sqrt(variances) * _t_over_normal(alpha / 2, reciprocal_df)
    lower = _quantile(law.weights, law.offsets, deviations, alpha / 2)
    upper = -_quantile(law.weights, -law.offsets, deviations, alpha / 2)
    return np.where(finite, [lower, upper], [-law.variances[0], law.variances[0]])


def _of_components(dfs: Array, law: ErrorLaw) -> Array:
    """(J, n or 1) from (K,); one number if they are alike, or if the law pools the subgroups."""
    return np.max(dfs) if law.subgroups is None or np.ptp(1 / dfs) == 0 else dfs[law.subgroups]


def _t_over_normal(tail: float, reciprocal_df: Array) -> Array:
    """The ratio of the two quantiles, interpolated since t's are slow to compute by the million."""
    logs = np.r_[0.0, np.log(stdtrit(1 / _RECIPROCAL_DFS[1:], tail) / ndtri(tail))]
    return np.exp(np.interp(reciprocal_df, _RECIPROCAL_DFS, logs))


def _quantile(weights: Array, means: Array, deviations: Array, tail: float) -> Array:
    """Newton's method, kept by bisection between the components' own quantiles."""
    each = means + ndtri(tail) * deviations
    if len(each) == 1:
        return each[0]
    low, high = each.min(axis=0), each.max(axis=0)
    open_rows = np.arange(len(low))
    result = each[weights.argmax(axis=0), open_rows]
    for _ in range(_MOST_STEPS):
        x, w, sd = result[open_rows], weights[:, open_rows], deviations[:, open_rows]
        z = (x - means[:, open_rows]) / sd
        excess = (w * ndtr(z)).sum(axis=0) - tail
        density = (w * np.exp(-np.minimum(z**2 / 2, 200)) / sd).sum(axis=0) / np.sqrt(2 * np.pi)
        low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
        step = x - excess / density
        step = np.where((low < step) & (step < high), step, (low + high) / 2)
        going = np.abs(excess) > _TOLERANCE * tail
        if not going.any():
            break
        open_rows, low, high = open_rows[going], low[going], high[going]
        result[open_rows] = step[going]
    return result
