"""A study's hazards in the user's units, and the survival that its domains show."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.hazard import Hazards
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.study.record import Study

_LARGEST_LOG = 300.0  # a subgroup without events has no finite scale


def hazard_table(fit: Fit) -> pd.DataFrame | None:
    if fit.study is None or (hazards := fit.study.hazards) is None:
        return None
    (level, log_shape), (in_level, in_shape) = hazards.params.T, hazards.root.swapaxes(0, 1)
    shape = np.exp(log_shape)
    scale = hazards.unit * np.exp((-level / shape).clip(max=_LARGEST_LOG))
    in_scale = (level[:, None] * in_shape - in_level) / shape[:, None]
    columns = {
        "scale": scale,
        "scale_se": scale * np.linalg.norm(in_scale, axis=1),
        "shape": shape,
        "shape_se": shape * np.linalg.norm(in_shape, axis=1),
        "median": scale * np.log(2) ** (1 / shape),
        "events": fit.study.membership @ fit.study.cohort.events[2],
    }
    table = pd.DataFrame(columns, fit.names.copy())
    table.loc[fit.study.has_few_events, table.columns[:-1]] = np.nan
    return table


def hazards_to_predict_by(study: Study) -> Hazards:
    """No events do not mean no risk. A subgroup with next to none gets half an event more, as by
    Jeffreys's prior, and the shape of the subgroup that has most."""
    assert study.hazards is not None
    (entry, times, happened), hazards = study.cohort.events, study.hazards
    weights = study.membership * study.weights
    events, at_risk = weights @ happened, hazards.cumulative(times) - hazards.cumulative(entry)
    rare = np.tile(hazards.params[most := events.argmax()], (len(events), 1))
    rare[:, 0] += np.log((events + 0.5) / (weights @ at_risk[most]).clip(1e-300))
    return replace(hazards, params=np.where(study.has_few_events[:, None], rare, hazards.params))


def kaplan_meier(study: Study) -> tuple[Array, Array, Array]:
    """The times (n,) of events; and (K, n) the share of those at risk who have one, and their
    number. A domain counts by its probability of the subgroup and its sampling weight."""
    (entry, times, happened), weights = study.cohort.events, study.membership * study.weights
    steps = np.unique(times[happened > 0])

    def before(values: Array, counted: Array, side: Literal["left", "right"] = "left") -> Array:
        order = np.argsort(values)
        totals = np.pad(np.cumsum(counted[:, order], axis=1), ((0, 0), (1, 0)))
        return totals[:, np.searchsorted(values[order], steps, side)]

    # An event at the time of entry has had its domain at risk.
    entry = np.where((entry == times) & (happened > 0), np.nextafter(entry, 0), entry)
    at_risk = before(entry, weights) - before(times, weights)
    events = np.diff(before(times, weights * happened, "right"), prepend=0)
    return steps, (events / at_risk.clip(1e-300)).clip(0, 1), at_risk
