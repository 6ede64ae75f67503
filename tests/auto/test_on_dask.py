"""What the plain call chooses in memory, it chooses and does on Dask."""

import pickle

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.dask_frame import DaskFrame
from tests.auto.cases import CLEAN, SERIAL, TRACKED, spoiled
from tests.longitudinal import panel


def fit(data, formula="y ~ v | x", **options):
    return mixed_transfer(formula, data, groups="domain", **options)


def scattered(data):
    """Each domain has rows in every partition."""
    return dd.from_pandas(data.sample(frac=1, random_state=0), 2, sort=False)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (CLEAN, {}),
        (CLEAN, {"robust": True, "weights": "weight", "domain_effects": True}),
        (SERIAL, {"time": "year"}),
    ],
)
def test_a_robust_fit_equals_that_in_memory(data, options):
    dirty, wild = spoiled(data)
    results, expected = fit(scattered(dirty), **options), fit(dirty, **options)
    assert results.outliers.equals(wild)
    assert results.choices["value"].equals(expected.choices["value"])
    assert_allclose(results.params, expected.params, rtol=1e-3)
    assert_allclose(results.bse, expected.bse, rtol=1e-3)


def test_a_screen_from_a_sample_agrees_closely(monkeypatch):
    monkeypatch.setattr("diffs_mixed.reduce.screening.SAMPLE_ROWS", 1500)
    dirty, wild = spoiled(panel(size=500))
    dirty["rare"] = dirty.index % 2000 == 50  # its rows are far off, and not wild
    dirty["y"] += 40 * dirty["rare"]
    results, expected = (fit(each, "y ~ v + rare | x") for each in (scattered(dirty), dirty))
    assert results.outliers.equals(wild)
    assert ((results.params - expected.params).abs() < 0.05 * expected.bse).all()


def passes(monkeypatch, data, **options):
    """For each, whether it shuffles."""
    seen, reduce = [], DaskFrame.reduce

    def counting(self, factors, *others):
        seen.append(self._needs_shuffle(factors))
        return reduce(self, factors, *others)

    with monkeypatch.context() as patch:
        patch.setattr(DaskFrame, "reduce", counting)
        fit(dd.from_pandas(data, 3), **options)
    return seen


def test_clean_data_pay_no_pass(monkeypatch):
    assert passes(monkeypatch, CLEAN, time="year") == [False, False]


def test_unequal_noise_costs_one_pass_and_hides_no_wild_row(monkeypatch):
    monkeypatch.setattr("diffs_mixed.fitting.auto.robust._GLANCE_ROWS", 1000)
    data, rng = panel(size=500), np.random.default_rng(1)
    data["y"] += (data["domain"] % 3) * rng.normal(size=len(data))
    assert passes(monkeypatch, data) == [False] * 3
    data.loc[777, "y"] += 80
    assert list(fit(dd.from_pandas(data, 3)).outliers) == [777]


@pytest.mark.parametrize("options", [{}, {"domain_effects": True}])
def test_a_wild_row_in_a_long_and_quiet_domain_is_seen(monkeypatch, options):
    monkeypatch.setattr("diffs_mixed.fitting.auto.robust._GLANCE_ROWS", 2000)
    data, rng = panel(size=30, length=600), np.random.default_rng(1)
    data["y"] += (data["domain"] % 3) * rng.normal(size=len(data))
    assert not any(passes(monkeypatch, data, **options))
    data.loc[7, "y"] += 30
    for each in data, scattered(data):
        assert list(fit(each, **options).outliers) == [7]


def test_codes_pass_only_if_they_are_set_aside():
    coded = CLEAN.assign(y=CLEAN["y"].mask(CLEAN.index % 97 == 0, -999))
    assert fit(scattered(coded)).outliers.equals(CLEAN.index[::97])
    with pytest.raises(InputError, match="could not set all"):
        fit(scattered(coded), robust=1e6)


def test_transfer_and_update_take_dask_frames():
    dirty = spoiled(SERIAL)[0]
    results = fit(dirty.query("year <= 2008"), time="year")
    new = dirty.query("year >= 2008")
    assert_allclose(
        results.transfer(scattered(new)).predict(new), results.transfer(new).predict(new)
    )
    updated, expected = results.update(scattered(new)), results.update(new)
    assert updated.outliers.equals(expected.outliers)
    assert_allclose(updated.params, expected.params, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The AR")
def test_rows_without_their_last_one_or_without_times_may_be_on_dask():
    results, new = fit(SERIAL.query("year <= 2008"), time="year"), SERIAL.query("year > 2008")
    untimed = new.drop(columns="year")
    got, want = results.transfer(scattered(untimed)), results.transfer(untimed)
    assert_allclose(got.predict().compute().sort_index(), want.predict())
    results.remove_data()
    assert_allclose(results.update(scattered(new)).params, results.update(new).params, rtol=1e-6)


def test_a_chosen_membership_term_may_vary_in_a_new_domain():
    results = fit(scattered(TRACKED), "y ~ w")
    assert results.choices.loc["membership", "value"] == "w"
    new = TRACKED[:60].assign(w=np.arange(60) % 2)
    assert_allclose(results.transfer(scattered(new)).membership, results.transfer(new).membership)


def test_a_robust_fit_pickles_and_resamples():
    dirty = spoiled(SERIAL)[0][["y", "v", "x", "domain", "year"]]
    results, expected = fit(dd.from_pandas(dirty, 2), time="year"), fit(dirty, time="year")
    back = pickle.loads(pickle.dumps(results))
    assert_allclose(back.fit(reml=False).params, expected.fit(reml=False).params, rtol=1e-3)
    assert_allclose(results.resid.compute(), expected.resid, atol=1e-3)


def test_serial_errors_are_found_in_partitions_of_one_time_each():
    data = SERIAL.query("year < 2006").sort_values("year", ignore_index=True)
    assert_allclose(fit(dd.from_pandas(data, 6), time="year").rho, fit(data, time="year").rho)
