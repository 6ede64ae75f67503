"""Score candidate mixtures, and run EM on them as a race."""

from typing import Any

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.engine.reml import MANY_DOMAINS
from diffs_mixed.search import em
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Batch, Mixture
from diffs_mixed.search.tuning import TUNING


def n_params(evidence: Evidence, count: Any, structure: Structure) -> Any:
    """For a count, or an array of them."""
    shared = structure.n_params(evidence.variances.r) + evidence.between_design.shape[1]
    width = 1 if evidence.terms is None else len(evidence.terms)
    return count * evidence.q + (count - 1) * width + shared + evidence.free_scale


def admissible(evidence: Evidence, count: int, structure: Structure | None = None) -> bool:
    """Whether the domains' estimates outnumber the parameters, by default of the simplest Ψ."""
    structure = structure or evidence.variances.structures(evidence.n_domains)[0]
    has_room = evidence.total_rank > n_params(evidence, count, structure) + 1
    return count == 1 or (count <= TUNING.most_subgroups and has_room)


def penalties(evidence: Evidence, sizes: Any) -> Array:
    """BIC's for so many parameters, scaled up as they near the number of estimates."""
    total = evidence.total_rank
    return sizes * np.log(evidence.n_domains) * total / np.maximum(total - sizes - 1, 0.5)


def penalty(evidence: Evidence, count: int, structure: Structure, extra: int = 0) -> float:
    return float(penalties(evidence, n_params(evidence, count, structure) + extra))


def price_of_one_more(evidence: Evidence, mixture: Mixture) -> float:
    """What another subgroup adds to the penalty."""
    fewer, more = (penalty(evidence, mixture.count + n, mixture.structure) for n in (0, 1))
    return more - fewer


def criterion(evidence: Evidence, mixture: Mixture) -> float:
    """Of a mixture with shared variances, as it stands."""
    (loglik,), _ = em.evaluate(evidence, Batch.of([mixture]))
    return penalty(evidence, mixture.count, mixture.structure) - 2 * float(loglik)


def estimates_tails(evidence: Evidence) -> bool:
    """With Ψ given, the components are Gaussian."""
    return not evidence.gaussian and (evidence.variances.psi is None or evidence.variances.r == 0)


def refine(
    evidence: Evidence,
    candidates: list[Mixture],
    rivals: dict[int, float] | None = None,
    tolerance: float = 0.05,
    most_steps: int = TUNING.most_steps,
    horizon: int = TUNING.horizon,
) -> list[Mixture]:
    """Each candidate after EM, with its criterion.

    `rivals` holds the best criterion so far by count, and is updated. With it, a candidate stops
    as soon as `horizon` more steps like its last would not get it chosen; without it, every
    candidate runs until it converges.
    """
    if not candidates:
        return []
    finished, batch = list(candidates), Batch.of(candidates)
    running = list(range(len(candidates)))
    sizes = np.array([n_params(evidence, c.count, c.structure) for c in candidates])
    prices = penalties(evidence, sizes)
    # A proposal's Ψ need not have its structure yet, so its first score does not count.
    trusted = [np.isfinite(c.criterion) for c in candidates]
    best: list[tuple[float, Batch, int]] = [(np.inf, batch, b) for b in running]
    previous = np.full(len(candidates), np.inf)
    tails, earlier = estimates_tails(evidence), np.zeros(len(candidates))
    # The tails wait until every Ψ has its structure, and nothing settles before they have moved.
    first_tail_step = 0 if all(trusted) else 1
    # The starts for the Gaussian mixture's maximum must keep to their own hills.
    overshoot = 0 if evidence.gaussian else TUNING.overshoot
    dear = evidence.n_domains > MANY_DOMAINS
    for step in range(most_steps + 1):
        loglik, moments = em.evaluate(evidence, batch)
        scores: Array = prices[running] - 2 * loglik
        gains = np.abs(previous[running] - scores).tolist()
        previous[running] = scores
        for b, (i, score) in enumerate(zip(running, scores.tolist(), strict=True)):
            if (step or trusted[i]) and score < best[i][0]:
                best[i] = score, batch, b
                if rivals is not None and score < rivals.get(candidates[i].count, np.inf):
                    rivals[candidates[i].count] = score
        keep, is_slow = [], (step > 1) & (np.array(gains) > TUNING.slow * earlier[running])
        for b, i in enumerate(running):
            count, (score, source, place) = candidates[i].count, best[i]
            # Where passes are dear, gains that shrink fast foretell the next.
            shrinking = (
                gains[b] / earlier[i] if dear and step > 1 and 5 * gains[b] < earlier[i] else 1
            )
            settled = step > first_tail_step and gains[b] * shrinking < tolerance
            earlier[i] = gains[b]
            beaten = (
                rivals is not None
                and step >= TUNING.grace_steps
                and score - horizon * gains[b] > _to_beat(rivals, count)
            )
            if settled or beaten or step == most_steps:
                finished[i] = source.mixture(place, count, candidates[i].structure, score, settled)
            else:
                keep.append(b)
        if not keep:
            break
        structures = [candidates[i].structure for i in running]
        with_tails = tails and step >= first_tail_step
        moved = em.maximise(evidence, batch, moments(), structures, with_tails)
        batch = moved.beyond(batch, overshoot * is_slow) if overshoot and is_slow.any() else moved
        if len(keep) < len(running):
            running = [running[b] for b in keep]
            batch = batch.select(np.array(keep), max(candidates[i].count for i in running))
    return finished


def _to_beat(rivals: dict[int, float], count: int) -> float:
    return min(score + TUNING.margin * (other > count) for other, score in rivals.items())
