"""New rows under a fit's AR(1) errors, which go on from rows that the fit does not keep."""

import numpy as np
import pandas as pd

from diffs_mixed.base.text import counted
from diffs_mixed.base.warn import warn
from diffs_mixed.exceptions import DiffsMixedWarning, InputError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.rows.source import Rows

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


def continued(fit: Fit, rows: Rows, last: pd.Series) -> tuple[Rows, int]:
    """The rows with independent errors, and the count of domains that had to start afresh.

    A row at its domain's `last` time only passes its error on.
    """
    assert fit.serial is not None and rows.spans is not None
    if not follows_in_time(fit, rows):
        return rows, len(rows.domains)
    decay, (first, final) = fit.serial.decay, rows.spans
    before = last.reindex(rows.domains).to_numpy()
    given = (first == before) & (final > before).any()  # or else they are refused as repeats
    gaps = (first - before)[~given & ~np.isnan(before)]
    restarts = int((np.abs(decay.over(gaps.clip(decay.step))) > _SLIGHT).sum())
    if given.any():
        spans = np.array([np.where(given, np.nextafter(first, np.inf), first), final])
        rows = rows.continuing(last.reindex(rows.domains[given]))
        rows.spans = spans[:, ~given | (final > before)]
    return rows.decorrelated(decay), restarts


def warn_of_restarts(fit: Fit, restarts: int) -> None:
    remedy = "" if "cov_type" in (c.name for c in fit.choices) else " Use cov_type='cluster'."
    warn(
        f"The AR(1) errors of {counted(restarts, 'domain')} start afresh, which loses precision "
        f"and can pass for subgroups.{remedy} To avoid it, include each domain's last fitted row "
        "in the update, where it is not counted again.",
        DiffsMixedWarning,
    )
