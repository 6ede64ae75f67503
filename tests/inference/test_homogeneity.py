import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import IdentificationError, InputTypeError, OptionError


def fit(simulation, **options):
    return mixed_transfer(simulation.formula, simulation.data, groups="domain", **options)


@pytest.fixture(scope="module")
def two():
    return simulate(n_domains=40, n_subgroups=2, gap=8)


@pytest.mark.parametrize("tail_df", [None, 4])
@pytest.mark.slow
def test_pvalues_are_not_small_without_subgroups(tail_df):
    cases = (simulate(n_domains=40, n_subgroups=1, tail_df=tail_df, seed=s) for s in range(16))
    pvalues = [fit(c, method="gls").homogeneity_test(4, s).pvalue for s, c in enumerate(cases)]
    # Uniform on 0.2, 0.4, ..., 1: the mean of 16 is 0.6 with a standard error of 0.07.
    assert 0.38 < np.mean(pvalues) < 0.82


@pytest.mark.parametrize(("n_domains", "n_subgroups"), [(10, 2), (60, 2), (80, 8), (900, 2)])
def test_clear_subgroups_beat_every_draw(n_domains, n_subgroups):
    simulation = simulate(n_domains=n_domains, n_subgroups=n_subgroups, gap=15)
    test = fit(simulation, method="gls").homogeneity_test(9)
    assert test.pvalue == 0.1
    assert test.statistic > 0 and test.n_failed == 0


def test_heavy_tails_reach_the_draws():
    heavy = simulate(n_domains=500, n_subgroups=1, tail_df=3)
    assert fit(heavy, method="gls").homogeneity_test(1).tail_df < 6


def test_the_fits_method_and_partition_play_no_part(two):
    results = fit(two)
    expected = results.homogeneity_test(3)
    for options, note in [
        (dict(method="diffs-paper"), "default search"),
        (dict(subgroups=two.subgroups), "given partition"),
        (dict(n_subgroups=3), "Flat-topped"),
    ]:
        test = results.fit(**options).homogeneity_test(3)
        assert test.statistic == pytest.approx(expected.statistic)
        np.testing.assert_allclose(test.null_statistics, expected.null_statistics)
        assert note in test.notes[0]


def test_given_variances_are_part_of_the_null(two):
    test = fit(two, cov_re=two.cov_re, scale=two.scale).homogeneity_test(4)
    assert "given covariance" in test.null
    assert test.pvalue == 0.2 and test.tail_df == np.inf


def test_it_prints_its_null_and_pvalue(two):
    text = str(fit(two).homogeneity_test(4))
    assert "H0: All domains share one α" in text
    assert "P-value: 0.2000 (the least" in text


def test_three_domains_are_refused():
    with pytest.raises(IdentificationError, match="3 domains"):
        fit(simulate(n_domains=3, n_subgroups=1)).homogeneity_test()


@pytest.mark.parametrize("method", ["homogeneity_test", "bootstrap"])
def test_arguments_are_checked(two, method):
    call = getattr(fit(two, method="gls"), method)
    with pytest.raises(OptionError, match="n_boot"):
        call(n_boot=0)
    with pytest.raises(InputTypeError, match="n_boot"):
        call(n_boot=99.0)
    with pytest.raises(OptionError, match="seed"):
        call(seed=-1)


def test_skewed_effects_are_part_of_the_null():
    truths = [simulate(n_domains=120, n_subgroups=1, skew=0.8, seed=seed) for seed in range(8)]
    tests = [fit(truth).homogeneity_test(9) for truth in truths]
    # Against symmetric draws these gains would all be the largest.
    assert np.median([test.statistic for test in tests]) > 5
    assert sum(test.pvalue <= 0.1 for test in tests) <= 2


def test_a_lattice_that_a_brief_search_misses_gets_the_whole_search():
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    level, slope = np.divmod(domain % 25, 5) + rng.normal(0, 0.05, (2, 200))[:, domain]
    z, noise = rng.standard_normal((2, len(domain)))
    data = {"y": level + slope * z + 0.1 * noise, "z": z, "domain": domain}
    results = mixed_transfer("y ~ 1 | z", data, groups="domain")
    criteria = results.selection.groupby("n_subgroups")["criterion"].min()
    assert results.homogeneity_test(1).statistic == pytest.approx(criteria[1], rel=0.1)


def test_a_draw_does_not_depend_on_those_beside_it(two):
    few, many = (fit(two).homogeneity_test(n_boot).null_statistics for n_boot in (2, 20))
    np.testing.assert_allclose(few, many[:2], atol=1e-6)
