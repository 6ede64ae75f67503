"""Many columns take their own way through the reduction."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from diffs_mixed import load, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.engine.factored import Factored
from diffs_mixed.reduce import reduction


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


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "cluster", "domain_effects": True},
        {"resid_var": "domain", "cov_type": "cluster"},
        {"resid_var": "subgroup", "robust": True},
        {"method": "mixture", "cov_type": "cluster"},
    ],
)
def test_short_domains_keep_their_rows_in_place_of_products(options, monkeypatch, tmp_path):
    data = simulate(n_domains=120, n_subgroups=2, gap=8, n_rows=(3, 8)).data
    columns = np.random.default_rng(0).standard_normal((20, len(data)))
    data = data.assign(**{f"g{j}": column for j, column in enumerate(columns)})
    formula = " + ".join(["y ~ x1", *(f"g{j}" for j in range(20))])

    def fit():
        return mixed_transfer(f"{formula} | z1", data, groups="domain", n_subgroups=2, **options)

    dense = fit()
    monkeypatch.setattr(reduction, "_CHEAP_ENTRIES", 0)
    ours = fit()
    assert isinstance(ours._fit.problem.data.within_by_domain, Factored)
    ours.save(tmp_path / "fit")
    for results in ours, load(tmp_path / "fit"):
        np.testing.assert_allclose(results.conf_int(), dense.conf_int(), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(ours.bootstrap(3).draws, dense.bootstrap(3).draws, atol=1e-5)
    new = data.head(30).assign(domain=lambda rows: rows["domain"] + 1000)
    np.testing.assert_allclose(ours.update(new).bse, dense.update(new).bse, rtol=1e-5)
