"""Responses of each family, and their likelihood on a dense grid with scipy's own laws."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp

from diffs_mixed import mixed_transfer

CUTS = np.array([-1.0, 0.5, 2.0])
FAMILIES = [
    "binomial",
    "poisson",
    "negative-binomial",
    "zero-inflated-poisson",
    "ordinal",
    "censored",
]


def respond(family, eta, rng):
    n, rate = len(eta), np.exp(eta.clip(max=20))
    return {
        "binomial": lambda: 1 * (rng.random(n) < expit(eta)),
        "poisson": lambda: rng.poisson(rate),
        "negative-binomial": lambda: rng.poisson(rate * rng.gamma(1.5, 1 / 1.5, n)),
        "zero-inflated-poisson": lambda: rng.poisson(rate) * (rng.random(n) > 0.3),
        "ordinal": lambda: np.digitize(eta + rng.logistic(size=n), CUTS),
        "censored": lambda: (eta + 0.7 * rng.standard_normal(n)).clip(-0.5, 2.5),
    }[family]()


def study(family, centres=((0.5, 0.5),), sd=0.8, n_domains=60, n_rows=6, seed=0, effects=None):
    """`centres` are each subgroup's level and slope in t. x has the coefficient 0.3."""
    rng, centres = np.random.default_rng(seed), np.array(centres, float)
    domain = np.repeat(np.arange(n_domains), n_rows)
    t, x = np.tile(np.linspace(0, 1, n_rows), n_domains), rng.standard_normal(len(domain))
    effects = rng.standard_normal(n_domains) if effects is None else effects
    kind = domain % len(centres)
    eta = centres[kind, 0] + centres[kind, 1] * t + 0.3 * x + sd * effects[domain]
    columns = {"y": respond(family, eta, rng), "x": x, "t": t, "kind": kind, "domain": domain}
    return pd.DataFrame(columns)


def fit(data, formula="y ~ x | t | 1", **options):
    return mixed_transfer(formula, data, groups="domain", **options)


def own_parameters(results):
    if results.family == "ordinal":
        return results.thresholds.to_numpy()
    return (
        np.array([results.scale]) if results.family == "censored" else results.family_params.values
    )


def log_density(family, y, eta, own, link=stats.logistic):
    if family == "binomial":
        return stats.bernoulli.logpmf(y, link.cdf(eta))
    if family == "poisson":
        return stats.poisson.logpmf(y, np.exp(eta))
    if family == "negative-binomial":
        return stats.nbinom.logpmf(y, own[0], own[0] / (own[0] + np.exp(eta)))
    if family == "zero-inflated-poisson":
        return np.log(own[0] * (y == 0) + (1 - own[0]) * stats.poisson.pmf(y, np.exp(eta)) + 1e-300)
    if family == "ordinal":
        cuts = np.r_[-np.inf, own, np.inf]
        return np.log(link.cdf(cuts[y + 1] - eta) - link.cdf(cuts[y] - eta) + 1e-300)
    law = stats.norm(eta, np.sqrt(own[0]))
    return np.select([y <= -0.5, y >= 2.5], [law.logcdf(y), law.logsf(y)], law.logpdf(y))


GRID = np.linspace(-6, 6, 81)
LOG_WEIGHTS = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def joint(family, data, beta, alpha, sd, own, shares, **link):
    """(K, G, M) the log density of the subgroup, the random intercept and a balanced domain."""
    x, t, y = (data[name].to_numpy() for name in "xty")
    eta = (beta * x + alpha[:, :1] + alpha[:, 1:] * t)[:, None] + sd * GRID[:, None]
    rows = log_density(family, y, eta, own, **link)
    by_domain = rows.reshape(len(alpha), len(GRID), data["domain"].nunique(), -1).sum(axis=-1)
    return by_domain + LOG_WEIGHTS[:, None] + np.log(shares)[:, None, None]


def joint_at(results, data, **link):
    sd, own = np.sqrt(results.cov_re.iloc[0, 0]), own_parameters(results)
    estimates = results.beta["x"], results.alpha.to_numpy(), sd, own, results.shares.to_numpy()
    return joint(results.family, data, *estimates, **link)


def loglik(logs):
    return logsumexp(logs, axis=(0, 1)).sum()
