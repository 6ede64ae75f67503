"""The likelihood ratio takes nested fits of the same rows, and no others."""

import dask.dataframe as dd
import pytest

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import OptionError
from tests.longitudinal import panel

# A large mean must not hide a difference.
DATA = panel(rho=0.4).assign(y=lambda d: d["y"] + 1e6)
AR1 = {"correlation": "ar1"}


def fit(formula="y ~ 1 | x", data=DATA, **options):
    options = {"time": "year", "method": "gls", "reml": False} | options
    return mixed_transfer(formula, data, groups="domain", **options)


def loaded(results, folder):
    results.save(folder / "fit")
    return load(folder / "fit")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"domain_effects": True},
        AR1,
        AR1 | {"domain_effects": True, "weights": "weight"},
        {"robust": True},
        {"method": "mixture", "n_subgroups": 2},
        {"method": "diffs", "subgroups": "kind", "resid_var": "subgroup"},
    ],
)
def test_only_the_same_rows_are_compared(options, tmp_path):
    full = loaded(fit("y ~ v | x", **options), tmp_path)
    small = fit(data=DATA[::-1], **options)
    assert full.compare_lr_test(small)[::2] == pytest.approx((2 * (full.llf - small.llf), 1))
    changes = [
        {"y": DATA["y"] + (DATA.index == 5)},
        {"x": -DATA["x"]},
        {"domain": (DATA["domain"] + 2 * (DATA["year"] % 2)) % 30},
        *[{"weight": 2 * DATA["weight"]}] * ("weights" in options),
        *[{"year": 5 * DATA["year"] % 12}] * ("correlation" in options),
    ]
    for change in changes:
        with pytest.raises(OptionError, match="rows, responses or weights differ"):
            full.compare_lr_test(fit(data=DATA.assign(**change), **options))


def test_serial_errors_are_tested_against_independent_ones(tmp_path):
    full = fit(**AR1)
    for small in fit(time=None), loaded(fit(), tmp_path), fit(data=dd.from_pandas(DATA, 2)):
        assert full.compare_lr_test(small)[2] == 1
    assert loaded(full, tmp_path).compare_lr_test(fit())[2] == 1


def test_serial_fits_without_rows_are_compared_by_their_totals(tmp_path):
    full = loaded(fit("y ~ v | x", **AR1), tmp_path)
    assert full.compare_lr_test(loaded(fit(**AR1), tmp_path))[2] == 1
    other = loaded(fit(data=DATA.assign(y=1.3 * DATA["y"]), **AR1), tmp_path)
    with pytest.raises(OptionError, match="differ"):
        full.compare_lr_test(other)
