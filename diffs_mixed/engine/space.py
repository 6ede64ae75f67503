"""The vector in which Newton's method moves the parameters."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance
from diffs_mixed.engine.domains import Density
from diffs_mixed.engine.params import Model, Params

_INSIDE = 1e-4  # of Ψ's longest axis or of σ²: a zero column of the factor has no gradient


class Places(NamedTuple):
    """Where one subgroup's parameters stand in the vector. What is held has no place."""

    alpha: Array
    beta: Array
    factor: Array  # the weights of `Space.directions`
    multiple: Array  # of the factor
    log_scale: Array
    shape: Array
    logits: Array


@dataclass(frozen=True)
class Space:
    """Ψ_k = λ_k² F_k F_kᵀ with F_k linear in its weights, so a zero variance is an inner point."""

    model: Model
    start: Params  # which also has the values that are held
    directions: Array  # (n, r, c)
    places: list[Places]
    initial: Array  # the vector of `start`

    @classmethod
    def around(cls, start: Params, model: Model, after: "Space | None" = None) -> "Space":
        """One that comes `after` another lengthens its vector, and shares its logits."""
        variances, (re_var, resid_var), count = model.variances, model.sharing, start.count
        values: list[float] = [] if after is None else [*after.initial]

        def placed(new: Array | float) -> Array:
            values.extend(np.ravel(new))
            return np.arange(len(values) - np.size(new), len(values))

        none = placed(np.zeros(0))
        alpha, beta = [*map(placed, start.alpha)], placed(start.beta)
        if after is None:
            logits = [none, *map(placed, start.logits[1:] - start.logits[0])]
        else:
            logits = [at.logits for at in after.places]
            start = replace(start, logits=after.start.logits)
        log_scales = [none] * count
        if resid_var == "subgroup":
            log_scales = [*map(placed, np.log(start.scales))]
        elif variances.scale is None:
            log_scales = [placed(np.log(start.scales).mean())] * count
        directions, factors, multiples = np.zeros((0, 0, 0)), [none] * count, [none] * count
        if variances.psi is None:
            directions, weights, sizes, own = _starting_factors(start, model)
            factors = [*map(placed, own)] if re_var == "subgroup" else [placed(weights)] * count
            if re_var == "proportional":
                multiples = [none if size == sizes.max() else placed(size) for size in sizes]
        betas, shapes = [beta] * count, [placed(start.shape[start.n_held :])] * count
        places = [*map(Places, alpha, betas, factors, multiples, log_scales, shapes, logits)]
        return cls(model, start, directions, places, np.array(values))

    def at(self, vector: Array) -> Params:
        start, places = self.start, self.places
        moved = replace(
            start,
            alpha=np.array([vector[at.alpha] for at in places]),
            beta=vector[places[0].beta],
            logits=np.array([0 * start.logits[0], *(vector[at.logits] for at in places[1:])]),
        )
        if len(places[0].log_scale):
            moved = replace(moved, scales=np.exp([vector[at.log_scale[0]] for at in places]))
        if len(places[0].shape):
            shape = np.r_[start.shape[: start.n_held], vector[places[0].shape]]
            moved = replace(moved, shape=shape)
        if len(self.directions):
            roots = [vector[at.multiple].prod() * self.factor(vector, at) for at in places]
            moved = replace(moved, roots=np.array(roots))
        return moved

    @property
    def is_logit(self) -> Array:
        """(N,)"""
        logits = np.concatenate([at.logits for at in self.places])
        return np.isin(np.arange(len(self.initial)), logits)

    def factor(self, vector: Array, at: Places) -> Array:
        """(r, c) before its multiple."""
        flat = vector[at.factor] @ self.directions.reshape(len(at.factor), -1)
        return flat.reshape(self.directions.shape[1:])

    def derivatives(
        self, vector: Array, k: int, root: Array, density: Density, weights: Array
    ) -> tuple[Array, Array, Array]:
        """The places of subgroup k's parameters but for the logits, their scores by domain, and
        their Hessian summed with `weights`. `root` is that of its Ψ."""
        at = self.places[k]
        directions = self.directions if len(at.factor) else np.zeros((0, *root.shape))
        if len(at.multiple):
            scaled = vector[at.multiple] * directions
            directions = np.concatenate([scaled, self.factor(vector, at)[None]])
        scores, hessian, in_root = density.derivatives(directions, weights)
        if len(at.multiple):
            both, first = np.tensordot(self.directions, in_root, 2), len(at.alpha) + len(at.beta)
            last = first + len(at.factor)
            hessian[first:last, last] += both
            hessian[last, first:last] += both
        size = len(places := np.concatenate(at[:-1]))
        return places, scores[:size], hessian[:size, :size]

    def root_by_kind(self, root: Array) -> tuple[Array, Array]:
        """From a root (N, n) of the vector's covariance, those of (β, each α_k) and the logits."""
        fixed = np.concatenate([self.places[0].beta, *(at.alpha for at in self.places)])
        reference = np.zeros((self.start.logits.shape[1], root.shape[1]))
        return root[fixed], np.array([reference, *(root[at.logits] for at in self.places[1:])])


def _starting_factors(start: Params, model: Model) -> tuple[Array, Array, Array, Array]:
    """Directions (n, r, c), shared weights (n,), their multiples (K,) and own weights (K, n)."""
    if model.structure == covariance.ORIENTED:
        root, ones = start.roots[0], np.ones(start.count)
        return np.eye(root.size).reshape(-1, *root.shape), root.ravel(), ones, np.zeros(0)
    structure, metric = model.structure, np.linalg.qr(model.variances.design, mode="r")
    psi = metric @ start.roots @ (metric @ start.roots).swapaxes(1, 2)
    floor = _INSIDE * (np.trace(psi.mean(axis=0)) + start.scales.mean()) / len(metric)
    values, vectors = np.linalg.eigh(psi)
    psi = vectors * values.clip(_INSIDE * floor)[:, None] @ vectors.swapaxes(1, 2)
    traces = np.einsum("kii->k", psi)
    sizes = np.sqrt(traces / traces.max() if model.sharing.re_var != "common" else 0 * traces + 1)
    sizes *= 1 - 1e-12 * np.arange(len(sizes))  # so that exactly one is the largest
    values, vectors = np.linalg.eigh(psi.sum(axis=0) / (sizes**2).sum())
    axes = (vectors * np.sqrt(values.clip(floor)))[:, ::-1]
    directions, weights = structure.parameterise(
        np.linalg.solve(metric, axes), model.variances.template
    )
    if structure != covariance.UNSTRUCTURED:
        return directions, weights, sizes, np.outer(sizes, weights)
    inverse, lower = np.linalg.inv(axes), np.tril_indices(len(axes))
    own = np.linalg.cholesky(inverse @ psi @ inverse.T)[:, lower[0], lower[1]]
    return directions, (weights * np.sqrt(values / values.clip(floor))[::-1][lower[1]]), sizes, own
