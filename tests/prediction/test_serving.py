"""Keeping a fit current, checking its transfer, and the habits of statsmodels."""

import pickle
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from diffs_mixed import load, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import InputError, OptionError, StorageError
from diffs_mixed.prediction import cross_validation as validation
from diffs_mixed.prediction import hedging
from diffs_mixed.rows.memory import MemoryRows
from tests.longitudinal import cohort, panel

DATA = cohort(size=90, gap=9)
LATER = (DATA["domain"] % 5 == 0) | (DATA["wave"] > 3)


def fit(data=DATA, formula="y ~ x | t", **options):
    return mixed_transfer(formula, data, groups="domain", **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "weight", "resid_var": "domain", "cov_type": "cluster"},
        {"method": "mixture", "membership": "w", "n_subgroups": 2},
        {"domain_effects": True, "n_subgroups": 2},
        {"subgroups": "kind", "formula": "y ~ x | t | x"},
    ],
)
def test_an_update_equals_the_fit_to_all_rows(options):
    whole, old = fit(**options), fit(DATA[~LATER], **options)
    before = old.nobs
    halves = DATA[LATER][::2], dd.from_pandas(DATA[LATER][1::2], npartitions=2)
    updated = old.update(halves[0]).update(halves[1], subgroups=options.get("subgroups"))
    assert (updated.nobs, old.nobs) == (whole.nobs, before)
    assert updated.llf == pytest.approx(whole.llf, abs=1e-5)
    pd.testing.assert_series_equal(updated.subgroups, whole.subgroups)
    pd.testing.assert_frame_equal(updated.conf_int(), whole.conf_int(), atol=1e-4)
    used = DATA.loc[whole.fittedvalues.index]
    np.testing.assert_allclose(updated.predict(used), whole.fittedvalues, atol=1e-4)


def test_a_wide_design_is_updated_without_products_by_domain(monkeypatch, tmp_path):
    monkeypatch.setattr("diffs_mixed.fitting.reductions.by_domain_is_cheap", lambda _: False)
    fit(DATA[~LATER]).save(tmp_path / "fit")
    updated = load(tmp_path / "fit").update(DATA[LATER])
    assert updated.llf == pytest.approx(fit().llf, abs=1e-6)
    with pytest.raises(StorageError, match="an update does not keep"):
        _ = updated.resid


@pytest.mark.parametrize(
    ("options", "change", "error", "words"),
    [
        ({"formula": "y ~ C(wave) | 1"}, {}, InputError, "has not seen"),
        ({"membership": "w"}, {"w": 0.0}, InputError, "'w' must have one value"),
        ({"subgroups": "kind"}, {"kind": 0}, InputError, "another subgroup"),
        ({"subgroups": {k: k % 2 for k in range(90) if k % 5}}, {}, InputError, "has none"),
    ],
)
def test_what_an_update_cannot_do_is_refused(options, change, error, words):
    old = fit(DATA[~LATER], **options)
    with pytest.raises(error, match=words):
        old.update(DATA[LATER].assign(**change))


@pytest.mark.parametrize("options", [{}, {"method": "mixture", "n_subgroups": 3}])
def test_subgroups_keep_their_numbers(options, tmp_path):
    data = panel(size=60, slopes=(1, 4, 7)).query("domain < 40 or kind == 2")
    fit = partial(mixed_transfer, "y ~ v | x", groups="domain", domain_effects=True, **options)
    first, whole = fit(data.query("domain < 40")), fit(data)
    assert (whole.subgroups[:40] != first.subgroups).any()
    (updated := first.update(data.query("domain >= 40"))).save(tmp_path / "fit")
    for each in updated, load(tmp_path / "fit"), load(tmp_path / "fit").fit(seed=1):
        assert (each.subgroups[:40] == first.subgroups).all()
    for name in "alpha", "alpha_se":
        got, want = (getattr(each, name).loc[each.subgroups] for each in (updated, whole))
        np.testing.assert_allclose(got, want, rtol=1e-3)
    got, want = (each.get_prediction(data, "population").se_mean for each in (updated, whole))
    np.testing.assert_allclose(got, want, rtol=1e-3)


