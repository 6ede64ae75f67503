"""The one way in for training rows and new rows, from a frame, arrays or Dask.

The data are opened, scanned for their domains and levels, and then held as `Rows`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import flag
from diffs_mixed.base.extras import is_dask
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.coding import learn_columns
from diffs_mixed.design.constants import narrowed
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import (
    Factor,
    bind_factors,
    lags_of,
    stored_columns,
    with_outside_columns,
)
from diffs_mixed.design.formula import (
    Namespace,
    parse_formula,
    refuse_groups_as_term,
    with_domain_intercepts,
    with_membership,
    with_row_sizes,
)
from diffs_mixed.design.frames import as_frame, frame_of_arrays, learn_arrays, names_in
from diffs_mixed.design.labels import lookalike_note
from diffs_mixed.design.lags import scarce_lags
from diffs_mixed.design.layout import INTERCEPT, Layout
from diffs_mixed.design.level_arguments import asked_levels, with_slopes
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.design.model_frame import Roles, column_name, display_name, require_groups
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.wording import remedies
from diffs_mixed.exceptions import (
    DiffsMixedWarning,
    FormulaError,
    InputError,
    InputTypeError,
    LabelWarning,
    OptionError,
    OutlierWarning,
)
from diffs_mixed.rows.contents import NEVER, Contents
from diffs_mixed.rows.crossproducts import check_summary_size
from diffs_mixed.rows.dask_frame import DaskFrame
from diffs_mixed.rows.dask_rows import DaskRows
from diffs_mixed.rows.lone import without_lone
from diffs_mixed.rows.partition import Partition
from diffs_mixed.rows.source import Dropped, EncodedRows, Rows, no_weights_error

_ORIGIN_ROWS = 100
Opened = Partition | DaskFrame


def read_frame(
    formula: str,
    data: Any,
    *,
    groups: Any,
    weights: Any = None,
    missing: str = "drop",
    na_values: Any = None,
    time: Any = None,
    membership: str | None = None,
    domain_effects: bool = False,
    offset: str | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    other_groups: Any = None,
    clusters: Any = None,
    time_effects: bool = False,
    namespace: Namespace,
) -> tuple[Encoding, Rows]:
    """Learn a formula's encoding from the training rows."""
    _check_missing_option(missing)
    codes = NaValues.checked(na_values)
    data = data if is_dask(data) else as_frame(data)
    with _suggesting_remedies(formula, getattr(data, "columns", ())):
        parsed = with_row_sizes(parse_formula(formula, namespace), offset, exposure, trials)
        if membership is not None:
            parsed = with_membership(parsed, membership, namespace)
        if flag("domain_effects", domain_effects):
            parsed = with_domain_intercepts(parsed)
        require_groups(groups)
        if not is_dask(data):
            data = with_outside_columns(parsed, data, namespace)
        time = _time_name(time, data)
        opened = _open(data, Roles(groups, weights, time, codes))
        names = opened.argument_names()
        refuse_groups_as_term(parsed, names[0])
        factors = bind_factors(parsed, opened.frame, namespace, timed=time is not None)
        others = [f for f in factors if f.code not in parsed.membership_only]
        by_domain = {*stored_columns(factors)}.difference(stored_columns(others))
        levels = asked_levels(opened.frame, names[0], time, other_groups, clusters, time_effects)
        opened.roles = opened.roles._replace(
            by_domain=tuple(by_domain), absorbs=bool(domain_effects), labels=levels.columns
        )
        outside = set().union(*(factor.outside_names() for factor in factors))
        scope = Scope.capture(outside, namespace, [len(opened.frame)] * (not is_dask(data)))
        contents = opened.scan(factors, scope, learn=True)
    doubts = scarce_lags(list(lags_of(factors)), contents.counts, time, contents.clock)
    contents.counts.check(missing, lags_of(factors))

    columns, name = learn_columns(parsed, contents.observed), display_name(contents.domains)
    scope = narrowed(scope, columns[0], [contents.counts.total, contents.counts.usable])
    encoding = replace(
        Encoding(*columns, scope, formula, name, *names, missing),
        offsets=parsed.offsets,
        trials=parsed.trials,
        levels=levels,
        has_exposure=exposure is not None,
        weighted=weights is not None,
        time=time,
        clock=contents.clock,
        na_values=codes,
        probes=contents.probes,
        tries_membership=membership is None,
        forms={name: form for name, form in contents.forms.items() if form},
    )
    encoding = with_slopes(encoding, other_groups, namespace)
    encoding, rows = _learned(opened, encoding, contents, doubts)
    if domain_effects:
        encoding = _absorbing(encoding, rows, [0])
    elif (
        INTERCEPT in rows.layout.common
        and _spans_constant(rows.layout, rows.pilot_rows())  # the sample rules out most, quickly
        and _spans_constant(rows.layout, rows.triangular_factor())
    ):
        at = len(rows.layout.local) + rows.layout.common.index(INTERCEPT)
        encoding = encoding.without_columns([at])
    return encoding, without_lone(rows.encoded_by(encoding), contents.lone)


