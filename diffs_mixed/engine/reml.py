"""REML or ML for Ψ and σ², given the partition."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import progress, thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, gls
from diffs_mixed.engine.covariance import Structure, VarianceModel
from diffs_mixed.engine.newton import CorrectedHessian, in_range
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.prior import Prior, starting_logits
from diffs_mixed.engine.reduced import Reduced, is_lopsided
from diffs_mixed.engine.variances import Variances

TOLERANCE = 1e-9  # deviance still to be gained
NEAR_ENOUGH = 1e-4  # the same, where rounding hides any further gain
MOST_STEPS = 300
MANY_DOMAINS = 20_000  # beyond these passes are dear, ...
_MANY_VALUES = 2_000_000  # ... as beyond these in the reduced rows, ...
_TOLERANCE_IF_DEAR = 1e-3  # ... and this will do: it leaves Ψ within 0.03 of a standard error
_SHARE_OF_LOSS = 1e-3  # to which a deviance above its rival's is wanted
_GUESS_FROM = 200  # domains; on fewer a pass is cheap, and a guess may lie by a lesser mode
_RESTART_UP_TO = 60  # domains
_STEPS_BETWEEN_RESTARTS = 8
_EXACT_INFORMATION_UP_TO = 12  # columns; it costs their fourth power


class Hints(NamedTuple):
    """What a caller knows that saves passes over the domains."""

    guess: Array | None = None  # (r, r) of Ψ/σ²
    rival: float = np.inf  # a deviance, if the fit is made only to be compared with it


NO_HINTS = Hints()


@dataclass(frozen=True)
class Estimate:
    """The fit for one partition, in working coordinates."""

    labels: Array  # (M,) from 0
    solution: gls.Solution
    assumptions: VarianceModel
    structure: Structure
    variances: Variances
    reml: bool
    deviance: float
    converged: bool
    singular: bool

    @property
    def n_subgroups(self) -> int:
        return len(self.solution.alpha)

    @property
    def scale(self) -> float:
        """The mean σ², which is the unit of `solution`."""
        return self.variances.scale

    @property
    def model(self) -> Model:
        return Model(self.assumptions, self.structure, self.variances.sharing)

    def params(self, data: Reduced, prior: Prior | None = None) -> Params:
        """Without a `prior`, the logits are those of the subgroups' sizes."""
        solution, variances = self.solution, self.variances
        width = 1 if data.terms is None else len(data.terms)
        logits = starting_logits(np.bincount(self.labels), width) if prior is None else prior.logits
        return Params(solution.alpha, solution.beta, logits, variances.roots, variances.scales)


@dataclass(frozen=True)
class Objective:
    """The deviance, with σ² profiled out unless it is given."""

    data: Reduced
    labels: Array
    design: Array  # (u, r)
    reml: bool

    @cached_property
    def null(self) -> Array | None:
        return gls.null_projectors(self.data, self.labels)

    def at(self, factor: Array, scale: float | None) -> "Point":
        solution, products = gls.solve(self.data, self.labels, self.design @ factor, self.null)
        df = self.data.nobs - self.reml * solution.n_params
        variance = max(solution.rss, np.finfo(float).tiny) / df if scale is None else scale
        deviance = solution.deviance(self.data.nobs, variance, self.reml)
        profiled_df = df if scale is None else np.inf
        return Point(self, factor, float(variance), deviance, solution, products, profiled_df)


@dataclass(frozen=True)
class Point:
    """The objective at one Ψ/σ². Derivatives are with respect to that ratio."""

    objective: Objective
    factor: Array
    scale: float
    deviance: float
    solution: gls.Solution
    _products: list[Array | None]  # as large as the data, so `_sums` lets go of them
    profiled_df: float  # infinite if σ² is given

    @cached_property
    def _sums(self) -> list[Array]:
        """Over domains: their precisions P, what the gradient takes from those, and P ⊗ P."""
        data, labels = self.objective.data, self.objective.labels

        def of_block(item: tuple[slice, Array | None]) -> list[Array]:
            block, products = item
            if products is None:
                factor = self.objective.design @ self.factor
                products = gls.weighted_products(data, factor, block)[0]
            frequency = data.frequency_of(block)
            scores, leverage = gls.scores_and_leverage(
                products, labels[block], self.solution, frequency
            )
            explained = la.inner(scores, scores) / self.scale
            if self.objective.reml:
                explained += la.summed_product(leverage, leverage)
            sums = [products[:, : data.u].sum(axis=-1), explained]
            if data.u > _EXACT_INFORMATION_UP_TO:
                return sums
            flat = products[:, : data.u].reshape(data.u**2, -1)
            return [*sums, la.inner(flat, flat if frequency is None else flat / frequency)]

        blocks = [*thread_map(of_block, [*zip(data.blocks(), self._products, strict=True)])]
        self._products.clear()
        return [np.sum(parts, axis=0) for parts in zip(*blocks, strict=True)]

    @cached_property
    def gradient(self) -> Array:
        """(r, r)"""
        design, (precision, explained, *_) = self.objective.design, self._sums
        return design.T @ (precision - explained) @ design

    @property
    def mean_precision(self) -> Array:
        """(u, u) of a domain's own estimate."""
        return self._sums[0] / self.objective.data.total()

    @property
    def second_moments(self) -> Array | None:
        """(u, u, u, u): entry (i, k, j, l) is the sum of P_ij P_kl."""
        u = self.objective.data.u
        if u > _EXACT_INFORMATION_UP_TO:
            return None
        return self._sums[2].reshape((u,) * 4).swapaxes(1, 2)

    def hessian(self, directions: Array) -> Array:
        """(n, n) along directions (n, r, c) of the factor, from the expected information."""
        design, n_domains = self.objective.design, self.objective.data.total()
        precision = design.T @ self.mean_precision @ design
        if self.second_moments is None:
            information, bend = covariance.balanced_hessian(
                self.factor, directions, precision, self.gradient
            )
            information *= n_domains
        else:
            local = design @ covariance.psi_changes(self.factor, directions) @ design.T
            flat = local.reshape(len(local), -1)
            information = flat @ self.second_moments.reshape(flat.shape[1], -1) @ flat.T
            bend = covariance.curvature(self.gradient, directions)
        share = max(n_domains - self.objective.reml * len(self.solution.alpha), 1) / n_domains
        # Profiling σ² takes some information, but never all of it.
        traces = 2 * share * n_domains * np.tensordot(directions, precision @ self.factor, 2)
        df = max(self.profiled_df, 1.05 * share * self.objective.data.rank.sum())
        return share * information - np.outer(traces, traces) / df + bend


