"""Absorbed intercepts, lags, the jackknife and least squares."""

import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import (
    DiffsMixedWarning,
    FormulaError,
    IdentificationError,
    InputError,
    UnseenDomainWarning,
)
from diffs_mixed.methods import least_squares
from tests.dense import agreement
from tests.longitudinal import panel

DATA = panel().sample(frac=0.7, random_state=0)


def fit(formula="y ~ v | x | 0", data=DATA, **options):
    return mixed_transfer(formula, data, groups="domain", **{"domain_effects": True} | options)


@pytest.mark.parametrize("on_dask", [False, True])
def test_it_equals_least_squares_with_a_dummy_for_each_domain(on_dask):
    data = dd.from_pandas(DATA, npartitions=3, sort=False) if on_dask else DATA
    results = fit("y ~ v + C(year) | x | 0", data, subgroups="kind", weights="weight")
    want = smf.wls(
        "y ~ 0 + C(domain) + C(year) + v + C(kind):x", DATA, weights=DATA["weight"]
    ).fit()
    size = len(results.params)
    np.testing.assert_allclose(results.params, want.params[-size:])
    np.testing.assert_allclose(results.bse, want.bse[-size:])
    np.testing.assert_allclose(results.pvalues, want.pvalues[-size:], atol=1e-9)
    np.testing.assert_allclose(results.domain_intercepts, want.params[:-size])
    assert (results.nobs, results.df_resid) == (want.nobs, want.df_resid)
    got, theirs = results.get_prediction(DATA), want.get_prediction(DATA, weights=DATA["weight"])
    np.testing.assert_allclose(got.conf_int(obs=True), theirs.conf_int(obs=True), rtol=1e-4)
    np.testing.assert_allclose(got.se_mean, theirs.se_mean)


def test_random_slopes_equal_those_beside_dummies():
    absorbed = fit("y ~ v | x", panel(spread=0.5), subgroups="kind")
    coded = fit(
        "y ~ v + C(domain) | 0 + x", panel(spread=0.5), subgroups="kind", domain_effects=False
    )
    assert absorbed.llf == pytest.approx(coded.llf, abs=1e-6)
    np.testing.assert_allclose(absorbed.alpha_se, coded.alpha_se, rtol=1e-4)
    np.testing.assert_allclose(absorbed.fittedvalues, coded.fittedvalues, atol=1e-4)


@pytest.mark.parametrize("shift", [0, 1e3, 1e9])
def test_the_origin_of_a_column_changes_nothing(shift):
    moved = fit(data=DATA.assign(x=DATA["x"] + shift))
    assert agreement(moved.subgroups, np.arange(30) % 2) == 1
    np.testing.assert_allclose(moved.params, fit().params, rtol=1e-5)


def test_dummies_find_the_same_subgroups():
    data = DATA.query("domain != 0 or year == 2002")
    coded = fit("y ~ v + C(domain) | 0 + x | 0", data.assign(x=data["x"] + 5), domain_effects=False)
    pd.testing.assert_frame_equal(coded.membership[1:], fit(data=data).membership, atol=0.02)
    assert coded.bootstrap(5).bse.notna().all()


def test_a_new_domain_gets_its_intercept_and_an_unseen_one_a_warning():
    results, rows = fit(), DATA.query("domain == 3")
    new = rows.assign(domain=99, y=rows["y"] + 40)
    placed = results.transfer(new)
    assert placed.domain_intercepts[99] == pytest.approx(results.domain_intercepts[3] + 40)
    np.testing.assert_allclose(placed.predict(), results.predict(rows) + 40, atol=0.01)
    with pytest.warns(UnseenDomainWarning):
        low, high = results.get_prediction(DATA.assign(domain=-1)).conf_int(obs=True).T
    assert 0.9 < DATA["y"].between(low, high).mean() < 1


def test_wild_rows_are_judged_beside_the_domains_intercept():
    data = panel().assign(y=lambda d: d["y"] + 1e3 * d["domain"] + 60 * (d.index % 50 == 7))
    assert list(fit(data=data, robust=True).outliers) == list(range(7, 360, 50))


def test_what_the_intercepts_leave_nothing_of_is_refused_by_name():
    with pytest.raises(IdentificationError, match="'kind' is constant within each domain"):
        fit("y ~ v + kind | x")
    with pytest.raises(IdentificationError, match="'year' is collinear with 'age' within domains"):
        fit("y ~ age + year | x", DATA.assign(age=DATA["year"] - DATA["domain"]))
    with pytest.raises(FormulaError, match="slopes"):
        fit("y ~ x")


def earlier(data, column, n):
    shifted = data.set_index(["domain", data["year"] + n])[column]
    return shifted.reindex(pd.MultiIndex.from_frame(data[["domain", "year"]])).to_numpy()


def test_lags_go_by_time_within_domains_and_can_be_transformed():
    data = DATA.assign(
        side=np.where(DATA["v"] > 0, "up", "down"), y=DATA["y"].mask(DATA["v"] > 1.5)
    )
    by_hand = data.assign(
        a=earlier(data, "y", 1), b=earlier(data, "v", 2), c=earlier(data, "side", 1)
    )
    options = {"method": "gls", "domain_effects": False, "time": "year"}
    got = fit("y ~ center(lag(y)) + I(v - lag(np.exp(v), 2)) + lag(side) | x", data, **options)
    want = fit("y ~ center(a) + I(v - np.exp(b)) + c | x", by_hand, **options)
    assert got.llf == pytest.approx(want.llf)
    pd.testing.assert_series_equal(got.predict(data), want.predict(by_hand))
    with pytest.warns(DiffsMixedWarning, match="earlier rows"):
        assert got.predict(data[:1]).isna().all()


