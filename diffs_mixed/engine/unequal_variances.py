"""One residual variance a domain, shrunk together under a log-normal prior.

A domain's variance is its posterior *mean*. That is the variance of its errors given what its
residuals show, so it grows with the uncertainty about it: a few rows that happen to lie on a line
do not pass for a precise domain. The mode, or the mean of the precision, would let them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, digamma, polygamma, wrightomega

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced, reweighted
from diffs_mixed.engine.residuals import sums_at
from diffs_mixed.exceptions import IdentificationError

_EXACT_FIT = 1e-12  # of the mean sum of squares
_REWEIGHTINGS = 3
_CLEAR_LEVEL = 0.001
_CLEAR_SPREAD = 0.5  # of the log variances; less does little harm, however significant


@dataclass(frozen=True)
class VariancePrior:
    """log σ_i² ~ N(centre, spread²), in working units."""

    centre: float
    spread: float
    scale: float  # the common σ², to which the ratios refer

    def ratios(self, sums: Array, df: Array) -> Array:
        """σ_i² / σ² of domains with these residual sums of squares and degrees of freedom.

        The sums are in working units, about each domain's own local coefficients and before any
        reweighting. A domain with no degrees of freedom gets the prior's mean.
        """
        if self.spread == 0:
            return np.full(np.shape(sums), np.exp(self.centre) / self.scale)
        sums, df = self._informative(sums, df)
        return np.exp(self._laplace(sums, df - 2)[0] - self._laplace(sums, df)[0]) / self.scale

    def n_effective(self, sums: Array, df: Array) -> float:
        """How many free parameters the shrunk variances amount to."""
        if self.spread == 0:
            return 1.0
        information = self._laplace(*self._informative(sums, df))[1]
        own_shares = information / (1 + information)
        return float(1 + own_shares.sum() - own_shares.mean())

    def _informative(self, sums: Array, df: Array) -> tuple[Array, Array]:
        # An exact fit shows rounded or repeated values, not a variance of zero.
        usable = (df > 0) & (sums > _EXACT_FIT * np.exp(self.centre))
        return np.where(usable, sums, np.finfo(float).tiny), np.where(usable, df, 0.0)

    def _laplace(self, sums: Array, df: Array) -> tuple[Array, Array]:
        """The log of E[σ^−df exp(−sums / 2σ²)] under the prior, by Laplace's method, and the
        data's curvature over the prior's at the mode."""
        variance = self.spread**2
        lowest = self.centre - variance * df / 2
        rise = wrightomega(np.log(sums) + np.log(variance / 2) - lowest)
        mode = lowest + rise
        height = -df * mode / 2 - (rise + (mode - self.centre) ** 2 / 2) / variance
        return height - np.log1p(rise) / 2, rise


def _log_variances(sums: Array, df: Array) -> tuple[Array, Array]:
    """Unbiased estimates of log σ_i² where there is one, and their sampling variances."""
    usable = (df > 0) & (sums > _EXACT_FIT * sums.mean())
    distinct, which = np.unique(df[usable], return_inverse=True)
    logs = np.log(sums[usable] / 2) - digamma(distinct / 2)[which]
    return logs, polygamma(1, distinct / 2)[which]


def _moments(logs: Array, noise: Array) -> tuple[float, float]:
    """The mean and standard deviation of the true log variances, as in a meta-analysis."""
    variance = 0.0
    for _ in range(8):
        weights = 1 / (noise + variance)
        centre = np.average(logs, weights=weights)
        excess = (logs - centre) ** 2 + 1 / weights.sum() - noise
        variance = max(float(np.average(excess, weights=weights**2)), 0.0)
    return float(centre), variance**0.5


def log_variance_spread(sums: Array, df: Array) -> float:
    """The standard deviation of the true log variances behind some residual sums of squares."""
    logs, noise = _log_variances(sums, df)
    return _moments(logs, noise)[1] if len(logs) > 1 else 0.0


def clear_spread(sums: Array, df: Array) -> float | None:
    """The standard deviation of the log residual variances, if they clearly differ."""
    logs, noise = _log_variances(sums, df)
    if len(logs) < 2:
        return None
    statistic = ((logs - np.average(logs, weights=1 / noise)) ** 2 / noise).sum()
    # log χ² has an excess kurtosis of about twice its variance, and at most 4.
    widening = 1 + np.minimum(noise, 2).mean()
    pvalue = chdtrc((len(logs) - 1) / widening, statistic / widening)
    spread = _moments(logs, noise)[1]
    return spread if pvalue < _CLEAR_LEVEL and spread > _CLEAR_SPREAD else None


def shrunk_variances(data: Reduced) -> tuple[Array, VariancePrior]:
    """Each domain's variance over their mean (M,), and the prior that the domains imply."""
    df, weighted = data.residual_df, data
    for _ in range(_REWEIGHTINGS):
        # The error that noisy domains leave in β would pass for noise in the quiet ones.
        sums = sums_at(data, weighted.within_fit.beta) * df.sum() / max(data.within_fit.df, 1)
        logs, noise = _log_variances(sums, df)
        if len(logs) < 2 or data.within_fit.df < 2:
            raise IdentificationError(
                "resid_var='domain' needs at least two domains with more rows than coefficients "
                "of their own, whose residuals can show their variances. Use resid_var='common'."
            )
        prior = VariancePrior(*_moments(logs, noise), scale=1.0)
        variances = prior.ratios(sums, df)
        if prior.spread == 0:  # the pooled variance is then better than a mean of logs
            variances[:] = data.within_fit.rss / data.within_fit.df
            prior = replace(prior, centre=float(np.log(variances[0])))
        scale = float(variances.mean())
        weighted = reweighted(data, scale / variances)
    return variances / scale, replace(prior, scale=scale)
