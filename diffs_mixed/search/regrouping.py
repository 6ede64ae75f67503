"""Starts for a mixture, made from one with a subgroup fewer or more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.domains import Density, Domains
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import log_prior
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.search.tuning import TUNING

_CUT_SHARES = (0.5, 0.12, 0.88)  # of a subgroup's domains that fall on one side
_LONGEST_SHIFT = 3.0  # of α in working units; one step from a count's score can be far longer
_LEAST_VARIANCE = 0.01  # in working units


def with_subgroups(params: Params, subgroups: list[int] | Array) -> Params:
    """Copies of some, which may repeat."""
    names = "alpha", "logits", "roots", "scales"
    return replace(params, **{name: getattr(params, name)[subgroups] for name in names})


def splits(domains: Quadrature, params: Params) -> Iterator[Params]:
    """Starts with one more subgroup."""
    joint = domains.log_densities(params) + log_prior(params.logits, domains.terms)
    return (start for (start,) in joint_splits([domains], [params], softmax(joint, axis=0)))


def joint_splits(
    parts: Sequence[Domains], points: Sequence[Params], membership: Array
) -> Iterator[list[Params]]:
    """The same for several parts at once, given the domains' weights (K, M) in the subgroups."""
    ends = np.cumsum([point.alpha.shape[1] for point in points])
    densities = [part.densities(at, slice(None)) for part, at in zip(parts, points, strict=True)]
    for k, weights in enumerate(membership / membership.sum(axis=1, keepdims=True).clip(1e-300)):
        each = zip(parts, points, densities, strict=True)
        roots, own_pulls, own_effects = zip(
            *(_pulls(part, point, k, own[k], weights) for part, point, own in each), strict=True
        )
        root, pulls, effects = block_diag(*roots), np.vstack(own_pulls), block_diag(*own_effects)
        # Random effects hide a gap from the pulls' spread, but not from their own or the skewness.
        axes = np.linalg.eigh(pulls * weights @ pulls.T + effects @ effects.T)[1].T[::-1]
        skew = pulls * weights @ (pulls**2).sum(axis=0)
        cuts = [(axis, share) for axis in axes[: TUNING.cuts] for share in _CUT_SHARES]
        for axis, share in cuts + [(skew, _CUT_SHARES[-1])] * (len(pulls) > 1):
            order = np.argsort(axis @ pulls, kind="stable")
            below = np.diff(np.minimum(np.r_[0, np.cumsum(weights[order])], share))
            sides = np.array([below / share, (weights[order] - below) / (1 - share)])
            shifts = np.split(sides @ pulls[:, order].T @ root.T, ends[:-1], axis=1)
            yield [_cut(*own, k, share) for own in zip(points, shifts, strict=True)]


def _pulls(
    domains: Domains, params: Params, k: int, density: Density, weights: Array
) -> tuple[Array, Array, Array]:
    """In units of a typical domain's own error, where one population has a spread of 1: the map
    from those to α, how each domain pulls α (q, M), and the root of Ψ."""
    q, no_directions = params.alpha.shape[1], np.zeros((0, *params.roots[k].shape))
    scores, hessian, _ = density.derivatives(no_directions, weights)
    values, vectors = np.linalg.eigh(-hessian[:q, :q])
    sizes = np.sqrt(np.abs(values).clip(1e-3))
    effects = (vectors * sizes).T @ domains.model.variances.design[:q] @ params.roots[k]
    return vectors / sizes, (vectors / sizes).T @ scores[:q], effects


def _cut(params: Params, shifts: Array, k: int, share: float) -> Params:
    count = params.count
    start = with_subgroups(params, [*range(count), k])
    lengths = np.linalg.norm(shifts, axis=1, keepdims=True)
    start.alpha[[k, count]] += shifts / (lengths / _LONGEST_SHIFT).clip(1)
    start.logits[[k, count], 0] += np.log([share, 1 - share])
    return replace(start, roots=start.roots * (1 - 1.5 * share * (1 - share) / count))


def scattered(one: Params, starts: Sequence[Params], rng: np.random.Generator) -> list[Params]:
    """Equal subgroups at random, as widely spread as those of the `starts`."""
    centres = np.vstack([start.alpha for start in starts]) - one.alpha
    centres = centres.clip(-_LONGEST_SHIFT, _LONGEST_SHIFT)
    start = with_subgroups(one, [0] * starts[0].count)
    shocks = rng.standard_normal((TUNING.random_starts, start.count, len(centres)))
    alphas = (one.alpha + shock @ centres / np.sqrt(len(centres)) for shock in shocks)
    return [replace(start, alpha=alpha, roots=start.roots / 2) for alpha in alphas]


def merges(domains: Domains, params: Params) -> Iterator[Params]:
    """Starts in which two subgroups are one. The nearest two are first."""
    return (merged(domains, params, pair) for pair in nearest_pairs([params]))


def nearest_pairs(points: Sequence[Params]) -> list[tuple[int, int]]:
    """All pairs of subgroups, by Ward's cost in the α of some parts."""
    shares, alpha = _shares(points[0]), np.hstack([point.alpha for point in points])

    def cost(pair: tuple[int, int]) -> float:
        gap = alpha[pair[0]] - alpha[pair[1]]
        return float(gap @ gap / (1 / shares[list(pair)]).sum())

    return sorted(combinations(range(len(alpha)), 2), key=cost)


def merged(domains: Domains, params: Params, pair: tuple[int, int]) -> Params:
    """With one subgroup for the two, which has the spread of both."""
    (kept, gone), both, q = pair, list(pair), params.alpha.shape[1]
    start = with_subgroups(params, [k for k in range(params.count) if k != gone])
    weights = _shares(params)[both] / _shares(params)[both].sum()
    start.alpha[kept] = weights @ params.alpha[both]
    start.logits[kept, 0] = np.logaddexp(*params.logits[both, 0])
    gaps = (params.alpha[both] - start.alpha[kept]) @ domains.model.variances.to_effects[:, :q].T
    roots = np.concatenate([params.roots[both], gaps[..., None]], axis=2)
    start.roots[kept] = la.root_of(np.einsum("k,kic,kjc->ij", weights, roots, roots))
    return start


def _shares(params: Params) -> Array:
    return np.asarray(softmax(params.logits[:, 0]).clip(1e-12))


def off_the_boundary(params: Params) -> Params:
    """A variance of zero has no gradient, so a rough climb would leave it there."""
    psi = params.roots @ params.roots.swapaxes(1, 2)
    return replace(params, roots=np.linalg.cholesky(psi + _LEAST_VARIANCE * np.eye(len(psi[0]))))
