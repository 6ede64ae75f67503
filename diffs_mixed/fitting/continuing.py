"""New rows under a fit's AR(1) errors, which go on from rows that the fit may not have kept."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.exceptions import DiffsMixedWarning, InputError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.reduce.unordered import (
    UnorderedRows,
    mean_correlation,
    mean_rows,
    with_products,
    working_rows,
)
from diffs_mixed.rows.source import Rows, Summaries

_SLIGHT = 0.1  # a correlation that moves no standard error by much


def follows_in_time(fit: Fit, rows: Rows) -> bool:
    """Whether to decorrelate them. A choice of the fit's own must not refuse rows without order."""
    if fit.serial is None or "correlation" not in fit.automatic:
        return fit.serial is not None
    try:
        rows.spacing()
    except InputError:
        return False
    return True


def last_times(fit: Fit, rows: Rows) -> pd.Series | None:
    """By domain, under AR(1) errors. `rows` are the fit's."""
    if fit.serial is None:
        return None
    times = pd.Series(fit.serial.last.times, fit.problem.domains)
    return times if rows.lone is None else pd.concat([times, rows.lone[0]])


class Joints(NamedTuple):
    """In each of m domains, the new row that is next to the old ones."""

    weights: Array  # (m,)
    design: Array  # (d, m)
    correlations: Array  # (m,) of its error with the nearest old one; 0 if that is allowed for
    follows_last: Array  # (m,) whether it is one row, after the last fitted one


def continued(fit: Fit, old: Rows, rows: Rows, last: pd.Series) -> tuple[Rows, Rows, Joints]:
    """The new rows that count, those with errors independent of each other, and their joints.

    A row at its domain's `last` time only passes its error on.
    """
    assert fit.serial is not None and rows.spans is not None
    decay, (first, final) = fit.serial.decay, rows.spans
    before = last.reindex(rows.domains).to_numpy()
    starts = last if old.spans is None else pd.Series(old.spans[0], old.domains)
    is_later = first > before
    gaps = np.where(is_later, first - before, starts.reindex(rows.domains).to_numpy() - final)
    correlations = decay.over(np.where(gaps > 0, gaps.clip(decay.step), np.inf))
    if not follows_in_time(fit, rows):
        means = mean_rows(rows)
        unordered = UnorderedRows(rows, means, mean_correlation(decay, means.counts))
        is_next = is_later & (means.counts == 1)
        joints = Joints(unordered.mean_weights(), means.design, correlations, is_next)
        return rows, unordered, joints
    ends = pd.concat(rows.ask_by_domain(_ends)).reindex(rows.domains).to_numpy().T
    nearest = np.where(is_later, *np.split(ends, 2))
    joints = Joints(nearest[0], nearest[1:], correlations, is_later)
    given = (first == before) & (final > before).any()  # or else they are refused as repeats
    if given.any():
        spans = np.array([np.where(given, np.nextafter(first, np.inf), first), final])
        kept = ~given | (final > before)
        rows = rows.continuing(last.reindex(rows.domains[given]))
        rows.spans, joints = spans[:, kept], Joints(*(each[..., kept] for each in joints))
    rows = rows.decorrelated(decay)
    return rows, rows, joints


def _ends(part: Any) -> list[pd.DataFrame]:
    """By domain, the weight and design of its first row, and then of its last."""
    ends = part.ends(1, 0), part.ends(0, 1)
    return [pd.DataFrame(np.hstack([np.c_[e.weights, e.design] for e in ends]), part.domains)]


def across_joints(
    fit: Fit, rows: Rows, joints: Joints, transform: Array, old: Summaries, new: Summaries
) -> tuple[Summaries, int]:
    """`new` without what the errors at the joints owe to the `old`, and the count of domains in
    which that had to be foretold from sums."""
    assert fit.serial is not None
    if not joints.correlations.any():
        return new, 0
    own, last = working_rows(rows, transform, joints.weights, joints.design), fit.serial.last
    earlier, shares = _foretold(old, old.domains.get_indexer(new.domains), own)
    at = fit.problem.domains.get_indexer(new.domains)
    at_hand = joints.follows_last & (at >= 0) & ~np.isnan(last.weights[at])
    at = at[at_hand]
    earlier[:, at_hand] = working_rows(rows, transform, last.weights[at], last.design[:, at])
    carried = np.where(at_hand, joints.correlations, np.abs(joints.correlations))
    left = 1 - carried**2 * np.where(at_hand, 1, shares)
    new = with_products(new, own - carried * earlier, 1 / left)
    new = with_products(new, own, -np.ones(len(left)))
    logs = new.log_weight_sum - float(np.log(left).sum())
    return replace(new, log_weight_sum=logs), int((carried[~at_hand] > _SLIGHT).sum())


def _foretold(old: Summaries, at: Array, own: Array) -> tuple[Array, Array]:
    """A stand-in for the nearest old row of the domains `at`, and its error's variance over σ².

    The old rows reach the search only through each domain's own fit, so a new error need only be
    rid of its correlation with that. For a row with local columns u this fit's error correlates
    with the row's as uᵀθ̂ has it. The old u is gone, and the new row's `own` takes its place: that
    is exact for an intercept, and errs toward too little weight for a column that changes.
    """
    local = old.local[..., at]
    if old.sums is not None:
        sums = old.sums[:, at]
        local = np.vstack([sums[None], np.hstack([sums[1 : len(local) + 1, None], local])])
    triangles, u = la.semidefinite_rows(local)[0], len(local)
    lower = la.transpose(triangles[:, :u]).copy()
    is_absent = la.diagonal(lower) == 0
    la.diagonal(lower)[...] += is_absent
    loadings = la.solve_lower(lower, own[:u, None])[:, 0] * ~is_absent
    loadings /= np.sqrt(la.dot(loadings, loadings).clip(1))  # no real row has a leverage above 1
    return la.matvec(la.transpose(triangles), loadings), la.dot(loadings, loadings)


def warn_of_restarts(fit: Fit, restarts: int) -> None:
    remedy = "" if "cov_type" in (c.name for c in fit.choices) else " Use cov_type='cluster'."
    warn(
        f"The AR(1) errors of {counted(restarts, 'domain')} go on from a row that the fit does "
        f"not keep, so the new rows count for less than they could.{remedy} To avoid it, include "
        "each domain's last fitted row in the update, where it is not counted again.",
        DiffsMixedWarning,
    )
