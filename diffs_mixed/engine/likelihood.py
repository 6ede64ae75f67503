"""The mixture's log-likelihood of any `Domains`, with Louis's observed information."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import prior
from diffs_mixed.engine.domains import Density, Domains
from diffs_mixed.engine.newton import Derivatives
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.space import Places, Space


class _Block(NamedTuple):
    """The E step for m domains."""

    components: Sequence[Density]
    terms: Array  # (t, m)
    prior: Array  # (K, m)
    membership: Array  # (K, m)
    loglik: float


@dataclass(frozen=True)
class Likelihood:
    """Of the vectors of `space`, in working units."""

    domains: Domains
    space: Space
    labels: Array | None = None  # (M,) if they are known; there are then no logits

    def _blocks(self, point: Params) -> list[slice]:
        return self.domains.blocks(point.count, len(self.space.initial))

    def _expect(self, point: Params, block: slice) -> _Block:
        components, terms = self.domains.densities(point, block), self.domains.terms
        joint = np.array([component.log_density for component in components])
        terms = None if terms is None else terms[:, block]
        labels = None if self.labels is None else self.labels[block]
        log_prior = prior.log_prior_given(point.logits, terms, labels)
        joint += log_prior
        top = joint.max(axis=0)
        membership = np.exp((joint - top).clip(-300))
        totals = membership.sum(axis=0)
        return _Block(
            components,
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
        q, p = point.alpha.shape[1], len(point.beta)
        for k, (at, weights) in enumerate(zip(self.space.places, step.membership, strict=True)):
            directions = self._directions(vector, at, point.roots[k])
            scores, hessian, in_root = step.components[k].derivatives(directions, weights)
            if len(at.multiple):
                both, last = np.tensordot(self.space.directions, in_root, 2), q + p + len(at.factor)
                hessian[q + p : last, last] += both
                hessian[last, q + p : last] += both
            size = q + p + len(directions) + len(at.log_scale) + len(at.shape)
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
        if len(at):
            hessian[at[:, None], at] -= prior.information(step.prior, step.terms)[width:, width:]
            mean[at] -= (step.prior[1:, None] * step.terms).reshape(len(at), mean.shape[1])
        return Derivatives(step.loglik, mean.sum(axis=1), hessian), mean

    def derivatives(self, vector: Array) -> Derivatives:
        point = self.space.at(vector)
        parts = thread_map(lambda block: self._sums(vector, point, block)[0], self._blocks(point))
        value, gradient, hessian = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        if (common := self.domains.common(point)) is not None:
            at = np.append(self.space.places[0].beta, self.space.places[0].log_scale)
            value += common.value
            gradient[at] += common.gradient[: len(at)]
            hessian[at[:, None], at] += common.hessian[: len(at), : len(at)]
        return Derivatives(float(value), gradient, hessian)

    def scores(self, vector: Array) -> Iterator[Array]:
        """(N, m) of the domains, a block at a time."""
        point, whole = self.space.at(vector), replace(self, domains=self.domains.by_domain())
        return thread_map(lambda block: whole._sums(vector, point, block)[1], self._blocks(point))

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
