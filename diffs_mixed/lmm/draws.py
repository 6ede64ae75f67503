"""New responses for the same design, drawn straight into the reduced form."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.lmm.covariance import VarianceModel
from diffs_mixed.lmm.reduced import Reduced
from diffs_mixed.mixture.model import Mixture


def draw_response(
    data: Reduced,
    local: Array,
    beta: Array,
    scale: float,
    rng: np.random.Generator,
    stretch: Array | float = 1.0,
) -> Reduced:
    """As if y = U local_i + X β + ε had been drawn row by row; `local` is (u, M).

    `stretch` (M,) multiplies the part of ε that reaches each domain's own estimate.
    """
    u, within = data.u, data.within_fit
    rows = data.rows.copy()
    noise = stretch * _row_noise(data, scale, rng)
    rows[:, -1] = la.matvec(rows[:, :u], local) + beta @ rows[:, u:-1] + noise

    seen = within.shares > 0
    design = (within.directions * np.sqrt(within.shares * data.nobs)).T[seen]
    # Drawn by column and then rotated, so that the signs of the eigenvectors change nothing.
    errors = rng.standard_normal(data.p) @ within.directions[:, seen]
    response = design @ beta + np.sqrt(scale) * errors
    stacked = np.c_[design, response]
    products = stacked.T @ stacked
    products[-1, -1] += scale * rng.chisquare(within.df) if within.df > 0 else 0.0
    return replace(data, rows=rows, within=products, within_by_domain=None)


def draw_from_mixture(
    data: Reduced,
    variances: VarianceModel,
    mixture: Mixture,
    components: Array,
    beta: Array,
    rng: np.random.Generator,
) -> Reduced:
    """A response whose own estimates follow the t distributions of the given components (M,)."""
    # By quantiles, since a rejection sampler would let rounding in df shift all later draws.
    stretch = np.sqrt(mixture.df / chdtri(mixture.df, rng.random(data.n_domains)))
    effects = stable_root(mixture.psi) @ rng.standard_normal((variances.r, data.n_domains))
    local = variances.design @ effects * stretch
    local[: data.q] += mixture.alpha[components].T
    return draw_response(data, local, beta, mixture.scale, rng, stretch)


def draw_labels(membership: Array, rng: np.random.Generator) -> Array:
    """(M,) a label for each domain, from its probabilities (K, M)."""
    return (rng.random(membership.shape[1]) > np.cumsum(membership[:-1], axis=0)).sum(axis=0)


def with_more_noise(data: Reduced, scale: float, rng: np.random.Generator) -> Reduced:
    """Each domain's own estimate moved by its sampling error, as resampling its rows would."""
    rows = data.rows.copy()
    rows[:, -1] += _row_noise(data, scale, rng)
    return replace(data, rows=rows)


def _row_noise(data: Reduced, scale: float, rng: np.random.Generator) -> Array:
    present = la.diagonal(data.rows[:, : data.u]) != 0
    return np.sqrt(scale) * rng.standard_normal(present.shape) * present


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
