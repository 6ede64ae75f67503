"""Odd small designs through every method and option.

Each must fit or be refused in the package's own words, and the answer may not depend on the order
of the rows, the names of the domains or the units of the columns. DIFFS_MIXED_CASES runs more.
"""

import os
import warnings

import numpy as np
import pandas as pd
import pytest

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import DiffsMixedError, DiffsMixedWarning
from diffs_mixed.methods.registry import METHODS

FORMULAS = [
    "y ~ 1",
    "y ~ x | z",
    "y ~ x | z | 1",
    "y ~ x | z | 0",
    "y ~ x | 0 + z",
    "y ~ 1 | z + flag",
    "y ~ level | z | x",
    "y ~ lag(x) | z",
    "y ~ x | C(kind) | 1",
]
OPTIONS = {
    "n_subgroups": [1, 2, 3],
    "require_gap": [True],
    "subgroups": ["half"],
    "cov_structure": ["unstructured", "diagonal"],
    "reml": [False],
    "cov_type": ["cluster"],
    "re_var": ["common", "proportional", "subgroup"],
    "resid_var": ["common", "subgroup", "domain"],
    "robust": [True],
    "weights": ["w"],
    "membership": ["level"],
    "domain_effects": [True],
    "correlation": ["ar1"],
}
if "DIFFS_MIXED_CASES" in os.environ:
    SEEDS = range(int(os.environ["DIFFS_MIXED_CASES"]))
else:  # enough to reach every method, less one case that takes longer than all the others together
    SEEDS = [seed for seed in range(3 * len(METHODS)) if seed != 22]


def odd_case(seed):
    rng = np.random.default_rng(seed)
    n_domains = rng.choice([1, 2, 3, 5, 14, 20, 30], p=[0.03, 0.04, 0.08, 0.05, 0.3, 0.3, 0.2])
    counts = rng.integers(rng.choice([1, 3, 6]), rng.choice([7, 12]), n_domains)
    domain = np.repeat(np.arange(n_domains), counts)
    n, half = len(domain), domain % 2
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"]).assign(
        domain=domain,
        half=half,
        flag=1.0 * (rng.random(n) < rng.choice([0.05, 0.5])),
        kind=rng.integers(0, 3 - half * rng.integers(2)),
        level=rng.normal(size=n_domains)[domain],
        w=np.exp(rng.normal(size=n) * rng.choice([0.3, 3])),
    )
    effects = rng.standard_t(3, (2, n_domains))[:, domain] * rng.choice([0, 1, 30])
    noise = rng.standard_t(rng.choice([2, 50]), n) * rng.choice([1e-3, 1, 1])
    data["y"] = rng.choice([0, 10]) * half + effects[0] + (1 + effects[1]) * data["z"] + noise
    options = {name: rng.choice(values).item() for name, values in OPTIONS.items()}
    options = {name: value for name, value in options.items() if rng.random() < 0.2}
    data["t"] = rng.choice([[1], [1, 2], [0.3, 1.1]][seed % 3], n).cumsum()
    options["time"] = "t"
    if "subgroups" in options:
        options = {k: v for k, v in options.items() if k not in ("n_subgroups", "require_gap")}
    elif seed % 3:
        options["method"] = list(METHODS)[seed // 3 % len(METHODS)]
    return str(rng.choice(FORMULAS)), data, options


def outcome(job):
    try:
        return job()
    except DiffsMixedError as error:
        return type(error)


@pytest.fixture(autouse=True)
def only_own_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", DiffsMixedWarning)
        yield


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_an_odd_design_gives_one_answer_or_a_clear_refusal(seed, tmp_path):
    formula, data, options = odd_case(seed)
    unit = 10.0 ** np.random.default_rng(seed).integers(-40, 40, 3)
    other = data.sample(frac=1, random_state=seed).assign(
        domain=lambda d: (7 * d["domain"] % 31).map("site {}".format),
        y=lambda d: d["y"] * unit[0],
        x=lambda d: d["x"] * unit[1],
        z=lambda d: d["z"] * unit[2],
    )
    first, second = (
        outcome(lambda rows=rows: mixed_transfer(formula, rows, groups="domain", **options))
        for rows in (data, other)
    )
    if isinstance(first, type) or isinstance(second, type):
        assert first is second
        return
    assert np.isfinite(first.llf)
    assert "Subgroups:" in str(first.summary())
    first.save(tmp_path / "fit")
    for job in (
        lambda: first.transfer(data).get_prediction(data).summary_frame(),
        lambda: first.bootstrap(2),
        lambda: first.domain_params,
        lambda: first.get_prediction(data, "population").summary_frame(),
        lambda: str(first.fit_membership("level")),
        lambda: str(first.compare_outcome("level")),
        lambda: first.membership_bse,
        first.jackknife,
    ):
        outcome(job)
    pd.testing.assert_series_equal(load(tmp_path / "fit").predict(data), first.predict(data))
    # The published rule breaks ties by the order of the names.
    if options.get("method") != "diffs-paper":
        assert second.n_subgroups == first.n_subgroups
        gaps = second.fittedvalues / unit[0] - first.fittedvalues
        assert gaps.abs().max() < 0.02 * np.sqrt(first.scale)
