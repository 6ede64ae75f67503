"""Predictors and outcomes of the subgroups, with the subgroups' model held as it is.

The first step is the mixture's maximum nearest to the fit. Its errors are carried into the second.
Where skew or heavy tails make that draw other subgroups, the search's own mixture stands in.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.likelihood import Likelihood
from diffs_mixed.engine.maximise import Maximum, climb
from diffs_mixed.engine.prior import Prior, fit_logit, log_prior
from diffs_mixed.engine.space import Space
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.fit import Fit

_CERTAIN = 1e-3  # wrong labels expected in all; fewer change no figure
_KEPT = 0.8  # of a subgroup's members, which the first step should leave in it


@dataclass(frozen=True, eq=False)
class TwoSteps:
    """Methods take `domains` (m,), the positions of those that have the covariates or outcome."""

    fit: Fit

    @property
    def is_sure(self) -> bool:
        return bool((1 - self.fit.probability).sum() < _CERTAIN)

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
            return None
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
        return top.covariance_root(self.fit.problem.options.cov_type == "cluster")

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
        top, data = self.first, self.fit.problem.data
        members = self._indicators(self.fit.labels, domains)
        if top is None:
            return fit_logit(members if self.is_sure else self.fit.densities()[:, domains], terms)
        before = np.exp(log_prior(top.parameters.logits, data.terms)).clip(1e-300)
        second = fit_logit((top.membership / before)[:, domains], terms)

        old = top.likelihood.space
        new = Space.around(replace(old.start, logits=second.logits), old.model)
        vector = new.initial.copy()
        vector[~new.is_logit] = top.vector[~old.is_logit]
        joint = Likelihood(top.likelihood.domains.of(domains).with_terms(terms), new)
        cross = joint.derivatives(vector).hessian[np.ix_(new.is_logit, ~new.is_logit)]
        own = np.vstack(list(second.root[1:]))
        carried = second.root @ (own.T @ cross @ self._first_root(top)[~old.is_logit])
        return replace(second, root=np.concatenate([second.root, carried], axis=2))

    def outcome_means(self, domains: Array, values: Array) -> tuple[Array, Array]:
        """(K,) by Bolck, Croon and Hagenaars's correction, and their covariance (K, K).

        Among the domains of each most probable subgroup, the outcomes must add up to what their
        probabilities and the means foretell.
        """
        top = self.first
        labels = self.fit.labels if top is None else top.membership.argmax(axis=0)
        members = self._indicators(labels, domains)
        probabilities = members if self.is_sure else (top or self.fit).membership[:, domains]
        inverse = np.linalg.inv(members @ probabilities.T)
        means = inverse @ members @ values
        sizes, errors = members.sum(axis=1), values - means @ probabilities
        # Welch's variances, and the others' for a subgroup of one.
        pooled = errors @ errors / max(len(values) - len(sizes), 1)
        middle = np.diag(
            np.where(sizes > 1, members @ errors**2 * sizes / (sizes - 1).clip(1), pooled)
        )
        if top is not None:
            sets = np.zeros((len(sizes), len(labels)))
            sets[:, domains] = members
            gradient = top.likelihood.membership_gradient(top.vector, means, sets)
            moved = gradient @ self._first_root(top)
            middle += moved @ moved.T
        return means, inverse @ middle @ inverse.T
