"""β and α with their standard errors, tests and intervals, in the manner of statsmodels."""

import copy
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults

from diffs_mixed._arguments import number_between, whole_number
from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import IdentificationError, InputError, InputTypeError, OptionError
from diffs_mixed.fit import Fit
from diffs_mixed.inference.hypotheses import orthonormalised, read_hypothesis, wald_statistics
from diffs_mixed.inference.sandwich import Clustered
from diffs_mixed.inference.satterthwaite import ModelBased
from diffs_mixed.inference.whitened import Arrow, Roots

_LEAST_JOINT_DF = 0.5  # below this, a sandwich has fewer domains' worth of rank than hypotheses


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
        fixed = (*self._layout.common, *self._layout.heterogeneous)
        self.df_model = len(names) - ("Intercept" in fixed)  # as statsmodels counts
        self.cov_type = fit.problem.options.cov_type
        self.use_t = True

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self._names.copy(), copy=True)

    def _by_global(self, values: Array) -> pd.Series:
        return pd.Series(values, index=list(self._layout.common), dtype=float, copy=True)

    def _by_subgroup(self, values: Array) -> pd.DataFrame:
        columns = list(self._layout.heterogeneous)
        return pd.DataFrame(values, index=self._fit.names.copy(), columns=columns, copy=True)

    @property
    def params(self) -> pd.Series:
        """β, then each α_k, named as ``subgroup[1]:Intercept``."""
        return self._labelled(np.r_[self._beta, self._alpha.ravel()])

    @property
    def beta(self) -> pd.Series:
        """The global coefficients."""
        return self._by_global(self._beta)

    @property
    def alpha(self) -> pd.DataFrame:
        """The heterogeneous coefficients, a row a subgroup."""
        return self._by_subgroup(self._alpha)

    @property
    def domain_scale(self) -> pd.Series:
        """Each domain's residual variance: `scale` for all, unless ``resid_var="domain"``."""
        values = self.scale * self._fit.error_model.ratios
        return pd.Series(values, index=self._fit.problem.domains.copy(), name="scale")

    @cached_property
    def _roots(self) -> Roots:
        """The user's coefficients in whitened coordinates, with σ included."""
        fit = self._fit
        return Roots.of(fit, fit.problem.basis.fixed_map * np.sqrt(fit.estimate.scale))

    @cached_property
    def _errors(self) -> ModelBased | Clustered:
        return Clustered(self._fit) if self.cov_type == "cluster" else ModelBased(self._fit)

    @cached_property
    def _subgroup_covariances(self) -> Array:
        """(K, q + p, q + p) of each (α_k, β), in the user's units."""
        return self._errors.middle.by_subgroup(self._roots)

    @cached_property
    def _bse(self) -> Array:
        return np.sqrt(self._errors.middle.diagonal(self._roots).clip(0))

    @cached_property
    def _df(self) -> Array:
        return self._errors.coefficient_df(self._roots)

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.model.exog_names)

    @property
    def beta_se(self) -> pd.Series:
        """Standard errors of `beta`."""
        return self._by_global(self._bse[: len(self._beta)])

    @property
    def alpha_se(self) -> pd.DataFrame:
        """Standard errors of `alpha`, conditional on the partition."""
        return self._by_subgroup(self._bse[len(self._beta) :].reshape(self._alpha.shape))

    @property
    def bse(self) -> pd.Series:
        """Standard errors of `params`."""
        return self._labelled(self._bse)

    @property
    def satterthwaite_df(self) -> pd.Series:
        """The degrees of freedom behind `pvalues` and `conf_int`; infinite if no variance is
        estimated. Under ``cov_type="cluster"`` they are Bell and McCaffrey's."""
        return self._labelled(self._df)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """``cov_params()`` over `scale`."""
        covariance = self._errors.middle.dense(self._roots) / self.scale
        return pd.DataFrame(covariance, index=self._names.copy(), columns=self._names.copy())

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """The covariance of `params`, or as in statsmodels of some columns or contrasts."""
        if cov_p is None:
            cov_p = self.normalized_cov_params * (self.scale if scale is None else scale)
        if r_matrix is None and column is None and other is None:
            return cov_p
        try:
            if column is not None and np.asarray(column).dtype.kind in "UO":
                column = self._positions_of(column)
            return super().cov_params(r_matrix, column, scale, np.asarray(cov_p), other)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"cov_params takes names, positions or a matrix over the {len(self._names):,} "
                f"coefficients: {error}"
            ) from error

    def _positions_of(self, names: Any) -> Array:
        wanted = np.asarray(names, dtype=object)
        positions = self._names.get_indexer(wanted.ravel())
        if (positions < 0).any():
            raise ValueError(f"{quoted(wanted.ravel()[positions < 0])} is not in params.index.")
        return positions.reshape(wanted.shape)

    def _contrast_statistics(self) -> Array:
        """The Wald statistic of α_i = α_j for each two, in the order of `np.triu_indices`."""
        # Working coordinates, as the user's can be too collinear to invert in.
        estimate, (count, q), p = self._fit.estimate, self._alpha.shape, len(self._beta)
        roots = Roots.of(self._fit, np.sqrt(estimate.scale) * np.eye(q + p))
        i, j = np.triu_indices(count, 1)
        statistics = wald_statistics(
            estimate.solution.alpha[i] - estimate.solution.alpha[j],
            self._errors.middle.of_differences(roots, i, j),
            Arrow.identity(count, q, p).of_differences(roots, i, j),
        )
        if self.cov_type == "cluster":
            # n domains give a sandwich of rank n − 1; a lone one has the model's full rank.
            ranks = np.where(self._fit.sizes > 1, self._fit.sizes - 1, q)
            statistics[ranks[i] + ranks[j] < q] = np.nan
        return statistics

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, on `satterthwaite_df`, and conditional on the partition."""
        return self._labelled(2 * stats.t.sf(np.abs(self.tvalues), self._df))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − `alpha`, conditional on the partition."""
        half = stats.t.isf(number_between("alpha", alpha, 0, 1) / 2, self._df) * self._bse
        return pd.DataFrame({0: self.params - half, 1: self.params + half})

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses one by one, given as a matrix or a string.

        Each has its own degrees of freedom, in ``df_denom``. With a covariance of your own as
        `cov_p` they are `df_resid`.
        """
        matrix, values = read_hypothesis(r_matrix, self.model.exog_names)
        effect, contrasts = matrix @ self.params.to_numpy(), self._roots.contrasts(matrix)
        if cov_p is None:
            covariance = self._errors.middle.between(contrasts)
        else:
            covariance = matrix @ _square("cov_p", cov_p, len(self._names)) @ matrix.T
        sd = np.sqrt(np.diag(covariance))
        t = (effect - values) / sd
        if not _flag("use_t", use_t, self.use_t):
            return ContrastResults(
                effect=effect, statistic=t, sd=sd, df_denom=np.inf, distribution="norm"
            )
        df = self._errors.contrast_df(contrasts) if cov_p is None else np.array([self.df_resid])
        return ContrastResults(effect=effect, t=t, sd=sd, df_denom=df if len(df) > 1 else df.item())

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly, given as a matrix or a string.

        An F test whose denominator degrees of freedom are lmerTest's, or under
        ``cov_type="cluster"`` those of Hotelling's T²; a χ² test with ``use_f=False``. With a
        covariance of your own as `cov_p` or `invcov` they are `df_resid`.
        """
        matrix, values = read_hypothesis(r_matrix, self.model.exog_names)
        gaps, use_f = matrix @ self.params.to_numpy() - values, _flag("use_f", use_f, self.use_t)
        contrasts, distances = orthonormalised(self._roots.contrasts(matrix), gaps)
        rank, df, factor = len(distances), float(self.df_resid), 1.0
        if invcov is not None:
            statistic = gaps @ _square("invcov", invcov, len(gaps)) @ gaps
        elif cov_p is not None:
            covariance = matrix @ _square("cov_p", cov_p, len(self._names)) @ matrix.T
            statistic = gaps @ np.linalg.pinv(covariance) @ gaps
        else:
            covariance = self._errors.middle.between(contrasts)
            statistic = wald_statistics(distances[None], covariance[None], np.eye(rank)[None])[0]
            if use_f:
                df, factor = self._errors.joint_df(contrasts)
            if np.isnan(statistic) or df < _LEAST_JOINT_DF:
                raise IdentificationError(
                    f"Too few domains bear on these {rank} hypotheses for cov_type='cluster' to "
                    "test them jointly. Test fewer at once, or use cov_type='nonrobust'."
                )
        if df_constraints is not None:
            rank = whole_number("df_constraints", df_constraints, least=1)
        statistic = float(statistic) if scalar else np.full((1, 1), statistic)
        if not use_f:
            return ContrastResults(
                statistic=statistic, df_denom=rank, distribution="chi2", dist_args=(rank,)
            )
        result = ContrastResults(F=factor * statistic / rank, df_denom=df, df_num=rank)
        if np.isinf(df):  # where scipy's F distribution gives NaN
            result.pvalue = np.squeeze(stats.chi2.sf(statistic, rank))
        return result

    def wald_test_terms(self, *args: Any, **options: Any) -> NoReturn:
        """Not available: a term has a coefficient in each subgroup."""
        raise OptionError(
            "wald_test_terms is not available, as a term has a coefficient in each subgroup. Name "
            "the coefficients in wald_test, such as 'x1 = 0, x2 = 0'."
        )

    def t_test_pairwise(self, *args: Any, **options: Any) -> NoReturn:
        """Not available: see `t_test` and `separation_tests`."""
        raise OptionError(
            "t_test_pairwise is not available. Name the differences in t_test; separation_tests "
            "compares subgroups, and pairwise_tests() domains."
        )

    def remove_data(self) -> NoReturn:
        """Not available: `save` writes a fit without its rows."""
        raise OptionError(
            "remove_data is not available, as a fit never changes. For a copy without the rows, "
            "use results.save(path) and diffs_mixed.load(path)."
        )

    @classmethod
    def load(cls, fname: Any) -> NoReturn:
        """Not available: statsmodels would unpickle the file. Use :func:`diffs_mixed.load`."""
        raise OptionError("Saved fits are not pickles. Open them with diffs_mixed.load(path).")


def _flag(name: str, value: Any, default: bool) -> bool:
    if value is not None and not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True, False or None, not {value!r}.")
    return default if value is None else bool(value)


def _square(name: str, given: Any, size: int) -> Array:
    matrix = np.asarray(given)
    if matrix.shape != (size, size) or matrix.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a {size} × {size} matrix of numbers.")
    return matrix
