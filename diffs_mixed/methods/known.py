"""Partitions that need no search."""

import numpy as np
import pandas as pd

from diffs_mixed.base.text import counted, listed, quoted
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.methods.base import Grouping, Problem, only_candidate


def one_subgroup(problem: Problem) -> Grouping:
    return Grouping(np.zeros(len(problem.domains), dtype=np.int64), only_candidate(1))


def known_partition(by_domain: pd.Series, domains: pd.Index) -> Grouping:
    if not by_domain.index.equals(domains):
        if max(by_domain.index.nlevels, domains.nlevels) > 1:
            # As tuples, so that keys of another length are absent and not matched in part.
            by_domain = by_domain.set_axis(by_domain.index.to_flat_index())
            domains = domains.to_flat_index()
        if by_domain.index.has_duplicates:
            repeated = by_domain.index[by_domain.index.duplicated()].unique()
            raise InputError(
                f"subgroups has more than one entry for the domains {listed(repeated)}. Give one "
                "label a domain, or the name of the column that holds them."
            )
        by_domain = by_domain.reindex(domains)
    absent = domains[by_domain.isna().to_numpy()]
    if len(absent):
        raise InputError(
            f"subgroups has no label for {counted(len(absent), 'domain')}: "
            f"{quoted(absent)}. Its keys must be the labels "
            "of groups, of the same type."
        )
    try:
        labels, names = pd.factorize(by_domain, sort=True)
    except TypeError as error:
        raise InputTypeError(
            "subgroups holds values that cannot be labels, such as lists. Map each domain to one "
            "number or text."
        ) from error
    names = pd.Index(names.tolist(), tupleize_cols=False)
    if names.map(str).has_duplicates:
        raise InputError(
            f"Some labels in subgroups differ only in type: {names.tolist()[:8]}. Use one type."
        )
    return Grouping(labels, only_candidate(len(names)), names=names)
