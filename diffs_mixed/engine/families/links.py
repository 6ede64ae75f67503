"""The symmetric laws F behind the logit and probit links."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import FARTHEST

LOG_ROOT_TAU = float(np.log(2 * np.pi) / 2)
_DEEPEST = 1e5  # of a probit; farther out its slope is lost in rounding, and can overflow


class Interval(NamedTuple):
    """log(F(upper) − F(lower)), and its derivatives in those ends."""

    value: Array
    lower: Array
    upper: Array
    lower_twice: Array
    both: Array
    upper_twice: Array


class Link(ABC):
    @abstractmethod
    def cdf(self, x: Array) -> Array: ...

    @abstractmethod
    def quantile(self, p: Array) -> Array: ...

    @abstractmethod
    def tail(self, x: Array) -> tuple[Array, Array, Array]:
        """log F(x) and its two derivatives."""

    @abstractmethod
    def interval(self, lower: Array, width: Array) -> Interval:
        """From `lower` (..., n) to `width` (n,) above it."""


class Logit(Link):
    def cdf(self, x: Array) -> Array:
        return special.expit(x)

    def quantile(self, p: Array) -> Array:
        return special.logit(p)

    def tail(self, x: Array) -> tuple[Array, Array, Array]:
        # In place, since most of a binary fit's time is spent here.
        value = np.minimum(x, FARTHEST)
        slope = np.exp(value)
        slope += 1
        value -= np.log(slope)
        np.reciprocal(slope, out=slope)
        bend = slope - 1
        bend *= slope
        return value, slope, bend

    def interval(self, lower: Array, width: Array) -> Interval:
        # F(b) − F(a) = F(b) F(−a) (1 − exp(a − b))
        below, above = self.tail(lower + width), self.tail(-lower)
        rest = -np.expm1(-width)
        pull = 1 / rest - 1
        both = pull / rest
        value = below[0] + above[0] + np.log(rest)
        return Interval(
            value, -above[1] - pull, below[1] + pull, above[2] - both, both, below[2] - both
        )


class Probit(Link):
    def cdf(self, x: Array) -> Array:
        return special.ndtr(x)

    def quantile(self, p: Array) -> Array:
        return special.ndtri(p)

    def tail(self, x: Array) -> tuple[Array, Array, Array]:
        x = np.maximum(x, -_DEEPEST)
        value = special.log_ndtr(x)
        slope = np.exp(-x * x / 2 - LOG_ROOT_TAU - value)
        return value, slope, -slope * (x + slope)

    def interval(self, lower: Array, width: Array) -> Interval:
        upper = lower + width
        top = np.minimum(upper, -lower)  # by symmetry in the lower tail, where F has its digits
        log_top = special.log_ndtr(top)
        value = log_top + np.log(-np.expm1(special.log_ndtr(top - width) - log_top))
        low, high = (np.exp(-x * x / 2 - LOG_ROOT_TAU - value) for x in (lower, upper))
        return Interval(value, -low, high, low * (lower - low), low * high, -high * (upper + high))


LINKS: dict[str, Link] = {"logit": Logit(), "probit": Probit()}
