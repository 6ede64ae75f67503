"""The model's parameters, and what is assumed of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import Sharing, Structure, VarianceModel


@dataclass(frozen=True)
class Params:
    """In working coordinates."""

    alpha: Array  # (K, q)
    beta: Array  # (p,)
    logits: Array  # (K, t)
    roots: Array  # (K, r, c) of the Ψ_k
    scales: Array  # (K,) the σ_k²
    df: float = np.inf  # of Student t tails in the domains' own estimates
    noise_df: float = np.inf  # of the inverse gamma by which a domain's σ² varies about σ_k²
    shape: Array = field(default_factory=lambda: np.zeros(0))  # a family's own, but for σ²
    n_held: int = 0  # of the first of those

    @property
    def count(self) -> int:
        return len(self.alpha)


class Model(NamedTuple):
    """What is assumed of the variances."""

    variances: VarianceModel
    structure: Structure
    sharing: Sharing

    def n_params(self, count: int, q: int, p: int, t: int) -> int:
        each = self.structure.n_params(self.variances.r) if self.variances.psi is None else 0
        shared = p + each + (self.variances.scale is None)
        return shared + q + (count - 1) * (q + t + self.sharing.n_further(each))
