"""Simulated cohorts and panels, with the truth in their columns."""

import numpy as np
import pandas as pd


def cohort(seed=0, size=120, gap=4.0, odds=1.0, spreads=(1, 1), noises=(0.6, 0.6)):
    """Two kinds of level and trend. `w` predicts the kind, and `outcome` is 1 higher in kind 1."""
    rng = np.random.default_rng(seed)
    w = rng.normal(size=size)
    kind = (rng.logistic(size=size) < odds * w - 0.4).astype(int)
    effects = rng.normal(size=(2, size)) * [[1], [0.5]] * np.array(spreads)[kind]
    domain, wave = np.nonzero(np.arange(7) < rng.integers(1, 8, (size, 1)))
    x, t = rng.normal(size=len(domain)), wave / 3
    level, trend = effects[:, domain] + np.outer([0.6 * gap, 0.4 * gap], kind[domain])
    y = level + trend * t + 0.5 * x + np.array(noises)[kind[domain]] * rng.normal(size=len(x))
    by_domain = {"w": w, "kind": kind, "outcome": kind + rng.normal(size=size)}
    rows = {"domain": domain, "wave": wave, "t": t, "x": x, "y": y}
    rows["weight"] = rng.uniform(0.5, 2, len(x))
    return pd.DataFrame(rows | {name: values[domain] for name, values in by_domain.items()})


def panel(seed=0, size=30, length=12, slopes=(1, 3), rho=0.0, spread=0.0, levels=5.0):
    """Large intercepts that go with x, and AR(1) errors of variance 1."""
    rng = np.random.default_rng(seed)
    x, errors = both = rng.normal(size=(2, size, length))
    for j in range(1, length):
        both[..., j] = rho * both[..., j - 1] + np.sqrt(1 - rho**2) * both[..., j]
    level, kind = rng.normal(size=(size, 1)), np.arange(size) % len(slopes)
    slope = np.array(slopes)[kind, None] + spread * rng.normal(size=(size, 1))
    v = rng.normal(size=(size, length))
    y = levels * level + slope * (x + level) + 0.5 * v + errors
    domain, year = np.divmod(np.arange(size * length), length)
    columns = {"y": y, "x": x + level, "v": v, "weight": rng.uniform(0.5, 2, y.shape)}
    rows = {name: values.ravel() for name, values in columns.items()}
    return pd.DataFrame(rows | {"domain": domain, "year": 2000 + year, "kind": kind[domain]})
