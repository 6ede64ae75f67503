"""β and α with their standard errors, tests and intervals, in the manner of statsmodels."""

import copy
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults

from diffs_mixed._typing import Array
from diffs_mixed.fitted import Fit


class CoefficientResults(LikelihoodModelResults):
    """The part of the results that statsmodels' own tools read."""

    def __init__(self, model: Any, fit: Fit) -> None:
        self._fit = fit
        self._layout = fit.problem.basis.layout
        solution = fit.estimate.solution
        self._alpha, self._beta = fit.problem.basis.coefficients(solution.alpha, solution.beta)
        names = [
            *self._layout.common,
            *(f"subgroup[{k}]:{term}" for k in fit.names for term in self._layout.heterogeneous),
        ]
        # statsmodels looks for the names on the model, but they differ from fit to fit.
        self.model = copy.copy(model)
        self.model.exog_names = names
        self.model.data = SimpleNamespace(xnames=names, param_names=names, cov_names=names)
        self.scale = fit.estimate.scale * fit.problem.basis.unit**2
        self.nobs = fit.problem.data.nobs
        self.df_resid = self.nobs - len(names)
        self.cov_type = fit.problem.options.cov_type
        self.use_t = True

    def _labelled(self, beta: Array, alpha: Array) -> pd.Series:
        return pd.Series(np.r_[beta, alpha.ravel()], index=self.model.exog_names)

    def _by_global(self, values: Array) -> pd.Series:
        return pd.Series(values, index=list(self._layout.common), dtype=float, copy=True)

    def _by_subgroup(self, values: Array) -> pd.DataFrame:
        columns = list(self._layout.heterogeneous)
        return pd.DataFrame(values, index=self._fit.names, columns=columns, copy=True)

    @property
    def params(self) -> pd.Series:
        """β, then each α_k, named as ``subgroup[1]:Intercept``."""
        return self._labelled(self._beta, self._alpha)

    @property
    def beta(self) -> pd.Series:
        """The global coefficients."""
        return self._by_global(self._beta)

    @property
    def alpha(self) -> pd.DataFrame:
        """The heterogeneous coefficients, a row a subgroup."""
        return self._by_subgroup(self._alpha)

    @cached_property
    def _roots(self) -> tuple[Array, Array, Array]:
        """Roots of the covariance: α's own (K, q, q), and β's part in α (K, q, p) and in β."""
        estimate, q = self._fit.estimate, len(self._layout.heterogeneous)
        mapping = self._fit.problem.basis.fixed_map * np.sqrt(estimate.scale)
        shared = mapping @ estimate.solution.shared_root()
        return mapping[:q, :q] @ estimate.solution.alpha_root, shared[:, :q], shared[0, q:]

    @cached_property
    def _subgroup_covariances(self) -> Array:
        """(K, q + p, q + p) of each (α_k, β), in the user's units."""
        own, in_alpha, in_beta = self._roots
        shared = np.concatenate([in_alpha, np.tile(in_beta, (len(own), 1, 1))], axis=1)
        covariances = shared @ shared.swapaxes(1, 2)
        covariances[:, : own.shape[1], : own.shape[1]] += own @ own.swapaxes(1, 2)
        return covariances

    @property
    def beta_se(self) -> pd.Series:
        """Standard errors of `beta`."""
        return self._by_global(np.linalg.norm(self._roots[2], axis=1))

    @property
    def alpha_se(self) -> pd.DataFrame:
        """Standard errors of `alpha`, conditional on the partition."""
        return self._by_subgroup(np.linalg.norm(np.concatenate(self._roots[:2], axis=2), axis=2))

    @property
    def bse(self) -> pd.Series:
        """Standard errors of `params`."""
        return self._labelled(self.beta_se.to_numpy(), self.alpha_se.to_numpy())

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """``cov_params()`` over `scale`."""
        own, in_alpha, in_beta = self._roots
        count, q, p = in_alpha.shape
        shared = np.r_[in_beta, in_alpha.reshape(count * q, p)]
        covariance = shared @ shared.T
        for k, root in enumerate(own):
            block = slice(p + k * q, p + (k + 1) * q)
            covariance[block, block] += root @ root.T
        names = self.model.exog_names
        return pd.DataFrame(covariance / self.scale, index=names, columns=names)

    def _contrast_statistics(self) -> Array:
        """The Wald statistic of α_i = α_j for each two, in the order of `np.triu_indices`."""
        estimate = self._fit.estimate
        solution, q = estimate.solution, len(self._layout.heterogeneous)
        i, j = np.triu_indices(estimate.n_subgroups, 1)
        own = solution.alpha_root @ solution.alpha_root.swapaxes(1, 2)
        shared = solution.shared_root()[:, :q]
        covariance = (
            own[i] + own[j] + (shared[i] - shared[j]) @ (shared[i] - shared[j]).swapaxes(1, 2)
        )
        gaps = solution.alpha[i] - solution.alpha[j]
        return (gaps * np.linalg.solve(covariance, gaps[..., None])[..., 0]).sum(1) / estimate.scale

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, conditional on the partition."""
        tvalues = self.tvalues
        return pd.Series(2 * stats.t.sf(np.abs(tvalues), self.df_resid), index=tvalues.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − `alpha`, conditional on the partition."""
        half = stats.t.isf(alpha / 2, self.df_resid) * self.bse
        return pd.DataFrame({0: self.params - half, 1: self.params + half})

    def _plain(self) -> LikelihoodModelResults:
        plain = LikelihoodModelResults(
            self.model, self.params.to_numpy(), self.normalized_cov_params.to_numpy(), self.scale
        )
        plain.df_resid, plain.use_t = self.df_resid, True
        return plain

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test linear hypotheses one by one, given as a matrix or a string."""
        return self._plain().t_test(r_matrix, cov_p, use_t)

    def wald_test(self, r_matrix: Any, *args: Any, **options: Any) -> Any:
        """Test linear hypotheses jointly, given as a matrix or a string."""
        return self._plain().wald_test(r_matrix, *args, **({"scalar": True} | options))
