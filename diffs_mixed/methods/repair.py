"""Changes to a found partition."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed import _linalg as la
from diffs_mixed._text import listed
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import IdentificationWarning
from diffs_mixed.methods.base import Grouping, Note, Problem
from diffs_mixed.mixture.posterior import assess


def relabel(grouping: Grouping, new_labels: Array) -> Grouping:
    """Subgroup k becomes `new_labels[k]`; several may become one."""
    components = None if grouping.components is None else new_labels[grouping.components]
    return replace(grouping, labels=new_labels[grouping.labels], components=components)


def with_final_count(grouping: Grouping) -> Grouping:
    """If subgroups were merged or left out after the choice, `selection` gains the outcome."""
    selection, count = grouping.selection, int(grouping.labels.max()) + 1
    chosen = selection[selection["chosen"]]
    if (chosen["n_subgroups"] == count).all():
        return grouping
    rows = selection.assign(chosen=False), chosen.assign(n_subgroups=count, criterion=np.nan)
    return replace(grouping, selection=pd.concat(rows, ignore_index=True))


def dissolve(problem: Problem, grouping: Grouping, undetermined: Array) -> Grouping:
    """Without the smallest subgroup that cannot estimate all its coefficients."""
    labels, sizes = grouping.labels, np.bincount(grouping.labels)
    gone = int(np.where(undetermined.any(axis=0), sizes, np.inf).argmin())
    name = problem.basis.layout.heterogeneous[undetermined[:, gone].argmax()]
    note = Note(
        f"The domains {listed(problem.domains[labels == gone])} formed a subgroup that could not "
        f"estimate its coefficient of {name!r}, and were moved to the nearest others. If that "
        "term need not differ between subgroups, move it before the bar.",
        IdentificationWarning,
    )
    notes = (*grouping.notes, note)
    if grouping.mixture is None:
        means = la.sum_by_label(problem.evidence.theta, labels, len(sizes)) / sizes
        distances = ((means - means[:, [gone]]) ** 2).sum(axis=0)
        distances[gone] = np.inf
        target = np.arange(len(sizes))
        target[gone] = distances.argmin()
        return replace(relabel(grouping, target - (target > gone)), notes=notes)
    assert grouping.components is not None
    kept = np.flatnonzero(grouping.components != gone)
    mixture, subgroup_of = grouping.mixture.take(kept), _renumber(grouping.components[kept])
    labels = assess(problem.evidence, mixture, subgroup_of)[0]
    remaining = replace(grouping, labels=labels, mixture=mixture, components=subgroup_of)
    return replace(without_empty(remaining), notes=notes)


def without_empty(grouping: Grouping) -> Grouping:
    """Without the mixture's components whose subgroup won no domain."""
    mixture, subgroup_of = grouping.mixture, grouping.components
    assert mixture is not None and subgroup_of is not None
    used = np.bincount(grouping.labels, minlength=subgroup_of.max() + 1) > 0
    if used.all():
        return grouping
    kept = np.flatnonzero(used[subgroup_of])
    rest = replace(grouping, mixture=mixture.take(kept), components=subgroup_of[kept])
    return relabel(rest, np.cumsum(used) - 1)


def _renumber(labels: Array) -> Array:
    return np.unique(labels, return_inverse=True)[1]
