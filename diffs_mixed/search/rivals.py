"""Shape is not a subgroup, whatever the family: the count must beat fewer subgroups whose random
effects are skewed, long-tailed or unequal in spread."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum, rule_of
from diffs_mixed.engine.covariance import SHARED, Sharing
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.engine.skewed import Skewed
from diffs_mixed.search.challenge import challenge, criterion
from diffs_mixed.search.regrouping import merges, off_the_boundary
from diffs_mixed.search.tuning import TUNING

_SKEWS = (1.0, 0.0)


@dataclass(frozen=True, eq=False)
class Candidate:
    top: Maximum  # with Gaussian random effects, as the fit will have them
    skewed: Maximum | None = None  # by which it is judged, if its effects are not Gaussian

    @property
    def judged(self) -> Maximum:
        return self.skewed or self.top

    @property
    def criterion(self) -> float:
        return criterion(self.judged)

    @property
    def count(self) -> int:
        return self.top.parameters.count


def with_shapes(leader: Maximum, unequal: Sharing) -> Candidate:
    """The simplest candidate within the margin of the best, among the leader and its merges.

    `unequal` are the variances that the subgroups may have of their own.
    """
    domains, starts = rule_of(leader), [leader.parameters]
    while starts[0].count > 1:
        starts.insert(0, next(merges(domains, starts[0])))
    chosen, plain = None, Candidate(leader)
    for start in starts if len(starts) > 1 else ():
        # The first that passes may itself be too few.
        best = chosen or plain
        is_fewer = start.count < best.count
        limit = best.criterion + (TUNING.margin if is_fewer else -TUNING.margin)
        for rival in _rivals(
            domains, off_the_boundary(start), unequal, best.judged, start.count < plain.count
        ):
            if rival is not None and criterion(rival) < limit:
                chosen = _candidate(domains, rival)
                break
        else:
            if chosen is not None:
                break
    return chosen or plain


def _rivals(
    domains: Quadrature, start: Params, unequal: Sharing, leader: Maximum, with_skew: bool
) -> Iterator[Maximum | None]:
    model = domains.model
    if start.count > 1 and unequal != model.sharing:
        yield challenge(replace(domains, model=model._replace(sharing=unequal)), start, leader)
    is_free = model.variances.psi is None and model.sharing == SHARED
    if with_skew and is_free and domains.n_domains >= TUNING.least_for_peak:
        for skew in _SKEWS:
            yield challenge(*Skewed.near(domains, start, skew), leader)


def _candidate(domains: Quadrature, rival: Maximum) -> Candidate:
    if not isinstance(rival.likelihood.domains, Skewed):
        return Candidate(rival)
    params = rival.parameters
    start = replace(params, shape=params.shape[: -domains.model.variances.r])
    return Candidate(accurate_maximum(domains, start, ROUGH), rival)
