"""The plain call takes the family and the count that the data have, and refuses the impossible."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from diffs_mixed.exceptions import (
    DiffsMixedError,
    IdentificationError,
    IdentificationWarning,
    OptionError,
)
from tests.families.cases import FAMILIES, fit, study


@pytest.mark.parametrize("family", FAMILIES)
def test_one_population_gets_its_family_and_no_subgroups(family):
    data = study(family, sd=2 if family in ("binomial", "ordinal") else 1, n_domains=120)
    results = fit(data)
    assert (results.family, results.n_subgroups) == (family, 1)
    assert abs(results.beta["x"] - 0.3) < 3 * results.beta_se["x"]
    assert f"Family: {family}, as" in str(results.summary())
    pinned = fit(data, **results.choices["value"])
    assert pinned.llf == pytest.approx(results.llf, abs=1e-6)


def test_whole_numbers_far_from_their_bounds_stay_gaussian():
    rng, data = np.random.default_rng(0), study("poisson")
    scores = 12 + 3 * rng.standard_normal(60)[data["domain"]] + 2 * rng.standard_normal(360)
    for shift in 0, scores.min():
        assert fit(data.assign(y=(scores - shift).round())).family == "gaussian"


@pytest.mark.parametrize("by_domain", [False, True])
def test_large_counts_with_a_log_offset_are_counts(by_domain):
    rng, data = np.random.default_rng(0), study("poisson")
    hours = rng.uniform(0.5, 2, 360)[data["domain"] if by_domain else data.index]
    eta = 3.5 + 0.3 * data["x"] + 0.2 * rng.standard_normal(60)[data["domain"]]
    data = data.assign(hours=hours, y=rng.poisson(hours * np.exp(eta)))
    results = fit(data, "y ~ x + offset(np.log(hours)) | t | 1")
    assert results.family == "poisson"
    assert results.beta["x"] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("spread", [0, 0.01, 10])
def test_whole_numbers_with_an_offset_in_their_units_stay_gaussian(spread):
    rng, data = np.random.default_rng(0), study("poisson")
    before, level = 100 + spread * rng.standard_normal(60), 8 * rng.standard_normal(60)
    y = ((before + level)[data["domain"]] + 5 * rng.standard_normal(360)).round()
    assert fit(data.assign(y=y, b=before[data["domain"]]), offset="b").family == "gaussian"


def test_counts_from_one_are_counts_and_a_scale_from_one_is_censored():
    counts, scale = study("poisson", sd=1, n_domains=100), study("poisson", n_domains=100)
    results = fit(counts.assign(y=counts["y"] + 1))
    assert (results.family, results.n_subgroups) == ("poisson", 1)
    rng = np.random.default_rng(0)
    scores = 6 + 6 * rng.standard_normal(100)[scale["domain"]] + 3 * rng.standard_normal(600)
    results = fit(scale.assign(y=scores.round().clip(1)))
    assert (results.family, results.n_subgroups) == ("censored", 1)


@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"robust": True}, {"method": "kmeans", "n_subgroups": 2}]
)
def test_an_option_of_the_linear_model_keeps_it_or_is_refused(options):
    data = study("poisson").assign(w=2.0)
    assert fit(data, **options).family == "gaussian"
    with pytest.raises(OptionError, match="needs a Gaussian response"):
        fit(data, family="poisson", **options)


def test_a_textbook_method_takes_only_two_values_for_another_family():
    assert fit(study("poisson"), method="gls").family == "gaussian"
    assert fit(study("binomial"), method="gls").family == "binomial"
    assert fit(study("poisson")).fit(method="gls").family == "poisson"


@pytest.mark.parametrize(
    ("family", "centres", "n_rows"),
    [
        ("poisson", [(-2, 0), (0.5, 0), (0.5, 2)], 8),
        ("binomial", [(-3, 0), (3, 0), (-3, 6)], 20),
        ("censored", [(2.3, 0), (2.3, -2.5)], 8),
    ],
)
def test_subgroups_are_found_and_separated(family, centres, n_rows):
    data = study(family, centres, sd=0.2, n_domains=120, n_rows=n_rows)
    results = fit(data)
    assert (results.family, results.n_subgroups) == (family, len(centres))
    table = pd.crosstab(results.subgroups, data.groupby("domain")["kind"].first())
    assert table.max(axis=1).sum() >= 114
    assert results.n_separated == len(centres)


def test_skewed_effects_are_no_subgroups():
    effects = np.exp(0.8 * np.random.default_rng(0).standard_normal(200))
    data = study("poisson", sd=0.5, n_domains=200, effects=effects.clip(max=10))
    results = fit(data, family="poisson")
    assert results.n_subgroups == 1
    assert results.fit(n_subgroups=2).bic < results.bic - 10  # as Gaussian effects would have it


def test_a_wide_subgroup_is_not_sliced():
    effects = np.random.default_rng(0).standard_normal(160) * np.tile([0.1, 1], 80)
    data = study("poisson", [(0, 0), (2, 2)], sd=0.7, n_domains=160, effects=effects)
    results = fit(data, family="poisson")
    assert (results.n_subgroups, results.choices.loc["re_var", "value"]) == (2, "proportional")


def test_slices_of_one_cloud_are_not_called_separated():
    results = fit(study("binomial", sd=2, n_domains=200), "y ~ x | 1 | 0", n_subgroups=3)
    assert results.n_separated == 1


def test_a_covariate_that_tracks_the_subgroups_does_not_take_their_credit():
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(200), 8)
    w = rng.standard_normal(200)
    eta = 2 * (rng.random(200) < expit(3 * w)) + 0.2 * rng.standard_normal(200)
    data = pd.DataFrame({"domain": domain, "w": w[domain], "y": rng.poisson(np.exp(eta[domain]))})
    results = fit(data, "y ~ w | 1", family="poisson")
    assert abs(results.beta["w"]) < 0.1
    assert "In all, w has an effect of 0." in " ".join(str(results.summary()).split())


def test_a_level_that_goes_with_x_gets_its_mean():
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    level = rng.standard_normal(300)[domain]
    x = level + rng.standard_normal(1200)
    y = 1 * (rng.random(1200) < expit(2.5 * level - x))
    results = fit(pd.DataFrame({"domain": domain, "x": x, "y": y}), "y ~ x | 1")
    assert abs(results.beta["x"] + 1) < 3 * results.beta_se["x"]
    assert results.fit(domain_means=False).beta["x"] > -0.6


def test_overdispersed_poisson_counts_get_the_sandwich():
    results = fit(study("negative-binomial", n_domains=200), family="poisson", n_subgroups=1)
    assert results.cov_type == "cluster"
    assert results.beta_se["x"] > 1.5 * results.fit(cov_type="nonrobust").beta_se["x"]


@pytest.mark.parametrize("family", ["poisson", "ordinal"])
def test_a_subgroup_that_never_leaves_zero_is_named(family):
    data = study(family, [(-40, 0), (1.5, 0.5), (-40, 0)], sd=0.3, n_domains=90)
    with pytest.warns(IdentificationWarning, match="never leave the end"):
        results = fit(data, family=family, n_subgroups=2)
    idle = results.subgroups[0]
    assert results.alpha.loc[idle].isna().all()
    assert results.domain_params.loc[0].isna().all()
    assert (
        np.abs([*results.alpha.drop(idle).iloc[0], *results.beta, *results.bse.dropna()]).max() < 3
    )
    assert results.fittedvalues[data["kind"] == 0].max() < 0.01
    with pytest.raises(IdentificationError, match="do not determine"):
        results.t_test(f"subgroup[{idle}]:t = 0")


def test_a_term_that_separates_is_named_and_the_others_stand():
    data = study("binomial").assign(sure=lambda d: 1 * (d.index % 20 == 0))
    with pytest.warns(IdentificationWarning, match="no finite estimate of sure"):
        results = fit(data.assign(y=data["y"] | data["sure"]), "y ~ x + sure | t | 1", method="gls")
    rest = fit(data[data["sure"] == 0], method="gls")
    assert np.isnan(results.beta["sure"])
    assert results.params.dropna().to_numpy() == pytest.approx(rest.params.to_numpy(), abs=0.01)
    assert results.bse.dropna().to_numpy() == pytest.approx(rest.bse.to_numpy(), rel=0.01)


def test_responses_that_never_change_are_said_to_be_so():
    data = study("binomial").assign(y=lambda d: d["domain"] % 2)
    with pytest.warns(IdentificationWarning, match="never change"):
        fit(data, method="gls")


COUNTS = study("poisson").rename(columns={"y": "visits"}).assign(n=2, row=range(360))


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda y: y - 1, {"family": "poisson"}, "'visits' holds -1"),
        (lambda y: y / 2, {"family": "negative-binomial"}, "'visits' holds 0.5|'visits' holds 1.5"),
        (lambda y: y, {"trials": "n"}, "'visits' counts the successes"),
        (lambda y: y, {"limits": (0, 5)}, "limits of 0 and 5"),
        (lambda y: y, {"family": "binomial"}, "two values, but 'visits'"),
        (lambda y: 0 * y, {"family": "poisson"}, "'visits' is the same in every row"),
        (lambda y: y + COUNTS["x"], {"family": "censored"}, "pile up at neither end"),
        (lambda y: y.clip(0, 2).map(dict(enumerate("abc"))), {}, "ordered=True"),
        (lambda y: y.clip(0, 1).map({0: "no", 1: "yes"}), {"family": "poisson"}, "must be numeric"),
        (lambda y: y.clip(0, 3).mask(y > 6, 9), {"family": "ordinal"}, "code for a missing value"),
        (lambda y: y, {"family": "poisson", "link": "probit"}, "Unknown link"),
        (lambda y: y, {"family": "poisson", "trials": "n"}, "trials are those of"),
        (lambda y: y, {"limits": (3, 1)}, "in order"),
        (lambda y: y, {"exposure": COUNTS["n"]}, "must name a column"),
    ],
)
def test_an_impossible_response_is_refused_by_name(change, options, words):
    with pytest.raises(DiffsMixedError, match=words):
        fit(COUNTS.assign(visits=change(COUNTS["visits"])), "visits ~ x | 1", **options)


def test_one_binary_row_a_domain_shows_no_random_effect():
    with pytest.raises(IdentificationError, match="Every domain has one row"):
        fit(study("binomial", n_domains=100, n_rows=1), "y ~ x | 1")
