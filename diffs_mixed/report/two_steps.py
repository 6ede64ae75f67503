"""The analyses that follow a fit: what predicts a subgroup, and what it does."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from diffs_mixed.base.arguments import number_between
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.exceptions import IdentificationWarning
from diffs_mixed.fitting.notes import separation_note
from diffs_mixed.inference.classification import log_odds
from diffs_mixed.inference.label_shares import LabelShares
from diffs_mixed.inference.two_step import TwoSteps
from diffs_mixed.reduce.basis import orthonormal_terms
from diffs_mixed.report import cells
from diffs_mixed.report.cells import figure
from diffs_mixed.report.printed import Remark
from diffs_mixed.report.render import Section, Summary, shorten
from diffs_mixed.rows.covariates import Outcome

_MOST_PAIRED = 6  # subgroups, whose pairs the summary lists
_TWO_STEPS = "Bakk and Kuha's two steps"


def _intervals(values: pd.Series, errors: pd.Series, alpha: float) -> pd.DataFrame:
    half = stats.norm.isf(number_between("alpha", alpha, 0, 1) / 2) * errors
    return pd.DataFrame({0: values - half, 1: values + half})


@dataclass(frozen=True, eq=False, repr=False)
class MembershipResults:
    """The result of :meth:`MixedTransferResults.fit_membership`.

    Attributes
    ----------
    params, bse : DataFrame
        Log odds against the first subgroup, and their standard errors: a row for each other
        subgroup and a column a term.
    n_domains : int
        Those that have every term.
    notes : tuple of str
    """

    params: pd.DataFrame
    bse: pd.DataFrame
    n_domains: int
    notes: tuple[str, ...]

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided, of z tests."""
        return (self.params / self.bse).abs().apply(stats.norm.sf) * 2

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − `alpha`, by subgroup and term."""
        index = pd.MultiIndex.from_product([self.params.index, self.params.columns])
        values, errors = (pd.Series(np.ravel(table), index) for table in (self.params, self.bse))
        return _intervals(values, errors, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """As text, HTML or LaTeX."""
        return Summary([log_odds_section(self, alpha)], [*map(Remark, self.notes)])

    def __repr__(self) -> str:
        return self.summary().as_text()


def log_odds_section(logit: MembershipResults, alpha: float, omit: Collection[str] = ()) -> Section:
    params, rows = logit.params, []
    limits = logit.conf_int(alpha).to_numpy().reshape(*params.shape, 2)
    values = np.dstack([params, logit.bse, params / logit.bse, logit.pvalues, limits])
    for name, by_term in zip(params.index[: cells.MOST_LISTED], values, strict=False):
        rows.append([f"Subgroup {shorten(str(name), 24)}"])
        rows += cells.coefficient_lines(params.columns, by_term, omit)
    header, rest = cells.coefficient_header("", "z", alpha), cells.rest_lines(len(params))
    return Section("Membership: log odds against the first subgroup.", header, rows + rest)


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeComparison:
    """The result of :meth:`MixedTransferResults.compare_outcome`.

    Attributes
    ----------
    means : Series or DataFrame
        The outcome's mean in each subgroup, corrected for wrong labels. For an outcome with
        labels, their shares: a row a subgroup and a column a label.
    covariance : DataFrame
        Of `means`; for shares, by subgroup and label.
    n_domains : int
        Those that have the outcome.
    notes : tuple of str
    """

    means: pd.Series | pd.DataFrame
    covariance: pd.DataFrame
    n_domains: int
    notes: tuple[str, ...]
    _shares: LabelShares | None = None

    @classmethod
    def of_shares(
        cls, found: LabelShares, names: pd.Index, outcome: Outcome, notes: tuple[str, ...]
    ) -> "OutcomeComparison":
        """An outcome of 0 and 1 shows only the share of ones."""
        places = np.arange(found.shares.size).reshape(-1, len(names)).T
        if outcome.labels is None:
            means, at, index = (
                pd.Series(found.shares[:, 1], names, name=outcome.name),
                places[:, 1],
                names,
            )
        else:
            means = pd.DataFrame(found.shares, names, outcome.labels, copy=True)
            at, index = places.ravel(), pd.MultiIndex.from_product([names, outcome.labels])
        varies = np.ravel(means % 1 != 0)  # what a share of 0 or 1 has is rounding
        values = found.covariance()[np.ix_(at, at)] * np.outer(varies, varies)
        covariance = pd.DataFrame(values, index, index)
        return cls(means.copy(), covariance, len(outcome.domains), notes, found)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """Standard errors of `means`."""
        return 0 * self.means + np.sqrt(np.diag(self.covariance).clip(0)).reshape(self.means.shape)

    def _test(self, subgroups: Array) -> tuple[float, int]:
        if self._shares is not None:
            return self._shares.test(subgroups)
        contrasts = np.diff(np.eye(len(self.means))[subgroups], axis=0)
        gaps = contrasts @ self.means.to_numpy()
        spread = contrasts @ self.covariance.to_numpy() @ contrasts.T
        spread += 1e-24 * (gaps @ gaps) * np.eye(len(gaps))  # an outcome may be constant in each
        solved = np.linalg.lstsq(spread, gaps, rcond=0)[0] if gaps.any() else gaps
        return float(gaps @ solved), len(gaps)

    @property
    def df(self) -> int:
        """Of `statistic`."""
        return self._test(np.arange(len(self.means)))[1]

    @property
    def statistic(self) -> float:
        """χ² for the hypothesis that all subgroups have the same means or shares."""
        return self._test(np.arange(len(self.means)))[0]

    @property
    def pvalue(self) -> float:
        """Of `statistic`."""
        return float(stats.chi2.sf(self.statistic, self.df))

    @property
    def pairwise(self) -> pd.DataFrame:
        """That test for each two subgroups, and its p-value after Holm's correction.

        If `means` is a Series, also the first's mean less the second's, with its standard error.
        """
        pairs, names = np.array([*combinations(range(len(self.means)), 2)]), self.means.index
        i, j = pairs.T
        table = pd.DataFrame({"subgroup_i": names[i], "subgroup_j": names[j]})
        if self.means.ndim == 1:
            means, v = self.means.to_numpy(), self.covariance.to_numpy()
            table["difference"] = means[i] - means[j]
            table["se"] = np.sqrt((v[i, i] + v[j, j] - 2 * v[i, j]).clip(0))
        table["statistic"], table["df"] = zip(*map(self._test, pairs), strict=True)
        # Two that have only one and the same label do not differ.
        pvalues = stats.chi2.sf(table["statistic"], table["df"].clip(1))
        return table.assign(pvalue=pvalues, holm_pvalue=multipletests(pvalues, method="holm")[1])

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − `alpha` for `means`. Those of shares stay between 0 and 1."""
        if self._shares is None:
            return _intervals(self.means, self.bse, alpha)
        ends = self._shares.intervals(number_between("alpha", alpha, 0, 1))
        ends = ends[:, 1] if self.means.ndim == 1 else ends.reshape(-1, 2)
        return pd.DataFrame(ends, self.covariance.index.copy())

    def summary(self, alpha: float = 0.05) -> Summary:
        """As text, HTML or LaTeX."""
        means, has_labels = self.means, self.means.ndim == 2
        limits = self.conf_int(alpha).to_numpy().reshape(len(means), -1, 2)
        values = np.dstack([pd.DataFrame(means), pd.DataFrame(self.bse), limits])
        rows = []
        for name, own in zip(means.index, values, strict=True):
            rows += [[f"Subgroup {name}"]] * has_labels
            stubs = [f"  {label}" for label in means.columns] if has_labels else [str(name)]
            for stub, (mean, error, *ends) in zip(stubs, own, strict=True):
                rows.append([stub, figure(mean), figure(error, 3), *map(figure, ends)])
        kind, name = ("share", means.columns.name) if has_labels else ("mean", means.name)
        test = f"chi2 {figure(self.statistic)} on {self.df} df, P {cells.probability(self.pvalue)}"
        rows.append([f"Test of equal {kind}s: {test}"])
        header = ["" if has_labels else "Subgroup", kind, "std err", *cells.limits_header(alpha)]
        sections = [Section(f"The {kind}{'s' * has_labels} of {name} by subgroup.", header, rows)]
        if 2 < len(means) <= _MOST_PAIRED:
            rows = [
                [f"{i} vs {j}", figure(statistic), str(df), *map(cells.probability, (p, holm))]
                for i, j, *_, statistic, df, p, holm in self.pairwise.itertuples(index=False)
            ]
            sections.append(Section("", ["Subgroups", "chi2", "df", "P", "Holm's P"], rows))
        return Summary(sections, list(self.notes))

    def __repr__(self) -> str:
        return self.summary().as_text()