def _time_name(time: Any, data: Any) -> Any:
    name = None if time is None else column_name(time, data._meta if is_dask(data) else data)
    if time is not None and name is None:
        raise InputTypeError(
            f"time must name a column or index level of the data, not be {type(time).__name__}."
        )
    return name


def _absorbing(encoding: Encoding, rows: Rows, constants: list[int]) -> Encoding:
    """With an intercept for each domain in place of the columns at `constants`."""
    sample = rows.sample(_ORIGIN_ROWS).design
    origin = tuple(np.delete(np.median(sample, axis=0), constants).tolist())
    encoding = encoding.without_columns(constants)
    return replace(encoding, layout=replace(encoding.layout, constant=None, origin=origin))


def with_dummies_absorbed(encoding: Encoding, rows: Rows) -> tuple[Encoding, Rows] | None:
    """The rows as under domain_effects, if dummies give each domain an intercept and Z has none."""
    layout, dummies = encoding.layout, encoding.domain_dummies()
    dummies += [at for at, name in enumerate(layout.columns) if name == INTERCEPT]
    if len(dummies) < max(len(rows.domains), 2) or min(dummies) < len(layout.local):
        return None
    encoding = _absorbing(encoding, rows, dummies)
    return encoding, rows.encoded_by(encoding)


@contextmanager
def _suggesting_remedies(formula: str, columns: Any) -> Iterator[None]:
    """A formula that fails was often written for R, or names a column as Python cannot."""
    try:
        yield
    except FormulaError as error:
        error.args = (f"{error}{remedies(formula, columns)}",)
        raise


def read_arrays(
    endog: Any,
    exog: Any,
    exog_het: Any,
    groups: Any,
    exog_re: Any = None,
    weights: Any = None,
    missing: str = "drop",
    na_values: Any = None,
) -> tuple[Encoding, Rows]:
    """The encoding of arrays is known from their columns' names."""
    _check_missing_option(missing)
    given = {"endog": endog, "exog_het": exog_het, "exog": exog, "exog_re": exog_re}
    frame, layout, arguments = learn_arrays(given, groups)
    factors = tuple(Factor(name, (name,), bare=True) for name in dict.fromkeys(layout.columns))
    recipes = tuple(((name, 0),) for name in layout.columns)
    codes, scope = NaValues.checked(na_values), Scope({})
    opened = Partition(frame, Roles(groups, weights, na_values=codes))
    contents = opened.scan(factors, scope, learn=True)
    name = display_name(contents.domains)
    encoding = Encoding(factors, layout, recipes, scope, None, name, None, None, missing, arguments)
    encoding = replace(encoding, weighted=weights is not None, na_values=codes)
    return _learned(opened, encoding, contents)


def _learned(
    opened: Opened, encoding: Encoding, contents: Contents, doubts: Sequence[str] = ()
) -> tuple[Encoding, Rows]:
    """With the columns' spreads, and its intercept: a column of ones, whatever it is called."""
    rows = _rows(opened, encoding, contents, encoding.factors, doubts)
    layout, extents = encoding.layout, contents.extents
    constants = (
        name
        for name in (*layout.random, *layout.columns)
        if (extents[name].is_constant if name in extents else name == INTERCEPT)
    )
    spreads = {n: s.blurred() for n, s in contents.spreads.items() if s.count}
    layout = replace(layout, constant=next(constants, None))
    encoding = replace(encoding, layout=layout, spreads=spreads)
    return encoding, rows.encoded_by(encoding)