def test_a_number_is_not_passed_on_when_its_subgroup_goes():
    first = mixed_transfer("y ~ v | x", panel(slopes=(1, 7, 7.01)), groups="domain", n_subgroups=3)
    updated = first.update(panel(1, slopes=(1, 7, 7.01))).fit(n_subgroups=2)
    table = pd.crosstab(first.subgroups, updated.subgroups)
    assert all(table[number].idxmax() == number for number in updated.alpha.index)


@pytest.mark.parametrize("formula", ["y ~ v | x", "y ~ lag(v) | x"])
def test_rows_that_the_fit_has_are_refused(formula, tmp_path):
    data = panel()
    fit = partial(mixed_transfer, formula, groups="domain", time="year", subgroups="kind")
    fit(data.query("year < 2004")).save(tmp_path / "fit")
    back = "lag" in formula
    second = data.query(f"{2004 - back} <= year < 2008")
    load(tmp_path / "fit").update(second).save(tmp_path / "fit")
    for again in data, second, data.query("domain == 3 and year > 2005"):
        with pytest.raises(InputError, match="could count twice"):
            load(tmp_path / "fit").update(again)
    with pytest.raises(InputError, match="'year'"):
        load(tmp_path / "fit").update(data.drop(columns="year"))
    updated = load(tmp_path / "fit").update(data.query(f"year >= {2008 - back}"))
    assert updated.llf == pytest.approx(fit(data).llf)


def test_cross_validation_equals_fitting_each_fold_by_hand(monkeypatch):
    results, seen, score = fit(weights="weight"), [], validation._score
    monkeypatch.setattr(validation, "_score", lambda *args: seen.append(args[2:]) or score(*args))
    table, errors = results.cross_validate(n_rows=2, n_folds=3), []
    for shown, scored in ((DATA.loc[r.encoded().index] for r in pair) for pair in seen[::3]):
        assert shown.groupby("domain").size().max() == 2
        train = DATA[~DATA["domain"].isin(shown["domain"])]
        ours = fit(train, weights="weight")
        predicted = [f.transfer(shown).predict(scored) for f in (ours, ours.fit(method="gls"))]
        predicted.append(smf.wls("y ~ x + t", train, weights=train["weight"]).fit().predict(scored))
        errors.append(pd.concat(predicted, axis=1).sub(scored["y"], axis=0))
    errors = pd.concat(errors)
    want = np.sqrt(np.average(errors**2, axis=0, weights=DATA["weight"][errors.index]))
    np.testing.assert_allclose(table["rmse"], want, rtol=1e-4)
    assert table.loc["fit", "difference_se"] == 0 < table.loc["gls", "difference_se"]


def test_cross_validation_reduces_only_the_shown_rows(monkeypatch):
    results, sizes, summarise = fit(), [], MemoryRows.summarise
    monkeypatch.setattr(
        MemoryRows,
        "summarise",
        lambda rows, *a, **k: sizes.append(rows.nobs) or summarise(rows, *a, **k),
    )
    results.cross_validate(n_rows=1)
    assert max(sizes) == 18


@pytest.mark.slow
def test_the_standard_error_of_the_rmse_is_its_spread_over_data_sets():
    tables = [fit(cohort(seed, size=80), method="gls").cross_validate(2, 2) for seed in range(25)]
    rows = pd.DataFrame([table.loc["gls"] for table in tables])
    assert rows["rmse_se"].mean() == pytest.approx(rows["rmse"].std(), rel=0.4)


@pytest.mark.parametrize(
    "options", [{"time": "year", "correlation": "ar1", "domain_effects": True}, {"robust": True}]
)
def test_cross_validation_reads_the_rows_again_where_it_must(options):
    table = fit(panel(), "y ~ v | x", **options).cross_validate(n_folds=2)
    assert table.loc["fit", "rmse"] < table.loc["ols", "rmse"]
    assert fit().cross_validate(n_rows=0).loc["fit", "coverage"] > 0.9


