"""A subgroup that never reaches one level of a term."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import IdentificationError, IdentificationWarning

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.IdentificationWarning")

rng = np.random.default_rng(0)
ALL = pd.DataFrame({"g": np.arange(250) // 5, "wave": np.arange(250) % 5})
ALL = ALL.assign(kind=1 + (ALL["g"] >= 30), x=rng.normal(size=250))
ALL["y"] = 12 * ALL["kind"] + ALL["wave"] + ALL["x"] + rng.normal(size=50)[ALL["g"]]
ALL["y"] += rng.normal(size=250) * ALL["kind"] / 2
UNSEEN = (ALL["kind"] == 2) & (ALL["wave"] == 4)
DATA, LOST = ALL[~UNSEEN], "subgroup[2]:C(wave)[T.4]"


def fit(data=DATA, **options):
    return mixed_transfer("y ~ x | C(wave) | 1", data, groups="g", **options)


@pytest.mark.parametrize(
    "options", [{}, {"n_subgroups": 2}, {"method": "kmeans"}, {"cov_type": "cluster"}]
)
def test_the_subgroup_is_kept_with_that_coefficient_missing(options):
    with pytest.warns(IdentificationWarning, match=r"subgroup\[2\]:C\(wave\)\[T.4\]"):
        results = fit(**options)
    assert (results.subgroups == DATA.groupby("g")["kind"].first()).all()
    for values in results.params, results.bse, results.pvalues, results.conf_int()[0]:
        assert values.index[values.isna()].tolist() == [LOST]
    assert results.n_separated == 2
    assert LOST in str(results.summary())


def test_one_late_domain_that_reaches_the_level_determines_it(monkeypatch):
    blocks = [slice(0, 40), slice(40, 50)]
    monkeypatch.setattr("diffs_mixed.engine.reduced.Reduced.blocks", lambda data: blocks)
    assert fit(ALL[~UNSEEN | (ALL["g"] == 49)], subgroups="kind").params.notna().all()
    assert np.isnan(fit(subgroups="kind").params[LOST])


def test_the_rest_is_the_fit_without_that_column():
    results = fit(subgroups="kind")
    cells = pd.get_dummies(DATA["wave"], dtype=float).to_numpy(copy=True)
    cells[:, 0] = 1
    design = np.c_[DATA["x"], *(cells * (DATA[["kind"]] == k).to_numpy() for k in (1, 2))][:, :-1]
    peer = sm.MixedLM(DATA["y"], design, DATA["g"]).fit(method="bfgs", gtol=1e-9)
    np.testing.assert_allclose(results.params.dropna(), peer.fe_params, atol=1e-5)
    np.testing.assert_allclose(results.bse.dropna(), peer.bse_fe, rtol=2e-3)
    assert results.llf == pytest.approx(peer.llf, abs=1e-6)
    assert results.df_resid == len(DATA) - 10


def test_own_variances_make_it_two_separate_fits():
    options = {"groups": "g", "re_var": "subgroup", "resid_var": "subgroup", "subgroups": "kind"}
    both = mixed_transfer("y ~ 1 | C(wave) | 1", DATA, **options)
    each = [mixed_transfer("y ~ 1 | C(wave) | 1", d, **options) for _, d in DATA.groupby("kind")]
    assert both.llf == pytest.approx(sum(alone.llf for alone in each))
    expected = np.concatenate([alone.satterthwaite_df for alone in each])
    np.testing.assert_allclose(both.satterthwaite_df.dropna(), expected, rtol=1e-3)


def test_only_predictions_that_need_it_are_missing(tmp_path):
    results = fit()
    results.save(tmp_path / "fit")
    placed = results.transfer(DATA.assign(g=DATA["g"] + 100))
    for model, rows in (
        (results, ALL),
        (load(tmp_path / "fit"), ALL),
        (placed, ALL.eval("g = g + 100")),
    ):
        assert model.predict(rows).isna().equals(UNSEEN)
        assert model.get_prediction(rows).summary_frame().isna().eq(UNSEEN, axis=0).all(axis=None)
    assert results.fittedvalues.notna().all()
    assert results.predict(level="population").isna().equals(DATA["wave"] == 4)


def test_hypotheses_and_the_bootstrap_leave_it_out():
    results = fit()
    assert np.isfinite(results.t_test("x = 1").pvalue)
    assert np.isfinite(results.cov_params(np.eye(11)[:2])).all()
    with pytest.raises(IdentificationError, match="do not determine"):
        results.wald_test(f"{LOST} = 0")
    table = results.bootstrap(19).summary_frame()
    assert table.index[table.isna().any(axis=1)].tolist() == [LOST]
