"""The 18 simulated cases: a base case, then one change at a time."""

from functools import partial

import pandas as pd
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from benchmarks.paper.protocol import Trial, placed_error, split, squared_error
from diffs_mixed.api.results import MixedTransferResults
from diffs_mixed.datasets import Simulation, simulate

BASE = {"M": 50, "S": 5, "p=q": 10, "n": 100}
LEVELS = {
    "M": (50, 100, 150, 200, 250, 300),
    "S": (3, 5, 7, 9),
    "p=q": (10, 20, 30, 40, 50),
    "n": (100, 200, 300, 400, 500, 600),
}


def case_name(factor: str, level: int) -> str:
    return "base" if level == BASE[factor] else f"{factor}={level}"


CASES = {
    case_name(factor, level): BASE | {factor: level}
    for factor, levels in LEVELS.items()
    for level in levels
}


def trial(case: str, repeat: int) -> Trial:
    sizes = CASES[case]
    truth = simulate(
        "paper",
        n_domains=sizes["M"],
        n_subgroups=sizes["S"],
        n_rows=sizes["n"],
        n_global=sizes["p=q"],
        n_heterogeneous=sizes["p=q"],
        seed=repeat,
    )
    train, test = split(truth.data, truth.groups, repeat)
    variances = {"cov_re": truth.cov_re, "scale": truth.scale}
    score = partial(_score, truth, test)
    return Trial(case, repeat, truth.formula, truth.groups, train, score, variances)


def _score(truth: Simulation, test: pd.DataFrame, fit: MixedTransferResults) -> dict[str, float]:
    found = fit.subgroups
    true = truth.subgroups[found.index]
    rand = adjusted_rand_score(true, found)
    return {
        "nmi": normalized_mutual_info_score(true, found),
        "rand": rand,
        "exact": float(rand == 1),
        "beta_error": squared_error(truth.beta, fit.beta) ** 0.5,
        "theta_error": squared_error(truth.alpha.loc[true], fit.alpha.loc[found]) ** 0.5,
        "error_nearest": placed_error(fit, test, "nearest"),
    }
