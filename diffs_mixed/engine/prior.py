"""The probability of each subgroup before a domain's responses are seen: a multinomial logit.

`terms` (t, m) are a row of ones and then the membership's columns, orthonormal over the fit's
domains. Without any such columns they are None, and the logit gives plain shares.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.newton import Derivatives, covariance_root, maximise

_RIDGE = 1e-2  # in EM alone, where it keeps the steps finite if a term separates the subgroups
_LONGEST_STEP = 2.0
_NO_INFORMATION = 1e-2  # far less than one domain in doubt gives


@dataclass(frozen=True)
class Prior:
    """The fitted logit."""

    logits: Array  # (K, t)
    root: Array  # (K, t, n) of their covariance

    def probabilities(self, terms: Array | None) -> Array:
        """(K, m), or (K, 1) for plain shares."""
        return np.exp(log_prior(self.logits, terms))


def log_prior(logits: Array, terms: Array | None) -> Array:
    """(..., K, m or 1) from logits (..., K, t)."""
    # scipy's log_softmax takes three times as long, and this is in every step of EM.
    logs = logits if terms is None else logits @ terms
    logs = logs - logs.max(axis=-2, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=-2, keepdims=True))
    return logs


def log_prior_given(logits: Array, terms: Array | None, labels: Array | None) -> Array:
    """As `log_prior`, unless the `labels` (m,) are known."""
    if labels is None:
        return log_prior(logits, terms)
    return np.where(labels == np.arange(len(logits))[:, None], 0, -np.inf)


def as_terms(terms: Array | None, n_domains: int) -> Array:
    return np.ones((1, n_domains)) if terms is None else terms


def starting_logits(shares: Array, width: int) -> Array:
    """(..., K, width) under which the terms have no effect."""
    logits = np.zeros((*shares.shape, width))
    logits[..., 0] = np.where(shares > 0, np.log(shares + 1e-300), -1e9)
    return logits


def em_step(logits: Array, terms: Array, term_sums: Array) -> Array:
    """New logits (B, K, t), from each subgroup's sum (B, K, t) of membership times the terms.

    Each subgroup takes half its own Newton step, which for two subgroups is the whole step.
    """
    prior, size = np.exp(log_prior(logits, terms)), len(terms)
    squares = (terms[:, None] * terms).reshape(size**2, -1)
    information = ((prior * (1 - prior)) @ squares.T).reshape(*logits.shape, size)
    slopes = term_sums - prior @ terms.T
    step = np.linalg.solve(2 * information + _RIDGE * np.eye(size), slopes[..., None])[..., 0]
    return logits + step / (np.abs(step).max(axis=-1, keepdims=True) / _LONGEST_STEP).clip(1)


def information(probabilities: Array, terms: Array) -> Array:
    """(Kt, Kt) the sum over domains of the scores' covariance, if labels have `probabilities`."""
    count, size = len(probabilities), len(terms)
    scores = (probabilities[:, None] * terms).reshape(count * size, -1)
    total = -la.inner(scores, scores)
    own = la.inner(scores, terms).reshape(count, size, size)
    np.einsum("kikj->kij", total.reshape(count, size, count, size))[...] += own
    return total


def fit_logit(densities: Array, terms: Array | None, weights: Array | None = None) -> Prior:
    """By maximum likelihood, given each domain's density (K, M) in each subgroup up to a factor.

    With sampling `weights` (M,) the covariance is a sandwich.
    """
    terms = as_terms(terms, densities.shape[1])
    count, size = len(densities), len(terms)
    each = 1.0 if weights is None else weights / weights.mean()
    weighted, rooted = terms * each, terms * np.sqrt(each)

    def with_reference(values: Array) -> Array:
        shape = size, *values.shape[1:]
        return np.concatenate([np.zeros(shape), values]).reshape(count, *shape)

    def expect(values: Array) -> tuple[Array, Array, Array]:
        prior = softmax(with_reference(values) @ terms, axis=0)
        joint = prior * densities
        totals = joint.sum(axis=0).clip(1e-300)
        return prior, joint / totals, each * np.log(totals)

    def evaluate(values: Array) -> Derivatives:
        prior, joint, logs = expect(values)
        hessian = information(joint, rooted) - information(prior, rooted)
        gradient = ((joint - prior) @ weighted.T).ravel()
        return Derivatives(float(logs.sum()), gradient[size:], hessian[size:, size:])

    start = starting_logits((densities / densities.sum(axis=0)).mean(axis=1) + 1e-9, size)
    values, top, _ = maximise(evaluate, (start - start[0])[1:].ravel(), _LONGEST_STEP)
    root = covariance_root(top.hessian)
    if weights is not None and count > 1:
        prior, joint, _ = expect(values)
        scores = root.T @ ((joint - prior)[1:, None] * weighted).reshape(len(root), -1)
        root = root @ la.root_of(scores @ scores.T)
    return Prior(with_reference(values), with_reference(root))


def separating_direction(prior: Prior, terms: Array | None) -> Array | None:
    """(t,) a combination of the terms along which no domain's subgroup is in doubt, if any."""
    count, size = prior.logits.shape
    if terms is None or count == 1:
        return None
    known = information(prior.probabilities(terms), terms)[size:, size:]
    values, vectors = np.linalg.eigh(known)
    flattest = vectors[:, 0].reshape(-1, size)
    return None if values[0] > _NO_INFORMATION else flattest[np.abs(flattest).sum(axis=1).argmax()]


def filled(labels: Array, membership: Array, rank: Array) -> Array:
    """Give a subgroup that won no domain the one that it suits best; `membership` is (K, M)."""
    labels = labels.copy()
    for k in np.flatnonzero(np.bincount(labels, minlength=len(membership)) == 0):
        can_leave = np.bincount(labels)[labels] > 1
        labels[np.where(can_leave, membership[k] + rank, -1).argmax()] = k
    return labels
