"""The subgroups by longitude and latitude, from a user's table of places."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from diffs_mixed.base.text import counted, quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.report.plots import palette
from diffs_mixed.report.plots.figure import finish, new_figure
from diffs_mixed.report.plots.sampling import sample_domains, sample_note

MOST_DOMAINS = 10_000
_DEGREES = {"longitude": (-180, 360), "latitude": (-90, 90)}


def plot_map(fit: Fit, locations: pd.DataFrame) -> Figure:
    """A point for each domain, from a frame of `longitude` and `latitude` by domain."""
    places = _coordinates(locations, fit.problem.domains)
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


def _coordinates(locations: Any, domains: pd.Index) -> Array:
    """(M, 2) longitude and latitude; NaN where the table has a domain but not its place."""
    frame = locations.to_pandas() if hasattr(locations, "to_pandas") else locations
    if not isinstance(frame, pd.DataFrame):
        raise InputTypeError(
            "locations must be a DataFrame with the columns longitude and latitude, not "
            f"{type(locations).__name__}."
        )
    for name in _DEGREES:
        if list(frame.columns).count(name) != 1:
            raise InputError(
                f"locations needs one column named {name!r}, but its columns are "
                f"{_quoted(frame.columns, 10)}. Rename one with .rename(columns=...)."
            )
    labels = _labels(frame, domains)
    comparable = labels.nlevels == domains.nlevels and len(labels)
    owners = domains.get_indexer(labels) if comparable else np.full(len(labels), -1)
    absent = np.setdiff1d(np.arange(len(domains)), owners)
    if len(absent):
        raise InputError(_unmatched_message(domains, absent, labels))

    used, owners = frame[owners >= 0], owners[owners >= 0]
    rows = pd.DataFrame({name: _degrees(used[name], name) for name in _DEGREES}, index=owners)
    # The rows of the fitted data will do, as long as each domain has one place.
    rows = rows.dropna().reset_index(names="owner").drop_duplicates().set_index("owner")
    if rows.empty:
        raise InputError("locations gives no domain both a longitude and a latitude.")
    if not rows.index.is_unique:
        torn = domains[rows.index[rows.index.duplicated()].unique()]
        raise InputError(
            f"locations gives more than one place for {_quoted(torn)}. Keep one row a domain, "
            "such as the mean of its places."
        )
    return rows.reindex(range(len(domains))).to_numpy()


def _quoted(labels: pd.Index, most: int = 3) -> str:
    return quoted(labels, most) or "none"


def _labels(frame: pd.DataFrame, domains: pd.Index) -> pd.Index:
    """From the columns or index levels named as the groups, or else the index."""
    parts = []
    for name in domains.names:
        if list(frame.columns).count(name) == 1:
            parts.append(pd.Index(frame[name]))
        elif name is not None and name in frame.index.names:
            parts.append(frame.index.get_level_values(name))
        else:
            return frame.index
    return parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts)


def _unmatched_message(domains: pd.Index, absent: Array, labels: pd.Index) -> str:
    fault = (
        f"locations has no row for {counted(len(absent), 'domain')}: {_quoted(domains[absent])}."
    )
    if len(absent) < len(domains):
        remedy = "Add rows for them; a row with NaN for its place leaves the domain off the map."
    else:
        named = None not in domains.names
        column = f", or give it a column {_quoted(pd.Index(domains.names))}" if named else ""
        remedy = f"Index it by domain{column}. Text and numbers do not match each other."
    return f"{fault} Its labels are {_quoted(labels)}. {remedy}"


def _degrees(column: pd.Series, name: str) -> Array:
    low, high = _DEGREES[name]
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    wrong = column.notna().to_numpy() & ~((values >= low) & (values <= high))
    if wrong.any():
        raise InputError(
            f"{name!r} of locations holds {column[wrong].tolist()[0]!r}. Give decimal degrees from "
            f"{low} to {high}, and check that longitude and latitude are not swapped."
        )
    return values
