"""A forest plot of each domain's predicted coefficient."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.report.plots.figure import INK, LITERAL, finish, new_figure, plain_number
from diffs_mixed.report.plots.palette import add_legend, colour, marker, short_label
from diffs_mixed.report.plots.sampling import sample_note

_MOST_NAMED = 80
_NAMED_OF_MANY = 45
_MOST_DRAWN = 2000
_RATIOS = {"logit": "Odds ratio", "log": "Rate ratio"}


def plot_domains(
    fit: Fit, table: pd.DataFrame, centres: Array, term: str, alpha: float, as_ratios: bool
) -> Figure:
    """`table` has some rows of `domain_table`, and `centres` (K,) are the subgroups' values."""
    known = table.dropna(subset="estimate").sort_values("estimate", kind="stable")
    if known.empty:
        raise IdentificationError(f"The data determine {term!r} in none of these domains.")
    drawn = known.iloc[_spaced(len(known), _MOST_DRAWN)]
    count, labels = len(drawn), fit.names.get_indexer(drawn["subgroup"])
    named = _spaced(count, count if count <= _MOST_NAMED else _NAMED_OF_MANY)
    is_named = np.isin(np.arange(count), named)
    estimate, lower, upper = drawn[["estimate", "lower", "upper"]].to_numpy().T
    figure = new_figure(6.0, max(2.8, 1.6 + 0.135 * len(named)))
    axes = figure.add_subplot()
    for k in np.unique(labels):
        rest, own = (np.flatnonzero((labels == k) & part) for part in (~is_named, is_named))
        axes.hlines(rest, lower[rest], upper[rest], colour(k), lw=0.5, alpha=0.3, zorder=1)
        axes.hlines(own, lower[own], upper[own], colour(k), lw=1.4, zorder=2)
        axes.scatter(estimate[own], own, 20, colour(k), marker=marker(k), ec=INK, lw=0.4, zorder=3)
        axes.axvline(float(centres[k]), color=colour(k), ls="--", lw=0.8, zorder=0)
    if lower.min() < as_ratios < upper.max():
        axes.axvline(float(as_ratios), color=INK, lw=0.6, zorder=0)
    size = 9 if count < 20 else 7.5
    axes.set_yticks(named, [*map(short_label, drawn.index[named])], fontsize=size, **LITERAL)
    axes.set_ylim(count * np.array([0, 1]) - 0.5 + 0.4 * count / len(named) * np.array([-1, 1]))
    axes.grid(axis="y", color="#eeeeee", lw=0.5)
    axes.set_axisbelow(True)
    axes.set_ylabel(short_label(tuple(name or "domain" for name in table.index.names)), **LITERAL)
    scale = (
        ""
        if fit.generalized is None or fit.generalized.family.has_scale
        else fit.generalized.family.link
    )
    label = f"Coefficient of {short_label(term)}" + f" ({scale} scale)" * bool(scale)
    if as_ratios:
        label = f"{_RATIOS.get(scale, 'Exponentiated coefficient')} of {short_label(term)}"
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(plain_number)
        is_narrow = upper.max() < 4 * lower.min()
        axes.xaxis.set_minor_formatter(plain_number if is_narrow else NullFormatter())
    axes.set_xlabel(label, **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    left_out = len(table) - len(known)
    notes = [
        f"Each domain's predicted coefficient, with its {100 * (1 - alpha):g}% interval.",
        "It borrows from the others, and so lies nearer to their mean than its rows alone suggest.",
        "Dashed lines are the subgroups' own."
        if len(centres) > 1
        else "The dashed line is the mean.",
        sample_note(count, len(known)),
        f"Names are given for {len(named)}, at even steps of rank." * (len(named) < count),
        f"Left out: {counted(left_out, 'domain')} without an estimate." * bool(left_out),
        add_legend(figure, fit) if len(centres) > 1 else "",
    ]
    return finish(figure, notes)


def _spaced(count: int, most: int) -> Array:
    """Even steps from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
