import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from diffs_mixed.rows import crossproducts, segment_products
from diffs_mixed.rows.arrangement import arrange

COUNTS = {
    "short": [3] * 2000,
    "long": [40] * 200,
    "short and long": [5, 30, 1] * 400,
    "every length": range(1, 60),
    "one beyond a chunk": [6, 11_000, 6],
}


@pytest.fixture(autouse=True)
def in_threads(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "2")


@pytest.mark.parametrize("by_domain", [False, True])
@pytest.mark.parametrize("narrow_up_to", [0, 8])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
def test_cross_products_are_those_of_each_domain(
    monkeypatch, counts, shuffled, narrow_up_to, by_domain
):
    monkeypatch.setattr(segment_products, "_NARROW_UP_TO", narrow_up_to)
    monkeypatch.setattr(segment_products, "_LEAST_BATCH_ROWS", 0)
    monkeypatch.setattr(crossproducts, "CHUNK_VALUES", 6 * 5000)
    rng, u = np.random.default_rng(0), 2
    codes = np.repeat(np.arange(len(counts)), counts)
    if shuffled:
        rng.shuffle(codes)
    design, transform = rng.normal(size=(6, len(codes))), rng.normal(size=(6, 5))
    rows = design.T @ transform
    expected = np.zeros((len(counts), 5, 5))
    np.add.at(expected, codes, rows[:, :, None] * rows[:, None])

    local, total, rest = crossproducts.cross_products(
        lambda at, _: design[:, at], arrange(codes, len(counts)), transform, u, by_domain, None
    )
    assert_allclose(np.moveaxis(local, -1, 0), expected[:, :u], atol=1e-8)
    assert_allclose(total, expected.sum(axis=0)[u:, u:], atol=1e-8)
    if by_domain:
        assert_allclose(np.moveaxis(rest, -1, 0), expected[:, u:, u:], atol=1e-8)


@pytest.mark.parametrize(
    "codes",
    [[0], [0, 0, 0, 1, 2, 2, 2, 2, 3], [0, 0, 2, 2], [1, 1, 2], [-1, 0, 0, 1], [1, 0, -1, 1, 0]],
)
def test_rows_are_arranged_by_domain(monkeypatch, codes):
    monkeypatch.setattr("diffs_mixed.base.parallel._LONG_SPAN", 3)
    codes = np.array(codes, np.int8)
    arrangement, usable = arrange(codes, int(codes.max()) + 1), np.sort(codes[codes >= 0])
    assert_array_equal(arrangement.counts, np.bincount(usable))
    assert_array_equal(codes[arrangement.positions(slice(None))], usable)
