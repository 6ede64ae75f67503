"""Each domain's residual sum of squares about its own local coefficients."""

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced

_WILD_RATIO = 100.0  # of a domain's residual variance to the typical one


def sums_at(data: Reduced, beta: Array) -> Array:
    """(M,) at a given working β, for data that keep their cross-products by domain."""
    assert data.within_by_domain is not None
    contrast, products, sums = np.r_[-beta, 1.0], data.within_by_domain, np.empty(data.n_domains)

    def fill(block: slice) -> None:
        squares = contrast @ (contrast @ products[..., block])
        sums[block] = np.where(data.counts[block] > data.rank[block], squares.clip(0), 0.0)

    list(thread_map(fill, la.domain_blocks(data.n_domains, len(contrast) ** 2)))
    return sums


def wild_domains(data: Reduced, sums: Array) -> Array:
    """Positions of domains whose residuals are far beyond the rest, the worst first."""
    is_usable, df = sums > 1e-12 * sums.mean(), data.residual_df
    variances = np.divide(sums, df, out=np.zeros(len(sums)), where=is_usable)
    count = np.count_nonzero(is_usable)
    near_the_worst = np.count_nonzero(variances >= variances.max() / _WILD_RATIO)
    if count < 3 or 2 * near_the_worst > count:  # as a rule, which saves the median
        return np.arange(0)
    usable = np.flatnonzero(is_usable)
    variances, df = variances[usable], df[usable]
    # Wilson and Hilferty's median of χ²/df.
    root = 1 - 2 / (9 * df)
    ratios = variances / np.median(variances / (root * root * root))
    wild = np.flatnonzero(ratios > _WILD_RATIO)
    return usable[wild[np.argsort(-ratios[wild])]]
