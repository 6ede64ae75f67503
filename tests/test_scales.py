"""Extreme but finite sizes give the right result, or an error that names them."""

import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import InputError, OptionError
from tests.longitudinal import panel

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DATA = panel(spread=0.3)


def fit(y=1.0, x=1.0, **options):
    data = DATA.assign(y=DATA["y"] * y, x=DATA["x"] * x)
    return mixed_transfer("y ~ v | x", data, groups="domain", **options)


@pytest.mark.parametrize("cov_type", ["nonrobust", "cluster"])
@pytest.mark.parametrize("units", [(1e130, 1), (1e-130, 1), (1e65, 1e-65), (1, 1e130)])
def test_units_change_no_test(units, cov_type):
    got, want = (fit(*each, subgroups="kind", cov_type=cov_type) for each in (units, (1, 1)))
    np.testing.assert_allclose(got.satterthwaite_df, want.satterthwaite_df, rtol=1e-4)
    np.testing.assert_allclose(got.tvalues, want.tvalues, rtol=1e-4)
    np.testing.assert_allclose(got.t_test(np.eye(5)).df_denom, want.satterthwaite_df, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e100, 1e-100])
def test_a_coefficient_that_cannot_be_squared_is_refused(unit):
    with pytest.raises(InputError, match="'x' and of the response"):
        fit(unit, 1 / unit)


@pytest.mark.parametrize("method", ["diffs", "diffs-paper"])
@pytest.mark.parametrize(
    "given",
    [{"cov_re": 1e300}, {"cov_re": np.full((2, 2), 1e14)}, {"scale": 1e-25}, {"scale": 1e100}],
)
def test_given_variances_that_rounding_would_hide_are_refused(given, method):
    with pytest.raises(OptionError, match="units"):
        fit(method=method, **given)


def test_a_vague_covariance_still_gives_the_fit_within_domains():
    vague, wide = (fit(method="gls", cov_re=size) for size in (1e10, 1e5))
    np.testing.assert_allclose(vague.beta, wide.beta, rtol=1e-4)
