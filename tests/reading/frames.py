"""A small panel, and ways to read it, for the tests of design/ and rows/."""

import numpy as np
import pandas as pd
import patsy

from diffs_mixed import mixed_transfer
from diffs_mixed.rows.reading import read_frame

FORMULA = "y ~ x + kind | z"


def panel(rows=240, domains=20):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in "yxz"})
    return frame.assign(
        g=np.arange(rows) * domains // rows,
        kind=np.resize(list("abc"), rows),
        w=rng.uniform(0.5, 2, rows),
    )


def read(data, formula=FORMULA, groups="g", **options):
    namespace = patsy.EvalEnvironment.capture(1).namespace
    return read_frame(formula, data, groups=groups, namespace=namespace, **options)


def fit(data, formula="y ~ x | z", groups="g", **options):
    """With no search, which these tests do not need."""
    options = options if "subgroups" in options else {"method": "gls", **options}
    return mixed_transfer(formula, data, groups=groups, eval_env=1, **options)


def summaries(rows, by_domain=True):
    return rows.summarise(np.eye(len(rows.layout.columns)), by_domain)


def assert_same_summaries(got, want, tolerance=1e-9):
    assert got.nobs == want.nobs
    a, b = summaries(got), summaries(want)
    for name in ("counts", "local", "rest", "rest_total", "log_weight_sum"):
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), tolerance, tolerance)
