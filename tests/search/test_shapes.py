"""The count on data that are not equal Gaussian clouds."""

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fclusterdata

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import LimitError
from tests import dense

SHORT = {"n_domains": 300, "n_rows": 10}


def fits(design, repeats=5, **options):
    truths = [simulate(**SHORT | design, seed=seed) for seed in range(repeats)]
    return [(truth, dense.fit(truth, **options)) for truth in truths]


def variances_chosen(results):
    return tuple(results.selection.query("chosen")[["re_var", "resid_var"]].iloc[0])


MISSHAPEN = pytest.mark.parametrize(
    "design",
    [
        {"skew": 0.7},
        {"skew": 0.7, "n_rows": (2, 40), "n_domains": 2000},
        {"skew": 0.9, "n_heterogeneous": 1, "n_rows": 30},
        {"skew": [0.9, 0, 0, 0, 0], "n_heterogeneous": 5, "n_rows": 30},
        {"floor": 0.3, "n_global": 0, "n_rows": 20},
    ],
    ids=["skewed", "unequal precision", "a long tail", "one direction of five", "floor"],
)


@MISSHAPEN
def test_one_misshapen_population_is_one_subgroup(design):
    ((_, results),) = fits(design | {"n_subgroups": 1}, 1, family="gaussian")
    assert results.n_subgroups == 1
    # Or else the search would not have sliced it, and the peak would be untested.
    assert results.selection.query("chosen")["skewed"].item()


def test_clumps_in_the_tail_of_very_many_domains_are_no_subgroups():
    truth = simulate(n_domains=60_000, n_subgroups=1, n_rows=8, skew=0.7, seed=0)
    assert dense.fit(truth).n_subgroups == 1


def test_skewed_subgroups_keep_their_slices_to_place_the_domains():
    truth = simulate(n_domains=1500, n_rows=20, gap=10, skew=0.6, seed=0)
    results = dense.fit(truth)
    assert results.n_subgroups == results.n_separated == 3 < results._fit.grouping.mixture.count
    assert dense.agreement(results.subgroups, truth.subgroups) > 0.97
    assert results.converged


@pytest.mark.parametrize(
    "design",
    [{"gap": 4.5, "shares": [8, 2], "n_rows": 30}, {"gap": 4, "n_rows": 30}],
    ids=["80 to 20", "equal"],
)
def test_real_subgroups_that_overlap_are_kept(design):
    assert sum(results.n_subgroups == 2 for _, results in fits(design | {"n_subgroups": 2})) >= 4


def test_subgroups_without_random_effects_are_not_taken_for_a_peak():
    truth = simulate(n_domains=300, n_subgroups=1, n_heterogeneous=1, seed=0)
    assert dense.fit(truth, "y ~ x1 + x2 | 1 | 0").n_subgroups > 2


UNEQUAL = pytest.mark.parametrize(
    ("design", "chosen"),
    [
        ({"gap": 9}, ("common", "common")),
        ({"gap": 10, "spreads": [0.3, 1, 2.2], "n_rows": 40}, ("proportional", "common")),
        ({"gap": 8, "noises": [0.3, 1, 3]}, ("common", "subgroup")),
        (
            {"n_subgroups": 2, "gap": 5, "spreads": [1, 2.2], "n_domains": 600, "n_rows": 60},
            ("proportional", "common"),
        ),
    ],
    ids=["equal", "spread", "noise", "a wide one that overlaps"],
)


@UNEQUAL
def test_variances_are_chosen_when_the_data_ask(design, chosen):
    ((truth, results),) = fits(design, 1)
    assert (results.n_subgroups, variances_chosen(results)) == (len(truth.alpha), chosen)


def test_subgroups_whose_clouds_point_different_ways_get_their_own_covariance():
    truth = simulate(n_domains=300, n_subgroups=2, gap=14, n_rows=60, seed=0)
    effects = np.random.default_rng(0).normal(size=300)[truth.data["domain"]]
    first = truth.subgroups[truth.data["domain"]].to_numpy() == 1
    truth.data["y"] += effects * np.where(first, 2, truth.data["z1"])
    results = dense.fit(truth)
    assert results.n_subgroups == 2 and variances_chosen(results) == ("subgroup", "common")


def test_domains_that_differ_only_in_noise_make_no_subgroup():
    found = fits({"gap": 8, "noise_spread": 0.7, "n_rows": 30})
    assert [results.n_subgroups for _, results in found].count(3) >= 4
    assert sum(variances_chosen(results) == ("common", "common") for _, results in found) >= 4


def test_given_variances_and_other_methods_mean_common():
    truth = simulate(**SHORT, gap=10, noises=[0.3, 1, 3], seed=0)
    assert variances_chosen(dense.fit(truth, n_subgroups=3, scale=1.0)) == ("common", "common")
    assert dense.fit(truth, method="kmeans").domain_scale.nunique() == 1


def grid(count, members, **options):
    rng = np.random.default_rng(0)
    labels = np.arange(count * members) % count
    theta = 14 * np.c_[labels % 10, labels // 10] + rng.normal(size=(len(labels), 2))
    domain = np.repeat(np.arange(len(labels)), 12)
    z, noise = rng.normal(size=(2, len(domain)))
    data = pd.DataFrame(
        {"domain": domain, "z": z, "y": theta[domain, 0] + theta[domain, 1] * z + noise}
    )
    return mixed_transfer("y ~ 1 | z", data, groups="domain", **options)


def test_eighty_subgroups_are_found():
    assert grid(80, 15).n_subgroups == 80


def test_more_subgroups_than_can_be_searched_are_refused():
    with pytest.raises(LimitError, match=r"limited to 100 subgroups.* about 1[45]"):
        grid(150, 15)
    own = (pooled := grid(150, 15, method="gls")).domain_params
    labels = pd.Series(fclusterdata(own, 150, "maxclust", method="ward"), own.index)
    np.testing.assert_allclose(
        pooled.fit(method="diffs", subgroups=labels).cov_re, np.eye(2), atol=0.15
    )


def test_gaps_are_found_however_the_clouds_were_sliced():
    truth = simulate(n_domains=1200, n_rows=20, gap=10, skew=0.6, seed=1)
    results = dense.fit(truth, n_subgroups=12)
    sets = results.separated_subgroups
    assert results.n_separated == 3 and dense.agreement(sets, truth.subgroups) > 0.95
    assert sets.value_counts().sort_index().is_monotonic_decreasing
    set_of, pairs = sets.groupby(results.subgroups).first(), results.separation_tests
    apart = set_of[pairs["subgroup_i"]].to_numpy() != set_of[pairs["subgroup_j"]].to_numpy()
    np.testing.assert_array_equal(pairs["separated"], apart)


def test_the_mixture_converges_and_names_change_nothing_past_the_largest_sample():
    truth = simulate(n_domains=8000, n_heterogeneous=3, n_rows=(1, 40), gap=3.5, seed=0)
    by_size = truth.data.groupby("domain").size().rank(method="first").to_numpy(int)
    found = []
    for names in by_size, -by_size:
        data = truth.data.assign(domain=names[truth.data["domain"]])
        results = mixed_transfer(truth.formula, data, groups="domain")
        assert results.converged and results.selection.query("chosen")["converged"].item()
        found.append(results.membership.loc[names].to_numpy())
    np.testing.assert_allclose(*found, atol=1e-7)
