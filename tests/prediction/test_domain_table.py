"""Each domain's own coefficient, against dense formulas and the truth."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import softmax

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import OptionError
from tests import dense
from tests.families import cases
from tests.longitudinal import cohort


@pytest.mark.parametrize(("formula", "term"), [("y ~ x | t", "t"), ("y ~ x | t | x", "x")])
def test_known_labels_give_hendersons_prediction_and_error(formula, term):
    data = cohort(size=30).assign(kind=lambda d: d["domain"] % 2)
    options = {"subgroups": "kind", "cov_re": np.array([[1, 0.2], [0.2, 0.5]])}
    results = mixed_transfer(formula, data, groups="domain", **options)
    (params, covariance, _), table = dense.gls(results), results.domain_table(term)
    for (domain, k), (y, X, Z, W) in zip(
        results.subgroups.items(), dense.domain_blocks(results), strict=True
    ):
        G, R = np.c_[X, np.kron(np.eye(2)[k], Z)], np.asarray(results.model.domain_design(domain).R)
        link = R @ options["cov_re"][1]
        gradient = results.params.index.isin([term, f"subgroup[{k}]:{term}"]) - link @ W @ G
        variance = 0.5 - link @ W @ link + gradient @ covariance @ gradient
        want = gradient @ params + link @ W @ y, np.sqrt(variance)
        assert (*table.loc[domain, ["estimate", "se"]],) == pytest.approx(want)


def test_intervals_cover_where_labels_are_unsure():
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(2000), 4)
    slope, x = 1.5 * (np.arange(2000) % 2) + 0.2 * rng.normal(size=2000), rng.normal(size=8000)
    data = pd.DataFrame({"y": slope[domain] * x + rng.normal(size=8000), "x": x, "domain": domain})
    results = mixed_transfer("y ~ 1 | 0 + x", data, groups="domain", n_subgroups=2)
    table = results.domain_table("x")
    assert results.entropy < 0.8
    assert 0.92 < np.mean((table["lower"] < slope) & (slope < table["upper"])) < 0.98
    assert np.mean((table["estimate"] - slope) ** 2) == pytest.approx(
        (table["se"] ** 2).mean(), 0.2
    )


@pytest.mark.parametrize("family", ["poisson", "ordinal"])
def test_other_families_give_the_posterior_mean_also_when_loaded(family, tmp_path):
    data = cases.study(family, ((0, 0.5), (2, -1)), sd=0.5, n_domains=80)
    results = cases.fit(data, family=family, method="mixture", n_subgroups=2)
    results.save(tmp_path / "fit")
    table = load(tmp_path / "fit").domain_table("Intercept")
    weights = softmax(cases.joint_at(results, data), axis=(0, 1))
    values = results.alpha[["Intercept"]].to_numpy() + results.cov_re.iloc[0, 0] ** 0.5 * cases.GRID
    mean, square = (np.tensordot(values**power, weights, 2) for power in (1, 2))
    np.testing.assert_allclose(table["estimate"], mean, atol=0.01)
    assert (table["se"] > np.sqrt(square - mean**2)).all()


def test_sites_that_share_an_estimate_and_its_error_get_a_random_effects_meta_analysis():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.1, 0.3, 25)
    y = rng.normal(0.3, np.hypot(0.3, se))
    sites = pd.DataFrame({"site": range(25), "y": y, "weight": 1 / se**2})
    results = mixed_transfer("y ~ 1", sites, groups="site", weights="weight", scale=1)

    def deviance(variance):
        w = 1 / (variance + se**2)
        return w @ (y - w @ y / w.sum()) ** 2 - np.log(w).sum() + np.log(w.sum())

    variance = optimize.minimize_scalar(deviance, bounds=(0, 1), options={"xatol": 1e-9}).x
    w, table = 1 / (variance + se**2), results.domain_table("Intercept")
    pull = w * se**2
    np.testing.assert_allclose(table["estimate"], y + pull * (w @ y / w.sum() - y), atol=1e-4)
    np.testing.assert_allclose(table["se"] ** 2, pull * variance + pull**2 / w.sum(), rtol=1e-3)


def test_a_coefficient_that_the_data_leave_open_is_nan():
    data = cohort(size=20).assign(kind=lambda d: d["domain"] % 2, u=lambda d: d["t"] * d["kind"])
    with pytest.warns(match="do not determine"):
        results = mixed_transfer("y ~ x | u | 1", data, groups="domain", subgroups="kind")
    assert results.domain_table("u")["estimate"].isna().equals(results.subgroups == 0)
    for term, words in ("x", "is global"), ("intercept", "Did you mean 'Intercept'"):
        with pytest.raises(OptionError, match=words):
            results.domain_table(term)


@pytest.mark.parametrize(("size", "named"), [(8, 8), (1000, 45)])
def test_the_forest_plot_names_each_interval_that_it_marks(size, named):
    data = cohort(size=size).assign(domain=lambda d: "$" + d["domain"].astype(str) + "_$")
    results = mixed_transfer("y ~ x | t", data, groups="domain", method="gls")
    axes = results.plot_domains("t").axes[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    want = np.c_[results.domain_table("t").loc[names, "estimate"], axes.get_yticks()]
    assert len(names) == named
    np.testing.assert_allclose(axes.collections[2].get_offsets(), want)
    assert len(results.plot_domains("t", domains=names[:3]).axes[0].get_yticks()) == 3
    plt.close("all")
