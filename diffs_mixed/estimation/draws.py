"""New responses for the same design, drawn straight into the reduced form."""

from dataclasses import replace

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.estimation.reduced import Reduced


def draw_response(
    data: Reduced, local: Array, beta: Array, scale: float, rng: np.random.Generator
) -> Reduced:
    """As if y = U local_i + X β + ε had been drawn row by row; `local` is (u, M)."""
    u, within = data.u, data.within_fit
    rows = data.rows.copy()
    noise = np.sqrt(scale) * rng.standard_normal(local.shape) * (la.diagonal(rows[:, :u]) != 0)
    rows[:, -1] = la.matvec(rows[:, :u], local) + beta @ rows[:, u:-1] + noise

    seen = within.shares > 0
    design = (within.directions * np.sqrt(within.shares * data.nobs)).T[seen]
    response = design @ beta + np.sqrt(scale) * rng.standard_normal(len(design))
    stacked = np.c_[design, response]
    products = stacked.T @ stacked
    products[-1, -1] += scale * rng.chisquare(within.df) if within.df > 0 else 0.0
    return replace(data, rows=rows, within=products, within_by_domain=None)


def reordered(data: Reduced, order: Array) -> Reduced:
    """The same data with its domains in another order."""
    by_domain = data.within_by_domain
    return replace(
        data,
        rows=data.rows.take(order, axis=-1),
        rank=data.rank[order],
        counts=data.counts[order],
        within_by_domain=None if by_domain is None else by_domain.take(order, axis=-1),
    )


def stable_root(covariance: Array) -> Array:
    """A root that moves little when the matrix does, so that seeded draws do too."""
    jitter = 1e-12 * np.trace(covariance) + 1e-300
    return np.linalg.cholesky(covariance + jitter * np.eye(len(covariance)))
