"""The search for a family other than the Gaussian: splits propose, and the quadrature decides.

Each count starts from the best mixture of one subgroup fewer, with a subgroup cut where its domains
pull its α most unequally. The starts are raced on a few domains and nodes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from scipy.special import softmax

from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum, logliks, rule_of
from diffs_mixed.engine.maximise import Maximum, climb
from diffs_mixed.engine.newton import Effort
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import log_prior
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.search.order import evenly_spread
from diffs_mixed.search.tuning import TUNING

_CUT_SHARES = (0.5, 0.12, 0.88)  # of a subgroup's domains that fall on one side
_LONGEST_SHIFT = 3.0  # of α in working units; one step from a count's score can be far longer
_RACE_ROWS = 5000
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


def criterion(top: Maximum) -> float:
    """BIC, which counts the domains, without the family's constants."""
    return float(len(top.vector) * np.log(top.likelihood.domains.n_domains) - 2 * top.loglik)


def simplest(tops: Iterable[Maximum]) -> Maximum:
    """The first of those within the margin of the best."""
    best = min(map(criterion, tops := list(tops)))
    return next(top for top in tops if criterion(top) <= best + TUNING.margin)


def sampled(domains: Quadrature, most: int) -> Array:
    """Domains in an order that their names do not affect, spread evenly over their responses."""
    rows = domains.rows
    mixed = np.cos(np.arange(1, len(rows.design) + 1)) @ rows.design
    sizes = rows.sums(np.ones(len(rows.y)))
    keys = rows.sums(np.sin(mixed + rows.y)).round(6), sizes, rows.sums(rows.y) / sizes.clip(1)
    return np.lexsort(keys)[evenly_spread(len(sizes), most)]


