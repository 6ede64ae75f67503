"""Inference and reports when the variances differ between subgroups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import fractional_matrix_power
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from tests import dense
from tests.unequal import NOTHING_SHARED, SHARINGS, DenseModel, fit, parameterise, sample

DATA = sample(2, rows=(4, 9), spreads=(0.8, 1.5, 2.5))


@pytest.mark.parametrize(
    ("sharing", "reml"), [*((s, True) for s in SHARINGS), (NOTHING_SHARED, False)], ids=str
)
def test_degrees_of_freedom_match_numerical_derivatives(sharing, reml):
    results = fit(DATA, reml=reml, **sharing)
    model, (best, variances) = DenseModel(results, reml), parameterise(results, **sharing)
    slopes = approx_fprime(best, lambda v: np.diag(model.covariance(*variances(v))), centered=True)
    hessian = approx_hess(best, lambda v: model.deviance(*variances(v)), epsilon=1e-3)
    expected = results.bse**4 / (slopes @ np.linalg.inv(hessian) * slopes).sum(axis=1)
    assert_allclose(results.satterthwaite_df, expected, rtol=2e-3)


def test_a_small_wide_subgroup_has_intervals_on_its_own_few_df():
    data = sample(sizes=(40, 5), spreads=(0.5, 3), noises=(0.5, 0.5), rows=(8, 8))
    results, name = fit(data, re_var="subgroup"), "subgroup[1]:Intercept"
    df = results.satterthwaite_df[name]
    assert df < 5
    expected = stats.t.interval(0.95, df, results.params[name], results.bse[name])
    assert_allclose(results.conf_int().loc[name], expected)


def test_the_sandwich_equals_dense_cr2():
    results = fit(DATA, cov_type="cluster", **NOTHING_SHARED)
    bread, meat = dense.gls(results)[1], 0
    for (y, X, Z, W), k in zip(dense.domain_blocks(results), results.subgroups, strict=True):
        white = np.linalg.cholesky(W).T
        G = white @ np.c_[X, np.kron(np.eye(3)[k], Z)]
        adjustment = fractional_matrix_power(np.eye(len(y)) - G @ bread @ G.T, -0.5).real
        score = G.T @ adjustment @ (white @ y - G @ results.params.to_numpy())
        meat += np.outer(score, score)
    assert_allclose(results.cov_params(), bread @ meat @ bread, atol=1e-8)


@pytest.mark.slow
def test_the_bootstrap_draws_each_subgroup_with_its_own_variances():
    data = sample(sizes=(25, 25), spreads=(0.2, 2), noises=(2, 0.2), rows=(4, 9))
    results = fit(data, **NOTHING_SHARED)
    assert_allclose(results.bootstrap(80).bse, results.bse, rtol=0.3)


def test_distance_is_mahalanobis_under_the_mean_of_two_covariances():
    results = fit(DATA, **NOTHING_SHARED)
    for row in results.separation_tests.itertuples():
        pair = [row.subgroup_i, row.subgroup_j]
        psi = sum(results.subgroup_cov_re.loc[k].to_numpy() for k in pair) / 2
        gap = np.diff(results.alpha.loc[pair], axis=0)[0]
        assert row.distance == pytest.approx(np.sqrt(gap @ np.linalg.solve(psi, gap)))


@pytest.mark.parametrize("random", ["1", "0"])
def test_overlapping_subgroups_are_close_though_a_term_has_no_random_effect(random):
    results = fit(sample(gap=0.5, spreads=(1, 1, 1)), f"y ~ x | z | {random}")
    assert results.separation_tests["distance"].between(0.01, 3).all()


def test_the_summary_shows_each_subgroups_variances():
    results = fit(DATA, **NOTHING_SHARED)
    text = str(results.summary())
    assert max(map(len, text.splitlines())) <= 80
    line = text[text.index("Variances by subgroup") :].split("\n2 ")[1].splitlines()[0]
    expected = [*np.diag(results.subgroup_cov_re.loc[2]), results.subgroup_scale[2]]
    assert_allclose([float(cell) for cell in line.split()[::2]], expected, rtol=1e-3)
    common = str(fit(DATA).summary())
    assert "Variances by subgroup" not in common
    assert "size varies" in common and "size varies" not in text


def test_the_plot_draws_each_subgroups_own_spread():
    results = fit(DATA, **NOTHING_SHARED)
    lines = [line for line in results.plot_subgroups().axes[0].lines if line.get_gid() == "spread"]
    assert len(lines) == 3
    for k, line in enumerate(lines):
        gaps = line.get_xydata()[:-1] - results.alpha.loc[k].to_numpy()
        distances = (gaps @ np.linalg.inv(results.subgroup_cov_re.loc[k]) * gaps).sum(axis=1)
        assert_allclose(distances, stats.chi2.isf(0.05, 2))
