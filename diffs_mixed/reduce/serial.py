"""AR(1) errors: the rows reduced at any correlation, and what the residuals say of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.reduction import as_summaries, reduce_summaries
from diffs_mixed.rows.serial import Decay
from diffs_mixed.rows.source import EncodedRows, Rows, Summaries

# The correlation across the shortest gap is tanh(z), and is searched for in z. Across a longer one
# it would give the likelihood a cusp at 0, and a large z is a log of the rate of decay.
_HIGHEST_Z = 6.0  # these three are for a typical gap
_HIGHEST_START = 2.5
_HIGHEST_SCANNED = 1.5
_SCAN_STEP = 0.75
_MOSTLY_ONES = 1.5  # beats in a typical gap; below it, single beats are so many that they settle ρ
_LEAST_GAP = 1e-6  # of a typical one: tanh(z) must keep its digits
_WIDTH = 0.02  # of the finite differences
_MOST_STEPS = 30
_NODES = np.array([0.0, 0.5, 0.9])
# Lagrange's polynomials, each times 1 − ρ² at its node.
_NODE_WEIGHTS = (np.linalg.inv(np.vander(_NODES, increasing=True)) * (1 - _NODES**2)).T

_CLEAR_Z = 4.0
_CLEAR_CORRELATION = 0.15


class Decorrelations:
    """`plain` is the reduction of `rows` in `basis` without any correlation."""

    def __init__(self, rows: Rows, basis: Basis, plain: Reduced) -> None:
        self._rows, self._basis, self._plain = rows, basis, plain
        self._spacing = rows.spacing()
        if not self._spacing.count:
            raise IdentificationError(
                "No domain has two rows, so the data say nothing of correlation='ar1'. Drop that "
                "option, or check groups=."
            )
        self._step = max(self._spacing.shortest, _LEAST_GAP * self._spacing.typical)
        top = self._from_typical(_HIGHEST_Z)
        self.bounds = (-top if self._spacing.beat else 0.0, top)

    def decay(self, z: float) -> Decay:
        return self._decay(float(np.tanh(z)))

    def _decay(self, correlation: float) -> Decay:
        return Decay(correlation, self._step, self._spacing.beat or 1.0, self._spacing.usual)

    def _from_typical(self, z: float) -> float:
        return float(np.arctanh(np.tanh(z) ** (self._step / self._spacing.typical)))

    def _scan(self) -> list[float]:
        """Further starts: gaps of several sizes give the likelihood plateaus and lesser peaks."""
        spacing = self._spacing
        if spacing.is_regular or spacing.typical < _MOSTLY_ONES * (spacing.beat or 0):
            return []
        sizes = np.arange(self._from_typical(_HIGHEST_SCANNED), 0.1, -_SCAN_STEP)
        return [z for z in (*sizes, *-sizes) if z > self.bounds[0]]

    def _summarise(self, correlation: float, by_domain: bool = True) -> Summaries:
        rows = self._rows.decorrelated(self._decay(correlation))
        by_domain &= self._plain.within_by_domain is not None
        return rows.summarise(self._basis.transform, by_domain)

    @cached_property
    def _at_nodes(self) -> list[Summaries]:
        return [as_summaries(self._plain, self._rows.domains), *map(self._summarise, _NODES[1:])]

    def _interpolated(self, correlation: float, by_domain: bool) -> Summaries:
        """With equal gaps, (1 − ρ²) times any cross-product is quadratic in ρ."""
        weights = _NODE_WEIGHTS @ correlation ** np.arange(3) / (1 - correlation**2)
        plain = self._at_nodes[0] if by_domain else replace(self._at_nodes[0], rest=None)
        mixed: dict[str, Any] = {
            name: _weighted_sum(weights, [getattr(node, name) for node in self._at_nodes])
            for name in ("local", "rest_total", "rest", "sums")
            if getattr(plain, name) is not None
        }
        logs = plain.log_weight_sum - self._spacing.count * np.log1p(-(correlation**2))
        return replace(plain, log_weight_sum=float(logs), **mixed)

    def at(self, z: float, by_domain: bool = True) -> Reduced:
        """Without `by_domain`, it lacks each domain's own cross-products of [X y]."""
        correlation = self.decay(z).correlation
        # Near 1 the interpolation would lose too many digits.
        quick = self._spacing.is_regular and abs(correlation) < 0.99
        summaries = (self._interpolated if quick else self._summarise)(correlation, by_domain)
        return replace(reduce_summaries(summaries, self._plain.q), terms=self._plain.terms)

    def best(self, loglik: Callable[[float], float], start: float, anywhere: bool = True) -> float:
        """The z at the peak near `start`, or at the highest peak `anywhere`."""
        loglik, further = cache(loglik), self._scan() if anywhere else []
        z = _highest(loglik, [start, *further], self.bounds)
        if further and abs(z) < 2 * _WIDTH:  # uneven gaps make a plateau of 0, beside any peak
            z = max(z, _highest(loglik, further, self.bounds), key=loglik)
        # Where odd gaps are few, the peaks at ρ and −ρ differ too little for a grid to rank them.
        if further and self._spacing.beat and loglik(-z) > loglik(z):
            return _highest(loglik, [-z], self.bounds)
        return z

    def start(self, guess: float) -> float:
        """The z of REML with local coefficients fixed in each domain, which no partition biases."""
        if self._plain.within_fit.df < 1.5 * self._plain.n_domains:
            return 0.0
        z = self.best(lambda z: _within_loglik(self.at(z, by_domain=False)), np.arctanh(guess))
        limit = self._from_typical(_HIGHEST_START)
        return float(np.clip(z, -limit, limit))


