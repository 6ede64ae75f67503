"""Small matrices across many domains.

A stack has the shape (..., rows, columns, M): with domains on the last axis, each step of a
factorisation is one vectorised operation. Large matrices go to LAPACK one by one instead.
"""

from functools import cache, lru_cache

import numpy as np

from diffs_mixed.base.parallel import spans, thread_map
from diffs_mixed.base.typing import Array

_LAPACK_FROM = 12
_WHOLE_UP_TO = 15  # rows; larger matrices are inverted by halves
_BLAS_PRODUCT_FROM = 500  # multiplications in one product
_THIN_UP_TO = 7  # rows
_LONG_FROM = 10_000  # columns
_BLOCK_ENTRIES = 300_000  # keeps a block's temporaries in cache
_MOST_ENTRIES = 2_000_000
_RANK_TOLERANCE = 1e-10


def domain_blocks(n_domains: int, entries_each: int) -> list[slice]:
    """Cache-sized runs of domains, or enough large ones to repay numpy's calls."""
    each = max(entries_each, 1)
    return spans(n_domains, max(_BLOCK_ENTRIES // each, min(200, _MOST_ENTRIES // each), 1))


def domains_first(stack: Array) -> Array:
    return stack.swapaxes(-1, -2).swapaxes(-2, -3)


def domains_last(matrices: Array) -> Array:
    return matrices.swapaxes(-2, -3).swapaxes(-1, -2)


def arranged(stack: Array) -> Array:
    """The same stack, laid out in memory as the kernels for its size read it."""
    if stack.shape[-2] >= _LAPACK_FROM:
        return domains_last(np.ascontiguousarray(domains_first(stack)))
    return np.ascontiguousarray(stack)


def zeros(rows: int, columns: int, n_domains: int) -> Array:
    """A stack that is laid out as `arranged` would."""
    if rows >= _LAPACK_FROM:
        return domains_last(np.zeros((n_domains, rows, columns)))
    return np.zeros((rows, columns, n_domains))


def take(stack: Array, domains: Array) -> Array:
    """A copy of some domains, in the same layout. Vectors (n, M) will do too."""
    if stack.flags.c_contiguous or stack.ndim < 3:
        return stack.take(domains, axis=-1, mode="wrap")  # twice as fast as checking each position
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
    if len(matrix) >= _LAPACK_FROM and stack.strides[-2] == stack.itemsize:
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

    def flat(stack: Array) -> Array:
        if left.strides[-1] > left.strides[-2]:  # so that it flattens without a copy
            stack = stack.swapaxes(-1, -2)
        return stack.reshape(*stack.shape[:-2], stack.shape[-2] * stack.shape[-1])

    rows = flat(left)
    return inner(rows, rows if right is left else flat(right))


def inner(left: Array, right: Array) -> Array:
    """(..., n, k) the dot products of rows (..., n, m) with rows (..., k, m)."""
    # For a matrix times its own transpose numpy calls syrk, and even gemm spends most of its time
    # on packing so few rows. Products with one row at a time need no packing.
    thin_square = right is left and 0 < left.shape[-2] <= _THIN_UP_TO
    if left.shape[-1] < _LONG_FROM or left.shape[:-2] != right.shape[:-2]:
        if thin_square:
            return (left[..., :, None, None, :] @ left[..., None, :, :, None])[..., 0, 0]
        return left @ right.swapaxes(-1, -2)
    # Unlike `@`, np.dot lets other threads run however small its result is.
    result = np.empty((*left.shape[:-1], right.shape[-2]))
    for at in np.ndindex(left.shape[:-2]):
        rows, out = np.ascontiguousarray(left[at]), result[at]  # or np.dot copies it each time
        if thin_square:
            for j, row in enumerate(rows):
                out[j, j:] = out[j:, j] = np.dot(rows[j:], row)
        else:
            out[...] = np.dot(rows, right[at].T)
    return result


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


def _inverse_root(matrices: Array, root: Array | None = None) -> Array:
    """L⁻¹ for LLᵀ = `matrices` (m, n, n). By halves, so that the work is in matrix products."""
    size, root = matrices.shape[-1], np.zeros(matrices.shape) if root is None else root
    if size <= _WHOLE_UP_TO:
        root[...] = domains_first(_small_inverse_root(domains_last(matrices)))
        return root
    top, bottom = slice(size // 2), slice(size // 2, None)
    first = _inverse_root(matrices[:, top, top], root[:, top, top])
    right = first @ matrices[:, top, bottom]
    left = np.negative(right.swapaxes(1, 2), order="C")
    rest = left @ right
    rest += matrices[:, bottom, bottom]
    np.matmul(_inverse_root(rest, root[:, bottom, bottom]), left @ first, out=root[:, bottom, top])
    return root


def _small_inverse_root(stack: Array) -> Array:
    """Cholesky's elimination turns [A I] into [Lᵀ L⁻¹]."""
    size = len(stack)
    rows = np.zeros((size, 2 * size, stack.shape[-1]))
    rows[:, :size], diagonal(rows[:, size:])[...] = stack, 1
    for j in range(size):
        band = rows[: j + 1, j : size + j + 1]
        if j:
            band[j] -= matvec(transpose(band[:j]), band[:j, 0])
        band[j] /= np.sqrt(band[j, 0])
    return rows[:, size:]


def whitened(covariance: Array, rows: Array) -> tuple[Array, Array]:
    """L⁻¹B and the log determinant, for a `covariance` LLᵀ (n, n, M) and B (n, k, M)."""
    if len(covariance) < _LAPACK_FROM:
        lower = cholesky(covariance)
        return solve_lower(lower, rows), 2 * np.log(diagonal(lower)).sum(axis=0)
    root = domains_last(_inverse_root(_for_blas(covariance)))
    return matmul(root, rows), -2 * np.log(diagonal(root)).sum(axis=0)


def _invert_in_place(matrices: Array) -> Array:
    """Of matrices (m, n, n). Returns their log determinants."""
    root, half = _inverse_root(matrices), matrices.shape[-1] // 2
    # In two parts, which skips a quarter of zeros and keeps numpy from syrk.
    np.matmul(root[:, :, :half].swapaxes(1, 2), root, out=matrices[:, :half])
    np.matmul(root[:, half:, half:].swapaxes(1, 2), root[:, half:], out=matrices[:, half:])
    return -2 * np.log(np.einsum("mii->mi", root)).sum(axis=1)


def invert(stack: Array) -> tuple[Array, Array]:
    """Inverses and log determinants of positive definite matrices. Overwrites `stack`."""
    size = stack.shape[-2]
    if size >= _LAPACK_FROM:
        whole = np.ascontiguousarray(domains_first(stack))
        matrices = whole.reshape(-1, size, size)
        blocks = domain_blocks(len(matrices), size**2 // 2)
        log_dets = list(thread_map(lambda block: _invert_in_place(matrices[block]), blocks))
        log_det = np.concatenate([np.zeros(0), *log_dets]).reshape(whole.shape[:-2])
        return domains_last(matrices.reshape(whole.shape)), log_det
    determinant, swept = np.ones(stack.shape[:-3] + stack.shape[-1:]), np.empty(stack.shape)
    # The symmetric sweep operator. Each sweep moves its pivot last, so the rest is one block.
    for _ in range(size):
        pivot, row, rest = stack[..., 0, :1, :], stack[..., 0, 1:, :], swept[..., :-1, :-1, :]
        determinant *= pivot[..., 0, :]
        swept[..., :-1, -1, :] = scaled = np.divide(row, pivot, out=swept[..., -1, :-1, :])
        np.divide(-1, pivot, out=swept[..., -1, -1:, :])
        np.multiply(row[..., :, None, :], scaled[..., None, :, :], out=rest)
        np.subtract(stack[..., 1:, 1:, :], rest, out=rest)
        stack, swept = swept, stack
    return np.negative(stack, out=stack), np.log(determinant)


def inverse_quadratic(stack: Array, vectors: Array) -> Array:
    """vᵀA⁻¹v for positive definite A (n, n, M) and v (n, M)."""
    solved = solve_lower(cholesky(stack), vectors[:, None])[:, 0]
    return dot(solved, solved)


def sum_by_label(stack: Array, labels: Array, count: int) -> Array:
    """(..., count): sums over the domains of each label."""
    flat = stack.reshape(-1, len(labels))
    if count <= 32:
        sums = inner(flat, (labels == np.arange(count)[:, None]).astype(float))
    else:
        sums = np.array([np.bincount(labels, entry, count) for entry in flat])
    return sums.reshape(*stack.shape[:-1], count)


@cache
def identity(size: int) -> Array:
    """Shared, since making a small one takes longer than using it."""
    return np.broadcast_to(np.eye(size), (size, size))


@lru_cache(maxsize=4)
def pairs(count: int) -> tuple[Array, Array]:
    """i < j for every two of a few hundred things."""
    first, second = np.triu_indices(count, 1)
    return np.broadcast_to(first, len(first)), np.broadcast_to(second, len(second))


def with_ridge(matrices: Array, share: float) -> Array:
    """Matrices (..., n, n) with that share of their trace added to the diagonal."""
    traces = matrices.trace(axis1=-2, axis2=-1)
    return matrices + (share * traces)[..., None, None] * identity(matrices.shape[-1])


def root_of(matrix: Array) -> Array:
    """F with FFᵀ equal to a positive semidefinite matrix, whatever the scales of its columns."""
    scale = np.sqrt(np.diag(matrix).clip(0))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / np.outer(divisor, divisor))
    return scale[:, None] * vectors * np.sqrt(values.clip(0))
