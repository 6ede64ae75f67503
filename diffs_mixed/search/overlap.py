"""Gaps for a family other than the Gaussian, judged by the domains' probabilities.

Under a link, a domain's own estimate and its precision depend on the subgroup at which they were
worked out, and so can show a gap that the labels made. The odds between two subgroups do not.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import erf

from diffs_mixed.base.typing import Array
from diffs_mixed.search.gaps import Landscape


@dataclass(frozen=True, eq=False)
class Overlaps(Landscape):
    membership: Array = field(kw_only=True)  # (K, M)

    @cached_property
    def _densities(self) -> Array:
        """(K, M) each subgroup's, as a law over these domains."""
        return (self.membership / self.membership.sum(axis=1, keepdims=True)).clip(1e-300)

    @cached_property
    def distances(self) -> Array:
        """Of Gaussian clouds that overlap as much, by Bhattacharyya's coefficient."""
        roots = np.sqrt(self._densities)
        return np.sqrt(-8 * np.log((roots @ roots.T).clip(1e-300, 1)))

    @cached_property
    def _squared_steps(self) -> Array:
        return self.distances**2

    @cached_property
    def _thinnest_first(self) -> Array:
        return np.argsort(self.sizes, kind="stable")

    def _window_counts(
        self, k: int, other: int, among: Array | None, passes: Array | None, most: int
    ) -> tuple[int, int]:
        """Between such clouds, the log odds are the place along the line times its length.

        An end's count is that cloud's, since domains that never change all share one place.
        """
        subgroups = [k, other] if passes is None or among is None else np.flatnonzero(among)
        domains = np.concatenate([self.members[j] for j in subgroups])
        distance = self.distances[k, other]
        odds = np.log(self._densities[k, domains] / self._densities[other, domains])
        end = self.sizes[[k, other]].min() * erf(distance / 6 / np.sqrt(2))
        return round(end), int(np.count_nonzero(np.abs(odds) < distance**2 / 6))
