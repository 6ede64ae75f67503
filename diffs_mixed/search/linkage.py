"""First proposals: link domains on their standardized differences, and cut the trees."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import linkage

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.engine.differences import OwnEstimates, squared_differences
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import GAUSSIAN_DF, Mixture
from diffs_mixed.search.pursuit import clustered_direction
from diffs_mixed.search.tuning import TUNING

_QUICK_TREE = 100  # domains; enough to place two or three centres


def shrunk_estimates(evidence: Evidence, pooled: Mixture) -> OwnEstimates:
    """θ̂ and its noise under a wide prior, so that a domain of any rank can be compared."""
    q, u = evidence.q, len(evidence.theta)
    centre = np.r_[pooled.alpha[0], np.zeros(u - q)]
    resid = evidence.theta - centre[:, None] - pooled.gamma @ evidence.between_design
    noise = pooled.scale * evidence.noise
    prior = np.eye(u)
    for _ in range(3):  # toward the spread of the estimates, whatever Ψ's structure allows
        precision = la.invert(noise + prior[..., None])[0]
        scores = la.matvec(precision, resid)
        typical = np.linalg.inv(precision.mean(axis=-1))
        prior = typical @ (scores @ scores.T / evidence.n_domains) @ typical
        prior += 1e-3 * np.diag(np.diag(prior)) + 1e-12 * np.eye(u)
    prior *= 2
    precision = la.invert(noise + prior[..., None])[0]
    # Joseph's form, since the prior less what the data tell cancels to noise if the prior is vast.
    gain, lost = la.transpose(la.times(precision, prior))[:q], la.matmul(noise[:q], precision)
    remaining = la.matmul(la.matmul(gain, noise), la.transpose(gain))
    remaining += la.gram(la.transpose(la.times(lost, la.root_of(prior))))
    theta = centre[:, None] + prior @ la.matvec(precision, resid)
    return OwnEstimates(theta[:q], la.arranged(remaining), np.full(len(resid.T), q))


def tree_proposals(
    evidence: Evidence, pooled: Mixture, structure: Structure, most: int, wanted: int | None
) -> list[Mixture]:
    """Mixtures from the promising cuts of a few trees, and from their `wanted` cuts."""
    everyone = shrunk_estimates(evidence, pooled)
    own = _best_informed(
        everyone, max(int(np.clip(400 / evidence.q**0.5, 64, 160)), 2 * (wanted or 0))
    )
    axes = standard_axes(evidence)
    most = min(most, max(own.n_domains // 2, 2), own.n_domains - 1)
    trees = [_cuts(_link(view), max(most, wanted or 0)) for view in _views(own, everyone, axes)]
    points = np.linalg.solve(axes, own.theta)
    scores = np.array([_hard_scores(evidence, points, cuts[:most], structure) for cuts in trees])

    # Hard scores are rough: take the best tree at a few counts, and each tree at its own best.
    counts = {
        *(np.argsort(scores.min(axis=0)[1:])[: TUNING.cuts] + 2).tolist(),
        *TUNING.first_cuts,
    }
    picks = {(int(scores[:, k - 1].argmin()), k) for k in counts if k <= most}
    picks |= {(t, int(row[1:].argmin()) + 2) for t, row in enumerate(scores) if most > 1}
    picks = {(t, k) for t, k in picks if race.admissible(evidence, k, structure)}
    picks |= {(t, wanted) for t in range(len(trees)) if wanted}
    partitions = {}
    for tree, count in sorted(picks, key=lambda pick: pick[::-1]):
        labels = trees[tree][count - 1]
        partitions[np.unique(labels, return_index=True)[1][labels].tobytes()] = labels
    return [from_labels(evidence, own, labels, pooled, structure) for labels in partitions.values()]


def quick_proposals(evidence: Evidence, pooled: Mixture) -> list[Mixture]:
    """Two subgroups in the most clustered view, and three in the plainest."""
    everyone, structure = shrunk_estimates(evidence, pooled), pooled.structure
    own = _best_informed(everyone, _QUICK_TREE)
    views = [*_views(own, everyone, standard_axes(evidence))]
    return [
        from_labels(evidence, own, _cuts(_link(view), count)[-1], pooled, structure)
        for view, count in ((views[-1], 2), (views[0], 3))
        if race.admissible(evidence, count, structure)
    ]


def _best_informed(own: OwnEstimates, size: int) -> OwnEstimates:
    """At most `size` domains: the better informed first, and otherwise as they come."""
    vague = np.einsum("iim->m", own.covariance)
    chosen = np.argsort(vague > np.median(vague) * 1.5, kind="stable")[:size]
    return OwnEstimates(own.theta[:, chosen], la.take(own.covariance, chosen), own.rank[chosen])


def _views(own: OwnEstimates, everyone: OwnEstimates, axes: Array) -> Iterator[OwnEstimates]:
    """The estimates under each guess at Ψ."""

    def given(estimates: OwnEstimates, guess: Array) -> OwnEstimates:
        return replace(
            estimates, covariance=estimates.covariance + TUNING.guessed_psi * guess[..., None]
        )

    spread = np.atleast_2d(np.cov(everyone.theta)) + 1e-12 * np.eye(own.q)
    isotropic = axes @ axes.T
    yield given(own, np.trace(np.linalg.solve(isotropic, spread)) / own.q * isotropic)
    if own.q == 1 or own.n_domains <= 2 * own.q:
        return
    yield given(own, spread)
    # Subgroups along one line drown in the other directions' spread, in either of those metrics.
    line = clustered_direction(everyone.theta, spread, np.linalg.inv(axes))
    if line is not None:
        along = la.congruence(line[None], own.covariance)
        yield given(OwnEstimates(line[None] @ own.theta, along, own.rank.clip(0, 1)), np.eye(1))


def _link(own: OwnEstimates) -> Array:
    delta = squared_differences(own, *la.pairs(own.n_domains))[0]
    return linkage(np.sqrt(delta), "ward")


def standard_axes(evidence: Evidence) -> Array:
    """(q, q) from coefficients of standardized columns to working ones."""
    design = evidence.variances.design
    return design if design.shape == (evidence.q, evidence.q) else np.eye(evidence.q)


def _cuts(tree: Array, most: int) -> Array:
    """(most, n): row k labels k + 1 clusters. Each row splits one cluster of the row above."""
    size = len(tree) + 1
    children = tree[:, :2].astype(int).tolist()
    cuts = np.zeros((min(most, size), size), dtype=np.int64)
    # From the root down, a node's left child keeps its label, and its right one may get the next.
    labels, parents = [0] * (2 * size - 1), [0] * len(cuts)
    for k, (left, right) in enumerate(reversed(children), start=1):
        labels[left] = labels[right] = labels[-k]
        if k < len(cuts):
            labels[right], parents[k] = k, labels[-k]
    names = np.tile(np.arange(len(cuts)), (len(cuts), 1))
    for k in range(1, len(cuts)):  # before its split, a cluster goes by its parent's name
        names[:k, k] = names[:k, parents[k]]
    cuts[:] = names[:, labels[:size]]
    return cuts


def _hard_scores(evidence: Evidence, points: Array, cuts: Array, structure: Structure) -> Array:
    """A classification BIC for each cut. It only chooses which cuts are worth refining."""
    q, size = points.shape
    most = len(cuts)
    cells = (cuts + most * np.arange(most)[:, None]).ravel()
    counts = np.bincount(cells, minlength=most**2).reshape(most, most)
    sums = la.sum_by_label(np.tile(points, most), cells, most**2).T.reshape(most, most, q)
    scatter = points @ points.T - (sums / counts.clip(1)[..., None]).swapaxes(1, 2) @ sums
    ks = np.arange(1, most + 1)
    scatter /= (size - ks)[:, None, None]
    scatter += 1e-9 * np.trace(scatter[0]) * np.eye(q) + 1e-30 * np.eye(q)
    volume = np.log(np.einsum("kii->ki", scatter)).sum(axis=1)
    if size > most + 2 * q:
        volume = np.linalg.slogdet(scatter)[1]
    entropy = -(counts * np.log(counts.clip(1) / size)).sum(axis=1)
    penalties = race.penalties(evidence, race.n_params(evidence, ks, structure))
    return (size * volume + 2 * entropy) * evidence.n_domains / size + penalties - ks * q


def from_labels(
    evidence: Evidence, own: OwnEstimates, labels: Array, pooled: Mixture, structure: Structure
) -> Mixture:
    """A start for EM from a hard partition of the domains in `own`."""
    variances, counts = evidence.variances, np.bincount(labels)
    alpha = (la.sum_by_label(own.theta, labels, len(counts)) / counts).T
    psi = variances.psi
    if psi is None:
        resid = own.theta - alpha[labels].T
        resid = variances.to_effects[:, : own.q] @ resid
        psi = resid @ resid.T / max(len(labels) - len(counts), 1)
        if structure != covariance.UNSTRUCTURED:
            psi = np.diag(np.diag(psi))
        if variances.design.shape != (own.q, own.q):
            psi = (psi + pooled.psi) / 2
    return replace(
        pooled,
        alpha=alpha,
        shares=counts / len(labels),
        psi=psi,
        diagonal=covariance.initial_diagonal(psi, structure, variances.template),
        df=GAUSSIAN_DF if variances.psi is not None and variances.r else TUNING.start_df,
        structure=structure,
        criterion=np.inf,
    )
