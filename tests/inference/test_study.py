"""The table by count, the analyses that follow a fit, and the curves."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from diffs_mixed import load, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import (
    IdentificationError,
    InputError,
    LimitError,
    OptionError,
    StorageError,
)
from diffs_mixed.inference.two_step import TwoSteps
from diffs_mixed.methods.base import Problem
from tests.longitudinal import cohort, panel

DATA = cohort(size=200)
PEOPLE = DATA.groupby("domain").first()


def fit(data=DATA, formula="y ~ x | t", **options):
    options = {"method": "mixture", "n_subgroups": 2} | options
    return mixed_transfer(formula, data, groups="domain", **options)


@pytest.fixture(scope="module")
def results():
    return fit()


def test_the_table_by_count_follows_its_definitions(results):
    table = fit(method="diffs", n_subgroups=None).compare_counts([2, 1], n_boot=2)
    p, row = results.membership.to_numpy(), table.loc[2]
    doubt = -(p * np.log(p)).sum()
    assert list(table["n_params"]) == [7, 10]
    assert row["llf"] == pytest.approx(results.llf)
    assert row["sabic"] == pytest.approx(-2 * results.llf + 10 * np.log(202 / 24))
    assert row["icl"] == pytest.approx(results.bic + 2 * doubt)
    assert row["entropy"] == pytest.approx(1 - doubt / 200 / np.log(2))
    assert row["smallest_share"] == (results.subgroups == 2).mean()
    means = results.membership.groupby(results.subgroups).mean()
    np.testing.assert_allclose(results.classification_table, means)
    assert row["least_probability"] == pytest.approx(np.diag(means).min())
    assert row["pvalue"] == 1 / 3
    assert np.isnan(table.loc[1, "pvalue"])


def test_the_likelihood_ratio_test_does_not_always_reject():
    fits = (fit(cohort(seed, size=60, gap=0), n_subgroups=1) for seed in range(4))
    assert any(each.compare_counts([2], n_boot=3).loc[2, "pvalue"] > 0.5 for each in fits)


def test_with_known_labels_the_second_steps_are_the_plain_analyses():
    known = fit(method="diffs", n_subgroups=None, subgroups="kind")
    step, plain = known.fit_membership("w"), smf.logit("kind ~ w", PEOPLE).fit(disp=0)
    np.testing.assert_allclose(step.params.loc[1], plain.params, rtol=1e-3)
    np.testing.assert_allclose(step.bse.loc[1], plain.bse, rtol=1e-3)
    np.testing.assert_allclose(step.conf_int().loc[1], plain.conf_int(), atol=1e-3)
    outcome, groups = known.compare_outcome("outcome"), PEOPLE.groupby("kind")["outcome"]
    np.testing.assert_allclose(outcome.means, groups.mean())
    np.testing.assert_allclose(outcome.bse, groups.sem())
    assert outcome.statistic == pytest.approx(
        np.ptp(groups.mean()) ** 2 / (groups.sem() ** 2).sum()
    )


def test_the_outcome_has_the_weights_of_bolck_croon_and_hagenaars(results):
    p, labels = results.membership.to_numpy(), results.subgroups.to_numpy() - 1
    assigned_given_true = p.T @ np.eye(2)[labels] / p.sum(axis=0)[:, None]
    weights = np.linalg.inv(assigned_given_true)[labels]
    want = PEOPLE["outcome"] @ weights / weights.sum(axis=0)
    np.testing.assert_allclose(results.compare_outcome("outcome").means, want, atol=1e-4)


def test_the_first_steps_share_of_the_errors_is_that_of_moving_it(results, monkeypatch):
    steps, everyone = TwoSteps(results._fit), np.arange(200)
    terms, outcome = np.array([np.ones(200), PEOPLE["w"]]), PEOPLE["outcome"].to_numpy()
    labels, root = steps.first.membership.argmax(axis=0), steps.first.covariance_root()

    def means(vector):
        members = np.eye(2)[labels].T
        return np.linalg.solve(
            members @ steps.first.likelihood.membership(vector).T, members @ outcome
        )

    moved = [
        (means(steps.first.vector + 1e-5 * c) - means(steps.first.vector)) / 1e-5 for c in root.T
    ]
    whole, logit = steps.outcome_means(everyone, outcome)[1], steps.logit(everyone, terms).root[1]
    monkeypatch.setattr(TwoSteps, "_first_root", lambda *_: 0 * root)
    held = steps.outcome_means(everyone, outcome)[1]
    np.testing.assert_allclose(whole - held, np.transpose(moved) @ moved, rtol=1e-3)
    assert ((logit**2).sum(axis=1) > (steps.logit(everyone, terms).root[1] ** 2).sum(axis=1)).all()


def test_the_covariates_may_come_in_any_form(results, tmp_path):
    results.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    first_row_only = DATA.assign(w=DATA["w"].where(DATA["wave"] == 0))
    want = results.fit_membership("w"), results.compare_outcome("w")
    for data in PEOPLE[::-1], first_row_only, dd.from_pandas(DATA, npartitions=3):
        np.testing.assert_allclose(loaded.fit_membership("w", data).bse, want[0].bse, rtol=1e-3)
        np.testing.assert_allclose(
            loaded.compare_outcome("w", data).means, want[1].means, rtol=1e-3
        )
    with pytest.raises(StorageError, match="data="):
        loaded.compare_outcome("outcome")
    assert "Left out for missing values: 50 domains" in str(
        results.fit_membership("w", PEOPLE[50:])
    )
    by_side = results.fit_membership(
        "side", PEOPLE.assign(side=np.where(PEOPLE["w"] > 0, "b", "a"))
    )
    assert list(by_side.params.columns) == ["Intercept", "side[T.b]"]


def test_a_membership_term_may_vary_by_rounding_alone():
    def last_row_times(factor):
        return DATA.assign(w=DATA["w"] * np.append(np.ones(len(DATA) - 1), factor))

    rounded = fit(last_row_times(1 + 1e-12), membership="w")
    np.testing.assert_allclose(rounded.params, fit(membership="w").params)
    with pytest.raises(InputError, match=f"varies within.*{DATA['domain'].iloc[-1]}"):
        fit(last_row_times(1 + 1e-6), membership="w")


def test_the_default_fit_gets_the_same_correction(results):
    default = fit(method="diffs")
    np.testing.assert_allclose(
        default.fit_membership("w").params, results.fit_membership("w").params, atol=1e-3
    )


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda r: r.fit_membership("x"), InputError, "varies within"),
        (lambda r: r.fit_membership("ww"), InputError, "Did you mean 'w'"),
        (lambda r: r.compare_outcome("s", PEOPLE.assign(s="1.5")), InputError, "An outcome"),
        (
            lambda r: r.compare_outcome("w", DATA.assign(domain=-1 - DATA.index)),
            InputError,
            "look like",
        ),
        (lambda r: r.fit(n_subgroups=1).compare_outcome("w"), IdentificationError, "one subgroup"),
        (lambda r: r.compare_outcome("s", PEOPLE.assign(s=1.0)), InputError, "same in all"),
        (lambda r: r.predict(DATA, subgroup=0), OptionError, "It has 1, 2"),
        (lambda r: r.compare_counts(3), TypeError, "range"),
        (lambda r: r.plot_trajectories(), OptionError, "horizontal axis"),
        (lambda r: r.plot_trajectories("outcome"), InputError, "flat"),
    ],
)
def test_refusals(results, call, error, words):
    with pytest.raises(error, match=words):
        call(results)


@pytest.mark.parametrize("method", ["diffs", "mixture"])
def test_a_subgroups_curve_is_a_contrast_of_the_coefficients(method):
    fitted = fit(method=method)
    curve = fitted.get_prediction(pd.DataFrame({"x": [0.5], "t": 2.0}), subgroup=2)
    contrast = fitted.t_test([[0.5, 0, 0, 1, 2]])
    assert curve.predicted_mean[0] == pytest.approx(contrast.effect[0])
    assert curve.se_mean[0] == pytest.approx(contrast.sd.item())


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        ("y ~ x | bs(t, df=3) | 1", "t"),
        ("y ~ x | t + square | 1", "t"),
        ("y ~ x | t", "wave"),
        ("y ~ x | C(wave) | 1", None),
    ],
)
def test_the_plot_draws_each_curve_at_the_values_that_it_states(formula, x):
    data = DATA.assign(square=DATA["t"] ** 2)
    fitted = fit(data, formula, time="wave", method="diffs")
    figure = fitted.plot_trajectories(x)
    typical = DATA["x"].quantile(0.5, interpolation="lower")
    assert f"x = {typical:.4g}" in figure.get_supxlabel()
    last = data.nlargest(1, "wave").assign(x=typical)
    for k, line in zip((1, 2), figure.axes[0].lines[1::2], strict=True):
        assert line.get_ydata()[-1] == pytest.approx(fitted.predict(last, subgroup=k).item())
    plt.close(figure)


@pytest.mark.parametrize("options", [{}, {"domain_effects": True}, {"correlation": "ar1"}])
def test_a_likelihood_ratio_needs_the_same_rows(options, tmp_path):
    data = panel(rho=0.4)
    options = {"groups": "domain", "time": "year", "method": "gls", "reml": False, **options}
    mixed_transfer("y ~ v | x", data, **options).save(tmp_path / "fit")
    full = load(tmp_path / "fit")
    assert full.compare_lr_test(mixed_transfer("y ~ 1 | x", data[::-1], **options))[2] == 1
    backwards = data.groupby("domain")["y"].transform(lambda y: y.to_numpy()[::-1])
    for other in (
        data.assign(y=1.3 * data["y"]),
        data.assign(y=backwards),
        data.assign(x=-data["x"]),
    ):
        with pytest.raises(OptionError, match="rows, responses or weights differ"):
            full.compare_lr_test(mixed_transfer("y ~ 1 | x", other, **options))


def test_too_many_random_columns_are_refused_before_the_search(monkeypatch):
    monkeypatch.setattr(Problem, "evidence", None)
    data = simulate(n_domains=60, n_rows=60).data.assign(k=lambda d: d.index % 52)
    with pytest.raises(LimitError, match="50 random columns"):
        mixed_transfer("y ~ 1 | C(k)", data, groups="domain", method="mixture")
