"""A domain's residual sum of squares as evidence of its subgroup.

Given the subgroup, the domain's residual variance is inverse gamma with mean σ_k² and ν degrees of
freedom, so its mean square is a scaled F. With χ² alone, domains that differ only in noise would
buy subgroups.
"""

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.unequal_variances import clear_spread, log_variance_spread
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import GAUSSIAN_DF, LEAST_DF

_MOST_STEPS = 30


def residuals(evidence: Evidence, domains: slice = slice(None)) -> tuple[Array, Array]:
    """Sums of squares, and their degrees of freedom."""
    assert evidence.residual_sums is not None
    sums = evidence.residual_sums[domains]
    return sums, usable_df(sums, evidence.residual_df[domains], evidence.scale)


def usable_df(sums: Array, df: Array, scale: float) -> Array:
    """An exact fit shows rounded or repeated values, and says nothing of σ²."""
    return df * (sums > 1e-10 * scale)


def log_density(sums: Array, df: Array, scale: Array, nu: float) -> Array:
    """(K, m) of sums of squares (m,) under each σ_k² (K,), up to a term for each domain."""
    spread = (nu - 2) * scale[:, None]
    return -(df * np.log(spread) + (df + nu) * (df > 0) * np.log1p(sums / spread)) / 2


def scores(sums: Array, df: Array, scale: Array, nu: float, membership: Array) -> Array:
    """(2, K) the score and the information of each log σ_k², given `membership` (K, m)."""
    share = sums / (sums + (nu - 2) * scale[:, None])
    slope = (membership * ((df + nu) * (df > 0) * share - df)).sum(axis=1) / 2
    return np.array([slope, membership @ (df * nu / (df + nu + 2)) / 2])


def pooled_loglik(evidence: Evidence, nu: float) -> float:
    """The most that `log_density` gives with one σ² for all domains."""
    sums, df = residuals(evidence)
    everyone = np.ones((1, len(df)))
    scale = _best_scale(sums, df, np.array([evidence.scale]), nu, everyone)
    return float(log_density(sums, df, scale, nu).sum())


def _best_scale(sums: Array, df: Array, scale: Array, nu: float, membership: Array) -> Array:
    for _ in range(_MOST_STEPS):
        slope, information = scores(sums, df, scale, nu, membership)
        step = (slope / (information + 1)).clip(-2, 2)
        scale = scale * np.exp(step)
        if slope @ step < 1e-3:
            break
    return scale


def domain_ratios(evidence: Evidence) -> Array | None:
    """(M,) each domain's expected residual variance over σ², if the domains clearly differ."""
    if evidence.residual_sums is None:
        return None
    sums, df = residuals(evidence)
    if (spread := clear_spread(sums, df)) is None:
        return None
    prior_df = _noise_df(spread) - 2
    return (sums / evidence.scale + prior_df) / (df + prior_df)


def _noise_df(spread: float) -> float:
    """The ν at which log variances have about this standard deviation."""
    return float(np.clip(2 / max(spread**2, 1e-9) + 1, LEAST_DF, GAUSSIAN_DF))


def _mean_squares(evidence: Evidence, labels: Array, count: int) -> tuple[Array, Array]:
    """(K,) each label's mean square, and its degrees of freedom."""
    sums, df = (np.bincount(labels, x, count) for x in residuals(evidence))
    return (sums + evidence.scale) / (df + 1), df


def most_gain(evidence: Evidence, labels: Array, count: int) -> float:
    """Bartlett's statistic. It is quick, and `by_label` seldom gains more."""
    scale, df = _mean_squares(evidence, labels, count)
    return float(df @ np.log(np.average(scale, weights=df + 1) / scale))


def by_label(evidence: Evidence, labels: Array, count: int) -> tuple[Array, float, float]:
    """From hard labels: each σ_k² (K,), ν, and what they gain over one σ² in −2 log-likelihood."""
    (sums, df), scale = residuals(evidence), _mean_squares(evidence, labels, count)[0]
    nu = _noise_df(log_variance_spread(sums / scale[labels], df))
    members = (labels == np.arange(count)[:, None]).astype(float)
    scale = _best_scale(sums, df, scale, nu, members)
    loglik = (members * log_density(sums, df, scale, nu)).sum()
    return scale, nu, 2 * float(loglik - pooled_loglik(evidence, nu))
