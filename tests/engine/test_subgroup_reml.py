"""Variances by subgroup, given the partition."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from diffs_mixed.engine import subgroup_reml
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.exceptions import LimitError, OptionError
from diffs_mixed.fitting import stages
from tests import dense
from tests.dense import said
from tests.unequal import NOTHING_SHARED, SHARINGS, DenseModel, fit, parameterise, sample

DATA = sample()


@pytest.mark.parametrize(
    ("formula", "sharing"),
    [
        *product(["y ~ x + level | z"], SHARINGS),
        *product(
            ["y ~ 1 | z | 1", "y ~ x | z | x", "y ~ x | z | 0"], [SHARINGS[1], NOTHING_SHARED]
        ),
    ],
    ids=str,
)
def test_estimates_equal_dense_gls(formula, sharing):
    data = DATA.assign(w=np.random.default_rng(0).uniform(0.5, 2, len(DATA)))
    results = fit(data, formula, weights="w", **sharing)
    params, covariance, llf = dense.gls(results)
    assert results.converged
    assert_allclose(results.params, params, atol=1e-8)
    assert_allclose(results.cov_params(), covariance, atol=1e-8)
    assert results.llf == pytest.approx(llf, abs=1e-7)
    assert (results.satterthwaite_df >= 1).all()


@pytest.mark.parametrize("sharing", SHARINGS, ids=str)
@pytest.mark.parametrize(
    ("structure", "reml"), [("unstructured", True), ("diagonal", False), ("isotropic", True)]
)
def test_a_general_optimiser_finds_no_better_optimum(structure, reml, sharing):
    data = sample(1, sizes=(7, 5, 4), spreads=(0.05, 1, 2))
    results = fit(data, cov_structure=structure, reml=reml, **sharing)
    model = DenseModel(results, reml)
    best, variances = parameterise(results, **sharing, cov_structure=structure)
    assert model.deviance(*variances(best)) == pytest.approx(-2 * results.llf, abs=1e-6)
    other = minimize(lambda values: model.deviance(*variances(values)), best + 0.05, tol=1e-2)
    assert results.converged
    assert -2 * results.llf <= other.fun + 1e-6
    assert results.aic == pytest.approx(-2 * results.llf + 2 * (len(results.params) + len(best)))


def test_with_nothing_shared_each_subgroup_has_its_own_fit():
    options = {"formula": "y ~ 1 | z", "cov_structure": "unstructured"}
    together = fit(DATA, **options, **NOTHING_SHARED)
    alone = [fit(rows, **options) for _, rows in DATA.groupby("known")]
    assert together.llf == pytest.approx(sum(results.llf for results in alone), abs=1e-6)
    for k, results in enumerate(alone):
        assert_allclose(together.subgroup_cov_re.loc[k], results.cov_re, rtol=1e-3, atol=1e-6)
        assert together.subgroup_scale[k] == pytest.approx(results.scale, rel=1e-4)
        for name in "bse", "satterthwaite_df":
            ours, theirs = getattr(together, name), getattr(results, name)
            assert_allclose(ours[theirs.index], theirs, rtol=1e-3)
        for name in "random_effects", "domain_params", "domain_bse":
            ours, theirs = getattr(together, name), getattr(results, name)
            assert_allclose(ours.loc[theirs.index], theirs, rtol=1e-3, atol=1e-4)
        mine = together.domains.loc[results.domains.index, "statistic"]
        assert_allclose(mine, results.domains["statistic"], rtol=1e-3)
    assert together.subgroup_tests["pvalue"].isna().all()


def test_scale_and_cov_re_are_means_over_the_domains():
    results = fit(DATA, **NOTHING_SHARED)
    assert_allclose(results.domain_scale, results.subgroup_scale[results.subgroups])
    assert results.scale == pytest.approx(results.domain_scale.mean())
    each = [results.subgroup_cov_re.loc[k] for k in results.subgroups]
    assert_allclose(results.cov_re, np.mean(each, axis=0))


def test_a_subgroup_without_spread_reaches_the_boundary():
    data = sample(3, spreads=(0, 1, 2), noises=(1, 1, 1))
    data = data.assign(
        y=data["y"] - (data["known"] == 0) * data.groupby("domain")["y"].transform("mean")
    )
    for re_var in "proportional", "subgroup":
        results = fit(data, "y ~ 1", re_var=re_var)
        assert results.singular and results.converged
        assert (results.subgroup_cov_re.to_numpy()[:, 0] == 0).tolist() == [True, False, False]


def test_a_variance_that_starts_at_zero_leaves_it(monkeypatch):
    best, starts = fit(DATA, **NOTHING_SHARED).llf, subgroup_reml._starts

    def at_zero(*arguments):
        return [replace(start, factors=0 * start.factors) for start in starts(*arguments)]

    monkeypatch.setattr(subgroup_reml, "_starts", at_zero)
    assert fit(DATA, **NOTHING_SHARED).llf == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("re_var", ["proportional", "subgroup"])
@pytest.mark.parametrize("reml", [True, False])
def test_a_lone_domain_gets_the_pooled_covariance(re_var, reml):
    results = fit(sample(sizes=(14, 10, 1)), re_var=re_var, reml=reml)
    psi = results.subgroup_cov_re
    assert results.converged
    assert_allclose(psi.loc[2], (14 * psi.loc[0] + 10 * psi.loc[1]) / 24)
    assert "random effects in subgroup 2 is the others' pooled" in said(results)
    assert (results.satterthwaite_df < 60).iloc[2:].all()


@pytest.mark.parametrize("fault", ["two rows a domain", "an exact fit"])
def test_a_subgroup_without_residuals_gets_the_pooled_variance(fault):
    data, last = DATA, DATA["known"] == 2
    if fault == "an exact fit":
        data = data.assign(y=data["y"].mask(last, data["domain"]))
    else:
        data = data[~last | (data.groupby("domain").cumcount() < 2)]
    results = fit(data, "y ~ 1 | z", resid_var="subgroup")
    scales = results.subgroup_scale
    assert scales[2] == pytest.approx((14 * scales[0] + 10 * scales[1]) / 24)
    assert "residual variance in subgroup 2 is the others'" in said(results)


def test_rows_that_no_random_effect_reaches_show_a_variance():
    data = sample(rows=(1, 1))
    results = fit(data, "y ~ 1 | 1 | 0", resid_var="subgroup")
    assert_allclose(results.subgroup_scale, data.groupby("known")["y"].var(), rtol=1e-5)


@pytest.mark.parametrize("sizes", [(20,), (20, 1)])
def test_one_subgroup_that_can_have_its_own_is_the_common_model(sizes):
    data = sample(sizes=sizes)
    results = fit(data, re_var="subgroup")
    assert results.aic == fit(data).aic
    assert ("share one pooled" in said(results)) == (len(sizes) > 1)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "kmeans"},
        {"method": "diffs-paper"},
        {"n_subgroups": 3},
        {"require_gap": True},
    ],
    ids=str,
)
def test_the_options_hold_for_subgroups_that_were_found(options):
    data = sample(sizes=(12, 16, 20), spreads=(1, 1.3, 0.8), rows=(6, 9), gap=40)
    found = fit(data, "y ~ x | z", subgroups=None, **options, **NOTHING_SHARED)
    given = fit(data, "y ~ x | z", subgroups=found.subgroups, **NOTHING_SHARED)
    assert found.subgroup_scale.nunique() >= 3
    assert_allclose(found.subgroup_scale, given.subgroup_scale, rtol=1e-4)
    assert_allclose(found.subgroup_cov_re, given.subgroup_cov_re, rtol=1e-3, atol=1e-6)
    assert found.aic == pytest.approx(given.aic)


def test_auto_follows_the_search_and_an_explicit_option_does_not():
    def outcome(**options):
        fitted = fit(DATA, **options)._fit
        grouping = replace(fitted.grouping, sharing=Sharing("proportional", "subgroup"))
        return stages.estimate_partition(fitted.problem, grouping)[1].variances.sharing

    assert outcome() == ("proportional", "subgroup")
    assert outcome(re_var="common") == outcome(cov_re=1.0) == ("common", "subgroup")
    assert outcome(scale=1.0) == outcome(resid_var="domain") == ("proportional", "common")


@pytest.mark.parametrize(
    "options", [{"cov_re": 0.5, "resid_var": "subgroup"}, {"scale": 0.5, "re_var": "subgroup"}]
)
def test_one_kind_of_variance_can_be_given(options):
    results = fit(DATA, **options)
    assert results.llf == pytest.approx(dense.gls(results)[2])
    assert results.llf > results.fit(re_var="common", resid_var="common").llf + 1
    if "scale" in options:
        assert_allclose(results.subgroup_scale, 0.5)
    else:
        assert_allclose(results.subgroup_cov_re, np.tile(0.5 * np.eye(2), (3, 1)), atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"cov_re": 1.0, "re_var": "proportional"}, {"scale": 1.0, "resid_var": "subgroup"}]
)
def test_a_given_variance_cannot_differ_by_subgroup(options):
    with pytest.raises(OptionError, match="asks for many"):
        fit(DATA, **options)


def test_too_many_parameters_are_refused(monkeypatch):
    monkeypatch.setattr(subgroup_reml, "_MOST_PARAMETERS", 11)
    with pytest.raises(LimitError, match="re_var='common'"):
        fit(DATA, **NOTHING_SHARED)


def test_a_wide_design_needs_no_products_by_domain_for_psi_alone(monkeypatch):
    narrow = fit(DATA, re_var="subgroup")
    monkeypatch.setattr("diffs_mixed.fitting.reductions.by_domain_is_cheap", lambda _: False)
    wide = fit(DATA, re_var="subgroup")
    assert wide._fit.problem.data.within_by_domain is None
    assert_allclose(wide.satterthwaite_df, narrow.satterthwaite_df, rtol=1e-4)
    assert wide.fit(resid_var="subgroup").subgroup_scale.nunique() == 3
