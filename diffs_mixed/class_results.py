"""Labelled views of the subgroups as latent classes: their count, certainty, causes and effects."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from diffs_mixed._parallel import tuned_numpy
from diffs_mixed._text import counted
from diffs_mixed._warn import warn
from diffs_mixed.coefficient_results import CoefficientResults
from diffs_mixed.design.formula import EvalEnv, caller_environment
from diffs_mixed.design.missing_codes import NaValues
from diffs_mixed.exceptions import IdentificationWarning
from diffs_mixed.fitting import run
from diffs_mixed.inference import classification
from diffs_mixed.inference.counts import compare_counts
from diffs_mixed.inference.two_step import TwoSteps
from diffs_mixed.lmm.basis import orthonormal_terms
from diffs_mixed.rows import covariates
from diffs_mixed.rows.source import Rows
from diffs_mixed.two_step_results import MembershipResults, OutcomeComparison


class ClassResults(CoefficientResults):
    """The part of the results that a trajectory study reports."""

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
        options = replace(
            self._fit.problem.options, method="mixture", subgroups=None, require_gap=False
        )
        spec, reductions = self.model._spec, self.model._reductions
        return compare_counts(
            lambda count: run(spec, reductions, replace(options, n_subgroups=count)),
            counts,
            n_boot,
            seed,
        )

    @cached_property
    def _two_steps(self) -> TwoSteps:
        return TwoSteps(self._fit)

    def _rows_with_covariates(self, data: Any, groups: Any) -> Rows:
        if data is None:
            return self.model._source
        return covariates.rows_of(data, self.model._spec, groups)

    def _codes(self, na_values: Any) -> NaValues:
        return self.model._spec.na_values if na_values is None else NaValues.checked(na_values)

    def _second_step_notes(self, n_domains: int, method: str) -> tuple[str, ...]:
        left_out = len(self._fit.labels) - n_domains
        notes = (
            "The labels are taken as right, since none is in doubt."
            if self._two_steps.first is None
            else f"By {method}, which allow for wrong labels and for the first step's errors.",
            f"Left out for missing values: {counted(left_out, 'domain')}.",
        )
        return notes if left_out else notes[:1]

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
        namespace, fit = caller_environment(eval_env).namespace, self._fit
        rows = self._rows_with_covariates(data, groups)
        table = covariates.read_terms(
            rows, terms, fit.problem.domains, namespace, self._codes(na_values)
        )
        names, columns = tuple(table.columns), table.to_numpy().T
        basis = replace(fit.problem.basis, terms_map=orthonormal_terms(columns, names))
        with tuned_numpy():
            prior = self._two_steps.logit(table.index.to_numpy(), basis.terms(columns))
        notes = self._second_step_notes(len(table), "Bakk and Kuha's two steps")
        if names and (note := classification.separation_note(prior, basis.terms(columns), names)):
            warn(note, IdentificationWarning)
            notes += (note,)
        tables = classification.log_odds(prior, basis.terms_map, fit.names, names)
        return MembershipResults(*tables, len(table), notes)

    def compare_outcome(
        self, column: Any, data: Any = None, *, groups: Any = None, na_values: Any = None
    ) -> OutcomeComparison:
        """The mean of a later outcome in each subgroup, corrected for wrong labels.

        Parameters
        ----------
        column
            Of numbers or booleans, with one value a domain.
        data, groups, na_values
            As in `fit_membership`.
        """
        rows, names = self._rows_with_covariates(data, groups), self._fit.names
        domains, values = covariates.read_outcome(
            rows, column, self._fit.problem.domains, self._codes(na_values)
        )
        with tuned_numpy():
            means, covariance = self._two_steps.outcome_means(domains, values)
        notes = self._second_step_notes(len(domains), "BCH weights")
        if ((means < values.min() - 1e-9) | (means > values.max() + 1e-9)).any():
            notes += (
                "A corrected mean is outside the outcome's range, as unsure labels can cause.",
            )
        return OutcomeComparison(
            pd.Series(means, names.copy(), name=column),
            pd.DataFrame(covariance, names.copy(), names.copy()),
            len(domains),
            notes,
        )
