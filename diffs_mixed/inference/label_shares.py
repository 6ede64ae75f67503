"""Each subgroup's shares of an outcome's C labels, by Bakk and Kuha's two steps.

A domain has label c with probability Σ_k p_k θ_kc, where the first step gave its probabilities p.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array

_TINY = 1e-12
_TOLERANCE = 1e-6  # of a step of EM, in domains
_MOST_STEPS = 5000
_NONE = 1e-3  # domains; EM nears a share of 0 and never reaches it


@dataclass(frozen=True)
class LabelShares:
    """Covariances are over the CK shares, label by label."""

    shares: Array  # (K, C) the θ
    probabilities: Array  # (K, m)
    weights: Array  # (m,) with a mean of 1
    heaviness: Array  # (K, C) the typical weight with each label, over that in the whole subgroup
    carried: Array  # (CK, CK) the covariance that the first step's errors add

    @classmethod
    def fitted(cls, probabilities: Array, codes: Array, weights: Array) -> Self:
        """By EM, which keeps them between 0 and 1. `codes` (m,) number the labels from 0."""
        width, sizes = codes.max() + 1, (probabilities @ weights)[:, None]
        shares = np.full((len(sizes), width), 1 / width)
        for _ in range(_MOST_STEPS):
            joint = probabilities * shares[:, codes]
            joint *= weights / joint.sum(axis=0)
            counts, before = la.sum_by_label(joint, codes, width), shares
            shares = counts / counts.sum(axis=1, keepdims=True)
            if np.abs(sizes * (shares - before)).max() < _TOLERANCE:
                break
        counts *= counts > _NONE * weights.min()
        totals = counts.sum(axis=1, keepdims=True)
        expected = counts * (joint @ weights)[:, None] / totals
        squares = la.sum_by_label(joint * weights, codes, width)
        heaviness = np.divide(squares, expected, out=np.ones_like(counts), where=counts > 0)
        return cls(counts / totals, probabilities, weights, heaviness, np.zeros((shares.size,) * 2))

    def scores(self, label: int) -> Array:
        """(K, m) weighted, in that label's shares, if each domain had it."""
        chances = (self.shares[:, label] @ self.probabilities).clip(_TINY)
        return self.probabilities * self.weights / chances

    def inverse_information(self) -> Array:
        """(CK, CK) the expected one, given that each subgroup's shares sum to 1."""
        labels = range(self.shares.shape[1])
        each = np.linalg.inv([self.scores(c) @ self.probabilities.T for c in labels])
        stacked = np.vstack(list(each))
        return block_diag(*each) - stacked @ np.linalg.solve(each.sum(axis=0), stacked.T)

    def covariance(self) -> Array:
        """(CK, CK) a sandwich, which under equal weights is the inverse information."""
        blocks = []
        for c, heavy in enumerate((self.shares * self.heaviness).T):
            scores = self.scores(c)
            blocks.append(scores * (heavy @ self.probabilities) @ scores.T)
        inverse = self.inverse_information()
        return inverse @ block_diag(*blocks) @ inverse + self.carried

    @property
    def _sizes(self) -> Array:
        """(K,) Kish's effective numbers of domains."""
        return (self.probabilities @ self.weights) ** 2 / (self.probabilities @ self.weights**2)

    def intervals(self, alpha: float) -> Array:
        """(K, C, 2) Wilson's, for as many sure domains as would give the same variance."""
        count, width = self.shares.shape
        # A share of 0 has no variance, so that is taken a little inside.
        sizes = self._sizes[:, None]
        inside = (sizes * self.shares + 2) / (sizes + 2 * width)
        variances = np.diag(replace(self, shares=inside).covariance()).reshape(width, count).T
        pull = ndtri(alpha / 2) ** 2 * variances / (inside * (1 - inside))
        half = np.sqrt(pull * self.shares * (1 - self.shares) + pull**2 / 4)
        ends = (self.shares + pull / 2)[..., None] + half[..., None] * [-1, 1]
        return (ends / (1 + pull[..., None])).clip(0, 1)

    def test(self, subgroups: Array) -> tuple[float, int]:
        """χ² and its df, for the null hypothesis that these have the same shares.

        The covariance is that under the hypothesis, so with sure labels this is Pearson's test.
        """
        shares, sizes = self.shares.copy(), self._sizes[subgroups]
        shares[subgroups] = pooled = sizes @ shares[subgroups] / sizes.sum()
        # If all subgroups are alike, it does not matter in which a domain is.
        null = replace(self, shares=shares, carried=self.carried * (len(sizes) < len(shares)))
        labels = np.eye(len(pooled))[np.flatnonzero(pooled)[1:]]
        contrasts = np.kron(labels, np.diff(np.eye(len(shares))[subgroups], axis=0))
        gaps = contrasts @ self.shares.T.ravel()
        spread = contrasts @ null.covariance() @ contrasts.T
        return float(gaps @ np.linalg.solve(spread, gaps)), len(gaps)
