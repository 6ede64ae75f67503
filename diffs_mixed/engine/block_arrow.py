"""Normal equations in which each subgroup's α meets only itself and the shared β."""

from typing import NamedTuple

import numpy as np

from diffs_mixed.base.typing import Array


class Elimination(NamedTuple):
    """The solution, and what is left once the α are eliminated."""

    alpha: Array  # (..., K, q)
    beta: Array  # (..., p)
    coupling: Array  # (..., K, q, p): α_k is its fit without β, less coupling_k β
    schur: Array  # (..., p + 1, p + 1) the products of [X y] that the α do not explain


def eliminate(blocks: Array, border: Array, corner: Array) -> Elimination:
    """Solve one system, or many along the leading axes.

    Parameters
    ----------
    blocks : (..., K, q, q)
        ZᵀWZ of each subgroup, positive definite.
    border : (..., K, q, p + 1)
        ZᵀW[X y] of each subgroup.
    corner : (..., p + 1, p + 1)
        [X y]ᵀW[X y] of all. Its last row does not affect α or β.
    """
    fits = np.linalg.solve(blocks, border)
    tall = (*border.shape[:-3], -1, border.shape[-1])
    schur = corner - border.reshape(tall).swapaxes(-1, -2) @ fits.reshape(tall)
    alpha, coupling = fits[..., -1], fits[..., :-1]
    beta: Array = schur[..., :-1, -1]
    if beta.size:
        beta = np.linalg.solve(schur[..., :-1, :-1], beta[..., None])[..., 0]
        alpha = alpha - np.einsum("...kqp,...p->...kq", coupling, beta)
    return Elimination(alpha, beta, coupling, schur)
