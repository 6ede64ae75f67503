"""Each domain's residual sum of squares about its own local coefficients."""

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import factored
from diffs_mixed.engine.reduced import Reduced

_WILD_RATIO = 100.0  # of a domain's residual variance to the typical one
_MEDIAN_DOMAINS = 20_000  # give it to 1%, which is enough for a threshold


def sums_at(data: Reduced, beta: Array) -> Array:
    """(M,) at a given working β, for data that keep their cross-products by domain."""
    assert data.within_by_domain is not None
    contrast, products, sums = np.r_[-beta, 1.0], data.within_by_domain, np.empty(data.n_domains)

    def fill(block: slice) -> None:
        squares = contrast @ factored.times(factored.part(products, block), contrast)
        sums[block] = np.where(data.counts[block] > data.rank[block], squares.clip(0), 0.0)

    list(thread_map(fill, la.domain_blocks(data.n_domains, len(contrast) ** 2)))
    return sums


def residual_variance_ratios(data: Reduced, sums: Array) -> tuple[Array, Array]:
    """(M,) each domain's residual variance over the typical one, and its df, at least 1.

    The ratio is zero where a domain has no residuals, or fewer than three domains have.
    """
    usable, df = sums > 1e-12 * sums.mean(), data.residual_df.clip(1)
    if np.count_nonzero(usable) < 3:
        return np.zeros(len(sums)), df
    variances, some = sums * usable / df, np.flatnonzero(usable)
    some = some[:: 1 + len(some) // _MEDIAN_DOMAINS]
    # Wilson and Hilferty's median of χ²/df.
    return variances / np.median(variances[some] / (1 - 2 / (9 * df[some])) ** 3), df


def wild_domains(data: Reduced, sums: Array) -> Array:
    """Positions of domains whose residuals are far beyond the rest, the worst first."""
    ratios = residual_variance_ratios(data, sums)[0]
    wild = np.flatnonzero(ratios > _WILD_RATIO)
    return wild[np.argsort(-ratios[wild])]
