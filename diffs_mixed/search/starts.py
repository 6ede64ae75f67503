"""Starts for the mixture's likelihood, raced by the search's quick EM with Gaussian tails."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import SHARED, Structure, initial_diagonal
from diffs_mixed.engine.gaussian import Gaussian
from diffs_mixed.engine.maximise import Maximum, climb, require_size
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.prior import log_prior
from diffs_mixed.engine.reduced import Reduced, some_domains
from diffs_mixed.search import em, moves, race, unequal
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import GAUSSIAN_DF, Batch, Mixture
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.tuning import TUNING

_STOP = 0.02  # EM's steps are short where subgroups overlap
_REACH = 2 * TUNING.margin  # EM seldom leaves the true maximum further behind
_SAME = 1e-2  # log-likelihoods of one maximum, as Newton's method leaves them


@dataclass
class Summit:
    """A maximum, and the starts that ended there."""

    top: Maximum  # on a sample of the domains if they are many
    ends: list[Mixture]  # of EM
    n_starts: int = 0


def maxima(
    data: Reduced, evidence: Evidence, model: Model, found: Mixture, seed: int, patient: bool
) -> list[Summit]:
    """The distinct ones near the best, which is first. `found` is the search's mixture.

    Rounds of starts go on until the best has been reached again and has stayed the best. That
    takes longer with more subgroups, since one round cannot mend two that are out of place, and
    where several maxima have shown that the likelihood is rugged. Unless `patient`, they end as
    soon as the best has been reached again.
    """
    require_size(data, model, found.count)
    order, rng = canonical_order(evidence, TUNING.whole_sample), np.random.default_rng(seed)
    data, sample = some_domains(data, order), replace(evidence.take(order), gaussian=True)
    found = replace(found, df=GAUSSIAN_DF, unequal=None)
    found = moves.with_structure(sample, found, model.structure)
    summits: list[Summit] = []
    rivals: dict[int, float] = {}
    starts, unchanged = [found], 0
    for turn in range(TUNING.most_rounds):
        if found.count > 1:
            starts += _other_starts(sample, found, rng, leave_out=turn > 0)
        before = summits[0] if summits else None
        for end in _ends(sample, starts, model, rivals):
            start = end.params(sample.beta_at(end.gamma), data.terms)
            _record(summits, end, partial(climb, Gaussian(data, model), start))
        unchanged = unchanged + 1 if summits[0] is before else 0
        patience = patient * (found.count - 2) * min(len(summits), 2)
        if found.count == 1 or (summits[0].n_starts > 1 and unchanged >= patience):
            break
        starts, found = [], replace(summits[0].ends[0], unequal=None)
    return summits


def mixture_at(evidence: Evidence, point: Params, structure: Structure) -> Mixture:
    """A start for EM at the engine's parameters, which must have one Ψ and one σ²."""
    psi, shares = point.roots[0] @ point.roots[0].T, np.exp(log_prior(point.logits, evidence.terms))
    return Mixture(
        alpha=point.alpha,
        shares=shares.mean(axis=1),
        psi=psi,
        diagonal=initial_diagonal(psi, structure, evidence.variances.template),
        gamma=evidence.gamma_at(point.beta),
        scale=evidence.scale,
        df=GAUSSIAN_DF,
        structure=structure,
        logits=None if evidence.terms is None else point.logits,
    )


