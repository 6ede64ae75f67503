"""Zeros that are not the low tail of the amounts get a law of their own, and make no subgroups."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp
from statsmodels.tools.numdiff import approx_fprime

from diffs_mixed import load, mixed_transfer
from diffs_mixed.engine.families.two_part import TwoPart
from diffs_mixed.exceptions import InputError
from diffs_mixed.fitting.glmm.problem import Glmm
from tests.dense import inverse_information
from tests.families.cases import GRID, LOG_WEIGHTS, fit, study


def spending(law, rise=0.0, n_domains=300, seed=0):
    """In every other domain, log amounts rise in t by `rise` more."""
    rng, data = np.random.default_rng(seed + 1), study("poisson", [(0, 0)] * 2, 0, n_domains, 8)
    level, other = rng.standard_normal((2, n_domains))[:, data["domain"]]
    eta = 1 + (0.5 + rise * data["kind"]) * data["t"] + 0.3 * data["x"] + 0.8 * level
    mean, chance = np.exp(eta), rng.random(len(eta))
    amounts = mean * rng.lognormal(0, 0.7, len(eta))
    laws = {
        "unrelated": amounts * (chance < 0.6),
        "own level": amounts * (chance < expit(0.4 + 2.2 * other)),
        "shared level": amounts * (chance < expit(level + other)),
        "gamma": mean * rng.gamma(2, 0.5, len(eta)) * (chance < expit(eta - 1)),
        "tweedie": rng.gamma(rng.poisson(np.sqrt(mean) / 1.5), 1.5 * np.sqrt(mean)),
        "cents": (100 * amounts).round() * (chance < 0.6),
        "small counts": (amounts / 2).round() * (chance < 0.6),
        "some never": amounts * (chance < 0.75) * (data["domain"] % 3 > 0),
        "all or nothing": amounts * (data["domain"] % 3 > 0),
    }
    return data.assign(y=laws[law])


DATA = spending("gamma", n_domains=100)


@pytest.fixture(scope="module")
def results():
    return fit(DATA)


@pytest.mark.parametrize("law", ["unrelated", "own level", "shared level", "tweedie", "cents"])
def test_one_population_is_one_subgroup(law):
    results = fit(spending(law))
    assert (results.family, results.n_subgroups) == ("two-part", 1)


def test_small_counts_are_not_amounts():
    results = fit(spending("small counts"))
    assert (results.family, results.n_subgroups) == ("negative-binomial", 1)


@pytest.mark.parametrize("law", ["unrelated", "own level"])
def test_subgroups_of_the_amounts_are_found(law):
    results = fit(spending(law, rise=3.5, n_domains=200))
    assert results.family == "two-part"
    assert sorted(results.alpha["t"]) == pytest.approx([0.5, 4], abs=0.35)


@pytest.mark.filterwarnings("ignore:In subgroup 2 the responses never leave")
@pytest.mark.parametrize("law", ["some never", "all or nothing"])
def test_those_who_never_spend_are_a_subgroup(law):
    results = fit(spending(law, n_domains=120))
    assert results.subgroups.tolist() == [2, 1, 1] * 40


def test_the_fit_is_the_maximum_of_the_dense_likelihood(results):
    x, t, y = (DATA[name].to_numpy() for name in "xty")

    def dense(v):
        beta, level, slope, a, b, skew, sd, scale = v
        eta, k = level + slope * t + beta * x + sd * GRID[:, None], skew**-2
        power = skew / np.sqrt(scale)
        law = stats.gengamma(k, power, scale=np.exp(eta) / k ** (1 / power))
        chance = expit(a + b * eta)
        rows = np.where(y > 0, np.log(chance) + law.logpdf(y + (y == 0)), np.log1p(-chance))
        return logsumexp(rows.reshape(len(GRID), 100, -1).sum(2) + LOG_WEIGHTS[:, None], 0).sum()

    sd = np.sqrt(results.cov_re.iloc[0, 0])
    vector = np.r_[results.params, results.family_params, sd, results.scale]
    covariance = inverse_information(dense, vector)
    slopes = approx_fprime(vector, dense, centered=True)
    errors = np.r_[results.bse, results.tidy().query("part == 'family'")["se"]]
    assert results.llf == pytest.approx(dense(vector), abs=0.01)
    assert results.aic == pytest.approx(2 * len(vector) - 2 * results.llf)
    assert slopes @ covariance @ slopes < 1e-3
    assert errors == pytest.approx(np.sqrt(np.diag(covariance))[:6], rel=0.02)
    assert "log(y), where y is above 0" in str(results.summary())


@pytest.mark.parametrize("root", [0, 0.9])
def test_the_law_is_that_of_its_draws(root):
    family, own, eta = TwoPart("log"), np.array([0.2, 0.8, root, -0.7]), np.array([0.4])
    draws = family.draw(np.repeat(eta, 400_000), own, np.random.default_rng(0))
    assert family.mean(eta, own) == pytest.approx(draws.mean(), rel=0.006)
    assert family.variance(eta, own) == pytest.approx(draws.var(), rel=0.03)
    at = np.array([0, 0.5, 2, 6])
    assert family.cdf(at, eta, own) == pytest.approx((draws[:, None] <= at).mean(0), abs=0.003)


def test_the_units_do_not_matter(results):
    other = fit(DATA.assign(y=1e6 * DATA["y"]))
    np.testing.assert_allclose(other.fittedvalues, 1e6 * results.fittedvalues, rtol=1e-3)


def test_a_loaded_fit_predicts_new_domains(results, tmp_path):
    results.save(tmp_path / "fit")
    new = spending("gamma", seed=1).eval("domain = domain + 500")
    shown, later = new[::2], new[1::2]
    table, loaded = (
        each.transfer(shown).get_prediction(later).summary_frame(alpha=0.2)
        for each in (results, load(tmp_path / "fit"))
    )
    np.testing.assert_allclose(loaded, table)
    assert (later["y"] > table["obs_ci_upper"]).mean() == pytest.approx(0.1, abs=0.03)
    assert table["mean"].mean() == pytest.approx(later["y"].mean(), rel=0.15)


def test_the_bootstrap_agrees_with_the_information(results):
    assert results.bootstrap(30).bse["x"] == pytest.approx(results.beta_se["x"], rel=0.35)


def test_an_update_is_the_fit_to_all_rows(results):
    first = DATA["domain"] < 60
    assert fit(DATA[first]).update(DATA[~first]).llf == pytest.approx(results.llf, abs=0.01)


@pytest.mark.parametrize(("added", "message"), [(1, "needs zeros"), (-1, "holds -1")])
def test_it_needs_zeros_and_nothing_below(added, message):
    with pytest.raises(InputError, match=message):
        fit(DATA.assign(y=DATA["y"] + added), family="two-part")


def test_subgroups_of_counts_are_not_searched_on_a_log_scale(monkeypatch):
    data, links, problem = (
        study("poisson", [(-1.5, 0), (1.2, 0), (-1.5, 3)], 0.4, 300),
        [],
        Glmm.problem,
    )
    monkeypatch.setattr(
        Glmm, "problem", lambda glmm, *rest: links.append(glmm.family.name) or problem(glmm, *rest)
    )
    assert fit(data).n_subgroups == 3
    assert "censored" not in links


def test_amounts_over_an_exposure_are_two_part():
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(150), 6)
    months, x = rng.uniform(1, 12, 900), rng.normal(size=900)
    amounts = months * rng.lognormal(0.3 * x + rng.normal(0, 0.5, 150)[domain], 0.5)
    y = amounts * (rng.random(900) < 0.6)
    data = pd.DataFrame({"y": y, "x": x, "months": months, "domain": domain})
    results = mixed_transfer("y ~ x", data, groups="domain", exposure="months")
    assert (results.family, results.n_subgroups) == ("two-part", 1)
    assert results.params.to_numpy() == pytest.approx([0.3, 0], abs=0.15)
