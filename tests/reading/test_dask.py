import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import FormulaError, InputError, InputTypeError
from diffs_mixed.rows.reading import encode_new, map_encoded, read_new
from tests.reading.frames import FORMULA, assert_same_summaries, panel, read, summaries

SPLINE = "bs(x, knots=[0], lower_bound=-5, upper_bound=5)"


def awkward():
    """Domains span partitions, which lack levels; one domain loses every row."""
    frame = panel().sort_values("kind").reset_index(drop=True)
    frame.loc[frame["g"] == 3, "x"] = np.nan
    frame.loc[:40, "z"] = np.nan
    frame.loc[100, "w"] = 0
    return frame.assign(g="d" + frame["g"].astype(str), side=frame["g"] % 2)


def subgrouped():
    frame = panel(600, 30)
    return frame.assign(y=frame["y"] + frame["x"] + 20 * (frame["g"] % 2))


@pytest.mark.parametrize("groups", ["g", ["side", "g"]])
@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "y ~ center(x) + C(kind, Sum) | standardize(center(z) ** 2) | x",
        f"y ~ {SPLINE} | 0 + kind",
        "y ~ x | 0 + I(1.0 * side) + I(1.0 - side)",
    ],
)
def test_equals_in_memory(formula, groups):
    frame = awkward()
    lazy = dd.from_pandas(frame, npartitions=7)
    lazy, frame = (
        lazy.map_partitions(lambda part: part[part.index < 200]),
        frame[:200],
    )  # the last partition is empty
    got, want = (read(data, formula, groups, weights="w")[1] for data in (lazy, frame))
    assert (got.layout, got.dropped) == (want.layout, want.dropped)
    assert got.domains.tolist() == want.domains.tolist()
    assert got.domains.names == want.domains.names
    assert_same_summaries(got, want)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_from_files(tmp_path, kind):
    frame = awkward()
    pattern = str(tmp_path / "*.csv") if kind == "csv" else tmp_path
    getattr(dd.from_pandas(frame, npartitions=5), f"to_{kind}")(pattern)
    encoding, rows = read(getattr(dd, f"read_{kind}")(pattern))
    assert_same_summaries(rows, read(frame)[1])
    assert_same_summaries(read_new(encoding, getattr(dd, f"read_{kind}")(pattern)), rows)


def test_what_needs_the_rows():
    frame = awkward()
    lazy = dd.from_pandas(frame, npartitions=5)
    (encoding, got), (_, want) = read(lazy, groups=lazy["g"]), read(frame)
    shared, own = np.arange(6.0), np.arange(2.0 * len(want.domains)).reshape(2, -1)
    combined = got.combine(shared, own)
    assert isinstance(combined, dd.Series)
    pd.testing.assert_series_equal(combined.compute(), want.combine(shared, own))
    pd.testing.assert_frame_equal(got.domain_design("d1").X, want.domain_design("d1").X)
    pd.testing.assert_series_equal(got.domain_values("side"), want.domain_values("side"))
    triangle, real = got.triangular_factor(), want.pilot_rows()
    assert len(triangle) == 6
    means = triangle.T @ triangle / got.nobs, real.T @ real / len(real)
    np.testing.assert_allclose(*means, atol=1e-12)
    mapped = map_encoded(
        encoding,
        lazy.drop(columns="y"),
        lambda rows: pd.Series(rows.design @ shared, rows.index),
        pd.Series(dtype=float),
    )
    np.testing.assert_allclose(mapped.compute(), encode_new(encoding, frame).design @ shared)


@pytest.mark.parametrize(
    ("formula", "passes"), [("y ~ plain | z | plain", 2), ("y ~ x + mixed | z", 4)]
)
def test_further_passes_only_if_the_first_partition_misleads(formula, passes):
    frame, reads = subgrouped(), []
    frame["plain"] = frame["x"]
    frame["mixed"] = np.cos(np.arange(600)) + 1e7 * (frame.index >= 200) * frame["x"]
    frame["x"] *= np.where(frame.index >= 200, 1e7, 1)  # so the two are nearly collinear later on

    def counted(part):
        reads.append(part.index[0])
        return part

    lazy = dd.from_pandas(frame, npartitions=3).map_partitions(counted, meta=frame[:0])
    got, want = (mixed_transfer(formula, data, groups="g") for data in (lazy, frame))
    assert reads.count(400) == passes
    np.testing.assert_allclose(got.params, want.params, rtol=1e-6)


def test_refusals():
    lazy = dd.from_pandas(panel().assign(part=np.arange(240) // 80), npartitions=3)
    with pytest.raises(FormulaError, match=r"center\(\)"):
        read(lazy, "y ~ I(x - x.mean())")
    with pytest.raises(FormulaError, match="explicit knots"):
        read(lazy, "y ~ bs(x, df=4)")
    with pytest.raises(InputTypeError, match="column name"):
        read(lazy, groups=np.arange(240))
    with pytest.raises(InputError, match="'x' in 240"):
        read(lazy.assign(x=np.nan), "y ~ center(x)")
    with pytest.raises(InputError, match="'part' must have one value"):
        read(lazy)[1].domain_values("part")


def test_changed_files_are_noticed(tmp_path):
    frame = panel()
    frame.to_parquet(tmp_path / "a.parquet")
    _, rows = read(dd.read_parquet(tmp_path))
    frame[:-1].to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="changed"):
        summaries(rows)


@pytest.mark.slow
def test_cluster_survives_a_lost_worker(tmp_path):
    frame, trigger, client_process = subgrouped(), tmp_path / "armed", os.getpid()

    def die_once(partition):
        if partition.index[0] > 300 and os.getpid() != client_process:
            try:
                trigger.unlink()
            except FileNotFoundError:
                return partition
            os._exit(1)
        return partition

    lazy = dd.from_pandas(frame, npartitions=4).map_partitions(die_once, meta=frame[:0])
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster):
        _, rows = read(lazy)
        trigger.touch()
        assert_same_summaries(rows, read(frame)[1])
        assert not trigger.exists()
        got = mixed_transfer("y ~ center(x) | z", lazy, groups="g")
        fitted = got.fittedvalues.compute()
        with pytest.raises(FormulaError, match="explicit knots"):
            read(lazy, "y ~ bs(x, df=4)")
    want = mixed_transfer("y ~ center(x) | z", frame, groups="g")
    assert got.n_subgroups == 2
    np.testing.assert_allclose(got.params, want.params, atol=1e-5)
    np.testing.assert_allclose(fitted, want.fittedvalues, atol=1e-4)