def _ends(
    evidence: Evidence, starts: list[Mixture], model: Model, rivals: dict[int, float]
) -> list[Mixture]:
    """Of EM, the best first, without those that are out of reach. `rivals` is as in the race."""
    steps = TUNING.most_steps // 2  # EM then crawls where Newton's method does not
    ends = race.refine(evidence, starts, rivals, _STOP, steps, round(_REACH / _STOP))
    ends, best = sorted(ends, key=lambda end: end.criterion), min(rivals.values())
    if model.sharing != SHARED and starts[0].count > 1:
        # The maximum with variances by subgroup can lie nearer a start than its end under one Ψ.
        both = [*ends[: TUNING.random_starts], *starts[:: -(-len(starts) // TUNING.cuts)]]
        own = (replace(m, unequal=replace(m.variances, sharing=model.sharing)) for m in both)
        ends = sorted(
            (unequal.refine(evidence, start, _STOP, steps) for start in own),
            key=lambda end: end.criterion,
        )
        best = ends[0].criterion
    return [end for end in ends if end.criterion < best + _REACH]


def _record(
    summits: list[Summit], end: Mixture, climb_from_end: Callable[[float], Maximum]
) -> None:
    """Newton's method is spared for an end like an earlier one. The best summit stays first."""
    summit = next((p for p in summits if any(_alike(end, other) for other in p.ends)), None)
    if summit is None:
        top = climb_from_end(
            summits[0].top.loglik if summits and summits[0].top.converged else -np.inf
        )
        summit = next((p for p in summits if abs(p.top.loglik - top.loglik) < _SAME), None)
        if summit is None:
            summits.append(summit := Summit(top, []))
        summit.ends.append(end)
        summits.sort(key=lambda p: (not p.top.converged, -p.top.loglik))
    summit.n_starts += 1


def _other_starts(
    evidence: Evidence, found: Mixture, rng: np.random.Generator, leave_out: bool
) -> list[Mixture]:
    """One subgroup fewer, with another split off or added; and centres at random domains.

    The Gaussian maximum often gives a few far domains a subgroup, which the search would not.
    The fewer are the best merge of `found`; with `leave_out`, any one subgroup may go.
    """
    fewer = moves.Neighbourhood(evidence, found).merges(2)
    if leave_out:
        every = np.arange(found.count)
        fewer = [found.take(every[every != k]) for k in rng.permutation(every)[: TUNING.cuts + 1]]
    fewer = race.refine(evidence, [replace(m, criterion=np.inf) for m in fewer], most_steps=10)
    fewer = sorted(fewer, key=lambda mixture: mixture.criterion)[: None if leave_out else 1]
    each = max(TUNING.random_starts // len(fewer), 2)
    starts = [
        start for mixture in fewer for start in one_more(evidence, mixture, each // 2, each, rng)
    ]
    centres, shares = _own_centres(evidence, fewer[0])[0], np.full(found.count, 1 / found.count)
    equal = replace(found, shares=shares, logits=None, criterion=np.inf)
    return starts + [
        replace(equal, alpha=centres[rng.choice(len(centres), found.count, replace=False)])
        for _ in range(TUNING.random_starts)
    ]


def one_more(
    evidence: Evidence, fewer: Mixture, n_worst: int, n_random: int, rng: np.random.Generator
) -> list[Mixture]:
    """With a split, a small subgroup at a worst fitted domain, or a larger at a random one."""
    centres, distances = _own_centres(evidence, fewer)
    size = len(distances)
    likely = rng.choice(size, n_random, p=(distances + 1e-9) / (distances + 1e-9).sum())
    added = [
        fewer.with_components(centres[seed], np.array(share / (1 + share)))
        for seeds, share in ((np.argsort(-distances)[:n_worst], 2 / size), (likely, 0.15))
        for seed in seeds
    ]
    splits = moves.Neighbourhood(evidence, fewer).splits(4)
    return [*(split for split in splits if split.count == fewer.count + 1), *added]


def _own_centres(evidence: Evidence, mixture: Mixture) -> tuple[Array, Array]:
    """Each domain's coefficients (M, q), held near its subgroup's only where its rows say little,
    and its squared distance (M,) from that subgroup."""
    step, q = em.expect(evidence, Batch.of([mixture]), slice(None)), evidence.q
    labels, precision = step.membership[0].argmax(axis=0), step.precision[0, :q, :q]
    nearest = mixture.alpha[labels].T
    scores = step.score[0, :q] - la.matvec(precision, nearest)
    typical = precision.mean(axis=-1)
    typical += 1e-9 * np.trace(typical) * np.eye(q)
    inverse = la.invert(precision + typical[..., None] / 4)[0]
    return (nearest + la.matvec(inverse, scores)).T, step.distance[0].min(axis=0)


def _alike(end: Mixture, other: Mixture) -> bool:
    gaps = np.sqrt(np.sort(end.shares)) - np.sqrt(np.sort(other.shares))
    return bool(np.abs(gaps).max() < 0.03 and abs(end.criterion - other.criterion) < 0.5)
