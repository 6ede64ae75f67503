from itertools import product

import numpy as np
import pytest

from diffs_mixed.methods.kmeans import cluster


def inertia(points, labels):
    return sum(points[labels == k].var(axis=0).sum() * (labels == k).sum() for k in set(labels))


@pytest.mark.parametrize("seed", range(3))
def test_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((7, 2)) + 3 * np.eye(3)[np.arange(7) % 3, :2]
    best = min(inertia(points, np.array((0, *rest))) for rest in product(range(3), repeat=6))
    assert inertia(points, cluster(points, 3, np.arange(7), rng)) == pytest.approx(best)


def test_a_fit_started_on_a_sample_is_a_fixed_point_for_all_points():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((600, 2)) + 4 * rng.integers(2, size=(600, 2))
    labels = cluster(points, 4, np.arange(40), rng)
    centres = np.array([points[labels == k].mean(axis=0) for k in range(4)])
    assert (np.linalg.norm(points[:, None] - centres, axis=-1).argmin(axis=1) == labels).all()


def test_repeated_points_stay_together():
    points = np.repeat([[0.0], [1.0]], 3, axis=0)
    labels = cluster(points, 4, np.arange(6), np.random.default_rng(0))
    assert len(set(labels[:3])) == len(set(labels[3:])) == 1
    assert set(labels) == {0, 1}
