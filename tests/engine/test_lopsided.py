"""One domain, or one row, that outweighs all the others."""

import numpy as np
import pandas as pd
import pytest

from diffs_mixed import MixedTransferModel, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import InputError, OutlierWarning
from tests.dense import agreement

TRUTH = simulate(n_domains=60, n_subgroups=2, n_rows=20, gap=10, seed=1)
DATA = TRUTH.data


def fit(data, **options):
    return mixed_transfer(TRUTH.formula, data, groups="domain", **options)


@pytest.mark.parametrize("weight", [1e3, 1e6, 1e9, 1e11])
def test_one_heavy_domain_is_one_precise_domain(weight):
    plain, first = fit(DATA, subgroups=TRUTH.subgroups), DATA["domain"] == 0
    data = DATA.assign(y=DATA["y"].mask(first, plain.fittedvalues), w=np.where(first, weight, 1))
    results = fit(data, weights="w")
    assert agreement(results.subgroups, TRUTH.subgroups) == 1
    assert results.converged
    assert results.llf >= results.fit(cov_re=plain.cov_re).llf - 1e-3
    np.testing.assert_allclose(results.cov_re, plain.cov_re, atol=0.03)


@pytest.mark.parametrize("n_rows", [1, 20])
def test_a_slip_in_a_covariate_is_named_and_the_optimum_reached(n_rows):
    data = DATA.assign(z1=DATA["z1"].mask(DATA.index < n_rows, 9_999_000))
    with pytest.warns(OutlierWarning, match="'z1' holds about 1e"):
        results = fit(data, subgroups=TRUTH.subgroups)
    for multiple in 0.5, 1, 2:
        assert results.llf >= results.fit(cov_re=multiple * TRUTH.cov_re).llf - 1e-3


def test_a_domain_of_slips_is_named_and_not_called_an_exact_fit():
    data = DATA.assign(y=DATA["y"].mask(DATA["domain"] == 7, 9_999_000))
    with pytest.raises(InputError, match=r"holds about 1e.07 in 1 domain: 7"):
        fit(data, robust=False)
    assert agreement(fit(data, robust=True).subgroups.drop(7), TRUTH.subgroups.drop(7)) == 1
    with pytest.warns(OutlierWarning, match=r"holds about -2e.04 in 1 domain: 7"):
        fit(data.replace(9_999_000, -20_000), robust=False)


@pytest.mark.parametrize("name", ["const", "one"])
def test_the_name_of_the_constant_does_not_matter(name):
    truth = simulate(n_domains=30, n_subgroups=2, n_heterogeneous=8, gap=8)
    data, fits = truth.data, []
    for constant in "Intercept", name:
        Z = pd.DataFrame({constant: 1.0} | {f"z{j}": data[f"z{j}"] + 50 for j in range(1, 8)})
        fits.append(MixedTransferModel(data["y"], data[["x1", "x2"]], Z, data["domain"]).fit())
    assert fits[0].llf == pytest.approx(fits[1].llf)
    assert fits[0].df_model == fits[1].df_model
