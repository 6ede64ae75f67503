"""Labelled views of a fit."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from diffs_mixed import updating
from diffs_mixed._arguments import one_of
from diffs_mixed._copies import independent_copy
from diffs_mixed._parallel import tuned_numpy
from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import InputError, InputTypeError, OptionError
from diffs_mixed.inference import own, tables
from diffs_mixed.inference.bootstrap import BootstrapResults, bootstrap
from diffs_mixed.inference.homogeneity import HomogeneityTest, homogeneity_test
from diffs_mixed.lmm.differences import difference_matrix, require_all_pairs
from diffs_mixed.options import checked_options
from diffs_mixed.panel_results import PanelResults
from diffs_mixed.prediction.curves import subgroup_curves
from diffs_mixed.prediction.predictor import Predictor
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.prediction.transfer import TransferResults
from diffs_mixed.reductions import refittable
from diffs_mixed.report import plots
from diffs_mixed.report.render import Summary
from diffs_mixed.report.summary import summarize
from diffs_mixed.rows.absent import AbsentRows
from diffs_mixed.rows.reading import read_new
from diffs_mixed.storage.fits import write_fit
from diffs_mixed.validation import cross_validate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MixedTransferResults(PanelResults):
    """A fitted model, from :func:`mixed_transfer` or :meth:`MixedTransferModel.fit`.

    The diagnostics, and anything with a value for each row or each two domains, are computed when
    first asked for.

    Attributes
    ----------
    scale : float
        The residual variance σ², averaged over the domains.
    nobs : int
        The number of rows used.
    model : MixedTransferModel
    """

    def fit(self, **options: Any) -> "MixedTransferResults":
        """Refit with these options replaced and the others kept; with none, this same fit."""
        if not options:
            return self
        return self.model._fit(checked_options(self._fit.problem.options.as_dict() | options))

    @property
    def method(self) -> str:
        """The method that found the subgroups."""
        return self._fit.problem.options.method

    @property
    def _domains(self) -> pd.Index:
        return self._fit.problem.domains.copy()  # its name can be set

    @property
    def subgroups(self) -> pd.Series:
        """The subgroup of each domain."""
        return pd.Series(self._fit.names.take(self._fit.labels), self._domains, name="subgroup")

    @property
    def n_subgroups(self) -> int:
        """The number of subgroups."""
        return self._fit.estimate.n_subgroups

    @property
    def n_separated(self) -> int:
        """The count left when subgroups that no gap separates are joined."""
        return self._findings.n_separated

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
        """Under ``robust=True``, the index labels of the rows that were all but left out."""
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
        """As lme4 gives it for this partition, which cannot compare partitions: see `selection`.

        Under ``method="mixture"``, as lcmm gives it.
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

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(
            self._fit, self.model._spec, self._coefficients.errors, self.model._source
        )

    @cached_property
    def _fittedvalues(self) -> pd.Series:
        return self.predict()

    @property
    def fittedvalues(self) -> pd.Series:
        """Xβ + Zα + Ru for the rows used, on the data's index."""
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
        """
        if exog is not None and data is not None:
            raise OptionError("exog is another name for data. Pass only one of them.")
        data = data if exog is None else exog
        predictor, level = self._predictor_for(subgroup, level)
        return predictor.predict(data, level, groups)

    def _predictor_for(self, subgroup: Any, level: str) -> tuple[Predictor, str]:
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
        return PredictionResults(predictor, data, level, groups, weights)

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
            with that subgroup alone.
        groups, weights
            As in :func:`mixed_transfer`, if they are not under the names that the fit was given.
        """
        return TransferResults(self._predictor, data, assign, groups, weights)

    @property
    def membership(self) -> pd.DataFrame:
        """The probability of each subgroup, by domain."""
        return pd.DataFrame(
            self._fit.membership.T, self._domains, self._fit.names.copy(), copy=True
        )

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

    def _positions(self, domains: Iterable[Any]) -> Array:
        labels = list(domains) if pd.api.types.is_list_like(domains) else [domains]
        if not all(map(pd.api.types.is_hashable, labels)):
            raise InputTypeError(
                "A domain is named by one label, or by a tuple if groups has several columns. "
                f"The fit's domains are {quoted(self._domains[:3])}, ..."
            )
        # As tuples, so that one of another length is unknown and not matched in part.
        wanted = pd.Index(labels, tupleize_cols=False)
        positions = self._domains.to_flat_index().get_indexer(wanted)
        if (positions < 0).any():
            unknown = [labels[at] for at in np.flatnonzero(positions < 0)]
            raise InputError(
                f"The fit has no domain {quoted(unknown)}. Its domains are "
                f"{quoted(self._domains[:3])}, ..."
            )
        return positions

    def standardized_difference(self, i: Any, j: Any) -> pd.Series:
        """The vector δ_ij of two domains, by the symmetric root of their covariance."""
        delta = own.standardized_difference(self._fit, *self._positions([i, j]))
        return pd.Series(delta, index=list(self._layout.heterogeneous))

    def pairwise_tests(self, domains: Iterable[Any] | None = None) -> pd.DataFrame:
        """The χ² test that two domains share α, for every two of `domains` (default: all)."""
        everything = np.arange(len(self._domains))
        positions = everything if domains is None else np.unique(self._positions(domains))
        require_all_pairs(len(positions), "pairwise_tests", "Pass fewer as domains=[...].")
        return tables.pairwise_table(self._fit, positions)

    @property
    def subgroup_tests(self) -> pd.DataFrame:
        """By subgroup, whether it holds together."""
        return independent_copy(self._findings.within_table)

    @property
    def separation_tests(self) -> pd.DataFrame:
        """For each two subgroups, how far apart they are and whether a gap separates them."""
        return independent_copy(self._findings.between_table)

    def summary(self, alpha: float = 0.05, *, title: str | None = None) -> Summary:
        """The fit on a page, as text, HTML or LaTeX, with intervals of level 1 − `alpha`."""
        return summarize(self._findings, self.model._spec, self.model._source, alpha, title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its rows, as one file of plain data for :func:`load`."""
        write_fit(path, self._fit, self.model._spec, self.model._source)

    def update(
        self, data: Any, *, groups: Any = None, weights: Any = None, subgroups: Any = None
    ) -> "MixedTransferResults":
        """The fit to the old rows and these, with the same options. This fit stays as it is.

        It needs no old rows, and keeps none. The search is run again, so domains can change
        their subgroup, but the subgroups keep their numbers.

        Parameters
        ----------
        data
            New rows of known domains or of new ones. They are read by the fit's encoding.
        groups, weights
            As in :func:`mixed_transfer`, if they are not under the names that the fit was given.
        subgroups
            If the fit's partition was given, the labels of new domains.
        """
        updating.require_updatable(self._fit)
        lone = self.model._source.lone
        known = self._domains if lone is None else self._domains.append(lone.index)
        rows = read_new(
            self.model._spec,
            data,
            groups=groups,
            weights=weights,
            domains=known,
            to_fit=True,
        )
        options = replace(
            self._fit.problem.options, subgroups=updating.known_labels(self._fit, rows, subgroups)
        )
        with tuned_numpy():
            reduction = updating.with_new_rows(self._fit, self.model._source, rows)
        model = self.model._without_rows(reduction.rows, reduction)
        model._spec = replace(model._spec, weighted=model._spec.weighted or weights is not None)
        return model._fit(options)

    def cross_validate(self, n_rows: int = 3, n_folds: int = 5, seed: int = 0) -> pd.DataFrame:
        """Do subgroups help `transfer`? Hold out domains, show `n_rows` of each, score the rest.

        The rows are this ``"fit"``, the mixed model with one subgroup (``"gls"``) and pooled least
        squares (``"ols"``). The columns are ``rmse``, its standard error ``rmse_se``, that of its
        difference from the first row, ``difference_se``, and the ``coverage`` of 95% intervals.
        """
        return cross_validate(
            self._fit, self.model._spec, self.model._source, n_rows, n_folds, seed
        )

    def remove_data(self) -> None:
        """Let go of the rows, so that a pickle holds none. The fit then acts as a loaded one."""
        fit, source = self._fit, self.model._source
        self.model._spec.require_no_rows()
        if fit.grouping.names is not None:  # they may have been given row by row
            options = replace(fit.problem.options, subgroups=self.subgroups)
            fit = replace(fit, problem=replace(fit.problem, options=options))
        if fit.serial is not None:
            fit = replace(fit, serial=fit.serial.without_rows())
        rows = AbsentRows.of(source, "remove_data() has removed")
        model = self.model._without_rows(rows, refittable(fit, rows))
        self.__dict__.clear()
        super().__init__(model, fit)

    def homogeneity_test(self, n_boot: int = 199, seed: int = 0) -> HomogeneityTest:
        """Are there subgroups at all? Repeats the search on draws from the one-subgroup fit."""
        return homogeneity_test(self._fit, n_boot, seed)

    def bootstrap(self, n_boot: int = 199, seed: int = 0) -> BootstrapResults:
        """Intervals for β and α that allow for wrong labels, and each domain's stability."""
        return bootstrap(self._fit, self.params, n_boot, seed)

    def plot_delta(self) -> "Figure":
        """The heat map of ‖δ_ij‖², ordered by subgroup."""
        return plots.plot_delta(self._fit)

    def plot_subgroups(self, terms: Iterable[str] | None = None) -> "Figure":
        """The domains' own estimates of `terms`, with each α_k and its spread."""
        return plots.plot_subgroups(self._findings, terms)

    def plot_trajectories(self, x: Any = None, data: Any = None) -> "Figure":
        """Each subgroup's curve and 95% band against the column `x`, by default the fit's `time`.

        Other covariates are held at typical values, which the caption states. `data` gives the
        rows to draw, for a fit that is loaded or came from Dask.
        """
        spec = replace(self.model._spec.without_membership(), weighted=False)
        rows = self.model._source if data is None else read_new(spec, data, domains=self._domains)
        return plots.plot_trajectories(self._fit, subgroup_curves(self._predictor, rows, x))

    def plot_diagnostics(self) -> "Figure":
        """‖δ_ij‖² within and between subgroups against χ²."""
        return plots.plot_diagnostics(self._fit)

    def plot_selection(self) -> "Figure":
        """The criterion by count."""
        return plots.plot_selection(self._fit)

    def plot_map(self, locations: pd.DataFrame) -> "Figure":
        """The subgroups on a map, from `longitude` and `latitude` by domain."""
        return plots.plot_map(self._fit, locations)
