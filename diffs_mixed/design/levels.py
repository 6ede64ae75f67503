"""Effects that rows share across or within domains: of other groups, of times, and of shocks.

Once estimated they are an offset, so that everything else sees domains that are independent.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.columns import decoded, factorize, positions_in
from diffs_mixed.design.labels import respelt
from diffs_mixed.design.layout import INTERCEPT
from diffs_mixed.design.plain import (
    labels_from_plain,
    labels_to_plain,
    value_from_plain,
    value_to_plain,
)
from diffs_mixed.exceptions import DiffsMixedWarning


class Where(NamedTuple):
    """What the n rows of a frame say of their place. Each may be None if they lack it."""

    column: Callable[[Any], pd.Series | None]
    term: Callable[[str], Array]  # (n,) a column of the design
    times: Array | None
    domains: tuple[Array, pd.Index] | None  # codes and labels


@dataclass(frozen=True, eq=False)
class OtherGroups:
    """A random intercept, and slopes in `terms`, for each label of a column."""

    column: Any
    terms: tuple[str, ...] = ()
    effects: pd.DataFrame | None = None  # a row a label
    covariance: Array | None = None

    @property
    def cov_re(self) -> pd.DataFrame:
        names = [INTERCEPT, *self.terms]
        return pd.DataFrame(self.covariance, names, names, copy=True)

    def offset(self, where: Where, n: int) -> tuple[Array, Array]:
        """(n,) and the variance that is left in rows whose group is not known."""
        assert self.effects is not None and self.covariance is not None
        at, terms = np.full(n, -1), np.array([np.ones(n), *map(where.term, self.terms)])
        if (series := where.column(self.column)) is not None:
            codes, labels = factorize(decoded(series), str(self.column))
            at = _positions(self.effects.index, labels)[codes]
        effects = np.vstack([self.effects.to_numpy(), np.zeros(len(terms))])[at].T
        return (terms * effects).sum(axis=0), (at < 0) * (terms * (self.covariance @ terms)).sum(0)


@dataclass(frozen=True, eq=False)
class TimeEffects:
    """What each of T times adds: its own intercept, and shocks by each domain's loadings."""

    times: Array  # (T,) in order
    intercepts: Array  # (T,)
    shocks: Array  # (c, T)
    loadings: pd.DataFrame  # (M, c)

    def offset(self, where: Where, n: int) -> tuple[Array, Array]:
        """(n,) and the variance that is left in rows of a domain whose loadings are not known."""
        assert where.times is not None
        at = (np.searchsorted(self.times, where.times, "right") - 1).clip(0)
        loadings = np.vstack([self.loadings.to_numpy(), self.loadings.mean()])
        rows = np.full(n, -1)
        if where.domains is not None and len(self.shocks):
            rows = _positions(self.loadings.index, where.domains[1])[where.domains[0]]
        shocks = self.shocks[:, at]
        means = self.intercepts[at] + (loadings[rows].T * shocks).sum(axis=0)
        spread = loadings[:-1] - loadings[-1]
        variances = (shocks * (spread.T @ spread @ shocks)).sum(axis=0) / max(len(spread) - 1, 1)
        return np.where(np.isnan(where.times), np.nan, means), (rows < 0) * variances

    def warn_of_new(self, times: Array) -> None:
        if len(new := np.setdiff1d(times[~np.isnan(times)], self.times)):
            warn(
                f"The fit has no effect for {counted(len(new), 'time')} of these rows, so that of "
                "its latest time before them stands in. update() estimates new times.",
                DiffsMixedWarning,
            )


@dataclass(frozen=True, eq=False)
class Levels:
    """As they were asked for, and once fitted with their estimates."""

    groups: tuple[OtherGroups, ...] = ()
    has_time_effects: bool = False
    clusters: tuple[Any, ...] = ()
    tried: tuple[Any, ...] = ()  # columns that the fit may take as `groups`
    by_time: TimeEffects | None = field(default=None, repr=False)
    tries_clusters: bool = False  # or as `clusters`, if the family has no such effects
    is_pooled: bool = False  # for a prediction that gives every domain the mean loadings

    @property
    def columns(self) -> tuple[Any, ...]:
        return (*dict.fromkeys([*(level.column for level in self.groups), *self.clusters]),)

    @property
    def has_offset(self) -> bool:
        return self.by_time is not None or any(each.effects is not None for each in self.groups)

    @property
    def needs_rows(self) -> bool:
        return bool(self.groups or self.has_time_effects or self.clusters or self.by_time)

    @property
    def n_shocks(self) -> int:
        return 0 if self.by_time is None else len(self.by_time.shocks)

    def pinned(self) -> "Levels":
        """For a refit that keeps the groups which the data chose."""
        return replace(self, tried=())

    def unfitted(self) -> "Levels":
        asked = (OtherGroups(each.column, each.terms) for each in self.groups if not self.tried)
        clusters = () if self.tried and self.tries_clusters else self.clusters
        return replace(self, groups=tuple(asked), clusters=clusters, by_time=None)

    def offset(self, where: Where, n: int) -> Array:
        """(2, n) what they add to each row's mean, and the variance of what is not known of it."""
        total = np.zeros((2, n))
        for level in self.groups:
            total += level.offset(where, n)
        if self.by_time is not None:
            where = where._replace(domains=None) if self.is_pooled else where
            total += self.by_time.offset(where, n)
        return total

    def to_plain(self) -> dict[str, Any]:
        by_time = self.by_time and [*map(_to_plain, vars(self.by_time).values())]
        groups = [[*map(_to_plain, vars(level).values())] for level in self.groups]
        others = value_to_plain([self.has_time_effects, self.clusters, self.tried])
        return {"groups": groups, "others": others, "by_time": by_time}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any] | None) -> "Levels":
        if plain is None:
            return cls()
        groups = tuple(OtherGroups(*map(_from_plain, level)) for level in plain["groups"])
        by_time = plain["by_time"] and TimeEffects(*map(_from_plain, plain["by_time"]))
        has_time_effects, clusters, tried = value_from_plain(plain["others"])
        return cls(groups, has_time_effects, clusters, tried, by_time)


def _positions(known: pd.Index, labels: pd.Index) -> Array:
    """Of each label or −1, and then −1 for a missing one."""
    return np.append(positions_in(known, respelt(labels, str(known.name), known)), -1)


def _to_plain(value: Any) -> Any:
    if not isinstance(value, pd.DataFrame):
        return {"value": value_to_plain(value)}
    rows, columns = labels_to_plain(value.index), labels_to_plain(value.columns)
    return {"value": value_to_plain(value.to_numpy()), "rows": rows, "columns": columns}


def _from_plain(plain: Mapping[str, Any]) -> Any:
    value = value_from_plain(plain["value"])
    if "rows" not in plain:
        return value
    return pd.DataFrame(
        value, labels_from_plain(plain["rows"]), labels_from_plain(plain["columns"])
    )
