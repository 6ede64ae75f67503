"""A lagged response, against simulations and estimators written out by hand."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import OptionError, OutlierWarning

LEVELS = {"formula": "y ~ lag(y) + x + v"}
EFFECTS = {"formula": "y ~ lag(y) + v | x | 0", "domain_effects": True}
BOTH = pytest.mark.parametrize("model", [LEVELS, EFFECTS], ids=["levels", "effects"])


def dynamic(seed=0, n_domains=200, length=7, lags=(0.5,), gap=0.0, rho=0.0):
    """`gap` parts the levels of two subgroups, and a lag's coefficient may be one for each."""
    rng = np.random.default_rng(seed)
    kind = np.arange(n_domains) % 2
    level = rng.standard_normal(n_domains) + gap * kind
    x, v, errors = rng.standard_normal((3, n_domains, 30 + length))
    y = np.zeros_like(x)
    for j in range(2, 30 + length):
        errors[:, j] += rho * errors[:, j - 1]
        past = sum(np.resize(c, 2)[kind] * y[:, j - n] for n, c in enumerate(lags, 1))
        y[:, j] = level + past + x[:, j] + v[:, j] / 2 + errors[:, j]
    domain, wave = np.divmod(np.arange(n_domains * length), length)
    columns = {"y": y[:, 30:].ravel(), "x": x[:, 30:].ravel(), "v": v[:, 30:].ravel()}
    return pd.DataFrame(columns | {"wave": wave, "domain": domain, "kind": kind[domain]})


def fit(data, formula, **options):
    return mixed_transfer(formula, data, groups="domain", time="wave", **options)


DATA = dynamic()


@BOTH
def test_the_estimate_is_consistent(model):
    results = fit(dynamic(0, 16_000), **model, n_subgroups=1)
    assert abs(results.params["lag(y)"] - 0.5) < 0.01
    assert abs(results.fit(domain_means=False).params["lag(y)"] - 0.5) > 0.06
    assert results.rho is None


def test_the_first_row_counts_as_columns_made_by_hand_would():
    rows = DATA.assign(b=DATA.groupby("domain")["y"].shift()).dropna()
    by_domain = rows.groupby("domain")
    rows = rows.join(by_domain[["x", "v"]].transform("mean").add_suffix("_mean"))
    rows = rows.join(by_domain[["b", "x", "v"]].transform("first").add_suffix("_first"))
    formula = "y ~ b + x + v + x_mean + v_mean + b_first + x_first + v_first"
    want = fit(rows, formula, method="gls", reml=False)
    got = fit(DATA, **LEVELS, reml=False)
    assert [*got.beta.index[3:]] == ["domain_mean(x)", "domain_mean(v)", "first_row"]
    np.testing.assert_allclose(got.beta[:5], want.beta[:5], atol=1e-4)
    np.testing.assert_allclose(got.fittedvalues, want.fittedvalues, atol=1e-3)
    assert got.bse["lag(y)"] > 1.02 * want.bse["b"]


def test_the_correction_solves_the_published_moment_equation():
    y = DATA["y"].to_numpy().reshape(-1, 7)
    now, before = (part - part.mean(axis=1, keepdims=True) for part in (y[:, 1:], y[:, :-1]))

    def moment(a):
        resid, bias = now - a * before, sum((5 - s) * a**s for s in range(5)) / 6
        return (before * resid).sum() + bias * (resid**2).sum() / 5

    got = fit(DATA, "y ~ 1 | lag(y) | 0", domain_effects=True, n_subgroups=1)
    assert got.params.iloc[0] == pytest.approx(brentq(moment, 0, 0.8), abs=1e-3)


@pytest.mark.parametrize("step", [1, 5])
def test_two_lags_and_gaps(step):
    data = dynamic(1, 3000, 10, (0.4, 0.2)).sample(frac=0.93, random_state=0)
    formula = f"y ~ lag(y, {step}) + lag(y, n=2 * {step}) + v | x | 0"
    got = fit(data.assign(wave=step * data["wave"]), formula, domain_effects=True, n_subgroups=1)
    np.testing.assert_allclose(got.beta[:2], [0.4, 0.2], atol=0.02)


def test_gaps_do_not_bias_the_lag_beside_a_random_intercept(tmp_path):
    data = dynamic(2, 4000, 12).sample(frac=0.7, random_state=0)
    results = fit(data, **LEVELS, n_subgroups=1)
    results.save(tmp_path / "fit")
    lazy = fit(dd.from_pandas(data, 2), **LEVELS, n_subgroups=1)
    for each in load(tmp_path / "fit").fit(seed=1), lazy:
        pd.testing.assert_series_equal(each.params, results.params, rtol=1e-4)
    fit(data.query("wave < 8"), **LEVELS, n_subgroups=1).save(tmp_path / "early")
    for each in results, load(tmp_path / "early").update(data.query("wave >= 7")):
        assert abs(each.params["lag(y)"] - 0.5) < 2 * each.bse["lag(y)"] < 0.012


