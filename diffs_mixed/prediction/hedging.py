"""Average a transfer over two counts: the fit's subgroups, and the sets that gaps separate.

Where no gap separates subgroups, their cuts are partly chance, and hard labels have pushed their
α apart and shrunk their Ψ. One wide subgroup in their place errs the other way.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import domainwise
from diffs_mixed.engine.reduced import some_domains
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.separation import separation
from diffs_mixed.prediction.placement import Placement

_WEIGHT = 0.5  # of the coarser count; nothing favours either
_WIDTHS = 10.0 ** np.arange(10)  # multiples of the population's covariance
_STRANGE = 1e-6  # their prior is small, as a slight fault of the model makes a Gaussian misfit


def transfer_sets(fit: Fit) -> Array:
    """(K,) from 0. A subgroup that is alone in its set is used as it is."""
    if fit.transfer_sets is not None:
        return fit.transfer_sets
    grouping, count = fit.grouping, len(fit.sizes)
    if grouping.mixture is None or fit.estimate.solution.null is not None or count == 1:
        return np.arange(count)
    return separation(fit).joined


def hedged(placement: Placement, sets: Array) -> Placement | None:
    """With wider components beside the subgroups, or None if no domain needs one."""
    if placement.membership is None:
        return None
    wider = _for_strangers(_for_sets(placement, sets), placement)
    return None if wider is placement else wider


def _for_sets(placement: Placement, sets: Array) -> Placement:
    """One for each set of several subgroups."""
    members = sets == np.flatnonzero(np.bincount(sets) > 1)[:, None]
    if not len(members) or not placement.averaged:
        return placement
    kept = placement.membership * (1 - _WEIGHT * members.any(axis=0))[:, None]
    membership = np.vstack([kept, _WEIGHT * members @ placement.membership])
    return replace(_with_more(placement, *_pooled(placement.fit, members)), membership=membership)


def _for_strangers(placement: Placement, plain: Placement) -> Placement:
    """A domain that fits no subgroup gets the population, as widely spread as its rows ask."""
    if plain.fits_none is None or not plain.fits_none.any():
        return placement
    assert placement.membership is not None
    everyone = np.ones((len(_WIDTHS), len(plain.fit.sizes)))
    alpha, spread, scales, like = _pooled(plain.fit, everyone)
    # So that it can grow in any direction, even where the fit's domains are all alike.
    spread += scales[0] * np.diag(np.arange(plain.data.u) < plain.data.q)
    wider = _with_more(placement, alpha, spread * _WIDTHS[:, None, None], scales, like)
    estimate, strangers = wider.fit.estimate, np.flatnonzero(plain.fits_none)
    deviances = domainwise.deviances(
        some_domains(plain.data, strangers),
        estimate.variances,
        estimate.solution.alpha,
        estimate.solution.beta,
    )
    count, sizes = len(plain.fit.sizes), plain.fit.sizes
    priors = np.append(sizes / sizes.sum(), _STRANGE * _WIDTHS**-2)  # as of a Student t with 4 df
    logs = np.log(priors)[:, None] - np.delete(deviances, np.s_[count : -len(_WIDTHS)], axis=0) / 2
    added = np.zeros((len(_WIDTHS), plain.data.n_domains))
    added[:, strangers] = softmax(logs, axis=0)[count:]
    membership = np.vstack([placement.membership * (1 - added.sum(axis=0)).clip(0), added])
    # A rule that predicts with one subgroup takes a wider component once those are the likelier.
    likeliest = len(placement.membership) + added.argmax(axis=0)
    labels = np.where(added.sum(axis=0) > 0.5, likeliest, plain.labels)
    return replace(wider, membership=membership, labels=labels)


def _pooled(fit: Fit, members: Array) -> tuple[Array, Array, Array, Array]:
    """For J sets of subgroups, marked in (J, K): the mean α (J, q), the covariance (J, u, u) of the
    local coefficients, σ² (J,), and the largest subgroup (J,)."""
    variances, alpha = fit.estimate.variances, fit.estimate.solution.alpha
    shares = members * fit.sizes / (members @ fit.sizes)[:, None]
    extra = fit.problem.data.u - alpha.shape[1]
    gaps = np.pad(alpha - (shares @ alpha)[:, None], ((0, 0), (0, 0), (0, extra)))
    own = variances.design @ variances.psi @ variances.design.T
    spread = np.einsum("jk,jkab->jab", shares, own + gaps[..., None] * gaps[:, :, None])
    return shares @ alpha, spread, shares @ variances.scales, shares.argmax(axis=1)


def _with_more(
    placement: Placement, alpha: Array, spread: Array, scales: Array, like: Array
) -> Placement:
    """With the components that `_pooled` describes. Its membership is yet to be extended."""
    estimate = placement.fit.estimate
    variances, solution = estimate.variances, estimate.solution
    own = variances.design @ variances.psi @ variances.design.T
    scales, rows = np.append(variances.scales, scales), np.append(np.arange(len(own)), like)
    variances = replace(
        variances,
        design=np.eye(placement.data.u),
        factors=np.array([*map(la.root_of, np.concatenate([own, spread]) / scales[:, None, None])]),
        scales=scales,
        own_psi=variances.own_psi[rows],
        own_scale=variances.own_scale[rows],
        sharing=variances.sharing._replace(re_var="subgroup"),
    )
    null = None if solution.null is None else solution.null[rows]
    solution = replace(solution, alpha=np.vstack([solution.alpha, alpha]), null=null)
    fit = replace(placement.fit, estimate=replace(estimate, solution=solution, variances=variances))
    return replace(
        placement, fit=fit, like=rows if placement.like is None else placement.like[rows]
    )
