"""What every method takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from diffs_mixed.base.options import FitOptions, refuse_conflicts
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import Sharing, VarianceModel
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.prior import Prior
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.exceptions import DiffsMixedWarning, LimitError, OptionError
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.domain_columns import DomainColumns
from diffs_mixed.search.evidence import Evidence, gather_evidence
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.tuning import TUNING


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
    domain_columns: DomainColumns | None = None  # which `data` and `basis` have, and no row has

    def on(self, data: Reduced) -> "Problem":
        """For the same domains' rows under other weights, as they were reduced."""
        columns = self.domain_columns
        return replace(self, data=columns.added_to(data, self.basis) if columns else data)

    @cached_property
    def evidence(self) -> Evidence:
        evidence, q = gather_evidence(self.data, self.variances), self.data.q
        if self.data.terms is None or not evidence.between_information.size:
            return evidence
        zero = np.linalg.solve(self.basis.fixed_map[q:, q:], -self.basis.pooled[q:])
        return replace(evidence, idle_gamma=evidence.gamma_at(zero))

    def sharing(self, chosen: Sharing | None = None) -> Sharing:
        """What the options ask for; where they say "auto", what the search has `chosen`, if any."""
        options, chosen = self.options, chosen or Sharing()
        re_var = chosen.re_var if options.re_var == "auto" else options.re_var
        resid_var = chosen.resid_var if options.resid_var == "auto" else options.resid_var
        return Sharing(re_var, "subgroup" if resid_var == "subgroup" else "common")


@dataclass(frozen=True)
class Grouping:
    """A partition, and how it was found."""

    labels: Array  # (M,) every number from 0 to K − 1 occurs
    selection: pd.DataFrame  # n_subgroups, criterion, chosen and the method's own settings
    mixture: Mixture | None = None  # if the labels are its most probable components
    components: Array | None = None  # the label of each of the mixture's components
    sharing: Sharing | None = None  # if the search chose it
    names: pd.Index | None = None  # of a known partition's labels
    penalized_params: pd.DataFrame | None = None  # by domain, in the user's units
    converged: bool = True
    # Under maximum likelihood, the point from which to climb. `labels` follow from the top.
    start: tuple[Model, Params] | None = None
    prior: Prior | None = None  # under maximum likelihood or membership terms
    probabilities: Array | None = None  # (K, M) if the search saw the rows in another form
    doubt: Doubt | None = None  # if the estimates allow for labels that may be wrong
    criterion: float | None = None  # of the default search's choice
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Method:
    """A way to find the partition, with its limits and needs. Nothing else compares its name."""

    name: str
    find: Callable[[Problem], Grouping]
    most_domains: int | None = None
    takes_partition: bool = False  # whether subgroups= may stand in for `find`
    count_comes_from: str | None = None  # the option that sets it in place of n_subgroups
    fits_one_subgroup: bool = False
    # Whether its answer is that of the default search, which resampling can therefore repeat.
    follows_mixture: bool = False
    # With a β of its own in each domain, for which it needs Ψ and σ² beforehand.
    fits_domains_alone: bool = False
    # Whether its estimates are the mixture's own, and not those of GLS given the labels.
    maximises_likelihood: bool = False
    takes_membership: bool = False
    chooses_options: bool = False  # whether "auto" looks at the data, or means the textbook's

    def require_options(self, options: FitOptions) -> None:
        named, count = f"method={self.name!r}", options.n_subgroups
        refuse_conflicts(
            {
                f"subgroups gives the partition, so {named} has nothing to find": (
                    options.subgroups is not None and not self.takes_partition
                ),
                f"{named} takes its count from {self.count_comes_from}, so n_subgroups cannot be "
                "set": self.count_comes_from is not None and count is not None,
                f"{named} fits one subgroup, but n_subgroups is {count}": (
                    self.fits_one_subgroup and count not in (None, 1)
                ),
            }
        )

    def require_terms(self, membership: bool) -> None:
        if membership and not self.takes_membership:
            raise OptionError(
                f"method={self.name!r} has no model for membership, so it cannot use membership=. "
                "Drop that and call fit_membership() on the results, or use method='mixture'."
            )

    def require_size(self, n_domains: int) -> None:
        """Refuse too many domains before any work is done."""
        if self.most_domains is not None and n_domains > self.most_domains:
            raise LimitError(
                f"method={self.name!r} is limited to {self.most_domains:,} domains; there are "
                f"{n_domains:,}. The default method has no such limit."
            )


def require_searchable_count(wanted: int | None) -> None:
    if wanted and wanted > TUNING.most_subgroups:
        raise LimitError(
            f"n_subgroups is limited to {TUNING.most_subgroups}, not {wanted}. For more, find the "
            "partition another way and pass it as subgroups=."
        )


TOO_FEW_DOMAINS = Note("There are too few domains to look for subgroups, so one was assumed.")


def only_candidate(count: int, **settings: object) -> pd.DataFrame:
    """The selection table of a method that has nothing to choose between."""
    row = {"n_subgroups": count, "criterion": float("nan"), "chosen": True, **settings}
    return pd.DataFrame([row])


def without_choice(problem: Problem) -> Grouping | None:
    """Each domain alone, if the count asked for leaves no other partition."""
    wanted, n_domains = problem.options.n_subgroups, len(problem.domains)
    if wanted == n_domains:
        return Grouping(np.arange(n_domains), only_candidate(n_domains))
    require_searchable_count(wanted)
    return None
