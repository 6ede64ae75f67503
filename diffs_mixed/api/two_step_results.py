"""Labelled views of the analyses that follow a fit: what predicts a subgroup, and what it does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from diffs_mixed.base.arguments import number_between
from diffs_mixed.report.membership import log_odds_section, outcome_section
from diffs_mixed.report.render import Summary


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
        return Summary([log_odds_section(self.params, self.bse, alpha)], list(self.notes))

    def __repr__(self) -> str:
        return self.summary().as_text()


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeComparison:
    """The result of :meth:`MixedTransferResults.compare_outcome`.

    Attributes
    ----------
    means : Series
        The outcome's mean in each subgroup, corrected for wrong labels.
    covariance : DataFrame
        Of `means`.
    n_domains : int
        Those that have the outcome.
    notes : tuple of str
    """

    means: pd.Series
    covariance: pd.DataFrame
    n_domains: int
    notes: tuple[str, ...]

    @property
    def bse(self) -> pd.Series:
        """Standard errors of `means`."""
        return pd.Series(np.sqrt(np.diag(self.covariance)), self.means.index, name=self.means.name)

    @property
    def df(self) -> int:
        """Of `statistic`."""
        return len(self.means) - 1

    @property
    def statistic(self) -> float:
        """Wald's χ² for the hypothesis that all the means are equal."""
        contrasts = np.diff(np.eye(len(self.means)), axis=0)
        gaps, spread = (
            contrasts @ self.means.to_numpy(),
            contrasts @ self.covariance.to_numpy() @ contrasts.T,
        )
        spread += 1e-24 * (gaps @ gaps) * np.eye(self.df)  # an outcome may be constant in each
        return float(gaps @ np.linalg.lstsq(spread, gaps, rcond=0)[0]) if gaps.any() else 0.0

    @property
    def pvalue(self) -> float:
        """Of `statistic`."""
        return float(stats.chi2.sf(self.statistic, self.df))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − `alpha` for `means`."""
        return _intervals(self.means, self.bse, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """As text, HTML or LaTeX."""
        test = self.statistic, self.df, self.pvalue
        section = outcome_section(self.means, self.bse, self.conf_int(alpha), alpha, test)
        return Summary([section], list(self.notes))

    def __repr__(self) -> str:
        return self.summary().as_text()
