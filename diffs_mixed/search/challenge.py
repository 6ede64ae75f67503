"""How mixtures by quadrature are compared, with no more work on a loser than shows it to be one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum, logliks, rule_of
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.engine.space import Space
from diffs_mixed.search.tuning import TUNING

T = TypeVar("T")

_HEAT_ROWS = 2400


def criterion(top: Maximum) -> float:
    """BIC, which counts the domains by any weights of theirs, without the family's constants."""
    weights = top.likelihood.weights
    size = top.likelihood.domains.n_domains if weights is None else weights.sum()
    return float(len(top.vector) * np.log(size) - 2 * top.loglik)


def first_within_margin(criteria: Mapping[T, float]) -> T:
    """Of rivals that are listed from the simplest, the first that comes close to the best."""
    limit = min(criteria.values()) + TUNING.margin
    return next(rival for rival, value in criteria.items() if value <= limit)


def simplest(tops: Iterable[Maximum]) -> Maximum:
    """By BIC."""
    return first_within_margin({top: criterion(top) for top in tops})


def heat(domains: Quadrature) -> Quadrature:
    """The first few, which are a sample; or all, if that would save little."""
    size = max(int(np.searchsorted(domains.rows.edges, _HEAT_ROWS)), TUNING.patch)
    return domains if domains.n_domains < 1.5 * size else domains.of(np.arange(size))


def challenge(domains: Quadrature, start: Params, leader: Maximum) -> Maximum | None:
    """The maximum near `start`; or a point on the way, if it cannot come near the leader; or None,
    if a sample shows that."""
    more = len(Space.around(start, domains.model).initial) - len(leader.vector)
    handicap = (more * np.log(domains.n_domains) - TUNING.margin) / 2
    if start.count < leader.parameters.count and (some := heat(domains)) is not domains:
        # What fewer subgroups lose on a sample, they lose on all the domains too.
        to_beat = logliks(heat(rule_of(leader)), leader.parameters).sum()
        to_beat += min(handicap, 0) - 2 * TUNING.margin
        top = accurate_maximum(some, start, ROUGH, to_beat=to_beat)
        domains, start = replace(domains, level=rule_of(top).level), top.parameters
        if top.loglik < to_beat:
            return None
    return accurate_maximum(domains, start, ROUGH, to_beat=leader.loglik + handicap)
