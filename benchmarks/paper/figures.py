"""The figures: the simulated cases by factor, and the real data by method."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.paper import simulated
from benchmarks.paper.protocol import METHODS
from benchmarks.paper.tables import MEASURES

# Okabe and Ito's colours. Many methods tie, so hollow markers of falling size keep all in sight.
_COLOURS = ("#000000", "#777777", "#E69F00", "#56B4E9", "#009E73", "#D55E00", "#CC79A7", "#0072B2")
_STYLES = {
    method: {"color": colour, "marker": marker, "markersize": size, "markerfacecolor": "none"}
    for method, colour, marker, size in zip(
        METHODS, _COLOURS, "oos^vDx+", (11, 8, 6, 6, 6, 5, 6, 7), strict=True
    )
}
_FACTORS = {"M": "Domains M", "S": "Subgroups S", "p=q": "Columns p = q", "n": "Rows a domain n"}
_SIMULATED_MEASURES = ("exact", "nmi", "theta_error", "error_nearest", "seconds")
_REAL_MEASURES = ("error_nearest", "error_residual", "error_six_rows", "seconds")


def simulation_figure(records: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 12), layout="constrained")
    grid = figure.subplots(len(_SIMULATED_MEASURES), len(_FACTORS), sharex="col", sharey="row")
    for row, measure in zip(grid, _SIMULATED_MEASURES, strict=True):
        means = records.pivot_table(measure, "case", "method", sort=False)
        for axes, (factor, levels) in zip(row, simulated.LEVELS.items(), strict=True):
            lines = means.reindex([simulated.case_name(factor, level) for level in levels])
            for method in lines:
                axes.plot(levels, lines[method], label=method, linewidth=1, **_STYLES[method])
            axes.set(xticks=levels, xlabel=_FACTORS[factor], ylabel=MEASURES[measure])
            if measure not in ("exact", "nmi"):
                axes.set_yscale("log")
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter(NullFormatter())
            axes.grid(alpha=0.25)
            axes.label_outer()
    figure.align_ylabels()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def real_figure(records: pd.DataFrame) -> Figure:
    cases = records["case"].unique()
    figure = Figure(figsize=(11, 0.4 + 2.6 * len(cases)), layout="constrained")
    grid = figure.subplots(len(cases), len(_REAL_MEASURES), sharey=True, squeeze=False)
    for row, case in zip(grid, cases, strict=True):
        for axes, measure in zip(row, _REAL_MEASURES, strict=True):
            for method, own in records[records["case"] == case].groupby("method", sort=False):
                style = _STYLES[str(method)] | {"markersize": 7}
                axes.errorbar(own[measure].mean(), method, xerr=own[measure].std(), **style)
            axes.set_xlabel(MEASURES[measure])
            axes.grid(alpha=0.25)
        row[0].set_ylabel(case, fontweight="bold")
    grid[0, 0].invert_yaxis()
    figure.suptitle("Mean and standard deviation over splits; lower is better")
    return figure
