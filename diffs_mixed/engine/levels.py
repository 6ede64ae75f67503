"""What a solution's residuals say of the domains' levels, for tests that need no refit."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced, whiten
from diffs_mixed.engine.reml import Estimate


def coefficient_root(estimate: Estimate) -> Array:
    """(p + Kq, p + Kq) of the GLS covariance of the working β and each α_k."""
    solution, p = estimate.solution, len(estimate.solution.beta)
    root = block_diag(solution.beta_root, *solution.alpha_root)
    root[p:, :p] = -np.vstack([*solution.coupling]) @ solution.beta_root
    return np.sqrt(estimate.scale) * root


class Levels(NamedTuple):
    """By domain, with V the covariance of its rows and 1 its column of ones."""

    information: Array  # (M,) 1ᵀV⁻¹1
    scores: Array  # (M,) 1ᵀV⁻¹(y − Xβ − Zα)
    columns: Array  # (q + p, M) 1ᵀV⁻¹[Z X]
    estimate: Estimate

    @classmethod
    def of(cls, data: Reduced, estimate: Estimate, ones: Array) -> "Levels":
        """`ones` (u, M) is that column as `data.rows` would have it."""
        labels, solution, variances = estimate.labels, estimate.solution, estimate.variances
        products = np.empty((data.rows.shape[1] + 1, data.n_domains))

        def fill(block: slice) -> None:
            rows = np.concatenate([data.rows[..., block], ones[:, None, block]], axis=1)
            rows = whiten(rows, variances.local_factor(labels[block]))[0]
            products[:, block] = la.matvec(la.transpose(rows), rows[:, -1])

        list(thread_map(fill, data.blocks()))
        products *= (1 if data.frequency is None else data.frequency) / variances.scale_of(labels)
        z, x = products[: data.q], products[data.u : -2]
        scores = products[-2] - solution.beta @ x - la.dot(solution.alpha[labels].T, z)
        return cls(products[-1], scores, np.vstack([z, x]), estimate)

    def whitened(self, values: Array, root: Array) -> Array:
        """(p + Kq, c) the products of the fixed columns with columns of `values` (c, M).

        They are in the coordinates of `coefficient_root`, in which the information is I.
        """
        (count, q), labels = self.estimate.solution.alpha.shape, self.estimate.labels
        own = np.array([la.sum_by_label(z * values, labels, count) for z in self.columns[:q]])
        own = own.reshape(q, len(values), count).transpose(2, 0, 1).reshape(-1, len(values))
        return root.T @ np.vstack([self.columns[q:] @ values.T, own])
