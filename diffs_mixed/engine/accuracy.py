"""Maxima by quadrature, with as many nodes as the answer needs to stand still."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.maximise import Maximum, climb
from diffs_mixed.engine.newton import Effort
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import log_prior_given
from diffs_mixed.engine.quadrature import Quadrature

_DOMAINS = 2000  # beyond so many, the error may grow with their number
_HORIZON = 5.0
_FAR_BEHIND = 10  # allowed errors, which more nodes will not make up
_HARDLY_MOVED = 0.03  # in working units; a rule that served at the start then serves at the end


class Accuracy(NamedTuple):
    """Both are of the log-likelihood."""

    error: float  # of the quadrature
    tolerance: float  # still to be gained
    most_steps: int
    most_checked: int  # domains, on which a rule is compared with the next

    def allowed(self, n_domains: int) -> float:
        return self.error * max(n_domains / _DOMAINS, 1)

    def effort(self, n_domains: int) -> Effort:
        return Effort(self.tolerance, self.most_steps, 3 * self.allowed(n_domains), _HORIZON)


ROUGH = Accuracy(0.4, 0.05, 25, 400)  # small beside the margin between counts
FINAL = Accuracy(0.004, 1e-6, 100, 1000)  # so far that a boundless coefficient shows as such


def logliks(domains: Quadrature, params: Params, labels: Array | None = None) -> Array:
    """(M,) without the family's constants."""
    joint = domains.log_densities(params) + log_prior_given(params.logits, domains.terms, labels)
    top = joint.max(axis=0)
    return top + np.log(np.exp(joint - top).sum(axis=0))


def sufficient(
    domains: Quadrature, params: Params, accuracy: Accuracy, labels: Array | None = None
) -> Quadrature:
    """With the first rule, from the present one, that the next confirms."""
    step, some, here = max(domains.n_domains // accuracy.most_checked, 1), domains, None
    if step > 1:
        some = domains.of(np.arange(0, domains.n_domains, step))
        labels = None if labels is None else labels[::step]
    while (finer := some.finer()) is not None:
        here = logliks(some, params, labels) if here is None else here
        there = logliks(finer, params, labels)
        # The second term keeps errors of both signs from passing by chance.
        error = step * abs((there - here).sum()) + np.sqrt(step) * np.linalg.norm(there - here)
        if error < accuracy.allowed(domains.n_domains):
            break
        some, here = finer, there
    return replace(domains, level=some.level)


def accurate_maximum(
    domains: Quadrature,
    start: Params,
    accuracy: Accuracy,
    labels: Array | None = None,
    to_beat: float = -np.inf,
) -> Maximum:
    """It gives up once `to_beat` is out of reach."""
    enough = sufficient(domains, start, accuracy, labels)
    while True:
        top = climb(enough, start, to_beat, accuracy.effort(domains.n_domains), labels)
        if top.loglik < to_beat - _FAR_BEHIND * accuracy.allowed(domains.n_domains):
            return top
        if np.abs(top.vector - top.likelihood.space.initial).max() < _HARDLY_MOVED:
            return top
        level, start = enough.level, top.parameters
        if (enough := sufficient(enough, start, accuracy, labels)).level == level:
            return top


def rule_of(top: Maximum) -> Quadrature:
    """The domains, with the rule by which that maximum was found."""
    assert isinstance(top.likelihood.domains, Quadrature)
    return top.likelihood.domains
