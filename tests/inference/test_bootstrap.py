import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import OptionError
from diffs_mixed.inference.refits import matched


def fit(simulation, **options):
    return mixed_transfer(simulation.formula, simulation.data, groups="domain", **options)


@pytest.fixture(scope="module")
def apart():
    return simulate(n_domains=60, n_subgroups=2, gap=12)


@pytest.fixture(scope="module")
def overlapping():
    simulation = simulate(n_domains=6000, n_subgroups=2, gap=3, n_rows=(4, 12))
    results = fit(simulation, n_subgroups=2)
    return simulation, results, results.bootstrap(19)


def test_the_push_of_hard_labels_is_removed(overlapping):
    simulation, results, boot = overlapping

    def gap(alpha):
        return np.linalg.norm(np.diff(np.reshape(alpha, (2, 2)), axis=0))

    truth = gap(simulation.alpha.to_numpy())
    known = results.fit(subgroups=results.subgroups, n_subgroups=None)
    corrected, hard = (gap(source.params.to_numpy()[2:]) for source in (boot, known))
    assert abs(corrected - truth) < (hard - truth) / 2
    np.testing.assert_allclose(boot.params + boot.bias, results.params)
    assert (boot.bse / known.bse).iloc[2:].mean() > 1.1


def test_doubtful_domains_are_the_unstable_ones(overlapping):
    _, results, boot = overlapping
    probability = results.domains["probability"]
    assert boot.stability.index.equals(probability.index)
    assert boot.stability[probability < 0.6].mean() < 0.65
    assert boot.stability[probability > 0.99].mean() > 0.95


@pytest.mark.parametrize("case", ["found", "given", "one", "known variances"])
@pytest.mark.slow
def test_certain_labels_give_the_usual_intervals(apart, case):
    options = {
        "found": {},
        "given": dict(subgroups=apart.subgroups.map({1: "b", 2: "a"})),
        "one": dict(method="gls"),
        "known variances": dict(cov_re=apart.cov_re, scale=apart.scale),
    }
    results = fit(apart, **options[case])
    boot = results.bootstrap(99)
    assert boot.conf_int().index.equals(results.params.index)
    assert (boot.bias.abs() < 0.7 * results.bse).all()
    np.testing.assert_allclose(boot.bse, results.bse, rtol=0.3)
    np.testing.assert_allclose(np.diff(boot.conf_int()), np.diff(results.conf_int()), rtol=0.35)
    np.testing.assert_allclose(np.diag(boot.cov_params()), boot.bse**2)
    assert boot.stability.min() > 0.95 and boot.n_failed == 0


def test_a_covariate_of_the_domains_keeps_its_coefficient(apart):
    rng = np.random.default_rng(1)
    data = apart.data.assign(w=rng.standard_normal(60)[apart.data["domain"]])
    results = mixed_transfer("y ~ x1 + x2 + w | z1", data.eval("y = y + 20 * w"), groups="domain")
    boot = results.bootstrap(39)
    assert boot.params["w"] == pytest.approx(20, abs=4 * results.bse["w"])
    assert boot.bse["w"] == pytest.approx(results.bse["w"], rel=0.45)


def test_merged_subgroups_are_reported_whole():
    simulation = simulate(n_domains=600, n_subgroups=2, gap=20, skew=0.6)
    merged = fit(simulation)
    assert merged._fit.grouping.mixture.count > merged.n_subgroups == 2
    boot = merged.bootstrap(19)
    assert (boot.bias.abs() < 3 * merged.bse).all()
    assert boot.stability.mean() > 0.99


def test_components_are_matched_by_the_domains_they_share():
    drawn = np.array([0, 0, 1, 1, 2, 2, 2])
    fitted = np.array([2, 2, 0, 0, 1, 1, 0])
    assert matched(np.eye(3)[:, fitted], drawn).tolist() == [1, 2, 0]


def test_intervals_need_enough_draws(overlapping):
    boot = overlapping[2]
    assert (np.diff(boot.conf_int(0.2)) < np.diff(boot.conf_int(0.05))).all()
    with pytest.raises(OptionError, match="at least 99 draws"):
        boot.conf_int(0.01)
    with pytest.raises(OptionError, match="alpha"):
        boot.conf_int(95)


def test_it_prints_with_and_without_intervals(apart, overlapping):
    assert "0.975]" in str(overlapping[2])
    assert "subgroup[2]:z1" in str(fit(apart).bootstrap(2))


def test_a_method_without_a_mixture_is_refused(apart):
    with pytest.raises(OptionError, match="diffs-paper"):
        fit(apart, method="diffs-paper").bootstrap()