def _weighted_sum(weights: Array, stacks: list[Array]) -> Array:
    total = np.empty_like(stacks[0])

    def fill(block: slice) -> None:
        part = np.multiply(weights[0], stacks[0][..., block], out=total[..., block])
        for weight, stack in zip(weights[1:], stacks[1:], strict=True):
            part += weight * stack[..., block]

    list(thread_map(fill, la.domain_blocks(total.shape[-1], 2 * total[..., 0].size)))
    return total


def _within_loglik(data: Reduced) -> float:
    within, pivots = data.within_fit, la.diagonal(data.rows[:, : data.u])
    log_det = (
        2 * np.log(pivots + (pivots == 0)).sum() + np.log(within.shares[within.shares > 0]).sum()
    )
    return float(data.log_weight_sum - log_det - within.df * np.log(max(within.rss, 1e-300))) / 2


def _highest(
    loglik: Callable[[float], float], starts: Sequence[float], bounds: tuple[float, float]
) -> float:
    """Newton's method from the best start, by finite differences, as each value costs a fit."""
    lowest, top = bounds
    z = max(np.clip(starts, lowest + _WIDTH, top - _WIDTH), key=loglik)
    reach, best = 1.0, (-np.inf, z)
    for _ in range(_MOST_STEPS):
        z = float(np.clip(z, lowest + _WIDTH, top - _WIDTH))
        if (middle := loglik(z)) < best[0]:
            reach, z = abs(z - best[1]) / 2, (z + best[1]) / 2
            if reach < _WIDTH / 4:
                break
            continue
        left, right, best = loglik(z - _WIDTH), loglik(z + _WIDTH), (middle, z)
        slope, curvature = (right - left) / 2, 2 * middle - left - right
        step = _WIDTH * slope / max(curvature, 1e-9)
        target = float(np.clip(z + np.clip(step, -reach, reach), lowest, top))
        if abs(target - z) <= 2 * _WIDTH:
            return target
        z = target
    return best[1]


def clear_lag_correlation(rows: EncodedRows, basis: Basis, beta: Array) -> float | None:
    """Of successive residuals about each domain's own fit, if it is beyond doubt and not small.

    `rows` stand domain by domain, and `beta` is the working β within domains. The negative
    correlation that fitting a domain leaves in its residuals is allowed for.
    """
    codes, layout, u = rows.domain_codes, basis.layout, len(basis.layout.local)
    assert codes is not None
    order = slice(None) if rows.times is None else np.lexsort((rows.times, codes))
    roots = np.sqrt(rows.weights[order])
    wanted = basis.with_residual(beta)
    design = wanted.T @ (rows.design[order] - np.array(layout.origin or 0.0)).T * roots
    local = np.vstack([roots, design[:u]]) if layout.absorbs_intercepts else design[:u]
    follows = np.append(False, codes[1:] == codes[:-1])
    starts, domain = np.flatnonzero(~follows), np.cumsum(~follows) - 1
    resid = design[-1]
    if len(local) > 12 or np.diff(starts, append=len(codes)).max() < len(local) + 2:
        return None

    products = np.add.reduceat(local[:, None] * np.vstack([local, resid]), starts, axis=-1)
    triangles, rank = la.semidefinite_rows(products)
    pivots = la.diagonal(triangles[:, :-1])
    present = pivots > 0
    pivots += ~present
    by_row = la.take(triangles, domain)
    orthonormal = la.solve_lower(la.transpose(by_row[:, :-1]), local[:, None])[:, 0]
    orthonormal *= la.take(present, domain)
    resid -= la.dot(orthonormal, by_row[:, -1])
    variances = np.bincount(domain, resid**2) / (np.bincount(domain) - rank).clip(1)
    pairs = (resid[1:] * resid[:-1])[follows[1:]]
    expected = -variances[domain[1:]] * la.dot(orthonormal[:, 1:], orthonormal[:, :-1])
    excess = float((pairs - expected[follows[1:]]).sum())
    correlation = excess / max(resid @ resid, 1e-10 * len(resid))
    clear = abs(excess) > _CLEAR_Z * np.linalg.norm(pairs) and abs(correlation) > _CLEAR_CORRELATION
    return float(np.clip(correlation, -0.99, 0.99)) if clear else None