def slipped(data, rows):
    return data.assign(y=data["y"] + 300 * data.index.isin(rows))


@BOTH
@pytest.mark.parametrize(
    ("slips", "aside"),
    [([10, 13, 45], [10, 11, 13, 45, 46]), ([70], [71]), ([8, 9], [8, 9, 10])],
    ids=["later", "first", "successive"],
)
def test_the_rows_whose_lag_reads_a_slip_are_set_aside(model, slips, aside):
    want = fit(DATA.assign(y=DATA["y"].mask(DATA.index.isin(slips))), **model)
    for robust in "auto", True:
        results = fit(slipped(DATA, slips), **model, robust=robust)
        assert [*results.outliers] == aside
        assert (abs(results.params - want.params) < 0.2 * want.bse)[:3].all()


@BOTH
def test_slips_beside_a_lag_are_the_same_when_pinned_on_dask_and_saved(model, tmp_path):
    data = slipped(DATA, [10, 45, 70])
    results = fit(data, **model)
    results.save(tmp_path / "fit")
    lazy = fit(dd.from_pandas(data.sample(frac=1, random_state=0), 2), **model)
    for each in fit(data, **model, **results.choices["value"]), lazy, load(tmp_path / "fit").fit():
        assert [*each.outliers] == [10, 11, 45, 46, 71]
        pd.testing.assert_series_equal(each.params, results.params, rtol=1e-4)
        pd.testing.assert_series_equal(each.bse, results.bse, rtol=1e-4)
    with pytest.warns(OutlierWarning):
        assert fit(data, **model, robust=False).outliers is None
    new, loaded = dynamic(1, 3), load(tmp_path / "fit")
    got, want = (loaded.transfer(shown).predict(new) for shown in (slipped(new, [0, 10]), new))
    assert (got - want).abs().max() < 1


@pytest.mark.parametrize("lag", [0.0, 0.12, 0.9])
def test_many_slips_and_a_first_one_are_found_whatever_the_lag(lag):
    clean = dynamic(3, lags=(lag,))
    want = fit(clean, **LEVELS)
    for slips in [70], np.random.default_rng(0).choice(len(clean), 40, replace=False):
        got = fit(slipped(clean, slips), **LEVELS)
        assert abs(got.params["lag(y)"] - want.params["lag(y)"]) < want.bse["lag(y)"]


@pytest.mark.parametrize(
    ("terms", "last"), [("lag(y) + lag(y, 2)", 12), ("lag(y) * v", 11), ("lag(diff(y))", 12)]
)
def test_a_slip_is_followed_into_any_term_that_reads_it(terms, last):
    assert [*fit(slipped(DATA, [10]), f"y ~ x + {terms}").outliers] == [*range(10, last + 1)]


def test_a_start_that_is_far_off_in_all_domains_is_no_slip():
    data = dynamic(0, 40, 30, (0.1,))
    data["y"] += 100 * 0.1 ** data["wave"]
    assert fit(data, **LEVELS, robust=True).outliers.empty


@BOTH
@pytest.mark.parametrize("slips", [[5], [4], [10, 1050], [1050]], ids=str)
def test_an_update_sets_aside_the_rows_whose_lag_reads_a_slip(model, slips):
    data, is_old = slipped(DATA, slips), DATA["domain"] < 150
    old, new = data[is_old & (DATA["wave"] < 5)], data[~is_old | (DATA["wave"] >= 4)]
    got, want = fit(old, **model).update(new), fit(data, **model)
    assert {*got.outliers} >= {*want.outliers}
    assert (abs(got.params - want.params) < 0.3 * want.bse)[:3].all()


def test_each_subgroup_has_its_own_lag_corrected():
    data = dynamic(0, 1000, 9, [(0.1, 0.7)])
    options = {"domain_effects": True, "subgroups": "kind", "domain_means": ["lag(y)"]}
    got = fit(data, "y ~ x + v | lag(y) | 0", **options)
    np.testing.assert_allclose(got.alpha["lag(y)"], [0.1, 0.7], atol=0.025)


def test_the_first_row_does_not_hide_subgroups_of_levels():
    results = fit(dynamic(0, 300, gap=7), **LEVELS)
    assert results.n_subgroups == 2
    assert abs(results.params["lag(y)"] - 0.5) < 0.04
    assert (abs(results.bootstrap(20).bias) < results.bse).all()


def test_serial_errors_are_chosen_only_beyond_what_the_bias_explains():
    for model in LEVELS, EFFECTS:
        assert fit(dynamic(0, 600, 5, (0.9,)), **model, n_subgroups=1).rho is None
        assert fit(dynamic(0, 60, 40, rho=0.7), **model, n_subgroups=1).rho > 0.5


