"""Plots of a fit, a file for each. They need the `plot` extra, so import them when needed."""

from diffs_mixed.report.plots.delta import plot_delta
from diffs_mixed.report.plots.diagnostics import plot_diagnostics
from diffs_mixed.report.plots.domains import plot_domains
from diffs_mixed.report.plots.map import plot_map
from diffs_mixed.report.plots.selection import plot_selection
from diffs_mixed.report.plots.subgroups import plot_subgroups
from diffs_mixed.report.plots.survival import plot_survival
from diffs_mixed.report.plots.trajectories import plot_trajectories

__all__ = [
    "plot_delta",
    "plot_diagnostics",
    "plot_domains",
    "plot_map",
    "plot_selection",
    "plot_subgroups",
    "plot_survival",
    "plot_trajectories",
]
