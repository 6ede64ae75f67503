"""New rows added to a fit's summaries, without its old rows."""

from dataclasses import astuple, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.options import WILD_CUTOFF, FitOptions
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.columns import sort_order
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import lags_of
from diffs_mixed.design.labels import lookalike_note
from diffs_mixed.design.model_frame import display_name
from diffs_mixed.engine.residuals import sums_at
from diffs_mixed.exceptions import (
    InputError,
    LabelWarning,
    OptionError,
    OutlierWarning,
    StorageError,
)
from diffs_mixed.fitting.auto import robust
from diffs_mixed.fitting.continuing import across_joints, continued, last_times, warn_of_restarts
from diffs_mixed.fitting.domain_terms import updated_first
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.notes import wild_row_notes
from diffs_mixed.fitting.reductions import Reduction, Reductions, reduction_of, with_terms
from diffs_mixed.reduce.reduction import (
    as_summaries,
    orthonormal_reduction,
    reduce_summaries,
    residual_sums,
)
from diffs_mixed.reduce.screening import History, judge
from diffs_mixed.rows.contents import NEVER
from diffs_mixed.rows.joined import JoinedRows
from diffs_mixed.rows.lone import lone_spans, lone_summaries
from diffs_mixed.rows.memory import MemoryRows, varies_error
from diffs_mixed.rows.reading import read_new, require_no_codes
from diffs_mixed.rows.serial import LastRows
from diffs_mixed.rows.source import Dropped, Rows
from diffs_mixed.rows.subgroups import labels_by_domain


class Update(NamedTuple):
    """What to fit, of the old rows and the new together."""

    spec: Encoding
    reductions: Reductions
    options: FitOptions
    new_rows: Rows


def read_update(
    fit: Fit, spec: Encoding, old_rows: Rows, data: Any, groups: Any, weights: Any, subgroups: Any
) -> Update:
    """The last four arguments are the user's, of `results.update`."""
    spec = spec.without_membership() if spec.tries_membership else spec  # it is chosen again
    known = fit.domains if old_rows.lone is None else fit.domains.append(old_rows.lone.index)
    rows = read_new(spec, data, groups=groups, weights=weights, domains=known.copy(), to_fit=True)
    options = _options_for(fit, _known_labels(fit, rows, subgroups))
    spec = replace(spec, weighted=spec.weighted or weights is not None)
    if spec.levels.needs_rows or fit.generalized is not None:
        return Update(spec, _with_all_rows(fit, spec, old_rows, rows), options, rows)
    with tuned_numpy():
        total = _with_new_rows(fit, old_rows, rows)
    return Update(spec, Reductions(total.rows, total), options, rows)


def _with_new_rows(fit: Fit, old_rows: Rows, new_rows: Rows) -> Reduction:
    """Wild ones are weighted down if the fit's were, or if it left that to the data."""
    old, weighed = reduction_of(fit, old_rows), None
    judged, choices = None, {choice.name: choice for choice in old.choices}
    if old.outliers is not None:
        screen = old.outliers.screen
        judged = judge(new_rows, screen, _history(fit, old, screen.transform))
        cutoff, labels = screen.cutoff, [old.outliers.index]
    else:
        total = _joined(fit, old, new_rows)
        # A slip that only a lag reads leaves no domain noisy.
        if "robust" in choices and (
            new_rows.response_lags.columns or robust.has_noisy_domain(total)
        ):
            history = _history(fit, old, old.basis.transform[:-1, :-1])
            screen = history.screen(old.basis, fit.beta_of_rows, fit.estimate.scale, new_rows)
            judged = judge(new_rows, screen, history)
            choices["robust"] = choice = robust.choice_for_new_rows(judged, new_rows.nobs, old)
            cutoff, labels = max(WILD_CUTOFF, choice.value), []
            judged = judged if choice.value else None
    if judged is not None:
        weighed, found = judged.weigh(new_rows, cutoff, last_times(fit, old_rows))
        if len(found.index) > 1:  # a change in the data's level would pass for wild rows
            for note in wild_row_notes(found, new_rows.nobs, "new rows"):
                warn(note.text, OutlierWarning)
        first, *others = [each for each in (*labels, found.index) if len(each)] or [found.index]
        outliers = replace(found, index=first.append(others))
        total = _joined(fit, old, weighed)._replace(outliers=outliers, choices=(*choices.values(),))
    require_no_codes(new_rows, weighed)
    if total.serial and old.serial and (restarts := total.serial.restarts - old.serial.restarts):
        warn_of_restarts(fit, restarts)
    return total._replace(first=updated_first(fit, old_rows, weighed or new_rows, total.rows))


