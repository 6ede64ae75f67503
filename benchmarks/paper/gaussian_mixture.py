"""What Python users do today: scikit-learn's Gaussian mixture on per-domain least squares."""

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

from diffs_mixed import MixedTransferModel
from diffs_mixed.base.typing import Array

_PATIENCE = 5  # counts tried beyond the best, as for k-means
_RESTARTS = 3


def partition(model: MixedTransferModel, domains: Array) -> pd.Series:
    theta = np.array([_least_squares(model, domain) for domain in domains])
    best_bic, best_count, best_labels = np.inf, 1, np.zeros(len(theta), dtype=int)
    # A component with too few members collapses onto them, and would win on BIC.
    fewest_members = {"tied": 1, "spherical": 2, "diag": 3, "full": theta.shape[1] + 2}
    for count in range(1, len(theta) // 2 + 1):
        if count > best_count + _PATIENCE:
            break
        for kind, fewest in fewest_members.items():
            needed = count + theta.shape[1] + 1 if kind == "tied" else count * fewest
            if len(theta) < needed:
                continue
            mixture = GaussianMixture(count, covariance_type=kind, n_init=_RESTARTS, random_state=0)
            labels = mixture.fit_predict(theta)
            bic = mixture.bic(theta)
            if bic < best_bic and np.bincount(labels, minlength=count).min() >= fewest:
                best_bic, best_count, best_labels = bic, count, labels
    return pd.Series(best_labels + 1, index=domains)


def _least_squares(model: MixedTransferModel, domain: object) -> Array:
    design = model.domain_design(domain)
    coefficients = np.linalg.lstsq(np.c_[design.Z, design.X], design.y, rcond=None)[0]
    return coefficients[: design.Z.shape[1]]
