"""Fits for a known partition against the answers that reference/make_lme4.R stored."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from diffs_mixed import mixed_transfer

REFERENCE = Path(__file__).parent / "reference" / "lme4"
CASES = {path.stem: json.loads(path.read_text()) for path in sorted(REFERENCE.glob("*.json"))}
WITH_RANDOM_TERMS = [name for name, case in CASES.items() if case["random_names"]]
# On the boundary lmerTest's degrees of freedom depend on how lme4 parametrises the covariance.
INTERIOR = [name for name, case in CASES.items() if not case["expected"]["singular"]]


@cache
def fit(name):
    data = pd.read_csv(REFERENCE / f"{name}.csv")
    return mixed_transfer(CASES[name]["formula"], data, **CASES[name]["options"])


def f_test(name):
    case, results = CASES[name], fit(name)
    contrasts = pd.DataFrame(case["contrasts"], columns=case["param_names"], dtype=float)
    return results.f_test(contrasts[results.params.index].to_numpy())


def random_deviations(expected):
    """Units for the random columns, kept above zero for a variance on the boundary."""
    return np.sqrt(np.diag(expected["cov_re"])) + 1e-3 * np.sqrt(expected["scale"])


@pytest.mark.parametrize("name", CASES)
def test_coefficients_and_standard_errors(name):
    results, names, expected = fit(name), CASES[name]["param_names"], CASES[name]["expected"]
    assert sorted(results.params.index) == sorted(names)
    assert_allclose((results.params[names] - expected["params"]) / expected["bse"], 0, atol=1e-3)
    assert_allclose(results.bse[names], expected["bse"], rtol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_criteria(name):
    results, expected = fit(name), CASES[name]["expected"]
    assert results.converged
    assert results.nobs == len(expected["fittedvalues"])
    assert results.llf == pytest.approx(expected["llf"], abs=1e-5)
    assert results.aic == pytest.approx(expected["aic"], abs=2e-5)
    assert results.bic == pytest.approx(expected["bic"], abs=2e-5)


@pytest.mark.parametrize("name", CASES)
def test_variances(name):
    results, names, expected = fit(name), CASES[name]["random_names"], CASES[name]["expected"]
    assert results.scale == pytest.approx(expected["scale"], rel=1e-3)
    assert results.singular == expected["singular"]
    assert sorted(results.cov_re.columns) == sorted(names)
    if names:
        deviations = random_deviations(expected)
        errors = results.cov_re.loc[names, names].to_numpy() - expected["cov_re"]
        assert_allclose(errors / np.outer(deviations, deviations), 0, atol=5e-3)


@pytest.mark.parametrize("name", WITH_RANDOM_TERMS)
def test_random_effects(name):
    names, expected = CASES[name]["random_names"], CASES[name]["expected"]
    errors = fit(name).random_effects[names].to_numpy() - expected["random_effects"]
    assert_allclose(errors / random_deviations(expected), 0, atol=5e-3)


@pytest.mark.parametrize("name", CASES)
def test_fitted_values(name):
    expected = CASES[name]["expected"]
    tolerance = 5e-3 * np.sqrt(expected["scale"])
    assert_allclose(fit(name).fittedvalues, expected["fittedvalues"], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_f_statistic(name):
    assert_allclose(f_test(name).fvalue, CASES[name]["expected"]["f_value"], rtol=2e-3)


@pytest.mark.parametrize("name", INTERIOR)
def test_satterthwaite_df_of_each_parameter(name):
    found = fit(name).satterthwaite_df[CASES[name]["param_names"]]
    assert_allclose(found, CASES[name]["expected"]["satterthwaite_df"], rtol=0.01)


@pytest.mark.parametrize("name", INTERIOR)
def test_satterthwaite_df_of_an_f_test(name):
    assert f_test(name).df_denom == pytest.approx(CASES[name]["expected"]["f_df_denom"], rel=0.01)
