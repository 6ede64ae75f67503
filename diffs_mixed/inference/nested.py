"""The likelihood-ratio test of two nested fits."""

import numpy as np
from scipy import stats

from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fit import Fit
from diffs_mixed.lmm.reduced import as_summaries


def likelihood_ratio(
    fits: tuple[Fit, Fit], specs: tuple[Encoding, Encoding]
) -> tuple[float, float, int]:
    """Of the full fit and the restricted one: the statistic, its p-value and its df."""
    full, restricted = fits
    if reason := _obstacle(full, restricted, *specs):
        raise OptionError(f"compare_lr_test cannot compare these fits: {reason}")
    statistic, df = 2 * (full.llf - restricted.llf), int(full.n_params - restricted.n_params)
    return statistic, float(stats.chi2.sf(statistic, df)), df


def _obstacle(full: Fit, restricted: Fit, first: Encoding, second: Encoding) -> str | None:
    a, b = first.layout, second.layout
    if (a.response, first.offsets) != (b.response, second.offsets) or not _same_rows(
        full, restricted
    ):
        return "their rows, responses or weights differ. Drop the incomplete rows before both."
    if any(
        f.error_model.estimates_weights or (f.outliers and len(f.outliers.index))
        for f in (full, restricted)
    ):
        return "weights that come from the residuals leave no likelihood to compare. Use wald_test."
    if full.method.maximises_likelihood != restricted.method.maximises_likelihood:
        return "only one has the mixture's likelihood. Fit both with method='mixture'."
    given = full.grouping.names is not None
    if len(full.sizes) != len(restricted.sizes) and not given:
        return "the χ² law does not hold between counts. Use compare_counts(n_boot=199)."
    pairs = np.unique(np.c_[full.labels, restricted.labels], axis=0)
    if len(pairs) != len(full.sizes) and not full.method.maximises_likelihood:
        return "their partitions differ. Refit the restricted model with subgroups=full.subgroups."
    fixed = [
        ({*x.heterogeneous}, {*x.heterogeneous, *x.common}, len(f.sizes))
        for x, f in ((a, full), (b, restricted))
    ]
    if full.estimate.reml != restricted.estimate.reml or (
        full.estimate.reml and fixed[0] != fixed[1]
    ):
        return "REML compares only the variances of one set of terms. Fit both with reml=False."
    nested = (
        (fixed[1][0] <= fixed[0][0] or len(restricted.sizes) == 1)
        and fixed[1][1] <= fixed[0][1]
        and {*b.random} <= {*a.random}
        and {*b.membership} <= {*a.membership}
        and a.absorbs_intercepts == b.absorbs_intercepts
        and (full.serial is not None or restricted.serial is None)
    )
    if not nested or full.n_params <= restricted.n_params or full.llf < restricted.llf - 1e-3:
        return "the argument must be a special case of this fit, with fewer parameters."
    return None


def _same_rows(first: Fit, second: Fit) -> bool:
    a, b = first.problem, second.problem
    if not (a.domains.equals(b.domains) and np.array_equal(a.data.row_counts, b.data.row_counts)):
        return False
    if first.serial or second.serial or a.data.absorbed is not None or b.data.absorbed is not None:
        return True
    return bool(np.isclose(_response_squares(first), _response_squares(second), rtol=1e-8, atol=0))


def _response_squares(fit: Fit) -> float:
    summaries = as_summaries(fit.error_model.unweigh(fit.problem.data), fit.problem.domains)
    top, y = summaries.local.sum(axis=-1), np.linalg.inv(fit.problem.basis.transform)[:, -1]
    return float(y @ np.block([[top], [top[:, len(top) :].T, summaries.rest_total]]) @ y)
