"""The search for subgroups that several outcomes and an event share, or under sampling weights.

Each outcome has been searched alone, and the cells in which those partitions cross are the first
proposal. Merges and splits then lead from count to count.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import ROUGH
from diffs_mixed.engine.joint import Joint
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.engine.newton import in_range
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import starting_logits
from diffs_mixed.search.challenge import criterion, first_within_margin
from diffs_mixed.search.order import evenly_spread
from diffs_mixed.search.regrouping import (
    joint_splits,
    merged,
    nearest_pairs,
    off_the_boundary,
    scattered,
    with_subgroups,
)
from diffs_mixed.search.splitting import Summits
from diffs_mixed.search.tuning import TUNING

Start = Sequence[Params]  # of each part

_ACCURACY = ROUGH._replace(tolerance=0.01, most_steps=40)
_RACE = ROUGH._replace(most_steps=TUNING.least_steps)
_MOST_CELLS = 12  # unless one outcome alone has more subgroups
_MOST_PAIRS = 10
# Subgroups that no outcome shows alone. Correlated outcomes would be sliced without end.
_MOST_FURTHER = 6


class Alone(NamedTuple):
    """What the search of one part has found. An event has one subgroup."""

    params: Params
    labels: Array  # (M,) and −1 for a domain that lacks the part


@dataclass
class JointSearch:
    """A table of mixtures by count. For a `wanted` one it is patient, and adds starts at random."""

    joint: Joint
    alone: Sequence[Alone]
    wanted: int | None
    most: int  # subgroups, if their count is free
    seed: int
    table: dict[int, Summits] = field(default_factory=dict)
    _excesses: dict[Maximum, float] = field(default_factory=dict)

    def _excess(self, top: Maximum) -> float:
        """What BIC gains on the parts one by one, beyond what their own subgroups give them.

        More subgroups always fit a skewed outcome or an odd hazard better. An outcome's own search
        has told subgroups from such shapes, so further ones must show in how the parts go together.
        """
        if top not in self._excesses:
            points = enumerate(() if self.wanted else top.points)
            gains = (self.joint.alone(j).value([at]) - self._own_logliks[j] for j, at in points)
            self._excesses[top] = 2 * sum(max(gain, 0) for gain in gains)
        return self._excesses[top]

    def _standing(self, top: Maximum) -> float:
        return criterion(top) + self._excess(top)

    @cached_property
    def _own_logliks(self) -> list[float]:
        each = (self.joint.alone(j).climb([a.params], _ACCURACY) for j, a in enumerate(self.alone))
        return [top.loglik for top in each]

    def best(self, count: int) -> Maximum:
        return min(self.table[count].tops, key=self._standing)

    @property
    def criteria(self) -> dict[Maximum, float]:
        """Of the `wanted` count's maxima; or else of each count's best, which is charged with no
        less excess than a smaller count, so that it must win by plain BIC too."""
        counts = sorted(self.table)
        tops = self.table[self.wanted].tops if self.wanted else [*map(self.best, counts)]
        excesses = np.maximum.accumulate([*map(self._excess, tops)])
        return {top: criterion(top) + excess for top, excess in zip(tops, excesses, strict=True)}

    @property
    def chosen(self) -> Maximum:
        return first_within_margin(self.criteria)

    def enter(self, start: Start) -> None:
        if (top := in_range(lambda: self.joint.climb(start, _ACCURACY))) is not None:
            self.table.setdefault(start[0].count, Summits()).add(top)

    def fill(self) -> None:
        wanted = self.wanted
        self.enter(pooled(self.joint, self.alone))
        self.enter(cells := crossed(self.alone))
        with progress("Searching for shared subgroups", None, "count") as bar:
            for count in range(cells[0].count, 2, -1):
                if count not in self.table or count <= (wanted or self.chosen.parameters.count - 1):
                    break
                self._race([*self._merges(self.best(count).points)])
                bar.update()
            count = 1 if wanted else max(self.chosen.parameters.count - 1, 1)
            # One count past the chosen, since a small gain may be on the way to a large one.
            most = min(self.most, cells[0].count + _MOST_FURTHER)
            while count in self.table and count < (wanted or most):
                if not wanted and count > self.chosen.parameters.count + self._gains(count):
                    break
                self._race(self._splits(count))
                count += 1
                bar.update()

    def _gains(self, count: int) -> bool:
        return self.criteria[self.best(count)] < self.criteria[self.chosen] + TUNING.margin

    def _merges(self, points: Start) -> Iterator[Start]:
        for pair in nearest_pairs(points)[:_MOST_PAIRS]:
            yield [merged(*each, pair) for each in zip(self.joint.parts, points, strict=True)]

    def _splits(self, count: int) -> list[Start]:
        weights, starts = 1 if self.joint.weights is None else self.joint.weights, list[Start]()
        for top in sorted(self.table[count].tops, key=self._standing)[:2]:
            starts += joint_splits(self.joint.parts, top.points, top.membership * weights)
        return starts

    def _race(self, starts: list[Start]) -> None:
        """Those that start best take some steps, and the best of them go on."""
        keep, lots = TUNING.random_starts if self.wanted else 3, []
        if self.wanted and starts[0][0].count > 1:
            rng, ones = np.random.default_rng([self.seed, len(starts)]), self.best(1).points
            each = zip(ones, zip(*starts, strict=True), strict=True)
            lots = [*zip(*(scattered(one, own, rng) for one, own in each), strict=True)]
        values = [in_range(partial(self.joint.value, start)) or -np.inf for start in starts]
        racers = [starts[at] for at in np.argsort(values)[::-1][: 2 * keep]] + lots
        tops = [top for start in racers if (top := self._raced(start)) is not None]
        for top in sorted(tops, key=self._standing)[:keep]:
            self.enter(top.points)

    def _raced(self, start: Start) -> Maximum | None:
        return in_range(lambda: self.joint.climb([*map(off_the_boundary, start)], _RACE))


def pooled(joint: Joint, alone: Sequence[Alone]) -> Start:
    """Each part's subgroups as one."""
    start = []
    for part, (params, _) in zip(joint.parts, alone, strict=True):
        while params.count > 1:
            params = merged(part, params, (0, 1))
        start.append(off_the_boundary(replace(params, logits=0 * params.logits)))
    return start


