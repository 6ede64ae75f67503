"""Domain means, against the same fits with columns made by hand and against simulations."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import (
    IdentificationError,
    InputTypeError,
    OptionError,
    UnseenDomainWarning,
)


def shops(seed=0, n_domains=120, length=6, tie=2.0, gap=0.0, tracks=0.0, rho=0.0):
    """The effect of z is 1. `tie` ties the level to z's mean, and `tracks` the subgroup."""
    rng, size = np.random.default_rng(seed), n_domains * length
    domain, k = np.divmod(np.arange(size), length)
    kind, (mean, own) = rng.integers(0, 2, n_domains), rng.standard_normal((2, n_domains))
    z = (mean + tracks * kind)[domain] + 0.4 * rng.standard_normal(size)
    x, errors = rng.standard_normal(size), rng.standard_normal((n_domains, length))
    for j in range(1, length):
        errors[:, j] = rho * errors[:, j - 1] + np.sqrt(1 - rho**2) * errors[:, j]
    y = (tie * mean + 0.7 * own + gap * kind)[domain] + z + x + errors.ravel()
    columns = {"y": y, "x": x, "z": z, "k": k, "w": rng.uniform(0.5, 2, size)}
    return pd.DataFrame(columns | {"domain": domain, "kind": kind[domain]})


def fit(data, formula="y ~ x + z", **options):
    return mixed_transfer(formula, data, groups="domain", **options)


def with_mean(data, weights=1.0):
    weights = pd.Series(weights, data.index)
    means = (data["z"] * weights).groupby(data["domain"]).sum() / weights.groupby(
        data["domain"]
    ).sum()
    return data.assign(m=data["domain"].map(means - means.mean()))


def chosen(results):
    return results.choices["value"].get("domain_means", False)


