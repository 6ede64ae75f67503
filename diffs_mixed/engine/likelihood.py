"""The mixture's log-likelihood from the reduced rows, with Louis's observed information."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, prior
from diffs_mixed.engine.component import Component, Covariance, Remainder
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.newton import Derivatives
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.space import Places, Space


class _Block(NamedTuple):
    """The E step for m domains."""

    components: list[Component]
    remainders: list[Remainder]  # none if the remainder is the same in every subgroup
    terms: Array  # (t, m)
    prior: Array  # (K, m)
    membership: Array  # (K, m)
    loglik: float


@dataclass(frozen=True)
class Likelihood:
    """Of the vectors of `space`, in working units."""

    data: Reduced
    space: Space
    by_domain: bool = False  # whether each domain's score must include its remainder

    @property
    def _splits_remainder(self) -> bool:
        return self.by_domain or self.space.model.sharing.resid_var == "subgroup"

    def _blocks(self, point: Params) -> list[slice]:
        u, d, _ = self.data.rows.shape
        entries = point.count * u + u * d + len(self.space.initial)
        # Twice the usual size: a block takes so many calls that threads would only wait their turn.
        return la.domain_blocks(self.data.n_domains, entries // 2)

    def _expect(self, point: Params, block: slice) -> _Block:
        data, model, u = self.data, self.space.model, self.data.u
        rows, q = data.rows[..., block], data.q
        fixed = np.concatenate([rows[:, :q], rows[:, u:-1]], axis=1)
        random = la.times(rows[:, :u], model.variances.design)
        response = rows[:, -1] - point.beta @ rows[:, u:-1]
        components, remainders = [], []
        for k, alpha in enumerate(point.alpha):
            if not k or model.sharing != SHARED:
                spread = Covariance(fixed, random, point.roots[k], point.scales[k])
            components.append(Component(spread, response - alpha @ rows[:, :q]))
        joint = np.array([component.log_density for component in components])
        if self._splits_remainder:
            assert data.within_by_domain is not None
            products, counts = data.within_by_domain[..., block], data.counts[block]
            remainders = [Remainder(products, counts, point.beta, s) for s in point.scales]
            joint += [remainder.log_density for remainder in remainders]
        terms = None if data.terms is None else data.terms[:, block]
        log_prior = prior.log_prior(point.logits, terms)
        joint += log_prior
        top = joint.max(axis=0)
        membership = np.exp((joint - top).clip(-300))
        totals = membership.sum(axis=0)
        return _Block(
            components,
            remainders,
            prior.as_terms(terms, len(top)),
            np.broadcast_to(np.exp(log_prior), joint.shape),
            membership / totals,
            float((top + np.log(totals)).sum()),
        )

    def membership(self, vector: Array) -> Array:
        """(K, M)"""
        point = self.space.at(vector)
        parts = thread_map(lambda block: self._expect(point, block).membership, self._blocks(point))
        return np.concatenate(list(parts), axis=1)

    def _by_subgroup(
        self, vector: Array, point: Params, step: _Block
    ) -> Iterator[tuple[Array, Array, Array]]:
        """The places of each subgroup's parameters, its scores by domain and its summed Hessian.

        The part of the logits' score that is the same in every subgroup is left out.
        """
        q, p = self.data.q, self.data.p
        for k, (at, weights) in enumerate(zip(self.space.places, step.membership, strict=True)):
            directions = self._directions(vector, at, point.roots[k])
            changes = covariance.psi_changes(point.roots[k], directions)
            scores, hessian, in_psi = step.components[k].derivatives(changes, weights)
            if len(directions):
                hessian[q + p : -1, q + p : -1] += covariance.curvature(in_psi, directions)
            if len(at.multiple):
                both = 2 * np.tensordot(self.space.directions, in_psi @ point.roots[k], 2)
                hessian[q + p : -2, -2] += both
                hessian[-2, q + p : -2] += both
            if step.remainders:
                shared = np.r_[q : q + p, -1]
                more_scores, more = step.remainders[k].derivatives(weights)
                scores[shared] += more_scores
                hessian[shared[:, None], shared] += more
            size = len(scores) - 1 + len(at.log_scale)
            scores = np.vstack([scores[:size], step.terms[: len(at.logits)]])
            yield at.all, scores, hessian[:size, :size]

    def _directions(self, vector: Array, at: Places, root: Array) -> Array:
        """(n, r, c) the derivatives of a subgroup's root of Ψ."""
        if not len(at.factor):
            return np.zeros((0, *root.shape))
        if not len(at.multiple):
            return self.space.directions
        scaled = vector[at.multiple] * self.space.directions
        return np.concatenate([scaled, self.space.factor(vector, at)[None]])

    def _sums(self, vector: Array, point: Params, block: slice) -> tuple[Derivatives, Array]:
        """Of a block, and its domains' scores (N, m)."""
        step, size = self._expect(point, block), len(vector)
        hessian, mean = np.zeros((size, size)), np.zeros((size, step.terms.shape[1]))
        for weights, (at, scores, own) in zip(
            step.membership, self._by_subgroup(vector, point, step), strict=True
        ):
            weighted = scores * weights
            total = la.inner(weighted, scores)
            total[: len(own), : len(own)] += own
            hessian[at[:, None], at] += total
            for place, row in zip(at, weighted, strict=True):  # faster than indexing by `at`
                mean[place] += row
        hessian -= la.inner(mean, mean)
        at, width = np.concatenate([places.logits for places in self.space.places]), len(step.terms)
        hessian[at[:, None], at] -= prior.information(step.prior, step.terms)[width:, width:]
        mean[at] -= (step.prior[1:, None] * step.terms).reshape(len(at), mean.shape[1])
        return Derivatives(step.loglik, mean.sum(axis=1), hessian), mean

    def derivatives(self, vector: Array) -> Derivatives:
        data, point = self.data, self.space.at(vector)
        parts = thread_map(lambda block: self._sums(vector, point, block)[0], self._blocks(point))
        value, gradient, hessian = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        if not self._splits_remainder:
            remainder = Remainder(
                data.within[..., None], np.array([data.nobs]), point.beta, point.scales[0]
            )
            scores, more = remainder.derivatives(np.ones(1))
            at = np.append(self.space.places[0].beta, self.space.places[0].log_scale)
            value += remainder.log_density[0]
            gradient[at] += scores[: len(at), 0]
            hessian[at[:, None], at] += more[: len(at), : len(at)]
        return Derivatives(float(value), gradient, hessian)

    def score_products(self, vector: Array) -> Array:
        """(N, N) the sum of the outer products of the domains' scores. It needs `by_domain`."""
        point = self.space.at(vector)
        scores = (self._sums(vector, point, block)[1] for block in self._blocks(point))
        return np.sum([each @ each.T for each in scores], axis=0)

    def membership_gradient(self, vector: Array, values: Array, sets: Array) -> Array:
        """(S, N) of Σ_i sets_si Σ_k values_k p_ik, where p are the domains' probabilities."""
        point, total = self.space.at(vector), np.zeros((len(sets), len(vector)))
        for block in self._blocks(point):
            step = self._expect(point, block)
            gaps = step.membership * (values[:, None] - values @ step.membership)
            for gap, (at, scores, _) in zip(
                gaps, self._by_subgroup(vector, point, step), strict=True
            ):
                total[:, at] += (sets[:, block] * gap) @ scores.T
        return total