def _with_all_rows(fit: Fit, spec: Encoding, old_rows: Rows, new_rows: Rows) -> Reductions:
    """For a model whose old rows no sums can stand for."""
    if not old_rows.readable:
        what = (
            "other groups, time effects or clusters"
            if spec.levels.needs_rows
            else f"family={fit.problem.options.family!r}"
        )
        raise StorageError(
            f"An update with {what} needs the training rows, which {old_rows.why}. Fit the old "
            "rows and the new together; transfer() needs no old rows."
        )
    require_no_codes(new_rows)
    rows: Rows = JoinedRows(old_rows.encoded_by(spec), new_rows)
    at_old, at_new = (rows.domains.get_indexer(part.domains) for part in (old_rows, new_rows))
    rows.spans = _time_spans(rows.domains, (old_rows.spans, at_old), (new_rows.spans, at_new))
    if spec.levels.needs_rows:  # in one frame, now that times which overlap have been refused
        both = _both_frames(spec, old_rows, new_rows)
        rows = read_new(spec, both, domains=old_rows.domains, to_fit=True)
        at_old = rows.domains.get_indexer(old_rows.domains)
    reductions = Reductions(rows)
    reductions.earlier = _earlier(fit, at_old, len(rows.domains))
    return reductions


def _both_frames(spec: Encoding, old_rows: Rows, new_rows: Rows) -> pd.DataFrame:
    """Without the new rows that repeat old ones, which only served their lags."""
    is_named = spec.groups is not None and (spec.weights is not None or not spec.weighted)
    if not (isinstance(old_rows, MemoryRows) and isinstance(new_rows, MemoryRows) and is_named):
        raise OptionError(
            "An update with other groups, time effects or clusters needs pandas frames whose "
            "groups and weights are columns. Fit the old rows and the new together."
        )
    old, new = old_rows.used_columns(), new_rows.used_columns()
    if lacking := [name for name in spec.levels.columns if name not in new]:
        raise InputError(f"The new rows lack {quoted(lacking)}, which the fit needs. Include it.")
    both = pd.concat([old, new], ignore_index=True)
    if not lags_of(spec.factors):
        return both
    return both.drop_duplicates([*old_rows.domains.names, spec.time], ignore_index=True)


def _earlier(fit: Fit, at: Array, n_domains: int) -> Array:
    """See `Reduction`. The fit's domains are now `at` these positions."""
    earlier = np.zeros(n_domains, np.int64)
    if fit.grouping.names is None:
        earlier[at] = fit.names[fit.labels]
    return earlier


def _history(fit: Fit, old: Reduction, transform: Array) -> History:
    return History.of(fit.problem.domains, old.basis, old.data, old.residual_sums, transform)


def _joined(fit: Fit, old: Reduction, new_rows: Rows) -> Reduction:
    old_rows, known, serial = old.rows, fit.problem.domains, old.serial
    independent, transform = new_rows, old.basis.transform
    if (last := last_times(fit, old_rows)) is not None:
        new_rows, independent, joints = continued(fit, old_rows, new_rows, last)
    new = independent.summarise(transform, old.data.within_by_domain is not None)
    total = as_summaries(old.data, known)
    waiting = [rows.lone for rows in (old_rows, new_rows) if rows.lone is not None]
    lone, joining = pd.concat(waiting) if waiting else None, None
    if lone is not None:
        joins = lone.index.isin(new.domains)
        joining = lone[joins]
        lone = None if joins.all() else lone[~joins]
        total += lone_summaries(joining, transform, old.data.u, new.rest is not None)
    if serial is not None:
        new, restarts = across_joints(fit, new_rows, joints, transform, total, new)
    total += new
    if np.array_equal(sort_order(known), np.arange(len(known))):  # or else the user's order stays
        total = total.in_order(sort_order(total.domains))
    domains = total.domains.set_names(known.names)
    at_old, at_new = domains.get_indexer(known), domains.get_indexer(new.domains)
    notes = (*old_rows.notes, *new_rows.notes)
    if (lookalikes := lookalike_note(domains, display_name(domains))) and lookalikes not in notes:
        warn(lookalikes, LabelWarning)
        notes += (lookalikes,)
    dropped = Dropped(*np.add(astuple(old_rows.dropped), astuple(new_rows.dropped)).tolist())
    nobs, notes = int(total.counts.sum()), tuple(dict.fromkeys(notes))
    parts = [(old_rows.spans, at_old), (new_rows.spans, at_new)]
    if joining is not None and old_rows.spans is not None:
        parts.append((lone_spans(joining), domains.get_indexer(joining.index)))
    spans = _time_spans(domains, *parts)
    why = "an update does not keep"
    rows = Rows(new_rows.layout, domains, nobs, dropped, notes, why, spans, lone)

    basis, data = orthonormal_reduction(total, rows.layout, transform)
    if rows.layout.membership:
        basis, data = with_terms(basis, data, _membership_columns(fit, new_rows, at_old, at_new))
    if data.within_by_domain is not None:
        sums = sums_at(data, data.within_fit.beta)
    else:  # a wide design, where they serve only the notes: each part's about its own fit
        sums = np.zeros(len(domains))
        sums[at_old] = old.residual_sums
        sums[at_new] += residual_sums(new_rows, old.basis, reduce_summaries(new, data.q))
        sums *= (basis.transform[-1, -1] / old.basis.transform[-1, -1]) ** 2
    earlier = _earlier(fit, at_old, len(domains))
    if serial is not None:
        assert spans is not None and last is not None
        times = LastRows.at(
            np.fmax(spans[1], last.reindex(domains).to_numpy()), len(basis.transform)
        )
        serial = replace(serial, last=times, products=None, restarts=serial.restarts + restarts)
    learned = sums, None, old.lag_correlation
    return Reduction(rows, basis, data, *learned, earlier, old.choices, serial)


