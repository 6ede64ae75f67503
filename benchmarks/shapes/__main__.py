"""The table of benchmarks/README.md.

python -m benchmarks.shapes [--methods NAME ...] [--repeats N]

Each method's counts are kept in benchmarks/output/, so that one column can be run alone. flexmix
needs R with the packages flexmix and mvtnorm, and takes most of an hour.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
from tqdm import tqdm

from benchmarks.shapes import counters
from diffs_mixed.datasets import simulate

OUTPUT = Path(__file__).parents[1] / "output"
BASE = dict(n_domains=300, n_subgroups=1, n_rows=10)
THREE = dict(n_subgroups=3, gap=9)
FIVE_TERMS = dict(n_heterogeneous=5, n_rows=30)
UNEQUAL = THREE | dict(spreads=[0.3, 1, 2.2], noises=[0.4] * 3)
SHAPES = {
    "One, Gaussian": {},
    "One, t₄ tails": dict(tail_df=4),
    "One, skewed": dict(skew=0.7),
    "One, skewed, 3,000 domains": dict(skew=0.7, n_domains=3000),
    "One, skewed, 60 domains": dict(skew=0.7, n_domains=60, n_rows=30),
    "One, skewed, one coefficient": dict(skew=0.7, n_heterogeneous=1),
    "One, skewed, five coefficients": dict(skew=0.7, **FIVE_TERMS),
    "One, skewed along one direction of five": dict(skew=[0.9, 0, 0, 0, 0], **FIVE_TERMS),
    "One, 30% at a floor": dict(floor=0.3, n_global=0),
    "One, 30% at a ceiling, 1,000 domains": dict(ceiling=0.3, n_global=0, n_domains=1000),
    "One, uniform, 1,000 domains": dict(flat=True, n_domains=1000, n_rows=30),
    "Three, Gaussian": THREE,
    "Three, skewed": THREE | dict(skew=0.6, n_rows=30),
    "Three, unequal spread": UNEQUAL,
    "Three, unequal spread, 60 domains": UNEQUAL | dict(n_domains=60),
    "Three, unequal spread, five coefficients": UNEQUAL | FIVE_TERMS,
    "Three, unequal noise": THREE | dict(noises=[0.3, 1, 3]),
    "Three, 2% wild rows": THREE | dict(wild=0.02),
    "Two, 4.5 apart, 80 to 20": dict(n_subgroups=2, gap=4.5, shares=[8, 2], n_rows=30),
    "Two, 3 apart": dict(n_subgroups=2, gap=3, n_rows=30),
    "Two, 3 apart, 80 to 20": dict(n_subgroups=2, gap=3, shares=[8, 2], n_rows=30),
}
METHODS = {
    "diffs_mixed": counters.diffs_mixed,
    "GaussianMixture": counters.gaussian_mixture,
    "flexmix": counters.flexmix,
}
FLEXMIX_REPEATS, FLEXMIX_MOST_DOMAINS = 3, 300


def stored(method: str) -> Path:
    return OUTPUT / f"shapes-{method}.json"


def run(method: str, repeats: int) -> None:
    counts = {}
    for name, shape in tqdm(SHAPES.items(), method, disable=None):
        design, seeds = BASE | shape, range(repeats)
        if method == "flexmix":
            seeds = seeds[: FLEXMIX_REPEATS * (design["n_domains"] <= FLEXMIX_MOST_DOMAINS)]
        counts[name] = [METHODS[method](simulate(**design, seed=seed)) for seed in seeds]
        stored(method).write_text(json.dumps(counts))


def cell(counts: list[float], true_count: int) -> str:
    if not counts:
        return "–"
    return f"{counts.count(true_count)}/{len(counts)} ({np.nanmedian(counts):g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--repeats", type=int, default=20, help="data sets a shape")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    OUTPUT.mkdir(exist_ok=True)
    for method in arguments.methods:
        run(method, arguments.repeats)
    columns = {m: json.loads(stored(m).read_text()) for m in METHODS if stored(m).exists()}
    print("| Truth |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name, shape in SHAPES.items():
        true_count = (BASE | shape)["n_subgroups"]
        print(
            f"| {name} |",
            " | ".join(cell(c.get(name, []), true_count) for c in columns.values()),
            "|",
        )


if __name__ == "__main__":
    main()