DATA = shops(gap=9).sample(frac=0.9, random_state=0).sort_index()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z{}", {"subgroups": "kind"}),
        ("y ~ x{} | z", {"subgroups": "kind", "cov_type": "cluster"}),
        ("y ~ z{} | 0 + x | 1", {"method": "gls", "weights": "w", "reml": False}),
        ("y ~ x + z{}", {"subgroups": "kind", "time": "k", "correlation": "ar1"}),
        ("y ~ x + z{}", {"subgroups": "kind", "resid_var": "domain"}),
        ("y ~ x + z{}", {"method": "mixture", "n_subgroups": 2}),
        ("y ~ x + z{}", {"method": "kmeans", "n_subgroups": 2}),
        ("y ~ x + z{}", {}),
    ],
)
def test_it_is_the_fit_with_a_column_made_by_hand(formula, options):
    data = with_mean(DATA, DATA["w"] if "weights" in options else 1.0)
    got = fit(data, formula.format(""), domain_means=["z"], **options)
    want = fit(data, formula.format(" + m"), domain_means=False, **options)
    assert got.beta.index[-1] == "domain_mean(z)"
    for name in "params", "bse", "satterthwaite_df", "llf", "fittedvalues", "resid":
        np.testing.assert_allclose(getattr(got, name), getattr(want, name), 1e-3, 1e-3)
    future = data.assign(k=data["k"] + 3)
    for level in "domain", "subgroup":
        frames = (each.get_prediction(future, level).summary_frame() for each in (got, want))
        pd.testing.assert_frame_equal(*frames, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x | z"])
def test_a_level_that_goes_with_a_term_no_longer_moves_its_effect(formula):
    results = fit(shops(), formula)
    name = next(name for name in results.params.index if name.endswith("z"))
    assert chosen(results) == ["z"]
    assert abs(results.params[name] - 1) < 2.5 * results.bse[name]
    assert results.fit(domain_means=False).params[name] > 1.8
    again = fit(shops(), formula, **results.choices["value"])
    pd.testing.assert_series_equal(again.params, results.params)
    assert "domain_mean(z)" in str(results.summary())


def test_the_choice_has_no_units_or_origin():
    data = shops()
    assert chosen(fit(data.assign(z=data["z"] + 1e8, y=data["y"] + 1e8))) == ["z"]
    assert chosen(fit(data.assign(z=data["z"] * 1e-90, y=data["y"] * 1e30))) == ["z"]


def test_clean_data_and_textbook_estimators_get_none():
    assert not any(chosen(fit(shops(seed, tie=0, gap=6))) for seed in range(10))
    for options in {"method": "gls"}, {"subgroups": "kind"}:
        assert [*fit(DATA, **options).beta.index] == ["x", "z"]


@pytest.mark.parametrize("seed", range(3))
def test_a_mean_that_tracks_the_subgroups_does_not_hide_them(seed):
    data = shops(seed, 300, tie=0, gap=6, tracks=3.3)
    for results in fit(data), fit(data, domain_means=["z"]):
        assert results.n_subgroups == 2
        assert abs(results.beta["z"] - 1) < 0.2
        assert abs(np.corrcoef(results.subgroups, data["kind"][::6])[0, 1]) > 0.95


@pytest.mark.parametrize(
    ("name", "options", "shuffled"),
    [("age65", {}, True), ("s", {}, False), ("s", {"time": "k"}, True)],
)
def test_a_time_never_gets_its_mean(name, options, shuffled):
    """Those with a low level drop out early, and so have a low mean time."""
    data = shops(n_domains=400, tie=0)
    start = np.random.default_rng(1).normal(0, 2, 400)[data["domain"]]
    data = data.assign(**{name: start + 0.3 * data["k"]}, y=data["y"] + start)
    data = data.sample(frac=1, random_state=0) if shuffled else data
    formula = f"y ~ x + z + {name} + I({name} ** 2)"
    assert fit(data, formula, domain_means=[name], **options).tvalues[f"domain_mean({name})"] > 5
    assert not chosen(fit(data, formula, **options))


def test_a_lag_made_by_hand_never_gets_its_mean():
    data = shops(tie=0, gap=2)
    assert not chosen(fit(data.assign(b=data.groupby("domain")["y"].shift()), "y ~ x + b"))


def test_without_a_domain_the_mean_is_zero_and_the_interval_allows_for_it():
    results, new = fit(shops(n_domains=400)), shops(1, 400)
    want = results.alpha.iloc[0, 0] + new[["x", "z"]] @ results.beta[["x", "z"]]
    np.testing.assert_allclose(results.predict(new, "population"), want)
    with pytest.warns(UnseenDomainWarning):
        low, high = results.get_prediction(new.assign(domain=-1)).conf_int(obs=True).T
    assert 0.92 < new["y"].between(low, high).mean() < 0.98


@pytest.mark.parametrize("n_rows", [1, 3])
def test_transfer_predicts_no_worse_and_its_intervals_cover(n_rows):
    results, new = fit(shops(0, 300, gap=9)), shops(1, 1000, gap=9)
    shown, rest = new[new["k"] < n_rows], new[new["k"] >= n_rows]
    got, plain = (
        r.transfer(shown).get_prediction(rest) for r in (results, results.fit(domain_means=False))
    )
    assert np.std(rest["y"] - got.predicted_mean) < np.std(rest["y"] - plain.predicted_mean)
    assert 0.93 < rest["y"].between(*got.conf_int(obs=True).T).mean() < 0.97


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"time": "k", "correlation": "ar1"}])
def test_it_serves_without_its_rows(tmp_path, options):
    results, new = fit(DATA, **options), shops(1, 20, 3, gap=9)
    assert chosen(results) == ["z"]
    want = results.params, results.bse, results.predict(DATA), results.transfer(new).predict(new)
    results.save(tmp_path / "fit")
    results.remove_data()
    for each in load(tmp_path / "fit"), pickle.loads(pickle.dumps(results)):
        got = each.params, each.bse, each.predict(DATA), each.transfer(new).predict(new)
        for pair in zip(got, want, strict=True):
            pd.testing.assert_series_equal(*pair)


