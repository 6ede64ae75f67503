"""The heat map of Δ."""

from functools import partial

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm
from matplotlib.figure import Figure

from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.report.plots import chi2_scale, palette
from diffs_mixed.report.plots.figure import (
    INK,
    LITERAL,
    finish,
    new_figure,
    plain_number,
    say_instead,
)
from diffs_mixed.report.plots.sampling import movers, sample_domains, sample_note

MOST_DOMAINS = 400  # about a pixel each
_MOST_NAMED = 40
_STRIP = 0.025  # of the side


def plot_delta(fit: Fit) -> Figure:
    """The heat map of ‖δ_ij‖², ordered by subgroup and then by distance from its centre."""
    figure = new_figure(6.6, 5.6)
    usable, left_out = movers(fit)
    if not usable.any():
        say_instead(figure.subplots(), "No two domains can be compared.")
        return finish(figure, [left_out])
    samples = sample_domains(fit, MOST_DOMAINS, usable)
    parts = [part[np.argsort(fit.distances[part])] for part in samples]
    shown = np.concatenate(parts)
    i, j = np.triu_indices(len(shown), 1)
    values, df = chi2_scale.comparable_differences(fit, shown[i], shown[j])
    delta = np.zeros((len(shown), len(shown)))
    delta[i, j] = delta[j, i] = values

    axes = figure.subplots()
    axes.set_title("Differences between domains, by subgroup")
    _draw_heat(figure, axes, delta, fit)
    _mark_subgroups(axes, np.array([len(part) for part in parts]))
    if len(shown) <= _MOST_NAMED:
        names = [palette.short_label(name) for name in fit.problem.domains[shown]]
        axes.set_yticks(range(len(shown)), names, fontsize=7, **LITERAL)
        figure.set_figwidth(figure.get_figwidth() + 0.06 * max(map(len, names)))
    notes = [
        sample_note(len(shown), int(usable.sum())),
        left_out,
        chi2_scale.approximation_note(fit),
        chi2_scale.rescaling_note(df, fit.own.q),
        "Grey pairs can estimate nothing in common." if (df == 0).any() else "",
        palette.add_legend(figure, fit),
    ]
    return finish(figure, notes)


def _to_scale(values: Array, limit: float, top: float) -> Array:
    """Linear up to the threshold, which is the middle of the scale, and logarithmic above it."""
    above = np.log(np.maximum(values, limit) / limit) / np.log(top / limit)
    return np.minimum(values, limit) / limit + above


def _from_scale(places: Array, limit: float, top: float) -> Array:
    return limit * np.minimum(places, 1) * (top / limit) ** np.maximum(places - 1, 0)


def _draw_heat(figure: Figure, axes: Axes, delta: Array, fit: Fit) -> None:
    limit = chi2_scale.threshold(fit)
    top = max(float(delta[np.isfinite(delta)].max()), 4 * limit)
    forth, back = (partial(f, limit=limit, top=top) for f in (_to_scale, _from_scale))
    norm = FuncNorm((forth, back), vmin=0, vmax=top)
    colours = pyplot.get_cmap("RdBu_r").with_extremes(bad="#999999")
    # With a fixed aspect the layout cuts off the domains' names.
    image = axes.imshow(delta, norm=norm, cmap=colours, interpolation="nearest", aspect="auto")
    bar = figure.colorbar(image, ax=axes, shrink=0.8, label=chi2_scale.DELTA_LABEL)
    ticks = [float(f"{tick:.2g}") for tick in back(np.array([0, 0.5, 1.4, 1.8]))]
    marked = f"{limit:.3g}\nthreshold\nν = {fit.problem.options.nu:g}"
    bar.set_ticks([*ticks, limit], labels=[*map(plain_number, ticks), marked], fontsize=8)
    bar.ax.axhline(limit, color=INK, linewidth=2)


def _mark_subgroups(axes: Axes, sizes: Array) -> None:
    """A strip of colour along two sides, with markers once the colours repeat."""
    total = int(sizes.sum())
    edges, strip = np.r_[0, np.cumsum(sizes)] - 0.5, _STRIP * total
    present = np.flatnonzero(sizes).tolist()
    colours = [palette.colour(k) for k in present]
    place = -0.5 - 1.3 * strip
    starts, lengths = edges[present], sizes[present]
    axes.barh(starts, strip, lengths, left=place, align="edge", color=colours)
    axes.bar(starts, strip, lengths, bottom=place, align="edge", color=colours)
    side = place
    if len(palette.COLOURS) < len(sizes) <= palette.MOST_DISTINCT:
        side -= 1.5 * strip
        for k in present:
            middle, beside = edges[k] + sizes[k] / 2, place - 0.75 * strip
            axes.scatter([middle, beside], [beside, middle], **palette.point_style(k, 900))
    if len(sizes) <= palette.MOST_DISTINCT:
        for draw in axes.hlines, axes.vlines:
            draw(edges[1:-1], edges[0], edges[-1], color=INK, linewidth=0.5)
    axes.set(xlim=(side, edges[-1]), ylim=(edges[-1], side), xticks=[], yticks=[], frame_on=False)
    axes.tick_params(length=0)
    axes.grid(False)
