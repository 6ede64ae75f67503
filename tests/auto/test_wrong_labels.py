"""The default's estimates allow for labels that may be wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffs_mixed.datasets import simulate
from tests import dense

OVERLAPPING = simulate(n_domains=500, n_subgroups=2, n_rows=(4, 12), gap=4, seed=1)


def test_sure_labels_give_the_fit_of_the_known_partition():
    found = dense.fit(simulate(n_domains=60, gap=14, seed=0))
    known = found.fit(subgroups=found.subgroups)
    for name in "params", "bse", "satterthwaite_df", "cov_re", "llf":
        assert_allclose(getattr(found, name), getattr(known, name), rtol=1e-4)
    assert_allclose(found.shares, found.subgroups.value_counts(normalize=True).sort_index())


@pytest.mark.parametrize("options", [{}, {"re_var": "subgroup"}, {"cov_type": "cluster"}])
def test_under_overlap_it_is_close_to_the_mixtures_maximum(options):
    found = dense.fit(OVERLAPPING, n_subgroups=2, reml=False, **options)
    mixture = found.fit(method="mixture")
    hard = found.fit(subgroups=found.subgroups, n_subgroups=None)
    assert (abs(found.params - mixture.params) < 0.3 * mixture.bse).all()
    assert_allclose(found.bse, mixture.bse, rtol=0.15)
    assert_allclose(found.cov_re, mixture.cov_re, atol=0.03 * mixture.cov_re.max(axis=None))
    assert_allclose(found.shares, mixture.shares, atol=0.01)
    assert (found.bse / hard.bse).max() > 1.15
    assert found.llf == pytest.approx(hard.llf)


@pytest.mark.parametrize("options", [{}, {"re_var": "proportional", "resid_var": "subgroup"}])
def test_a_domain_counts_toward_each_subgroup_by_its_probability(options):
    """Against dense GLS with those weights, at the reported variances."""
    results, data = dense.fit(OVERLAPPING, n_subgroups=2, **options), OVERLAPPING.data
    normal, moments = np.zeros((6, 6)), np.zeros(6)
    columns = data.assign(one=1.0)[["x1", "x2", "one", "z1", "y"]].to_numpy()
    positions = data.groupby("domain").indices
    for k, weights in results.membership.items():
        psi, noise = results.subgroup_cov_re.loc[k].to_numpy(), results.subgroup_scale[k]
        for domain, weight in weights.items():
            x, z, y = np.hsplit(columns[positions[domain]], [2, 4])
            design = np.c_[x, z * (k == 1), z * (k == 2)]
            solved = weight * np.linalg.solve(z @ psi @ z.T + noise * np.eye(len(z)), design)
            normal += solved.T @ design
            moments += solved.T @ y[:, 0]
    assert (abs(np.linalg.solve(normal, moments) - results.params) < 0.02 * results.bse).all()


def test_tests_intervals_and_predictions_use_the_one_covariance():
    results = dense.fit(OVERLAPPING, n_subgroups=2)
    covariance, contrast = results.cov_params().to_numpy(), np.array([[0, 0, 1, 0, -1, 0.0]])
    variance = (contrast @ covariance @ contrast.T).item()
    assert_allclose(np.diag(covariance), results.bse**2)
    assert results.t_test(contrast).sd.item() == pytest.approx(np.sqrt(variance))
    expected = (contrast @ results.params).item() ** 2 / variance
    assert results.wald_test(contrast, use_f=False).statistic == pytest.approx(expected)
    origin = OVERLAPPING.data.head(1).assign(x1=0.0, x2=0.0, z1=0.0)
    predicted = results.get_prediction(origin, subgroup=1)
    assert predicted.se_mean.item() == pytest.approx(results.bse["subgroup[1]:Intercept"])
