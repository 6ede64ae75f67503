"""family="auto": another family than the Gaussian, only where the Gaussian would mislead."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from diffs_mixed.base.typing import Array
from diffs_mixed.design.response import ResponseProfile
from diffs_mixed.engine.responses import Responses
from diffs_mixed.fitting.auto import robust
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.fitter import has_single_rows
from diffs_mixed.fitting.glmm.problem import MOST_RANDOM_COLUMNS
from diffs_mixed.fitting.glmm.response import (
    gaussian_only,
    has_fixed_intercept,
    has_several_trials,
    piled_ends,
    require_suitable,
    value_counts,
)
from diffs_mixed.fitting.glmm.subgroups import criterion_near
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.reduce.table import domain_averages, read_table
from diffs_mixed.rows.source import Rows
from diffs_mixed.search.challenge import first_within_margin

_FEW_VALUES = 11  # as on a scale from 0 to 10
_STUCK_SHARE = 0.04  # of the domains, with at least half of their rows at one end
_LOWEST_COUNT = 3  # whole numbers that stay above are measurements, or as good as Gaussian
_VARIANCE_RATIO = 2.0  # between the domains of the highest and the lowest third of means
_MOST_TIED = 0.15  # of the amounts, at the least of them
_LEAST_BESIDE = 0.05  # of the zeros, in domains that have an amount
_LEVEL = 0.001
_SAMPLED_ROWS = 200_000
_COUNTED = "it suits these whole numbers best"
_TRIALS = "the response counts successes among trials"
_COUNTS = ("poisson", "negative-binomial", "zero-inflated-poisson")  # from the simplest


def decide(plan: Plan, by_evidence: bool) -> Plan:
    """Without `by_evidence`, only what the call or the response's type leaves no doubt of."""
    spec, options, profile = plan.spec, plan.options, plan.reductions.source.response
    labels = spec.response_labels
    if spec.trials is not None:
        return _for_trials(plan)
    if labels is not None:
        name = "ordinal" if len(labels) > 2 else "binomial"
        return plan.choosing("family", name, f"the response has {len(labels)} labels in order")
    if options.limits is not None:
        plan = plan.choosing("family", "censored", "limits were given")
        has_floor = profile is not None and options.limits[0] in profile.piles
        return _best(_in_order(*_scales(plan))) if by_evidence and has_floor else plan
    is_binary = profile is not None and profile.is_binary
    if options.link in ("logit", "probit"):
        return plan.choosing("family", "binomial" if is_binary else "ordinal", "the link was given")
    if (
        options.link == "log"
        and profile
        and not profile.is_whole
        and min(profile.ends) in profile.piles
        and not spec.offsets
    ):
        return _best(_in_order(*_for_amounts(plan, "the amounts pile up at their lowest")))
    if spec.has_exposure and profile and not profile.is_whole and min(profile.ends) == 0:
        return plan.choosing("family", "two-part", "the amounts have zeros and an exposure")
    if options.link == "log" or (spec.has_exposure and not is_binary):
        return _best_count(plan, f"{_COUNTED} under the link or exposure given")
    if profile is None or len(profile.ends) == 1 or options.link or not (is_binary or by_evidence):
        return replace(plan, options=replace(options, family="gaussian"))
    reason = "the response has many values, and piles up at no end"
    may_be_rates = bool(spec.offsets) and profile.is_whole and min(profile.ends) >= 0
    if is_binary or may_be_rates or profile.piles or _may_be_counts(profile):
        if what := gaussian_only(spec, options):
            reason = f"{what} asks for a linear model"
        elif len(spec.layout.random) > MOST_RANDOM_COLUMNS:
            reason = f"other families are limited to {MOST_RANDOM_COLUMNS} random columns"
        elif is_binary:
            return plan.choosing("family", "binomial", "the response has two values")
        elif may_be_rates and _offset_multiplies(plan.reductions.source):
            return _best_count(plan, f"{_COUNTED}, whose mean the offset multiplies")
        elif (other := _for_bounded(plan, profile)) is not None:
            return other
        else:
            reason = "few domains stay at an end of the range, and the spread is as a Gaussian's"
    return plan.choosing("family", "gaussian", reason)


