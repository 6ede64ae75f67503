"""What must be known of all the rows before any can be encoded."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.coding import Observed
from diffs_mixed.design.columns import union
from diffs_mixed.design.missing_codes import Spread
from diffs_mixed.design.model_frame import RowCounts
from diffs_mixed.design.probes import Probe
from diffs_mixed.design.response import ResponseProfile
from diffs_mixed.design.time import Clock
from diffs_mixed.design.wild_values import Extent

NEVER = np.finfo(float).max  # the first time, and minus the last, of a domain that has none


@dataclass(frozen=True)
class Contents:
    """It adds over partitions."""

    counts: RowCounts
    all_domains: pd.Index
    domains: pd.Index  # those with a usable row
    lone: pd.Index  # those with just one, under `Roles.absorbs`
    order: pd.Index | None  # the categories, if the domains are an ordered categorical
    notes: tuple[str, ...]  # warnings from evaluating the terms
    spreads: dict[str, Spread]  # by numeric column that might hold codes for "missing"
    unfilled: dict[str, pd.Index]  # by column of `Roles.by_domain`, the domains that lack it
    clock: Clock | None
    spans: pd.DataFrame | None  # by domain, the first and last time
    # These are empty if the encoding is known, or no row is usable.
    observed: list[Observed]  # by factor
    extents: dict[str, Extent]  # by numeric covariate
    response: ResponseProfile | None
    probes: dict[str, Probe]  # by factor
    forms: dict[str, str | None]  # by column that a term computes with

    def __add__(self, other: "Contents") -> "Contents":
        observed = self.observed or other.observed
        if self.observed and other.observed:
            observed = [a + b for a, b in zip(self.observed, other.observed, strict=True)]
        response = self.response or other.response
        if self.response and other.response:
            response = self.response + other.response
        return Contents(
            self.counts + other.counts,
            union(self.all_domains, other.all_domains),
            union(self.domains, other.domains),
            union(
                self.lone[~self.lone.isin(other.domains)],
                other.lone[~other.lone.isin(self.domains)],
            ),
            self.order,
            tuple(dict.fromkeys(self.notes + other.notes)),
            joined(self.spreads, other.spreads, operator.add),
            joined(self.unfilled, other.unfilled, union),
            self.clock or other.clock,
            None if self.spans is None else _widest(pd.concat([self.spans, other.spans])),
            observed,
            joined(self.extents, other.extents, operator.add),
            response,
            other.probes | self.probes,
            joined(self.forms, other.forms, lambda a, b: a if a == b else None),
        )


def joined(a: Mapping[str, Any], b: Mapping[str, Any], join: Callable[..., Any]) -> dict[str, Any]:
    """The entries of both, where `join` makes one of two with the same name."""
    return {**a, **b} | {name: join(a[name], b[name]) for name in a.keys() & b.keys()}


def time_spans(codes: Array, domains: pd.Index, times: Array) -> pd.DataFrame:
    """Rows whose code is −1 do not count."""
    first, last = np.full(len(domains) + 1, NEVER), np.full(len(domains) + 1, -NEVER)
    with np.errstate(invalid="ignore"):
        np.minimum.at(first, codes, times)
        np.maximum.at(last, codes, times)
    return pd.DataFrame({"first": first[:-1], "last": last[:-1]}, domains)


def _widest(spans: pd.DataFrame) -> pd.DataFrame:
    by_domain = spans.groupby(level=list(range(spans.index.nlevels)), sort=False)
    return by_domain.agg({"first": "min", "last": "max"})
