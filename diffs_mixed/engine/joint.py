"""Several responses of the same domains, which share the subgroups and are independent given them.

Each part has its own `Params`, and the logits are those of the first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import Accuracy, sufficient
from diffs_mixed.engine.domains import Density, Domains
from diffs_mixed.engine.likelihood import Likelihood, Part
from diffs_mixed.engine.maximise import Maximum, ascend, space_around
from diffs_mixed.engine.newton import Derivatives
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.quadrature import Quadrature


@dataclass(frozen=True)
class Padded:
    """The `Domains` of a response that some domains may lack."""

    own: Domains  # of those that have it, in the same order
    is_present: Array  # (M,)
    terms: Array | None = None

    @property
    def model(self) -> Model:
        return self.own.model

    @property
    def n_domains(self) -> int:
        return len(self.is_present)

    @cached_property
    def _before(self) -> Array:
        """(M + 1,) how many have it before each position."""
        return np.append(0, np.cumsum(self.is_present))

    def blocks(self, count: int, n_params: int) -> list[slice]:
        starts = [block.start for block in self.own.blocks(count, n_params)[1:]]
        cuts = np.flatnonzero(self.is_present)[starts].tolist()
        return [slice(*ends) for ends in pairwise([0, *cuts, self.n_domains])]

    def densities(self, params: Params, block: slice) -> Sequence[Density]:
        first, last = self._before[list(block.indices(self.n_domains)[:2])]
        # Where none has it, one that counts for nothing gives the derivatives their shapes.
        each = self.own.densities(params, slice(first, last) if last > first else slice(0, 1))
        is_present = self.is_present[block]
        return each if is_present.all() else [_PaddedDensity(own, is_present) for own in each]

    def common(self, params: Params) -> Derivatives | None:
        return self.own.common(params) if self.is_present.any() else None

    def by_domain(self) -> Self:
        return replace(self, own=self.own.by_domain())

    def of(self, domains: Array) -> "Padded":
        is_present = self.is_present[domains]
        at = self._before[domains[is_present]] if is_present.any() else np.zeros(1, np.intp)
        terms = None if self.terms is None else self.terms[:, domains]
        return Padded(self.own.of(at), is_present, terms)


class _PaddedDensity:
    def __init__(self, own: Density, is_present: Array) -> None:
        self._own, self._at = own, np.flatnonzero(is_present)
        self.log_density = np.zeros(len(is_present))
        self.log_density[self._at] = own.log_density[: len(self._at)]

    def derivatives(self, directions: Array, weights: Array) -> tuple[Array, Array, Array]:
        own_weights = weights[self._at] if len(self._at) else np.zeros(1)
        own, hessian, in_root = self._own.derivatives(directions, own_weights)
        scores = np.zeros((len(own), len(weights)))
        scores[:, self._at] = own[:, : len(self._at)]
        return scores, hessian, in_root


@dataclass(frozen=True)
class Joint:
    """Every part has the membership's terms."""

    parts: tuple[Padded, ...]  # the outcomes, and last any event
    weights: Array | None = None  # (M,) which add up to the effective number of domains
    entry: Domains | None = None  # of having been free of the event until a delayed entry
    labels: Array | None = None  # (M,) if they are known

    @property
    def n_domains(self) -> int:
        return self.parts[0].n_domains

    @property
    def effective_size(self) -> float:
        return self.n_domains if self.weights is None else float(self.weights.sum())

    def of(self, domains: Array) -> "Joint":
        weights, labels = (None if v is None else v[domains] for v in (self.weights, self.labels))
        parts = tuple(part.of(domains) for part in self.parts)
        return Joint(parts, weights, self.entry and self.entry.of(domains), labels)

    def alone(self, j: int) -> "Joint":
        """With that part only."""
        entry = self.entry if j == len(self.parts) - 1 else None
        return replace(self, parts=(self.parts[j],), entry=entry)

    def around(self, starts: Sequence[Params]) -> Likelihood:
        parts: list[Part] = []
        for domains, start in zip(self.parts, starts, strict=True):
            before = parts[-1].space if parts else None
            space = space_around(start, domains.model, self.labels is not None, before)
            parts.append(Part(domains if self.weights is None else domains.by_domain(), space))
        condition = None
        if self.entry is not None:
            condition = Likelihood(self.entry, space, self.labels, (), self.weights)
        return Likelihood(*parts[0], self.labels, tuple(parts[1:]), self.weights, condition)

    def value(self, points: Sequence[Params]) -> float:
        likelihood = self.around(points)
        return likelihood.value(likelihood.parts[-1].space.initial)

    def climb(self, starts: Sequence[Params], accuracy: Accuracy) -> Maximum:
        """With the present rules of quadrature."""
        return ascend(self.around(starts), effort=accuracy.effort(self.n_domains))

    def with_rules_for(self, points: Sequence[Params], accuracy: Accuracy) -> "Joint":
        """Finer ones, where a part's quadrature needs them; or else this same object."""
        parts = list(self.parts)
        for j, (part, point) in enumerate(zip(self.parts, points, strict=True)):
            if isinstance(part.own, Quadrature):
                labels = None if self.labels is None else self.labels[part.is_present]
                if (finer := sufficient(part.own, point, accuracy, labels)).level > part.own.level:
                    parts[j] = replace(part, own=finer)
        is_same = all(new is old for new, old in zip(parts, self.parts, strict=True))
        return self if is_same else replace(self, parts=tuple(parts))

    def accurate_maximum(self, starts: Sequence[Params], accuracy: Accuracy) -> Maximum:
        top = (enough := self.with_rules_for(starts, accuracy)).climb(starts, accuracy)
        if (finer := enough.with_rules_for(top.points, accuracy)) is enough:
            return top
        return finer.accurate_maximum(top.points, accuracy)
