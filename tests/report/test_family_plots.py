from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from diffs_mixed import load, mixed_transfer

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")

PLOTS = ["plot_delta", "plot_subgroups", "plot_diagnostics", "plot_selection"]
# The options, the axis's label, and the range.
CASES = {
    "yes": ({}, "Chance of yes = 1", (0, 1)),
    "word": ({}, "Chance of word = well", (0, 1)),
    "wins": ({"trials": "n"}, "wins as a share of n", (0, 1)),
    "events": ({"family": "poisson", "exposure": "n"}, "Mean events per unit of n", (0, np.inf)),
    "calls": ({"family": "negative-binomial"}, "Mean calls", (0, np.inf)),
    "visits": ({"family": "zero-inflated-poisson"}, "Mean visits", (0, np.inf)),
    "grade": ({}, "Mean category of grade", (0, 2)),
    "stars": ({"family": "ordinal"}, "Mean stars", (1, 5)),
    "score": ({"limits": (-1, 2)}, "score", (-1, 2)),
}


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def study():
    rng, domain, t = np.random.default_rng(0), np.arange(80).repeat(5), np.tile(np.arange(5), 80)
    kind, n = 1 * (domain < 30), rng.integers(1, 4, 400) * (1 + t)
    eta = -1 + kind * (1 + 0.5 * t) + 0.3 * rng.normal(size=80)[domain]
    latent = eta + rng.logistic(size=400)
    grade = pd.cut(latent, [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"])
    columns = {
        "yes": latent > 0,
        "word": np.where(latent > 0, "well", "ill"),
        "wins": rng.binomial(n, expit(eta)),
        "events": rng.poisson(n * np.exp(eta)),
        "calls": rng.poisson(np.exp(eta) * rng.gamma(3, size=400)),
        "visits": rng.poisson(3 * np.exp(eta)) * (rng.random(400) < 0.7),
        "grade": grade,
        "stars": 1 + 2 * grade.codes,
        "score": latent.clip(-1, 2),
    }
    age = t + rng.random(400)
    return pd.DataFrame({"domain": domain, "t": t, "age": age, "kind": kind, "n": n, **columns})


DATA = study()


@cache
def fitted(response, x="t"):
    options = {"groups": "domain", "n_subgroups": 2, **CASES[response][0]}
    return mixed_transfer(f"{response} ~ 1 | {x} | 1", DATA, **options)


def caption(figure):
    return figure.get_supxlabel().replace("\n", " ")


def observed(figure):
    parts = figure.axes[0].collections
    return [np.array(part.get_offsets()) for part in parts if part.get_gid() == "observed"]


@pytest.mark.parametrize("response", CASES)
def test_curves_lie_in_the_range_and_beside_the_observed_means(response):
    results, (_, label, (low, high)) = fitted(response), CASES[response]
    figure = results.plot_trajectories("t")
    axes = figure.axes[0]
    assert axes.get_ylabel() == label
    assert ("own rows" in figure.get_supxlabel()) == (response == "score")
    bands = [part for part in axes.collections if part.get_zorder() == 2]
    for band, line, means in zip(bands, axes.lines[1::2], observed(figure), strict=True):
        heights = np.r_[band.get_paths()[0].vertices[:, 1], line.get_ydata()]
        assert low <= heights.min() and heights.max() <= high
        curve = np.interp(means[:, 0], *line.get_data())
        np.testing.assert_allclose(means[:, 1], curve, rtol=0.35, atol=0.3)


@pytest.mark.parametrize("response", ["word", "wins", "visits", "grade", "score"])
def test_the_other_plots_take_each_kind_of_response(response):
    for plot in PLOTS:
        assert getattr(fitted(response), plot)().axes


@pytest.mark.parametrize(("response", "size"), [("yes", 1), ("wins", "n"), ("events", "n")])
def test_an_observed_mean_is_a_ratio_of_sums_weighted_by_membership(response, size, tmp_path):
    fitted(response).save(tmp_path / "fit")
    results = load(tmp_path / "fit")
    strangers = DATA[:10].assign(domain=-1)
    figure = results.plot_trajectories("t", pd.concat([DATA, strangers]))
    for k, means in enumerate(observed(figure), start=1):
        weights = DATA["domain"].map(results.membership[k])
        top, bottom = (
            (weights * values).groupby(DATA["t"]).sum()
            for values in (DATA[response], DATA.get(size, 1))
        )
        np.testing.assert_allclose(means, np.c_[range(5), top / bottom])


def test_a_continuous_column_is_binned():
    for means in observed(fitted("grade", "age").plot_trajectories("age")):
        assert 3 <= len(means) <= 12 and (np.diff(means[:, 0]) > 0).all()
    labels = plt.gca().get_yticklabels()
    assert [label.get_text() for label in labels] == ["low", "mid", "high"]


@pytest.mark.parametrize("terms", ["1", "t"])
def test_a_subgroup_without_events_is_named_and_its_domains_are_left_out(terms):
    data = DATA.assign(events=DATA["events"] * DATA["kind"])
    formula = "events ~ t | 1" if terms == "1" else "events ~ 1 | t | 1"
    results = mixed_transfer(formula, data, groups="domain", subgroups="kind", family="poisson")
    assert "no finite estimate in subgroup 0" in caption(results.plot_subgroups())
    for plot in PLOTS[:3]:
        assert "50 domains whose responses stay" in caption(getattr(results, plot)())
    assert results.plot_delta().axes[0].images[0].get_array().shape == (30, 30)
    axes = results.plot_trajectories("t").axes[0]
    assert axes.lines[1].get_ydata().max() < 1e-3
    assert axes.get_ylim()[1] < 2 * data["events"].max()


def test_no_domain_ever_changes():
    data = DATA.assign(yes=DATA["kind"])
    results = mixed_transfer("yes ~ 1 | t | 0", data, groups="domain", subgroups="kind")
    for plot in PLOTS:
        getattr(results, plot)().canvas.draw()
    assert [means[0, 1] for means in observed(results.plot_trajectories("t"))] == [0, 1]
