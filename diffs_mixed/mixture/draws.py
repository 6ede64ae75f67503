"""New responses from a fitted mixture."""

import numpy as np
from scipy.special import chdtri

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.lmm.covariance import VarianceModel
from diffs_mixed.lmm.draws import draw_response, stable_root
from diffs_mixed.lmm.reduced import Reduced
from diffs_mixed.mixture.model import Mixture


def draw_from_mixture(
    data: Reduced,
    variances: VarianceModel,
    mixture: Mixture,
    components: Array,
    beta: Array,
    rng: np.random.Generator,
) -> Reduced:
    """A response whose own estimates follow the t distributions of the given components (M,)."""
    stretch = t_stretch(mixture.df, data.n_domains, rng)
    roots = la.domains_last(np.array([*map(stable_root, mixture.variances.psi)]))
    shocks = rng.standard_normal((variances.r, data.n_domains))
    local = variances.design @ la.matvec(roots[..., components], shocks) * stretch
    local[: data.q] += mixture.alpha[components].T
    return draw_response(data, local, beta, draw_scales(mixture, components, rng), rng, stretch)


def draw_scales(mixture: Mixture, components: Array, rng: np.random.Generator) -> Array | float:
    """The shared σ², or (M,) each domain's own about that of its component."""
    variances = mixture.variances
    if variances.sharing.resid_var == "common":
        return mixture.scale
    nu = variances.noise_df
    return variances.scale[components] * t_stretch(nu, len(components), rng) ** 2 * (nu - 2) / nu


def t_stretch(df: float, size: int, rng: np.random.Generator) -> Array:
    """Factors that turn Gaussian draws into Student t ones."""
    # By quantiles, since a rejection sampler would let rounding in df shift all later draws.
    return np.sqrt(df / chdtri(df, rng.random(size)))


def draw_labels(membership: Array, rng: np.random.Generator) -> Array:
    """(M,) a label for each domain, from its probabilities (K, M)."""
    return (rng.random(membership.shape[1]) > np.cumsum(membership[:-1], axis=0)).sum(axis=0)
