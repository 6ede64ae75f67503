"""What the fits of a study's outcomes have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import softmax

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.hazard import Events, Hazards
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.engine.prior import fit_logit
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
    information: Array  # (M,) the subgroups' variance, in units of each domain's own errors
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

    def for_gaps(self) -> tuple[Array, Array]:
        """The labels (m,) and probabilities (K, m) by which to judge the gaps.

        Domains with too few rows to be placed are left out, since they lie between subgroups
        however far apart. So is the event, whose happening or not would part any spread in two.
        """
        typical = np.bincount(self.labels, self.information) / self.sizes
        is_sharp = self.information >= typical[self.labels] / 4
        membership = self.membership[:, is_sharp]
        if self.hazards is not None:
            of_event = self.hazards.log_densities(Events(*self.cohort.events[:, is_sharp]))
            densities = softmax(np.log(membership.clip(1e-300)) - of_event.clip(-100), axis=0)
            membership = densities * fit_logit(densities, None).probabilities(None)
        return self.labels[is_sharp], membership / membership.sum(axis=0)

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
