"""Several outcomes that share the subgroups."""

import pickle
from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

from diffs_mixed import load
from diffs_mixed.exceptions import DiffsMixedError, IdentificationWarning, OptionError
from diffs_mixed.fitting import driver
from tests.studies.cases import BOTH, EVENT, cohort, dense, fit

DATA = cohort()
DATA.loc[DATA["domain"] % 10 == 0, "y"] = np.nan
DATA.loc[(DATA["domain"] % 10 == 5) | (DATA.index % 7 == 0), "z"] = np.nan
DATA = DATA.dropna(subset=["y", "z"], how="all")


@pytest.fixture(scope="module")
def results():
    return fit(DATA, BOTH, event=EVENT, membership="male")


def test_the_likelihood_is_the_dense_one_where_domains_lack_an_outcome(results):
    logliks, membership = dense(results, DATA)
    assert results.n_subgroups == 2
    assert results.llf == pytest.approx(logliks.sum(), abs=1e-6)
    np.testing.assert_allclose(results.membership, membership, atol=1e-7)
    for outcome in results.outcomes.values():
        pd.testing.assert_series_equal(outcome.subgroups, results.subgroups)
        assert len(outcome.random_effects) < len(results.subgroups) == DATA["domain"].nunique()


def test_each_outcome_tells_another_subgroup_apart():
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(150), 10)
    kind = np.arange(150) % 3
    y = (6 * (kind == 0) + rng.standard_normal(150))[domain] + rng.standard_normal(1500)
    ill = rng.random(1500) < expit(5 * (kind == 1) - 2.5)[domain]
    results = fit(pd.DataFrame({"y": y, "ill": ill, "domain": domain}), ["y ~ 1", "ill ~ 1"])
    assert results.choices.loc["family", "value"] == {"y": "gaussian", "ill": "binomial"}
    assert adjusted_rand_score(results.subgroups, kind) > 0.9
    assert results.n_separated == 3
    assert results.fit(**results.choices["value"]).llf == pytest.approx(results.llf, abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*next to no events")
@pytest.mark.parametrize("seed", range(2))
def test_skewed_outcomes_and_an_odd_hazard_invent_no_subgroups(seed):
    data, rng = cohort(300, seed, gap=0), np.random.default_rng(seed)
    domain, ends = data["domain"], np.where(rng.random(300) < 0.5, rng.uniform(1, 2, 300), 9)
    data[["y", "z"]] += 3 * rng.lognormal(0, 0.7, (300, 2))[domain]
    data = data.assign(end=ends[domain], died=ends[domain] < 9)
    results = fit(data, BOTH, event=EVENT)
    assert results.n_subgroups == 1
    assert results.fit(n_subgroups=2).bic < results.bic


def test_a_subgroup_that_is_only_wider_in_one_outcome_is_not_cut_up():
    data = cohort(300, gap=0)
    data = data.assign(y=data["y"] * (1 + 1.5 * data["kind"]), z=data["z"] + 8 * data["kind"])
    results = fit(data, BOTH)
    assert results.n_subgroups == 2
    assert results.outcomes["y"].subgroup_scale.tolist() == pytest.approx([1, 6.25], rel=0.25)
    assert fit(data, BOTH, **results.choices["value"]).llf == pytest.approx(results.llf, abs=1e-3)


def test_one_subgroup_is_the_separate_models():
    options = {"method": "gls", "reml": False}
    together = fit(DATA, BOTH, **options)
    alone = [fit(DATA, formula, **options) for formula in BOTH]
    assert together.llf == pytest.approx(sum(each.llf for each in alone), abs=1e-4)
    for got, want in zip(together.outcomes.values(), alone, strict=True):
        np.testing.assert_allclose(got.params, want.params, atol=1e-3)
        np.testing.assert_allclose(got.bse, want.bse, rtol=0.02)


def test_given_subgroups_keep_their_names():
    data = DATA.assign(name=np.where(DATA["kind"], "fast", "slow"))
    together = fit(data, BOTH, subgroups="name", event=EVENT)
    alone = fit(data, BOTH[1], subgroups="name", reml=False)
    pd.testing.assert_frame_equal(together.outcomes["z"].alpha, alone.alpha, atol=1e-3)
    assert together.hazards["median"].idxmin() == "fast"


def test_a_term_that_one_outcome_chooses_serves_all():
    data = cohort(400, gap=1.2)
    data["marker"] = data["kind"] ^ 1 * (data["domain"] % 8 == 0)
    results = fit(data, ["y ~ marker | t | 1", "z ~ marker | t | 1"])
    assert results.choices.loc["membership", "value"] == "marker"
    assert results.llf == pytest.approx(dense(results, data)[0].sum(), abs=1e-6)
    assert abs(results.outcomes["z"].beta["marker"]) < 0.6


def test_new_domains_are_placed_by_all_that_they_have(results):
    placed = results.transfer(DATA.assign(domain=DATA["domain"] + 1000))
    np.testing.assert_allclose(placed.membership, results.membership, atol=1e-6)
    own = placed.outcomes["z"].membership
    np.testing.assert_allclose(own, placed.membership.loc[own.index], atol=1e-9)
    assert [*results.transfer(DATA.drop(columns="y")).outcomes] == ["z"]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_an_outcome_that_a_domain_lacks_is_predicted_from_its_subgroup(family):
    data = DATA.assign(z=(DATA["z"] > 1).where(DATA["z"].notna()).astype(float))
    results, rows = fit(data, BOTH, family=["gaussian", family]), data[data["domain"] % 10 == 5]
    curves = np.transpose([results.outcomes["z"].predict(rows, subgroup=k) for k in (1, 2)])
    want = (curves * results.membership.loc[rows["domain"]]).sum(axis=1)
    np.testing.assert_allclose(results.predict(rows)["z"], want, atol=1e-6)
    new = rows.assign(domain=rows["domain"] + 1000).drop(columns="z")
    np.testing.assert_allclose(results.transfer(new).predict(new)["z"], want, atol=1e-5)


def test_an_outcome_of_few_domains_hides_no_subgroups_and_is_warned_of():
    data = cohort(gap=4)
    few = data["domain"][data["kind"] == 0].unique()[:3]
    with pytest.warns(IdentificationWarning) as caught:
        results = fit(data.assign(z=data["z"].where(data["domain"].isin(few))), BOTH)
    assert results.n_subgroups == 2
    assert any("2 has next to no rows of 'z'" in str(each.message) for each in caught)


def test_a_saved_study_opens_whole_and_refits(results, tmp_path):
    results.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.tidy(), results.tidy())
    assert str(loaded.summary()) == str(results.summary())
    rows = DATA[DATA["domain"] % 5 == 1]
    pd.testing.assert_frame_equal(loaded.predict(rows), results.predict(rows))
    pd.testing.assert_series_equal(*(each.predict_event(rows, 5, 2) for each in (loaded, results)))
    assert loaded.fit(n_subgroups=2).llf == pytest.approx(results.llf, abs=1e-4)
    assert pickle.loads(pickle.dumps(loaded)).llf == results.llf


