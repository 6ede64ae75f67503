"""Some rows to predict, all of one placement: the law of their η, and its error."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.generalized import Generalized
from diffs_mixed.prediction.glmm.law import Law
from diffs_mixed.prediction.glmm.placement import Placed
from diffs_mixed.rows.source import EncodedRows

_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Batch:
    fit: Fit
    rows: EncodedRows
    at: Array  # (n,) among those
    placed: Placed | None  # None for domains of which nothing is known
    positions: Array  # (n,) of their domains in `placed`
    level: str
    subgroup: int | None = None  # to which every row belongs

    @property
    def _own(self) -> Generalized:
        assert self.fit.generalized is not None
        return self.fit.generalized

    @cached_property
    def _columns(self) -> tuple[Array, Array, Array]:
        """The working offset (n,), fixed columns (q + p, n) and random ones (r, n)."""
        basis, variances = self.fit.problem.basis, self.fit.estimate.variances
        design = self.rows.design[self.at, :-1].T
        if self.placed is not None:
            design = np.vstack([design, self.placed.columns[:, self.positions]])
        working = basis.unit * basis.transform[: len(design)].T @ design
        offset = np.broadcast_to(self.rows.offset, len(self.rows.index))[self.at] - working[-1]
        local = working[: len(variances.design)]
        return offset, working[basis.fixed_positions], variances.design.T @ local

    @cached_property
    def _terms(self) -> Array | None:
        """(t, n) of the membership, if they set the rows' shares."""
        if self.placed is not None or self.subgroup is not None or self.rows.membership is None:
            return None
        return self.fit.problem.basis.terms(self.rows.membership[:, self.at])

    def _shares(self) -> Array:
        subgroups = np.arange(len(self.fit.sizes))[:, None]
        if self.subgroup is not None:
            return 1.0 * (subgroups == self.subgroup)
        if self.placed is not None and self.level == "subgroup":
            return 1.0 * (subgroups == self.placed.labels[self.positions])
        if self.placed is not None:
            return self.placed.membership[:, self.positions]
        if self._terms is not None:
            return self.fit.prior.probabilities(self._terms)
        return self.fit.population_shares[:, None]

    @cached_property
    def law(self) -> Law:
        estimate, (offset, fixed, random) = self.fit.estimate, self._columns
        q = self.fit.problem.data.q
        scales = estimate.variances.scales * self.fit.problem.basis.unit**2
        centre = offset + estimate.solution.alpha @ fixed[:q] + estimate.solution.beta @ fixed[q:]
        own = np.array([self._own.family.own(self._own.shape, scale) for scale in scales])
        shares = np.broadcast_to(self._shares(), centre.shape)
        if self.placed is None or self.level != "domain":
            variance = ((estimate.variances.roots.swapaxes(1, 2) @ random) ** 2).sum(axis=1)
            return Law(self._own.family, own, shares, centre, variance)
        mean, covariance, third = (moment[..., self.positions] for moment in self.placed.posterior)
        variance, skew = la.dot(random, la.matvec(covariance, random)).clip(0), 0.0
        if third.size:
            cubes = (random[:, None, None] * random[:, None] * random).reshape(-1, len(self.at))
            skew = la.dot(third, cubes) / (variance**1.5).clip(1e-100)
        return Law(self._own.family, own, shares, centre + la.dot(random, mean), variance, skew)

    @cached_property
    def _errors(self) -> Array:
        """(K, N, n) roots of the covariance of the `centre` in each subgroup."""
        root, data = self.fit.estimate.solution.joint_root, self.fit.problem.data
        _, fixed, random = self._columns
        assert root is not None
        columns = np.broadcast_to(fixed, (len(self.fit.sizes), *fixed.shape))
        if self.placed is not None and self.level == "domain":
            # A domain's own effects make up for the part of an error that its rows would show.
            variances = self.fit.estimate.variances
            rows = self.placed.data.rows[..., self.positions]
            pull = la.matvec(self.placed.posterior.covariance[..., self.positions], random)
            seen = la.matvec(rows[:, : data.u], variances.design @ pull)
            own = la.transpose(rows[:, self.fit.problem.basis.fixed_positions])
            columns = columns - la.matvec(own, seen / variances.scales[:, None, None])
        in_alpha = root[data.p :].reshape(len(columns), data.q, -1).swapaxes(1, 2)
        return in_alpha @ columns[:, : data.q] + root[: data.p].T @ columns[:, data.q :]

    @cached_property
    def uncertain_law(self) -> Law:
        """With the coefficients' errors in it."""
        return self.law.widened((self._errors**2).sum(axis=1))

    def mean_error(self) -> Array:
        """(n,) the standard error of a mean over fresh domains, by the delta method."""
        law, random, means = self.law, self._columns[2], self.law.by_subgroup
        step = _STEP * self.fit.problem.basis.unit

        def slope(size: float, **moved: Any) -> Array:
            return (law.shares * (replace(law, **moved).by_subgroup - means) / size)[:, None]

        root = slope(step, centre=law.centre + step) * self._errors
        in_variance = np.einsum("kijN,in,jn->kNn", self._own.psi_root, random, random)
        root += slope(step**2 / _STEP, variance=law.variance + step**2 / _STEP) * in_variance
        for j, moved in enumerate(_STEP * np.eye(law.own.shape[1])):
            root += slope(_STEP, own=law.own + moved) * self._own.own_root[:, j, :, None]
        if self.placed is None and (prior := self.fit.grouping.prior) is not None:
            terms = np.eye(len(prior.root[0]), 1) if self._terms is None else self._terms
            in_logits = prior.root.swapaxes(1, 2) @ terms
            root += (law.shares * (means - (law.shares * means).sum(axis=0)))[:, None] * in_logits
        return np.linalg.norm(root.sum(axis=0), axis=0)
