"""Each subgroup's survival, as fitted and as observed."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.survival import kaplan_meier
from diffs_mixed.report.plots.figure import LITERAL, finish, new_figure
from diffs_mixed.report.plots.palette import add_legend, colour

_LEAST_AT_RISK = 3.0  # domains; the steps of fewer are noise
_MOST_BANDS = 8
_VAGUEST = 3.0  # error of a log hazard; a subgroup without events has a band that fills the plot


def plot_survival(fit: Fit) -> Figure:
    study = fit.study
    assert study is not None and study.hazards is not None
    (entry, times, _), (steps, observed, at_risk) = study.cohort.events, kaplan_meier(study)
    # A handful of early entrants would otherwise set the level of a whole curve.
    start = np.quantile(entry[times > 0], min(10 / len(times), 0.1))
    grid = np.linspace(start, times.max(), 201)[1:]
    fitted, errors = study.hazards.since(start, grid)
    figure = new_figure(6.4, 4.4)
    axes = figure.subplots()
    for k in range(count := len(fit.sizes)):
        if count <= _MOST_BANDS and errors[k, -1] < _VAGUEST:
            widths = np.exp(np.outer([-1, 1], ndtri(0.975) * errors[k].clip(max=50)))
            axes.fill_between(grid, *np.exp(-fitted[k] * widths), color=colour(k), alpha=0.15, lw=0)
        axes.plot(np.r_[start, grid], np.exp(-np.r_[0, fitted[k]]), color=colour(k))
        shown = (steps > start) & (at_risk[k] >= _LEAST_AT_RISK * study.weights.mean())
        curve = np.cumprod(np.r_[1, 1 - observed[k, shown]])
        axes.step(np.r_[start, steps[shown]], curve, where="post", color=colour(k), lw=0.8, ls="--")
    axes.set(xlim=(start, times.max()), ylim=(0, 1.02))
    axes.set_xlabel(str(study.cohort.event[-2]), **LITERAL)
    axes.set_ylabel(f"Share without the event ({study.cohort.event[-1]})", **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    caption = (
        "Solid: the fitted Weibull curves, with 95% bands. Dashed: Kaplan–Meier estimates, in "
        "which a domain counts by its probability of the subgroup."
    )
    since = f"Both are for those free of it at {start:.3g}." * bool(start)
    return finish(figure, [caption, since, add_legend(figure, fit, shares=True)])
