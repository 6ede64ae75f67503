"""Working coordinates that suit the typical domain, when a few domains outweigh all the others.

A huge weight, or a code such as 9999999 in a covariate, sets the scale of the orthonormal columns
alone. Ψ is then enormous in those units, past every start and tolerance of the estimators.
"""

from dataclasses import replace

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced, domain_sizes
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.reduction import reduce_under
from diffs_mixed.rows.source import Rows

_SAMPLED_DOMAINS = 1000
_OUTWEIGHED = 1e-3  # the typical domains' mean square of a column whose mean square in all is 1
_UNSEEN = 1e-12


def in_typical_units(source: Rows, basis: Basis, data: Reduced) -> tuple[Basis, Reduced]:
    """With the local columns orthonormal in the typical domains, if they are far from that."""
    for domains in slice(None, None, data.n_domains // _SAMPLED_DOMAINS + 1), slice(None):
        root = _typical_root(data.rows[:, : data.u, domains], data.counts[domains])
        if np.diag(root).min() ** 2 > _OUTWEIGHED:
            return basis, data
    transform = basis.transform.copy()
    transform[:, : data.u] = transform[:, : data.u] @ np.triu(np.linalg.inv(root))
    # From the rows again, since in the old units the typical domains may have seemed to lack rank.
    data = reduce_under(source, transform, data.within_by_domain is not None)
    return replace(basis, transform=transform), data


def _typical_root(rows: Array, counts: Array) -> Array:
    """(u, u) upper triangular, of the mean cross-product without the heaviest quarter."""
    sizes, u = domain_sizes(rows) / counts.clip(1), len(rows)
    typical = sizes <= np.quantile(sizes, 0.75) * (1 + 1e-6)
    stacked = la.domains_first(rows)[typical].reshape(-1, u)
    root = np.asarray(np.linalg.qr(stacked / np.sqrt(counts[typical].sum().clip(1)), "r"))
    if np.abs(np.diag(root)).min() < _UNSEEN:  # as with a rare dummy, which no units can help
        return np.eye(u)
    return root * np.sign(np.diag(root))[:, None]
