"""The domains' own estimates and their differences, in the user's units."""

import numpy as np
import pandas as pd

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit


def own_tables(fit: Fit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Coefficients and standard errors by domain; NaN where a domain cannot estimate one."""
    basis, own = fit.problem.basis, fit.own
    q, mapping, names = own.q, basis.fixed_map, list(basis.layout.heterogeneous)
    if fit.separate is not None:
        params = mapping @ fit.separate.coefficients + basis.pooled[:, None]
        variances = la.diagonal(la.congruence(mapping, fit.separate.covariance))
        order = np.roll(np.arange(len(mapping)), -q)
        params, variances, names = params[order], variances[order], [*basis.layout.common, *names]
    else:
        mapping = mapping[:q, :q]
        params = basis.coefficients(own.theta.T, fit.estimate.solution.beta)[0].T
        variances = la.diagonal(la.congruence(mapping, own.covariance)).copy()
        partial = np.flatnonzero(own.rank < q)
        # cᵀθ is estimable when P P⁻ c = c.
        projector = la.matmul(la.take(fit.precision, partial), la.take(own.covariance, partial))
        missed = np.linalg.norm(la.times(projector, mapping.T) - mapping.T[..., None], axis=0)
        unseen = missed > 1e-6 * np.linalg.norm(mapping, axis=1)[:, None]
        for values in params, variances:
            values[:, partial] = np.where(unseen, np.nan, values[:, partial])
    if fit.generalized is not None:  # their likelihood rises for ever
        params, variances = (
            np.where(fit.generalized.is_stuck, np.nan, v) for v in (params, variances)
        )
    labels = fit.problem.domains, names
    return pd.DataFrame(params.T, *labels), pd.DataFrame(np.sqrt(variances).T, *labels)


def standardized_difference(fit: Fit, i: int, j: int) -> Array:
    """δ_ij by the symmetric root, in the directions that both domains can estimate."""
    own = fit.own
    left, right = fit.precision[..., i], fit.precision[..., j]
    joint = left @ np.linalg.pinv(left + right, rcond=1e-10, hermitian=True) @ right
    values, vectors = np.linalg.eigh(joint)
    root = vectors * np.sqrt(np.where(values > 1e-10 * np.trace(left + right), values, 0))
    # The symmetric root in the user's units is a rotation away from any other root. Taking it by
    # the polar decomposition keeps the length exact however those units differ.
    mapping = fit.problem.basis.fixed_map[: own.q, : own.q]
    outer, _, inner = np.linalg.svd(np.linalg.solve(mapping.T, root))
    return outer @ inner @ root.T @ (own.theta[:, i] - own.theta[:, j])
