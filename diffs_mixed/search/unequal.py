"""EM for one mixture whose components have variances of their own.

Each component is run as a candidate of `em`'s batch, so a step costs K times that of shared
variances.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance
from diffs_mixed.engine.maximise import LEAST_NOISE
from diffs_mixed.search import em, noise, race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import TINY, Batch, ComponentVariances, Mixture, t_posterior
from diffs_mixed.search.tuning import TUNING


class _Sums(NamedTuple):
    """Over domains, for each component. p is a domain's probability of it."""

    moments: em.Moments  # with the components on the batch's axis
    precision: Array  # (K, u, u) Σ p P
    noise: Array  # (2, K) the score and the information of log σ_k²


def as_batch(mixture: Mixture) -> Batch:
    """Each component as a candidate with a share of one."""
    count, variances = mixture.count, mixture.variances
    return Batch(
        alpha=mixture.alpha[:, None],
        shares=np.ones((count, 1)),
        psi=variances.psi,
        diagonal=variances.diagonal,
        gamma=np.tile(mixture.gamma, (count, 1)),
        scale=variances.scale,
        df=np.full(count, mixture.df),
    )


def expect(evidence: Evidence, mixture: Mixture, block: slice) -> em.Expectation:
    """The E step, with the components on the batch's axis."""
    step, variances = em.expect(evidence, as_batch(mixture), block), mixture.variances
    rank = evidence.rank[block]
    # The huge noise of a direction that a domain cannot see holds a factor σ_k², which is not data.
    unseen = np.outer(np.log(variances.scale / mixture.scale), len(evidence.theta) - rank)
    log_prior = (
        Batch.of([mixture]).log_prior(evidence.terms, block)[0] + (unseen - step.log_det) / 2
    )
    if variances.sharing.resid_var == "subgroup":
        sums, df = noise.residuals(evidence, block)
        log_prior += noise.log_density(sums, df, variances.scale, variances.noise_df)
    membership, log_mixture, _ = t_posterior(step.distance[:, 0], rank, mixture.df, log_prior)
    return step._replace(
        membership=membership[:, None], log_mixture=log_mixture[None], log_det=np.zeros((1, 1))
    )


def _sums(evidence: Evidence, mixture: Mixture) -> _Sums:
    batch, variances = as_batch(mixture), mixture.variances

    def sum_block(block: slice) -> _Sums:
        step, scores = expect(evidence, mixture, block), np.zeros((2, mixture.count))
        membership = step.membership[:, 0]
        if variances.sharing.resid_var == "subgroup":
            sums, df = noise.residuals(evidence, block)
            scores = noise.scores(sums, df, variances.scale, variances.noise_df, membership)
        precision = (step.precision @ membership[:, None, :, None])[..., 0]
        return _Sums(em.sum_over_domains(evidence, batch, step, block), precision, scores)

    moments, *rest = zip(*thread_map(sum_block, em.blocks_for(evidence, batch)), strict=True)
    return _Sums._make([em.Moments._make(map(sum, zip(*moments, strict=True))), *map(sum, rest)])


def converge(evidence: Evidence, start: Mixture, tolerance: float, most_steps: int) -> Mixture:
    """EM for one mixture, by the cheaper steps if its components share their variances."""
    if start.unequal is None:
        return race.refine(evidence, [start], tolerance=tolerance, most_steps=most_steps)[0]
    return refine(evidence, start, tolerance, most_steps)


def refine(
    evidence: Evidence, start: Mixture, tolerance: float, most_steps: int, to_beat: float = np.inf
) -> Mixture:
    """The best mixture on EM's way from `start`, with a criterion that compares with `race`'s.

    It stops early once the criterion `to_beat` is out of reach.
    """
    further = start.sharing.n_further(start.structure.n_params(evidence.variances.r))
    penalty = race.penalty(evidence, start.count, start.structure, (start.count - 1) * further)
    if start.sharing.resid_var == "subgroup":
        # Shared variances leave the residuals out, as saying nothing of the subgroups.
        penalty += 2 * noise.pooled_loglik(evidence, start.variances.noise_df)
    best, mixture, previous = start, start, np.inf
    for step in range(most_steps + 1):
        sums = _sums(evidence, mixture)
        criterion = penalty - 2 * float(em.loglik(evidence, Batch.of([mixture]), sums.moments)[0])
        # The start's variances need not have its sharing yet, so its score does not count.
        if step <= 1 or criterion < best.criterion:
            best = replace(mixture, criterion=criterion)
        gain = abs(previous - criterion)
        if step > 1 and gain < tolerance:
            return replace(best, converged=True)
        if step > TUNING.grace_steps and best.criterion - 2 * TUNING.horizon * gain > to_beat:
            break
        mixture, previous = _maximise(evidence, mixture, sums, step > 0), criterion
    return replace(best, converged=False)


