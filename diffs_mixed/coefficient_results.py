"""Labelled views of β and α, their tests and intervals, in the manner of statsmodels."""

import copy
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults

from diffs_mixed._arguments import whole_number
from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import InputError, InputTypeError, OptionError
from diffs_mixed.fit import Fit
from diffs_mixed.inference.findings import Findings
from diffs_mixed.inference.hypotheses import read_hypothesis
from diffs_mixed.inference.nested import likelihood_ratio


class CoefficientResults(LikelihoodModelResults):
    """The part of the results that statsmodels' own tools read."""

    def __init__(self, model: Any, fit: Fit) -> None:
        self._fit = fit
        self._layout = fit.problem.basis.layout
        self._findings = Findings(fit)
        self._coefficients = self._findings.coefficients
        names = self._coefficients.names.tolist()
        # statsmodels looks for the names on the model, but they differ from fit to fit.
        self.model = copy.copy(model)
        self.model.exog_names = names
        self.model.data = SimpleNamespace(xnames=names, param_names=names, cov_names=names)
        self.scale = self._findings.scale
        self.nobs = int(fit.problem.data.row_counts.sum())
        self.df_resid = self._coefficients.df_resid
        fixed = (*self._layout.common, *self._layout.heterogeneous)
        self.df_model = self._coefficients.rank - (self._layout.constant in fixed)  # as statsmodels
        self.cov_type = fit.problem.options.cov_type
        self.use_t = not fit.method.maximises_likelihood

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self._coefficients.names.copy(), copy=True)

    def _by_global(self, values: Array) -> pd.Series:
        values = self._coefficients.of_beta(values)
        return pd.Series(values, index=list(self._layout.common), dtype=float, copy=True)

    def _by_subgroup(self, values: Array) -> pd.DataFrame:
        values, columns = self._coefficients.of_alpha(values), list(self._layout.heterogeneous)
        return pd.DataFrame(values, index=self._fit.names.copy(), columns=columns, copy=True)

    @property
    def params(self) -> pd.Series:
        """β, then each α_k, named as ``subgroup[1]:Intercept``."""
        return self._labelled(self._coefficients.params)

    fe_params = params

    @property
    def beta(self) -> pd.Series:
        """The global coefficients."""
        return self._by_global(self._coefficients.params)

    @property
    def alpha(self) -> pd.DataFrame:
        """The heterogeneous coefficients, a row a subgroup."""
        return self._by_subgroup(self._coefficients.params)

    @property
    def domain_scale(self) -> pd.Series:
        """Each domain's residual variance: its subgroup's, unless ``resid_var="domain"``."""
        values = self._findings.domain_scale
        return pd.Series(values, index=self._fit.problem.domains.copy(), name="scale")

    @property
    def beta_se(self) -> pd.Series:
        """Standard errors of `beta`."""
        return self._by_global(self._coefficients.bse)

    @property
    def alpha_se(self) -> pd.DataFrame:
        """Standard errors of `alpha`, conditional on the partition."""
        return self._by_subgroup(self._coefficients.bse)

    @property
    def bse(self) -> pd.Series:
        """Standard errors of `params`."""
        return self._labelled(self._coefficients.bse)

    bse_fe = bse

    @property
    def satterthwaite_df(self) -> pd.Series:
        """The degrees of freedom behind `pvalues` and `conf_int`; infinite if no variance is
        estimated. Under ``cov_type="cluster"`` they are Bell and McCaffrey's."""
        return self._labelled(self._coefficients.df)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """``cov_params()`` over `scale`."""
        covariance, names = self._coefficients.covariance() / self.scale, self._coefficients.names
        return pd.DataFrame(covariance, index=names.copy(), columns=names.copy())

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
            cov_p = np.asarray(cov_p)
            if column is None and self._fit.estimate.solution.null is not None:
                # NaN would spread to the contrasts that do not need it.
                for matrix in (m for m in (r_matrix, other) if m is not None):
                    self._coefficients.contrast(np.atleast_2d(matrix))
                cov_p = self._coefficients.errors.middle.dense(self._coefficients.roots)
            return super().cov_params(r_matrix, column, scale, cov_p, other)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"cov_params takes names, positions or a matrix over the {len(self.params):,} "
                f"coefficients: {error}"
            ) from error

    def _positions_of(self, names: Any) -> Array:
        wanted = np.asarray(names, dtype=object)
        positions = self._coefficients.names.get_indexer(wanted.ravel())
        if (positions < 0).any():
            raise ValueError(f"{quoted(wanted.ravel()[positions < 0])} is not in params.index.")
        return positions.reshape(wanted.shape)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self._labelled(self._coefficients.tvalues)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, on `satterthwaite_df`, and conditional on the partition."""
        return self._labelled(self._coefficients.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − `alpha`, conditional on the partition."""
        intervals = self._coefficients.intervals(alpha)
        return pd.DataFrame(intervals, self._coefficients.names.copy(), columns=[0, 1])

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses one by one, given as a matrix or a string.

        Each has its own degrees of freedom, in ``df_denom``. With a covariance of your own as
        `cov_p` they are `df_resid`.
        """
        matrix, values = read_hypothesis(r_matrix, self.model.exog_names)
        cov_p = _square("cov_p", cov_p, matrix.shape[1])
        effect, sd = (
            self._coefficients.contrast(matrix),
            self._coefficients.contrast_sd(matrix, cov_p),
        )
        t = (effect - values) / sd
        if not _flag("use_t", use_t, self.use_t):
            return ContrastResults(
                effect=effect, statistic=t, sd=sd, df_denom=np.inf, distribution="norm"
            )
        df = self._coefficients.contrast_df(matrix) if cov_p is None else np.array([self.df_resid])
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
        use_f, invcov = _flag("use_f", use_f, self.use_t), _square("invcov", invcov, len(matrix))
        cov_p = _square("cov_p", cov_p, matrix.shape[1]) if invcov is None else None
        test = self._coefficients.wald_test(matrix, values, cov_p, invcov, use_f)
        rank, df = test.rank, test.df
        if df_constraints is not None:
            rank = whole_number("df_constraints", df_constraints, least=1)
        statistic = test.statistic if scalar else np.full((1, 1), test.statistic)
        if not use_f:
            return ContrastResults(
                statistic=statistic, df_denom=rank, distribution="chi2", dist_args=(rank,)
            )
        result = ContrastResults(F=test.f_factor * statistic / rank, df_denom=df, df_num=rank)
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

    def compare_lr_test(self, restricted: "CoefficientResults") -> tuple[float, float, int]:
        """The likelihood ratio against a nested fit to the same rows: statistic, p-value and df.

        Fits that the χ² law cannot compare are refused. For a variance, the p-value is too large.
        """
        if not isinstance(restricted, CoefficientResults):
            raise InputTypeError(
                f"restricted must be a fit of this package, not {type(restricted).__name__}."
            )
        return likelihood_ratio(
            (self._fit, restricted._fit),
            (self.model._spec, restricted.model._spec),
            (self.model._source, restricted.model._source),
        )

    @classmethod
    def load(cls, fname: Any) -> NoReturn:
        """Not available: statsmodels would unpickle the file. Use :func:`diffs_mixed.load`."""
        raise OptionError("Saved fits are not pickles. Open them with diffs_mixed.load(path).")


def _flag(name: str, value: Any, default: bool) -> bool:
    if value is not None and not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True, False or None, not {value!r}.")
    return default if value is None else bool(value)


def _square(name: str, given: Any, size: int) -> Array | None:
    if given is None:
        return None
    matrix = np.asarray(given)
    if matrix.shape != (size, size) or matrix.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a {size} × {size} matrix of numbers.")
    return matrix
