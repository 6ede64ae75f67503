"""The mixture θ̂_i ~ Σ_k π_k t_df(α_k, Ψ + σ² noise_i): its parameters and its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import Sharing, Structure
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import log_prior, starting_logits

LEAST_DF = 3.0
GAUSSIAN_DF = 2000.0  # as good as infinite
TINY = 1e-300
_SHARED_FIELDS = "psi", "diagonal", "gamma", "scale", "df"  # of all components, in `Batch`'s order


@dataclass(frozen=True)
class ComponentVariances:
    """Ψ_k and σ_k² of each component, where they are not all shared.

    Under a σ_k² of its own, a domain's residual variance is inverse gamma about it.
    """

    sharing: Sharing
    psi: Array  # (K, r, r)
    diagonal: Array  # (K, r)
    scale: Array  # (K,)
    noise_df: float = GAUSSIAN_DF  # of that inverse gamma

    def take(self, components: Array) -> "ComponentVariances":
        return replace(
            self,
            psi=self.psi[components],
            diagonal=self.diagonal[components],
            scale=self.scale[components],
        )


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
    unequal: ComponentVariances | None = None  # `psi` and `scale` are then typical values
    logits: Array | None = None  # (K, t) under membership terms; `shares` are then their means

    def logits_or_shares(self, width: int) -> Array:
        """(K, width). A proposal with a new count has yet to learn the terms' effects."""
        if self.logits is None or len(self.logits) != self.count:
            return starting_logits(self.shares, width)
        return self.logits

    @property
    def count(self) -> int:
        return len(self.alpha)

    @property
    def sharing(self) -> Sharing:
        return Sharing() if self.unequal is None else self.unequal.sharing

    @property
    def variances(self) -> ComponentVariances:
        """By component, whether or not they differ."""
        shared = ComponentVariances(
            Sharing(), self.psi[None], self.diagonal[None], np.array([self.scale])
        )
        return self.unequal or shared.take(np.zeros(self.count, dtype=int))

    def params(self, beta: Array, terms: Array | None = None) -> Params:
        """As the engine has them. `terms` (t, M) are those of the membership."""
        own = self.variances
        plain = starting_logits(self.shares, 1)
        logits = plain if terms is None else self.logits_or_shares(len(terms))
        roots = np.array([*map(la.root_of, own.psi)])
        noise_df = own.noise_df if own.sharing.resid_var == "subgroup" else np.inf
        return Params(self.alpha, beta, logits, roots, own.scale, self.df, noise_df)

    def take(self, components: Array) -> "Mixture":
        """Some of its components, with shares that sum to one."""
        alpha, shares, logits = self.alpha[components], self.shares[components], self.logits
        if logits is not None:
            logits = self.logits_or_shares(logits.shape[1])[components]
        own = self.unequal and self.unequal.take(components)
        return replace(self, alpha=alpha, shares=shares / shares.sum(), unequal=own, logits=logits)

    def with_components(
        self, alpha: Array, shares: Array, without: Sequence[int] = ()
    ) -> "Mixture":
        """A start for EM, with more components (n, q) of these shares in place of some others."""
        kept = np.delete(np.arange(self.count), np.array(without, dtype=int))
        rest = self.shares[kept] * (1 if len(without) else 1 - shares.sum())
        alpha, shares = np.vstack([self.alpha[kept], alpha]), np.append(rest, shares)
        return replace(self, alpha=alpha, shares=shares, criterion=np.inf)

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
    logits: Array | None = None

    @classmethod
    def of(cls, mixtures: list[Mixture]) -> "Batch":
        shape = len(mixtures), max(m.count for m in mixtures)
        alpha, shares = np.zeros((*shape, mixtures[0].alpha.shape[1])), np.zeros(shape)
        for b, mixture in enumerate(mixtures):
            alpha[b, : mixture.count], shares[b, : mixture.count] = mixture.alpha, mixture.shares
        others = (np.array([getattr(m, name) for m in mixtures]) for name in _SHARED_FIELDS)
        batch = cls(alpha, shares, *others)
        for width in {m.logits.shape[1] for m in mixtures if m.logits is not None}:
            logits = starting_logits(shares, width)
            for b, mixture in enumerate(mixtures):
                logits[b, : mixture.count] = mixture.logits_or_shares(width)
            return replace(batch, logits=logits)
        return batch

    def select(self, keep: Array | slice, width: int) -> "Batch":
        others = (getattr(self, name)[keep] for name in _SHARED_FIELDS)
        batch = Batch(self.alpha[keep, :width], self.shares[keep, :width], *others)
        return batch if self.logits is None else replace(batch, logits=self.logits[keep, :width])

    def beyond(self, before: "Batch", further: Array) -> "Batch":
        """With the centres and shares further by these multiples (B,) of the step from `before`."""
        growth = (self.shares / before.shares.clip(1e-300)).clip(0.5, 2)
        shares = self.shares * growth ** further[:, None]
        alpha = self.alpha + further[:, None, None] * (self.alpha - before.alpha)
        return replace(self, alpha=alpha, shares=shares / shares.sum(axis=1, keepdims=True))

    def log_prior(self, terms: Array | None, block: slice) -> Array:
        """(B, K, m or 1) for a block of the domains."""
        if terms is None or self.logits is None:
            return starting_logits(self.shares, 1)
        return log_prior(self.logits, terms[:, block])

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
            logits=None if self.logits is None else self.logits[b, :count],
        )


def t_posterior(
    distance: Array, rank: Array, df: Array | float, log_prior: Array
) -> tuple[Array, Array, Array]:
    """Bayes' rule for m domains and K Student t components.

    Parameters
    ----------
    distance : (..., K, m)
        Squared Mahalanobis distances.
    rank : (m,)
        The dimension of each domain's estimate.
    df
        The degrees of freedom, broadcast against `distance`.
    log_prior : (..., K, m or 1)
        The log shares, plus whatever else in the log density differs between components.

    Returns
    -------
    membership : (..., K, m)
    log_mixture : (..., m)
        The log density, without the terms that all components share.
    log_kernel : (..., K, m)
        log(1 + distance / df).
    """
    log_kernel = distance / df
    log_kernel += 1
    np.log(log_kernel, out=log_kernel)
    membership = log_kernel * (-0.5 * (df + rank))
    membership += log_prior
    top = membership.max(axis=-2)
    membership -= top[..., None, :]
    # Underflow is slow, and adds nothing.
    np.exp(np.maximum(membership, -200, out=membership), out=membership)
    total = membership.sum(axis=-2)
    membership /= total[..., None, :]
    return membership, top + np.log(total), log_kernel
