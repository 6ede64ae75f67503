"""Degrees of freedom where lmerTest has no answer; test_lme4.py has the cases where it does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.engine import reml
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.inference import satterthwaite


def fitted(truth, formula=None, **options):
    options = {"subgroups": truth.subgroups} | options
    return mixed_transfer(formula or truth.formula, truth.data, groups="domain", **options)


def test_balanced_means_have_the_df_of_the_analysis_of_variance(monkeypatch):
    truth = simulate(n_domains=12, n_rows=6, n_global=0, n_heterogeneous=1)
    assert_allclose(fitted(truth).satterthwaite_df, 12 - 3, rtol=1e-4)
    assert_allclose(fitted(truth, scale=1.0).satterthwaite_df, 12 - 3, rtol=1e-4)
    monkeypatch.setattr(satterthwaite, "_MOST_SPARE_DOMAINS", 0)
    assert_allclose(fitted(truth).satterthwaite_df, 12 - 3, rtol=1e-4)


def test_the_shortcut_for_large_fits_gives_about_the_same_intervals(monkeypatch):
    truth = simulate(n_domains=300, n_rows=(2, 30))
    exact = fitted(truth).satterthwaite_df
    monkeypatch.setattr(satterthwaite, "_MOST_SPARE_DOMAINS", 0)
    rough = fitted(truth).satterthwaite_df
    assert_allclose(stats.t.isf(0.025, rough), stats.t.isf(0.025, exact), rtol=0.005)


def test_known_variances_give_normal_and_chi2_tests():
    truth = simulate(n_domains=12, n_rows=6)
    results = fitted(truth, cov_re=truth.cov_re, scale=truth.scale)
    assert np.isinf(results.satterthwaite_df).all()
    assert_allclose(results.pvalues, 2 * stats.norm.sf(results.tvalues.abs()))
    assert np.isfinite(results.conf_int()).all(axis=None)
    hypothesis = "x1 = -0.5, subgroup[1]:z1 = 0"
    assert_allclose(
        results.f_test(hypothesis).pvalue, results.wald_test(hypothesis, use_f=False).pvalue
    )


def test_known_psi_matches_the_dense_expected_information():
    truth = simulate(n_domains=10, n_subgroups=1, n_rows=(2, 9), n_global=1)
    results = fitted(truth, cov_re=truth.cov_re)
    design = np.c_[truth.data["x1"], np.ones(results.nobs), truth.data["z1"]]
    blocks = np.split(design[:, 1:], np.cumsum(results.domains["nobs"].to_numpy())[:-1])
    covariance = block_diag(*(z @ truth.cov_re.to_numpy() @ z.T for z in blocks))
    weight = np.linalg.inv(covariance + results.scale * np.eye(results.nobs))
    estimator = results.cov_params().to_numpy() @ design.T @ weight
    information = ((weight - weight @ design @ estimator) ** 2).sum()
    expected = results.bse**4 * information / (estimator**2).sum(axis=1) ** 2
    assert_allclose(results.satterthwaite_df, expected, rtol=1e-6)


def test_a_factor_structure_matches_numerical_derivatives(monkeypatch):
    truth = simulate(n_domains=60, n_subgroups=2, n_rows=(8, 30), n_heterogeneous=4, n_global=1)
    monkeypatch.setattr(
        "diffs_mixed.fitting.stages._final_structure", lambda *_: Structure("diagonal", 1)
    )
    results = fitted(truth)
    fit, estimate = results._fit, results._fit.estimate
    objective = reml.Objective(fit.problem.data, fit.labels, estimate.variances.design, True)

    def point(values):
        return objective.at(np.c_[np.diag(values[:4]), values[4:8]], np.exp(values[8]))

    def variances(values):
        at = point(values)
        solution = at.solution
        shared = np.r_[-solution.coupling[0], np.eye(1)] @ solution.beta_root
        root = np.c_[np.r_[solution.alpha_root[0], np.zeros((1, 4))], shared]
        return at.scale * ((fit.problem.basis.fixed_map @ root) ** 2).sum(axis=1)

    factor = estimate.variances.factors[0]
    best = np.r_[np.diag(factor), factor[:, -1], np.log(estimate.scale)]
    slopes = approx_fprime(best, variances, centered=True)
    hessian = approx_hess(best, lambda values: point(values).deviance, epsilon=1e-3)
    expected = variances(best) ** 2 / (slopes @ np.linalg.inv(hessian) * slopes).sum(axis=1)
    assert_allclose(results.satterthwaite_df.iloc[[1, 2, 3, 4, 0]], expected, rtol=5e-3)


def test_without_random_variation_the_df_are_those_of_least_squares():
    truth = simulate(n_domains=8, n_rows=6)
    each_alone = pd.Series(np.arange(8))
    with pytest.warns(match="own subgroup"):
        fits = [fitted(truth, subgroups=each_alone)]
    fits += [fitted(truth, "y ~ x1 | z1 | 0"), fitted(truth, cov_re=0)]
    for results in fits:
        assert_allclose(results.satterthwaite_df, results.df_resid)


def test_variances_that_the_published_method_borrows_count_as_estimated():
    truth = simulate(n_domains=30, gap=15)
    results = fitted(truth, subgroups=None, method="diffs-paper")
    assert_allclose(results.satterthwaite_df.iloc[2:], 30 - results.n_subgroups, rtol=0.1)


def test_standard_errors_do_not_pay_for_the_df(monkeypatch):
    monkeypatch.delattr(satterthwaite, "_sensitivity")
    assert (fitted(simulate(n_domains=12)).bse > 0).all()
