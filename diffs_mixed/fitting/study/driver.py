"""Fit each outcome alone, and from there all of them with the event and the sampling weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.options import FitOptions
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.text import counted, quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.accuracy import FINAL
from diffs_mixed.engine.hazard import Events, Weibull
from diffs_mixed.engine.joint import Joint, Padded
from diffs_mixed.engine.prior import filled
from diffs_mixed.exceptions import (
    IdentificationError,
    IdentificationWarning,
    InputError,
    naming_outcome,
)
from diffs_mixed.fitting import driver
from diffs_mixed.fitting.auto import membership
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.numbering import numbers_as_before
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reductions
from diffs_mixed.fitting.separation import merged_note, separation
from diffs_mixed.fitting.study.errors import errors_at, prior_and_share_errors
from diffs_mixed.fitting.study.notes import require_events, require_suitable, study_notes
from diffs_mixed.fitting.study.outcome import Outcome, Terms
from diffs_mixed.fitting.study.record import Study
from diffs_mixed.methods.base import Grouping, Note, only_candidate, require_searchable_count
from diffs_mixed.methods.registry import method_for
from diffs_mixed.reduce.basis import orthonormal_terms
from diffs_mixed.rows.cohort import Cohort, all_domains
from diffs_mixed.search import joint as search
from diffs_mixed.search.regrouping import with_subgroups
from diffs_mixed.search.tuning import TUNING

Asked = tuple[Encoding, Reductions, FitOptions]  # of one outcome
# The outcomes' fits alone, by the response and the options that a study varies; see `_alone`.
_OwnFits = dict[tuple[str, int | None, str, str, str], tuple[Plan, Fit]]

_LEAST_CELL = 20  # domains; fewer say little of their own variances


def run(asked: Sequence[Asked], cohort: Cohort) -> list[tuple[Plan, Fit]]:
    """As `fitting.driver.run`, for each outcome. The first has the options that they share."""
    return _run(asked, cohort, {})


def mixtures_by_count(asked: Sequence[Asked], cohort: Cohort) -> Callable[[int], Fit]:
    """For settled options, what gives the first outcome's fit by `method="mixture"` at a count."""
    known: _OwnFits = {}

    def fit_of(count: int) -> Fit:
        return _run([_as_mixture(*each, count) for each in asked], cohort, known)[0][1]

    return fit_of


def _as_mixture(spec: Encoding, reductions: Reductions, options: FitOptions, count: int) -> Asked:
    spec = replace(spec, tries_membership=False, levels=spec.levels.pinned())
    options = replace(
        options, method="mixture", subgroups=None, require_gap=False, n_subgroups=count
    )
    return spec, reductions, options


def _run(asked: Sequence[Asked], cohort: Cohort, known: _OwnFits) -> list[tuple[Plan, Fit]]:
    if len(asked) == 1 and cohort.is_plain:
        return [driver.run(*asked[0])]
    options = asked[0][2]
    require_suitable(asked[0][0], options, cohort)
    domains, notes = all_domains([each.source.domains for _, each, _ in asked]), list[Note]()
    if cohort.event and len(rowless := cohort.table.index[~cohort.table.index.isin(domains)]):
        # Those who leave first are the likeliest to have no usable row, as under lag().
        text = f"There is no usable row in {counted(len(rowless), 'domain')}"
        if options.subgroups is None and not asked[0][0].levels.clusters:
            domains = all_domains([domains, rowless])
            notes.append(Note(f"{text}, where the event counts alone."))
        else:
            text += ", so they are left out. If they had the event early, the hazards are too low."
            notes.append(Note(text, IdentificationWarning))
    cohort = cohort.among(domains)
    require_events(cohort)
    with tuned_numpy():
        outcomes = _with_variances(_outcomes(asked, cohort, known), asked, cohort, known)
        fits = _fitted(outcomes, cohort, options, *notes)
        while options.require_gap and (count := _n_separated(fits[0])) < len(fits[0].sizes):
            notes.append(merged_note(len(fits[0].sizes), count))
            fits = _fitted(outcomes, cohort, replace(options, n_subgroups=count), *notes)
    return [(outcome.plan, fit) for outcome, fit in zip(outcomes, fits, strict=True)]


def _n_separated(fit: Fit) -> int:
    return int(separation(fit).merged.max()) + 1