def test_slices_of_one_cloud_are_hedged_by_the_whole_cloud(monkeypatch):
    errors = np.zeros(3)
    for seed in range(3):
        data = simulate(n_domains=900, n_subgroups=1, n_rows=6, seed=seed).data
        sliced, new = fit(data[:600], "y ~ x1 + x2 | z1", n_subgroups=4), data[600:]
        shown, scored = new.groupby("domain").head(2), new.groupby("domain").tail(4)
        for j, weight in enumerate([0.0, 0.5, 1.0]):
            monkeypatch.setattr(hedging, "_WEIGHT", weight)
            placed = sliced.transfer(shown)
            errors[j] += ((placed.predict(scored) - scored["y"]) ** 2).sum()
        # All the weight on the whole cloud is nearly the plain mixed model.
        got, plain = (
            f.get_prediction(scored) for f in (placed, sliced.fit(n_subgroups=1).transfer(shown))
        )
        np.testing.assert_allclose(got.se_obs, plain.se_obs, rtol=0.12)
    assert errors[1] < errors[0]


def test_separated_subgroups_are_not_hedged():
    assert fit().transfer(DATA)._predictor.hedged is None


def test_the_likelihood_ratio_equals_that_of_mixedlm():
    options = {"method": "gls", "reml": False}
    full, small = fit(formula="y ~ x + w | t", **options), fit(**options)
    theirs = [
        smf.mixedlm(f, DATA, "~t", groups="domain").fit(reml=False).llf
        for f in ("y ~ x + w + t", "y ~ x + t")
    ]
    statistic, pvalue, df = full.compare_lr_test(small)
    assert statistic == pytest.approx(2 * (theirs[0] - theirs[1]), abs=1e-3)
    assert (df, pvalue) == (1, pytest.approx(full.pvalues["w"], abs=0.02))
    assert fit(subgroups="kind", reml=False).compare_lr_test(small)[2] == 2
    assert fit(method="gls").compare_lr_test(fit(formula="y ~ x | t | 1", method="gls"))[2] == 2


@pytest.mark.parametrize(
    ("full", "small", "words"),
    [
        ({"formula": "y ~ x + w | t", "reml": True}, {"reml": True}, "reml=False"),
        ({}, {"data": DATA[1:]}, "rows"),
        ({"formula": "y ~ x + w | t"}, {"data": DATA.assign(y=DATA["y"] + 1)}, "rows"),
        ({"n_subgroups": 2}, {}, "compare_counts"),
        ({"n_subgroups": 2}, {"n_subgroups": 2, "formula": "y ~ x + kind | t"}, "partitions"),
        ({"formula": "y ~ w + kind | t"}, {}, "special case"),
    ],
)
def test_fits_that_are_not_nested_are_refused(full, small, words):
    first, second = (fit(**{"n_subgroups": 1, "reml": False} | each) for each in (full, small))
    with pytest.raises(OptionError, match=words):
        first.compare_lr_test(second)


def test_after_remove_data_a_pickle_holds_no_rows():
    results = fit(subgroups=DATA["kind"])
    want, text, row = results.fittedvalues, str(results.summary()), DATA["y"].iloc[7].tobytes()
    assert row in pickle.dumps(results)
    results.remove_data()
    assert row not in pickle.dumps(results)
    back = pickle.loads(pickle.dumps(results))
    pd.testing.assert_series_equal(back.predict(exog=DATA), want)
    assert str(back.summary()) == text
    assert back.fit(reml=False).n_subgroups == 2
    assert str(back.summary(title="A <b>")).startswith("A <b>")


def test_a_list_of_records_serves_as_a_frame():
    results, new = fit(), DATA[DATA["domain"] == 0].assign(domain=2**60 + 1)
    records = new.to_dict("records")
    ours, theirs = (results.transfer(rows).predict(rows) for rows in (records, new))
    pd.testing.assert_series_equal(ours, theirs)
    # A key that is left out is a missing value, which must not round the other records' labels.
    rows = [{"x": 1, "t": 1, "domain": 2**60 + 1}, {"x": 1, "t": 1}, {"t": 1, "domain": 2**60 + 1}]
    placed = results.transfer(records)
    assert placed.predict(rows)[0] == placed.predict(rows[:1])[0]
    assert placed.predict(rows).isna().tolist() == [False, True, True]
