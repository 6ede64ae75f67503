"""Predictions, routes and resampling, under a family other than the Gaussian."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from diffs_mixed import load
from diffs_mixed.exceptions import InputError, OptionError, StorageError
from tests.families.cases import FAMILIES, GRID, fit, joint_at, study

CENTRES = (-2.5, 0), (-2, 6)
DATA = study("binomial", CENTRES, n_domains=80, n_rows=10)


@pytest.fixture(scope="module")
def results():
    return fit(DATA)


def dense_chances(results, weights, rows):
    """(n,) from `weights` (K, G, n) of the subgroup and the random intercept."""
    alpha, t = results.alpha.to_numpy(), rows["t"].to_numpy()
    eta = (results.beta["x"] * rows["x"].to_numpy() + alpha[:, :1] + alpha[:, 1:] * t)[:, None]
    return (weights * expit(eta + np.sqrt(results.cov_re.iloc[0, 0]) * GRID[:, None])).sum((0, 1))


def test_a_prediction_averages_over_what_is_unknown_of_the_domain(results):
    posterior = softmax(joint_at(results, DATA), axis=(0, 1))
    expected = dense_chances(results, posterior[..., DATA["domain"]], DATA)
    assert results.fittedvalues.to_numpy() == pytest.approx(expected, abs=1e-3)
    prior = results.shares.to_numpy()[:, None, None] * softmax(-(GRID[:, None] ** 2) / 2)
    fresh = results.predict(DATA, "population").to_numpy()
    assert fresh == pytest.approx(dense_chances(results, prior, DATA), abs=1e-4)
    linear = results.beta["x"] * DATA["x"] + results.alpha.loc[2] @ np.array(
        [DATA["t"] ** 0, DATA["t"]]
    )
    assert results.predict(DATA, subgroup=2, which="linear").to_numpy() == pytest.approx(linear)
    assert results.predict(DATA, which="prob")[1].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_a_transfer_is_bayes_rule_on_the_rows_shown(results):
    new = study("binomial", CENTRES, n_domains=30, n_rows=3, seed=1)
    posterior = softmax(joint_at(results, new), axis=(0, 1))
    moved = new.assign(domain=new["domain"] + 500)
    placed, later = results.transfer(moved), moved.assign(t=0.7)
    assert placed.membership.T.to_numpy() == pytest.approx(posterior.sum(axis=1), abs=1e-3)
    expected = dense_chances(results, posterior[..., new["domain"]], later)
    assert placed.predict(later).to_numpy() == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="holds 2"):
        results.transfer(moved.assign(y=2))


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_intervals_hold_new_responses_and_stay_in_range(family):
    data = study(family, n_domains=100, n_rows=12)
    old, new = data[data.index % 2 == 0], data[data.index % 2 == 1]
    results = fit(old, family=family, method="gls")
    for level in "domain", "population":
        table = results.get_prediction(new, level).summary_frame(alpha=0.2)
        # An end that many responses share cannot give just 80%.
        ends = table["obs_ci_lower"], table["obs_ci_upper"]
        assert new["y"].between(*ends).mean() > 0.76
        assert new["y"].between(*ends, inclusive="neither").mean() < 0.84
        assert table.drop(columns="mean_se").to_numpy().min() >= data["y"].min()
        errors = (new["y"] - table["mean"]) / results.get_prediction(new, level).se_obs
        assert abs(errors.mean()) < 0.12
        assert errors.std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(y=d["y"] == 1),
        lambda d: d.assign(y=d["y"] + 1),
        lambda d: d.assign(y=d["y"].map({0: "no", 1: "yes"})),
        lambda d: d.assign(y=pd.Categorical.from_codes(d["y"], ["well", "ill"])),
        lambda d: d.assign(domain=-d["domain"]).sample(frac=1, random_state=0),
        lambda d: dd.from_pandas(
            d.assign(y=d["y"].map({0: "no", 1: "yes"})).sort_values("y"), 3, sort=False
        ),
    ],
)
def test_every_spelling_of_the_data_gives_one_fit(results, change):
    other = fit(change(DATA))
    assert other.params.to_numpy() == pytest.approx(results.params.to_numpy(), abs=1e-6)
    resid = other.resid if isinstance(other.resid, pd.Series) else other.resid.compute()
    assert resid.sort_index().to_numpy() == pytest.approx(results.resid.to_numpy(), abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_loaded_fit_is_whole_but_holds_no_row(family, tmp_path):
    data = study(family, [(-1, 0), (0.5, 2)], n_domains=30)
    results = fit(data, family=family, n_subgroups=2)
    results.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert str(loaded.summary()) == str(results.summary())
    for ask in (lambda r: r.get_prediction(data), lambda r: r.transfer(data).get_prediction(data)):
        pd.testing.assert_frame_equal(ask(loaded).summary_frame(), ask(results).summary_frame())
    for ask in (lambda: loaded.update(data), loaded.bootstrap, lambda: loaded.fit(n_subgroups=1)):
        with pytest.raises(StorageError, match="training rows"):
            ask()
    whole, prediction = len(pickle.dumps(results)), results.get_prediction(data.head(1))
    results.remove_data()
    assert len(pickle.dumps(results)) < whole
    for kept in results, prediction:
        assert b"Responses" not in pickle.dumps(kept)


def test_an_update_is_the_fit_to_all_rows_and_keeps_the_numbers():
    data = study("poisson", [(0, 0), (1, 2)], sd=0.2)
    first = (data["kind"] == 1) & (data["domain"] < 30) | (data["domain"] < 10)
    later = ~first & (data["t"] > 0.5)
    old = fit(data[first], family="poisson")
    updated = old.update(data[~first & ~later]).update(data[later])
    assert updated.llf == pytest.approx(fit(data, family="poisson").llf, abs=0.01)
    assert updated.subgroups[old.subgroups.index].equals(old.subgroups)
    assert updated.nobs == len(data)


def test_subgroups_lower_the_log_loss(results):
    table = results.cross_validate(n_rows=4, n_folds=2)
    assert table["log_loss"].is_monotonic_increasing
    assert 0.2 < table.loc["fit", "log_loss"] < table.loc["glm", "log_loss"] < np.log(2)


@pytest.mark.parametrize(("family", "cov_type"), [("ordinal", "nonrobust"), ("poisson", "cluster")])
def test_bootstrap_draws_scatter_about_the_estimates_by_their_errors(family, cov_type):
    data = study(family, [(-1, 0), (0, 3.5)], sd=0.4, n_domains=80, n_rows=12)
    results = fit(data, family=family, n_subgroups=2, cov_type=cov_type)
    scores = ((results.bootstrap(15).draws - results.params) / results.bse).loc[:, results.bse > 0]
    assert np.sqrt(np.mean(scores.to_numpy() ** 2)) == pytest.approx(1, rel=0.35)


def test_resampling_tells_two_subgroups_from_one(results):
    assert results.homogeneity_test(4).pvalue == 0.2
    assert fit(study("binomial"), method="gls").homogeneity_test(9).pvalue > 0.1
    table = results.compare_counts([1, 2], n_boot=2)
    assert table.loc[2, "llf"] == pytest.approx(results.llf, abs=0.01)
    assert table.loc[2, "pvalue"] == 1 / 3


def test_a_later_outcome_is_corrected_for_wrong_labels():
    data = study("poisson", [(0, 0), (0, 1.2)], sd=0.3, n_domains=600, n_rows=4)
    results = fit(data, family="poisson", n_subgroups=2)
    naive = data.groupby("domain")["kind"].first().groupby(results.subgroups).mean()
    corrected = results.compare_outcome("kind").means
    assert np.ptp(naive) < 0.85 < np.ptp(corrected) < 1.2
    assert abs(results.fit_membership("I(domain % 3)").params.iloc[0, 1]) < 0.4


def test_likelihood_ratios_need_one_family_and_the_same_rows():
    data, options = study("negative-binomial"), {"method": "gls", "family": "negative-binomial"}
    full, restricted = fit(data, **options), fit(data, "y ~ 1 | t | 1", **options)
    assert full.compare_lr_test(restricted)[::2] == (2 * (full.llf - restricted.llf), 1)
    assert full.compare_lr_test(full.fit(family="poisson"))[1] < 1e-6
    shuffled = data.assign(y=data["y"].to_numpy()[::-1])
    for other in fit(shuffled, "y ~ 1 | t | 1", **options), restricted.fit(family="gaussian"):
        with pytest.raises(OptionError, match="differ"):
            full.compare_lr_test(other)


@pytest.mark.parametrize("limits", [(0.1, 2.3), (0.7, 2.2)])  # rounded inward, and outward
def test_a_limit_is_found_in_either_precision(limits):
    double = study("censored").assign(y=lambda data: data["y"].clip(*limits))
    single = double.astype({"y": "float32"})
    expected, results = fit(double, limits=limits), fit(single)
    assert fit(single, limits=limits).llf == pytest.approx(expected.llf, abs=1e-3)
    shown = [results.transfer(data).predict(data) for data in (double, single)]
    np.testing.assert_allclose(*shown, atol=1e-5)


def test_a_factor_of_zero_and_one_is_binary(results):
    data = DATA.astype({"y": "category"})
    other = fit(data)
    assert other.llf == pytest.approx(results.llf)
    np.testing.assert_allclose(*(each.transfer(DATA).predict(DATA) for each in (results, other)))


def test_cross_validation_leaves_out_a_category_that_one_fold_alone_has():
    data = study("ordinal", n_domains=30)
    rare = data.assign(y=data["y"].mask(data.index == 3, 4).mask(data.index == 0))
    tables = [fit(d, family="ordinal", n_subgroups=1).cross_validate() for d in (data, rare)]
    np.testing.assert_allclose(*(table["log_loss"] for table in tables), atol=0.15)


@pytest.mark.parametrize("offset", [None, "x"])
def test_a_gaussian_response_of_whole_numbers_may_be_too_large_for_a_table(offset, monkeypatch):
    monkeypatch.setattr("diffs_mixed.reduce.table.MOST_HELD_VALUES", 1000)
    monkeypatch.setattr("diffs_mixed.fitting.auto.family._SAMPLED_ROWS", 200)
    rng = np.random.default_rng(0)
    y = (3 * rng.standard_normal(80)[DATA["domain"]] + 2 * rng.standard_normal(800)).round()
    assert fit(dd.from_pandas(DATA.assign(y=y - y.min()), 4), offset=offset).family == "gaussian"
