"""A cohort with two outcomes and an event, and its likelihood from dense matrices."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

from diffs_mixed import mixed_transfer

BOTH = ["y ~ x | t | 1", "z ~ 1 | t | 1"]
EVENT = ("end", "died")


def cohort(size=150, seed=0, gap=1.5, delayed=False):
    """35% decline in y, are high in z, and die sooner. `male` goes with that."""
    rng, domain = np.random.default_rng(seed), np.repeat(np.arange(size), 5)
    male = rng.integers(2, size=size)
    kind = rng.logistic(size=size) < 1.2 * male - 1.3
    entry = rng.uniform(0, 2, size) * delayed
    death = np.where(kind, 5, 12) * rng.weibull(1.5, size)
    t, x = entry[domain] + np.tile(np.arange(5.0), size), rng.standard_normal(5 * size)
    noise = rng.standard_normal((2, size))[:, domain] + rng.standard_normal((2, 5 * size))
    people = {"kind": 1 * kind, "male": male, "entry": entry, "end": np.minimum(death, 8)}
    people |= {"died": death < 8, "weight": 1.0 + rng.integers(3, size=size)}
    data = pd.DataFrame(people).loc[domain].reset_index(names="domain").assign(t=t, x=x)
    data["y"] = 0.5 * x - gap * data["kind"] * t + noise[0]
    data["z"] = 2 * gap * data["kind"] + noise[1]
    return data[data["t"] < data["end"]].reset_index(drop=True)


def fit(data, formula=BOTH[0], **options):
    return mixed_transfer(formula, data, groups="domain", **options)


def log_densities(results, data):
    """By domain and subgroup, of a Gaussian outcome with a random intercept."""
    response, table = results.model.endog_names, {}
    for domain, rows in data.dropna(subset=response).groupby("domain"):
        errors = results.scale * np.eye(len(rows)) + results.cov_re.iloc[0, 0]
        rest = rows[response] - rows[results.beta.index] @ results.beta
        means = np.c_[np.ones(len(rows)), rows["t"]] @ results.alpha.to_numpy().T
        table[domain] = stats.multivariate_normal(cov=errors).logpdf(rest.to_numpy() - means.T)
    return pd.DataFrame(table).T


def weibull(results):
    return stats.weibull_min(results.hazards["shape"], scale=results.hazards["scale"])


def dense(results, data, entry=False):
    """Each domain's log-likelihood, and its probabilities."""
    people = data.groupby("domain").first()
    odds = people.assign(Intercept=1)[results.membership_params.columns]
    logits = np.c_[np.zeros(len(people)), odds @ results.membership_params.T]
    prior = logits - logsumexp(logits, axis=1, keepdims=True)
    joint, seen = prior.copy(), 0
    for outcome in results.outcomes.values():
        joint += log_densities(outcome, data).reindex(people.index, fill_value=0).to_numpy()
    if results.hazards is not None:
        law, end = weibull(results), people[["end"]].to_numpy()
        joint += np.where(people[["died"]], law.logpdf(end), law.logsf(end))
        seen = logsumexp(prior + law.logsf(people[["entry"]].to_numpy()), axis=1) * entry
    totals = logsumexp(joint, axis=1)
    return totals - seen, np.exp(joint - totals[:, None])
