"""The default method: search for a mixture, and label each domain by it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.prior import fit_logit
from diffs_mixed.engine.reduced import some_domains
from diffs_mixed.methods.base import (
    TOO_FEW_DOMAINS,
    Grouping,
    Note,
    Problem,
    only_candidate,
    require_searchable_count,
)
from diffs_mixed.methods.known import one_subgroup
from diffs_mixed.methods.repair import filled, without_empty
from diffs_mixed.methods.selection import selection_notes, selection_rows
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.few_domains import has_subgroups
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.posterior import likeliest, posterior, subgroup_densities
from diffs_mixed.search.search import search
from diffs_mixed.search.settle import Outcome, finish, settle
from diffs_mixed.search.sharing import Choices
from diffs_mixed.search.stage import Stage
from diffs_mixed.search.tuning import TUNING


def find(problem: Problem) -> Grouping:
    wanted, seed = problem.options.n_subgroups, problem.options.seed
    n_domains = len(problem.domains)
    if wanted == 1:
        return one_subgroup(problem)
    if wanted == n_domains:
        return Grouping(np.arange(n_domains), only_candidate(n_domains))
    require_searchable_count(wanted)
    evidence = problem.evidence
    if not wanted and not has_room_for_two(evidence):
        return replace(one_subgroup(problem), notes=(TOO_FEW_DOMAINS,))
    if not wanted and n_domains <= TUNING.few_domains:
        found, stages = _calibrated_search(problem)
    else:
        found, stages = search(evidence, seed, wanted)
    weighed = settle(
        found,
        stages,
        Choices.of(evidence, Sharing(problem.options.re_var, problem.options.resid_var)),
        free_count=not wanted,
    )
    chosen = _finished(weighed[-1], found, stages[-1])
    rows = selection_rows(stages, weighed, chosen)
    selection, notes = pd.DataFrame(rows), () if wanted else selection_notes(rows, chosen, stages)
    if chosen.has_peaks and chosen.count == 1:
        return replace(one_subgroup(problem), selection=selection, notes=notes)

    mixture = chosen.mixture
    labels = likeliest(evidence, mixture, chosen.subgroup_of if chosen.has_peaks else None)
    if evidence.terms is not None:  # as `Fit.membership` will have them
        densities = subgroup_densities(evidence, mixture, chosen.subgroup_of)
        prior = fit_logit(densities, evidence.terms).probabilities(evidence.terms)
        labels = (densities * prior).argmax(axis=0)
    if wanted and not np.bincount(labels, minlength=wanted).all():
        labels = filled(labels, posterior(evidence, mixture).membership, evidence.rank)
    grouping = Grouping(
        labels=labels,
        selection=selection,
        mixture=replace(mixture, logits=None),  # the fit's prior takes their place
        components=chosen.subgroup_of,
        sharing=chosen.sharing,
        converged=mixture.converged,
        notes=notes,
    )
    if (kept := without_empty(grouping)) is grouping:
        return grouping
    note = Note("A component of the chosen mixture won no domain and was left out.")
    return replace(kept, notes=(*notes, note))


def _finished(outcome: Outcome, found: Mixture, last: Stage) -> Outcome:
    """With its mixture converged on all the domains; one peak needs no mixture."""
    mixture = outcome.mixture
    if outcome.has_peaks and outcome.count == 1:
        return outcome
    if mixture.alpha is found.alpha:  # with its criterion on all the domains, if it has one
        mixture = found
    elif last.sample is not last.evidence:
        mixture = replace(mixture, converged=False, criterion=np.inf)
    outcome = replace(outcome, mixture=mixture)
    return outcome if mixture.converged else finish(last.evidence, outcome)


def has_room_for_two(evidence: Evidence) -> bool:
    """Whether the domains are enough to search for a second subgroup."""
    simplest = evidence.variances.structures(evidence.n_domains)[0]
    return evidence.n_domains >= TUNING.least_domains and race.admissible(evidence, 2, simplest)


def gain_over_one(stage: Stage) -> float:
    """How much better than one subgroup the best larger count is."""
    others = (mixture.criterion for count, mixture in stage.best.items() if count > 1)
    return stage.best[1].criterion - min(others)


def _calibrated_search(problem: Problem) -> tuple[Mixture, list[Stage]]:
    """Accept subgroups if their gain is rare among draws from the one-subgroup fit."""
    seed = problem.options.seed
    stage = search(problem.evidence, seed, wanted=2)[1][-1]
    if gain_over_one(stage) < TUNING.obvious_gain:
        order = canonical_order(problem.evidence, seed, len(problem.domains))
        if not has_subgroups(some_domains(problem.data, order), stage.sample, stage.best[1], seed):
            return stage.best[1], [stage]
    several = replace(stage, best={k: m for k, m in stage.best.items() if k > 1})
    return several.choice, [stage]
