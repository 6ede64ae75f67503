"""With a dozen domains or fewer, a simulation decides whether there are subgroups at all.

A search of every draw would take seconds. So the data and the draws alike get a brief one, with
fixed starts and a fixed number of EM steps, which runs on all the draws at once.
"""

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.engine.draws import draw_own_estimates, stable_root
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.search import em, race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.linkage import standard_axes
from diffs_mixed.search.model import GAUSSIAN_DF, Batch, Mixture
from diffs_mixed.search.moves import with_structure
from diffs_mixed.search.tuning import TUNING


def has_subgroups(data: Reduced, evidence: Evidence, null: Mixture) -> bool:
    """Whether the data's gain from subgroups is rare among draws from `null`, which has one."""
    # One stream for all fits, so that the verdict is a function of the data.
    rng, variances = np.random.default_rng(0), evidence.variances
    shocks = rng.standard_normal((TUNING.null_draws, variances.r, data.n_domains))
    local = variances.design @ stable_root(_richest_psi(evidence, null)) @ shocks
    draws = draw_own_estimates(
        data, evidence.noise, local, null.scale, variances.scale is None, rng
    )
    draws += null.gamma @ evidence.between_design
    # Where the first draws agree, either way, the rest seldom change the verdict.
    enough, early = TUNING.null_level * (TUNING.null_draws + 1), round(2 / TUNING.null_level) - 1
    gain, *first = gains(evidence, null, np.r_[[evidence.theta], draws[:early]])
    exceeding = np.count_nonzero(np.array(first) >= gain)
    if 0 < exceeding < enough:
        exceeding += np.count_nonzero(gains(evidence, null, draws[early:]) >= gain)
    return bool(exceeding < enough)


def _richest_psi(evidence: Evidence, null: Mixture) -> Array:
    """Few domains seldom pay for a correlation. Draws without it would make it pass for a gap."""
    variances, size = evidence.variances, evidence.n_domains
    if variances.psi is not None:
        return null.psi
    richest = covariance.UNSTRUCTURED if variances.r <= 3 else Structure("diagonal", 1)
    start = with_structure(evidence, null, variances.structure or richest)
    return race.refine(evidence, [start])[0].psi * size / (size - 1)


def gains(evidence: Evidence, null: Mixture, thetas: Array) -> Array:
    """(D,) the criterion of one subgroup less that of several, for own estimates (D, u, M)."""
    u, n_domains = thetas.shape[1:]
    # A wide prior, so that a domain of any rank has a place.
    shrinkage = la.invert(null.scale * evidence.noise + np.eye(u)[..., None])[0]
    points = la.matvec(shrinkage, thetas - null.gamma @ evidence.between_design)
    noise = np.eye(u)[..., None] - shrinkage
    one: list[Array] = []
    several: list[Array] = []
    for structure in evidence.variances.structures(n_domains):
        # One factor can stand in for a gap. More are dear, and seldom chosen on so few domains.
        if structure.factors and structure not in (null.structure, Structure("isotropic", 1)):
            continue
        counts = [1, *(k for k in TUNING.first_cuts if race.admissible(evidence, k, structure))]
        cuts = _ward_cuts(_distances(evidence, points, noise, structure))
        labels = np.concatenate([cuts[count - 1] for count in counts])
        repeats = len(counts)
        start = _start(evidence, null, np.tile(points, (repeats, 1, 1)), labels, structure)
        loglik = _best_loglik(evidence, start, np.tile(thetas, (repeats, 1, 1)), structure)
        for count, values in zip(counts, loglik.reshape(repeats, -1), strict=True):
            criteria = race.penalty(evidence, count, structure) - 2 * values
            (several if count > 1 else one).append(criteria)
    return np.min(one, axis=0) - np.min(several, axis=0)


