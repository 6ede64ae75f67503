"""From the search's mixture of equal clouds to the subgroups that are reported."""

from dataclasses import dataclass, replace

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.search import race, unequal
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.sharing import Choices, choose_count_and_sharing, choose_sharing, merge
from diffs_mixed.search.slices import join_slices, landscape
from diffs_mixed.search.stage import Stage
from diffs_mixed.search.tuning import TUNING


@dataclass(frozen=True)
class Outcome:
    """A mixture, and the subgroups that its components make up."""

    mixture: Mixture
    subgroup_of: Array  # (C,) from 0
    sharing: Sharing  # for the estimates; slices keep one Ψ and σ² whatever this is
    criterion: float  # on the sample; under peaks, theirs in place of the slices'

    @classmethod
    def of(cls, mixture: Mixture) -> "Outcome":
        return cls(mixture, np.arange(mixture.count), mixture.sharing, mixture.criterion)

    @property
    def count(self) -> int:
        return int(self.subgroup_of.max()) + 1

    @property
    def has_peaks(self) -> bool:
        return self.count < self.mixture.count


def settle(
    found: Mixture, stages: list[Stage], choices: Choices, free_count: bool
) -> list[Outcome]:
    """The outcomes that were weighed on the last stage's sample, the chosen one last.

    Shape is judged first, with shared variances: domains at a floor are quiet, so slices with
    variances of their own would always beat a peak.
    """
    sample = stages[-1].sample
    if sample is not stages[-1].evidence:
        found = replace(found, criterion=race.criterion(sample, found))
    if not free_count:
        return [*map(Outcome.of, choose_sharing(sample, found, choices))]
    rare = _added_last(found, stages)
    subgroup_of, saving, continuum = join_slices(sample, found, rare)
    subgroup_of = _join_tails(stages[-1].evidence, found, subgroup_of, rare)
    sliced = Outcome(found, subgroup_of, Sharing(), found.criterion - saving)
    if sliced.has_peaks and sliced.count == 1:
        return [Outcome.of(found), sliced]
    start = found
    if sliced.has_peaks:
        (start,) = race.refine(sample, [merge(sample, found, subgroup_of)])
    tried = choose_count_and_sharing(sample, start, choices, subgroup_of[continuum])
    outcomes = [Outcome.of(mixture) for mixture in tried]
    if not sliced.has_peaks:
        return outcomes
    if tried[-1].count == sliced.count and tried[-1].criterion > found.criterion:
        # The slices follow the clouds' shapes better, so they go on placing the domains.
        outcomes.append(replace(sliced, sharing=tried[-1].sharing))
    return [Outcome.of(found), *outcomes]


def _added_last(found: Mixture, stages: list[Stage]) -> Array:
    """(C,) the isolated clumps that were too rare for a sample, which so cannot judge them."""
    rare = np.full(found.count, stages[-1].sample is not stages[-1].evidence)
    if rare.any():
        before = stages[-2].leader.alpha
        rare[((before[:, None] - found.alpha) ** 2).sum(axis=2).argmin(axis=1)] = False
    return rare


def _join_tails(evidence: Evidence, found: Mixture, subgroup_of: Array, rare: Array) -> Array:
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


def finish(evidence: Evidence, outcome: Outcome) -> Outcome:
    """With EM run on `evidence` until it converges. The race leaves even its winner early."""
    mixture, n_domains = outcome.mixture, evidence.n_domains
    tolerance, steps = TUNING.final_tolerance(n_domains), TUNING.final_steps(n_domains)
    if outcome.has_peaks:  # slices go on sliding within their cloud, which moves no label
        tolerance *= 10
    return replace(outcome, mixture=unequal.converge(evidence, mixture, tolerance, steps))
