"""No choice of the plain call stands in the way of updates, refits, transfer or prediction."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import (
    DiffsMixedWarning,
    InputError,
    OptionError,
    OutlierWarning,
    StorageError,
)
from tests.auto.cases import CLEAN, SERIAL, TRACKED, spoiled
from tests.longitudinal import panel

DIRTY, WILD = spoiled(SERIAL)


def fit(data, formula="y ~ v | x", **options):
    return mixed_transfer(formula, data, groups="domain", time="year", **options)


def reloaded(results, folder):
    results.save(folder / "fit")
    return load(folder / "fit")


def assert_close(results, expected, ses=0.3):
    assert results.nobs == expected.nobs
    assert ((results.params - expected.params).abs() < ses * expected.bse).all()
    assert_allclose(results.bse, expected.bse, rtol=0.15)


@pytest.mark.parametrize("options", [{}, {"weights": "weight", "domain_effects": True}])
def test_an_update_by_waves_is_close_to_the_fit_of_all_rows(tmp_path, options):
    results = first = fit(DIRTY.query("year <= 2008"), **options)
    for year in 2009, 2010, 2011:
        results = reloaded(results, tmp_path).update(DIRTY[DIRTY["year"].between(year - 1, year)])
    assert results.rho == first.rho
    assert results.outliers.sort_values().equals(WILD)
    assert_close(results, fit(DIRTY, **options))
    assert str(results.summary()).count("Held as") == 1
    content = pickle.dumps(results)
    assert not any(np.float64(y).tobytes() in content for y in DIRTY["y"])


def test_new_domains_need_no_earlier_row():
    assert_close(fit(DIRTY.query("domain < 45")).update(DIRTY.query("domain >= 45")), fit(DIRTY))


@pytest.mark.parametrize("options", [{}, {"weights": "weight", "domain_effects": True}])
def test_a_fit_that_has_its_rows_goes_on_from_them(options):
    results = fit(SERIAL.query("year <= 2008"), **options)
    got, want = (results.update(SERIAL.query(rows)) for rows in ("year > 2008", "year >= 2008"))
    assert got.cov_type == want.cov_type
    assert_allclose([*got.params, *got.bse, got.llf], [*want.params, *want.bse, want.llf], 1e-6)


@pytest.mark.parametrize(
    ("rho", "options", "order"),
    [(0.9, {}, 1), (0.9, {"domain_effects": True}, 1), (0.9, {}, -1), (-0.7, {}, 1)],
)
def test_waves_without_the_last_row_invent_no_subgroups(rho, options, order):
    data = panel(size=300, length=16, slopes=(1,), rho=rho)
    data["year"] *= order  # or else the waves come before the fitted ones
    formula, wave = "y ~ v | x | 0" if options else "y ~ v | x | 1", data["year"].abs() - 2000
    results = first = fit(data[wave < 8], formula, **options)
    first.remove_data()
    for j in range(8, 16):
        with pytest.warns(DiffsMixedWarning, match="300 domains go on"):
            results = results.update(data[wave == j])
    assert (results.n_subgroups, results.nobs) == (1, len(data))
    assert 0.95 < results.scale / first.scale < 1.2
    assert abs(results.params["v"] - 0.5) < 3 * results.bse["v"]


def test_a_repeated_time_in_each_wave_invents_none_either():
    data = panel(size=300, length=16, slopes=(1,), rho=0.9)
    results = fit(data.query("year < 2008"), "y ~ v | x | 1")
    results.remove_data()
    for _, wave in data.query("year >= 2008").groupby("year"):
        with pytest.warns(DiffsMixedWarning, match="go on"):
            results = results.update(pd.concat([wave, wave[:1]]))
    assert results.n_subgroups == 1


def test_without_the_last_row_the_sandwich_stays(tmp_path):
    results = reloaded(fit(SERIAL.query("year < 2009")), tmp_path)
    with pytest.warns(DiffsMixedWarning, match="60 domains go on"):
        results = results.update(SERIAL.query("year >= 2009"))
    assert results.cov_type == reloaded(results, tmp_path).fit(reml=False).cov_type == "cluster"
    assert results.nobs == len(SERIAL)


@pytest.mark.parametrize("rows", ["year == 2008", "year >= 2007"])
def test_repeated_rows_are_still_refused(rows):
    with pytest.raises(InputError, match="count twice"):
        fit(SERIAL.query("year <= 2008")).update(SERIAL.query(rows))


@pytest.mark.parametrize("options", [{}, {"domain_effects": True}])
@pytest.mark.parametrize("rows", ["year == 2011", "year == 2011 and domain == 7", "domain > 50"])
def test_wild_rows_that_reach_a_clean_fit_are_set_aside(rows, options):
    new = CLEAN.query(rows)
    old, label = CLEAN.drop(new.index), new.index[0]
    results = fit(old, **options)
    assert results.update(new).outliers is None
    updated = results.update(new.assign(y=new["y"] + 40 * (new.index == label)))
    assert list(updated.outliers) == [label]
    assert updated.choices.loc["robust", "value"]
    without = fit(CLEAN.drop(label), **options)
    assert_allclose(updated.predict(CLEAN), without.predict(CLEAN), atol=0.2)


def test_a_far_row_that_is_kept_is_named():
    new = CLEAN.query("year == 2011")
    with pytest.warns(OutlierWarning, match="new rows? far exceed.*: 11"):  # a tail without a gap
        fit(CLEAN.drop(new.index)).update(new.eval("y = y + 16 / (1 + domain)"))


def test_a_wave_that_is_all_wild_gets_a_warning():
    results = fit(CLEAN.query("year < 2011"), robust=True)
    with pytest.warns(OutlierWarning, match="100% of the new rows"):
        results.update(CLEAN.query("year == 2011").eval("y = y + 40"))


def test_refits_and_resampling_need_no_rows(tmp_path):
    results, stripped = fit(DIRTY), fit(DIRTY)
    stripped.remove_data()
    updated = fit(DIRTY.query("domain < 45")).update(DIRTY.query("domain >= 45"))
    expected = results.fit(reml=False)
    for each in reloaded(results, tmp_path), stripped, updated:
        assert_close(each.fit(reml=False), expected)
        assert each.fit(method="gls").rho == each.rho
        assert each.compare_counts([1, 2])["bic"].idxmin() == 2
        assert each.homogeneity_test(3).pvalue == 0.25
        assert each.bootstrap(3).bse.notna().all()
    for option in {"robust": False}, {"robust": 9}, {"correlation": None}:
        with pytest.raises(StorageError, match="summaries hold for"):
            stripped.fit(**option)


def test_new_rows_need_no_order_in_time():
    results, new = fit(DIRTY), SERIAL.query("domain < 9")
    for rows in new.drop(columns="year"), new.assign(year=1990):
        assert results.get_prediction(rows).summary_frame().notna().all().all()
        assert results.transfer(rows).subgroups.equals(results.subgroups[:9])
    with pytest.warns(DiffsMixedWarning, match="9 domains go on"):
        assert results.update(new.assign(year=2012)).cov_type == "cluster"
    with pytest.raises(InputError, match="time"):
        results.fit(correlation="ar1").transfer(new.drop(columns="year"))


@pytest.mark.parametrize("options", [{}, {"weights": "weight"}])
def test_transfer_keeps_what_persists_of_the_errors(options):
    data = panel(size=500, slopes=(1,), rho=0.9, levels=0.3)
    results, new = fit(data.query("domain < 150"), **options), data.query("domain >= 150")
    shown = new.groupby("domain").sample(3, random_state=0)

    def error(results, without):
        placed, rest = results.transfer(shown.drop(columns=without)), new.drop(shown.index)
        assert_allclose(placed.predict(), placed.predict(shown.drop(columns=without)))
        return ((placed.predict(rest.drop(columns=without)) - rest["y"]) ** 2).mean()

    plain = error(results.fit(correlation=None), [])
    assert error(results, []) < 0.9 * plain
    assert error(results, ["year"]) < 1.03 * plain


def test_a_forecast_without_the_last_row_carries_nothing_over(tmp_path):
    results, future = fit(SERIAL.query("year < 2011")), SERIAL.query("year == 2011")
    with pytest.warns(DiffsMixedWarning, match="last fitted row") as caught:
        forecast = reloaded(results, tmp_path).get_prediction(future).summary_frame()
    assert len(caught) == 1
    assert_allclose(forecast, results.get_prediction(future.drop(columns="year")).summary_frame())


def test_a_forecast_needs_no_weights():
    results = fit(SERIAL.query("year < 2011"), weights="weight")
    assert results.predict(SERIAL.query("year == 2011").drop(columns="weight")).notna().all()


def test_a_chosen_membership_term_may_vary_in_new_rows():
    results, new = (
        fit(TRACKED, "y ~ w"),
        TRACKED[:60].assign(w=np.arange(60) % 2, domain=lambda d: d["domain"] + 300),
    )
    assert results.choices.loc["membership", "value"] == "w"
    assert (results.transfer(new).subgroups.to_numpy() == results.subgroups[:10]).all()
    assert results.update(new).n_subgroups == 2


def test_the_likelihood_ratio_names_the_option_that_it_needs():
    for data, option in (DIRTY, "robust=False"), (SERIAL, "correlation='ar1'"):
        full = fit(data, reml=False)
        with pytest.raises(OptionError, match=option):
            full.compare_lr_test(fit(data, "y ~ 1 | x", reml=False, subgroups=full.subgroups))


def test_a_chosen_sandwich_leaves_a_lone_domain_its_errors():
    slopes = np.random.default_rng(0).normal(size=60)[CLEAN["domain"]]
    results = fit(CLEAN.assign(y=CLEAN.eval("y + 30 * x * (domain == 0)") + slopes * CLEAN["v"]))
    assert results.cov_type == "cluster" and results.subgroups.value_counts().min() == 1
    assert_allclose(results.bootstrap(39).bse, results.bse, rtol=0.5)
