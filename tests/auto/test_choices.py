"""What the plain call decides, and that it leaves clean data alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import OptionError
from tests.dense import agreement, said

M, T = 120, 10
DOMAIN, WAVE = np.divmod(np.arange(M * T), T)
IDLE = False, None, "nonrobust", "1", "gaussian"


def draw(kind="clean", seed=0):
    """Two subgroups; x has an effect of 1, and w, which is constant within domains, of 0."""
    rng = np.random.default_rng(seed)
    label, w = rng.integers(0, 2, (2, M))
    x, errors = rng.standard_normal((2, M * T))
    if kind == "serial":
        for j in range(1, T):
            errors[j::T] = 0.7 * errors[j - 1 :: T] + 0.7 * errors[j::T]
    if kind in ("long tail", "long tail and slips"):
        errors = np.expm1(0.9 * errors) / 2
    if kind in ("slips", "long tail and slips"):
        errors[[5, 300, 777]] = 900, -400, 1500
    if kind == "uneven":
        errors *= 0.2 + np.abs(x)
    if kind == "varying":
        errors += 0.6 * rng.standard_normal(M)[DOMAIN] * x
    if kind == "tracking":
        w = np.where(rng.random(M) < 0.06, 1 - label, label)
    y = (8 * label + rng.standard_normal(M))[DOMAIN] + x + errors
    columns = {"y": y, "x": x, "w": w[DOMAIN], "label": label[DOMAIN]}
    return pd.DataFrame(columns | {"domain": DOMAIN, "wave": WAVE})


def fit(data, formula="y ~ x + w", **options):
    return mixed_transfer(formula, data, groups="domain", **{"time": "wave"} | options)


def acted(results):
    values = results.choices["value"].items()
    return {name: value for name, value in values if value not in IDLE}


CASES = {
    "clean": {},
    "slips": {"robust": True},
    "serial": {"correlation": "ar1"},
    "uneven": {"cov_type": "cluster"},
    "varying": {"cov_type": "cluster"},
    "tracking": {"membership": "w"},
}


@pytest.mark.parametrize("kind", CASES)
def test_each_fault_gets_its_remedy_and_passing_that_gives_the_same_fit(kind):
    data = draw(kind)
    results = fit(data)
    assert acted(results) == CASES[kind]
    assert agreement(results.subgroups, data["label"][::T]) > 0.95
    assert (abs(results.beta - [1, 0]) < 3 * results.beta_se).all()
    assert all(f"{name}={value!r}:" in said(results) for name, value in CASES[kind].items())
    pinned = fit(data, **results.choices["value"])
    assert pinned.choices.empty
    assert_allclose(pinned.conf_int(), results.conf_int())


@pytest.mark.parametrize("kind", CASES)
def test_choices_survive_saving_and_other_methods_make_none(kind, tmp_path):
    data = draw(kind)
    results = fit(data, na_values=[])
    results.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.choices, results.choices)
    assert said(loaded) == said(results)
    if kind != "slips":
        textbook = results.fit(method="kmeans", n_subgroups=2)
        assert textbook.choices.empty and textbook.rho is None and textbook.cov_type == "nonrobust"
        assert acted(textbook.fit(method="diffs", n_subgroups=None)) == CASES[kind]


def test_a_long_tail_is_never_trimmed():
    assert not any(fit(draw("long tail", seed)).outliers is not None for seed in range(15))
    data = draw("long tail and slips")
    results = fit(data)
    assert list(results.outliers) == [5, 300, 777]
    assert len(fit(data, robust=True).outliers) > 6
    assert list(fit(data, robust=results.choices.loc["robust", "value"]).outliers) == [5, 300, 777]


def test_rare_events_are_not_slips():
    data = draw().assign(y=1.0 * (np.random.default_rng(0).random(M * T) < 0.01))
    assert fit(data, na_values=[]).outliers is None


def test_serial_errors_without_usable_times_get_the_sandwich():
    data = draw("serial")
    for results in fit(data, time=None), fit(data.assign(wave=WAVE // 2)):
        assert acted(results) == {"cov_type": "cluster"}


def test_a_wide_design_gets_the_sandwich_too(monkeypatch):
    monkeypatch.setattr("diffs_mixed.fitting.reductions.by_domain_is_cheap", lambda _: False)
    assert acted(fit(draw("varying"))) == {"cov_type": "cluster"}
    assert not acted(fit(draw()))


def test_the_total_effect_of_a_membership_term_is_that_without_subgroups():
    data = draw("tracking")
    one = fit(data, method="gls", cov_type="cluster")
    low, high = one.conf_int().loc["w"]
    assert f"effect of {one.params['w']:.4g} ({low:.4g} to {high:.4g})" in said(fit(data))
    assert fit(data, membership="1").beta["w"] > 5


def test_an_update_chooses_the_membership_terms_again():
    data = draw("tracking")
    updated = fit(data[data["wave"] < 6]).update(data[data["wave"] >= 6])
    assert acted(updated) == {"membership": "w"}
    assert_allclose(updated.params, fit(data).params, atol=1e-3)


@pytest.mark.parametrize("value", ["yes", 3, None])
def test_other_values_of_robust_are_refused(value):
    with pytest.raises((OptionError, TypeError), match="robust"):
        fit(draw(), robust=value)


def test_the_headline_names_the_terms_that_differ():
    data = draw()
    assert "They differ most in Intercept." in said(fit(data, "y ~ 1 | x"))
    steep = data.assign(y=data["y"] + data["label"] * (5 * data["x"] - 8))
    assert "They differ most in x." in said(fit(steep, "y ~ 1 | x"))


def test_an_update_beside_a_noisy_domain_invents_no_wild_rows():
    data = draw()
    data["y"] += 8 * (DOMAIN == 0) * np.random.default_rng(1).standard_normal(M * T)
    first = fit(data[data["wave"] < 9])
    updated = first.update(data[data["wave"] == 9])
    assert first.outliers is None and updated.outliers is None
    assert updated.choices.loc["robust", "value"] is False


@pytest.mark.parametrize("formula", ["y ~ 0 + C(w) | 0 + x | 1", "y ~ w | 0 + x | 1"])
def test_a_global_intercept_is_no_membership_term(formula):
    data = draw("tracking")
    data["y"] += 20 + data["label"] * (4 * data["x"] - 8) + 3 * data["w"]
    results = fit(data, formula)
    assert results.choices.loc["membership", "value"] in ("C(w)", "w")
    assert agreement(results.subgroups, data["label"][::T]) > 0.95
    assert_allclose(fit(data, formula, **results.choices["value"]).conf_int(), results.conf_int())
    assert "membership" not in fit(data, "y ~ 1 | 0 + x | 1").choices.index


def test_bic_counts_domains_after_a_search_and_rows_for_given_subgroups():
    found = fit(draw())
    for results, size in (found, M), (found.fit(subgroups=found.subgroups), M * T):
        n_params = results.aic / 2 + results.llf
        assert results.bic == pytest.approx(-2 * results.llf + n_params * np.log(size))


@pytest.mark.parametrize("name", ["domain_means", "resid_var"])
def test_a_likelihood_ratio_does_not_count_a_choice_of_the_full_model_alone(name):
    data, rng = draw(), np.random.default_rng(1)
    level, data["idle"] = rng.standard_normal(M)[DOMAIN], rng.standard_normal(M * T)
    if name == "domain_means":
        data["y"] += 20 * data["label"] - 0.8 * data["x"] + 4 * level
        data["x"] = 0.2 * data["x"] + level
    else:
        data["y"] += data["label"] * (8 + 3 * rng.standard_normal(M * T))
    full = fit(data, "y ~ x + idle", reml=False)
    given = {"subgroups": full.subgroups, "reml": False}
    with pytest.raises(OptionError, match=f"Fit both with {name}="):
        full.compare_lr_test(fit(data, "y ~ x", **given))
    _, pvalue, df = full.compare_lr_test(fit(data, "y ~ x", **given, **full.choices["value"]))
    assert df == 1 and pvalue == pytest.approx(full.pvalues["idle"], abs=0.02)
