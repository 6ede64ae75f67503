"""Newton's method for a log-likelihood that need not be concave, and the errors at its top."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from diffs_mixed.base.typing import Array

Value = TypeVar("Value")

_FLAT = 1e-10  # an eigenvalue of the Hessian, scaled to a unit diagonal
_MOST_DAMPING = 1e6
_DIFFERENCE = 1e-3


class Derivatives(NamedTuple):
    """Of a log-likelihood at one point."""

    value: float
    gradient: Array  # (n,)
    hessian: Array  # (n, n)


class Effort(NamedTuple):
    """How far to go."""

    tolerance: float = 1e-7  # log-likelihood still to be gained
    most_steps: int = 200
    # The error of the value. A step may lose so much if it brings the gradient nearer to zero.
    slack: float = 0.0
    horizon: float = np.inf  # steps like the next that it is credited with, to reach `to_beat`


class CorrectedHessian:
    """A Hessian (n, n) made positive, with BFGS corrections. Its inverse is never formed."""

    def __init__(self, hessian: Array) -> None:
        lower, failed = dpotrf(hessian.T, lower=True)
        self.solve: Callable[[Array], Array] = lambda right: dpotrs(lower, right, lower=True)[0]
        if failed or np.diag(lower).min() <= 1e-5 * np.diag(lower).max():
            values, vectors = np.linalg.eigh(hessian)
            values = np.maximum(np.abs(values), 1e-12 * np.abs(values).max() + 1e-30)
            self.solve = lambda right: vectors @ (right @ vectors / values)

    def correct(self, step: Array, change: Array) -> None:
        """Make it agree with the `change` in the slope over a `step`, if that curves upward."""
        before, curvature = self.solve, step @ change

        def solve(right: Array) -> Array:
            along = step @ right / curvature
            rest = before(right - along * change)
            return rest + (along - change @ rest / curvature) * step

        if curvature > 0:
            self.solve = solve


def in_range(compute: Callable[[], Value]) -> Value | None:
    """None where a long step has left the range that floating point can factorise."""
    try:
        with np.errstate(invalid="raise", divide="raise", over="raise"):
            return compute()
    except (FloatingPointError, np.linalg.LinAlgError):
        return None


def by_differences(function: Callable[[Array], float], point: Array) -> Derivatives:
    """For a few parameters of about unit size."""
    sizes = _DIFFERENCE * (0.1 + np.abs(point))
    steps, value = np.diag(sizes), function(point)
    ahead, behind, hessian = np.empty(len(point)), np.empty(len(point)), np.diag(sizes)
    # The last parameters change most often, so that a function can keep its work on the first.
    for i in reversed(range(len(point))):
        behind[i], ahead[i] = function(point - steps[i]), function(point + steps[i])
        hessian[i, i] = ahead[i] + behind[i] - 2 * value
        for j in reversed(range(i + 1, len(point))):
            both = function(point + steps[i] + steps[j])
            hessian[i, j] = hessian[j, i] = both - ahead[i] - ahead[j] + value
    return Derivatives(value, (ahead - behind) / (2 * sizes), hessian / np.outer(sizes, sizes))


def _spectrum(hessian: Array) -> tuple[Array, Array]:
    """Curvatures and their directions, whatever the units of the parameters."""
    sizes = np.sqrt(np.abs(np.diag(hessian)))
    sizes = sizes.clip(1e-8 * sizes.max(initial=0) + 1e-30)
    values, vectors = np.linalg.eigh(-hessian / np.outer(sizes, sizes))
    return values, vectors / sizes[:, None]


def maximise(
    evaluate: Callable[[Array], Derivatives | None],
    start: Array,
    longest_step: float,
    effort: Effort | None = None,
    to_beat: float = -np.inf,
) -> tuple[Array, Derivatives, bool]:
    """The best point, its derivatives, and whether it is a maximum.

    `evaluate` gives None outside the allowed region. Steps are damped as Levenberg and Marquardt's
    are. The search gives up once `to_beat` is clearly out of reach.
    """
    point, damping, (tolerance, most_steps, slack, horizon) = start, 0.0, effort or Effort()
    here = evaluate(point)
    if here is None:
        raise np.linalg.LinAlgError("the start is out of range")
    for _ in range(most_steps):
        curvatures, directions = _spectrum(here.hessian)
        slopes, sizes = here.gradient @ directions, np.abs(curvatures).clip(1e-7)
        gain = float(slopes @ (slopes / sizes)) / 2
        if gain < max(tolerance, 1e-13 * abs(here.value)):
            return point, here, True
        if curvatures[0] > 0 and gain < 0.1 and here.value + 10 * gain < to_beat:
            break
        if here.value + horizon * gain < to_beat:
            break
        while damping < _MOST_DAMPING:
            step = directions @ (slopes / (sizes + damping))
            if np.abs(step).max() <= longest_step:
                there = evaluate(point + step)
                if there is not None and there.value > here.value - slack:
                    left = ((there.gradient @ directions) ** 2 / sizes).sum() / 2
                    if there.value > here.value or left < 0.8 * gain:
                        break
            damping = max(4 * damping, 0.01)
        else:
            return point, here, gain < max(1e3 * tolerance, slack)  # rounding hides so small a gain
        assert there is not None
        point, here, damping = point + step, there, damping / 5 * (damping > 1e-4)
    return point, here, False


def covariance_root(hessian: Array) -> Array:
    """(n, n) of the inverse information. A flat direction gets a huge variance, and not none."""
    curvatures, directions = _spectrum(hessian)
    return directions / np.sqrt(np.abs(curvatures).clip(_FLAT))
