"""Some domains' density in one subgroup, by adaptive quadrature over their random effects.

The effects are u = Fz for standard normal z, so that a singular Ψ = FFᵀ needs no care. Each domain
has the rule's nodes moved to the mode of its z and scaled by the curvature there. Derivatives are
means over those nodes, after Louis (1982).
"""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.nodes import Rule
from diffs_mixed.engine.responses import Responses

_MOST_STEPS = 50
_NEAR_THE_MODE = 0.25  # log density still to be gained; one more step is then taken unseen
_LONGEST_STEP = 4.0  # of η under a link, where a count's score can ask for far too much

Bending = Callable[[Array], tuple[Array, Array]]  # from z to what F multiplies, and its slopes


class Integral:
    """A `Density`. `fixed` (f, n) and `random` (r, n) are the columns of the coefficients and of u,
    `eta` (n,) is without u, and `root` (r, r) is F."""

    def __init__(
        self,
        family: Family,
        rows: Responses,
        fixed: Array,
        random: Array,
        eta: Array,
        root: Array,
        own: Array,
        rule: Rule,
        in_own: bool,
        bend: Bending | None = None,
    ) -> None:
        self._family, self._rows, self._fixed, self._random = family, rows, fixed, random
        self._loadings, self._bend = root.T @ random, bend
        mode, spread = _mode(family, rows, eta, self._loadings, own, bend)
        # z is `self._map` (r, 1 + r, m) times a one and the node.
        self._map = np.concatenate([mode[:, None], spread], axis=1)
        self._nodes = np.c_[np.ones(len(rule.nodes)), rule.nodes]
        self.effects = self._z = self._nodes @ self._map  # (r, Q, m)
        if bend is None:
            lines = np.einsum("jn,jkn->kn", self._loadings, rows.by_row(self._map))
            lines[0] += eta
            eta = self._nodes @ lines
        else:
            self.effects = bend(self._z)[0]
            eta = eta + np.einsum("jn,jqn->qn", self._loadings, rows.by_row(self.effects))
        self._terms = family.among(rows.trials).terms(rows.y, eta, own, in_own)
        joint = rows.sums(self._terms.log_density)
        joint -= np.einsum("rqm,rqm->qm", self._z, self._z) / 2
        joint += (rule.log_weights + (rule.nodes**2).sum(axis=1) / 2)[:, None]
        top = joint.max(axis=0)
        self._odds = np.exp((joint - top).clip(-300))
        self._total = self._odds.sum(axis=0)
        self.log_density = top + np.log(self._total) + np.log(la.diagonal(spread)).sum(axis=0)

    @cached_property
    def posterior(self) -> Array:
        """(Q, m) of the nodes."""
        return self._odds / self._total

    def derivatives(self, directions: Array, weights: Array) -> tuple[Array, Array, Array]:
        designs = self._family.own_designs(self._rows.y)
        scores, weighted = self._scores(designs), self.posterior * weights
        means = np.einsum("iqm,qm->im", scores, self.posterior)
        scores -= means[:, None]
        scores *= np.sqrt(weighted)
        flat = scores.reshape(len(scores), -1)
        hessian = la.inner(flat, flat) + self._expected_hessian(designs, weighted)

        # From the entries of F to the directions in which it may move.
        f, r, size = len(self._fixed), len(self._random), len(scores)
        along = np.zeros((len(directions), size))
        along[:, f : f + r * r] = directions.reshape(len(directions), r * r)
        mapping = np.vstack([np.eye(size)[:f], along, np.eye(size)[f + r * r :]])
        in_root = (means[f : f + r * r] @ weights).reshape(r, r)
        return mapping @ means, mapping @ hessian @ mapping.T, in_root

    def _scores(self, designs: list[Array]) -> Array:
        """(f + r² + s, Q, m) in the coefficients, in F and in the own parameters, at each node."""
        rows, (in_eta, *in_others) = self._rows, self._terms.scores
        scores = [rows.sums(in_eta * column) for column in self._fixed]
        for column in self._random:
            scores += [*(rows.sums(in_eta * column) * self.effects)]
        for columns in zip(*designs, strict=True):
            scores.append(rows.sums(reduce(np.add, map(np.multiply, in_others, columns))))
        return np.array(scores)

    def _expected_hessian(self, designs: list[Array], weighted: Array) -> Array:
        """The mean over the nodes of the Hessian given z, summed over the domains."""
        rows, bends, nodes = self._rows, self._terms.hessian, self._nodes
        weighted, r = rows.by_row(weighted), len(self._random)
        weighted = weighted * rows.frequency if rows.repeats else weighted
        to_z = rows.by_row(self._map)

        def beside(moments: Array) -> Array:
            """(f + r², n) η's derivatives, given a weight's moments (1 + r, n) in the nodes."""
            in_root = self._random[:, None] * la.matvec(to_z, moments)
            return np.vstack([self._fixed * moments[0], *in_root])

        squares = (nodes[:, :, None] * nodes[:, None]).reshape(len(nodes), -1)
        moments = (squares.T @ (weighted * bends[0][0])).reshape(1 + r, 1 + r, -1)
        with_z = la.matmul(to_z, moments)
        top = [self._fixed @ beside(moments[0]).T]
        in_root = [self._random @ beside(each).T for each in with_z]
        hessian = np.vstack([*top, *np.swapaxes(in_root, 0, 1)] if r else top)
        if not designs:
            return hessian
        cross, own = np.zeros((len(designs[0]), len(hessian))), np.zeros((len(designs[0]),) * 2)
        for a, design in enumerate(designs, start=1):
            cross += design @ beside(nodes.T @ (weighted * bends[a][0])).T
            for b, other in enumerate(designs[:a], start=1):
                part = design * (weighted * bends[a][b]).sum(axis=0) @ other.T
                own += part if a == b else part + part.T
        return np.block([[hessian, cross.T], [cross, own]])


