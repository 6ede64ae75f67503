import pickle

import numpy as np
import pandas as pd
import pytest
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import summary_col

from diffs_mixed import MixedTransferModel, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import DiffsMixedError, InputError, OptionError
from tests import dense

TRUTH = simulate(n_domains=60, n_rows=12, gap=8, seed=0)


@pytest.fixture(scope="module")
def results():
    return dense.fit(TRUTH)


def test_a_refit_keeps_other_options_and_leaves_the_first_fit_alone(results):
    before, data = results.params.copy(), TRUTH.data.copy()
    second = results.fit(reml=False).fit(n_subgroups=2)
    pd.testing.assert_series_equal(
        second.params, dense.fit(TRUTH, reml=False, n_subgroups=2).params
    )
    pd.testing.assert_series_equal(results.params, before)
    pd.testing.assert_frame_equal(TRUTH.data, data)
    assert results.fit() is results
    assert len(results.t_test(np.eye(8)).effect) == 8


def test_a_refit_does_not_read_the_rows_again(results, monkeypatch):
    monkeypatch.setattr(type(results.model._source), "summarise", None)
    assert results.fit(method="gls").n_subgroups == 1


def test_arrays_give_the_formulas_fit(results):
    data = TRUTH.data
    het = np.c_[np.ones(len(data)), data["z1"] + 100]
    model = MixedTransferModel(
        data["y"].to_numpy(), data[["x1", "x2"]].to_numpy(), het, data["domain"]
    )
    np.testing.assert_allclose(model.fit().membership, results.membership, atol=1e-6)
    np.testing.assert_allclose(model.fit().fittedvalues, results.fittedvalues, atol=1e-5)


def test_the_formula_sees_the_callers_functions(results):
    def doubled(values):
        return 2 * values

    again = mixed_transfer("y ~ doubled(x1) + x2 | z1", TRUTH.data, groups="domain")
    assert again.beta["doubled(x1)"] == pytest.approx(results.beta["x1"] / 2)


def test_statsmodels_tools_accept_the_results(results):
    assert isinstance(results, LikelihoodModelResults)
    test = results.t_test("subgroup[1]:z1 = subgroup[2]:z1")
    assert test.effect.item() == pytest.approx(results.alpha["z1"][1] - results.alpha["z1"][2])
    assert results.f_test("x1 = 0").fvalue == pytest.approx(results.tvalues["x1"] ** 2)
    assert "subgroup[3]:z1" in str(summary_col([results, results.fit(method="gls")]))


def test_fitted_values_and_residuals_add_up(results):
    data = TRUTH.data
    local = results.alpha.loc[results.subgroups].to_numpy() + results.random_effects.to_numpy()
    intercept, slope = local[data["domain"]].T
    expected = data[["x1", "x2"]] @ results.beta + intercept + slope * data["z1"]
    np.testing.assert_allclose(results.fittedvalues, expected)
    np.testing.assert_allclose(results.resid, data["y"] - expected, atol=1e-12)


def test_a_known_partition_keeps_its_labels():
    names = TRUTH.subgroups.map({1: "c", 2: "a", 3: "b"})
    results = dense.fit(TRUTH, subgroups=names.to_dict())
    assert results.subgroups.tolist() == names.tolist()
    assert results.alpha.index.tolist() == ["a", "b", "c"]
    assert results.params["subgroup[c]:z1"] == results.alpha.loc["c", "z1"]


def test_models_and_results_pickle(results):
    assert str(pickle.loads(pickle.dumps(results)).summary()) == str(results.summary())
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(results.model)).fit().bse, results.bse)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_subgroup": 2}, "Did you mean 'n_subgroups'"),
        ({"method": "difs-paper"}, "Did you mean 'diffs-paper'"),
        ({"n_subgroups": 61}, "only 60 domains"),
        ({"n_subgroups": 2.5}, "whole number"),
        ({"nu": 1}, "nu must be"),
        ({"reml": "no"}, "True or False"),
        ({"scale": float("nan")}, "scale must be"),
        ({"method": "gls", "n_subgroups": 2}, "one subgroup"),
        ({"method": "diffs-paper", "n_subgroups": 2}, "from nu"),
        ({"require_gap": True, "n_subgroups": 2}, "fixes their count"),
        ({"cov_re": np.eye(3)}, "shape"),
        ({"cov_re": [[1, 2], [2, 1]]}, "semidefinite"),
        ({"cov_re": 1, "cov_structure": "diagonal"}, "cov_structure"),
        ({"subgroups": {0: "a"}}, "no label for 59 domains"),
        ({"subgroups": [1, 2]}, "dict or Series"),
    ],
)
def test_bad_options_are_named(results, options, message):
    with pytest.raises(DiffsMixedError, match=message) as caught:
        results.fit(**options)
    assert isinstance(caught.value, ValueError | TypeError)


def test_an_unknown_domain_is_named(results):
    with pytest.raises(DiffsMixedError, match="no domain '3'"):
        results.standardized_difference(1, "3")


@pytest.mark.parametrize("unit", [1e100, 1e-100])
def test_scales_that_cannot_be_squared_are_refused(unit):
    data = simulate(n_domains=30).data
    with pytest.raises(InputError, match="Change their units"):
        mixed_transfer(
            "y ~ 1 | z1", data.assign(y=data["y"] * unit, z1=data["z1"] / unit), groups="domain"
        )
    for options in {"cov_re": 1e300}, {"scale": unit}:
        with pytest.raises(OptionError, match="units"):
            mixed_transfer("y ~ 1 | z1", data, groups="domain", **options)
