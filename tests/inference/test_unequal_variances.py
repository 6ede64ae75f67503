"""resid_var="domain", and the default fit's note that points to it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.coverage_robust import right_counts
from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.engine.unequal_variances import VariancePrior, clear_spread
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.methods.registry import METHODS


def fitted(truth, data=None, **options):
    data = truth.data if data is None else data
    return mixed_transfer(truth.formula, data, groups="domain", **options)


@pytest.mark.parametrize("spread", [0.3, 1.0, 2.0])
def test_ratios_are_posterior_means(spread):
    sums, df = np.array([0.0, 0.01, 2.0, 30.0, 5.0, 400.0]), np.array([0, 2, 2, 1, 10, 100])
    logs = np.linspace(-15, 20, 4001)[:, None]
    log_density = -df * logs / 2 - sums / (2 * np.exp(logs)) - (logs - 0.5) ** 2 / (2 * spread**2)
    density = np.exp(log_density - log_density.max(axis=0))
    expected = (density * np.exp(logs)).sum(axis=0) / density.sum(axis=0)
    assert_allclose(2 * VariancePrior(0.5, spread, 2.0).ratios(sums, df), expected, rtol=0.08)


def test_the_fit_is_weighted_least_squares_at_the_shown_variances():
    truth = simulate(n_domains=40, n_rows=(1, 30), noise_spread=0.8)
    results = fitted(truth, subgroups=truth.subgroups, resid_var="domain")
    assert results.domain_scale.mean() == pytest.approx(results.scale)
    weights = (results.scale / results.domain_scale)[truth.data["domain"]].to_numpy()
    weighted = fitted(truth, subgroups=truth.subgroups, weights=weights, scale=results.scale)
    assert_allclose(results.params, weighted.params, rtol=1e-4)
    assert_allclose(results.bse, weighted.bse, rtol=1e-4)
    assert results.llf == pytest.approx(weighted.llf)
    assert results.aic > weighted.aic + 2


def test_variances_are_recovered_in_the_responses_units():
    truth = simulate(n_domains=30, n_rows=400, n_subgroups=1)
    added = pd.Series(np.geomspace(1, 30, 30))
    noise = np.random.default_rng(1).normal(0, added[truth.data["domain"]])
    data = truth.data.assign(y=truth.data["y"] + noise)
    results = fitted(truth, data, method="gls", resid_var="domain")
    assert_allclose(results.domain_scale, truth.scale + added**2, rtol=0.3)
    common = results.fit(resid_var="common")
    assert (common.domain_scale == common.scale).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_it(method):
    truth = simulate(n_domains=20, n_subgroups=2, gap=15, noise_spread=0.7)
    results = fitted(truth, method=method, resid_var="domain")
    assert results.domain_scale.max() > 3 * results.domain_scale.min()
    assert ((results.beta - truth.beta).abs() < 4 * results.beta_se).all()
    assert "domain_scale" in str(results.summary())


def test_a_domain_that_is_fitted_exactly_gets_no_extra_weight():
    truth = simulate(n_domains=30, n_global=0, noise_spread=0.5)
    data = truth.data.assign(y=truth.data["y"].mask(truth.data["domain"] == 0, 1.0))
    variances = fitted(truth, data, method="gls", resid_var="domain").domain_scale
    assert variances[0] > variances.quantile(0.25)


def test_domains_without_residuals_are_refused():
    with pytest.raises(IdentificationError, match="resid_var='common'"):
        fitted(simulate(n_rows=2), method="gls", resid_var="domain")


def test_the_default_summary_notes_only_clear_differences():
    for spread in 0.0, 0.7:
        text = str(fitted(simulate(n_domains=40, noise_spread=spread), method="gls").summary())
        assert ("resid_var='domain'" in text) == (spread > 0)


@pytest.mark.parametrize(("n_domains", "df"), [(5, 1), (30, 2), (500, 2), (10, 20)])
def test_equal_variances_are_rarely_called_different(n_domains, df):
    draws = np.random.default_rng(0).chisquare(df, (300, n_domains))
    assert sum(clear_spread(sums, np.full(n_domains, df)) is not None for sums in draws) <= 5


def test_four_rows_a_domain_invent_no_subgroups():
    right = right_counts(6, ("domain",), n_rows=4, n_subgroups=1, noise_spread=1.0)
    assert right["domain"] >= 5