def fit_membership(steps: TwoSteps, table: pd.DataFrame) -> MembershipResults:
    """`table` has the terms' columns, on the positions of the domains that have them all."""
    fit, names, columns = steps.fit, tuple(table.columns), table.to_numpy().T
    basis = replace(fit.problem.basis, terms_map=orthonormal_terms(columns, names))
    terms = basis.terms(columns)
    with tuned_numpy():
        prior = steps.logit(table.index.to_numpy(), terms)
    notes = _notes(steps, len(table), _TWO_STEPS)
    if names and (note := separation_note(prior, terms, names)):
        warn(note, IdentificationWarning)
        notes += (note,)
    return MembershipResults(*log_odds(prior, basis.terms_map, fit.names, names), len(table), notes)


def compare_outcome(steps: TwoSteps, outcome: Outcome) -> OutcomeComparison:
    names, domains, values = steps.fit.names, outcome.domains, outcome.values
    with tuned_numpy():
        if outcome.is_coded:
            shares = steps.outcome_shares(domains, values)
            notes = _notes(steps, len(domains), _TWO_STEPS)
            return OutcomeComparison.of_shares(shares, names.copy(), outcome, notes)
        means, covariance = steps.outcome_means(domains, values)
    notes = _notes(steps, len(domains), "BCH weights")
    if ((means < values.min() - 1e-9) | (means > values.max() + 1e-9)).any():
        notes += ("A corrected mean is outside the outcome's range, as unsure labels can cause.",)
    return OutcomeComparison(
        pd.Series(means, names.copy(), name=outcome.name),
        pd.DataFrame(covariance, names.copy(), names.copy()),
        len(domains),
        notes,
    )


def _notes(steps: TwoSteps, n_domains: int, method: str) -> tuple[str, ...]:
    left_out = len(steps.fit.classes.labels) - n_domains
    errors = "and for the first step's errors"
    if steps.first is None:
        errors = "but take the subgroups' coefficients as known"
    notes = (
        "The labels are taken as right, since none is in doubt."
        if steps.is_sure
        else f"By {method}, which allow for wrong labels {errors}.",
        f"Left out for missing values: {counted(left_out, 'domain')}.",
    )
    return notes if left_out else notes[:1]