def test_dask_updates_and_refits_give_the_same(tmp_path):
    results = fit(DATA)
    results.save(tmp_path / "fit")
    lazy, loaded = (
        fit(dd.from_pandas(DATA.sample(frac=1, random_state=0), 3)),
        load(tmp_path / "fit"),
    )
    is_old = (DATA["k"] < 4) & (DATA["domain"] < 100)
    updated = fit(DATA[is_old]).update(DATA[~is_old])
    for each in lazy, updated, loaded.fit(seed=1):
        np.testing.assert_allclose(each.beta, results.beta, 1e-4)
    assert len(loaded.fit(method="gls").beta) == 2
    np.testing.assert_allclose(lazy.resid.compute().sort_index(), results.resid, atol=1e-4)
    np.testing.assert_allclose(
        loaded.fit(domain_means=False).beta, results.fit(domain_means=False).beta, 1e-4
    )


def test_resampling_and_comparisons_keep_the_mean():
    results = fit(DATA, time="k")
    np.testing.assert_allclose(results.bootstrap(60).bse, results.bse, 0.35)
    assert (abs(results.jackknife() - results.params) < 3 * results.bse).all()
    assert results.compare_counts([1, 2])["n_params"].tolist() == [6, 8]
    assert results.homogeneity_test(4).pvalue == 0.2
    table = results.cross_validate(2, 3)
    assert table["rmse"].idxmin() == "fit"
    full = results.fit(reml=False, subgroups="kind", domain_means=["z"])
    assert full.compare_lr_test(full.fit(domain_means=False))[1:] == (pytest.approx(0), 1)


def test_the_plots_and_the_regressor_work():
    pytest.importorskip("matplotlib")
    pytest.importorskip("sklearn")
    from diffs_mixed.sklearn import MixedTransferRegressor

    regressor = MixedTransferRegressor("x + z", groups="domain").fit(DATA, DATA["y"])
    results = regressor.results_
    np.testing.assert_allclose(regressor.predict(DATA), fit(DATA).fittedvalues)
    assert results.plot_trajectories("z").axes and results.plot_subgroups().axes
    assert len(regressor.set_params(domain_means=False).fit(DATA, DATA["y"]).results_.beta) == 2


@pytest.mark.parametrize(
    ("formula", "options", "error", "text"),
    [
        ("y ~ z", {"domain_means": True}, InputTypeError, "list of the formula's terms"),
        ("y ~ z", {"domain_means": ["zz"]}, OptionError, "Did you mean 'z'"),
        (
            "y ~ z",
            {"domain_means": ["z"], "method": "diffs-paper"},
            OptionError,
            "each domain alone",
        ),
        ("y ~ z + kind", {"domain_means": ["kind"]}, IdentificationError, "adds nothing"),
        ("y ~ z + k", {"domain_means": ["k"]}, IdentificationError, "adds nothing"),
        ("y ~ center(k)", {"domain_means": "center(k)"}, IdentificationError, "adds nothing"),
        ("y ~ z | x", {"domain_means": ["z"], "domain_effects": True}, OptionError, "intercept"),
    ],
)
def test_bad_requests_are_refused(formula, options, error, text):
    with pytest.raises(error, match=text):
        fit(shops(), formula, **options)


def test_a_loaded_fit_with_serial_errors_keeps_its_means(tmp_path):
    options = {"time": "k", "correlation": "ar1", "domain_means": ["z"], "n_subgroups": 1}
    results = mixed_transfer("y ~ x + z", shops(rho=0.8), groups="domain", **options)
    results.save(tmp_path / "fit")
    again = load(tmp_path / "fit").fit(seed=0)
    pd.testing.assert_series_equal(again.params, results.params, rtol=1e-5)
