"""robust="auto": set rows aside only where a gap parts them from the tail of the errors."""

import numpy as np
from scipy.special import bdtrc, chdtri

from diffs_mixed.base.options import WILD_CUTOFF as CUTOFF
from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.residuals import residual_variance_ratios
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.reduce.robust import MOST_WILD_SHARE

_LEVEL = 1e-4  # of each test
_TAIL = 50  # rows below a gap, from which the tail is extrapolated
_LEAST_GAP = 2.0  # as a ratio of errors
_MOST_TIED = 0.3  # of the rows at one response; beyond, the rare values are events and not slips


def decide(plan: Plan) -> Plan:
    plain, clean = plan.reduction, "no row lies beyond a gap in the errors"
    if not _has_noisy_domain(*residual_variance_ratios(plain.data, plain.residual_sums)):
        return plan.choosing("robust", False, clean)
    judged = plan.reductions.judgement
    if judged is None or judged.tied_share > _MOST_TIED:
        return plan.choosing("robust", False, "too many responses are alike to judge the others")
    sizes = judged.largest(_TAIL)
    if (cutoff := gap_in_tail(sizes, int(MOST_WILD_SHARE / 2 * plain.rows.nobs))) is None:
        return plan.choosing("robust", False, clean)
    wild = sizes[sizes > cutoff]
    reason = (
        f"a gap parts {counted(len(wild), 'row')}, off by {wild[-1]:,.0f} standard deviations or "
        "more, from the other errors; see results.outliers"
    )
    return plan.choosing("robust", True if cutoff == CUTOFF else cutoff, reason)


def _has_noisy_domain(ratios: Array, df: Array) -> bool:
    """A wild row shows in its domain's residuals, so clean data need no pass over the rows."""
    distinct, which = np.unique(df, return_inverse=True)
    return bool((ratios * df > chdtri(distinct, 10 * _LEVEL / max(len(df), 1))[which]).any())


def gap_in_tail(sizes: Array, most: int) -> float | None:
    """The lowest cutoff in a gap, beyond which lie at most `most` rows but perhaps one.

    `sizes` (n,) are the largest errors in standard deviations, in falling order.
    """
    cutoffs, most = [], max(most, 1)
    for n_wild in np.flatnonzero(sizes[:-1] > np.maximum(_LEAST_GAP * sizes[1:], CUTOFF)) + 1:
        tail = np.log(sizes[n_wild : n_wild + _TAIL].clip(1e-12))
        # Under a power law the logarithms' spacings, times their ranks, are exponential alike.
        ranks = np.arange(1, len(tail))  # as if the rows beyond the gap were not there
        gap, others = n_wild * (np.log(sizes[n_wild - 1]) - tail[0]), ranks @ -np.diff(tail)
        if n_wild <= most and (1 + gap / max(others, 1e-12)) ** -len(ranks) < _LEVEL:
            cutoffs.append(max(CUTOFF, float(np.ceil(sizes[n_wild]))))
    # Many wild rows leave a valley. Even Cauchy's tail has as many rows in an octave as beyond it.
    for cutoff in CUTOFF * 2.0 ** np.arange(8):
        n_far, beyond = (int(np.count_nonzero(sizes > c)) for c in (cutoff, 2 * cutoff))
        if beyond and n_far <= most and bdtrc(beyond - 1, n_far, 0.5) < _LEVEL:
            cutoffs.append(float(cutoff))
    return min(cutoffs, default=None)