def _maximise(evidence: Evidence, mixture: Mixture, sums: _Sums, tails: bool) -> Mixture:
    moments, counts = sums.moments, sums.moments.counts[:, 0]
    as_one_candidate = moments._replace(
        blocks=moments.blocks.swapaxes(0, 1),
        cross=moments.cross.swapaxes(0, 1),
        score=moments.score.swapaxes(0, 1),
        between_block=moments.between_block.sum(axis=0, keepdims=True),
        between_score=moments.between_score.sum(axis=0, keepdims=True),
    )
    batch = Batch.of([mixture])
    alpha, gamma = em.move_means(evidence, batch, as_one_candidate)
    moved = replace(mixture, alpha=alpha[0], gamma=gamma[0], shares=counts / counts.sum() + TINY)
    if (logits := em.move_logits(evidence, batch, moments.term_sums.swapaxes(0, 1))) is not None:
        moved = replace(moved, logits=logits[0])
    variances = mixture.variances
    if variances.sharing.resid_var == "subgroup":
        # The own estimates say something of σ_k² too: whatever of their size Ψ_k does not explain.
        design, (slope, information) = evidence.variances.design, sums.noise
        in_psi = _traces(design.T @ (moments.scatter - sums.precision) @ design, variances.psi)
        slope = slope + (mixture.df * (counts - moments.weight) - in_psi) / 2
        information = information + counts * evidence.total_rank / evidence.n_domains / 2
        scale = variances.scale * np.exp((slope / (information + 1)).clip(-1, 1))
        variances = replace(variances, scale=scale.clip(LEAST_NOISE * mixture.scale))
    if evidence.variances.psi is None:
        moved, variances = _move_psi(evidence, moved, variances, sums)
    if tails and race.estimates_tails(evidence):
        totals = moments._replace(weight=moments.weight.sum(), log_kernel=moments.log_kernel.sum())
        (df,), _ = em.move_df(evidence, batch.df, totals)
        moved = replace(moved, df=float(df))
    return replace(moved, unequal=variances)


def _move_psi(
    evidence: Evidence, mixture: Mixture, variances: ComponentVariances, sums: _Sums
) -> tuple[Mixture, ComponentVariances]:
    """A scoring step. Each component also has one imagined member of the typical Ψ, so that it
    cannot collapse on a few domains."""
    design, moments, counts = evidence.variances.design, sums.moments, sums.moments.counts[:, 0]
    gradient = design.T @ (moments.scatter - sums.precision) @ design
    # The mean over all domains stands in where a component has too few to give a precision.
    precision = design.T @ (sums.precision + 1e-6 * moments.precision / counts.sum()) @ design
    squared = precision + moments.dispersion * (counts / counts.sum())[:, None, None]

    def stepped(psi: Array, diagonal: Array, totals: Array, n: Array) -> tuple[Array, Array]:
        gradient, precision, squared = totals / n[:, None, None]
        roots, structures = covariance.information_root(precision, squared), [mixture.structure]
        return covariance.scoring_step(
            psi, diagonal, gradient, roots, structures * len(n), evidence.variances.template
        )

    totals, own = np.array([gradient, precision, squared]), counts / (counts + 1)
    if variances.sharing.re_var == "subgroup":
        psi, diagonal = stepped(variances.psi, variances.diagonal, totals, counts + 1e-6)
        psi = mixture.psi + own[:, None, None] * (psi - mixture.psi)
        diagonal = mixture.diagonal + own[:, None] * (diagonal - mixture.diagonal)
        return mixture, replace(variances, psi=psi, diagonal=diagonal)

    multiples = np.ones(mixture.count)
    if variances.sharing.re_var == "proportional" and np.trace(mixture.psi) > 0:
        multiples = np.einsum("kii->k", variances.psi) / np.trace(mixture.psi)
    # Ψ_k = c_k Ψ, so for Ψ a member's precision is c_k times its own. These differ by component.
    pooled = np.einsum("k,tkij->tij", multiples, totals)[:, None]
    means = multiples[:, None, None] / (counts + 1e-6)[:, None, None]
    inverse = np.linalg.pinv(pooled[1, 0] / counts.sum(), hermitian=True)
    pooled[2, 0] = np.einsum("k,kij->ij", multiples, (means * squared) @ inverse @ precision)
    pooled[2, 0] = (pooled[2, 0] + pooled[2, 0].T) / 2
    (psi,), (diagonal,) = stepped(
        mixture.psi[None], mixture.diagonal[None], pooled, counts.sum()[None]
    )
    if variances.sharing.re_var == "proportional":
        information = _traces(squared @ variances.psi, precision @ variances.psi) / (counts + 1e-6)
        slope = _traces(gradient, variances.psi) + 1 / multiples - 1
        step = slope / (information + 1)
        # The step in Ψ has already changed the size of all.
        step -= np.average(step, weights=information + 1)
        multiples = multiples * (1 + step.clip(-0.8, 4))
        typical = np.exp(np.log(multiples).mean())
        psi, diagonal, multiples = psi * typical, diagonal * typical, multiples / typical
    return replace(mixture, psi=psi, diagonal=diagonal), replace(
        variances, psi=multiples[:, None, None] * psi, diagonal=multiples[:, None] * diagonal
    )


def _traces(left: Array, right: Array) -> Array:
    return np.einsum("kij,kji->k", left, right)
