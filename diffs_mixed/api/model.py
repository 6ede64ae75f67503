"""The model: check the options, then run the stages in order."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Self

from diffs_mixed.api.outcomes import MultiOutcomeModel, MultiOutcomeResults, by_outcome, outcomes_of
from diffs_mixed.api.results import MixedTransferResults
from diffs_mixed.base.options import FitOptions, checked_options
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.formula import EvalEnv, caller_environment
from diffs_mixed.exceptions import naming_outcome
from diffs_mixed.fitting.driver import require_possible
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.notes import warn_of
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reductions, summaries_of
from diffs_mixed.fitting.study.driver import Asked, run
from diffs_mixed.rows.cohort import Cohort
from diffs_mixed.rows.reading import read_arrays, read_frame
from diffs_mixed.rows.source import DomainDesign, Rows
from diffs_mixed.storage.fits import read_fits


class MixedTransferModel:
    """A mixed model whose domains fall into subgroups.

    In domain i, ``y = X β + Z α_k + R u + ε``, where k is the domain's subgroup,
    ``u ~ N(0, Ψ)`` and ``ε ~ N(0, σ² / w)``. For another family than the Gaussian, the
    first three terms are the linear predictor.

    Parameters
    ----------
    endog
        The response.
    exog
        The global columns X, or None. No intercept is added.
    exog_het
        The heterogeneous columns Z.
    groups
        Each row's domain.
    exog_re
        The random columns R. Z by default; an array with no columns for none.
    weights
        Precision weights w. A row of weight zero is dropped.
    missing
        ``"drop"`` or ``"raise"``.
    na_values
        As in :func:`mixed_transfer`.
    """

    _described = FitOptions()  # with the family that `from_formula` was given
    _cohort = Cohort.asked(None, None)

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_het: Any,
        groups: Any,
        exog_re: Any = None,
        weights: Any = None,
        missing: str = "drop",
        na_values: Any = None,
    ) -> None:
        spec, rows = read_arrays(
            endog, exog, exog_het, groups, exog_re, weights, missing, na_values
        )
        self._spec, self._reductions = spec, Reductions(rows)

    @classmethod
    def from_formula(
        cls,
        formula: str | Sequence[str],
        data: Any,
        *,
        groups: Any,
        weights: Any = None,
        missing: str = "drop",
        na_values: Any = None,
        eval_env: EvalEnv = 0,
        time: Any = None,
        membership: str | None = None,
        domain_effects: bool = False,
        family: Any = "auto",
        link: str | None = None,
        limits: tuple[float | None, float | None] | None = None,
        trials: str | None = None,
        offset: str | None = None,
        exposure: str | None = None,
        other_groups: Any = None,
        clusters: Any = None,
        time_effects: bool = False,
        event: Sequence[Any] | None = None,
        sampling_weights: Any = None,
    ) -> Any:
        """Build a model from ``response ~ global | heterogeneous | random``.

        The arguments are those of :func:`mixed_transfer`.
        """
        cohort = Cohort.asked(event, sampling_weights)
        namespace = caller_environment(eval_env).namespace
        formulas, responses = outcomes_of(formula)
        laws = by_outcome({"family": family, "link": link, "limits": limits}, responses)
        columns = {"weights": weights, "trials": trials, "offset": offset, "exposure": exposure}
        models = []
        each = zip(formulas, responses, laws, by_outcome(columns, responses), strict=True)
        for text, response, law, own in each:
            with naming_outcome(response, len(responses)):
                model = cls.__new__(cls)
                model._described = checked_options(law)
                spec, rows = read_frame(
                    text,
                    data,
                    groups=groups,
                    missing=missing,
                    na_values=na_values,
                    time=time,
                    membership=membership,
                    domain_effects=domain_effects,
                    other_groups=other_groups,
                    clusters=clusters,
                    time_effects=time_effects,
                    namespace=namespace,
                    **own,
                )
            models.append(model._with(spec, Reductions(rows)))
        first = models[0]
        first._cohort = cohort.read(data, groups, first._spec, [m._source for m in models])
        return first if len(models) == 1 else MultiOutcomeModel(models)

    def _with(self, spec: Encoding, reductions: Reductions) -> Self:
        """A copy that has this encoding and these rows."""
        model = copy.copy(self)
        model._spec, model._reductions = spec, reductions
        return model

    @property
    def _source(self) -> Rows:
        return self._reductions.source

    @property
    def formula(self) -> str | None:
        """The formula, or None for a model made from arrays."""
        return self._spec.formula

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self._spec.layout.response

    def domain_design(self, domain: Any) -> DomainDesign:
        """One domain's rows, as labelled ``y``, ``X``, ``Z``, ``R`` and ``weights``."""
        return self._source.domain_design(domain)

    def fit(self, **options: Any) -> MixedTransferResults:
        """Find the subgroups and estimate the model.

        The default method settles each ``"auto"`` from the data; see ``results.choices``. With
        another method or with `subgroups`, it means the textbook model.

        Parameters
        ----------
        family : str, default "auto"
            ``"gaussian"``, ``"binomial"``, ``"beta-binomial"``, ``"poisson"``,
            ``"negative-binomial"``, ``"zero-inflated-poisson"``, ``"ordinal"``, ``"censored"`` or
            ``"two-part"``; or the statsmodels family of that name. ``"auto"`` leaves the Gaussian
            only where it would mislead.
        link : str, optional
            ``"logit"``, the default, or ``"probit"`` for a binomial, beta-binomial or ordinal one.
            A censored one takes ``"log"`` for skewed amounts.
        limits : tuple, optional
            ``(lower, upper)`` of a censored response, with None for an open side. By default, the
            ends at which its values pile up.
        method : str, default "diffs"
            Or ``"mixture"`` (maximum likelihood, as in lcmm), ``"least-squares"`` (the partition
            with the least sum of squares), ``"diffs-paper"`` (as published), ``"gls"`` (one
            subgroup), ``"kmeans"``, ``"cd-fusion"`` or ``"metag"``.
        nu : float, default 0.001
            Level of the χ² threshold, for ``"diffs-paper"`` and the diagnostics.
        n_subgroups : int, optional
            Fix the count.
        require_gap : bool, default False
            Merge found subgroups that no gap separates.
        subgroups : column name, dict or Series, optional
            A known partition, by column, as a Series on the data's rows, or from domain to label.
        cov_structure : str, default "auto"
            Of Ψ. ``"unstructured"``, ``"diagonal"`` and ``"isotropic"`` apply to the columns as
            written.
        cov_re : matrix or float, optional
            A known Ψ, held fixed. One number stands for that multiple of the identity.
        scale : float, optional
            A known σ², held fixed.
        reml : bool, default True
            False for maximum likelihood.
        cov_type : str, default "auto"
            ``"nonrobust"``, or ``"cluster"``: a sandwich by domain, corrected for few domains.
        re_var : str, default "auto"
            Whether Ψ is ``"common"`` to the subgroups, ``"proportional"`` (a multiple of one matrix
            in each) or free in each ``"subgroup"``. ``"auto"`` leaves that to the default method's
            search, and means ``"common"`` wherever there is none.
        resid_var : str, default "auto"
            Whether σ² is ``"common"``, one for each ``"subgroup"``, or one for each ``"domain"``,
            shrunk together. ``"auto"`` chooses between the first two, as for `re_var`.
        robust : bool or float, default "auto"
            Give almost no weight to responses that are off by 5 standard deviations, or by the
            number given. It is meant for up to 5% of them. See ``results.outliers``.
        correlation : str or None, default "auto"
            ``"ar1"``: a domain's errors correlate as ρ to the power of their distance in `time`.
        domain_means : list of str, False or "auto", default "auto"
            Terms whose means by domain join the global terms, as ``domain_mean(x)``. A list also
            mends the bias of any lagged response, which it may name. ``"auto"`` takes a term whose
            coefficient its mean clearly moves, and any lagged response.
        common_shocks : bool, default "auto"
            Under `domain_effects`, give each domain its own loadings on the means by time, as in
            Pesaran's common correlated effects. ``"auto"`` tries that beside `time_effects`.
        seed : int, default 0
            Of the diagnostics' simulations, and of other methods' random starts. The default
            method's answer does not depend on it.
        """
        return self._fit(self._described.but(options))

    def _fit(self, options: FitOptions) -> MixedTransferResults:
        plan, fit = run([self._asked(options)], self._cohort)[0]
        warn_of(fit)
        return self._results(plan, fit)

    def _asked(self, options: FitOptions) -> Asked:
        return self._spec, self._reductions, options

    def _results(self, plan: Plan, fit: Fit) -> MixedTransferResults:
        return MixedTransferResults(self._with(plan.spec, plan.reductions), fit)


