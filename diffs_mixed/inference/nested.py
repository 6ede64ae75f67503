"""The likelihood-ratio test of two nested fits."""

import numpy as np
from scipy import stats
from scipy.linalg import solve_triangular

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.families.binomial import Binomial
from diffs_mixed.engine.families.poisson import Poisson
from diffs_mixed.engine.reduced import Reduced, total_products
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.reduce.basis import Basis, rounding_floor
from diffs_mixed.reduce.reduction import reduce_summaries
from diffs_mixed.rows.source import Rows

_SAME = 1e-6  # of the largest cross-product


def likelihood_ratio(
    fits: tuple[Fit, Fit], specs: tuple[Encoding, Encoding], sources: tuple[Rows, Rows]
) -> tuple[float, float, int]:
    """Of the full fit and the restricted one: the statistic, its p-value and its df."""
    full, restricted = fits
    if reason := _obstacle(full, restricted, *specs, sources):
        raise OptionError(f"compare_lr_test cannot compare these fits: {reason}")
    statistic, df = 2 * (full.llf - restricted.llf), int(full.n_params - restricted.n_params)
    return statistic, float(stats.chi2.sf(statistic, df)), df


def _obstacle(
    full: Fit, restricted: Fit, first: Encoding, second: Encoding, sources: tuple[Rows, Rows]
) -> str | None:
    a, b = full.problem.basis.layout, restricted.problem.basis.layout
    if any(f.shared_effects is not None for f in (full, restricted)):
        return "one has other groups or time effects. Use wald_test, or compare their llf."
    if reason := _of_families(full, restricted):
        return reason
    if any(f.outliers and len(f.outliers.index) for f in (full, restricted)):
        return (
            "the weights of wild rows come from the residuals, and leave no likelihood to compare. "
            "Use wald_test, or drop results.outliers and fit both with robust=False."
        )
    if any(f.error_model.estimates_weights for f in (full, restricted)):
        return "weights that come from the residuals leave no likelihood to compare. Use wald_test."
    if (full.serial is None) != (restricted.serial is None) and all(
        "correlation" in f.automatic for f in (full, restricted)
    ):
        return "only one has chosen AR(1) errors. Fit both with correlation='ar1'."
    if a.absorbs_intercepts != b.absorbs_intercepts:
        return "only one has domain_effects=True, so their likelihoods are of different data."
    if (a.response, first.offsets) != (b.response, second.offsets) or not _same_rows(
        (full, restricted), sources, by_name=bool(first.formula and second.formula)
    ):
        return "their rows, responses or weights differ. Drop the incomplete rows before both."
    if full.method.maximises_likelihood != restricted.method.maximises_likelihood:
        return "only one has the mixture's likelihood. Fit both with method='mixture'."
    given = full.grouping.names is not None
    if len(full.sizes) != len(restricted.sizes) and not given:
        return "the χ² law does not hold between counts. Use compare_counts(n_boot=199)."
    pairs = np.unique(np.c_[full.labels, restricted.labels], axis=0)
    if len(pairs) != len(full.sizes) and not full.method.maximises_likelihood:
        return "their partitions differ. Refit the restricted model with subgroups=full.subgroups."
    if chosen := _chosen_alone(full, restricted):
        return (
            f"only the full model has chosen {chosen}, which the test would count with the terms. "
            f"Fit both with {chosen}."
        )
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
        and (second.tries_membership or {*b.membership} <= {*a.membership})
        and (full.serial is not None or restricted.serial is None)
    )
    if not nested or full.n_params <= restricted.n_params or full.llf < restricted.llf - 1e-3:
        return "the argument must be a special case of this fit, with fewer parameters."
    return None


def _chosen_alone(full: Fit, restricted: Fit) -> str:
    """As arguments, the choices that `restricted` could have too, but left to "auto" and lacks."""
    sharing, columns = restricted.estimate.variances.sharing, full.problem.domain_columns
    lacking = {name for name, value in sharing._asdict().items() if value == "common"}
    lacking = lacking if len(restricted.sizes) > 1 else set()
    if columns is not None:
        own, other = (fit.problem.basis.layout.columns for fit in (full, restricted))
        means = zip(columns.names, columns.sources, strict=False)  # a first row has no source
        if any(own[j] in other and name not in other for name, j in means):
            lacking.add("domain_means")
    return ", ".join(
        f"{name}={value!r}"
        for name, value, _ in full.choices
        if name in lacking and getattr(restricted.asked, name) == "auto"
    )


