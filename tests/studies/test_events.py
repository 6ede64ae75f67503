"""An event with a hazard for each subgroup."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import softmax
from statsmodels.tools.numdiff import approx_hess

from diffs_mixed.exceptions import DiffsMixedError, IdentificationWarning, OptionError
from tests.studies.cases import EVENT, cohort, dense, fit, log_densities, weibull

DATA, LATE = cohort(), cohort(200, delayed=True)
DELAYED = ("entry", *EVENT)


@pytest.fixture(scope="module")
def results():
    return fit(DATA, event=EVENT, time="t")


def test_a_delayed_entry_conditions_the_mixture_on_having_lived_until_then():
    results = fit(LATE, event=DELAYED, membership="male")
    logliks, membership = dense(results, LATE, entry=True)
    assert results.n_subgroups == 2
    assert results.llf == pytest.approx(logliks.sum(), abs=1e-6)
    np.testing.assert_allclose(results.shares, membership.mean(axis=0), atol=1e-6)


def test_hazards_and_their_errors_are_those_of_a_weibull_fit_to_given_subgroups():
    hazards = fit(LATE, event=DELAYED, subgroups="kind").hazards
    for kind, people in LATE.groupby("domain").first().groupby("kind"):

        def loss(values, people=people):
            law = stats.weibull_min(values[1], scale=values[0])
            ends = np.where(people["died"], law.logpdf(people["end"]), law.logsf(people["end"]))
            return law.logsf(people["entry"]).sum() - ends.sum()

        best = optimize.minimize(loss, [8, 1.5], method="Nelder-Mead").x
        errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss))))
        got = hazards.loc[kind, ["scale", "shape", "scale_se", "shape_se", "events"]]
        np.testing.assert_allclose(got, [*best, *errors, people["died"].sum()], rtol=2e-3)


def test_events_that_are_found_at_visits_lie_between_them():
    data = LATE.assign(end=np.ceil(LATE["end"] / 2) * 2)
    results = fit(data, event=DELAYED, subgroups="kind")
    for kind, people in data.groupby("domain").first().groupby("kind"):

        def loss(values, people=people):
            lasts, end = stats.weibull_min(values[1], scale=values[0]).sf, people["end"]
            within = lasts(np.maximum(end - 2, people["entry"])) - lasts(end)
            chances = np.where(people["died"], within, lasts(end)) / lasts(people["entry"])
            return -np.log(chances).sum()

        best = optimize.minimize(loss, [8, 1.5], method="Nelder-Mead").x
        errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss))))
        got = results.hazards.loc[kind, ["scale", "shape", "scale_se", "shape_se"]]
        np.testing.assert_allclose(got, [*best, *errors], rtol=2e-3)
    found = fit(data, event=DELAYED, n_subgroups=2)
    np.testing.assert_allclose(found.transfer(data).membership, found.membership, atol=1e-7)


def test_the_chance_of_the_event_weighs_the_subgroups_by_the_rows_and_by_survival(results):
    rows, law = DATA.query("t <= 2 and end > 2.5").drop(columns=[*EVENT]), weibull(results)
    prior = np.r_[0, results.membership_params["Intercept"]]
    weights = softmax(log_densities(results, rows) + prior + law.logsf(2.5), axis=1)
    want = np.transpose([weights @ (1 - law.sf(2.5 + h) / law.sf(2.5)) for h in (1, 4)])
    np.testing.assert_allclose(results.predict_event(rows, 2.5, [1, 4]), want, atol=1e-8)
    by_column = results.predict_event(rows.assign(now=2.5), "now", 4)
    np.testing.assert_allclose(by_column, want[:, 1], atol=1e-8)
    with pytest.raises(DiffsMixedError, match="start precedes a row's 't'"):
        results.predict_event(rows, 1, 4)


def test_a_transfer_uses_the_event_or_else_the_survival_that_the_rows_show(results):
    np.testing.assert_allclose(results.transfer(DATA).membership, results.membership, atol=1e-7)
    alive = DATA.assign(end=DATA.groupby("domain")["t"].transform("max"), died=False)
    without = results.transfer(DATA.drop(columns=[*EVENT]))
    np.testing.assert_allclose(without.membership, dense(results, alive)[1], atol=1e-7)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(died=d["died"].map({True: "Yes", False: " no"})),
        lambda d: d.assign(died=d["died"].astype("Int64"), end=d["end"].astype(object)),
        lambda d: d.assign(end=d["end"].mask(d.duplicated("domain", keep="last"))),
        lambda d: d.sample(frac=1, random_state=0).assign(domain=lambda d: -d["domain"]),
    ],
)
def test_the_event_may_be_written_in_several_ways(results, change):
    assert fit(change(DATA), event=EVENT, time="t").llf == pytest.approx(results.llf, abs=1e-4)


def test_the_unit_of_time_only_scales_the_hazards(results):
    days = fit(DATA.assign(end=365 * DATA["end"]), event=EVENT).hazards
    np.testing.assert_allclose(days["scale"], 365 * results.hazards["scale"], rtol=1e-3)


def test_a_domain_whose_event_is_unknown_keeps_its_rows(results):
    partly = fit(DATA.assign(end=DATA["end"].mask(DATA["domain"] < 5)), event=EVENT)
    assert partly.nobs == results.nobs
    assert "not known in 5 domains" in str(partly.summary())


def test_a_domain_without_a_usable_row_keeps_its_event():
    data = DATA.assign(y=DATA["y"].where(DATA["t"] > 1))
    results = fit(data, event=EVENT)
    assert data.dropna()["domain"].nunique() < len(results.subgroups) == 150
    assert results.llf == pytest.approx(dense(results, data)[0].sum(), abs=1e-6)
    with pytest.warns(IdentificationWarning, match="hazards are too low"):
        fit(data, event=EVENT, subgroups="kind")


def test_domains_of_one_row_do_not_hide_a_wide_gap():
    data = cohort(gap=6).query("t == 0 or domain % 3 > 0")
    assert fit(data, event=EVENT).gap_verdict == "separated"


def test_an_event_does_not_part_one_spread():
    rng, data = np.random.default_rng(0), cohort(600, gap=0)
    frailty = rng.standard_normal(600)
    ends = np.ceil(8 * np.exp(-0.8 * frailty) * rng.weibull(1.5, 600))[data["domain"]]
    data["y"] -= 0.7 * frailty[data["domain"]] * data["t"]
    data = data.assign(end=ends.clip(max=8), died=ends <= 8).query("t < end")
    results = fit(data, "y ~ x | t", event=EVENT)
    assert results.gap_verdict == "one spread" and results.hazards["shape"].max() < 10


def test_new_domains_have_lived_until_their_entry_and_may_have_no_known_event():
    results = fit(LATE, event=DELAYED, n_subgroups=2)
    want = dense(results, LATE.assign(end=LATE["entry"], died=False))[1]
    placed = results.transfer(LATE.assign(end=np.nan, died=None))
    np.testing.assert_allclose(placed.membership, want, atol=1e-7)


def test_a_subgroup_without_events_has_no_hazard_but_a_small_risk():
    data = DATA.assign(died=DATA["died"] & (DATA["kind"] == 1))
    with pytest.warns(IdentificationWarning, match="next to no events"):
        results = fit(data, event=EVENT, subgroups="kind")
    assert results.hazards["median"].isna().tolist() == [True, False]
    want = fit(data, subgroups="kind", reml=False)
    np.testing.assert_allclose(results.bse, want.bse, rtol=0.03)
    chances = results.predict_event(data.query("kind == 0 and end > 4"), 4, 4)
    assert 0.001 < chances.median() < 0.02


def test_the_survival_plot_has_the_weibull_and_kaplan_and_meier():
    results = fit(DATA, event=EVENT, subgroups="kind")
    curve, steps = results.plot_survival().axes[0].lines[2:]
    times, chances = curve.get_data()
    np.testing.assert_allclose(chances, weibull(results).sf(times[:, None])[:, 1], atol=1e-9)
    people = DATA.query("kind == 1").groupby("domain").first()
    seen = stats.ecdf(stats.CensoredData.right_censored(people["end"], ~people["died"]))
    np.testing.assert_allclose(steps.get_ydata(), seen.sf.evaluate(steps.get_xdata()), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "event", "message"),
    [
        ({"end": DATA["end"] + DATA["t"]}, EVENT, "'end' must have one value"),
        ({"end": DATA["end"] / 4}, EVENT, "precedes a row's 't'"),
        ({"end": -DATA["end"]}, EVENT, "'end' is negative"),
        ({"end": 9.0}, EVENT, "same in all domains"),
        ({"end": pd.Timestamp("2020")}, EVENT, "holds dates"),
        ({"died": False}, EVENT, "no event in any domain"),
        ({"died": DATA["died"] + 1}, EVENT, "whether the event happened"),
        ({"entry": 7.0}, DELAYED, "precedes the entry"),
        ({"t": DATA["t"] + 60, "end": DATA["end"] + 60}, EVENT, "time of entry first"),
        ({"entry": 60, "end": DATA["end"] + 60}, DELAYED, "before their domain's entry"),
        ({}, ("end", "dead"), "'dead'"),
        ({}, "died", "two columns"),
    ],
)
def test_bad_events_are_refused(change, event, message):
    with pytest.raises(DiffsMixedError, match=message):
        fit(DATA.assign(**change), event=event, time="t")


@pytest.mark.parametrize("name", ["bootstrap", "homogeneity_test", "cross_validate", "jackknife"])
def test_what_would_ignore_the_event_is_refused(results, name):
    with pytest.raises(OptionError, match="not available for a fit with event="):
        getattr(results, name)()


def test_a_transfer_refuses_weights_for_a_count_as_it_does_without_an_event():
    data = DATA.assign(count=np.random.default_rng(0).poisson(2, len(DATA)))
    results = fit(data, "count ~ x | 1", family="poisson", event=EVENT, n_subgroups=1)
    with pytest.raises(OptionError, match="weights= needs a Gaussian response"):
        results.transfer(data, weights="weight")
