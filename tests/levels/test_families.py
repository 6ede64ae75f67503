"""Counts from children in schools, where the schools can only be clusters."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import OptionError


def absences(school_sd, gap=0.0, seed=0):
    """20 schools of 20 children. `x` is a property of the school and has no effect."""
    rng, child = np.random.default_rng(seed), np.repeat(np.arange(400), 6)
    school, t = child // 20, np.tile(np.linspace(-1, 1, 6), 400)
    eta = rng.normal(0, school_sd, 20)[school] + rng.normal(0, 0.3, 400)[child]
    y = rng.poisson(np.exp(1 + eta + gap * (child % 2) * t))
    x = rng.normal(size=20)[school]
    return pd.DataFrame({"y": y, "x": x, "t": t, "school": school, "child": child})


def fit(data, **options):
    return mixed_transfer("y ~ x | t | 1", data, groups=["school", "child"], **options)


@pytest.mark.parametrize("seed", range(3))
def test_schools_pass_for_no_subgroups(seed):
    assert fit(absences(1.0, seed=seed)).n_subgroups == 1


@pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")
def test_without_clusters_they_do():
    assert any(fit(absences(1.0, seed=seed), clusters=[]).n_subgroups > 1 for seed in range(3))


def test_a_property_of_schools_is_as_uncertain_as_their_means_say():
    data = absences(1.0)
    means = data.groupby("school")[["x", "y"]].mean()
    covariance = np.polyfit(means["x"], np.log(means["y"]), 1, cov=True)[1]
    assert fit(data).bse["x"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=0.35)


def test_subgroups_within_schools_are_found_and_can_be_pinned():
    data = absences(0.7, gap=1.2)
    results = fit(data)
    assert results.n_subgroups == 2
    assert results.choices["value"]["clusters"] == ["school"]
    assert fit(data, **results.choices["value"]).bse.to_numpy() == pytest.approx(results.bse)


def test_schools_that_do_not_differ_are_no_clusters():
    assert fit(absences(0.0)).choices["value"]["clusters"] == []


def test_dask_and_refits_choose_alike_and_draws_of_domains_are_refused():
    results = fit(data := absences(1.0))
    for other in fit(dd.from_pandas(data, 2)), results.fit(seed=1):
        assert other.choices["value"]["clusters"] == ["school"]
        assert other.bse.to_numpy() == pytest.approx(results.bse, rel=1e-4)
    for draw in results.homogeneity_test, lambda n_boot: results.compare_counts([1, 2], n_boot):
        with pytest.raises(OptionError, match="not independent"):
            draw(n_boot=9)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_a_subgroup_of_one_school_keeps_its_standard_error(family):
    data, rng = absences(0.0), np.random.default_rng(0)
    eta = 1 + 2 * data["t"] * (data["school"] == 0) + rng.normal(0, 0.3, 400)[data["child"]]
    data["y"] = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.4)
    options = {"family": family, "n_subgroups": 2, "other_groups": []}
    clustered = fit(data, clusters="school", **options)
    plain = fit(data, cov_type="nonrobust", **options)
    assert {school for school, _ in clustered.subgroups.index[clustered.subgroups == 2]} == {0}
    assert clustered.alpha_se.loc[2, "t"] == pytest.approx(plain.alpha_se.loc[2, "t"], rel=0.05)


def test_the_models_own_errors_can_be_asked_for():
    assert fit(absences(1.0), cov_type="nonrobust", n_subgroups=1).cov_type == "nonrobust"
