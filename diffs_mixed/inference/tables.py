"""The χ² tables: by domain, by pair, within subgroups and between them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.differences import require_all_pairs, squared_differences
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.separation import Separation
from diffs_mixed.inference.shape import shape_pvalue

_PAIRS_A_TABLE = 2_000_000  # at q ≤ 4; fewer as a pair gets dearer
_LEAST_PAIRS_A_ROW = 200
_MOST_STUCK = 0.01  # of the domains; with more at an end of the range, the cloud has no shape
_LEAST_EFFECT_SHARE = 0.05  # of the own estimates' variance; less is hard to tell from none


def chi2_pvalue(statistic: Array, df: Array) -> Array:
    return np.where(df > 0, chdtrc(np.maximum(df, 1), statistic), np.nan)


def domain_table(fit: Fit) -> pd.DataFrame:
    table = {
        "subgroup": fit.names.take(fit.labels),
        "nobs": fit.problem.data.row_counts,
        "probability": fit.probability,
        "statistic": fit.distances,
        "df": fit.own.rank,
        "pvalue": chi2_pvalue(fit.distances, fit.own.rank),
    }
    return pd.DataFrame(table, index=fit.problem.domains, copy=True)


def pairwise_table(fit: Fit, among: Iterable[Any] | None) -> pd.DataFrame:
    """`among` are the labels of some domains, or None for all."""
    positions = np.arange(len(fit.labels)) if among is None else np.unique(fit.positions(among))
    require_all_pairs(len(positions), "pairwise_tests", "Pass fewer as domains=[...].")
    first, second = (positions[side] for side in np.triu_indices(len(positions), 1))
    statistic, df = squared_differences(fit.own, first, second)
    domains = fit.problem.domains.to_flat_index()
    table = {
        "domain_i": domains.take(first),
        "domain_j": domains.take(second),
        "statistic": statistic,
        "df": df,
        "pvalue": chi2_pvalue(statistic, df),
        "same_subgroup": fit.labels[first] == fit.labels[second],
    }
    return pd.DataFrame(table, copy=False)


def _pairs_allowed(fit: Fit, totals: Array) -> int:
    """The most pairs for one row, so that the whole table stays within its budget."""
    budget = _PAIRS_A_TABLE * min(1.0, 16 / fit.own.q**2)
    if totals.sum() <= budget:
        return int(totals.max(initial=0))
    return max(int(budget / len(totals)), _LEAST_PAIRS_A_ROW)


def pairs_between(fit: Fit, k: int, other: int, most: int) -> tuple[Array, Array]:
    """All pairs within (k == other) or between two subgroups, or a seeded sample of `most`."""
    left, right = fit.members[k], fit.members[other]
    if k == other and len(left) * (len(left) - 1) // 2 <= most:
        i, j = np.triu_indices(len(left), 1)
    elif k != other and len(left) * len(right) <= most:
        i, j = np.divmod(np.arange(len(left) * len(right)), len(right))
    else:
        rng = np.random.default_rng([fit.problem.options.seed, k, other])
        i = rng.integers(len(left), size=most)
        j = (i + rng.integers(k == other, len(right), size=most)) % len(right)
    return left[i], right[j]


def _comparable(fit: Fit, k: int, other: int, most: int) -> tuple[Array, Array]:
    statistic, df = squared_differences(fit.own, *pairs_between(fit, k, other, most))
    return statistic[df > 0], df[df > 0]


def within_table(fit: Fit) -> pd.DataFrame:
    own, sizes, options = fit.own, fit.sizes, fit.problem.options
    totals = sizes * (sizes - 1) // 2
    most = _pairs_allowed(fit, totals)
    thresholds = chdtri(np.arange(own.q + 1).clip(1), options.nu)

    def shape(k: int) -> float:
        stuck = 0 if fit.generalized is None else fit.generalized.is_stuck[fit.members[k]].mean()
        return np.nan if stuck > _MOST_STUCK else shape_pvalue(fit, k)

    def describe(k: int) -> tuple[float, ...]:
        statistic, df = _comparable(fit, k, k, most)
        if not len(df):
            return 0, np.nan, np.nan, np.nan, np.nan, np.nan
        over = (statistic > thresholds[df]).mean()
        return len(df), statistic.mean(), statistic.max(), df.mean(), over, shape(k)

    columns = ["n_pairs", "mean_delta", "max_delta", "expected", "share_over", "shape_pvalue"]
    rows = list(thread_map(describe, range(len(sizes)), "Testing subgroups"))
    table = pd.DataFrame(rows, index=fit.names, columns=columns)
    table.insert(0, "n_domains", sizes)
    statistic = _homogeneity(fit)
    unseen = np.einsum("kii->k", _null(fit))
    df = np.rint(np.bincount(fit.labels, own.rank) - own.q + unseen).astype(int)
    # A Ψ estimated from one subgroup makes its statistic equal its df.
    shared = len(sizes) > 1 or options.cov_re is not None or not fit.estimate.assumptions.r
    testable = shared & ~fit.estimate.variances.own_psi
    table["statistic"], table["df"] = statistic, df
    table["pvalue"] = np.where(testable, chi2_pvalue(statistic, df), np.nan)
    table["shape_pvalue"] = table.pop("shape_pvalue")
    table["sampled"] = totals > most
    return table


def _null(fit: Fit) -> Array:
    """(K, q, q) see `Solution.null`."""
    null = fit.estimate.solution.null
    return np.zeros((len(fit.sizes), fit.own.q, fit.own.q)) if null is None else null


def _homogeneity(fit: Fit) -> Array:
    """(K,) the χ² of the own estimates about their precision-weighted mean."""
    count = len(fit.sizes)
    scores = la.matvec(fit.precision, fit.own.theta - fit.centres[fit.labels].T)
    totals = la.sum_by_label(scores, fit.labels, count)
    precision = la.sum_by_label(fit.precision, fit.labels, count) + la.domains_last(_null(fit))
    off_centre = la.inverse_quadratic(precision, totals)
    return (np.bincount(fit.labels, fit.distances) - off_centre).clip(0)


def between_table(fit: Fit, gaps: Separation, wald: Array) -> pd.DataFrame:
    """`wald` holds the statistic of each two subgroups, in the order of `np.triu_indices`."""
    first, second = np.triu_indices(len(fit.sizes), 1)
    totals = fit.sizes[first] * fit.sizes[second]
    most = _pairs_allowed(fit, totals)

    def mean_delta(row: int) -> float:
        statistic = _comparable(fit, first[row], second[row], most)[0]
        return statistic.mean() if len(statistic) else np.nan

    table = {
        "subgroup_i": fit.names.take(first),
        "subgroup_j": fit.names.take(second),
        "mean_delta": np.fromiter(map(mean_delta, range(len(first))), float),
        "distance": _effect_distances(fit, first, second),
        "observed_distance": gaps.landscape.distances[first, second],
        "statistic": wald,
        "df": fit.own.q,
        "gap_pvalue": gaps.gap_pvalues(first, second),
        "separated": gaps.joined[first] != gaps.joined[second],
        "sampled": totals > most,
    }
    return pd.DataFrame(table)


def _effect_distances(fit: Fit, first: Array, second: Array) -> Array:
    """Mahalanobis's distance of each two centres, under the mean of the two subgroups' Ψ.

    Along a direction with next to no random effects it would be boundless however much the domains
    overlap, so there the spread of their own estimates stands in.
    """
    variances = fit.estimate.variances
    roots = variances.design[: fit.own.q] @ variances.roots
    psi = roots @ roots.swapaxes(1, 2)
    precision = fit.mean_precision
    # What a subgroup cannot see has a variance too large to add to any distance.
    vague = 1e-8 * np.einsum("kii->k", precision).max()
    observed = np.linalg.inv(precision + vague * _null(fit))
    whitener = np.linalg.inv(np.linalg.cholesky((observed[first] + observed[second]) / 2))
    effects = whitener @ (psi[first] + psi[second]) @ whitener.swapaxes(1, 2) / 2
    shares, axes = np.linalg.eigh(effects)
    gaps = axes.swapaxes(1, 2) @ whitener @ (fit.centres[first] - fit.centres[second])[..., None]
    return np.sqrt((gaps[..., 0] ** 2 / np.where(shares < _LEAST_EFFECT_SHARE, 1, shares)).sum(1))
