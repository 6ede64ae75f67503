"""New domains of a study, which every outcome's rows and the event place together."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from diffs_mixed.base.arguments import number_between
from diffs_mixed.base.extras import is_dask
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import stored_columns
from diffs_mixed.design.frames import as_frame, names_in
from diffs_mixed.engine.hazard import Events
from diffs_mixed.exceptions import InputTypeError
from diffs_mixed.inference.survival import hazards_to_predict_by
from diffs_mixed.prediction import kinds
from diffs_mixed.prediction.transfer import TransferResults
from diffs_mixed.rows import cohort
from diffs_mixed.rows.covariates import rows_of
from diffs_mixed.rows.reading import read_new
from diffs_mixed.rows.source import Rows


class NewDomains:
    """Outcomes of which the `data` have nothing are passed over."""

    def __init__(
        self, predictors: Sequence[kinds.AnyPredictor], data: Any, groups: Any, weights: Any = None
    ) -> None:
        self._fit, self._spec = predictors[0].fit, predictors[0].spec
        assert self._fit.study is not None
        self._study, self._data, self._groups = self._fit.study, data, groups
        for predictor in predictors:
            kinds.require_usable_weights(predictor, weights)
        read = partial(read_new, groups=groups, weights=weights, domains=self._study.domains)
        present = [each for each in predictors if _has_response(each.spec, data)] or predictors
        self._shown = [(each, read(each.spec, data)) for each in present]
        self.domains = cohort.all_domains([source.domains for _, source in self._shown])

    @cached_property
    def _by_rows(self) -> tuple[Array, Array]:
        """The log prior (K, m), and each shown outcome's log densities (J, K, m)."""
        log_prior = np.zeros((len(self._fit.sizes), len(self.domains)))
        log_densities = np.zeros((len(self._shown), *log_prior.shape))
        for own, (predictor, source) in zip(log_densities, self._shown, strict=True):
            with tuned_numpy():
                membership, terms = kinds.membership_and_terms(predictor, source)
            at = self.domains.get_indexer(source.domains)
            log_prior[:, at] = np.log(predictor.fit.prior.probabilities(terms).clip(1e-300))
            own[:, at] = np.log(membership.clip(1e-300)) - log_prior[:, at]
        return log_prior, log_densities

    def _membership(self, of_event: Array) -> Array:
        log_prior, log_densities = self._by_rows
        return np.asarray(softmax(log_prior + log_densities.sum(axis=0) + of_event, axis=0))

    @property
    def membership(self) -> Array:
        """(K, m) every domain's probabilities."""
        return self._membership(self._of_event)

    def _rows(self) -> Rows:
        return rows_of(self._data, self._spec, self._groups)

    @cached_property
    def _of_event(self) -> Array:
        """(K, m) by the event's columns; without them, of having come as far as the rows show."""
        hazards, known = self._study.hazards, self._study.cohort
        if hazards is None:
            return np.zeros((len(self._fit.sizes), len(self.domains)))
        spec, columns = self._spec, {*self._shown[0][1].column_names}
        seen = pd.DataFrame(np.nan, self.domains, ["entry", "last"])
        if (last := cohort.last_times(spec, [each for _, each in self._shown])) is not None:
            seen["last"] = last
        for entry in {*known.event[:-2]} & columns:
            seen["entry"] = cohort.read_times(self._rows(), entry, self.domains, spec.na_values)
        seen = seen.assign(time=seen.max(axis=1).fillna(np.median(known.events[0])), happened=0.0)
        if {*known.event[-2:]} <= columns:
            events = cohort.read_events(self._rows(), known.event[-2:], self.domains, spec)
            seen.update(events.drop(columns="entry"))
        return hazards.log_densities(Events(*seen[[*Events._fields]].fillna(0).to_numpy().T))

    def transfers(self, assign: str) -> dict[str, TransferResults]:
        """By response."""
        each = {}
        for j, (predictor, source) in enumerate(self._shown):
            others = self._of_event
            if len(self._shown) > 1:  # a lone outcome's rows are placed just once, below
                others = others + np.delete(self._by_rows[1], j, axis=0).sum(axis=0)
            others = others[:, self.domains.get_indexer(source.domains)]
            each[source.layout.response] = kinds.transfer_rows(predictor, source, assign, others)
        return each

    def event_chances(self, start: Any, horizon: Any) -> pd.Series | pd.DataFrame:
        hazards, spec = hazards_to_predict_by(self._study), self._spec
        if isinstance(start, pd.Series):
            raise InputTypeError("start must be a number or the name of a column, not a Series.")
        if isinstance(start, str):
            starts = cohort.read_times(self._rows(), start, self.domains, spec.na_values)
        else:
            starts = pd.Series(number_between("start", start), self.domains)
        cohort.require(starts.isna(), f"{start!r} is missing", "Fill it in")
        first = self._study.cohort.table["entry"].min()
        fault = f"start precedes {first:g}, when the fit's follow-up begins,"
        cohort.require(starts < first, fault, "Give it on the scale of the event's time")
        cohort.require_rows_first(starts, spec, [each for _, each in self._shown], "start")
        before = hazards.cumulative(starts.to_numpy())
        membership, chances = self._membership(-before), {}
        for each in horizon if pd.api.types.is_list_like(horizon) else [horizon]:
            ends = starts.to_numpy() + number_between("horizon", each, 0, np.inf)
            chances[each] = -(membership * np.expm1(before - hazards.cumulative(ends))).sum(axis=0)
        table = pd.DataFrame(chances, self.domains).rename_axis(columns="horizon")
        return table if pd.api.types.is_list_like(horizon) else table[horizon].rename("chance")


def _has_response(spec: Encoding, data: Any) -> bool:
    frame, names = data if is_dask(data) else as_frame(data), stored_columns(spec.factors[-1:])
    if not {*names} <= {*names_in(frame._meta if is_dask(data) else frame)}:
        return False
    return is_dask(data) or all(name not in frame or frame[name].notna().any() for name in names)
