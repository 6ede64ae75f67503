"""Binary and count responses, beside glmer, glmmTMB and flexmix."""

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
_PEERS = {
    "lme4": "glmer, nine nodes",
    "glmmTMB": "glmmTMB, by Laplace",
    "flexmix": "flexmix, told the count, five starts",
}


def _visits(
    n_domains: int, courses: np.ndarray, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Three subgroups, seen at eight visits; and each row's linear predictor."""
    domain = np.repeat(np.arange(n_domains), 8)
    kind, level = rng.integers(3, size=n_domains)[domain], rng.normal(0, 0.4, n_domains)[domain]
    t, x = np.tile(np.linspace(0, 1, 8), n_domains), rng.standard_normal(len(domain))
    eta = courses[kind, 0] + courses[kind, 1] * t + level + 0.3 * x
    return pd.DataFrame({"t": t, "x": x, "kind": kind, "domain": domain}), eta


def symptoms(n_domains: int) -> pd.DataFrame:
    data, eta = _visits(n_domains, _COURSES, rng := np.random.default_rng(0))
    return data.assign(y=1 * (rng.random(len(eta)) < expit(eta)))


def episodes(n_domains: int, shape: float | None = None) -> pd.DataFrame:
    """Poisson counts; with a gamma's `shape`, negative binomial ones."""
    data, eta = _visits(n_domains, _COURSES / 2, rng := np.random.default_rng(0))
    frailty = 1 if shape is None else rng.gamma(shape, 1 / shape, len(eta))
    return data.assign(y=rng.poisson(np.exp(eta) * frailty))


def _accuracy(data: pd.DataFrame, labels: list[float] | pd.Series) -> str:
    return f"adjusted Rand {adjusted_rand_score(data['kind'][::8], labels):.3f}"


def _one_subgroup(
    work: str, data: pd.DataFrame, family: str, in_r: dict[str, str]
) -> Iterator[Row]:
    """`in_r` has the family's name in each package."""
    options = {"method": "gls", "family": family}
    slope = mixed_transfer(FORMULA, data, groups="domain", **options).params["x"]
    time = ours(FORMULA, data, **options)
    for package, name in in_r.items():
        printed = peers.in_r(package, data, "y ~ x + t + (1 | domain)", name)
        remark = f"x {slope:.4f}; its {printed[1]:.4f}" if printed else ""
        yield f"{work}, one subgroup", time, _PEERS[package], printed and printed[0], remark


def _searched(work: str, data: pd.DataFrame, response: str, family: str) -> Row:
    found = _accuracy(data, mixed_transfer(FORMULA, data, groups="domain").subgroups)
    printed = peers.in_r("flexmix", data, f"{response} ~ t | domain", family, "3", "~ x")
    remark = f"{found}; flexmix: {_accuracy(data, printed[1:])}" if printed else found
    return work, ours(FORMULA, data, 3), _PEERS["flexmix"], printed and printed[0], remark


def counts() -> Iterator[Row]:
    data, work = episodes(2000), "2,000 domains of 8 counts"
    yield from _one_subgroup(work, data, "poisson", {"lme4": "poisson", "glmmTMB": "poisson"})
    yield _searched(work, data, "y", "poisson")
    data, work = episodes(2000, shape=2), "The same, negative binomial"
    yield from _one_subgroup(work, data, "negative-binomial", {"glmmTMB": "nbinom2"})


def binary() -> Iterator[Row]:
    data, work = symptoms(2000), "2,000 domains of 8 binary rows"
    yield from _one_subgroup(work, data, "binomial", {"lme4": "binomial", "glmmTMB": "binomial"})

    yield _searched(work, data, "cbind(y, 1 - y)", "binomial")

    small, large = symptoms(10_000), symptoms(100_000)
    tracemalloc.start()
    results = mixed_transfer(FORMULA, large, groups="domain")
    peak = tracemalloc.get_traced_memory()[1] / large.memory_usage().sum()
    tracemalloc.stop()
    remark = f"{_accuracy(large, results.subgroups)}; peak memory {peak:.1f} of the frame"
    times = ours(FORMULA, large, 1), ours(FORMULA, small, 2)
    yield "100,000 such domains", times[0], "itself at 10,000", times[1], remark