def read_new(
    encoding: Encoding,
    data: Any,
    *,
    groups: Any = None,
    weights: Any = None,
    domains: pd.Index | None = None,
    to_fit: bool = False,
) -> Rows:
    """New rows, with their response. They take the spelling of the known `domains`.

    Rows that are `to_fit` lose their new domains of one row, as those of a fit do.
    """
    frame, roles = _new_data(encoding, data, groups, weights, domains, response=True)
    opened = _open(frame, roles._replace(absorbs=to_fit and encoding.layout.absorbs_intercepts))
    if to_fit and encoding.time is not None and roles.time is None:
        raise InputError(
            f"The new rows lack the time {encoding.time!r}, which shows whether the fit already "
            "has them. Include that column."
        )
    if encoding.weighted and opened.roles.weights is None:
        raise no_weights_error("Learning from new rows")
    contents = opened.scan(encoding.factors, encoding.scope, learn=False)
    if encoding.levels.by_time is not None and not to_fit and contents.spans is not None:
        encoding.levels.by_time.warn_of_new(
            contents.spans[contents.spans.abs() < NEVER].to_numpy().ravel()
        )
    lone = contents.lone[~contents.lone.isin([] if domains is None else domains)]
    return without_lone(_rows(opened, encoding, contents), lone)


def encode_new(
    encoding: Encoding,
    data: Any,
    *,
    groups: Any = None,
    weights: Any = None,
    need_groups: bool = True,
    domains: pd.Index | None = None,
) -> EncodedRows:
    """Rows to predict, which need no response."""
    if is_dask(data):
        raise InputTypeError("This needs the rows in memory. Call .compute() on the Dask frame.")
    frame, roles = _new_data(encoding, data, groups, weights, domains, need_groups)
    return Partition(frame, roles).encode(_as_available(encoding, frame))


def encode_observed(encoding: Encoding, data: Any, groups: Any, weights: Any) -> EncodedRows | None:
    """Among rows to predict, those with a response are complete. None if the frame has none."""
    if is_dask(data) or {*stored_columns(encoding.factors[-1:])} - {*names_in(as_frame(data))}:
        return None
    frame, roles = _new_data(encoding, data, groups, weights, response=True)
    return Partition(frame, roles).encode(encoding.without_membership(), response=True)


def map_encoded(
    encoding: Encoding,
    data: Any,
    function: Callable[[EncodedRows], Any],
    meta: pd.Series,
    *,
    groups: Any = None,
    weights: Any = None,
    need_groups: bool = True,
    domains: pd.Index | None = None,
) -> Any:
    """Lazily apply `function` to each encoded partition of a Dask frame.

    It returns a Series like `meta` on the rows' index, also for no rows.
    """
    frame, roles = _new_data(encoding, data, groups, weights, domains, need_groups)
    opened = DaskFrame(frame, roles)
    encoding = _as_available(encoding, opened.frame)
    return opened.map(encoding.factors[:-1], partial(_on_encoded, function, encoding), meta)


def _as_available(encoding: Encoding, frame: pd.DataFrame) -> Encoding:
    """A chance needs no trials, and known domains need no membership's columns."""
    trials = [factor for factor in encoding.factors if factor.code == encoding.trials]
    if {*stored_columns(trials)} - {*names_in(frame)}:
        encoding = encoding.without_trials()
    if encoding.layout.membership and {*stored_columns(encoding.factors[:-1])} - {*names_in(frame)}:
        return encoding.without_membership()
    return encoding


def _on_encoded(function: Callable[[EncodedRows], Any], encoding: Encoding, part: Partition) -> Any:
    return function(part.encode(encoding))


def _open(data: Any, roles: Roles) -> Opened:
    return (DaskFrame if is_dask(data) else Partition)(data, roles)


def _new_data(
    encoding: Encoding,
    data: Any,
    groups: Any,
    weights: Any,
    domains: pd.Index | None = None,
    need_groups: bool = True,
    response: bool = False,
) -> tuple[Any, Roles]:
    """The frame, with the domains, weights and times that go with it."""
    lagged, time = bool(lags_of(encoding.factors)), None
    need_groups |= lagged or (groups is not None and bool(encoding.levels.groups))
    encoding.require_reusable(response)
    if encoding.arguments is not None:
        frame = frame_of_arrays(data, encoding.arguments, response)
        groups = data.get("groups") if groups is None else groups
        weights = data.get("weights") if weights is None else weights
    else:
        frame = data if is_dask(data) else as_frame(data)
        groups = encoding.groups if groups is None else groups
        known = names_in(getattr(frame, "_meta", frame) if is_dask(frame) else frame)
        if weights is None and encoding.weights in known:
            weights = encoding.weights
        if lagged or encoding.time in known:
            time = encoding.time
        in_groups = encoding.groups if isinstance(encoding.groups, list) else []
        for column in (level.column for level in encoding.levels.groups if need_groups):
            if column not in known and column not in in_groups:
                raise InputError(
                    f"The new rows lack {column!r}, of other_groups, whose effects their domains "
                    "share. Include that column, with a missing label where it is not known."
                )
    if encoding.levels.by_time is not None and time is None:
        raise InputError(
            f"The new rows lack the time {encoding.time!r}, and the fit has an effect for each "
            "time. Include that column."
        )
    if need_groups and groups is None:
        raise InputError(
            "The model's domains were not given as a column name, so the new data need "
            "their own. Pass groups."
        )
    roles = Roles(groups if need_groups else None, weights, time, encoding.na_values)
    roles = roles._replace(labels=encoding.levels.columns)
    by_domain, clock, forms = encoding.membership_only(), encoding.clock, encoding.forms
    return frame, roles._replace(by_domain=by_domain, clock=clock, domains=domains, forms=forms)


