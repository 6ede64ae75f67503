"""Each domain's own estimate of its local coefficients, as the mixture sees it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import VarianceModel
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.residuals import sums_at

# A direction of β with this share of its variation within domains has an error that moves the
# mixture's log-likelihood by at most two units, so it can stay fixed.
_SETTLED_SHARE = 0.2
# The variance, against 1 for the response, that stands for "this domain cannot tell".
_UNKNOWN_VARIANCE = 1e6


@dataclass(frozen=True)
class Evidence:
    """θ̂_i − G_i γ ~ (α_k, Ψ + σ² noise_i).

    γ holds the between effects: the directions of β that vary mostly between domains, so that the
    rows within domains cannot settle them.
    """

    theta: Array  # (u, M)
    noise: Array  # (u, u, M)
    between_design: Array  # (u, f, M) G
    rank: Array  # (M,)
    q: int
    variances: VarianceModel
    scale: float  # σ², or where it starts
    free_scale: bool  # whether the within-domain rows are too few to settle σ²
    within_beta: Array  # (p,) the β at which γ is zero
    between_directions: Array  # (p, f) along which γ moves it
    between_information: Array  # (f,) what the rows within domains know of γ, times σ²
    within_rss: Any  # a float, or (B,) where the candidates of a batch have responses of their own
    within_df: float
    residual_sums: Array | None  # (M,) of each domain's rows about its own fit, if known
    residual_df: Array  # (M,)
    # A few domains that stand for all, if the first few, in the order of their names, must not.
    typical: "Evidence | None" = None
    terms: Array | None = None  # (t, M) of the membership; see `prior`
    idle_gamma: Array | None = None  # (f,) at which those effects are zero in the user's units
    gaussian: bool = False  # whether the tails are held

    @property
    def n_domains(self) -> int:
        return len(self.rank)

    @cached_property
    def rank_counts(self) -> Array:
        return np.bincount(self.rank, minlength=len(self.theta) + 1)

    @cached_property
    def total_rank(self) -> int:
        return int(self.rank.sum())

    @cached_property
    def sees_every_term(self) -> Array:
        """(M,) whether a domain can estimate all its heterogeneous coefficients."""
        vagueness = la.diagonal(self.noise)[: self.q].max(axis=0) * self.scale
        return vagueness < _UNKNOWN_VARIANCE / 1000

    @cached_property
    def kept_precisions(self) -> dict[bytes, tuple[Array, Array]]:
        """Those of `em.expect_one`'s last mixture, with their log determinants."""
        return {}

    def beta_at(self, gamma: Array) -> Array:
        return self.within_beta + self.between_directions @ gamma

    def gamma_at(self, beta: Array) -> Array:
        return (beta - self.within_beta) @ self.between_directions

    def redrawn(self, data: Reduced) -> "Evidence":
        """For another response to the same design. The large arrays are shared."""
        new = gather_evidence(data, self.variances)
        return replace(new, noise=self.noise, gaussian=self.gaussian)

    def take(self, domains: Array) -> "Evidence":
        share = len(domains) / self.n_domains
        return replace(
            self,
            theta=self.theta.take(domains, axis=-1),
            noise=la.take(self.noise, domains),
            between_design=self.between_design.take(domains, axis=-1),
            rank=self.rank[domains],
            typical=None,
            terms=None if self.terms is None else self.terms[:, domains],
            residual_sums=None if self.residual_sums is None else self.residual_sums[domains],
            residual_df=self.residual_df[domains],
            within_rss=self.within_rss * share,
            within_df=self.within_df * share,
        )


def gather_evidence(data: Reduced, variances: VarianceModel) -> Evidence:
    """Regress each domain's rows on its local columns, with β from the fit within domains."""
    within, u, n_domains = data.within_fit, data.u, data.n_domains
    inside = within.shares * data.nobs

    def squares_between(block: slice) -> Array:
        along = la.times(data.rows[:, u:-1, block], within.directions)
        return np.einsum("ujm,ujm->j", along, along)

    between = sum(thread_map(squares_between, data.blocks()))
    is_between = inside < _SETTLED_SHARE * (inside + between)
    scale = within.starting_scale if variances.scale is None else variances.scale
    combinations = np.c_[
        np.r_[-within.beta, 1.0],
        np.r_[within.directions[:, is_between], np.zeros((1, is_between.sum()))],
    ]
    estimates = np.empty((u, combinations.shape[1], n_domains))
    noise = la.zeros(u, u, n_domains)

    def estimate_block(block: slice) -> None:
        rows = data.rows[..., block]
        information = la.gram(rows[:, :u])
        pivots = la.diagonal(information)
        pivots += np.maximum(scale / _UNKNOWN_VARIANCE, 1e-12 * pivots.sum(axis=0))
        noise[..., block] = inverse = la.invert(information)[0]
        moments = la.matmul(la.transpose(rows[:, :u]), la.times(rows[:, u:], combinations))
        estimates[..., block] = la.matmul(inverse, moments)

    list(thread_map(estimate_block, data.blocks()))
    return Evidence(
        theta=estimates[:, 0],
        noise=noise,
        between_design=estimates[:, 1:],
        rank=data.rank,
        q=data.q,
        variances=variances,
        scale=scale,
        free_scale=variances.scale is None and within.df < data.rank.sum() / 2,
        within_beta=within.beta,
        between_directions=within.directions[:, is_between],
        between_information=inside[is_between],
        within_rss=within.rss,
        within_df=max(within.df, 0),
        residual_sums=None if data.within_by_domain is None else sums_at(data, within.beta),
        residual_df=data.residual_df,
        terms=data.terms,
    )
