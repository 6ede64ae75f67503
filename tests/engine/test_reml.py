import numpy as np
import pytest
from scipy.optimize import minimize

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.engine.reml import Objective
from tests import dense

FORMULAS = [
    "y ~ x1 + x2 | z1",
    "y ~ x1 + x2 | z1 | 1",
    "y ~ x1 + x2 | z1 | x1 + z1",
    "y ~ x1 | 0 + z1 | x2",
]


def known(formula, seed=0, n_domains=30, **options):
    truth = simulate(n_domains=n_domains, n_rows=(1, 12), seed=seed)
    data = truth.data.assign(w=np.random.default_rng(seed).uniform(0.5, 2, len(truth.data)))
    return mixed_transfer(
        formula, data, groups="domain", weights="w", subgroups=truth.subgroups, **options
    )


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ x1 + x2 | z1 | 0"])
def test_estimates_equal_dense_gls(formula):
    results = known(formula)
    params, covariance, llf = dense.gls(results)
    np.testing.assert_allclose(results.params, params, atol=1e-9)
    np.testing.assert_allclose(results.cov_params(), covariance, atol=1e-9)
    np.testing.assert_allclose(results.bse**2, np.diag(covariance))
    assert results.llf == pytest.approx(llf, abs=1e-8)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("scale", [None, 0.3])
def test_gradient_equals_finite_differences(formula, reml, scale):
    fit = known(formula)._fit
    objective = Objective(fit.problem.data, fit.labels, fit.estimate.variances.design, reml)
    factor, direction = np.random.default_rng(0).normal(
        size=(2, *fit.estimate.variances.factors[0].shape)
    )
    up, down = (objective.at(factor + h * direction, scale).deviance for h in (1e-5, -1e-5))
    slope = 2 * np.sum(objective.at(factor, scale).gradient @ factor * direction)
    assert slope == pytest.approx((up - down) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("formula", FORMULAS)
def test_products_that_are_made_again_give_the_same_fit(monkeypatch, formula):
    kept = known(formula)
    monkeypatch.setattr("diffs_mixed.engine.gls._KEPT_UP_TO", 0)
    remade = known(formula)
    np.testing.assert_allclose(remade.cov_re, kept.cov_re, rtol=1e-10)
    np.testing.assert_allclose(remade.params, kept.params, rtol=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_a_general_optimiser_finds_no_better_optimum(seed):
    fit = known(FORMULAS[2], seed, n_domains=16, cov_structure="unstructured")._fit
    objective = Objective(fit.problem.data, fit.labels, fit.estimate.variances.design, True)

    def deviance(entries):
        point = objective.at(entries.reshape(3, 3), None)
        return point.deviance, 2 * (point.gradient @ point.factor).ravel()

    assert fit.estimate.converged
    assert fit.estimate.deviance <= minimize(deviance, np.eye(3).ravel(), jac=True).fun + 1e-6


def test_the_better_of_two_modes_is_found():
    # One large domain agrees with the mean, which makes zero variance a local optimum.
    rng = np.random.default_rng(0)
    domain = np.repeat(np.arange(6), [400, 400, 1, 1, 1, 1])
    noise = rng.normal(size=400)
    y = np.r_[noise - noise.mean(), noise.mean() - noise, 6, -6, 7, -7]
    results = mixed_transfer("y ~ 1", {"y": y, "g": domain}, groups="g", method="gls")
    profile = [results.fit(cov_re=variance).llf for variance in (0, 0.01, 1, 10, 30, 100)]
    assert profile[1] < profile[0] < max(profile) <= results.llf


@pytest.mark.parametrize("given", [{"scale": 1.7}, {"cov_re": 0.4}])
def test_one_given_variance_is_held_and_the_other_maximises(given):
    results = known(FORMULAS[0], **given)
    cov_re, scale = results.cov_re.to_numpy(), results.scale
    if "scale" in given:
        assert scale == pytest.approx(1.7)
        nearby = [dense.gls(results, cov_re * change, scale)[2] for change in (0.99, 1.01)]
    else:
        np.testing.assert_allclose(cov_re, 0.4 * np.eye(2), atol=1e-12)
        nearby = [dense.gls(results, cov_re, scale * change)[2] for change in (0.99, 1.01)]
    assert results.llf == pytest.approx(dense.gls(results)[2])
    assert results.llf > max(nearby)


def test_many_random_columns_and_few_domains_get_a_structured_covariance():
    truth = simulate(n_domains=60, n_subgroups=1, n_heterogeneous=14, n_rows=40, seed=0)
    results = dense.fit(truth, n_subgroups=1)
    assert results.converged
    assert "factor" in str(results.summary())
    assert results.llf == pytest.approx(dense.gls(results)[2])
    assert results.fit(cov_structure="unstructured").llf > results.llf


def test_a_raw_calendar_year_and_its_square_lose_no_precision():
    truth = simulate(n_domains=60, seed=4)
    options = {"groups": "domain", "subgroups": truth.subgroups, "reml": False}
    centred, raw = (
        mixed_transfer("y ~ x1 | t + I(t**2)", truth.data.eval(f"t = z1 + {origin}"), **options)
        for origin in (0, 2000)
    )
    assert raw.llf == pytest.approx(centred.llf, abs=1e-5)
    np.testing.assert_allclose(raw.fittedvalues, centred.fittedvalues, atol=1e-4)
