"""The default method: search for a mixture, and label each domain by it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.prior import filled, fit_logit
from diffs_mixed.engine.reduced import some_domains
from diffs_mixed.methods.base import TOO_FEW_DOMAINS, Grouping, Note, Problem, without_choice
from diffs_mixed.methods.known import one_subgroup
from diffs_mixed.methods.repair import without_empty
from diffs_mixed.methods.selection import selection_notes, selection_rows
from diffs_mixed.search import race, unequal
from diffs_mixed.search.choice import Choice, choose
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.few_domains import has_subgroups
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.posterior import placed, subgroup_densities
from diffs_mixed.search.search import Search, search
from diffs_mixed.search.sharing import Choices
from diffs_mixed.search.table import Table
from diffs_mixed.search.tuning import TUNING


def find(problem: Problem) -> Grouping:
    wanted = problem.options.n_subgroups
    if wanted == 1:
        return one_subgroup(problem)
    if (each_alone := without_choice(problem)) is not None:
        return each_alone
    evidence = problem.evidence
    if not wanted and not has_room_for_two(evidence):
        return replace(one_subgroup(problem), notes=(TOO_FEW_DOMAINS,))
    found, choice = choice_for(problem)
    chosen, rows = choice.chosen, selection_rows(found, choice)
    selection = pd.DataFrame(rows)
    notes = () if wanted else selection_notes(rows, chosen, found.last)
    if chosen.has_peaks and chosen.count == 1:
        return replace(
            one_subgroup(problem), selection=selection, criterion=chosen.criterion, notes=notes
        )

    mixture = chosen.mixture
    labels, doubt = _labels(evidence, mixture, chosen.subgroup_of, keep_all=bool(wanted))
    is_cheap = evidence.n_domains <= TUNING.whole_sample and not chosen.has_peaks
    if is_cheap and doubt.that_matters(problem.data, labels):
        # The estimates will rest on the probabilities, which need more digits than the choice did.
        tolerance, steps = TUNING.stop(evidence.n_domains) / 250, TUNING.most_steps // 3
        finer = unequal.converge(evidence, mixture, tolerance, steps)
        mixture = replace(finer, converged=mixture.converged)
        labels, doubt = _labels(evidence, mixture, chosen.subgroup_of, keep_all=bool(wanted))
    grouping = Grouping(
        labels=labels,
        selection=selection,
        mixture=replace(mixture, logits=None),  # the fit's prior takes their place
        components=chosen.subgroup_of,
        sharing=chosen.sharing,
        converged=mixture.converged,
        doubt=doubt.that_matters(problem.data, labels),
        criterion=chosen.criterion,
        notes=notes,
    )
    if (kept := without_empty(grouping)) is grouping:
        return grouping
    note = Note("A component of the chosen mixture won no domain and was left out.")
    return replace(kept, notes=(*notes, note))


def choice_for(problem: Problem) -> tuple[Search, Choice]:
    evidence, wanted = problem.evidence, problem.options.n_subgroups
    if wanted:
        found = search(evidence, wanted).only([wanted])
    elif evidence.n_domains <= TUNING.few_domains:
        found = _calibrated_search(problem)
    else:
        found = search(evidence)
    asked = Sharing(problem.options.re_var, problem.options.resid_var)
    return found, choose(found, Choices.of(evidence, asked), free_count=not wanted)


def _labels(
    evidence: Evidence, mixture: Mixture, subgroup_of: Array, keep_all: bool
) -> tuple[Array, Doubt]:
    """With `keep_all`, a subgroup that wins no domain is given one."""
    if evidence.terms is None:
        labels, doubt = placed(evidence, mixture, subgroup_of)
        if not keep_all or len(np.unique(labels)) > subgroup_of.max():
            return labels, doubt
    densities = subgroup_densities(evidence, mixture, subgroup_of)
    # As `Fit.membership` will have them.
    joint = densities * fit_logit(densities, evidence.terms).probabilities(evidence.terms)
    labels = winners = joint.argmax(axis=0)
    if keep_all:
        labels = filled(winners, joint / joint.sum(axis=0), evidence.rank)
    stayed = np.flatnonzero(labels == winners)
    return labels, Doubt.of(joint[:, stayed], stayed)


def has_room_for_two(evidence: Evidence) -> bool:
    """Whether the domains are enough to search for a second subgroup."""
    return evidence.n_domains >= TUNING.least_domains and race.admissible(evidence, 2)


def gain_over_one(table: Table) -> float:
    """How much better than one subgroup the best larger count is."""
    others = (mixture.criterion for count, mixture in table.plain.items() if count > 1)
    return table.plain[1].criterion - min(others)


def _calibrated_search(problem: Problem) -> Search:
    """Accept subgroups if their gain is rare among draws from the one-subgroup fit."""
    found = search(problem.evidence, wanted=2)
    if gain_over_one(found.last) < TUNING.obvious_gain:
        data = some_domains(problem.data, canonical_order(problem.evidence, len(problem.domains)))
        if not has_subgroups(data, found.sample, found.last.plain[1]):
            return found.only([1])
    return found.only(found.last.plain.keys() - {1})
