"""robust="auto": set rows aside only where a gap parts them from the tail of the errors."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtri, ndtri

from diffs_mixed.base.options import WILD_CUTOFF as CUTOFF
from diffs_mixed.base.text import counted, listed
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.engine.residuals import residual_variance_ratios
from diffs_mixed.exceptions import OutlierWarning
from diffs_mixed.fitting.fit import Choice
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reduction
from diffs_mixed.reduce import screening
from diffs_mixed.reduce.lagged_slips import has_wide_lag
from diffs_mixed.reduce.robust import MOST_WILD_SHARE, sizes_and_weights
from diffs_mixed.reduce.screening import TAIL, Judgement

_LEVEL = 0.003  # of each test; tails that are lighter than a power law stay far below it
_LEAST_GAP = 2.0  # as a ratio of errors
_MOST_TIED = 0.3  # of the rows at one response; beyond, the rare values are events and not slips
_FEW_TIED = 3
_GLANCE_ROWS = 2**14
_SHORT = 30  # rows of a domain whose sum of squares a wild one would dominate
_CLEAN = Choice("robust", False, "no row lies beyond a gap in the errors")


def decide(plan: Plan) -> Plan:
    plain, choice = plan.reduction, _CLEAN
    if has_wide_lag(plain.rows) or (has_noisy_domain(plain) and not _is_tame_at_a_glance(plain)):
        choice = _choice(plan.reductions.judgement, plain.rows.nobs, plain.rows.nobs)
    return plan.choosing(*choice)


def choice_for_new_rows(judged: Judgement, n_new: int, old: Reduction) -> Choice:
    """Beside the `old` rows, of which none was wild."""
    # A few rows show no tail, so a normal one stands in for the old, as wide as any domain.
    n_old, ratios = old.rows.nobs, residual_variance_ratios(old.data, old.residual_sums)[0]
    tail = -ndtri((np.arange(min(TAIL, n_old)) + 0.5) / (2 * n_old))
    tail *= np.sqrt(ratios.max()) if has_noisy_domain(old) else 1
    choice = _choice(judged, n_new, n_old + n_new, tail)
    far = judged.far.index[judged.far["size"] > _LEAST_GAP * tail.max(initial=CUTOFF)]
    if len(far) and choice is _CLEAN:
        warn(
            f"The errors of {counted(len(far), 'new row')} far exceed the fit's: {listed(far)}. "
            "They were kept, since they may be a long tail. Check them, and leave out any slips.",
            OutlierWarning,
        )
    return choice


def _choice(judged: Judgement | None, n_judged: int, nobs: int, tail: Any = ()) -> Choice:
    if judged is None or judged.commonest.max() > max(_MOST_TIED * n_judged, _FEW_TIED):
        return Choice("robust", False, "too many responses are alike to judge the others")
    sizes = -np.sort(-np.r_[judged.sizes, tail])
    most, kept = int(MOST_WILD_SHARE / 2 * nobs), max(tail, default=0.0)  # `tail` is of kept rows
    if (cutoff := gap_in_tail(sizes, most, kept)) is None:
        return _CLEAN
    wild = sizes[sizes > cutoff]
    n_echoes = int((judged.far["size"] > cutoff).sum()) - len(wild)
    echoes = f", and a lag carries that into {n_echoes:,} more" * (n_echoes > 0)
    reason = (
        f"a gap parts {counted(len(wild), 'row')}, off by {wild[-1]:,.0f} standard deviations or "
        f"more, from the other errors{echoes}; see results.outliers"
    )
    return Choice("robust", True if cutoff == CUTOFF else cutoff, reason)


def _is_tame_at_a_glance(plain: Reduction) -> bool:
    """Whether in large data neither a sample nor the worst domains have a row that is far off.

    Unequal noise is common, and judging all rows would cost more than the fit.
    """
    rows, basis, data, counts = plain.rows, plain.basis, plain.data, plain.data.row_counts
    if rows.nobs < 4 * _GLANCE_ROWS:
        return False
    worst = plain.residual_sums
    if counts.max() > _SHORT:
        worst = screening.largest_residuals(rows, basis, data)
    order = np.argsort(-worst)
    noisiest = order[np.cumsum(counts[order]) - counts[order] < _GLANCE_ROWS]
    if counts[noisiest].sum() > screening.SAMPLE_ROWS:
        return False
    shares = screening.sample_shares(data, _GLANCE_ROWS)
    sampled = np.setdiff1d(np.flatnonzero(shares), noisiest)
    shares[noisiest], both = 1, np.r_[sampled, noisiest]
    gathered = rows.gather(pd.Series(shares[both], rows.domains[both]))
    typical = gathered[:, gathered[0] < len(sampled)]
    if not typical.size or (screen := screening.learn_from(typical, basis, data)) is None:
        return False
    sizes = -np.sort(-sizes_and_weights(screening.in_order(gathered, basis), screen)[0])
    return sizes[0] < 2 * CUTOFF and gap_in_tail(sizes, len(sizes)) is None


def has_noisy_domain(reduction: Reduction) -> bool:
    """A wild row shows in its domain's residuals, so clean data need no pass over the rows."""
    ratios, df = residual_variance_ratios(reduction.data, reduction.residual_sums)
    limits = np.zeros(df.max() + 1)
    distinct = np.flatnonzero(np.bincount(df))
    limits[distinct] = chdtri(distinct, _LEVEL / len(df)) / distinct
    return bool((ratios > limits[df]).any())


def gap_in_tail(sizes: Array, most: int, least: float = 0.0) -> float | None:
    """The lowest cutoff from `least` in a gap, with at most `most` rows, or one, beyond it.

    `sizes` (n,) are the largest errors in standard deviations, in falling order.
    """
    cutoffs, most = [], max(most, 1)
    for n_wild in np.flatnonzero(sizes[:-1] > np.maximum(_LEAST_GAP * sizes[1:], CUTOFF)) + 1:
        tail = np.log(sizes[n_wild : n_wild + TAIL].clip(1e-12))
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
    return min((cutoff for cutoff in cutoffs if cutoff >= least), default=None)
