"""NOAA's climate divisions, and a reconstruction of the paper's microarray experiment."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.paper.protocol import Trial, placed_error, split, squared_error
from benchmarks.real_data import NOAA_FORMULA, data_file
from diffs_mixed.api.results import MixedTransferResults

NOAA, MICROARRAY = "NOAA", "microarray"
_SHOWN_ROWS = 6


def load_microarray() -> pd.DataFrame:
    """A row for each response gene and array: `gene`, `y`, and the predictor genes x1, x2, …"""
    roles = pd.read_csv(data_file("isoprenoid_roles.csv"), index_col="gene")["role"]
    expression = pd.read_csv(data_file("isoprenoid.csv"))[roles.index]
    expression = (expression - expression.mean()) / expression.std()
    predictors = expression.loc[:, roles == "predictor"]
    predictors.columns = [f"x{number}" for number in range(1, predictors.shape[1] + 1)]
    genes = roles.index[roles == "response"]
    rows = [predictors.assign(gene=gene, y=expression[gene]) for gene in genes]
    return pd.concat(rows, ignore_index=True)


def noaa_trial(data: pd.DataFrame, repeat: int) -> Trial:
    return _trial(NOAA, repeat, NOAA_FORMULA, "division", data)


def microarray_trial(data: pd.DataFrame, repeat: int) -> Trial:
    """The paper's split into X and Z is unknown, so each repeat draws half of the genes for Z."""
    names = np.random.default_rng([repeat, 1]).permutation(data.columns.drop(["gene", "y"]))
    heterogeneous, common = (" + ".join(part) for part in np.split(names, [len(names) // 2]))
    return _trial(MICROARRAY, repeat, f"y ~ 0 + {common} | 0 + {heterogeneous}", "gene", data)


def _trial(case: str, repeat: int, formula: str, groups: str, data: pd.DataFrame) -> Trial:
    train, test = split(data, groups, repeat)
    shown = test.groupby(groups, observed=True).sample(_SHOWN_ROWS, random_state=repeat)
    return Trial(case, repeat, formula, groups, train, partial(_score, test, shown))


def _score(test: pd.DataFrame, shown: pd.DataFrame, fit: MixedTransferResults) -> dict[str, float]:
    # Placing a domain by the rows that are scored rewards many subgroups; unseen rows do not.
    hidden = test.drop(shown.index)
    predicted = fit.transfer(shown).predict(hidden)
    return {
        "error_nearest": placed_error(fit, test, "nearest"),
        "error_residual": placed_error(fit, test, "residual"),
        "error_likelihood": placed_error(fit, test, "likelihood"),
        "error_six_rows": squared_error(hidden[fit.model.endog_names], predicted),
    }
