"""What the tables and figures say of a study."""

import numpy as np
import pytest

from tests.studies.cases import BOTH, EVENT, cohort, fit

DATA = cohort(200)


def test_follow_up_that_goes_with_the_course_is_noted_unless_there_is_an_event():
    def is_noted(data, **options):
        return any("goes with the course" in note for note in fit(data, **options).summary().notes)

    data, by_chance = cohort(800), cohort(800, gap=0).eval("y = y + (domain % 2) * t")
    assert is_noted(data) and is_noted(data, time="t")
    assert not is_noted(data, event=EVENT) and not is_noted(by_chance)


def test_the_summary_says_what_kind_its_weights_are():
    assert "Weights: weight, of precision" in str(fit(DATA, weights="weight").summary())
    summary = fit(DATA, sampling_weights="weight").summary()
    assert "Sampling weights: weight" in str(summary) and "sampling\\_" not in summary.as_latex()


def test_tables_and_figures_have_every_outcome():
    results = fit(DATA, BOTH, event=EVENT)
    table = results.tidy()
    for name, outcome in results.outcomes.items():
        assert {*outcome.params} <= {*table["estimate"][table["outcome"] == name]}
    hazards = table.query("part == 'hazard'").pivot(index="subgroup", columns="term", values="se")
    np.testing.assert_allclose(hazards, results.hazards[["scale_se", "shape_se"]])
    text = str(results.summary(omit="x"))
    assert "Outcome z" in text and "not shown: x" in text
    panels = results.plot_trajectories("t", at={"x": 1}).axes
    assert [axes.get_ylabel() for axes in panels] == ["y", "z"]


@pytest.mark.parametrize("options", [{"sampling_weights": "weight"}, {"event": EVENT}])
def test_where_labels_are_sure_a_share_has_the_error_of_a_mean(options):
    data = cohort(200, gap=6)
    results, people = fit(data, BOTH[1], **options), data.groupby("domain").first()
    weights = people["weight"] ** ("sampling_weights" in options)
    weights /= weights.sum()
    want = np.linalg.norm(weights * (people["kind"] - weights @ people["kind"]))
    np.testing.assert_allclose(results.tidy().query("part == 'share'")["se"], want, rtol=0.01)


def test_a_second_step_takes_the_sampling_weights():
    data = cohort(200, gap=6).assign(weight=lambda d: 1 + 3 * d["male"])
    people = data.groupby("domain").first()
    want = [np.average(own["male"], weights=own["weight"]) for _, own in people.groupby("kind")]
    got = fit(data, BOTH, sampling_weights="weight").compare_outcome("male").means
    np.testing.assert_allclose(got, want, atol=1e-3)
