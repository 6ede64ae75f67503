"""What the package is timed against."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from diffs_mixed.datasets import Simulation


def in_r(package: str, data: pd.DataFrame, *arguments: str) -> list[float] | None:
    """What peers.R prints, or None without R or the package."""
    if shutil.which("Rscript") is None:
        return None
    if subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode:
        return None
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder) / "rows.csv"
        data.to_csv(rows, index=False)
        command = ["Rscript", str(Path(__file__).with_name("peers.R")), package, str(rows)]
        printed = subprocess.run([*command, *arguments], stdout=subprocess.PIPE, check=True).stdout
    return [float(word) for word in printed.splitlines()[-1].split()]


def dense_diffs(truth: Simulation) -> np.ndarray:
    """The published method on the paper's design, with an n × n inverse a domain."""
    p, q, size = len(truth.beta), len(truth.cov_re), len(truth.subgroups)
    designs = (
        truth.data[[*truth.beta.index, *truth.cov_re.index]].to_numpy().reshape(size, -1, p + q)
    )
    y, Z = truth.data["y"].to_numpy().reshape(size, -1, 1), designs[..., p:]
    covariances = Z @ truth.cov_re.to_numpy() @ Z.swapaxes(1, 2) + truth.scale * np.eye(y.shape[1])
    weighted = designs.swapaxes(1, 2) @ np.linalg.inv(covariances)
    normal, right = weighted @ designs, weighted @ y
    inverse = np.linalg.inv(normal)
    theta, V = (inverse @ right)[:, p:], inverse[:, p:, p:]
    gaps = theta[:, None] - theta
    delta = (gaps * np.linalg.solve(V[:, None] + V, gaps)).sum(axis=(2, 3))

    np.fill_diagonal(delta, np.inf)
    threshold, labels = stats.chi2.isf(0.001, q), np.arange(size)
    while (links := (delta <= threshold).sum(axis=1)).any():
        kept = np.flatnonzero(links == links[links > 0].min())[0]
        gone = delta[kept].argmin()
        delta[kept, :] = delta[:, kept] = delta[[kept, gone]].max(axis=0)
        delta[gone, :] = delta[:, gone] = np.inf
        labels[labels == gone] = kept

    labels = np.unique(labels, return_inverse=True)[1]
    width = p + q * (labels.max() + 1)
    left, total = np.zeros((width, width)), np.zeros(width)
    for block, moments, k in zip(normal, right, labels, strict=True):
        columns = np.r_[:p, p + k * q : p + (k + 1) * q]
        left[np.ix_(columns, columns)] += block
        total[columns] += moments[:, 0]
    return np.linalg.solve(left, total)
