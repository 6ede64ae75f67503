"""The tables of what predicts the subgroups, and of their outcomes."""

import numpy as np
import pandas as pd
from scipy import stats

from diffs_mixed.base.arguments import number_between
from diffs_mixed.report.cells import (
    coefficient_header,
    coefficient_line,
    figure,
    limits_header,
    probability,
)
from diffs_mixed.report.render import Section, shorten

_MOST_LISTED = 50


def log_odds_section(params: pd.DataFrame, bse: pd.DataFrame, alpha: float) -> Section:
    reach, rows = stats.norm.isf(number_between("alpha", alpha, 0, 1) / 2), []
    for name, coef, error in zip(
        params.index[:_MOST_LISTED], params.to_numpy(), bse.to_numpy(), strict=False
    ):
        z, half = coef / error, reach * error
        values = np.c_[coef, error, z, 2 * stats.norm.sf(np.abs(z)), coef - half, coef + half]
        rows += [
            [f"Subgroup {shorten(str(name), 24)}"],
            *map(coefficient_line, params.columns, values),
        ]
    if len(params) > _MOST_LISTED:
        rows.append([f"... and {len(params) - _MOST_LISTED:,} more"])
    title = "Membership: log odds against the first subgroup."
    return Section(title, coefficient_header("", "z", alpha), rows)


def outcome_section(
    means: pd.Series,
    bse: pd.Series,
    limits: pd.DataFrame,
    alpha: float,
    test: tuple[float, int, float],
) -> Section:
    rows = [
        [str(name), figure(mean), figure(error, 3), *map(figure, ends)]
        for name, mean, error, ends in zip(means.index, means, bse, limits.to_numpy(), strict=True)
    ]
    statistic, df, pvalue = test
    rows.append(
        [f"Test of equal means: chi2 {figure(statistic)} on {df} df, P {probability(pvalue)}"]
    )
    header = ["Subgroup", "mean", "std err", *limits_header(alpha)]
    return Section(f"The mean of {means.name} by subgroup.", header, rows)
