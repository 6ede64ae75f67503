"""Average a transfer over two counts: the fit's subgroups, and the sets that gaps separate.

Where no gap separates subgroups, their cuts are partly chance, and hard labels have pushed their
α apart and shrunk their Ψ. One wide subgroup in their place errs the other way.
"""

from dataclasses import replace

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.fit import Fit
from diffs_mixed.inference.separation import separation
from diffs_mixed.prediction.placement import Placement

_WEIGHT = 0.5  # of the coarser count; nothing favours either


def transfer_sets(fit: Fit) -> Array:
    """(K,) from 0. A subgroup that is alone in its set is used as it is."""
    if fit.transfer_sets is not None:
        return fit.transfer_sets
    grouping, count = fit.grouping, len(fit.sizes)
    if grouping.mixture is None or fit.estimate.solution.null is not None or count == 1:
        return np.arange(count)
    return separation(fit).joined


def hedged(placement: Placement, sets: Array) -> Placement | None:
    """With one more component for each set of several subgroups, of their mean and spread."""
    fit, membership = placement.fit, placement.membership
    members = sets == np.flatnonzero(np.bincount(sets) > 1)[:, None]
    if membership is None or not placement.averaged or not len(members):
        return None
    estimate, variances, u = fit.estimate, fit.estimate.variances, placement.data.u
    shares, alpha = members * fit.sizes / (members @ fit.sizes)[:, None], estimate.solution.alpha
    gaps = np.pad(alpha - (shares @ alpha)[:, None], ((0, 0), (0, 0), (0, u - alpha.shape[1])))
    own = variances.design @ variances.psi @ variances.design.T
    wide = np.einsum("jk,jkab->jab", shares, own + gaps[..., None] * gaps[:, :, None])
    scales = np.append(variances.scales, shares @ variances.scales)
    like = np.append(np.arange(len(alpha)), shares.argmax(axis=1))
    variances = replace(
        variances,
        design=np.eye(u),
        factors=np.array([*map(la.root_of, np.concatenate([own, wide]) / scales[:, None, None])]),
        scales=scales,
        own_psi=variances.own_psi[like],
        own_scale=variances.own_scale[like],
        sharing=variances.sharing._replace(re_var="subgroup"),
    )
    solution = replace(estimate.solution, alpha=np.vstack([alpha, shares @ alpha]))
    kept = membership * (1 - _WEIGHT * members.any(axis=0))[:, None]
    return replace(
        placement,
        fit=replace(fit, estimate=replace(estimate, solution=solution, variances=variances)),
        membership=np.vstack([kept, _WEIGHT * members @ membership]),
        like=like,
    )
