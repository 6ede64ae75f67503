"""clusters=: a sandwich by one column or two, after Cameron, Gelbach and Miller (2011)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.crossed import Ratios, indicators
from diffs_mixed.engine.maximise import climb
from diffs_mixed.engine.newton import Effort
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import ClusterErrors, Fit
from diffs_mixed.fitting.glmm.outcome import split_root, without_first_intercept
from diffs_mixed.fitting.levels.joint import Joint, Solved
from diffs_mixed.fitting.levels.table import LevelTable, read_levels
from diffs_mixed.fitting.plan import Plan


def with_clusters(plan: Plan, fit: Fit, solved: Solved | None) -> Fit:
    """`solved` is the fit with its other levels, if it has any."""
    levels = plan.spec.levels
    rows = plan.reductions.source if fit.outliers is None else plan.reduction.rows
    table = read_levels(rows, levels.columns) if solved is None else solved.joint.table
    codes = [table.coded(column, "clusters")[0] for column in levels.clusters]
    if fit.method.maximises_likelihood:
        influence = _of_domains(fit)
        codes = [_by_domain(table, *each, fit) for each in zip(codes, levels.clusters, strict=True)]
    else:
        influence = _of_rows(
            solved or _alone(Joint(fit, levels, table, np.zeros((0, len(table.by_time[0])))))
        )
    parts = [_sandwich(influence, each) for each in codes]
    total = np.sum(parts, axis=0)
    if len(codes) == 2:
        # The difference may fall short of one way alone, or even of zero; then that way counts.
        both = _sandwich(influence, pd.factorize(codes[0] * (codes[1].max() + 1) + codes[1])[0])
        total = _at_least(_at_least(total - both, parts[0]), parts[1])
    df = min(int(each.max()) for each in codes)
    return replace(fit, cluster_errors=ClusterErrors(la.root_of(total), float(df)))


def _alone(joint: Joint) -> Solved:
    return Solved(joint, Ratios(joint.domain_roots, []))


def _of_rows(solved: Solved) -> Array:
    """(p + Kq, n) each row's part in the errors of the working coefficients."""
    point = solved.point
    inverse = np.pad(np.linalg.inv(point.products[:-1, :-1]), ((0, 0), (0, 1)))
    spare = 1 - len(inverse) / solved.joint.nobs
    errors = point.residuals(point.contrast, only_fixed=True) / np.sqrt(spare)
    return np.array([point.residuals(row) * errors for row in inverse])


def _of_domains(fit: Fit) -> Array:
    """(p + Kq, M) the same, from the scores of a likelihood."""
    assert fit.responses is not None
    known = None if fit.grouping.names is None else fit.labels
    top = climb(fit.responses, fit.params, effort=Effort(most_steps=0), labels=known)
    root = top.covariance_root()
    fixed = top.likelihood.space.root_by_kind(root)[0]
    if fit.generalized is not None:
        fixed = without_first_intercept(
            fit, top.likelihood.space.root_by_kind(split_root(top, False)[1])[0]
        )
    return np.hstack([fixed @ root.T @ each for each in top.likelihood.scores(top.vector)])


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


def _sandwich(influence: Array, codes: Array) -> Array:
    sums = indicators(codes, np.ones((1, len(codes)))).T @ influence.T
    return sums.T @ sums * len(sums) / (len(sums) - 1)


def _at_least(covariance: Array, floor: Array) -> Array:
    """Raised to the `floor` in every direction in which it is below."""
    root = la.root_of(np.abs(np.diag(np.diag(covariance))) + floor)
    inverse = np.linalg.pinv(root)
    values, vectors = np.linalg.eigh(inverse @ (covariance - floor) @ inverse.T)
    return floor + root @ vectors * values.clip(0) @ (root @ vectors).T
