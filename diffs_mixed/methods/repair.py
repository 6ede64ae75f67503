"""Changes to a found partition."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.methods.base import Grouping
from diffs_mixed.search.posterior import by_subgroup


def relabel(grouping: Grouping, new_labels: Array) -> Grouping:
    """Subgroup k becomes `new_labels[k]`; several may become one, and −1 drops an empty one."""
    components = None if grouping.components is None else new_labels[grouping.components]
    if grouping.probabilities is not None:
        grouping = replace(grouping, probabilities=by_subgroup(grouping.probabilities, new_labels))
    if (doubt := grouping.doubt) is not None:
        doubt = Doubt.of(by_subgroup(doubt.probabilities, new_labels), doubt.domains)
        grouping = replace(grouping, doubt=doubt if len(doubt.domains) else None)
    labels = new_labels[grouping.labels]
    return replace(grouping, labels=labels, components=components, start=None, prior=None)


def with_final_count(grouping: Grouping) -> Grouping:
    """If subgroups were merged or left out after the choice, `selection` gains the outcome."""
    selection, count = grouping.selection, int(grouping.labels.max()) + 1
    is_chosen = selection["chosen"].to_numpy()
    if (selection["n_subgroups"].to_numpy()[is_chosen] == count).all():
        return grouping
    chosen = selection[is_chosen]
    rows = selection.assign(chosen=False), chosen.assign(n_subgroups=count, criterion=np.nan)
    return replace(grouping, selection=pd.concat(rows, ignore_index=True))


def without_empty(grouping: Grouping) -> Grouping:
    """Without the mixture's components whose subgroup won no domain."""
    mixture, subgroup_of = grouping.mixture, grouping.components
    assert mixture is not None and subgroup_of is not None
    used = np.bincount(grouping.labels, minlength=subgroup_of.max() + 1) > 0
    if used.all():
        return grouping
    kept = np.flatnonzero(used[subgroup_of])
    rest = replace(grouping, mixture=mixture.take(kept), components=subgroup_of[kept])
    return relabel(rest, np.cumsum(used) * used - 1)
