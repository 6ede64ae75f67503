"""New responses for the same design, drawn straight into the reduced form."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.domains import Domains
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import log_prior
from diffs_mixed.engine.reduced import NO_WITHIN_VARIATION, Reduced


def draw_response(
    data: Reduced,
    local: Array,
    beta: Array,
    scale: Array | float,
    rng: np.random.Generator,
    stretch: Array | float = 1.0,
) -> Reduced:
    """As if y = U local_i + X β + ε had been drawn row by row; `local` is (u, M).

    `scale` is σ², or (M,) one for each domain, which needs the products by domain.
    `stretch` (M,) multiplies the part of ε that reaches each domain's own estimate.
    """
    u, within = data.u, data.within_fit
    rows = data.rows.copy()
    noise = stretch * _row_noise(data, scale, rng)
    rows[:, -1] = la.matvec(rows[:, :u], local) + beta @ rows[:, u:-1] + noise
    if isinstance(scale, np.ndarray):
        by_domain = _within_by_domain(data, beta, scale, rng)
        return replace(data, rows=rows, within=by_domain.sum(axis=-1), within_by_domain=by_domain)

    seen = within.shares > 0
    design = (within.directions * np.sqrt(within.shares * data.nobs)).T[seen]
    # Drawn by column and then rotated, so that the signs of the eigenvectors change nothing.
    errors = rng.standard_normal(data.p) @ within.directions[:, seen]
    response = design @ beta + np.sqrt(scale) * errors
    stacked = np.c_[design, response]
    products = stacked.T @ stacked
    products[-1, -1] += scale * rng.chisquare(within.df) if within.df > 0 else 0.0
    return replace(data, rows=rows, within=products, within_by_domain=None)


def _within_by_domain(data: Reduced, beta: Array, scale: Array, rng: np.random.Generator) -> Array:
    """(p + 1, p + 1, M) each domain's products of [X y] in the rows that are left over."""
    assert data.within_by_domain is not None
    df, products = data.residual_df, np.asarray(data.within_by_domain)[:-1, :-1]
    varies = la.diagonal(products) > NO_WITHIN_VARIATION * data.counts  # by more than rounding
    design, rank = la.semidefinite_rows(products * varies * varies[:, None], df)
    errors = rng.standard_normal((data.p, data.n_domains)) * (la.diagonal(design) != 0)
    response = beta @ design + np.sqrt(scale) * errors
    products = la.gram(np.concatenate([design, response[:, None]], axis=1))
    products[-1, -1] += scale * 2 * rng.standard_gamma((df - rank) / 2)
    return products


def draw_own_estimates(
    data: Reduced,
    noise: Array,
    local: Array,
    scale: float,
    estimated: bool,
    rng: np.random.Generator,
) -> Array:
    """(D, u, M) the domains' own estimates in D draws, whose true values are `local` (D, u, M).

    `noise` (u, u, M) inverts each domain's information. The estimates carry the error of β within
    domains. If σ² is `estimated`, each draw is in units that make its estimate `scale`.
    """
    u, within, size = data.u, data.within_fit, len(local)
    seen, rows = within.shares > 0, data.rows[:, :u]
    root = within.directions[:, seen] / np.sqrt(within.shares[seen] * data.nobs)
    beta_errors = rng.standard_normal((size, data.p)) @ within.directions[:, seen] @ root.T
    errors = rng.standard_normal(local.shape)
    errors -= np.tensordot(beta_errors, data.rows[:, u:-1], (1, 1))
    response = la.matvec(rows, local) + np.sqrt(scale) * errors
    if estimated and within.df > 0:
        response *= np.sqrt(within.df / rng.chisquare(within.df, (size, 1, 1)))
    return la.matvec(noise, la.matvec(la.transpose(rows), response))


def with_more_noise(data: Reduced, scale: Array | float, rng: np.random.Generator) -> Reduced:
    """Each domain's own estimate moved by its sampling error, as resampling its rows would."""
    rows = data.rows.copy()
    rows[:, -1] += _row_noise(data, scale, rng)
    return replace(data, rows=rows)


def _row_noise(data: Reduced, scale: Array | float, rng: np.random.Generator) -> Array:
    present = la.diagonal(data.rows[:, : data.u]) != 0
    return np.sqrt(scale) * rng.standard_normal(present.shape) * present


def stable_root(covariance: Array) -> Array:
    """A root that moves little when the matrix does, so that seeded draws do too."""
    jitter = 1e-12 * np.trace(covariance) + 1e-300
    return np.linalg.cholesky(covariance + jitter * np.eye(len(covariance)))


def draw_labels(membership: Array, rng: np.random.Generator) -> Array:
    """(M,) a label for each domain, from its probabilities (K, M)."""
    return (rng.random(membership.shape[1]) > np.cumsum(membership[:-1], axis=0)).sum(axis=0)


def t_stretch(df: float, size: int, rng: np.random.Generator) -> Array:
    """Factors that turn Gaussian draws into Student t ones."""
    if np.isinf(df):
        return np.ones(size)
    # By quantiles, since a rejection sampler would let rounding in df shift all later draws.
    return np.sqrt(df / chdtri(df, rng.random(size)))


def draw(
    data: Reduced,
    design: Array,
    params: Params,
    labels: Array,
    rng: np.random.Generator,
    by_domain: bool = False,
) -> Reduced:
    """The data with a new response from the subgroups `labels` (M,).

    `design` (u, r) takes random effects to local coefficients. The draw keeps its cross-products
    by domain if asked to, or if the domains' σ² differ.
    """
    stretch = t_stretch(params.df, data.n_domains, rng)
    roots = design @ np.array([stable_root(root @ root.T) for root in params.roots])
    shocks = rng.standard_normal((design.shape[1], data.n_domains))
    local = la.matvec(la.domains_last(roots)[..., labels], shocks) * stretch
    local[: data.q] += params.alpha[labels].T
    scales, nu = params.scales[labels], params.noise_df
    scales *= t_stretch(nu, data.n_domains, rng) ** 2 * (1 - 2 / nu)
    scale = scales if by_domain or np.ptp(scales) else float(scales[0])
    return draw_response(data, local, params.beta, scale, rng, stretch)


def draw_members(params: Params, data: Reduced | Domains, rng: np.random.Generator) -> Array:
    """(M,) a subgroup for each domain, by the shares or the membership's logit."""
    prior = np.exp(log_prior(params.logits, data.terms))
    return draw_labels(np.broadcast_to(prior, (params.count, data.n_domains)), rng)
