"""What every method takes and gives."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.exceptions import DiffsMixedWarning
from diffs_mixed.lmm.basis import Basis
from diffs_mixed.lmm.covariance import VarianceModel
from diffs_mixed.lmm.reduced import Reduced
from diffs_mixed.mixture.em import Mixture
from diffs_mixed.mixture.evidence import Evidence, gather_evidence
from diffs_mixed.options import FitOptions


@dataclass(frozen=True)
class Note:
    """A sentence for the summary. With a category it is also raised as a warning."""

    text: str
    category: type[DiffsMixedWarning] | None = None


@dataclass(frozen=True)
class Problem:
    data: Reduced
    basis: Basis
    variances: VarianceModel
    domains: pd.Index
    options: FitOptions

    @cached_property
    def evidence(self) -> Evidence:
        return gather_evidence(self.data, self.variances)


@dataclass(frozen=True)
class Grouping:
    """A partition, and how it was found."""

    labels: Array  # (M,) every number from 0 to K − 1 occurs
    selection: pd.DataFrame  # n_subgroups, criterion, chosen and the method's own settings
    mixture: Mixture | None = None  # if the labels are its most probable components
    components: Array | None = None  # the label of each of the mixture's components
    names: pd.Index | None = None  # of a known partition's labels
    penalized_params: pd.DataFrame | None = None  # by domain, in the user's units
    converged: bool = True
    notes: tuple[Note, ...] = field(default=())


def only_candidate(count: int, **settings: object) -> pd.DataFrame:
    """The selection table of a method that has nothing to choose between."""
    row = {"n_subgroups": count, "criterion": float("nan"), "chosen": True, **settings}
    return pd.DataFrame([row])