def estimate(
    data: Reduced,
    labels: Array,
    model: VarianceModel,
    structure: Structure,
    reml: bool,
    hints: Hints = NO_HINTS,
) -> Estimate:
    """With one Ψ and one σ² for all subgroups; `labels` (M,) count from 0."""
    objective = Objective(data, labels, model.design, reml)
    singular, converged = False, True
    if model.psi is not None:
        point = _with_known_psi(objective, la.root_of(model.psi), model.scale)
    else:
        directions, start = _parameterise(objective, model, structure, hints.guess)
        point, converged = _minimise(objective, directions, start, model.scale, hints.rival)
        for stretch in stretches(data.counts)[1:]:
            other, settled = _minimise(
                objective, directions, stretch * start, model.scale, hints.rival
            )
            if other.deviance < point.deviance - 1e-6:
                point, converged = other, settled
        point, singular = _snap_to_boundary(point, structure, model.scale)
    count = len(point.solution.alpha)
    return Estimate(
        labels=labels,
        solution=point.solution,
        assumptions=model,
        structure=structure,
        variances=Variances.common(model.design, point.factor, point.scale, count),
        reml=reml,
        deviance=point.deviance,
        converged=converged,
        singular=singular,
    )


def rough_point(data: Reduced, labels: Array, model: VarianceModel, structure: Structure) -> Point:
    """Where `estimate` starts: a moment estimate of full rank, unless Ψ is given."""
    objective = Objective(data, labels, model.design, reml=True)
    if model.psi is not None:
        return _with_known_psi(objective, la.root_of(model.psi), model.scale)
    directions, start = _parameterise(objective, model, structure)
    return objective.at(np.tensordot(start, directions, 1), model.scale)


def stretches(counts: Array) -> list[float]:
    """Multiples of a starting factor that are worth trying, for domains of these row counts."""
    # A few large domains among small ones can give the likelihood a second mode.
    uneven = len(counts) <= _RESTART_UP_TO and counts.max() > 2 * counts.min()
    return [1.0, 10.0, 0.1] if uneven else [1.0]


def rounding_error(deviance: float, nobs: int) -> float:
    """Differences of the deviance not far below this mean nothing."""
    return 1e-13 * (abs(deviance) + nobs)


def is_no_worse(deviance: float, other: float) -> bool:
    return deviance <= other + 1e-6 + rounding_error(other, 0)


def _with_known_psi(objective: Objective, root: Array, scale: float | None) -> Point:
    if not root.any():
        return objective.at(root, scale)
    if scale is None:
        # The working response has variance 1, and a given Ψ can only take some of it.
        best = minimize_scalar(
            lambda log: objective.at(root * np.exp(-log / 2), np.exp(log)).deviance,
            bounds=(-25, np.log(objective.data.nobs) + 1),
            options={"xatol": 1e-9},
        )
        scale = float(np.exp(best.x))
    return objective.at(root / np.sqrt(scale), scale)


