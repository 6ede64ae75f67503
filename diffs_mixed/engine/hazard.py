"""The time to an event, with a Weibull hazard in each subgroup.

The cumulative hazard is exp(a) (t / unit)^s. A subgroup's α is a and the logit of s / steepest.
An event is known to lie in an interval: that since the visit before, or else an instant.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit, logit

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import KNOWN, SHARED, VarianceModel
from diffs_mixed.engine.params import Model, Params

# Over the spread of the log times. Without a bound, a subgroup whose events all fall at one visit
# would have an infinite likelihood. This one lets its times be a twentieth as spread as all.
_STEEPEST = 25.0
_LARGEST_LOG = 100.0  # of a cumulative hazard; beyond it no domain is a member
_MOST_VISITS = 30  # with more, an interval is too short to matter
_INSTANT, _EVER = 1e-12, 700.0  # lengths in log time
_NONE = np.zeros((0, 0))
_MODEL = Model(
    VarianceModel(np.zeros((2, 0)), _NONE, np.zeros(0), KNOWN, _NONE, 1.0), KNOWN, SHARED
)


class Events(NamedTuple):
    """(M,) each. A domain of which nothing is known has zeros."""

    entry: Array
    time: Array
    happened: Array

    @property
    def visits(self) -> Array:
        """The few times at which the events were found, if most are ties. Taken as exact, one such
        time would draw a subgroup's whole hazard to itself."""
        times, counts = np.unique(self.time[self.happened > 0], return_counts=True)
        is_tied = 2 * (counts == 1).sum() < counts.sum()
        return times if is_tied and len(times) <= _MOST_VISITS else times[:0]

    def spans(self, visits: Array) -> Array:
        """(M,) the length of each event's interval in log time, and 0 without an event."""
        before = np.append(0, visits)[visits.searchsorted(self.time)] if len(visits) else self.time
        ratios = np.maximum(before, self.entry) / np.where(self.time > 0, self.time, 1)
        return -np.log(ratios.clip(np.exp(-_EVER), 1 - _INSTANT)) * self.happened


@dataclass(frozen=True, eq=False)
class Hazards:
    """As they were estimated."""

    unit: float  # of time
    params: Array  # (K, 2) a and log s
    root: Array  # (K, 2, any) of their covariance
    visits: Array

    def cumulative(self, times: Array) -> Array:
        """(K, n)"""
        levels, shapes = self.params[:, :1], np.exp(self.params[:, 1:])
        logs = np.log(np.where(times > 0, times / self.unit, 1))
        return np.exp((levels + shapes * logs).clip(max=_LARGEST_LOG)) * (times > 0)

    def log_densities(self, events: Events) -> Array:
        """(K, n) from time 0."""
        known = events.time, events.spans(self.visits), self.unit
        return np.array([_Density(*known, a, np.exp(b), 0).log_density for a, b in self.params])

    def since(self, start: float, times: Array) -> tuple[Array, Array]:
        """(K, n) the cumulative hazard from `start` to later times, and the errors of its log."""
        ends = np.append(start, times)
        cumulative, logs = self.cumulative(ends), np.log(np.where(ends > 0, ends / self.unit, 1))
        in_shape = cumulative * logs * np.exp(self.params[:, 1:])
        total, in_shape = (each[:, 1:] - each[:, :1] for each in (cumulative, in_shape))
        slopes = in_shape / total.clip(1e-300)
        moves = self.root[:, None, 0] + slopes[..., None] * self.root[:, None, 1]
        return total, np.linalg.norm(moves, axis=2)


