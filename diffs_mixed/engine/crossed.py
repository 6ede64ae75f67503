"""A linear mixed model with further effects beside the domains', by penalised least squares.

As in lme4, each random effect is a root of its covariance over σ² times a standard normal. Fixed
effects that are absorbed have next to no penalty. The domains' effects are eliminated first, one
small block each, and what is left for the others is sparse wherever their groups do not cross.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import splu

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array

_FREE = 1e-9  # the penalty of a fixed effect, beside its information
_DENSE_FROM = 0.1  # the share of a matrix's entries that are not zero

Solver = Callable[[Array], Array]


class Further(NamedTuple):
    """The effects of one factor, with c for each of its L labels."""

    columns: Any  # sparse (n, L c)
    width: int  # c
    is_fixed: bool


class Ratios(NamedTuple):
    """Roots of the random effects' covariances over σ²."""

    domains: Array  # (r, c, M or 1)
    further: list[Array]  # (c, c) for each factor; the identity for a fixed one


class _Eliminated(NamedTuple):
    """What the domains' effects leave of the cross-products."""

    whitener: Array
    log_det: float
    within: Array  # of the shared columns
    moments: Array  # of the further columns with those
    squares: Any  # sparse, of the further columns, ...
    crossing: Array  # ... less the products of these rows, which would fill it


@dataclass(frozen=True, eq=False)
class Crossed:
    """Of n rows that stand domain by domain, with independent errors of one variance."""

    counts: Array  # (M,)
    absorbed: Array  # (a, n) the columns whose coefficients are fixed in each domain
    random: Array  # (r, n)
    further: list[Further]
    shared: Array  # (w, n) the fixed columns, and then the response
    _last: dict[bytes, _Eliminated] = field(default_factory=dict, init=False)

    @cached_property
    def _own(self) -> Array:
        return np.asfortranarray(np.vstack([self.absorbed, self.random]))

    @cached_property
    def _own_columns(self) -> Any:
        """Sparse (n, M (a + r))."""
        return indicators(np.repeat(np.arange(len(self.counts)), self.counts), self._own)

    @cached_property
    def _own_products(self) -> tuple[Array, Array]:
        """By domain, with themselves and with the shared columns."""

        def by_domain(right: Array) -> Array:
            shape = len(self.counts), len(self._own), len(right)
            return la.domains_last((self._own_columns.T @ right.T).reshape(shape)).copy()

        return by_domain(self._own), by_domain(self.shared)

    @cached_property
    def _columns(self) -> Any:
        if not self.further:
            return sparse.csr_array((self.counts.sum(), 0))
        parts = [each.columns for each in self.further]
        return sparse.hstack(parts, format="csr") if parts[1:] else parts[0]

    @cached_property
    def total(self) -> Array:
        """(w, w) the shared columns' products with themselves."""
        return self.shared @ self.shared.T

    @cached_property
    def _products(self) -> tuple[Any, Any, Array]:
        """Of the further columns with the domains' own, with themselves and with the shared."""
        columns, transposed = self._columns, self._columns.T.tocsr()
        across = (transposed @ self._own_columns).T.tocsr()
        if across.nnz > _DENSE_FROM * np.prod(across.shape, dtype=float):
            across = across.toarray()
        return across, transposed @ columns, transposed @ self.shared.T

    def at(self, ratios: Ratios) -> "Penalised":
        key = ratios.domains.tobytes()
        if key not in self._last:  # it is the dear part, and the others' ratios often move alone
            self._last.clear()
            self._last[key] = self._eliminated(ratios.domains)
        whitener, log_det, within, moments, squares, crossing = self._last[key]
        if not self.further:
            return Penalised(self, whitener, moments, moments, within, log_det)

        roots = _block_diagonal(self.further, ratios.further)
        is_fixed = np.concatenate([np.full(f.columns.shape[1], f.is_fixed) for f in self.further])
        penalty = sparse.diags_array(np.where(is_fixed, _FREE * self._products[1].diagonal(), 1.0))
        solve, more = _factorised(roots.T @ squares @ roots + penalty, crossing @ roots)
        solved = solve(right := roots.T @ moments)
        left = within - right.T @ solved
        return Penalised(self, whitener, roots @ solved, solved, left, log_det + more)

    def _eliminated(self, root: Array) -> _Eliminated:
        """At the domains' `root`, as in `Ratios`."""
        a, (r, c, size) = len(self.absorbed), root.shape
        factor = np.zeros((a + r, a + c, size))
        factor[:a, :a], factor[a:, a:] = np.eye(a)[..., None], root
        products, beside = self._own_products
        common = factor[..., 0] if size == 1 else factor
        normal = la.times(la.transpose(la.times(products, common)), common)
        la.diagonal(normal)[:a] += _FREE * la.diagonal(normal)[:a].mean(axis=1, keepdims=True)
        la.diagonal(normal)[a:] += 1
        everywhere = np.broadcast_to(factor, (a + r, a + c, len(self.counts)))
        whitener, log_det = la.whitened(normal, la.transpose(everywhere))
        explained = la.matmul(whitener, beside)
        (across, squares, moments), total = self._products, self.total
        within = total - (explained @ explained.swapaxes(1, 2)).sum(axis=0)
        crossing = np.zeros((0, len(moments)))
        if self.further:
            crossing = _stacked(whitener) @ across
            moments = moments - crossing.T @ la.domains_first(explained).reshape(-1, len(total))
        if sparse.issparse(crossing):
            squares, crossing = squares - crossing.T @ crossing, np.zeros((0, len(moments)))
        return _Eliminated(whitener, float(log_det.sum()), within, moments, squares, crossing)

    def by_factor(self, effects: Array) -> list[Array]:
        sizes = [each.columns.shape[1] for each in self.further]
        return np.split(effects, np.cumsum(sizes, dtype=int))[:-1]

    @cached_property
    def log_det_of_absorbed(self) -> float:
        """It is taken off, so that the likelihood is of the contrasts that they do not reach."""
        if not (len(self.absorbed) or any(each.is_fixed for each in self.further)):
            return 0.0
        zeros = [np.eye(each.width) * each.is_fixed for each in self.further]
        return self.at(Ratios(np.zeros((len(self.random), 1, 1)), zeros)).log_det


