"""Bias, level and coverage over many data sets, each with the bounds that it must keep.

python -m pytest benchmarks/simulations.py
"""

import numpy as np
import pandas as pd
import pytest

from benchmarks.coverage_robust import coverage
from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from tests import dense, unequal
from tests.auto import test_choices as choices
from tests.auto import test_lagged_response as lagged
from tests.families import cases as families
from tests.longitudinal import cohort
from tests.search import test_shapes as shapes


def test_a_small_wide_subgroup_is_covered_only_with_its_own_variance():
    design = {"sizes": (40, 5), "spreads": (0.5, 3), "noises": (0.5, 0.5), "rows": (8, 8)}
    own = pooled = 0
    for seed in range(100):
        results = unequal.fit(
            unequal.sample(seed, **design), "y ~ x + level | z", re_var="subgroup"
        )
        low, high = results.conf_int().loc["subgroup[1]:Intercept"]
        own += low < 12 < high
        assert results.satterthwaite_df["subgroup[1]:Intercept"] < 5
        low, high = results.fit(re_var="common").conf_int().loc["subgroup[1]:Intercept"]
        pooled += low < 12 < high
    assert pooled < 70 and 89 <= own <= 99


@pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.OutlierWarning")
def test_intervals_cover_when_noisy_domains_have_leverage():
    found = coverage("noise grows with x1", 60, ("default", "domain"))
    assert found["beta"]["default"] < 0.85 <= found["beta"]["domain"]
    assert found["beta_width"]["domain"] < 1.2 * found["beta_width"]["default"]


def test_a_mean_has_the_error_that_it_shows_over_data_sets():
    row, means, errors = families.study("poisson").head(1).assign(x=0.0), [], []
    for seed in range(60):
        results = families.fit(
            families.study("poisson", n_rows=4, seed=seed), family="poisson", method="gls"
        )
        prediction = results.get_prediction(row, "population")
        means.append(prediction.predicted_mean[0])
        errors.append(prediction.se_mean[0])
    assert np.mean(means) == pytest.approx(np.exp(0.5 + 0.8**2 / 2), rel=0.05)
    assert np.mean(errors) == pytest.approx(np.std(means), rel=0.25)


@lagged.BOTH
def test_the_lag_of_a_response_is_consistent_and_its_error_honest(model):
    fits = [lagged.fit(lagged.dynamic(seed), **model, n_subgroups=1) for seed in range(80)]
    estimates, errors = np.array([(f.params["lag(y)"], f.bse["lag(y)"]) for f in fits]).T
    assert abs(estimates.mean() - 0.5) < 0.01
    assert 0.85 < errors.mean() / estimates.std() < 1.2
    assert abs(fits[0].fit(domain_means=False).params["lag(y)"] - 0.5) > 0.06
    assert all(f.rho is None for f in fits)


def test_level_and_power_on_eight_domains():
    def found(**design):
        truths = (simulate(n_domains=8, seed=seed, **design) for seed in range(30))
        return sum(dense.fit(truth).n_subgroups > 1 for truth in truths)

    assert found(n_subgroups=1) <= 5
    assert found(n_subgroups=2, gap=8) >= 22


@pytest.mark.parametrize(
    "design",
    [
        {"n_domains": 18},
        {"n_domains": 200, "tail_df": 5},
        {"n_domains": 200, "n_rows": (1, 8)},
        {"n_domains": 60, "n_heterogeneous": 8},
    ],
    ids=["few", "heavy tails", "tiny domains", "correlated slopes"],
)
def test_no_subgroups_are_invented(design):
    counts = [dense.fit(simulate(n_subgroups=1, seed=s, **design)).n_subgroups for s in range(10)]
    assert counts.count(1) >= 8


def test_one_correlation_among_many_slopes_does_not_pass_for_two_subgroups():
    # Too few domains for a rich Ψ: equal variances must be allowed a factor.
    sets = (simulate(n_subgroups=1, n_domains=30, n_heterogeneous=12, seed=s) for s in range(20))
    assert sum(dense.fit(truth).n_subgroups == 1 for truth in sets) >= 19


def test_correlated_effects_do_not_pass_for_subgroups():
    """An intercept at the edge of the times correlates with the slope."""
    rng, domain, t = np.random.default_rng(0), *np.divmod(np.arange(72), 12)
    found = 0
    for _ in range(60):
        level, slope = rng.standard_normal((2, 6))
        y = level[domain] + slope[domain] * t / 5 + 0.7 * rng.standard_normal(72)
        data = pd.DataFrame({"y": y, "t": t, "domain": domain})
        found += mixed_transfer("y ~ 1 | t", data, groups="domain").n_subgroups > 1
    assert found <= 7


def test_clean_data_are_seldom_acted_on():
    assert sum(bool(choices.acted(choices.fit(choices.draw(seed=seed)))) for seed in range(40)) <= 2


@shapes.MISSHAPEN
def test_one_misshapen_population_is_mostly_one_subgroup(design):
    found = [results for _, results in shapes.fits(design | {"n_subgroups": 1}, family="gaussian")]
    assert sum(results.n_subgroups == 1 for results in found) >= 4
    # Or else the search would not have sliced it, and the peak would be untested.
    assert sum(results.selection.query("chosen")["skewed"].item() for results in found) >= 3


@shapes.UNEQUAL
def test_variances_are_mostly_chosen_when_the_data_ask(design, chosen):
    right = [
        results.n_subgroups == len(truth.alpha) and shapes.variances_chosen(results) == chosen
        for truth, results in shapes.fits(design)
    ]
    assert sum(right) >= 4


@pytest.mark.parametrize(("family", "cov_type"), [("ordinal", "nonrobust"), ("poisson", "cluster")])
def test_the_bootstrap_agrees_with_the_information_where_labels_are_sure(family, cov_type):
    data = families.study(family, [(-1, 0), (0, 3.5)], sd=0.4, n_domains=80, n_rows=12)
    results = families.fit(data, family=family, n_subgroups=2, cov_type=cov_type)
    drawn = results.bootstrap(79)
    assert drawn.bse.to_numpy() == pytest.approx(results.bse.to_numpy(), rel=0.35)
    assert (drawn.bias.abs() <= 0.6 * results.bse).all()


@pytest.mark.parametrize("method", ["kmeans", "cd-fusion"])
def test_a_baseline_recovers_the_papers_base_simulation(method):
    sims = [simulate("paper", seed=seed) for seed in range(5)]
    fits = [dense.fit(sim, method=method, cov_re=1, scale=2) for sim in sims]
    scores = [dense.agreement(s.subgroups, f.subgroups) for s, f in zip(sims, fits, strict=True)]
    assert np.mean(scores) >= 0.9


@pytest.mark.parametrize(("count", "most_missed"), [(2, 0), (4, 1)])
def test_the_seeds_reach_the_mixtures_best_maximum_more_than_once(count, most_missed):
    """Surplus subgroups make the likelihood rugged, and about one seed in ten then stops short."""
    data = cohort(size=200, gap=3)
    fits = [
        mixed_transfer(
            "y ~ x | t", data, groups="domain", method="mixture", n_subgroups=count, seed=seed
        )
        for seed in range(8)
    ]
    llf = np.array([results.llf for results in fits])
    assert (llf < llf.max() - 0.01).sum() <= most_missed
    for table in (results.selection for results in fits):
        assert table["chosen"][0] and table["n_starts"][0] > 1
        assert (np.diff(np.sort(table["criterion"])) > 0.01).all()
