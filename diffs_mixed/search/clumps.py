"""Dozens of small subgroups, which the first sample and single splits both take for a few clouds.

Ward's tree of such domains has a knee: merges are cheap within the clumps, and then dear.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.differences import OwnEstimates
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.linkage import from_labels, standard_axes
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.tuning import TUNING


def fine_proposal(evidence: Evidence, leader: Mixture) -> Mixture | None:
    """A start with a component for each clump, if there are clumps far finer than `leader`'s."""
    q, variances = evidence.q, evidence.variances
    informed = np.flatnonzero(evidence.sees_every_term)[: TUNING.largest_sample]
    if len(informed) < TUNING.patch * 2 // 3 or variances.psi is not None:
        return None
    vagueness = la.diagonal(evidence.noise)[:q, informed].sum(axis=0)
    middle = informed[np.argsort(vagueness)[len(informed) // 2]]
    typical = leader.scale * evidence.noise[:q, :q, middle]
    spread = typical + (variances.design @ leader.psi @ variances.design.T)[:q, :q]
    # A Gaussian cloud is √(2πe) standard deviations wide, and a clump takes `far` of the noise's.
    log_room = (np.linalg.slogdet(spread)[1] - np.linalg.slogdet(typical)[1]) / 2
    log_room += q * np.log(np.sqrt(2 * np.pi * np.e) / TUNING.far) + np.log(leader.count)
    if log_room < np.log(TUNING.least_clumps):
        return None

    theta = (evidence.theta - leader.gamma @ evidence.between_design)[:q, informed]
    whitener = np.linalg.inv(np.linalg.cholesky(spread))
    points = (whitener @ theta).T
    centre = whitener @ leader.alpha[leader.shares.argmax()]
    # A patch holds few clumps of many members each, however many clumps there are in all.
    patch = theta[:, np.argsort(((points - centre) ** 2).sum(axis=1))[: TUNING.patch]]
    for metric in whitener, np.linalg.inv(standard_axes(evidence)):
        if (labels := _cut_at_knee((metric @ patch).T)) is None:
            continue
        within = _within_scatter(patch, labels)
        if np.linalg.slogdet(whitener @ within @ whitener.T)[1] < 2 * np.log(TUNING.finer):
            labels = _cut_at_knee(np.linalg.solve(np.linalg.cholesky(within), theta).T)
            if labels is not None and labels.max() >= leader.count:
                noise = leader.scale * la.take(evidence.noise, informed)[:q, :q]
                own = OwnEstimates(theta, noise, evidence.rank[informed])
                return from_labels(evidence, own, labels, leader, leader.structure)
    return None


def _cut_at_knee(points: Array) -> Array | None:
    """Labels from 0 of `points` (n, q) at the count where merges turn dear, if they clearly do."""
    tree = linkage(points, "ward")
    heights = np.log(tree[::-1, 2] + 1e-300)  # entry k − 1 is the cost of going from k + 1 to k
    counts = np.arange(4, len(points) // 3)
    reach = np.maximum(counts // 20, 1)
    # On a smooth cloud the heights fall as a power of the count.
    smooth = (0.5 + 1 / points.shape[1]) * np.log((counts + reach - 1) / (counts - reach))
    steepness = heights[counts - reach - 1] - heights[counts + reach - 2] - smooth
    at = steepness.argmax()
    if steepness[at] < np.log(TUNING.knee):
        return None
    near = np.arange(counts[at] - reach[at] + 1, counts[at] + reach[at])
    count = near[(heights[near - 2] - heights[near - 1]).argmax()]
    return np.unique(fcluster(tree, count, "maxclust"), return_inverse=True)[1]


def _within_scatter(theta: Array, labels: Array) -> Array:
    sizes = np.bincount(labels)
    resid = theta - (la.sum_by_label(theta, labels, len(sizes)) / sizes)[:, labels]
    scatter = resid @ resid.T / (len(labels) - len(sizes))
    return scatter + 1e-12 * (np.trace(scatter) + 1e-12) * np.eye(len(theta))
