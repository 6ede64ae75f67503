"""Level, power and coverage after the search: tables of benchmarks/README.md.

python -m benchmarks.calibration [--quick] [--only test|intervals|counts|credit|few] [--repeats N]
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
# By name: the design, and the count that is tested against one fewer.
COUNT_CASES = {
    "One subgroup; two against one": (dict(n_subgroups=1), 2),
    "Two, 4 apart; three against two": (dict(n_subgroups=2, gap=4), 3),
    "Two, 3 apart; two against one": (dict(n_subgroups=2, gap=3), 2),
    "One, skewed; two against one": (dict(n_subgroups=1, skew=0.5), 2),
}
# By name: the share of domains whose covariate differs from their subgroup, and the gap.
CREDIT_CASES = {
    "2%, 6 apart": (0.02, 6),
    "5%, 6 apart": (0.05, 6),
    "5%, 4 apart": (0.05, 4),
    "20%, 4 apart": (0.2, 4),
}
FEW_DOMAINS = 6, 9, 12
FEW_CASES = {
    "None": dict(n_subgroups=1),
    "None, t₅ effects": dict(n_subgroups=1, tail_df=5),
    "None, six heterogeneous columns": dict(n_subgroups=1, n_heterogeneous=6),
    "Two, 5 apart": dict(n_subgroups=2, gap=5),
    "Two, 8 apart": dict(n_subgroups=2, gap=8),
    "Three, 8 apart": dict(n_subgroups=3, gap=8),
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


def likelihood_ratio_row(name: str, design: dict, count: int, repeats: int) -> list[str]:
    fits = (
        fit(simulate(n_domains=100, n_rows=6, seed=seed, **design), method="gls")
        for seed in seeds(repeats, name)
    )
    tables = (
        results.compare_counts([count], TEST_DRAWS, seed) for seed, results in enumerate(fits)
    )
    pvalues = np.array([table.loc[count, "pvalue"] for table in tables])
    return [name, *(f"{np.mean(pvalues <= level):.0%}" for level in (0.05, 0.2, 0.5))]


def credit_row(name: str, flipped: float, gap: float, repeats: int) -> list[str]:
    """Two subgroups differ in level. A binary covariate nearly tells which, and adds 0.5 itself."""
    options = {}, {"n_subgroups": 2}, {"membership": "1"}
    right = np.zeros(len(options))
    for seed in seeds(repeats, name):
        rng, domain = np.random.default_rng(seed), np.repeat(np.arange(300), 8)
        kind, t = rng.integers(2, size=300), np.tile(np.arange(8) / 4, 300)
        b = (kind + (rng.random(300) < flipped)) % 2
        level, trend = gap * kind + 0.5 * b + rng.normal(size=300), rng.normal(0, 0.5, 300)
        y = level[domain] + trend[domain] * t + rng.normal(0, 0.7, len(t))
        data = pd.DataFrame({"y": y, "t": t, "b": b[domain], "domain": domain})
        fits = (mixed_transfer("y ~ b | t", data, groups="domain", **each) for each in options)
        right += [abs(results.beta["b"] - 0.5) < gap / 5 for results in fits]
    return [name, *(f"{share:.0%}" for share in right / repeats)]


def few_domains_row(name: str, design: dict, repeats: int) -> list[str]:
    """How often the default fit finds any subgroups."""

    def found(n_domains: int, seed: int) -> bool:
        return fit(simulate(n_domains=n_domains, seed=seed, **design), seed=seed).n_subgroups > 1

    shares = (np.mean([found(size, seed) for seed in seeds(repeats, name)]) for size in FEW_DOMAINS)
    return [name, *(f"{share:.0%}" for share in shares)]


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
    parser.add_argument("--only", choices=["test", "intervals", "counts", "credit", "few"])
    arguments = parser.parse_args()
    repeats = QUICK_REPEATS if arguments.quick else arguments.repeats
    warnings.simplefilter("ignore")
    if arguments.only in (None, "test"):
        print_header(["Subgroups", "p ≤ 0.05", "p ≤ 0.2", "p ≤ 0.5"])
        for name, design in TEST_CASES.items():
            print_row(rejection_row(name, design, repeats))
    if arguments.only in (None, "intervals"):
        print_header(["Subgroups", "α, the fit's", "α, bootstrap", "β, bootstrap", "Failed draws"])
        for name, design in INTERVAL_CASES.items():
            print_row(coverage_row(name, design, repeats))
    if arguments.only in (None, "counts"):
        print_header(["Truth and test", "p ≤ 0.05", "p ≤ 0.2", "p ≤ 0.5"])
        for name, case in COUNT_CASES.items():
            print_row(likelihood_ratio_row(name, *case, repeats))
    if arguments.only in (None, "credit"):
        print_header(["Exceptions", "Default", "Told the count", '`membership="1"`'])
        for name, case in CREDIT_CASES.items():
            print_row(credit_row(name, *case, repeats))
    if arguments.only in (None, "few"):
        print_header(["Subgroups", *(f"{size} domains" for size in FEW_DOMAINS)])
        for name, design in FEW_CASES.items():
            print_row(few_domains_row(name, design, repeats))


if __name__ == "__main__":
    main()
