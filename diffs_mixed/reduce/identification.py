"""What the data cannot determine, found before an estimator trips over it."""

import re

import numpy as np
from scipy.linalg.lapack import dpotrf

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import Layout
from diffs_mixed.engine.covariance import VarianceModel
from diffs_mixed.engine.gls import DEPENDENT
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.exceptions import IdentificationError, InputError, OptionError
from diffs_mixed.reduce.basis import Basis

_EXACT = 1e-13  # residual variance, against 1 for the response
_FEW_DIGITS = 1e-10  # of residual variance, at which cross-products leave it five or so
_MOST_RATIO = 1e14  # of two variances whose sum keeps a digit or two of the smaller
_SCALES = 1e-20, 1e20  # of a given σ², against 1 for the response


def require_digits_beside(wild_response: str | None, data: Reduced) -> None:
    """Beside a domain full of codes, the rest would pass for an exact fit."""
    within = data.within_fit
    if wild_response and within.df > 0 and within.rss < _FEW_DIGITS * data.nobs:
        raise InputError(f"{wild_response} As it is, rounding hides the other rows' variation.")


def require_given_variances(data: Reduced, variances: VarianceModel) -> None:
    """Refuse a Ψ or σ² beside which rounding would hide the rest of a domain's covariance."""
    if variances.scale is not None and not _SCALES[0] < variances.scale < _SCALES[1]:
        raise OptionError("scale is out of all proportion to the response. Check its units.")
    noise, design = variances.scale or data.within_fit.starting_scale, variances.design
    # An exact fit has a message of its own.
    if variances.psi is None or not variances.r or (variances.scale is None and noise <= _EXACT):
        return
    rows = data.rows[:, : data.u]
    with np.errstate(all="ignore"):
        spread = np.trace(design @ variances.psi @ design.T) * np.einsum("ijm,ijm->m", rows, rows)
    if not np.median(spread) < _MOST_RATIO * noise:
        raise OptionError(
            f"Under this cov_re the random effects vary over {_MOST_RATIO:g} times as much as the "
            "errors, which rounding would hide. Check the units of cov_re and any scale."
        )


def require_residual_variance(data: Reduced, variances: VarianceModel, layout: Layout) -> None:
    within = data.within_fit
    if variances.scale is not None:
        return
    if within.df > 0 and within.rss <= _EXACT * data.nobs:
        raise IdentificationError(
            f"Within each domain the formula fits {layout.response!r} exactly, so the residual "
            "variance is zero and the likelihood has no maximum. If the response is constant "
            "within domains or rows are repeated, keep one row a domain and end the formula "
            "with '| 0'; or give the residual variance as scale=."
        )
    if within.df <= 0 and variances.psi is None and _mimics_noise(data, variances.design):
        raise IdentificationError(
            "No domain has more rows than coefficients of its own (as with one row in every "
            "domain), so the random effects cannot be told from the residuals. Check groups=, "
            "use fewer random terms (a third part '| 0' for none), or give scale= or cov_re=."
        )


def _mimics_noise(data: Reduced, design: Array) -> bool:
    """Whether some Ψ makes R Ψ Rᵀ the identity in every domain."""
    r = design.shape[1]
    if r > 30:
        return True
    products = la.gram(la.times(data.rows[:, : data.u], design)).reshape(r * r, -1)
    normal = (products @ products.T).reshape(r, r, r, r).swapaxes(1, 2).reshape(r * r, r * r)
    right = products.sum(axis=1)
    explained = right @ np.linalg.lstsq(normal, right, rcond=1e-12)[0]
    return bool(explained > (1 - 1e-8) * data.rank.sum())


def subgroup_rows(data: Reduced, labels: Array) -> Array:
    """(q, q + p + 1, K): each subgroup's unweighted fit of [Z X y] on Z, as triangular rows."""
    q, count = data.q, int(labels.max()) + 1
    fixed = [*range(q), *range(data.u, data.rows.shape[1])]

    def of_block(block: slice) -> Array:
        rows = data.rows[:q, :, block]
        return la.sum_by_label(la.matmul(la.transpose(rows[:, :q]), rows), labels[block], count)

    products = np.asarray(sum(thread_map(of_block, data.blocks())))[:, fixed]
    return la.semidefinite_rows(products, np.bincount(labels, data.counts))[0]


