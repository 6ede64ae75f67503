"""New responses from a fitted mixture."""

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import VarianceModel
from diffs_mixed.engine.draws import draw_response, stable_root, t_stretch
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.search.model import Mixture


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
