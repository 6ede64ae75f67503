"""The k-means baseline: cluster the domains' own estimates."""

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.spatial.distance import cdist

from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.methods.base import Grouping, Problem, without_choice
from diffs_mixed.methods.scoring import Scorer
from diffs_mixed.search.order import canonical_order

MOST_DOMAINS = 100_000
_RESTARTS = 20
_RESTART_SAMPLE = 2_000  # domains on which the restarts compete
_PATIENCE = 5  # counts tried beyond the best
_TOLERANCE = 1e-8  # of the mean distance to a centre, for points of unit spread


def find(problem: Problem) -> Grouping:
    wanted, seed = problem.options.n_subgroups, problem.options.seed
    if (each_alone := without_choice(problem)) is not None:
        return each_alone
    scorer, rng = Scorer(problem.evidence), np.random.default_rng(seed)
    sample = canonical_order(problem.evidence, _RESTART_SAMPLE)
    views = _views(problem, scorer.own.theta)

    def partitions_of(count: int) -> list[tuple[Array, dict[str, str]]]:
        found = [(cluster(x, count, sample, rng), {"metric": name}) for name, x in views.items()]
        found = [partition for partition in found if partition[0].max() + 1 == count]
        if wanted and not found:
            raise IdentificationError(
                f"k-means cannot form n_subgroups={wanted}: too few domains have estimates that "
                "differ. Ask for fewer."
            )
        return found

    return scorer.choose(partitions_of, wanted, _PATIENCE)


def _views(problem: Problem, theta: Array) -> dict[str, Array]:
    """The estimates as points (M, q), in metrics that the columns' units do not affect."""
    q, design = len(theta), problem.variances.design
    points = (theta - theta.mean(axis=1, keepdims=True)).T
    # Without a random effect for each column, working columns stand in: they are orthonormal.
    standardized = np.linalg.solve(design, points.T).T if design.shape == (q, q) else points
    views = {"standardized": standardized / (standardized.std() or 1.0)}
    if 1 < q < len(points) / 2:
        # One coefficient that varies widely would otherwise hide subgroups in the others.
        axes, lengths, _ = np.linalg.svd(points, full_matrices=False)
        views["sphered"] = axes * (lengths > 1e-8 * lengths[0]) * np.sqrt(len(points))
    return views


def cluster(points: Array, count: int, sample: Array, rng: np.random.Generator) -> Array:
    """Labels of the best restart; fewer than `count` occur if too few points differ."""
    if count == 1:
        return np.zeros(len(points), dtype=np.int64)
    some = points[sample]
    runs = [kmeans(some, _seeds(some, count, rng), thresh=_TOLERANCE)[0] for _ in range(_RESTARTS)]
    # scipy's own restarts compare mean distances, which is not what k-means minimises.
    centres = min(runs, key=lambda run: (-len(run), np.square(vq(some, run)[1]).sum()))
    if len(some) < len(points):
        centres = kmeans(points, centres)[0]
    return np.unique(vq(points, centres)[0], return_inverse=True)[1]


def _seeds(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++: scipy's takes one draw a centre, and often misses a subgroup."""
    chosen = [int(rng.integers(len(points)))]
    nearest = cdist(points[chosen], points, "sqeuclidean")[0]
    while len(chosen) < count and nearest.max() > _TOLERANCE**2:
        draws = rng.choice(len(points), 2 + int(np.log(count)), p=nearest / nearest.sum())
        trials = np.minimum(nearest, cdist(points[draws], points, "sqeuclidean"))
        # Rounded, since two points that are each other's nearest tie.
        best = trials.sum(axis=1).round(8).argmin()
        chosen.append(int(draws[best]))
        nearest = trials[best]
    return points[chosen]
