"""membership=None: try the global terms that are constant within domains as membership terms.

A covariate that tracks the subgroups would otherwise take the credit for their gap.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.levels import Levels
from diffs_mixed.engine.reduced import NO_WITHIN_VARIATION
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.fitter import with_total_effects
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import with_terms
from diffs_mixed.methods import diffs
from diffs_mixed.reduce.domain_columns import intercept_rows
from diffs_mixed.search.tuning import TUNING

# A second search is made only on one of these signs, so that clean data pay for none.
_LEVEL = 0.01  # of a term's association with the labels, or with the skewness of the levels
_CLEAR_EFFECT = 4.0  # standard errors
_RARE = 0.1  # a subgroup of this share may be the domains that go against the term
_MOST_COLUMNS = 12
_ROUNDING = 1e-6
_GO_WITH = "the subgroups go with {}, which could take their credit"

Columns = dict[str, Array]  # by name, the value (M,) in each domain


def withdrawn(plan: Plan) -> Plan:
    """Without the terms that an earlier fit has chosen."""
    is_chosen = plan.spec.tries_membership and plan.spec.layout.membership
    return _with_columns(plan, {}) if is_chosen else plan


def revise(plan: Plan, fit: Fit) -> tuple[Plan, Fit]:
    if not (terms := _constant_terms(plan)) or fit.grouping.selection["criterion"].isna().all():
        return plan, fit
    suspects = {term: columns for term, columns in terms.items() if _is_suspect(fit, columns)}
    columns = {name: values for term in suspects.values() for name, values in term.items()}
    if 0 < len(columns) <= _MOST_COLUMNS:
        reason = _GO_WITH.format(listed([*suspects]))
        taken = _with_columns(plan, columns).choosing("membership", " + ".join(suspects), reason)
        with suppress(IdentificationError):  # if a term and the subgroups coincide
            if fit.generalized is not None:
                rival = taken.fit()
                if _wins(len(rival.sizes), rival.grouping.criterion, fit.grouping.criterion):
                    return taken, with_total_effects(plan.glmm, rival, [*columns])
            elif _search_wins(fit, columns):
                return taken, taken.fit()
    return plan.choosing("membership", "1", f"no subgroups clearly go with {listed([*terms])}"), fit


def agreed(plans: list[Plan]) -> list[Plan]:
    """Of outcomes that share the subgroups: with the terms that one has chosen and all have."""
    chosen = {name for plan in plans for name in plan.spec.layout.membership}
    if len(plans) == 1 or not plans[0].spec.tries_membership or not chosen:
        return plans
    each = [_constant_terms(plan) for plan in plans]
    terms = [
        term
        for term, columns in each[0].items()
        if chosen & {*columns} and all([*own.get(term, ())] == [*columns] for own in each)
    ]
    reason = (
        _GO_WITH.format(listed(terms)) if terms else "the outcomes' formulas share no such term"
    )
    return [
        _with_columns(plan, {name: v for term in terms for name, v in own[term].items()}).choosing(
            "membership", " + ".join(terms) or "1", reason
        )
        for plan, own in zip(plans, each, strict=True)
    ]


def _search_wins(fit: Fit, columns: Columns) -> bool:
    problem = fit.problem
    basis = replace(problem.basis, layout=replace(problem.basis.layout, membership=(*columns,)))
    basis, data = with_terms(basis, problem.data, np.array([*columns.values()]))
    # Under AR(1) errors the fit's own search was at another ρ.
    plain = None if fit.serial else fit.grouping.criterion
    plain = plain or diffs.choice_for(problem)[1].chosen.criterion
    rival = diffs.choice_for(replace(problem, basis=basis, data=data))[1].chosen
    return _wins(rival.count, rival.criterion, plain)


def _wins(count: int, criterion: float | None, plain: float | None) -> bool:
    assert criterion is not None and plain is not None
    return count > 1 and criterion < plain - TUNING.margin


def _constant_terms(plan: Plan) -> dict[str, Columns]:
    """By term, the global columns that are a multiple of the intercept in every domain."""
    spec, basis, data = plan.spec, plan.reduction.basis, plan.reduction.data
    layout, u = spec.layout, data.u
    if layout.constant not in layout.local or data.within_fit.shares.all():
        return {}
    to_user = solve_triangular(basis.transform, np.eye(len(basis.transform)))
    ones = to_user[:, layout.local.index(layout.constant)] @ data.rows
    terms: dict[str, Columns] = {}
    varying = set()
    for j, name in enumerate(layout.common, start=u):
        term, column = ":".join(code for code, _ in spec.recipes[j]), to_user[:, j]
        rounding = NO_WITHIN_VARIATION * data.nobs * (column[u:] @ column[u:])
        if column[u:] @ data.within @ column[u:] <= rounding:
            rows = column @ data.rows
            values = la.dot(rows, ones) / la.dot(ones, ones)
            if ((rows - values * ones) ** 2).sum() <= rounding:
                terms.setdefault(term, {})[name] = values
                continue
        varying.add(term)
    terms = {term: columns for term, columns in terms.items() if term not in varying}
    return terms if layout.constant in layout.heterogeneous else _without_constant(terms)


def _without_constant(terms: dict[str, Columns]) -> dict[str, Columns]:
    """The logit has its own intercept, so a global one goes, or the first of dummies for all."""
    named = [(term, name) for term, columns in terms.items() for name in columns]
    if not named:
        return terms
    values = np.array([terms[term][name] for term, name in named]).T
    values /= np.abs(values).max(axis=0)
    weights = np.linalg.lstsq(values, np.ones(len(values)), rcond=None)[0]
    if np.abs(values @ weights - 1).max() < _ROUNDING:
        term, name = named[(np.abs(weights) > _ROUNDING).argmax()]
        terms = terms | {term: {key: each for key, each in terms[term].items() if key != name}}
    return {term: columns for term, columns in terms.items() if columns}


def _is_suspect(fit: Fit, columns: Columns) -> bool:
    values, sizes = np.array([*columns.values()]), fit.sizes
    axes = np.linalg.qr(values.T - values.mean(axis=1))[0].T
    statistic = len(fit.labels) * (la.sum_by_label(axes, fit.labels, len(sizes)) ** 2 / sizes).sum()
    if len(sizes) > 1 and chdtrc((len(sizes) - 1) * len(values), statistic) < _LEVEL:
        return True
    basis, solution, q = fit.problem.basis, fit.estimate.solution, fit.problem.data.q
    at = [basis.layout.common.index(name) for name in columns]
    errors = np.linalg.norm(basis.fixed_map[q:, q:][at] @ solution.beta_root, axis=1)
    beta = fit.alpha_and_beta[1][at]
    if (np.abs(beta) < _CLEAR_EFFECT * np.sqrt(fit.estimate.scale) * errors).all():
        return False
    if fit.generalized is not None:  # a link hides the skewness that would show it
        return True
    # If it has taken a gap's credit, the exceptions lie above at one end and below at the other.
    levels = Levels.of(fit.problem.data, fit.estimate, intercept_rows(basis, fit.problem.data))
    resid = levels.scores / np.sqrt(levels.information)
    statistic = ((axes @ (resid**3 - 3 * resid)) ** 2).sum() / 6
    return bool(chdtrc(len(values), statistic) < _LEVEL or sizes.min() < _RARE * sizes.sum())


def _with_columns(plan: Plan, columns: Columns) -> Plan:
    spec = plan.spec.with_membership(list(columns))
    return replace(plan, spec=spec, reductions=plan.reductions.with_membership(spec, columns))
