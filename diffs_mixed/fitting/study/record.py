"""What the fits of a study's outcomes have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.hazard import Hazards
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.rows.cohort import Cohort


@dataclass(frozen=True, eq=False)
class Study:
    """Of all M domains. An outcome's own `Fit` has only those with rows of it."""

    cohort: Cohort
    responses: tuple[str, ...]
    labels: Array  # (M,)
    membership: Array  # (K, M)
    prior: Array  # (K, M or 1) among those who entered
    share_errors: Array  # (K,)
    llf: float
    n_params: int
    hazards: Hazards | None
    top: Maximum | None = None  # which may hold rows, and so is never saved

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

    def densities(self) -> Array:
        """(K, M) up to a factor for each domain."""
        return self.membership / self.prior.clip(1e-300)

    @property
    def has_few_events(self) -> Array:
        """(K,) fewer than a hazard has parameters."""
        return self.membership @ self.cohort.events[2] < 2 - 1e-6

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
