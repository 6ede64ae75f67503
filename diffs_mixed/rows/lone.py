"""Domains of one row under domain_effects, where the domain's own intercept takes that row.

They say nothing of the model and count for nothing in it. Their sums wait for an update.
"""

import numpy as np
import pandas as pd

from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.exceptions import DiffsMixedWarning, InputError
from diffs_mixed.rows.contents import NEVER
from diffs_mixed.rows.source import Rows, Summaries


def without_lone(rows: Rows, lone: pd.Index) -> Rows:
    """`Rows.lone` gets, by domain, the row's time and then `Summaries.sums`."""
    if not len(lone):
        return rows
    is_lone = rows.domains.isin(lone)
    if is_lone.all():
        raise InputError(
            "Every domain has one usable row, which its own intercept takes under "
            "domain_effects=True. Include more rows of each, or check groups=."
        )
    sums = rows.among(lone).summarise(np.eye(len(rows.layout.columns)), False).sums
    assert sums is not None
    times = np.full(len(lone), NEVER) if rows.spans is None else rows.spans[0, is_lone]
    rest = rows.among(rows.domains[~is_lone])
    rest.lone = pd.DataFrame(np.vstack([times, sums]).T, rows.domains[is_lone])
    rest.spans = None if rows.spans is None else rows.spans[:, ~is_lone]
    rest.wild_response, rest.coded_responses = rows.wild_response, rows.coded_responses
    warn(lone_note(rest.lone), DiffsMixedWarning)
    return rest


def lone_note(lone: pd.DataFrame) -> str:
    return (
        f"domain_effects leaves out {counted(len(lone), 'domain')} of one row. transfer() predicts "
        "such a domain, and it joins the fit when update() brings another row."
    )


def lone_summaries(lone: pd.DataFrame, transform: Array, u: int, by_domain: bool) -> Summaries:
    values = lone.to_numpy().T
    weights, sums = values[1], transform.T @ values[2:]
    products = sums[:, None] * sums / weights
    return Summaries(
        counts=np.ones(len(lone), np.int64),
        local=products[:u],
        rest_total=products[u:, u:].sum(axis=-1),
        rest=products[u:, u:] if by_domain else None,
        log_weight_sum=float(np.log(weights).sum()),
        domains=lone.index,
        sums=np.vstack([weights, sums]),
    )


def lone_spans(lone: pd.DataFrame) -> Array:
    times = lone[0].to_numpy()
    return np.array([times, np.where(times == NEVER, -NEVER, times)])
