"""β and α in the user's units, with their standard errors, tests and intervals, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from diffs_mixed.base.arguments import number_between
from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.fit import UNDETERMINED, Fit
from diffs_mixed.inference.added_errors import AddedErrors, Errors
from diffs_mixed.inference.hypotheses import orthonormalised, wald_statistics
from diffs_mixed.inference.sandwich import Clustered
from diffs_mixed.inference.satterthwaite import ModelBased
from diffs_mixed.inference.whitened import Arrow, Contrasts, Roots
from diffs_mixed.inference.wrong_labels import WrongLabels

_LEAST_JOINT_DF = 0.5  # below this, a sandwich has fewer domains' worth of rank than hypotheses


@dataclass(frozen=True)
class WaldTest:
    """Of the null hypothesis that several linear combinations all have their given values."""

    statistic: float  # χ² on `rank` degrees of freedom, if the variances were known
    rank: int
    df: float  # of the denominator of F, which is `f_factor` · statistic / rank
    f_factor: float = 1.0


class Asymptotic:
    """A covariance whose root the fit holds: the mixture's, or that by clusters."""

    def __init__(self, fit: Fit, root: Array, df: float = np.inf) -> None:
        self.middle = Arrow.identity(fit.estimate.n_subgroups, fit.problem.data.q, root.shape[1])
        self._size, self._df = len(root), df

    def coefficient_df(self, roots: Roots) -> Array:
        return np.full(self._size, self._df)

    def contrast_df(self, contrasts: Contrasts) -> Array:
        return np.full(len(contrasts.shared), self._df)

    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]:
        # Hotelling's T², since the covariance has so few degrees of freedom.
        df = self._df - len(contrasts.shared) + 1
        return df, 1.0 if np.isinf(df) else df / self._df


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The n = p + Kq coefficients are β and then each α_k."""

    fit: Fit

    @property
    def names(self) -> pd.Index:
        return self.fit.coefficient_names

    @cached_property
    def _solved(self) -> Array:
        """`params`, with arbitrary values where the data determine none."""
        alpha, beta = self.fit.alpha_and_beta
        return np.where(self._is_free, np.r_[beta, alpha.ravel()], 0.0)

    @cached_property
    def _is_free(self) -> Array:
        """(n,) False for one that is 0 by convention, and so not by rounding."""
        return ~np.isin(np.arange(len(self.names)), self.fit.ordinal_intercepts[:1])

    @cached_property
    def _determined(self) -> Array:
        """(n,) 1 for a coefficient that the data determine, and NaN for another."""
        return np.where(self.fit.is_undetermined, np.nan, 1.0)

    @cached_property
    def params(self) -> Array:
        return self._solved * self._determined

    def contrast(self, matrix: Array) -> Array:
        """(h,) `matrix @ params` for an (h, n) matrix, which may not need what is undetermined."""
        p, q = self.fit.problem.data.p, self.fit.problem.data.q
        is_open = matrix[:, self.fit.is_undetermined].any()
        if (null := self.fit.estimate.solution.null) is not None:
            on_alpha = matrix[:, p:].reshape(len(matrix), -1, q)
            working = on_alpha.swapaxes(0, 1) @ self.fit.problem.basis.fixed_map[:q, :q]
            sizes = np.linalg.norm(working, axis=2)
            is_open = (np.linalg.norm(working @ null, axis=2) > UNDETERMINED * sizes).any()
        if is_open:
            raise IdentificationError(
                "The hypothesis needs a coefficient that the data do not determine: "
                f"{listed(self.names[np.isnan(self.params)])}. Leave that out."
            )
        return matrix @ self._solved

    def of_beta(self, values: Array) -> Array:
        """(p,) from a value for each coefficient."""
        return values[: self.fit.problem.data.p]

    def of_alpha(self, values: Array) -> Array:
        """(K, q) from a value for each coefficient."""
        return values[self.fit.problem.data.p :].reshape(self.fit.estimate.solution.alpha.shape)

    @property
    def rank(self) -> int:
        return self.fit.estimate.solution.n_params

    @property
    def df_resid(self) -> int:
        shared = self.fit.shared_effects
        return self.fit.problem.data.nobs - self.rank - (0 if shared is None else shared.n_absorbed)

    @cached_property
    def roots(self) -> Roots:
        """The user's coefficients in whitened coordinates, with σ included."""
        return self.roots_of(self.fit.problem.basis.fixed_map)

    def roots_of(self, mapping: Array) -> Roots:
        """For the coefficients `mapping @ (α_k, β)` of the working ones."""
        roots = self.given_roots(mapping)
        if isinstance(self.errors, AddedErrors):
            return self.errors.widened(roots, mapping)
        return roots

    def given_roots(self, mapping: Array) -> Roots:
        """Likewise, in the coordinates of `given_labels`."""
        solution = self.fit.estimate.solution
        if self.fit.cluster_errors is not None:
            solution = replace(solution, joint_root=self._cluster_root)
        return Roots.of(solution, self.fit.estimate.scale, mapping)

    @cached_property
    def _cluster_root(self) -> Array:
        """With what the default method adds for wrong labels."""
        fit, p = self.fit, self.fit.problem.data.p
        assert fit.cluster_errors is not None
        if fit.grouping.doubt is None:
            return fit.cluster_errors.root
        working = np.eye(fit.problem.data.q + p)
        plain = Roots.of(fit.estimate.solution, fit.estimate.scale, working)
        wide = WrongLabels(fit, fit.grouping.doubt, ModelBased(fit)).widened(plain, working)
        return np.c_[fit.cluster_errors.root, np.vstack([wide.in_beta, *wide.in_alpha])[:, p:]]

    @cached_property
    def given_labels(self) -> ModelBased | Clustered | Asymptotic:
        """The errors, but for what the default method adds for wrong labels."""
        if self.fit.cluster_errors is not None:
            return Asymptotic(self.fit, self._cluster_root, self.fit.cluster_errors.df)
        if (root := self.fit.estimate.solution.joint_root) is not None:
            return Asymptotic(self.fit, root)
        clustered = self.fit.problem.options.cov_type == "cluster"
        return Clustered(self.fit) if clustered else ModelBased(self.fit)

    @cached_property
    def errors(self) -> Errors:
        errors: Errors = self.given_labels
        if (doubt := self.fit.grouping.doubt) is not None and not isinstance(errors, Asymptotic):
            errors = WrongLabels(self.fit, doubt, errors)
        if (lag := self.fit.lag_effects) is not None:
            errors = AddedErrors(errors, lag.root)
        if (shared := self.fit.shared_effects) is not None and self.fit.cluster_errors is None:
            for root, df in zip(np.hsplit(shared.root, len(shared.df)), shared.df, strict=True):
                errors = AddedErrors(errors, root, df)
        return errors

    def covariance(self) -> Array:
        """(n, n), which is large with many subgroups and so is not kept."""
        return self.errors.middle.dense(self.roots) * self._determined * self._determined[:, None]

    @cached_property
    def bse(self) -> Array:
        variances = self.errors.middle.diagonal(self.roots).clip(0) * self._is_free
        return np.sqrt(variances) * self._determined

    @cached_property
    def df(self) -> Array:
        # It has no units, and is made of fourth powers that the user's units could overflow.
        mapping = self.fit.problem.basis.fixed_map
        roots = self.roots_of(mapping / np.abs(mapping).max(axis=1, keepdims=True))
        return self.errors.coefficient_df(roots) * self._determined

    @property
    def tvalues(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.params / self.bse

    @property
    def pvalues(self) -> Array:
        return 2 * stats.t.sf(np.abs(self.tvalues), self.df)

    def intervals(self, alpha: float) -> Array:
        """(n, 2) of level 1 − `alpha`."""
        half = stats.t.isf(number_between("alpha", alpha, 0, 1) / 2, self.df) * self.bse
        return np.c_[self.params - half, self.params + half]

    def contrast_sd(self, matrix: Array, cov_p: Array | None) -> Array:
        """(h,) for an (h, n) matrix, under the fit's covariance or else the (n, n) `cov_p`."""
        if cov_p is not None:
            return np.sqrt(np.diag(matrix @ cov_p @ matrix.T))
        return np.sqrt(np.diag(self.errors.middle.between(self.roots.contrasts(matrix))))

    def contrast_df(self, matrix: Array) -> Array:
        """(h,) for an (h, n) matrix."""
        sizes = np.abs(self.roots.contrasts(matrix).flat()).max(axis=1, keepdims=True)
        return self.errors.contrast_df(self.roots.contrasts(matrix / (sizes + (sizes == 0))))

    def wald_test(
        self, matrix: Array, values: Array, cov_p: Array | None, invcov: Array | None, use_f: bool
    ) -> WaldTest:
        """Of `matrix @ params = values`, with shapes (h, n) and (h,).

        An (n, n) `cov_p`, or an (h, h) `invcov` of the contrasts, replaces the fit's covariance.
        """
        gaps = self.contrast(matrix) - values
        contrasts, distances = orthonormalised(self.roots.contrasts(matrix), gaps)
        rank, df, factor = len(distances), float(self.df_resid), 1.0
        if invcov is None and cov_p is not None:
            invcov = np.linalg.pinv(matrix @ cov_p @ matrix.T)
        if invcov is not None:
            return WaldTest(float(gaps @ invcov @ gaps), rank, df)
        covariance = self.errors.middle.between(contrasts)
        statistic = wald_statistics(distances[None], covariance[None], np.eye(rank)[None])[0]
        if use_f and not np.isnan(statistic):
            df, factor = self.errors.joint_df(contrasts)
        if np.isnan(statistic) or df < _LEAST_JOINT_DF:
            raise IdentificationError(
                f"Too few domains bear on these {rank} hypotheses for cov_type='cluster' to "
                "test them jointly. Test fewer at once, or fit with cov_type='nonrobust' and no "
                "clusters."
            )
        return WaldTest(float(statistic), rank, df, factor)

    def subgroup_differences(self) -> Array:
        """The Wald statistic of α_i = α_j for each two, in the order of `np.triu_indices`."""
        # Working coordinates, as the user's can be too collinear to invert in.
        fit, alpha = self.fit, self.fit.estimate.solution.alpha
        (count, q), p = alpha.shape, fit.problem.data.p
        roots = self.roots_of(np.eye(q + p))
        i, j = np.triu_indices(count, 1)
        statistics = wald_statistics(
            alpha[i] - alpha[j],
            self.errors.middle.of_differences(roots, i, j),
            Arrow.identity(*roots.in_alpha.shape).of_differences(roots, i, j),
        )
        if (null := fit.estimate.solution.null) is not None:
            statistics[(null[i] + null[j]).any(axis=(1, 2))] = np.nan
        if fit.generalized is not None:
            is_open = np.count_nonzero(self.of_alpha(fit.is_undetermined), axis=1) > 0
            statistics[is_open[i] | is_open[j]] = np.nan
        if isinstance(self.given_labels, Clustered):
            # n domains give a sandwich of rank n − 1; a lone one has the model's full rank.
            ranks = np.where(fit.sizes > 1, fit.sizes - 1, q)
            statistics[ranks[i] + ranks[j] < q] = np.nan
        return statistics
