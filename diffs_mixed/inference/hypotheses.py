"""Linear hypotheses about the coefficients: reading them, and testing them jointly."""

from typing import Any, NamedTuple

import numpy as np
from patsy import DesignInfo, PatsyError

from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputError
from diffs_mixed.inference.whitened import Contrasts

_REDUNDANT = 1e-10
_SINGULAR = 1e-9


class Hypothesis(NamedTuple):
    """`matrix @ params = values`"""

    matrix: Array  # (J, p + Kq)
    values: Array  # (J,)


def read_hypothesis(given: Any, names: list[str]) -> Hypothesis:
    """From anything that statsmodels' tests take: strings, a matrix, or a matrix and values."""
    if isinstance(given, str) and not given.strip():
        raise InputError(f"The hypothesis is empty. Write it as in '{names[-1]} = 0'.")
    try:
        constraint = DesignInfo(names).linear_constraint(given)
    except (PatsyError, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        reason = error.message if isinstance(error, PatsyError) else str(error)
        shown = f" {given!r}" if isinstance(given, str) else ""
        raise InputError(
            f"The hypothesis{shown} cannot be read: {reason}. Write it as in '{names[-1]} = 0', "
            f"or as a matrix with a column for each of the {len(names):,} coefficients: "
            f"{listed(names)}."
        ) from error
    matrix, values = constraint.coefs, constraint.constants.ravel()
    if not (np.isfinite(matrix).all() and np.isfinite(values).all() and matrix.any(axis=1).all()):
        raise InputError("Each row of a hypothesis must be finite and involve some coefficient.")
    return Hypothesis(matrix, values)


def orthonormalised(contrasts: Contrasts, gaps: Array) -> tuple[Contrasts, Array]:
    """The same hypothesis as independent contrasts of unit variance, and their distances from it.

    They lie along the principal axes of the contrasts as written, which is lmerTest's choice.
    """
    flat = contrasts.flat()
    lengths = np.linalg.norm(flat, axis=1)
    # Rank is judged at equal lengths, so that the units of the coefficients do not matter.
    left, sizes, _ = np.linalg.svd(flat / lengths[:, None], full_matrices=False)
    left, sizes = left[:, sizes > _REDUNDANT], sizes[sizes > _REDUNDANT]
    scaled = gaps / lengths
    if np.linalg.norm(scaled - left @ (left.T @ scaled)) > 1e-6 * (1 + np.linalg.norm(scaled)):
        raise InputError("The rows of the hypothesis contradict each other. Remove one of them.")
    rotation = np.linalg.svd(lengths[:, None] * left * sizes, full_matrices=False)[2]
    weights = rotation @ (left / sizes).T / lengths
    return contrasts.combined(weights), weights @ gaps


def wald_statistics(gaps: Array, covariances: Array, reference: Array) -> Array:
    """gᵀC⁻¹g for stacks (n, J) and (n, J, J); NaN where C is singular beside `reference`."""
    whitener = np.linalg.inv(np.linalg.cholesky(reference))
    values, vectors = np.linalg.eigh(whitener @ covariances @ whitener.swapaxes(1, 2))
    along = (vectors.swapaxes(1, 2) @ whitener @ gaps[..., None])[..., 0]
    return (along**2 / np.where(values > _SINGULAR * values[:, -1:], values, np.nan)).sum(axis=1)
