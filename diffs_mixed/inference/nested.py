"""The likelihood-ratio test of two nested fits."""

import numpy as np
import pandas as pd
from scipy import stats

from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.reduced import total_products
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import Fit


def likelihood_ratio(
    fits: tuple[Fit, Fit], specs: tuple[Encoding, Encoding]
) -> tuple[float, float, int]:
    """Of the full fit and the restricted one: the statistic, its p-value and its df."""
    full, restricted = fits
    if reason := _obstacle(full, restricted, *specs):
        raise OptionError(f"compare_lr_test cannot compare these fits: {reason}")
    statistic, df = 2 * (full.llf - restricted.llf), int(full.n_params - restricted.n_params)
    return statistic, float(stats.chi2.sf(statistic, df)), df


def _obstacle(full: Fit, restricted: Fit, first: Encoding, second: Encoding) -> str | None:
    a, b = first.layout, second.layout
    if (a.response, first.offsets) != (b.response, second.offsets) or not _same_rows(
        full, restricted, None not in (first.formula, second.formula)
    ):
        return "their rows, responses or weights differ. Drop the incomplete rows before both."
    if any(
        f.error_model.estimates_weights or (f.outliers and len(f.outliers.index))
        for f in (full, restricted)
    ):
        return "weights that come from the residuals leave no likelihood to compare. Use wald_test."
    if full.method.maximises_likelihood != restricted.method.maximises_likelihood:
        return "only one has the mixture's likelihood. Fit both with method='mixture'."
    given = full.grouping.names is not None
    if len(full.sizes) != len(restricted.sizes) and not given:
        return "the χ² law does not hold between counts. Use compare_counts(n_boot=199)."
    pairs = np.unique(np.c_[full.labels, restricted.labels], axis=0)
    if len(pairs) != len(full.sizes) and not full.method.maximises_likelihood:
        return "their partitions differ. Refit the restricted model with subgroups=full.subgroups."
    fixed = [
        ({*x.heterogeneous}, {*x.heterogeneous, *x.common}, len(f.sizes))
        for x, f in ((a, full), (b, restricted))
    ]
    if full.estimate.reml != restricted.estimate.reml or (
        full.estimate.reml and fixed[0] != fixed[1]
    ):
        return "REML compares only the variances of one set of terms. Fit both with reml=False."
    nested = (
        (fixed[1][0] <= fixed[0][0] or len(restricted.sizes) == 1)
        and fixed[1][1] <= fixed[0][1]
        and {*b.random} <= {*a.random}
        and {*b.membership} <= {*a.membership}
        and a.absorbs_intercepts == b.absorbs_intercepts
        and (full.serial is not None or restricted.serial is None)
    )
    if not nested or full.n_params <= restricted.n_params or full.llf < restricted.llf - 1e-3:
        return "the argument must be a special case of this fit, with fewer parameters."
    return None


def _same_rows(first: Fit, second: Fit, by_name: bool) -> bool:
    """By the cross-products of the response and, `by_name`, of the columns that both have."""
    a, b = first.problem, second.problem
    if not (a.domains.equals(b.domains) and np.array_equal(a.data.row_counts, b.data.row_counts)):
        return False
    if a.basis.layout.absorbs_intercepts != b.basis.layout.absorbs_intercepts:
        return True  # and not nested
    left, right = _products(first), _products(second)
    names = left.index.intersection(right.index) if by_name else left.index[-1:]
    left, right = (products.loc[names, names].to_numpy() for products in (left, right))
    sizes = np.sqrt(np.diag(left))
    return bool((np.abs(left - right) <= 1e-7 * np.outer(sizes, sizes)).all())


def _products(fit: Fit) -> pd.DataFrame:
    """Of the fixed columns and the response, in the user's units and with the user's weights."""
    basis = fit.problem.basis
    if fit.serial is None:
        products = total_products(fit.error_model.unweigh(fit.problem.data))
    elif fit.serial.products is not None:
        products = fit.serial.products
    else:
        raise OptionError(
            "A file of format 2 cannot show that a fit with AR(1) errors has the same rows as "
            "another. Fit it again."
        )
    at = [*basis.fixed_positions, -1]
    inverse, names = np.linalg.inv(basis.transform[at][:, at]), np.array(basis.layout.columns)[at]
    return pd.DataFrame(inverse.T @ products[at][:, at] @ inverse, names, names)
