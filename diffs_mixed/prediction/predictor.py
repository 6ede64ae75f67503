"""From rows to predictions: find each row's domain, then apply that domain's coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from diffs_mixed import _linalg as la
from diffs_mixed._text import counted
from diffs_mixed._typing import Array
from diffs_mixed.data.encoder import EncodedRows
from diffs_mixed.data.labels import listed
from diffs_mixed.data.source import RowSource
from diffs_mixed.data.spec import DesignSpec
from diffs_mixed.exceptions import OptionError, UnseenDomainWarning
from diffs_mixed.fitted import Fit
from diffs_mixed.inference.whitened import Arrow
from diffs_mixed.prediction.placement import Placement, unseen_domain
from diffs_mixed.prediction.rows import encoded_rows, require_choice, warn
from diffs_mixed.prediction.uncertainty import Covariances

LEVELS = ("domain", "subgroup", "population")


class CoefficientErrors(Protocol):
    @property
    def middle(self) -> Arrow: ...


@dataclass(frozen=True)
class Match:
    """The complete rows whose domains are in one placement."""

    placement: Placement
    rows: Array
    positions: Array  # of each row's domain in the placement

    def blocks(self, entries_each: int) -> Iterator[tuple[Array, Array]]:
        for block in la.domain_blocks(len(self.rows), entries_each):
            yield self.rows[block], self.positions[block]


@dataclass(frozen=True, eq=False)
class Predictor:
    fit: Fit
    spec: DesignSpec
    errors: CoefficientErrors
    source: RowSource  # the rows of the first placement, predicted when no data are given
    placements: tuple[Placement, ...]  # a domain is taken from the first that holds it

    def including(self, placement: Placement, source: RowSource) -> "Predictor":
        return replace(self, source=source, placements=(placement, *self.placements))

    @cached_property
    def covariances(self) -> Covariances:
        return Covariances.of(self.fit, self.errors.middle)

    @cached_property
    def _unseen(self) -> Placement:
        return unseen_domain(self.fit)

    @cached_property
    def _shared(self) -> Array:
        """(d,) the coefficients of the stacked design that all rows have."""
        solution = self.fit.estimate.solution
        beta = self.fit.problem.basis.coefficients(solution.alpha, solution.beta)[1]
        return np.r_[np.zeros(self.fit.problem.data.u), beta, 0.0]

    def predict(self, data: Any, level: str, groups: Any) -> pd.Series:
        if data is None:
            _check_request(data, level, groups, None)
            return self._fitted(level)
        rows = self.encode(data, level, groups, None)
        return self.means(rows, self.match(rows, level), level)

    def _fitted(self, level: str) -> pd.Series:
        placement = self._unseen if level == "population" else self.placements[0]
        shape = self.fit.problem.data.u, len(self.source.domains)
        by_domain = np.broadcast_to(placement.coefficients(level), shape)
        return self.source.combine(self._shared, by_domain)

    def residuals(self) -> pd.Series:
        shared = np.r_[-self._shared[:-1], 1.0]
        return self.source.combine(shared, -self.placements[0].coefficients("domain"))

    def encode(self, data: Any, level: str, groups: Any, weights: Any) -> EncodedRows:
        _check_request(data, level, groups, weights)
        if data is None:
            return encoded_rows(self.source)
        need_groups = level != "population"
        return self.spec.encode(data, groups=groups, weights=weights, need_groups=need_groups)

    def match(self, rows: EncodedRows, level: str) -> list[Match]:
        """Warns once of all domains that no placement holds."""
        left, matches = np.flatnonzero(rows.complete), []
        codes, labels = rows.domain_codes, rows.domain_labels
        if level != "population" and codes is not None and labels is not None:
            for placement in self.placements:
                if not len(left):
                    break
                positions = _positions(placement.domains, labels)[codes[left]]
                found = positions >= 0
                matches.append(Match(placement, left[found], positions[found]))
                left = left[~found]
            if len(left):
                self._warn_of_unseen(labels[np.unique(codes[left])])
        matches.append(Match(self._unseen, left, np.zeros(len(left), dtype=np.intp)))
        return [match for match in matches if len(match.rows)]

    def _warn_of_unseen(self, unseen: pd.Index) -> None:
        more = f" and {len(unseen) - 5:,} more" if len(unseen) > 5 else ""
        warn(
            f"The population mean stands in for {counted(len(unseen), 'unseen domain')}: "
            f"{listed(unseen[:5])}{more}. The fit's labels look like "
            f"{listed(self.fit.problem.domains[:2])}. transfer() places new domains from a few "
            "rows, and level='population' asks for this mean.",
            UnseenDomainWarning,
        )

    def means(self, rows: EncodedRows, matches: list[Match], level: str) -> pd.Series:
        means = np.full(len(rows.index), np.nan)
        for match in matches:
            coefficients = match.placement.coefficients(level)
            for at, positions in match.blocks(len(self._shared)):
                design = rows.design[at].T
                local = la.dot(design[: len(coefficients)], coefficients[:, positions])
                means[at] = self._shared @ design + local
        return pd.Series(means, rows.index, copy=False)


def _check_request(data: Any, level: str, groups: Any, weights: Any) -> None:
    require_choice("level", level, LEVELS)
    if data is None and (groups is not None or weights is not None):
        raise OptionError("groups and weights describe new rows. Pass those rows as data too.")


def _positions(domains: pd.Index, labels: pd.Index) -> Array:
    """Of each label among the domains, or −1."""
    if domains.nlevels != labels.nlevels:
        domains, labels = domains.to_flat_index(), labels.to_flat_index()
    return domains.get_indexer(labels)
