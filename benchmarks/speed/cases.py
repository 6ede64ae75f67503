"""The cases. Each yields rows: the work, our seconds, the peer, its seconds and a remark."""

import gc
import os
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.metrics import adjusted_rand_score

from benchmarks import real_data
from benchmarks.speed import peers
from diffs_mixed import MixedTransferResults, mixed_transfer
from diffs_mixed.datasets import Simulation, simulate

Row = tuple[str, float, str, float | None, str]

POOLED = "y ~ x1 + x2 + z1 + z2"


def seconds(job: Callable[[], Any], repeats: int = 5) -> float:
    return min(timeit.repeat(job, "gc.enable()", number=1, repeat=repeats, globals={"gc": gc}))


def panel(n_domains: int, **design: Any) -> Simulation:
    defaults = {"n_subgroups": 5, "n_heterogeneous": 3, "n_rows": 20, "gap": 7}
    return simulate(n_domains=n_domains, **defaults | design)


def ours(formula: str, data: Any, repeats: int = 5, **options: Any) -> float:
    options = {"groups": "domain"} | options
    return seconds(lambda: mixed_transfer(formula, data, **options).bse, repeats)


def fit(truth: Simulation) -> MixedTransferResults:
    return mixed_transfer(truth.formula, truth.data, groups="domain")


def accuracy(truth: Simulation, labels: Any = None) -> str:
    labels = fit(truth).subgroups if labels is None else labels
    return f"adjusted Rand {adjusted_rand_score(truth.subgroups, labels):.3f}"


def least_squares(formula: str, data: pd.DataFrame) -> float:
    return seconds(lambda: smf.ols(formula, data).fit().bse, 2)


def lme4(formula: str, data: pd.DataFrame) -> float | None:
    printed = peers.in_r("lme4", data, formula)
    return None if printed is None else printed[0]


def noaa() -> Iterator[Row]:
    data, work = real_data.noaa(), "NOAA, 520,128 rows"
    pooled = real_data.NOAA_FORMULA.replace("|", "+")
    time = ours(real_data.NOAA_FORMULA, data, groups="division")
    peer = seconds(lambda: smf.mixedlm(pooled, data, "~pcpn + zndx", groups="division").fit(), 1)
    yield work, time, "MixedLM", peer, ""
    yield work, time, "lme4", lme4(f"{pooled} + (pcpn + zndx | division)", data), ""
    results = mixed_transfer(real_data.NOAA_FORMULA, data, groups="division")
    yield "NOAA, `bootstrap()`", seconds(results.bootstrap, 1), "MixedLM", peer, "199 draws"


def thousand() -> Iterator[Row]:
    truth, work = panel(1000), "1,000 domains"
    time = ours(truth.formula, truth.data)
    peer = seconds(lambda: smf.mixedlm(POOLED, truth.data, "~z1 + z2", groups="domain").fit(), 1)
    yield work, time, "MixedLM", peer, accuracy(truth)
    yield work, time, "lme4", lme4(f"{POOLED} + (z1 + z2 | domain)", truth.data), ""
    printed = peers.in_r("flexmix", truth.data, f"{POOLED} | domain", "5", "~ z1 + z2")
    remark = f"flexmix: {accuracy(truth, printed[1:])}" if printed else ""
    yield work, time, "flexmix, told the count", printed[0] if printed else None, remark


def given() -> Iterator[Row]:
    truth = panel(10_000)
    data = truth.data.assign(kind=truth.data["domain"].map(truth.subgroups))
    formula = "y ~ 0 + x1 + x2 + factor(kind) / (z1 + z2) + (z1 + z2 | domain)"
    time = ours(truth.formula, data, subgroups="kind")
    yield "10,000 domains, partition given", time, "lme4", lme4(formula, data), ""


