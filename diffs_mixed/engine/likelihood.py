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
from diffs_mixed.engine.space import Space


class Part(NamedTuple):
    """Responses whose log density adds to the others', given the subgroup."""

    domains: Domains
    space: Space


class _Block(NamedTuple):
    """The E step for m domains."""

    components: list[Sequence[Density]]  # by part and subgroup
    terms: Array  # (t, m)
    prior: Array  # (K, m)
    membership: Array  # (K, m)
    weights: Array  # (K, m) that times the domains' own
    loglik: float


@dataclass(frozen=True)
class Likelihood:
    """Of the vectors of `space`, in working units."""

    domains: Domains
    space: Space
    labels: Array | None = None  # (M,) if they are known; there are then no logits
    others: tuple[Part, ...] = ()  # of the same domains, with spaces that follow in the vector
    weights: Array | None = None  # (M,) of the domains
    condition: "Likelihood | None" = None  # without which a domain would not have been seen

    @property
    def parts(self) -> tuple[Part, ...]:
        return Part(self.domains, self.space), *self.others

    @property
    def is_logit(self) -> Array:
        """(N,)"""
        return self.parts[-1].space.is_logit

    def points(self, vector: Array) -> list[Params]:
        """Of each part."""
        return [space.at(vector) for _, space in self.parts]

    def of(self, domains: Array) -> "Likelihood":
        """Some of them."""
        first, *others = (Part(each.of(domains), space) for each, space in self.parts)
        labels, weights = (None if v is None else v[domains] for v in (self.labels, self.weights))
        condition = self.condition and self.condition.of(domains)
        return Likelihood(*first, labels, tuple(others), weights, condition)

    def by_domain(self) -> "Likelihood":
        """See `Domains`."""
        others = tuple(Part(each.by_domain(), space) for each, space in self.others)
        return replace(self, domains=self.domains.by_domain(), others=others)

    def _blocks(self, vector: Array) -> list[slice]:
        count = len(self.space.places)
        return max((each.blocks(count, len(vector)) for each, _ in self.parts), key=len)

    def _expect(self, points: list[Params], block: slice) -> _Block:
        parts, terms = zip(self.parts, points, strict=True), self.domains.terms
        components = [part.domains.densities(point, block) for part, point in parts]
        joint = np.array([component.log_density for component in components[0]])
        for further in components[1:]:
            joint += [component.log_density for component in further]
        terms = None if terms is None else terms[:, block]
        labels = None if self.labels is None else self.labels[block]
        log_prior = prior.log_prior_given(points[0].logits, terms, labels)
        joint += log_prior
        top = joint.max(axis=0)
        membership = np.exp((joint - top).clip(-300))
        totals = membership.sum(axis=0)
        membership /= totals
        return _Block(
            components,
            prior.as_terms(terms, len(top)),
            np.broadcast_to(np.exp(log_prior), joint.shape),
            membership,
            self._weighted(membership, block),
            float(self._weighted(top + np.log(totals), block).sum()),
        )

    def _weighted(self, values: Array, block: slice, power: float = 1) -> Array:
        return values if self.weights is None else values * self.weights[block] ** power

    def membership(self, vector: Array) -> Array:
        """(K, M)"""
        if len(self.space.places) == 1:
            return np.ones((1, self.domains.n_domains))
        points, blocks = self.points(vector), self._blocks(vector)
        parts = thread_map(lambda block: self._expect(points, block).membership, blocks)
        return np.concatenate(list(parts), axis=1)

    def value(self, vector: Array) -> float:
        points, blocks = self.points(vector), self._blocks(vector)
        total = sum(thread_map(lambda block: self._expect(points, block).loglik, blocks))
        total += sum(common.value for _, common in self._common(points))
        return total - (self.condition.value(vector) if self.condition else 0)

    def _by_subgroup(
        self, vector: Array, points: list[Params], step: _Block
    ) -> Iterator[tuple[Array, Array, list[Array]]]:
        """The places of each subgroup's parameters, its scores by domain, and each part's summed
        Hessian. The part of the logits' score that is the same in every subgroup is left out."""
        for k, weights in enumerate(step.weights):
            each = zip(self.parts, points, step.components, strict=True)
            places, scores, hessians = zip(
                *(
                    space.derivatives(vector, k, point.roots[k], densities[k], weights)
                    for (_, space), point, densities in each
                ),
                strict=True,
            )
            logits = self.space.places[k].logits
            stacked = np.vstack([*scores, step.terms[: len(logits)]])
            yield np.concatenate([*places, logits]), stacked, list(hessians)

    def _sums(self, vector: Array, points: list[Params], block: slice) -> tuple[Derivatives, Array]:
        """Of a block, and its domains' weighted scores (N, m)."""
        step, size = self._expect(points, block), len(vector)
        hessian, mean = np.zeros((size, size)), np.zeros((size, step.terms.shape[1]))
        for weights, (at, scores, hessians) in zip(
            step.weights, self._by_subgroup(vector, points, step), strict=True
        ):
            weighted, end = scores * weights, 0
            total = la.inner(weighted, scores)
            for own in hessians:
                start, end = end, end + len(own)
                total[start:end, start:end] += own
            hessian[at[:, None], at] += total
            for place, row in zip(at, weighted, strict=True):  # faster than indexing by `at`
                mean[place] += row
        hessian -= la.inner(self._weighted(mean, block, -1), mean)
        at, width = np.concatenate([places.logits for places in self.space.places]), len(step.terms)
        if len(at):
            information = prior.information(step.prior, self._weighted(step.terms, block, 0.5))
            hessian[at[:, None], at] -= information[width:, width:]
            expected = step.prior[1:, None] * self._weighted(step.terms, block)
            mean[at] -= expected.reshape(len(at), mean.shape[1])
        if self.condition is None:
            return Derivatives(step.loglik, mean.sum(axis=1), hessian), mean
        less, scores = self.condition._sums(vector, self.condition.points(vector), block)
        mean -= scores
        return Derivatives(step.loglik - less.value, mean.sum(axis=1), hessian - less.hessian), mean

    def _common(self, points: list[Params]) -> Iterator[tuple[Array, Derivatives]]:
        for (domains, space), point in zip(self.parts, points, strict=True):
            if (common := domains.common(point)) is not None:
                assert self.weights is None
                yield np.append(space.places[0].beta, space.places[0].log_scale), common

    def derivatives(self, vector: Array) -> Derivatives:
        points = self.points(vector)
        parts = thread_map(lambda block: self._sums(vector, points, block)[0], self._blocks(vector))
        value, gradient, hessian = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        for at, common in self._common(points):
            value += common.value
            gradient[at] += common.gradient[: len(at)]
            hessian[at[:, None], at] += common.hessian[: len(at), : len(at)]
        return Derivatives(float(value), gradient, hessian)

    def scores(self, vector: Array) -> Iterator[Array]:
        """(N, m) of the domains, a block at a time."""
        points, whole = self.points(vector), self.by_domain()
        return thread_map(lambda block: whole._sums(vector, points, block)[1], self._blocks(vector))

    def membership_gradient(
        self, vector: Array, values: Array, sets: Array, membership: Array | None = None
    ) -> Array:
        """(S, N) of Σ_i sets_si Σ_k values_k p_ik, where p are the domains' probabilities. They may
        be given as a `membership` (K, M) under another prior."""
        points, total = self.points(vector), np.zeros((len(sets), len(vector)))
        for block in self._blocks(vector):
            step = self._expect(points, block)
            own = step.membership if membership is None else membership[:, block]
            gaps = own * (values[:, None] - values @ own)
            for gap, (at, scores, _) in zip(
                gaps, self._by_subgroup(vector, points, step), strict=True
            ):
                total[:, at] += (sets[:, block] * gap) @ scores.T
        return total
