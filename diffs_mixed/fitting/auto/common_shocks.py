"""common_shocks="auto": Pesaran's common correlated effects, where the time effects leave the
domains dependent. His CD test would always alarm after time effects, so the loadings are tested."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.levels.shocks import estimated_shocks
from diffs_mixed.fitting.levels.whole import Solved, WholeModel
from diffs_mixed.fitting.plan import Plan

_LEVEL = 0.001
_LEAST_RATIO = 2.0  # of F, which serial or uneven errors alone seldom reach
_TIMES_A_LOADING = 3
_LEAST_DOMAINS = 10  # whose means can stand for a shock


def decide(plan: Plan, solved: Solved) -> tuple[Plan, Solved]:
    """And the solution that goes with the choice."""
    whole = solved.whole
    try:
        rival = replace(whole, shocks=estimated_shocks(whole))
        with_shocks = rival.solved(solved, 0.1)
    except IdentificationError:
        reason = "the times or domains are too few to tell"
        return plan.choosing("common_shocks", False, reason), solved
    # At the same variances, so that only the loadings explain more.
    plain = Solved(whole, with_shocks.ratios).point.rss
    df, left = rival.n_absorbed - whole.n_absorbed, rival.nobs - len(whole.fit.coefficient_names)
    ratio = (plain / with_shocks.point.rss - 1) * left / df
    if _has_room(whole, rival.shocks) and ratio > _LEAST_RATIO and fdtrc(df, left, ratio) < _LEVEL:
        reason = f"the domains follow common movements unequally (F = {ratio:.1f})"
        return plan.choosing("common_shocks", True, reason), with_shocks
    reason = "the domains do not clearly follow common movements unequally"
    return plan.choosing("common_shocks", False, reason), solved


def _has_room(whole: WholeModel, shocks: Array) -> bool:
    counts = whole.table.counts
    least_times = _TIMES_A_LOADING * (len(shocks) + 1)
    return len(counts) >= _LEAST_DOMAINS and np.median(counts) >= least_times
