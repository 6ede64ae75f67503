"""What must be known of a whole Dask frame before its rows can be encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from diffs_mixed.design.encoder import Encoder
from diffs_mixed.design.evaluation import Factor, columns_of, evaluate_factors, learn_next_states
from diffs_mixed.design.frames import named_series
from diffs_mixed.design.labels import sort_order, union
from diffs_mixed.design.levels import Survey, merge_surveys, survey
from diffs_mixed.design.scope import Scope
from diffs_mixed.design.table import Table, Tally
from diffs_mixed.design.transforms import State, merge_states
from diffs_mixed.rows.memory import usable_domains
from diffs_mixed.rows.source import Dropped
from diffs_mixed.rows.tasks import reduce_partitions


@dataclass(frozen=True)
class Census:
    tally: Tally
    seen: pd.Index  # every domain
    kept: pd.Index  # those with a usable row
    order: pd.Index | None  # the categories, if the domains are an ordered categorical
    surveys: list[Survey]  # by factor; none if no row is usable or the encoding is known

    def sorted_domains(self) -> pd.Index:
        if self.order is None:
            return self.kept[sort_order(self.kept)]
        return self.kept[self.order.get_indexer(self.kept).argsort()]

    def dropped(self) -> Dropped:
        lost = len(self.seen) - len(self.kept)
        return Dropped(self.tally.missing_rows, self.tally.zero_weight_rows, lost)


def _census(table: Table, groups: Any, surveys: list[Survey]) -> Census:
    assert table.domains is not None
    order = None
    if table.domains.ordered:
        order = named_series(table.frame, groups, "groups").cat.categories
    return Census(table.tally, table.domains.labels, usable_domains(table)[1], order, surveys)


def _merge(parts: list[Census]) -> Census:
    surveyed = [part.surveys for part in parts if part.surveys]
    return Census(
        sum((part.tally for part in parts), Tally()),
        union([part.seen for part in parts]),
        union([part.kept for part in parts]),
        parts[0].order,
        [merge_surveys(same) for same in zip(*surveyed, strict=True)],
    )


def _states_of(
    factors: Sequence[Factor], scope: Scope, groups: Any, weights: Any, frame: pd.DataFrame
) -> dict[str, State]:
    return learn_next_states(Table(frame, columns_of(factors), groups, weights), factors, scope)


def _merge_states(parts: list[dict[str, State]]) -> dict[str, State]:
    codes = dict.fromkeys(code for part in parts for code in part)
    return {code: merge_states([part[code] for part in parts if code in part]) for code in codes}


def _survey_of(
    factors: Sequence[Factor], scope: Scope, groups: Any, weights: Any, frame: pd.DataFrame
) -> Census:
    table = Table(frame, columns_of(factors), groups, weights)
    found = evaluate_factors(table, factors, scope, probe=True)
    for value in found.values():
        value.factor.require_rowwise("computed by partition")
    surveys = [survey(value, table, code == factors[-1].code) for code, value in found.items()]
    return _census(table, groups, surveys)


def survey_partitions(
    data: Any, factors: Sequence[Factor], scope: Scope, groups: Any, weights: Any
) -> Census:
    """One pass for levels and domains, after one for each stateful call that a factor chains."""
    for factor in factors:
        rowwise = bool(factor.columns) and not factor.dependences(remembered=True)
        replace(factor, rowwise=rowwise).require_rowwise("computed by partition")
    for _ in range(max(factor.stateful_calls(scope) for factor in factors)):
        job = partial(_states_of, factors, scope, groups, weights)
        new = reduce_partitions(data, job, _merge_states, "Learning transforms")
        factors = [
            replace(f, states=(*f.states, new[f.code])) if f.code in new else f for f in factors
        ]
    job_of_survey = partial(_survey_of, factors, scope, groups, weights)
    return reduce_partitions(data, job_of_survey, _merge, "Finding domains")


def _count_of(encoder: Encoder, groups: Any, weights: Any, frame: pd.DataFrame) -> Census:
    return _census(encoder.admit(frame, groups, weights)[0], groups, [])


def count_partitions(data: Any, encoder: Encoder, groups: Any, weights: Any) -> Census:
    """One pass for the domains of new data, whose encoding is known."""
    job = partial(_count_of, encoder, groups, weights)
    return reduce_partitions(data, job, _merge, "Finding domains")
