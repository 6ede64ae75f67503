"""The tables of benchmarks/README.md: python -m benchmarks.coverage_robust"""

import argparse
import warnings

import numpy as np
import pandas as pd

from diffs_mixed import MixedTransferModel
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import DiffsMixedWarning

FITS = {
    "default": {},
    "cluster": {"cov_type": "cluster"},
    "domain": {"resid_var": "domain"},
    "both": {"cov_type": "cluster", "resid_var": "domain"},
}


def plain(seed, **design):
    truth = simulate(seed=seed, **design)
    return truth, truth.data


def trending(seed, **design):
    """x1 is a time trend. Serial correlation misleads only about columns that share it."""
    truth = simulate(seed=seed, **design)
    time = truth.data.groupby("domain").cumcount()
    trend = (time - time.mean()) / time.std()
    y = truth.data["y"] + truth.beta["x1"] * (trend - truth.data["x1"])
    return truth, truth.data.assign(x1=trend, y=y)


def scaled(seed, spread=0.7, **design):
    """Domains differ in size, as firms do: x1 and the noise both grow with it."""
    truth = simulate(seed=seed, **design)
    data, rng = truth.data, np.random.default_rng([seed, 1])
    size = np.exp(spread * rng.standard_normal(len(truth.subgroups)))[data["domain"]]
    local = truth.alpha.loc[truth.subgroups].to_numpy() + truth.random_effects.to_numpy()
    intercept, slope = local[data["domain"]].T
    data = data.assign(x1=data["x1"] * size)
    mean = data[truth.beta.index] @ truth.beta + intercept + slope * data["z1"]
    noise = size * np.exp(-(spread**2)) * rng.standard_normal(len(data))
    return truth, data.assign(y=mean + noise)


SCENARIOS = {
    "model holds": (plain, dict(n_domains=60, n_rows=20)),
    "AR(1) 0.6": (trending, dict(n_domains=60, n_rows=20, serial_correlation=0.6)),
    "AR(1) 0.6, 12 domains": (trending, dict(n_domains=12, n_rows=20, serial_correlation=0.6)),
    "unequal noise, 4 rows": (plain, dict(n_domains=200, n_rows=4, noise_spread=0.7)),
    "noise grows with x1": (scaled, dict(n_domains=60, n_rows=20)),
    "noise grows with x1, 4 rows": (scaled, dict(n_domains=200, n_rows=4)),
}


def model_of(truth, data):
    return MixedTransferModel.from_formula(truth.formula, data, groups=truth.groups)


def coverage(scenario, n_runs, fits=tuple(FITS)):
    """By fit, how often 95% intervals hold x1's β and the α, given the true partition."""
    draw, design = SCENARIOS[scenario]
    rows = []
    for seed in range(n_runs):
        truth, data = draw(seed, **design)
        model, values = model_of(truth, data), np.r_[truth.beta, truth.alpha.to_numpy().ravel()]
        for name in fits:
            low, high = model.fit(subgroups=truth.subgroups, **FITS[name]).conf_int().to_numpy().T
            held = (low <= values) & (values <= high)
            rows.append((name, held[0], held[len(truth.beta) :].mean(), high[0] - low[0]))
    table = pd.DataFrame(rows, columns=["fit", "beta", "alpha", "beta_width"])
    return table.groupby("fit", sort=False).mean()


def right_counts(n_runs, fits=("default", "domain"), **design):
    """By fit, in how many data sets the search finds the true number of subgroups."""
    right = dict.fromkeys(fits, 0)
    for seed in range(n_runs):
        truth = simulate(seed=seed, **design)
        model = model_of(truth, truth.data)
        for name in fits:
            right[name] += model.fit(**FITS[name]).n_subgroups == len(truth.alpha)
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="data sets for each coverage")
    parser.add_argument("--searches", type=int, default=40, help="data sets for each count")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DiffsMixedWarning)
    if arguments.runs:
        print(pd.concat({name: coverage(name, arguments.runs) for name in SCENARIOS}).round(3))
    print(f"Right number of subgroups in {arguments.searches} data sets of four-row domains:")
    for size, count, spread in (200, 1, 0.0), (200, 1, 1.0), (50, 1, 1.0), (200, 3, 1.0):
        design = dict(n_domains=size, n_subgroups=count, noise_spread=spread)
        print(design, right_counts(arguments.searches, n_rows=4, **design))


if __name__ == "__main__":
    main()
