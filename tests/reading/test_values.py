"""Labels that look alike, columns that are not used, and values that are wild."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from diffs_mixed import MixedTransferModel, load
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.wild_values import extent
from diffs_mixed.exceptions import (
    InputError,
    LabelWarning,
    LimitError,
    OutlierWarning,
)
from tests.reading.frames import fit, panel, read

pytestmark = pytest.mark.filterwarnings("error::diffs_mixed.exceptions.DiffsMixedWarning")
DATA = panel()


@pytest.mark.parametrize(
    ("first", "second"),
    [(int, str), (float, str), (int, "{:03}".format), (str, "{}.0".format), (float, "{} ".format)],
)
@pytest.mark.parametrize("other", [19, "other"])
def test_labels_that_differ_by_type(first, second, other):
    if other == "other" and second(1) == "001":
        other = 20
    labels = [other if g == 19 else (first, second)[i % 2](g) for i, g in enumerate(DATA["g"])]
    data = DATA.assign(clinic=pd.Series(labels, dtype=object))
    same_name = (first, second) == (int, str)
    told = partial(pytest.raises, InputError) if same_name else partial(pytest.warns, LabelWarning)
    with told(match=r"C\(clinic\)' differ only by type"):
        read(data, "y ~ C(clinic)")
    with pytest.warns(LabelWarning, match="'clinic'") as caught:
        read(data, groups="clinic")
    remedy = str(caught[0].message).rpartition("clean them with ")[2][:-1]
    code = f"column{remedy}" if remedy.startswith(".") else f"{remedy}(column)"
    cleaned = eval(code, {"pd": pd, "column": data["clinic"]})
    assert len(read(data.assign(clinic=cleaned), groups="clinic")[1].domains) == 20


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
        lambda: dd.from_pandas(DATA, 4).categorize(["kind"]),
        lambda: dd.from_pandas(DATA.assign(u="unused"), 4).categorize(["u", "g"]),
    ],
)
def test_unused_columns_and_categorize_do_not_matter(make):
    formula, data = "y ~ np.log(w) + C(kind, Sum)", make()
    got, want = fit(data, formula), fit(DATA, formula)
    np.testing.assert_allclose(got.params, want.params, atol=1e-7)
    np.testing.assert_allclose(np.asarray(got.predict(data)), want.fittedvalues, atol=1e-7)


def test_weights_whose_logs_cancel_are_remembered(tmp_path):
    results = fit(DATA, weights=np.resize([2, 0.5], 240))
    results.save(tmp_path / "fit")
    for each in results, load(tmp_path / "fit"):
        with pytest.raises(InputError, match="the fit is weighted"):
            each.get_prediction(DATA).conf_int(obs=True)


@pytest.mark.parametrize("term", ["x", "center(x)", "poly(x, 2)", "I(x * 1):w"])
@pytest.mark.parametrize("partitions", [0, 3])
def test_a_wild_covariate_is_named(term, partitions):
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 5, 9_999_999))
    with pytest.warns(OutlierWarning, match=r"x.*' holds 9999999, while"):
        read(dd.from_pandas(data, partitions) if partitions else data, f"y ~ {term}")
    assert read(data.assign(y=data["y"].mask(data.index == 5)), f"y ~ {term}")[1].notes == ()


def test_a_wild_column_of_an_array_is_named():
    x = DATA["x"].mask(DATA.index == 5, -999)
    with pytest.warns(OutlierWarning, match="'x' holds -999"):
        MixedTransferModel(DATA["y"], x, np.ones(240), DATA["g"])


@pytest.mark.parametrize("size", [200, 20_000])
@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize(
    ("low", "high", "codes"),
    [(18, 90, [999]), (1, 6, [99]), (0, 2, [9999]), (1990, 2020, [-99]), (0, 9, [9999998, -88888])],
)
def test_codes(low, high, codes, share, size):
    rng = np.random.default_rng(0)
    values = rng.integers(low, high, size)
    count = int(share * size) + 2
    values[rng.choice(size, count, replace=False)] = np.resize(codes, count)
    assert all(str(code) in extent(values, None).note("x") for code in codes)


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
