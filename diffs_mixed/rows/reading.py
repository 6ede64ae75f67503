"""Reading training data: learn the encoding, and hold the rows for the estimators."""

from dataclasses import replace
from typing import Any

import numpy as np
import patsy

from diffs_mixed._typing import Array
from diffs_mixed.design.arrays import learn_arrays
from diffs_mixed.design.binding import bind_factors, refuse_groups_as_term, with_outside_columns
from diffs_mixed.design.coding import INTERCEPT, Coding, learn_coding
from diffs_mixed.design.domains import column_name, display_name, group_names
from diffs_mixed.design.encoder import EncodedRows, Encoder
from diffs_mixed.design.encoding import Encoding, outside_names
from diffs_mixed.design.evaluation import Factor, columns_of, evaluate_factors
from diffs_mixed.design.formula import Formula, parse_formula
from diffs_mixed.design.frames import as_frame, is_dask
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.levels import Survey, conform, learn_factor, survey
from diffs_mixed.design.notes import give_notes
from diffs_mixed.design.plain import labels_from_plain, labels_to_plain
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.table import Table, check_missing_option
from diffs_mixed.exceptions import InputTypeError
from diffs_mixed.rows.census import survey_partitions
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.partitioned import DaskRows
from diffs_mixed.rows.source import Rows
from diffs_mixed.rows.tasks import select, with_named_arguments

__all__ = [
    "EncodedRows",
    "Encoding",
    "is_dask",
    "labels_from_plain",
    "labels_to_plain",
    "read_arrays",
    "read_frame",
]


def read_frame(
    formula: str,
    data: Any,
    *,
    groups: Any,
    weights: Any = None,
    missing: str = "drop",
    env: patsy.EvalEnvironment,
) -> tuple[Encoding, Rows]:
    check_missing_option(missing)
    parsed = parse_formula(formula)
    if groups is None:
        raise InputTypeError("groups is needed: the column that says which domain a row is in.")
    if is_dask(data):
        return _read_partitions(parsed, data, groups, weights, missing, env)
    frame = with_outside_columns(parsed, as_frame(data), env.namespace)
    named_groups = group_names(groups, frame)
    refuse_groups_as_term(parsed, named_groups)
    factors = bind_factors(parsed, frame, env.namespace)
    scope = Scope.capture(outside_names(factors), env.namespace)

    table = Table(frame, columns_of(factors), groups, weights)
    found = evaluate_factors(table, factors, scope, probe=True)
    table.tally.check(missing)
    surveys = [survey(value, table, code == parsed.response) for code, value in found.items()]
    encoder = _learn_encoder(parsed, surveys, scope)
    values = {f.code: conform(found[f.code], f, table) for f in encoder.factors}
    rows = MemoryRows(table, values, encoder.coding)
    layout = rows.layout
    if (
        INTERCEPT in layout.common
        and _spans_constant(layout, rows.pilot_rows())  # the sample rules out most, quickly
        and _spans_constant(layout, rows.triangular_factor())
    ):
        encoder = replace(encoder, coding=encoder.coding.without_global_intercept())
        rows = MemoryRows(table, values, encoder.coding)
    rows.notes = give_notes(table.tally, rows.domains, encoder.factors)
    name = display_name(rows.domains)
    return Encoding(
        encoder, formula, name, named_groups, column_name(weights, frame), missing
    ), rows


def _read_partitions(
    formula: Formula, data: Any, groups: Any, weights: Any, missing: str, env: patsy.EvalEnvironment
) -> tuple[Encoding, Rows]:
    data, groups, weights = with_named_arguments(data, groups, weights)
    refuse_groups_as_term(formula, groups)
    factors = bind_factors(formula, data._meta, env.namespace)
    scope = Scope.capture(outside_names(factors), env.namespace)
    used = select(data, columns_of(factors), groups, weights)
    census = survey_partitions(used, factors, scope, groups, weights)
    census.tally.check(missing)
    encoder = _learn_encoder(formula, census.surveys, scope)
    rows = DaskRows(data, encoder, groups, weights, census)
    if INTERCEPT in rows.layout.common and _spans_constant(rows.layout, rows.triangular_factor()):
        encoder = replace(encoder, coding=encoder.coding.without_global_intercept())
        rows = DaskRows(data, encoder, groups, weights, census)
    rows.notes = give_notes(census.tally, rows.domains, encoder.factors)
    name = display_name(rows.domains)
    return Encoding(encoder, formula.text, name, groups, weights, missing), rows


def _learn_encoder(formula: Formula, surveys: list[Survey], scope: Scope) -> Encoder:
    factors = {found.factor.code: learn_factor(found) for found in surveys}
    contrasts = {found.factor.code: found.declared.contrast for found in surveys if found.declared}
    return Encoder(tuple(factors.values()), learn_coding(formula, factors, contrasts), scope)


def _spans_constant(layout: Layout, rows: Array) -> bool:
    """Whether Z holds the global intercept, as a full spline basis or hand-made dummies do."""
    z = rows[:, : len(layout.heterogeneous)]
    constant = rows[:, len(layout.local) + layout.common.index(INTERCEPT)]
    if not np.isfinite(rows).all():
        return False
    z = z / np.maximum(np.abs(z).max(axis=0), np.finfo(float).tiny)
    residual = constant - z @ np.linalg.lstsq(z, constant, rcond=None)[0]
    return bool(np.abs(residual).max() <= 1e-12 * np.abs(constant).max())


def read_arrays(
    endog: Any,
    exog: Any,
    exog_het: Any,
    groups: Any,
    exog_re: Any = None,
    weights: Any = None,
    missing: str = "drop",
) -> tuple[Encoding, Rows]:
    check_missing_option(missing)
    given = {"endog": endog, "exog_het": exog_het, "exog": exog, "exog_re": exog_re}
    frame, layout, arguments = learn_arrays(given, groups)
    factors = tuple(Factor(name, (name,), bare=True) for name in dict.fromkeys(layout.columns))
    coding = Coding(layout, tuple(((name, 0),) for name in layout.columns))
    encoder = Encoder(factors, coding, Scope({}))
    table, values = encoder.admit(frame, groups, weights)
    table.tally.check(missing)
    rows = MemoryRows(table, values, coding)
    rows.notes = give_notes(table.tally, rows.domains)
    name = display_name(rows.domains)
    return Encoding(encoder, None, name, None, None, missing, arguments), rows
