"""The rows of a model, reduced once for each set of options that needs them in its own form."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from diffs_mixed.base.options import WILD_CUTOFF
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import Choice, Fit
from diffs_mixed.reduce.basis import Basis, orthonormal_terms
from diffs_mixed.reduce.domain_columns import DomainColumns, FirstRows
from diffs_mixed.reduce.reduction import by_domain_is_cheap, reduce_source, residual_sums
from diffs_mixed.reduce.robust import Outliers
from diffs_mixed.reduce.screening import Judgement, judge, learn
from diffs_mixed.reduce.serial import clear_lag_correlation
from diffs_mixed.reduce.table import ResponseTable, read_table
from diffs_mixed.reduce.typical import in_typical_units
from diffs_mixed.rows.serial import SerialErrors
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
    choices: tuple[Choice, ...] = ()  # that went into it, if its rows are gone
    serial: SerialErrors | None = None  # which `data` no longer has, if its rows are gone
    first: FirstRows | None = None  # of a lagged response, if the rows are gone
    means: DomainColumns | None = None  # of the rows as they were, which `serial` has mixed


class Reductions:
    """Shared by a model and by the copies of it that results hold."""

    def __init__(self, source: Rows, held: Reduction | None = None) -> None:
        """With `held` summaries a model can be fitted without reading the rows."""
        self.source = source
        self._known: dict[tuple[bool, Any], Reduction] = {}
        self.held = held
        self.earlier: Array | None = None  # as in `Reduction`, if an update has kept the rows
        self._table: ResponseTable | None = None
        if held is not None:
            for by_domain in {False, held.data.within_by_domain is not None}:
                self._known[by_domain, held.outliers and held.outliers.screen.cutoff] = held

    def with_membership(self, spec: Encoding, columns: dict[str, Array]) -> "Reductions":
        """Under an encoding that differs only in those `columns` (M,), with nothing read again."""

        def encoded(rows: Rows) -> Rows:
            return rows.encoded_by(spec) if rows.readable else replace(rows, layout=spec.layout)

        def changed(old: Reduction) -> Reduction:
            basis, data = Basis(spec.layout, old.basis.transform), replace(old.data, terms=None)
            if columns:
                basis, data = with_terms(basis, data, np.array([*columns.values()]))
            return old._replace(rows=encoded(old.rows), basis=basis, data=data)

        new = Reductions(encoded(self.source))
        new._known = {key: changed(reduction) for key, reduction in self._known.items()}
        new.held = self.held and changed(self.held)
        new.earlier, new._table = self.earlier, self._table
        return new

    @property
    def table(self) -> ResponseTable:
        """For a family other than the Gaussian."""
        if self._table is None:
            self._table = read_table(self.source)
        return self._table

    @cached_property
    def judgement(self) -> Judgement | None:
        """Of each row's error; None if the rows have no typical one."""
        plain = self.get(False, robust=False)
        screen = learn(self.source, plain.basis, plain.data)
        return None if screen is None else judge(self.source, screen)

    def get(self, by_domain: bool, robust: Any) -> Reduction:
        """`by_domain` asks for each domain's own cross-products of [X y]."""
        cutoff = max(WILD_CUTOFF, robust) if robust else None
        if (by_domain, cutoff) not in self._known:
            by_domain = by_domain or by_domain_is_cheap(self.source)
        if (by_domain, cutoff) not in self._known:
            self._known[by_domain, cutoff] = self._reduce(by_domain, cutoff)
        return self._known[by_domain, cutoff]

    def _reduce(self, by_domain: bool, cutoff: float | None) -> Reduction:
        rows, outliers = self.source, None
        if cutoff is not None:
            plain = self.get(by_domain, robust=False)
            if self.judgement is None:
                raise OptionError(
                    "robust=True finds no typical error to judge the rows by: most responses are "
                    "fitted exactly, as when they move in steps or follow from the covariates. Fit "
                    "without it, and set any wild values to NaN."
                )
            rows, outliers = self.judgement.weigh(rows, cutoff)
            if outliers.index.empty:
                return plain._replace(outliers=outliers)
        read = rows.sampling(_LAG_ROWS)
        basis, data = in_typical_units(rows, *reduce_source(read, by_domain))
        if rows.layout.membership:
            basis, data = with_terms(basis, data, rows.membership_columns().to_numpy().T)
        lagged = clear_lag_correlation(read.sample(_LAG_ROWS), basis, data.within_fit.beta)
        return Reduction(rows, basis, data, residual_sums(rows, basis, data), outliers, lagged)


def with_terms(basis: Basis, data: Reduced, columns: Array) -> tuple[Basis, Reduced]:
    """Given the membership's columns (t − 1, M)."""
    basis = replace(basis, terms_map=orthonormal_terms(columns, basis.layout.membership))
    return basis, replace(data, terms=basis.terms(columns))


def summaries_of(fit: Fit, rows: Rows) -> Reductions:
    """From which to refit without the rows. Only a Gaussian response has any."""
    return Reductions(rows, reduction_of(fit, rows) if fit.generalized is None else None)


def reduction_of(fit: Fit, rows: Rows) -> Reduction:
    """The one that a fit was made from."""
    errors, problem = fit.error_model, fit.problem
    basis, data = problem.basis, errors.unweigh(problem.data)
    if (columns := problem.domain_columns) is not None:
        basis, data = columns.basis_without(basis), columns.taken_from(data, basis)
    earlier = None if fit.numbers is None else fit.numbers[fit.labels]
    learned = errors.residual_sums, fit.outliers, fit.lag_correlation
    reduction = Reduction(rows, basis, data, *learned, earlier, fit.choices, fit.serial, fit.first)
    return reduction._replace(means=columns if fit.serial else None)