def _for_trials(plan: Plan) -> Plan:
    binomial, wider = rivals = _in_order(
        plan.choosing("family", "binomial", _TRIALS),
        plan.choosing("family", "beta-binomial", f"{_TRIALS}, which vary more than a binomial's"),
    )
    require_suitable(binomial.spec, binomial.options)
    if not has_several_trials(plan.reductions.table.totals):
        return binomial
    # In a domain's only row, the random effects are the extra variance.
    return binomial if plan.spec.layout.random and has_single_rows(wider.glmm) else _best(rivals)


def _may_be_counts(profile: ResponseProfile) -> bool:
    return profile.is_whole and 0 <= min(profile.ends) <= _LOWEST_COUNT


def _offset_multiplies(source: Rows) -> bool:
    """The response's slope in the offset is 1 if that is additive, and its mean if a log."""
    step = -(-source.nobs // _SAMPLED_ROWS)
    rows = read_table(source if step == 1 else source.among(source.domains[::step])).rows
    columns, root = np.vstack([np.ones(len(rows.y)), rows.design]), np.sqrt(rows.frequency)
    terms, both = (columns * root).T, (np.array([rows.offset, rows.y]) * root).T
    offset, y = (both - terms @ np.linalg.lstsq(terms, both, rcond=None)[0]).T
    if (spread := offset @ offset) <= 1e-12 * both[:, 0] @ both[:, 0]:
        return False
    slope = offset @ y / spread
    error = np.linalg.norm(rows.sums(offset * (y - slope * offset) / rows.frequency)) / spread
    return bool(slope > max(np.average(rows.y, weights=rows.frequency) / 2, 1 + 3 * error))


def _for_bounded(plan: Plan, profile: ResponseProfile) -> Plan | None:
    """A response that stays Gaussian may have too many rows for a table, so that is read last."""
    low, high = min(profile.ends), max(profile.ends)
    means, *at_ends = domain_averages(plan.reductions.source, profile.piles)
    shares = {end: np.mean(at >= 0.5) for end, at in zip(profile.piles, at_ends, strict=True)}
    stuck = [end for end, share in shares.items() if share >= _STUCK_SHARE]
    places = " or ".join(f"{end:g}" for end in stuck)
    reason = f"{sum(shares[end] for end in stuck):.0%} of the domains mostly stay at {places}"
    if _may_be_counts(profile) and high not in profile.piles:
        if stuck and (low == 0 or _few_values(plan) is None):
            return _best_count(plan, f"{_COUNTED}, and {reason}")
        if not stuck and _variance_follows_mean(plan, means):
            return _best_count(plan, f"{_COUNTED}, whose variance follows their mean")
    if not stuck and not (low in profile.piles and _variance_follows_mean(plan, means)):
        return None
    if stuck and (count := _few_values(plan)) is not None:
        return plan.choosing("family", "ordinal", f"the response has {count} values, and {reason}")
    linear = replace(plan, options=replace(plan.options, family="gaussian"))
    if robust.decide(linear).options.robust:
        return plan.choosing("family", "gaussian", "only this family can set wild rows aside")
    reason = (
        reason if stuck else f"{profile.ends[low] / profile.nobs:.0%} of the rows are at {low:g}"
    )
    best = _best(_in_order(*_for_amounts(plan, reason)))
    return best if stuck or best.simpler else None


def _few_values(plan: Plan) -> int | None:
    count = len(value_counts(plan.reductions.table.rows)[0])
    return count if count <= _FEW_VALUES and has_fixed_intercept(plan.spec) else None


def _censored(plan: Plan, reason: str) -> Plan:
    limits = piled_ends(plan.reductions.table.rows)
    plan = plan.choosing("family", "censored", reason)
    return plan.choosing("limits", [*limits], "the values pile up there")


def _for_amounts(plan: Plan, reason: str) -> list[Plan]:
    """Zeros are the low tail of the amounts, on either scale, or have a law of their own."""
    censored = _censored(plan, reason)
    rivals, options = _scales(censored), censored.options
    is_open = rivals[-1].options.link == "log" and options.scale is None and options.cov_re is None
    if is_open and options.limits == (0, None) and _has_two_parts(plan.reductions.table.rows):
        reason = f"{reason}, and the zeros are not the low tail of the amounts"
        rivals.append(plan.choosing("family", "two-part", reason))
    return rivals


def _has_two_parts(rows: Responses) -> bool:
    """A density overrates amounts that are rounded to a few small values. And zeros that hardly
    occur beside an amount mark a kind of domain, not a chance."""
    counts = value_counts(rows)[1]
    beside = rows.sums(1.0 * (rows.y == 0)) @ (rows.sums(rows.y) > 0)
    return bool(counts[1] < _MOST_TIED * counts[1:].sum() and beside > _LEAST_BESIDE * counts[0])


def _scales(plan: Plan) -> list[Plan]:
    """The response's own; and a log scale from a floor, unless the call gives anything in units."""
    options = plan.options
    given = options.link, options.scale, options.cov_re, *plan.spec.offsets
    if not options.limits or options.limits[0] is None or any(each is not None for each in given):
        return [plan]
    return [plan, plan.choosing("link", "log", "the amounts above the lower limit are skewed")]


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
    """Or a family for a scale with a floor, whose censored density stands for a probability."""
    rivals = [plan.choosing("family", name, reason) for name in _COUNTS]
    has_floor = piled_ends(plan.reductions.table.rows)[0] is not None
    if not has_floor or plan.spec.offsets or plan.options.link:
        return _best(_in_order(*rivals))
    if _few_values(plan) is not None:
        return _best(_in_order(*rivals, plan.choosing("family", "ordinal", reason)))
    amounts = _for_amounts(plan, reason)
    return _best(_in_order(*rivals, *(amounts if _is_overdispersed(plan) else amounts[:1])))


def _is_overdispersed(plan: Plan) -> bool:
    """As amounts in whole units are. It is judged within domains, where subgroups add nothing."""
    linear, rows = plan.reductions.get(False, robust=False), plan.reductions.table.rows
    means = rows.sums(rows.y) / rows.sums(np.ones(len(rows.y)))
    expected = linear.data.residual_df * means / linear.basis.unit**2
    exceeds = (linear.residual_sums > _VARIANCE_RATIO * expected)[expected > 0]
    return bool(2 * exceeds.sum() >= len(exceeds))


def _in_order(*plans: Plan) -> list[Plan]:
    """From the simplest, each with those before it."""
    rivals: list[Plan] = []
    for plan in plans:
        rivals.append(replace(plan, simpler=(*rivals,)))
    return rivals


def _best(rivals: list[Plan]) -> Plan:
    """By the criterion of one subgroup."""
    # The last are for skewed amounts, and seldom deserve an accurate fit.
    while rivals[-1].glmm.family.has_scale and rivals[-1].glmm.family.link == "log":
        *others, own = (each.glmm.criterion(each.glmm.rough) for each in rivals)
        if own <= min(others, default=own):
            break
        rivals = rivals[:-1]
    return _simplest(rivals, [each.glmm.criterion(each.glmm.pooled) for each in rivals])


def _simplest(rivals: list[Plan], criteria: list[float]) -> Plan:
    return rivals[first_within_margin(dict(enumerate(criteria)))]


def revise(plan: Plan, fit: Fit) -> tuple[Plan, Fit]:
    """Subgroups may explain what passed for overdispersion, excess zeros, a floor or skewness."""
    if len(fit.sizes) == 1 or not plan.simpler:
        return plan, fit
    is_given = fit.grouping.names is not None
    criteria = [criterion_near(each.glmm, fit.labels, is_given) for each in plan.simpler]
    own = -2 * fit.llf + fit.n_params * np.log(len(fit.labels))
    best = _simplest([*plan.simpler, plan], [*criteria, own])
    return (plan, fit) if best is plan else (best, best.fit())
