"""A search that is brief enough to repeat on hundreds of draws, many of them in one array.

A test by simulation keeps its level with any statistic that the data and the draws get alike. So
all get the same kinds of starts and the same number of EM steps, converged or not.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.parallel import spans
from diffs_mixed.search import em, race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Batch, Mixture
from diffs_mixed.search.starts import one_more
from diffs_mixed.search.tuning import TUNING

_ALONE_STEPS = 6  # for a start without rivals, as of one subgroup


class Budget(NamedTuple):
    """For each count of subgroups in each draw."""

    n_worst: int  # starts with a new subgroup, as in `one_more`
    n_random: int
    heat: int  # steps for every start
    finalists: int
    final: int  # further steps for those


def suffices(brief: float, thorough: float) -> bool:
    """Whether the data's gain in a brief search shows enough of that in a thorough one.

    If not, as for a lattice of many subgroups, the draws must be searched thoroughly too. Without
    subgroups that has to be rare, or the choice would raise the level; and a thorough search
    gains about twice as much from one skewed peak.
    """
    return thorough < 4 * max(brief, 0) + 3 * TUNING.margin


@dataclass(frozen=True)
class BriefSearch:
    """Of responses that share one design. Each list of mixtures has one for each response."""

    draws: list[Evidence]
    budget: Budget
    seed: int

    def refined(self, starts: list[Mixture]) -> list[Mixture]:
        return [ends[0] for ends in self._after([[m] for m in starts], _ALONE_STEPS)]

    def grown(self, fewer: list[Mixture], also: list[list[Mixture]] | None = None) -> list[Mixture]:
        """The best from starts with one subgroup more, and from any that a draw has `also`."""
        n_worst, n_random, heat, finalists, final = self.budget
        starts = [
            one_more(evidence, mixture, n_worst, n_random, np.random.default_rng(self.seed))
            for evidence, mixture in zip(self.draws, fewer, strict=True)
        ]
        for own, more in zip(starts, also or [], strict=False):
            own += more
        leaders = [ends[:finalists] for ends in self._after(starts, heat)]
        return [ends[0] for ends in self._after(leaders, final)]

    def _after(self, starts: list[list[Mixture]], steps: int) -> list[list[Mixture]]:
        """For each draw the ends of its starts, the best first."""
        entries = [(at, start) for at, own in enumerate(starts) for start in own]
        ends: list[list[Mixture]] = [[] for _ in starts]
        together = max(em.most_together(self.draws[0], max(m.count for _, m in entries)), 1)
        for span in spans(len(entries), together):
            owners, some = zip(*entries[span], strict=True)
            found = _stepped([self.draws[at] for at in owners], list(some), steps)
            for at, end in zip(owners, found, strict=True):
                ends[at].append(end)
        return [sorted(own, key=lambda end: end.criterion) for own in ends]


def _stepped(draws: list[Evidence], starts: list[Mixture], steps: int) -> list[Mixture]:
    """Each start on its own draw, at the best point of its way."""
    thetas, everyone = np.array([draw.theta for draw in draws]), slice(None)
    evidence = replace(draws[0], within_rss=np.array([draw.within_rss for draw in draws]))
    batch, structures = Batch.of(starts), [start.structure for start in starts]
    tails, way, logliks = race.estimates_tails(evidence), [], []
    step = em.expect(evidence, batch, everyone, thetas)
    for _ in range(steps):
        sums = em.sum_over_domains(evidence, batch, step, everyone)
        way.append(batch := em.maximise(evidence, batch, sums, structures, tails))
        step = em.expect(evidence, batch, everyone, thetas)
        logliks.append(em.loglik(evidence, batch, step))
    prices = np.array([race.penalty(evidence, start.count, start.structure) for start in starts])
    criteria = prices - 2 * np.array(logliks)
    return [
        way[best].mixture(b, starts[b].count, structures[b], float(criteria[best, b]), False)
        for b, best in enumerate(criteria.argmin(axis=0))
    ]
