"""clusters=: a sandwich by one column or two, after Cameron, Gelbach and Miller (2011).

A fit is drawn toward its own clusters, so few of them understate its errors. Each then counts by
how far the estimates would move without it, as in the jackknife.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.crossed import Ratios, indicators
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import ClusterErrors, Fit
from diffs_mixed.fitting.glmm.outcome import split_root, without_first_intercept
from diffs_mixed.fitting.levels.table import LevelTable, read_levels
from diffs_mixed.fitting.levels.whole import Solved, WholeModel
from diffs_mixed.fitting.plan import Plan

_FEW = 200  # clusters; with more, none pulls the fit by much
_MOST_LEVERAGE = 0.9  # a cluster that alone determines a coefficient cannot be left out


class Influence(NamedTuple):
    """Of n rows or domains on N parameters, in coordinates in which their information is I."""

    scores: Array  # (N, n)
    information: Callable[[Array], Array]  # (N, N) of those at some positions
    root: Array  # (p + Kq, N) to the working β and each α_k

    def sandwich(self, codes: Array) -> Array:
        sums = indicators(codes, np.ones((1, len(codes)))).T @ self.scores.T
        factor = len(sums) / (len(sums) - 1)
        if len(sums) <= _FEW:
            members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
            sums, factor = np.array([*map(self.without, members)]), 1 / factor
        moves = sums @ self.root.T
        return moves.T @ moves * factor

    def without(self, members: Array) -> Array:
        """(N,) how far the estimates owe their place to those at some positions."""
        own = self.information(members)
        leverage, axes = np.linalg.eigh((own + own.T) / 2)
        along = self.scores[:, members].sum(axis=1) @ axes
        return axes @ (along / (1 - leverage.clip(0, _MOST_LEVERAGE)))


def with_clusters(plan: Plan, fit: Fit, solved: Solved | None) -> Fit:
    """`solved` is the fit with its other levels, if it has any."""
    levels = plan.spec.levels
    rows = plan.reductions.source if fit.outliers is None else plan.reduction.rows
    table = read_levels(rows, levels.columns) if solved is None else solved.whole.table
    codes = [table.coded(column, "clusters")[0] for column in levels.clusters]
    if fit.method.maximises_likelihood:
        codes = [_by_domain(table, *each, fit) for each in zip(codes, levels.clusters, strict=True)]
        top = fit.as_maximum()
        root = top.covariance_root() if fit.generalized is None else split_root(top, False)[1]
        fixed = without_first_intercept(fit, top.likelihood.space.root_by_kind(root)[0])
        influence = influence_of_domains(top, fixed)
    else:
        alone = WholeModel(fit, levels, table, np.zeros((0, len(table.by_time[0]))))
        influence = _of_rows(solved or Solved(alone, Ratios(alone.domain_roots, [])))
    covariance, df = clustered(influence, codes)
    if len(fit.sizes) > 1 and fit.grouping.names is None:
        # A subgroup may be one school or two, whose scores are about zero whatever the errors were.
        scale = 1.0 if fit.method.maximises_likelihood else fit.estimate.scale
        covariance = _at_least(covariance, scale * influence.root @ influence.root.T)
    return replace(fit, cluster_errors=ClusterErrors(la.root_of(covariance), df))


def clustered(influence: Influence, codes: list[Array]) -> tuple[Array, float]:
    """The covariance by one set of codes or two, and its degrees of freedom."""
    parts = [*map(influence.sandwich, codes)]
    total = np.sum(parts, axis=0)
    if len(codes) == 2:
        # The difference may fall short of one way alone, or even of zero; then that way counts.
        both = influence.sandwich(pd.factorize(codes[0] * (codes[1].max() + 1) + codes[1])[0])
        total = _at_least(_at_least(total - both, parts[0]), parts[1])
    return total, float(min(each.max() for each in codes))


def _of_rows(solved: Solved) -> Influence:
    point = solved.point
    root = np.linalg.inv(np.linalg.cholesky(point.products[:-1, :-1])).T
    combinations = np.pad(root.T, ((0, 0), (0, 1)))
    weighted = np.array([*map(point.residuals, combinations)])
    columns = np.array([point.residuals(each, only_fixed=True) for each in combinations])
    errors = point.residuals(point.contrast, only_fixed=True)
    return Influence(weighted * errors, lambda rows: weighted[:, rows] @ columns[:, rows].T, root)


def influence_of_domains(top: Maximum, fixed: Array) -> Influence:
    """From the scores of a likelihood. `fixed` is its `Influence.root`."""
    whole, root = top.likelihood.by_domain(), top.covariance_root()

    def information(domains: Array) -> Array:
        return -root.T @ whole.of(domains).derivatives(top.vector).hessian @ root

    scores = np.hstack([root.T @ each for each in whole.scores(top.vector)])
    return Influence(scores, information, fixed)


def _by_domain(table: LevelTable, codes: Array, column: Any, fit: Fit) -> Array:
    firsts = codes[np.cumsum(table.counts) - table.counts]
    if (firsts[table.codes] != codes).any():
        options = fit.problem.options
        raise OptionError(
            f"{column!r}, of clusters, varies within domains, but under family={options.family!r} "
            f"and method={options.method!r} a cluster must hold whole domains. Use such a column, "
            f"or add C({column}) to the formula."
        )
    return firsts


def _at_least(covariance: Array, floor: Array) -> Array:
    """Raised to the `floor` in every direction in which it is below."""
    root = la.root_of(np.abs(np.diag(np.diag(covariance))) + floor)
    inverse = np.linalg.pinv(root)
    values, vectors = np.linalg.eigh(inverse @ (covariance - floor) @ inverse.T)
    return floor + root @ vectors * values.clip(0) @ (root @ vectors).T
