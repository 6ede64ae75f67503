"""other_groups=None: a column of groups=[a, b] is a level if its domains clearly go together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.levels import OtherGroups
from diffs_mixed.engine.accuracy import logliks
from diffs_mixed.fitting.glmm.problem import Glmm
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.reduce.domain_columns import intercept_at, intercept_rows, local_rows

_LEVEL = 0.01
_STEP = 1e-4  # in working units
_MOST_SLOPES = 2
_LEAST_GROUPS = 6  # fewer are kinds, such as the sexes, and no sample from a population


def decide(plan: Plan, may_cluster: bool) -> Plan:
    if plan.options.family == "gaussian":
        return _as_effects(plan)
    return _as_clusters(plan) if may_cluster and plan.spec.levels.tries_clusters else plan


def _as_effects(plan: Plan) -> Plan:
    levels, domains = plan.spec.levels, plan.reduction.rows.domains
    if intercept_at(plan.spec.layout) is None:
        return plan
    own, groups = _own_residuals(plan), []
    for name in levels.tried:
        alike = [term for term in own if _go_together(own[term], domains.get_level_values(name))]
        if alike:
            slopes = [term for term in alike if term != plan.spec.layout.constant]
            groups.append(OtherGroups(name, tuple(slopes[:_MOST_SLOPES])))
    if not groups:
        return plan.choosing("other_groups", [], _reason(levels.tried, "not clearly"))
    terms = {level.column: " + ".join(level.terms) or "1" for level in groups}
    value = terms if any(level.terms for level in groups) else [*terms]
    plan = plan.choosing("other_groups", value, _reason([*terms], "clearly"))
    return replace(plan, spec=replace(plan.spec, levels=replace(levels, groups=tuple(groups))))


def _as_clusters(plan: Plan) -> Plan:
    """For another family than the Gaussian, which cannot give such a column effects of its own."""
    levels, glmm = plan.spec.levels, plan.glmm
    domains, scores = plan.reductions.source.domains, _local_scores(glmm)
    alike = [
        name
        for name in levels.tried
        if any(_go_together(each, domains.get_level_values(name)) for each in scores)
    ][:2]  # as many as a sandwich takes
    reason = _reason(alike, "clearly") if alike else _reason(levels.tried, "not clearly")
    spec = replace(plan.spec, levels=replace(levels, clusters=tuple(alike)))

    def clustered(each: Plan) -> Plan:
        """With the families to which the fit may return."""
        each = each.choosing("clusters", alike, reason)
        return replace(each, spec=spec, simpler=tuple(map(clustered, each.simpler)))

    return clustered(plan)


def _reason(columns: Sequence[Any], how: str) -> str:
    return f"the domains of one {listed(columns)} are {how} alike"


def _local_scores(glmm: Glmm) -> Array:
    """(u, M) how each domain pulls at each local coefficient of the fit of one subgroup."""
    domains, params = glmm.responses, glmm.pooled.parameters
    rows, u = domains.rows, len(glmm.basis.layout.local)
    moved = (replace(rows, offset=rows.offset + _STEP * column) for column in rows.design[:u])
    ahead = np.reshape([logliks(replace(domains, rows=each), params) for each in moved], (u, -1))
    return (ahead - logliks(domains, params)) / _STEP


def _own_residuals(plan: Plan) -> dict[Any, Array]:
    """(M,) each domain's level about the pooled fit, and its slope in each random column that is
    a term by itself. NaN where that does not vary."""
    basis, data, layout = plan.reduction.basis, plan.reduction.data, plan.spec.layout
    ones, residuals = intercept_rows(basis, data), data.rows[:, -1]
    own = {layout.constant: la.dot(ones, residuals) / la.dot(ones, ones)}
    for name in (name for name in layout.random if name not in own and "[" not in name):
        column = local_rows(basis, data, layout.local.index(name))
        within = column - ones * la.dot(ones, column) / la.dot(ones, ones)
        squares = la.dot(within, within)
        varies = squares > 1e-12 * la.dot(column, column)
        own[name] = la.dot(within, residuals) / np.where(varies, squares, np.nan)
    return own


def _go_together(means: Array, labels: pd.Index) -> bool:
    """By an analysis of variance of the domains' `means`."""
    means, labels = means[~np.isnan(means)], labels[~np.isnan(means)]
    codes = pd.factorize(labels)[0]
    sizes, spare = np.bincount(codes), len(codes) - codes.max(initial=0) - 1
    if len(sizes) < _LEAST_GROUPS or spare < _LEAST_GROUPS:
        return False
    fitted = (np.bincount(codes, means) / sizes)[codes]
    between, within = np.var(fitted) / (len(sizes) - 1), np.var(means - fitted) / spare
    return bool(within and fdtrc(len(sizes) - 1, spare, between / within) < _LEVEL)