def _mode(
    family: Family, rows: Responses, eta: Array, loadings: Array, own: Array, bend: Bending | None
) -> tuple[Array, Array]:
    """Of each domain's z (r, m), and a triangular root (r, r, m) of the inverse curvature there.

    Newton's method, whose step is halved in any domain where it went downhill.
    """
    r, m = len(loadings), len(rows.counts)
    if not r:
        return np.zeros((0, m)), np.zeros((0, 0, m))
    family, products = family.among(rows.trials), loadings[:, None] * loadings
    sizes = rows.sums(products) / rows.sums(np.ones(len(eta))).clip(1)
    best, step, height = np.zeros((r, m)), np.zeros((r, m)), np.full(m, -np.inf)
    inverse = np.zeros((r, r, m))
    for _ in range(_MOST_STEPS):
        z = best + step
        effects, slopes = (z, None) if bend is None else bend(z)
        terms = family.terms(rows.y, eta + la.dot(loadings, rows.by_row(effects)), own)
        value = rows.sums(terms.log_density) - la.dot(z, z) / 2
        gradient = rows.sums(loadings * terms.scores[0])
        curvature = -rows.sums(products * np.minimum(terms.hessian[0][0], 0))
        if slopes is not None:
            gradient, curvature = gradient * slopes, curvature * slopes * slopes[:, None]
        gradient -= z
        la.diagonal(curvature)[...] += 1
        rose = value >= height - 1e-9 * np.abs(value)
        best, height = np.where(rose, z, best), np.where(rose, value, height)
        inverse = np.where(rose, la.invert(curvature)[0], inverse)
        step = np.where(rose, la.matvec(inverse, gradient), step / 2)
        if np.abs(la.dot(step, gradient)).max() < _NEAR_THE_MODE:
            break
        if not family.has_scale:
            step /= np.sqrt(np.maximum(la.dot(step, la.matvec(sizes, step)) / _LONGEST_STEP**2, 1))
    return best + step, la.cholesky(inverse)
