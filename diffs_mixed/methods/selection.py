"""What the default method tells of its choice: the table of candidates, and notes on it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from diffs_mixed.engine import covariance
from diffs_mixed.exceptions import IdentificationWarning, LimitError
from diffs_mixed.methods.base import Note
from diffs_mixed.search import race
from diffs_mixed.search.choice import Choice
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.search import Search
from diffs_mixed.search.table import Candidate, Table
from diffs_mixed.search.tuning import TUNING

_WEAK_UP_TO = 30  # domains


Row = dict[str, Any]


def selection_rows(search: Search, choice: Choice) -> list[Row]:
    """For each set of domains that the search saw, the best candidate of each count."""
    last, chosen = search.last, choice.chosen
    tables = search.tables[:-1] + [choice.table] * (
        choice.table is not last and len(choice.table.rows) > 1
    )
    rows = [row for table in tables for row in _rows(table.evidence, [*table.rows.values()], None)]
    final = [*(search.whole or last).rows.values(), *last.rows.values()]
    if not chosen.has_peaks:
        chosen = Candidate.of(chosen.mixture)
    return [*rows, *_rows(last.evidence, [c for c in final if c.criterion < np.inf], chosen)]


def _rows(
    evidence: Evidence, candidates: list[Candidate], chosen: Candidate | None
) -> Iterable[Row]:
    best = {
        candidate.count: candidate for candidate in sorted(candidates, key=lambda o: -o.criterion)
    }
    if chosen is not None:
        best[chosen.count] = chosen
    lowest = min(candidate.criterion for candidate in best.values())
    for count, candidate in sorted(best.items()):
        mixture = candidate.mixture
        yield {
            "n_subgroups": count,
            "criterion": candidate.criterion - lowest,
            "chosen": candidate is chosen,
            "n_domains": evidence.n_domains,
            "cov_structure": str(mixture.structure) if evidence.variances.r else "none",
            "tail_df": mixture.tail_df,
            "converged": mixture.converged or (candidate.has_peaks and count == 1),
            **candidate.sharing._asdict(),
            "skewed": candidate.has_peaks,
        }


def selection_notes(rows: list[Row], chosen: Candidate, last: Table) -> tuple[Note, ...]:
    notes, mixture, evidence = [], chosen.mixture, last.evidence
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
    return *map(Note, notes), *_past_limit(mixture.count, last.count_past_limit)


def _past_limit(count: int, clumps: int | None) -> list[Note]:
    limit = f"The search is limited to {TUNING.most_subgroups} subgroups"
    remedy = (
        "Cluster the domain_params of a fit with method='gls' another way, and pass the partition "
        "as subgroups=."
    )
    if clumps:
        raise LimitError(
            f"{limit}, and the domains seem to form about {clumps:,}. {remedy} For a coarser "
            "description, give n_subgroups=."
        )
    note = Note(f"{limit}, and there may be more. {remedy}", IdentificationWarning)
    return [note] * (count >= TUNING.most_subgroups)