class Search:
    """A table of mixtures by count. `one` is the maximum of one subgroup on the `domains`.

    A `patient` search takes every start to its end, and adds some at random.
    """

    def __init__(self, one: Maximum, patient: bool, seed: int = 0) -> None:
        self.table, self._patient = {1: Summits([one], [1])}, patient
        self._rng, self._domains = np.random.default_rng(seed), rule_of(one)
        size = max(int(np.searchsorted(self._domains.rows.edges, _RACE_ROWS)), TUNING.patch)
        some = (
            self._domains
            if self._domains.n_domains < 1.5 * size
            else self._domains.of(np.arange(size))
        )
        self._racers = replace(some, level=min(some.level, _RACE_LEVEL))

    def best(self, count: int) -> Maximum:
        return self.table[count].tops[0]

    @property
    def chosen(self) -> Maximum:
        return simplest(map(self.best, sorted(self.table)))

    def reach(self, count: int) -> Maximum:
        """The best of that count, by way of all before it."""
        for fewer in range(1, count):
            if fewer + 1 not in self.table:
                self._grow(fewer)
        return self.best(count)

    def choose(self, proposals: Iterable[Params] = ()) -> Maximum:
        """Go on until the chosen count has met both its neighbours."""
        most = min(TUNING.most_subgroups, self._domains.n_domains // 2)
        grown, shrunk = set[int](), {1, 2}
        for start in proposals:
            top = self._race([start], keep=1)[0]
            one = climb(self._racers, self.best(1).parameters, effort=self._effort(2))
            if criterion(top) < criterion(one):
                self._enter([top])
        with progress("Searching for subgroups", None, "count") as bar:
            while True:
                count = self.chosen.parameters.count
                # A count that gains much, if not enough, may be on the way to one that does.
                count += count in grown and self._is_promising(count + 1)
                if count not in grown and count < most:
                    grown.add(count)
                    self._grow(count)
                elif (count := self.chosen.parameters.count) not in shrunk:
                    shrunk.add(count)
                    if count - 1 not in grown:
                        self._enter(self._race([*_merges(self.best(count).parameters)], keep=1))
                else:
                    return self.chosen
                bar.update()

    def _is_promising(self, count: int) -> bool:
        return (
            count in self.table
            and criterion(self.best(count)) < criterion(self.chosen) + TUNING.margin
        )

    def _effort(self, steps: int) -> Effort:
        return ROUGH._replace(most_steps=steps).effort(self._racers.n_domains)

    def _grow(self, count: int) -> None:
        parents = self.table[count].tops[: 1 + self._patient]
        starts = [start for top in parents for start in _splits(self._racers, top.parameters)]
        if self._patient:
            starts += _scattered(self.best(1).parameters, starts, self._rng)
        self._enter(self._race(starts, keep=TUNING.random_starts if self._patient else 2))

    def _race(self, starts: list[Params], keep: int) -> list[Maximum]:
        """The best few after some steps, of three times as many that start best."""
        if len(starts) > 3 * keep:
            values = [logliks(self._racers, start).sum() for start in starts]
            starts = [starts[at] for at in np.argsort(values)[::-1][: 3 * keep]]
        effort = self._effort(TUNING.least_steps * (1 + self._patient))
        tops = [climb(self._racers, start, effort=effort) for start in starts]
        tops.sort(key=lambda top: -top.loglik)
        return [top for top in tops[:keep] if top.loglik > tops[0].loglik - 2 * TUNING.margin]

    def _enter(self, racers: list[Maximum]) -> None:
        for racer in racers:
            top = accurate_maximum(
                replace(self._domains, level=self._racers.level), racer.parameters, ROUGH
            )
            self.table.setdefault(top.parameters.count, Summits()).add(top)


def with_subgroups(params: Params, subgroups: list[int]) -> Params:
    """Copies of some, which may repeat."""
    parts = {
        name: getattr(params, name)[subgroups] for name in ("alpha", "logits", "roots", "scales")
    }
    return replace(params, **parts)


def _splits(domains: Quadrature, params: Params) -> Iterator[Params]:
    """Starts with one more subgroup."""
    (count, q), every = params.alpha.shape, [*range(params.count)]
    densities = domains.densities(params, slice(None))
    joint = np.array([each.log_density for each in densities])
    membership = softmax(joint + log_prior(params.logits, domains.terms), axis=0)
    for k, weights in enumerate(membership / membership.sum(axis=1, keepdims=True).clip(1e-300)):
        scores, hessian, _ = densities[k].derivatives(
            np.zeros((0, *params.roots[k].shape)), weights
        )
        # In units of a typical domain's own error, where one population has a spread of 1.
        values, vectors = np.linalg.eigh(-hessian[:q, :q])
        sizes = np.sqrt(np.abs(values).clip(1e-3))
        root, pulls = vectors / sizes, (vectors / sizes).T @ scores[:q]
        # Random effects hide a gap from that spread, but not from their own or from the skewness.
        effects = (vectors * sizes).T @ domains.model.variances.design[:q] @ params.roots[k]
        axes = np.linalg.eigh(pulls * weights @ pulls.T + effects @ effects.T)[1].T[::-1]
        skew = pulls * weights @ (pulls**2).sum(axis=0)
        cuts = [(axis, share) for axis in axes[: TUNING.cuts] for share in _CUT_SHARES]
        for axis, share in cuts + [(skew, _CUT_SHARES[-1])] * (q > 1):
            order = np.argsort(axis @ pulls, kind="stable")
            below = np.diff(np.minimum(np.r_[0, np.cumsum(weights[order])], share))
            sides = np.array([below / share, (weights[order] - below) / (1 - share)])
            shifts = sides @ pulls[:, order].T @ root.T
            shifts /= (np.linalg.norm(shifts, axis=1, keepdims=True) / _LONGEST_SHIFT).clip(1)
            start = with_subgroups(params, [*every, k])
            start.alpha[[k, count]] += shifts
            start.logits[[k, count], 0] += np.log([share, 1 - share])
            yield replace(start, roots=start.roots * (1 - 1.5 * share * (1 - share) / count))


def _scattered(one: Params, splits: list[Params], rng: np.random.Generator) -> list[Params]:
    """Equal subgroups at random, as widely spread as those of the `splits`."""
    centres = np.vstack([start.alpha for start in splits]) - one.alpha
    centres, start = (
        centres.clip(-_LONGEST_SHIFT, _LONGEST_SHIFT),
        with_subgroups(one, [0] * splits[0].count),
    )
    shocks = rng.standard_normal((TUNING.random_starts, start.count, len(centres)))
    return [
        replace(
            start, alpha=one.alpha + shock @ centres / np.sqrt(len(centres)), roots=start.roots / 2
        )
        for shock in shocks
    ]


def _merges(params: Params) -> Iterator[Params]:
    """Starts with one of the nearest two subgroups made one."""
    shares = softmax(params.logits[:, 0])

    def cost(pair: tuple[int, int]) -> float:
        gap = params.alpha[pair[0]] - params.alpha[pair[1]]
        return float(gap @ gap / (1 / shares[list(pair)].clip(1e-12)).sum())

    for kept, gone in sorted(combinations(range(params.count), 2), key=cost)[
        : TUNING.random_starts
    ]:
        start, pair = (
            with_subgroups(params, [k for k in range(params.count) if k != gone]),
            [kept, gone],
        )
        start.alpha[kept] = np.average(params.alpha[pair], 0, shares[pair] + 1e-12)
        start.logits[kept, 0] = np.logaddexp(*params.logits[pair, 0])
        yield start
