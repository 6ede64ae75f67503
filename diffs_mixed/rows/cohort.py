"""What a study knows of whole domains beside their rows: an event, and a sampling weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import read_column, require_numbers, sort_order
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.labels import respelt
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.design.model_frame import display_name
from diffs_mixed.design.time import NUMBERS
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.rows.contents import NEVER
from diffs_mixed.rows.covariates import by_position, rows_of
from diffs_mixed.rows.source import Rows

_EVENT = ["entry", "time", "happened"]
_ANSWERS = {"yes": 1, "true": 1, "y": 1, "1": 1, "no": 0, "false": 0, "n": 0, "0": 0}
_ROUNDING = 1e-6  # of a time
_LATE = 2 / 3  # of the typical time of the event; waves that count from 1 begin sooner


@dataclass(frozen=True, eq=False)
class Cohort:
    table: pd.DataFrame  # by domain; the event's columns are NaN where it is not known
    event: tuple[Any, ...] = ()  # the user's columns
    weights: Any = None

    @classmethod
    def asked(cls, event: Any, weights: Any) -> "Cohort":
        """With no domains yet."""
        names = () if event is None else event
        if event is not None and not (isinstance(event, list | tuple) and len(event) in (2, 3)):
            raise InputTypeError(
                "event must name two columns, (time, happened), or three with the time of entry "
                f"before them, not {event!r:.60}."
            )
        if not all(map(pd.api.types.is_scalar, (*names, weights))):
            raise InputTypeError("event and sampling_weights take the names of the data's columns.")
        return cls(pd.DataFrame(), tuple(names), weights)

    @property
    def is_plain(self) -> bool:
        return not self.event and self.weights is None

    @property
    def events(self) -> Array:
        """(3, M) entry, time and whether it happened, with zeros where that is not known."""
        return np.nan_to_num(self.table[_EVENT].to_numpy().T)

    @property
    def sampling_weights(self) -> Array | None:
        """(M,) scaled to add up to Kish's effective number of domains."""
        if self.weights is None:
            return None
        weights = (self.table["weight"] / self.table["weight"].max()).to_numpy()
        return weights * weights.sum() / (weights @ weights)

    def read(self, data: Any, groups: Any, spec: Encoding, sources: Sequence[Rows]) -> "Cohort":
        """With the domains of these rows of `data`. A known domain takes its new values."""
        if self.is_plain:
            return self
        domains = used = all_domains([source.domains for source in sources])
        rows = rows_of(data, spec, groups)
        if self.event:  # which counts even where no row does
            known = all_domains([used, self.table.index]) if len(self.table) else used
            domains = all_domains([used, respelt(rows.domains, display_name(known), known)])
        table = pd.DataFrame(index=domains)
        if self.weights is not None:
            table["weight"] = _weights(rows, self.weights, domains, used, spec.na_values)
        if self.event:
            table[_EVENT] = read_events(rows, self.event, domains, spec)
            name = f"{self.event[-2]!r}, the time of the event or of censoring,"
            require_rows_first(table["time"], spec, sources, name)
            _require_entry(table, len(self.event) == 3, spec, sources)
            table = table[domains.isin(used) | table.notna().all(axis=1)]
        if len(self.table):
            both = all_domains([self.table.index, domains])
            table = table.reindex(both).fillna(self.table.reindex(both))
        return replace(self, table=table)

    def among(self, domains: pd.Index) -> "Cohort":
        table = pd.DataFrame(index=domains) if self.is_plain else self.table.reindex(domains)
        return replace(self, table=table)


def all_domains(each: Sequence[pd.Index]) -> pd.Index:
    union = max(each, key=len)
    for domains in each:
        if len(new := domains[~domains.isin(union)]):
            union = union.append(new)
            union = union[sort_order(union)]
    return union


def read_events(
    rows: Rows, names: Sequence[Any], domains: pd.Index, spec: Encoding
) -> pd.DataFrame:
    *entry, time, happened = names
    codes, table = spec.na_values, pd.DataFrame(0.0, domains, _EVENT)
    for column, name in (*(("entry", name) for name in entry), ("time", time)):
        table[column] = read_times(rows, name, domains, codes)
    flags = _flags(_by_domain(rows, happened, domains, codes), happened)
    table["happened"] = flags.reindex(domains)
    require(
        table["time"] < table["entry"],
        f"{time!r} precedes the entry {entry and entry[0]!r}",
        "event= takes (entry, time, happened), with both times on one scale",
    )
    require(
        (table["time"] == 0) & (table["happened"] == 1),
        f"The event has happened at a {time!r} of 0",
        "Give it a time within the first interval, or leave those domains out",
    )
    is_unknown = table.isna().any(axis=1)
    if spec.missing == "raise":
        require(is_unknown, f"One of {quoted(names)} is missing", "Pass missing='drop'")
    table.loc[is_unknown] = np.nan
    return table


