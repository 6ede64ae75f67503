"""What a fit, or a transfer from it, needs to predict."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import one_of
from diffs_mixed.base.extras import is_dask
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.frames import as_frame
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.prediction.hedging import hedged, transfer_sets
from diffs_mixed.prediction.means import ROUNDING, ByTerms, Means, positions_among
from diffs_mixed.prediction.placement import (
    Placement,
    known_domains,
    shared_coefficients,
    typical_member,
    unseen_domains,
)
from diffs_mixed.prediction.uncertainty import Covariances
from diffs_mixed.rows.reading import encode_new, encode_observed, map_encoded
from diffs_mixed.rows.serial import LastRows
from diffs_mixed.rows.source import EncodedRows, Rows

LEVELS = ("domain", "subgroup", "population")
SCALES = ("mean", "linear", "prob")


@dataclass(frozen=True, eq=False)
class Predictor:
    fit: Fit
    spec: Encoding
    coefficients: Coefficients
    source: Rows  # the rows of the first placement, predicted when no data are given
    placements: tuple[Placement, ...]  # in order of precedence; the last is for unseen domains
    hedged: Placement | None = None  # in place of the first, at the level "domain"

    @classmethod
    def of(cls, coefficients: Coefficients, spec: Encoding, source: Rows) -> "Predictor":
        fit = coefficients.fit
        placements = known_domains(fit), unseen_domains(fit, fit.population_shares[:, None])
        return cls(fit, spec, coefficients, source, placements)

    def including(self, placement: Placement, source: Rows) -> "Predictor":
        """With new domains, which take precedence."""
        placements, sets = (placement, *self.placements), self._transfer_sets
        return replace(self, source=source, placements=placements, hedged=hedged(placement, sets))

    def borrowing(self, domains: pd.Index, membership: Array) -> "Predictor":
        """With domains that have no rows of this outcome, but probabilities (K, m) from others."""
        first, *rest = self.placements
        placement = replace(unseen_domains(self.fit, membership), domains=domains)
        return replace(self, placements=(first, placement, *rest))

    @cached_property
    def _transfer_sets(self) -> Array:
        return transfer_sets(self.fit)

    def placements_at(self, level: str) -> tuple[Placement, ...]:
        if level == "domain" and self.hedged is not None:
            return self.hedged, *self.placements[1:]
        return self.placements[-1:] if level == "population" else self.placements

    def of_subgroup(self, name: Any) -> "Predictor":
        """For which every row is of a domain in that subgroup. Ask it for the level "subgroup"."""
        member = typical_member(self.fit, subgroup_position(self.fit, name))
        return replace(self, spec=self.spec.without_membership(), placements=(member,))

    @cached_property
    def covariances(self) -> Covariances:
        return Covariances.of(self.coefficients)

    def means(self, level: str) -> Means:
        solution, basis = self.fit.estimate.solution, self.fit.problem.basis
        used, by_terms = self.placements_at(level), None
        if self.spec.layout.membership:
            local = np.pad(self.fit.alpha_and_beta[0].T, ((0, len(basis.layout.extra)), (0, 0)))
            by_terms = ByTerms(self.fit.prior.logits @ basis.terms_map, local)
        return Means(
            shared_coefficients(self.fit),
            tuple(placement.domains for placement in used[:-1]),
            tuple(placement.coefficients(level) for placement in used),
            tuple(placement.anchors(level) for placement in used),
            by_terms,
            tuple(placement.undetermined() for placement in used if solution.null is not None),
        )

    def domain_intercepts(self) -> pd.Series | None:
        """Under domain_effects, those of the first placement's domains."""
        first = self.placements_at("domain")[0]
        if first.data.absorbed is None:
            return None
        shared, local = shared_coefficients(self.fit), first.coefficients("domain")
        values = first.anchors("subgroup").intercepts(shared, local)
        return pd.Series(values, first.domains.copy(), name="Intercept")

    def _predict_own_rows(self, means: Means) -> pd.Series:
        if (shown := means.anchors[0].shown) is not None and shown.timed is None:
            return self.source.mapped(means.of_partition, pd.Series(dtype=float))
        size = len(self.source.domains)
        if (terms := means.by_terms) is not None and not means.domains:
            columns = self.source.membership_columns().to_numpy().T
            means = replace(means, local=(terms.local @ terms.probabilities(columns),))
        predicted = self.source.combine(means.shared, means.by_domain(size), add_offset=True)
        if not means.undetermined:
            return predicted
        zeros = 0 * means.shared
        probe = replace(means, shared=zeros, local=means.undetermined).by_domain(size).copy()
        if (anchor := means.anchors[0].means) is not None:
            probe[0] -= anchor[-1]
        return predicted.mask(self.source.combine(zeros, probe).abs() > ROUNDING)

    def predict(self, data: Any, level: str, groups: Any, which: str = "mean") -> pd.Series:
        check_request(data, level, groups, None)
        if which == "prob":
            raise OptionError("which='prob' needs family='binomial' or family='ordinal'.")
        at_level = self._at(level)
        if data is None:
            return at_level._predict_own_rows(self.means(level))
        if is_dask(data):
            function, meta = self.means(level).of_partition, pd.Series(dtype=float)
            return map_encoded(at_level.spec, data, function, meta, **self._roles(level, groups))
        predictor, rows = self.read(data, level, groups, None)
        means = predictor.means(level)
        return means.of(rows, means.match(rows))

    def _at(self, level: str) -> "Predictor":
        """Where the rows' domains play no part, neither do their loadings on common shocks."""
        if not self.spec.levels.n_shocks or self._roles(level, None)["need_groups"]:
            return self
        spec = replace(self.spec, levels=replace(self.spec.levels, is_pooled=True))
        return replace(self, spec=spec, source=self.source.encoded_by(spec))

    def _roles(self, level: str, groups: Any) -> dict[str, Any]:
        """How the domains of new rows are to be read."""
        needed = level != "population" and len(self.placements) > 1
        return {"groups": groups, "need_groups": needed, "domains": self.fit.problem.domains}

    def read(
        self, data: Any, level: str, groups: Any, weights: Any
    ) -> tuple["Predictor", EncodedRows]:
        """The rows to predict, and the predictor for them.

        A fit that keeps no rows takes those from which its forecasts start from `data`.
        """
        check_request(data, level, groups, weights)
        if data is None:
            return self, self._at(level).source.encoded()
        if self.spec.arguments is None and not is_dask(data):
            data = as_frame(data)  # once, though it may be encoded twice
        rows = encode_new(self._at(level).spec, data, weights=weights, **self._roles(level, groups))
        if level != "domain" or self.fit.serial is None:
            return self, rows
        if np.isnan(self.fit.serial.last.weights).any():
            observed = encode_observed(self.spec, data, groups, weights)
            each = (_with_last_rows(p, observed) if p.last else p for p in self.placements)
            return replace(self, placements=tuple(each)), rows
        return self, rows

    def without_rows(self) -> "Predictor":
        def blank(placement: Placement) -> Placement:
            return replace(placement, shown=placement.shown and placement.shown.without_responses())

        source, placements = self.source.absent("a prediction does not keep"), self.placements
        hedged = self.hedged and blank(self.hedged)
        return replace(self, source=source, placements=(*map(blank, placements),), hedged=hedged)

    def observed(self, rows: EncodedRows) -> Array:
        return rows.design[:, -1] + rows.offset

    def residuals(self) -> pd.Series:
        means = self.means("domain")
        by_domain = means.by_domain(len(self.source.domains))
        return self.source.combine(np.r_[-means.shared[:-1], 1.0], -by_domain)


def _with_last_rows(known: Placement, rows: EncodedRows | None) -> Placement:
    """Those of the `rows` that are at their domain's last fitted time."""
    if rows is None or rows.times is None:
        return known
    assert known.last and rows.domain_labels is not None and rows.domain_codes is not None
    positions = positions_among(known.domains, rows.domain_labels)[rows.domain_codes]
    at = rows.complete & (positions >= 0) & (rows.times == known.last.times[positions])
    last = LastRows.at(known.last.times, len(known.last.design))
    last.weights[positions[at]] = rows.weights[at]
    last.design[:, positions[at]] = rows.design[at].T
    return replace(known, last=last)


def subgroup_position(fit: Fit, name: Any) -> int:
    names = fit.names
    if (
        not pd.api.types.is_hashable(name)
        or isinstance(name, bool) != (names.dtype == bool)
        or name not in names
    ):
        raise OptionError(f"The fit has no subgroup {name!r}. It has {quoted(names, 12)}.")
    return int(names.get_loc(name))


def check_request(data: Any, level: str, groups: Any, weights: Any) -> None:
    one_of("level", level, LEVELS)
    if data is None and (groups is not None or weights is not None):
        raise OptionError("groups and weights describe new rows. Pass those rows as data too.")
