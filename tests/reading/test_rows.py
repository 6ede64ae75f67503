import numpy as np
import pandas as pd
import pytest

from diffs_mixed.exceptions import InputError
from diffs_mixed.rows.reading import encode_new, read_arrays, read_new
from tests.reading.frames import assert_same_summaries, panel, read, summaries


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("by_domain", [False, True])
def test_summaries_equal_dense_products(shuffled, by_domain, monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "2")
    sizes = np.r_[np.arange(200) % 7 + 1, 60_000, 3, 25_000]
    frame = panel(sizes.sum()).assign(g=np.repeat(np.arange(len(sizes)), sizes))
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    _, rows = read(frame, "y ~ x | z", weights="w")
    transform = np.random.default_rng(1).normal(size=(4, 3))
    got = rows.summarise(transform, by_domain)
    design = np.c_[np.ones(len(frame)), frame[["z", "x", "y"]]] @ transform
    want = np.zeros((len(sizes), 3, 3))
    np.add.at(want, frame["g"], np.einsum("n,ni,nj->nij", frame["w"], design, design))
    np.testing.assert_array_equal(got.counts, sizes)
    np.testing.assert_allclose(got.local, want[:, :2].transpose(1, 2, 0), 1e-8)
    np.testing.assert_allclose(got.rest_total, want[:, 2:, 2:].sum(axis=0))
    assert np.allclose(got.rest[0, 0], want[:, 2, 2]) if by_domain else got.rest is None
    assert got.log_weight_sum == pytest.approx(np.log(frame["w"]).sum())
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "1")
    np.testing.assert_array_equal(rows.summarise(transform, by_domain).local, got.local)


@pytest.mark.parametrize("by_domain", [False, True])
def test_summaries_of_old_and_new_rows_add(by_domain):
    frame = panel()
    encoding, whole = read(frame, weights="w")
    late, early = (summaries(read_new(encoding, f), by_domain) for f in (frame[100:], frame[:100]))
    total, want = late + early, summaries(whole, by_domain)
    assert list(total.domains) == [*range(8, 20), *range(8)]
    total = total.in_order(total.domains.argsort())
    for name, value in vars(want).items():
        got = getattr(total, name)
        assert got is None if value is None else np.allclose(got, value)


def test_long_runs_of_text_labels():
    frame = panel(10_000)
    frame.loc[5000:5002, "g"] = np.nan
    text = frame.assign(g=frame["g"].map("d{:04}".format, na_action="ignore").astype("string"))
    assert_same_summaries(read(text)[1], read(frame.dropna().astype({"g": int}))[1])


def test_combine_and_domain_views():
    frame = panel().sample(frac=1, random_state=0).eval("side = g % 2")
    frame.loc[7, "x"] = np.nan
    _, rows = read(frame, "y ~ x | z")
    got = rows.combine(
        np.array([0, 0, 2.0, -1]), np.array([np.ones(20), np.zeros(20), np.arange(20)])
    )
    pd.testing.assert_series_equal(got, frame.dropna().eval("1 + 2 * x - y + g * z"))
    pd.testing.assert_series_equal(rows.domain_design(3).y, frame.query("g == 3")["y"])
    assert rows.domain_values("side").tolist() == [0, 1] * 10
    with pytest.raises(InputError, match="'kind' must have one value"):
        rows.domain_values("kind")
    with pytest.raises(InputError, match="no domain '3'"):
        rows.domain_design("3")


def test_later_changes_are_never_silent():
    values = panel()[["y", "x", "z", "g"]].to_numpy(copy=True)
    _, rows = read(pd.DataFrame(values, columns=list("yxzg"), copy=False), "y ~ x | z")
    values[5, 1] += 1
    with pytest.raises(InputError, match="'x' was changed"):
        summaries(rows)
    frame = panel()
    _, rows = read(frame, "y ~ I(np.negative(x, out=x)) + kind | z")
    pd.testing.assert_frame_equal(frame, panel())
    before = summaries(rows).local
    frame["z"] = 0.0
    np.testing.assert_array_equal(summaries(rows).local, before)


def test_arrays():
    frame = panel()
    z = np.c_[np.ones(240), frame["z"]]
    encoding, rows = read_arrays(frame["y"], frame[["x"]], z, frame["g"], frame[["x", "z"]])
    assert encoding.layout.columns == ("Intercept", "z2", "x", "x", "y")
    assert encoding.layout.random == ("x", "z2")
    assert_same_summaries(rows, read(frame, "y ~ x | z | 0 + x + z")[1])
    encoded = encode_new(encoding, {"exog": [3.0], "exog_het": [1, 2], "groups": [5]})
    assert encoded.design.tolist() == [[1, 2, 3, 3, 0]]
    assert read_arrays(frame["y"], None, z, frame["g"], z[:, :0])[0].layout.random == ()
    with pytest.raises(InputError, match="239 rows"):
        read_arrays(frame["y"], None, z[1:], frame["g"])
