"""The estimated Ψ and σ² of each subgroup. Later stages ask here, whatever the subgroups share."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import SHARED, Sharing, Structure

Labels = int | Array  # one subgroup, or that of each of m domains


@dataclass(frozen=True)
class Variances:
    """Ψ_k = σ_k² F_k F_kᵀ, in working units.

    A method that takes the labels of m domains answers with a last axis of length m, but without
    it if the answer is the same for all. The kernels take either.
    """

    design: Array  # (u, r) from random effects to local coefficients
    factors: Array  # (K, r, c) the F_k
    scales: Array  # (K,) the σ_k²
    scale: float  # their mean over the domains, which is the unit of the GLS solution
    # (K,) which subgroups have estimates of their own. The rest have those subgroups' mean.
    own_psi: Array
    own_scale: Array
    sharing: Sharing

    @classmethod
    def common(cls, design: Array, factor: Array, scale: float, count: int) -> Self:
        """The same `factor` (r, c) and σ² in `count` subgroups."""
        factors, none = np.broadcast_to(factor, (count, *factor.shape)), np.zeros(count, dtype=bool)
        return cls(design, factors, np.full(count, scale), scale, none, none, SHARED)

    @property
    def roots(self) -> Array:
        """(K, r, c) of the Ψ_k."""
        return self.factors * np.sqrt(self.scales)[:, None, None]

    @property
    def psi(self) -> Array:
        """(K, r, r)"""
        return self.roots @ self.roots.swapaxes(1, 2)

    def local_factor(self, labels: Labels) -> Array:
        """(u, c[, m]) a root of the local coefficients' covariance over the subgroup's σ²."""
        if self.sharing == SHARED:
            return self.design @ self.factors[0]
        return la.domains_last(self.design @ self.factors).take(labels, axis=-1)

    def scale_of(self, labels: Labels) -> Array | float:
        """([m]) the subgroup's σ²."""
        return self.scale if self.sharing.resid_var == "common" else self.scales[labels]

    def alike(self) -> list[slice]:
        """Runs of subgroups that have the same variances."""
        differs = (self.factors[1:] != self.factors[:-1]).any(axis=(1, 2))
        differs |= np.diff(self.scales) != 0
        cuts = [0, *(np.flatnonzero(differs) + 1).tolist(), len(self.scales)]
        return [slice(start, stop) for start, stop in pairwise(cuts)]

    def n_psi_params(self, structure: Structure) -> int:
        each, own = structure.n_params(self.design.shape[1]), int(self.own_psi.sum())
        return each + (own - 1) * Sharing(self.sharing.re_var).n_further(each)

    def reordered(self, order: Array) -> Self:
        """Subgroup `order[k]` becomes subgroup k."""
        return replace(
            self,
            factors=self.factors[order],
            scales=self.scales[order],
            own_psi=self.own_psi[order],
            own_scale=self.own_scale[order],
        )
