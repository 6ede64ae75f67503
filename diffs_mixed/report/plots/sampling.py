"""Seeded samples of domains and of pairs, for fits with too many to draw."""

import numpy as np

from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit


def sample_domains(fit: Fit, most: int, usable: Array | None = None) -> list[Array]:
    """Each subgroup's share of at most `most` domains. Small subgroups get more, to stay seen."""
    members = fit.members if usable is None else [part[usable[part]] for part in fit.members]
    sizes = np.array([len(part) for part in members])
    if sizes.sum() <= most:
        return members
    quotas = np.minimum(sizes, max(1, most // (5 * len(sizes))))
    if quotas.sum() >= most:  # more subgroups than places
        quotas[np.argsort(-sizes, kind="stable")[most:]] = 0
    else:
        spare = np.r_[0, np.cumsum(sizes - quotas)]
        quotas += np.diff(spare * (most - quotas.sum()) // spare[-1])
    return [part[:quota] for part, quota in zip(members, quotas, strict=True)]


def sample_note(shown: int, total: int, noun: str = "domains") -> str:
    return f"A sample of {shown:,} of {total:,} {noun}." if shown < total else ""


def movers(fit: Fit) -> tuple[Array, str]:
    """(M,) the domains whose responses leave the end of their range, and a note on the others.

    Those have no finite estimate of their own, and so would seem close to every domain.
    """
    if fit.generalized is None or not (count := int(fit.generalized.is_stuck.sum())):
        return np.ones(len(fit.labels), bool), ""
    note = f"Left out: {counted(count, 'domain')} whose responses stay at one end of their range."
    return ~fit.generalized.is_stuck, note


def sample_pairs(fit: Fit, most: int, within: bool) -> tuple[Array, Array, int]:
    """At most `most` of the pairs within subgroups, or between them, and how many there are."""
    order = np.concatenate(fit.members)
    order = order[movers(fit)[0][order]]
    sizes = np.bincount(fit.labels[order])
    # In this order a domain's later partners of either kind are one run, so pairs can be numbered.
    subgroup_end = np.repeat(np.cumsum(sizes), sizes)
    start = np.arange(1, len(order) + 1) if within else subgroup_end
    stop = subgroup_end if within else len(order)
    offsets = np.r_[0, np.cumsum(stop - start)]
    total = int(offsets[-1])
    rng = np.random.default_rng(fit.problem.options.seed)
    numbers = np.arange(total) if total <= most else rng.choice(total, most, replace=False)
    first = np.searchsorted(offsets, numbers, side="right") - 1
    return order[first], order[start[first] + numbers - offsets[first]], total
