"""The partition with the least sum of squares, as in Bonhomme and Manresa (2015).

Many partitions descend at once by moves of single domains. The best are then shaken, by giving a
subgroup's place to one domain, and descend again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.block_arrow import eliminate
from diffs_mixed.engine.prior import filled
from diffs_mixed.engine.reduced import Reduced, some_domains
from diffs_mixed.methods.base import Grouping, Problem, only_candidate, without_choice
from diffs_mixed.methods.scoring import Scorer
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.tuning import TUNING

MOST_DOMAINS = 100_000
_STEP_ENTRIES = 600_000  # of the scores of all partitions that descend together
_MOST_AT_ONCE = 96
_MOST_STEPS = 40
_PARENTS = 8
_IDLE_ROUNDS = 5  # without a better partition, after which the search ends
_MOST_ROUNDS = 40
_COUNTS_PAST_BEST = 3
_RIDGE = 1e-9  # for a subgroup whose domains cannot see a coefficient


class _Solved(NamedTuple):
    """Of B partitions."""

    squares: Array  # (B,) the residual sum
    alpha: Array  # (B, K, q)
    beta: Array  # (B, p)
    blocks: Array  # (B, K, q, q) ZᵀZ
    sizes: Array  # (B, K) their traces


class Squares:
    """The sums of squares of partitions, as labels (B, M), into `count` subgroups."""

    def __init__(self, data: Reduced, count: int) -> None:
        self.count, q = count, data.q
        rows = data.rows[:q, [*range(q), *range(data.u, data.rows.shape[1])]]
        self._products = la.matmul(la.transpose(rows[:, :q]), rows)  # Zᵀ[Z X y]
        common = la.transpose(data.rows[:, data.u :])
        self._corner = data.within + la.summed_product(common, common)
        self._corner[:-1, :-1] += _RIDGE * np.eye(data.p)
        self._own = np.ascontiguousarray(self._products[:, :q])
        self._sizes = la.diagonal(self._own).sum(axis=0) + _RIDGE

    def solve(self, labels: Array) -> _Solved:
        q, members = len(self._own), 1.0 * (labels[:, None] == np.arange(self.count)[:, None])
        flat = members.reshape(-1, labels.shape[1]) @ self._products.reshape(-1, labels.shape[1]).T
        sums, sizes = flat.reshape(len(labels), self.count, q, -1), members @ self._sizes
        blocks = sums[..., :q] + _RIDGE * (1 + sizes[..., None, None]) * np.eye(q)
        alpha, beta, _, schur = eliminate(blocks, sums[..., q:], self._corner)
        squares = schur[:, -1, -1] - (beta * schur[:, :-1, -1]).sum(axis=1)
        return _Solved(squares, alpha, beta, blocks, sizes)

    def _errors(self, alpha: Array, beta: Array) -> tuple[Array, Array]:
        """Squares (B, K, M) about each α, up to a term for each domain, and scores (B, K, q, M)."""
        q = len(self._own)
        moments = np.tensordot(np.c_[-beta, np.ones(len(beta))], self._products[:, q:], (1, 1))
        scores = moments[:, None] - np.tensordot(alpha, self._own, 1)
        return -(alpha @ moments + (alpha[:, :, None] @ scores)[:, :, 0]), scores

    def nearest(self, alpha: Array, beta: Array) -> Array:
        """Labels by the least squares about α (B, K, q), with no subgroup left empty."""
        errors = self._errors(alpha, beta)[0]
        losses = (errors - errors.min(axis=1, keepdims=True)) / (np.ptp(errors) + _RIDGE)
        return np.array([filled(loss.argmin(axis=0), 1 - loss, 0 * loss[0]) for loss in losses])

    def best_moves(self, labels: Array, solved: _Solved) -> tuple[Array, Array]:
        """Each domain's best other subgroup (B, M), and about what moving there would gain.

        This is Hartigan's rule, which allows for the move of both α. It is exact if the domains
        have the same design and there is no β.
        """
        errors, scores = self._errors(solved.alpha, solved.beta)
        pulls = (scores * (np.linalg.inv(solved.blocks) @ scores)).sum(axis=2)
        own, sizes = labels[:, None] == np.arange(self.count)[:, None], solved.sizes[..., None]
        left = (sizes - self._sizes).clip(_RIDGE * sizes)
        costs = errors + pulls * sizes / np.where(own, left, -(sizes + self._sizes))
        staying, costs = np.where(own, costs, 0).sum(axis=1), np.where(own, np.inf, costs)
        has_company = np.take_along_axis(own.sum(axis=2), labels, axis=1) > 1
        return costs.argmin(axis=1), np.where(has_company, staying - costs.min(axis=1), -np.inf)

    def own_centres(self, solved: _Solved) -> Array:
        """(M, q) each domain's own α, near the first partition's mean where its rows say little."""
        mean = solved.alpha[:1].mean(axis=1, keepdims=True)
        scores = self._errors(mean, solved.beta[:1])[1][0, 0]
        inverse = la.invert(self._own + 0.01 * self._own.mean(axis=-1, keepdims=True))[0]
        return mean[0] + la.matvec(inverse, scores).T

    def descend(self, labels: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The best partition on each one's way down, and its squares (B,)."""
        best, least, running = labels.copy(), np.full(len(labels), np.inf), np.arange(len(labels))
        for _ in range(_MOST_STEPS):
            solved = self.solve(labels)
            better = solved.squares < least[running]
            best[running[better]], least[running[better]] = labels[better], solved.squares[better]
            targets, gains = self.best_moves(labels, solved)
            going = gains.max(axis=1) > _RIDGE
            if not going.any():
                break
            # Moves made together can undo each other, so only some are.
            surest = gains == gains.max(axis=1, keepdims=True)
            some = (gains > 0) & (rng.random(labels.shape) < np.where(better, 0.7, 0.2)[:, None])
            moved = np.where(surest | some, targets, labels)
            whole = (moved[:, None] == np.arange(self.count)[:, None]).any(axis=2).all(axis=1)
            single = np.where(surest & (np.cumsum(surest, axis=1) == 1), targets, labels)
            labels, running = np.where(whole[:, None], moved, single)[going], running[going]
        return best, least

    def polish(self, labels: Array, width: int) -> Array:
        """Of one partition (M,): try the `width` likeliest moves exactly, until none helps."""
        for _ in range(10 * _MOST_STEPS):
            solved = self.solve(labels[None])
            targets, gains = (part[0] for part in self.best_moves(labels[None], solved))
            chosen = np.argsort(-gains)[: min(width, np.isfinite(gains).sum())]
            trials = np.tile(labels, (len(chosen) + 1, 1))
            trials[np.arange(len(chosen)), chosen] = targets[chosen]
            squares = self.solve(trials).squares
            if squares.min() > squares[-1] * (1 - 1e-11):
                break
            labels = trials[squares.argmin()]
        return labels


