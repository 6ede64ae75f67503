"""The results as statsmodels' users and tools meet them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import DiffsMixedError, InputError


@pytest.fixture(scope="module", params=["nonrobust", "cluster"])
def results(request):
    truth = simulate(n_domains=30, n_rows=(3, 20))
    options = {"subgroups": truth.subgroups, "cov_type": request.param}
    return mixed_transfer(truth.formula, truth.data, groups="domain", **options)


def test_tests_of_single_coefficients_agree_with_the_table(results):
    test = results.t_test(np.eye(len(results.params)))
    assert_allclose(test.pvalue, results.pvalues)
    assert_allclose(test.conf_int(0.1), results.conf_int(0.1))
    assert_allclose(test.summary_frame()["std err"], results.bse)
    name = "subgroup[2]:z1"
    for single in results.t_test(f"{name} = 0"), results.f_test(f"{name} = 0"):
        assert single.df_denom == pytest.approx(results.satterthwaite_df[name])
        assert float(single.pvalue) == pytest.approx(results.pvalues[name])
        assert str(single)


def test_strings_and_matrices_say_the_same(results):
    written = results.f_test("x1 = -0.7, subgroup[1]:z1 = subgroup[2]:z1")
    matrix = np.zeros((2, 8))
    matrix[0, 0], matrix[1, [3, 5]] = 1, [1, -1]
    given = results.wald_test((matrix, [-0.7, 0]))
    assert_allclose([written.fvalue, written.df_denom], [given.fvalue, given.df_denom])
    gaps = matrix @ results.params - [-0.7, 0]
    wald = gaps @ np.linalg.solve(results.cov_params(matrix), gaps)
    assert results.wald_test((matrix, [-0.7, 0]), use_f=False).statistic == pytest.approx(wald)
    own = results.f_test((matrix, [-0.7, 0]), cov_p=2 * results.cov_params())
    assert (own.fvalue, own.df_denom) == (pytest.approx(wald / 4), results.df_resid)


def test_redundant_rows_are_not_counted(results):
    needed = results.f_test("x1 = 0, x2 = 1")
    repeated = results.f_test("x1 = 0, x2 = 1, x1 + x2 = 1")
    assert repeated.df_num == 2
    assert repeated.fvalue == pytest.approx(needed.fvalue)


def test_every_view_of_the_covariance_agrees(results):
    covariance, last = results.cov_params().to_numpy(), [6, 7, 0, 1]
    assert_allclose(np.sqrt(np.diag(covariance)), results.bse)
    errors, roots = results._coefficients.errors, results._coefficients.roots
    assert_allclose(errors.middle.by_subgroup(roots)[2], covariance[np.ix_(last, last)])
    assert_allclose(results.cov_params(column=last), covariance[np.ix_(last, last)])
    equal = "subgroup[1]:Intercept = subgroup[3]:Intercept, subgroup[1]:z1 = subgroup[3]:z1"
    wald = results.wald_test(equal, use_f=False).statistic
    assert results.separation_tests["statistic"][1] == pytest.approx(wald)


@pytest.mark.parametrize(
    "hypothesis", ["x9 = 0", "x1 =", "x1 * x2 = 0", "", np.eye(3), np.zeros(8), [np.nan] * 8, None]
)
def test_a_bad_hypothesis_is_this_packages_error(results, hypothesis):
    for test in results.t_test, results.f_test:
        with pytest.raises(InputError, match="hypothesis"):
            test(hypothesis)


def test_contradictory_rows_are_refused(results):
    with pytest.raises(InputError, match="contradict"):
        results.f_test("x1 = 0, x1 = 1")


@pytest.mark.parametrize("alpha", [0, 95, np.nan, "0.05"])
def test_a_bad_level_is_this_packages_error(results, alpha):
    for method in results.conf_int, results.summary:
        with pytest.raises(DiffsMixedError, match="alpha"):
            method(alpha)


def test_inherited_methods_that_cannot_work_say_what_to_use(results):
    for call, remedy in [
        (results.wald_test_terms, "wald_test"),
        (lambda: results.t_test_pairwise("x1"), "separation_tests"),
        (lambda: results.load("fit"), "diffs_mixed.load"),
    ]:
        with pytest.raises(DiffsMixedError, match=remedy):
            call()


def test_summary_col_lists_the_coefficients(results):
    table = str(summary_col([results, results.fit(reml=False)], stars=True))
    assert "subgroup[3]:z1" in table
    assert f"({results.bse['x1']:.4f})" in table


def test_results_pickle_once_their_df_are_known(results):
    expected = results.pvalues
    assert_allclose(pickle.loads(pickle.dumps(results)).pvalues, expected)
