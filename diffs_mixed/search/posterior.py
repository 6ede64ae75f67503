"""Where a fitted mixture places each domain, whatever variances its components share."""

from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.domainwise import squared_errors
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.residuals import sums_at
from diffs_mixed.search import em, noise, unequal
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import Batch, Mixture, t_posterior


class Posterior(NamedTuple):
    """For K components and m domains."""

    membership: Array  # (K, m)
    distance: Array  # (K, m) squared


def _blocks(evidence: Evidence, mixture: Mixture) -> list[slice]:
    shared = mixture.unequal is None
    return em.blocks_for(evidence, Batch.of([mixture]) if shared else unequal.as_batch(mixture))


def _posterior(evidence: Evidence, mixture: Mixture, block: slice) -> Posterior:
    if mixture.unequal is None:
        step = em.expect(evidence, Batch.of([mixture]), block)
        return Posterior(step.membership[0], step.distance[0])
    step = unequal.expect(evidence, mixture, block)
    return Posterior(step.membership[:, 0], step.distance[:, 0])


def posterior(evidence: Evidence, mixture: Mixture) -> Posterior:
    parts = thread_map(
        lambda block: _posterior(evidence, mixture, block), _blocks(evidence, mixture)
    )
    return Posterior(*(np.concatenate(part, axis=1) for part in zip(*parts, strict=True)))


def likeliest(evidence: Evidence, mixture: Mixture) -> Array:
    """(M,) each domain's most probable component."""
    return placed(evidence, mixture, np.arange(mixture.count))[0]


def placed(evidence: Evidence, mixture: Mixture, subgroup_of: Array) -> tuple[Array, Doubt]:
    """(M,) the most probable of the subgroups that the components (K,) make up, and the doubt."""
    everyone = np.arange(evidence.n_domains)

    def of_block(block: slice) -> tuple[Array, Array, Array]:
        membership = by_subgroup(_posterior(evidence, mixture, block).membership, subgroup_of)
        doubt = Doubt.of(membership, everyone[block])
        return membership.argmax(axis=0), doubt.domains, doubt.probabilities

    parts = zip(*thread_map(of_block, _blocks(evidence, mixture)), strict=True)
    labels, *doubt = (np.concatenate(part, axis=-1) for part in parts)
    return labels, Doubt(*doubt)


def nearest_distances(evidence: Evidence, mixture: Mixture) -> Array:
    """(M,) squared, from each domain's nearest component, under shared variances."""
    batch = Batch.of([mixture])

    def of_block(block: slice) -> Array:
        theta, precision, score, _ = em.precisions(evidence, batch, block)
        return em.distances(batch.alpha, theta, precision, score)[0].min(axis=0)

    return np.concatenate([*thread_map(of_block, _blocks(evidence, mixture))])


def by_subgroup(membership: Array, subgroup_of: Array) -> Array:
    """(subgroups, m) the sums of their components' probabilities (K, m)."""
    return (subgroup_of == np.arange(subgroup_of.max() + 1)[:, None]) @ membership


def subgroup_densities(evidence: Evidence, mixture: Mixture, subgroup_of: Array) -> Array:
    """(subgroups, M) each domain's density in each subgroup, up to a factor for the domain."""
    membership = posterior(evidence, replace(mixture, logits=None)).membership
    return by_subgroup(membership, subgroup_of) / by_subgroup(mixture.shares[:, None], subgroup_of)


def membership_of_rows(data: Reduced, design: Array, mixture: Mixture, beta: Array) -> Array:
    """(K, m) for domains that the mixture was not fitted to, from their reduced rows alone.

    `design` (u, r) takes random effects to local coefficients, and `beta` (p,) is the mixture's.
    """
    own, log_prior = mixture.variances, np.log(mixture.shares)[:, None]
    if mixture.unequal is None:
        factor = design @ la.root_of(mixture.psi / mixture.scale)
        errors = squared_errors(data, factor, mixture.alpha, beta)[0]
    else:
        factors = (design @ la.root_of(ratio) for ratio in own.psi / own.scale[:, None, None])
        each = map(squared_errors, repeat(data), factors, mixture.alpha[:, None], repeat(beta))
        errors, log_det = map(np.vstack, zip(*each, strict=True))
        log_prior = log_prior - (log_det + np.outer(np.log(own.scale), data.rank)) / 2
    if own.sharing.resid_var == "subgroup":
        sums = sums_at(data, beta)
        df = noise.usable_df(sums, data.residual_df, mixture.scale)
        log_prior += noise.log_density(sums, df, own.scale, own.noise_df)
    return t_posterior(errors / own.scale[:, None], data.rank, mixture.df, log_prior)[0]
