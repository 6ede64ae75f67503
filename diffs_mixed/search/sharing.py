"""Candidates whose subgroups have variances of their own, where the residuals suggest that."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import ISOTROPIC, Sharing
from diffs_mixed.search import em, noise, unequal
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import ComponentVariances, Mixture
from diffs_mixed.search.posterior import likeliest
from diffs_mixed.search.table import Candidate, Table, simplest_within_margin
from diffs_mixed.search.tuning import TUNING


class Choices(NamedTuple):
    """What the options allow, from the simplest."""

    re_var: tuple[str, ...]
    resid_var: tuple[str, ...]

    @classmethod
    def of(cls, evidence: Evidence, asked: Sharing) -> "Choices":
        spreads = ("common", "proportional", "subgroup")[: evidence.variances.r + 1]
        noises: tuple[str, ...] = ("common", "subgroup")
        given = evidence.variances
        if (given.r and given.psi is not None) or given.scale:
            spreads = noises = ("common",)
        if evidence.free_scale or evidence.residual_sums is None:
            noises = ("common",)
        noises = {"auto": noises, "subgroup": ("subgroup",)}.get(asked.resid_var, ("common",))
        return cls(spreads if asked.re_var == "auto" else (asked.re_var,), noises)

    @property
    def simplest(self) -> "Choices":
        return Choices(self.re_var[:1], self.resid_var[:1])

    def allowed(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Those with the variances that were asked for, or all if the table has no such."""
        every = list(candidates)
        asked = [
            c
            for c in every
            if c.count == 1
            or c.has_peaks
            or (c.sharing.re_var in self.re_var and c.sharing.resid_var in self.resid_var)
        ]
        return asked if any(c.count > 1 for c in asked) else every


def enter_sharings(table: Table, start: Mixture, choices: Choices) -> Mixture:
    """Add the sharings that promise a gain at the count of `start`, and return the best mixture.

    Each starts from the one before.
    """
    if start.count == 1 or choices == (("common",), ("common",)):
        return start
    evidence, tried = table.evidence, [start]
    price = (start.count - 1) * np.log(evidence.n_domains)
    labels, promised = _labels_and_promises(evidence, start)
    variances = _with_noise(evidence, start, labels, choices, price)
    # Hard labels understate the gain, so half the price is reason to try.
    worthwhile = {
        "common": variances.sharing.resid_var == "subgroup",
        "proportional": promised[0] > price / 2,
        "subgroup": promised[1] > price / 2 * start.structure.n_params(evidence.variances.r),
    }
    worthwhile[choices.re_var[0]] |= choices.re_var[0] != "common"
    for re_var in filter(worthwhile.get, choices.re_var):
        sharing = variances.sharing._replace(re_var=re_var)
        to_beat = min((mixture.criterion for mixture in tried[1:]), default=np.inf)
        start = replace(tried[-1], unequal=replace(variances, sharing=sharing))
        tried.append(_entered(table, start, to_beat))
        variances = tried[-1].variances
    return simplest_within_margin(choices.allowed(map(Candidate.of, tried))).mixture


def enter_fewer(table: Table, start: Mixture, choices: Choices, continuum: Array) -> None:
    """Add mixtures in which one wider component stands for several of `start`.

    No gap separates the components in `continuum`.
    """
    evidence, best = table.evidence, start
    rivals = [*_with_one_wide(evidence, start, continuum)] if choices.re_var != ("common",) else []
    while True:
        if best.unequal is not None and best.count > 2:
            rivals += _merges(evidence, best)
        # A mixture whose components share a centre is only a step on the way.
        distinct = best.unequal is None or _differ_in_alpha(evidence, best)
        limit = best.criterion + TUNING.margin if distinct else np.inf
        ends = [_entered(table, rival, limit) for rival in rivals]
        if not (ends := [end for end in ends if end.criterion < limit]):
            break
        best, rivals = min(ends, key=lambda end: end.criterion), []
    if best.count < start.count:
        table.enter([replace(best, unequal=None, criterion=np.inf)], best.count)
        enter_sharings(table, best, choices)


def _with_one_wide(evidence: Evidence, mixture: Mixture, continuum: Array) -> Iterator[Mixture]:
    """The largest one or two of a continuum's slices, with one wide component for the others."""
    by_size = continuum[np.argsort(-mixture.shares[continuum])]
    variances = mixture.variances
    if variances.sharing.re_var == "common":
        variances = replace(variances, sharing=variances.sharing._replace(re_var="proportional"))
    for n_kept in range(1, min(3, len(continuum) - 1)):
        subgroup_of = np.arange(mixture.count)
        subgroup_of[by_size[n_kept:]] = by_size[n_kept]
        yield merge(evidence, replace(mixture, unequal=variances), subgroup_of)


def _entered(table: Table, start: Mixture, to_beat: float) -> Mixture:
    """After EM. The table gets it only if its components differ in α."""
    evidence, size = table.evidence, table.evidence.n_domains
    end = unequal.refine(evidence, start, TUNING.stop(size), TUNING.steps(size), to_beat)
    if _differ_in_alpha(evidence, end):
        table.add(Candidate.of(end))
    return end