def crossed(alone: Sequence[Alone]) -> Start:
    """A subgroup for each large cell of the parts' own partitions, and for each of their labels."""
    labels = np.array([own.labels for own in alone])
    cells, sizes = np.unique(labels.clip(0), axis=1, return_counts=True)
    cells, sizes = cells[:, np.argsort(-sizes, kind="stable")], np.sort(sizes)[::-1]
    is_kept = (sizes >= TUNING.enough_domains) & (np.arange(len(sizes)) < _MOST_CELLS)
    for own in cells:
        is_kept[np.unique(own, return_index=True)[1]] = True
    logits = starting_logits(sizes[is_kept], alone[0].params.logits.shape[1])
    each = (with_subgroups(a.params, at) for a, at in zip(alone, cells[:, is_kept], strict=True))
    return [off_the_boundary(replace(params, logits=logits)) for params in each]


def found(
    joint: Joint, alone: Sequence[Alone], wanted: int | None, most: int, seed: int
) -> tuple[JointSearch, Maximum]:
    """A rough maximum on all the domains, with the table from which it came."""
    one = pooled(joint, alone)
    joint = joint.with_rules_for(one, ROUGH)
    whole = JointSearch(joint, alone, wanted, most, seed)
    if joint.n_domains <= TUNING.whole_sample:
        whole.fill()
        return whole, whole.chosen
    key = sum(
        p.densities(each, slice(None))[0].log_density
        for p, each in zip(joint.parts, one, strict=True)
    )
    some = np.argsort(key)[evenly_spread(joint.n_domains, TUNING.whole_sample)]
    sample = JointSearch(joint.of(some), alone, wanted, most, seed)
    sample.fill()
    count = sample.chosen.parameters.count
    # All of them can show a subgroup that the sample cannot.
    for each in {count, wanted or count + 1} & sample.table.keys():
        whole.enter(sample.best(each).points)
    cells = crossed(alone)
    if not wanted and cells[0].count > count:
        whole.enter(cells)
    return whole, whole.chosen
