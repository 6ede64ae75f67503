"""The tables of benchmarks/README.md: python -m benchmarks.transfer [errors] [noaa] [coverage]

The NOAA table needs nclimdiv.parquet in the folder that DIFFS_MIXED_DATA names.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import patsy

from benchmarks.real_data import NOAA_FORMULA, DataMissing, noaa
from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import DiffsMixedWarning

ROWS_SHOWN = (1, 2, 3, 6, 10, 30, 100)
# By name: the arguments of simulate, and the fit's options.
COVERAGE_CASES = {
    "3 subgroups, 6 apart": ({}, {}),
    "3 subgroups, 3.5 apart": ({"gap": 3.5}, {}),
    "1 subgroup": ({"n_subgroups": 1}, {}),
    "t(5) random effects": ({"tail_df": 5}, {}),
    "cov_type='cluster'": ({}, {"cov_type": "cluster"}),
    "unequal noise, resid_var='domain'": ({"noise_spread": 0.5}, {"resid_var": "domain"}),
    "30 domains": ({"n_domains": 60}, {}),
    "5 rows a domain": ({"n_rows": 10}, {}),
}


def own_fit(formula, groups, shown, hidden):
    """Least squares on each domain's shown rows alone, of least norm where they are too few."""
    y, design = patsy.dmatrices(formula.replace("|", "+"), pd.concat([shown, hidden]))
    y, design = np.asarray(y)[:, 0], np.asarray(design)
    predicted, scored = np.empty(len(hidden)), hidden.groupby(groups, observed=True).indices
    for domain, rows in shown.groupby(groups, observed=True).indices.items():
        coefficients = np.linalg.lstsq(design[rows], y[rows], rcond=None)[0]
        predicted[scored[domain]] = design[len(shown) + scored[domain]] @ coefficients
    return predicted


def errors_by_rows_shown(formula, groups, train, test, seed):
    """Mean squared errors, always on the same rows: those that are never shown."""
    test = test.sample(frac=1, random_state=seed)
    order = test.groupby(groups, observed=True).cumcount()
    hidden = test[order >= max(ROWS_SHOWN)]
    ours = mixed_transfer(formula, train, groups=groups, family="gaussian")
    plain, y = ours.fit(method="gls"), hidden[ours.model.endog_names].to_numpy()
    table = {}
    for count in ROWS_SHOWN:
        shown = test[order < count]
        predictions = {
            "transfer": ours.transfer(shown).predict(hidden),
            "no subgroups": plain.transfer(shown).predict(hidden),
            "own fit": own_fit(formula, groups, shown, hidden),
        }
        table[count] = {name: np.mean((y - np.asarray(p)) ** 2) for name, p in predictions.items()}
    return pd.DataFrame(table).T.rename_axis("rows shown")


def summarised(tables):
    """Means over the repeats, with the paired gain from subgroups and its standard error."""
    stacked = pd.concat(tables)
    gain = (stacked["no subgroups"] - stacked["transfer"]).groupby(level=0)
    return stacked.groupby(level=0).mean().assign(gain=gain.mean(), se=gain.sem())


def simulated_errors(repeats):
    tables = []
    for seed in range(repeats):
        truth = simulate(n_domains=400, n_subgroups=5, n_heterogeneous=4, n_rows=150, seed=seed)
        data = truth.data
        known = data["domain"] < 200
        train = data[known].groupby("domain").head(30)
        tables.append(errors_by_rows_shown(truth.formula, "domain", train, data[~known], seed))
    return summarised(tables)


def noaa_errors(data, repeats):
    tables = []
    for seed in range(repeats):  # the paper's split: 70% of the divisions to train, 20% to test
        order = np.random.default_rng(seed).permutation(sorted(data["division"].unique()))
        parts = order[: round(0.7 * len(order))], order[round(0.8 * len(order)) :]
        train, test = (data[data["division"].isin(part)] for part in parts)
        tables.append(errors_by_rows_shown(NOAA_FORMULA, "division", train, test, seed))
    return summarised(tables)


def true_means(truth, rows):
    local = truth.alpha.loc[truth.subgroups].to_numpy() + truth.random_effects.to_numpy()
    z = rows.assign(Intercept=1.0)[truth.alpha.columns].to_numpy()
    return (z * local[rows["domain"]]).sum(axis=1) + rows[truth.beta.index].to_numpy() @ truth.beta


def coverage_once(seed, design, options):
    """Half of the domains and of their rows are fitted; the other domains show 3 rows or none."""
    truth = simulate(seed=seed, **{"n_domains": 400, "n_rows": 40} | design)
    data = truth.data
    order = data.groupby("domain").cumcount()
    known, early = data["domain"] % 2 == 0, order <= order.max() // 2
    results = mixed_transfer(truth.formula, data[known & early], groups="domain", **options)
    kinds = {
        "known": (results, data[known & ~early]),
        "transferred": (results.transfer(data[~known & (order < 3)]), data[~known & ~early]),
        "unseen": (results, data[~known & ~early]),
    }
    covered = {}
    for kind, (predictor, rows) in kinds.items():
        prediction = predictor.get_prediction(rows)
        for target, values in {"mean": true_means(truth, rows), "obs": rows["y"]}.items():
            lower, upper = prediction.conf_int(obs=target == "obs").T
            covered[kind, target] = 100 * np.mean((lower <= values) & (values <= upper))
    return pd.Series(covered)


def coverage(repeats, design, options):
    """A row for each data set."""
    return pd.DataFrame([coverage_once(seed, design, options) for seed in range(repeats)])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = ["errors", "noaa", "coverage"]
    parser.add_argument("tables", nargs="*", help=f"some of {names}; all by default")
    parser.add_argument("--repeats", type=int, help="data sets or splits; default 20, 10 and 100")
    arguments = parser.parse_args()
    tables, repeats = arguments.tables or names, arguments.repeats
    if not set(tables) <= set(names):
        parser.error(f"choose from {names}")
    warnings.simplefilter("ignore", DiffsMixedWarning)

    if "errors" in tables:
        print("Mean squared error, simulated\n", simulated_errors(repeats or 20).round(3))
    if "noaa" in tables:
        try:
            print("Mean squared error, NOAA\n", noaa_errors(noaa(), repeats or 10).round(2))
        except DataMissing as reason:
            print(f"NOAA is skipped: {reason}.")
    if "coverage" in tables:
        runs = {name: coverage(repeats or 100, *case) for name, case in COVERAGE_CASES.items()}
        table = pd.DataFrame({name: run.mean() for name, run in runs.items()}).T
        table["largest se", ""] = [run.sem().max() for run in runs.values()]
        print("Coverage of 95% intervals, in percent\n", table.round(1).to_string())


if __name__ == "__main__":
    main()