def _search(
    data: Reduced, count: int, rng: np.random.Generator, idle_rounds: int
) -> tuple[Array, _Solved]:
    squares, size = Squares(data, count), data.n_domains
    width = int(np.clip(_STEP_ENTRIES // (count * data.q * size), _PARENTS, _MOST_AT_ONCE))
    pooled = Squares(data, 1).solve(np.zeros((1, size), np.int64))
    centres = squares.own_centres(pooled)
    seeds = np.array([rng.choice(size, count, replace=False) for _ in range(width)])
    starts = squares.nearest(centres[seeds], pooled.beta.repeat(width, axis=0))
    # Random partitions as well: the pooled β can be far from that of any good partition.
    starts[::2] = rng.permuted(np.tile(np.arange(size) % count, (len(starts[::2]), 1)), axis=1)
    parents, least, idle = starts[:0], np.zeros(0), 0
    for _ in range(_MOST_ROUNDS):
        children, sums = squares.descend(starts, rng)
        idle = 0 if sums.min() < least.min(initial=np.inf) * (1 - 1e-9) else idle + 1
        sums = np.append(least, sums)
        kept = np.unique(np.log(sums.clip(1e-300)).round(9), return_index=True)[1][:_PARENTS]
        parents, least = np.vstack([parents, children])[kept], sums[kept]
        if idle == idle_rounds:
            break
        solved, chosen = squares.solve(parents), np.arange(width) % len(parents)
        alpha, centres = solved.alpha[chosen], squares.own_centres(solved)
        for shaken in np.arange(width), np.arange(width // 2):
            seeds = rng.integers(size, size=len(shaken))
            alpha[shaken, rng.integers(count, size=len(shaken))] = centres[seeds]
        starts = squares.nearest(alpha, solved.beta[chosen])
    labels = squares.polish(parents[0], width)
    return labels, squares.solve(labels[None])


def least_squares(problem: Problem, count: int, idle_rounds: int = _IDLE_ROUNDS) -> Array:
    """(M,) labels. Many domains are searched on a sample, and then descend from its α."""
    data, seed = problem.data, problem.options.seed
    if count == 1:
        return np.zeros(data.n_domains, np.int64)
    rng, order = np.random.default_rng(seed), canonical_order(problem.evidence, data.n_domains)
    sample = some_domains(data, order[: TUNING.largest_sample])
    labels, solved = _search(sample, count, rng, idle_rounds)
    if len(labels) < data.n_domains:
        squares = Squares(some_domains(data, order), count)
        labels = squares.descend(squares.nearest(solved.alpha, solved.beta), rng)[0][0]
    return labels[np.argsort(order)]


def find(problem: Problem) -> Grouping:
    if (each_alone := without_choice(problem)) is not None:
        return each_alone
    if wanted := problem.options.n_subgroups:
        return Grouping(least_squares(problem, wanted), only_candidate(wanted))
    rough = Scorer(problem.evidence).choose(
        lambda count: [(least_squares(problem, count, idle_rounds=1), {})], None, _COUNTS_PAST_BEST
    )
    return replace(rough, labels=least_squares(problem, int(rough.labels.max()) + 1))
