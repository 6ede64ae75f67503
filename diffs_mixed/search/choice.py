"""Fill the table with counts, shapes and variances, and choose the subgroups once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.search import race, unequal
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.search import Search
from diffs_mixed.search.sharing import Choices, enter_fewer, enter_sharings, merge
from diffs_mixed.search.slices import join_slices, landscape
from diffs_mixed.search.table import Candidate, Table, simplest_within_margin
from diffs_mixed.search.tuning import TUNING


class Choice(NamedTuple):
    chosen: Candidate  # converged on all the domains
    table: Table  # from which it was chosen


def choose(search: Search, choices: Choices, free_count: bool) -> Choice:
    """`search.last` holds the counts that may be chosen."""
    table, found = search.last, search.last.choice.mixture
    if table.evidence is not search.sample:  # shapes and variances are judged on the sample
        table = Table(search.sample, count_past_limit=table.count_past_limit)
        table.add(Candidate.of(replace(found, criterion=race.criterion(search.sample, found))))
    start = table.choice.mixture
    if free_count:
        _enter_shapes_and_variances(table, search, start, choices)
    else:
        enter_sharings(table, start, choices)
    chosen = simplest_within_margin(choices.allowed(table.rows.values()))
    if chosen.has_peaks:  # a skewed subgroup may still have variances of its own
        alike = [row for row in table.only([chosen.count]).rows.values() if not row.has_peaks]
        sharing = simplest_within_margin(choices.allowed(alike)).sharing if alike else SHARED
        chosen = replace(chosen, sharing=sharing)
    if table is not search.last:  # back to all the domains, where `found` may have been scored
        unscored = replace(chosen.mixture, converged=False, criterion=np.inf)
        chosen = replace(chosen, mixture=found if chosen.mixture is start else unscored)
    return Choice(_converged(search.last.evidence, chosen), table)


def _enter_shapes_and_variances(
    table: Table, search: Search, start: Mixture, choices: Choices
) -> None:
    """Slices of one peak are never offered variances of their own: those at a floor are quiet,
    and would always win."""
    subgroup_of, saving, continuum = join_slices(table.evidence, start, search.rare)
    subgroup_of = _with_tails(search.last.evidence, start, subgroup_of, search.rare)
    peaks = Candidate(start, subgroup_of, SHARED, start.criterion - saving)
    if peaks.has_peaks:
        table.add(peaks)
        if peaks.count == 1:
            return
        (start,) = race.refine(table.evidence, [merge(table.evidence, start, subgroup_of)])
        table.add(Candidate.of(start))
    # Nor are many slices of a continuum, which only describe it: that would double a fit's time.
    offered = choices if len(continuum) < TUNING.continuum_slices else choices.simplest
    start = enter_sharings(table, start, offered)
    enter_fewer(table, start, choices, subgroup_of[continuum])


def _with_tails(evidence: Evidence, found: Mixture, subgroup_of: Array, rare: Array) -> Array:
    """A `rare` clump beside a skewed peak is part of its tail, unless all domains show a gap."""
    in_peak = np.bincount(subgroup_of)[subgroup_of] > 1
    if not (rare.any() and in_peak.any()):
        return subgroup_of
    land, subgroup_of = landscape(evidence, found), subgroup_of.copy()
    for k in np.flatnonzero(rare).tolist():
        nearest = int(np.where(rare, np.inf, land.distances[k]).argmin())
        if in_peak[nearest] and land.valley_pvalue(k, nearest) >= TUNING.gap_level:
            subgroup_of[k] = subgroup_of[nearest]
    return np.unique(subgroup_of, return_inverse=True)[1]


def _converged(evidence: Evidence, candidate: Candidate) -> Candidate:
    """The race leaves even its winner early. One peak needs no mixture."""
    if candidate.mixture.converged or (candidate.has_peaks and candidate.count == 1):
        return candidate
    # Slices go on sliding within their cloud, which moves no label.
    tolerance = TUNING.final_stop(evidence.n_domains) * (10 if candidate.has_peaks else 1)
    steps = TUNING.final_steps(evidence.n_domains)
    return replace(
        candidate, mixture=unequal.converge(evidence, candidate.mixture, tolerance, steps)
    )
