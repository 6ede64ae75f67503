"""Starts for the mixture's likelihood, raced by the search's quick EM with Gaussian tails."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.maximum import Maximum, climb, require_size
from diffs_mixed.engine.params import Model, Parameters
from diffs_mixed.engine.prior import starting_logits
from diffs_mixed.engine.reduced import Reduced, some_domains
from diffs_mixed.search import em, moves, race, unequal
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import GAUSSIAN_DF, Batch, Mixture
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.tuning import TUNING


def climbed_starts(
    evidence: Evidence, found: Mixture, model: Model, rng: np.random.Generator
) -> tuple[list[Mixture], int]:
    """The few best and distinct ends of EM, and the number of starts.

    `evidence` is in a random order, and `found` is the search's mixture of the wanted count.
    """
    evidence = replace(evidence, gaussian=True)
    found = replace(found, df=GAUSSIAN_DF, unequal=None)
    found = moves.with_structure(evidence, found, model.structure)
    starts = [found] if found.count == 1 else [found, *_other_starts(evidence, found, rng)]
    climb = partial(
        race.refine,
        evidence,
        rivals={},  # kept from round to round
        tolerance=TUNING.start_tolerance,
        most_steps=TUNING.start_steps,
        horizon=TUNING.start_horizon,
    )
    ends = _distinct(climb(starts), 2 * TUNING.finalists)
    # With more subgroups, one round cannot mend two that are out of place.
    for _ in range(min(found.count - 2, TUNING.start_rounds)):
        more = _other_starts(evidence, ends[0], rng, leave_out=True)
        starts += more
        ends = _distinct(ends + climb(more), 2 * TUNING.finalists)
    if model.sharing != SHARED and found.count > 1:
        # The maximum with variances by subgroup can lie nearer a start than its end under one Ψ.
        both = [*ends, *starts[:: len(starts) // TUNING.finalists]]
        ends = [_with_own_variances(evidence, start, model) for start in both]
        return _distinct(ends, 2 * TUNING.finalists), len(starts)
    return _distinct(ends, TUNING.finalists), len(starts)


def _with_own_variances(evidence: Evidence, start: Mixture, model: Model) -> Mixture:
    start = replace(start, unequal=replace(start.variances, sharing=model.sharing))
    return unequal.refine(evidence, start, TUNING.start_tolerance, TUNING.start_steps)


def _other_starts(
    evidence: Evidence, found: Mixture, rng: np.random.Generator, leave_out: bool = False
) -> list[Mixture]:
    """One subgroup fewer, with another split off or added; and centres at random domains.

    The Gaussian maximum often gives a few far domains a subgroup, which the search would not.
    The fewer are the best merge of `found`; with `leave_out`, any one subgroup may go.
    """
    fewer = moves.Neighbourhood(evidence, found).merges(2)
    if leave_out:
        every = np.arange(found.count)
        fewer = [found.take(every[every != k]) for k in rng.permutation(every)[: TUNING.finalists]]
    fewer = race.refine(evidence, [replace(m, criterion=np.inf) for m in fewer], most_steps=10)
    fewer = sorted(fewer, key=lambda mixture: mixture.criterion)[: None if leave_out else 1]
    each = max(TUNING.random_starts // len(fewer), 2)
    starts = [start for mixture in fewer for start in _one_more(evidence, mixture, each, rng)]
    centres, shares = _own_centres(evidence, fewer[0])[0], np.full(found.count, 1 / found.count)
    equal = replace(found, shares=shares, logits=None, criterion=np.inf)
    return starts + [
        replace(equal, alpha=centres[rng.choice(len(centres), found.count, replace=False)])
        for _ in range(TUNING.random_starts)
    ]


def _one_more(
    evidence: Evidence, fewer: Mixture, each: int, rng: np.random.Generator
) -> list[Mixture]:
    centres, distances = _own_centres(evidence, fewer)
    size = len(distances)
    likely = rng.choice(size, each, p=(distances + 1e-9) / (distances + 1e-9).sum())
    added = [
        replace(
            fewer,
            alpha=np.vstack([fewer.alpha, centres[seed]]),
            shares=np.append(fewer.shares, share) / (1 + share),
            criterion=np.inf,
        )
        for seeds, share in ((np.argsort(-distances)[: each // 2], 2 / size), (likely, 0.15))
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


def _distinct(ends: list[Mixture], most: int) -> list[Mixture]:
    """The best, without those that share out the domains as a better one does."""
    kept: list[Mixture] = []
    for end in sorted(ends, key=lambda mixture: mixture.criterion):
        if kept and (len(kept) == most or end.criterion > kept[0].criterion + TUNING.start_margin):
            break
        if not any(_alike(end, better) for better in kept):
            kept.append(end)
    return kept


def _alike(end: Mixture, better: Mixture) -> bool:
    gaps = np.sqrt(np.sort(end.shares)) - np.sqrt(np.sort(better.shares))
    return bool(np.abs(gaps).max() < 0.03 and end.criterion - better.criterion < 0.5)


class Contest(NamedTuple):
    """The outcome of many starts."""

    maxima: list[Maximum]  # on a sample of the domains if they are many, the best first
    n_starts: int


def parameters_of(mixture: Mixture, evidence: Evidence) -> Parameters:
    own, width = mixture.variances, 1 if evidence.terms is None else len(evidence.terms)
    return Parameters(
        alpha=mixture.alpha,
        beta=evidence.beta_at(mixture.gamma),
        logits=mixture.logits_or_shares(width) if width > 1 else starting_logits(mixture.shares, 1),
        roots=np.array([*map(la.root_of, own.psi)]),
        scales=own.scale,
    )


def contest(data: Reduced, evidence: Evidence, model: Model, found: Mixture, seed: int) -> Contest:
    """Newton's method from the best ends of EM, whose starts include the search's `found`."""
    require_size(data, model, found.count)
    order = canonical_order(evidence, seed, round(TUNING.largest_sample / TUNING.sample_share))
    sample = evidence.take(order)
    ends, n_starts = climbed_starts(sample, found, model, np.random.default_rng(seed))
    data, maxima, best = some_domains(data, order), [], -np.inf
    for end in ends:
        maxima.append(climb(data, model, parameters_of(end, sample), best))
        best = max(best, maxima[-1].loglik if maxima[-1].converged else best)
    return Contest(sorted(maxima, key=lambda top: (not top.converged, -top.loglik)), n_starts)
