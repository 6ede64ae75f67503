"""The default method: search for a mixture, and label each domain by it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed._parallel import progress
from diffs_mixed._typing import Array
from diffs_mixed.lmm import covariance, draws
from diffs_mixed.methods.base import (
    TOO_FEW_DOMAINS,
    Grouping,
    Note,
    Problem,
    only_candidate,
    require_searchable_count,
)
from diffs_mixed.methods.known import one_subgroup
from diffs_mixed.mixture import em, race
from diffs_mixed.mixture.evidence import Evidence, gather_evidence
from diffs_mixed.mixture.model import Mixture
from diffs_mixed.mixture.search import Stage, canonical_order, search
from diffs_mixed.mixture.tuning import TUNING

_WEAK_UP_TO = 30  # domains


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
        return Grouping(
            np.zeros(n_domains, dtype=np.int64), only_candidate(1), notes=(TOO_FEW_DOMAINS,)
        )
    if not wanted and n_domains <= TUNING.few_domains:
        mixture, stages = _calibrated_search(problem)
    else:
        mixture, stages = search(evidence, seed, wanted)
    notes = () if wanted else _notes(mixture, stages[-1])
    # A stage on few domains has them in its own order.
    last = stages[-1]
    labels = (last.assess(mixture) if last.evidence is evidence else em.assess(evidence, mixture))[
        0
    ]
    selection = _selection(stages, mixture)
    if wanted:
        labels = _fill_empty(evidence, mixture, labels)
    else:
        mixture, labels = without_empty(mixture, labels)
        if mixture.count < selection.loc[selection["chosen"], "n_subgroups"].item():
            notes += (Note("A component of the chosen mixture won no domain and was left out."),)
    return Grouping(labels, selection, mixture, np.arange(mixture.count), notes=notes)


def has_room_for_two(evidence: Evidence) -> bool:
    """Whether the domains are enough to search for a second subgroup."""
    simplest = evidence.variances.structures(evidence.n_domains)[0]
    return evidence.n_domains >= TUNING.least_domains and race.admissible(evidence, 2, simplest)


def without_empty(mixture: Mixture, labels: Array) -> tuple[Mixture, Array]:
    used = np.bincount(labels, minlength=mixture.count) > 0
    if used.all():
        return mixture, labels
    shares = mixture.shares[used]
    kept = replace(mixture, alpha=mixture.alpha[used], shares=shares / shares.sum())
    return kept, (np.cumsum(used) - 1)[labels]


def _fill_empty(evidence: Evidence, mixture: Mixture, labels: Array) -> Array:
    """Give a component that won no domain the one that it suits best."""
    empty = np.flatnonzero(np.bincount(labels, minlength=mixture.count) == 0)
    if len(empty):
        membership = em.membership(evidence, mixture)
        for k in empty:
            can_leave = np.bincount(labels)[labels] > 1
            suits = np.where(can_leave, membership[k] + evidence.rank, -1)
            labels[suits.argmax()] = k
    return labels


def gain_over_one(stage: Stage) -> float:
    """How much better than one subgroup the best larger count is."""
    others = (mixture.criterion for count, mixture in stage.best.items() if count > 1)
    return stage.best[1].criterion - min(others)


def _calibrated_search(problem: Problem) -> tuple[Mixture, list[Stage]]:
    """Accept subgroups if their gain is rare among draws from the one-subgroup fit."""
    seed, variances = problem.options.seed, problem.variances
    stage = search(problem.evidence, seed, wanted=2)[1][-1]
    null, gain = stage.best[1], gain_over_one(stage)
    order = canonical_order(problem.evidence, seed, len(problem.domains))
    data = draws.reordered(problem.data, order)
    root = variances.design @ draws.stable_root(null.psi)
    rng, exceeding = np.random.default_rng(seed), 0
    with progress("Calibrating the search", TUNING.null_draws, "draw") as bar:
        for done in range(TUNING.null_draws if gain < TUNING.obvious_gain else 0):
            if done == TUNING.null_unbeaten and not exceeding:
                break
            effects = root @ rng.standard_normal((variances.r, data.n_domains))
            drawn = draws.draw_response(data, effects, np.zeros(data.p), null.scale, rng)
            again = search(gather_evidence(drawn, variances), seed, wanted=2)[1][-1]
            exceeding += gain_over_one(again) >= gain
            if exceeding == TUNING.null_exceedances:
                return null, [stage]
            bar.update()
    several = replace(stage, best={k: m for k, m in stage.best.items() if k > 1})
    return several.choice, [stage]


def _selection(stages: list[Stage], chosen: Mixture) -> pd.DataFrame:
    rows = [
        {
            "n_subgroups": count,
            "criterion": mixture.criterion - stage.leader.criterion,
            "chosen": mixture is chosen,
            "n_domains": stage.evidence.n_domains,
            "cov_structure": str(mixture.structure) if stage.evidence.variances.r else "none",
            "tail_df": mixture.tail_df,
            "converged": mixture.converged,
        }
        for stage in stages
        for count, mixture in sorted(stage.best.items())
    ]
    return pd.DataFrame(rows)


def _notes(chosen: Mixture, stage: Stage) -> tuple[Note, ...]:
    notes, evidence = [], stage.evidence
    close = [
        str(count)
        for count, other in sorted(stage.best.items())
        if other is not chosen and abs(other.criterion - chosen.criterion) < TUNING.margin
    ]
    if close:
        notes.append(
            f"The choice of count was close: {' or '.join(close)} would do about as well as "
            f"{chosen.count}. See results.selection."
        )
    cramped = chosen.structure == covariance.UNSTRUCTURED and evidence.total_rank < 2 * (
        race.n_params(evidence, 2, chosen.structure)
    )
    if chosen.count == 1 and (evidence.n_domains <= _WEAK_UP_TO or cramped):
        notes.append(
            f"With {evidence.n_domains} domains only a few distant subgroups can be found, so one "
            "subgroup is weak evidence that there are no more."
        )
    if chosen.count == TUNING.most_subgroups:
        notes.append(f"The search stopped at its limit of {TUNING.most_subgroups} subgroups.")
    return tuple(map(Note, notes))
