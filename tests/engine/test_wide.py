"""Hundreds of dummies take their own way through the reduction."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate


@pytest.mark.parametrize("cov_type", ["nonrobust", "cluster"])
def test_many_dummies_beside_a_far_origin_equal_least_squares(cov_type):
    data = simulate(n_domains=40, n_subgroups=1, n_rows=120).data
    data["shop"] = np.random.default_rng(0).integers(210, size=len(data))
    options = {"groups": "domain", "n_subgroups": 1, "cov_type": cov_type}
    ours = mixed_transfer("y ~ C(shop) + I(x1 + 1e6) | z1 | 0", data, **options)
    theirs = smf.ols("y ~ C(shop) + x1 + z1", data).fit()
    slopes = theirs.params.drop(["Intercept", "z1"])
    np.testing.assert_allclose(ours.beta, slopes, rtol=1e-6, atol=1e-8)
    assert ours.scale == pytest.approx(theirs.scale, rel=1e-8)
