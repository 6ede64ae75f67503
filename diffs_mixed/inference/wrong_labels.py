"""What labels that may be wrong add to the coefficients' covariance, after Louis (1982).

In coordinates where the information given the labels is I, the missing information M is the sum
over domains of their scores' covariance between subgroups. The covariance is then (I − M)⁻¹. Ψ and
the shares are among the coordinates, since under overlap their errors move the α.
"""

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, prior
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.reduced import whiten
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.added_errors import AddedErrors, Errors
from diffs_mixed.inference.whitened import Roots

# Slices of one cloud can slide freely. The quadratic approximation then says nothing, and this
# bounds their variance at twenty times that for known labels.
_MOST_MISSING = 0.95
_MOST_DOMAINS = 8000  # unsure ones; they give the standard errors to about 1%


class WrongLabels(AddedErrors):
    """The labels' part of the error. Its root is in the coordinates of the `given` covariance."""

    @tuned_numpy()  # BLAS can take longer to wake its threads than these matrices need
    def __init__(self, fit: Fit, doubt: Doubt, given: Errors) -> None:
        (count, q), p = fit.estimate.solution.alpha.shape, fit.problem.data.p
        doubt, multiple = doubt.thinned(_MOST_DOMAINS)
        vectors, sizes, _ = np.linalg.svd(_missing_root(fit, doubt), full_matrices=False)
        missing = (multiple * sizes**2).clip(0, _MOST_MISSING)
        root = (vectors * np.sqrt(missing / (1 - missing)))[: count * q + p, missing > 1e-9]
        if root.shape[1] > len(root):
            root = la.root_of(root @ root.T)
        self._own, self._shared = root[: count * q].reshape(count, q, -1), root[count * q :]
        super().__init__(given, root)

    def _further(self, roots: Roots, mapping: Array) -> tuple[Array, Array]:
        return roots.own @ self._own + roots.in_alpha @ self._shared, roots.in_beta @ self._shared


def _missing_root(fit: Fit, doubt: Doubt) -> Array:
    """(N, any) of M. The coordinates start with each α_k and then β, as those of `Roots`."""
    data, root = fit.problem.data, None
    for block in la.domain_blocks(len(doubt.domains), data.rows[..., 0].size):
        unsure, subgroups = np.nonzero(doubt.probabilities[:, block].T)
        weights = doubt.probabilities[:, block][subgroups, unsure]
        scores = _scores(fit, doubt.domains[block][unsure], subgroups)
        means = la.sum_by_label(scores * weights, unsure, unsure[-1] + 1)
        deviations = (scores - means[:, unsure]) * np.sqrt(weights)
        root = deviations if root is None else np.c_[root, deviations]
        if root.shape[1] > len(root):
            root = la.root_of(root @ root.T)
    assert root is not None
    return root


def _scores(fit: Fit, domains: Array, labels: Array) -> Array:
    """(N, m) of some domains, each as a member of the subgroup in `labels`."""
    data, estimate, mixture = fit.problem.data, fit.estimate, fit.grouping.mixture
    solution, variances, q, u = estimate.solution, estimate.variances, data.q, data.u
    rows = whiten(la.take(data.rows, domains), variances.local_factor(labels))[0]
    rows = rows / np.sqrt(variances.scale_of(labels))
    contrast = np.r_[-solution.beta, 1]
    resid = contrast @ rows[:, u:] - la.matvec(rows[:, :q], solution.alpha[labels].T)
    # The labels' law has t tails, under which a far domain pulls little at any subgroup.
    df = np.inf if mixture is None else mixture.df
    pull = (1 + data.rank[domains] / df) / (1 + la.dot(resid, resid) / df)
    scores = la.matvec(la.transpose(rows), resid * pull)

    def of_own(matrices: Array) -> Array:
        return la.matvec(la.domains_last(matrices[labels].swapaxes(1, 2)), scores[:q])

    def by_subgroup(values: Array) -> Array:
        members = labels == np.arange(len(solution.alpha))[:, None, None]
        return (members * values).reshape(-1, len(labels))

    sd, terms = np.sqrt(estimate.scale), prior.as_terms(data.terms, data.n_domains)
    parts = [
        by_subgroup(sd * of_own(solution.alpha_root)),
        sd * solution.beta_root.T @ (scores[u:-1] - of_own(solution.coupling)),
        _logits_whitener(fit) @ by_subgroup(terms[:, domains]),
    ]
    if estimate.assumptions.psi is None:
        in_psi = scores[:q, None] * scores[:q] / pull - la.gram(rows[:, :q])
        in_psi = _whitened_in_psi(fit, in_psi, labels)
        parts.append(in_psi if variances.sharing.re_var == "common" else by_subgroup(in_psi))
    return np.vstack(parts)


def _logits_whitener(fit: Fit) -> Array:
    terms, fitted = fit.problem.data.terms, fit.grouping.prior
    if terms is None or fitted is None:
        return np.diag(fit.sizes**-0.5)
    information = prior.information(fitted.probabilities(terms), terms)
    return la.root_of(np.linalg.pinv(information, 1e-8, hermitian=True)).T


def _whitened_in_psi(fit: Fit, scores: Array, labels: Array) -> Array:
    """(n, m) from twice the scores (q, q, m) in Ψ, with the information of balanced domains.

    A Ψ with few free entries counts by its size alone.
    """
    estimate, sizes = fit.estimate, fit.sizes
    inverse, re_var = np.linalg.inv(estimate.solution.alpha_root), estimate.variances.sharing.re_var
    precisions = inverse.swapaxes(1, 2) @ inverse / estimate.scale  # summed by subgroup
    if re_var == "common":
        precisions, sizes, labels = precisions.sum(axis=0)[None], sizes.sum()[None], 0 * labels
    axes = estimate.variances.design[: len(scores)]
    values, vectors = np.linalg.eigh(axes.T @ precisions @ axes / sizes[:, None, None])
    lengths = np.where(values > 1e-10 * values.max(), values, np.inf) ** -0.5
    whitener = la.domains_last((axes @ vectors * lengths[:, None])[labels])
    scores = la.matmul(la.transpose(whitener), la.matmul(scores, whitener))
    scores /= np.sqrt(2 * sizes[labels])
    if estimate.structure == covariance.UNSTRUCTURED and re_var != "proportional":
        return scores.reshape(-1, len(labels))
    return la.diagonal(scores).sum(axis=0, keepdims=True) / np.sqrt(len(scores))