def _rows(
    opened: Opened,
    encoding: Encoding,
    contents: Contents,
    learned: Sequence[Factor] = (),
    doubts: Sequence[str] = (),
) -> Rows:
    """Refuse what the scan found to be wrong, before any row of the design is made."""
    # Codes in the response wait, since robust=True may mend them.
    coded, layout, counts = encoding.judged(contents.spreads), encoding.layout, contents.counts
    remark = " New rows are read with the fit's na_values." * bool(encoding.spreads)
    for name in stored_columns(encoding.factors[:-1]):
        if name in coded:
            raise coded[name].error(name, remark)
    counts.check(encoding.missing, lags_of(encoding.factors))
    check_summary_size(len(layout.local), len(layout.columns), len(contents.domains), False)
    if isinstance(opened, DaskFrame):
        rows: Rows = DaskRows(opened, encoding, contents)
    else:
        rows = opened.rows(encoding)
    lost = len(contents.all_domains) - len(contents.domains)
    rows.dropped = Dropped(counts.missing_rows, counts.zero_weight_rows, lost)
    rows.notes, rows.coded_responses = _warnings(rows, contents, learned, doubts), coded
    if contents.spans is not None:
        rows.spans = contents.spans.reindex(rows.domains).to_numpy().T
    if contents.response is not None:
        rows.response = contents.response
        rows.shape_notes = (*contents.response.notes(layout.response),)
        rows.wild_response = contents.response.wild_note(layout.response)
    return rows


def _warnings(
    rows: Rows, contents: Contents, learned: Sequence[Factor], doubts: Sequence[str]
) -> tuple[str, ...]:
    """Give them, and return their texts for the summary."""
    lookalikes = [lookalike_note(rows.domains, display_name(rows.domains))]
    lookalikes += [lookalike_note(f.levels, f.code) for f in learned if f.levels is not None]
    notes: dict[str, type[Warning]] = {text: LabelWarning for text in lookalikes if text}
    notes |= dict.fromkeys([*doubts, *contents.notes], DiffsMixedWarning)
    wild = (extent.note(name) for name, extent in contents.extents.items())
    notes |= {text: OutlierWarning for text in wild if text}
    for text, category in notes.items():
        warn(text, category)
    return tuple(notes)


def require_no_codes(rows: Rows, weighed: Rows | None = None) -> None:
    """In the response. If the rows were `weighed` by robust=True, in those it left standing."""
    for name, spread in rows.coded_responses.items():
        if weighed is None:
            raise spread.error(name, " robust=True can set a few such rows aside.")
        if weighed.holds(name, spread.codes()):
            raise spread.error(name, " robust=True could not set all those rows aside.")


def _check_missing_option(missing: Any) -> None:
    if not isinstance(missing, str) or missing not in ("drop", "raise"):
        raise OptionError(f"missing must be 'drop' or 'raise', not {missing!r}.")


def _spans_constant(layout: Layout, design: Array) -> bool:
    """Whether Z holds the global intercept, as a full spline basis or hand-made dummies do."""
    z = design[:, : len(layout.heterogeneous)]
    constant = design[:, len(layout.local) + layout.common.index(INTERCEPT)]
    if not np.isfinite(design).all():
        return False
    z = z / np.maximum(np.abs(z).max(axis=0), np.finfo(float).tiny)
    residual = constant - z @ np.linalg.lstsq(z, constant, rcond=None)[0]
    return bool(np.abs(residual).max() <= 1e-12 * np.abs(constant).max())
