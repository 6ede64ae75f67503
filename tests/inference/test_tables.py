import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from diffs_mixed.datasets import simulate
from tests import dense


@pytest.fixture(scope="module", params=["z1 + z2", "1", "x1 + z1"])
def results(request):
    truth = simulate(n_domains=45, n_heterogeneous=3, n_rows=(1, 15), gap=9, seed=0)
    return dense.fit(truth, f"y ~ x1 + x2 | z1 + z2 | {request.param}", subgroups=truth.subgroups)


def whitened(results):
    for y, X, Z, W in dense.domain_blocks(results):
        root = np.linalg.cholesky(W).T
        yield root @ Z, root @ (y - X @ results.beta)


def least_squares(design, response):
    solution, _, rank, _ = np.linalg.lstsq(design, response, rcond=1e-9)
    return np.sum((response - design @ solution) ** 2), rank


def test_a_pairwise_statistic_is_the_cost_of_one_fit_for_both_domains(results):
    blocks = list(whitened(results))
    tests = results.pairwise_tests()
    assert set(tests["df"]) == {0, 1, 2, 3}
    for row in tests.itertuples():
        pair = blocks[row.domain_i], blocks[row.domain_j]
        together = least_squares(*map(np.concatenate, zip(*pair, strict=True)))
        apart = np.sum([least_squares(*block) for block in pair], axis=0)
        assert row.df == apart[1] - together[1]
        assert row.statistic == pytest.approx(together[0] - apart[0], abs=1e-5)
    upper = results.delta.to_numpy()[np.triu_indices(45, 1)]
    np.testing.assert_allclose(upper, tests["statistic"], atol=1e-9)
    assert tests["pvalue"].isna().equals(tests["df"] == 0)


def test_a_domains_statistic_is_the_cost_of_its_subgroups_fit(results):
    for (Z, resid), row in zip(whitened(results), results.domains.itertuples(), strict=True):
        own, rank = least_squares(Z, resid)
        shared = np.sum((resid - Z @ results.alpha.loc[row.subgroup]) ** 2)
        assert (row.statistic, row.df) == pytest.approx((shared - own, rank), abs=1e-7)
        assert row.pvalue == pytest.approx(stats.chi2.sf(shared - own, rank), abs=1e-6)


def test_the_standardized_difference_uses_the_symmetric_root(results):
    blocks = list(whitened(results))
    i, j = np.flatnonzero(results.domains["df"] == 3)[:2]
    thetas = [np.linalg.lstsq(*blocks[m], rcond=None)[0] for m in (i, j)]
    covariances = [np.linalg.inv(blocks[m][0].T @ blocks[m][0]) for m in (i, j)]
    expected = np.linalg.solve(linalg.sqrtm(sum(covariances)), thetas[0] - thetas[1])
    np.testing.assert_allclose(results.standardized_difference(i, j), expected)
    np.testing.assert_allclose(results.domain_params.loc[i], thetas[0])
    np.testing.assert_allclose(results.domain_bse.loc[i] ** 2, np.diag(covariances[0]))
    for other in range(45):
        length = np.sum(results.standardized_difference(i, other) ** 2)
        assert length == pytest.approx(results.delta.loc[i, other], abs=1e-5)


def test_subgroup_tables_agree_with_the_pairs(results):
    pairs = results.pairwise_tests().query("df > 0")
    ends = np.sort([results.subgroups[pairs[side]] for side in ("domain_i", "domain_j")], axis=0)
    means = pairs.groupby([*ends])["statistic"].mean()
    for k, row in results.subgroup_tests.iterrows():
        own = pairs[(ends == k).all(axis=0)]
        expected = len(own), means[k, k], own["statistic"].max(), own["df"].mean()
        found = row[["n_pairs", "mean_delta", "max_delta", "expected"]].tolist()
        assert found == pytest.approx(expected)
        assert row["share_over"] == pytest.approx((own["pvalue"] < 0.001).mean())
        assert row["statistic"] == pytest.approx(
            results.domains.query("subgroup == @k")["statistic"].sum()
        )
    for row in results.separation_tests.itertuples():
        assert row.mean_delta == pytest.approx(means[row.subgroup_i, row.subgroup_j])
        equal = [
            f"subgroup[{row.subgroup_i}]:{t} = subgroup[{row.subgroup_j}]:{t}"
            for t in results.alpha
        ]
        assert row.statistic == pytest.approx(results.wald_test(equal, use_f=False).statistic)


def test_distance_is_in_standard_deviations_of_the_random_effects():
    results = dense.fit(simulate(n_domains=60, n_subgroups=2, seed=0), n_subgroups=2)
    gap = results.alpha.loc[1] - results.alpha.loc[2]
    expected = np.sqrt(gap @ np.linalg.solve(results.cov_re, gap))
    assert results.separation_tests["distance"].item() == pytest.approx(expected)


def test_the_homogeneity_test_of_one_subgroup_needs_given_variances():
    truth = simulate(n_domains=90, gap=8, seed=0)
    pooled = dense.fit(truth, method="gls")
    assert np.isnan(pooled.subgroup_tests["pvalue"].item())
    assert pooled.fit(cov_re=truth.cov_re).subgroup_tests["pvalue"].item() < 1e-10


def test_the_shape_test_keeps_its_level_and_reveals_hidden_subgroups():
    def pvalues(count, repeats):
        truths = (
            simulate(n_subgroups=count, n_rows=(4, 30), gap=10, seed=s) for s in range(repeats)
        )
        return np.array(
            [dense.fit(t, method="gls").subgroup_tests["shape_pvalue"].item() for t in truths]
        )

    assert stats.kstest(pvalues(1, 60), "uniform").pvalue > 0.005
    assert (pvalues(3, 5) <= 0.05).all()


def test_the_gap_test_tells_a_gap_from_a_cut():
    truth = simulate(n_domains=600, n_subgroups=2, gap=5, seed=0)
    assert dense.fit(truth).separation_tests["gap_pvalue"].item() < 0.01
    cloud = simulate(n_domains=600, n_subgroups=1, seed=0)
    halves = dense.fit(cloud, subgroups=cloud.random_effects["Intercept"] > 0)
    assert halves.separation_tests["gap_pvalue"].item() > 0.5
    assert halves.n_separated == 1


def test_a_lone_domain_bridges_no_gap():
    truth = simulate(n_domains=80, n_subgroups=2, gap=9, seed=0)
    results = dense.fit(truth, subgroups=truth.subgroups.where(truth.subgroups.index != 0, 3))
    assert (results.n_subgroups, results.n_separated) == (3, 2)


def test_pairs_are_sampled_when_they_are_too_many():
    results = dense.fit(simulate(n_domains=6000, n_subgroups=2, n_rows=8, gap=9, seed=0))
    assert results.subgroup_tests["sampled"].all()
    np.testing.assert_allclose(results.subgroup_tests["mean_delta"], 2, atol=0.15)
    assert "D is sampled" in dense.said(results)
    pd.testing.assert_index_equal(results.domains.index, results.subgroups.index)
