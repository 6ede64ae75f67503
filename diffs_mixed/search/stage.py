"""What the search knows of one set of domains: its best mixtures, and which cannot win."""

from dataclasses import dataclass, field, replace

import numpy as np

from diffs_mixed.engine.covariance import Structure
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.tuning import TUNING


@dataclass
class Stage:
    """The best mixture of each count on one set of domains."""

    evidence: Evidence
    sample: Evidence  # in canonical order: `evidence` itself, unless that has too many domains
    best: dict[int, Mixture] = field(default_factory=dict)
    explored: set[tuple[int, int]] = field(default_factory=set)
    scores: dict[tuple[int, Structure], float] = field(default_factory=dict)  # or their bounds
    hopeless: set[tuple[int, Structure]] = field(default_factory=set)
    count_past_limit: int | None = None  # of clumps that are too many to search, and fit better

    @property
    def tolerance(self) -> float:
        return TUNING.tolerance(self.evidence.n_domains)

    def carry_over(self, start: Mixture) -> None:
        """Begin with a smaller sample's mixture. On all of many domains passes are dear, so it
        is neither moved nor scored until it has a rival."""
        if self.sample is self.evidence:
            (start,) = race.refine(self.evidence, [start], None, self.tolerance, TUNING.least_steps)
        else:
            start = replace(start, criterion=np.inf, converged=False)
        self.best[start.count] = start

    def enter(self, candidates: list[Mixture], wanted: int | None = None) -> None:
        """Refine candidates and keep those that improve on their count.

        With `wanted`, they race only each other, however many parameters they have.
        """
        rivals = {count: mixture.criterion for count, mixture in self.best.items()}
        if wanted is None:
            candidates = [
                c
                for c in candidates
                if c.count <= TUNING.most_subgroups
                and (c.count == 1 or race.admissible(self.evidence, c.count, c.structure))
            ]
        else:
            candidates = [c for c in candidates if c.count == wanted]
            rivals = {count: score for count, score in rivals.items() if count == wanted}
        steps = TUNING.steps(self.evidence.n_domains)
        for mixture in race.refine(self.evidence, candidates, rivals, self.tolerance, steps):
            kind = mixture.count, mixture.structure
            self.scores[kind] = min(mixture.criterion, self.scores.get(kind, np.inf))
            holder = self.best.get(mixture.count)
            if holder is None or mixture.criterion < holder.criterion:
                self.best[mixture.count] = mixture

    @property
    def leader(self) -> Mixture:
        return min(self.best.values(), key=lambda mixture: mixture.criterion)

    @property
    def choice(self) -> Mixture:
        """The smallest count that is within the margin of the best."""
        limit = self.leader.criterion + TUNING.margin
        return self.best[min(k for k, mixture in self.best.items() if mixture.criterion <= limit)]

    def is_contender(self, candidate: Mixture, richer: Structure, margin: float) -> bool:
        """Whether it may come within `margin` of the leader, given that it can fit no better than
        its count did under a `richer` structure. If not, that bound is kept as its score."""
        count, own = candidate.count, candidate.structure
        if not richer.includes(own) or (count, richer) not in self.scores:
            return True
        bound = self.scores[count, richer] + race.penalty(self.evidence, count, own)
        bound -= race.penalty(self.evidence, count, richer)
        if bound < self.leader.criterion + margin:
            return True
        self.scores.setdefault((count, own), bound)
        return False

    def hopeless_on(self, larger: Evidence) -> set[tuple[int, Structure]]:
        """The counts and structures that lost here by more than further domains can make up.

        A loss of fit grows with the domains, and so at most does a gain. A larger count is never
        hopeless, since they may hold a subgroup that these lack.
        """
        leader, found = self.leader, set()

        def extra_price(evidence: Evidence, kind: tuple[int, Structure]) -> float:
            return race.penalty(evidence, *kind) - race.penalty(
                evidence, leader.count, leader.structure
            )

        for kind, score in self.scores.items():
            gain = leader.criterion - score + extra_price(self.evidence, kind) + TUNING.clear_loss
            gain *= larger.n_domains / self.evidence.n_domains if gain > 0 else 1
            if kind[0] <= leader.count and gain < extra_price(larger, kind):
                found.add(kind)
        return found

    def first_visit(self, mixture: Mixture) -> bool:
        """False for a mixture about as good as one of its count whose moves were tried."""
        step = 20 * self.tolerance
        place = int(mixture.criterion // step)
        fresh = all((mixture.count, place + near) not in self.explored for near in (0, 1))
        self.explored.add((mixture.count, place))
        return fresh
