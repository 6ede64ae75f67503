"""Sampling weights."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from diffs_mixed.exceptions import DiffsMixedError
from tests.studies.cases import EVENT, cohort, fit

DATA = cohort(delayed=True).assign(yes=lambda d: d["z"] > 1, town=lambda d: d["domain"] // 3)
COPIES = pd.concat(
    [
        DATA[DATA["weight"] > j].assign(domain=lambda d, j=j: d["domain"] + 1000 * j)
        for j in range(3)
    ],
    ignore_index=True,
)
WEIGHTS = DATA.groupby("domain")["weight"].first()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x | t | 1", {"membership": "male"}),
        ("y ~ x | t | 1", {"event": ("entry", *EVENT), "resid_var": "subgroup"}),
        ("yes ~ x | 1 | 0", {}),
    ],
)
def test_whole_weights_give_the_estimates_of_so_many_copies(formula, options):
    options = options | {"method": "mixture", "n_subgroups": 2}
    weighted = fit(DATA, formula, sampling_weights="weight", **options)
    copied = fit(COPIES, formula, **options)
    for name in ("params", "shares", "membership_params", "subgroup_scale"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(copied, name), atol=5e-3)
    effective = WEIGHTS.sum() ** 2 / (WEIGHTS**2).sum()
    assert weighted.llf == pytest.approx(copied.llf * effective / WEIGHTS.sum(), abs=1e-3)
    assert weighted.bic + 2 * weighted.llf == pytest.approx(
        (weighted.aic / 2 + weighted.llf) * np.log(effective)
    )


def test_standard_errors_are_the_sandwich_whatever_the_weights_scale():
    data = DATA.assign(weight=1e4 * DATA["weight"])
    ours = fit(data, "y ~ x + t | 1 | 0", sampling_weights="weight", method="gls")
    clusters = {"groups": data["domain"], "use_correction": False}
    want = smf.wls("y ~ x + t", data, weights=data["weight"]).fit(
        cov_type="cluster", cov_kwds=clusters
    )
    np.testing.assert_allclose(ours.beta, want.params[1:], atol=1e-4)
    np.testing.assert_allclose(ours.beta_se, 1.02 * want.bse[1:], rtol=0.02)  # for leverage


def test_heavy_domains_count_as_in_the_jackknife():
    data = DATA.assign(weight=np.where(DATA["domain"] < 10, 30, 1))
    ours = fit(data, "x ~ t | 1 | 0", sampling_weights="weight", method="gls")
    root = np.sqrt(data[["weight"]].to_numpy())
    rows = np.c_[np.ones(len(data)), data[["t", "x"]]] * root
    rests = (rows[data["domain"] != domain] for domain in [-1, *data["domain"].unique()])
    whole, *slopes = (np.linalg.lstsq(r[:, :2], r[:, 2], rcond=None)[0][1] for r in rests)
    assert ours.beta_se["t"] == pytest.approx(np.linalg.norm(slopes - whole), rel=0.05)


def test_the_odds_of_given_subgroups_are_those_of_the_population():
    data = DATA.assign(weight=np.where(DATA["kind"], 1, 5))
    results = fit(data, sampling_weights="weight", subgroups="kind")
    want = np.log(results.shares[1] / results.shares[0])
    assert results.membership_params.iloc[0, 0] == pytest.approx(want, abs=1e-3)


def test_clusters_of_copies_have_the_errors_of_the_originals():
    data = cohort(260).assign(family=lambda d: d["domain"])
    twins = pd.concat([data, data.assign(domain=data["domain"] + 1000)], ignore_index=True)
    options = {"sampling_weights": "weight", "event": EVENT, "method": "mixture", "n_subgroups": 2}
    want, got = fit(data, **options), fit(twins, clusters="family", **options)
    np.testing.assert_allclose(got.bse, want.bse, rtol=0.01)
    np.testing.assert_allclose(got.hazards["scale_se"], want.hazards["scale_se"], rtol=0.01)


def test_an_oversampled_subgroup_has_its_share_of_the_population():
    data = cohort(300, gap=3).assign(weight=lambda d: np.where(d["kind"], 1, 5))
    people, results = data.groupby("domain").first(), fit(data, sampling_weights="weight")
    assert results.n_subgroups == 2
    want = np.average(people["kind"], weights=people["weight"])
    assert results.shares[2] == pytest.approx(want, abs=0.02)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (DATA["weight"] - 1, {}, "not positive"),
        (DATA["weight"].mask(DATA["domain"] == 3), {}, "missing in domain 3"),
        (DATA["weight"] + DATA["t"], {}, "varies within"),
        (DATA["weight"].astype(str) + "%", {}, "must be numeric"),
        (DATA["weight"], {"cov_type": "nonrobust"}, "are a sandwich"),
    ],
)
def test_bad_weights_are_refused(weights, options, message):
    with pytest.raises(DiffsMixedError, match=message):
        fit(DATA.assign(weight=weights), sampling_weights="weight", **options)
