"""Coordinates of the fixed effects in which GᵀWG is the identity.

They are q for each subgroup and p that all share, so every matrix over them is a block arrow and
none needs (Kq)² entries. The mixture's likelihood links the subgroups, so there all are shared.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.gls import Solution


class Contrasts(NamedTuple):
    """J linear combinations of the coefficients, in these coordinates."""

    own: Array  # (K, J, q)
    shared: Array  # (J, p)

    def flat(self) -> Array:
        """(J, Kq + p)"""
        return np.c_[self.own.swapaxes(0, 1).reshape(len(self.shared), -1), self.shared]

    def combined(self, weights: Array) -> "Contrasts":
        """New contrasts, one for each row of `weights`."""
        return Contrasts(weights @ self.own, weights @ self.shared)


@dataclass(frozen=True)
class Roots:
    """Coefficients as contrasts: α_k's error is `own` z_k + `in_alpha` z, β's is `in_beta` z."""

    own: Array  # (K, q, q)
    in_alpha: Array  # (K, q, p)
    in_beta: Array  # (p, p)

    @classmethod
    def of(cls, solution: Solution, scale: float, mapping: Array) -> "Roots":
        """For the coefficients `mapping @ (α_k, β)` of the working ones, at σ² = `scale`."""
        (count, q), p, sd = solution.alpha.shape, len(solution.beta), np.sqrt(scale)
        if (root := solution.joint_root) is None:
            own, beta_root = sd * solution.alpha_root, sd * solution.beta_root
            in_alpha = -solution.coupling @ beta_root
        else:  # every coordinate is shared
            own, beta_root = np.zeros((count, q, q)), root[:p]
            in_alpha = root[p:].reshape(count, q, -1)
        to_alpha, in_beta = mapping[:q, :q], mapping[:, q:] @ beta_root
        return cls(to_alpha @ own, in_beta[:q] + to_alpha @ in_alpha, in_beta[q:])

    def contrasts(self, matrix: Array) -> Contrasts:
        """From rows over β and then each α_k."""
        on_alpha = matrix[:, len(self.in_beta) :].reshape(len(matrix), *self.own.shape[:2])
        return Contrasts(
            on_alpha.swapaxes(0, 1) @ self.own, matrix @ np.vstack([self.in_beta, *self.in_alpha])
        )


@dataclass(frozen=True)
class Arrow:
    """A matrix over these coordinates that links no two subgroups."""

    own: Array  # (K, q, q)
    cross: Array  # (K, q, p), and its transpose on the other side
    shared: Array  # (p, p)

    @classmethod
    def identity(cls, count: int, q: int, p: int) -> "Arrow":
        return cls(np.broadcast_to(np.eye(q), (count, q, q)), np.zeros((count, q, p)), np.eye(p))

    @classmethod
    def summed(cls, rows: Array, labels: Array, count: int, q: int) -> "Arrow":
        """The sum of AᵀA over domains whose A are the `rows` (n, q + p, m)."""
        top = la.matmul(la.transpose(rows[:, :q]), rows)
        top = la.domains_first(la.sum_by_label(top, labels, count))
        shared = la.summed_product(la.transpose(rows[:, q:]), la.transpose(rows[:, q:]))
        return cls(top[..., :q], top[..., q:], shared)

    def __add__(self, other: "Arrow") -> "Arrow":
        return Arrow(self.own + other.own, self.cross + other.cross, self.shared + other.shared)

    def widened(self, size: int) -> "Arrow":
        """With so many further shared coordinates, on which it is the identity."""
        cross = np.pad(self.cross, ((0, 0), (0, 0), (0, size)))
        return Arrow(self.own, cross, block_diag(self.shared, np.eye(size)))

    def between(self, contrasts: Contrasts) -> Array:
        """(J, J) the quadratic form in some contrasts."""
        own, shared = contrasts
        mixed = (own @ self.cross).sum(axis=0) @ shared.T
        inner = np.tensordot(own @ self.own, own, ([0, 2], [0, 2]))
        return inner + mixed + mixed.T + shared @ self.shared @ shared.T

    def diagonal(self, roots: Roots) -> Array:
        """(p + Kq,) the quadratic form in each coefficient."""
        alpha = (roots.own @ self.own * roots.own).sum(axis=2)
        toward_shared = 2 * roots.own @ self.cross + roots.in_alpha @ self.shared
        alpha += (toward_shared * roots.in_alpha).sum(axis=2)
        return np.r_[(roots.in_beta @ self.shared * roots.in_beta).sum(axis=1), alpha.ravel()]

    def by_subgroup(self, roots: Roots) -> Array:
        """(K, q + p, q + p) the quadratic form in each (α_k, β)."""
        count, q, _ = roots.own.shape
        shared = np.concatenate([roots.in_alpha, np.tile(roots.in_beta, (count, 1, 1))], axis=1)
        form = shared @ self.shared @ shared.swapaxes(1, 2)
        mixed = roots.own @ self.cross @ shared.swapaxes(1, 2)
        form[:, :q] += mixed
        form[:, :, :q] += mixed.swapaxes(1, 2)
        form[:, :q, :q] += roots.own @ self.own @ roots.own.swapaxes(1, 2)
        return form

    def of_differences(self, roots: Roots, i: Array, j: Array) -> Array:
        """(pairs, q, q) the quadratic form in each α_i − α_j."""
        own, cross = roots.own @ self.own @ roots.own.swapaxes(1, 2), roots.own @ self.cross
        shared = roots.in_alpha[i] - roots.in_alpha[j]
        half = (cross[i] - cross[j] + shared @ self.shared / 2) @ shared.swapaxes(1, 2)
        return own[i] + own[j] + half + half.swapaxes(1, 2)

    def dense(self, roots: Roots) -> Array:
        """(p + Kq, p + Kq) the quadratic form in all coefficients."""
        p, shared = len(roots.in_beta), np.vstack([roots.in_beta, *roots.in_alpha])
        cross = np.vstack([np.zeros_like(roots.in_beta), *(roots.own @ self.cross)])
        half = (cross + shared @ self.shared / 2) @ shared.T
        half[p:, p:] += block_diag(*(roots.own @ self.own @ roots.own.swapaxes(1, 2) / 2))
        return half + half.T
