"""The subgroups by longitude and latitude."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from diffs_mixed.base.text import counted
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.report.plots import palette
from diffs_mixed.report.plots.figure import finish, new_figure
from diffs_mixed.report.plots.locations import coordinates
from diffs_mixed.report.plots.sampling import sample_domains, sample_note

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DOMAINS = 10_000


def plot_map(fit: Fit, locations: pd.DataFrame) -> Figure:
    """A point for each domain, from a frame of `longitude` and `latitude` by domain."""
    places = coordinates(locations, fit.problem.domains)
    placed = np.isfinite(places[:, 0])
    shown = np.concatenate(sample_domains(fit, MOST_DOMAINS, placed))

    figure = new_figure(7.4, 4.8)
    axes = figure.subplots()
    symbols = fit.labels[shown] % palette.MOST_DISTINCT
    for k in np.unique(symbols):
        axes.scatter(*places[shown[symbols == k]].T, **palette.point_style(k, len(shown)))
    # A degree of longitude shrinks towards the poles.
    middle = (places[shown, 1].min() + places[shown, 1].max()) / 2
    axes.set_aspect(1 / max(np.cos(np.radians(middle)), 0.1), adjustable="datalim")
    axes.set(xlabel="Longitude (°)", ylabel="Latitude (°)", title="Subgroups by place")
    notes = [sample_note(len(shown), int(placed.sum())), palette.add_legend(figure, fit)]
    if not placed.all():
        notes.append(f"Left out: {counted(int((~placed).sum()), 'domain')} with no place.")
    return finish(figure, notes)
