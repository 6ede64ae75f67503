import numpy as np
import pandas as pd
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.search.gaps import Landscape


def landscape(*clouds):
    """Each argument is one subgroup's points, which all have the precision I."""
    theta = np.vstack(clouds).T
    q, ends = len(theta), np.cumsum([len(cloud) for cloud in clouds])

    def estimates(some):
        return theta[:, some], np.repeat(np.eye(q)[..., None], len(some), 2), np.full(len(some), q)

    members = np.split(np.arange(ends[-1]), ends[:-1])
    centres = np.array([cloud.mean(axis=0) for cloud in clouds])
    return Landscape(estimates, members, centres, np.array([np.eye(q)] * len(clouds)))


def cloud(size, at, spread=1.0, q=2, seed=0):
    points = spread * np.random.default_rng([seed, size]).normal(size=(size, q))
    points[:, 0] += at
    return points


def slices(points, *cuts):
    return [points[np.digitize(points[:, 0], cuts) == k] for k in range(len(cuts) + 1)]


@pytest.mark.parametrize("q", [1, 2, 8])
def test_slices_of_one_cloud_join_and_two_clouds_do_not(q):
    left, right = cloud(600, 0, q=q), cloud(500, 6, q=q)
    assert landscape(*slices(left, -0.5, 0.5), *slices(right, 6)).sets.tolist() == [0, 0, 0, 1, 1]


def test_a_thin_slice_between_two_clouds_bridges_no_gap():
    bridge = np.c_[np.linspace(2.5, 7.5, 12), np.zeros(12)]
    sets = landscape(cloud(300, 0), *slices(bridge, 5), cloud(280, 10)).sets
    assert sets[0] != sets[3] and sets.max() == 1


def test_a_third_subgroup_in_the_middle_hides_no_gap():
    assert landscape(cloud(300, 0), cloud(200, 6), cloud(280, 12)).sets.max() == 2


def test_distant_modes_of_a_flat_cloud_join_through_the_thinner_slices_between():
    points = np.random.default_rng(0).uniform(0, [24, 3], size=(1200, 2))
    ends_denser = np.vstack([points, cloud(20, 1.5, 0.5) + 1, cloud(21, 21, 0.5) + 1])
    assert landscape(*slices(ends_denser, *range(3, 24, 3))).sets.max() == 0


def test_a_curved_cloud_joins_along_its_ridge():
    rng = np.random.default_rng(0)
    angles = np.sort(np.pi * rng.beta(0.9, 0.9, 900))
    points = 10 * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(size=(900, 2))
    assert landscape(*np.split(points, 9)).sets.max() == 0


def test_a_few_far_domains_are_apart_unless_the_cloud_is_wide():
    assert landscape(cloud(300, 0), cloud(5, 8, 0.3)).sets.max() == 1
    wide = slices(cloud(2000, 0, 4), -4, -1, 1, 4)
    assert landscape(*wide, cloud(5, 15, 0.3)).sets.max() == 0


def fit_to_coefficients(levels, slopes, n_rows, rng, **options):
    domain = np.repeat(np.arange(len(levels)), n_rows)
    z = rng.standard_normal(len(domain))
    y = levels[domain] + slopes[domain] * z + rng.standard_normal(len(z))
    data = pd.DataFrame({"y": y, "z": z, "domain": domain})
    return mixed_transfer("y ~ 1 | z", data, groups="domain", **options)


def test_the_verdict_has_three_answers():
    def verdict(slopes, **options):
        rng = np.random.default_rng(0)
        levels = rng.standard_normal(len(slopes))
        return fit_to_coefficients(levels, slopes, 50, rng, **options).gap_verdict

    assert verdict(np.zeros(60)) is None
    assert verdict(1.0 * (np.arange(60) < 30)) == "separated"
    assert verdict(1.0 * (np.arange(60) < 3), n_subgroups=2) == "too few"
    assert verdict(np.linspace(0, 3, 300), n_subgroups=3) == "one spread"


def test_a_curve_is_whole():
    for seed in range(10, 14):
        rng = np.random.default_rng(seed)
        along = rng.standard_normal(400)
        results = fit_to_coefficients(3 * along, 2 * along**2, 10, rng)
        assert results.n_subgroups > 5 and results.n_separated == 1