def read_times(rows: Rows, name: Any, domains: pd.Index, codes: NaValues) -> pd.Series:
    times = _numbers(rows, name, domains, codes, "An event's time")
    require(times < 0, f"{name!r} is negative", "Count it from the study's origin")
    return times


def _by_domain(rows: Rows, name: Any, domains: pd.Index, codes: NaValues) -> pd.Series:
    values = by_position(rows, name, domains, codes, is_needed=False)
    return values.set_axis(domains[values.index])


def _numbers(rows: Rows, name: Any, domains: pd.Index, codes: NaValues, role: str) -> pd.Series:
    values = _by_domain(rows, name, domains, codes)
    if values.empty:
        return pd.Series(np.nan, domains)
    if values.dtype.kind in "mM":
        raise InputError(
            f"{role} must be a number, but {name!r} holds dates or durations. Count them from the "
            "origin, as in (end - start).dt.days / 365.25."
        )
    column = read_column(values, str(name))
    require_numbers(column, str(name), role)
    codes.refuse_undeclared(column, name)
    numbers = pd.Series(column.values, values.index, float).reindex(domains)
    require(np.isinf(numbers), f"{name!r} is infinite", "Give the last value that was observed")
    return numbers


def _flags(values: pd.Series, name: Any) -> pd.Series:
    texts = values.astype(str).str.strip().str.lower().str.removesuffix(".0")
    flags = texts.map(_ANSWERS).astype(float)
    if flags.isna().any():
        raise InputError(
            f"{name!r} must say whether the event happened, as 1 or 0, True or False, or yes or "
            f"no, but it holds {quoted(values[flags.isna()].unique())}. Recode it, as in "
            "data['status'] == 'dead', and check that event= names it last."
        )
    return flags


def _weights(
    rows: Rows, name: Any, domains: pd.Index, used: pd.Index, codes: NaValues
) -> pd.Series:
    """A domain whose rows are not `used` needs none."""
    weights = _numbers(rows, name, domains, codes, "A sampling weight")
    remedy = "Give every domain a positive weight, or leave it out"
    for fault, is_wrong in {"missing": weights.isna(), "not positive": weights <= 0}.items():
        require(is_wrong & domains.isin(used), f"The sampling weight {name!r} is {fault}", remedy)
    return weights.where(weights > 0)


def last_times(spec: Encoding, sources: Sequence[Rows]) -> pd.Series | None:
    """By domain, that of its last row; None unless the rows' `time` is a number."""
    if spec.clock is None or spec.clock.unit != NUMBERS or sources[0].spans is None:
        return None
    each = [pd.Series(rows.spans[1], rows.domains) for rows in sources if rows.spans is not None]
    last = pd.concat(each, axis=1).max(axis=1)
    return last.where(last.abs() < NEVER)


def require_rows_first(
    times: pd.Series, spec: Encoding, sources: Sequence[Rows], name: str
) -> None:
    if (last := last_times(spec, sources)) is not None:
        require(
            last.reindex(times.index) > times * (1 + _ROUNDING),
            f"{name} precedes a row's {spec.time!r}",
            "Put both on one scale, and drop the later rows",
        )


def _require_entry(
    events: pd.DataFrame, is_named: bool, spec: Encoding, sources: Sequence[Rows]
) -> None:
    """The rows' times show a forgotten entry, or that they are on another scale."""
    if (last := last_times(spec, sources)) is None or (spans := sources[0].spans) is None:
        return
    if (last.reindex(events.index) < events["entry"] * (1 - _ROUNDING)).mean() > 0.9:
        raise InputError(
            f"Nearly all rows have a {spec.time!r} before their domain's entry. Give time= on the "
            "scale of the event's times; the formula can still use a centred one."
        )
    if not is_named and (first := np.median(spans[0])) > _LATE * events["time"].median():
        raise InputError(
            f"The rows begin at a {spec.time!r} of about {first:.4g}, and only domains that were "
            "free of the event until then can be among them. Name their time of entry first, as in "
            "event=(entry, time, happened), or count both times from the start of follow-up."
        )


def require(is_wrong: Any, fault: str, remedy: str) -> None:
    if is_wrong.any():
        domains = is_wrong.index[is_wrong.to_numpy()]
        raise InputError(f"{fault} in domain {quoted(domains, 3)}. {remedy}.")
