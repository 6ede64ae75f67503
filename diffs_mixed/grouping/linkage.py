"""First proposals: link domains on their standardized differences, and cut the trees."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import linkage

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.estimation import covariance, refine
from diffs_mixed.estimation.covariance import Structure
from diffs_mixed.estimation.differences import OwnEstimates, squared_differences
from diffs_mixed.estimation.evidence import Evidence
from diffs_mixed.estimation.mixture import GAUSSIAN_DF, Mixture

_SMALL = 0.05  # a guess at Ψ, as a share of the spread of the estimates
_ALWAYS_CUT = (2, 3, 4)  # overlapping subgroups score badly as hard partitions
_BEST_CUTS = 3


def shrunk_estimates(evidence: Evidence, pooled: Mixture) -> OwnEstimates:
    """θ̂ and its noise under a wide prior, so that a domain of any rank can be compared."""
    q, u = evidence.q, len(evidence.theta)
    centre = np.r_[pooled.alpha[0], np.zeros(u - q)]
    resid = evidence.theta - centre[:, None] - pooled.gamma @ evidence.loose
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
    remaining = prior[..., None] - la.congruence(prior, precision)
    theta = centre[:, None] + prior @ la.matvec(precision, resid)
    return OwnEstimates(theta[:q], la.arranged(remaining[:q, :q]), np.full(len(resid.T), q))


def tree_proposals(
    evidence: Evidence, pooled: Mixture, structure: Structure, most: int, wanted: int | None
) -> list[Mixture]:
    """Mixtures from the promising cuts of two trees, and from the `wanted` cut."""
    own = shrunk_estimates(evidence, pooled)
    size = max(int(np.clip(400 / evidence.q**0.5, 64, 160)), 2 * (wanted or 0))
    if own.n_domains > size:
        vague = np.einsum("iim->m", own.covariance)
        # The better-informed half, then as they come: the sample's order is random.
        chosen = np.argsort(vague > np.median(vague) * 1.5, kind="stable")[:size]
        own = OwnEstimates(own.theta[:, chosen], la.take(own.covariance, chosen), own.rank[chosen])
    axes = _standard_axes(evidence)
    spread = np.atleast_2d(np.cov(own.theta)) + 1e-12 * np.eye(own.q)
    level = np.trace(np.linalg.solve(axes @ axes.T, spread)) / own.q
    guesses = [level * axes @ axes.T]
    if own.q > 1 and own.n_domains > 2 * own.q:
        guesses.append(spread)
    most = min(most, max(own.n_domains // 2, 2), own.n_domains - 1)

    proposals, seen = [], set()
    for guess in guesses:
        linked = replace(own, covariance=own.covariance + _SMALL * guess[..., None])
        delta = squared_differences(linked, *np.triu_indices(own.n_domains, 1))[0]
        cuts = _cuts(linkage(np.sqrt(delta), "ward"), max(most, wanted or 0))
        scores = _hard_scores(evidence, np.linalg.solve(axes, own.theta), cuts[:most], structure)
        counts = {*(np.argsort(scores[1:])[:_BEST_CUTS] + 2).tolist(), *_ALWAYS_CUT}
        counts = {k for k in counts if k <= most and refine.admissible(evidence, k, structure)}
        for count in sorted(counts | {wanted} if wanted else counts):
            labels = cuts[count - 1]
            key = np.unique(labels, return_index=True)[1][labels].tobytes()
            if key not in seen:
                seen.add(key)
                proposals.append(from_labels(evidence, own, labels, pooled, structure))
    return proposals


def _standard_axes(evidence: Evidence) -> Array:
    """(q, q) from coefficients of standardized columns to working ones."""
    design = evidence.variances.design
    return design if design.shape == (evidence.q, evidence.q) else np.eye(evidence.q)


def _cuts(tree: Array, most: int) -> Array:
    """(most, n): row k labels k + 1 clusters. Each row splits one cluster of the row above."""
    size = len(tree) + 1
    children = tree[:, :2].astype(int).tolist()
    members = [[leaf] for leaf in range(size)]
    for left, right in children:
        members.append(members[left] + members[right])
    cuts = np.zeros((min(most, size), size), dtype=np.int64)
    for k in range(1, len(cuts)):
        cuts[k:, members[children[-k][1]]] = k
    return cuts


def _hard_scores(evidence: Evidence, points: Array, cuts: Array, structure: Structure) -> Array:
    """A classification BIC for each cut. It only chooses which cuts are worth refining."""
    q, size = points.shape
    most = len(cuts)
    indicator = (cuts[-1] == np.arange(most)[:, None]).astype(float)
    parents = cuts[:, indicator.argmax(axis=1)]
    merge = (parents[:, None] == np.arange(most)[:, None]).astype(float)
    counts = merge @ indicator.sum(axis=1)
    sums = merge @ (indicator @ points.T)
    scatter = points @ points.T - (sums / counts.clip(1)[..., None]).swapaxes(1, 2) @ sums
    ks = np.arange(1, most + 1)
    scatter /= (size - ks)[:, None, None]
    scatter += 1e-9 * np.trace(scatter[0]) * np.eye(q) + 1e-30 * np.eye(q)
    if structure == covariance.UNSTRUCTURED:
        volume = np.linalg.slogdet(scatter)[1]
    else:
        volume = np.log(np.einsum("kii->ki", scatter)).sum(axis=1)
    entropy = -(counts * np.log(counts.clip(1) / size)).sum(axis=1)
    penalties = np.array([refine.penalty(evidence, k, structure) for k in ks.tolist()])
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
        resid = np.linalg.pinv(variances.design)[:, : own.q] @ resid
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
        df=GAUSSIAN_DF if variances.psi is not None and variances.r else 30.0,
        structure=structure,
        criterion=np.inf,
    )
