"""robust="auto": set rows aside only where a gap parts them from the tail of the errors."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtri, ndtri

from diffs_mixed.base.options import WILD_CUTOFF as CUTOFF
from diffs_mixed.base.text import counted, listed
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.terms import lag_distance, lagged_responses
from diffs_mixed.engine.residuals import residual_variance_ratios
from diffs_mixed.exceptions import OutlierWarning
from diffs_mixed.fitting.fit import Choice
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reduction
from diffs_mixed.reduce import screening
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
    if has_noisy_domain(plain) and not _is_tame_at_a_glance(plain):
        choice = _choice(plan.reductions.judgement, plain.rows.nobs, plain.rows.nobs)
    if remedies := _remedies_for_lags(plan, choice):
        caution = (
            f"Wild values are still in {listed([*lagged_responses(plan.spec)])}, and can bias "
            f"every coefficient. Before you fit again, set to NaN {' and '.join(remedies)}"
        )
        warn(f"{caution}.", OutlierWarning)
        choice = choice._replace(reason=f"{choice.reason}. {caution}")
    return plan.choosing(*choice)


def _remedies_for_lags(plan: Plan, choice: Choice) -> list[str]:
    """The wild responses that later rows read as a covariate, where no weight reaches them."""
    rows, lags, remedies = plan.reduction.rows, lagged_responses(plan.spec), list[str]()
    if not lags or rows.spans is None:
        return remedies
    if choice.value and (judged := plan.reductions.judgement) is not None:
        last = rows.spans[1, rows.domains.get_indexer(judged.domains)]
        if ((judged.far["size"] > max(CUTOFF, choice.value)) & (judged.far["time"] < last)).any():
            remedies.append("the responses of results.outliers")
    # A domain's first response is only ever a covariate, so its step to the next one must show it.
    first, is_wild = rows.earliest_rows(), np.zeros(len(rows.domains), bool)
    for at in (at[0] for term, at in lags.items() if lag_distance(plan.spec, term)):
        steps, before, after = (
            np.abs(each - np.median(each)) for each in (first[at] - first[-1], first[at], first[-1])
        )
        if (steps == 0).mean() < _MOST_TIED:
            sizes = steps / np.median(steps) * ndtri(0.75)
            cutoff = gap_in_tail(-np.sort(-sizes), int(MOST_WILD_SHARE * len(sizes)))
            is_wild |= (sizes > (cutoff or np.inf)) & (before > after)
    if is_wild.any():
        remedies.append(
            f"any slip in the first responses of domain {listed(rows.domains[is_wild])}"
        )
    return remedies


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
    reason = (
        f"a gap parts {counted(len(wild), 'row')}, off by {wild[-1]:,.0f} standard deviations or "
        "more, from the other errors; see results.outliers"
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
