import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist

from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import InputTypeError, OptionError


def true_residuals(simulation):
    data = simulation.data.assign(Intercept=1.0)
    alpha = simulation.alpha.loc[simulation.subgroups].set_axis(simulation.subgroups.index)
    theta = (alpha + simulation.random_effects).loc[data[simulation.groups]]
    heterogeneous = (data[theta.columns].to_numpy() * theta.to_numpy()).sum(axis=1)
    return data["y"] - data[simulation.beta.index] @ simulation.beta - heterogeneous


@pytest.mark.parametrize("design", ["panel", "paper"])
def test_the_labelled_truth_made_the_response(design):
    simulation = simulate(design, n_domains=4000, n_rows=(1, 30))
    residuals = true_residuals(simulation)
    assert residuals.mean() == pytest.approx(0, abs=0.03)
    assert residuals.var() == pytest.approx(simulation.scale, rel=0.03)
    assert_allclose(simulation.random_effects.cov(), simulation.cov_re, atol=0.08)


@pytest.mark.parametrize(
    ("design", "n_global", "n_heterogeneous", "formula", "columns"),
    [
        ("panel", None, None, "y ~ x1 + x2 | z1", "y x1 x2 z1 domain"),
        ("panel", 0, 1, "y ~ 1 | 1", "y domain"),
        ("paper", 1, 2, "y ~ 0 + x1 | 0 + z1 + z2", "y x1 z1 z2 domain"),
        ("paper", 0, 1, "y ~ 0 | 0 + z1", "y z1 domain"),
    ],
)
def test_formula_names_the_columns(design, n_global, n_heterogeneous, formula, columns):
    simulation = simulate(design, n_global=n_global, n_heterogeneous=n_heterogeneous)
    assert simulation.formula == formula
    assert list(simulation.data.columns) == columns.split()


def test_paper_defaults_are_its_base_case():
    simulation = simulate("paper")
    assert simulation.data.shape == (5000, 22)
    assert simulation.scale == 2
    assert_allclose(simulation.cov_re, np.eye(10))
    levels = [-3.7591, -1.3796, 1, 3.3796, 5.7591]
    assert_allclose(simulation.alpha["z1"], levels, atol=1e-4)
    assert_allclose(simulation.alpha["z2"], np.roll(levels, 1), atol=1e-4)
    assert simulation.data["x1"].corr(simulation.data["z10"]) == pytest.approx(0.3, abs=0.05)


def test_the_seed_fixes_the_data():
    pd.testing.assert_frame_equal(simulate(seed=3).data, simulate(seed=3).data)
    assert not simulate(seed=3).data.equals(simulate(seed=4).data)


def test_the_record_is_frozen_and_prints_briefly():
    simulation = simulate()
    assert repr(simulation) == "Simulation('y ~ x1 + x2 | z1', rows=6000, domains=200, subgroups=3)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        simulation.scale = 2


@pytest.mark.parametrize(("n_subgroups", "n_heterogeneous"), [(2, 2), (4, 1), (40, 3)])
def test_gap_is_the_smallest_distance_between_subgroups(n_subgroups, n_heterogeneous):
    simulation = simulate(n_subgroups=n_subgroups, n_heterogeneous=n_heterogeneous, gap=4.5)
    distances = pdist(simulation.alpha, "mahalanobis", VI=np.linalg.inv(simulation.cov_re))
    assert distances.min() == pytest.approx(4.5)


def test_subgroups_follow_the_shares_and_are_numbered_by_size():
    subgroups = simulate(n_domains=10_000, n_rows=1, shares=[1, 7, 2]).subgroups
    assert_allclose(subgroups.value_counts(normalize=True)[[1, 2, 3]], [0.7, 0.2, 0.1], atol=0.02)


def test_no_subgroup_is_empty():
    assert sorted(simulate(n_domains=4, n_subgroups=4).subgroups) == [1, 2, 3, 4]


def test_a_range_of_rows_includes_both_ends():
    assert set(simulate(n_rows=(2, 5)).data["domain"].value_counts()) == {2, 3, 4, 5}


@pytest.mark.parametrize(
    ("options", "moment", "at_least"),
    [({"tail_df": 6}, stats.kurtosis, 1.5), ({"skew": 0.5}, stats.skew, 1.4)],
)
def test_tails_and_skew_change_the_shape_but_not_the_covariance(options, moment, at_least):
    simulation = simulate(n_domains=50_000, n_rows=1, **options)
    assert moment(simulation.random_effects["Intercept"]) > at_least
    assert_allclose(simulation.random_effects.mean(), 0, atol=0.02)
    assert_allclose(simulation.random_effects.cov(), simulation.cov_re, rtol=0.06)


