"""Small matrices across many domains.

A stack has the shape (..., rows, columns, M): with domains on the last axis, each step of a
factorisation is one vectorised operation. Large matrices go to LAPACK one by one instead.
"""

import numpy as np

from diffs_mixed._parallel import spans
from diffs_mixed._typing import Array

_LAPACK_FROM = 12
_BLAS_PRODUCT_FROM = 500  # multiplications in one product
_DOT_PRODUCTS_UP_TO = 25  # entries of a result; BLAS is slow on such thin matrices
_BLOCK_ENTRIES = 300_000  # keeps a block's temporaries in cache
_MOST_ENTRIES = 4_000_000
_RANK_TOLERANCE = 1e-10


def domain_blocks(n_domains: int, entries_each: int) -> list[slice]:
    """Cache-sized runs of domains, or a few dozen large ones if memory allows."""
    each = max(entries_each, 1)
    return spans(n_domains, max(_BLOCK_ENTRIES // each, min(64, _MOST_ENTRIES // each), 1))


def domains_first(stack: Array) -> Array:
    return stack.swapaxes(-1, -2).swapaxes(-2, -3)


def domains_last(matrices: Array) -> Array:
    return matrices.swapaxes(-2, -3).swapaxes(-1, -2)


def arranged(stack: Array) -> Array:
    """The same stack, laid out in memory as the kernels for its size read it."""
    if stack.shape[-2] >= _LAPACK_FROM:
        return domains_last(np.ascontiguousarray(domains_first(stack)))
    return np.ascontiguousarray(stack)


def zeros(size: int, n_domains: int) -> Array:
    """A stack of square matrices, laid out as `arranged` would."""
    if size >= _LAPACK_FROM:
        return domains_last(np.zeros((n_domains, size, size)))
    return np.zeros((size, size, n_domains))


def take(stack: Array, domains: Array) -> Array:
    """A copy of some domains, in the same layout."""
    if stack.flags.c_contiguous:
        return stack.take(domains, axis=-1)
    return domains_last(domains_first(stack)[domains])


def transpose(stack: Array) -> Array:
    return stack.swapaxes(-2, -3)


def diagonal(stack: Array) -> Array:
    """(..., n, M), a writable view."""
    return np.einsum("...iim->...im", stack)


def matmul(left: Array, right: Array) -> Array:
    if left.shape[-3] * left.shape[-2] * right.shape[-2] < _BLAS_PRODUCT_FROM:
        return np.einsum("...ijm,...jkm->...ikm", left, right)
    return domains_last(_for_blas(left) @ _for_blas(right))


def _for_blas(stack: Array) -> Array:
    matrices = domains_first(stack)
    return matrices if matrices.itemsize in matrices.strides[-2:] else matrices.copy()


def matvec(stack: Array, vectors: Array) -> Array:
    return np.einsum("...ijm,...jm->...im", stack, vectors)


def dot(left: Array, right: Array) -> Array:
    return np.einsum("...im,...im->...m", left, right)


def times(stack: Array, matrix: Array) -> Array:
    """(n, c, M) from (n, k, M), times one common `matrix` (k, c) or each its own (k, c, M)."""
    if matrix.ndim > 2:
        return matmul(stack, matrix)
    if len(matrix) >= _LAPACK_FROM and domains_first(stack).flags.c_contiguous:
        return domains_last(np.tensordot(domains_first(stack), matrix, 1))
    return matrix.T @ stack


def apply(matrix: Array, vectors: Array) -> Array:
    """(n, M) from one common `matrix` (n, k) or each domain's own (n, k, M), and vectors (k, M)."""
    return matrix @ vectors if matrix.ndim == 2 else matvec(matrix, vectors)


def of_domains(matrix: Array, domains: slice | Array) -> Array:
    """Some domains' part of a stack (k, c, M); a common matrix (k, c) as it is."""
    return matrix if matrix.ndim == 2 else matrix[..., domains]


def congruence(matrix: Array, stack: Array) -> Array:
    """T A Tᵀ in each domain, for one common T."""
    return np.tensordot(matrix, times(stack, matrix.T), 1)


def gram(stack: Array) -> Array:
    """AᵀA in each domain."""
    return matmul(transpose(stack), stack)


def summed_product(left: Array, right: Array) -> Array:
    """The sum over domains of A Bᵀ."""
    flat_left, flat_right = (
        stack.reshape(*stack.shape[:-2], stack.shape[-2] * stack.shape[-1])
        for stack in (left, right)
    )
    if flat_left.shape[-2] * flat_right.shape[-2] <= _DOT_PRODUCTS_UP_TO:
        return (flat_left[..., None, None, :] @ flat_right[..., None, :, :, None])[..., 0, 0]
    return flat_left @ flat_right.swapaxes(-1, -2)


def summed_sandwich(stack: Array, middle: Array) -> Array:
    """The sum over domains of P C P, for symmetric P (B, n, n, M) and C (B, n, n)."""
    if stack.shape[-2] >= _LAPACK_FROM:
        tall = domains_first(stack).reshape(len(stack), -1, stack.shape[-2])
        left = (tall @ middle).reshape(len(stack), -1, *middle.shape[1:]).swapaxes(-1, -2)
        return left.reshape(tall.shape).swapaxes(-1, -2) @ tall
    return summed_product(middle[:, None] @ stack, stack)


def cholesky(stack: Array) -> Array:
    """Lower factors of positive definite matrices (n, n, M)."""
    size = len(stack)
    if size >= _LAPACK_FROM:
        return domains_last(np.linalg.cholesky(domains_first(stack)))
    lower = np.zeros(stack.shape)
    for j in range(size):
        column = stack[j:, j] - matvec(lower[j:, :j], lower[j, :j]) if j else stack[:, 0]
        np.divide(column, np.sqrt(column[0]), out=lower[j:, j])
    return lower


def semidefinite_rows(stack: Array, most_rank: Array | None = None) -> tuple[Array, Array]:
    """Turn cross-products Aᵀ[A B], (n, k, M), into n triangular rows with the same products.

    A column of A that depends on earlier ones gives a row of zeros. Also returns the ranks.
    """
    rows = np.zeros(stack.shape)
    rank = np.zeros(stack.shape[-1], dtype=np.int64)
    # The second term catches a column that is zero but for rounding.
    floor = _RANK_TOLERANCE * diagonal(stack[:, : len(stack)])
    floor += 1e-14 * floor.sum(axis=0)
    for j in range(len(stack)):
        row = stack[j, j:] - matvec(transpose(rows[:j, j:]), rows[:j, j]) if j else stack[0]
        usable = row[0] > floor[j]
        if most_rank is not None:
            usable &= rank < most_rank
        np.multiply(row, usable / np.sqrt(np.where(usable, row[0], 1.0)), out=rows[j, j:])
        rank += usable
    return rows, rank


def pivoted_rows(stack: Array, most_rank: int) -> Array:
    """(most_rank, n, M) rows whose cross-products are the semidefinite `stack` (n, n, M).

    Only the pivots' rows of `stack` are read, so a low rank costs little.
    """
    matrices, left = domains_first(stack), diagonal(stack).T.copy()
    domains, floor = np.arange(len(left)), 1e-14 * left.max(axis=1).clip(0)
    rows = np.zeros((len(left), most_rank, len(stack)))
    for j in range(most_rank):
        at = left.argmax(axis=1)
        pivots = np.where(left[domains, at] > floor, left[domains, at], np.inf)
        row = matrices[domains, at] - np.einsum("mj,mjn->mn", rows[domains, :j, at], rows[:, :j])
        rows[:, j] = row / np.sqrt(pivots)[:, None]
        left -= rows[:, j] ** 2
    return domains_last(rows)


def solve_lower(lower: Array, right: Array) -> Array:
    """L⁻¹B for L (n, n, M) and B (n, k, M)."""
    if len(lower) >= _LAPACK_FROM and right.shape[1] > 2:
        return matmul(domains_last(_invert_lower(_for_blas(lower))), right)
    solution = np.empty(right.shape)
    for j in range(len(lower)):
        row = right[j] - matvec(transpose(solution[:j]), lower[j, :j]) if j else right[0]
        np.divide(row, lower[j, j], out=solution[j])
    return solution


def solve_rows(rows: Array, right: Array) -> Array:
    """A solution of T x = B for rows T of `semidefinite_rows`; dependent unknowns are zero."""
    flipped = rows[::-1, ::-1].copy()
    pivots = diagonal(flipped)
    pivots += pivots == 0
    return solve_lower(flipped, right[::-1])[::-1]


def _invert_lower(lower: Array) -> Array:
    """By halves, so that the work is in matrix products. Matrices on the last two axes."""
    size = lower.shape[-1]
    if size == 1:
        return 1 / lower
    half = size // 2
    inverse = np.zeros(lower.shape)
    inverse[..., :half, :half] = first = _invert_lower(lower[..., :half, :half])
    inverse[..., half:, half:] = second = _invert_lower(lower[..., half:, half:])
    inverse[..., half:, :half] = -(second @ lower[..., half:, :half]) @ first
    return inverse


def invert(stack: Array) -> tuple[Array, Array]:
    """Inverses and log determinants of positive definite matrices. Overwrites `stack`."""
    size = stack.shape[-2]
    if size >= _LAPACK_FROM:
        lower = np.linalg.cholesky(domains_first(stack))
        root = _invert_lower(lower)
        log_det = 2 * np.log(np.einsum("...ii->...i", lower)).sum(axis=-1)
        return domains_last(root.swapaxes(-1, -2) @ root), log_det
    determinant = np.ones(stack.shape[:-3] + stack.shape[-1:])
    for j in range(size):  # the symmetric sweep operator
        row = stack[..., j, :, :].copy()
        determinant *= row[..., j, :]
        reciprocal = 1 / row[..., j, None, :]
        scaled = row * reciprocal
        stack -= row[..., :, None, :] * scaled[..., None, :, :]
        scaled[..., j, None, :] = -reciprocal
        stack[..., j, :, :] = stack[..., :, j, :] = scaled
    return np.negative(stack, out=stack), np.log(determinant)


def inverse_quadratic(stack: Array, vectors: Array) -> Array:
    """vᵀA⁻¹v for positive definite A (n, n, M) and v (n, M)."""
    solved = solve_lower(cholesky(stack), vectors[:, None])[:, 0]
    return dot(solved, solved)


def sum_by_label(stack: Array, labels: Array, count: int) -> Array:
    """(..., count): sums over the domains of each label."""
    flat = stack.reshape(-1, len(labels))
    if count <= 32:
        sums = flat @ (labels == np.arange(count)[:, None]).astype(float).T
    else:
        sums = np.array([np.bincount(labels, entry, count) for entry in flat])
    return sums.reshape(*stack.shape[:-1], count)


def root_of(matrix: Array) -> Array:
    """F with FFᵀ equal to a positive semidefinite matrix, whatever the scales of its columns."""
    scale = np.sqrt(np.diag(matrix).clip(0))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / np.outer(divisor, divisor))
    return scale[:, None] * vectors * np.sqrt(values.clip(0))
