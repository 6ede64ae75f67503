"""Several choices at once, by every route."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import load, mixed_transfer

M, T = 150, 14
DOMAIN, WAVE = np.divmod(np.arange(M * T), T)


def draw(lagged):
    """The level goes with x, two rows hold slips, and either y or its errors persist."""
    rng = np.random.default_rng(0)
    level = rng.standard_normal(M)
    x = level[:, None] + 0.2 * rng.standard_normal((M, T + 20))
    y, errors = np.zeros((2, M, T + 20))
    for j in range(1, T + 20):
        errors[:, j] = (0 if lagged else 0.6) * errors[:, j - 1] + rng.standard_normal(M)
        y[:, j] = 0.5 * lagged * y[:, j - 1] + 3 * level + x[:, j] + errors[:, j]
    data = pd.DataFrame({"y": y[:, 20:].ravel(), "x": x[:, 20:].ravel()})
    data.loc[[T - 1, 9 * T - 1], "y"] += 300  # in last rows, which no lag reads
    return data.assign(domain=DOMAIN, wave=WAVE)


@pytest.mark.parametrize("lagged", [False, True])
def test_every_route_gives_about_the_same_fit(lagged, tmp_path):
    data, formula = draw(lagged), "y ~ x" + " + lag(y)" * lagged

    def fit(rows):
        return mixed_transfer(formula, rows, groups="domain", time="wave")

    whole = fit(data)
    assert list(whole.outliers) == [T - 1, 9 * T - 1] and "domain_mean(x)" in whole.params
    assert (whole.rho is None) == lagged
    assert abs(whole.params["x"] - 1) < 3 * whole.bse["x"]
    fit(data[data["wave"] <= 10]).save(tmp_path / "fit")
    routes = {
        "Dask": (fit(dd.from_pandas(data, 3)), 1e-3),
        "update": (load(tmp_path / "fit").update(data[data["wave"] >= 10]), 0.5),
    }
    whole.save(tmp_path / "fit")
    routes["refit"] = load(tmp_path / "fit").fit(seed=1), 0.1
    for name, (other, tolerance) in routes.items():
        assert list(other.outliers) == list(whole.outliers), name
        terms = ["x", "lag(y)"][: 1 + lagged]
        assert (abs(other.params - whole.params) < tolerance * whole.bse)[terms].all(), name
    new = data[data["domain"] == 3].assign(domain=-1)
    assert np.isfinite(routes["update"][0].transfer(new[:6]).predict(new)[1:]).all()
