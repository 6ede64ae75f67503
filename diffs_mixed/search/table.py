"""The table of candidates by count, variances and shape, and the one rule that chooses."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import SHARED, Sharing
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.tuning import TUNING

_FROM_SIMPLEST = "common", "proportional", "subgroup"


@dataclass(frozen=True)
class Candidate:
    """A mixture, and the subgroups that its components make up."""

    mixture: Mixture
    subgroup_of: Array  # (C,) from 0; the components of one subgroup are slices of a skewed peak
    sharing: Sharing  # for the estimates; slices keep one Ψ and σ² whatever this is
    criterion: float  # under peaks, theirs in place of the slices'

    @classmethod
    def of(cls, mixture: Mixture) -> "Candidate":
        return cls(mixture, np.arange(mixture.count), mixture.sharing, mixture.criterion)

    @property
    def count(self) -> int:
        return int(self.subgroup_of.max()) + 1

    @property
    def has_peaks(self) -> bool:
        return self.count < self.mixture.count

    @property
    def kind(self) -> tuple[int, bool, int, int]:
        """Its place in the table. Simpler kinds sort first."""
        re_var, resid_var = map(_FROM_SIMPLEST.index, self.mixture.sharing)
        return self.count, self.has_peaks, re_var, resid_var


def simplest_within_margin(candidates: Iterable[Candidate]) -> Candidate:
    """The rule: the fewest subgroups, then the plainest shape and variances, that come close."""
    ranked = sorted(candidates, key=lambda candidate: candidate.kind)
    limit = min(candidate.criterion for candidate in ranked) + TUNING.margin
    return next(candidate for candidate in ranked if candidate.criterion <= limit)


@dataclass
class Table:
    """The best candidate of each kind, scored on one set of domains."""

    evidence: Evidence
    rows: dict[tuple[int, bool, int, int], Candidate] = field(default_factory=dict)
    count_past_limit: int | None = None  # of clumps that are too many to search, and fit better

    def add(self, candidate: Candidate) -> None:
        holder = self.rows.get(candidate.kind)
        if holder is None or candidate.criterion < holder.criterion:
            self.rows[candidate.kind] = candidate

    def enter(self, starts: list[Mixture], wanted: int | None = None) -> None:
        """Race mixtures with shared variances against the table, and add their ends.

        With `wanted`, only those of that count race, however many parameters they have.
        """
        evidence, size = self.evidence, self.evidence.n_domains
        rivals = {count: mixture.criterion for count, mixture in self.plain.items()}
        if wanted is None:
            starts = [s for s in starts if race.admissible(evidence, s.count, s.structure)]
        else:
            starts = [start for start in starts if start.count == wanted]
            rivals = {count: score for count, score in rivals.items() if count == wanted}
        for end in race.refine(evidence, starts, rivals, TUNING.stop(size), TUNING.steps(size)):
            self.add(Candidate.of(end))

    @property
    def plain(self) -> dict[int, Mixture]:
        """By count, the mixture of symmetric subgroups that share their variances."""
        rows = self.rows.values()
        return {c.count: c.mixture for c in rows if not c.has_peaks and c.mixture.sharing == SHARED}

    @property
    def leader(self) -> Mixture:
        """The best of the `plain` ones."""
        return min(self.plain.values(), key=lambda mixture: mixture.criterion)

    @property
    def choice(self) -> Candidate:
        return simplest_within_margin(self.rows.values())

    def only(self, counts: Iterable[int]) -> "Table":
        counts = set(counts)
        rows = {kind: row for kind, row in self.rows.items() if row.count in counts}
        return Table(self.evidence, rows, self.count_past_limit)
