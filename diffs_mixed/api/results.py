"""Labelled views of a fit."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults

from diffs_mixed.base.arguments import flag, one_of
from diffs_mixed.base.copies import independent_copy
from diffs_mixed.base.extras import import_extra
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.formula import EvalEnv, caller_environment
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.engine.differences import difference_matrix, require_all_pairs
from diffs_mixed.exceptions import InputError, InputTypeError, OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.reductions import summaries_of
from diffs_mixed.fitting.study.driver import Asked, mixtures_by_count
from diffs_mixed.fitting.updating import Update, read_update
from diffs_mixed.inference import classification, own, tables
from diffs_mixed.inference.bootstrap import BootstrapResults, bootstrap
from diffs_mixed.inference.contrast_results import t_test, wald_test
from diffs_mixed.inference.counts import compare_counts
from diffs_mixed.inference.findings import Findings
from diffs_mixed.inference.homogeneity import HomogeneityTest, homogeneity_test
from diffs_mixed.inference.jackknife import half_panel_bias
from diffs_mixed.inference.nested import likelihood_ratio
from diffs_mixed.inference.survival import hazard_table
from diffs_mixed.prediction import kinds
from diffs_mixed.prediction.cross_validation import cross_validate
from diffs_mixed.prediction.curves import Curves, subgroup_curves
from diffs_mixed.prediction.domain_coefficients import domain_coefficients, subgroup_values
from diffs_mixed.prediction.predictor import SCALES
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.prediction.study import NewDomains
from diffs_mixed.prediction.transfer import TransferResults
from diffs_mixed.report.render import Summary
from diffs_mixed.report.summary import Shown, summarize
from diffs_mixed.report.tidy import Request, tidy
from diffs_mixed.report.two_steps import (
    MembershipResults,
    OutcomeComparison,
    compare_outcome,
    fit_membership,
)
from diffs_mixed.rows import covariates
from diffs_mixed.rows.reading import read_new
from diffs_mixed.rows.source import Rows
from diffs_mixed.storage.fits import write_fits

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MixedTransferResults(LikelihoodModelResults):
    """A fitted model, from :func:`mixed_transfer` or :meth:`MixedTransferModel.fit`.

    The diagnostics, and anything with a value for each row or each two domains, are computed when
    first asked for.

    Attributes
    ----------
    scale : float
        The residual variance σ², averaged over the domains; 1 for a family that has none.
    nobs : int
        The number of rows used.
    model : MixedTransferModel
    """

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
        if fit.study is not None:  # a refit needs its event and weights
            self.model._cohort = fit.study.cohort
        self.scale = self._findings.scale
        self.nobs = int(fit.problem.data.row_counts.sum())
        self.df_resid = self._coefficients.df_resid
        fixed = (*self._layout.common, *self._layout.heterogeneous)
        self.df_model = self._coefficients.rank - (self._layout.constant in fixed)  # as statsmodels
        self.cov_type = "cluster" if fit.cluster_errors else fit.problem.options.cov_type
        self.use_t = fit.cluster_errors is not None or not fit.method.maximises_likelihood

    @property
    def _parts(self) -> tuple[Fit, Encoding, Rows]:
        """What a refit, or a saved file, is made from."""
        return self._fit, self.model._spec, self.model._source

    # Coefficients and their tests, as statsmodels has them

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
        """Standard errors of `alpha`."""
        return self._by_subgroup(self._coefficients.bse)

    @property
    def bse(self) -> pd.Series:
        """Standard errors of `params`."""
        return self._labelled(self._coefficients.bse)

    bse_fe = bse

    @property
    def satterthwaite_df(self) -> pd.Series:
        """The degrees of freedom behind `pvalues` and `conf_int`; infinite if no variance is
        estimated, and `df_resid` without random effects. Under ``cov_type="cluster"`` they are Bell
        and McCaffrey's."""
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
        """Two-sided, on `satterthwaite_df`."""
        return self._labelled(self._coefficients.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − `alpha`."""
        intervals = self._coefficients.intervals(alpha)
        return pd.DataFrame(intervals, self._coefficients.names.copy(), columns=[0, 1])

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses one by one, given as a matrix or a string.

        Each has its own degrees of freedom, in ``df_denom``. With a covariance of your own as
        `cov_p` they are `df_resid`.
        """
        return t_test(self._coefficients, r_matrix, cov_p, self._uses_t("use_t", use_t))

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
        use_f = self._uses_t("use_f", use_f)
        return wald_test(self._coefficients, r_matrix, cov_p, invcov, use_f, df_constraints, scalar)

    def _uses_t(self, name: str, given: Any) -> bool:
        if given is not None and not isinstance(given, bool | np.bool_):
            raise InputTypeError(f"{name} must be True, False or None, not {given!r}.")
        return self.use_t if given is None else bool(given)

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

    def compare_lr_test(self, restricted: "MixedTransferResults") -> tuple[float, float, int]:
        """The likelihood ratio against a nested fit to the same rows: statistic, p-value and df.

        Fits that the χ² law cannot compare are refused. For a variance, the p-value is too large.
        """
        if not isinstance(restricted, MixedTransferResults):
            raise InputTypeError(
                f"restricted must be a fit of this package, not {type(restricted).__name__}."
            )
        for each in (self, restricted):
            each._fit.require_no_study("compare_lr_test")
        return likelihood_ratio(
            (self._fit, restricted._fit),
            (self.model._spec, restricted.model._spec),
            (self.model._source, restricted.model._source),
        )

    @classmethod
    def load(cls, fname: Any) -> NoReturn:
        """Not available: statsmodels would unpickle the file. Use :func:`diffs_mixed.load`."""
        raise OptionError("Saved fits are not pickles. Open them with diffs_mixed.load(path).")

    # The fit and its subgroups

    def fit(self, **options: Any) -> "MixedTransferResults":
        """Refit with these options replaced and the others kept; with none, this same fit."""
        if not options:
            return self
        self._require_whole("fit")
        return self.model._fit(self._fit.asked.but(options))

    def _require_whole(self, what: str) -> None:
        if self._fit.study is not None and len(self._fit.study.responses) > 1:
            raise OptionError(
                f"This is one of several outcomes that share the subgroups. Call {what}() on the "
                "results of them all."
            )

    @property
    def method(self) -> str:
        """The method that found the subgroups."""
        return self._fit.problem.options.method

    @property
    def family(self) -> str:
        """The name of the response's family."""
        return self._fit.problem.options.family

    @property
    def family_params(self) -> pd.Series:
        """A negative or beta binomial's ``theta``, a zero-inflated count's ``zero_share``, the
        ``shift`` of a censored response's log scale, or a two-part family's three."""
        return self._findings.family_table["estimate"].rename(None)

    @property
    def thresholds(self) -> pd.Series | None:
        """Of an ordinal response: P(y ≤ j) = F(threshold j − η). Subgroup 1's intercept is 0."""
        table = self._findings.threshold_table(self.model._spec)
        return None if table is None else table["estimate"].rename("threshold")

    @property
    def _domains(self) -> pd.Index:
        return self._fit.problem.domains.copy()  # its name can be set

    @property
    def subgroups(self) -> pd.Series:
        """The subgroup of each domain."""
        classes = self._fit.classes
        labels = self._fit.names.take(classes.labels)
        return pd.Series(labels, classes.domains.copy(), name="subgroup")

    @property
    def n_subgroups(self) -> int:
        """The number of subgroups."""
        return self._fit.estimate.n_subgroups

    @property
    def shares(self) -> pd.Series:
        """Each subgroup's estimated share of the population."""
        return pd.Series(
            self._fit.population_shares, self._fit.names.copy(), name="share", copy=True
        )

    @property
    def choices(self) -> pd.DataFrame:
        """A row for each argument that was settled from the data, with its value and the reason.

        Passing those values gives the same fit.
        """
        choices = self._fit.choices
        names = pd.Index([choice.name for choice in choices], name="argument")
        return pd.DataFrame([c[1:] for c in choices], names, ["value", "reason"], dtype=object)

    @property
    def n_separated(self) -> int:
        """The count left when subgroups that no gap separates are joined."""
        return self._findings.n_separated

    @property
    def gap_verdict(self) -> str | None:
        """``"separated"`` if a gap divides some of the subgroups; else ``"one spread"`` if the
        domains run on between them, or ``"too few"`` to tell. None for one subgroup."""
        return self._findings.separation.verdict

    @property
    def separated_subgroups(self) -> pd.Series:
        """Each domain's set among the `n_separated`, numbered from 1 by decreasing size."""
        sets = self._findings.separation.joined[self._fit.labels] + 1
        return pd.Series(sets, self._domains, name="subgroup")

    @property
    def cov_re(self) -> pd.DataFrame:
        """Ψ, the covariance of the random effects, averaged over the domains."""
        return self._findings.cov_re

    @property
    def other_cov_re(self) -> dict[Any, pd.DataFrame]:
        """By column of ``other_groups``, the covariance of its random effects."""
        return {level.column: level.cov_re for level in self.model._spec.levels.groups}

    @property
    def other_effects(self) -> dict[Any, pd.DataFrame]:
        """By column of ``other_groups``, the predicted effects of each of its groups."""
        return {g.column: independent_copy(g.effects) for g in self.model._spec.levels.groups}

    @property
    def subgroup_cov_re(self) -> pd.DataFrame:
        """Ψ by subgroup: ``.loc[k]`` is subgroup k's."""
        names, each = list(self._layout.random), self._findings.subgroup_cov_re
        index = pd.MultiIndex.from_product([self._fit.names, names])
        return pd.DataFrame(np.concatenate(each), index, names)

    @property
    def subgroup_scale(self) -> pd.Series:
        """σ² by subgroup."""
        return pd.Series(self._findings.subgroup_scale, self._fit.names.copy(), name="scale")

    @property
    def outliers(self) -> pd.Index | None:
        """Of a robust fit, the index labels of the rows that were all but left out."""
        return None if self._fit.outliers is None else self._fit.outliers.index.copy()

    @property
    def llf(self) -> float:
        """The log-likelihood of this partition, restricted under REML; or of the mixture."""
        return self._fit.llf

    @property
    def aic(self) -> float:
        """As lme4 gives it for this partition, which cannot compare partitions: see `selection`.

        Under ``method="mixture"``, as lcmm gives it.
        """
        return self._findings.aic

    @property
    def bic(self) -> float:
        """Of this partition, so it cannot compare partitions: see `selection`.

        It counts domains after the default search, and otherwise rows, as lme4 does. Under
        ``method="mixture"``, it is as lcmm gives it.
        """
        return self._findings.bic

    @property
    def converged(self) -> bool:
        """Whether the method and the estimation of the variances both converged."""
        return self._fit.estimate.converged and self._fit.grouping.converged

    @property
    def singular(self) -> bool:
        """Whether the estimated Ψ is on the boundary: a zero variance or a perfect correlation."""
        return self._fit.estimate.singular

    @property
    def random_effects(self) -> pd.DataFrame:
        """The predicted u of each domain."""
        effects = self._findings.random_effects
        return pd.DataFrame(effects, index=self._domains, columns=list(self._layout.random))

    # Latent classes: their count, certainty, causes and effects

    @property
    def entropy(self) -> float:
        """Relative entropy: 1 if every label is certain, and 0 if none is better than a guess."""
        return classification.relative_entropy(self._fit)

    @property
    def classification_table(self) -> pd.DataFrame:
        """The mean probabilities (columns) of each subgroup's members (rows)."""
        names = self._fit.names
        table = classification.classification_table(self._fit)
        return pd.DataFrame(table, names.copy(), names.rename("probability of"))

    @property
    def membership_params(self) -> pd.DataFrame:
        """Log odds against the first subgroup: a row for each other one, and a column a term."""
        return classification.membership_tables(self._fit)[0]

    @property
    def membership_bse(self) -> pd.DataFrame:
        """Standard errors of `membership_params`."""
        return classification.membership_tables(self._fit)[1]

    def compare_counts(
        self, counts: Iterable[int] = range(1, 6), n_boot: int = 0, seed: int = 0
    ) -> pd.DataFrame:
        """Fit ``method="mixture"`` at each count, with this fit's other options.

        Parameters
        ----------
        counts
            The table has a row for each: the log-likelihood, information criteria, entropy, the
            smallest subgroup's share and the least diagonal entry of `classification_table`.
        n_boot
            With so many draws, add the bootstrap likelihood-ratio test against one subgroup fewer.
        seed
            Of those draws.
        """
        self._require_whole("compare_counts")
        fit_of = mixtures_by_count([self._settled], self.model._cohort)
        if n_boot:
            self._fit.require_no_study("n_boot")
        return compare_counts(fit_of, counts, n_boot, seed)

    @property
    def _settled(self) -> Asked:
        return self.model._asked(self._fit.problem.options)

    def _rows_with_covariates(self, data: Any, groups: Any) -> Rows:
        if data is None:
            return self.model._source
        return covariates.rows_of(data, self.model._spec, groups)

    def _codes(self, na_values: Any) -> NaValues:
        return self.model._spec.na_values if na_values is None else NaValues.checked(na_values)

    def fit_membership(
        self,
        terms: str,
        data: Any = None,
        *,
        groups: Any = None,
        na_values: Any = None,
        eval_env: EvalEnv = 0,
    ) -> MembershipResults:
        """A multinomial logit for the subgroup, which leaves the subgroups as they are.

        Parameters
        ----------
        terms
            Such as ``"male + age0"``, each constant within a domain.
        data
            Any frame with the groups column, perhaps of one row a domain; by default the fit's.
            A domain that lacks a value in all its rows is left out.
        groups, na_values, eval_env
            As in :func:`mixed_transfer`. The first two are by default the fit's.
        """
        namespace = caller_environment(eval_env).namespace
        rows, domains = self._rows_with_covariates(data, groups), self._fit.classes.domains
        table = covariates.read_terms(rows, terms, domains, namespace, self._codes(na_values))
        return fit_membership(self._findings.two_steps, table)

    def compare_outcome(
        self, column: Any, data: Any = None, *, groups: Any = None, na_values: Any = None
    ) -> OutcomeComparison:
        """The mean of a later outcome in each subgroup, corrected for wrong labels.

        Parameters
        ----------
        column
            With one value a domain: numbers, booleans, or labels, whose shares are compared.
        data, groups, na_values
            As in `fit_membership`.
        """
        rows, domains = self._rows_with_covariates(data, groups), self._fit.classes.domains
        outcome = covariates.read_outcome(rows, column, domains, self._codes(na_values))
        return compare_outcome(self._findings.two_steps, outcome)

    # Events

    @property
    def outcomes(self) -> dict[str, "MixedTransferResults"]:
        """These results by their response, as :class:`MultiOutcomeResults` has several."""
        return {self.model.endog_names: self}

    @property
    def hazards(self) -> pd.DataFrame | None:
        """With ``event=``, each subgroup's Weibull ``scale`` and ``shape`` with standard errors,
        its ``median`` time and its expected number of ``events``. Survival until t is
        exp(−(t / scale) ** shape)."""
        return hazard_table(self._fit)

    def predict_event(self, data: Any, start: Any, horizon: Any, *, groups: Any = None) -> Any:
        """By domain, the chance of the event within `horizon` after `start`, given its rows so far.

        Parameters
        ----------
        data
            Those rows, of new domains or known ones. The event's columns are not read.
        start
            The time until which the domain is known to be free of the event, on the scale of the
            event's time: a number, or a column with one value a domain.
        horizon
            A length of time; or a list of them, which gives a column each.
        groups
            As in `transfer`.
        """
        self._fit.require_event("predict_event")
        return NewDomains([self._predictor], data, groups).event_chances(start, horizon)

    def plot_survival(self) -> "Figure":
        """Each subgroup's survival curve and 95% band, over a Kaplan–Meier estimate in which the
        domains count by their probability of that subgroup."""
        self._fit.require_event("plot_survival")
        return _plots().plot_survival(self._fit)

    # Panels

    @property
    def rho(self) -> float | None:
        """Under ``correlation="ar1"``, the correlation of errors that are `rho_gap` apart."""
        return None if self._fit.serial is None else self._fit.serial.decay.rho

    @property
    def rho_gap(self) -> float | None:
        """The distance in `time` that `rho` is for, in days for dates: the usual gap, often 1."""
        return None if self._fit.serial is None else self._fit.serial.decay.usual_gap

    @property
    def domain_intercepts(self) -> pd.Series | None:
        """Under ``domain_effects=True``, each domain's intercept."""
        return self._predictor.domain_intercepts()

    def jackknife(self) -> pd.Series:
        """`params` less the half-panel estimate of their bias, with the partition held.

        That bias, of order 1/T, comes with an intercept for each domain beside a lagged response.
        It takes the place of the correction that `domain_means` makes.
        """
        self._fit.require_no_study("jackknife")
        return self.params - half_panel_bias(*self._parts)

    # Prediction

    @cached_property
    def _predictor(self) -> kinds.AnyPredictor:
        return kinds.predictor_of(self._coefficients, self.model._spec, self.model._source)

    @cached_property
    def _fittedvalues(self) -> pd.Series:
        return self.predict()

    @property
    def fittedvalues(self) -> pd.Series:
        """`predict` for the rows used, on the data's index."""
        return independent_copy(self._fittedvalues)

    @cached_property
    def _resid(self) -> pd.Series:
        return self._predictor.residuals()

    @property
    def resid(self) -> pd.Series:
        """The response minus `fittedvalues`."""
        return independent_copy(self._resid)

    def predict(
        self,
        data: Any = None,
        level: str = "domain",
        *,
        groups: Any = None,
        subgroup: Any = None,
        exog: Any = None,
        which: str = "mean",
    ) -> pd.Series:
        """The predicted mean of each row, on the data's index; NaN for an incomplete row.

        Parameters
        ----------
        data
            A frame, which needs no response; by default the rows of the fit. A Dask frame gives a
            lazy Series. For a model made from arrays, a dict of its arguments ``exog``,
            ``exog_het``, ``exog_re`` and ``groups``.
        level
            ``"domain"`` for Xβ + Zα + Ru, ``"subgroup"`` for Xβ + Zα, or ``"population"`` for α
            averaged over the domains, or over those with the row's membership terms. Unseen
            domains get the last, with one warning.
        groups
            The rows' domains, if they are not under the name that the fit was given.
        subgroup
            Give this subgroup's mean curve Xβ + Zα_k in every row. `data` then needs no domains.
        exog
            statsmodels' name for `data`.
        which
            ``"mean"`` is on the response's scale, and averages over what is unknown of the domain.
            ``"linear"`` is on the link's. ``"prob"`` is a frame of each category's chance.
        """
        if exog is not None and data is not None:
            raise OptionError("exog is another name for data. Pass only one of them.")
        data = data if exog is None else exog
        predictor, level = self._predictor_for(subgroup, level)
        return predictor.predict(data, level, groups, one_of("which", which, SCALES))

    def _predictor_for(self, subgroup: Any, level: str) -> tuple[kinds.AnyPredictor, str]:
        if subgroup is None:
            return self._predictor, level
        one_of("level beside subgroup=:", level, ("domain", "subgroup"))
        return self._predictor.of_subgroup(subgroup), "subgroup"

    def get_prediction(
        self,
        data: Any = None,
        level: str = "domain",
        *,
        groups: Any = None,
        weights: Any = None,
        subgroup: Any = None,
    ) -> PredictionResults:
        """`predict` with standard errors and intervals.

        `weights` are those of new observations: by default the fit's column. If the fit is
        weighted, intervals for an observation need them.
        """
        predictor, level = self._predictor_for(subgroup, level)
        return kinds.prediction(predictor, data, level, groups, weights)

    def transfer(
        self, data: Any, assign: str = "likelihood", *, groups: Any = None, weights: Any = None
    ) -> TransferResults:
        """Place new domains among the subgroups, from one row each or more, with no refit.

        Parameters
        ----------
        data
            Their rows, with the response. A domain that the fit knows is placed afresh, from
            these rows alone.
        assign
            ``"likelihood"`` takes the most probable subgroup, and predicts with an average over
            all. ``"residual"`` takes the one with the least squared error of Xβ + Zα, and
            ``"nearest"`` the α nearest to the domain's own θ, as the paper does; these two predict
            with that subgroup alone, unless the domain is far from all.
        groups, weights
            As in :func:`mixed_transfer`, if they are not under the names that the fit was given.
        """
        if not self._fit.has_event:
            return kinds.transfer(self._predictor, data, assign, groups, weights)
        new = NewDomains([self._predictor], data, groups, weights)
        return new.transfers(assign)[self.model.endog_names]

    # Diagnostics

    @property
    def membership(self) -> pd.DataFrame:
        """The probability of each subgroup, by domain."""
        classes, names = self._fit.classes, self._fit.names.copy()
        return pd.DataFrame(classes.membership.T, classes.domains.copy(), names, copy=True)

    @property
    def domains(self) -> pd.DataFrame:
        """By domain: its subgroup, rows, probability, and χ² distance from the subgroup."""
        return independent_copy(self._findings.domain_table)

    @property
    def domain_params(self) -> pd.DataFrame:
        """Each domain's own θ; NaN where its rows cannot estimate a coefficient."""
        return independent_copy(self._findings.own_tables[0])

    @property
    def domain_bse(self) -> pd.DataFrame:
        """Standard errors of `domain_params` as estimates of α, so with Ψ included."""
        return independent_copy(self._findings.own_tables[1])

    def domain_table(
        self, term: str, alpha: float = 0.05, exponentiate: bool = False
    ) -> pd.DataFrame:
        """Each domain's predicted coefficient of `term`: its subgroup's plus its random effect.

        The ``estimate`` averages over the subgroups that the domain may be in. Its ``se`` and the
        interval from ``lower`` to ``upper`` allow for that, and for the errors of α and β. An
        intercept includes what any domain means add. `exponentiate` turns logs into ratios.
        """
        return domain_coefficients(self._coefficients, term, alpha, exponentiate)

    @property
    def penalized_params(self) -> pd.DataFrame | None:
        """By domain, the penalised estimates of a method that has them."""
        params = self._fit.grouping.penalized_params
        return None if params is None else independent_copy(params)

    @property
    def selection(self) -> pd.DataFrame:
        """A row for each candidate that the method weighed; a lower criterion is better."""
        return independent_copy(self._fit.grouping.selection)

    @cached_property
    def _delta(self) -> pd.DataFrame:
        require_all_pairs(len(self._domains), "delta", "Use pairwise_tests(domains=[...]).")
        delta = difference_matrix(self._fit.own)
        return pd.DataFrame(delta, index=self._domains, columns=self._domains, copy=False)

    @property
    def delta(self) -> pd.DataFrame:
        """‖δ_ij‖² for every two domains; limited to 10,000 domains."""
        return independent_copy(self._delta)

    def standardized_difference(self, i: Any, j: Any) -> pd.Series:
        """The vector δ_ij of two domains, by the symmetric root of their covariance."""
        delta = own.standardized_difference(self._fit, *self._fit.positions([i, j]))
        return pd.Series(delta, index=list(self._layout.heterogeneous))

    def pairwise_tests(self, domains: Iterable[Any] | None = None) -> pd.DataFrame:
        """The χ² test that two domains share α, for every two of `domains` (default: all)."""
        return tables.pairwise_table(self._fit, domains)

    @property
    def subgroup_tests(self) -> pd.DataFrame:
        """By subgroup, whether it holds together."""
        return independent_copy(self._findings.within_table)

    @property
    def separation_tests(self) -> pd.DataFrame:
        """For each two subgroups, how far apart they are and whether a gap separates them."""
        return independent_copy(self._findings.between_table)

    # Reporting, saving and updating

    def summary(
        self, alpha: float = 0.05, *, title: str | None = None, omit: str | Iterable[str] = ()
    ) -> Summary:
        """The fit on a page, as text, HTML or LaTeX, with intervals of level 1 − `alpha`.

        `omit` names terms, coefficients or columns to leave out, such as ``"C(year)"``.
        """
        return summarize([self._shown], alpha, title, omit)

    @property
    def _shown(self) -> Shown:
        return Shown(self._findings, self.model._spec, self.model._source)

    def tidy(self, alpha: float = 0.05, exponentiate: bool = False) -> pd.DataFrame:
        """Every estimate, one a row, with intervals of level 1 − `alpha`.

        `exponentiate` turns log odds and log rates into ratios, and adds a column that says which
        rows those are.
        """
        return tidy(Request(self._findings, self.model._spec, alpha), exponentiate)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its rows, as one file of plain data for :func:`load`."""
        write_fits(path, [self._parts])

    def update(
        self, data: Any, *, groups: Any = None, weights: Any = None, subgroups: Any = None
    ) -> "MixedTransferResults":
        """The fit to the old rows and these, with the same options. This fit stays as it is.

        It needs no old rows, and keeps none. The search is run again, so domains can change
        their subgroup, but the subgroups keep their numbers. ρ and the rule for wild rows are held.
        Another family than the Gaussian, other groups, time effects and clusters do need the old
        rows, and keep them for the next update.

        Parameters
        ----------
        data
            New rows of known domains or of new ones. They are read by the fit's encoding. Under
            AR(1) errors a fit without its rows gains from each known domain's last fitted row,
            which is not counted again.
        groups, weights
            As in :func:`mixed_transfer`, if they are not under the names that the fit was given.
        subgroups
            If the fit's partition was given, the labels of new domains.
        """
        self._require_whole("update")
        update = self._read_update(data, groups, weights, subgroups)
        model = self.model._with(update.spec, update.reductions)
        model._cohort = model._cohort.read(data, groups, update.spec, [update.new_rows])
        return model._fit(update.options)

    def _read_update(self, data: Any, groups: Any, weights: Any, subgroups: Any) -> Update:
        return read_update(*self._parts, data, groups, weights, subgroups)

    def cross_validate(self, n_rows: int = 3, n_folds: int = 5, seed: int = 0) -> pd.DataFrame:
        """Do subgroups help `transfer`? Hold out domains, show `n_rows` of each, score the rest.

        The rows are this ``"fit"``, the mixed model with one subgroup (``"gls"``) and pooled least
        squares (``"ols"``). The columns are ``rmse``, its standard error ``rmse_se``, that of its
        difference from the first row, ``difference_se``, and the ``coverage`` of 95% intervals.
        For another family than the Gaussian the last row is the pooled ``"glm"``, and the columns
        are ``log_loss``, ``log_loss_se`` and ``difference_se``.
        """
        self._fit.require_no_study("cross_validate")
        return cross_validate(*self._parts, n_rows, n_folds, seed)

    def remove_data(self) -> None:
        """Let go of the rows, so that a pickle holds none. The fit then acts as a loaded one."""
        fit, spec, source = self._parts
        spec.require_no_rows()
        if fit.grouping.names is not None:  # they may have been given row by row
            options = replace(fit.problem.options, subgroups=self.subgroups)
            fit = replace(fit, problem=replace(fit.problem, options=options))
        fit, rows = fit.without_rows(), source.absent("remove_data() has removed")
        model = self.model._with(spec, summaries_of(fit, rows))
        self.__dict__.clear()
        MixedTransferResults.__init__(self, model, fit)

    # Resampling

    def homogeneity_test(self, n_boot: int = 199, seed: int = 0) -> HomogeneityTest:
        """Are there subgroups at all? Searches the data and draws from one population alike."""
        self._fit.require_no_study("homogeneity_test")
        return homogeneity_test(self._fit, n_boot, seed)

    def bootstrap(self, n_boot: int = 199, seed: int = 0) -> BootstrapResults:
        """Intervals for β and α that allow for wrong labels, and each domain's stability."""
        self._fit.require_no_study("bootstrap")
        return bootstrap(self._fit, self.params, n_boot, seed)

    # Plots

    def plot_delta(self) -> "Figure":
        """The heat map of ‖δ_ij‖², ordered by subgroup."""
        return _plots().plot_delta(self._fit)

    def plot_subgroups(self, terms: Iterable[str] | None = None) -> "Figure":
        """The domains' own estimates of `terms`, with each α_k and its spread."""
        return _plots().plot_subgroups(self._findings, terms)

    def plot_domains(
        self,
        term: str,
        alpha: float = 0.05,
        exponentiate: bool = False,
        *,
        domains: Iterable[Any] | None = None,
    ) -> "Figure":
        """A forest plot of `domain_table`, for all `domains` or some. Up to 80 are all named."""
        table = self.domain_table(term, alpha, exponentiate)
        table = table if domains is None else table.iloc[np.unique(self._fit.positions(domains))]
        centres = subgroup_values(self._coefficients, term)
        centres = np.exp(centres) if exponentiate else centres
        return _plots().plot_domains(self._fit, table, centres, term, alpha, exponentiate)

    def plot_trajectories(
        self,
        x: Any = None,
        data: Any = None,
        *,
        at: Mapping[Any, Any] | None = None,
        panels: bool = False,
    ) -> "Figure":
        """Each subgroup's curve and 95% band against the column `x`, by default the fit's `time`.

        Other covariates are held at the values in `at`, such as ``{"male": 1}``, or else at
        typical ones; the caption states them. `panels` gives each subgroup its own. `data` gives
        the rows to draw, for a fit that is loaded or came from Dask.
        """
        return _plots().plot_trajectories([self._curves(x, data, at)], flag("panels", panels))

    def _curves(self, x: Any, data: Any, at: Any) -> tuple[Fit, Curves]:
        spec = replace(self.model._spec.without_membership(), weighted=False)
        rows = self.model._source if data is None else read_new(spec, data, domains=self._domains)
        return self._fit, subgroup_curves(self._predictor, rows, x, at)

    def plot_diagnostics(self) -> "Figure":
        """‖δ_ij‖² within and between subgroups against χ²."""
        return _plots().plot_diagnostics(self._fit)

    def plot_selection(self) -> "Figure":
        """The criterion by count."""
        return _plots().plot_selection(self._fit)

    def plot_map(self, locations: pd.DataFrame) -> "Figure":
        """The subgroups on a map, from `longitude` and `latitude` by domain."""
        return _plots().plot_map(self._fit, locations)


def _plots() -> ModuleType:
    """Imported only when a plot is asked for, since matplotlib is optional and slow to load."""
    import_extra("matplotlib", "plot")
    from diffs_mixed.report import plots

    return plots
