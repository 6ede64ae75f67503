"""Skewed amounts with a pile of zeros get a log scale, and no subgroups that they lack."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

from diffs_mixed import load
from diffs_mixed.engine.families.log_censored import LogCensored
from diffs_mixed.exceptions import InputError, OutlierWarning
from tests.families.cases import GRID, LOG_WEIGHTS, fit, study


def amounts(law, centres=((0, 0.5),), sd=1.0, n_domains=100, seed=0):
    rng, data = np.random.default_rng(seed + 1), study("poisson", centres, n_domains=n_domains)
    level = rng.standard_normal((2, n_domains))[0, data["domain"]]
    centre, noise = np.array(centres)[data["kind"]], 0.8 * rng.standard_normal(len(data))
    z = centre[:, 0] + centre[:, 1] * data["t"] + 0.5 * data["x"] + sd * level + noise
    laws = {
        "fee": np.exp(z) * (z > 0),
        "excess": np.expm1(z).clip(0),
        "whole": (5 * np.expm1(z).clip(0)).round(),
    }
    return data.assign(y=laws[law])


DATA = amounts("excess")


@pytest.fixture(scope="module")
def results():
    return fit(DATA)


@pytest.mark.parametrize(("law", "level"), [("fee", 0), ("excess", 1.6), ("whole", 0)])
def test_one_population_is_one_subgroup(law, level):
    results = fit(amounts(law, [(level, 0.5)]))
    assert (results.choices.loc["link", "value"], results.n_subgroups) == ("log", 1)


def test_true_subgroups_are_found():
    data = amounts("excess", [(0, 0), (0, 4)], sd=0.5)
    results = fit(data)
    assert results.n_subgroups == 2
    assert abs(results.subgroups.corr(data.groupby("domain")["kind"].first())) > 0.9


def test_a_high_and_noisy_subgroup_is_no_skewness():
    data, rng = study("poisson", [(0, 0)] * 3, n_domains=120), np.random.default_rng(0)
    high, level = data["kind"] == 0, 0.5 * rng.standard_normal(120)[data["domain"]]
    y = level + data["x"] / 2 + high * (1 + 3 * data["t"]) + rng.normal(0, 0.7 + 0.6 * high)
    results = fit(data.assign(y=y.clip(0)))
    assert (results.n_subgroups, "link" in results.choices.index) == (2, False)


def test_the_likelihood_is_that_of_the_amounts(results):
    shift, (level, slope), y = results.family_params["shift"], results.alpha.iloc[0], DATA["y"]
    eta = (level + slope * DATA["t"] + results.beta["x"] * DATA["x"]).to_numpy()
    scale = np.exp(eta + np.sqrt(results.cov_re.iloc[0, 0]) * GRID[:, None])
    law = stats.lognorm(np.sqrt(results.scale), -shift, scale)
    first, second = np.unique(y)[1:3]
    rows = np.where(y > 0, law.logpdf(y), law.logcdf(first - min(first, second - first) / 2))
    dense = logsumexp(rows.reshape(len(GRID), 100, -1).sum(axis=2) + LOG_WEIGHTS[:, None], axis=0)
    assert results.llf == pytest.approx(dense.sum(), abs=0.01)
    assert results.aic == pytest.approx(2 * 6 - 2 * results.llf)
    assert 0.5 < shift < 2
    assert f"log(y + {shift:.4g})" in str(results.summary())


def test_the_units_do_not_matter(results):
    other = fit(DATA.assign(y=1000 * DATA["y"] + 7))
    assert other.beta["x"] == pytest.approx(results.beta["x"], abs=1e-4)
    np.testing.assert_allclose(other.fittedvalues, 1000 * results.fittedvalues + 7, rtol=1e-3)


@pytest.mark.parametrize("names", [["link"], ["limits"]])
def test_pinning_its_choices_gives_the_same_fit(results, names):
    assert fit(DATA, **results.choices["value"][names]).llf == pytest.approx(results.llf, abs=1e-3)


@pytest.mark.parametrize("upper", [np.inf, 6.0])
def test_the_law_is_that_of_its_draws(upper):
    family, own = LogCensored("log", (), (2.0, upper), 0.5, 0.3), np.log([0.5])
    eta = np.array([0.4])
    draws = family.draw(np.repeat(eta, 400_000), own, np.random.default_rng(0))
    assert family.mean(eta, own) == pytest.approx(draws.mean(), rel=0.003)
    assert family.variance(eta, own) == pytest.approx(draws.var(), rel=0.03)
    at = np.array([2, 2.3, 3, 6])
    assert family.cdf(at, eta, own) == pytest.approx((draws[:, None] <= at).mean(0), abs=0.003)


def test_a_zero_far_below_its_mean_has_a_finite_slope():
    """The outer nodes of long-tailed random effects are that far."""
    family, eta = LogCensored("log", (), (0.0, np.inf), 0.5, 0.3), np.logspace(3, 13, 200)[:, None]
    slopes = family.terms(np.zeros(1), eta, np.zeros(1)).scores[0]
    assert np.isfinite(slopes).all()
    assert slopes.max() < -999


def test_a_loaded_fit_predicts_new_domains(results, tmp_path):
    results.save(tmp_path / "fit")
    new = amounts("excess", n_domains=300, seed=1).assign(domain=lambda d: d["domain"] + 500)
    shown, later = new[::2], new[1::2]
    table, loaded = (
        each.transfer(shown).get_prediction(later).summary_frame(alpha=0.2)
        for each in (results, load(tmp_path / "fit"))
    )
    np.testing.assert_allclose(loaded, table)
    assert table.to_numpy().min() >= 0
    assert (later["y"] > table["obs_ci_upper"]).mean() == pytest.approx(0.1, abs=0.035)
    assert table["mean"].mean() == pytest.approx(later["y"].mean(), rel=0.2)


def test_the_bootstrap_agrees_with_the_information(results):
    assert results.bootstrap(30).bse["x"] == pytest.approx(results.beta_se["x"], rel=0.35)


def test_a_log_scale_needs_a_lower_limit():
    with pytest.raises(InputError, match="from a lower limit"):
        fit(DATA.assign(y=-DATA["y"]), family="censored", link="log")


def test_only_limits_that_were_given_refuse_a_transfer(results):
    new = DATA.head(12).assign(domain=500)
    beyond = new.assign(y=new["y"].mask(new["y"] == 0, -0.2))
    with pytest.warns(OutlierWarning, match="count as censored"):
        predicted = results.transfer(beyond).predict(new)
    np.testing.assert_allclose(predicted, results.transfer(new).predict(new))
    with pytest.raises(InputError, match="within its limits"):
        fit(DATA, limits=(0, None), method="gls").transfer(beyond)


def test_an_update_beyond_chosen_limits_chooses_again():
    data = study("censored", sd=1.5)
    old, new = data[data["domain"] < 50], data[data["domain"] >= 50].eval("y = 1.1 * y")
    first = fit(old)
    want = fit(pd.concat([old, new]), family="censored", link=first.choices["value"].get("link"))
    assert first.choices.loc["limits", "value"] == [-0.5, 2.5]
    assert first.update(new).llf == pytest.approx(want.llf, abs=1e-3)