@BOTH
def test_it_serves_without_its_rows_and_keeps_no_first_row(model, tmp_path):
    results, new = fit(DATA, **model), dynamic(1, 20)
    want = results.bse, results.predict(DATA), results.transfer(new).predict(new), results.params
    results.save(tmp_path / "fit")
    results.remove_data()
    for each in load(tmp_path / "fit"), pickle.loads(pickle.dumps(results)):
        got = each.bse, each.predict(DATA), each.transfer(new).predict(new), each.fit(seed=1).params
        for pair in zip(got, want, strict=True):
            pd.testing.assert_series_equal(*pair, rtol=1e-4)
    if (columns := results._fit.problem.domain_columns) is not None:
        for name in "x", "v":
            first = DATA.query("wave == 1")[name]
            slopes = np.linalg.lstsq(columns.values.T, first, rcond=None)[0]
            assert np.std(first - slopes @ columns.values) > 0.5


@BOTH
def test_an_update_is_nearly_the_fit_to_all_rows(model):
    is_old = DATA["domain"] < 150
    old, new = DATA[is_old & (DATA["wave"] < 5)], DATA[~is_old | (DATA["wave"] >= 4)]
    got, want = fit(old, **model).update(new), fit(DATA, **model)
    assert got.nobs == want.nobs
    assert (abs(got.params - want.params) < 0.1 * want.bse)[:3].all()
    assert np.std(got.predict(DATA) - want.predict(DATA)) < 0.05


@BOTH
def test_transfer_predicts_no_worse(model):
    results, new = fit(DATA, **model), dynamic(1, 1000)
    shown, later = new[new["wave"] < 4], new[new["wave"] >= 3]
    got, plain = (
        (later["y"] - each.transfer(shown).predict(later)).std()
        for each in (results, results.fit(domain_means=False))
    )
    assert got < 1.01 * plain
    assert 0.92 < results.cross_validate(3, 3).loc["fit", "coverage"] < 0.98


@pytest.mark.parametrize("starts", [1, 3])
def test_growth_before_a_late_first_row_does_not_pass_for_a_level(starts):
    old, new = (each.eval("y = y + 2 * wave") for each in (dynamic(0, 600), dynamic(1, 1000)))
    results = fit(old[old["wave"] >= old["domain"] % starts], "y ~ lag(y) + wave + v | x")
    assert abs(results.params["lag(y)"] - 0.5) < 0.03
    shown, later = new[new["wave"].between(3, 4)], new[new["wave"] >= 4]
    assert abs((later["y"] - results.transfer(shown).predict(later)).mean()) < 0.15


@BOTH
def test_the_bootstrap_keeps_the_correction(model):
    results = fit(DATA, **model)
    drawn = results.bootstrap(199)
    assert drawn.params["lag(y)"] == pytest.approx(results.params["lag(y)"], abs=0.005)
    assert drawn.bse["lag(y)"] == pytest.approx(results.bse["lag(y)"], rel=0.15)
    assert results.t_test("lag(y) = 0.5").sd == pytest.approx(results.bse["lag(y)"])


def test_the_bootstrap_of_a_mixture_keeps_it_too():
    options = {"n_subgroups": 2, "domain_means": ["lag(y)"]}
    for method in "diffs", "mixture":
        results = fit(
            dynamic(0, 200, 12, [(0.2, 0.6)]),
            "y ~ x + v | lag(y) | 0",
            domain_effects=True,
            method=method,
            **options,
        )
        assert (abs(results.bootstrap(20).bias) < 1.5 * results.bse).all()


def test_the_jackknife_does_not_correct_twice():
    results = fit(DATA, **EFFECTS)
    pd.testing.assert_series_equal(results.jackknife(), results.fit(domain_means=False).jackknife())
    assert abs(fit(DATA, **LEVELS).jackknife()["lag(y)"] - 0.5) < 0.08


def test_a_lag_that_is_not_plain_is_left_to_the_jackknife():
    formula = "y ~ np.tanh(lag(y)) | x"
    assert "jackknife" in fit(DATA, formula, domain_effects=True).choices["reason"]["domain_means"]
    with pytest.raises(OptionError, match="plain lags"):
        fit(DATA, formula, domain_effects=True, domain_means=["np.tanh(lag(y))"])


@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
def test_the_lag_of_a_comparison_with_a_missing_value_is_missing(dtype):
    k = pd.Series(np.where(DATA["v"] > 0, "a", "b")).astype(dtype).mask(DATA.index == 3)
    data = DATA.assign(k=k, v=DATA["v"].mask(DATA.index == 3))
    for term, lost in ("k == 'a'", 1), ("(k != 'a') & (x > -9)", 1), ("v > 0", 1), ("k.isna()", 0):
        assert fit(data, f"y ~ lag({term})", method="gls").nobs == 1200 - lost
