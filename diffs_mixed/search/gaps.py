"""Which subgroups are slices of one cloud of domains, and which does a gap separate?

Each slice climbs to one denser neighbour unless a valley lies between them. A thin tail between
two clouds can therefore join one of them, but never joins the two to each other.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import bdtr, bdtrc, expit

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.search import em
from diffs_mixed.search.tuning import TUNING

_MOST_COUNTED = 20_000  # domains, beyond which a count is taken on a sample
_LEAST_COUNTED = 200  # of the smaller subgroup's domains, however large the other is
_LONG_STEP = 3.0  # standard deviations of a whole set of slices
_GAP_DENSITY = 0.2  # of the thinner end's; Gaussian subgroups 4.3 apart leave as much between them


@dataclass(frozen=True, eq=False)
class Landscape:
    """The domains' own estimates, as K subgroups divide them."""

    # For some domains, θ̂ (q, m), its precision (q, q, m) and its rank (m,).
    estimates: Callable[[Array], tuple[Array, Array, Array]]
    members: list[Array]  # of each subgroup, in a mixed order
    centres: Array  # (K, q)
    precisions: Array  # (K, q, q) the mean over each subgroup's members
    unequal: bool = False  # whether the subgroups have variances of their own
    _pvalues: dict[tuple[int, int], float] = field(default_factory=dict)

    @cached_property
    def sizes(self) -> Array:
        return np.array([len(members) for members in self.members])

    @cached_property
    def distances(self) -> Array:
        """(K, K) between the centres, in standard deviations of their members' estimates."""
        lines = self.centres[:, None] - self.centres
        squared = ((lines @ self.precisions) * lines).sum(axis=2).clip(0)
        if self.unequal:  # by the mean variance, or a narrow subgroup is far from all around it
            return np.sqrt(2 * squared * squared.T / (squared + squared.T).clip(1e-300))
        squared *= self.sizes[:, None]
        return np.sqrt((squared + squared.T) / (self.sizes + self.sizes[:, None]).clip(1))

    @property
    def remote(self) -> Array:
        """(K,) lone domains that are far from every other subgroup."""
        if not (self.sizes == 1).any():
            return self.sizes == 1
        far = self._distances_between_clouds(self.sets) > TUNING.very_far
        return (self.sizes == 1) & (far.sum(axis=1) == len(far) - 1)

    @cached_property
    def sets(self) -> Array:
        """(K,) from 0: subgroups that no gap separates have the same number."""
        far = self._is_far(self.distances)
        if (far | np.eye(len(far), dtype=bool)).all():
            return np.arange(len(far))
        sets, before = self._climb(far), len(far) - 1
        while 0 < sets.max() < before:
            # A tail is far from a narrow slice, yet near the cloud that the slices make up.
            far &= self._is_far(self._distances_between_clouds(sets))
            # A curve is thin across, but its ends fray in steps that go by its whole length.
            weights = (sets[:, None] == sets) * self.sizes * (self.sizes > 1)
            shares = weights / weights.sum(axis=1, keepdims=True).clip(1)
            radii = np.sqrt((shares @ self.distances**2 * shares).sum(axis=1) / 2)
            far &= self.distances > _LONG_STEP * np.maximum.outer(radii, radii)
            sets, before = self._climb(far), sets.max()
        return sets

    @cached_property
    def spreads(self) -> Array:
        """(K,) from 0: the `sets`, divided wherever the domains are too few to rule out a gap."""
        linked = np.zeros_like(self._neighbours)
        for k, other in np.argwhere(np.triu(self._neighbours & (self.sets[:, None] == self.sets))):
            among = self.sets == self.sets[k]
            end, middle = self._window_counts(k, other, among, None, _MOST_COUNTED)
            share = _GAP_DENSITY / (1 + _GAP_DENSITY)
            linked[k, other] = middle and bdtrc(middle - 1, middle + end, share) < TUNING.null_level
        return connected_components(linked, directed=False)[1]

    def valley_pvalue(
        self,
        k: int,
        other: int,
        among: Array | None = None,
        passes: Array | None = None,
        most: int = _MOST_COUNTED,
    ) -> float:
        """Of a binomial test that the way between two centres is as dense as its thinner end."""
        end, middle = self._window_counts(k, other, among, passes, most)
        return float(bdtr(middle, middle + end, 0.5)) if middle + end else 1.0

    def _window_counts(
        self, k: int, other: int, among: Array | None, passes: Array | None, most: int
    ) -> tuple[int, int]:
        """The domains at the thinner of two centres, and on the way between them.

        `among` (K,) marks the subgroups whose domains count, on a sample if they are over `most`.
        By default every domain does. The way is over the middle of the line or of the ridge, or
        over one of the `passes` (n, 2, q), each two points: whichever is densest.
        """
        first, second = self.centres[k], self.centres[other]
        points = np.array([first, second, (first + second) / 2, *[self._on_ridge(k, other)] * 2])
        if passes is not None:
            points = np.vstack([points, *passes])
        least = _LEAST_COUNTED / max(min(self.sizes[k], self.sizes[other]), 1)
        if among is None:
            among, least = np.ones(len(self.sizes), dtype=bool), 1.0
        labels, estimates = self._sample(among, min(most, _MOST_COUNTED), least)
        line = second - first
        counts = window_counts(*estimates, points, line, (line @ self.precisions @ line)[labels])
        return counts[:2].min(), counts[3:].reshape(-1, 2).min(axis=1).max(initial=counts[2])

    def _on_ridge(self, k: int, other: int) -> Array:
        """(q,) halfway along Ray and Lindsay's ridgeline, which bends where two clouds point
        different ways. Any saddle between them lies on it."""
        centres, precisions = self.centres[[k, other]], self.precisions[[k, other]]
        line, shares = centres[1] - centres[0], expit(np.linspace(-6, 6, 25))[:, None]
        blends = np.tensordot(np.c_[1 - shares, shares], precisions, 1)
        pulls = shares * (precisions[1] @ line)
        steps = (np.linalg.pinv(blends, hermitian=True) @ pulls[..., None])[..., 0]
        toward = precisions.sum(axis=0) @ line
        beyond = steps @ toward / max(line @ toward, 1e-100) - 0.5
        best = np.abs(beyond).argmin()
        return centres[0] + steps[best] - beyond[best] * line

    def _sample(
        self, among: Array, most: int = _MOST_COUNTED, least_share: float = 0.0
    ) -> tuple[Array, tuple[Array, Array, Array]]:
        """The labels and the estimates of the same share of each subgroup's members."""
        share = min(max(most / max(self.sizes[among].sum(), 1), least_share), 1)
        kept = np.rint(share * self.sizes).astype(int) * among
        domains = np.concatenate([self.members[k][: kept[k]] for k in np.flatnonzero(among)])
        return np.repeat(np.arange(len(kept)), kept), self.estimates(domains)

    def _is_far(self, distances: Array) -> Array:
        """Apart, although they may have too few domains to show a valley by counting."""
        smaller = np.minimum(self.sizes, self.sizes[:, None])
        limit = np.where(smaller >= TUNING.enough_domains, TUNING.far, TUNING.very_far)
        return (smaller > 1) & (distances > limit)

    def _distances_between_clouds(self, sets: Array) -> Array:
        """As `distances`, but each subgroup is as wide as its whole set."""
        precisions = self.precisions.copy()
        for label in np.flatnonzero(np.bincount(sets[self.sizes > 1]) > 1):
            inside = (sets == label) & (self.sizes > 1)
            between = np.cov(self.centres[inside].T, aweights=self.sizes[inside], bias=True)
            own = precisions[inside]
            widening = np.eye(own.shape[1]) + own @ np.atleast_2d(between)
            precisions[inside] = np.linalg.solve(widening, own)
        return replace(self, precisions=precisions).distances

    @cached_property
    def _points(self) -> Array:
        """(K, q) the centres, in standard deviations of a typical estimate."""
        return self.centres @ la.root_of(np.average(self.precisions, 0, self.sizes))

    @cached_property
    def _squared_steps(self) -> Array:
        return cdist(self._points, self._points, "sqeuclidean")

    @cached_property
    def _neighbours(self) -> Array:
        """(K, K) Gabriel's graph: no sizeable subgroup lies in the ball between the two."""
        squared = self._squared_steps
        neighbours = ~np.eye(len(squared), dtype=bool)
        for between in squared[self.sizes >= TUNING.enough_domains]:
            neighbours &= between + between[:, None] >= squared
        return neighbours

    @cached_property
    def _thinnest_first(self) -> Array:
        theta, precision, rank = self._sample(np.ones(len(self.sizes), dtype=bool))[1]
        density = (squared_distances(theta, precision, self.centres) < rank + 1).sum(axis=1)
        return np.lexsort((self.sizes, density, self.sizes.clip(0, TUNING.enough_domains)))

    def _has_valley(self, k: int, other: int, passes: Array | None = None) -> bool:
        pair = min(k, other), max(k, other)
        if passes is not None or pair not in self._pvalues:
            ends = self._points[list(pair)]
            reach = np.linalg.norm(ends[0] - ends[1]) + TUNING.far
            near = np.linalg.norm(self._points - ends.mean(axis=0), axis=1) < reach
            pvalue = self.valley_pvalue(*pair, near, passes)
            if passes is not None:
                return pvalue < TUNING.gap_level
            self._pvalues[pair] = pvalue
        return self._pvalues[pair] < TUNING.gap_level

    def _climb(self, far: Array) -> Array:
        """From the thinnest, join each subgroup, with those that have joined it, to a denser."""
        order, mode = self._thinnest_first, np.arange(len(far))
        # A small subgroup can be told from none, so nothing climbs by way of it.
        sizeable, touching = self.sizes >= TUNING.enough_domains, self._neighbours & ~far
        for place, k in enumerate(order):
            if not touching[mode == k].any():
                continue
            denser = order[place + 1 :]
            for other in denser[np.argsort(self.distances[k, denser], kind="stable")]:
                mine, theirs = (mode == k) & sizeable, (mode == other) & sizeable
                mine[k] = theirs[other] = True
                borders = np.argwhere(touching & mine[:, None] & theirs)
                if self._leads_up(k, other, [(i, j) for i, j in borders]):
                    mode[mode == k] = other
                    break
        return np.unique(mode, return_inverse=True)[1]

    def _leads_up(self, k: int, other: int, borders: list[tuple[int, int]]) -> bool:
        """Whether two modes are joined, directly or where the subgroups around them touch."""
        passes = [pair for pair in borders if not self._has_valley(*pair)]
        if not passes or (k, other) in passes:
            return bool(passes)
        return not self._has_valley(k, other, self.centres[np.array(passes)])


