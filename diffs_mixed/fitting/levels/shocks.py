"""Series that stand for common shocks: Pesaran's means by time, plain and weighted."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.crossed import Crossed, Further, Ratios, indicators
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.levels.table import LevelTable
from diffs_mixed.fitting.levels.whole import WholeModel

_MOST_COMPONENTS = 3
_STANDS_OUT = 2.0  # the ratio of an eigenvalue to the next, after Ahn and Horenstein (2013)


def estimated_shocks(whole: WholeModel) -> Array:
    """(c, T) orthogonal series."""
    table, at = whole.table, whole.table.by_time[1]
    # About each domain's own mean, so that domains which come and go pass for no shock.
    columns = table.within(table.design[[*whole.fit.problem.basis.fixed_positions, -1]])
    columns = columns[columns.std(axis=1) > 0]
    columns /= columns.std(axis=1, keepdims=True)
    means = _spanning(np.array([np.bincount(at, each) for each in columns]) / np.bincount(at))
    room = np.median(table.counts) - len(means) - 1 - whole.fit.problem.data.q
    if not len(means) or room <= 0:
        raise IdentificationError(
            f"common_shocks=True gives each domain {len(means)} loadings, and a typical domain "
            f"has only {np.median(table.counts):g} times. Use more times or fewer terms, or "
            "leave it out."
        )
    if min(room, len(table.counts)) <= 2 * _MOST_COMPONENTS:
        return means
    return _spanning(np.vstack([means, _weighted_means(table, columns)]))


def _spanning(series: Array) -> Array:
    _, sizes, axes = np.linalg.svd(series - series.mean(axis=1, keepdims=True), full_matrices=False)
    return axes[sizes > 1e-8] * np.sqrt(series.shape[1])


def _weighted_means(table: LevelTable, columns: Array) -> Array:
    """Exposures of either sign cancel in a plain mean, so the weights are each principal
    component that stands out beside the effects of domains and times."""
    at, ones = table.by_time[1], np.ones((1, len(table.codes)))
    dummies = Further(indicators(at, ones)[:, 1:], 1, True)
    model = Crossed(table.counts, ones, ones[:0], [dummies], columns)
    point = model.at(Ratios(np.zeros((0, 1, 1)), [np.eye(1)]))
    left = np.array([point.residuals(each) for each in np.eye(len(columns))])
    rows = (np.arange(len(columns))[:, None] * len(table.counts) + table.codes).ravel()
    # In steps and at one scale, since persistent errors or one wild domain would pass for a shock.
    steps = (np.diff(left, prepend=0) * (np.diff(table.codes, prepend=-1) == 0)).ravel()
    scales = np.sqrt(np.bincount(rows, steps**2))
    scales[scales < 1e-6] = np.inf

    def by_time(values: Array) -> sparse.csr_array:
        return sparse.csr_array((values / scales[rows], (rows, np.tile(at, len(columns)))))

    if np.isinf(scales).all():
        return np.zeros((0, at.max() + 1))
    weights, sizes, _ = svds(by_time(steps), _MOST_COMPONENTS + 1, random_state=0)
    weights, sizes = weights[:, np.argsort(-sizes)], np.sort(sizes)[::-1] ** 2
    count = np.flatnonzero(np.r_[True, sizes[:-1] > _STANDS_OUT * sizes[1:]])[-1]
    present = (by_time(np.ones(len(rows))) != 0).T @ weights[:, :count] ** 2
    return (by_time(left.ravel()).T @ weights[:, :count] / present.clip(1e-12)).T
