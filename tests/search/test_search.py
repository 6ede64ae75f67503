from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from diffs_mixed import mixed_transfer
from diffs_mixed.api.model import MixedTransferModel
from diffs_mixed.datasets import load_fertility, simulate
from diffs_mixed.engine.covariance import UNSTRUCTURED
from diffs_mixed.search import em, moves, order, race
from diffs_mixed.search.model import Batch
from diffs_mixed.search.order import _at_ranks
from diffs_mixed.search.search import pooled_start
from diffs_mixed.search.tuning import TUNING
from tests import dense
from tests.dense import said


@pytest.mark.parametrize(
    "design",
    [
        {"design": "paper"},
        {"n_domains": 100, "n_heterogeneous": 1, "gap": 8},
        {"n_domains": 400, "n_subgroups": 12, "n_heterogeneous": 3, "gap": 8},
        {"n_domains": 300, "tail_df": 5, "gap": 9},
        {"n_domains": 8000, "shares": [600, 398, 2], "n_rows": 12, "gap": 10},
    ],
    ids=["paper", "intercept only", "twelve", "heavy tails", "rare"],
)
def test_clear_subgroups_are_recovered(design):
    truth = simulate(**design, seed=0)
    results = dense.fit(truth)
    assert results.n_subgroups == len(truth.alpha)
    assert dense.agreement(results.subgroups, truth.subgroups) > 0.95


def test_a_covariate_constant_within_domains_does_not_pass_for_subgroups():
    truth = simulate(n_domains=200, n_subgroups=2, gap=8, seed=1)
    truth.data["sector"] = truth.data["domain"] % 2
    truth.data["y"] += 15 * truth.data["sector"]
    results = dense.fit(truth, "y ~ x1 + x2 + sector | z1")
    assert dense.agreement(results.subgroups, truth.subgroups) > 0.95
    assert abs(results.beta["sector"] - 15) < 4 * results.beta_se["sector"]


def test_a_domain_covariate_that_differs_between_subgroups_does_not_hide_them():
    truth = simulate(n_domains=120, n_heterogeneous=1, gap=12, seed=0)
    level = truth.alpha["Intercept"][truth.subgroups].to_numpy() / 12
    wealth = level + np.random.default_rng(0).normal(size=120)
    truth.data["wealth"] = wealth[truth.data["domain"]]
    results = dense.fit(truth, "y ~ x1 + x2 + wealth")
    assert dense.agreement(results.subgroups, truth.subgroups) == 1
    assert abs(results.beta["wealth"]) < 4 * results.beta_se["wealth"]


def test_require_gap_leaves_a_remote_domain_alone():
    truth = simulate(n_domains=90, gap=10, seed=0)
    truth.data["y"] += 300 * (truth.data["domain"] == 7)
    results = dense.fit(truth, require_gap=True)
    assert (results.n_subgroups, results.n_separated) == (4, 3)


def lines(n_domains, n_rows, random_sd, seed=0):
    """Two subgroups that differ in intercept and slope, with random intercepts only."""
    rng = np.random.default_rng(seed)
    domain = np.repeat(np.arange(n_domains), n_rows)
    x, z, noise = rng.normal(size=(3, len(domain)))
    effects = random_sd * rng.normal(size=n_domains)
    y = x + (domain % 2) * (8 + 2 * z) + effects[domain] + noise / 2
    return pd.DataFrame({"y": y, "x": x, "z": z, "domain": domain})


@pytest.mark.parametrize(
    ("random", "n_rows", "random_sd"), [("1", 8, 3), ("x + z", 8, 1), ("0", 5, 0), ("0", 1, 0)]
)
def test_random_terms_may_differ_from_the_heterogeneous(random, n_rows, random_sd):
    results = mixed_transfer(
        f"y ~ x | z | {random}", lines(200, n_rows, random_sd), groups="domain"
    )
    assert results.n_subgroups == 2
    assert dense.agreement(results.subgroups, np.arange(200) % 2) > 0.9


def test_a_binary_slope_that_is_constant_in_most_domains():
    data = lines(300, 6, 1)
    data["treated"] = (
        np.where(data["domain"] % 5 == 0, data["z"] > 0, data["domain"] % 3 == 0) * 1.0
    )
    data["y"] += (data["domain"] % 2) * (3 * data["treated"] - 2 * data["z"])
    results = mixed_transfer("y ~ x | treated", data, groups="domain")
    assert dense.agreement(results.subgroups, np.arange(300) % 2) > 0.95
    assert results.domain_params.loc[1].isna().tolist() == [False, True]
    assert results.domain_params.loc[3].isna().all()


