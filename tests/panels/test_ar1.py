"""AR(1) errors, against one dense matrix a domain."""

import pickle
from functools import cache
from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import load, mixed_transfer
from diffs_mixed.engine import gls, reml
from diffs_mixed.exceptions import InputError, OptionError
from diffs_mixed.reduce import serial
from tests.longitudinal import panel

REGULAR = panel(rho=0.6, spread=0.4)
GAPS = REGULAR.sample(frac=0.8, random_state=0)
UNEVEN = GAPS.assign(year=GAPS["year"] + np.random.default_rng(0).uniform(0, 0.7, len(GAPS)))


PLAIN = {"correlation": "auto", "cov_type": "nonrobust", "domain_means": False}


def fit(data, formula="y ~ v | x", **options):
    options = {"time": "year", "correlation": "ar1", "subgroups": "kind"} | options
    return mixed_transfer(formula, data, groups="domain", **options)


def blocks(results, data, rho):
    """Each domain's y, its columns of β and every α, and its covariance."""
    data, psi, alpha = data.assign(Intercept=1.0), results.cov_re, results.alpha
    y, times = data["y"].to_numpy(), data["year"].to_numpy()
    X, Z, R = (data[list(names)].to_numpy() for names in (results.beta.index, alpha, psi))
    roots = data["weight"].to_numpy() ** -0.5 if results.model._spec.weighted else np.ones(len(y))
    places = alpha.index.to_numpy() == results.subgroups[data["domain"]].to_numpy()[:, None]
    G = np.c_[X, (places[..., None] * Z[:, None]).reshape(len(y), -1)]
    for _, own in sorted(data.groupby("domain").indices.items()):
        lags = np.abs(times[own, None] - times[own])
        errors = results.scale * np.outer(roots[own], roots[own]) * rho**lags
        yield y[own], G[own], errors + R[own] @ psi.to_numpy() @ R[own].T


def dense(results, data, rho, reml=True):
    """Coefficients, their covariance and the log-likelihood; intercepts are dummies at the end."""
    y, G, V = zip(*blocks(results, data, rho), strict=True)
    if results.domain_intercepts is not None:
        G = [np.c_[g, np.tile(one, (len(g), 1))] for g, one in zip(G, np.eye(len(G)), strict=True)]
    normal = sum(g.T @ np.linalg.solve(v, g) for g, v in zip(G, V, strict=True))
    params = np.linalg.solve(
        normal, sum(g.T @ np.linalg.solve(v, r) for r, g, v in zip(y, G, V, strict=True))
    )
    deviance = reml * np.linalg.slogdet(normal / 2 / np.pi)[1]
    for r, g, v in zip(y, G, V, strict=True):
        e = r - g @ params
        deviance += np.linalg.slogdet(2 * np.pi * v)[1] + e @ np.linalg.solve(v, e)
    return params, np.linalg.inv(normal), -deviance / 2


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (REGULAR, {}),
        (REGULAR, {"domain_effects": True, "weights": "weight"}),
        (panel(rho=-0.5).sample(frac=0.9, random_state=0), {"reml": False}),
        (GAPS, {"domain_effects": True}),
        (UNEVEN, {"weights": "weight"}),
    ],
)
def test_the_fit_is_the_dense_one_at_the_best_rho(data, options):
    results, reml = fit(data, **options), options.get("reml", True)
    params, covariance, llf = dense(results, data, results.rho, reml)
    size = len(results.params)
    np.testing.assert_allclose(results.params, params[:size], rtol=1e-7)
    np.testing.assert_allclose(results.cov_params(), covariance[:size, :size], atol=1e-9)
    assert results.llf == pytest.approx(llf, abs=1e-6)
    assert all(dense(results, data, results.rho + step, reml)[2] < llf for step in (-0.003, 0.003))
    if results.domain_intercepts is not None and not results.cov_re.size:
        np.testing.assert_allclose(results.domain_intercepts, params[size:])


def at_gaps(gaps, rho, noise, seed):
    rng = np.random.default_rng(seed)
    times = rng.choice(gaps, (16, 8)).cumsum(axis=1)
    covariances = rho ** np.abs(times[..., None] - times[:, None]) + noise * np.eye(8) + 1
    y = np.linalg.cholesky(covariances) @ rng.normal(size=(16, 8, 1))
    return pd.DataFrame(
        {"domain": np.arange(16).repeat(8), "year": times.ravel(), "y": y.ravel(), "kind": 0}
    )


