"""The model's formulas with one dense matrix a domain, as references for the tests."""

import numpy as np
import pandas as pd
from statsmodels.tools.numdiff import approx_hess1

from diffs_mixed import mixed_transfer


def fit(simulation, formula=None, **options):
    return mixed_transfer(
        formula or simulation.formula, simulation.data, groups="domain", **options
    )


def said(results):
    """The summary's text, on one line."""
    return " ".join(str(results.summary()).split())


def agreement(first, second):
    """The adjusted Rand index."""
    table = pd.crosstab(np.asarray(first), np.asarray(second)).to_numpy(float)
    both, rows, columns = ((n * (n - 1)).sum() for n in (table, table.sum(1), table.sum(0)))
    chance = rows * columns / (table.sum() * (table.sum() - 1))
    return 1.0 if both == rows == columns else (both - chance) / ((rows + columns) / 2 - chance)


def inverse_information(loglik, estimate):
    """By forward differences, which take a quarter of the calls of central ones."""
    return np.linalg.inv(-approx_hess1(estimate, loglik, epsilon=2e-5))


def variances_of(results, subgroup, cov_re=None, scale=None):
    """A subgroup's Ψ and σ². One that is given stands for all, unless it is a dict by subgroup."""
    if cov_re is None:
        cov_re = results.subgroup_cov_re.loc[subgroup] if results.cov_re.size else results.cov_re
    scale = results.subgroup_scale[subgroup] if scale is None else scale
    cov_re, scale = (v[subgroup] if isinstance(v, dict) else v for v in (cov_re, scale))
    return np.asarray(cov_re), scale


def domain_blocks(results, cov_re=None, scale=None):
    """y, X, Z and the inverse covariance W of each domain."""
    by_subgroup = {k: variances_of(results, k, cov_re, scale) for k in results.alpha.index}
    for domain, subgroup in results.subgroups.items():
        design, (psi, variance) = results.model.domain_design(domain), by_subgroup[subgroup]
        y, X, Z, R = (np.asarray(part) for part in (design.y, design.X, design.Z, design.R))
        noise = np.diag(variance / design.weights.to_numpy())
        yield y, X, Z, np.linalg.inv(noise + R @ psi @ R.T)


def gls(results, cov_re=None, scale=None):
    """Parameters, their covariance and the restricted log-likelihood, for the fit's partition."""
    labels = results.alpha.index.get_indexer(results.subgroups)
    normal = right = squares = log_det = 0
    for (y, X, Z, W), k in zip(domain_blocks(results, cov_re, scale), labels, strict=True):
        G = np.c_[X, np.kron(np.eye(results.n_subgroups)[k], Z)]
        normal, right, squares = normal + G.T @ W @ G, right + G.T @ W @ y, squares + y @ W @ y
        log_det -= np.linalg.slogdet(W)[1]
    params = np.linalg.solve(normal, right)
    deviance = log_det + np.linalg.slogdet(normal)[1] + squares - params @ right
    deviance += (results.nobs - len(params)) * np.log(2 * np.pi)
    return params, np.linalg.inv(normal), -deviance / 2
