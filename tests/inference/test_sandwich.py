"""The clustered covariance and its degrees of freedom against formulas on the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from benchmarks.coverage_robust import coverage
from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.inference import sandwich


def clustered(truth, formula=None, **options):
    options = {"subgroups": truth.subgroups, "cov_type": "cluster"} | options
    return mixed_transfer(formula or truth.formula, truth.data, groups="domain", **options)


def inverse_root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(values) @ vectors.T


class Dense:
    """CR2 for the regression on whitened rows, with N × N matrices."""

    def __init__(self, results):
        designs, responses = [], []
        for domain, subgroup in results.subgroups.items():
            rows = results.model.domain_design(domain)
            weights = 1 if rows.weights is None else np.asarray(rows.weights)
            random = rows.R.to_numpy()
            covariance = random @ results.cov_re.to_numpy() @ random.T
            covariance += np.eye(len(random)) * results.domain_scale[domain] / weights
            own = np.kron(results.alpha.index == subgroup, rows.Z.to_numpy())
            designs.append(inverse_root(covariance) @ np.c_[rows.X, own])
            responses.append(inverse_root(covariance) @ rows.y.to_numpy())
        design = np.vstack(designs)
        bread = np.linalg.inv(design.T @ design)
        maker = np.eye(len(design)) - design @ bread @ design.T
        adjusted = [inverse_root(np.eye(len(g)) - g @ bread @ g.T) @ g @ bread for g in designs]
        # (M, coefficients, N): from the response to each domain's part in the sandwich.
        self.maps = (block_diag(*adjusted).T @ maker).reshape(len(designs), len(bread), -1)
        parts = self.maps @ np.concatenate(responses)
        self.covariance, self.bread = parts.T @ parts, bread

    def wishart_df(self, matrix):
        maps = inverse_root(matrix @ self.bread @ matrix.T) @ matrix @ self.maps
        omega = np.einsum("isn,jtn->ijst", maps, maps)
        doubt = np.einsum("ijst,ijts", omega, omega) + np.einsum("ijss,ijtt", omega, omega)
        return len(matrix) * (len(matrix) + 1) / doubt


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x1 + x2 | z1", {}),
        ("y ~ 1 | z1", {}),
        ("y ~ x1 + x2 | z1 | 0", {}),
        ("y ~ x1 + x2 | z1 | x1", {"weights": "w"}),
        ("y ~ 1 | z1", {"resid_var": "domain"}),
        ("y ~ x1 + C(week) | z1", {}),  # more columns than domains
    ],
)
def test_covariance_and_df_match_the_dense_formulas(formula, options):
    truth = simulate(n_domains=24, n_rows=(1, 15), noise_spread=0.6, seed=1)
    truth.data["w"] = np.random.default_rng(0).uniform(0.5, 2, len(truth.data))
    truth.data["week"] = np.arange(len(truth.data)) % 26
    results = clustered(truth, formula, **options)
    dense, size, p = Dense(results), len(results.params), len(results.beta)
    assert_allclose(results.cov_params(), dense.covariance, rtol=1e-6, atol=1e-12)
    assert_allclose(results.bse, np.sqrt(np.diag(dense.covariance)), rtol=1e-6)
    second = np.r_[p + 2 : p + 4, :p]
    expected = dense.covariance[np.ix_(second, second)]
    errors, roots = results._coefficients.errors, results._coefficients.roots
    assert_allclose(errors.middle.by_subgroup(roots)[1], expected, rtol=1e-6, atol=1e-12)
    each = [dense.wishart_df(row[None]) for row in np.eye(size)]
    assert_allclose(results.satterthwaite_df, each, rtol=1e-6)
    assert_allclose(results.t_test(np.eye(size)).df_denom, each, rtol=1e-6)

    matrix = np.eye(size)[p : p + 2] - np.eye(size)[p + 2 : p + 4]
    gaps, df = matrix @ results.params, dense.wishart_df(matrix)
    wald = gaps @ np.linalg.solve(matrix @ dense.covariance @ matrix.T, gaps)
    assert results.separation_tests["statistic"][0] == pytest.approx(wald, rel=1e-6)
    assert results.f_test(matrix).df_denom == pytest.approx(df - 1, rel=1e-6)
    assert results.f_test(matrix).fvalue == pytest.approx(wald / 2 * (df - 1) / df, rel=1e-6)


def test_the_shortcuts_for_large_fits_change_little(monkeypatch):
    truth = simulate(n_domains=60, n_subgroups=8, n_rows=(4, 20))
    exact = clustered(truth).satterthwaite_df
    monkeypatch.setattr(sandwich, "_MOST_MULTIPLICATIONS", 0)
    assert_allclose(clustered(truth).satterthwaite_df, exact, rtol=0.02)

    truth = simulate(n_domains=6000, n_subgroups=1, n_rows=4)
    by_series = clustered(truth).bse
    monkeypatch.setattr(sandwich, "_SMALL_LEVERAGE", 0)
    assert_allclose(by_series, clustered(truth).bse, rtol=1e-8)


def test_a_mean_of_balanced_domains_gets_the_one_sample_t_test():
    truth = simulate(n_domains=7, n_subgroups=1, n_rows=5)
    results = clustered(truth, "y ~ 1")
    assert results.bse.item() == pytest.approx(truth.data.groupby("domain")["y"].mean().sem())
    assert results.satterthwaite_df.item() == pytest.approx(6)


def test_tiny_subgroups_get_honest_answers():
    truth = simulate(n_domains=30, n_subgroups=1)
    labels = pd.Series(["lone", "other", "pair", "pair", *["rest"] * 26])
    results = clustered(truth, subgroups=labels)
    model_based = results.fit(cov_type="nonrobust")
    lone, pair = "subgroup[lone]:z1", "subgroup[pair]:z1"
    assert results.bse[lone] == pytest.approx(model_based.bse[lone], rel=0.01)
    df = results.satterthwaite_df
    assert df[lone] == pytest.approx(model_based.satterthwaite_df[lone], rel=0.05)
    assert df[pair] == pytest.approx(1, abs=0.05)
    text = " ".join(str(results.summary()).split())
    assert "not robust: subgroup[lone]:Intercept" in text
    with pytest.raises(IdentificationError, match="Too few domains"):
        clustered(truth, "y ~ 1 | z1", subgroups=labels).f_test(np.eye(8)[4:6])


def test_subgroups_too_small_for_a_sandwich_have_no_wald_statistic():
    truth = simulate(n_domains=30, n_subgroups=1, n_heterogeneous=3)
    results = clustered(truth, subgroups=pd.Series([0, 0, 1, 1, *[2] * 26]))
    assert results.separation_tests["statistic"].isna().tolist() == [True, False, False]


def test_the_sandwich_allows_for_weights_estimated_from_four_rows():
    # The model-based errors hold here; a sandwich that took the weights as given is a third less.
    truth = simulate(n_domains=3000, n_rows=4, noise_spread=0.7)
    results = clustered(truth, resid_var="domain")
    assert_allclose(results.beta_se, results.fit(cov_type="nonrobust").beta_se, rtol=0.2)


def test_intervals_cover_under_serial_correlation():
    found = coverage("AR(1) 0.6", 60, ("default", "cluster"))["beta"]
    assert found["default"] < 0.85 <= found["cluster"]


@pytest.mark.parametrize(("n_domains", "n_rows"), [(8, 150), (60, 30), (100, 4)])
def test_intervals_of_many_dummies_are_as_wide_as_the_exact_ones(n_domains, n_rows, monkeypatch):
    truth = simulate(n_domains=n_domains, n_subgroups=2, n_rows=n_rows)
    truth.data["shop"] = np.random.default_rng(0).integers(60, size=len(truth.data))
    quick = clustered(truth, "y ~ C(shop) | z1").conf_int()
    monkeypatch.setattr(sandwich, "_WIDE", 100)
    exact = clustered(truth, "y ~ C(shop) | z1").conf_int()
    assert_allclose(quick[1] - quick[0], exact[1] - exact[0], rtol=0.01)