@pytest.mark.parametrize(
    ("gaps", "rho", "noise"),
    [
        ([1] + [7] * 9, 0.5, 0),
        ([0.25, 0.5, 1, 2, 4, 12], 0.02, 0),
        ([0.7, 0.9, 1.1, 1.3], 0.2, 0.3),
        ([1] + [30] * 4 + [31] * 3 + [365] * 2, -0.994, 0.3),  # noise adds a second peak
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_gaps_of_very_different_sizes_give_the_best_rho_of_all(gaps, rho, noise, seed):
    data = at_gaps(gaps, rho, noise, seed)
    results = fit(data, "y ~ 1 | 1")
    others = np.tanh(np.arange(-4 if rho < 0 else 0, 4.1, 0.5))
    assert all(dense(results, data, other)[2] < results.llf + 0.01 for other in [rho, *others])


@pytest.mark.parametrize("seed", range(8))
def test_a_few_odd_gaps_decide_the_sign_of_rho(seed):
    data = at_gaps([2] * 9 + [3], 0.8, 0.3, seed)
    results = fit(data, "y ~ 1 | 1")
    assert dense(results, data, -results.rho)[2] < results.llf


@pytest.mark.parametrize(
    ("jitter", "module", "shortcut"), [(0, serial, "_MOSTLY_ONES"), (0.5, reml, "_SHARE_OF_LOSS")]
)
def test_shortcuts_to_rho_save_passes_and_keep_the_answer(monkeypatch, jitter, module, shortcut):
    data = panel(size=200, rho=0.6, spread=0.4).sample(frac=0.8, random_state=0)
    data["year"] += jitter * np.random.default_rng(0).random(len(data))
    monkeypatch.setattr(gls, "solve", passes := Mock(wraps=gls.solve))
    quick, fewer = fit(data), passes.call_count
    monkeypatch.setattr(module, shortcut, 0)
    thorough = fit(data)
    assert fewer < 0.9 * (passes.call_count - fewer)
    assert quick.rho == pytest.approx(thorough.rho, abs=1e-4)


@pytest.mark.parametrize("options", [{"weights": "weight"}, {"domain_effects": True}])
def test_a_forecast_is_the_best_linear_predictor_with_its_error(options):
    past = GAPS[GAPS["year"] < 2010]
    results = fit(past, subgroups=None, method="gls", **options)
    future = REGULAR.query("domain == 3 and year == 2011")
    params, covariance, _ = dense(results, past, results.rho)
    y, G, V = next(blocks(results, pd.concat([past.query("domain == 3"), future]), results.rho))
    if "domain_effects" in options:
        G = np.c_[G, np.tile(np.eye(30)[3], (len(G), 1))]
    gains = np.linalg.solve(V[:-1, :-1], V[:-1, -1])
    left = G[-1] - gains @ G[:-1]
    variance = V[-1, -1] - gains @ V[:-1, -1] + left @ covariance @ left
    for source in results, results.transfer(past.query("domain == 3")):
        got = source.get_prediction(future)
        assert got.predicted_mean[0] == pytest.approx(gains @ y[:-1] + left @ params, rel=1e-4)
        assert got.se_obs[0] == pytest.approx(np.sqrt(variance), rel=1e-3)
    pd.testing.assert_series_equal(results.predict(past), results.fittedvalues)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("options", [{}, {"weights": "weight"}, {"domain_effects": True}])
def test_a_transfer_gives_the_best_linear_predictor_at_any_time(options, timed):
    results = fit(REGULAR, subgroups=None, n_subgroups=1, **options, **PLAIN)
    rho, own = results.rho, REGULAR.query("domain == 3").reset_index(drop=True)
    _, G, V = next(blocks(results, own, rho))
    if not timed:  # any two errors then have the mean correlation
        roots = own["weight"].to_numpy() ** -0.5 if "weights" in options else np.ones(len(own))
        R = rho ** np.abs(own.index.to_numpy()[:, None] - own.index.to_numpy())
        apart = ~np.eye(len(own), dtype=bool)
        V = V + results.scale * np.outer(roots, roots) * apart * (R[apart].mean() - R)
        own = own.drop(columns="year")
    V = V + 1e6 * ("domain_effects" in options)
    shown, rest = [2, 3, 8], [0, 5, 7, 11]
    gains = np.linalg.solve(V[np.ix_(shown, shown)], V[np.ix_(shown, rest)]).T
    mean, left = G @ results.params.to_numpy(), G[rest] - gains @ G[shown]
    want = mean[rest] + gains @ (own["y"].to_numpy() - mean)[shown]
    variances = V[np.ix_(rest, rest)] - gains @ V[np.ix_(shown, rest)]
    variances += left @ results.cov_params().to_numpy() @ left.T
    got = results.transfer(own.loc[shown]).get_prediction(own.loc[rest])
    for each in pickle.loads(pickle.dumps(got)), got:
        np.testing.assert_allclose(each.predicted_mean, want, rtol=1e-4)
        np.testing.assert_allclose(each.se_obs, np.sqrt(np.diag(variances)), rtol=1e-3)
    assert not any(y.tobytes() in pickle.dumps(got) for y in own["y"].to_numpy()[shown])


@cache
def by_years(rho):
    data = panel(rho=rho).sample(frac=0.8, random_state=0)
    return data, fit(data)


def in_paris(days):
    return (pd.Timestamp("2020-03-01") + pd.to_timedelta(days, "D")).dt.tz_localize("Europe/Paris")


@pytest.mark.parametrize("rho", [0.6, -0.5])
@pytest.mark.parametrize(
    ("clock", "gap", "words"),
    [
        (lambda k: 2000 + 2 * k, 2, "2"),
        (lambda k: k / 1e6, 1e-6, "1e-06"),
        (lambda k: pd.PeriodIndex.from_ordinals(k, freq="M"), 1, "1 period"),
        (lambda k: in_paris(7 * k), 7, "7 days"),
        (lambda k: in_paris(27.875 + 0 * k) + pd.to_timedelta(k, "h"), 1 / 24, "1 hour"),
        (lambda k: in_paris(237.875 + 0 * k) + pd.to_timedelta(k, "h"), 1 / 24, "1 hour"),
        (lambda k: pd.Timestamp("2024") + pd.to_timedelta(k, "s"), 1 / 86400, "1 second"),
    ],
)
def test_the_unit_of_time_changes_only_the_gap(rho, clock, gap, words):
    data, years = by_years(rho)
    other = fit(data.assign(year=clock(data["year"] - 2000)))
    assert (other.llf, other.rho) == pytest.approx((years.llf, years.rho), abs=1e-3)
    assert (years.rho_gap, other.rho_gap) == pytest.approx((1, gap))
    assert f"for rows {words} apart" in str(other.summary())


@pytest.mark.parametrize("months", [1, 24])
def test_a_negative_rho_survives_the_uneven_calendar(months):
    data = panel(rho=-0.5)
    dates = pd.PeriodIndex.from_ordinals(months * (data["year"] - 2000), freq="M").to_timestamp()
    assert fit(data.assign(year=dates)).rho == pytest.approx(fit(data).rho, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_weak_correlation_is_not_lost_on_the_plateau_at_zero(seed):
    data = at_gaps(np.linspace(0.5, 2.5, 50), 0.08, 0, seed)
    results = fit(data, "y ~ 1 | 1")
    assert all(dense(results, data, r)[2] < results.llf + 0.01 for r in np.arange(0, 0.3, 0.02))


def test_a_forecast_does_not_depend_on_the_zone_of_the_new_rows(tmp_path):
    data = REGULAR.assign(year=in_paris(REGULAR["year"] - 1982))  # the clocks change on day 28
    past, future = data[REGULAR["year"] <= 2010], data[REGULAR["year"] >= 2010]
    want = fit(REGULAR.query("year <= 2010")).predict(REGULAR.query("year >= 2010"))
    (results := fit(past)).save(tmp_path / "fit")
    for each in results, load(tmp_path / "fit"):
        for zone in "Europe/Paris", "UTC", "Asia/Kolkata":
            got = each.predict(future.assign(year=future["year"].dt.tz_convert(zone)))
            np.testing.assert_allclose(got, want, atol=1e-5)
        with pytest.raises(InputError, match="dates in a time zone"):
            each.predict(future.assign(year=future["year"].dt.tz_localize(None)))


def test_serial_errors_make_false_subgroups_only_if_they_are_ignored():
    data, formula = panel(4, size=46, length=30, slopes=(1,), rho=0.8), "y ~ v | x | 0"
    ignored = fit(data, formula, domain_effects=True, subgroups=None, correlation=None)
    assert ignored.n_subgroups > 1
    assert "correlation='ar1'" in " ".join(ignored.summary().notes)
    allowed = ignored.fit(correlation="ar1")
    assert allowed.n_subgroups == 1
    assert allowed.rho == pytest.approx(0.8, abs=0.05)
    assert "correlation='ar1'" not in " ".join(allowed.summary().notes)


def test_short_domains_are_not_taken_for_a_negative_correlation():
    notes = fit(panel(size=600, length=6), correlation=None, time=None).summary().notes
    assert "ar1" not in " ".join(notes)


def test_dask_gives_the_same_although_domains_are_scattered():
    options = {"formula": "y ~ lag(v) | x", "domain_effects": True}
    frame = dd.from_pandas(GAPS.reset_index(drop=True), npartitions=3)
    want, got = fit(GAPS.reset_index(drop=True), **options), fit(frame, **options)
    assert got.llf == pytest.approx(want.llf, abs=1e-6)
    np.testing.assert_allclose(got.predict(REGULAR), want.predict(REGULAR), atol=1e-4)
    np.testing.assert_allclose(got.resid.compute().sort_index(), want.resid, atol=1e-4)
    np.testing.assert_allclose(
        got.predict(frame).compute().sort_index().dropna(), want.fittedvalues, atol=1e-4
    )


def test_refusals():
    with pytest.raises(OptionError, match="time="):
        fit(GAPS, time=None)
    with pytest.raises(InputError, match="'year' is 2003 in more than one row of domain 1"):
        fit(pd.concat([REGULAR, REGULAR.iloc[[15]]]))
    with pytest.raises(InputError, match=r"pd\.to_datetime"):
        fit(GAPS.astype({"year": str}))
    with pytest.raises(InputError, match="holds dates, but the fit's held numbers"):
        fit(GAPS).predict(GAPS.assign(year=pd.Timestamp(0)))
