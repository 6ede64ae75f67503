"""Which variances do the subgroups share? The criterion decides, where the residuals ask."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import ISOTROPIC, Sharing
from diffs_mixed.search import em, noise, race, unequal
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import ComponentVariances, Mixture
from diffs_mixed.search.posterior import likeliest
from diffs_mixed.search.tuning import TUNING


class Choices(NamedTuple):
    """What the options allow, from the simplest."""

    re_var: tuple[str, ...]
    resid_var: tuple[str, ...]

    @classmethod
    def of(cls, evidence: Evidence, asked: Sharing) -> "Choices":
        spreads = ("common", "proportional", "subgroup")[: evidence.variances.r + 1]
        noises: tuple[str, ...] = ("common", "subgroup")
        if (
            evidence.variances.r and evidence.variances.psi is not None
        ) or evidence.variances.scale:
            spreads = noises = ("common",)
        if evidence.free_scale or evidence.residual_sums is None:
            noises = ("common",)
        noises = {"auto": noises, "subgroup": ("subgroup",)}.get(asked.resid_var, ("common",))
        return cls(spreads if asked.re_var == "auto" else (asked.re_var,), noises)


def choose_count_and_sharing(
    evidence: Evidence, start: Mixture, choices: Choices, continuum: Array
) -> list[Mixture]:
    """As `choose_sharing`, but components that only stood in for a wider one are merged.

    No gap separates the components in `continuum`. If they are many they only describe it, and
    keep the simplest sharing.
    """
    simplest = Choices(choices.re_var[:1], choices.resid_var[:1])
    descriptive = len(continuum) >= TUNING.continuum_slices
    tried = choose_sharing(evidence, start, simplest if descriptive else choices, may_merge=True)
    chosen = tried[-1]
    if start.df < TUNING.suspect_df and choices.re_var != ("common",):
        limit = chosen.criterion + (-TUNING.margin if descriptive else TUNING.margin)
        for rival in _with_one_wide(evidence, chosen, continuum):
            tried.append(_refine(evidence, rival, limit))
            if tried[-1].criterion < limit:
                chosen = tried[-1]
                break
    while chosen.unequal is not None and chosen.count > 2:
        limit = chosen.criterion + TUNING.margin if _differ_in_alpha(evidence, chosen) else np.inf
        merged = [_refine(evidence, rival, limit) for rival in _merges(evidence, chosen)]
        tried += merged
        best = min(merged, key=lambda mixture: mixture.criterion, default=None)
        if best is None or best.criterion > limit:
            break
        chosen = best
    if chosen.count == start.count:
        return _ending_with(chosen, tried)
    (shared,) = race.refine(evidence, [replace(chosen, unequal=None, criterion=np.inf)])
    return tried + choose_sharing(evidence, shared, choices, warm=chosen)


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


def _ending_with(chosen: Mixture, tried: list[Mixture]) -> list[Mixture]:
    return [*(mixture for mixture in tried if mixture is not chosen), chosen]


def choose_sharing(
    evidence: Evidence,
    shared: Mixture,
    choices: Choices,
    warm: Mixture | None = None,
    may_merge: bool = False,
) -> list[Mixture]:
    """The mixtures that were weighed at one count, the chosen one last.

    `shared` has shared variances and its criterion on `evidence`. Each other sharing starts from
    the one before, or from `warm`, and must beat the simpler ones by the margin. Its components
    must also differ in α, unless the caller `may_merge` those that do not.
    """
    if shared.count == 1 or choices == (("common",), ("common",)):
        return [shared]
    start, price = warm or shared, (shared.count - 1) * np.log(evidence.n_domains)
    labels, promised = _labels_and_promises(evidence, start)
    variances = _with_noise(evidence, start, labels, choices, price)
    size = shared.structure.n_params(evidence.variances.r)
    worthwhile = {
        "common": variances.sharing.resid_var == "subgroup",
        "proportional": promised[0] > TUNING.promise * price,
        "subgroup": promised[1] > TUNING.promise * price * size,
    }
    if choices.re_var[0] != "common":
        worthwhile[choices.re_var[0]] = True
    tried, free = [shared], choices.re_var[0] == choices.resid_var[0] == "common"
    best = shared if free else None
    for re_var in filter(worthwhile.get, choices.re_var):
        sharing = variances.sharing._replace(re_var=re_var)
        start = _refine(evidence, replace(start, unequal=replace(variances, sharing=sharing)))
        tried.append(start)
        variances = start.variances
        if best is None or start.criterion < best.criterion - TUNING.margin:
            mendable = best is None or (may_merge and start.count > 2)
            best = start if mendable or _differ_in_alpha(evidence, start) else best
    assert best is not None
    return _ending_with(best, tried)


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


def _refine(evidence: Evidence, start: Mixture, to_beat: float = np.inf) -> Mixture:
    tolerance, steps = TUNING.tolerance(evidence.n_domains), TUNING.steps(evidence.n_domains)
    return unequal.refine(evidence, start, tolerance, steps, to_beat)


def _labels_and_promises(evidence: Evidence, mixture: Mixture) -> tuple[Array, tuple[float, float]]:
    """Hard labels, and Box's statistics for a multiple of Ψ and for a Ψ by component."""
    step, q = em.expect_one(evidence, mixture), evidence.q
    labels = (
        step.membership[0].argmax(axis=0)
        if mixture.unequal is None
        else likeliest(evidence, mixture)
    )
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
