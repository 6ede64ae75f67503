"""Pupils in schools, beside lmer."""

from collections.abc import Iterator

import numpy as np

from benchmarks.speed import peers
from benchmarks.speed.cases import Row, ours
from diffs_mixed import mixed_transfer
from tests.longitudinal import cohort

FORMULA = "y ~ x | t"


def schools() -> Iterator[Row]:
    data, rng = cohort(size=25_000, gap=8), np.random.default_rng(0)
    data["school"], data["rater"] = data["domain"] // 25, rng.integers(50, size=len(data))
    data["y"] += rng.normal(0, 2, 1000)[data["school"]] + rng.normal(0, 0.5, 50)[data["rater"]]
    for work, groups in {
        "25,000 pupils in 1,000 schools": ["school"],
        "The same, with 50 raters across them": ["school", "rater"],
    }.items():
        effects = "".join(f" + (1 | {name})" for name in groups)
        printed = peers.in_r("lme4", data, f"y ~ x + factor(kind) * t + (t | domain){effects}")
        results = mixed_transfer(FORMULA, data, groups="domain", other_groups=groups)
        remark = f"{results.n_subgroups} subgroups, x {results.params['x']:.4f}"
        remark += f"; its {printed[1]:.4f}" if printed else ""
        time = ours(FORMULA, data, 2, other_groups=groups)
        yield work, time, "lmer, told the subgroups", printed and printed[0], remark
