"""family="auto": another family than the Gaussian, only where the Gaussian would mislead."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from diffs_mixed.base.typing import Array
from diffs_mixed.design.response import ResponseProfile
from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum
from diffs_mixed.engine.responses import Responses
from diffs_mixed.fitting.auto import robust
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.problem import MOST_RANDOM_COLUMNS
from diffs_mixed.fitting.glmm.response import (
    gaussian_only,
    has_fixed_intercept,
    piled_ends,
    value_counts,
)
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.search.challenge import criterion
from diffs_mixed.search.tuning import TUNING

_FEW_VALUES = 11  # as on a scale from 0 to 10
_STUCK_SHARE = 0.04  # of the domains, with at least half of their rows at one end
_LOWEST_COUNT = 3  # whole numbers that stay above are measurements, or as good as Gaussian
_VARIANCE_RATIO = 2.0  # between the domains of the highest and the lowest third of means
_LEVEL = 0.001
_COUNTS = ("poisson", "negative-binomial", "zero-inflated-poisson")  # from the simplest


def decide(plan: Plan, by_evidence: bool) -> Plan:
    """Without `by_evidence`, only what the call or the response's type leaves no doubt of."""
    spec, options, profile = plan.spec, plan.options, plan.reductions.source.response
    labels = spec.response_labels
    if spec.trials is not None:
        return plan.choosing("family", "binomial", "the response counts successes among trials")
    if labels is not None:
        name = "ordinal" if len(labels) > 2 else "binomial"
        return plan.choosing("family", name, f"the response has {len(labels)} labels in order")
    if options.limits is not None:
        return plan.choosing("family", "censored", "limits were given")
    is_binary = profile is not None and profile.is_binary
    if options.link in ("logit", "probit"):
        return plan.choosing("family", "binomial" if is_binary else "ordinal", "the link was given")
    if options.link == "log" or (spec.has_exposure and not is_binary):
        return _best_count(plan, "a log link or an exposure was given")
    if profile is None or options.link or not (is_binary or by_evidence):
        return replace(plan, options=replace(options, family="gaussian"))
    reason = "the response has many values, and piles up at no end"
    if is_binary or profile.piles or _may_be_counts(profile):
        if what := gaussian_only(spec, options):
            reason = f"{what} asks for a linear model"
        elif len(spec.layout.random) > MOST_RANDOM_COLUMNS:
            reason = f"other families are limited to {MOST_RANDOM_COLUMNS} random columns"
        elif is_binary:
            return plan.choosing("family", "binomial", "the response has two values")
        elif (other := _for_bounded(plan, profile)) is not None:
            return other
        else:
            reason = "few domains stay at an end of the range, and the spread is as a Gaussian's"
    return plan.choosing("family", "gaussian", reason)


def _may_be_counts(profile: ResponseProfile) -> bool:
    return profile.is_whole and 0 <= min(profile.ends) <= _LOWEST_COUNT


def _for_bounded(plan: Plan, profile: ResponseProfile) -> Plan | None:
    rows = plan.reductions.table.rows
    sizes, low, high = rows.sums(np.ones(len(rows.y))), min(profile.ends), max(profile.ends)
    shares = {end: np.mean(2 * rows.sums(1.0 * (rows.y == end)) >= sizes) for end in profile.piles}
    stuck = [end for end, share in shares.items() if share >= _STUCK_SHARE]
    reason = " and ".join(
        f"{shares[end]:.0%} of the domains mostly stay at {end:g}" for end in stuck
    )
    if _may_be_counts(profile) and high not in profile.piles:
        if stuck and low == 0:
            return _best_count(plan, f"the response is whole numbers, and {reason}")
        if not stuck and _variance_follows_mean(plan, rows.sums(rows.y) / sizes):
            return _best_count(plan, "the response is counts whose variance follows their mean")
    if not stuck:
        return None
    if (count := _few_values(plan, rows)) is not None:
        return plan.choosing("family", "ordinal", f"the response has {count} values, and {reason}")
    linear = replace(plan, options=replace(plan.options, family="gaussian"))
    if robust.decide(linear).options.robust:
        return plan.choosing("family", "gaussian", "only this family can set wild rows aside")
    return _censored(plan, reason)


def _few_values(plan: Plan, rows: Responses) -> int | None:
    count = len(value_counts(rows)[0])
    return count if count <= _FEW_VALUES and has_fixed_intercept(plan.spec) else None


def _censored(plan: Plan, reason: str) -> Plan:
    limits = piled_ends(plan.reductions.table.rows)
    plan = plan.choosing("family", "censored", reason)
    return plan.choosing("limits", [*limits], "the values pile up there")


def _variance_follows_mean(plan: Plan, means: Array) -> bool:
    """By the residuals of the linear model. `means` (M,) are the domains' own."""
    linear = plan.reductions.get(False, robust=False)
    df, (low, high) = linear.data.residual_df, np.quantile(means, [1 / 3, 2 / 3])
    (quiet, few), (noisy, many) = (
        (linear.residual_sums[third].sum(), df[third].sum())
        for third in (means <= low, means >= high)
    )
    if not (few and many and quiet):
        return False
    ratio = noisy / many / (quiet / few)
    return bool(ratio > _VARIANCE_RATIO and fdtrc(many, few, ratio) < _LEVEL)


def _best_count(plan: Plan, reason: str) -> Plan:
    """Among the families for counts, and one for a scale with a floor, by the criterion of one
    subgroup. For whole numbers a censored density stands for a probability."""
    rows, spec = plan.reductions.table.rows, plan.spec
    rivals = {name: plan.choosing("family", name, reason) for name in _COUNTS}
    if not (spec.offsets or plan.options.link) and piled_ends(rows)[0] is not None:
        if _few_values(plan, rows):
            rivals["ordinal"] = plan.choosing("family", "ordinal", reason)
        else:
            rivals["censored"] = _censored(plan, reason)
    criteria = {}
    for name, rival in rivals.items():
        glmm = rival.glmm
        sample = glmm.sample.rows
        criteria[name] = criterion(glmm.pooled) - 2 * sample.frequency @ glmm.family.constants(
            sample.y
        )
    best = min(criteria.values())
    return next(rivals[name] for name in rivals if criteria[name] <= best + TUNING.margin)


def revise(plan: Plan, fit: Fit) -> tuple[Plan, Fit]:
    """Subgroups may explain what passed for overdispersion or for excess zeros."""
    own = fit.generalized
    if own is None or own.responses is None or len(fit.sizes) == 1:
        return plan, fit
    if plan.options.family not in _COUNTS[1:] or fit.grouping.criterion is None:
        return plan, fit
    reason = next(choice.reason for choice in plan.choices if choice.name == "family")
    plain = plan.choosing("family", "poisson", reason)
    responses = replace(own.responses, family=plain.glmm.family)
    labels = None if fit.grouping.names is None else fit.labels
    top = accurate_maximum(responses, replace(fit.params, shape=np.zeros(0)), ROUGH, labels)
    if criterion(top) > fit.grouping.criterion + TUNING.margin:
        return plan, fit
    return plain, plain.fit()
