"""DiffS as published by Xu, Wang and Wang (ICML 2022)."""

import numpy as np
from scipy.special import chdtri

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import counted, listed
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.differences import difference_matrix
from diffs_mixed.engine.domainwise import SeparateFits, separate_fits
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.methods.base import Grouping, Problem, only_candidate


def require_full_rank(problem: Problem) -> None:
    """Refuse domains that cannot be fitted alone."""
    data = problem.data
    needed = data.q + data.p
    short = separate_fits(data, np.zeros((data.u, 0)), 1.0).rank < needed
    if short.any():
        raise IdentificationError(
            f"method={problem.options.method!r} fits each domain alone, which needs at least "
            f"{needed} rows and no term that is constant or collinear within the domain. "
            f"That fails in {counted(int(short.sum()), 'domain')}: "
            f"{listed(problem.domains[short])}. Use the default method, or drop them."
        )


def published_fits(problem: Problem) -> SeparateFits:
    """Steps 1 and 2. Both variances must be known."""
    variances = problem.variances
    assert variances.psi is not None and variances.scale is not None
    factor = variances.design @ la.root_of(variances.psi / variances.scale)
    return separate_fits(problem.data, factor, variances.scale)


def find(problem: Problem) -> Grouping:
    own = published_fits(problem).own(problem.data.q, problem.basis.fixed_map)
    threshold = float(chdtri(own.q, problem.options.nu))
    labels = threshold_rule(difference_matrix(own), threshold)
    selection = only_candidate(int(labels.max()) + 1, nu=problem.options.nu, threshold=threshold)
    return Grouping(labels, selection)


def threshold_rule(delta: Array, threshold: float) -> Array:
    """Merge the least-linked cluster with its nearest until no link is left. Overwrites Δ."""
    size = len(delta)
    np.fill_diagonal(delta, np.inf)
    links = (delta <= threshold).sum(axis=1)
    labels, absorbed = np.arange(size), np.zeros(size)
    while links[i := np.where(links > 0, links, size).argmin()]:
        own = delta[i] + absorbed
        j = own.argmin()
        other = delta[j] + absorbed
        merged = np.maximum(own, other)
        linked = merged <= threshold
        links += linked.astype(int) - (own <= threshold) - (other <= threshold)
        links[i], links[j] = linked.sum(), 0
        delta[i] = delta[:, i] = merged
        absorbed[j] = np.inf
        labels[labels == j] = i
    return np.unique(labels, return_inverse=True)[1]