def test_noise_spread_is_that_of_the_log_residual_deviation():
    simulation = simulate(n_domains=1000, n_rows=200, noise_spread=0.5)
    deviations = true_residuals(simulation).groupby(simulation.data["domain"]).std()
    assert np.log(deviations).std() == pytest.approx(0.5, abs=0.04)
    assert (deviations**2).mean() == pytest.approx(simulation.scale, abs=0.12)


@pytest.mark.parametrize("correlation", [0.7, -0.5])
def test_serial_correlation_is_stationary_and_stays_within_domains(correlation):
    simulation = simulate(n_domains=40_000, n_rows=3, serial_correlation=correlation)
    two_domains = true_residuals(simulation).to_numpy().reshape(-1, 6)
    within = correlation ** np.abs(np.subtract.outer(range(3), range(3)))
    assert_allclose(np.cov(two_domains.T), np.kron(np.eye(2), within), atol=0.04)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"design": "panels"}, OptionError, "'panel' or 'paper'"),
        ({"n_domains": 0}, OptionError, "n_domains must be at least 1"),
        ({"n_domains": 1e3}, InputTypeError, "n_domains must be a whole number"),
        ({"n_domains": 2}, OptionError, "n_subgroups=3"),
        ({"n_rows": (9, 2)}, OptionError, r"Give \(2, 9\)"),
        ({"n_rows": (1, 2, 3)}, OptionError, "pair"),
        ({"n_heterogeneous": 0}, OptionError, "n_heterogeneous"),
        ({"shares": [1, 2]}, OptionError, "one share for each"),
        ({"shares": [1, 2, 0]}, OptionError, "shares must be above 0"),
        ({"shares": 0.5}, InputTypeError, "shares"),
        ({"gap": np.nan}, OptionError, "gap must be finite"),
        ({"gap": "6"}, InputTypeError, "gap must be a number"),
        ({"tail_df": 2}, OptionError, "tail_df must be above 2"),
        ({"serial_correlation": 1}, OptionError, "serial_correlation .* below 1"),
        ({"design": "paper", "gap": 3}, OptionError, "takes no gap"),
        ({"seed": -1}, OptionError, "seed"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        simulate(**options)


def test_spreads_and_noises_follow_the_order_of_shares():
    truth = simulate(n_domains=3000, n_subgroups=2, shares=[1, 3], spreads=[2, 0.5], noises=[3, 1])
    assert truth.subgroup_scale.tolist() == [1, 9]
    effects, data = truth.random_effects, truth.data
    theta = (truth.alpha.loc[truth.subgroups].to_numpy() + effects.to_numpy())[data["domain"]]
    noise = data["y"] - data[["x1", "x2"]] @ truth.beta - theta[:, 0] - theta[:, 1] * data["z1"]
    variances = noise.groupby(truth.subgroups[data["domain"]].to_numpy()).var()
    np.testing.assert_allclose(variances, truth.subgroup_scale, rtol=0.05)
    np.testing.assert_allclose(
        effects.groupby(truth.subgroups).cov(), truth.subgroup_cov_re, rtol=0.25
    )
    np.testing.assert_allclose(effects.cov(), truth.cov_re, rtol=0.2)


def test_effects_can_be_flat_or_skewed_along_one_direction():
    flat = simulate(n_domains=4000, n_rows=1, flat=True).random_effects["Intercept"]
    assert flat.abs().max() <= 3**0.5 and flat.var() == pytest.approx(1, abs=0.05)
    skews = simulate(n_domains=4000, n_rows=1, skew=[0, 0.6]).random_effects.skew()
    assert abs(skews["Intercept"]) < 0.15 and skews["z1"] > 1


def test_bounds_and_wild_rows_leave_the_other_rows_alone():
    clean, bounded = simulate().data["y"], simulate(floor=0.2, ceiling=0.1).data["y"]
    assert (bounded == bounded.min()).mean() == pytest.approx(0.2, abs=1e-3)
    assert (bounded == bounded.max()).mean() == pytest.approx(0.1, abs=1e-3)
    wild = simulate(wild=0.02)
    errors = (wild.data["y"] - clean).abs()
    assert errors[errors > 0].index.equals(wild.outliers) and errors[wild.outliers].min() >= 20
    assert len(wild.outliers) / len(clean) == pytest.approx(0.02, abs=0.006)