def _time_spans(domains: pd.Index, *parts: tuple[Array | None, Array]) -> Array | None:
    """(2, M) from those of the old rows, the new and any more, each with its positions."""
    if all(spans is None for spans, _ in parts):
        return None
    first, last = both = np.full((2, len(parts), len(domains)), [[[NEVER]], [[-NEVER]]])
    for j, (spans, at) in enumerate(parts):
        if spans is not None:
            both[:, j][:, at] = spans
    if (overlap := ((first <= last[1]) & (first[1] <= last)).sum(axis=0) > 1).any():
        raise InputError(
            f"The new rows of domain {quoted(domains[overlap])} reach into the times that the fit "
            "already has there, so rows could count twice. Pass only each domain's later rows, and "
            "the earlier ones that their lags need; to fill gaps, fit all the rows again."
        )
    return np.array([first.min(axis=0), last.max(axis=0)])


def _membership_columns(fit: Fit, new_rows: Rows, at_old: Array, at_new: Array) -> Array:
    mapping, terms = fit.problem.basis.terms_map, fit.problem.data.terms
    assert mapping is not None and terms is not None
    old, new = np.linalg.solve(mapping, terms)[1:], new_rows.membership_columns()
    columns = np.full((len(old), max(at_old.max(), at_new.max()) + 1), np.nan)
    columns[:, at_old] = old
    for j, name in enumerate(new):
        differs = np.abs(columns[j, at_new] - new[name]) > 1e-8 * np.abs(old[j]).max()
        if differs.any():
            raise varies_error(str(name), new.index[differs])
    columns[:, at_new] = new.to_numpy().T
    return columns


def _options_for(fit: Fit, subgroups: Any) -> FitOptions:
    """Limits that the fit read off its rows are read again, since new rows may pass them."""
    is_chosen = any(choice.name == "limits" for choice in fit.choices)
    return replace(fit.asked, subgroups=subgroups, limits=None if is_chosen else fit.asked.limits)


def _known_labels(fit: Fit, new_rows: Rows, given: Any) -> dict[Any, Any] | None:
    """Of old domains and new, if the fit's partition was given. `given` labels the new rows."""
    original = fit.problem.options.subgroups
    if original is None:
        if given is not None:
            raise OptionError("The fit found its own subgroups, so update takes no subgroups=.")
        return None
    labels = dict(zip(fit.problem.domains, fit.names.take(fit.labels), strict=True))
    if given is None and not isinstance(original, pd.Series):
        given = (
            original if isinstance(original, dict) or original in new_rows.column_names else None
        )
    new = {} if given is None else labels_by_domain(given, new_rows).to_dict()
    if changed := [domain for domain, label in new.items() if labels.get(domain, label) != label]:
        raise InputError(
            f"The new rows put domain {quoted(changed[:3])} in another subgroup than the fit has. "
            "Correct them; to move a domain, call fit(subgroups=...) after the update."
        )
    labels |= new
    if lacking := [domain for domain in new_rows.domains if domain not in labels]:
        raise InputError(
            f"The fit's subgroups were given, and domain {quoted(lacking[:3])} has none. Pass "
            "update a column name or a mapping as subgroups=."
        )
    return labels
