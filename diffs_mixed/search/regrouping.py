"""Starts for a mixture by quadrature, made from one with a subgroup fewer or more."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import log_prior
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.search.tuning import TUNING

_CUT_SHARES = (0.5, 0.12, 0.88)  # of a subgroup's domains that fall on one side
_LONGEST_SHIFT = 3.0  # of α in working units; one step from a count's score can be far longer
_LEAST_VARIANCE = 0.01  # in working units


def with_subgroups(params: Params, subgroups: list[int]) -> Params:
    """Copies of some, which may repeat."""
    parts = {
        name: getattr(params, name)[subgroups] for name in ("alpha", "logits", "roots", "scales")
    }
    return replace(params, **parts)


def splits(domains: Quadrature, params: Params) -> Iterator[Params]:
    """Starts with one more subgroup."""
    (count, q), every = params.alpha.shape, [*range(params.count)]
    densities = domains.densities(params, slice(None))
    joint = np.array([each.log_density for each in densities])
    membership = softmax(joint + log_prior(params.logits, domains.terms), axis=0)
    for k, weights in enumerate(membership / membership.sum(axis=1, keepdims=True).clip(1e-300)):
        scores, hessian, _ = densities[k].derivatives(
            np.zeros((0, *params.roots[k].shape)), weights
        )
        # In units of a typical domain's own error, where one population has a spread of 1.
        values, vectors = np.linalg.eigh(-hessian[:q, :q])
        sizes = np.sqrt(np.abs(values).clip(1e-3))
        root, pulls = vectors / sizes, (vectors / sizes).T @ scores[:q]
        # Random effects hide a gap from that spread, but not from their own or from the skewness.
        effects = (vectors * sizes).T @ domains.model.variances.design[:q] @ params.roots[k]
        axes = np.linalg.eigh(pulls * weights @ pulls.T + effects @ effects.T)[1].T[::-1]
        skew = pulls * weights @ (pulls**2).sum(axis=0)
        cuts = [(axis, share) for axis in axes[: TUNING.cuts] for share in _CUT_SHARES]
        for axis, share in cuts + [(skew, _CUT_SHARES[-1])] * (q > 1):
            order = np.argsort(axis @ pulls, kind="stable")
            below = np.diff(np.minimum(np.r_[0, np.cumsum(weights[order])], share))
            sides = np.array([below / share, (weights[order] - below) / (1 - share)])
            shifts = sides @ pulls[:, order].T @ root.T
            shifts /= (np.linalg.norm(shifts, axis=1, keepdims=True) / _LONGEST_SHIFT).clip(1)
            start = with_subgroups(params, [*every, k])
            start.alpha[[k, count]] += shifts
            start.logits[[k, count], 0] += np.log([share, 1 - share])
            yield replace(start, roots=start.roots * (1 - 1.5 * share * (1 - share) / count))


def scattered(one: Params, starts: list[Params], rng: np.random.Generator) -> list[Params]:
    """Equal subgroups at random, as widely spread as those of the `starts`."""
    centres = np.vstack([start.alpha for start in starts]) - one.alpha
    centres, start = (
        centres.clip(-_LONGEST_SHIFT, _LONGEST_SHIFT),
        with_subgroups(one, [0] * starts[0].count),
    )
    shocks = rng.standard_normal((TUNING.random_starts, start.count, len(centres)))
    return [
        replace(
            start, alpha=one.alpha + shock @ centres / np.sqrt(len(centres)), roots=start.roots / 2
        )
        for shock in shocks
    ]


def merges(domains: Quadrature, params: Params) -> Iterator[Params]:
    """Starts in which two subgroups are one, with the spread of both. The nearest two are first."""
    shares = softmax(params.logits[:, 0]).clip(1e-12)

    def cost(pair: tuple[int, int]) -> float:
        gap = params.alpha[pair[0]] - params.alpha[pair[1]]
        return float(gap @ gap / (1 / shares[list(pair)]).sum())

    for kept, gone in sorted(combinations(range(params.count), 2), key=cost):
        start, pair = (
            with_subgroups(params, [k for k in range(params.count) if k != gone]),
            [kept, gone],
        )
        weights = shares[pair] / shares[pair].sum()
        start.alpha[kept] = weights @ params.alpha[pair]
        start.logits[kept, 0] = np.logaddexp(*params.logits[pair, 0])
        gaps = (params.alpha[pair] - start.alpha[kept]) @ domains.model.variances.to_effects[
            :, : domains.q
        ].T
        roots = np.concatenate([params.roots[pair], gaps[..., None]], axis=2)
        start.roots[kept] = la.root_of(np.einsum("k,kic,kjc->ij", weights, roots, roots))
        yield start


def off_the_boundary(params: Params) -> Params:
    """A variance of zero has no gradient, so a rough climb would leave it there."""
    psi = params.roots @ params.roots.swapaxes(1, 2) + _LEAST_VARIANCE * np.eye(
        len(params.roots[0])
    )
    return replace(params, roots=np.linalg.cholesky(psi))
