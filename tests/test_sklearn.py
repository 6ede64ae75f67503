import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import FormulaError, InputError
from diffs_mixed.sklearn import MixedTransferRegressor
from tests.longitudinal import cohort, panel

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")

DATA = cohort(gap=9)
X = DATA.drop(columns="y")
# docs/production.md lists these.
EXACT = "its response has no noise, so the likelihood has no maximum"
CANNOT_APPLY = {
    "check_sample_weights_shape": EXACT,
    "check_sample_weights_not_overwritten": EXACT,
    "check_regressors_no_decision_function": EXACT,
    "check_sample_weight_equivalence_on_dense_data": "weights are precisions, not repeated rows",
    "check_regressors_train": "a formula names its columns, and cannot find the informative one",
    "check_fit2d_1sample": "one row is refused, but in other words",
}


@parametrize_with_checks([MixedTransferRegressor("x0 | 1 | 0", groups="x0", n_subgroups=1)])
def test_the_checks_of_scikit_learn(estimator, check):
    if reason := CANNOT_APPLY.get(check.func.__name__):
        pytest.skip(reason)
    check(estimator)


def test_it_is_the_fit_and_matches_rows_by_position():
    model = MixedTransferRegressor(
        "half(x) | t", groups="domain", namespace={"half": lambda x: x / 2}
    )
    model = clone(model).fit(X.assign(y=0)[::-1], DATA["y"][::-1].to_numpy(), DATA["weight"][::-1])
    want = mixed_transfer("y ~ x | t", DATA, groups="domain", weights="weight").fittedvalues
    np.testing.assert_allclose(model.predict(X), want, atol=1e-5)
    np.testing.assert_allclose(model.predict(pl.from_pandas(X)), want, atol=1e-5)


def test_a_grid_search_over_a_pipeline_survives_joblib(tmp_path):
    pipeline = make_pipeline(
        FunctionTransformer(), MixedTransferRegressor("1 | t", groups="domain")
    )
    grid = {"mixedtransferregressor__formula": ["1 | t", "x | t"]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3, shuffle=True, random_state=0)).fit(
        X, DATA["y"]
    )
    assert search.best_estimator_[-1].formula == "x | t"
    joblib.dump(search, tmp_path / "search")
    np.testing.assert_array_equal(joblib.load(tmp_path / "search").predict(X), search.predict(X))


def test_a_tilde_inside_a_term_is_no_response():
    model = MixedTransferRegressor("I(~(t > 1))", groups="domain").fit(X, DATA["y"])
    assert len(model.results_.beta) == 1


def test_long_ids_keep_their_digits():
    frame = X[["domain", "x"]].assign(domain=X["domain"] + 2**60).set_axis([0, 1], axis=1)
    model = MixedTransferRegressor("x1", groups="x0")
    assert len(model.fit(frame, DATA["y"]).results_.subgroups) == X["domain"].nunique()
    with pytest.raises(InputError, match="lost their last digits"):
        model.fit(frame.to_numpy(), DATA["y"])


def test_lags_reach_back_into_the_fitted_rows():
    data = panel()
    rows, past = data.drop(columns="y"), data["year"] < 2008
    for formula in "lag(y) | x", "lag(v, 2) | x":
        model = MixedTransferRegressor(formula, groups="domain", time="year")
        want = model.fit(rows[past], data["y"][past]).results_.predict(data)[~past]
        y = data["y"][~past]
        assert model.score(rows[~past], y) == pytest.approx(r2_score(y, want))
    np.testing.assert_allclose(model.predict(rows[~past]), want)
    assert np.isfinite(model.score(rows, data["y"]))


def test_codes_in_the_scored_response():
    coded, blank = (DATA["y"].mask(DATA.index % 17 == 0, value) for value in (-99, np.nan))
    model = MixedTransferRegressor("x | t", groups="domain", na_values=[-99]).fit(X, coded)
    assert model.score(X, coded) == model.score(X, blank)
    with pytest.raises(InputError, match="-99"):
        model.set_params(na_values=None).fit(X, DATA["y"]).score(X, coded)


def test_a_response_in_the_formula_is_refused():
    with pytest.raises(FormulaError, match="without a response"):
        MixedTransferRegressor("y ~ x | t", groups="domain").fit(X, DATA["y"])
