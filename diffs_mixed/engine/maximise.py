"""The one way to estimates: given the labels, or with the labels unknown."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, gls, subgroup_reml
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.maximum import Maximum, climb
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.prior import Prior, filled
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import NO_HINTS, Estimate, Hints
from diffs_mixed.engine.variances import Variances


class Maximised(NamedTuple):
    estimate: Estimate
    converged: bool
    # None where the labels were given.
    prior: Prior | None = None
    top: Maximum | None = None


def maximise(
    data: Reduced,
    model: Model,
    start: Params | None = None,
    labels: Array | None = None,
    *,
    reml: bool = False,
    clustered: bool = False,
    hints: Hints = NO_HINTS,
) -> Maximised:
    """With `labels` (M,), REML or ML and then GLS. Without, the mixture's maximum near `start`,
    whose covariance may be `clustered` by domain."""
    if labels is not None:
        estimate = subgroup_reml.estimate(
            data, labels, model.variances, model.structure, reml, model.sharing, hints
        )
        return Maximised(estimate, estimate.converged)
    assert start is not None
    top = climb(data, model, start)
    point, space = top.parameters, top.likelihood.space
    labels = filled(top.membership.argmax(axis=0), top.membership, data.rank)
    root, logits_root = space.root_by_kind(top.covariance_root(clustered))
    variances, singular = _variances(point, space.model, labels, data)
    factors, null = variances.design @ variances.factors, gls.null_projectors(data, labels)
    solution = replace(
        gls.solve_soft(data, top.membership, factors, null),
        alpha=point.alpha,
        beta=point.beta,
        joint_root=root,
        log_det_rows=0.0,
    )
    estimate = Estimate(
        labels=labels,
        solution=solution,
        assumptions=model.variances,
        structure=model.structure,
        variances=variances,
        reml=False,
        deviance=-2 * top.loglik,
        converged=True,
        singular=singular,
    )
    return Maximised(estimate, top.converged, Prior(point.logits, logits_root), top)


def _variances(point: Params, model: Model, labels: Array, data: Reduced) -> tuple[Variances, bool]:
    """And whether some Ψ_k is singular."""
    design, (re_var, resid_var) = model.variances.design, model.sharing
    factors, singular = point.roots / np.sqrt(point.scales)[:, None, None], False
    if model.variances.psi is None:
        smallest = covariance.NEGLIGIBLE_SD * np.sqrt(data.n_domains / data.nobs)
        snapped, flags = zip(
            *(model.structure.on_boundary(f, design, smallest) for f in factors), strict=True
        )
        factors, singular = np.array(snapped), any(flags)
    else:
        re_var = "common"
    scale = (
        float(point.scales[labels].mean()) if resid_var == "subgroup" else float(point.scales[0])
    )
    own_psi, own_scale = (np.full(point.count, kind != "common") for kind in (re_var, resid_var))
    sharing = Sharing(re_var, resid_var)
    return Variances(design, factors, point.scales, scale, own_psi, own_scale, sharing), singular
