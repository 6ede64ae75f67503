"""What a family of responses provides: a row's log density given η, and its law for prediction."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np

from diffs_mixed.base.typing import Array

FARTHEST = 200.0  # of an exponent, so that products of a few powers stay finite


class Terms(NamedTuple):
    """A log density without its constant, and two derivatives. They broadcast to (..., n).

    It depends on η and on the rows' further predictors: see `Family.own_designs`.
    """

    log_density: Array
    scores: list[Array]  # in η, and then in each further predictor
    hessian: list[list[Array]]  # its lower triangle, in that order


@dataclass(frozen=True)
class Family(ABC):
    """Responses `y` are (n,), and η is (..., n). `own` (s,) are the family's own parameters."""

    link: str
    levels: tuple[float, ...] = ()  # the response's values, if `y` is a position among them
    limits: tuple[float, float] = (-np.inf, np.inf)
    # Of the log scales. They are estimates, so two fits that differ in them are of one family.
    least: float = field(default=0.0, compare=False)  # amount above the lower limit
    shift: float = field(default=0.0, compare=False)

    name: ClassVar[str]
    has_scale: ClassVar[bool] = False  # whether `own` is log σ²
    n_held: ClassVar[int] = 0  # of the first of `own`, which are not estimated
    n_profiled: ClassVar[int] = 0  # of its fields that are estimated before all else
    is_discrete: ClassVar[bool] = True
    takes_totals: ClassVar[bool] = False  # whether a row's trials stay together

    @property
    def has_rate(self) -> bool:
        """Whether exp(η) is the rate of a count."""
        return self.is_discrete and self.link == "log"

    def among(self, trials: Array | None) -> Self:
        """For responses that are the shares of successes among so many trials (n,)."""
        return self

    @abstractmethod
    def terms(self, y: Array, eta: Array, own: Array, in_own: bool = False) -> Terms:
        """The derivatives in the further predictors are needed only if `in_own`."""

    def own(self, shape: Array, scale: float) -> Array:
        """From `Params.shape` and σ²."""
        return np.log([scale]) if self.has_scale else shape

    def own_designs(self, y: Array) -> list[Array]:
        """(s, n) each: a further predictor's derivatives in those of `own` that are not held."""
        return []

    def constants(self, y: Array) -> Array:
        """The part of the log density that no parameter moves."""
        return np.zeros(len(y))

    @abstractmethod
    def rough_eta(self, y: Array) -> Array:
        """From which a fit can start."""

    def rough_own(self, y: Array, frequency: Array) -> Array:
        return np.zeros(0)

    def named(self, own: Array) -> dict[str, float]:
        """Its own parameters as users know them."""
        return {}

    @property
    @abstractmethod
    def ends(self) -> tuple[float, float]:
        """The least and the greatest `y`."""

    def values(self, y: Array) -> Array:
        """On the scale of `mean`."""
        return y

    @abstractmethod
    def mean(self, eta: Array, own: Array) -> Array: ...

    @abstractmethod
    def variance(self, eta: Array, own: Array) -> Array: ...

    @abstractmethod
    def cdf(self, y: Array, eta: Array, own: Array) -> Array: ...

    @abstractmethod
    def draw(self, eta: Array, own: Array, rng: np.random.Generator) -> Array: ...

    def draw_repeated(
        self, eta: Array, frequency: Array, own: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """For rows that stand for several: each new row's origin, its response and frequency."""
        origins = np.repeat(np.arange(len(eta)), frequency.astype(np.intp))
        return origins, self.draw(eta[origins], own, rng), np.ones(len(origins))


def bounded_exp(x: Array) -> Array:
    return np.exp(x.clip(-FARTHEST, FARTHEST))
