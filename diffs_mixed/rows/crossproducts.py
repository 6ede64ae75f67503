"""Cross-products by domain, a cache-sized chunk of rows at a time."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import LimitError
from diffs_mixed.rows.arrangement import Arrangement
from diffs_mixed.rows.segment_products import segment_products

CHUNK_VALUES = 2**19  # with fewer, threads spend much of their time waiting for the lock
MOST_SUMMARY_VALUES = 2**31
_FEWEST_CHUNK_ROWS = 2048


def chunk_rows(width: int) -> int:
    return max(_FEWEST_CHUNK_ROWS, CHUNK_VALUES // width)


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
    domains, starts, lengths = _segments(counts, size)
    # A short domain's product can be larger than its rows, so it counts for more.
    cost = np.maximum(lengths, height // 2)
    np.cumsum(cost, out=cost)
    cuts = np.unique([0, *np.searchsorted(cost, np.arange(size, cost[-1], size)), len(cost)])

    def work(task: slice) -> tuple[bool, Array, Array, Array]:
        length, target = lengths[task], domains[task]
        design = weighted_design(arrangement.runs(starts[task], length), int(length.sum()))
        products, rest_total, sparse = segment_products(design, transform, length, height, u)
        # Only pieces of a long domain meet other tasks' results; they are added in order below.
        piece = counts[target] > length
        pieces = target[piece], la.domains_first(products[..., piece])
        if piece.any():
            target, products = target[~piece], products[..., ~piece]
        where: Array | slice = target
        if len(target) and (np.diff(target) == 1).all():
            where = slice(target[0], target[-1] + 1)
        local[:, :, where] = products[:u]
        if rest is not None:
            rest[:, :, where] = products[u:, u:]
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
