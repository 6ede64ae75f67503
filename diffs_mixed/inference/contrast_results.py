"""The t and Wald tests, from statsmodels' arguments to its `ContrastResults`."""

from typing import Any

import numpy as np
from scipy import stats
from statsmodels.stats.contrast import ContrastResults

from diffs_mixed.base.arguments import whole_number
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputError
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.inference.hypotheses import read_hypothesis


def t_test(coefficients: Coefficients, hypothesis: Any, cov_p: Any, use_t: bool) -> ContrastResults:
    matrix, values = read_hypothesis(hypothesis, coefficients.names.tolist())
    cov_p = _square("cov_p", cov_p, matrix.shape[1])
    effect, sd = coefficients.contrast(matrix), coefficients.contrast_sd(matrix, cov_p)
    t = (effect - values) / sd
    if not use_t:
        return ContrastResults(
            effect=effect, statistic=t, sd=sd, df_denom=np.inf, distribution="norm"
        )
    df = coefficients.contrast_df(matrix) if cov_p is None else np.array([coefficients.df_resid])
    return ContrastResults(effect=effect, t=t, sd=sd, df_denom=df if len(df) > 1 else df.item())


def wald_test(
    coefficients: Coefficients,
    hypothesis: Any,
    cov_p: Any,
    invcov: Any,
    use_f: bool,
    df_constraints: int | None,
    scalar: bool,
) -> ContrastResults:
    matrix, values = read_hypothesis(hypothesis, coefficients.names.tolist())
    invcov = _square("invcov", invcov, len(matrix))
    cov_p = _square("cov_p", cov_p, matrix.shape[1]) if invcov is None else None
    test = coefficients.wald_test(matrix, values, cov_p, invcov, use_f)
    rank, df = test.rank, test.df
    if df_constraints is not None:
        rank = whole_number("df_constraints", df_constraints, least=1)
    statistic = test.statistic if scalar else np.full((1, 1), test.statistic)
    if not use_f:
        return ContrastResults(
            statistic=statistic, df_denom=rank, distribution="chi2", dist_args=(rank,)
        )
    result = ContrastResults(F=test.f_factor * statistic / rank, df_denom=df, df_num=rank)
    if np.isinf(df):  # where scipy's F distribution gives NaN
        result.pvalue = np.squeeze(stats.chi2.sf(statistic, rank))
    return result


def _square(name: str, given: Any, size: int) -> Array | None:
    if given is None:
        return None
    matrix = np.asarray(given)
    if matrix.shape != (size, size) or matrix.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a {size} × {size} matrix of numbers.")
    return matrix
