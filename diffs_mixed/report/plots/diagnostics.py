"""The differences within and between subgroups against χ²."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.special import chdtr, chdtri

from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.report.plots import chi2_scale
from diffs_mixed.report.plots.figure import INK, finish, new_figure, plain_number, say_instead
from diffs_mixed.report.plots.sampling import movers, sample_note, sample_pairs

MOST_PAIRS = 50_000  # of each kind
_MOST_QUANTILES = 400
WITHIN, BETWEEN = "within subgroups", "between subgroups"
# From outside the subgroups' palette, and unlike in lightness.
_COLOURS = {WITHIN: "#332288", BETWEEN: "#B8A04A"}


def plot_diagnostics(fit: Fit) -> Figure:
    """A histogram and a quantile plot of ‖δ_ij‖² within and between subgroups, against χ²_q."""
    figure = new_figure(9, 4)
    q, limit = fit.own.q, chi2_scale.threshold(fit)
    samples, notes, dfs = {}, [], []
    for kind in WITHIN, BETWEEN:
        first, second, total = sample_pairs(fit, MOST_PAIRS, within=kind == WITHIN)
        values, df = chi2_scale.comparable_differences(fit, first, second)
        if (df > 0).any():
            samples[kind] = np.sort(values[df > 0])
        dfs.append(df)
        notes.append(sample_note(len(df), total, f"pairs {kind}"))
        notes.append("" if total else f"There are no pairs {kind}.")
    df = np.concatenate(dfs)
    notes += [chi2_scale.rescaling_note(df, q), chi2_scale.approximation_note(fit), movers(fit)[1]]
    if (df == 0).any():
        notes.append(f"Left out: {(df == 0).sum():,} pairs that can estimate nothing in common.")
    if samples:
        left, right = figure.subplots(1, 2)
        _draw_histogram(left, samples, q, limit)
        _draw_quantiles(right, samples, q, limit)
    else:
        say_instead(figure.subplots(), "No two domains can be compared.")
    return finish(figure, notes)


def _draw_histogram(axes: Axes, samples: dict[str, Array], q: int, limit: float) -> None:
    """On a logarithmic axis, since pairs between subgroups can be thousands of times larger."""
    low = min(float(chdtri(q, 0.995)), limit / 2)
    high = max(2 * limit, *(1.01 * values[-1] for values in samples.values()))
    n_bins = int(np.clip(2 * np.sqrt(max(map(len, samples.values()))), 12, 60))
    edges = np.geomspace(low, high, n_bins + 1)
    for kind, values in samples.items():
        shares = np.histogram(values.clip(low), edges)[0] / len(values)
        axes.stairs(shares, edges, fill=True, alpha=0.6, color=_COLOURS[kind], label=kind)
    # The share of χ² in a bin of this width, wherever it is centred.
    grid, half = np.geomspace(low, high, 300), np.sqrt(edges[1] / edges[0])
    axes.plot(grid, chdtr(q, grid * half) - chdtr(q, grid / half), color=INK, label=f"χ²({q})")
    axes.axvline(limit, color=INK, linestyle=":", label=f"threshold {limit:.3g}")
    axes.set(xscale="log", xlabel=chi2_scale.DELTA_LABEL, ylabel="Share of pairs")
    axes.xaxis.set_major_formatter(plain_number)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    if high < 300 * low:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])  # room for the legend
    axes.set_title("Histogram")
    axes.legend(fontsize=8, ncols=2, loc="upper center", framealpha=1, edgecolor="white")


def _draw_quantiles(axes: Axes, samples: dict[str, Array], q: int, limit: float) -> None:
    reach = limit
    for kind, values in samples.items():
        expected = chdtri(q, 1 - (np.arange(len(values)) + 0.5) / len(values))
        # Evenly spaced along the axis, not in probability, so that the tail keeps all its points.
        kept = np.arange(len(values))
        if len(values) > _MOST_QUANTILES:
            steps = np.linspace(expected[0], expected[-1], _MOST_QUANTILES)
            kept = np.unique(np.searchsorted(expected, steps))
        axes.plot(expected[kept], values[kept], ".", color=_COLOURS[kind], label=kind)
        reach = max(reach, expected[-1])
    diagonal = np.linspace(0, reach, 200)
    axes.plot(diagonal, diagonal, color=INK, linewidth=1, label=f"χ²({q})")
    axes.axhline(limit, color=INK, linestyle=":")
    axes.set(xlabel=f"Quantile of χ²({q})", ylabel="Quantile of ‖δ‖²", title="Quantile plot")
    highest = max(values[-1] for values in samples.values())
    if highest > 3 * reach:
        axes.set_yscale("symlog", linthresh=reach, linscale=max(1, np.log10(highest / reach)))
        above = [float(f"{tick:.1g}") for tick in np.geomspace(reach, highest, 4)[1:]]
        linear = [0, float(f"{reach / 2:.1g}"), float(f"{reach:.2g}")]
        axes.set_yticks(sorted({*linear, *above}))
        axes.yaxis.set_major_formatter(plain_number)
        axes.set_ylabel(f"Quantile of ‖δ‖² (logarithmic above {linear[-1]:g})")
        axes.set_ylim(0, 1.5 * highest)
    axes.legend(frameon=False, fontsize=8, loc="lower right")
