"""The rows of a model, reduced once for each set of options that needs them in its own form."""

from dataclasses import replace
from typing import NamedTuple

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.reduce.basis import Basis, orthonormal_terms
from diffs_mixed.reduce.reduction import by_domain_is_cheap, reduce_source, residual_sums
from diffs_mixed.reduce.robust import Outliers, find_outliers, require_rows
from diffs_mixed.reduce.serial import clear_lag_correlation
from diffs_mixed.reduce.typical import in_typical_units
from diffs_mixed.rows.source import Rows

_LAG_ROWS = 4000  # show a correlation of 0.15 clearly, in under a millisecond


class Reduction(NamedTuple):
    rows: Rows  # with any wild ones weighted down
    basis: Basis
    data: Reduced
    residual_sums: Array
    outliers: Outliers | None
    lag_correlation: float | None  # see `Fit`
    earlier: Array | None = None  # (M,) each domain's subgroup before an update, or 0


class Reductions:
    """Shared by a model and by the copies of it that results hold."""

    def __init__(self, source: Rows) -> None:
        self.source = source
        self._known: dict[tuple[bool, bool], Reduction] = {}

    def adopt(self, reduction: Reduction) -> None:
        """Let a model without rows fit from summaries."""
        for by_domain in {False, reduction.data.within_by_domain is not None}:
            self._known[by_domain, reduction.outliers is not None] = reduction

    def get(self, by_domain: bool, robust: bool) -> Reduction:
        """`by_domain` asks for each domain's own cross-products of [X y]."""
        if (by_domain, robust) not in self._known:
            by_domain = by_domain or by_domain_is_cheap(self.source)
        if (by_domain, robust) not in self._known:
            self._known[by_domain, robust] = self._reduce(by_domain, robust)
        return self._known[by_domain, robust]

    def _reduce(self, by_domain: bool, robust: bool) -> Reduction:
        rows, outliers = self.source, None
        if robust:
            require_rows(rows)
            plain = self.get(by_domain, robust=False)
            rows, outliers = find_outliers(rows, plain.basis)
            if outliers.index.empty:
                return plain._replace(outliers=outliers)
        basis, data = in_typical_units(rows, *reduce_source(rows, by_domain))
        if rows.layout.membership:
            basis, data = with_terms(basis, data, rows.membership_columns().to_numpy().T)
        lagged = clear_lag_correlation(rows.sample(_LAG_ROWS), basis, data.within_fit.beta)
        return Reduction(rows, basis, data, residual_sums(rows, basis, data), outliers, lagged)


def with_terms(basis: Basis, data: Reduced, columns: Array) -> tuple[Basis, Reduced]:
    """Given the membership's columns (t − 1, M)."""
    basis = replace(basis, terms_map=orthonormal_terms(columns, basis.layout.membership))
    return basis, replace(data, terms=basis.terms(columns))


def reduction_of(fit: Fit, rows: Rows) -> Reduction:
    """The one that a fit with independent errors was made from."""
    errors, problem = fit.error_model, fit.problem
    data = errors.unweigh(problem.data)
    earlier = None if fit.numbers is None else fit.numbers[fit.labels]
    return Reduction(
        rows, problem.basis, data, errors.residual_sums, fit.outliers, fit.lag_correlation, earlier
    )


def refittable(fit: Fit, rows: Rows) -> Reduction | None:
    """None under AR(1) errors, whose summaries hold for one ρ alone."""
    return reduction_of(fit, rows) if fit.serial is None else None
