"""The simulated designs: each draws everything that makes up a response, as arrays."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import erf

from diffs_mixed.base.typing import Array


@dataclass(frozen=True)
class Draw:
    """The parts of y = Xβ + Z(α + u) + noise, for N rows, M domains and K subgroups."""

    X: Array  # (p, N): a covariate a line, so that each is contiguous
    Z: Array  # (q - intercept, N), without the constant
    intercept: bool
    beta: Array  # (p,)
    alpha: Array  # (K, q)
    random_effects: Array  # (M, q)
    cov_re: Array  # (q, q)
    noise: Array  # (N,)
    scale: float


def draw_paper(
    rng: np.random.Generator, sizes: Array, n_subgroups: int, n_global: int, n_heterogeneous: int
) -> Draw:
    """The simulation of Xu, Wang and Wang (2022)."""
    n_total, correlation, scale = int(sizes.sum()), 0.3, 2.0
    covariates = rng.normal(0, np.sqrt(1 - correlation), (n_global + n_heterogeneous, n_total))
    covariates += rng.normal(0, np.sqrt(correlation), n_total)
    # Every coefficient takes the same levels, shifted by one subgroup from the one before.
    levels = n_subgroups % 2 + n_subgroups**1.4 / 2 * np.linspace(-1, 1, n_subgroups)
    shifts = np.subtract.outer(np.arange(n_subgroups), np.arange(n_heterogeneous))
    return Draw(
        X=covariates[:n_global],
        Z=covariates[n_global:],
        intercept=False,
        beta=rng.uniform(-2, 2, n_global),
        alpha=levels[shifts % n_subgroups],
        random_effects=rng.standard_normal((len(sizes), n_heterogeneous)),
        cov_re=np.eye(n_heterogeneous),
        noise=rng.normal(0, np.sqrt(scale), n_total),
        scale=scale,
    )


def draw_panel(
    rng: np.random.Generator,
    sizes: Array,
    n_subgroups: int,
    n_global: int,
    n_heterogeneous: int,
    *,
    gap: float = 6.0,
    tail_df: float | None = None,
    skew: Array | float = 0.0,
    flat: bool = False,
    noise_spread: float = 0.0,
    serial_correlation: float = 0.0,
) -> Draw:
    """An intercept and slopes that differ by subgroup, with correlated random effects."""
    n_total = int(sizes.sum())
    deviations = np.where(np.arange(n_heterogeneous) == 0, 1.0, 0.5)
    cov_re = 0.3 * np.outer(deviations, deviations)
    np.fill_diagonal(cov_re, deviations**2)
    root = np.linalg.cholesky(cov_re).T
    X = rng.standard_normal((n_global, n_total))
    Z = rng.standard_normal((n_heterogeneous - 1, n_total))
    if n_global:
        Z += 0.3 * X[0]  # so that a fit which ignores X gets the slopes wrong
    return Draw(
        X=X,
        Z=Z,
        intercept=True,
        beta=rng.uniform(-2, 2, n_global),
        alpha=gap * _spread_centres(rng, n_subgroups, n_heterogeneous) @ root,
        noise=_unit_noise(rng, sizes, noise_spread, serial_correlation),
        random_effects=_unit_effects(rng, (len(sizes), n_heterogeneous), tail_df, skew, flat)
        @ root,
        cov_re=cov_re,
        scale=1.0,
    )


def _spread_centres(rng: np.random.Generator, count: int, dimension: int) -> Array:
    """Evenly spread points around the origin, the closest two of which are one apart."""
    if count == 1:
        return np.zeros((1, dimension))
    if dimension == 1:
        return (np.arange(count) - (count - 1) / 2)[:, None]
    # Taking the farthest candidate each time keeps most neighbours near the smallest distance.
    candidates = rng.uniform(-1, 1, (20 * count, dimension))
    clearance = np.full(len(candidates), np.inf)
    centres = np.empty((count, dimension))
    for index in range(count):
        centres[index] = candidates[clearance.argmax()]
        clearance = np.minimum(clearance, np.linalg.norm(candidates - centres[index], axis=1))
    return (centres - centres.mean(axis=0)) / pdist(centres).min()


def _unit_effects(
    rng: np.random.Generator,
    shape: tuple[int, int],
    tail_df: float | None,
    skew: Array | float,
    flat: bool,
) -> Array:
    """Uncorrelated draws of mean zero and variance one, whatever their shape."""
    effects = rng.standard_normal(shape)
    if flat:
        effects = np.sqrt(3) * erf(effects / np.sqrt(2))
    # Skew comes first: the exponential of a Student t has no variance.
    for column, own in zip(effects.T, np.broadcast_to(skew, shape[1]).tolist(), strict=True):
        if own:
            column[:] = np.expm1(own * (column - own / 2)) / np.expm1(own**2) ** 0.5
    if tail_df is not None:
        effects /= np.sqrt(rng.chisquare(tail_df, (shape[0], 1)) / (tail_df - 2))
    return effects


def _unit_noise(rng: np.random.Generator, sizes: Array, spread: float, correlation: float) -> Array:
    """Residuals whose variance is one on average over the domains."""
    noise = rng.standard_normal(int(sizes.sum()))
    deviations = rng.lognormal(-(spread**2), spread, len(sizes))
    if correlation:
        noise = _autoregress(noise, sizes, correlation)
    return noise * np.repeat(deviations, sizes) if spread else noise


def _autoregress(shocks: Array, sizes: Array, correlation: float) -> Array:
    """A stationary AR(1) series in each domain, independent between domains."""
    from scipy.signal import lfilter  # slow to import and seldom needed

    starts = np.cumsum(sizes) - sizes
    innovations = shocks * np.sqrt(1 - correlation**2)
    innovations[starts] = shocks[starts]
    series = lfilter([1.0], [1.0, -correlation], innovations)
    # One filter ran through all the rows: take out what each domain got from the one before.
    inherited = np.concatenate([[0.0], series[starts[1:] - 1]])
    position = np.arange(len(shocks)) - np.repeat(starts, sizes)
    decay = correlation ** np.arange(1, sizes.max() + 1)
    return series - np.repeat(inherited, sizes) * decay[position]
