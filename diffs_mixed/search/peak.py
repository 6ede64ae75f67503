"""A flexible density with one peak: a linear map of sinh-arcsinh coordinates (Jones and Pewsey).

For a point x of about unit covariance, u = Bx on its first d coordinates, and the others are only
scaled. The first m of u are bent, and the result z is Student t. With a = asinh(su + b), the bend
is z = (exp(δ₊a − ε) − exp(ε − δ₋a)) / 2, so that each side has a tail of its own weight.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, gammaln, softmax

from diffs_mixed.base.typing import Array
from diffs_mixed.search.model import GAUSSIAN_DF, LEAST_DF

_MOST_STEPS = 40
_TOLERANCE = 0.05  # of the log-likelihood
_ROTATIONS = 8
_HOPE = 6  # a fit is credited with this many times the gain that its next step promises
_LARGEST_LOG_DELTA = 1.5
_ANGLES = np.linspace(-20, 20, 4001)  # on which a bend is inverted


class Sample(NamedTuple):
    """What a peak is fitted to: n units, each observed as one point or known by J weighted ones."""

    points: Array  # (r, n · J)
    log_weights: Array | None = None  # (n, J)
    # (m, n · J) from 0 to 1: how much of the bend reaches each point. Noise hides a shape.
    clarity: Array | float = 1.0


@dataclass(frozen=True)
class Peak:
    unmixing: Array  # (d, d) B
    bends: Array  # (5, m) log s, b, log δ₊, log δ₋ and ε
    log_scale: float  # of the coordinates past the first d
    tail: float  # 1 / df, on a logistic scale
    loglik: float = -np.inf

    @classmethod
    def start(cls, points: Array, d: int, m: int) -> "Peak":
        """Unbent, along the most skewed directions of `points` (r, n), the most skewed first."""
        some, rotation = points[:d].clip(-4, 4), np.eye(d)
        for _ in range(_ROTATIONS * (d > 1)):  # FastICA on third moments
            left, _, right = np.linalg.svd((rotation @ some) ** 2 @ some.T)
            rotation = left @ right
        skews = ((rotation @ some) ** 3).mean(axis=1)
        return cls(rotation[np.argsort(-np.abs(skews))], np.zeros((5, m)), 0.0, -2.0)

    @property
    def df(self) -> float:
        return float(1 / (1 / GAUSSIAN_DF + expit(self.tail) / LEAST_DF))

    def points_at(self, z: Array) -> Array:
        """(r, n) the points that the bends and the map take to `z`."""
        d, m = len(self.unmixing), self.bends.shape[1]
        log_s, b, log_upper, log_lower, epsilon = self.bends[..., None]
        upper, lower = np.exp(log_upper), np.exp(log_lower)
        table = np.exp(upper * _ANGLES - epsilon) - np.exp(epsilon - lower * _ANGLES)
        u = z[:d].copy()
        for j in range(m):
            angle = np.interp(np.arcsinh(z[j]), np.arcsinh(table[j] / 2), _ANGLES)
            u[j] = (np.sinh(angle) - b[j]) / np.exp(log_s[j])
        return np.r_[np.linalg.solve(self.unmixing, u), z[d:] / np.exp(self.log_scale)]

    def moved(self, step: Array) -> "Peak":
        size = self.unmixing.size
        bends = self.bends + step[size:-2].reshape(self.bends.shape)
        bends[2:4] = bends[2:4].clip(-_LARGEST_LOG_DELTA, _LARGEST_LOG_DELTA)
        unmixing = self.unmixing + step[:size].reshape(self.unmixing.shape)
        return Peak(unmixing, bends, self.log_scale + step[-2], self.tail + step[-1])


def log_density(peak: Peak, points: Array, clarity: Array | float) -> tuple[Array, Array]:
    """(n,) at `points` (r, n), and its derivatives (parameters, n) in the order of `Peak.moved`."""
    (r, n), d, m, df = points.shape, len(peak.unmixing), peak.bends.shape[1], peak.df
    log_s, b, log_upper, log_lower, epsilon = peak.bends[..., None]
    s, upper, lower = np.exp(log_s), np.exp(log_upper), np.exp(log_lower)
    z = np.concatenate([peak.unmixing @ points[:d], np.exp(peak.log_scale) * points[d:]])
    u = z[:m].copy()
    y = s * u + b
    root, angle = np.sqrt(1 + y * y), np.arcsinh(y)
    above, below = np.exp(upper * angle - epsilon) / 2, np.exp(epsilon - lower * angle) / 2
    rise_above, rise_below = upper * above, lower * below
    rise = rise_above + rise_below  # of the bend in the angle
    z[:m] += clarity * (above - below - u)
    slope = 1 - clarity + clarity * s * rise / root

    squared = (z * z).sum(axis=0)
    log_kernel, weight = np.log1p(squared / df), (df + r) / (df + squared)
    logs = np.log(slope).sum(axis=0) - (df + r) / 2 * log_kernel + t_constant(df, r)
    logs += np.linalg.slogdet(peak.unmixing)[1] + (r - d) * peak.log_scale

    by_z = -weight * z
    by_bend, by_rise = clarity * by_z[:m], clarity * s / root / slope
    by_above, by_below = by_bend + by_rise * upper, by_rise * lower - by_bend
    by_y = (by_above * rise_above - by_below * rise_below - by_rise * rise * y / root) / root
    by_u = by_z[:d].copy()
    by_u[:m] = (1 - clarity) * by_z[:m] + s * by_y
    by_unmixing = by_u[:, None] * points[:d] + np.linalg.inv(peak.unmixing).T[..., None]
    by_df = (digamma((df + r) / 2) - digamma(df / 2) - r / df) / 2
    by_df += (weight * squared / df - log_kernel) / 2
    derivatives = [
        by_unmixing.reshape(d * d, n),
        by_y * s * u + by_rise * rise,
        by_y,
        rise_above * (by_rise + by_above * angle),
        rise_below * (by_rise - by_below * angle),
        by_below * below - by_above * above,
        (by_z[d:] * z[d:]).sum(axis=0, keepdims=True) + r - d,
        by_df[None] * -(df**2) * expit(peak.tail) * expit(-peak.tail) / LEAST_DF,
    ]
    return logs, np.concatenate(derivatives)


def t_constant(df: float, r: int) -> float:
    """The log density at the centre of a standard Student t in r dimensions."""
    return float(gammaln((df + r) / 2) - gammaln(df / 2) - r / 2 * np.log(df * np.pi))


def _evaluate(peak: Peak, sample: Sample) -> tuple[Peak, Array]:
    """The peak with its log-likelihood, and each unit's score."""
    with np.errstate(all="ignore"):  # a step too long has no likelihood, and is shortened
        logs, scores = log_density(peak, sample.points, sample.clarity)
        if sample.log_weights is not None:
            joint = logs.reshape(sample.log_weights.shape) + sample.log_weights
            scores = (scores.reshape(-1, *joint.shape) * softmax(joint, axis=1)).sum(axis=2)
            logs = np.logaddexp.reduce(joint, axis=1)
    return replace(peak, loglik=float(logs.sum())), scores


def fit_peak(start: Peak, sample: Sample, target: float = -np.inf) -> Peak:
    """Maximum likelihood by damped BHHH steps, given up once `target` is out of reach."""
    (peak, scores), damping = _evaluate(start, sample), 0.02 * sample.points.shape[1]
    if sample.log_weights is not None:
        damping /= sample.log_weights.shape[1]
    for turn in range(_MOST_STEPS):
        gradient, information = scores.sum(axis=1), scores @ scores.T
        step = np.linalg.solve(information + damping * np.eye(len(gradient)), gradient)
        promise = gradient @ step
        if turn > 2 and (promise < _TOLERANCE or peak.loglik + _HOPE * promise < target):
            break
        trial, trial_scores = _evaluate(peak.moved(step), sample)
        if trial.loglik > peak.loglik:
            peak, scores, damping = trial, trial_scores, max(damping / 4, 0.05)
        else:
            damping *= 6
    return peak
