"""Each subgroup's curve and band, beside its observed means and a sample of its domains."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.prediction.curves import Curves, ObservedMeans, observed_means
from diffs_mixed.report.plots.figure import INK, LITERAL, finish, new_figure
from diffs_mixed.report.plots.palette import add_legend, colour, marker, short_label
from diffs_mixed.report.plots.sampling import sample_domains, sample_note

_MOST_DOMAINS = 120
_MOST_ROWS = 6000
_MOST_JOINED = 60  # rows of a domain; more are drawn as points
_MOST_TICKS = 12
_HEADROOM = 1.6  # the axis's top over the highest curve or mean


def plot_trajectories(fit: Fit, curves: Curves) -> Figure:
    figure = new_figure(6.4, 4.4)
    axes = figure.add_subplot()
    x, row_x = _on_axis(axes, curves.x, curves.row_x)
    present = np.bincount(curves.row_domains + 1, minlength=len(fit.labels) + 1)[1:]
    most = int(np.clip(_MOST_ROWS / max(present.mean(), 1), 2 * len(fit.sizes), _MOST_DOMAINS))
    samples = sample_domains(fit, most, present > 0)
    row_labels = np.append(fit.labels, -1)[curves.row_domains]
    family = None if fit.generalized is None else fit.generalized.family
    # Lines between a few values would only hide each other.
    has_rows = family is None or not family.is_discrete
    means, highest = observed_means(curves, row_x, fit.membership), 0.0
    for k, domains in enumerate(samples):
        if has_rows:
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
        highest = np.r_[highest, curves.means[k, seen], means[k].y].max()
    _draw_means(axes, means)
    if family is not None and family.is_discrete:
        _show_range(axes, family, curves.labels, highest)
    axes.set_xlabel(short_label(curves.x.name), **LITERAL)
    axes.set_ylabel(textwrap.fill(curves.scale, 50), **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    held = ", ".join(f"{name} = {_shown(value)}" for name, value in curves.held.items())
    notes = [
        "Subgroup means with 95% bands" + (", over the domains' own rows." if has_rows else "."),
        "Symbols are observed means, larger for more rows.",
        "A domain counts in each by its probability." if len(means) > 1 else "",
        f"The curves are at {held}; the data are as observed." if held else "",
        sample_note(sum(map(len, samples)), len(fit.labels)) if has_rows else "",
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


def _draw_means(axes: Axes, means: list[ObservedMeans]) -> None:
    most = max(each.rows.max(initial=1) for each in means)
    for k, (x, y, rows) in enumerate(means):
        style: dict[str, Any] = {"color": colour(k), "marker": marker(k), "edgecolors": INK}
        axes.scatter(x, y, 10 + 45 * rows / most, lw=0.6, zorder=5, gid="observed", **style)


def _show_range(axes: Axes, family: Family, labels: pd.Index | None, highest: float) -> None:
    """From the least response up. A vague band must not flatten the curves and means."""
    low, high = family.values(np.array(family.ends))
    if family.name != "ordinal":
        high = min(high, axes.dataLim.y1, _HEADROOM * highest) or 1.0
    elif labels is not None:
        axes.set_yticks(range(len(labels)), [*map(short_label, labels)], **LITERAL)
    elif len(family.levels) <= _MOST_TICKS:
        axes.set_yticks(family.levels)
    axes.set_ylim(low - 0.03 * (high - low), high + 0.03 * (high - low))


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else short_label(value)
