"""A fit's subgroups together with the other levels' effects, as one mixed model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import INTERCEPT
from diffs_mixed.design.levels import Levels, TimeEffects
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.crossed import Crossed, Further, Penalised, Ratios, indicators
from diffs_mixed.engine.newton import (
    Derivatives,
    Effort,
    by_differences,
    covariance_root,
    in_range,
    maximise,
)
from diffs_mixed.exceptions import IdentificationError, LimitError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.levels.table import LevelTable
from diffs_mixed.reduce.table import MOST_HELD_VALUES

MOST_VARIANCES = 24  # that are estimated together; a step costs their square
_STARTING_RATIO = 0.5
_DEPENDENT = 1e-7  # of a working column's squares, which the other effects leave


@dataclass(frozen=True, eq=False)
class WholeModel:
    """`shocks` (c, T) are by time, and each domain has its own loadings on them."""

    fit: Fit
    levels: Levels
    table: LevelTable
    shocks: Array
    holds_psi: bool = False  # at the fit's own, even if it `estimates_psi`

    @cached_property
    def whitening(self) -> Any:
        """Sparse (n, n), to rows whose errors are independent and of one variance."""
        fit, table = self.fit, self.table
        scales = fit.estimate.variances.scale_of(fit.labels) / fit.estimate.scale
        weights = sparse.diags_array(
            np.sqrt(table.weights / (scales * fit.error_model.ratios)[table.codes])
        )
        if fit.serial is None:
            return weights
        follows = np.diff(table.codes, prepend=-1) == 0
        carried = fit.serial.decay.over(np.where(follows, np.diff(table.times, prepend=0), np.inf))
        roots = 1 / np.sqrt(1 - carried**2)
        return sparse.diags_array([roots, -(carried * roots)[1:]], offsets=[0, -1]) @ weights

    @cached_property
    def _groups(self) -> list[tuple[Array, pd.Index, Array]]:
        """For each level the rows' codes, its labels, and the map (c, c) from effects of centred
        and scaled columns to the user's."""
        groups = []
        for level in self.levels.groups:
            codes, labels = self.table.coded(level.column, "other_groups")
            _require_own_variance(level.column, codes, self.table.codes)
            terms = self._terms(level.terms)
            lower = np.linalg.cholesky(terms * self.table.weights @ terms.T / len(codes))
            groups.append((codes, labels, np.linalg.inv(lower).T))
        return groups

    def _terms(self, names: tuple[str, ...]) -> Array:
        columns = self.fit.problem.basis.layout.columns
        return np.vstack(
            [np.ones(len(self.table.codes)), *(self.table.design[columns.index(n)] for n in names)]
        )

    @cached_property
    def _skipped_times(self) -> int:
        """The first has no effect of its own beside an intercept, or dummies that add up to one."""
        basis, ones = self.fit.problem.basis, np.ones(len(self.table.codes))
        if basis.layout.absorbs_intercepts:
            return 1
        fixed = self.table.design[basis.fixed_positions].T
        fixed = fixed / np.linalg.norm(fixed, axis=0).clip(1e-300)
        return int(np.allclose(fixed @ np.linalg.lstsq(fixed, ones, rcond=None)[0], 1, atol=1e-8))

    @cached_property
    def model(self) -> Crossed:
        fit, table, basis, n = self.fit, self.table, self.fit.problem.basis, len(self.table.codes)
        if n * len(fit.coefficient_names) > MOST_HELD_VALUES:
            raise LimitError(
                f"With other levels, rows times coefficients are limited to {MOST_HELD_VALUES:,}. "
                "Use fewer subgroups or terms, or a sample of the domains."
            )
        design, (q, u) = table.design, (fit.problem.data.q, fit.problem.data.u)
        if (columns := fit.problem.domain_columns) is not None:
            design = np.vstack([design[:-1], columns.values[:, table.codes], design[-1]])
        if basis.layout.absorbs_intercepts:  # whose slight penalty must not meet a large level
            design = table.within(design)
        working, common = self._whitened(basis.transform.T @ design), len(design) - u - 1
        # Row by row in memory, as sparse products read it.
        shared = np.zeros((n, common + len(fit.sizes) * q + 1)).T
        shared[:common], shared[-1] = working[u:-1], working[-1]
        places = common + q * fit.labels[table.codes] + np.arange(q)[:, None]
        np.put_along_axis(shared, places, working[:q], axis=0)
        further = []
        for level, (codes, _, mapping) in zip(self.levels.groups, self._groups, strict=True):
            dummies = indicators(codes, mapping.T @ self._terms(level.terms))
            further.append(Further(self.whitening @ dummies, len(mapping), False))
        if self.levels.has_time_effects:
            dummies = indicators(table.by_time[1], np.ones((1, n)))[:, self._skipped_times :]
            further.append(Further(self.whitening @ dummies, 1, True))
        ones = np.ones((int(basis.layout.absorbs_intercepts), n))
        absorbed = self._whitened(np.vstack([ones, self.shocks[:, table.by_time[1]]]))
        random = fit.estimate.variances.design.T @ working[:u]
        return Crossed(table.counts, absorbed, random, further, shared)

    def _whitened(self, columns: Array) -> Array:
        return np.reshape([self.whitening @ column for column in columns], columns.shape)

    @property
    def n_absorbed(self) -> int:
        """The effects of times and shocks, as far as the rows determine them."""
        c, has_times = len(self.shocks), self.levels.has_time_effects
        times = len(self.table.by_time[0]) - self._skipped_times - c if has_times else 0
        return int(times + np.minimum(self.table.counts - 1, c).sum())

    @property
    def nobs(self) -> int:
        return self.fit.problem.data.nobs - self.n_absorbed

    @property
    def estimates_psi(self) -> bool:
        """Whether the fit's own estimate is plain GLS, whose variances these may replace."""
        fit = self.fit
        is_plain = fit.lag_effects is None or not fit.lag_effects.correction.any()
        size = fit.estimate.structure.n_params(fit.estimate.assumptions.r)
        size += sum(each.width * (each.width + 1) // 2 for each in self.model.further)
        return is_plain and fit.estimate.variances.sharing == SHARED and size <= MOST_VARIANCES

    @cached_property
    def _directions(self) -> tuple[Array, Array]:
        """(n, r, c) in which the domains' root may move, and its present weights (n,)."""
        estimate = self.fit.estimate
        if self.holds_psi or not self.estimates_psi or estimate.assumptions.psi is not None:
            return np.zeros((0, 0, 0)), np.zeros(0)
        factor, r = estimate.variances.factors[0], estimate.assumptions.r
        inside = factor @ factor.T + 0.01 * np.eye(r) / self.table.counts.mean()
        return estimate.structure.parameterise(la.root_of(inside), estimate.assumptions.template)

    @cached_property
    def domain_roots(self) -> Array:
        """The fit's own, as `Ratios` has them."""
        variances = self.fit.estimate.variances
        roots = variances.roots / np.sqrt(variances.scale)
        return la.domains_last(roots[:1] if variances.sharing == SHARED else roots[self.fit.labels])

    def _ratios(self, vector: Array) -> Ratios:
        domains = self.domain_roots
        if len(directions := self._directions[0]):
            domains = np.tensordot(vector[: len(directions)], directions, 1)[..., None]
        further, at = [], len(directions)
        for each in self.model.further:
            further.append(root := np.eye(each.width))
            if not each.is_fixed:
                lower = np.tril_indices(each.width)
                root[lower], at = vector[at : at + len(lower[0])], at + len(lower[0])
        return Ratios(domains, further)

    def solved(self, before: "Solved | None", tolerance: float) -> "Solved":
        """At the best variances, starting from the other levels' of an earlier solution."""
        random = [each for each in self.model.further if not each.is_fixed]
        if before is None:
            roots = [_STARTING_RATIO * np.eye(each.width) for each in random]
        else:
            earlier = before.ratios.further[: len(random)]
            roots = [root + 0.01 * np.eye(len(root)) for root in earlier]
        start = np.concatenate(
            [self._directions[1], *(root[np.tril_indices(len(root))] for root in roots)]
        )
        self._require_determined(self.model.at(self._ratios(start)))

        def loglik(vector: Array) -> float:
            return -Solved(self, self._ratios(vector)).deviance[0] / 2

        def evaluate(vector: Array) -> Derivatives | None:
            return in_range(lambda: by_differences(loglik, vector))

        if not len(start):
            return Solved(self, self._ratios(start))
        best, top, converged = maximise(
            evaluate, start, 3.0 + np.abs(start).max(), Effort(tolerance, 60)
        )
        # One more step needs no more derivatives, and about squares what is left to gain.
        root = covariance_root(top.hessian)
        last = Solved(self, self._ratios(best + root @ (top.gradient @ root)), converged)
        is_better = in_range(lambda: -last.deviance[0] / 2 > top.value)
        return last if is_better else Solved(self, self._ratios(best), converged)

    def _require_determined(self, point: Penalised) -> None:
        names, sizes = self.fit.coefficient_names, np.sqrt(np.diag(self.model.total))
        scaled = point.products / np.outer(sizes, sizes).clip(1e-300)
        values, vectors = np.linalg.eigh(scaled[:-1, :-1])
        has_rows = self.nobs > len(names)
        if has_rows and values.min(initial=1) < _DEPENDENT:
            moves = self.fit.in_user_units(np.diag(1 / sizes[:-1].clip(1e-100)))
            name = names[np.argmax(np.abs(moves @ vectors[:, 0]) / np.linalg.norm(moves, axis=1))]
            raise IdentificationError(
                f"The data cannot tell {name} from the effects of times or shocks, or from the "
                "subgroups' other coefficients. Remove a term that goes by time alone, such as a "
                "trend, or use fewer subgroups."
            )
        if not has_rows or np.linalg.eigvalsh(scaled)[0] < _DEPENDENT:
            raise IdentificationError(
                "The terms and the effects of times or shocks fit the response exactly. Use "
                "fewer of them, or more domains and times."
            )


@dataclass(frozen=True, eq=False)
class Solved:
    whole: WholeModel
    ratios: Ratios
    converged: bool = True

    @cached_property
    def point(self) -> Penalised:
        return self.whole.model.at(self.ratios)

    @property
    def deviance(self) -> tuple[float, float]:
        """And σ², in working units."""
        estimate = self.whole.fit.estimate
        return self.point.deviance(self.whole.nobs, estimate.assumptions.scale, estimate.reml)

    @cached_property
    def as_if_known(self) -> Array:
        """The point's products if the effects were a known offset, as the fit takes them."""
        model, has_intercepts = self.whole.model, self.whole.fit.problem.data.absorbed is not None
        alone = replace(model, absorbed=model.absorbed[:has_intercepts], further=[])
        return alone.at(self.ratios._replace(further=[])).products

    @cached_property
    def contrast(self) -> Array:
        """The point's, with the fit's correction for a lag, lest the effects keep the bias."""
        if (lag := self.whole.fit.lag_effects) is None:
            return self.point.contrast
        score = self.as_if_known[:-1, :-1] @ lag.correction
        return self.point.contrast - np.r_[np.linalg.solve(self.point.products[:-1, :-1], score), 0]

    def levels(self) -> Levels:
        """With their effects, in the user's units."""
        whole, point, unit = self.whole, self.point, self.whole.fit.problem.basis.unit
        effects, groups = whole.model.by_factor(unit * point.effects @ self.contrast), []
        for level, (_, labels, mapping), values, root in zip(
            whole.levels.groups, whole._groups, effects, self.ratios.further, strict=False
        ):
            table = pd.DataFrame(
                values.reshape(len(labels), -1) @ mapping.T, labels, [INTERCEPT, *level.terms]
            )
            root = mapping @ root * unit * np.sqrt(self.deviance[1])
            groups.append(replace(level, effects=table, covariance=root @ root.T))
        by_time, times, c = None, whole.table.by_time[0], len(whole.shocks)
        if whole.levels.has_time_effects or c:
            intercepts = np.zeros(len(times))
            if whole.levels.has_time_effects:
                intercepts[whole._skipped_times :] = effects[len(groups)]
            loadings = unit * (self.contrast @ point.own_effects)[1 : 1 + c].T
            domains = whole.fit.problem.domains[: len(loadings) * bool(c)]
            by_time = TimeEffects(
                times, intercepts, whole.shocks, pd.DataFrame(loadings[: len(domains)], domains)
            )
        return replace(whole.levels, groups=tuple(groups), by_time=by_time)


def _require_own_variance(column: Any, codes: Array, domains: Array) -> None:
    size = int(codes.max()) + 1
    if size == domains.max() + 1 and len(np.unique(domains * size + codes)) == size:
        raise IdentificationError(
            f"{column!r}, of other_groups, repeats the domains. Leave it out; their own random "
            "terms are the formula's third part."
        )
    if size == len(codes):
        raise IdentificationError(
            f"{column!r}, of other_groups, has a label for each row, so its effects cannot be told "
            "from the errors. Leave it out."
        )