def _with_noise(
    evidence: Evidence, start: Mixture, labels: Array, choices: Choices, price: float
) -> ComponentVariances:
    """The variances of `start`, with a σ² by component if that is asked for or worth its price."""
    re_var, count = start.sharing.re_var, start.count
    variances = replace(start.variances, sharing=Sharing(re_var), scale=np.full(count, start.scale))
    if "subgroup" not in choices.resid_var:
        return variances
    needed = price + TUNING.margin if "common" in choices.resid_var else -np.inf
    if noise.most_gain(evidence, labels, count) < needed:
        return variances
    scale, noise_df, gain = noise.by_label(evidence, labels, count)
    if gain < needed:
        return variances
    # Wrong labels make σ² seem to vary within components, and the residuals mend many of those.
    variances = replace(
        variances, sharing=Sharing(re_var, "subgroup"), scale=scale, noise_df=noise_df
    )
    labels = likeliest(evidence, replace(start, unequal=variances))
    scale, noise_df, _ = noise.by_label(evidence, labels, count)
    return replace(variances, scale=scale, noise_df=noise_df)


def _labels_and_promises(evidence: Evidence, mixture: Mixture) -> tuple[Array, tuple[float, float]]:
    """Hard labels, and Box's statistics for a multiple of Ψ and for a Ψ by component."""
    step, q = em.expect_one(evidence, mixture), evidence.q
    labels = likeliest(evidence, mixture) if mixture.unequal else step.membership[0].argmax(axis=0)
    if evidence.variances.psi is not None:
        return labels, (0.0, 0.0)
    scores = step.score[0] - la.matvec(step.precision[0, :, :q], mixture.alpha[labels].T)
    scores = evidence.variances.design.T @ scores
    # One far domain is no reason for a wider subgroup.
    df, distance = max(mixture.df, 10), step.distance[0, labels, np.arange(len(labels))]
    scores *= np.sqrt((df + evidence.rank) / (df + distance))
    r, sizes = len(scores), np.bincount(labels, minlength=mixture.count)
    scores = np.linalg.pinv(la.root_of(scores @ scores.T / len(labels))) @ scores
    scatter = la.domains_first(la.sum_by_label(scores[:, None] * scores, labels, mixture.count))
    scatter = (scatter + np.eye(r)) / (sizes + 1)[:, None, None]
    multiples = np.einsum("kii->k", scatter) / r
    proportional = -r * sizes @ np.log(multiples)
    if mixture.structure == ISOTROPIC:  # a Ψ of its own is then a multiple too
        return labels, (proportional, proportional)
    return labels, (proportional, -sizes @ np.linalg.slogdet(scatter)[1])


def _squared_distances(evidence: Evidence, mixture: Mixture) -> Array:
    """(K, K) between the centres, in the mean covariance of each two components' estimates."""
    step, q = em.expect(evidence, unequal.as_batch(mixture), slice(256)), evidence.q
    precision = step.precision[:, :q, :q].mean(axis=-1)
    covariances, lines = np.linalg.inv(precision), mixture.alpha[:, None] - mixture.alpha
    solved = np.linalg.solve((covariances[:, None] + covariances) / 2, lines[..., None])
    return (solved[..., 0] * lines).sum(axis=2) + np.diag(np.full(mixture.count, np.inf))


def _differ_in_alpha(evidence: Evidence, mixture: Mixture) -> bool:
    """Components with one centre and two variances are a shape, and not two subgroups."""
    return bool(_squared_distances(evidence, mixture).min() > TUNING.least_distance**2)


def _merges(evidence: Evidence, mixture: Mixture) -> Iterator[Mixture]:
    """With the closest two components made one, and with the next closest."""
    squared = _squared_distances(evidence, mixture)
    pairs = np.transpose(np.triu_indices(mixture.count, 1))
    for pair in pairs[np.argsort(squared[tuple(pairs.T)])[:2]]:
        if squared[tuple(pair)] < TUNING.far**2:
            subgroup_of = np.arange(mixture.count)
            subgroup_of[pair[1]] = pair[0]
            yield merge(evidence, mixture, subgroup_of)


def merge(evidence: Evidence, mixture: Mixture, subgroup_of: Array) -> Mixture:
    """A start for EM with one component for each subgroup, of the same mean and spread."""
    subgroup_of = np.unique(subgroup_of, return_inverse=True)[1]
    sizes = (subgroup_of == np.arange(subgroup_of.max() + 1)[:, None]) * mixture.shares
    weights, old = sizes / sizes.sum(axis=1, keepdims=True), mixture.variances
    alpha, to_effects = weights @ mixture.alpha, evidence.variances.to_effects
    gaps = (mixture.alpha - alpha[subgroup_of]) @ to_effects[:, : evidence.q].T
    between = gaps[:, :, None] * gaps[:, None] * (evidence.variances.psi is None)
    variances = replace(
        old,
        psi=np.tensordot(weights, old.psi + between, 1),
        diagonal=weights @ old.diagonal,
        scale=weights @ old.scale,
    )
    merged = replace(mixture, alpha=alpha, shares=sizes.sum(axis=1), criterion=np.inf)
    if mixture.unequal is None:
        return replace(merged, psi=np.tensordot(merged.shares, variances.psi, 1))
    return replace(merged, unequal=variances)
