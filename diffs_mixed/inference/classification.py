"""How sure the labels are, and the logit for them in the user's units."""

import numpy as np
import pandas as pd
from scipy.special import entr

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import INTERCEPT
from diffs_mixed.engine.prior import Prior
from diffs_mixed.fitting.fit import Fit


def total_entropy(fit: Fit) -> float:
    """−Σ p log p over domains and subgroups."""
    return float(entr(fit.classes.membership).sum())


def relative_entropy(fit: Fit) -> float:
    count, n_domains = len(fit.sizes), len(fit.classes.labels)
    return 1.0 if count == 1 else 1 - total_entropy(fit) / float(n_domains * np.log(count))


def classification_table(fit: Fit) -> Array:
    """(K, K) the mean probabilities (columns) of each subgroup's members (rows)."""
    classes = fit.classes
    return (la.sum_by_label(classes.membership, classes.labels, len(fit.sizes)) / classes.sizes).T


def log_odds(
    prior: Prior, terms_map: Array | None, subgroups: pd.Index, columns: tuple[str, ...]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Against the first subgroup, and their standard errors."""
    mapping = np.ones((1, 1)) if terms_map is None else terms_map
    params = (prior.logits[1:] - prior.logits[0]) @ mapping
    errors = np.linalg.norm(mapping.T @ (prior.root[1:] - prior.root[0]), axis=2)
    labels = subgroups[1:], [INTERCEPT, *columns]
    return pd.DataFrame(params, *labels), pd.DataFrame(errors, *labels)


def membership_tables(fit: Fit) -> tuple[pd.DataFrame, pd.DataFrame]:
    basis = fit.problem.basis
    return log_odds(fit.prior, basis.terms_map, fit.names, basis.layout.membership)
