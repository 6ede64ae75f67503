"""Cross-products by domain, a cache-sized chunk of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from diffs_mixed import _linalg as la
from diffs_mixed._parallel import long_spans, spans, thread_map, tuned_numpy
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import LimitError

CHUNK_VALUES = 2**18
MOST_SUMMARY_VALUES = 2**31
_FEWEST_CHUNK_ROWS = 2048
_SCAN_ROWS = 2**18
_SMALL_PRODUCT = 10**6  # multiplications; up to here OpenBLAS on AVX-512 is three times faster
_SPARSE_FROM = 100  # columns
_SPARSE_SHARE = 0.05  # of the entries; a sparse product is some twenty times slower for each


def chunk_rows(width: int) -> int:
    return max(_FEWEST_CHUNK_ROWS, CHUNK_VALUES // width)


@dataclass(frozen=True)
class Arrangement:
    """The usable rows, domain by domain."""

    counts: Array  # (M,)
    order: Array | None  # their positions in the frame; None if they stand so already

    def positions(self, start: int, stop: int) -> Array | slice:
        return slice(start, stop) if self.order is None else self.order[start:stop].astype(np.intp)


def arrange(codes: Array, count: int) -> Arrangement:
    """Group the rows by their codes, leaving out those with -1."""

    def falls(span: slice) -> bool:
        return bool((codes[1:][span] < codes[:-1][span]).any())

    def counts_of(span: slice) -> Array:
        return np.diff(codes.searchsorted(np.arange(span.start, span.stop + 1, dtype=codes.dtype)))

    if count and codes[0] >= 0 and not any(thread_map(falls, long_spans(len(codes)))):
        return Arrangement(np.concatenate([*thread_map(counts_of, spans(count, _SCAN_ROWS))]), None)
    # Sorting keys that hold both code and position is several times faster than argsort.
    shift = len(codes).bit_length()
    keys = np.empty(len(codes), np.int64)
    for span in spans(len(codes), _SCAN_ROWS):
        keys[span] = (codes[span].astype(np.int64) << shift) | np.arange(span.start, span.stop)
    keys.sort()
    starts = np.searchsorted(keys, np.arange(count + 1) << shift)
    keys &= (1 << shift) - 1
    return Arrangement(np.diff(starts), keys[starts[0] :].astype(np.int32 if shift < 32 else int))


def check_summary_size(u: int, k: int, domains: int, rest_by_domain: bool) -> None:
    values = domains * (u * k + rest_by_domain * (k - u) ** 2)
    if values > MOST_SUMMARY_VALUES:
        raise LimitError(
            f"Summaries of {k:,} columns in {domains:,} domains would take {values / 2**27:,.0f} "
            f"GiB, and the limit is {MOST_SUMMARY_VALUES // 2**27} GiB. Use fewer columns, above "
            "all heterogeneous and random ones."
        )


def _segments(counts: Array, longest: int) -> tuple[Array, Array, Array]:
    """Domain, start and length of runs of at most `longest` rows, shortest first."""
    domains, starts, lengths = np.arange(len(counts)), np.cumsum(counts) - counts, counts
    if counts.max() > longest:
        pieces = -(-counts // longest)
        domains = np.repeat(domains, pieces)
        offsets = (np.arange(len(domains)) - (np.cumsum(pieces) - pieces)[domains]) * longest
        starts, lengths = starts[domains] + offsets, np.minimum(counts[domains] - offsets, longest)
    if (lengths[1:] < lengths[:-1]).any():
        order = np.argsort(lengths.astype(np.min_scalar_type(longest)), kind="stable")
        return domains[order], starts[order], lengths[order]
    return domains, starts, lengths


def _as_rows(design: Array, k: int) -> Array | csr_array:
    """(n, d) from a design (d, n). Sparse, as for many dummies, if k new columns repay that."""
    if min(len(design), k) < _SPARSE_FROM or (nonzero := design != 0).mean() > _SPARSE_SHARE:
        return design.T
    columns, rows = np.divmod(np.flatnonzero(nonzero), design.shape[1])
    return csr_array((design[columns, rows], (rows, columns)), design.T.shape)


def _transformed(rows: Array | csr_array, transform: Array) -> Array:
    size = _SMALL_PRODUCT // transform.size
    if isinstance(rows, csr_array) or size < _FEWEST_CHUNK_ROWS:
        return rows @ transform
    result = np.empty((len(rows), transform.shape[1]))
    for span in spans(len(rows), size):
        np.matmul(rows[span], transform, out=result[span])
    return result


def _products(rows: Array, lengths: Array, height: int) -> Array:
    """(segments, height, k) for consecutive segments of `rows`, batched where equally long."""
    k = rows.shape[1]
    products = np.empty((len(lengths), height, k))
    cuts = [0, *(np.flatnonzero(lengths[1:] != lengths[:-1]) + 1).tolist(), len(lengths)]
    left, start = rows[:, :height], 0
    for first, last in pairwise(cuts):
        shape = last - first, int(lengths[first]), -1
        span = slice(start, start + shape[0] * shape[1])
        block = left[span].reshape(shape).transpose(0, 2, 1)
        np.matmul(block, rows[span].reshape(shape), out=products[first:last])
        start = span.stop
    return products


def cross_products(
    weighted_design: Callable[[Array | slice, int], Array],
    arrangement: Arrangement,
    transform: Array,
    u: int,
    rest_by_domain: bool,
    description: str | None,
) -> tuple[Array, Array, Array | None]:
    """`local`, `rest_total` and `rest` of `Summaries`."""
    counts, (d, k) = arrangement.counts, transform.shape
    check_summary_size(u, k, len(counts), rest_by_domain)
    local = la.zeros(u, k, len(counts))
    rest = la.zeros(k - u, k - u, len(counts)) if rest_by_domain else None
    height, size = k if rest_by_domain else u, chunk_rows(d)
    # A spare column keeps numpy from syrk, which is slower than gemm on small matrices.
    padded = np.zeros((d, k + rest_by_domain))
    padded[:, :k] = transform
    domains, starts, lengths = _segments(counts, size)
    # A short domain's product can be larger than its rows, so it counts for more.
    cost = np.maximum(lengths, height // 2)
    np.cumsum(cost, out=cost)
    cuts = np.unique([0, *np.searchsorted(cost, np.arange(size, cost[-1], size)), len(cost)])

    def work(task: slice) -> tuple[bool, Array, Array, Array]:
        first, length, target = starts[task], lengths[task], domains[task]
        ends = np.cumsum(length)
        offsets, total = first - ends + length, int(ends[-1])
        if (offsets == offsets[0]).all():
            positions = arrangement.positions(int(first[0]), int(first[0]) + total)
        else:
            positions = np.repeat(offsets, length) + np.arange(total)
            if arrangement.order is not None:
                positions = arrangement.order[positions].astype(np.intp)
        rows = _as_rows(weighted_design(positions, total), k)
        transformed = _transformed(rows, padded)
        products = _products(transformed, length, height)
        if sparse := isinstance(rows, csr_array):
            # As precise as the plain product, once the transform is applied to the sum of these.
            rest_total = (rows.T @ transformed)[:, :k]
        elif rest_by_domain:
            rest_total = products.sum(axis=0)[u:, u:k]
        else:
            rest_total = transformed[:, u:].T @ transformed[:, u:]
        # Only pieces of a long domain meet other tasks' results; they are added in order below.
        products, piece = products[..., :k], counts[target] > length
        pieces = target[piece], products[piece]
        if piece.any():
            target, products = target[~piece], products[~piece]
        where: Array | slice = target
        if len(target) and (np.diff(target) == 1).all():
            where = slice(target[0], target[-1] + 1)
        local[:, :, where] = products[:, :u].transpose(1, 2, 0)
        if rest is not None:
            rest[:, :, where] = products[:, u:, u:].transpose(1, 2, 0)
        return sparse, rest_total, *pieces

    total, halfway = np.zeros((k - u, k - u)), np.zeros((d, k))
    tasks = [slice(first, last) for first, last in pairwise(cuts.tolist())]
    with tuned_numpy():
        for sparse, rest_total, targets, products in thread_map(work, tasks, description):
            (halfway if sparse else total)[...] += rest_total
            for target, product in zip(targets, products, strict=True):
                local[:, :, target] += product[:u]
                if rest is not None:
                    rest[:, :, target] += product[u:, u:]
        if halfway.any():
            finished = transform[:, u:].T @ halfway[:, u:]
            total += (finished + finished.T) / 2
    return local, total, rest