def squared_distances(theta: Array, precision: Array, points: Array) -> Array:
    """(n, m) of m estimates (q, m) from n points (n, q), in each one's precision (q, q, m)."""
    origin = points.mean(axis=0)
    theta, points, precision = (theta - origin[:, None])[None], points - origin, precision[None]
    return em.distances(points[None], theta, precision, la.matvec(precision, theta))[0]


def window_counts(
    theta: Array, precision: Array, rank: Array, points: Array, line: Array, typical: Array
) -> Array:
    """(n,) the domains in a cylinder about each point (n, q), a third as long as `line` (q,).

    Each domain is placed by its own `precision` (q, q, m), so those of any `rank` can count.
    `typical` (m,) is the line's squared length in the mean precision of each one's subgroup.
    """
    toward = line @ precision
    squared_length = (line @ toward).clip(1e-100)
    along = (la.dot(toward, theta) - points @ toward) / squared_length
    across = squared_distances(theta, precision, points) - along**2 * squared_length
    # Each further direction across the line adds its own scatter to a domain's distance.
    radius = np.maximum(TUNING.window_radius**2, squared_length / 36) + 1.4 * (rank - 2).clip(0)
    # Domains that can barely see along the line would blur any valley.
    sharp = squared_length >= typical / 4
    return (sharp & (np.abs(along) < 1 / 6) & (across < radius)).sum(axis=1)
