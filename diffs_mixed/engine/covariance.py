"""Structures for the random effects' covariance Ψ, and a scoring step that respects them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array

_DOMAINS_PER_COLUMN = 5  # needed for an unstructured Ψ
_MOST_FACTORS = 3
NEGLIGIBLE_SD = 1e-3  # of a random effect, beside the noise in a typical domain's own estimate


class Structure(NamedTuple):
    """Ψ = D + ΛΛᵀ, with D diagonal and `factors` columns in Λ."""

    kind: str  # "isotropic", "diagonal", "unstructured" or "known"
    factors: int = 0

    def n_params(self, r: int) -> int:
        loadings = r * self.factors - self.factors * (self.factors - 1) // 2
        own = {"isotropic": 1, "diagonal": r, "unstructured": r * (r + 1) // 2, "known": 0}
        own["oriented"] = r * r
        return own[self.kind] + loadings

    @property
    def final(self) -> "Structure":
        """For the estimates. Beside a factor, equal variances serve the search alone."""
        return Structure("diagonal", self.factors) if self.factors else self

    def directions(self, axes: Array) -> Array:
        """(n, r, c) matrices whose combinations are the factors F of all such Ψ = FFᵀ.

        `axes` (r, r) has a column for each axis of Ψ. It must be diagonal, unless Ψ is
        unstructured; F is then lower triangular along the axes.
        """
        r = len(axes)
        if self.kind in ("isotropic", "known"):
            return axes[None]
        if self.kind == "unstructured":
            rows, columns = np.tril_indices(r)
        else:
            rows, columns = np.nonzero(np.c_[np.eye(r), np.ones((r, self.factors))])
        directions = np.zeros((len(rows), r, r + self.factors))
        directions[np.arange(len(rows)), :, columns] = axes.T[rows]
        return directions

    def parameterise(self, root: Array, template: Array) -> tuple[Array, Array]:
        """`directions`, and their weights (n,) for a Ψ near that of `root` (r, r), of full rank."""
        r = len(root)
        if self.kind == "unstructured":
            return self.directions(root), np.eye(r)[np.tril_indices(r)]
        psi = root @ root.T
        deviations = np.sqrt(initial_diagonal(psi, self, template))
        directions = self.directions(np.diag(deviations))
        if self == ISOTROPIC:
            return directions, np.ones(1)
        sizes, loadings = np.linalg.eigh(psi / np.outer(deviations, deviations))
        loadings = (loadings * np.sqrt(np.maximum(sizes - 1, 0.1)))[:, ::-1]
        relative = np.c_[np.eye(r), loadings[:, : self.factors]]
        return directions, np.tensordot(self.directions(np.eye(r)), relative, 2)

    def tangent(self, factor: Array, design: Array) -> tuple[Array, Array]:
        """A factor (r, c) of the same Ψ, and `directions` from it, of unit length in `design`.

        An unstructured Ψ is taken along its principal axes, the longest first, so that a variance
        of zero holds no other in place.
        """
        axes = np.eye(len(factor))
        if self.kind == "unstructured":
            metric = np.linalg.qr(design, mode="r")
            axes, sizes, _ = np.linalg.svd(metric @ factor)
            axes = np.linalg.solve(metric, axes)
            factor = axes * np.where(sizes > 1e-12 * sizes[0], sizes, 0)
        elif self.kind in ("isotropic", "known"):
            axes = factor / (np.linalg.norm(design @ factor) or 1.0)
        return factor, self.directions(axes)

    def on_boundary(self, factor: Array, design: Array, smallest: float) -> tuple[Array, bool]:
        """`factor` without the deviations below `smallest`, and whether Ψ is then singular."""
        _, sizes, axes = np.linalg.svd(design @ factor, full_matrices=False)
        if self.kind == "isotropic":
            sizes = sizes[:1]
        elif self.kind != "unstructured":
            sizes = np.linalg.norm(design @ factor, axis=0)
        kept = sizes > smallest
        if kept.all():
            return factor, False
        turned = factor @ axes.T if self.kind == "unstructured" else factor
        return turned * kept, bool(kept.sum() < min(len(factor), len(kept)))

    def __str__(self) -> str:
        return f"{self.kind}, {self.factors}-factor" if self.factors else self.kind


ISOTROPIC, DIAGONAL = Structure("isotropic"), Structure("diagonal")
UNSTRUCTURED, KNOWN = Structure("unstructured"), Structure("known")
ORIENTED = Structure("oriented")  # any root, for effects that are not Gaussian; it is never saved


def psi_changes(factor: Array, directions: Array) -> Array:
    """(n, r, r) the derivatives of Ψ = FFᵀ along directions (n, r, c) of its factor (r, c)."""
    half = directions @ factor.T
    return half + half.swapaxes(1, 2)


def curvature(gradient: Array, directions: Array) -> Array:
    """(n, n) what a gradient (r, r) in Ψ adds to the Hessian along directions of its factor."""
    flat = directions.reshape(len(directions), -1)
    return 2 * (gradient @ directions).reshape(flat.shape) @ flat.T


def balanced_hessian(
    factor: Array, directions: Array, precision: Array, gradient: Array
) -> tuple[Array, Array]:
    """tr(PΔ_iPΔ_j) for the `psi_changes` Δ and one precision P (r, r), and the `curvature`.

    It works on the directions' nonzero columns, as a rule one each, and never forms the Δ.
    """
    owners, columns = np.nonzero(directions.any(axis=1))
    axes, ends = directions[owners, :, columns], factor.T[columns]
    mixed = axes @ precision @ ends.T
    information = 2 * axes @ precision @ axes.T
    information *= ends @ precision @ ends.T
    mixed *= 2 * ends @ precision @ axes.T
    information += mixed
    bend = 2 * axes @ gradient @ axes.T
    bend *= columns[:, None] == columns
    if np.array_equal(owners, np.arange(len(directions))):
        return information, bend
    owned = (owners == np.arange(len(directions))[:, None]).astype(float)
    return owned @ information @ owned.T, owned @ bend @ owned.T


class Sharing(NamedTuple):
    """Which variances the subgroups share."""

    re_var: str = "common"  # or "proportional", or "subgroup"
    resid_var: str = "common"  # or "subgroup"

    def n_further(self, in_psi: int) -> int:
        """The variance parameters that one more subgroup adds, if one Ψ has `in_psi`."""
        in_psi = {"common": 0, "proportional": min(in_psi, 1), "subgroup": in_psi}[self.re_var]
        return in_psi + (self.resid_var == "subgroup")


SHARED = Sharing()


@dataclass(frozen=True)
class VarianceModel:
    """What is assumed of Ψ and σ². Ψ belongs to scaled random columns, in working units."""

    design: Array  # (u, r) from those random effects to working local coefficients
    to_user: Array  # (r, r) from them to the user's
    template: Array  # (r,) the diagonal of an isotropic Ψ
    structure: Structure | None  # None leaves the choice to the data
    psi: Array | None = None  # if known
    scale: float | None = None  # if known

    @property
    def r(self) -> int:
        return self.design.shape[1]

    @cached_property
    def to_effects(self) -> Array:
        """(r, u) from working local coefficients to the random effects that best explain them."""
        return np.linalg.pinv(self.design)

    def structures(self, n_domains: int) -> list[Structure]:
        """Those worth trying, from the simplest."""
        if self.structure is not None:
            return [self.structure]
        if self.r == 1:
            return [UNSTRUCTURED]
        full = UNSTRUCTURED.n_params(self.r)
        factored = (Structure("diagonal", count) for count in range(_MOST_FACTORS + 1))
        simple = [
            ISOTROPIC,
            *(s for s in factored if s.factors < self.r and s.n_params(self.r) < full),
        ]
        if self.r > 3:
            # Or else two isotropic subgroups are the cheapest way to buy one correlation.
            simple.insert(2, Structure("isotropic", 1))
        return [*simple, UNSTRUCTURED] if self.supports_unstructured(n_domains - 1) else simple

    def supports_unstructured(self, spare_domains: int) -> bool:
        return self.r == 1 or spare_domains >= _DOMAINS_PER_COLUMN * self.r

    def settled_structure(self, spare_domains: int) -> Structure | None:
        """That of the estimates, or None if the data must choose among the simpler ones."""
        enough = self.supports_unstructured(spare_domains)
        return self.structure or (UNSTRUCTURED if enough else None)


def _t(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def _recompose(values: Array, vectors: Array) -> Array:
    return (vectors * values[..., None, :]) @ _t(vectors)


def information_root(precision: Array, squared: Array) -> tuple[Array, Array]:
    """W and W⁻¹ for which WWᵀ ⊗ WWᵀ stands in for the mean of P ⊗ P over domains.

    The arguments are the means of P and of P P̄⁻¹ P. Their geometric mean is exact for balanced
    domains and for one column, and errs toward short steps otherwise.
    """
    lower = np.linalg.cholesky(la.with_ridge(precision, 1e-13))
    inverse = np.linalg.inv(lower)
    values, vectors = np.linalg.eigh(inverse @ squared @ _t(inverse))
    stretch = np.maximum(values, 1.0)[..., None, :] ** 0.25
    return lower @ (vectors * stretch), _t(vectors / stretch) @ inverse


def scoring_step(
    psi: Array,
    diagonal: Array,
    gradient: Array,
    roots: tuple[Array, Array],
    structures: list[Structure],
    template: Array,
) -> tuple[Array, Array]:
    """New Ψ (B, r, r) and D (B, r) for B candidates; `gradient` is 2 ∂ℓ/∂Ψ per domain.

    In the coordinates of `roots` the problem is that of balanced domains with covariance I and
    scatter I + gradient, which has a closed form or nearly.
    """
    root, inverse = roots
    current = _t(root) @ psi @ root
    target = current + inverse @ gradient @ _t(inverse)
    free = np.array([s == UNSTRUCTURED for s in structures])
    if free.any():  # for all candidates, which takes fewer calls than to pick these out
        values, vectors = np.linalg.eigh(target)
        psi = _recompose(np.maximum(values, 0), _t(inverse) @ vectors)
    diagonal = np.where(free[:, None], psi.diagonal(0, 1, 2) / 2, diagonal)
    if not free.all():
        psi, rest = psi.copy(), ~free
        common, diagonal[rest] = _structured_step(
            current[rest],
            target[rest],
            diagonal[rest],
            root[rest],
            [s for s in structures if s != UNSTRUCTURED],
            template,
        )
        psi[rest] = _t(inverse[rest]) @ common @ inverse[rest]
        psi[rest] += diagonal[rest, :, None] * np.eye(len(template))
    return psi, diagonal


def _structured_step(
    current: Array,
    target: Array,
    diagonal: Array,
    root: Array,
    structures: list[Structure],
    template: Array,
) -> tuple[Array, Array]:
    """The best factors given D, then a step in D."""
    r = len(template)
    specific = _t(root) @ (diagonal[:, :, None] * root)
    values, vectors = np.linalg.eigh(np.eye(r) - current + specific)
    sizes = np.sqrt(np.maximum(values, 1e-7))[:, None, :]
    whitener, common = vectors / sizes, np.zeros_like(target)
    factors = np.array([s.factors for s in structures])
    if factors.any():
        excess, axes = np.linalg.eigh(_t(whitener) @ (target - specific) @ whitener)
        excess = np.maximum(excess, 0) * (np.arange(r)[::-1] < factors[:, None])
        common = _recompose(excess, (vectors * sizes) @ axes)
        whitener = whitener @ axes / np.sqrt(1 + excess)[:, None, :]
    half = root @ whitener
    to_diagonal = half @ _t(whitener)
    slope = ((to_diagonal @ (target - specific - common)) * to_diagonal).sum(axis=-1)
    information = (half @ _t(half)) ** 2
    # Row sums bound the information, so each variance can be stepped and clipped alone.
    own = np.sqrt(np.einsum("bii->bi", information))
    stepped = diagonal + slope / (own * (information / own[:, None, :]).sum(axis=-1))
    level = diagonal @ template / (template @ template)
    level += slope @ template / (information @ template @ template)
    tied = np.array([s.kind == "isotropic" for s in structures])[:, None]
    return common, np.maximum(np.where(tied, level[:, None] * template, stepped), 0.05 * diagonal)


def initial_diagonal(psi: Array, structure: Structure, template: Array) -> Array:
    """A D (..., r) from which `scoring_step` can move any Ψ (..., r, r) into the structure."""
    variances = psi.diagonal(0, -2, -1)
    if structure.kind == "isotropic":
        variances = template * (variances.sum(axis=-1, keepdims=True) / template.sum())
    return variances / 2 if structure.factors else variances
