"""The `Domains` of a generalized linear mixed model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.integral import Integral
from diffs_mixed.engine.nodes import finest_level, rule
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.responses import Responses

_BLOCK_VALUES = 200_000  # rows times nodes; with fewer, the calls that find the modes cost more
_MOST_BLOCK_ROWS = 20_000
_MOST_SKEWED = 3  # random effects; third moments take the cube of their number


class Posterior(NamedTuple):
    """Moments of each domain's random effects if it is in each subgroup, in working units."""

    mean: Array  # (K, r, M)
    covariance: Array  # (K, r, r, M)
    third: Array  # (K, r³, M) about the mean; or (K, 0, M), for none

    def mean_in(self, labels: Array) -> Array:
        """(r, M) in the domains' own subgroups."""
        return self.mean[labels, :, np.arange(len(labels))].T


@dataclass(frozen=True)
class Quadrature:
    """The design of `rows` is in working coordinates, but η is in the user's units."""

    family: Family
    rows: Responses
    model: Model
    q: int
    unit: float  # of the response, in which `Params.scales` are
    terms: Array | None = None  # (t, M) of the membership
    level: int = 0  # of the rule

    @property
    def n_domains(self) -> int:
        return len(self.rows.counts)

    def blocks(self, count: int = 1, n_params: int = 0) -> list[slice]:
        size = len(rule(self.model.variances.r, self.level).nodes)
        return self.rows.blocks(min(_BLOCK_VALUES // size, _MOST_BLOCK_ROWS))

    def own(self, params: Params, k: int) -> Array:
        """The family's own parameters in a subgroup."""
        return self.family.own(params.shape, params.scales[k] * self.unit**2)

    def _columns(self, rows: Responses) -> tuple[Array, Array]:
        """The fixed ones, [Z X], and the random ones."""
        design = self.model.variances.design
        fixed = np.delete(rows.design, slice(self.q, len(design)), axis=0)
        return fixed, design.T @ rows.design[: len(design)]

    def _integral(self, params: Params) -> Callable[..., Integral]:
        return Integral

    def _integrals(self, params: Params, block: slice, in_own: bool) -> Iterator[Integral]:
        rows, nodes = self.rows.of(block), rule(self.model.variances.r, self.level)
        fixed, random = self._columns(rows)
        shared = rows.offset + params.beta @ fixed[self.q :]
        for k, alpha in enumerate(params.alpha):
            eta, own = shared + alpha @ fixed[: self.q], self.own(params, k)
            yield self._integral(params)(
                self.family, rows, fixed, random, eta, params.roots[k], own, nodes, in_own
            )

    def densities(self, params: Params, block: slice) -> list[Integral]:
        return list(self._integrals(params, block, in_own=True))

    def common(self, params: Params) -> None:
        return None

    def by_domain(self) -> Self:
        return self

    def log_densities(self, params: Params) -> Array:
        """(K, M) without the family's constants."""

        def of_block(block: slice) -> list[Array]:
            return [each.log_density for each in self._integrals(params, block, in_own=False)]

        return np.concatenate([*thread_map(of_block, self.blocks())], axis=1)

    def finer(self) -> Self | None:
        is_finest = self.level >= finest_level(self.model.variances.r)
        return None if is_finest else replace(self, level=self.level + 1)

    def of(self, domains: Array) -> Self:
        terms = None if self.terms is None else self.terms[:, domains]
        return replace(self, rows=self.rows.of(domains), terms=terms)

    def with_terms(self, terms: Array | None) -> Self:
        return replace(self, terms=terms)

    def posterior(self, params: Params) -> Posterior:
        def moments(integral: Integral, root: Array) -> Posterior:
            effects = np.tensordot(root, integral.effects, 1)
            mean = np.einsum("iqm,qm->im", effects, integral.posterior)
            effects -= mean[:, None]
            squares = effects[:, None] * effects * integral.posterior
            some = effects[: len(root) * (len(root) <= _MOST_SKEWED)]
            third = np.einsum("ijqm,kqm->ijkm", squares, some)
            return Posterior(mean, squares.sum(axis=2), third.reshape(-1, third.shape[-1]))

        def of_block(block: slice) -> list[Array]:
            each = map(moments, self._integrals(params, block, in_own=False), params.roots)
            return [np.array(part) for part in zip(*each, strict=True)]

        parts = zip(*thread_map(of_block, self.blocks()), strict=True)
        return Posterior(*(np.concatenate(part, axis=-1) for part in parts))

    def _eta(self, params: Params, labels: Array, effects: Array) -> Array:
        """(n,) given the domains' subgroups (M,) and random effects (r, M)."""
        local = self.model.variances.design @ effects
        local[: self.q] += params.alpha[labels].T
        rows, u = self.rows, len(local)
        own = la.dot(rows.design[:u], rows.by_row(local))
        return rows.offset + params.beta @ rows.design[u:] + own

    def working(self, params: Params, labels: Array, effects: Array) -> tuple[Array, Array]:
        """The rows' weights, and the response, less the offset, for which weighted least squares
        takes one step of Newton's method from those subgroups and effects."""
        result, edges = np.empty((2, len(self.rows.y))), self.rows.edges
        for block in self.rows.blocks(_BLOCK_VALUES):
            part = replace(self, rows=self.rows.of(block))
            at = slice(edges[block.start], edges[block.stop])
            result[:, at] = part._working(params, labels[block], effects[:, block])
        return result[0], result[1]

    def _working(self, params: Params, labels: Array, effects: Array) -> tuple[Array, Array]:
        eta, rows = self._eta(params, labels, effects), self.rows
        weights, steps = np.empty((2, len(eta)))
        for k in np.unique(labels).tolist():
            at = np.flatnonzero(rows.by_row(labels == k))
            family = self.family.among(rows.trials_at(at))
            terms = family.terms(rows.y[at], eta[at], self.own(params, k))
            scale = params.scales[k] * self.unit**2
            slope, curvature = terms.scores[0] * scale, -terms.hessian[0][0] * scale
            # A surprising row can have no curvature, and would then have no finite step.
            least = np.minimum(slope**2 / scale, 1) / 25 + 1e-9
            weights[at] = np.maximum(curvature, least)
            steps[at] = slope / weights[at]
        return weights * rows.frequency, eta + steps - rows.offset

    def draw(self, params: Params, labels: Array, rng: np.random.Generator) -> Self:
        shocks = rng.standard_normal((params.roots.shape[2], len(labels)))
        effects = la.matvec(la.domains_last(params.roots[labels]), shocks)
        eta, rows, parts = self._eta(params, labels, effects), self.rows, []
        for k in range(params.count):
            at = np.flatnonzero(rows.by_row(labels == k))
            family, own = self.family.among(rows.trials_at(at)), self.own(params, k)
            origins, y, frequency = family.draw_repeated(eta[at], rows.frequency[at], own, rng)
            parts.append((at[origins], y, frequency))
        origins, y, frequency = map(np.concatenate, zip(*parts, strict=True))
        drawn = replace(rows.at(origins, rows.counts), y=y, frequency=frequency)
        return replace(self, rows=drawn.collapsed(rows.by_row(np.arange(len(labels)))[origins]))
