"""Outcomes with labels, pairs of subgroups, and sampling weights in the second step."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels.stats.proportion import proportion_confint

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import InputError
from diffs_mixed.inference.two_step import TwoSteps
from tests.families import cases

DATA = cases.study("censored", ((0, 0), (1, 0), (2, 0)), sd=0.1, n_domains=150)
RNG, EVERYONE = np.random.default_rng(0), np.arange(150)
PEOPLE = pd.DataFrame(
    {
        "domain": EVERYONE,
        "kind": EVERYONE % 3,
        "place": np.where(RNG.random(150) < EVERYONE % 3 / 4, "care", RNG.choice(["b", "a"], 150)),
        "score": RNG.normal(EVERYONE % 3 / 2),
    }
)


@cache
def known():
    return cases.fit(DATA, "y ~ x | 1", subgroups="kind")


def unsure(seed=0):
    rng, domain = np.random.default_rng(seed), np.repeat(np.arange(300), 3)
    kind = 1 * (rng.random(300) < 0.35)
    y = (3.5 * kind + 0.9 * rng.normal(size=300))[domain] + 0.7 * rng.normal(size=900)
    options = {"method": "mixture", "n_subgroups": 2, "groups": "domain"}
    return mixed_transfer("y ~ 1", pd.DataFrame({"y": y, "domain": domain}), **options), kind


def test_known_labels_give_pearsons_tests_and_wilsons_intervals():
    found, counts = (
        known().compare_outcome("place", PEOPLE),
        pd.crosstab(*PEOPLE.T.iloc[1:3].values),
    )
    assert list(found.means) == ["a", "b", "care"] and found.df == 4
    np.testing.assert_allclose(found.means, counts / 50, atol=1e-9)
    np.testing.assert_allclose(found.bse, np.sqrt(counts / 50 * (1 - counts / 50) / 50))
    wilson = proportion_confint(counts.to_numpy().ravel(), 50, method="wilson")
    np.testing.assert_allclose(found.conf_int().T, wilson, atol=1e-9)
    assert found.pvalue == pytest.approx(stats.chi2_contingency(counts).pvalue)
    for row in found.pairwise.itertuples():
        pair = counts.loc[[row.subgroup_i, row.subgroup_j]]
        assert row.pvalue == pytest.approx(stats.chi2_contingency(pair).pvalue)
    assert "Holm" in str(found)


def test_pairs_of_means_have_welchs_statistic():
    scores = [part.to_numpy() for _, part in PEOPLE.groupby("kind")["score"]]
    for row in known().compare_outcome("score", PEOPLE).pairwise.itertuples():
        t = stats.ttest_ind(scores[row.subgroup_i], scores[row.subgroup_j], equal_var=False)[0]
        assert (row.difference / row.se, row.statistic) == pytest.approx((t, t**2))


def test_shares_maximise_the_second_steps_likelihood_within_their_range(tmp_path):
    results, kind = unsure()
    ill = (kind == 1) & (np.arange(300) % 3 > 0)
    people = pd.DataFrame({"domain": range(300), "ill": ill, "one": 1.0 * ill})
    p = results.membership.to_numpy()
    best = optimize.minimize(
        lambda shares: -stats.bernoulli.logpmf(ill, p @ shares).sum(),
        [0.5, 0.5],
        bounds=[(1e-9, 1 - 1e-9)] * 2,
    )
    results.save(tmp_path / "fit")
    for name in "ill", "one":
        found = load(tmp_path / "fit").compare_outcome(name, people)
        assert isinstance(found.means, pd.Series) and found.bse.name == name
        np.testing.assert_allclose(found.means, best.x, atol=1e-3)
        assert found.conf_int().stack().between(0, 1).all()
        assert found.pairwise["pvalue"].item() == pytest.approx(found.pvalue)


def test_level_and_coverage_under_unsure_labels():
    truth, rng, hits, rejects = (
        np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]]),
        RNG.spawn(1)[0],
        [],
        [],
    )
    for seed in range(6):
        results, kind = unsure(seed)
        steps, order = TwoSteps(results._fit), results.alpha["Intercept"].argsort().to_numpy()
        for uniform in rng.random((15, 300, 1)):
            differ, alike = ((uniform > truth[k].cumsum(1)).sum(1) for k in (kind, 0 * kind))
            ends = steps.outcome_shares(np.arange(300), differ).intervals(0.05)[order]
            hits.append((ends[..., 0] < truth) & (truth < ends[..., 1]))
            test = steps.outcome_shares(np.arange(300), alike).test(order)
            rejects.append(stats.chi2.sf(*test) < 0.05)
    assert 0.91 < np.mean(hits) < 0.98 and np.mean(rejects) < 0.13


def test_weights_give_the_sandwich_of_a_weighted_regression():
    ill, score = (PEOPLE["place"] == "a").to_numpy(int), PEOPLE["score"].to_numpy()
    weights = 1 + 3 * ill + np.abs(score)
    steps, dummies = TwoSteps(known()._fit, weights), np.eye(3)[EVERYONE % 3]
    want = sm.WLS(ill, dummies, weights).fit(cov_type="HC0")
    shares = steps.outcome_shares(EVERYONE, ill)
    np.testing.assert_allclose(shares.shares[:, 1], want.params)
    np.testing.assert_allclose(shares.covariance()[3:, 3:], want.cov_params(), atol=1e-10)
    want = sm.WLS(score, dummies, weights).fit(cov_type="HC0")
    means, covariance = steps.outcome_means(EVERYONE, score)
    np.testing.assert_allclose(means, want.params)
    np.testing.assert_allclose(covariance, want.cov_params() * 50 / 49, atol=1e-10)

    two = cases.fit(DATA.assign(kind=DATA["kind"] // 2), "y ~ x | 1", subgroups="kind")
    terms = np.array([np.ones(150), score])
    model = sm.GLM(EVERYONE % 3 // 2, terms.T, sm.families.Binomial(), var_weights=weights)
    want, logit = model.fit(cov_type="HC0"), TwoSteps(two._fit, weights).logit(EVERYONE, terms)
    np.testing.assert_allclose(logit.logits[1], want.params, rtol=1e-3)
    np.testing.assert_allclose(logit.root[1] @ logit.root[1].T, want.cov_params(), rtol=1e-3)


def test_under_unsure_labels_a_whole_weight_counts_as_so_many_domains():
    (results, kind), everyone = unsure(), np.arange(300)
    codes = (kind + everyone % 3) % 3
    weights = 1 + codes
    weighted, plain = TwoSteps(results._fit, weights), TwoSteps(results._fit)
    for estimate in (
        lambda steps, at: steps.outcome_shares(at, (kind | (codes == 1))[at]).shares,
        lambda steps, at: steps.outcome_means(at, (kind + codes)[at])[0],
        lambda steps, at: steps.logit(at, np.array([0 * at + 1.0, codes[at]])).logits,
    ):
        want = estimate(plain, everyone.repeat(weights))
        np.testing.assert_allclose(estimate(weighted, everyone), want, atol=1e-3)


def test_categories_keep_their_order_also_on_dask():
    people = PEOPLE.assign(grade=pd.Categorical(EVERYONE // 60, [2, 7, 0, 1]))
    for data in people, dd.from_pandas(people, 4):
        assert list(known().compare_outcome("grade", data).means) == [2, 0, 1]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("a", "same in all"),
        ([f"person {i}" for i in EVERYONE], "150 labels"),
        (pd.date_range("2000", periods=150), "dates"),
    ],
)
def test_what_is_no_outcome_is_refused(values, words):
    with pytest.raises(InputError, match=words):
        known().compare_outcome("z", PEOPLE.assign(z=values))
