"""A fixed intercept for each domain, taken out of its cross-products.

What is left are the n − 1 contrasts of a domain's n rows that the intercept does not reach, so
every later stage has the right degrees of freedom without knowing of it.
"""

from dataclasses import replace

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.rows.source import Summaries

_ROUNDING = 1e-12  # of a sum of squares about the origin


def centred(summaries: Summaries) -> tuple[Summaries, Array | None]:
    """About each domain's own means, if it has an intercept. Overwrites `summaries`.

    Also returns (1 + d, M): each domain's total weight, and then its means.
    """
    sums, local, rest = summaries.sums, summaries.local, summaries.rest
    if sums is None:
        return summaries, None
    u, totals, means = len(local), sums[0], sums[1:] / sums[0]
    raw = la.diagonal(local[:, :u]).copy()
    local -= sums[1 : u + 1, None] * means
    # A column that is constant in a domain must not leave rounding errors that count as rank.
    varies = la.diagonal(local[:, :u]) > _ROUNDING * raw
    local *= varies[:, None]
    local[:, :u] *= varies
    if rest is not None:
        rest -= sums[u + 1 :, None] * means[u:]
    within = replace(
        summaries,
        counts=summaries.counts - 1,
        rest_total=summaries.rest_total - sums[u + 1 :] @ means[u:].T,
        log_weight_sum=summaries.log_weight_sum - float(np.log(totals).sum()),
        sums=None,
    )
    return within, np.vstack([totals, means])


def uncentred(summaries: Summaries, absorbed: Array | None) -> Summaries:
    """The inverse of `centred`."""
    if absorbed is None:
        return summaries
    u, totals, means = len(summaries.local), absorbed[0], absorbed[1:]
    sums, rest = means * totals, summaries.rest
    return replace(
        summaries,
        counts=summaries.counts + 1,
        local=summaries.local + sums[:u, None] * means,
        rest_total=summaries.rest_total + sums[u:] @ means[u:].T,
        rest=None if rest is None else rest + sums[u:, None] * means[u:],
        log_weight_sum=summaries.log_weight_sum + float(np.log(totals).sum()),
        sums=np.vstack([totals, sums]),
    )
