"""MeTaG (Han and Zhang, 2015): least squares with a convex penalty on every ‖θ_i − θ_j‖.

MeTaG writes θ_i as a sum of levels, each with a weaker penalty than the one before. By the triangle
inequality, moving a difference between domains to the last level never raises the objective. So
its minimum is that of the last level alone, which is what is solved here; λ is that level's.
"""

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.methods.base import Grouping, Problem
from diffs_mixed.methods.fusion import Loss
from diffs_mixed.methods.fusion_path import group_by_fusion
from diffs_mixed.methods.scoring import Scorer

_FIRST_SHARE = 0.2


def find(problem: Problem) -> Grouping:
    scorer = Scorer(problem.evidence)
    no_random_effects = np.zeros((problem.data.u, 0))
    loss = Loss.of(problem.data, no_random_effects, scorer.pooled.scale)
    return group_by_fusion(problem, scorer, loss, slope, _first_strength)


def slope(distances: Array, strength: float) -> float:
    return strength


def _first_strength(loss: Loss, theta: Array) -> float:
    """A share of the λ at which the others could hold a typical domain at the pooled fit, θ = 0."""
    forces = np.linalg.norm(loss.gradient(np.zeros_like(theta)), axis=1)
    return _FIRST_SHARE * float(np.median(forces)) / len(theta)
