"""Time effects, common shocks and clustered errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from diffs_mixed import load
from diffs_mixed.exceptions import DiffsMixedError, DiffsMixedWarning, OptionError
from tests.levels.cases import PANEL, fit, pupils, states

UNBALANCED = states((-1, 1)).sample(frac=0.8, random_state=0).assign(w=lambda d: 1 + d.index % 3)


@pytest.mark.parametrize("weights", [None, "w"])
def test_time_effects_are_dummies(weights):
    results = fit("y ~ 1 | x | 0", UNBALANCED, subgroups="kind", weights=weights, **PANEL)
    peer = smf.wls(
        "y ~ C(domain) + C(year) + C(kind):x",
        UNBALANCED,
        weights=UNBALANCED["w"] if weights else 1.0,
    ).fit()
    assert results.params.to_numpy() == pytest.approx(peer.params[-2:].to_numpy())
    assert results.bse.to_numpy() == pytest.approx(peer.bse[-2:].to_numpy())
    assert results.fittedvalues.to_numpy() == pytest.approx(peer.fittedvalues, abs=1e-6)
    assert results.df_resid == peer.df_resid


@pytest.mark.parametrize("options", [{}, {"domain_effects": True}, {"correlation": "ar1"}])
def test_time_effects_are_dummies_beside_random_effects_too(options):
    options = options | {"time": "year", "subgroups": "kind"}
    absorbed = fit("y ~ 1 | x", UNBALANCED, time_effects=True, **options)
    dummies = fit("y ~ C(year) | x", UNBALANCED, **options)
    # ρ is estimated as if the time effects were known.
    tolerance = 0.02 if "correlation" in options else 2e-3
    assert absorbed.alpha.to_numpy() == pytest.approx(dummies.alpha.to_numpy(), abs=tolerance)
    assert absorbed.alpha_se.to_numpy() == pytest.approx(dummies.alpha_se.to_numpy(), rel=tolerance)
    assert absorbed.scale == pytest.approx(dummies.scale, rel=tolerance)


def test_many_times_beside_few_domains_equal_the_two_way_means():
    data = states(n_states=5, n_years=600)
    x, y = (data[c].to_numpy().reshape(5, -1) for c in "xy")
    x, y = (v - v.mean(axis=0) - v.mean(axis=1, keepdims=True) + v.mean() for v in (x, y))
    results = fit("y ~ 1 | x | 0", data, method="gls", **PANEL)
    assert results.params.item() == pytest.approx((x * y).sum() / (x * x).sum())


def test_next_year_is_an_update_and_until_then_the_last_stands_in(tmp_path):
    old, new = UNBALANCED.query("year < 2019"), UNBALANCED.query("year == 2019")
    results = fit("y ~ 1 | x", old, **PANEL)
    assert results.update(new).llf == pytest.approx(
        fit("y ~ 1 | x", UNBALANCED, **PANEL).llf, abs=1e-3
    )
    results.save(tmp_path / "fit")
    with pytest.warns(DiffsMixedWarning, match="no effect for 1 time"):
        ahead = load(tmp_path / "fit").predict(new)
    assert ahead.to_numpy() == pytest.approx(results.predict(new.assign(year=2018)).to_numpy())
    with pytest.raises(DiffsMixedError, match="already has"):
        results.update(old.tail(5))


def test_a_lag_is_mended_beside_time_effects():
    rng = np.random.default_rng(0)
    y = np.zeros((300, 30))
    level, trend = rng.standard_normal((300, 1)), rng.standard_normal(30)
    for t in range(1, 30):
        y[:, [t]] = 0.5 * y[:, [t - 1]] + level + trend[t] + rng.standard_normal((300, 1))
    data = pd.DataFrame(
        {"y": y[:, 20:].ravel(), "domain": np.arange(3000) // 10, "year": np.arange(3000) % 10}
    )
    results = fit("y ~ 1 | lag(y) | 0", data, n_subgroups=1, **PANEL)
    assert results.fit(domain_means=False).params.item() < 0.38
    assert results.params.item() == pytest.approx(0.5, abs=0.05)
    dummies = fit(
        "y ~ C(year) | lag(y) | 0", data, n_subgroups=1, **PANEL | {"time_effects": False}
    )
    assert results.params.item() == pytest.approx(dummies.params.iloc[-1], abs=0.003)
    assert results.bse.item() == pytest.approx(dummies.bse.iloc[-1], rel=0.05)
    assert results.jackknife().item() == pytest.approx(0.5, abs=0.05)
    early = fit("y ~ 1 | lag(y) | 0", data.query("year < 9"), n_subgroups=1, **PANEL)
    assert early.update(data.query("year >= 8")).params.item() == pytest.approx(
        results.params.item(), abs=1e-4
    )


@pytest.mark.parametrize("slopes", [(-1,), (-1, 0)])
def test_a_shock_is_found_and_removed(slopes):
    data = states(slopes, n_states=48, n_years=30, exposure=1.5)
    results = fit("y ~ 1 | x", data, **PANEL)
    assert results.choices.loc["common_shocks", "value"] is True
    assert np.sort(results.alpha["x"]) == pytest.approx(slopes, abs=0.1)
    assert results.fit(common_shocks=False).alpha["x"].max() > slopes[-1] + 0.3
    assert results.predict(data).to_numpy() == pytest.approx(results.fittedvalues.to_numpy())


def test_shocks_are_pesarans_pooled_estimator_where_no_component_stands_out():
    data = states()
    means = data.groupby("year")[["x", "y"]].transform("mean").add_prefix("mean_")
    peer = smf.ols("y ~ x + C(domain) * (mean_x + mean_y)", data.join(means)).fit()
    results = fit(
        "y ~ 1 | x | 0", data, method="gls", time="year", domain_effects=True, common_shocks=True
    )
    assert (results.params.item(), results.bse.item()) == pytest.approx(
        (peer.params["x"], peer.bse["x"])
    )


def test_panels_without_a_shock_keep_their_years():
    fits = (fit("y ~ 1 | x", states((-1, 1), seed=seed), **PANEL) for seed in range(5))
    assert all(
        not each.choices.loc["common_shocks", "value"] and each.n_subgroups == 2 for each in fits
    )


@pytest.mark.parametrize(
    ("formula", "data", "options", "words"),
    [
        ("y ~ 1 | x", states(), {"time_effects": True}, "needs each row's time"),
        ("y ~ year | x", states(), PANEL, "cannot tell year from the effects of times"),
        ("y ~ 1 | x", states(n_years=4), PANEL | {"common_shocks": True}, "only 4 times"),
        ("y ~ 1 | x", states(), {"time": "year", "common_shocks": True}, "needs domain_effects"),
        ("y ~ 1 | x", states(n_states=1), PANEL, "cannot tell|exactly"),
    ],
)
def test_what_the_times_cannot_tell_is_refused(formula, data, options, words):
    with pytest.raises(DiffsMixedError, match=words):
        fit(formula, data, **options)


@pytest.mark.parametrize("column", ["school", "rater"])
def test_few_clusters_get_the_jackknife(column):
    data, formula = pupils(), "y ~ x + private + year"
    whole = smf.ols(formula, data).fit().params
    moves = [
        smf.ols(formula, data[data[column] != g]).fit().params - whole
        for g in data[column].unique()
    ]
    expected = np.sqrt((len(moves) - 1) / len(moves) * np.square(pd.DataFrame(moves)).sum())
    results = fit("y ~ x + private | year | 0", data, method="gls", clusters=column)
    assert results.bse.to_numpy() == pytest.approx(expected[["x", "private", "Intercept", "year"]])
    assert (results.satterthwaite_df == len(moves) - 1).all()


def test_many_clusters_two_ways_are_those_of_statsmodels():
    rng = np.random.default_rng(0)
    a, b = rng.integers(300, size=(2, 6000))
    x, y = (rng.standard_normal(300)[a] + rng.standard_normal(300)[b] for _ in "xy")
    data = pd.DataFrame({"y": y, "x": x, "domain": a, "b": b})
    peer = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": np.c_[a, b]})
    results = fit("y ~ x | 1 | 0", data, method="gls", clusters=["domain", "b"])
    assert results.bse.to_numpy() == pytest.approx(peer.bse[["x", "Intercept"]], rel=1e-3)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {}),
        ("y", {"method": "mixture"}),
        ("I(y > 0)", {}),
        ("np.sign(y.round())", {"family": "ordinal"}),
    ],
)
def test_a_school_covariate_moves_as_much_as_it_does_without_each_school(
    response, options, tmp_path
):
    data, formula = pupils(n_schools=14, school_sd=1), f"{response} ~ x + private | 1"
    options = options | {"n_subgroups": 1, "domain_means": False}
    results = fit(formula, data, clusters="school", **options)
    refits = [fit(formula, data[data["school"] != s], **options).beta["private"] for s in range(14)]
    assert results.beta_se["private"] == pytest.approx(np.std(refits) * np.sqrt(13), rel=0.2)
    results.save(tmp_path / "fit")
    assert load(tmp_path / "fit").conf_int().equals(results.conf_int())
    with pytest.raises(OptionError, match="clusters="):
        results.bootstrap()