@dataclass(frozen=True, eq=False)
class Penalised:
    """With V the rows' covariance over σ², and G the shared columns."""

    model: Crossed
    _whitener: Array
    effects: Array  # (all further columns, w) that each of G would be given, as a response
    standardized: Array  # the same before their roots multiply them
    products: Array  # (w, w) GᵀV⁻¹G
    log_det: float

    @cached_property
    def _lower(self) -> Array:
        return np.linalg.cholesky(self.products)

    @property
    def rss(self) -> float:
        return float(self._lower[-1, -1] ** 2)

    @property
    def contrast(self) -> Array:
        """(w,) from the shared columns to the residual."""
        return np.r_[-np.linalg.solve(self.products[:-1, :-1], self.products[:-1, -1]), 1.0]

    def deviance(self, nobs: int, scale: float | None, reml: bool) -> tuple[float, float]:
        """And σ², which is profiled out unless it is given. `nobs` lacks the absorbed effects."""
        df = nobs - reml * (len(self.products) - 1)
        scale = self.rss / df if scale is None else scale
        log_det = self.log_det - self.model.log_det_of_absorbed
        log_det += 2 * reml * np.log(np.diag(self._lower)[:-1]).sum()
        return float(log_det + df * np.log(2 * np.pi * scale) + self.rss / scale), scale

    @cached_property
    def own_effects(self) -> Array:
        """(a + r, w, M) as `effects`, of the domains."""
        model, whitener = self.model, self._whitener
        taken = (model._products[0] @ self.effects).reshape(
            len(model.counts), len(model._own), len(self.products)
        )
        left = model._own_products[1] - la.domains_last(taken)
        return la.matmul(la.transpose(whitener), la.matmul(whitener, left))

    def residuals(self, combination: Array, only_fixed: bool = False) -> Array:
        """(n,) of a `combination` (w,) of the shared columns: V⁻¹ times it; or with `only_fixed`,
        what the absorbed effects leave of it."""
        model, effects = self.model, self.effects @ combination
        own = np.repeat(combination @ self.own_effects, model.counts, axis=1)
        if only_fixed:
            own[len(model.absorbed) :] = 0
            sizes = [each.columns.shape[1] for each in model.further]
            effects *= np.repeat([each.is_fixed for each in model.further], sizes)
        return combination @ model.shared - la.dot(model._own, own) - model._columns @ effects


def indicators(codes: Array, columns: Array) -> Any:
    """Sparse (n, L c), with each row's `columns` (c, n) in the place of its label."""
    c, n = columns.shape
    places = codes.astype(np.int64) * c + np.arange(c)[:, None]
    parts = columns.T.ravel(), places.T.ravel(), np.arange(n + 1) * c
    return sparse.csr_array(parts, shape=(n, (int(codes.max()) + 1) * c))


def _stacked(blocks: Array) -> Any:
    """A sparse block diagonal, of (rows, columns, M)."""
    rows, columns, count = blocks.shape
    places = np.arange(count)[:, None] * columns + np.tile(np.arange(columns), rows)
    parts = la.domains_first(blocks).ravel(), places.ravel(), np.arange(count * rows + 1) * columns
    return sparse.csr_array(parts, shape=(count * rows, count * columns))


def _block_diagonal(further: list[Further], roots: list[Array]) -> Any:
    blocks = (
        _stacked(np.repeat(root[..., None], each.columns.shape[1] // each.width, axis=2))
        for each, root in zip(further, roots, strict=True)
    )
    return sparse.csr_array(sparse.block_diag([*blocks]))


def _factorised(normal: Any, crossing: Array) -> tuple[Solver, float]:
    """A solver for `normal` − `crossing`ᵀ `crossing`, and its log determinant."""
    if not len(crossing):
        return _of_matrix(normal)
    if len(crossing) >= normal.shape[0]:
        return _of_matrix(normal.toarray() - crossing.T @ crossing)
    # Few domains and many times: by Woodbury's identity, the dense matrix is of the domains.
    solve, log_det = _of_matrix(normal)
    solved = solve(crossing.T)
    inner, more = _of_matrix(np.eye(len(crossing)) - crossing @ solved)
    return lambda right: solve(right) + solved @ inner(solved.T @ right), log_det + more


def _of_matrix(matrix: Any) -> tuple[Solver, float]:
    if sparse.issparse(matrix) and matrix.nnz < _DENSE_FROM * matrix.shape[0] ** 2:
        # These options keep the pivots on the diagonal, as for a positive definite matrix.
        options = {"SymmetricMode": True}
        lu = splu(sparse.csc_matrix(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
        return lu.solve, float(np.log(np.abs(lu.U.diagonal())).sum())
    if not matrix.shape[0]:
        return np.asarray, 0.0
    factor = cho_factor(matrix.toarray() if sparse.issparse(matrix) else matrix)
    return lambda right: cho_solve(factor, right), 2 * float(np.log(np.diag(factor[0])).sum())
