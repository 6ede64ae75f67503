"""Later edits, to what went in or to what came out, change no fit."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from diffs_mixed import load
from diffs_mixed.exceptions import (
    DiffsMixedError,
)
from tests.reading.frames import fit, panel

DATA = panel().assign(s=lambda frame: frame["g"] % 2)


TABLES = [
    *("resid", "fittedvalues", "domains", "domain_params", "domain_bse", "delta", "subgroups"),
    *("subgroup_tests", "separation_tests", "membership", "alpha", "random_effects"),
    *("domain_scale", "selection", "normalized_cov_params"),
]


def test_editing_what_was_returned():
    data = DATA.copy(deep=True).rename_axis("row")
    results = fit(data, subgroups="s")
    placed, text = results.transfer(data), str(results.summary())
    views = [(results, name) for name in TABLES]
    views += [(placed, name) for name in ("domains", "subgroups", "membership")]
    before = [repr(getattr(*view)) for view in views]
    predictions = results.predict(data), results.get_prediction(data).summary_frame()
    for table in *(getattr(*view) for view in views), *predictions:
        table.iloc[0] = table.iloc[-1]
        for axis in table.axes:
            axis.name = "edited"
    assert [repr(getattr(*view)) for view in views] == before
    assert str(results.summary()) == text
    assert data.index.name == "row"
    prediction = results.get_prediction(data)
    prediction.se_mean[:] = 0
    assert prediction.se_mean.all()


def test_assigning_to_a_dask_frame():
    lazy = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)
    results = fit(lazy)
    lazy["x"] = lazy["x"] + 1
    np.testing.assert_allclose(results.resid.compute(), fit(DATA).resid, atol=1e-6)
    for given in lazy["s"], DATA["s"]:
        with pytest.raises(DiffsMixedError, match="pass its name"):
            results.fit(method="diffs", subgroups=given)


def test_editing_the_formulas_variables(tmp_path):
    look, cfg = pd.Series({"a": 1.0, "b": 2.0, "c": 5.0}), SimpleNamespace(c=2.0)
    results = fit(DATA, "y ~ kind.map(look) + I(x * cfg.c) | z")
    results.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    look["a"] = cfg.c = 9.0
    for same in results, loaded:
        np.testing.assert_allclose(same.predict(DATA), results.fittedvalues)
