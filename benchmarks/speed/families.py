"""A binary response, beside glmer and flexmix."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

from benchmarks.speed import peers
from benchmarks.speed.cases import Row, ours
from diffs_mixed import mixed_transfer

FORMULA = "y ~ x | t | 1"
_COURSES = np.array([[-2.5, 0], [2.5, 0], [-3, 6]])  # log odds at the first visit, and their rise


def symptoms(n_domains: int) -> pd.DataFrame:
    """Three subgroups, seen at eight visits."""
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(n_domains), 8)
    kind, level = rng.integers(3, size=n_domains)[domain], rng.normal(0, 0.4, n_domains)[domain]
    t, x = np.tile(np.linspace(0, 1, 8), n_domains), rng.standard_normal(len(domain))
    y = rng.random(len(t)) < expit(_COURSES[kind, 0] + _COURSES[kind, 1] * t + level + 0.3 * x)
    return pd.DataFrame({"y": 1 * y, "t": t, "x": x, "kind": kind, "domain": domain})


def _accuracy(data: pd.DataFrame, labels: list[float] | pd.Series) -> str:
    return f"adjusted Rand {adjusted_rand_score(data['kind'][::8], labels):.3f}"


def binary() -> Iterator[Row]:
    data, work = symptoms(2000), "2,000 domains of 8 binary rows"
    printed = peers.in_r("lme4", data, "y ~ x + t + (1 | domain)", "binomial")
    time = ours(FORMULA, data, method="gls")
    yield f"{work}, one subgroup", time, "glmer, nine nodes", printed and printed[0], ""

    found = _accuracy(data, mixed_transfer(FORMULA, data, groups="domain").subgroups)
    printed = peers.in_r("flexmix", data, "cbind(y, 1 - y) ~ t | domain", "binomial", "3", "~ x")
    remark = f"{found}; flexmix: {_accuracy(data, printed[1:])}" if printed else found
    peer = "flexmix, told the count, five starts"
    yield work, ours(FORMULA, data, 3), peer, printed and printed[0], remark

    small, large = symptoms(10_000), symptoms(100_000)
    tracemalloc.start()
    results = mixed_transfer(FORMULA, large, groups="domain")
    peak = tracemalloc.get_traced_memory()[1] / large.memory_usage().sum()
    tracemalloc.stop()
    remark = f"{_accuracy(large, results.subgroups)}; peak memory {peak:.1f} of the frame"
    times = ours(FORMULA, large, 1), ours(FORMULA, small, 2)
    yield "100,000 such domains", times[0], "itself at 10,000", times[1], remark
