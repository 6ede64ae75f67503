"""The mixture θ̂_i ~ Σ_k π_k t_df(α_k, Ψ + σ² noise_i), fitted for many candidates at once.

At a few hundred domains the cost of numpy is per call, not per number, so candidates share every
call along a leading axis B, padded to the largest count K.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, zeta

from diffs_mixed import _linalg as la
from diffs_mixed._parallel import spans, thread_map
from diffs_mixed._typing import Array
from diffs_mixed.lmm import covariance
from diffs_mixed.lmm.covariance import Structure
from diffs_mixed.mixture.evidence import Evidence

LEAST_DF = 3.0
GAUSSIAN_DF = 2000.0  # as good as infinite
_TINY = 1e-300
_UNEVENNESS_ENTRIES = 6000
_BATCH_ENTRIES = 120_000
_THREADS_FROM = 12  # columns


@dataclass(frozen=True)
class Mixture:
    """One candidate, in working coordinates."""

    alpha: Array  # (K, q)
    shares: Array  # (K,)
    psi: Array  # (r, r) the scatter, which is the covariance times (df − 2) / df
    diagonal: Array  # (r,) the D of its structure
    gamma: Array  # (f,)
    scale: float
    df: float
    structure: Structure
    criterion: float = np.inf
    converged: bool = False

    @property
    def count(self) -> int:
        return len(self.alpha)

    @property
    def tail_df(self) -> float:
        """`df` as users see it: infinite where the tails are as good as Gaussian."""
        return self.df if self.df < GAUSSIAN_DF / 10 else np.inf


@dataclass(frozen=True)
class Batch:
    """The parameters of B candidates; padding has a share of zero."""

    alpha: Array
    shares: Array
    psi: Array
    diagonal: Array
    gamma: Array
    scale: Array
    df: Array

    @classmethod
    def of(cls, mixtures: list[Mixture]) -> "Batch":
        shape = len(mixtures), max(m.count for m in mixtures)
        alpha, shares = np.zeros((*shape, mixtures[0].alpha.shape[1])), np.zeros(shape)
        for b, mixture in enumerate(mixtures):
            alpha[b, : mixture.count], shares[b, : mixture.count] = mixture.alpha, mixture.shares
        others = (np.array([getattr(m, f.name) for m in mixtures]) for f in fields(cls)[2:])
        return cls(alpha, shares, *others)

    def select(self, keep: Array | slice, width: int) -> "Batch":
        others = (getattr(self, f.name)[keep] for f in fields(self)[2:])
        return Batch(self.alpha[keep, :width], self.shares[keep, :width], *others)

    def mixture(
        self, b: int, count: int, structure: Structure, criterion: float, converged: bool
    ) -> Mixture:
        return Mixture(
            self.alpha[b, :count],
            self.shares[b, :count],
            self.psi[b],
            self.diagonal[b],
            self.gamma[b],
            float(self.scale[b]),
            float(self.df[b]),
            structure,
            criterion,
            converged,
        )


class Expectation(NamedTuple):
    """The E step for m domains."""

    theta: Array  # (B, u, m)
    precision: Array  # (B, u, u, m)
    pull: Array  # (B, u, m) precision times theta
    distance: Array  # (B, K, m) squared, from each subgroup
    log_kernel: Array  # (B, K, m) log(1 + distance / df)
    membership: Array  # (B, K, m)
    log_mixture: Array  # (B, m) without the determinant and the constant
    log_det: Array  # (B, m)


class Moments(NamedTuple):
    """Sums over domains, for the M step. w is the membership times the t weight."""

    loglik: Array  # (B,)
    counts: Array  # (B, K)
    weight: Array  # (B,) Σ w
    log_kernel: Array  # (B,)
    precision_by: Array  # (B, K, q, q) Σ w P
    pull_by: Array  # (B, K, q) Σ w P θ̂
    precision: Array  # (B, u, u) Σ P
    unevenness: Array  # (B, r, r) Σ (P P̄⁻¹ P − P) for the random columns
    scatter: Array  # (B, u, u) Σ w P (θ̂ − α)(θ̂ − α)ᵀ P
    loose_cross: Array  # (B, K, q, f)
    loose_precision: Array  # (B, f, f)
    loose_pull: Array  # (B, f)


def blocks_for(evidence: Evidence, batch: Batch) -> list[slice]:
    u = len(evidence.theta)
    return la.domain_blocks(evidence.n_domains, len(batch.df) * (u * u + batch.shares.shape[1]))


def _flat(stack: Array) -> Array:
    return stack.reshape(len(stack), -1, stack.shape[-1])


def _outer(alpha: Array) -> Array:
    return (alpha[..., :, None] * alpha[..., None, :]).reshape(*alpha.shape[:2], -1)


def expect(evidence: Evidence, batch: Batch, block: slice) -> Expectation:
    q, design, df = evidence.q, evidence.variances.design, batch.df[:, None, None]
    theta = evidence.theta[None, :, block]
    if batch.gamma.size:
        theta = theta - np.einsum("ufm,bf->bum", evidence.loose[..., block], batch.gamma)
    variance = batch.scale[:, None, None, None] * evidence.noise[..., block]
    variance += (design @ batch.psi @ design.T)[..., None]
    precision, log_det = la.invert(variance)
    pull = la.matvec(precision, theta)

    distance = _outer(batch.alpha) @ _flat(precision[:, :q, :q])
    distance -= (2 * batch.alpha) @ pull[:, :q]
    distance += la.dot(theta, pull)[:, None]
    np.maximum(distance, 0, out=distance)
    log_kernel = distance / df
    log_kernel += 1
    np.log(log_kernel, out=log_kernel)
    membership = log_kernel * (-0.5 * (df + evidence.rank[block]))
    membership += np.where(batch.shares > 0, np.log(batch.shares + _TINY), -1e9)[..., None]
    top = membership.max(axis=1)
    membership -= top[:, None]
    # Underflow is slow, and adds nothing.
    np.exp(np.maximum(membership, -200, out=membership), out=membership)
    total = membership.sum(axis=1)
    membership /= total[:, None]
    return Expectation(
        theta, precision, pull, distance, log_kernel, membership, top + np.log(total), log_det
    )


def _block_moments(evidence: Evidence, batch: Batch, block: slice) -> Moments:
    step = expect(evidence, batch, block)
    q, df, precision = evidence.q, batch.df[:, None, None], step.precision
    size, count = batch.shares.shape
    weights = step.membership * (df + evidence.rank[block])
    weights /= step.distance + df
    weight = weights.sum(axis=1)

    scores = batch.alpha[:, None] @ precision[:, :, :q]
    scores -= step.pull[:, :, None]
    scores *= np.sqrt(weights)[:, None]
    total = precision.sum(axis=-1)

    loose = evidence.loose[..., block]
    n_loose = loose.shape[1]
    loose_cross = np.zeros((size, count, q, n_loose))
    loose_precision, loose_pull = np.zeros((size, n_loose, n_loose)), np.zeros((size, n_loose))
    if n_loose:
        pulled = la.matmul(precision, loose)
        loose_cross = (weights @ _flat(pulled[:, :q]).swapaxes(1, 2)).reshape(loose_cross.shape)
        pulled *= weight[:, None, None]
        loose_precision = la.summed_product(la.transpose(pulled), la.transpose(loose))
        loose_pull = np.einsum("bufm,bum->bf", pulled, step.theta)

    return Moments(
        loglik=(step.log_mixture - step.log_det / 2).sum(axis=-1),
        counts=step.membership.sum(axis=-1),
        weight=weight.sum(axis=-1),
        log_kernel=np.einsum("bkm,bkm->b", step.membership, step.log_kernel),
        precision_by=(weights @ _flat(precision[:, :q, :q]).swapaxes(1, 2)).reshape(
            -1, count, q, q
        ),
        pull_by=weights @ step.pull[:, :q].swapaxes(1, 2),
        precision=total,
        unevenness=_unevenness(evidence, precision),
        scatter=la.summed_product(scores, scores),
        loose_cross=loose_cross,
        loose_precision=loose_precision,
        loose_pull=loose_pull,
    )


def _unevenness(evidence: Evidence, precision: Array) -> Array:
    size, u, _, n_domains = precision.shape
    design = evidence.variances.design
    if evidence.variances.psi is not None:
        return np.zeros((size, 0, 0))
    # It only sets the length of a step, so where it is dear a few domains stand for the rest.
    some = precision[..., : max(16, _UNEVENNESS_ENTRIES // u**2)]
    mean = design.T @ some.mean(axis=-1) @ design
    ridge = 1e-13 * np.einsum("bii->b", mean)[:, None, None] * np.eye(design.shape[1])
    squared = la.summed_sandwich(some, design @ np.linalg.inv(mean + ridge) @ design.T)
    return n_domains * (design.T @ squared @ design / some.shape[-1] - mean)


def moments(evidence: Evidence, batch: Batch) -> Moments:
    size, width = batch.shares.shape
    # Together while calls cost more than numbers; one by one once a candidate fills the cache.
    together = max(1, _BATCH_ENTRIES // (evidence.noise.size + width * evidence.n_domains))
    if size > together:
        # Steps on small matrices are too short for threads to gain on the interpreter lock.
        parts = (thread_map if len(evidence.theta) >= _THREADS_FROM else map)(
            lambda some: moments(evidence, batch.select(some, width)), spans(size, together)
        )
        return Moments._make(map(np.concatenate, zip(*parts, strict=True)))
    blocks = list(
        thread_map(
            lambda block: _block_moments(evidence, batch, block), blocks_for(evidence, batch)
        )
    )
    return blocks[0] if len(blocks) == 1 else Moments._make(map(sum, zip(*blocks, strict=True)))


def _within_rss(evidence: Evidence, batch: Batch) -> Array:
    return evidence.within_rss + batch.gamma**2 @ evidence.loose_within


def loglik(evidence: Evidence, batch: Batch, sums: Moments) -> Array:
    """(B,) up to a constant that all candidates share."""
    ranks, half = np.arange(len(evidence.rank_counts)), batch.df[:, None] / 2
    constants = gammaln(half + ranks / 2) - gammaln(half) - ranks / 2 * np.log(half)
    total = sums.loglik + constants @ evidence.rank_counts
    # The huge noise of a direction that a domain cannot see holds a factor σ², which is not data.
    unseen = evidence.theta.size - evidence.total_rank
    total += (unseen - evidence.within_df) / 2 * np.log(batch.scale / evidence.scale)
    return (
        total
        - (_within_rss(evidence, batch) / batch.scale - evidence.within_rss / evidence.scale) / 2
    )


def maximise(
    evidence: Evidence, batch: Batch, sums: Moments, structures: list[Structure], tails: bool
) -> Batch:
    """EM steps for π, α and γ; scoring steps, which are far faster, for Ψ and df."""
    n_domains, variances = evidence.n_domains, evidence.variances
    alpha, gamma = _move_means(evidence, batch, sums)
    gradient = variances.design.T @ (sums.scatter - sums.precision) @ variances.design / n_domains
    psi, diagonal, scale = batch.psi, batch.diagonal, batch.scale
    if variances.psi is None:
        precision = variances.design.T @ sums.precision @ variances.design / n_domains
        roots = covariance.information_root(precision, precision + sums.unevenness / n_domains)
        psi, diagonal = covariance.scoring_step(
            psi, diagonal, gradient, roots, structures, variances.template
        )
        if tails:
            stretch = _further_stretch(evidence, batch, gradient, roots[0])
            psi, diagonal = psi * stretch[:, None, None], diagonal * stretch[:, None]
    if evidence.free_scale:
        slope = batch.df * (n_domains - sums.weight) - n_domains * (gradient * batch.psi).sum(
            (1, 2)
        )
        slope += _within_rss(evidence, batch) / scale - evidence.within_df
        # Ψ answers the same misfit in the same step, so σ² goes only part of the way.
        step = 0.7 * slope / (evidence.total_rank + evidence.within_df)
        scale = np.maximum(scale * (1 + step), 1e-8)
    df = _move_df(evidence, batch.df, sums) if tails else batch.df
    shares = np.where(batch.shares > 0, sums.counts / n_domains + _TINY, 0.0)
    return Batch(alpha, shares, psi, diagonal, gamma, scale, df)


def _further_stretch(evidence: Evidence, batch: Batch, gradient: Array, root: Array) -> Array:
    """Heavy tails say less about the size of Ψ than the Gaussian step assumes: go the rest."""
    whitened = root.swapaxes(1, 2) @ batch.psi @ root
    gaussian = (whitened**2).sum(axis=(1, 2)) + 1e-12
    total = batch.df + len(evidence.theta)
    actual = (gaussian * total - np.einsum("bii->b", whitened) ** 2) / (total + 2)
    slope = (gradient * batch.psi).sum(axis=(1, 2))
    return np.exp(np.clip(slope * (1 / actual - 1 / gaussian), -0.3, 0.3))


def _move_means(evidence: Evidence, batch: Batch, sums: Moments) -> tuple[Array, Array]:
    # The ridge holds a subgroup in place along directions that none of its domains can see.
    ridge = 1e-4 + 1e-12 * np.einsum("bkii->bk", sums.precision_by)[..., None]
    right = np.concatenate([(sums.pull_by + ridge * batch.alpha)[..., None], sums.loose_cross], -1)
    solved = np.linalg.solve(sums.precision_by + ridge[..., None] * np.eye(evidence.q), right)
    if not batch.gamma.size:
        return solved[..., 0], batch.gamma
    explained = np.einsum("bkqf,bkqg->bfg", sums.loose_cross, solved)
    prior = evidence.loose_within / batch.scale[:, None]
    left = sums.loose_precision - explained[..., 1:]
    la.diagonal(la.domains_last(left))[...] += (
        prior + 1e-9 * np.einsum("bff->bf", sums.loose_precision) + 1e-4
    ).T
    right = sums.loose_pull - explained[..., 0] - prior * batch.gamma
    step = np.linalg.solve(left, right[..., None])[..., 0]
    return solved[..., 0] - np.einsum("bkqf,bf->bkq", solved[..., 1:], step), batch.gamma + step


def _move_df(evidence: Evidence, df: Array, sums: Moments) -> Array:
    """A scoring step in 1 / df, on which scale the Gaussian is an ordinary point."""
    ranks, each = np.arange(len(evidence.rank_counts)), df[:, None]
    both = each + ranks
    score = (digamma(both / 2) - digamma(each / 2)) @ evidence.rank_counts
    score += evidence.n_domains - sums.weight - sums.log_kernel
    information = (zeta(2, each / 2) - zeta(2, both / 2)) / 2
    information -= ranks * (both + 4) / (each * both * (both + 2))
    step = score / (information @ evidence.rank_counts) / df**2
    return 1 / np.clip(1 / df - step.clip(-0.1, 0.1), 1 / GAUSSIAN_DF, 1 / LEAST_DF)


def assess(evidence: Evidence, mixture: Mixture) -> tuple[Array, Array]:
    """By domain, the most probable subgroup and the squared distance from it."""
    batch = Batch.of([mixture])

    def assess_block(block: slice) -> tuple[Array, Array]:
        step = expect(evidence, batch, block)
        labels = step.membership[0].argmax(axis=0)
        return labels, step.distance[0, labels, np.arange(len(labels))]

    labels, distances = zip(*thread_map(assess_block, blocks_for(evidence, batch)), strict=True)
    return np.concatenate(labels), np.concatenate(distances)


def membership(evidence: Evidence, mixture: Mixture) -> Array:
    """(K, M)"""
    batch = Batch.of([mixture])
    parts = thread_map(
        lambda block: expect(evidence, batch, block).membership[0], blocks_for(evidence, batch)
    )
    return np.concatenate(list(parts), axis=1)
