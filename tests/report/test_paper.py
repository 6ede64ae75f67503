"""The tables and figures for a paper."""

import pickle
import re
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from diffs_mixed import load, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import DiffsMixedError
from diffs_mixed.prediction.curves import subgroup_curves
from diffs_mixed.report.plots import plot_trajectories
from diffs_mixed.report.printed import Remark
from tests.families import cases
from tests.longitudinal import cohort

DATA = cohort(size=120, gap=12).assign(male=lambda d: d["domain"] % 2, year=lambda d: d.index % 3)


@cache
def fitted():
    options = {"n_subgroups": 2, "membership": "w", "re_var": "subgroup"}
    return mixed_transfer("y ~ x + male + C(year) | t", DATA, groups="domain", **options)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_tidy_has_every_estimate_also_when_loaded(tmp_path):
    results = fitted()
    results.save(tmp_path / "fit")
    table = load(tmp_path / "fit").tidy(0.1)
    want = np.c_[results.params, results.bse, results.pvalues, results.conf_int(0.1)]
    np.testing.assert_allclose(table.iloc[: len(want), 3:], want)
    by_name = table.set_index(["part", "subgroup", "term"])["estimate"]
    assert by_name.index.is_unique
    assert by_name["membership", 2, "w"] == pytest.approx(results.membership_params.loc[2, "w"])
    assert by_name["share", 2, "share"] == pytest.approx(results.shares[2])
    assert by_name["variance", 2, "var(t)"] == pytest.approx(results.subgroup_cov_re.iloc[3, 1])
    # The labels are all but sure, so whatever the terms a share is a plain proportion.
    shares = table.query("part == 'share'")
    np.testing.assert_allclose(shares["se"], np.sqrt(results.shares.prod() / 120), rtol=0.02)
    assert [*results.tidy(exponentiate=True).query("exponentiated")["part"]] == ["membership"] * 2


def test_odds_ratios_are_those_of_a_logit():
    data = cases.study("binomial", sd=0)
    results = cases.fit(
        data, "y ~ x | t | 0", family="binomial", method="gls", cov_type="nonrobust"
    )
    table = results.tidy(exponentiate=True).set_index("term")
    want = smf.logit("y ~ x + t", data).fit(disp=0)
    figures = table.loc[want.params.index, ["estimate", "lower", "upper"]]
    np.testing.assert_allclose(figures, np.exp(np.c_[want.params, want.conf_int()]), rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "link", "part", "ratios"),
    [
        ("ordinal", "logit", "threshold", {"global", "heterogeneous"}),
        ("ordinal", "probit", "threshold", set()),
        ("zero-inflated-poisson", None, "family", {"global", "heterogeneous"}),
        ("censored", None, "variance", set()),
    ],
)
def test_only_logs_are_exponentiated(family, link, part, ratios):
    results = cases.fit(cases.study(family), family=family, link=link, method="gls")
    plain, table = results.tidy(), results.tidy(exponentiate=True)
    moved = table.pop("exponentiated")
    assert set(table["part"][moved]) == ratios and part in set(table["part"])
    pd.testing.assert_frame_equal(table[~moved], plain[~moved])


@pytest.mark.parametrize("omit", ["C(year)", "year", ["C(year)[T.1]", "C( year )[T.2]"]])
def test_a_summary_leaves_terms_out_and_says_so(omit):
    whole, short = (set(str(fitted().summary(omit=o)).splitlines()) for o in ((), omit))
    assert any(line.startswith("In the model but not shown") for line in short - whole)
    assert not any(line.startswith("  C(year)") for line in short)
    assert any(line.startswith("  male") for line in short)


def test_latex_keeps_findings_and_users_text_but_no_advice():
    data = DATA.assign(y=DATA["y"].mask(DATA.index == 5, 500))
    results = mixed_transfer("y ~ x | t", data, groups="domain", re_var="subgroup")
    summary = results.summary(title="β; see results.csv")
    summary.add_extra_txt(["Use robust=True."])
    summary = pickle.loads(pickle.dumps(summary))
    assert "results.outliers" in str(summary) and "reml=False" in str(summary)
    for latex in summary.as_latex(), "".join(t.as_latex_tabular() for t in summary.tables):
        assert "Wild rows set aside" in latex and latex.isascii()
        assert set(re.findall(r"results\.\w+|\w+=\w*|Pass", latex)) <= {
            "results.csv",
            "robust=True",
        }
    assert r"\ensuremath{\beta}; see results.csv" in summary.as_latex()
    assert summary.as_latex().count("robust=True") == 1
    note = Remark("Outlying: St. Mary, a=b. Check their rows, and see results.domains.")
    assert note.printed == "Outlying: St. Mary, a=b."


def test_each_panel_has_its_curve_and_the_observed_means_at_the_chosen_values():
    results, men = fitted(), DATA.query("male == 1")
    figure = results.plot_trajectories("t", at={"male": 1, "x": 0.25}, panels=True)
    assert "those with male = 1" in " ".join(figure.get_supxlabel().split())
    for k, axes in zip((1, 2), figure.axes, strict=True):
        t, curve = axes.lines[1].get_data()
        year = DATA["year"].quantile(0.5, interpolation="lower")
        grid = pd.DataFrame({"t": t, "male": 1, "x": 0.25, "year": year})
        np.testing.assert_allclose(curve, results.predict(grid, subgroup=k))
        weights = men["domain"].map(results.membership[k])
        want = (weights * men["y"]).groupby(men["t"]).sum() / weights.groupby(men["t"]).sum()
        np.testing.assert_allclose(axes.collections[-1].get_offsets()[:, 1], want)
        assert f"{results.shares[k]:.1%}" in axes.get_title()


def test_several_outcomes_share_a_figure():
    results = fitted()
    pairs = [(results._fit, subgroup_curves(results._predictor, results.model._source, "t"))] * 3
    figure = plot_trajectories(pairs)
    assert len(figure.axes) == 3 and len(plot_trajectories(pairs, panels=True).axes) == 6
    assert figure.legends[0].get_texts()[0].get_text() == f"1 ({results.shares[1]:.1%})"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r.summary(omit="C(yaer)"), r"Did you mean 'C\(year\)'"),
        (lambda r: r.summary(omit=3), "a term's name"),
        (lambda r: r.tidy(True), "alpha must be a number"),
        (lambda r: r.tidy(exponentiate="yes"), "True or False"),
        (lambda r: r.plot_trajectories("t", at={"mael": 1}), "Did you mean 'male'"),
        (lambda r: r.plot_trajectories("t", at={"t": 1}), "can be held"),
        (lambda r: r.plot_trajectories("t", at={"year": 7}), "whose values are"),
        (lambda r: r.plot_trajectories("t", at={"x": [0, 1]}), "must be a number"),
        (lambda r: r.plot_trajectories("t", at="male"), "a dict"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(DiffsMixedError, match=words):
        call(fitted())


def test_latex_names_no_participant():
    data = simulate(n_domains=60, seed=0).data.assign(domain=lambda d: d["domain"] + 987600)
    data.loc[data["domain"] == 987600, "y"] += 40
    for options in ({}, {"subgroups": {987600 + j: j % 15 for j in range(60)}}):
        summary = mixed_transfer("y ~ x1 + x2 | z1", data, groups="domain", **options).summary()
        assert "9876" in str(summary) and "9876" not in summary.as_latex()
