"""Level, power and coverage after the search: the tables of docs/after-the-search.md.

python -m benchmarks.calibration [--quick] [--only test|intervals] [--repeats N]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import linear_sum_assignment
from tqdm import tqdm

from diffs_mixed import MixedTransferResults, mixed_transfer
from diffs_mixed.datasets import Simulation, simulate

TEST_DRAWS = 19  # the fewest for a level of 5%; the level does not depend on their number
INTERVAL_DRAWS = 59
QUICK_REPEATS = 4

TEST_CASES = {
    "None, Gaussian effects": dict(n_subgroups=1),
    "None, t₅ effects": dict(n_subgroups=1, tail_df=5),
    "None, t₃ effects, 4 to 12 rows": dict(n_subgroups=1, tail_df=3, n_rows=(4, 12)),
    "None, log-normal effects": dict(n_subgroups=1, skew=0.5),
    "Two, 4 apart": dict(n_subgroups=2, gap=4),
    "Five, 6 apart": dict(n_subgroups=5, gap=6),
}
INTERVAL_CASES = {
    "Two, 3.5 apart, 500 domains": dict(n_subgroups=2, gap=3.5, n_domains=500),
    "The same, t₅ effects": dict(n_subgroups=2, gap=3.5, n_domains=500, tail_df=5),
    "Two, 3.5 apart, 100 domains": dict(n_subgroups=2, gap=3.5, n_domains=100),
    "Three, 8 apart, 30 domains": dict(n_subgroups=3, gap=8, n_domains=30),
}


def fit(simulation: Simulation, **options: object) -> MixedTransferResults:
    return mixed_transfer(simulation.formula, simulation.data, groups=simulation.groups, **options)


def seeds(repeats: int, name: str) -> tqdm:
    return tqdm(range(repeats), name, leave=False, disable=None)


def rejection_row(name: str, design: dict, repeats: int) -> list[str]:
    pvalues = np.array(
        [
            fit(simulate(n_domains=60, seed=seed, **design), method="gls")
            .homogeneity_test(TEST_DRAWS, seed)
            .pvalue
            for seed in seeds(repeats, name)
        ]
    )
    return [name, *(f"{np.mean(pvalues <= level):.1%}" for level in (0.05, 0.2, 0.5))]


def true_params(simulation: Simulation, results: MixedTransferResults) -> np.ndarray:
    """In the order of `results.params`, each found subgroup paired with a true one."""
    overlap = pd.crosstab(results.subgroups, simulation.subgroups)
    paired = linear_sum_assignment(overlap, maximize=True)[1]
    return np.r_[simulation.beta, simulation.alpha.to_numpy()[paired].ravel()]


def coverage_row(name: str, design: dict, repeats: int) -> list[str]:
    plain, resampled, failed = [], [], 0
    for seed in seeds(repeats, name):
        simulation = simulate(n_rows=(4, 12), seed=seed, **design)
        results = fit(simulation, n_subgroups=design["n_subgroups"])
        boot, truth = results.bootstrap(INTERVAL_DRAWS, seed), true_params(simulation, results)
        failed += boot.n_failed
        for hits, source in (plain, results), (resampled, boot):
            low, high = source.conf_int().to_numpy().T
            hits.append((low <= truth) & (truth <= high))
    p = len(simulation.beta)
    parts = np.array(plain)[:, p:], np.array(resampled)[:, p:], np.array(resampled)[:, :p]
    # The intervals of one data set are dependent, so the data sets are the units.
    cells = [f"{100 * hits.mean():.1f} ± {100 * stats.sem(hits.mean(1)):.1f}" for hits in parts]
    return [name, *cells, str(failed)]


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(cells: list[str]) -> None:
    print()
    print_row(cells)
    print_row(["---"] * len(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_REPEATS} data sets a row")
    parser.add_argument("--repeats", type=int, default=100, help="data sets a row")
    parser.add_argument("--only", choices=["test", "intervals"], help="one of the two tables")
    arguments = parser.parse_args()
    repeats = QUICK_REPEATS if arguments.quick else arguments.repeats
    warnings.simplefilter("ignore")
    if arguments.only != "intervals":
        print_header(["Subgroups", "p ≤ 0.05", "p ≤ 0.2", "p ≤ 0.5"])
        for name, design in TEST_CASES.items():
            print_row(rejection_row(name, design, repeats))
    if arguments.only != "test":
        print_header(["Subgroups", "α, the fit's", "α, bootstrap", "β, bootstrap", "Failed draws"])
        for name, design in INTERVAL_CASES.items():
            print_row(coverage_row(name, design, repeats))


if __name__ == "__main__":
    main()
