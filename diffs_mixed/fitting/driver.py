"""From a model's rows and the user's options to a fit, by way of what "auto" decides."""

from dataclasses import replace
from functools import partial

from diffs_mixed.base.options import AUTOMATIC, FitOptions
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import OptionError, StorageError
from diffs_mixed.fitting.auto import (
    correlation,
    cov_type,
    domain_means,
    family,
    held,
    membership,
    other_groups,
    robust,
)
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.response import require_suitable
from diffs_mixed.fitting.levels.clusters import with_clusters
from diffs_mixed.fitting.levels.rounds import fit_with_levels
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reductions
from diffs_mixed.methods.base import Method
from diffs_mixed.methods.registry import method_for

# In order. The first kind read the rows, and the second a fit.
_BEFORE = {
    "robust": robust.decide,
    "correlation": correlation.decide,
    "domain_means": domain_means.decide,
}
_AFTER = {
    "family": family.revise,
    "domain_means": domain_means.revise,
    "membership": membership.revise,
    "cov_type": cov_type.revise,
}


def require_possible(options: FitOptions, timed: bool, membership: bool) -> Method:
    """The method, if the options suit the model's arguments. It needs no data."""
    method = method_for(options)
    method.require_terms(membership)
    if options.correlation == "ar1" and not timed:
        raise OptionError(
            f"correlation={options.correlation!r} needs each row's time. Name that column as "
            "time= in mixed_transfer or from_formula."
        )
    return method


def run(spec: Encoding, reductions: Reductions, options: FitOptions) -> tuple[Plan, Fit]:
    """The plan has the encoding of the fit, to which a choice may have added columns."""
    spec, reductions = _unfitted(spec, reductions)
    source, has_terms = reductions.source, spec.layout.membership and not spec.tries_membership
    method = require_possible(options, spec.time is not None, bool(has_terms))
    if (options.n_subgroups or 0) > len(source.domains):
        raise OptionError(
            f"n_subgroups is {options.n_subgroups}, but there are only "
            f"{len(source.domains):,} domains. Ask for at most that many."
        )
    method.require_size(len(source.domains))
    automatic = tuple(name for name in AUTOMATIC if getattr(options, name) == "auto")
    plan = Plan(spec, reductions, replace(options, **{name: AUTOMATIC[name] for name in automatic}))
    plan, chosen = membership.withdrawn(plan), {*automatic, *["membership"] * spec.tries_membership}
    if not (is_chosen := method.chooses_options and options.subgroups is None):
        chosen.clear()
    with tuned_numpy():
        if options.family == "auto":
            is_searched = method.takes_membership and not method.fits_one_subgroup
            plan = family.decide(plan, by_evidence=is_searched and options.subgroups is None)
            chosen.add("family")
        require_suitable(plan.spec, plan.options)
        if is_chosen and plan.spec.levels.tried and reductions.held is None:
            plan = other_groups.decide(plan, may_cluster=options.cov_type != "nonrobust")
        if plan.spec.levels.clusters:
            chosen.discard("cov_type")
        fitter = partial(_decided, chosen=chosen, automatic=automatic)
        levels, solved = plan.spec.levels, None
        if levels.groups or levels.has_time_effects or plan.options.common_shocks:
            is_panel = levels.has_time_effects and spec.layout.absorbs_intercepts
            tries_shocks = is_panel and "common_shocks" in chosen
            plan, fit, solved = fit_with_levels(plan, fitter, tries_shocks)
        else:
            plan, fit = fitter(plan)
        fit = with_clusters(plan, fit, solved) if levels.clusters else fit
    plan = _with_variances(plan, fit) if fit.grouping.sharing else plan
    return plan, replace(fit, choices=plan.choices, automatic=automatic)


def _with_variances(plan: Plan, fit: Fit) -> Plan:
    """The search chooses these together with the count."""
    reasons = {"re_var": "in how widely their domains vary", "resid_var": "in their errors' size"}
    for name, value in fit.estimate.variances.sharing._asdict().items():
        if value != "common" and getattr(plan.options, name) == "auto":
            plan = plan.choosing(name, value, f"the subgroups clearly differ {reasons[name]}")
    return plan


def _decided(plan: Plan, chosen: set[str], automatic: tuple[str, ...]) -> tuple[Plan, Fit]:
    """Of domains that are independent, with the `chosen` options settled from the data."""
    if plan.reductions.held is not None:
        plan = held.settled(plan, plan.reductions.held, automatic, chosen)
    elif plan.options.family == "gaussian":
        for name, decide in _BEFORE.items():
            plan = decide(plan) if name in chosen else plan
    fit = plan.fit()
    for name, revise in _AFTER.items():
        plan, fit = revise(plan, fit) if name in chosen else (plan, fit)
    return plan, fit


def _unfitted(spec: Encoding, reductions: Reductions) -> tuple[Encoding, Reductions]:
    """Without the levels that an earlier fit chose, and the effects it took off the response."""
    if spec.levels.needs_rows and not reductions.source.readable:
        raise StorageError(
            "A refit with other groups, time effects, shocks or clusters needs the training rows, "
            f"which {reductions.source.why}. Fit the model to the data again."
        )
    has_offset, spec = spec.levels.has_offset, replace(spec, levels=spec.levels.unfitted())
    if not has_offset:
        return spec, reductions
    plain = Reductions(reductions.source.encoded_by(spec))
    plain.earlier = reductions.earlier
    return spec, plain
