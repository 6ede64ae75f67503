"""The model: check the options, then run the stages in order."""

import os
from dataclasses import replace
from typing import Any, NamedTuple, Self

from diffs_mixed._parallel import serial_blas
from diffs_mixed._typing import Array
from diffs_mixed._warn import warn
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.formula import EvalEnv, caller_environment
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fit import Fit
from diffs_mixed.lmm.basis import Basis
from diffs_mixed.lmm.covariance import variance_model
from diffs_mixed.lmm.reduced import Reduced, by_domain_is_cheap, reduce_source
from diffs_mixed.lmm.residuals import residual_sums
from diffs_mixed.lmm.robust import Outliers, find_outliers, require_rows
from diffs_mixed.lmm.typical import in_typical_units
from diffs_mixed.methods.base import Problem
from diffs_mixed.methods.registry import method_for
from diffs_mixed.options import FitOptions, checked_options, known_covariance
from diffs_mixed.results import MixedTransferResults
from diffs_mixed.rows.reading import read_arrays, read_frame
from diffs_mixed.rows.source import DomainDesign, Rows
from diffs_mixed.rows.subgroups import labels_by_domain
from diffs_mixed.stages import fit_problem, needs_products_by_domain
from diffs_mixed.storage.fits import read_fit


class _Reduction(NamedTuple):
    basis: Basis
    data: Reduced
    residual_sums: Array
    outliers: Outliers | None


class MixedTransferModel:
    """A linear mixed model whose domains fall into subgroups.

    In domain i, ``y = X β + Z α_k + R u + ε``, where k is the domain's subgroup,
    ``u ~ N(0, Ψ)`` and ``ε ~ N(0, σ² / w)``.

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
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_het: Any,
        groups: Any,
        exog_re: Any = None,
        weights: Any = None,
        missing: str = "drop",
    ) -> None:
        self._attach(*read_arrays(endog, exog, exog_het, groups, exog_re, weights, missing))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        groups: Any,
        weights: Any = None,
        missing: str = "drop",
        eval_env: EvalEnv = 0,
    ) -> Self:
        """Build a model from ``response ~ global | heterogeneous | random``.

        The arguments are those of :func:`mixed_transfer`.
        """
        names = caller_environment(eval_env).namespace
        model = cls.__new__(cls)
        model._attach(
            *read_frame(
                formula, data, groups=groups, weights=weights, missing=missing, namespace=names
            )
        )
        return model

    def _attach(self, spec: Encoding, source: Rows) -> None:
        self._spec, self._source = spec, source
        # A dict, so that the copies which results hold share what any of them computes.
        self._reductions: dict[tuple[bool, bool], _Reduction] = {}

    def _adopt_summaries(self, fit: Fit) -> None:
        """Let a model without rows refit from the summaries of an earlier fit."""
        data, errors = fit.problem.data, fit.error_model
        unweighted = errors.unweigh(data)
        for by_domain in {False, data.within_by_domain is not None}:
            self._reductions[by_domain, fit.outliers is not None] = _Reduction(
                fit.problem.basis, unweighted, errors.residual_sums, fit.outliers
            )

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

        Parameters
        ----------
        method : str, default "diffs"
            Or ``"diffs-paper"`` (as published), ``"gls"`` (one subgroup), ``"kmeans"``,
            ``"cd-fusion"`` or ``"metag"``.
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
        cov_type : str, default "nonrobust"
            Or ``"cluster"``: a sandwich by domain, corrected for few domains.
        re_var : str, default "auto"
            Whether Ψ is ``"common"`` to the subgroups, ``"proportional"`` (a multiple of one matrix
            in each) or free in each ``"subgroup"``. ``"auto"`` leaves that to the default method's
            search, and means ``"common"`` wherever there is none.
        resid_var : str, default "auto"
            Whether σ² is ``"common"``, one for each ``"subgroup"``, or one for each ``"domain"``,
            shrunk together. ``"auto"`` chooses between the first two, as for `re_var`.
        robust : bool, default False
            Give wild responses, up to 5% of them, almost no weight. See ``results.outliers``.
        seed : int, default 0
            Of the search's samples and the diagnostics' simulations.
        """
        return self._fit(checked_options(options))

    def _fit(self, options: FitOptions) -> MixedTransferResults:
        source, method = self._source, method_for(options)
        if (options.n_subgroups or 0) > len(source.domains):
            raise OptionError(
                f"n_subgroups is {options.n_subgroups}, but there are only "
                f"{len(source.domains):,} domains. Ask for at most that many."
            )
        method.require_size(len(source.domains))
        cov_re = known_covariance(options.cov_re, source.layout.random)
        partition = options.subgroups
        if partition is not None:
            partition = labels_by_domain(partition, source)
        with serial_blas():
            basis, data, sums, outliers = self._reduction(
                needs_products_by_domain(options), options.robust
            )
            variances = variance_model(basis, options.cov_structure, cov_re, options.scale)
            problem = Problem(data, basis, variances, source.domains, options)
            wild_response = None if options.robust else source.wild_response
            fit = replace(fit_problem(problem, sums, partition, wild_response), outliers=outliers)
        for note in fit.notes:
            if note.category is not None:
                warn(note.text, note.category)
        return MixedTransferResults(self, fit)

    def _reduction(self, by_domain: bool, robust: bool) -> _Reduction:
        key = by_domain or by_domain_is_cheap(self._source), robust
        if key not in self._reductions:
            rows, outliers = self._source, None
            if robust:
                require_rows(rows)
                plain = self._reduction(by_domain, robust=False)
                rows, outliers = find_outliers(rows, plain.basis)
                if outliers.index.empty:
                    return self._reductions.setdefault(key, plain._replace(outliers=outliers))
            basis, data = in_typical_units(rows, *reduce_source(rows, key[0]))
            sums = residual_sums(rows, basis, data)
            self._reductions[key] = _Reduction(basis, data, sums, outliers)
        return self._reductions[key]


def mixed_transfer(
    formula: str,
    data: Any,
    *,
    groups: Any,
    weights: Any = None,
    missing: str = "drop",
    eval_env: EvalEnv = 0,
    **fit_options: Any,
) -> MixedTransferResults:
    """Find which domains behave alike, and estimate the mixed model given those subgroups.

    Parameters
    ----------
    formula
        ``response ~ global | heterogeneous | random``; the last two parts are optional.
    data
        A pandas, polars or Dask frame, or a pyarrow table.
    groups
        What identifies a domain: a column, an index level, a list of columns, an array or a Series.
    weights
        Precision weights: a column, an array or a Series.
    missing
        ``"drop"`` incomplete rows, or ``"raise"``.
    eval_env
        Where the formula's functions are looked up: frames above the caller, or a patsy
        ``EvalEnvironment``.
    **fit_options
        See :meth:`MixedTransferModel.fit`.
    """
    options = checked_options(fit_options)
    method_for(options)  # so that a slip in the options is refused before the data are read
    env = caller_environment(eval_env)
    model = MixedTransferModel.from_formula(
        formula, data, groups=groups, weights=weights, missing=missing, eval_env=env
    )
    return model._fit(options)


def load(path: str | os.PathLike[str], eval_env: EvalEnv = 0) -> MixedTransferResults:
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
    fit, spec, rows = read_fit(path, caller_environment(eval_env).namespace)
    model = MixedTransferModel.__new__(MixedTransferModel)
    model._attach(spec, rows)
    model._adopt_summaries(fit)
    return MixedTransferResults(model, fit)
