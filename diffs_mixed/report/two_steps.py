"""The results of the analyses that follow a fit: what predicts a subgroup, and what it does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from diffs_mixed.base.arguments import number_between
from diffs_mixed.report import cells
from diffs_mixed.report.cells import figure
from diffs_mixed.report.render import Section, Summary, shorten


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
        return Summary([log_odds_section(self, alpha)], list(self.notes))

    def __repr__(self) -> str:
        return self.summary().as_text()


def log_odds_section(logit: MembershipResults, alpha: float) -> Section:
    params, rows = logit.params, []
    limits = logit.conf_int(alpha).to_numpy().reshape(*params.shape, 2)
    values = np.dstack([params, logit.bse, params / logit.bse, logit.pvalues, limits])
    for name, by_term in zip(params.index[: cells.MOST_LISTED], values, strict=False):
        rows.append([f"Subgroup {shorten(str(name), 24)}"])
        rows += map(cells.coefficient_line, params.columns, by_term)
    header, rest = cells.coefficient_header("", "z", alpha), cells.rest_lines(len(params))
    return Section("Membership: log odds against the first subgroup.", header, rows + rest)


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
        gaps = contrasts @ self.means.to_numpy()
        spread = contrasts @ self.covariance.to_numpy() @ contrasts.T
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
        columns = self.means.index, self.means, self.bse, self.conf_int(alpha).to_numpy()
        rows = [
            [str(name), figure(mean), figure(error, 3), *map(figure, ends)]
            for name, mean, error, ends in zip(*columns, strict=True)
        ]
        test = f"chi2 {figure(self.statistic)} on {self.df} df, P {cells.probability(self.pvalue)}"
        rows.append([f"Test of equal means: {test}"])
        header = ["Subgroup", "mean", "std err", *cells.limits_header(alpha)]
        section = Section(f"The mean of {self.means.name} by subgroup.", header, rows)
        return Summary([section], list(self.notes))

    def __repr__(self) -> str:
        return self.summary().as_text()
