"""Labels that may be wrong. Such a domain counts toward each subgroup by its probability."""

from dataclasses import dataclass, replace

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.gls import null_projectors
from diffs_mixed.engine.reduced import Reduced, some_domains

_LEAST_PROBABILITY = 1e-3  # less moves no estimate, even among a million domains
_LEAST_WRONG = 0.02  # labels expected in all; fewer move an estimate by a few % of its error


@dataclass(frozen=True)
class Doubt:
    domains: Array  # (n,) positions
    probabilities: Array  # (K, n)

    @classmethod
    def of(cls, membership: Array, domains: Array) -> "Doubt":
        """Among some `domains` (m,), whose probabilities are (K, m) up to a factor each."""
        kept = membership * (membership > _LEAST_PROBABILITY * membership.max(axis=0))
        unsure = np.count_nonzero(kept, axis=0) > 1
        return cls(domains[unsure], kept[:, unsure] / kept[:, unsure].sum(axis=0))

    def that_matters(self, data: Reduced, labels: Array) -> "Doubt | None":
        """None if the labels (M,) are as good as sure."""
        probabilities = self.probabilities
        if (null := null_projectors(data, labels)) is not None:
            # What a subgroup's members leave undetermined, a trace of other domains cannot settle.
            blind, probabilities = np.flatnonzero(null.any(axis=(1, 2))), probabilities.copy()
            probabilities[blind] *= labels[self.domains] == blind[:, None]
        doubt = Doubt.of(probabilities, self.domains)
        return doubt if (1 - doubt.probabilities.max(axis=0)).sum() > _LEAST_WRONG else None

    def origins(self, n_domains: int) -> Array:
        """The position of each domain of `completed`."""
        sure = np.delete(np.arange(n_domains), self.domains)
        return np.append(sure, self.domains[np.nonzero(self.probabilities)[1]])

    def completed(self, data: Reduced, labels: Array, by_domain: bool) -> tuple[Reduced, Array]:
        """With a copy of each unsure domain in each subgroup that it may be in, and the labels.

        The domains' own cross-products can be large, and are copied only `by_domain`.
        """
        origins, (subgroups, unsure) = self.origins(data.n_domains), np.nonzero(self.probabilities)
        sure = origins[: len(origins) - len(unsure)]
        frequency = np.append(np.ones(len(sure)), self.probabilities[subgroups, unsure])
        copies = some_domains(data if by_domain else replace(data, within_by_domain=None), origins)
        copies = replace(copies, within=data.within, log_weight_sum=data.log_weight_sum)
        return replace(copies, frequency=frequency), np.append(labels[sure], subgroups)

    def thinned(self, most: int) -> "tuple[Doubt, float]":
        """At most so many domains, spread evenly over their doubt, and how many each stands for."""
        step = -(-len(self.domains) // most)
        key = np.arange(len(self.probabilities)) @ self.probabilities
        some = np.argsort(key)[step // 2 :: step]
        return Doubt(self.domains[some], self.probabilities[:, some]), len(key) / len(some)
