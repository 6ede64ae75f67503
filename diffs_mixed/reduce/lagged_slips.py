"""A wild response is also a wild covariate of the rows whose lags read it.

There it has such leverage that the lag's coefficient goes to 0 and the row seems to fit. So those
rows are found by their time, and not by their errors.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from diffs_mixed.base.options import WILD_CUTOFF as CUTOFF
from diffs_mixed.base.typing import Array
from diffs_mixed.design.terms import ResponseLags
from diffs_mixed.reduce.robust import Screen
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import EncodedRows, Rows

_MEDIAN_SIZE = float(ndtri(0.75))  # of a standard normal
_WIDE = 3.0  # times the median range; normal domains of ten rows stay below
_UNUSUAL = 3.0  # standard deviations
_LEFT = 0.01  # of an ordinary row's pull on the lag's coefficient


def has_wide_lag(rows: Rows) -> bool:
    """Whether a lag spans unusually much in some domain, which its residuals need not show."""
    if not (columns := rows.response_lags.columns):
        return False
    ranges = np.hstack(rows.ask_by_domain(lambda part: [part.ranges(columns)]))
    return any(each.max() > _WIDE * np.median(each[each > 0]) for each in ranges if each.any())


def without_leverage(gathered: Array, lags: ResponseLags) -> Array:
    """Rows of `Rows.gather`, weighted so that no lag or response counts for more than a usual one.

    From a coefficient that wild responses had pushed to 1, the screen would not find its way back.
    """
    if not lags.columns:
        return gathered
    sizes = _distances(gathered[0], gathered[2:][[*lags.columns, -1]])
    weights = gathered[1] / np.where(sizes > CUTOFF, sizes, 1) ** 2
    return np.vstack([gathered[0], weights, gathered[2:]])


def typical_first_step(rows: Rows) -> float:
    """See `Screen.first_step`."""
    if not (plain := [*rows.response_lags.plain]):
        return 0.0
    first = rows.earliest_rows()
    steps = np.abs(first[plain] - first[-1]).max(axis=0)
    return float(np.median(steps[steps > 0])) / _MEDIAN_SIZE if steps.any() else 0.0


class Verdicts(NamedTuple):
    """Of n rows."""

    sizes: Array  # the error in standard deviations: the row's own, or that of a response it reads
    weights: Array
    is_echo: Array  # whether an earlier row's error explains the size


def with_readers(own: Verdicts, rows: MemoryRows, encoded: EncodedRows, screen: Screen) -> Verdicts:
    """From the verdicts on the rows' `own` errors."""
    lags, codes, design = rows.response_lags, encoded.domain_codes, encoded.design.T
    if not lags.columns:
        return own
    assert codes is not None
    earlier = {n: rows.earlier(n) for n in {*lags.distances, *lags.plain.values()}}

    def largest_read(sizes: Array) -> Array:
        padded = np.append(sizes * (sizes > CUTOFF), 0.0)
        return np.max([padded[at] for at in earlier.values()], axis=0)

    # The response that starts a run of rows is only ever a covariate, and so has no error. A slip
    # there is far both from its domain's responses and from the one that it should lead to.
    start = np.zeros(len(codes))
    if screen.first_step:
        middle, spread = _middle_and_spread(codes, design[-1])
        spread = np.maximum(spread.clip(screen.first_step), screen.sd / np.sqrt(encoded.weights))
        for j, n in lags.plain.items():
            far = np.minimum(np.abs(design[j] - middle), np.abs(design[j] - design[-1]))
            start = np.maximum(start, far / spread * (earlier[n] < 0))

    # A row that is off only because of its lag has a sound response, which the next row may read.
    is_misled = np.maximum(start, largest_read(own.sizes)) > CUTOFF
    is_unusual = np.zeros(len(codes), bool)
    for values in design[lags.columns]:
        middle, spread = _middle_and_spread(codes, values)
        is_unusual |= np.abs(values - middle) > _UNUSUAL * spread
    read = np.where(is_unusual, largest_read(own.sizes), largest_read(own.sizes * ~is_misled))
    in_lag = np.maximum(start, read)
    weights = own.weights * np.where(in_lag > screen.cutoff, _LEFT / in_lag.clip(1) ** 2, 1)
    itself = np.maximum(own.sizes, start)
    return Verdicts(np.maximum(itself, read), weights, 2 * read > itself)


def _middle_and_spread(codes: Array, values: Array) -> tuple[Array, Array]:
    """(n,) the median of each row's domain, and its standard deviation if it has three rows."""
    middle = pd.Series(values).groupby(codes).transform("median").to_numpy()
    distances = pd.Series(np.abs(values - middle)).groupby(codes)
    spread = distances.transform("median") * (distances.transform("size") > 2)
    return middle, spread.to_numpy() / _MEDIAN_SIZE


def _distances(codes: Array, columns: Array) -> Array:
    """(n,) how far the furthest of the `columns` (L, n) is from its domain's other values."""
    sizes = np.zeros(len(codes))
    for values in columns:
        middle, spread = _middle_and_spread(codes, values)
        if (distances := np.abs(values - middle)).any():
            typical = np.median(distances[distances > 0]) / _MEDIAN_SIZE
            sizes = np.maximum(sizes, distances / spread.clip(typical))
    return sizes
