"""Columns that are not used, and values that are wild."""

from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from diffs_mixed import load
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.wild_values import extent
from diffs_mixed.exceptions import (
    InputError,
    InputTypeError,
    LimitError,
    OutlierWarning,
)
from tests.reading.frames import fit, panel, read

pytestmark = pytest.mark.filterwarnings("error::diffs_mixed.exceptions.DiffsMixedWarning")
DATA = panel()
VIEW = getattr(pa, "string_view", pa.string)()  # from pyarrow 16


def test_levels_do_not_follow_the_rows():
    data = DATA.sort_values("kind", ascending=False, ignore_index=True)
    polars, table = pl.from_pandas(data), pa.table(data.to_dict("list"))
    table = table.set_column(4, "kind", table["kind"].dictionary_encode())
    unordered = (
        polars.cast({"kind": pl.Categorical}),
        table,
        table.to_pandas(types_mapper=pd.ArrowDtype),
    )
    for frame in unordered:
        assert read(frame, "y ~ kind")[0].layout.common == ("kind[T.b]", "kind[T.c]")
    chosen = pa.Table.from_pandas(data.astype({"kind": pd.CategoricalDtype(list("bca"))}))
    for frame in polars.cast({"kind": pl.Enum(list("bca"))}), chosen:
        assert read(frame, "y ~ kind")[0].layout.common == ("kind[T.c]", "kind[T.a]")


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.concat([DATA, pd.DataFrame(0, DATA.index, ["u", "u", pd.NA, (1, 2)])], axis=1),
        lambda: DATA.assign(np=1, Sum=2, u=[[1]] * 240, v=1j),
        lambda: {**DATA.to_dict("list"), "u": np.ones((240, 2))},
        lambda: pl.from_pandas(DATA).with_columns(u=pl.lit(1, pl.Int128), v=pl.struct("x", "z")),
        lambda: pa.table(DATA).append_column("u", pa.array([2**31 - 1] * 240, pa.date32())),
        lambda: pa.table(DATA).append_column("z", pa.array([[1]] * 240)),
        lambda: DATA.assign(
            kind=pd.arrays.ArrowExtensionArray(pa.array(DATA["kind"].tolist(), VIEW))
        ),
        lambda: dd.from_pandas(DATA, 4).categorize(["kind"]),
        lambda: dd.from_pandas(DATA.assign(u="unused"), 4).categorize(["u", "g"]),
    ],
)
def test_unused_columns_and_categorize_do_not_matter(make):
    formula, data = "y ~ np.log(w) + C(kind, Sum)", make()
    got, want = fit(data, formula), fit(DATA, formula)
    np.testing.assert_allclose(got.params, want.params, atol=1e-7)
    np.testing.assert_allclose(np.asarray(got.predict(data)), want.fittedvalues, atol=1e-7)


def test_a_polars_frame_asks_for_pyarrow(monkeypatch):
    frame = pl.from_pandas(DATA)
    monkeypatch.setattr(pl.DataFrame, "to_pandas", Mock(side_effect=ModuleNotFoundError))
    with pytest.raises(InputTypeError, match="pip install pyarrow"):
        fit(frame)


def test_weights_whose_logs_cancel_are_remembered(tmp_path):
    results = fit(DATA, weights=np.resize([2, 0.5], 240))
    results.save(tmp_path / "fit")
    for each in results, load(tmp_path / "fit"):
        with pytest.raises(InputError, match="the fit is weighted"):
            each.get_prediction(DATA).conf_int(obs=True)


@pytest.mark.parametrize("term", ["x", "center(x)", "poly(x, 2)", "I(x * 1):w"])
@pytest.mark.parametrize("partitions", [0, 3])
def test_a_wild_covariate_is_named(term, partitions):
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 5, 1_234_567))
    with pytest.warns(OutlierWarning, match=r"x.*' holds about 1.2e\+06, while"):
        read(dd.from_pandas(data, partitions) if partitions else data, f"y ~ {term}")
    assert read(data.assign(y=data["y"].mask(data.index == 5)), f"y ~ {term}")[1].notes == ()


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(8, 2.5, n),
        lambda rng, n: rng.pareto(1.5, n) * 1e3,
        lambda rng, n: rng.lognormal(8, 1.5, n) * (rng.random(n) < 0.02),
        lambda rng, n: rng.negative_binomial(0.2, 0.005, n),
        lambda rng, n: 999 * (np.arange(n) == 7),
        lambda rng, n: np.sin(np.pi * np.arange(n)) + (np.arange(n) == 7),
    ],
)
def test_long_tails_and_rare_dummies_are_not_wild(draw):
    rng = np.random.default_rng(0)
    assert not any(extent(draw(rng, n), None).note("x") for n in [300, 5000] * 30)


def test_what_is_wild_in_one_partition_may_be_ordinary_in_all():
    small, large = np.r_[np.linspace(0, 1, 50), 5000], np.linspace(0, 6000, 50)
    assert extent(small, None).note("x")
    assert (extent(small, None) + extent(large, None)).note("x") is None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", [7, 8])
def test_one_value_too_large_to_square(row):
    data = panel(20_000)
    with pytest.raises(InputError, match=r"'y'.* too large"):
        fit(data.assign(y=data["y"].mask(data.index == row, 1e160)))


def test_an_oversized_design_is_refused_before_any_row_is_made(monkeypatch):
    monkeypatch.delattr(Encoding, "build")
    data = panel(6000, 3000).assign(k=np.arange(6000) % 1000)
    with pytest.raises(LimitError, match="GiB"):
        fit(data, "y ~ 1 | C(k)")