def test_subgroups_along_one_slope_are_found_among_many():
    truth = simulate(n_domains=200, n_subgroups=1, n_heterogeneous=6, seed=0)
    kinds = np.arange(200) % 3
    truth.data["y"] += 3.5 * kinds[truth.data["domain"]] * truth.data["z5"]
    truth.data["y"] += 10 * np.random.default_rng(0).normal(size=200)[truth.data["domain"]]
    assert dense.agreement(dense.fit(truth).subgroups, kinds) > 0.9


def test_a_fixed_count_includes_a_subgroup_too_rare_for_the_sample():
    truth = simulate(n_domains=20_000, shares=[6000, 3997, 3], n_rows=10, gap=14, seed=1)
    found = dense.fit(truth, n_subgroups=3).subgroups
    assert found.value_counts()[3] == truth.subgroups.value_counts()[3]


def test_six_domains_are_calibrated_by_simulation():
    far = [simulate(n_domains=6, n_subgroups=2, gap=15, seed=seed) for seed in range(3)]
    assert sum(dense.fit(truth).n_subgroups == 2 for truth in far) >= 2
    none = dense.fit(simulate(n_domains=6, n_subgroups=1, seed=0))
    assert none.n_subgroups == 1
    assert "weak evidence" in said(none)


@pytest.mark.parametrize("count", [1, 2, 7, 25, 39])
def test_a_fixed_count_is_met_exactly(count):
    results = dense.fit(simulate(n_domains=40, seed=2), n_subgroups=count)
    assert results.subgroups.value_counts().sort_index().is_monotonic_decreasing
    assert results.subgroups.nunique() == results.n_subgroups == count
    assert results.selection.query("chosen")["n_subgroups"].tolist() == [count]


def test_require_gap_joins_slices_and_keeps_kinds():
    sliced = mixed_transfer("fertility ~ 1 | decade", load_fertility(), groups="country")
    assert sliced.n_subgroups > 1
    joined = sliced.fit(require_gap=True)
    assert joined.n_subgroups == sliced.n_separated == 1
    assert joined.selection.query("chosen")["n_subgroups"].tolist() == [1]
    assert dense.fit(simulate(gap=8, seed=0), require_gap=True).n_subgroups == 3


def test_fertility_falls_into_stages():
    results = mixed_transfer("fertility ~ 1 | decade", load_fertility(), groups="country")
    assert 3 <= results.n_subgroups <= 6
    levels = results.alpha["Intercept"][results.subgroups[["Sweden", "Mexico", "Niger"]]]
    assert levels.is_monotonic_increasing and levels.is_unique


def test_the_answer_is_the_same_for_any_number_of_threads(monkeypatch):
    truth = simulate(n_domains=30_000, n_rows=(2, 8), seed=0)
    fits = []
    for threads in "13":
        monkeypatch.setenv("DIFFS_MIXED_THREADS", threads)
        fits.append(dense.fit(truth))
    pd.testing.assert_series_equal(fits[0].params, fits[1].params, check_exact=True)
    pd.testing.assert_frame_equal(fits[0].domains, fits[1].domains, check_exact=True)


units = st.sampled_from([1e-6, 0.01, 3.0, 1e6])
origins = st.sampled_from([0.0, -7.0, 2020.0])


@settings(max_examples=15, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    st.integers(0, 999), st.sampled_from([20, 90, 700]), st.tuples(*[st.tuples(units, origins)] * 3)
)
def test_order_names_units_and_origins_change_nothing(seed, n_domains, changes):
    truth = simulate(n_domains=n_domains, n_heterogeneous=3, n_rows=(1, 20), gap=4, seed=seed)
    data = truth.data.sample(frac=1, random_state=seed)
    names = np.random.default_rng(seed).permutation(n_domains).astype(str)
    data["domain"] = names[data["domain"]]
    for column, (unit, origin) in zip(["y", "x1", "z1"], changes, strict=True):
        data[column] = (data[column] + origin) * unit
    before, after = dense.fit(truth), mixed_transfer(truth.formula, data, groups="domain")
    np.testing.assert_array_equal(after.subgroups[names], before.subgroups)
    np.testing.assert_allclose(after.resid.sort_index() / changes[0][0], before.resid, atol=1e-3)
    np.testing.assert_allclose(after.membership.loc[names], before.membership, atol=1e-3)


