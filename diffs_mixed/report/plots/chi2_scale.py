"""Pairs of domains on one χ² scale, so that one threshold and one curve serve them all."""

import numpy as np
from scipy.special import chdtrc, chdtri

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.differences import squared_differences
from diffs_mixed.fitting.fit import Fit

DELTA_LABEL = "Squared standardized difference ‖δ‖²"


def threshold(fit: Fit) -> float:
    return float(chdtri(fit.own.q, fit.problem.options.nu))


def comparable_differences(fit: Fit, first: Array, second: Array) -> tuple[Array, Array]:
    """‖δ‖² as the χ²_q value of the same p-value, NaN where there is none; and the pairs' df."""
    values, df = squared_differences(fit.own, first, second)
    fewer = (df > 0) & (df < fit.own.q)
    tails = chdtrc(df[fewer], values[fewer]).clip(1e-300)
    # Where the tail underflows, the value itself is the closer bound.
    values[fewer] = np.maximum(chdtri(fit.own.q, tails), values[fewer])
    return np.where(df > 0, values, np.nan), df


def approximation_note(fit: Fit) -> str:
    if fit.generalized is None:
        return ""
    return "For this family χ² is approximate, and rough where a domain's rows say little."


def rescaling_note(df: Array, q: int) -> str:
    if not ((df > 0) & (df < q)).any():
        return ""
    return f"Pairs with fewer than {q} df are drawn at the χ²({q}) value of the same p-value."
