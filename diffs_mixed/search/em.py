"""The steps of EM for the mixture, for many candidates at once.

At a few hundred domains the cost of numpy is per call, not per number, so candidates share every
call along a leading axis B, padded to the largest count K.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, zeta

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import spans, thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, prior
from diffs_mixed.engine.block_arrow import eliminate
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import GAUSSIAN_DF, LEAST_DF, TINY, Batch, Mixture, t_posterior

_RIDGE = 1e-4
_DISPERSION_ENTRIES = 6000
_BATCH_ENTRIES = 120_000
_THREADS_FROM = 12  # columns


class Expectation(NamedTuple):
    """The E step for m domains."""

    theta: Array  # (B, u, m)
    precision: Array  # (B, u, u, m)
    score: Array  # (B, u, m) at α = 0: precision times theta
    distance: Array  # (B, K, m) squared, from each subgroup
    log_kernel: Array  # (B, K, m) log(1 + distance / df)
    membership: Array  # (B, K, m)
    log_mixture: Array  # (B, m) without the determinant and the constant
    log_det: Array  # (B, m)

    @property
    def loglik(self) -> Array:
        return (self.log_mixture - self.log_det / 2).sum(axis=-1)


class Moments(NamedTuple):
    """Sums over domains, for the M step. w is the membership times the t weight."""

    loglik: Array  # (B,)
    counts: Array  # (B, K)
    term_sums: Array  # (B, K, t) of the membership times the terms; t is 0 without any
    weight: Array  # (B,) Σ w
    log_kernel: Array  # (B,)
    precision: Array  # (B, u, u) Σ P
    dispersion: Array  # (B, r, r) Σ (P P̄⁻¹ P − P) for the random columns
    scatter: Array  # (B, u, u) Σ w P (θ̂ − α)(θ̂ − α)ᵀ P
    # The normal equations of α and a step in γ. G is the between design.
    blocks: Array  # (B, K, q, q) Σ w P
    cross: Array  # (B, K, q, f) Σ w P G
    score: Array  # (B, K, q) Σ w P θ̂
    between_block: Array  # (B, f, f) Σ w GᵀP G
    between_score: Array  # (B, f) Σ w GᵀP θ̂


def blocks_for(evidence: Evidence, batch: Batch) -> list[slice]:
    u = len(evidence.theta)
    return la.domain_blocks(evidence.n_domains, len(batch.df) * (u * u + batch.shares.shape[1]))


def _flat(stack: Array) -> Array:
    return stack.reshape(len(stack), -1, stack.shape[-1])


def _outer(alpha: Array) -> Array:
    return (alpha[..., :, None] * alpha[..., None, :]).reshape(*alpha.shape[:2], -1)


def distances(alpha: Array, theta: Array, precision: Array, score: Array) -> Array:
    """(B, K, m) squared, from centres (B, K, q), given those parts of an `Expectation`."""
    q = alpha.shape[-1]
    distance = _outer(alpha) @ _flat(precision[:, :q, :q])
    distance -= (2 * alpha) @ score[:, :q]
    distance += la.dot(theta, score)[:, None]
    return np.maximum(distance, 0, out=distance)


def _variances_key(batch: Batch) -> bytes:
    return batch.psi.tobytes() + batch.scale.tobytes()


def precisions(
    evidence: Evidence, batch: Batch, block: slice, thetas: Array | None = None
) -> tuple[Array, Array, Array, Array]:
    """`theta`, `precision`, `score` and `log_det` of the `Expectation`, which need no α."""
    design = evidence.variances.design
    theta = (evidence.theta[None] if thetas is None else thetas)[..., block]
    if batch.gamma.size:
        theta = theta - np.einsum("ufm,bf->bum", evidence.between_design[..., block], batch.gamma)
    if kept := evidence.kept_precisions.get(_variances_key(batch)):
        precision, log_det = (part[..., block] for part in kept)
    else:
        variance = batch.scale[:, None, None, None] * evidence.noise[..., block]
        variance += (design @ batch.psi @ design.T)[..., None]
        precision, log_det = la.invert(variance)
    return theta, precision, la.matvec(precision, theta), log_det


def expect(
    evidence: Evidence, batch: Batch, block: slice, thetas: Array | None = None
) -> Expectation:
    """The E step of every candidate, for a block of the domains.

    With `thetas` (B, u, M), each candidate has those estimates in place of the evidence's.
    """
    theta, precision, score, log_det = precisions(evidence, batch, block, thetas)
    distance, df = distances(batch.alpha, theta, precision, score), batch.df[:, None, None]
    membership, log_mixture, log_kernel = t_posterior(
        distance, evidence.rank[block], df, batch.log_prior(evidence.terms, block)
    )
    return Expectation(
        theta, precision, score, distance, log_kernel, membership, log_mixture, log_det
    )


def expect_one(evidence: Evidence, mixture: Mixture) -> Expectation:
    """The E step of one mixture. Its precisions are kept, as most of its moves start at its Ψ."""
    batch = Batch.of([mixture])
    step = expect(evidence, batch, slice(None))
    evidence.kept_precisions.clear()
    evidence.kept_precisions[_variances_key(batch)] = step.precision, step.log_det
    return step


def sum_over_domains(evidence: Evidence, batch: Batch, step: Expectation, block: slice) -> Moments:
    """Of the E step for one block of domains."""
    q, df, precision = evidence.q, batch.df[:, None, None], step.precision
    size, count = batch.shares.shape
    weights = step.membership * (df + evidence.rank[block])
    weights /= step.distance + df
    weight = weights.sum(axis=1)

    scores = batch.alpha[:, None] @ precision[:, :, :q]
    scores -= step.score[:, :, None]
    scores *= np.sqrt(weights)[:, None]

    between = evidence.between_design[..., block]
    f = between.shape[1]
    cross = np.zeros((size, count, q, f))
    between_block, between_score = np.zeros((size, f, f)), np.zeros((size, f))
    if f:
        weighted = la.matmul(precision, between)
        cross = la.inner(weights, _flat(weighted[:, :q])).reshape(cross.shape)
        weighted *= weight[:, None, None]
        between_block = la.summed_product(la.transpose(weighted), la.transpose(between))
        between_score = np.einsum("bufm,bum->bf", weighted, step.theta)

    terms = evidence.theta[:0] if evidence.terms is None else evidence.terms
    return Moments(
        loglik=step.loglik,
        counts=step.membership.sum(axis=-1),
        term_sums=step.membership @ terms[:, block].T,
        weight=weight.sum(axis=-1),
        log_kernel=np.einsum("bkm,bkm->b", step.membership, step.log_kernel),
        precision=precision.sum(axis=-1),
        dispersion=_dispersion(evidence, batch, precision, block),
        scatter=la.summed_product(scores, scores),
        blocks=la.inner(weights, _flat(precision[:, :q, :q])).reshape(-1, count, q, q),
        cross=cross,
        score=la.inner(weights, step.score[:, :q]),
        between_block=between_block,
        between_score=between_score,
    )


def _dispersion(evidence: Evidence, batch: Batch, precision: Array, block: slice) -> Array:
    """How the domains' precisions differ. Without it, steps in Ψ overshoot on short domains."""
    size, u, _, n_domains = precision.shape
    design = evidence.variances.design
    if evidence.variances.psi is not None:
        return np.zeros((size, 0, 0))
    # It only sets the length of a step, so where it is dear a few domains stand for the rest.
    if evidence.typical is not None:
        if block.start:  # the first block answers for all
            return np.zeros((size, evidence.variances.r, evidence.variances.r))
        precision = precisions(evidence.typical, batch, slice(None))[1]
        n_domains = evidence.n_domains
    some = precision[..., : max(16, _DISPERSION_ENTRIES // u**2)]
    mean = design.T @ some.sum(axis=-1) @ design / some.shape[-1]
    squared = la.summed_sandwich(
        some, design @ np.linalg.inv(la.with_ridge(mean, 1e-13)) @ design.T
    )
    return n_domains * (design.T @ squared @ design / some.shape[-1] - mean)


def most_together(evidence: Evidence, count: int) -> int:
    """Candidates go together while calls cost more than numbers, and singly once one fills the
    cache."""
    return _BATCH_ENTRIES // (evidence.noise.size + count * evidence.n_domains)


def evaluate(evidence: Evidence, batch: Batch) -> tuple[Array, Callable[[], Moments]]:
    """Each candidate's `loglik`, and a function for the `moments`, which a last step can spare."""
    if len(batch.df) > most_together(evidence, batch.shares.shape[1]):
        sums = moments(evidence, batch)
        return loglik(evidence, batch, sums), lambda: sums
    step = expect(evidence, batch, everyone := slice(None))
    return loglik(evidence, batch, step), lambda: sum_over_domains(evidence, batch, step, everyone)


def moments(evidence: Evidence, batch: Batch) -> Moments:
    """The E step of every candidate, summed over all domains."""
    size, width = batch.shares.shape
    together = max(1, most_together(evidence, width))
    if size > together:
        # Steps on small matrices are too short for threads to gain on the interpreter lock.
        parts = (thread_map if len(evidence.theta) >= _THREADS_FROM else map)(
            lambda some: moments(evidence, batch.select(some, width)), spans(size, together)
        )
        return Moments._make(map(np.concatenate, zip(*parts, strict=True)))

    def of_block(block: slice) -> Moments:
        return sum_over_domains(evidence, batch, expect(evidence, batch, block), block)

    blocks = list(thread_map(of_block, blocks_for(evidence, batch)))
    return blocks[0] if len(blocks) == 1 else Moments._make(map(sum, zip(*blocks, strict=True)))


def _within_rss(evidence: Evidence, batch: Batch) -> Array:
    return evidence.within_rss + batch.gamma**2 @ evidence.between_information


def loglik(evidence: Evidence, batch: Batch, sums: Moments | Expectation) -> Array:
    """(B,) up to a constant that all candidates share."""
    ranks, half = np.arange(len(evidence.rank_counts)), batch.df[:, None] / 2
    constants = gammaln(half + ranks / 2) - gammaln(half) - ranks / 2 * np.log(half)
    total = sums.loglik + constants @ evidence.rank_counts
    # The huge noise of a direction that a domain cannot see holds a factor σ², which is not data.
    unseen = evidence.theta.size - evidence.total_rank
    total += (unseen - evidence.within_df) / 2 * np.log(batch.scale / evidence.scale)
    within = _within_rss(evidence, batch) / batch.scale - evidence.within_rss / evidence.scale
    return total - within / 2


def maximise(
    evidence: Evidence, batch: Batch, sums: Moments, structures: list[Structure], tails: bool
) -> Batch:
    """EM steps for π, α and γ; scoring steps, which are far faster, for Ψ and df."""
    n_domains, variances = evidence.n_domains, evidence.variances
    alpha, gamma = move_means(evidence, batch, sums)
    gradient = variances.design.T @ (sums.scatter - sums.precision) @ variances.design / n_domains
    psi, diagonal, scale = batch.psi, batch.diagonal, batch.scale
    precision = variances.design.T @ sums.precision @ variances.design / n_domains
    psi_slope = n_domains * (gradient * psi).sum((1, 2))  # of 2ℓ, in the log of a multiple of Ψ
    if variances.psi is None:
        roots = covariance.information_root(precision, precision + sums.dispersion / n_domains)
        psi, diagonal = covariance.scoring_step(
            psi, diagonal, gradient, roots, structures, variances.template
        )
    if evidence.free_scale:
        slope = batch.df * (n_domains - sums.weight) - psi_slope
        slope += _within_rss(evidence, batch) / scale - evidence.within_df
        # Ψ answers the same misfit in the same step, so σ² goes only part of the way.
        step = 0.7 * slope / (evidence.total_rank + evidence.within_df)
        scale = np.maximum(scale * (1 + step), 1e-8)
    df = batch.df
    if tails:
        psi_share = n_domains * (precision * batch.psi).sum((1, 2)) / evidence.total_rank
        df, stretch = move_df(evidence, df, sums, psi_slope, psi_share)
        psi, diagonal = stretch[:, None, None] * psi, stretch[:, None] * diagonal
    shares = np.where(batch.shares > 0, sums.counts / n_domains + TINY, 0.0)
    logits = move_logits(evidence, batch, sums.term_sums)
    return Batch(alpha, shares, psi, diagonal, gamma, scale, df, logits)


def move_logits(evidence: Evidence, batch: Batch, term_sums: Array) -> Array | None:
    if evidence.terms is None:
        return None
    logits = batch.logits
    if logits is None:
        logits = prior.starting_logits(batch.shares, len(evidence.terms))
    return prior.em_step(logits, evidence.terms, term_sums)


def move_means(evidence: Evidence, batch: Batch, sums: Moments) -> tuple[Array, Array]:
    """New α (B, K, q) and γ (B, f) by weighted least squares."""
    blocks, gamma = sums.blocks, batch.gamma
    # The ridge holds a subgroup in place along directions that none of its domains can see.
    ridge = _RIDGE + 1e-12 * blocks.trace(axis1=2, axis2=3)[..., None]
    border = np.concatenate([sums.cross, (sums.score + ridge * batch.alpha)[..., None]], axis=-1)
    # The rows within domains know something of γ too.
    within = evidence.between_information / batch.scale[:, None]
    corner = np.zeros((len(gamma), gamma.shape[1] + 1, gamma.shape[1] + 1))
    if gamma.size:
        corner[:, :-1, :-1] = sums.between_block
        corner[:, :-1, -1] = sums.between_score - within * gamma
        pivots = np.einsum("bff->bf", corner[:, :-1, :-1])
        pivots += within + 1e-9 * pivots + _RIDGE
    solved = eliminate(blocks + ridge[..., None] * la.identity(evidence.q), border, corner)
    return solved.alpha, gamma + solved.beta


def move_df(
    evidence: Evidence,
    df: Array,
    sums: Moments,
    psi_slope: Array | float = 0.0,
    psi_share: Array | float = 0.0,
) -> tuple[Array, Array]:
    """A scoring step in 1 / df, on which scale the Gaussian is an ordinary point.

    Heavier tails and a larger Ψ answer much the same misfit, and separate steps zigzag. So this one
    allows for the slope in Ψ's size and for Ψ's share of the variance, and also returns the
    multiple of Ψ that goes with it.
    """
    counts, each = evidence.rank_counts, df[:, None]
    ranks = np.arange(len(counts))
    both = each + ranks
    score = (digamma(both / 2) - digamma(each / 2)) @ counts
    score += evidence.n_domains - sums.weight - sums.log_kernel
    information = (zeta(2, each / 2) - zeta(2, both / 2)) / 2
    information -= ranks * (both + 4) / (each * both * (both + 2))
    # The information between df and the log of the scatter's size is Lange, Little and Taylor's.
    ties = 2 * ranks / (each * both)
    tie = ties @ counts / evidence.total_rank
    overlap = psi_share * ((2 * ties / (both * (both + 2))) @ counts)
    step = (score + tie * psi_slope) / (information @ counts - overlap) / df**2
    moved = (1 / df - step.clip(-0.1, 0.1)).clip(1 / GAUSSIAN_DF, 1 / LEAST_DF)
    return 1 / moved, np.exp(tie * df * (1 - df * moved))