def large() -> Iterator[Row]:
    truth, work = panel(100_000), "100,000 domains"
    time = ours(truth.formula, truth.data)
    yield work, time, "`smf.ols`", least_squares(POOLED, truth.data), accuracy(truth)

    truth = panel(1_000_000)
    tracemalloc.start()
    results = fit(truth)
    peak = tracemalloc.get_traced_memory()[1] / truth.data.memory_usage().sum()
    tracemalloc.stop()
    remark = f"{accuracy(truth, results.subgroups)}; peak memory {peak:.2f} of the frame"
    million = ours(truth.formula, truth.data, 2)
    yield "1,000,000 domains", million, "itself at 100,000", time, remark
    with patch.dict(os.environ, DIFFS_MIXED_THREADS="1"):
        alone = ours(truth.formula, truth.data, 2)
    yield "1,000,000 domains", million, "itself on one thread", alone, ""
    yield "1,000,000 domains, `summary()`", seconds(results.summary, 1), "its fit", million, ""


def published() -> Iterator[Row]:
    truth = simulate("paper", n_domains=300)
    options = {"method": "diffs-paper", "cov_re": truth.cov_re, "scale": truth.scale}
    beta = mixed_transfer(truth.formula, truth.data, groups="domain", **options).beta
    np.testing.assert_allclose(beta, peers.dense_diffs(truth)[: len(beta)])
    time, peer = (
        ours(truth.formula, truth.data, **options),
        seconds(lambda: peers.dense_diffs(truth)),
    )
    yield '`"diffs-paper"`, 300 domains', time, "dense numpy", peer, ""


def awkward() -> Iterator[Row]:
    """Two million rows that are not sorted, numeric and balanced; and many columns."""
    truth = panel(100_000)
    data, rng = truth.data, np.random.default_rng(0)
    labels = pd.Series([f"shop {number}" for number in rng.permutation(100_000)])
    short = panel(333_333, n_rows=3)
    lone = simulate(n_domains=1, n_subgroups=1, n_heterogeneous=3, n_rows=1_000_000)
    giant = lone.data.assign(domain=-1)
    giant["y"] += giant[short.beta.index] @ (short.beta - lone.beta)  # one model holds for all
    frames = {
        "Rows shuffled": (data.sample(frac=1, random_state=0), ""),
        "Text domain labels": (data.assign(domain=labels[data["domain"]].to_numpy()), ""),
        "A text categorical": (data.assign(size=rng.choice(["S", "M", "L"], len(data))), "size + "),
        "One domain of a million rows, 333,333 of three": (pd.concat([short.data, giant]), ""),
    }
    for work, (frame, term) in frames.items():
        formula = truth.formula.replace("~ ", f"~ {term}")
        peer = least_squares(formula.replace("|", "+"), frame)
        yield work, ours(formula, frame, 3), "`smf.ols`", peer, ""
    for n_domains in 50, 1000:
        wide = simulate("paper", n_domains=n_domains, n_global=50, n_heterogeneous=50)
        peer = least_squares(wide.formula.replace("| 0", ""), wide.data)
        work = f"p = q = 50, {n_domains:,} domains of 100 rows"
        yield work, ours(wide.formula, wide.data, 2), "`smf.ols`", peer, accuracy(wide)


def few() -> Iterator[Row]:
    """Up to 12 domains, a simulation calibrates the search."""

    def mean_time(n_domains: int) -> float:
        truths = (simulate(n_domains=n_domains, n_subgroups=2, gap=5, seed=s) for s in range(6))
        return float(np.mean([ours(truth.formula, truth.data, 3) for truth in truths]))

    yield "12 domains", mean_time(12), "itself at 13", mean_time(13), "mean of six data sets"


def dummies() -> Iterator[Row]:
    data = simulate(n_domains=300, n_rows=100).data
    data["shop"] = np.random.default_rng(0).integers(1000, size=len(data))
    peer, formula = least_squares("y ~ C(shop) + z1", data), "y ~ C(shop) | z1"
    yield "1,000 dummies, 300 domains", ours(formula, data, 2), "`smf.ols`", peer, ""
    yield "The same, clustered", ours(formula, data, 2, cov_type="cluster"), "`smf.ols`", peer, ""
