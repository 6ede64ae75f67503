"""A subgroup's colour and marker, which depend only on its position in the fit."""

import math
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diffs_mixed.fitting.fit import Fit
from diffs_mixed.report.plots.figure import INK, LITERAL

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
MARKERS = ("o", "^", "s", "X", "D", "v", "P", "*")
MOST_DISTINCT = len(COLOURS) * len(MARKERS)
_LEGEND_ROWS = 20
_LONGEST_LABEL = 40


def colour(k: int) -> str:
    return COLOURS[k % len(COLOURS)]


def marker(k: int) -> str:
    return MARKERS[k // len(COLOURS) % len(MARKERS)]


def point_style(k: int, n_points: int) -> dict[str, Any]:
    """Arguments of `scatter`, for a panel that holds `n_points` in all."""
    crowded = n_points > 1000
    return {
        "color": colour(k),
        "marker": marker(k),
        "s": min(45.0, max(5.0, 700 / math.sqrt(max(n_points, 1)))),
        "edgecolors": INK,  # yellow needs an outline on white
        "linewidths": 0.1 if crowded else 0.3,
        "rasterized": crowded,
    }


def short_label(label: Any) -> str:
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    text = text.removesuffix(" 00:00:00")
    if len(text) <= _LONGEST_LABEL:
        return text
    # Long labels tend to differ at one end or the other.
    return f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 + 1 :]}"


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else "<0.1%"


def add_legend(figure: Figure, fit: Fit, shares: bool = False) -> str:
    """List the subgroups beside the plot, widening the figure. Returns a note, if one is due."""
    count = min(len(fit.sizes), MOST_DISTINCT)
    handles = [
        Line2D([], [], ls="", marker=marker(k), color=colour(k), mec=INK, mew=0.4, ms=7)
        for k in range(count)
    ]
    sizes = [*map(percent, fit.population_shares)] if shares else [f"{n:,}" for n in fit.sizes]
    labels = [f"{short_label(fit.names[k])} ({sizes[k]})" for k in range(count)]
    columns = math.ceil(count / _LEGEND_ROWS)
    legend = figure.legend(
        handles,
        ["label"] * count,  # set below: matplotlib drops entries that start with an underscore
        loc="outside right upper",
        title="Subgroup\n(share)" if shares else "Subgroup\n(domains)",
        ncols=columns,
        frameon=False,
        fontsize=8,
        title_fontsize=9,
        handletextpad=0.2,
        columnspacing=0.6,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)
    figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
    if count < len(fit.sizes):
        return f"Symbols repeat after the first {count} of {len(fit.sizes):,} subgroups."
    return ""
