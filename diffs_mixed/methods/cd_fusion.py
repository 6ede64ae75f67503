"""CD Fusion (Cheng et al., 2020): GLS with a minimax concave penalty on every ‖θ_i − θ_j‖."""

import numpy as np
from scipy.spatial import KDTree

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.methods.base import Grouping, Problem
from diffs_mixed.methods.fusion import Loss
from diffs_mixed.methods.fusion_path import group_by_fusion
from diffs_mixed.methods.scoring import Scorer
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.search import search

CONCAVITY = 3.7  # γ: domains more than γλ apart do not attract each other


def find(problem: Problem) -> Grouping:
    scorer = Scorer(problem.evidence)
    source = _variance_source(problem, scorer)
    factor = problem.variances.design @ la.root_of(source.psi / source.scale)
    loss = Loss.of(problem.data, factor, source.scale)
    return group_by_fusion(problem, scorer, loss, slope, _first_strength)


def slope(distances: Array, strength: float) -> Array:
    return np.maximum(strength - distances / CONCAVITY, 0)


def _variance_source(problem: Problem, scorer: Scorer) -> Mixture:
    """GLS needs Ψ. That of one subgroup swallows the subgroups, so ask the default search."""
    if problem.variances.psi is not None or len(problem.domains) < 4 or not scorer.can_score(2):
        return scorer.pooled
    return search(problem.evidence).last.choice.mixture


def _first_strength(loss: Loss, theta: Array) -> float:
    """The λ at which a tenth of the domains attract their nearest neighbour."""
    nearest = KDTree(theta).query(theta, min(2, len(theta)))[0].reshape(len(theta), -1)[:, -1]
    return float(np.quantile(nearest, 0.1)) / CONCAVITY
