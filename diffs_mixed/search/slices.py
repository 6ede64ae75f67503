"""Shape is not a subgroup: slices of one cloud must fit better than one flexible peak does."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.search import em, noise, race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.gaps import Landscape, squared_distances
from diffs_mixed.search.model import Mixture, t_posterior
from diffs_mixed.search.peak import Peak, Sample, fit_peak, t_constant
from diffs_mixed.search.tuning import TUNING


class Verdict(NamedTuple):
    subgroup_of: Array  # (C,) from 0, for each component
    saving: float  # in the criterion, by the peaks that replace slices
    continuum: Array  # the components of the largest set that has no gap and stays sliced


def landscape(evidence: Evidence, mixture: Mixture) -> Landscape:
    """The domains by their most probable component. `evidence` is in canonical order."""
    step, q = em.expect_one(evidence, mixture), evidence.q
    labels, precision = step.membership[0].argmax(axis=0), step.precision[0, :q, :q]
    theta, rank = step.theta[0, :q], evidence.rank.clip(0, q)
    if len(evidence.theta) > q:  # the other local columns are known to have a mean of zero
        theta = la.matvec(la.invert(precision.copy())[0], step.score[0, :q])
    sizes = np.bincount(labels, minlength=mixture.count)
    means = la.domains_first(la.sum_by_label(precision, labels, mixture.count) / sizes.clip(1))
    return Landscape(
        lambda some: (theta[:, some], la.take(precision, some), rank[some]),
        [np.flatnonzero(labels == k) for k in range(mixture.count)],
        mixture.alpha,
        means,
    )


def join_slices(evidence: Evidence, mixture: Mixture, settled: Array) -> Verdict:
    """Make one subgroup of each set of components that has no gap and that a peak explains.

    `evidence` is in canonical order, and the components marked in `settled` (C,) stay apart.
    """
    subgroup_of, saving, largest = np.arange(mixture.count), 0.0, np.arange(0)
    if mixture.count == 1 or evidence.variances.psi is not None:
        return Verdict(subgroup_of, saving, largest)
    land = landscape(evidence, mixture)
    sets = np.where(land.remote | settled, -1 - subgroup_of, land.sets)
    # A few domains far out may be a subgroup, or the end of a long tail: the peak decides.
    few = np.clip(evidence.n_domains / 20, TUNING.enough_domains, 2 * TUNING.enough_domains)
    strays = (land.sizes @ (sets[:, None] == sets) < few) & ~settled
    cores = ~strays & ~settled
    if len(np.unique(sets[cores])) == cores.sum() and not strays.any():
        return Verdict(subgroup_of, saving, largest)
    evidence, mixture = _with_own_noise(evidence, mixture)
    nearest = sets[np.where(cores, land.distances, np.inf).argmin(axis=1)]
    for label in np.unique(sets[cores]):
        core, advantages = sets == label, {}
        for marked in core, core | (strays & (nearest == label)):
            slices = tuple(np.flatnonzero(marked))
            if len(slices) > 1 and slices not in advantages:
                domains = np.concatenate([land.members[k] for k in slices])
                advantages[slices] = advantage_of_slices(
                    evidence, mixture, np.array(slices), domains
                )
        best = min(advantages, key=advantages.__getitem__, default=None)
        if best is not None and advantages[best] < TUNING.margin:
            subgroup_of[list(best)] = best[0]
            saving -= advantages[best]
        else:
            largest = max(largest, np.flatnonzero(core), key=len)
    return Verdict(np.unique(subgroup_of, return_inverse=True)[1], saving, largest)


def _with_own_noise(evidence: Evidence, mixture: Mixture) -> tuple[Evidence, Mixture]:
    """Where domains clearly differ in noise, a noisy subgroup beside a quiet one looks skewed."""
    ratios = noise.domain_ratios(evidence)
    if ratios is None:
        return evidence, mixture
    evidence = replace(evidence, noise=evidence.noise * ratios)
    start = replace(mixture, criterion=np.inf)
    return evidence, race.refine(evidence, [start], most_steps=TUNING.horizon)[0]


def advantage_of_slices(
    evidence: Evidence, mixture: Mixture, slices: Array, domains: Array
) -> float:
    """The best peak's criterion less that of some components, on their domains' own estimates.

    It is infinite if no peak can be fitted, and only a bound once it is past the margin.
    """
    q, design = evidence.q, evidence.variances.design[: evidence.q]
    domains = domains[evidence.sees_every_term[domains]]
    if len(domains) < max(TUNING.least_for_peak, 2 * q):
        return np.inf
    theta = (evidence.theta[:, domains] - mixture.gamma @ evidence.between_design[..., domains])[:q]
    sampling = mixture.scale * la.take(evidence.noise, domains)[:q, :q]
    centres, shares = mixture.alpha[slices], mixture.shares[slices] / mixture.shares[slices].sum()
    psi, mean = design @ mixture.psi @ design.T, shares @ centres

    precision, log_det = la.invert(sampling + psi[..., None])
    distances = squared_distances(theta, precision, centres)
    logs = t_posterior(distances, np.array(q), mixture.df, np.log(shares)[:, None])[1]
    sliced = float((logs - log_det / 2).sum()) + len(domains) * t_constant(mixture.df, q)

    spread = (centres - mean).T * np.sqrt(shares)
    if _lacks_random_effects(spread, design, precision.mean(axis=-1)):
        return np.inf
    total = spread @ spread.T + psi * mixture.df / (mixture.df - 2)
    points, reliability, log_jacobian = _standardize(theta - mean[:, None], sampling, total, spread)
    r = int(np.linalg.matrix_rank(design))
    d = min(r, len(slices) - 1, TUNING.most_bent)
    # Beside other subgroups, the peak's covariance is no longer the shared Ψ.
    own = d * (d + 1) // 2 + (r > d) if len(slices) < mixture.count else 0
    price = np.log(evidence.n_domains) / 2

    def target(m: int) -> float:
        """The log-likelihood at which a peak with m bent directions ties with the slices."""
        n_params = own + 3 * m + m * (2 * r - m - 1) // 2
        return sliced - log_jacobian + price * (n_params - (len(slices) - 1) * (q + 1))

    best, slack = np.inf, TUNING.margin / 2
    for m in dict.fromkeys([d, 1, 0]):
        start = Peak.start(points, d, m)
        axes = np.c_[start.unmixing[:m], np.zeros((m, q - d))]
        peak = fit_peak(start, Sample(points, None, _clarity(axes, reliability)), target(m) - slack)
        best = min(best, 2 * (target(m) - peak.loglik))
        # With fewer bends a peak is cheaper, but fits no better.
        if best < TUNING.margin or peak.loglik < target(0) - slack:
            break
    return best


def _lacks_random_effects(spread: Array, design: Array, precision: Array) -> bool:
    """Whether the centres differ along a direction in which the model lets no domain vary."""
    root = la.root_of(precision).T
    fitted = root @ design @ np.linalg.lstsq(root @ design, root @ spread, rcond=1e-10)[0]
    return bool(((root @ spread - fitted) ** 2).sum() > TUNING.spread_without_effects**2)


def _standardize(
    resid: Array, sampling: Array, total: Array, spread: Array
) -> tuple[Array, Array, float]:
    """Estimates of unequal precision as points of unit covariance, the widest `spread` first.

    Parameters
    ----------
    resid : (q, m)
    sampling : (q, q, m)
        Each estimate's sampling covariance.
    total : (q, q)
        The covariance of the true coefficients.
    spread : (q, C)
        A root of the part of `total` that lies between the slices.

    Returns
    -------
    points : (q, m)
    reliability : (m, q, q)
        The part of each point's covariance that is not noise.
    log_jacobian : float
    """
    whitener = np.linalg.inv(np.linalg.cholesky(total + _typical(sampling)))
    whitener = np.linalg.svd(whitener @ spread)[0].T @ whitener
    signal = whitener @ total @ whitener.T
    # Symmetric roots turn all domains alike, so a direction means the same in each.
    values, vectors = np.linalg.eigh(la.domains_first(la.congruence(whitener, sampling)) + signal)
    roots = vectors / np.sqrt(values)[:, None] @ vectors.swapaxes(1, 2)
    points = la.matvec(la.domains_last(roots), whitener @ resid)
    log_jacobian = len(values) * np.linalg.slogdet(whitener)[1] - np.log(values).sum() / 2
    return points, roots @ signal @ roots, float(log_jacobian)


def _typical(sampling: Array) -> Array:
    """(q, q) the mean over the more precise half of the domains."""
    sizes = la.diagonal(sampling).sum(axis=0)
    return sampling[..., sizes <= np.median(sizes) * (1 + 1e-9)].mean(axis=-1)


def _clarity(axes: Array, reliability: Array) -> Array:
    """(m, n) along each axis (m, q), a point's skewness beside that of a precise domain."""
    along = np.einsum("ai,nij,aj->an", axes, reliability, axes).clip(1e-12)
    return (along / np.quantile(along, 0.9, axis=1, keepdims=True)).clip(0, 1) ** 1.5
