"""The free parameters of variances by subgroup, as steps away from given values.

Ψ moves through its factor and a multiple c_k through its root, so both can reach zero; σ² moves
through its logarithm. One unit of a step in Ψ is about the noise in a domain's own estimate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.subgroup_deviance import Derivatives, Entries
from diffs_mixed.engine.variances import Variances

_SHARED_OWNER = -1


def pooling(own: Array, sizes: Array) -> Array:
    """(K, K) weights that leave the subgroups of `own` alone and give the rest their mean."""
    if not own.any():
        return np.eye(len(own))
    return np.where(own[:, None], np.eye(len(own)), own * sizes / (own @ sizes))


def with_values(variances: Variances, roots: Array, scales: Array, sizes: Array) -> Variances:
    """With these roots (K, r, c) of Ψ and σ² (K,), pooled for subgroups without their own."""
    scale = float(scales[0])
    if variances.own_scale.any():
        scales = pooling(variances.own_scale, sizes) @ scales
        scale = float(np.average(scales, weights=sizes))
    own = variances.own_psi
    if own.any() and not own.all():
        weighted = roots[own] * np.sqrt(sizes[own] / sizes[own].sum())[:, None, None]
        roots = np.where(own[:, None, None], roots, 0.0)
        pooled = np.linalg.qr(np.hstack(list(weighted)).T)[1].T
        roots[~own, :, : len(pooled)] = pooled
    factors = roots / np.sqrt(scales)[:, None, None]
    return replace(variances, factors=factors, scales=scales, scale=scale)


class _Family(NamedTuple):
    """g subgroups whose roots of Ψ are multiples of one."""

    members: Array  # (g,)
    root: Array  # (r, c)
    directions: Array  # (n, r, c) in which the root can move
    at: Array  # (n,) the positions of their parameters
    multiples: Array  # (g,)
    free: Array  # (f,) the members, by position, whose multiples can move
    units: Array  # (f,) of their steps
    free_at: Array  # (f,) the positions of their parameters


@dataclass
class Parameters:
    """N parameters, which are zero at `variances`."""

    parts: list[Reduced]
    variances: Variances
    structure: Structure  # `KNOWN` holds Ψ
    free_scale: bool

    def __post_init__(self) -> None:
        variances, count = self.variances, len(self.parts)
        self.entries = Entries(variances.design)
        self._sizes = np.array([part.total() for part in self.parts])
        self._rows = np.array([part.nobs for part in self.parts]) / self._sizes
        self._roots, self._noise = variances.roots, np.sqrt(variances.scales / self._rows)
        self._owners: list[int] = []  # of each parameter

        own = np.flatnonzero(variances.own_psi) if variances.own_psi.any() else np.arange(count)
        families = own[:, None] if variances.sharing.re_var == "subgroup" else own[None]
        held = self.structure == covariance.KNOWN
        self._families = [] if held else [self._family(members) for members in families]

        self._scaled, self._scale_at = np.flatnonzero(variances.own_scale), self._claim([])
        if len(self._scaled):
            self._scale_at = self._claim(self._scaled)
        elif self.free_scale:
            self._scaled = np.arange(count)
            self._scale_at = self._claim([_SHARED_OWNER]).repeat(count)

    def __len__(self) -> int:
        return len(self._owners)

    def _claim(self, owners: Array | list[int]) -> Array:
        """Positions for new parameters."""
        self._owners.extend(owners)
        return np.arange(len(self) - len(owners), len(self))

    def _family(self, members: Array) -> _Family:
        design = self.variances.design
        lengths = np.linalg.norm(design @ self._roots[members], axis=(1, 2))
        widest = lengths.argmax()
        root, directions = self.structure.tangent(self._roots[members[widest]], design)
        multiples, free = np.ones(len(members)), np.arange(0)
        if self.variances.sharing.re_var == "proportional" and lengths[widest] > 0:
            multiples, free = lengths / lengths[widest], np.delete(np.arange(len(members)), widest)
        owner = members[0] if len(members) == 1 else _SHARED_OWNER
        return _Family(
            members=members,
            root=root,
            directions=directions * self._noise[members[widest]],
            at=self._claim([owner] * len(directions)),
            multiples=multiples,
            free=free,
            units=self._noise[members[free]] / lengths[widest],
            free_at=self._claim(members[free]),
        )

    def blocks(self) -> list[Array]:
        """The positions of each subgroup's own parameters, and of those that they share."""
        owners = np.array(self._owners)
        return [np.flatnonzero(owners == owner) for owner in np.unique(owners)]

    def moved(self, step: Array) -> Variances:
        """The variances after a step (N,)."""
        roots, scales = self._roots.copy(), self.variances.scales.copy()
        for family in self._families:
            multiples = family.multiples.copy()
            multiples[family.free] += family.units * step[family.free_at]
            root = family.root + np.tensordot(step[family.at], family.directions, 1)
            roots[family.members] = multiples[:, None, None] * root
        scales[self._scaled] *= np.exp(step[self._scale_at])
        return with_values(self.variances, roots, scales, self._sizes)

    def on_boundary(self) -> tuple[Variances, bool]:
        """With negligible variances set to zero, and whether some Ψ_k is then singular."""
        roots, design, singular = self._roots.copy(), self.variances.design, False
        for family in self._families:
            sizes = family.multiples / self._noise[family.members]
            seen = sizes * np.linalg.norm(design @ family.root) > covariance.NEGLIGIBLE_SD
            root, lacks_rank = self.structure.on_boundary(
                family.root, design, covariance.NEGLIGIBLE_SD / sizes.max()
            )
            multiples = family.multiples.copy()
            multiples[family.free] *= seen[family.free]
            roots[family.members] = multiples[:, None, None] * root
            singular |= lacks_rank or not multiples.all()
        return with_values(self.variances, roots, self.variances.scales, self._sizes), singular

    @cached_property
    def _pooling(self) -> sparse.csr_array:
        """(Kn, Kn) from the entries of subgroups that have their own to those of all."""
        variances, is_scale = self.variances, np.r_[np.zeros(len(self.entries.basis)), 1.0]
        if all(own.all() or not own.any() for own in (variances.own_psi, variances.own_scale)):
            return sparse.csr_array(sparse.identity(len(self.parts) * len(is_scale)))
        of_psi = sparse.kron(pooling(variances.own_psi, self._sizes), sparse.diags(1 - is_scale))
        of_scale = sparse.kron(pooling(variances.own_scale, self._sizes), sparse.diags(is_scale))
        return sparse.csr_array(of_psi + of_scale)

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        """(Kn, N) of the n entries of each subgroup."""
        t = len(self.entries.basis)
        of_psi = np.arange(len(self.parts))[:, None] * (t + 1) + np.arange(t)
        pieces = [(self.variances.scales[self._scaled], self._scaled * (t + 1) + t, self._scale_at)]
        for family in self._families:
            rows, root, multiples = of_psi[family.members], family.root, family.multiples
            changes = self.entries.of(covariance.psi_changes(root, family.directions))
            pieces.append((multiples[:, None, None] ** 2 * changes.T, rows[..., None], family.at))
            lengths = 2 * multiples[family.free] * family.units
            changes = np.outer(lengths, self.entries.of(root @ root.T))
            pieces.append((changes, rows[family.free], family.free_at[:, None]))
        flat = ([part.ravel() for part in np.broadcast_arrays(*piece)] for piece in pieces)
        values, rows, columns = map(np.concatenate, zip(*flat, strict=True))
        shape = len(self.parts) * (t + 1), len(self)
        return self._pooling @ sparse.csr_array((values, (rows, columns)), shape)

    def gradient(self, derivatives: Derivatives) -> Array:
        """(N,) of the deviance."""
        return self.jacobian.T @ derivatives.gradient.ravel()

    def from_blocks(self, blocks: Array) -> Array:
        """(N, N) from a matrix (K, n, n) over each subgroup's entries."""
        count = len(blocks)
        diagonal = sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)))
        return (self.jacobian.T @ (diagonal.tocsr() @ self.jacobian)).toarray()

    def _through_beta(self, values: Array) -> Array:
        """(N, N) the Gram matrix of `values` (K, n, ...), once the parameters combine them."""
        combined = self.jacobian.T @ values.reshape(self.jacobian.shape[0], values[0, 0].size)
        return combined @ combined.T

    def _beta_slopes(self, derivatives: Derivatives) -> Array:
        q = self.parts[0].q
        return self._through_beta(derivatives.slopes[:, :, q:, q:])

    def expected_hessian(self, derivatives: Derivatives) -> Array:
        """(N, N) of the restricted deviance."""
        return self.from_blocks(derivatives.expected) + self._beta_slopes(derivatives)

    def observed_hessian(self, derivatives: Derivatives, reml: bool) -> Array:
        """(N, N) of the deviance."""
        hessian = self.from_blocks(derivatives.observed)
        hessian -= 2 * self._through_beta(derivatives.beta_scores)
        if reml:
            hessian -= self._beta_slopes(derivatives)

        # The entries are not linear in the parameters.
        gradient = self._pooling.T @ derivatives.gradient.ravel()
        gradient = gradient.reshape(derivatives.gradient.shape)
        of_scales = (gradient[:, -1] * self.variances.scales)[self._scaled]
        np.add.at(hessian, (self._scale_at, self._scale_at), of_scales)
        for family in self._families:
            root, directions, own = family.root, family.directions, gradient[family.members, :-1]
            total = self.entries.gradient_matrix(family.multiples**2 @ own)
            hessian[np.ix_(family.at, family.at)] += covariance.curvature(total, directions)
            if len(family.free):
                own, at = own[family.free], family.free_at
                hessian[at, at] += 2 * family.units**2 * (own @ self.entries.of(root @ root.T))
                mixed = own @ self.entries.of(covariance.psi_changes(root, directions)).T
                mixed *= 2 * (family.multiples[family.free] * family.units)[:, None]
                hessian[np.ix_(at, family.at)] += mixed
                hessian[np.ix_(family.at, at)] += mixed.T
        return hessian
