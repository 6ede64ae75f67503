"""Fit 100 million rows of Parquet on workers of 2 GB: `python -m benchmarks.dask_parquet`.

Needs about 5 GB in the temporary folder. Every domain has rows in every file.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.metrics import adjusted_rand_score

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import Simulation, simulate

ROWS_A_FILE = 2_000_000


def write_files(truth: Simulation, folder: Path, n_files: int) -> None:
    local = truth.alpha.loc[truth.subgroups].to_numpy() + truth.random_effects.to_numpy()
    for number in range(n_files):
        rng = np.random.default_rng(number)
        domain = rng.integers(len(local), size=ROWS_A_FILE)
        x1, x2, z1, z2, noise = rng.standard_normal((5, ROWS_A_FILE))
        own = local[domain].T
        y = np.c_[x1, x2] @ truth.beta.to_numpy() + own[0] + own[1] * z1 + own[2] * z2 + noise
        frame = pd.DataFrame({"y": y, "x1": x1, "x2": x2, "z1": z1, "z2": z2, "domain": domain})
        frame.to_parquet(folder / f"part.{number}.parquet")


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts KiB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50, help="of two million rows each")
    parser.add_argument("--domains", type=int, default=100_000)
    arguments = parser.parse_args()
    truth = simulate(n_domains=arguments.domains, n_subgroups=5, n_heterogeneous=3, n_rows=1, gap=7)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        write_files(truth, Path(folder), arguments.files)
        data, workers = dd.read_parquet(folder), set(client.nthreads())
        started = time.perf_counter()
        data.groupby("domain").mean().compute()
        peer = time.perf_counter() - started
        started = time.perf_counter()
        results = mixed_transfer(truth.formula, data, groups="domain")
        ours = time.perf_counter() - started
        peak, lost = max(client.run(peak_gigabytes).values()), workers - set(client.nthreads())
    print(f"{results.nobs:,} rows in {ours:.1f} s: {ours / peer:.1f} times Dask's means by domain")
    print(f"adjusted Rand {adjusted_rand_score(truth.subgroups, results.subgroups):.3f}")
    print(f"peak memory of a worker {peak:.2f} GiB; workers restarted: {len(lost)}")


if __name__ == "__main__":
    main()
