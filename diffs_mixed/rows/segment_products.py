"""The cross-products of each segment, a run of one domain's rows, in a chunk of the design."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import spans
from diffs_mixed.base.typing import Array

_NARROW_UP_TO = 8  # columns; with more, BLAS repays a call for each segment
_LEAST_BATCH_ROWS = 4000  # on average, to repay a call for each column
_SHORT_UP_TO = 14  # rows; numpy is then faster across the segments than along each
_SMALL_PRODUCT = 10**6  # multiplications; up to here OpenBLAS on AVX-512 is three times faster
_FEWEST_PRODUCT_ROWS = 2048
_SPARSE_FROM = 100  # columns
_SPARSE_SHARE = 0.05  # of the entries; a sparse product is some twenty times slower for each


class Products(NamedTuple):
    """Of k transformed columns, the first u of them local."""

    by_segment: Array  # (height, k, segments)
    rest_total: Array  # (k − u, k − u) over all the segments
    # If so, `rest_total` is (d, k), and its rows have yet to be transformed. That is as precise as
    # the plain product once it is done to the sum over all chunks.
    sparse: bool = False


class _Batch(NamedTuple):
    """Consecutive segments of one length."""

    segments: slice
    rows: slice
    length: int


def segment_products(
    design: Array, transform: Array, lengths: Array, height: int, u: int
) -> Products:
    """For a `design` (d, n) times `transform` (d, k), in consecutive segments of these `lengths`.

    Each segment's product is kept down to row `height`, which is u or k.
    """
    batches = _batches(lengths)
    is_narrow = transform.shape[1] <= _NARROW_UP_TO
    if is_narrow and design.shape[1] >= _LEAST_BATCH_ROWS * len(batches):
        return _by_column(transform.T @ design, batches, height, u)
    return _by_segment(_as_rows(design, transform.shape[1]), transform, batches, height, u)


def _batches(lengths: Array) -> list[_Batch]:
    cuts = [0, *(np.flatnonzero(lengths[1:] != lengths[:-1]) + 1).tolist(), len(lengths)]
    batches, stop = [], 0
    for first, last in pairwise(cuts):
        length = int(lengths[first])
        start, stop = stop, stop + (last - first) * length
        batches.append(_Batch(slice(first, last), slice(start, stop), length))
    return batches


def _by_column(columns: Array, batches: list[_Batch], height: int, u: int) -> Products:
    """Without a BLAS call for each segment, as a second thread hardly speeds those up."""
    k = len(columns)
    products = np.empty((height, k, batches[-1].segments.stop))
    for segments, rows, length in batches:
        block = columns[:, rows].reshape(k, -1, length)
        if length <= _SHORT_UP_TO:
            block = block.swapaxes(1, 2).copy().swapaxes(1, 2)
        for j in range(height):
            np.einsum("mn,jmn->jm", block[j], block[j:], out=products[j, j:, segments])
    for j in range(1, height):
        products[j, :j] = products[:j, j]
    if height == k:
        return Products(products, products[u:, u:].sum(axis=-1))
    rest = columns[u:]
    return Products(products, la.inner(rest, rest))


def _by_segment(
    rows: Array | csr_array, transform: Array, batches: list[_Batch], height: int, u: int
) -> Products:
    d, k = transform.shape
    if height == k:  # a spare column keeps numpy from syrk, which is slower on small matrices
        transform = np.hstack([transform, np.zeros((d, 1))])
    transformed = _transformed(rows, transform)
    products = np.empty((batches[-1].segments.stop, height, transform.shape[1]))
    for segments, span, length in batches:
        block = transformed[span].reshape(-1, length, transform.shape[1])
        np.matmul(block[..., :height].swapaxes(1, 2), block, out=products[segments])
    by_segment = la.domains_last(products[..., :k])
    if isinstance(rows, csr_array):
        return Products(by_segment, (rows.T @ transformed)[:, :k], sparse=True)
    if height == k:
        return Products(by_segment, products.sum(axis=0)[u:, u:k])
    return Products(by_segment, transformed[:, u:].T @ transformed[:, u:])


def _as_rows(design: Array, k: int) -> Array | csr_array:
    """(n, d) from a design (d, n). Sparse, as for many dummies, if k new columns repay that."""
    if min(len(design), k) < _SPARSE_FROM or (nonzero := design != 0).mean() > _SPARSE_SHARE:
        return design.T
    columns, rows = np.divmod(np.flatnonzero(nonzero), design.shape[1])
    return csr_array((design[columns, rows], (rows, columns)), design.T.shape)


def _transformed(rows: Array | csr_array, transform: Array) -> Array:
    size = _SMALL_PRODUCT // transform.size
    if isinstance(rows, csr_array) or size < _FEWEST_PRODUCT_ROWS:
        return rows @ transform
    result = np.empty((len(rows), transform.shape[1]))
    for span in spans(len(rows), size):
        np.matmul(rows[span], transform, out=result[span])
    return result