def mixed_transfer(
    formula: str | Sequence[str],
    data: Any,
    *,
    groups: Any,
    weights: Any = None,
    missing: str = "drop",
    na_values: Any = None,
    eval_env: EvalEnv = 0,
    time: Any = None,
    membership: str | None = None,
    domain_effects: bool = False,
    family: Any = "auto",
    link: str | None = None,
    limits: tuple[float | None, float | None] | None = None,
    trials: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    other_groups: Any = None,
    clusters: Any = None,
    time_effects: bool = False,
    event: Sequence[Any] | None = None,
    sampling_weights: Any = None,
    **fit_options: Any,
) -> Any:
    """Find which domains behave alike, and estimate the mixed model given those subgroups.

    Parameters
    ----------
    formula
        ``response ~ global | heterogeneous | random``; the last two parts are optional. With a
        list of formulas the outcomes share their subgroups, and the results are a
        :class:`MultiOutcomeResults`. What concerns one outcome, such as `family`, `trials` or
        `robust`, may then be a dict by response; `family` may also be a list.
    data
        A pandas, polars or Dask frame, or a pyarrow table.
    groups
        What identifies a domain: a column, an index level, a list of columns, an array or a Series.
    weights
        Precision weights: a column, an array or a Series.
    missing
        ``"drop"`` incomplete rows, or ``"raise"``.
    na_values
        Codes for "missing", as in pandas: a list, or a dict of lists by column. They also serve new
        rows. An undeclared code such as -99 or 999 is refused; ``[]`` says that there are none.
    eval_env
        Where the formula's functions are looked up: frames above the caller, or a patsy
        ``EvalEnvironment``.
    time
        The column or index level of each row's time, as numbers, dates or periods. It gives the
        formula ``lag(x, n=1)`` and ``diff(x, n=1)``, and is needed for ``correlation="ar1"``.
    membership
        Terms, such as ``"male + age0"``, of a multinomial logit for the subgroup. They must be
        constant within each domain. By default the global terms that are so are tried, and
        ``"1"`` forbids that.
    domain_effects
        Give each domain a fixed intercept, in place of the formula's intercept in every part.
    family, link, limits
        The response's law, which by default the data decide. See :meth:`MixedTransferModel.fit`.
    trials
        The column of a binomial response's trials. The response then counts the successes.
    offset, exposure
        A column that is added to the linear predictor, or one whose log is.
    other_groups
        Further random effects, above the domains, below them or across them: a column, a list of
        columns, or a dict from column to terms of the formula, as in ``{"school": "year"}``. Each
        has an intercept. By default the columns of ``groups=[a, b]`` are tried; ``[]`` forbids it.
    clusters
        One column or two, by which the standard errors are clustered. For another family than the
        Gaussian the count allows for them too, and by default those of `groups` are tried.
    time_effects
        Give each `time` a fixed intercept, which is not among ``params``.
    event
        The columns ``(time, happened)``, or ``(entry, time, happened)`` for a delayed entry, of an
        event such as death or drop-out. Each subgroup has its own Weibull hazard.
    sampling_weights
        The column that says how many domains of the population each stands for.
    **fit_options
        See :meth:`MixedTransferModel.fit`.
    """
    options = {"family": family, "link": link, "limits": limits, **fit_options}
    # So that a slip in the options is refused before the data are read.
    for own in by_outcome(options, outcomes_of(formula)[1]):
        require_possible(checked_options(own), time is not None, membership is not None)
    env = caller_environment(eval_env)
    model = MixedTransferModel.from_formula(
        formula,
        data,
        groups=groups,
        weights=weights,
        missing=missing,
        na_values=na_values,
        eval_env=env,
        time=time,
        membership=membership,
        domain_effects=domain_effects,
        trials=trials,
        offset=offset,
        exposure=exposure,
        other_groups=other_groups,
        clusters=clusters,
        time_effects=time_effects,
        event=event,
        sampling_weights=sampling_weights,
    )
    return model.fit(**options)


def load(path: str | os.PathLike[str], eval_env: EvalEnv = 0) -> Any:
    """Open a file from :meth:`MixedTransferResults.save`.

    Loading runs no code from the file. Predicting and transferring evaluate its formula, so do
    those only with a file that you trust.

    Parameters
    ----------
    path
        The file.
    eval_env
        Where the formula's functions are looked up: frames above the caller, or a patsy
        ``EvalEnvironment``.
    """
    blank = MixedTransferModel.__new__(MixedTransferModel)
    each = [
        MixedTransferResults(blank._with(spec, summaries_of(fit, rows)), fit)
        for fit, spec, rows in read_fits(path, caller_environment(eval_env).namespace)
    ]
    return each[0] if len(each) == 1 else MultiOutcomeResults(each)
