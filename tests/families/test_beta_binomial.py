"""Successes among trials that vary more than a binomial's."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from diffs_mixed import load
from diffs_mixed.engine.families.beta_binomial import BetaBinomial
from diffs_mixed.exceptions import IdentificationError, OptionError
from tests.families.cases import GRID, LOG_WEIGHTS, fit, loglik, study


def totals(theta=8.0, centres=((0, 0),), trials=(0, 40), sd=0.6, seed=0, **sizes):
    """Binomial if `theta` is None."""
    data, rng = study("binomial", centres, seed=seed, **sizes), np.random.default_rng(seed + 100)
    level, slope = np.array(centres, float)[data["kind"]].T
    effects = sd * rng.standard_normal(len(data))[data["domain"]]
    chance = expit(level + slope * data["t"] + 0.3 * data["x"] + effects)
    chance = chance if theta is None else rng.beta(theta * chance, theta * (1 - chance))
    n = rng.integers(*trials, len(data), endpoint=True)
    return data.assign(n=n, y=rng.binomial(n, chance))


DATA = totals()


@pytest.fixture(scope="module")
def results():
    return fit(DATA, trials="n")


@pytest.mark.parametrize(("link", "law"), [("logit", stats.logistic), ("probit", stats.norm)])
def test_it_is_the_maximum_of_the_dense_likelihood(link, law):
    results = fit(DATA, trials="n", family="beta-binomial", link=link, method="gls")
    x, t, y, n = (DATA[name].to_numpy() for name in "xtyn")

    def dense(v):
        eta = v[0] * x + v[1] + v[2] * t + v[3] * GRID[:, None]
        rows = stats.betabinom.logpmf(y, n, v[4] * law.cdf(eta), v[4] * law.sf(eta))
        return loglik((rows.reshape(len(GRID), -1, 6).sum(axis=-1) + LOG_WEIGHTS[:, None])[None])

    vector = np.r_[results.params, np.sqrt(results.cov_re.iloc[0, 0]), results.family_params]
    covariance = np.linalg.inv(-approx_hess(vector, dense))
    slopes = approx_fprime(vector, dense, centered=True)
    assert results.llf == pytest.approx(dense(vector), abs=0.01)
    assert slopes @ covariance @ slopes < 1e-3
    assert results.bse.to_numpy() == pytest.approx(np.sqrt(np.diag(covariance))[:3], rel=0.005)
    line = next(line for line in str(results.summary()).splitlines() if "theta" in line)
    assert float(line.split()[-1]) == pytest.approx(np.sqrt(covariance[4, 4]), rel=0.005)


@pytest.mark.parametrize("theta", [0.5, 8, 3000])
@pytest.mark.parametrize(("n", "error"), [(1, 1e-8), (2, 1e-8), (200, 1e-8), (5000, 3e-3)])
def test_its_law_is_that_of_scipy(theta, n, error):
    own, eta = np.sqrt([1 / theta - 1e-6]), np.array([[-4.0], [-0.5], [2.0]])
    y, law = np.arange(n + 1), stats.betabinom(n, theta * expit(eta), theta * expit(-eta))
    family = BetaBinomial("logit").among(np.full(n + 1, 1.0 * n))
    assert np.abs(family.cdf(y / n, eta, own) - law.pmf(y).cumsum(axis=1)).max() < error
    assert family.variance(eta, own)[:, :1] == pytest.approx(law.var() / n**2)


def test_extra_variance_is_not_taken_for_subgroups(results):
    assert (results.family, results.n_subgroups) == ("beta-binomial", 1)
    assert results.family_params["theta"] == pytest.approx(8, rel=0.3)
    assert "log odds of a success" in str(results.summary())
    binomial = fit(DATA, trials="n", family="binomial", n_subgroups=1, cov_type="nonrobust")
    assert results.compare_lr_test(binomial)[::2] == (2 * (results.llf - binomial.llf), 1)


@pytest.mark.parametrize(("theta", "family"), [(None, "binomial"), (8, "beta-binomial")])
def test_real_subgroups_are_kept_and_not_taken_for_extra_variance(theta, family):
    results = fit(totals(theta, [(-1, 2), (1, -2)], sd=0.3), trials="n")
    assert (results.family, results.n_subgroups) == (family, 2)


def test_it_is_not_chosen_where_it_cannot_show():
    single, alone = totals(trials=(1, 1)), DATA[DATA["t"] == 0].query("n > 0")
    for data, formula in (single, "y ~ x | t | 1"), (alone, "y ~ x | 1 | 1"):
        assert fit(data, formula, trials="n", method="gls").family == "binomial"
        with pytest.raises(IdentificationError, match="one"):
            fit(data, formula, trials="n", family="beta-binomial")
    with pytest.raises(OptionError, match="needs the column of trials"):
        fit(single, family="beta-binomial")
    with pytest.raises(OptionError, match="does not suit"):
        fit(DATA, trials="n", link="log")


def test_intervals_hold_new_shares():
    data = totals(trials=(20, 400), n_domains=100, n_rows=12)
    old, new = data[data.index % 2 == 0], data[data.index % 2 == 1]
    prediction = fit(old, trials="n", method="gls").get_prediction(new)
    shares = new["y"] / new["n"]
    held = shares.between(*prediction.conf_int(obs=True, alpha=0.2).T)
    assert held.mean() == pytest.approx(0.8, abs=0.05)
    errors = (shares - prediction.predicted_mean) / prediction.se_obs
    assert errors.std() == pytest.approx(1, abs=0.1)


def test_every_route_gives_one_fit(results, tmp_path):
    parts = dd.from_pandas(DATA.sample(frac=1, random_state=0), 3, sort=False)
    updated = fit(DATA[DATA["t"] < 0.7], trials="n").update(DATA[DATA["t"] > 0.7])
    for other in fit(parts, trials="n"), updated:
        assert other.llf == pytest.approx(results.llf, abs=0.01)
    results.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert str(loaded.summary()) == str(results.summary())
    tables = [r.transfer(DATA).get_prediction(DATA).summary_frame() for r in (loaded, results)]
    pd.testing.assert_frame_equal(*tables)
    assert tables[0]["mean"].to_numpy() == pytest.approx(results.fittedvalues, abs=1e-3)


def test_draws_have_the_extra_variance(results):
    assert results.bootstrap(79).bse.to_numpy() == pytest.approx(results.bse.to_numpy(), rel=0.25)
    losses = results.cross_validate(n_rows=3, n_folds=2)["log_loss"]
    assert losses["fit"] < losses["glm"]