def test_monthly_dates_are_told_to_become_periods():
    data = DATA.assign(year=pd.PeriodIndex.from_ordinals(DATA["year"], freq="M").to_timestamp())
    with pytest.raises(InputError, match=r"to_period\('M'\)"):
        fit("y ~ lag(v) | x", data, time="year")
    monthly = fit(
        "y ~ lag(v) | x",
        data.assign(year=data["year"].dt.to_period("M")),
        time="year",
        missing="raise",
    )
    assert monthly.llf == pytest.approx(fit("y ~ lag(v) | x", time="year").llf)


def test_without_time_lag_is_the_callers_own_function():
    with pytest.raises(FormulaError, match="time="):
        fit("y ~ lag(v) | x")

    def lag(v):
        return -v

    assert mixed_transfer("y ~ lag(v) | x", DATA, groups="domain").beta["lag(v)"] < 0


@pytest.mark.parametrize("on_dask", [False, True])
def test_the_jackknife_follows_its_definition(on_dask):
    data = panel(length=11)
    lagged = data.assign(before=earlier(data, "y", 1)).dropna()
    whole, first, second = (
        smf.ols("y ~ C(domain) + before + C(kind):x", rows).fit().params[-3:].to_numpy()
        for rows in (lagged, lagged.query("year <= 2005"), lagged.query("year > 2005"))
    )
    data = dd.from_pandas(data, npartitions=2) if on_dask else data
    results = fit("y ~ lag(y) | x | 0", data, time="year", subgroups="kind")
    np.testing.assert_allclose(results.jackknife(), 2 * whole - (first + second) / 2)


def test_the_jackknife_says_why_it_cannot_take_time_dummies():
    with pytest.raises(IdentificationError, match="first half"):
        fit("y ~ C(year) | x", time="year").jackknife()


def test_redrawing_whole_domains_allows_for_serial_errors():
    results = fit(data=panel(size=60, length=30, rho=0.8), subgroups="kind", cov_type="cluster")
    errors = results.bootstrap(80).bse.iloc[1:]
    np.testing.assert_allclose(errors, results.bse.iloc[1:], rtol=0.35)
    assert (errors > 1.3 * results.fit(cov_type="nonrobust").bse.iloc[1:]).all()


def test_least_squares_finds_the_best_of_all_partitions():
    data = panel(size=8, length=6, slopes=(1,), spread=0.5).sample(frac=0.85, random_state=0)
    results = fit(data=data, domain_effects=False, method="least-squares", n_subgroups=3)
    Z, least = np.c_[np.ones(len(data)), data["x"]], np.inf
    for labels in itertools.product(range(3), repeat=7):
        members = np.eye(3)[np.array([0, *labels])[data["domain"]]]
        G = np.c_[data["v"], (members[:, :, None] * Z[:, None]).reshape(len(Z), -1)]
        least = min(
            least, np.sum((data["y"] - G @ np.linalg.lstsq(G, data["y"], rcond=None)[0]) ** 2)
        )
    assert (results.resid**2).sum() == pytest.approx(least)


def test_shaking_the_best_partitions_lowers_the_squares(monkeypatch):
    data = panel(size=80, length=7, slopes=(1,), rho=0.6)
    options = {"method": "least-squares", "n_subgroups": 9}
    shaken = (fit("y ~ v | C(year) | 0", data, **options).resid ** 2).sum()
    monkeypatch.setattr(least_squares, "_MOST_ROUNDS", 1)
    assert shaken < (fit("y ~ v | C(year) | 0", data, **options).resid ** 2).sum()


def test_least_squares_chooses_the_count():
    assert fit(data=panel(), method="least-squares").n_subgroups == 2


@pytest.mark.parametrize("make", [pd.DataFrame, lambda d: dd.from_pandas(d, 4)], ids=["", "dask"])
def test_domains_of_one_row_do_not_count(make):
    data, lone = panel(), panel(1, size=100, length=1).assign(domain=lambda d: d["domain"] + 100)
    options = {"groups": "domain", "domain_effects": True, "method": "mixture", "n_subgroups": 2}
    options["time"] = "year"
    want = mixed_transfer("y ~ v | x", data, **options)
    both = pd.concat([data, lone]).sort_values("year", ignore_index=True)
    with pytest.warns(DiffsMixedWarning, match="100 domains of one row"):
        fitted = mixed_transfer("y ~ v | x", make(both), **options)
        first = mixed_transfer("y ~ v | x", data.query("year < 2011"), **options)
        updated = first.update(
            make(pd.concat([lone, data.query("year == 2011")], ignore_index=True))
        )
    for got in fitted, updated:
        assert (got.nobs, got.entropy, got.bic) == pytest.approx(
            (want.nobs, want.entropy, want.bic)
        )
    assert "100 domains of one row" in " ".join(updated.summary().notes)
    second = panel(1, size=100, length=1).assign(domain=lone["domain"], x=lone["v"], year=2001)
    whole = mixed_transfer("y ~ v | x", pd.concat([both, second]), **options)
    assert updated.update(second).llf == pytest.approx(whole.llf)
    with pytest.raises(InputError, match="count twice"):
        updated.update(pd.concat([lone, second]))
    np.testing.assert_allclose(fitted.transfer(lone).predict(), lone["y"])
