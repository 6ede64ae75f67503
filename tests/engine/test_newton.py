import numpy as np
import pytest

from diffs_mixed.engine.newton import CorrectedHessian


@pytest.mark.parametrize("least_curvature", [0.5, -0.5])
def test_corrections_equal_the_dense_bfgs_formula(least_curvature):
    rng = np.random.default_rng(0)
    axes, curvatures = np.linalg.qr(rng.normal(size=(4, 4)))[0], np.r_[least_curvature, 1, 2, 5]
    ours = CorrectedHessian(axes * curvatures @ axes.T)
    dense = axes * np.abs(curvatures) @ axes.T
    for step in rng.normal(size=(3, 4)):
        change = step * [1, 2, 3, 4]
        ours.correct(step, change)
        ours.correct(step, -change)  # curves downward, so it is left out
        moved = dense @ step
        dense += np.outer(change, change) / (step @ change) - np.outer(moved, moved) / (
            step @ moved
        )
    right = rng.normal(size=4)
    np.testing.assert_allclose(ours.solve(right), np.linalg.solve(dense, right))
