import numpy as np
import pytest
from scipy import stats

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import IdentificationError, LimitError
from tests import dense


def separate_fits(results):
    for y, X, Z, W in dense.domain_blocks(results):
        design = np.c_[X, Z]
        covariance = np.linalg.inv(design.T @ W @ design)
        yield covariance @ design.T @ W @ y, covariance


def merged_by_threshold(delta, threshold):
    """The published rule, on lists of members."""
    clusters = [[i] for i in range(len(delta))]
    while True:
        links = [
            {
                b: d
                for b, B in enumerate(clusters)
                if B is not A and (d := delta[np.ix_(A, B)].max()) <= threshold
            }
            for A in clusters
        ]
        linked = [a for a in range(len(clusters)) if links[a]]
        if not linked:
            return [next(k for k, c in enumerate(clusters) if i in c) for i in range(len(delta))]
        a = min(linked, key=lambda a: len(links[a]))
        b = min(links[a], key=links[a].get)
        clusters[a] = clusters[a] + clusters[b]
        del clusters[b]


@pytest.mark.parametrize("nu", [0.001, 0.2, 0.8])
@pytest.mark.parametrize("q", [2, 13])
def test_every_step_equals_the_dense_formulas(nu, q):
    truth = simulate(n_domains=24, n_heterogeneous=q, n_rows=(20, 40), gap=4, seed=q)
    results = dense.fit(truth, method="diffs-paper", nu=nu, cov_re=truth.cov_re, scale=truth.scale)
    np.testing.assert_allclose(results.cov_re, truth.cov_re)
    coefficients, covariances = map(np.array, zip(*separate_fits(results), strict=True))
    np.testing.assert_allclose(results.domain_params, coefficients, atol=1e-8)
    np.testing.assert_allclose(results.domain_bse**2, np.einsum("mii->mi", covariances))
    gaps = coefficients[:, None, -q:] - coefficients[:, -q:]
    totals = covariances[:, None, -q:, -q:] + covariances[:, -q:, -q:]
    delta = np.einsum("ijk,ijkl,ijl->ij", gaps, np.linalg.inv(totals), gaps)
    np.testing.assert_allclose(results.delta, delta, atol=1e-7)
    labels = merged_by_threshold(delta, stats.chi2.isf(nu, q))
    assert dense.agreement(labels, results.subgroups) == 1
    np.testing.assert_allclose(results.params, dense.gls(results)[0], atol=1e-8)


def test_variances_not_given_are_the_default_fits():
    default = dense.fit(simulate(n_domains=60, seed=1))
    published = default.fit(method="diffs-paper")
    np.testing.assert_allclose(published.cov_re, default.cov_re)
    assert published.scale == pytest.approx(default.scale)


def test_domains_that_are_too_small_are_named():
    truth = simulate(n_domains=30, seed=2)
    data = truth.data[(truth.data["domain"] != 17) | (truth.data.groupby("domain").cumcount() < 3)]
    with pytest.raises(IdentificationError, match="1 domain: 17"):
        mixed_transfer(truth.formula, data, groups="domain", method="diffs-paper")


def test_all_pairs_are_refused_past_the_limit():
    results = dense.fit(simulate(n_domains=10_001, n_rows=5, seed=3), method="gls")
    for ask in (
        lambda: results.delta,
        results.pairwise_tests,
        lambda: results.fit(method="diffs-paper"),
    ):
        with pytest.raises(LimitError, match="10,000"):
            ask()
    assert len(results.pairwise_tests([5, 6, 7])) == 3
