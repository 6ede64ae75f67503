"""Each method's count for one simulated data set."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import Simulation

MOST = 12  # subgroups that a peer may choose


def diffs_mixed(truth: Simulation, **options: Any) -> int:
    options = {"groups": truth.groups, "family": "gaussian"} | options
    return mixed_transfer(truth.formula, truth.data, **options).n_subgroups


def gaussian_mixture(truth: Simulation) -> int:
    """BIC over tied and full covariances, on each domain's own least-squares coefficients."""
    data, size = truth.data, len(truth.subgroups)
    Z = (
        data.assign(Intercept=1.0)[truth.alpha.columns]
        .to_numpy()
        .reshape(size, -1, truth.alpha.shape[1])
    )
    rest = data[[*truth.beta.index, "y"]].to_numpy().reshape(*Z.shape[:2], -1)
    own = np.linalg.pinv(Z) @ rest
    within = (rest - Z @ own).reshape(len(data), -1)
    beta = np.linalg.lstsq(within[:, :-1], within[:, -1], rcond=None)[0]
    points = own @ np.r_[-beta, 1]
    fits = [
        GaussianMixture(count, covariance_type=kind, n_init=3, random_state=0).fit(points)
        for count in range(1, MOST + 1)
        for kind in ("tied", "full")
    ]
    return min(fits, key=lambda fit: fit.bic(points)).n_components


def flexmix(truth: Simulation) -> float:
    """Its mixed model has no global terms, so it gets the true β, which spares it parameters."""
    data = truth.data.assign(y=truth.data["y"] - truth.data[truth.beta.index] @ truth.beta)
    terms = " + ".join(["1", *truth.alpha.columns[1:]])
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(rows := Path(folder) / "rows.csv", index=False)
        command = [
            "Rscript",
            str(Path(__file__).with_name("flexmix.R")),
            str(rows),
            terms,
            str(MOST),
        ]
        printed = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    return float(printed.split()[-1].replace("NA", "nan"))