@dataclass(frozen=True)
class Weibull:
    """The `Domains` of the events."""

    times: Array  # (M,)
    spans: Array  # (M,) see `Events`
    unit: float
    steepest: float
    visits: Array
    terms: Array | None = None

    @classmethod
    def to_exit(cls, events: Events) -> "Weibull":
        logs, visits = np.log(events.time[events.time > 0]), events.visits
        unit, steepest = np.exp(logs.mean()), _STEEPEST / logs.std()
        return cls(events.time, events.spans(visits), unit, steepest, visits)

    def to_entry(self, events: Events) -> "Weibull | None":
        """Of being free of the event on entry; None if all were seen from time 0."""
        is_delayed = events.entry.any()
        return replace(self, times=events.entry, spans=0 * self.spans) if is_delayed else None

    @property
    def model(self) -> Model:
        return _MODEL

    @property
    def n_domains(self) -> int:
        return len(self.times)

    def start(self) -> Params:
        """For one subgroup."""
        alpha = np.array([[np.log(np.mean(self.spans > 0)), logit(1 / _STEEPEST)]])
        return Params(alpha, np.zeros(0), np.zeros((1, 1)), np.zeros((1, 0, 0)), np.ones(1))

    def fitted(self, alpha: Array, root: Array) -> Hazards:
        """`root` (K, 2, any) is that of the covariance of the α."""
        params = np.c_[alpha[:, 0], np.log(self.steepest) + log_expit(alpha[:, 1])]
        slopes = np.c_[np.ones(len(alpha)), expit(-alpha[:, 1])]
        return Hazards(self.unit, params, root * slopes[..., None], self.visits)

    def blocks(self, count: int, n_params: int) -> list[slice]:
        return la.domain_blocks(self.n_domains, count)

    def densities(self, params: Params, block: slice) -> list["_Density"]:
        known, (levels, logits) = (self.times[block], self.spans[block], self.unit), params.alpha.T
        each = zip(levels, expit(logits), strict=True)
        return [_Density(*known, level, self.steepest * share, share) for level, share in each]

    def common(self, params: Params) -> None:
        return None

    def by_domain(self) -> Self:
        return self

    def of(self, domains: Array) -> Self:
        terms = None if self.terms is None else self.terms[:, domains]
        return replace(self, times=self.times[domains], spans=self.spans[domains], terms=terms)

    def with_terms(self, terms: Array | None) -> Self:
        return replace(self, terms=terms)


def _log_chance(logs: Array) -> Array:
    """(3, m) log(1 − exp(−x)) and its two derivatives in log x, from the `logs` of x."""
    x = np.exp(logs.clip(-_EVER, _LARGEST_LOG))
    chance = -np.expm1(-x)
    slope = x * np.exp(-x) / chance
    return np.array([np.log(chance), slope, slope * (1 - slope - x)])


class _Density:
    """Of lasting until an interval begins, times that of an event in it, over its length.

    `share` is the shape over the steepest.
    """

    def __init__(
        self, times: Array, spans: Array, unit: float, level: float, shape: float, share: float
    ) -> None:
        self._share, self._at = share, (at := np.flatnonzero(spans))
        rises = shape * np.log(np.where(times > 0, times / unit, 1))
        self._rises, self._ends = rises - shape * spans, rises[at]
        self._cumulative = np.exp((level + self._rises).clip(max=_LARGEST_LOG)) * (times > 0)
        # The log of the part of the cumulative hazard that falls within the interval.
        self._part = _log_chance(np.log(shape * spans[at]))
        self._chance = _log_chance(level + self._ends + self._part[0])
        self.log_density = -self._cumulative
        self.log_density[at] += self._chance[0] - np.log(-times[at] * np.expm1(-spans[at]))

    def derivatives(self, directions: Array, weights: Array) -> tuple[Array, Array, Array]:
        """First in the log of the shape, and then in its logit."""
        at, (_, slope, bend) = self._at, self._chance
        before = np.array([np.ones(len(weights)), self._rises])
        within = np.array([np.ones(len(at)), self._ends + self._part[1]])
        scores = -before * self._cumulative
        hessian = la.inner(scores * weights, before) + la.inner(within * bend * weights[at], within)
        hessian[1, 1] += scores[1] @ weights + (slope * (self._ends + self._part[2])) @ weights[at]
        scores[:, at] += within * slope
        chain = np.array([[1], [1 - self._share]])
        scores, hessian = scores * chain, hessian * chain * chain.T
        hessian[1, 1] -= self._share * scores[1] @ weights
        return scores, hessian, _NONE
