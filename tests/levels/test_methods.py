"""The methods of the results keep the other levels' effects."""

import numpy as np
import pytest

from diffs_mixed.exceptions import IdentificationError, InputError, OptionError
from tests.levels.cases import PANEL, fit, pupils, states

SCHOOLS = pupils(n_schools=8, school_sd=4).assign(pupil=lambda d: d["domain"])
NESTED = {"groups": ["school", "pupil"], "time": "year", "n_subgroups": 1}
TREND = states(n_years=8).assign(y=lambda d: d["y"] + 3 * (d["year"] - 2000))
SHOCKED = states(exposure=2)


def test_refits_keep_the_groups_that_the_data_chose():
    chosen = fit("y ~ x | 1", SCHOOLS, **NESTED)
    named = fit("y ~ x | 1", SCHOOLS, other_groups="school", **NESTED)
    assert chosen.jackknife().to_numpy() == pytest.approx(named.jackknife().to_numpy())
    with pytest.raises(OptionError, match="cannot have other_groups"):
        chosen.compare_counts([1, 2])


def test_the_jackknife_keeps_the_intercept_of_the_first_time():
    results = fit("y ~ x | 1", TREND, time="year", time_effects=True, n_subgroups=1)
    assert results.jackknife().to_numpy() == pytest.approx(results.params.to_numpy(), abs=0.1)


def test_the_jackknife_refuses_halves_that_miss_a_shock():
    with pytest.raises(IdentificationError, match="fewer common shocks"):
        fit("y ~ 1 | x", SHOCKED, n_subgroups=1, **PANEL).jackknife()
