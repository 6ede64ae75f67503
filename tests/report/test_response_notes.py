import dask.dataframe as dd
import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate

DATA = simulate(n_domains=40, n_subgroups=1).data
Y, WORDS = DATA["y"], ("binary", "count or", "floor", "ceiling")
CASES = {
    "Gaussian": (Y, []),
    "rounded": ((10 * Y + 100).round(), []),
    "binary": (Y.median() < Y, ["binary"]),
    "count": (np.random.default_rng(0).poisson(np.exp(Y / Y.std() / 2)), ["count or", "floor"]),
    "floor": (Y.clip(Y.quantile(0.2)), ["floor"]),
    "ceiling": (Y.clip(upper=Y.quantile(0.9)), ["ceiling"]),
}


@pytest.mark.parametrize("partitions", [0, 3])
@pytest.mark.parametrize("case", CASES)
def test_a_response_that_is_plainly_not_gaussian_is_noted(case, partitions):
    data = DATA.assign(y=CASES[case][0]).sort_values("y", ignore_index=True)
    data = dd.from_pandas(data, partitions) if partitions else data
    results = mixed_transfer("y ~ x1", data, groups="domain", method="gls", family="gaussian")
    notes = " ".join(results.summary().notes)
    assert [word for word in WORDS if word in notes] == CASES[case][1]
    if case == "floor":
        assert "20% of the responses" in notes
