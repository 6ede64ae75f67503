import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks.transfer import coverage
from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.prediction.intervals import interval
from diffs_mixed.prediction.uncertainty import ErrorLaw
from tests.dense import domain_blocks

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")

TRUTH = simulate(n_domains=60, n_rows=(2, 20), gap=4.5, noise_spread=0.4, seed=5)
DATA = TRUTH.data.assign(w=lambda d: 0.5 + np.arange(len(d)) % 3 / 2)


def fit(formula=TRUTH.formula, data=DATA, **options):
    return mixed_transfer(formula, data, groups="domain", **options)


@pytest.mark.parametrize("level", ["domain", "subgroup"])
@pytest.mark.parametrize(
    ("random", "options"),
    [
        ("", {"n_subgroups": 3}),
        ("| x1 + z1", {"subgroups": TRUTH.subgroups}),
        ("", {"n_subgroups": 3, "cov_type": "cluster"}),
        ("", {"n_subgroups": 3, "resid_var": "domain"}),
    ],
)
def test_standard_errors_are_hendersons_plus_the_doubt_about_the_subgroup(random, options, level):
    results = fit(f"{TRUTH.formula} {random}", weights="w", **options)
    psi, covariance = results.cov_re.to_numpy(), results.cov_params().to_numpy()
    of_mean, of_obs = [], []
    for domain, (_, X, Z, _) in enumerate(domain_blocks(results)):
        design = results.model.domain_design(domain)
        R, noise = design.R.to_numpy(), results.domain_scale[domain] / design.weights.to_numpy()
        random_part = R @ psi @ R.T
        left = np.eye(len(X))
        if level == "domain":
            left -= random_part @ np.linalg.inv(random_part + np.diag(noise))
        own = np.diag(left @ random_part)
        gradients = [left @ np.c_[X, np.kron(k, Z)] for k in np.eye(results.n_subgroups)]
        chosen = gradients[results.subgroups[domain] - 1]
        squares = [
            np.diag(g @ covariance @ g.T) + ((g - chosen) @ results.params) ** 2 for g in gradients
        ]
        fixed = results.membership.loc[domain].to_numpy() @ squares
        of_mean.append(fixed + own * (level == "domain"))
        of_obs.append(fixed + own + noise)
    prediction = results.get_prediction(DATA, level)
    assert_allclose(prediction.se_mean**2, np.concatenate(of_mean))
    assert_allclose(prediction.se_obs**2, np.concatenate(of_obs))


def test_the_population_mean_allows_for_the_sampled_shares():
    results, rows = fit(subgroups=TRUTH.subgroups), DATA.head(5)
    z, shares = np.vander(rows["z1"], 2, True), np.bincount(results.subgroups)[1:] / 60
    gradient = np.c_[rows[["x1", "x2"]], np.kron(shares, z)]
    of_shares = (results.alpha.loc[results.subgroups].to_numpy() @ z.T).var(axis=0) / 60
    expected = np.diag(gradient @ results.cov_params().to_numpy() @ gradient.T) + of_shares
    assert_allclose(results.get_prediction(rows, "population").se_mean ** 2, expected)


def test_without_random_terms_or_subgroups_it_is_least_squares():
    ours = fit("y ~ x1 | z1 | 0", weights="w", method="gls").get_prediction(DATA).summary_frame(0.1)
    peer = smf.wls("y ~ x1 + z1", DATA, weights=DATA["w"]).fit().get_prediction().summary_frame(0.1)
    pd.testing.assert_frame_equal(ours, peer, atol=1e-5)


def test_origins_of_the_columns_change_nothing():
    formula, known = "y ~ x1 + I(x1**2) | z1", TRUTH.subgroups
    moved = DATA.assign(x1=DATA["x1"] + 2000, z1=DATA["z1"] + 2000)
    tables = [
        fit(formula, data, subgroups=known).transfer(data[::5]).get_prediction().summary_frame()
        for data in (DATA, moved)
    ]
    pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_weights_of_zero_and_nan_touch_only_the_observation():
    prediction = fit(weights="w").get_prediction(DATA.head(2), weights=[0, np.nan])
    assert np.isfinite(prediction.conf_int()).all()
    np.testing.assert_array_equal(prediction.conf_int(obs=True), [[-np.inf, np.inf], [np.nan] * 2])
    np.testing.assert_array_equal(prediction.se_obs, [np.inf, np.nan])


@pytest.mark.parametrize("alpha", [0.5, 0.05, 1e-6])
def test_the_ends_are_quantiles_of_the_mixture(alpha):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(4, 0.2), 500).T
    means, deviations = rng.normal(0, 20, weights.shape), rng.lognormal(0, 1.5, weights.shape)
    law = ErrorLaw(weights, means, deviations**2, np.zeros(500))
    lower, upper = interval(law, alpha, (np.full(1, np.inf),) * 2)
    assert_allclose((weights * stats.norm.cdf(lower, means, deviations)).sum(axis=0), alpha / 2)
    assert_allclose((weights * stats.norm.sf(upper, means, deviations)).sum(axis=0), alpha / 2)


def test_a_variance_from_few_domains_gives_a_t_interval():
    one = np.ones((1, 1))
    ends = interval(
        ErrorLaw(one, 0 * one, 4 * one, 4 * one[0]), 0.05, (np.array([7]), np.array([1000]))
    )
    assert_allclose(ends[:, 0], stats.t.interval(0.95, 7, scale=2), rtol=1e-4)


def test_intervals_cover_known_transferred_and_unseen_domains():
    covered = coverage(10, {"n_domains": 800, "n_rows": 24}, {"n_subgroups": 3}).mean()
    assert covered.between(93, 97).all(), covered
