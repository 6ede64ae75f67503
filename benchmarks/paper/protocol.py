"""The paper's protocol: split the domains, fit every method on some, and score it on others."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.paper import gaussian_mixture
from diffs_mixed import MixedTransferModel
from diffs_mixed.api.results import MixedTransferResults
from diffs_mixed.exceptions import DiffsMixedError, DiffsMixedWarning

DEFAULT = "diffs"
UNAIDED = (
    "diffs, variances estimated"  # the default as users run it; only where variances are given
)
SKLEARN = "scikit-learn mixture"
METHODS = (DEFAULT, UNAIDED, "diffs-paper", "kmeans", "cd-fusion", "metag", "gls", SKLEARN)


@dataclass(frozen=True)
class Trial:
    """One repeat of one case."""

    case: str
    repeat: int
    formula: str
    groups: str
    train: pd.DataFrame
    score: Callable[[MixedTransferResults], dict[str, float]]
    true_variances: dict[str, Any] = field(default_factory=dict)


def split(data: pd.DataFrame, groups: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """70% of the domains to train and 20% to test. No method here needs the validation tenth."""
    order = np.random.default_rng(seed).permutation(sorted(data[groups].unique()))
    train, _, test = np.split(order, [round(0.7 * len(order)), round(0.8 * len(order))])
    return data[data[groups].isin(train)], data[data[groups].isin(test)]


def squared_error(truth: Any, estimate: Any) -> float:
    return float(np.mean((np.asarray(truth) - np.asarray(estimate)) ** 2))


def placed_error(results: MixedTransferResults, test: pd.DataFrame, assign: str) -> float:
    """Of Xβ + Zα on the same rows that placed each test domain."""
    predicted = results.transfer(test, assign=assign).predict(test, level="subgroup")
    return squared_error(test[results.model.endog_names], predicted)


def run(trial: Trial) -> Iterator[dict[str, Any]]:
    """A record for each method. One that refuses the data has the reason in `failure`."""
    for method in METHODS:
        if method == UNAIDED and not trial.true_variances:
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DiffsMixedWarning)  # the tables count non-convergence
            outcome = _outcome(trial, method)
        yield {"case": trial.case, "repeat": trial.repeat, "method": method, **outcome}


def _outcome(trial: Trial, method: str) -> dict[str, Any]:
    started = time.process_time()
    try:
        results = _fit(trial, method)
    except DiffsMixedError as error:
        return {"failure": str(error), "converged": None}
    return {
        "failure": "",
        "converged": results.converged,
        "subgroups": results.n_subgroups,
        "seconds": time.process_time() - started,
        **trial.score(results),
    }


def _fit(trial: Trial, method: str) -> MixedTransferResults:
    model = MixedTransferModel.from_formula(trial.formula, trial.train, groups=trial.groups)
    if method == UNAIDED:
        return model.fit()
    if method == SKLEARN:
        # Estimated like the others once it has its partition, so only the partitions compete.
        found = gaussian_mixture.partition(model, np.unique(trial.train[trial.groups]))
        return model.fit(subgroups=found, **trial.true_variances)
    return model.fit(method=method, **trial.true_variances)
