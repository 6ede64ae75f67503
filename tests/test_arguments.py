"""Arguments and attributes that statsmodels users reach for, and their refusals."""

import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import (
    DiffsMixedError,
    InputError,
    OptionError,
)
from tests.reading.frames import fit, panel

DATA = panel().assign(s=lambda frame: frame["g"] % 2)


def test_statsmodels_habits():
    results = fit(DATA, subgroups="s")
    assert results.df_model == 4
    assert results.cov_params(column="x") == pytest.approx(results.bse["x"] ** 2)
    names = ["subgroup[1]:z", "x"]
    want = results.cov_params().loc[names, names]
    np.testing.assert_allclose(results.cov_params(column=names), want)
    with pytest.raises(InputError, match="'v'"):
        results.cov_params(column="v")
    summary = results.summary()
    summary.add_extra_txt(["Mine."])
    assert all("Mine." in text for text in (str(summary), summary.as_html(), summary.as_latex()))


def test_one_domain_has_no_pairs():
    results = fit(DATA)
    assert results.pairwise_tests(3).empty


def test_gls_conflicts_with_a_partition():
    with pytest.raises(OptionError, match="gives the partition"):
        fit(DATA, method="gls", subgroups="s")


@pytest.mark.parametrize("eval_env", [{}, 999, -1])
def test_unusable_eval_env(eval_env):
    with pytest.raises(DiffsMixedError, match="eval_env"):
        mixed_transfer("y ~ x", DATA, groups="g", eval_env=eval_env)


@pytest.mark.parametrize("name", "xy")
@pytest.mark.parametrize(("factor", "word"), [(1e170, "large"), (1e-170, "small")])
def test_extreme_magnitudes(name, factor, word):
    with pytest.raises(InputError, match=f"'{name}'.*too {word}"):
        fit(DATA.assign(**{name: DATA[name] * factor}))
