"""The order and the numbers of a fit's subgroups."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.prior import Prior
from diffs_mixed.engine.reml import Estimate
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.methods.base import Grouping
from diffs_mixed.methods.repair import relabel


def in_order(grouping: Grouping, estimate: Estimate, order: Array) -> tuple[Grouping, Estimate]:
    """With subgroup `order[k]` in place k."""
    solution, prior = estimate.solution, grouping.prior
    grouping, joint = relabel(grouping, np.argsort(order)), solution.joint_root
    if prior is not None:  # the logits are against the first subgroup
        logits, root = (part[order] - part[order[0]] for part in (prior.logits, prior.root))
        grouping = replace(grouping, prior=Prior(logits, root))
    if joint is not None:
        p = len(solution.beta)
        joint = np.vstack([joint[:p], *joint[p:].reshape(*solution.alpha.shape, -1)[order]])
    solution = replace(
        solution,
        alpha=solution.alpha[order],
        alpha_root=solution.alpha_root[order],
        coupling=solution.coupling[order],
        null=None if solution.null is None else solution.null[order],
        joint_root=joint,
    )
    variances = estimate.variances.reordered(order)
    return grouping, replace(
        estimate, labels=grouping.labels, solution=solution, variances=variances
    )


def reordered(fit: Fit, order: Array) -> Fit:
    """As `in_order`."""
    grouping, estimate = in_order(fit.grouping, fit.estimate, order)
    own = fit.generalized and fit.generalized.reordered(order, fit.problem.data.p)
    return replace(fit, grouping=grouping, estimate=estimate, generalized=own)


def numbered_as_before(fit: Fit, earlier: Array) -> Fit:
    numbers = numbers_as_before(fit.labels, len(fit.sizes), earlier)
    return replace(reordered(fit, np.argsort(numbers)), numbers=np.sort(numbers))


def numbers_as_before(labels: Array, count: int, earlier: Array) -> Array:
    """(K,) so that the most domains keep their `earlier` (M,) number, which is 0 if none."""
    shared = np.zeros((count, earlier.max() + 1))
    np.add.at(shared, (labels, earlier), earlier > 0)
    subgroups, kept = linear_sum_assignment(shared, maximize=True)
    numbers = np.zeros(count, np.int64)
    numbers[subgroups] = kept * (shared[subgroups, kept] > 0)
    new = numbers == 0
    numbers[new] = earlier.max() + 1 + np.arange(new.sum())
    return numbers