def _moment_estimate(objective: Objective, scale: float | None, near: Array | None) -> Array:
    """A root of a positive definite Ψ/σ² from scoring steps in Ψ itself, its longest axis first.

    One step is enough from a root that is `near`.
    """
    data, design = objective.data, objective.design
    within, r = data.within_fit, design.shape[1]
    if scale is None:
        scale = within.starting_scale
    # With the exact information, one step from zero is unbiased.
    root, n_steps = np.zeros((r, 0)), 1 if data.u <= _EXACT_INFORMATION_UP_TO else 2
    if near is not None:
        root, n_steps = near, 1
    elif is_lopsided(data):  # but it would rest on one domain; start at a typical one's noise
        root = np.linalg.inv(np.linalg.qr(design, "r")) / np.sqrt(np.median(data.counts).clip(1))
        n_steps = 2
    for _ in range(n_steps):
        point = objective.at(root, scale)
        precision = design.T @ point.mean_precision @ design
        lower, inverse = covariance.information_root(precision, precision)
        step = -inverse @ point.gradient @ inverse.T
        if point.second_moments is None:
            step /= data.n_domains
        else:
            pairs = np.kron(design @ inverse.T, design @ inverse.T)
            information = pairs.T @ point.second_moments.reshape(len(pairs), -1) @ pairs
            step = np.linalg.lstsq(information, step.ravel(), rcond=1e-12)[0].reshape(r, r)
        step *= data.n_domains / max(data.n_domains - len(point.solution.alpha), 1)
        values, vectors = np.linalg.eigh(lower.T @ root @ root.T @ lower + step)
        # A zero column of the factor has no gradient, so start inside.
        values = np.maximum(values, max(0.05, 1e-8 * values[-1]))
        root = (inverse.T @ vectors * np.sqrt(values))[:, ::-1]
    return root


def _parameterise(
    objective: Objective, variances: VarianceModel, structure: Structure, guess: Array | None = None
) -> tuple[Array, Array]:
    """Matrices (n, r, c) of which the factor is a linear combination, and starting weights."""
    data, root = objective.data, None
    if guess is not None and data.n_domains >= _GUESS_FROM:
        metric = np.asarray(np.linalg.qr(objective.design, "r"))
        values, vectors = np.linalg.eigh(metric @ guess @ metric.T)
        # Well inside, as a moment estimate is, and with its longest axis first.
        if values[0] > 0.05 * data.n_domains / data.nobs:
            root = np.linalg.solve(metric, vectors * np.sqrt(values))[:, ::-1]
    # With many columns the guess is as a rule of a simpler structure, and so not close enough.
    if root is None or data.u > _EXACT_INFORMATION_UP_TO:
        root = _moment_estimate(objective, variances.scale, root)
    return structure.parameterise(root, variances.template)


def _minimise(
    objective: Objective, directions: Array, weights: Array, scale: float | None, rival: float
) -> tuple[Point, bool]:
    """Fisher scoring with BFGS corrections: each step is a pass over all domains, so few count."""

    flat = directions.reshape(len(directions), -1)

    def factor_at(weights: Array) -> Array:
        return (weights @ flat).reshape(directions.shape[1:])

    def slope_at(point: Point) -> Array:
        return flat @ (2 * point.gradient @ point.factor).ravel()

    point = objective.at(factor_at(weights), scale)
    slope, age = slope_at(point), 0
    noise = rounding_error(point.deviance, objective.data.nobs)
    data = objective.data
    dear = data.n_domains > MANY_DOMAINS or data.rows.size > _MANY_VALUES
    tolerance = _TOLERANCE_IF_DEAR if dear else TOLERANCE
    with progress("Estimating variances") as bar:
        for _ in range(MOST_STEPS):
            if age % _STEPS_BETWEEN_RESTARTS == 0:
                hessian, age = CorrectedHessian(point.hessian(directions)), 0
            step = -hessian.solve(slope)
            gain = -slope @ step / 2
            if gain < max(tolerance, noise, _SHARE_OF_LOSS * (point.deviance - rival)):
                return point, True
            step /= max(1.0, np.abs(step).max() / (2 * np.abs(weights).max() + 1))
            for tries in range(25):
                trial = _try(objective, factor_at(weights + step), scale)
                if trial is not None and trial.deviance <= point.deviance + 1e-4 * (slope @ step):
                    break
                if age == 0 and tries >= 3 and gain < NEAR_ENOUGH:
                    return point, True
                step /= 3
            else:
                if age == 0:
                    return point, False
                age = 0
                continue
            point, weights, previous = trial, weights + step, slope
            slope, age = slope_at(point), age + 1
            hessian.correct(step, slope - previous)
            bar.update()
    return point, False


def _try(objective: Objective, factor: Array, scale: float | None) -> Point | None:
    return in_range(lambda: objective.at(factor, scale))


def _snap_to_boundary(
    point: Point, structure: Structure, scale: float | None
) -> tuple[Point, bool]:
    """Set variances that the data cannot tell from zero to zero, and say whether Ψ is singular."""
    objective = point.objective
    smallest = covariance.NEGLIGIBLE_SD * np.sqrt(objective.data.n_domains / objective.data.nobs)
    snapped, singular = structure.on_boundary(point.factor, objective.design, smallest)
    on_boundary = point if snapped is point.factor else _try(objective, snapped, scale)
    if on_boundary is None or not is_no_worse(on_boundary.deviance, point.deviance):
        return point, False
    return on_boundary, singular