def _distances(evidence: Evidence, points: Array, noise: Array, structure: Structure) -> Array:
    """(D, M, M) squared standardized differences, under a guess at Ψ that has the structure."""
    q, axes = evidence.q, standard_axes(evidence)
    standard = np.linalg.solve(axes, points[:, :q])
    standard -= standard.mean(axis=-1, keepdims=True)
    spread = standard @ standard.swapaxes(1, 2) / evidence.n_domains + 1e-12 * np.eye(q)
    if structure.kind == "diagonal":
        spread *= np.eye(q)
    elif structure != covariance.UNSTRUCTURED:
        spread = np.einsum("dii->d", spread)[:, None, None] / q * np.eye(q)
    i, j = la.pairs(evidence.n_domains)
    guess = 2 * TUNING.guessed_psi * axes @ spread @ axes.T
    precision = la.invert(guess[..., None] + noise[:q, :q, i] + noise[:q, :q, j])[0]
    gaps = points[:, :q, i] - points[:, :q, j]
    distances = np.full((len(points), evidence.n_domains, evidence.n_domains), np.inf)
    distances[:, i, j] = distances[:, j, i] = la.dot(gaps, la.matvec(precision, gaps))
    return distances


def _ward_cuts(distances: Array) -> Array:
    """(M, D, M): entry k − 1 labels k clusters in each draw. Overwrites `distances` (D, M, M)."""
    n_draws, size, _ = distances.shape
    draws, sizes = np.arange(n_draws), np.ones((n_draws, size))
    cuts = np.tile(np.arange(size), (size, n_draws, 1))
    for count in range(size - 1, 0, -1):  # by Lance and Williams' update
        i, j = np.divmod(distances.reshape(n_draws, -1).argmin(axis=1), size)
        left, right = sizes[draws, i, None], sizes[draws, j, None]
        merged = (left + sizes) * distances[draws, i] + (right + sizes) * distances[draws, j]
        merged = (merged - sizes * distances[draws, i, j, None]) / (left + right + sizes)
        distances[draws, i] = distances[draws, :, i] = merged
        distances[draws, j] = distances[draws, :, j] = np.inf
        sizes[draws, i] += sizes[draws, j]
        labels = np.where(cuts[count] == j[:, None], i[:, None], cuts[count])
        cuts[count - 1] = labels
    # A cluster is named by its first member so far.
    numbers = np.cumsum(cuts == np.arange(size), axis=-1) - 1
    return np.take_along_axis(numbers, cuts, axis=-1)


def _start(
    evidence: Evidence, null: Mixture, points: Array, labels: Array, structure: Structure
) -> Batch:
    """From B sets of estimates (B, u, M) and a hard partition (B, M) of each."""
    variances, q, size = evidence.variances, evidence.q, len(labels)
    members = (labels[:, None] == np.arange(labels.max() + 1)[:, None]).astype(float)
    counts = members.sum(axis=-1)
    alpha = members @ points[:, :q].swapaxes(1, 2) / counts.clip(1)[..., None]
    psi = np.tile(null.psi, (size, 1, 1))
    if variances.psi is None:
        resid = points.copy()
        resid[:, :q] -= alpha.swapaxes(1, 2) @ members
        resid = variances.to_effects @ resid
        psi = resid @ resid.swapaxes(1, 2) / evidence.n_domains
    if structure.kind in ("isotropic", "diagonal"):
        own = covariance.initial_diagonal(psi, Structure(structure.kind), variances.template)
        psi = own[..., None] * np.eye(variances.r)
    diagonal = covariance.initial_diagonal(psi, structure, variances.template)
    df = TUNING.start_df if race.estimates_tails(evidence) else GAUSSIAN_DF
    gamma = np.tile(null.gamma, (size, 1))
    shares, scale = counts / evidence.n_domains, np.full(size, null.scale)
    return Batch(alpha, shares, psi, diagonal, gamma, scale, np.full(size, df))


def _best_loglik(evidence: Evidence, batch: Batch, thetas: Array, structure: Structure) -> Array:
    """(B,) on the way of EM, where each candidate has its own estimates (B, u, M)."""
    everyone, tails, found = slice(None), race.estimates_tails(evidence), []
    while True:
        step = em.expect(evidence, batch, everyone, thetas)
        found.append(em.loglik(evidence, batch, step))
        if len(found) > TUNING.least_steps:
            return np.max(found, axis=0)
        sums = em.sum_over_domains(evidence, batch, step, everyone)
        batch = em.maximise(evidence, batch, sums, [structure] * len(thetas), tails)
