"""The criterion by count."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from diffs_mixed.base.text import counted
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.report.plots.figure import INK, finish, new_figure, plain_number, say_instead

_LINEAR_UP_TO = 10.0  # differences of BIC that can still change the choice
_MOST_COUNTS_ON_A_LINEAR_AXIS = 60


def plot_selection(fit: Fit) -> Figure:
    """Each candidate's criterion against its count, with the chosen one ringed."""
    figure, table = new_figure(6.4, 4.2), fit.grouping.selection.copy()
    axes = figure.subplots()
    axes.set_title("Choice of the number of subgroups")
    table["criterion"] = table["criterion"].astype(float)
    table["converged"] = table["converged"].ne(False) if "converged" in table else True
    scored = table[np.isfinite(table["criterion"])]
    if scored.empty:
        fitted = counted(fit.estimate.n_subgroups, "subgroup")
        say_instead(axes, f"No counts were compared by a criterion. The fit has {fitted}.")
        return finish(figure, [])

    searched = "n_domains" in table
    notes = []
    if searched:
        notes.append(_draw_stages(axes, scored, len(fit.labels)))
    else:
        _draw_path(axes, scored)
    notes.append(_compress_scale(axes, scored["criterion"]))
    notes.append(_unlike_note(scored))
    unfinished = scored[~scored["converged"]]
    if len(unfinished):
        label = "stopped early: an upper bound" if searched else "did not converge"
        _draw_rows(axes, unfinished, "v", color=INK, markerfacecolor="white", label=label)
    chosen = scored[scored["chosen"].astype(bool)]
    if len(chosen):
        label = f"chosen: {int(chosen['n_subgroups'].iloc[0])}"
        _draw_rows(axes, chosen, "o", color="#AA3377", fillstyle="none", ms=14, mew=2, label=label)
    if len(scored) < len(table):
        notes.append(f"Left out: {counted(len(table) - len(scored), 'candidate')} with no value.")
    if scored["n_subgroups"].max() > _MOST_COUNTS_ON_A_LINEAR_AXIS * scored["n_subgroups"].min():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(plain_number)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("Number of subgroups")
    axes.legend(fontsize=8)
    return finish(figure, notes)


def _unlike_note(table: pd.DataFrame) -> str:
    """A count that alone has variances by subgroup can lie far below its neighbours."""
    if (table.filter(["re_var", "resid_var", "skewed"]).nunique() <= 1).all():
        return ""
    return "The candidates also differ in their variances or shape: see results.selection."


def _draw_rows(axes: Axes, rows: pd.DataFrame, shape: str, **style: object) -> None:
    points = rows["n_subgroups"].to_numpy(float), rows["criterion"].to_numpy(float)
    axes.plot(*points, shape, **style)  # type: ignore[arg-type]


def _draw_stages(axes: Axes, table: pd.DataFrame, n_domains: int) -> str:
    """A line for each sample of the default search, darker as the sample grows."""
    stages = list(table.groupby("n_domains"))
    for (size, rows), grey in zip(stages, np.linspace(0.1, 0.7, len(stages))[::-1], strict=True):
        label = f"{'all' if size == n_domains else 'a sample of'} {counted(size, 'domain')}"
        rows = rows.sort_values("n_subgroups")
        marked = rows["converged"].tolist()
        _draw_rows(axes, rows, "o-", color=f"{grey:.2f}", markevery=marked, ms=5, label=label)
    axes.set_ylabel("Criterion above the best (lower is better)")
    if len(stages) == 1:
        return ""
    return "Each line is measured from its own best, so compare only along a line."


def _compress_scale(axes: Axes, criteria: pd.Series) -> str:
    """Keep the neighbourhood of the best in view when the criteria are measured from it."""
    lowest, highest = criteria.min(), criteria.max()
    if lowest != 0 or highest <= 5 * _LINEAR_UP_TO:
        return ""
    axes.set_yscale("symlog", linthresh=_LINEAR_UP_TO)
    axes.set_yticks([0, _LINEAR_UP_TO / 2, *10 ** np.arange(1, np.log10(1.6 * highest))])
    axes.yaxis.set_major_formatter(plain_number)
    axes.set_ylim(-1.5, 1.6 * highest)
    return f"The scale is logarithmic above {_LINEAR_UP_TO:g}."


def _draw_path(axes: Axes, table: pd.DataFrame) -> None:
    """A tuning path can reach one count several times: the line joins the best of each."""
    finished = table[table["converged"]]
    best = finished.sort_values(["n_subgroups", "criterion"]).drop_duplicates("n_subgroups")
    if len(best) < len(finished):
        _draw_rows(axes, finished, ".", color="0.6", label="other settings")
    if len(best):
        _draw_rows(axes, best, "o-", color=INK, ms=5, label="best for the count")
    axes.set_ylabel("Criterion (lower is better)")
