"""From a model's rows and the user's options to a fit, by way of what "auto" decides."""

from dataclasses import replace

from diffs_mixed.base.options import AUTOMATIC, FitOptions
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.auto import (
    correlation,
    cov_type,
    domain_means,
    family,
    held,
    membership,
    robust,
)
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.response import require_suitable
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
    if not method.chooses_options or options.subgroups is not None:
        chosen.clear()
    with tuned_numpy():
        if options.family == "auto":
            is_searched = method.takes_membership and not method.fits_one_subgroup
            plan = family.decide(plan, by_evidence=is_searched and options.subgroups is None)
            chosen.add("family")
        require_suitable(plan.spec, plan.options)
        if plan.options.family != "gaussian":
            chosen -= {"robust", "correlation"}
        elif reductions.held is None:
            for name, decide in _BEFORE.items():
                plan = decide(plan) if name in chosen else plan
        else:
            plan = held.settled(plan, reductions.held, automatic, chosen)
        fit = plan.fit()
        for name, revise in _AFTER.items():
            plan, fit = revise(plan, fit) if name in chosen else (plan, fit)
    plan = _with_variances(plan, fit) if fit.grouping.sharing else plan
    return plan, replace(fit, choices=plan.choices, automatic=automatic)


def _with_variances(plan: Plan, fit: Fit) -> Plan:
    """The search chooses these together with the count."""
    reasons = {"re_var": "in how widely their domains vary", "resid_var": "in their errors' size"}
    for name, value in fit.estimate.variances.sharing._asdict().items():
        if value != "common" and getattr(plan.options, name) == "auto":
            plan = plan.choosing(name, value, f"the subgroups clearly differ {reasons[name]}")
    return plan
