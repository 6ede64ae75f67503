"""Gaussian responses, whose likelihood needs only the reduced rows.

With V = σ²I + RΨRᵀ and residuals e, write a = V⁻¹e, g = Rᵀa and P = RᵀV⁻¹R.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import spans
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import draws
from diffs_mixed.engine.covariance import SHARED, curvature, psi_changes
from diffs_mixed.engine.domains import Density
from diffs_mixed.engine.newton import Derivatives
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.reduced import Reduced, some_domains


@dataclass(frozen=True)
class Gaussian:
    """The `Domains` of a linear mixed model."""

    data: Reduced
    model: Model
    whole_scores: bool = False

    @property
    def _splits_remainder(self) -> bool:
        return self.whole_scores or self.model.sharing.resid_var == "subgroup"

    @property
    def n_domains(self) -> int:
        return self.data.n_domains

    @property
    def terms(self) -> Array | None:
        return self.data.terms

    def blocks(self, count: int, n_params: int) -> list[slice]:
        u, d, _ = self.data.rows.shape
        # Twice the usual size: a block takes so many calls that threads would only wait their turn.
        usual = la.domain_blocks(self.n_domains, (count * u + u * d + n_params) // 2)
        # Whatever its size, a block's Hessian costs as much as r² domains' parts of it.
        return spans(self.n_domains, max(usual[0].stop, self.model.variances.r**2))

    def densities(self, params: Params, block: slice) -> list[Density]:
        data, rows, q, u = self.data, self.data.rows[..., block], self.data.q, self.data.u
        fixed = np.concatenate([rows[:, :q], rows[:, u:-1]], axis=1)
        random = la.times(rows[:, :u], self.model.variances.design)
        response = rows[:, -1] - params.beta @ rows[:, u:-1]
        components: list[Density] = []
        for k, (alpha, scale) in enumerate(zip(params.alpha, params.scales, strict=True)):
            if not k or self.model.sharing != SHARED:
                spread, remainder = Covariance(fixed, random, params.roots[k], scale), None
                if self._splits_remainder:
                    assert data.within_by_domain is not None
                    products = data.within_by_domain[..., block]
                    remainder = Remainder(products, data.counts[block], params.beta, scale)
            components.append(Component(spread, response - alpha @ rows[:, :q], remainder))
        return components

    def common(self, params: Params) -> Derivatives | None:
        if self._splits_remainder:
            return None
        products, counts = self.data.within[..., None], np.array([self.data.nobs])
        remainder = Remainder(products, counts, params.beta, params.scales[0])
        scores, hessian = remainder.derivatives(np.ones(1))
        return Derivatives(remainder.log_density[0], scores[:, 0], hessian)

    def by_domain(self) -> "Gaussian":
        return replace(self, whole_scores=True)

    def of(self, domains: Array) -> "Gaussian":
        return replace(self, data=some_domains(self.data, domains))

    def draw(self, params: Params, labels: Array, rng: np.random.Generator) -> "Gaussian":
        design, by_domain = self.model.variances.design, self._splits_remainder
        return replace(self, data=draws.draw(self.data, design, params, labels, rng, by_domain))


class Covariance:
    """V for rows whose fixed columns are `fixed` (u, f, m) and random ones `random` (u, r, m)."""

    def __init__(self, fixed: Array, random: Array, root: Array, scale: float) -> None:
        self.fixed, self.random, self.root, self.scale = fixed, random, root, scale
        spread = la.times(random, root / np.sqrt(scale))
        relative = la.matmul(spread, la.transpose(spread))
        la.diagonal(relative)[...] += 1
        self.inverse, self.log_det = la.invert(relative)  # the determinant is of V over σ²
        self.inverse /= scale

    @cached_property
    def solved(self) -> tuple[Array, Array]:
        """V⁻¹ times the fixed columns, and times the random ones."""
        return la.matmul(self.inverse, self.fixed), la.matmul(self.inverse, self.random)

    @cached_property
    def products(self) -> tuple[Array, Array]:
        """P (r, r, m), and RᵀV⁻¹ times the fixed columns (r, f, m)."""
        across = la.transpose(self.random)
        return la.matmul(across, self.solved[1]), la.matmul(across, self.solved[0])


class Component:
    """The `Density` of residuals (u, m). The power of σ in it is left to the `Remainder`."""

    def __init__(self, covariance: Covariance, resid: Array, remainder: "Remainder | None") -> None:
        self._v, self._a = covariance, la.matvec(covariance.inverse, resid)
        self._remainder = remainder
        self.log_density = -(covariance.log_det + la.dot(resid, self._a)) / 2
        if remainder is not None:
            self.log_density += remainder.log_density

    def derivatives(self, directions: Array, weights: Array) -> tuple[Array, Array, Array]:
        v, a, scale = self._v, self._a, self._v.scale
        (solved_fixed, solved_random), (precision, mixed) = v.solved, v.products
        r, f, m = mixed.shape
        flat = psi_changes(v.root, directions).reshape(len(directions), r * r)
        g = la.matvec(la.transpose(v.random), a)
        outer = g[:, None] * g
        in_psi = (outer - precision).reshape(r * r, m) / 2
        in_scale = scale * (la.dot(a, a) - la.diagonal(v.inverse).sum(axis=0)) / 2
        fixed = la.matvec(la.transpose(v.fixed), a)
        scores = np.vstack([fixed, flat @ in_psi, in_scale + len(a) / 2])

        hessian, weighted = np.zeros((len(scores),) * 2), a * weights
        across = la.transpose(solved_fixed)
        hessian[:f, :f] = -la.summed_product(across * weights, la.transpose(v.fixed))
        moments = la.inner(mixed.reshape(r * f, m), g * weights).reshape(r, f, r)
        hessian[:f, f:-1] = -moments.swapaxes(0, 1).reshape(f, r * r) @ flat.T
        hessian[:f, -1] = -scale * np.einsum("fum,um->f", across, weighted)
        fourth = la.inner(
            (precision * weights).reshape(r * r, m), (precision / 2 - outer).reshape(r * r, m)
        )
        hessian[f:-1, f:-1] = (
            flat @ fourth.reshape((r,) * 4).swapaxes(1, 2).reshape(r * r, r * r) @ flat.T
        )
        across = la.transpose(solved_random)
        moments = la.summed_product(across * weights, across) / 2 - la.inner(
            g, la.matvec(across, weighted)
        )
        hessian[f:-1, -1] = scale * flat @ moments.ravel()
        squares = (v.inverse**2).sum(axis=(0, 1)) / 2 - la.dot(a, la.matvec(v.inverse, a))
        hessian[-1, -1] = (scale**2 * squares + in_scale) @ weights
        hessian = np.triu(hessian) + np.triu(hessian, 1).T
        if self._remainder is not None:
            more_scores, more = self._remainder.derivatives(weights)
            shared = np.r_[f + 1 - len(more) : f, -1]
            scores[shared] += more_scores
            hessian[shared[:, None], shared] += more
        gradient = (in_psi @ weights).reshape(r, r)
        if len(directions):
            hessian[f:-1, f:-1] += curvature(gradient, directions)
        return scores, hessian, 2 * gradient @ v.root


class Remainder:
    """The rows that no local coefficient reaches, of m domains or of all as one.

    `products` (p + 1, p + 1, m) are those of [X y] there, and `counts` (m,) those of all rows.
    Derivatives are in β and log σ².
    """

    def __init__(self, products: Array, counts: Array, beta: Array, scale: float) -> None:
        contrast = np.append(-beta, 1.0)
        self._products, self._counts, self._scale = products, counts, scale
        self._moments = contrast @ products / scale
        self._squares = contrast @ self._moments
        self.log_density = -(self._squares + counts * np.log(2 * np.pi * scale)) / 2

    def derivatives(self, weights: Array) -> tuple[Array, Array]:
        """By domain the scores (p + 1, m), and the Hessian summed with `weights`."""
        scores = np.vstack([self._moments[:-1], (self._squares - self._counts) / 2])
        hessian = -(self._products @ weights) / self._scale
        hessian[-1] = hessian[:, -1] = -self._moments @ weights
        hessian[-1, -1] = -self._squares @ weights / 2
        return scores, hessian
