"""Lags and differences go by the times, however those are written."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import FormulaError, InputError
from tests.longitudinal import panel

DATA = panel(size=10, length=60).assign(k=lambda d: d["year"] - 2000)
MONTHS = pd.Series(pd.PeriodIndex.from_ordinals(580 + DATA["k"], freq="M"))


def fit(term, time=DATA["k"], data=DATA, **options):
    options = {"groups": "domain", "time": "t", "subgroups": "kind", "eval_env": 1} | options
    return mixed_transfer(f"y ~ {term} | x", data.assign(t=time), **options)


def test_diff_is_the_change_since_the_lag():
    shuffled = DATA.sample(frac=0.9, random_state=0)
    for typed, meant in ("diff(v)", "I(v - lag(v))"), ("lag(diff(v, 2))", "lag(v - lag(v, 2))"):
        got, want = (fit(term, data=shuffled) for term in (typed, meant))
        np.testing.assert_allclose(got.params, want.params)
        np.testing.assert_allclose(
            got.predict(DATA.assign(t=DATA["k"])), want.predict(DATA.assign(t=DATA["k"]))
        )


def test_the_callers_own_diff_comes_first():
    def diff(a, b):
        return a - b

    assert fit("diff(lag(v), k)").llf == pytest.approx(fit("I(lag(v) - k)").llf)


@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
def test_days_go_by_the_calendar_and_hours_by_instants(start):
    days = (pd.Timestamp(start) + pd.to_timedelta(DATA["k"], "D")).dt.tz_localize("Europe/Berlin")
    hours = pd.Timestamp(start, tz="Europe/Berlin") + pd.to_timedelta(DATA["k"], "h")
    in_utc = days.dt.tz_localize(None).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    for term, time in ("lag(v)", days), ("lag(v)", in_utc), ("lag(v, 1 / 24)", hours):
        assert fit(term, time).llf == pytest.approx(fit("lag(v)").llf)
    results, rows = fit("lag(v)", days), DATA.assign(t=days.dt.tz_convert("UTC"))
    pd.testing.assert_series_equal(results.predict(rows).dropna(), results.fittedvalues)
    # Noon of the day after the change takes noon of the day before, 23 or 25 hours earlier.
    results, rows = fit("lag(v)", hours), DATA.assign(t=hours)
    noons = rows[hours.dt.hour == 12]
    np.testing.assert_allclose(results.predict(noons), results.predict(rows)[noons.index])


@pytest.mark.parametrize(
    "time",
    [
        MONTHS.dt.strftime("%Y%m").astype(int),
        MONTHS.dt.strftime("%Y.%m").astype(float),
        MONTHS.dt.strftime("%Y%m01").astype(int),
        20001 + DATA["k"] // 4 * 10 + DATA["k"] % 4,
        201801 + DATA["k"] // 52 * 100 + DATA["k"] % 52,
    ],
)
def test_dates_typed_as_numbers_are_refused_where_steps_matter(time):
    assert fit("v", time).nobs == len(DATA)
    for term, options in ("lag(v)", {}), ("v", {"correlation": "ar1"}):
        with pytest.raises(InputError, match="period") as refusal:
            fit(term, time, **options)
    remedy = re.search(r"column: (?:for \w+, )?(.*?)( if none.*)?\. If", str(refusal.value))[1]
    mended = eval(remedy, {"t": time, "pd": pd})
    mended = mended.dt.to_period("M") if mended.dtype.kind == "M" else mended
    assert fit("lag(v)", mended).llf == pytest.approx(fit("lag(v)").llf)


def test_a_lag_in_days_between_months_is_refused():
    with pytest.raises(InputError, match="period"):
        fit("lag(v, 365)", MONTHS.dt.to_timestamp())
    assert fit("lag(v, 12)", MONTHS).nobs == 480


@pytest.mark.parametrize("time", [DATA["year"], 201790 + DATA["k"], 2000 + DATA["k"] / 4])
def test_plain_counts_are_not_taken_for_dates(time):
    assert fit(f"lag(v, {time[1] - time[0]})", time).nobs == 590


@pytest.mark.parametrize("index", [False, True])
def test_dask_predictions_keep_the_order_of_the_rows(tmp_path, index):
    data = DATA.assign(t=DATA["k"]).sort_values("t", ignore_index=True)
    for number, part in enumerate(np.array_split(data.index, 4)):
        data.loc[part].to_parquet(tmp_path / f"{number}.parquet", index=index)
    lazy = dd.read_parquet(tmp_path)
    results, want = fit("lag(v)", lazy["t"], lazy), fit("lag(v)", data["t"], data)
    np.testing.assert_allclose(
        (lazy["y"] - results.predict(lazy)).compute(), data["y"] - want.predict(data), atol=1e-6
    )
    np.testing.assert_allclose(results.resid.compute(), want.resid, atol=1e-6)


def test_groups_that_were_a_dask_series_are_asked_for_again():
    lazy = dd.from_pandas(DATA, 3)
    results = mixed_transfer("y ~ x", lazy, groups=2 * lazy["domain"], weights=2)
    with pytest.raises(InputError, match="Pass groups"):
        results.predict(lazy)
    got = results.predict(lazy, groups=2 * lazy["domain"])
    np.testing.assert_allclose(got.compute(), results.fittedvalues.compute())


@pytest.mark.parametrize("digits", [3, 8])
def test_rounded_times_lose_no_rows(digits):
    time = (2000 + DATA["k"] / 12).round(digits)
    assert fit("lag(v, 1 / 12)", time).llf == pytest.approx(fit("lag(v)").llf)


def test_a_step_that_rounding_would_hide_is_refused():
    with pytest.raises(InputError, match="too large for a step of 1 "):
        fit("lag(v)", 10**18 + 10**12 * DATA["k"])


def test_windows_stay_within_domains():
    data = DATA.sort_values("k")
    want = data.assign(m=data.groupby("domain")["v"].rolling(2).mean().droplevel(0))
    got = fit("v.groupby(domain).rolling(2).mean()", data=data)
    assert got.llf == pytest.approx(fit("m", data=want).llf)
    for term in "lag(v).cumsum()", "v.groupby(domain).shift().rolling(2).mean()":
        with pytest.raises(FormulaError, match="from one domain into the next"):
            fit(term, data=data)
