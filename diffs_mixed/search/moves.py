"""Later proposals: small changes to a fitted mixture."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.search import em, race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.tuning import TUNING


def with_structure(evidence: Evidence, mixture: Mixture, structure: Structure) -> Mixture:
    """The mixture as a start for EM under another structure of Ψ."""
    if structure == mixture.structure:
        return replace(mixture, criterion=np.inf)
    start = partial(
        covariance.initial_diagonal, structure=structure, template=evidence.variances.template
    )
    own = mixture.unequal
    unequal = own and replace(own, diagonal=start(own.psi))
    return replace(
        mixture, structure=structure, diagonal=start(mixture.psi), unequal=unequal, criterion=np.inf
    )


@dataclass(frozen=True)
class Split:
    subgroup: int
    score: float  # in standard errors above what a Gaussian subgroup gives
    centres: Array  # (2, q)
    sizes: Array  # (2,)
    explained: float  # share of all domains' variance along the split


class Neighbourhood:
    """The splits, merges and additions of one mixture, most promising first."""

    def __init__(self, evidence: Evidence, mixture: Mixture) -> None:
        self.evidence, self.mixture = evidence, mixture
        self._step = em.expect_one(evidence, mixture)
        q = evidence.q
        precision = self._step.precision[0, :q, :q].mean(axis=-1)
        self._root = np.linalg.cholesky(precision + 1e-12 * np.trace(precision) * np.eye(q))

    def additions(self) -> list[Mixture]:
        return additions(self.evidence, self.mixture, self._step.distance[0].min(axis=0))

    @cached_property
    def _splits(self) -> list[Split]:
        step, mixture, q = self._step, self.mixture, self.evidence.q
        labels = step.membership[0].argmax(axis=0)
        scores = step.score[0, :q] - la.matvec(step.precision[0, :q, :q], mixture.alpha[labels].T)
        to_alpha = np.linalg.inv(self._root)
        points = (to_alpha @ scores).T
        sizes = np.bincount(labels)
        divisible = np.flatnonzero(sizes >= 2)
        if not len(divisible):
            return []
        members = np.zeros((len(divisible), sizes.max(), q))
        for own, k in zip(members, divisible, strict=True):
            own[: sizes[k]] = points[labels == k]
        scores, sides, explained = _best_divisions(members, sizes[divisible])
        counts = sides.sum(axis=2)
        centres = sides @ members / counts.clip(1)[..., None] @ to_alpha
        centres += mixture.alpha[divisible, None]
        found = [
            Split(k, scores[j], centres[j], counts[j] / sizes[k], explained[j] / len(labels))
            for j, k in enumerate(divisible.tolist())
            if counts[j].all()
        ]
        return sorted(found, key=lambda split: -split.score)

    def splits(self, most: int, least_score: float = -np.inf) -> list[Mixture]:
        """The best single splits, and all clear ones at once."""
        chosen = [[split] for split in self._splits[:most] if split.score > least_score]
        clear = [split for split in self._splits if split.score > TUNING.clear_split]
        return [self._divide(group) for group in chosen + [clear] * (len(clear) > 1)]

    def _divide(self, splits: list[Split]) -> Mixture:
        mixture = self.mixture
        parents = [split.subgroup for split in splits]
        shrink = 1.0
        if self.evidence.variances.psi is None:
            shrink = max(1 - sum(split.explained for split in splits), 0.1)
        centres = np.vstack([split.centres for split in splits])
        shares = np.ravel([split.sizes * mixture.shares[split.subgroup] for split in splits])
        divided = mixture.with_components(centres, shares, parents)
        return replace(divided, psi=mixture.psi * shrink, diagonal=mixture.diagonal * shrink)

    def merges(self, most: int) -> list[Mixture]:
        """The pairs whose union adds least to the scatter."""
        mixture = self.mixture
        i, j = la.pairs(mixture.count)
        shares, points = mixture.shares, mixture.alpha @ self._root
        joint = shares[i] + shares[j]
        costs = ((points[i] - points[j]) ** 2).sum(axis=1) * (shares[i] / joint) * shares[j]
        merged = []
        for pair in np.argsort(costs)[:most]:
            both = [i[pair], j[pair]]
            centre = shares[both] / joint[pair] @ mixture.alpha[both]
            merged.append(mixture.with_components(centre, joint[pair], both))
        return merged


def _best_divisions(points: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """The best cut by a plane of each of K sets of standardized points.

    The long axis finds a subgroup that is too wide. Where Ψ has absorbed the gap no axis is long,
    and the axes of the fourth and third moments find it.

    Parameters
    ----------
    points : (K, n, q)
        Set k is in the first `sizes[k]` rows, and zeros follow.

    Returns
    -------
    scores : (K,)
    sides : (K, 2, n)
        Marks the points on either side.
    squares : (K,)
        The sum of squares between the sides.
    """
    (count, n, q), size = points.shape, sizes[:, None]
    present = np.arange(n) < size
    points = (points - (points.sum(axis=1) / size)[:, None]).swapaxes(1, 2) * present[:, None]
    weighted = points * la.dot(points, points)[:, None]
    vectors = np.linalg.eigh(np.array([points, weighted]) @ points.swapaxes(1, 2))[1]
    skew = weighted.sum(axis=2)
    skew /= np.linalg.norm(skew, axis=1, keepdims=True) + 1e-300
    along = np.stack([vectors[0, ..., -1], vectors[1, ..., 0], skew], axis=1) @ points
    ordered = np.sort(np.where(present[:, None], along, np.inf))
    left = np.arange(1, n)
    sums = np.cumsum(np.where(present[:, None, 1:], ordered[..., :-1], 0), axis=2)
    between = sums**2 * (present[:, 1:] * size / (left * (size - left)).clip(1))[:, None]
    cut, best = between.argmax(axis=2), between.max(axis=2)
    total = (along**2).sum(axis=2) + 1e-300
    # A Gaussian's best cut explains 2/π of its variance, give or take 0.34/√n.
    shape = (best / total - 2 / np.pi - 1 / size) * np.sqrt(size) / 0.34
    # Among many directions one is long by chance, up to Marchenko and Pastur's edge.
    usual = (1 + np.sqrt(max(q - 3, 0) / size) * [1, 0, 0]) ** 2
    scores = shape.clip(-1) + ((total / size - usual) * np.sqrt(size / 2)).clip(-1)
    scores[(sizes <= 4 * q) | (q == 1), 1:] = -np.inf  # too few for the higher moments
    at = np.arange(count), scores.argmax(axis=1)
    low = along[at] <= ordered[(*at, cut[at])][:, None]
    sides = np.stack([low, ~low], axis=1) & present[:, None]
    return scores[at], sides, best[at] / np.maximum(total[at] / sizes, 1)


@cache
def _seed_ranks(size: int) -> Array:
    """Most of the very worst, and ever fewer of the others."""
    return np.unique(np.geomspace(1, size, TUNING.patch // 6).astype(int)) - 1


def _worst_fitting(distances: Array, rank: Array, size: int) -> Array:
    """The `size` domains furthest beyond the distance that their rank leads one to expect."""

    def of_block(block: slice) -> tuple[Array, Array]:
        fit = (rank[block] - distances[block]) / np.sqrt(rank[block].clip(1))
        chosen = np.argpartition(fit, min(size, len(fit)) - 1)[:size]
        return block.start + chosen, fit[chosen]

    parts = thread_map(of_block, la.domain_blocks(len(rank), 4))
    domains, fit = map(np.concatenate, zip(*parts, strict=True))
    return domains[np.argsort(fit)[:size]]


def additions(
    evidence: Evidence, mixture: Mixture, distances: Array, isolated: bool = False
) -> list[Mixture]:
    """New subgroups among the worst-fitting domains, where they might pay for themselves.

    With `isolated`, only clumps far denser than their surroundings: among very many domains, one
    more slice of a skewed tail always pays.
    """
    n_domains, q = evidence.n_domains, evidence.q
    size = min(TUNING.patch, max(n_domains // 4, 1))
    worst = evidence.take(_worst_fitting(distances, evidence.rank, size))
    current = em.expect_one(worst, mixture)
    known = current.log_mixture[0]
    precision, score = current.precision[0, :q, :q], current.score[0, :q]

    # Each seed is the only new subgroup of its own small EM, with everything else held.
    seeds = _seed_ranks(size)
    centres, shares = current.theta[0, :q, seeds], np.full(len(seeds), 1 / n_domains)
    for _ in range(3):
        distance = em.distances(centres[None], current.theta, current.precision, current.score)
        kernel = np.log1p(distance[0] / mixture.df)
        odds = np.log(shares)[:, None] - (mixture.df + worst.rank) / 2 * kernel - known
        gained = np.maximum(odds, 0) + np.log(1 + np.exp(-np.minimum(np.abs(odds), 50)))
        weights = np.exp(np.maximum(odds - gained, -200))  # underflow is slow
        gains = 2 * (gained.sum(axis=1) - n_domains * shares)
        left = (weights @ precision.reshape(q * q, -1).T).reshape(-1, q, q) + 1e-4 * np.eye(q)
        centres = np.linalg.solve(left, (weights @ score.T + 1e-4 * centres)[..., None])[..., 0]
        shares = weights.sum(axis=1).clip(0.5) / n_domains

    price = race.price_of_one_more(evidence, mixture)
    if isolated:
        contrast = (weights * odds).sum(axis=1) / weights.sum(axis=1).clip(1e-300)
        gains = np.where((contrast > TUNING.isolated_log_odds) & (gains > price), gains, -np.inf)
    taken: list[int] = []
    covered = np.zeros(size)
    # Half the price: the tails and Ψ, held here, will give up more once they may move.
    for seed in np.argsort(-gains):
        if gains[seed] > price / 2 and weights[seed] @ covered < 0.1 * weights[seed].sum():
            taken.append(seed)
            covered = np.maximum(covered, weights[seed])
    groups = [taken[:1], taken] if len(taken) > 1 else [taken] * len(taken)
    return [mixture.with_components(centres[group], shares[group]) for group in groups]