def test_an_update_and_dask_give_the_fit_to_all_rows(results):
    options, is_old = {"event": EVENT, "membership": "male"}, DATA["domain"] < 100
    updated = fit(DATA[is_old], BOTH, **options).update(DATA[~is_old])
    lazy = fit(dd.from_pandas(DATA, npartitions=2), BOTH, **options)
    for other in (updated, lazy):
        assert other.llf == pytest.approx(results.llf, abs=1e-4)
        pd.testing.assert_frame_equal(other.hazards, results.hazards, rtol=1e-2)


def test_counts_are_compared_by_the_joint_likelihood(results):
    table = results.compare_counts([1, 2])
    assert table.loc[2, ["llf", "bic"]].tolist() == pytest.approx([results.llf, results.bic])
    assert table["n_params"].tolist() == [11, 19]


def test_further_counts_do_not_fit_the_outcomes_alone_again(results, monkeypatch):
    monkeypatch.setattr(driver, "run", run := Mock(wraps=driver.run))
    results.compare_counts([2, 3])
    assert run.call_count == len(BOTH)


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ([BOTH[0], "empty ~ 1"], {}, "outcome 'empty'"),
        ([BOTH[0], "y ~ 1"], {}, "its own response"),
        (BOTH, {"family": ["gaussian"]}, "family lists 1, for 2"),
        (BOTH, {"robust": {"w": True}}, "response in robust"),
        (BOTH, {"method": "kmeans"}, "no likelihood"),
        (BOTH, {"other_groups": "male"}, "cannot have other_groups"),
    ],
)
def test_bad_input_is_refused(formulas, options, message):
    with pytest.raises(DiffsMixedError, match=message):
        fit(DATA.assign(empty=np.nan), formulas, **options)


def test_one_outcome_is_not_refitted_alone(results):
    with pytest.raises(OptionError, match="results of them all"):
        results.outcomes["y"].fit(n_subgroups=3)
    with pytest.raises(AttributeError, match=r"results.outcomes\['y'\].alpha"):
        _ = results.alpha
