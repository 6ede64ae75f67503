"""The analyses that follow a fit are of its own subgroups."""

import numpy as np
import pandas as pd
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import IdentificationError
from tests.longitudinal import cohort


def test_subgroups_that_the_mixture_draws_otherwise_are_refused():
    data = cohort(size=400)
    # Four slices of two kinds, which no Gaussian mixture follows.
    results = mixed_transfer(
        "y ~ x | t", data, groups="domain", method="least-squares", n_subgroups=4
    )
    for analyse, name in (results.compare_outcome, "outcome"), (results.fit_membership, "w"):
        with pytest.raises(IdentificationError, match=r"draws subgroup.*default method"):
            analyse(name)
    means = results.fit(method="mixture", n_subgroups=2).compare_outcome("outcome").means
    np.testing.assert_allclose(np.sort(means), [0, 1], atol=0.3)


def test_under_heavy_tails_the_searchs_own_mixture_stands_in():
    """The Gaussian mixture would give one subgroup to the tails."""
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(3000), 4)
    w = rng.standard_normal(3000)
    kind = rng.logistic(size=3000) < w
    y = (3.5 * kind + rng.standard_t(3, 3000))[domain] + 0.5 * rng.standard_normal(len(domain))
    columns = {"y": y, "w": w[domain], "outcome": 1.0 * kind[domain], "domain": domain}
    options = {"n_subgroups": 2, "re_var": "common", "na_values": []}
    results = mixed_transfer("y ~ 1", pd.DataFrame(columns), groups="domain", **options)
    means = results.compare_outcome("outcome")
    assert "as known" in " ".join(means.notes)
    np.testing.assert_allclose(np.sort(means.means), [0, 1], atol=0.06)
    assert abs(results.fit_membership("w").params["w"].item()) == pytest.approx(1, abs=0.15)
