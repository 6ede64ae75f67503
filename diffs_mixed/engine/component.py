"""The log density of m domains' reduced rows in one subgroup, with two derivatives.

With V = σ²I + RΨRᵀ and residuals e, write a = V⁻¹e, g = Rᵀa and P = RᵀV⁻¹R. Derivatives are in
the coefficients (α, β), along n changes of Ψ, and in log σ², in that order.
"""

from functools import cached_property

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array


class Covariance:
    """V for rows whose fixed columns are `fixed` (u, f, m) and random ones `random` (u, r, m)."""

    def __init__(self, fixed: Array, random: Array, root: Array, scale: float) -> None:
        self.fixed, self.random, self.scale = fixed, random, scale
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
    """`resid` is (u, m). The power of σ in the density is left to `Remainder`."""

    def __init__(self, covariance: Covariance, resid: Array) -> None:
        self._v, self._a = covariance, la.matvec(covariance.inverse, resid)
        self.log_density = -(covariance.log_det + la.dot(resid, self._a)) / 2

    def derivatives(self, changes: Array, weights: Array) -> tuple[Array, Array, Array]:
        """By domain the scores (f + n + 1, m); and, summed with `weights` (m,), the Hessian and
        the gradient (r, r) in Ψ. `changes` is (n, r, r)."""
        v, a, scale = self._v, self._a, self._v.scale
        (solved_fixed, solved_random), (precision, mixed) = v.solved, v.products
        r, f, m = mixed.shape
        flat = changes.reshape(len(changes), r * r)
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
        return scores, hessian, (in_psi @ weights).reshape(r, r)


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
