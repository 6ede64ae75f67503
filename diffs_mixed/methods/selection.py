"""What the default method tells of its choice: the table of candidates, and notes on it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from diffs_mixed.engine import covariance
from diffs_mixed.exceptions import IdentificationWarning, LimitError
from diffs_mixed.methods.base import Note
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.settle import Outcome
from diffs_mixed.search.stage import Stage
from diffs_mixed.search.tuning import TUNING

_WEAK_UP_TO = 30  # domains


Row = dict[str, Any]


def selection_rows(stages: list[Stage], weighed: list[Outcome], chosen: Outcome) -> list[Row]:
    """For each set of domains that the search saw, the best candidate of each count.

    `weighed` were compared on the last stage's sample, and `chosen` is the last of them, finished.
    """
    *earlier, last = stages
    by_evidence = [(s.evidence, [*map(Outcome.of, s.best.values())]) for s in earlier]
    searched = [Outcome.of(m) for m in last.best.values() if m.criterion < np.inf]
    if last.sample is last.evidence:
        final = searched + weighed
    elif len(weighed) > 1:
        by_evidence.append((last.sample, weighed))
        final = []
    else:
        final = searched
    if not chosen.has_peaks:
        chosen = Outcome.of(chosen.mixture)
    rows = [row for evidence, outcomes in by_evidence for row in _rows(evidence, outcomes, None)]
    return [*rows, *_rows(last.evidence, final, chosen)]


def _rows(evidence: Evidence, outcomes: list[Outcome], chosen: Outcome | None) -> Iterable[Row]:
    best = {outcome.count: outcome for outcome in sorted(outcomes, key=lambda o: -o.criterion)}
    if chosen is not None:
        best[chosen.count] = chosen
    lowest = min(outcome.criterion for outcome in best.values())
    for count, outcome in sorted(best.items()):
        mixture = outcome.mixture
        yield {
            "n_subgroups": count,
            "criterion": outcome.criterion - lowest,
            "chosen": outcome is chosen,
            "n_domains": evidence.n_domains,
            "cov_structure": str(mixture.structure) if evidence.variances.r else "none",
            "tail_df": mixture.tail_df,
            "converged": mixture.converged or (outcome.has_peaks and count == 1),
            **outcome.sharing._asdict(),
            "skewed": outcome.has_peaks,
        }


def selection_notes(rows: list[Row], chosen: Outcome, stages: list[Stage]) -> tuple[Note, ...]:
    notes, mixture, evidence = [], chosen.mixture, stages[-1].evidence
    if chosen.has_peaks:
        peaks = (
            "one skewed or bounded peak explains"
            if chosen.count == 1
            else (f"{chosen.count} peaks, not all of them symmetric, explain")
        )
        notes.append(
            f"Symmetric subgroups would need {mixture.count} slices, but {peaks} the domains as "
            f"well. n_subgroups={mixture.count} gives slices, as a description."
        )
    final = {row["n_subgroups"]: row for row in rows if row["n_domains"] == evidence.n_domains}
    level = final.pop(chosen.count)["criterion"]
    if close := [k for k, row in final.items() if abs(row["criterion"] - level) < TUNING.margin]:
        notes.append(
            f"The choice of count was close: {' or '.join(map(str, close))} would do about as well "
            f"as {chosen.count}. See results.selection."
        )
    cramped = mixture.structure == covariance.UNSTRUCTURED and evidence.total_rank < 2 * (
        race.n_params(evidence, 2, mixture.structure)
    )
    if chosen.count == 1 and (evidence.n_domains <= _WEAK_UP_TO or cramped):
        notes.append(
            f"With {evidence.n_domains} domains only a few distant subgroups can be found, so one "
            "subgroup is weak evidence that there are no more."
        )
    return *map(Note, notes), *_past_limit(mixture.count, stages)


def _past_limit(count: int, stages: list[Stage]) -> list[Note]:
    limit = f"The search is limited to {TUNING.most_subgroups} subgroups"
    remedy = (
        "Cluster the domain_params of a fit with method='gls' another way, and pass the partition "
        "as subgroups=."
    )
    if clumps := max(stage.count_past_limit or 0 for stage in stages):
        raise LimitError(
            f"{limit}, and the domains seem to form about {clumps:,}. {remedy} For a coarser "
            "description, give n_subgroups=."
        )
    note = Note(f"{limit}, and there may be more. {remedy}", IdentificationWarning)
    return [note] * (count >= TUNING.most_subgroups)