def require_global_effects(data: Reduced, rows: Array, layout: Layout, scale_known: bool) -> None:
    """Refuse a partition whose α_k can imitate a global column, or the response itself."""
    explained = la.transpose(rows[:, data.q :])
    # Working columns of [X y] are orthonormal, but not once the domains are reweighted.
    stacks = [la.transpose(data.rows[:, data.u :, block]) for block in data.blocks()]
    total = data.within + sum(thread_map(lambda stack: la.summed_product(stack, stack), stacks))
    sizes = np.sqrt(np.diag(total))
    left = (total - la.summed_product(explained, explained)) / np.outer(sizes, sizes)
    upper, failed = dpotrf(left)
    pivots = np.diag(upper) ** 2
    if failed:  # at that column, counted from 1
        pivots[failed - 1 :] = 0
    for j in np.flatnonzero(pivots[:-1] < DEPENDENT):
        raise IdentificationError(
            f"The global column {layout.common[j]!r} cannot be told from the subgroups' own "
            "coefficients: it is constant, or collinear with other terms, within each subgroup. "
            "Remove it from the formula, or use fewer subgroups."
        )
    spare = data.nobs - data.p - np.count_nonzero(la.diagonal(rows[:, : data.q]))
    if not scale_known and (pivots[-1] < max(_EXACT, DEPENDENT * left[-1, -1]) or spare <= 0):
        raise IdentificationError(
            f"With these subgroups the formula fits {layout.response!r} exactly, so no variance "
            "can be estimated. Use fewer subgroups or terms, or give scale=."
        )


def refuse_dependent(basis: Basis, dependent: Array, norms: Array) -> None:
    layout = basis.layout
    for j in basis.fixed_positions[dependent[basis.fixed_positions]]:
        raise IdentificationError(_collinear(layout, j, np.abs(basis.transform[:, j]) * norms))
    if dependent[-1]:
        raise IdentificationError(
            f"The response {layout.response!r} is constant, or the formula's terms fit it exactly, "
            "so there is no variation to model. Check the response, and that no term is computed "
            "from it."
        )
    design = basis.random_design[~dependent[: len(layout.local)]]
    design = design / np.linalg.norm(design, axis=0).clip(np.finfo(float).tiny)
    for j, name in enumerate(layout.random):
        if np.linalg.matrix_rank(design[:, : j + 1], tol=1e-9) <= j:
            raise IdentificationError(
                f"The random column {name!r} is zero or collinear with the random columns "
                "before it. Remove it from the formula's third part."
            )


def _remedy(name: str, partners: int) -> str:
    """One column of a term cannot be removed, but the constant that they sum to can."""
    if partners > 1 and "get_dummies(" in name:
        return "Write C(...) in place of pd.get_dummies(...)."
    if partners > 1 and "include_intercept=True" in name:
        return "The spline's columns sum to one: remove include_intercept=True."
    if partners > 1 and re.search(r"\b(cr|cc|te)\((?!.*constraints)", name):
        return 'The spline\'s columns sum to one: add constraints="center" to its arguments.'
    return "Remove one of them from the formula."


def _collinear(layout: Layout, position: int, contributions: Array) -> str:
    name = layout.columns[position]
    involved = np.flatnonzero(contributions[:position] > 1e-6 * contributions.max())
    if not len(involved) and layout.absorbs_intercepts:
        return (
            f"The column {name!r} is constant within each domain, so the domains' intercepts "
            "leave it no effect. Remove its term from the formula, or drop domain_effects=True."
        )
    if not len(involved):
        return f"The column {name!r} is zero in every row. Remove its term from the formula."
    others = ", ".join(repr(layout.columns[j]) for j in involved[:8])
    others += ", ..." * (len(involved) > 8) + " within domains" * layout.absorbs_intercepts
    return (
        f"The column {name!r} is collinear with {others}, so "
        f"their effects cannot be told apart. {_remedy(name, len(involved))}"
    )