def _outcomes(asked: Sequence[Asked], cohort: Cohort, known: _OwnFits) -> list[Outcome]:
    """Each with its own count, since it may show only some of the shared subgroups."""
    fitted = []
    for each in asked:
        with naming_outcome(each[0].layout.response, len(asked)):
            fitted.append(_alone(*each, known, sandwich=cohort.weights is not None))
    if any(plan.options.cov_type == "cluster" or plan.spec.levels.clusters for plan, _ in fitted):
        for j, (_, fit) in enumerate(fitted):
            if fit.generalized is None and fit.problem.data.within_by_domain is None:
                fitted[j] = _alone(*asked[j], known, sandwich=True)
    plans = membership.agreed([plan for plan, _ in fitted])
    domains = cohort.table.index
    at = [domains.get_indexer(fit.problem.domains) for _, fit in fitted]
    terms, outcomes = _terms(plans, at, len(domains)), []
    reasons = [c.reason for p in plans for c in p.choices if c[:2] == ("cov_type", "cluster")]
    for plan, (_, own), (_, _, options), where in zip(plans, fitted, asked, at, strict=True):
        if reasons and plan.options.cov_type != "cluster":
            plan = plan.choosing("cov_type", "cluster", f"in another outcome, {reasons[0]}")
        shared = {"n_subgroups": options.n_subgroups, "require_gap": options.require_gap}
        plan = replace(plan, options=plan.options.but(shared))
        outcomes.append(Outcome(plan, own, where, len(domains), terms))
    return outcomes


def _with_variances(
    outcomes: list[Outcome], asked: Sequence[Asked], cohort: Cohort, known: _OwnFits
) -> list[Outcome]:
    """See `Outcome.wider_sharing`."""
    options = asked[0][2]
    if not method_for(options).chooses_options or options.subgroups is not None:
        return outcomes
    labels = np.array([each.alone.labels for each in outcomes])
    _, cells, sizes = np.unique(labels, axis=1, return_inverse=True, return_counts=True)
    cells = cells.ravel()
    cells = np.where((labels >= 0).all(axis=0) & (sizes[cells] >= _LEAST_CELL), cells, -1)
    if not any(wider := [each.wider_sharing(cells) for each in outcomes]):
        return outcomes
    again = [(*each[:2], each[2].but(own)) for each, own in zip(asked, wider, strict=True)]
    outcomes = _outcomes(again, cohort, known)
    reason = "it differs in the other outcomes' subgroups"
    for j, own in enumerate(wider):
        for choice in sorted(own.items()):
            outcomes[j] = replace(outcomes[j], plan=outcomes[j].plan.choosing(*choice, reason))
    return outcomes


def _alone(
    spec: Encoding, reductions: Reductions, options: FitOptions, known: _OwnFits, sandwich: bool
) -> tuple[Plan, Fit]:
    count = 1 if options.n_subgroups == 1 else None
    options = replace(options, n_subgroups=count, require_gap=False)
    options = replace(options, cov_type="cluster") if sandwich else options
    key = spec.layout.response, count, options.cov_type, options.re_var, options.resid_var
    if key not in known:
        known[key] = driver.run(replace(spec, levels=spec.levels.pinned()), reductions, options)
    return known[key]


def _terms(plans: Sequence[Plan], at: Sequence[Array], size: int) -> Terms:
    names = plans[0].spec.layout.membership
    if not any(plan.spec.layout.membership for plan in plans):
        return Terms(None, None)
    columns = np.full((1 + len(names), size), np.nan)
    for plan, where in zip(plans, at, strict=True):
        if plan.spec.layout.membership != names:
            odd = {*names} ^ {*plan.spec.layout.membership}
            raise InputError(
                f"The membership column {quoted(sorted(odd))} is not among the rows of every "
                "outcome. Merge its rare levels, or leave it out."
            )
        mapping, terms = plan.reduction.basis.terms_map, plan.reduction.data.terms
        assert mapping is not None and terms is not None
        columns[:, where] = np.linalg.solve(mapping, terms)
    # A domain that has only its event is taken as an average one.
    columns = np.where(np.isnan(columns), np.nanmean(columns, axis=1, keepdims=True), columns)
    mapping = orthonormal_terms(columns[1:], names)
    return Terms(mapping, mapping @ columns)


