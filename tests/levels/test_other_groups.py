"""Random effects above the domains, below them and across them."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import load
from diffs_mixed.engine import reml
from diffs_mixed.exceptions import DiffsMixedError, FormulaError, OptionError, StorageError
from tests.levels.cases import fit, gls, pupils, shared

DATA = pupils(gap=3).sample(frac=0.9, random_state=0).assign(w=lambda d: 1 + d.index % 3)
FORMULA, OTHERS = "y ~ x + private | year", {"school": "year", "rater": "1"}


@pytest.fixture(scope="module")
def results():
    return fit(FORMULA, DATA, other_groups=OTHERS)


def dense(results, data, reml=True, stretch=(1, 1, 1, 1)):
    line, lags = (
        np.c_[np.ones(len(data)), data["year"]],
        np.abs(np.subtract.outer(*[data["year"].values] * 2)),
    )
    roots = 1 / np.sqrt(data["w"].to_numpy() if results.model._spec.weighted else line[:, 0])
    errors = (
        shared(data["domain"], roots[:, None], [[results.scale]]) * (results.rho or 0.0) ** lags
    )
    parts = [
        errors,
        shared(data["domain"], line, results.cov_re),
        shared(data["school"], line, results.other_cov_re["school"]),
        shared(data["rater"], line[:, :1], results.other_cov_re["rater"]),
    ]
    members = pd.get_dummies(data["domain"].map(results.subgroups)).to_numpy()
    design = np.column_stack(
        [data[["x", "private"]], *(line * each[:, None] for each in members.T)]
    )
    covariance = np.tensordot(stretch, parts, 1)
    return design, covariance, *gls(design, data["y"].to_numpy(), covariance, reml)


@pytest.mark.parametrize(
    "options", [{}, {"reml": False}, {"weights": "w"}, {"time": "year", "correlation": "ar1"}]
)
def test_the_fit_is_the_maximum_of_the_dense_likelihood(options):
    results = fit(FORMULA, DATA, other_groups=OTHERS, subgroups="kind", **options)
    reml = options.get("reml", True)
    *_, params, covariance, llf = dense(results, DATA, reml)
    assert results.llf == pytest.approx(llf, abs=0.01)
    assert results.params.to_numpy() == pytest.approx(params, abs=3e-3)
    units = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert results.cov_params().to_numpy() / units == pytest.approx(covariance / units, abs=5e-3)
    for step in *np.eye(4), *-np.eye(4):
        assert dense(results, DATA, reml, 1 + 0.05 * step)[-1] < llf + 1e-3


def test_predictions_are_the_best_linear_ones():
    results = fit(FORMULA, DATA, other_groups=OTHERS, subgroups="kind")
    design, covariance, params, *_ = dense(results, DATA)
    weighted = np.linalg.solve(covariance, DATA["y"] - design @ params)
    assert results.resid.to_numpy() == pytest.approx(results.scale * weighted, abs=2e-3)
    sums = pd.Series(weighted).groupby(DATA["rater"].to_numpy()).sum()
    expected = results.other_cov_re["rater"].iloc[0, 0] * sums
    assert results.other_effects["rater"]["Intercept"].to_numpy() == pytest.approx(
        expected, abs=2e-3
    )
    assert results.predict(DATA).to_numpy() == pytest.approx(results.fittedvalues.to_numpy())


def test_schools_do_not_pass_for_kinds_of_pupil(results):
    assert (
        pd.crosstab(results.subgroups, DATA.groupby("domain")["kind"].first()) > 1
    ).sum().sum() == 2
    data = pupils(n_schools=6, each=30, school_sd=6)
    assert fit("y ~ x | year", data).n_subgroups > 1
    assert fit("y ~ x | year", data, other_groups="school").n_subgroups == 1


def test_labels_in_doubt_leave_the_pupils_their_variance():
    data = pupils(n_schools=40, each=4, gap=1.5)
    found = fit("y ~ x | year", data, other_groups="school", n_subgroups=2)
    given = fit("y ~ x | year", data, other_groups="school", subgroups="kind")
    assert found.cov_re.iloc[0, 0] == pytest.approx(given.cov_re.iloc[0, 0], rel=0.05)


def test_a_school_covariate_has_the_schools_degrees_of_freedom(results):
    assert 8 < results.satterthwaite_df["private"] < 14 < 100 < results.satterthwaite_df["x"]


def test_a_new_pupil_borrows_from_a_known_school_and_not_from_another(results):
    new = DATA[DATA["domain"] == 0].assign(domain=-1)
    known, unknown = (results.get_prediction(new.assign(school=s), "population") for s in (0, 99))
    level, slope = results.other_effects["school"].loc[0]
    assert known.predicted_mean - unknown.predicted_mean == pytest.approx(
        level + slope * new["year"]
    )
    assert (unknown.se_obs > known.se_obs).all()
    assert results.transfer(new).predict().to_numpy() == pytest.approx(
        results.fittedvalues[new.index], abs=0.02
    )


@pytest.mark.parametrize("options", [{"other_groups": OTHERS}, {"clusters": "school"}])
def test_the_populations_mean_is_as_unsure_as_the_intercept(options):
    results = fit("y ~ x | year", DATA, n_subgroups=1, **options)
    mean = results.get_prediction(DATA[:1].assign(x=0, year=0, school=-1, rater=-1), "population")
    assert mean.se_mean == pytest.approx(results.alpha_se["Intercept"].to_numpy())


@pytest.mark.slow
def test_every_route_gives_the_same_fit(results, tmp_path):
    results.save(tmp_path / "fit")
    loaded, named = load(tmp_path / "fit"), DATA.assign(school="s" + DATA["school"].astype(str))
    on_dask = fit(FORMULA, dd.from_pandas(DATA, 3), other_groups=OTHERS)
    updated = fit(FORMULA, DATA[:200], other_groups=OTHERS).update(DATA[200:])
    for other in loaded, pickle.loads(pickle.dumps(results)).fit(seed=1), on_dask, updated:
        assert other.llf == pytest.approx(results.llf, abs=1e-3)
        assert other.predict(DATA).to_numpy() == pytest.approx(results.predict(DATA), abs=2e-3)
    assert fit(FORMULA, named, other_groups=OTHERS).llf == pytest.approx(results.llf, abs=1e-3)
    lazy = results.predict(dd.from_pandas(DATA, 2, sort=False)).compute()
    assert lazy[DATA.index].to_numpy() == pytest.approx(results.predict(DATA).to_numpy())
    assert str(loaded.summary()) == str(results.summary())
    assert "school, 12 groups" in str(loaded.summary())
    for ask in (lambda: loaded.update(DATA), lambda: loaded.fit(reml=False)):
        with pytest.raises(StorageError, match="training rows"):
            ask()


@pytest.mark.slow
def test_resampling_allows_for_the_schools(results):
    assert results.bootstrap(99).bse["private"] == pytest.approx(results.bse["private"], rel=0.3)
    data = pupils(n_schools=8, each=10, school_sd=4)
    with_schools, without = (
        fit("y ~ x | year", data, method="gls", other_groups=others).cross_validate(0, 2)
        for others in ("school", None)
    )
    assert with_schools.loc["fit", "rmse"] < 0.7 * without.loc["fit", "rmse"]


@pytest.mark.parametrize(("school_sd", "taken"), [(4, {"school": "year"}), (0, [])])
def test_the_plain_call_tries_each_column_of_groups(school_sd, taken):
    data = pupils(school_sd=school_sd)
    results = fit(FORMULA, data, groups=["school", "pupil"])
    assert results.choices.loc["other_groups", "value"] == taken
    assert results.llf == pytest.approx(fit(FORMULA, data, other_groups=taken).llf, abs=1e-3)
    assert not fit(FORMULA, data, groups=["school", "pupil"], other_groups=[]).other_cov_re


@pytest.mark.parametrize(
    ("formula", "call"),
    [
        ("y ~ x + (1 | school) + (1 | rater)", 'groups="school", other_groups={"rater": "1"}'),
        (
            "y ~ x + year + (year | school/pupil)",
            '"y ~ x | year", data, groups=["school", "pupil"], other_groups={"school": "year"}',
        ),
    ],
)
def test_lme4_syntax_gets_the_right_call(formula, call):
    with pytest.raises(FormulaError) as refusal:
        fit(formula, DATA)
    assert call in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"other_groups": "one"}, "has the one label"),
        ({"other_groups": "again"}, "repeats the domains"),
        ({"other_groups": "row"}, "a label for each row"),
        ({"other_groups": "gaps"}, "is missing in"),
        ({"other_groups": "scool"}, "Did you mean 'school'"),
        ({"other_groups": {"school": "w"}}, "no term of the formula"),
        ({"other_groups": {"school": "0 + year"}}, "drops the intercept"),
        ({"other_groups": DATA["school"]}, "must name columns"),
        ({"other_groups": "school", "method": "mixture"}, "takes the domains as independent"),
        ({"clusters": ["school", "rater", "year"]}, "one column or two"),
        ({"clusters": "gaps"}, "is missing in"),
    ],
)
def test_bad_levels_are_refused(options, words):
    more = {
        "one": "a",
        "again": -DATA["domain"],
        "row": DATA.index,
        "gaps": DATA["school"].mask(DATA["x"] > 1),
    }
    with pytest.raises(DiffsMixedError, match=words):
        fit(FORMULA, DATA.assign(**more), **options)


def test_another_family_is_sent_to_clusters():
    with pytest.raises(OptionError, match="clusters="):
        fit("I(y > 2) ~ x | 1", DATA, other_groups="school")


def test_holding_the_covariance_between_rounds_changes_next_to_nothing(monkeypatch):
    data, options = pupils(n_schools=30, each=10, gap=4), {"other_groups": "school"}
    exact = fit("y ~ x | year", data, **options)
    monkeypatch.setattr(reml, "MANY_DOMAINS", 100)
    held = fit("y ~ x | year", data, **options)
    assert ((held.params - exact.params).abs() < 0.05 * exact.bse).all()
    np.testing.assert_allclose(held.bse, exact.bse, rtol=0.01)
    assert held.llf == pytest.approx(exact.llf, abs=0.01)
