"""other_groups=None: a column of groups=[a, b] is a level if its domains clearly go together."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.levels import OtherGroups
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.reduce.domain_columns import intercept_at, intercept_rows

_LEVEL = 0.01
_LEAST_GROUPS = 6  # fewer are kinds, such as the sexes, and no sample from a population


def decide(plan: Plan) -> Plan:
    levels, reduction = plan.spec.levels, plan.reduction
    if intercept_at(plan.spec.layout) is None:
        return plan
    ones, domains = intercept_rows(reduction.basis, reduction.data), reduction.rows.domains
    means = la.dot(ones, reduction.data.rows[:, -1]) / la.dot(ones, ones)
    taken = [name for name in levels.tried if _go_together(means, domains.get_level_values(name))]
    if not taken:
        reason = f"the domains of one {listed(levels.tried)} are not clearly alike"
        return plan.choosing("other_groups", [], reason)
    plan = plan.choosing(
        "other_groups", taken, f"the domains of one {listed(taken)} are clearly alike"
    )
    return replace(
        plan, spec=replace(plan.spec, levels=replace(levels, groups=(*map(OtherGroups, taken),)))
    )


def _go_together(means: Array, labels: pd.Index) -> bool:
    """By an analysis of variance of the domains' mean residuals about the pooled fit."""
    codes = pd.factorize(labels)[0]
    sizes, spare = np.bincount(codes), len(codes) - codes.max() - 1
    if len(sizes) < _LEAST_GROUPS or spare < _LEAST_GROUPS:
        return False
    fitted = (np.bincount(codes, means) / sizes)[codes]
    between, within = np.var(fitted) / (len(sizes) - 1), np.var(means - fitted) / spare
    return bool(within and fdtrc(len(sizes) - 1, spare, between / within) < _LEVEL)
