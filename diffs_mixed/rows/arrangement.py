"""The order in which to read a frame's rows so that each domain's come together."""

from dataclasses import dataclass

import numpy as np

from diffs_mixed.base.parallel import long_spans, spans, thread_map
from diffs_mixed.base.typing import Array

_SCAN_ROWS = 2**18


@dataclass(frozen=True)
class Arrangement:
    """The usable rows, domain by domain."""

    counts: Array  # (M,)
    order: Array | None  # their positions in the frame; None if they stand so already

    @property
    def starts(self) -> Array:
        """(M,) the place of each domain's first row among the arranged ones."""
        return np.cumsum(self.counts) - self.counts

    def positions(self, places: Array | slice) -> Array | slice:
        """In the frame, of the rows at these places."""
        return places if self.order is None else self.order[places].astype(np.intp)

    def runs(self, starts: Array, lengths: Array) -> Array | slice:
        """The positions of several runs of rows. A slice, where one will do, spares a copy."""
        offsets, total = starts - np.cumsum(lengths) + lengths, int(lengths.sum())
        if (offsets == offsets[0]).all():
            return self.positions(slice(int(starts[0]), int(starts[0]) + total))
        return self.positions(np.repeat(offsets, lengths) + np.arange(total))


def arrange(codes: Array, count: int) -> Arrangement:
    """Group the rows by their codes, leaving out those with -1."""

    def falls(span: slice) -> bool:
        return bool((codes[1:][span] < codes[:-1][span]).any())

    def rises(span: slice) -> Array:
        return np.flatnonzero(codes[1:][span] != codes[:-1][span]) + (span.start + 1)

    scans = long_spans(len(codes))
    if count and codes[0] >= 0 and not any(thread_map(falls, scans)):
        edges = np.concatenate([[0], *thread_map(rises, scans), [len(codes)]])
        if len(edges) == count + 1:
            return Arrangement(np.diff(edges), None)
    # Sorting keys that hold both code and position is several times faster than argsort.
    shift = len(codes).bit_length()
    keys = np.empty(len(codes), np.int64)
    for span in spans(len(codes), _SCAN_ROWS):
        keys[span] = (codes[span].astype(np.int64) << shift) | np.arange(span.start, span.stop)
    keys.sort()
    starts = np.searchsorted(keys, np.arange(count + 1) << shift)
    keys &= (1 << shift) - 1
    return Arrangement(np.diff(starts), keys[starts[0] :].astype(np.int32 if shift < 32 else int))
