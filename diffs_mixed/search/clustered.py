"""The count of subgroups where the domains come in clusters, such as schools.

The likelihood takes the domains as independent, so a few unusual schools can pay for a subgroup.
Each gain is therefore divided by its design effect, after Rao and Scott.
"""

from collections.abc import Sequence

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum, logliks, rule_of
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.search.challenge import criterion
from diffs_mixed.search.regrouping import merges, off_the_boundary
from diffs_mixed.search.tuning import TUNING


def design_effect(values: Array, codes: Array) -> float:
    """By how much clusters (M,) raise the variance of the sum of the `values`; at least 1."""
    centred = values - values.mean()
    return max(float((np.bincount(codes, centred) ** 2).sum() / (centred @ centred + 1e-300)), 1.0)


def allowing_for(clusters: Sequence[Array], one: Maximum, leader: Maximum) -> Maximum:
    """The leader or one of its merges. `one` has one subgroup, on the same domains."""
    domains, richer = rule_of(leader), [leader]
    while richer[0].parameters.count > 2:
        start = off_the_boundary(next(merges(domains, richer[0].parameters)))
        richer.insert(0, accurate_maximum(domains, start, ROUGH))
    chosen = one
    for top in richer:
        gains = 2 * (logliks(domains, top.parameters) - logliks(domains, chosen.parameters))
        effect = max(design_effect(gains, codes) for codes in clusters)
        if criterion(top) + gains.sum() * (1 - 1 / effect) < criterion(chosen) - TUNING.margin:
            chosen = top
    return chosen