def _fitted(
    outcomes: list[Outcome], cohort: Cohort, options: FitOptions, *notes: Note
) -> list[Fit]:
    law = Weibull.to_exit(Events(*cohort.events)) if cohort.event else None
    joint, alone = _joint(outcomes, cohort, law)
    points, grouping = _searched(joint, alone, outcomes, options)
    top, numbers = joint.accurate_maximum(points, FINAL), None
    weights = np.ones(joint.n_domains) if joint.weights is None else joint.weights
    if grouping.names is None:
        order = np.argsort(-(top.membership @ weights).round(6), kind="stable")
        if (earlier := _earlier(outcomes)).any():
            numbers = numbers_as_before(top.membership.argmax(axis=0), len(order), earlier)
            order, numbers = np.argsort(numbers), np.sort(numbers)
        top = joint.accurate_maximum([with_subgroups(each, order) for each in top.points], FINAL)
    errors, hazards = errors_at(top, outcomes, cohort), None
    if law is not None:
        places = top.likelihood.parts[-1].space.places
        hazards = law.fitted(top.points[-1].alpha, errors.reported[[at.alpha for at in places]])
    study = Study(
        cohort,
        tuple(outcome.plan.spec.layout.response for outcome in outcomes),
        filled(top.membership.argmax(axis=0), top.membership, weights / weights.max()),
        top.membership,
        *prior_and_share_errors(top, errors, weights),
        top.loglik + sum(outcome.constant(weights) for outcome in outcomes),
        len(top.vector) + sum(outcome.n_held for outcome in outcomes),
        hazards,
        information=np.zeros(0),  # which needs the outcomes' fits
        top=top,
    )
    fits = [each.fitted(top, j, errors, grouping, study) for j, each in enumerate(outcomes)]
    information = np.zeros(joint.n_domains)
    for outcome, fit in zip(outcomes, fits, strict=True):
        between = np.atleast_2d(np.cov(fit.centres.T, aweights=study.sizes, bias=True))
        information[outcome.at] += np.tensordot(between, fit.precision).clip(0)
    study = replace(study, information=information)
    notes = (*notes, *study_notes(study, outcomes, fits[0].names))
    fits = [replace(fit, study=study, numbers=numbers, notes=(*fit.notes, *notes)) for fit in fits]
    if outcomes[0].plan.spec.tries_membership and outcomes[0].terms.values is not None:
        one = joint.accurate_maximum(search.pooled(joint, alone), FINAL)
        sandwich = one.covariance_root(clustered=True)
        for j, fit in enumerate(fits):
            fits[j] = replace(fit, notes=(*fit.notes, *outcomes[j].total_effects(one, j, sandwich)))
    return fits


def _joint(
    outcomes: list[Outcome], cohort: Cohort, law: Weibull | None
) -> tuple[Joint, list[search.Alone]]:
    parts, alone = [each.part for each in outcomes], [each.alone for each in outcomes]
    size, terms, entry = outcomes[0].size, outcomes[0].terms.values, None
    if law is not None:
        law, logits = law.with_terms(terms), 0 * alone[0].params.logits[:1]
        parts.append(Padded(law, np.ones(size, bool), terms))
        alone.append(search.Alone(replace(law.start(), logits=logits), np.zeros(size, np.int64)))
        entry = law.to_entry(Events(*cohort.events))
    labels = None
    if (names := outcomes[0].own.grouping.names) is not None:
        labels = np.max([each.labels for each in alone], axis=0)
        for own in (each.own for each in outcomes):
            if odd := names.symmetric_difference(own.names).tolist():
                raise IdentificationError(
                    f"Subgroup {quoted(odd)} has no rows of some outcome. Merge it with another."
                )
    return Joint(tuple(parts), cohort.sampling_weights, entry, labels), alone


def _searched(
    joint: Joint, alone: list[search.Alone], outcomes: list[Outcome], options: FitOptions
) -> tuple[search.Start, Grouping]:
    """A start near the maximum. The labels follow from that."""
    own, unlabelled = outcomes[0].own, np.zeros(0, np.int64)
    if own.grouping.names is not None:
        every = np.arange(len(own.sizes))
        return [with_subgroups(a.params, every % a.params.count) for a in alone], own.grouping
    require_searchable_count(wanted := options.n_subgroups)
    _require_domains(wanted or 1, outcomes)
    size = round(joint.effective_size)
    is_few = not wanted and size < TUNING.least_domains
    if wanted == 1 or own.method.fits_one_subgroup or is_few:
        grouping = Grouping(unlabelled, only_candidate(1, n_starts=1), notes=own.grouping.notes)
        return search.pooled(joint, alone), grouping
    most = min(TUNING.most_subgroups, size // 2)
    table, best = search.found(joint, alone, wanted, most, options.seed)
    _require_domains(best.parameters.count, outcomes)
    tops, criteria = [*table.criteria], np.array([*table.criteria.values()])
    summits = (table.table[top.parameters.count] for top in tops)
    selection = {
        "n_subgroups": [top.parameters.count for top in tops],
        "criterion": criteria - criteria.min(),
        "chosen": [top is best for top in tops],
        "converged": [top.converged for top in tops],
        "n_starts": [s.n_starts[s.tops.index(top)] for s, top in zip(summits, tops, strict=True)],
    }
    return best.points, Grouping(unlabelled, pd.DataFrame(selection))


def _require_domains(count: int, outcomes: list[Outcome]) -> None:
    fewest = min(outcomes, key=lambda each: len(each.at))
    if count >= max(len(fewest.at), 2):
        raise IdentificationError(
            f"A mixture of {count} subgroups needs more than the {len(fewest.at)} domains that "
            f"have rows of {fewest.plan.spec.layout.response!r}. Ask for fewer subgroups."
        )


def _earlier(outcomes: list[Outcome]) -> Array:
    """(M,) see `Reduction`."""
    earlier = np.zeros(outcomes[0].size, np.int64)
    for outcome in outcomes:
        if (own := outcome.plan.reduction.earlier) is not None:
            earlier[outcome.at] = np.maximum(earlier[outcome.at], own)
    return earlier
