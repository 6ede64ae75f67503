"""Subgroups and the other levels' effects in turn, each with the other held, until they agree."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.options import AUTOMATIC
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, reml
from diffs_mixed.exceptions import ConvergenceWarning, OptionError
from diffs_mixed.fitting.auto import common_shocks
from diffs_mixed.fitting.fit import Fit, SharedEffects
from diffs_mixed.fitting.levels.shocks import estimated_shocks
from diffs_mixed.fitting.levels.table import read_levels
from diffs_mixed.fitting.levels.whole import Solved, WholeModel
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reductions
from diffs_mixed.methods.base import Note
from diffs_mixed.methods.registry import METHODS

_MOST_ROUNDS = 5
_SETTLED = 0.002  # the share of the domains that may still change their subgroup
_ROUGH, _FINE = 0.1, 1e-5  # log-likelihood still to be gained

Fitter = Callable[[Plan], tuple[Plan, Fit]]


def fit_with_levels(plan: Plan, fitter: Fitter, tries_shocks: bool) -> tuple[Plan, Fit, Solved]:
    """`fitter` settles what is left to the data, and fits domains that are independent."""
    method, source = METHODS[plan.options.method], plan.reductions.source
    if method.maximises_likelihood or method.fits_domains_alone:
        raise OptionError(
            f"method={method.name!r} takes the domains as independent, so it cannot have "
            "other_groups, time_effects or common_shocks. Use the default method."
        )
    if plan.options.common_shocks and not (plan.spec.layout.absorbs_intercepts and plan.spec.time):
        raise OptionError("common_shocks=True needs domain_effects=True and a time=. Add those.")
    table = read_levels(source, plan.spec.levels.columns)
    one = replace(plan.options, method="gls", n_subgroups=None, subgroups=None, require_gap=False)
    one = replace(one, re_var="auto", resid_var="auto", **AUTOMATIC)
    pooled = Plan(plan.spec, plan.reductions, one).fit()
    # The effects hardly depend on the last digits of Ψ, which on many domains cost most of a round.
    is_dear = len(pooled.labels) > reml.MANY_DOMAINS
    no_shocks = np.zeros((0, len(table.by_time[0])))
    whole = WholeModel(pooled, plan.spec.levels, table, no_shocks, holds_psi=is_dear)
    solved = whole.solved(None, _ROUGH)
    if tries_shocks:
        plan, solved = common_shocks.decide(plan, solved)
    elif plan.options.common_shocks:
        solved = replace(whole, shocks=estimated_shocks(whole)).solved(solved, _ROUGH)
    before = pooled.labels
    for turn in range(1, _MOST_ROUNDS + 1):
        spec = replace(plan.spec, levels=solved.levels())
        reductions = Reductions(source.encoded_by(spec))
        reductions.earlier = plan.reductions.earlier
        settled, fit = fitter(replace(plan, spec=spec, reductions=reductions))
        if fit.outliers is not None:  # whose weights the rows now have
            table = read_levels(settled.reduction.rows, spec.levels.columns)
        # What the fit has learned from the response itself takes a round more to settle.
        least = 3 if fit.lag_effects or fit.serial or fit.outliers else 2
        is_last = turn == _MOST_ROUNDS or (turn >= least and _agree(before, fit.labels))
        whole = WholeModel(fit, spec.levels, table, solved.whole.shocks, is_dear and not is_last)
        solved = whole.solved(solved, _ROUGH if is_dear else _FINE)
        if is_last:
            break
        before = fit.labels
    return settled, _finished(fit, solved), solved


def _agree(before: Array, labels: Array) -> bool:
    shared = np.zeros((before.max() + 1, labels.max() + 1))
    np.add.at(shared, (before, labels), 1)
    kept = min(shared.max(axis=0).sum(), shared.max(axis=1).sum())
    return bool(kept >= (1 - _SETTLED) * len(labels))


def _with_whole_variances(fit: Fit, solved: Solved) -> reml.Estimate:
    """The fit's own are too low, as the effects that it held have taken up a part of them."""
    own, data, doubt = fit.estimate, fit.problem.data, fit.grouping.doubt
    assumed, factor, scale = own.assumptions, solved.ratios.domains[..., 0], solved.deviance[1]
    psi, counted = scale * factor @ factor.T, (data, fit.labels)
    if doubt is not None:  # what it adds to the variances is kept
        sure = reml.estimate(*counted, assumed, own.structure, own.reml)
        soft, hard = (each.variances.roots[0] for each in (own, sure))
        root = la.root_of(psi + soft @ soft.T - hard @ hard.T)
        psi, scale = root @ root.T, scale * own.scale / sure.scale
        counted = doubt.completed(data, fit.labels, False)
    known = replace(assumed, psi=psi if assumed.psi is None else assumed.psi, scale=scale)
    exact = reml.estimate(*counted, known, own.structure, own.reml)
    smallest = covariance.NEGLIGIBLE_SD * np.sqrt(data.n_domains / data.nobs)
    singular = assumed.psi is None and own.structure.on_boundary(factor, known.design, smallest)[1]
    return replace(exact, labels=fit.labels, assumptions=assumed, singular=singular)


def _finished(fit: Fit, solved: Solved) -> Fit:
    """With the whole model's variances and likelihood, and what the effects add to the errors."""
    whole, point, (deviance, scale) = solved.whole, solved.point, solved.deviance
    estimate = _with_whole_variances(fit, solved) if whole.estimates_psi else fit.estimate
    inverse = np.linalg.inv(point.products[:-1, :-1])
    given_scale = scale if whole.estimates_psi else estimate.scale
    added = scale * inverse - given_scale * np.linalg.inv(solved.as_if_known[:-1, :-1])
    if (lag := fit.lag_effects) is not None:
        root = inverse @ solved.as_if_known[:-1, :-1] @ lag.root
        fit = replace(fit, lag_effects=replace(lag, root=root))
    # Each random factor has its own share of that, and degrees of freedom from its own groups.
    parts, df, widths = [], [], []
    for each, effects in zip(
        whole.model.further, whole.model.by_factor(point.standardized[:, :-1]), strict=True
    ):
        if not each.is_fixed:
            parts.append(scale * inverse @ effects.T @ effects @ inverse)
            df.append(max(len(effects) // each.width - 2, 1))
            widths.append(each.width)
    shared = SharedEffects(
        root=np.hstack([*map(la.root_of, [*parts, added - sum(parts)])]),
        df=np.array([*df, whole.nobs], float),
        deviance=deviance - 2 * whole.n_absorbed * np.log(fit.problem.basis.unit),
        n_params=sum(width * (width + 1) // 2 for width in widths),
        n_absorbed=whole.n_absorbed,
    )
    text = "The variances of the other groups did not converge. Give them fewer terms."
    notes = (*fit.notes, *[Note(text, ConvergenceWarning)] * (not solved.converged))
    return replace(fit, estimate=estimate, shared_effects=shared, notes=notes)
