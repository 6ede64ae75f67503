"""Each subgroup's curve and band, beside its observed means and a sample of its domains."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family
from diffs_mixed.exceptions import LimitError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.prediction.curves import Curves, observed_means
from diffs_mixed.report.plots.figure import INK, LITERAL, finish, new_figure
from diffs_mixed.report.plots.palette import add_legend, colour, marker, percent, short_label
from diffs_mixed.report.plots.sampling import sample_domains, sample_note

_MOST_DOMAINS = 120
_MOST_ROWS = 6000
_MOST_JOINED = 60  # rows of a domain; more are drawn as points
_MOST_TICKS = 12
_MOST_PANELS = 24
_MOST_ACROSS = 4
_HEADROOM = 1.6  # the axis's top over the highest curve or mean


def plot_trajectories(outcomes: Sequence[tuple[Fit, Curves]], panels: bool = False) -> Figure:
    """A panel for each outcome, or with `panels` a row of them. The fits share their subgroups."""
    fit = outcomes[0][0]
    count = len(fit.sizes)
    if panels and count > _MOST_PANELS:
        raise LimitError(f"panels=True is limited to {_MOST_PANELS} subgroups, not {count:,}.")
    each = count if panels else 1
    across = math.ceil(each / math.ceil(each / _MOST_ACROSS))
    down = math.ceil(each / across)
    if each == 1:
        across = min(len(outcomes), 2 + (len(outcomes) != 4))
    shape = math.ceil(len(outcomes) / across) if each == 1 else down * len(outcomes), across
    width, height = (6.4, 3.8) if shape == (1, 1) else (3.8, 3.1) if each == 1 else (2.8, 2.6)
    figure = new_figure(max(6.4, width * across), 0.6 + height * shape[0])
    notes: dict[str, list[str]] = {}  # and the outcomes that each is about
    for number, (own, curves) in enumerate(outcomes):
        start = 1 + number * (1 if each == 1 else down * across)
        first = figure.add_subplot(*shape, start)
        rest = (
            figure.add_subplot(*shape, start + k, sharex=first, sharey=first)
            for k in range(1, each)
        )
        row = [first, *rest]
        notes.setdefault(_draw(row, own, curves), []).append(short_label(curves.scale))
        for k, axes in enumerate(row):
            axes.set_xlabel(short_label(curves.x.name), **LITERAL)
            axes.spines[["top", "right"]].set_visible(False)
            if k % across == 0:
                axes.set_ylabel(textwrap.fill(curves.scale, int(13 * height)), **LITERAL)
            if panels:
                title = (
                    f"Subgroup {short_label(fit.names[k])} ({percent(fit.population_shares[k])})"
                )
                axes.set_title(textwrap.fill(title, 32), fontsize=10, **LITERAL)
    captions = [
        "Subgroup means with 95% bands. Symbols are observed means, larger for more rows.",
        "A domain counts in each by its probability." * (count > 1),
        *(f"{', '.join(of)}: " * (len(notes) > 1) + note for note, of in notes.items() if note),
        "" if panels else add_legend(figure, fit, shares=True),
    ]
    return finish(figure, captions)


def _draw(row: list[Axes], fit: Fit, curves: Curves) -> str:
    """One outcome, in one panel or in one for each subgroup. Returns what the caption must say."""
    for axes in row:  # shared ticks do not share their text's settings
        x, row_x = _on_axis(axes, curves.x, curves.row_x)
    present = np.bincount(curves.row_domains + 1, minlength=len(fit.labels) + 1)[1:]
    most = int(np.clip(_MOST_ROWS / max(present.mean(), 1), 2 * len(fit.sizes), _MOST_DOMAINS))
    samples = sample_domains(fit, most, present > 0)
    row_labels = np.append(fit.labels, -1)[curves.row_domains]
    family = None if fit.generalized is None else fit.generalized.family
    # Lines between a few values would only hide each other.
    has_rows = family is None or not family.is_discrete
    means, highest = observed_means(curves, row_x, fit.membership * fit.sampling_weights), 0.0
    fullest = max(each.rows.max(initial=1) for each in means)
    for k, (domains, axes) in enumerate(zip(samples, cycle(row))):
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
        style: dict[str, Any] = {"color": colour(k), "marker": marker(k), "edgecolors": INK}
        sizes = 10 + 45 * means[k].rows / fullest
        axes.scatter(means[k].x, means[k].y, sizes, lw=0.6, zorder=5, gid="observed", **style)
        highest = np.r_[highest, curves.means[k, seen], means[k].y].max()
    if family is not None and family.is_discrete:
        _show_range(row, family, curves.labels, highest)
    held = {name: f"{name} = {_shown(value)}" for name, value in curves.held.items()}
    matched = ", ".join(held[name] for name in curves.matched)
    data = f"those with {matched}" if matched else "as observed"
    notes = [
        f"The curves are at {', '.join(held.values())}; the data are {data}." * bool(held),
        "Behind them are the domains' own rows." * has_rows,
        sample_note(sum(map(len, samples)), int((present > 0).sum())) * has_rows,
    ]
    return " ".join(filter(None, notes))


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


def _show_range(row: list[Axes], family: Family, labels: pd.Index | None, highest: float) -> None:
    """From the least response up. A vague band must not flatten the curves and means."""
    axes, (low, high) = row[0], family.values(np.array(family.ends))
    if family.name != "ordinal":
        high = min(high, max(each.dataLim.y1 for each in row), _HEADROOM * highest) or 1.0
    elif labels is not None:
        for each in row:
            each.set_yticks(range(len(labels)), [*map(short_label, labels)], **LITERAL)
    elif len(family.levels) <= _MOST_TICKS:
        axes.set_yticks(family.levels)
    axes.set_ylim(low - 0.03 * (high - low), high + 0.03 * (high - low))


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else short_label(value)
