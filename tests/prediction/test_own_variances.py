"""Prediction and transfer when the variances differ between subgroups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests import dense
from tests.unequal import NOTHING_SHARED, SHARINGS, fit, sample

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.MisfitWarning")

DATA, NEW = sample(2, gap=3), sample(3, sizes=(2, 2, 2), rows=(1, 5), gap=3)


def given_subgroup(results, k, rows):
    """The rows' log density, their predicted means and those means' variances, by Henderson."""
    psi, scale = dense.variances_of(results, k)
    Z = np.c_[np.ones(len(rows)), rows["z"]]
    G = np.c_[rows[["x", "level"]], np.kron(np.eye(3)[k], Z)]
    fixed, effects = G @ results.params.to_numpy(), Z @ psi @ Z.T
    total = effects + scale * np.eye(len(rows))
    gain = effects @ np.linalg.inv(total)
    left = G - gain @ G
    variances = np.diag(effects - gain @ effects + left @ results.cov_params().to_numpy() @ left.T)
    log_density = stats.multivariate_normal(fixed, total).logpdf(rows["y"])
    return log_density, fixed + gain @ (rows["y"].to_numpy() - fixed), variances


@pytest.mark.parametrize("sharing", SHARINGS, ids=str)
def test_transfer_weighs_each_subgroup_with_its_own_variances(sharing):
    results = fit(DATA, **sharing)
    placed, sizes = results.transfer(NEW), results.subgroups.value_counts().sort_index()
    for domain, rows in NEW.groupby("domain"):
        each = [given_subgroup(results, k, rows) for k in range(3)]
        logs, means, variances = map(np.array, zip(*each, strict=True))
        weights = special.softmax(logs + np.log(sizes.to_numpy()))
        squares = weights @ (variances + (means - weights @ means) ** 2)
        prediction = placed.get_prediction(rows)
        assert_allclose(placed.membership.loc[domain], weights, atol=1e-9)
        assert_allclose(prediction.predicted_mean, weights @ means)
        assert_allclose(prediction.se_mean**2, squares)
        assert_allclose(prediction.se_obs**2, squares + weights @ results.subgroup_scale)


def test_known_domains_are_predicted_with_their_subgroups_variances():
    results = fit(DATA, **NOTHING_SHARED)
    for _, rows in DATA[DATA["domain"] % 5 == 0].groupby("domain"):
        k = rows["known"].iloc[0]
        _, means, variances = given_subgroup(results, k, rows)
        prediction = results.get_prediction(rows)
        assert_allclose(prediction.predicted_mean, means)
        assert_allclose(prediction.se_obs**2, variances + results.subgroup_scale[k])
        (psi, scale), Z = dense.variances_of(results, k), np.c_[np.ones(len(rows)), rows["z"]]
        fresh = results.get_prediction(rows, "subgroup")
        assert_allclose(fresh.se_obs**2 - fresh.se_mean**2, np.diag(Z @ psi @ Z.T) + scale)


def test_intervals_cover_in_the_narrow_subgroup_and_in_the_wide():
    design = {"sizes": (300, 300), "spreads": (0.3, 2), "noises": (0.2, 1.5), "rows": (6, 6)}
    results = fit(sample(0, **design), **NOTHING_SHARED)
    new = sample(1, **design).eval("domain = domain + 1000")
    shown = new.groupby("domain").cumcount() < 3
    placed, rest = results.transfer(new[shown]), new[~shown]
    for level in "domain", "subgroup":
        ends = placed.get_prediction(rest, level).conf_int(obs=True)
        covered = rest["y"].between(*ends.T).groupby(rest["known"]).mean()
        assert covered.between(0.92, 0.98).all()
    far = placed.domains["pvalue"].lt(0.05).groupby(placed.subgroups).mean()
    assert far.between(0.01, 0.1).all()
