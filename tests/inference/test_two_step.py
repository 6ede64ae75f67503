"""The analyses that follow a fit are of its own subgroups."""

import numpy as np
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
        with pytest.raises(IdentificationError, match=r"draws subgroup.*method='mixture'"):
            analyse(name)
    means = results.fit(method="mixture", n_subgroups=2).compare_outcome("outcome").means
    np.testing.assert_allclose(np.sort(means), [0, 1], atol=0.3)