def _of_families(full: Fit, restricted: Fit) -> str | None:
    larger, smaller = (fit.generalized and fit.generalized.family for fit in (full, restricted))
    is_within = any(
        type(smaller) is kind and isinstance(larger, kind) and larger.link == smaller.link
        for kind in (Binomial, Poisson)
    )
    if larger != smaller and not is_within:
        return "their families, links or limits differ. Give both the same family=."
    return None


def _at_one_correlation(fits: tuple[Fit, Fit], sources: tuple[Rows, Rows]) -> list[Reduced] | None:
    """Both fits' data, with the rows of one read again at the other's ρ if that differs."""
    data = [fit.problem.data for fit in fits]
    decays = [None if fit.serial is None else fit.serial.decay for fit in fits]
    if decays[0] == decays[1]:
        return data
    for j, (rows, decay) in enumerate(zip(sources, decays[::-1], strict=True)):
        if rows.readable and rows.spans is not None and fits[j].problem.domain_columns is None:
            rows = rows if decay is None else rows.decorrelated(decay)
            summaries = rows.summarise(fits[j].problem.basis.transform, False)
            data[j] = reduce_summaries(summaries, data[j].q)
            return data
    return None


def _same_rows(fits: tuple[Fit, Fit], sources: tuple[Rows, Rows], by_name: bool) -> bool:
    """By the cross-products of the response and of the fixed columns that both have."""
    first, second = (fit.problem for fit in fits)
    if not first.domains.equals(second.domains) or (first.data.counts != second.data.counts).any():
        return False
    a, b = first.basis.layout, second.basis.layout
    # Arrays' columns are named by position, so that only their constants are known to match.
    shared = {*a.heterogeneous, *a.common} & {*b.heterogeneous, *b.common}
    shared &= shared if by_name else {a.constant} & {b.constant}
    if fits[0].generalized and fits[1].generalized:
        left, right = (
            [
                own.fingerprint[layout.columns.index(name)]
                for name in shared
                if name in layout.columns[: len(own.fingerprint) - 1]
            ]
            + [own.fingerprint[-1]]
            for own, layout in ((fits[0].generalized, a), (fits[1].generalized, b))
        )
        return bool(np.allclose(left, right, rtol=1e-9, atol=1e-9 * np.abs(left).max()))
    local = sorted(shared & {*a.heterogeneous} & {*b.heterogeneous})
    names = [*local, *sorted(shared.difference(local))]
    columns = [_in_working_columns(problem.basis, names) for problem in (first, second)]
    # Made orthonormal, so that no large mean or effect hides a difference.
    mapping = np.linalg.inv(np.linalg.qr(columns[0], "r"))
    tolerance = _SAME + rounding_floor(np.linalg.norm(columns[0], axis=0), mapping).max()
    columns = [each @ mapping for each in columns]
    if (data := _at_one_correlation(fits, sources)) is None:
        left, right = ([c.T @ _plain_products(f) @ c] for f, c in zip(fits, columns, strict=True))
    else:
        left, right = (_products(d, c, len(local)) for d, c in zip(data, columns, strict=True))
    return all(
        np.allclose(x, y, rtol=0, atol=tolerance * np.abs(x).max(initial=0))
        for x, y in zip(left, right, strict=True)
    )


def _in_working_columns(basis: Basis, names: list[str]) -> Array:
    """(d, s) the named fixed columns and then the response."""
    columns = basis.layout.columns
    positions = {columns[j]: j for j in basis.fixed_positions}
    return solve_triangular(
        basis.transform, np.eye(len(columns))[:, [*(positions[name] for name in names), -1]]
    )


def _products(data: Reduced, columns: Array, n_local: int) -> list[Array]:
    """Of `columns` (d, s): in all, and by domain those with the first `n_local`."""
    rows = la.times(data.rows, columns)
    by_domain = np.einsum("uim,ujm->ijm", rows[:, :n_local], rows)
    return [columns.T @ total_products(data) @ columns, by_domain]


def _plain_products(fit: Fit) -> Array:
    """(d, d) at no correlation, which is all that fits without rows have to compare."""
    products = total_products(fit.problem.data) if fit.serial is None else fit.serial.products
    if products is None:
        raise OptionError(
            "A fit with AR(1) errors that was updated, or is from a file of format 2, cannot show "
            "that it has the same rows as another. Fit both again, or with correlation=None."
        )
    return products
