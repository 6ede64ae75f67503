"""Predictors and outcomes of the subgroups, with the subgroups' model held as it is.

The first step is the mixture's maximum nearest to the fit. Its errors are carried into the second.
Where skew or heavy tails make that draw other subgroups, the search's own mixture stands in.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.maximise import Maximum, climb
from diffs_mixed.engine.newton import covariance_root
from diffs_mixed.engine.prior import Prior, as_terms, fit_logit, information, log_prior
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.study.record import Study
from diffs_mixed.inference.label_shares import LabelShares

_CERTAIN = 1e-3  # wrong labels expected in all; fewer change no figure
_KEPT = 0.8  # of a subgroup's members, which the first step should leave in it


@dataclass(frozen=True, eq=False)
class TwoSteps:
    """Methods take `domains` (m,), the positions of those that have the covariates or outcome."""

    fit: Fit
    weights: Array | None = None  # (M,) how many domains each stands for

    @property
    def _classes(self) -> Fit | Study:
        return self.fit.classes

    @property
    def is_sure(self) -> bool:
        labels, membership = self._classes.labels, self._classes.membership
        return bool((1 - membership[labels, np.arange(len(labels))]).sum() < _CERTAIN)

    @cached_property
    def first(self) -> Maximum | None:
        """None if no label is in doubt, or if the fit's own probabilities stand in."""
        fit = self.fit
        if len(fit.sizes) == 1:
            raise IdentificationError(
                "The fit has one subgroup, so there is nothing to predict or compare. Ask for "
                "more with n_subgroups=."
            )
        if self.is_sure:
            return None
        if (domains := fit.responses) is None:
            return None if fit.study is None else fit.study.top
        top = climb(domains, fit.params, effort=fit.effort)
        kept = np.bincount(fit.labels, top.membership.argmax(axis=0) == fit.labels) / fit.sizes
        if (kept < _KEPT).any() or not top.converged:
            if fit.grouping.mixture is not None or fit.generalized is not None:
                return None
            fault = f"draws subgroup {listed(fit.names[kept < _KEPT])} otherwise than this fit does"
            remedy = "" if fit.method.maximises_likelihood else "the default method, or with "
            raise IdentificationError(
                "The correction for wrong labels rests on a Gaussian mixture, and that "
                f"{fault if top.converged else 'did not converge'}. Fit with {remedy}fewer "
                "subgroups."
            )
        return top

    def _first_root(self, top: Maximum) -> Array:
        clustered = self.fit.problem.options.cov_type == "cluster"
        return top.covariance_root(clustered or self.weights is not None)

    def _weights_of(self, domains: Array) -> Array:
        """(m,) with a mean of 1."""
        weights = np.ones(len(domains)) if self.weights is None else self.weights[domains]
        return weights / weights.mean()

    def _indicators(self, labels: Array, domains: Array) -> Array:
        """(K, m)"""
        members = labels[domains] == np.arange(len(self.fit.sizes))[:, None]
        if not (present := members.any(axis=1)).all():
            raise IdentificationError(
                f"No domain of subgroup {listed(self.fit.names[~present])} has the values that are "
                "needed. Fill them in, or use fewer subgroups."
            )
        return members.astype(float)

    def logit(self, domains: Array, terms: Array | None) -> Prior:
        """Bakk and Kuha (2018), for working `terms` (t, m)."""
        top, members = self.first, self._indicators(self._classes.labels, domains)
        weights = None if self.weights is None else self._weights_of(domains)
        if top is None or self.fit.study is not None:
            densities = members if self.is_sure else self._classes.densities()[:, domains]
        else:
            before = np.exp(log_prior(top.parameters.logits, self.fit.problem.data.terms))
            densities = (top.membership / before.clip(1e-300))[:, domains]
        second = fit_logit(densities, terms, weights)
        if top is None:
            return second

        joint, is_held = densities * second.probabilities(terms), ~top.likelihood.is_logit
        membership = joint / joint.sum(axis=0).clip(1e-300)
        # The logits' scores are the weighted terms times the probabilities less the prior's.
        columns, each = as_terms(terms, len(domains)), self._weights_of(domains)
        others, rooted, size = np.eye(len(members))[1:], columns * np.sqrt(each), len(columns)
        some, sets = top.likelihood.of(domains), columns * each
        cross = np.vstack(
            [some.membership_gradient(top.vector, e, sets, membership) for e in others]
        )
        prior = np.broadcast_to(second.probabilities(terms), members.shape)
        hessian = information(membership, rooted) - information(prior, rooted)
        own = covariance_root(hessian[size:, size:])
        moved = own @ own.T @ cross[:, is_held] @ self._first_root(top)[is_held]
        carried = np.pad(moved.reshape(len(others), size, -1), ((1, 0), (0, 0), (0, 0)))
        return replace(second, root=np.concatenate([second.root, carried], axis=2))

    def _placed(self, domains: Array) -> tuple[Array, Array]:
        """(K, m) each: the most probable subgroup's indicators, and the probabilities."""
        top = self.first
        labels = self._classes.labels if top is None else top.membership.argmax(axis=0)
        members = self._indicators(labels, domains)
        return members, members if self.is_sure else (top or self._classes).membership[:, domains]

    def _moved(self, top: Maximum, domains: Array, values: Array, sets: Array) -> Array:
        """(S, N) a root of the first step's errors in `sets` (S, m) times the foretold outcomes."""
        whole = np.zeros((len(sets), len(self._classes.labels)))
        whole[:, domains] = sets
        gradient = top.likelihood.membership_gradient(top.vector, values, whole)
        return gradient @ self._first_root(top)

    def outcome_means(self, domains: Array, values: Array) -> tuple[Array, Array]:
        """(K,) by Bolck, Croon and Hagenaars's correction, and their covariance (K, K).

        Among the domains of each most probable subgroup, the outcomes must add up to what their
        probabilities and the means foretell.
        """
        members, probabilities = self._placed(domains)
        sizes, weighted = members.sum(axis=1), members * self._weights_of(domains)
        inverse = np.linalg.inv(weighted @ probabilities.T)
        means = inverse @ weighted @ values
        errors = values - means @ probabilities
        # Welch's variances, and the others' for a subgroup of one.
        own = weighted**2 @ errors**2 * sizes / (sizes - 1).clip(1)
        pooled = errors @ errors / max(len(values) - len(sizes), 1) * weighted.sum(axis=1) ** 2
        middle = np.diag(np.where(sizes > 1, own, pooled))
        if (top := self.first) is not None:
            moved = self._moved(top, domains, means, weighted)
            middle += moved @ moved.T
        return means, inverse @ middle @ inverse.T

    def outcome_shares(self, domains: Array, codes: Array) -> LabelShares:
        """Of an outcome whose labels are numbered from 0."""
        found = LabelShares.fitted(self._placed(domains)[1], codes, self._weights_of(domains))
        if (top := self.first) is None:
            return found
        by_label = enumerate(found.shares.T)
        moved = [self._moved(top, domains, shares, found.scores(c)) for c, shares in by_label]
        root = found.inverse_information() @ np.vstack(moved)
        return replace(found, carried=root @ root.T)
