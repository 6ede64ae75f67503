"""New responses from a Gaussian mixture."""

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.likelihood.parameters import Model, Parameters
from diffs_mixed.lmm.draws import draw_response, stable_root
from diffs_mixed.lmm.reduced import Reduced
from diffs_mixed.mixture.draws import draw_labels
from diffs_mixed.mixture.prior import log_prior


def draw_from(
    data: Reduced, model: Model, point: Parameters, rng: np.random.Generator
) -> tuple[Reduced, Array]:
    """The data with a new response, and the domains' new subgroups (M,)."""
    prior = np.exp(log_prior(point.logits, data.terms))
    labels = draw_labels(np.broadcast_to(prior, (point.count, data.n_domains)), rng)
    roots = model.variances.design @ np.array([stable_root(root @ root.T) for root in point.roots])
    shocks = rng.standard_normal((model.variances.r, data.n_domains))
    local = la.matvec(la.domains_last(roots)[..., labels], shocks)
    local[: data.q] += point.alpha[labels].T
    # An array asks for the products by domain, which a σ² by subgroup needs.
    scale = float(point.scales[0]) if data.within_by_domain is None else point.scales[labels]
    return draw_response(data, local, point.beta, scale, rng), labels
