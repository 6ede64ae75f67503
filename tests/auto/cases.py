"""Data that lead the plain call to each of its choices."""

import numpy as np
import pandas as pd

from tests.longitudinal import panel

CLEAN, SERIAL = panel(size=60), panel(size=60, rho=0.7)


def spoiled(data, share=0.01):
    """With some wild rows, and their labels."""
    rng = np.random.default_rng(0)
    wild = rng.random(len(data)) < share
    return data.assign(y=data["y"] + wild * rng.uniform(60, 200, len(data))), data.index[wild]


def _tracked():
    """`w` has no effect, and agrees with the subgroup in 95% of the domains."""
    rng, (domain, year) = np.random.default_rng(0), np.divmod(np.arange(1800), 6)
    kind = rng.integers(0, 2, 300)
    w = np.where(rng.random(300) < 0.05, 1 - kind, kind)
    y = (6 * kind + rng.normal(size=300))[domain] + rng.normal(size=1800)
    return pd.DataFrame({"y": y, "w": w[domain], "domain": domain, "year": year})


TRACKED = _tracked()
