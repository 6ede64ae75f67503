import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import FormulaError, InputError, OptionError
from diffs_mixed.sklearn import MixedTransferClassifier, MixedTransferRegressor
from tests.longitudinal import cohort, panel

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")

DATA = cohort(gap=9)
X = DATA.drop(columns="y")
EXACT = "its response has no noise, so the likelihood has no maximum"
CANNOT_APPLY = {
    "check_sample_weights_shape": EXACT,
    "check_sample_weights_not_overwritten": EXACT,
    "check_regressors_no_decision_function": EXACT,
    "check_sample_weight_equivalence_on_dense_data": "weights are precisions, not repeated rows",
    "check_regressors_train": "a formula names its columns, and cannot find the informative one",
    "check_classifiers_classes": "three labels of plain text have no order, and are refused",
    "check_fit2d_1sample": "one row is refused, but in other words",
}


@parametrize_with_checks(
    [
        kind("x0 | 1 | 0", groups="x0", n_subgroups=1)
        for kind in (MixedTransferRegressor, MixedTransferClassifier)
    ]
)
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


HIGH = (DATA["y"] > DATA["y"].median()).to_numpy()
GRADES = pd.qcut(DATA["y"], 3, ["low", "mid", "high"])
PLAIN = {"formula": "x | t | 1", "groups": "domain", "n_subgroups": 1}


def direct(y, data=X, **options):
    return mixed_transfer(
        "y ~ x | t | 1", data.assign(y=y), groups="domain", method="gls", **options
    )


@pytest.fixture(scope="module")
def chances():
    """Without random effects, which would only slow the reading of labels."""
    return mixed_transfer(
        "y ~ x | t | 0", X.assign(y=HIGH), groups="domain", method="gls"
    ).fittedvalues


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1],
        [False, True],
        [-1.0, 2.0],
        ["no", "yes"],
        ["0", "1"],
        np.array(["2020", "2021"], "M8[ns]"),
        pd.Categorical([3, 7]),
        pd.Categorical([3, 7], [7, 3], ordered=True),
        pd.Categorical(["a", "b"], ["b", "a"]),
        pd.array([1, 2], "Int64"),
        pd.array(["no", "yes"], "string"),
    ],
    ids=str,
)
def test_two_classes_of_any_type(labels, chances):
    y = pd.Series(labels).iloc[1 * HIGH]
    model = MixedTransferClassifier(**PLAIN | {"formula": "x | t | 0"}).fit(X, y)
    assert model.classes_.tolist() == np.asarray(labels).tolist()
    np.testing.assert_allclose(model.predict_proba(X), np.c_[1 - chances, chances], atol=1e-5)
    np.testing.assert_array_equal(model.predict(X), model.classes_[1 * (chances > 0.5)])
    assert model.score(X, y) == np.mean((chances > 0.5) == HIGH)


def test_ordered_classes_keep_their_order_in_the_model_and_are_sorted_for_the_metrics():
    model = MixedTransferClassifier(**PLAIN, link="probit").fit(X, GRADES)
    want = direct(GRADES.cat.codes, family="ordinal", link="probit").predict(which="prob")
    assert model.classes_.tolist() == ["high", "low", "mid"]
    np.testing.assert_allclose(model.predict_proba(X), want[[2, 0, 1]], atol=1e-5)
    everything = [(np.arange(len(X)),) * 2]
    loss = cross_val_score(model, X, GRADES, scoring="neg_log_loss", cv=everything)
    assert -loss[0] == pytest.approx(log_loss(GRADES.cat.codes, want), abs=1e-5)
    enum = pl.Series(GRADES.tolist(), dtype=pl.Enum(["low", "mid", "high"]))
    np.testing.assert_allclose(clone(model).fit(X, enum).predict_proba(X), model.predict_proba(X))


def test_classes_that_cannot_be_fitted_are_refused():
    with pytest.raises(InputError, match="order"):
        MixedTransferClassifier(**PLAIN).fit(X, GRADES.astype(str))
    with pytest.raises(InputError, match="one class"):
        MixedTransferClassifier(**PLAIN).fit(X, np.ones(len(X)))
    with pytest.raises(OptionError, match="probit"):
        MixedTransferClassifier(**PLAIN, link="log").fit(X, HIGH)


@pytest.mark.parametrize(("y", "code"), [(np.where(HIGH, "yes", "no"), "?"), (1 * HIGH, -99)])
def test_a_classifier_passes_over_incomplete_rows(y, code):
    rows, coded = X.assign(x=X["x"].mask(X.index == 0)), np.where(X.index == 1, code, y)
    model = MixedTransferClassifier(**PLAIN, na_values=[code]).fit(rows, coded)
    assert model.results_.family == "binomial" and len(model.classes_) == 2
    assert pd.isna(model.predict(rows)).nonzero()[0].tolist() == [0]
    assert model.score(rows, coded) == np.mean(model.predict(rows[2:]) == y[2:])


def test_a_class_without_rows_is_no_class():
    y = GRADES.where(GRADES != "mid", "low")
    model = MixedTransferClassifier(**PLAIN).fit(X, y)
    assert model.classes_.tolist() == ["high", "low"]
    assert model.score(X, GRADES) == np.mean(model.predict(X) == GRADES)


def test_a_classifier_takes_lagged_labels_from_the_fitted_rows():
    data = panel()
    rows, y = data.drop(columns="y"), np.where(data["y"] > data["y"].median(), "up", "down")
    past, model = data["year"] < 2008, MixedTransferClassifier("lag(y) | x | 0", groups="domain")
    model.set_params(time="year", n_subgroups=1).fit(rows[past], y[past])
    want = model.results_.predict(data.assign(y=y))[~past]
    assert model.score(rows[~past], y[~past]) == np.mean((want > 0.5) == (y[~past] == "up"))
    next_year = data["year"] == 2008
    np.testing.assert_allclose(model.predict_proba(rows[next_year])[:, 1], want[next_year])


SIZES = X.assign(n=2 + X.index % 3)
COUNTS = np.random.default_rng(0).binomial(SIZES["n"], 0.2 + 0.5 * HIGH)


@pytest.mark.parametrize(
    ("y", "options", "observed"),
    [
        (10 + 10 * HIGH, {}, HIGH),
        (pd.Series(np.where(HIGH, "yes", "no")), {"link": "probit"}, HIGH),
        (GRADES, {}, GRADES.cat.codes),
        (GRADES.cat.codes**2, {"family": "ordinal"}, GRADES.cat.codes**2),
        (COUNTS, {"trials": "n"}, COUNTS / SIZES["n"]),
        (COUNTS, {"family": "poisson", "exposure": "n"}, COUNTS),
        (COUNTS, {"family": "poisson", "offset": "n"}, COUNTS),
        (COUNTS, {"family": "censored", "limits": (0, None)}, COUNTS),
    ],
)
def test_the_regressor_scores_each_family_on_the_scale_of_its_predictions(y, options, observed):
    model = clone(MixedTransferRegressor(**PLAIN, **options)).fit(SIZES, y)
    want = direct(y, SIZES, **options).fittedvalues
    np.testing.assert_allclose(model.predict(SIZES), want, atol=1e-4)
    assert model.score(SIZES, y) == pytest.approx(r2_score(observed, want), abs=1e-4)


def test_the_regressor_refuses_to_score_a_third_value():
    for y, third in (1 * HIGH, 2), (np.where(HIGH, "yes", "no"), "eh"):
        with pytest.raises(InputError, match=str(third)):
            MixedTransferRegressor(**PLAIN).fit(X, y).score(X, np.where(X.index == 0, third, y))
