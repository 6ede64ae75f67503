"""What the fits of a study's outcomes have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.hazard import Hazards
from diffs_mixed.rows.cohort import Cohort


@dataclass(frozen=True, eq=False)
class Study:
    """Of all M domains. An outcome's own `Fit` has only those with rows of it."""

    cohort: Cohort
    responses: tuple[str, ...]
    labels: Array  # (M,)
    membership: Array  # (K, M)
    llf: float
    n_params: int
    hazards: Hazards | None

    @property
    def domains(self) -> pd.Index:
        return self.cohort.table.index

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.labels)

    @cached_property
    def weights(self) -> Array:
        """(M,) which add up to the effective number of domains."""
        weights = self.cohort.sampling_weights
        return np.ones(len(self.labels)) if weights is None else weights

    @property
    def shares(self) -> Array:
        """(K,) under a delayed entry, among those who entered."""
        return self.membership @ self.weights / self.weights.sum()

    @property
    def is_joint(self) -> bool:
        """Whether more than one outcome's rows place the domains."""
        return len(self.responses) > 1 or self.hazards is not None

    @property
    def arguments(self) -> str:
        """What makes it one, for a message."""
        given = {
            "several outcomes": len(self.responses) > 1,
            "event=": self.hazards is not None,
            "sampling_weights=": self.cohort.weights is not None,
        }
        return " and ".join(name for name, is_given in given.items() if is_given)
