"""Predicted means: find each row's domain, then apply that domain's coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import counted, quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.labels import respelt
from diffs_mixed.design.model_frame import display_name
from diffs_mixed.exceptions import UnseenDomainWarning
from diffs_mixed.prediction.anchors import Anchors
from diffs_mixed.rows.source import EncodedRows

ROUNDING = 1e-6  # of a working column, whose mean square is 1


@dataclass(frozen=True)
class Match:
    """The complete rows whose domains are in one placement."""

    placement: int  # −1 for unseen domains
    rows: Array
    positions: Array  # of each row's domain in it

    def blocks(self, entries_each: int) -> Iterator[tuple[Array, Array]]:
        for block in la.domain_blocks(len(self.rows), entries_each):
            yield self.rows[block], self.positions[block]


class ByTerms(NamedTuple):
    """How the membership's columns set the coefficients of a domain without rows."""

    logits: Array  # (K, t) in the user's units
    local: Array  # (u, K)

    def probabilities(self, columns: Array) -> Array:
        """(K, n) from (t − 1, n)."""
        return softmax(self.logits[:, :1] + self.logits[:, 1:] @ columns, axis=0)


@dataclass(frozen=True, eq=False)
class Means:
    """Coefficients in the user's units. They hold no rows, so they travel well to Dask workers."""

    shared: Array  # (d,) of the stacked design
    domains: tuple[pd.Index, ...]  # by placement; the first that holds a domain counts
    local: tuple[Array, ...]  # (u, m) for each placement, and then (u, 1) for unseen domains
    anchors: tuple[Anchors, ...]  # the same
    by_terms: ByTerms | None  # for unseen domains, in place of the last of `local`
    undetermined: tuple[Array, ...] = ()  # the same of `Placement.undetermined`, if any row can be

    def match(self, rows: EncodedRows) -> list[Match]:
        matches = []
        for match in matches_among(self.domains, rows):
            if match.placement >= 0:
                self.anchors[match.placement].check(rows, match.rows, match.positions)
            matches.append(match)
        return matches

    def probabilities(self, rows: EncodedRows, match: Match, at: Array) -> Array | None:
        """(K, n) of the subgroups, for unseen domains' rows that have the membership's columns."""
        if match.placement >= 0 or self.by_terms is None or rows.membership is None:
            return None
        return self.by_terms.probabilities(rows.membership[:, at])

    def by_domain(self, size: int) -> Array:
        """(1 + u, size) intercepts and local coefficients of the first placement's domains."""
        intercepts = self.anchors[0].intercepts(self.shared, self.local[0])
        return np.broadcast_to(
            np.vstack([intercepts, self.local[0]]), (len(self.local[0]) + 1, size)
        )

    def of(self, rows: EncodedRows, matches: list[Match]) -> pd.Series:
        means = np.full(len(rows.index), np.nan)
        for match in matches:
            for at, positions in match.blocks(len(self.shared)):
                design, start, *_ = self.anchors[match.placement].apply(rows, at, positions)
                local = self.local[match.placement][:, positions]
                if (shares := self.probabilities(rows, match, at)) is not None:
                    assert self.by_terms is not None
                    local = self.by_terms.local @ shares
                means[at] = start + self.shared @ design + la.dot(design[: len(local)], local)
                if self.undetermined:
                    probe = self.undetermined[match.placement][:, positions]
                    means[at[np.abs(la.dot(design[: len(local)], probe)) > ROUNDING]] = np.nan
        return pd.Series(means + rows.offset, rows.index, copy=False)

    def of_partition(self, rows: EncodedRows) -> pd.Series:
        # An index builds its hash table on first use, which threads must not share.
        own = replace(self, domains=tuple(domains.copy(deep=True) for domains in self.domains))
        return own.of(rows, own.match(rows))


def matches_among(placed: Sequence[pd.Index], rows: EncodedRows) -> Iterator[Match]:
    """Given the domains of each placement. Warns once of all that none of them holds."""
    left, codes, labels = np.flatnonzero(rows.complete), rows.domain_codes, rows.domain_labels
    if placed and codes is not None and labels is not None:
        for placement, domains in enumerate(placed):
            if not len(left):
                break
            positions = positions_among(domains, labels)[codes[left]]
            found = positions >= 0
            yield Match(placement, left[found], positions[found])
            left = left[~found]
        if len(left):
            _warn_of_unseen(labels[np.unique(codes[left])], placed[-1])
    yield Match(-1, left, np.zeros(len(left), dtype=np.intp))


def _warn_of_unseen(unseen: pd.Index, known: pd.Index) -> None:
    more = f" and {len(unseen) - 5:,} more" if len(unseen) > 5 else ""
    warn(
        f"The population mean stands in for {counted(len(unseen), 'unseen domain')}: "
        f"{quoted(unseen[:5])}{more}. The fit's labels look like {quoted(known[:2])}. transfer() "
        "places new domains from a few rows, and level='population' asks for this mean.",
        UnseenDomainWarning,
    )


def positions_among(domains: pd.Index, labels: pd.Index) -> Array:
    """Of each label among the domains, or −1."""
    labels = respelt(labels, display_name(domains), domains)
    if domains.nlevels != labels.nlevels:
        domains, labels = domains.to_flat_index(), labels.to_flat_index()
    return domains.get_indexer(labels)
