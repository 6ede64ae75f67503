"""Each subgroup's curve and band, over the rows of a sample of its domains."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.prediction.curves import Curves
from diffs_mixed.report.plots.figure import LITERAL, finish, new_figure
from diffs_mixed.report.plots.palette import add_legend, colour, short_label
from diffs_mixed.report.plots.sampling import sample_domains, sample_note

_MOST_DOMAINS = 120
_MOST_ROWS = 6000
_MOST_JOINED = 60  # rows of a domain; more are drawn as points


def plot_trajectories(fit: Fit, curves: Curves) -> Figure:
    figure = new_figure(6.4, 4.4)
    axes = figure.add_subplot()
    x, row_x = _on_axis(axes, curves.x, curves.row_x)
    present = np.bincount(curves.row_domains + 1, minlength=len(fit.labels) + 1)[1:]
    most = int(np.clip(_MOST_ROWS / max(present.mean(), 1), 2 * len(fit.sizes), _MOST_DOMAINS))
    samples = sample_domains(fit, most, present > 0)
    row_labels = np.append(fit.labels, -1)[curves.row_domains]
    for k, domains in enumerate(samples):
        _draw_domains(axes, curves, row_x, domains, colour(k))
        own = row_x[(row_labels == k) & ~np.isnan(row_x)]
        # A polynomial says nothing beyond the bulk of the subgroup's own rows.
        low, high = np.quantile(own, [0.005, 0.995], method="nearest") if len(own) else (0, 0)
        seen = (low <= x) & (x <= high) if low < high else np.ones(len(x), bool)
        axes.fill_between(
            x[seen], *curves.bands[k, seen].T, color=colour(k), alpha=0.25, lw=0, zorder=2
        )
        axes.plot(x[seen], curves.means[k, seen], color="white", lw=3.6, zorder=3)
        axes.plot(x[seen], curves.means[k, seen], color=colour(k), lw=2.2, zorder=4)
    axes.set_xlabel(short_label(curves.x.name), **LITERAL)
    axes.set_ylabel(short_label(fit.problem.basis.layout.response), **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    held = ", ".join(f"{name} = {_shown(value)}" for name, value in curves.held.items())
    notes = [
        "Subgroup means with 95% bands, over the domains' own rows.",
        f"The curves are at {held}." if held else "",
        sample_note(sum(map(len, samples)), len(fit.labels)),
        add_legend(figure, fit),
    ]
    return finish(figure, notes)


def _on_axis(axes: Axes, grid: pd.Series, rows: pd.Series) -> tuple[Array, Array]:
    """Both as numbers, with the axis labelled to suit."""
    if isinstance(grid.dtype, pd.PeriodDtype):
        grid, rows = grid.dt.to_timestamp(), rows.dt.to_timestamp()
    if grid.dtype.kind == "M":
        axes.xaxis_date()
        return date2num(grid), date2num(rows)
    if grid.dtype.kind in "fiu":
        return grid.to_numpy(float), rows.to_numpy(float, na_value=np.nan)
    axes.set_xticks(range(len(grid)), [*map(short_label, grid)], **LITERAL)
    places = pd.Index(grid.tolist()).get_indexer(rows.tolist())
    return np.arange(len(grid), dtype=float), np.where(places < 0, np.nan, places)


def _draw_domains(axes: Axes, curves: Curves, x: Array, domains: Array, color: str) -> None:
    at = np.flatnonzero(np.isin(curves.row_domains, domains))
    at = at[np.lexsort((x[at], curves.row_domains[at]))]
    points = np.c_[x[at], curves.row_y[at]]
    lines = np.split(points, np.flatnonzero(np.diff(curves.row_domains[at])) + 1)
    joined = [line for line in lines if 1 < len(line) <= _MOST_JOINED]
    style: dict[str, Any] = {"color": color, "alpha": 0.3, "zorder": 1}
    axes.add_collection(LineCollection(joined, lw=0.6, **style))
    loose = np.vstack([points[:0], *(line for line in lines if not 1 < len(line) <= _MOST_JOINED)])
    axes.scatter(*loose[:: len(loose) // _MOST_ROWS + 1].T, s=4, lw=0, **style)  # type: ignore[misc]
    axes.autoscale_view()


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else short_label(value)