def test_the_worst_fitting_domains_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr("diffs_mixed.base.linalg._BLOCK_ENTRIES", 1)
    rng = np.random.default_rng(0)
    rank, distances = rng.integers(1, 4, 810), rng.chisquare(2, 810)
    expected = np.argsort((rank - distances) / np.sqrt(rank))[:30]
    np.testing.assert_array_equal(moves._worst_fitting(distances, rank, 30), expected)


def test_a_gaussian_cloud_in_many_directions_promises_no_split():
    points = np.random.default_rng(0).normal(size=(2, 100, 40))
    points[1, :40, 0] += 9
    points[1, 80:] = 0
    scores, sides, _ = moves._best_divisions(points, np.array([100, 80]))
    assert scores[0] < TUNING.clear_split < scores[1]
    assert sorted(side.nonzero()[0].tolist() for side in sides[1]) == [
        [*range(40)],
        [*range(40, 80)],
    ]


def test_order_statistics_among_ties():
    values = np.random.default_rng(0).integers(9, size=400).astype(float)
    ranks = np.random.default_rng(1).permutation(400)[:25]
    positions = _at_ranks(values, ranks)
    assert len(set(positions)) == 25
    np.testing.assert_array_equal(values[positions], np.sort(values)[ranks])


@pytest.mark.parametrize("n_domains", [8, 200, 5000])
def test_the_seed_changes_nothing(n_domains):
    truth = simulate(n_domains=n_domains, gap=3, seed=1)
    first, second = (dense.fit(truth, seed=seed) for seed in range(2))
    pd.testing.assert_frame_equal(first.membership, second.membership, check_exact=True)


def test_the_count_of_a_continuum_does_not_hang_on_which_domains_are_linked(monkeypatch):
    model = MixedTransferModel.from_formula(
        "fertility ~ 1 | decade", load_fertility(), groups="country"
    )
    counts, rng = {model.fit().n_subgroups}, np.random.default_rng(0)
    monkeypatch.setattr(order, "evenly_spread", lambda size, most: rng.permutation(size)[:most])
    assert {model.fit().n_subgroups for _ in range(4)} == counts


@pytest.mark.parametrize("size", [1, 2, 12, 1000, 2310])
def test_any_first_few_of_the_order_are_spread_over_all(size):
    ranks = order.evenly_spread(size, size)
    assert sorted(ranks) == [*range(size)]
    assert np.diff(np.sort(ranks[:20]), prepend=0, append=size).max() <= max(size / 8, 1)


def test_typical_domains_set_the_same_step_however_the_rest_are_cut_into_blocks(monkeypatch):
    evidence = dense.fit(simulate(n_domains=500, n_subgroups=1))._fit.problem.evidence
    evidence = replace(evidence, typical=evidence.take(np.arange(100)))
    batch = Batch.of([pooled_start(evidence, UNSTRUCTURED)])
    expected = 5 * em.moments(evidence.typical, batch).dispersion
    np.testing.assert_allclose(em.moments(evidence, batch).dispersion, expected)
    monkeypatch.setattr("diffs_mixed.base.linalg._BLOCK_ENTRIES", 1)
    assert len(em.blocks_for(evidence, batch)) > 1
    np.testing.assert_allclose(em.moments(evidence, batch).dispersion, expected)


def test_domains_are_linked_when_their_levels_are_vast_beside_their_noise():
    for seed in range(5):
        rng, domain = np.random.default_rng(seed), np.arange(120) // 4
        x, z, errors = rng.standard_normal((3, 120))
        y = 9 * (domain % 2) + (1 + rng.standard_normal(30)[domain]) * x + errors
        data = pd.DataFrame({"y": 1 + 1e-7 * y, "x": 1e9 + 1e6 * x, "z": z, "domain": domain})
        results = mixed_transfer("y ~ 0 + x | 0 + z | 1", data, groups="domain", n_subgroups=2)
        assert np.isfinite(results.params).all()


def test_a_creeping_candidate_gets_further_with_longer_steps(monkeypatch):
    truth = simulate(n_domains=300, n_subgroups=1, seed=0)
    evidence = dense.fit(truth, n_subgroups=1)._fit.problem.evidence
    (one,) = race.refine(evidence, [pooled_start(evidence, UNSTRUCTURED)])
    starts = moves.Neighbourhood(evidence, one).splits(2)

    def reached():
        return [end.criterion for end in race.refine(evidence, starts, tolerance=0, most_steps=15)]

    longer = reached()
    monkeypatch.setattr(race, "TUNING", TUNING._replace(overshoot=0))
    assert np.less(longer, reached()).all()
