"""Random effects with one peak and long tails: the rival to more subgroups.

Each standard normal z is bent to (sinh az + t (cosh az − 1)) / a, as in Johnson's S_U law. With
t = 1 that is a log-normal, and with t = 0 it is symmetric. The a come last in `Params.shape`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import ORIENTED
from diffs_mixed.engine.integral import Integral
from diffs_mixed.engine.nodes import rule
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.quadrature import Quadrature

_STARTING_BEND = 0.4
_MOST_NODES = 130  # more would cost most of a search, for a likelihood that is only compared
_FARTHEST = 30.0  # of az, where no node has any weight


@dataclass(frozen=True)
class Bend:
    sizes: Array  # (r,) the a
    skew: float  # t

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The bent values of z (r, ...), and their slopes."""
        a = self._along(z)
        rise = np.exp((a * z).clip(-_FARTHEST, _FARTHEST))
        up, down = (1 + self.skew) * rise / 2, (1 - self.skew) / rise / 2
        return (up - down - self.skew) / a, up + down

    def in_sizes(self, z: Array) -> Array:
        bent, slopes = self(z)
        return (z * slopes - bent) / self._along(z)

    def _along(self, z: Array) -> Array:
        sizes = np.where(np.abs(self.sizes) < 1e-4, 1e-4, self.sizes)
        return sizes.reshape(-1, *[1] * (z.ndim - 1))


class _BentIntegral(Integral):
    def derivatives(self, directions: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The scores' outer product stands for the Hessian, since only the maximum is needed."""
        assert isinstance(self._bend, Bend)
        rows, slopes = self._rows, self._terms.scores[0]
        pulls = np.array([rows.sums(slopes * each) for each in self._loadings])
        own = self._scores(self._family.own_designs(rows.y))
        scores = np.concatenate([own, pulls * self._bend.in_sizes(self._z)])
        means = np.einsum("iqm,qm->im", scores, self.posterior)
        return means, -la.inner(means * weights, means), np.zeros(directions.shape[1:])


@dataclass(frozen=True)
class Skewed(Quadrature):
    skew: float = 1.0

    @classmethod
    def near(cls, domains: Quadrature, params: Params, skew: float) -> tuple["Skewed", Params]:
        """With a start, whose first effect points where the domains' own are most skewed.

        Ψ must have full rank.
        """
        root = la.root_of((params.roots @ params.roots.swapaxes(1, 2)).mean(axis=0))
        labels = domains.log_densities(params).argmax(axis=0)
        z = np.linalg.solve(root, domains.posterior(params).mean_in(labels))
        z -= z.mean(axis=1, keepdims=True)
        axes = np.linalg.eigh(np.einsum("im,jm,m->ij", z, z, (z**2).sum(axis=0)))[1][:, ::-1]
        sizes = _STARTING_BEND * np.where(((axes.T @ z) ** 3).sum(axis=1) < 0, -1, 1)
        roots = np.broadcast_to(root @ axes, params.roots.shape)
        fields = domains.family, domains.rows, domains.model._replace(structure=ORIENTED), domains.q
        skewed = cls(*fields, domains.unit, domains.terms, domains.level, skew)
        return skewed, replace(params, roots=roots, shape=np.r_[params.shape, sizes])

    def finer(self) -> Self | None:
        finer = super().finer()
        is_dear = finer and len(rule(self.model.variances.r, finer.level).nodes) > _MOST_NODES
        return None if is_dear else finer

    def own(self, params: Params, k: int) -> Array:
        return super().own(replace(params, shape=params.shape[: -self.model.variances.r]), k)

    def _integral(self, params: Params) -> Callable[..., Integral]:
        bend = Bend(params.shape[-self.model.variances.r :], self.skew)
        return partial(_BentIntegral, bend=bend)
