"""Pupils in schools, and panels under common shocks."""

import numpy as np
import pandas as pd

from diffs_mixed import mixed_transfer

PANEL = {"time": "year", "domain_effects": True, "time_effects": True}


def fit(formula, data, groups="domain", **options):
    return mixed_transfer(formula, data, groups=groups, **options)


def pupils(n_schools=12, each=6, n_years=4, gap=0.0, school_sd=2.0, seed=0):
    """Every other pupil of a school rises faster by `gap`. Raters cross both."""
    rng, n_pupils = np.random.default_rng(seed), n_schools * each
    domain, year = np.divmod(np.arange(n_pupils * n_years), n_years)
    school, pupil = np.divmod(domain, each)
    x, noise = rng.standard_normal((2, len(domain)))
    rater, own = rng.integers(7, size=len(domain)), rng.standard_normal((2, n_pupils))[:, domain]
    by_school = school_sd * rng.standard_normal((2, n_schools))[:, school]
    y = own[0] + by_school[0] + (0.3 * own[1] + 0.1 * by_school[1] + gap * (pupil % 2)) * year
    y += 0.5 * x + 0.5 * noise + 0.4 * rng.standard_normal(7)[rater]
    columns = {"y": y, "x": x, "year": year, "private": school % 2, "kind": pupil % 2}
    return pd.DataFrame(
        columns | {"domain": domain, "school": school, "pupil": pupil, "rater": rater}
    )


def states(slopes=(-1.0,), n_states=24, n_years=20, exposure=0.0, seed=0):
    """Each year has its own level, and a shock that moves x and y in a third of the states, moves
    them the other way in a third, and spares the rest."""
    rng, n = np.random.default_rng(seed), n_states * n_years
    domain, year = np.divmod(np.arange(n), n_years)
    shock = exposure * rng.standard_normal(n_years)[year] * np.array([2, -1, 0])[domain % 3]
    kind, x = domain % len(slopes), shock + rng.standard_normal(n)
    y = np.array(slopes)[kind] * x + shock + rng.standard_normal(n_states)[domain]
    y += rng.standard_normal(n_years)[year] + 0.5 * rng.standard_normal(n)
    return pd.DataFrame({"y": y, "x": x, "year": 2000 + year, "kind": kind, "domain": domain})


def shared(labels, columns, covariance):
    """(n, n) of effects that rows with one label share."""
    columns, labels = np.asarray(columns, float), np.asarray(labels)
    return (labels[:, None] == labels) * (columns @ np.asarray(covariance) @ columns.T)


def gls(design, y, covariance, reml=True):
    """The estimates, their covariance and the log-likelihood."""
    weighted = np.linalg.solve(covariance, design)
    inverse = np.linalg.inv(design.T @ weighted)
    params = inverse @ weighted.T @ y
    resid = y - design @ params
    logs = np.linalg.slogdet(covariance)[1] - reml * np.linalg.slogdet(inverse)[1]
    size = (len(y) - reml * len(params)) * np.log(2 * np.pi)
    return params, inverse, -(logs + size + resid @ np.linalg.solve(covariance, resid)) / 2
