import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import randhie

import diffs_mixed
from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import InputError, OptionError, OutlierWarning
from tests.dense import agreement, said

TRUTH = simulate(n_domains=150, n_subgroups=3, gap=9, n_rows=10)
CLEAN = TRUTH.data
WILD = np.random.default_rng(0).random(len(CLEAN)) < 0.03
DIRTY = CLEAN.assign(y=CLEAN["y"].mask(WILD, -999))


def fit(data, **options):
    return mixed_transfer(TRUTH.formula, data, groups="domain", **options)


def test_codes_are_set_aside_as_if_their_rows_were_absent():
    results, without = fit(DIRTY, robust=True), fit(CLEAN[~WILD])
    assert results.outliers.equals(CLEAN.index[WILD])
    assert agreement(results.subgroups, without.subgroups) > 0.97
    assert ((results.params - without.params).abs() < 0.3 * without.bse).all()
    assert_allclose(results.bse, without.bse, rtol=0.05)
    assert f"{WILD.sum()} wild rows" in said(results)


def test_without_it_the_subgroups_are_lost_and_the_warning_names_it():
    with pytest.raises(InputError, match=r"-999.*robust=True"):
        fit(DIRTY, robust=False)
    with pytest.warns(OutlierWarning, match="robust=True"):
        results = fit(DIRTY, na_values=[], robust=False)
    assert agreement(results.subgroups, TRUTH.subgroups) < 0.5
    assert results.outliers is None
    assert results.fit(robust=True).n_subgroups == 3


@pytest.mark.parametrize("code", [-999, 9_999_999])
def test_a_domain_of_nothing_but_codes_is_set_aside_whole(code):
    lost = CLEAN["domain"] == CLEAN["domain"].iloc[0]
    results = fit(CLEAN.assign(y=CLEAN["y"].mask(lost, code)), robust=True)
    assert results.outliers.equals(CLEAN.index[lost])
    assert results.n_subgroups == 3


def test_domains_that_never_change_do_not_shrink_the_typical_error():
    level = CLEAN.groupby("domain")["y"].transform("mean")
    noise = np.random.default_rng(2).standard_normal(len(CLEAN))
    varies = CLEAN["domain"].factorize()[0] % 12 == 0
    data = CLEAN.assign(y=(level + varies * noise).mask(WILD, -999))
    results = mixed_transfer("y ~ 1 | 1", data, groups="domain", robust=True)
    assert results.outliers.equals(CLEAN.index[WILD])
    without = mixed_transfer("y ~ 1 | 1", data[~WILD], groups="domain")
    assert without.scale < results.scale < 2 * without.scale


def test_a_response_that_is_mostly_exact_is_refused():
    data = randhie.load_pandas().data.assign(domain=lambda frame: frame.index // 5)
    with pytest.raises(OptionError, match="fitted exactly"):
        mixed_transfer("lpi ~ fmde + idp | physlm", data, groups="domain", robust=True)


def test_far_more_wild_rows_than_it_is_meant_for_get_a_warning():
    wild = np.random.default_rng(0).random(len(CLEAN)) < 0.12
    with pytest.warns(OutlierWarning, match=f"set aside {wild.mean():.0%} of the rows"):
        fit(CLEAN.assign(y=CLEAN["y"].mask(wild, -999)), robust=True)


def test_clean_data_get_the_default_fit():
    results = fit(CLEAN, robust=True)
    assert results.outliers.empty
    assert results.params.equals(fit(CLEAN).params)


def test_order_and_units_do_not_matter():
    other = DIRTY.sample(frac=1, random_state=0).eval("y = 1000 * y + 5").eval("z1 = z1 / 50 + 3")
    assert set(fit(other, robust=True).outliers) == set(CLEAN.index[WILD])


def test_a_row_of_little_weight_may_be_far_off():
    noise = 40 * np.random.default_rng(1).standard_normal(len(CLEAN))
    data = CLEAN.assign(y=CLEAN["y"] + WILD * noise, w=np.where(WILD, 1 / 1600, 1))
    assert fit(data, robust=True, weights="w").outliers.empty
    assert len(fit(data, robust=True).outliers) > WILD.sum() / 2


def test_transfer_sets_wild_rows_aside_after_loading_too(tmp_path):
    fit(CLEAN, robust=True).save(tmp_path / "fit")
    results = diffs_mixed.load(tmp_path / "fit")
    dirty, without = results.transfer(DIRTY), results.transfer(CLEAN[~WILD])
    assert (dirty.predict(CLEAN) - without.predict(CLEAN)).abs().max() < 0.2


@pytest.mark.parametrize("rows", [7, 333])
def test_the_size_of_the_blocks_changes_nothing(monkeypatch, rows):
    data = DIRTY.sample(frac=0.9, random_state=0)
    whole = fit(data, robust=True)
    monkeypatch.setattr("diffs_mixed.reduce.own_fits.chunk_rows", lambda width: rows)
    blocked = fit(data, robust=True)
    assert blocked.outliers.equals(whole.outliers)
    assert_allclose(blocked.params, whole.params, rtol=1e-7)
    assert_allclose(blocked.scale, whole.scale, rtol=1e-7)
