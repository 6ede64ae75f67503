"""The time to an event, with a Weibull hazard in each subgroup.

The cumulative hazard is exp(a) (t / unit)^s. A subgroup's α is a and the logit of s / steepest.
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
_NONE = np.zeros((0, 0))
_MODEL = Model(
    VarianceModel(np.zeros((2, 0)), _NONE, np.zeros(0), KNOWN, _NONE, 1.0), KNOWN, SHARED
)


class Events(NamedTuple):
    """(M,) each. A domain of which nothing is known has zeros."""

    entry: Array
    time: Array
    happened: Array


@dataclass(frozen=True, eq=False)
class Hazards:
    """As they were estimated."""

    unit: float  # of time
    params: Array  # (K, 2) a and log s
    root: Array  # (K, 2, any) of their covariance

    def cumulative(self, times: Array) -> Array:
        """(K, n)"""
        levels, shapes = self.params[:, :1], np.exp(self.params[:, 1:])
        logs = np.log(np.where(times > 0, times / self.unit, 1))
        return np.exp((levels + shapes * logs).clip(max=_LARGEST_LOG)) * (times > 0)

    def log_densities(self, times: Array, happened: Array) -> Array:
        """(K, n) up to a term for each domain."""
        cumulative = self.cumulative(times)
        return happened * (np.log(cumulative.clip(1e-300)) + self.params[:, 1:]) - cumulative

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
    happened: Array  # (M,)
    unit: float
    steepest: float
    terms: Array | None = None

    @classmethod
    def to_exit(cls, events: Events) -> "Weibull":
        logs = np.log(events.time[events.time > 0])
        return cls(events.time, events.happened, np.exp(logs.mean()), _STEEPEST / logs.std())

    def to_entry(self, events: Events) -> "Weibull | None":
        """Of being free of the event on entry; None if all were seen from time 0."""
        is_delayed = events.entry.any()
        return replace(self, times=events.entry, happened=0 * self.happened) if is_delayed else None

    @property
    def model(self) -> Model:
        return _MODEL

    @property
    def n_domains(self) -> int:
        return len(self.times)

    def start(self) -> Params:
        """For one subgroup."""
        alpha = np.array([[np.log(self.happened.mean()), logit(1 / _STEEPEST)]])
        return Params(alpha, np.zeros(0), np.zeros((1, 1)), np.zeros((1, 0, 0)), np.ones(1))

    def fitted(self, alpha: Array, root: Array) -> Hazards:
        """`root` (K, 2, any) is that of the covariance of the α."""
        params = np.c_[alpha[:, 0], np.log(self.steepest) + log_expit(alpha[:, 1])]
        slopes = np.c_[np.ones(len(alpha)), expit(-alpha[:, 1])]
        return Hazards(self.unit, params, root * slopes[..., None])

    def blocks(self, count: int, n_params: int) -> list[slice]:
        return la.domain_blocks(self.n_domains, count)

    def densities(self, params: Params, block: slice) -> list["_Density"]:
        times = self.times[block]
        logs = np.log(np.where(times > 0, times / self.unit, 1))
        return [_Density(self, times > 0, logs, self.happened[block], a) for a in params.alpha]

    def common(self, params: Params) -> None:
        return None

    def by_domain(self) -> Self:
        return self

    def of(self, domains: Array) -> Self:
        terms = None if self.terms is None else self.terms[:, domains]
        return replace(
            self, times=self.times[domains], happened=self.happened[domains], terms=terms
        )

    def with_terms(self, terms: Array | None) -> Self:
        return replace(self, terms=terms)


class _Density:
    def __init__(
        self, law: Weibull, is_seen: Array, logs: Array, happened: Array, alpha: Array
    ) -> None:
        self._share, self._happened = expit(alpha[1]), happened
        self._rises = law.steepest * self._share * logs
        self._cumulative = np.exp((alpha[0] + self._rises).clip(max=_LARGEST_LOG)) * is_seen
        log_hazard = alpha[0] + self._rises + log_expit(alpha[1]) - logs
        log_hazard += np.log(law.steepest / law.unit)
        self.log_density = happened * log_hazard - self._cumulative

    def derivatives(self, directions: Array, weights: Array) -> tuple[Array, Array, Array]:
        share, happened, cumulative = self._share, self._happened, self._cumulative
        slopes = np.array([np.ones(len(happened)), self._rises * (1 - share)])
        scores = slopes * (happened - cumulative)
        hessian = -la.inner(slopes * cumulative * weights, slopes)
        hessian[1, 1] += (scores[1] * (1 - 2 * share) - happened * share * (1 - share)) @ weights
        scores[1] += happened * (1 - share)
        return scores, hessian, _NONE
