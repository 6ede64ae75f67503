"""The search for a family other than the Gaussian: splits propose, and the quadrature decides.

Each count starts from the best mixture of one subgroup fewer, with a subgroup cut where its domains
pull its α most unequally. The starts are raced on a few domains and nodes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum, logliks, rule_of
from diffs_mixed.engine.maximise import Maximum, climb
from diffs_mixed.engine.newton import Effort
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.search.challenge import challenge, criterion, heat, simplest
from diffs_mixed.search.order import evenly_spread
from diffs_mixed.search.regrouping import merges, off_the_boundary, scattered, splits
from diffs_mixed.search.tuning import TUNING

_RACE_LEVEL = 1  # the finest rule
_SAME = 0.1  # log-likelihoods of one maximum, as `ROUGH` leaves them


@dataclass
class Summits:
    """The distinct maxima of one count, the best first, each with the starts that reached it."""

    tops: list[Maximum] = field(default_factory=list)
    n_starts: list[int] = field(default_factory=list)

    def add(self, top: Maximum) -> None:
        for at, other in enumerate(self.tops):
            if abs(other.loglik - top.loglik) < _SAME:
                self.n_starts[at] += 1
                return
        at = sum(other.loglik > top.loglik for other in self.tops)
        self.tops.insert(at, top)
        self.n_starts.insert(at, 1)


def sampled(domains: Quadrature, most: int) -> Array:
    """Domains in an order that their names do not affect, spread evenly over their responses."""
    rows = domains.rows.by_trial()  # so that families that are compared get the same domains
    mixed = np.cos(np.arange(1, len(rows.design) + 1)) @ rows.design
    sizes = rows.sums(np.ones(len(rows.y)))
    keys = rows.sums(np.sin(mixed + rows.y)).round(6), sizes, rows.sums(rows.y) / sizes.clip(1)
    return np.lexsort(keys)[evenly_spread(len(sizes), most)]


class Search:
    """A table of mixtures by count. `one` is the maximum of one subgroup.

    A `patient` search takes every good start to its end, and adds some at random.
    """

    def __init__(self, one: Maximum, patient: bool, seed: int = 0) -> None:
        self.table, self._patient = {1: Summits([one], [1])}, patient
        self._rng, self._domains = np.random.default_rng(seed), replace(rule_of(one), level=0)
        self._heat = heat(self._domains)

    @property
    def _racers(self) -> Quadrature:
        return replace(self._heat, level=min(rule_of(self.chosen).level, _RACE_LEVEL))

    def best(self, count: int) -> Maximum:
        return self.table[count].tops[0]

    @property
    def chosen(self) -> Maximum:
        return simplest(map(self.best, sorted(self.table)))

    def reach(self, count: int) -> Maximum:
        """The best of that count, by way of all before it."""
        for fewer in range(1, count):
            if fewer + 1 not in self.table:
                for racer in self._grown(fewer):
                    self._enter(accurate_maximum(self._domains, racer, ROUGH))
        return self.best(count)

    def choose(self, proposals: Iterable[Params]) -> Maximum:
        """Go on until the chosen count has met both its neighbours."""
        most = min(TUNING.most_subgroups, self._domains.n_domains // 2)
        grown, shrunk = set[int](), {1, 2}
        racers = [self._pruned(start) for start in proposals]
        with progress("Searching for subgroups", None, "count") as bar:
            while True:
                for racer in racers:
                    top = challenge(self._domains, racer, self.chosen)
                    self._enter(top or climb(self._domains, racer, effort=Effort(most_steps=0)))
                bar.update()
                count = self.chosen.parameters.count
                if count not in shrunk and count - 1 not in grown:
                    shrunk.add(count)
                    fewer = merges(self._racers, self.best(count).parameters)
                    racers = self._race([*islice(fewer, 2)], keep=1)
                    continue
                # A count that gains much, if not enough, may be on the way to one that does.
                while count in grown and self._is_better(count + 1):
                    count += 1
                if count in grown or count >= most:
                    return self.chosen
                grown.add(count)
                racers = self._grown(count)

    def _pruned(self, start: Params) -> Params:
        """Without the subgroups that add next to nothing on the racers' domains."""
        top = self._climbed(start)
        while top.parameters.count > 2:
            fewer = self._climbed(next(merges(self._racers, top.parameters)))
            if fewer.loglik < top.loglik - TUNING.margin / 2:
                break
            top = fewer
        return top.parameters

    def _climbed(self, start: Params) -> Maximum:
        steps = TUNING.least_steps * (1 + self._patient)
        effort = ROUGH._replace(most_steps=steps).effort(self._racers.n_domains)
        return climb(self._racers, off_the_boundary(start), effort=effort)

    def _is_better(self, count: int) -> bool:
        return count in self.table and criterion(self.best(count)) < criterion(self.chosen)

    def _grown(self, count: int) -> list[Params]:
        parents = self.table[count].tops[: 1 + self._patient]
        starts = [start for top in parents for start in splits(self._racers, top.parameters)]
        if self._patient:
            starts += scattered(self.best(1).parameters, starts, self._rng)
        return self._race(starts, keep=TUNING.random_starts if self._patient else 2)

    def _race(self, starts: list[Params], keep: int) -> list[Params]:
        """The best few after some steps, of twice as many that start best."""
        if len(starts) > 2 * keep:
            values = [logliks(self._racers, start).sum() for start in starts]
            starts = [starts[at] for at in np.argsort(values)[::-1][: 2 * keep]]
        tops = sorted(map(self._climbed, starts), key=lambda top: -top.loglik)
        gaps = -np.diff([top.loglik for top in tops], prepend=np.inf)
        return [
            top.parameters
            for top, gap in zip(tops[:keep], gaps, strict=False)
            if gap > _SAME * (not self._patient) and top.loglik > tops[0].loglik - 2 * TUNING.margin
        ]

    def _enter(self, top: Maximum) -> None:
        self.table.setdefault(top.parameters.count, Summits()).add(top)
