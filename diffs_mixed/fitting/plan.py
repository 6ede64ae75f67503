"""What is to be fitted, with every option settled."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from diffs_mixed.base.options import FitOptions, known_covariance
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import StorageError
from diffs_mixed.fitting.domain_terms import fit_with_domain_means
from diffs_mixed.fitting.fit import Choice, Fit
from diffs_mixed.fitting.glmm.fitter import fit_family
from diffs_mixed.fitting.glmm.problem import Glmm
from diffs_mixed.fitting.lagged_response import beyond_the_lag
from diffs_mixed.fitting.reductions import Reduction, Reductions
from diffs_mixed.fitting.reweighting import fit_reweighted
from diffs_mixed.fitting.stages import Find, needs_products_by_domain
from diffs_mixed.methods.base import Grouping, Problem
from diffs_mixed.methods.known import known_partition
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.reduce.assumptions import variance_model
from diffs_mixed.rows.reading import require_no_codes, with_dummies_absorbed
from diffs_mixed.rows.subgroups import labels_by_domain


@dataclass(frozen=True)
class Plan:
    spec: Encoding
    reductions: Reductions
    options: FitOptions  # neither the family nor any of `AUTOMATIC` is "auto"
    choices: tuple[Choice, ...] = ()
    simpler: tuple["Plan", ...] = ()  # the families that the criterion passed over for this one

    def choosing(self, name: str, value: Any, reason: str) -> "Plan":
        """With an option settled from the data."""
        setting: Any = tuple(value) if isinstance(value, list) else value
        options = replace(self.options, **{name: setting} if hasattr(self.options, name) else {})
        others = (choice for choice in self.choices if choice.name != name)
        return replace(self, options=options, choices=(*others, Choice(name, value, reason)))

    @property
    def reduction(self) -> Reduction:
        reduction = self.reductions.get(needs_products_by_domain(self.options), self.options.robust)
        if self.reductions.earlier is not None:
            reduction = reduction._replace(earlier=self.reductions.earlier)
        return beyond_the_lag(self.spec, reduction)

    @cached_property
    def glmm(self) -> Glmm:
        return Glmm.of(self.spec, self.reductions, self.options)

    def fit(self) -> Fit:
        source, options = self.reductions.source, self.options
        if options.family != "gaussian":
            return fit_family(self.spec, self.reductions, self.glmm)
        cov_re = known_covariance(options.cov_re, source.layout.random)
        method = METHODS[options.method]
        if not options.robust:
            require_no_codes(source)
        reduction = self.reduction
        require_no_codes(source, reduction.rows)
        find: Find = method.find
        if options.subgroups is not None:
            known = known_partition(labels_by_domain(options.subgroups, source), source.domains)
            find = partial(_as_given, known)
        elif not (method.fits_one_subgroup or method.fits_domains_alone):
            find = self._beside_dummies() or find
        variances = variance_model(reduction.basis, options.cov_structure, cov_re, options.scale)
        problem = Problem(reduction.data, reduction.basis, variances, source.domains, options)
        if options.domain_means:
            return fit_with_domain_means(self.spec, problem, reduction, find)
        return fit_reweighted(problem, reduction, find)

    def _beside_dummies(self) -> Find | None:
        """With a dummy for each domain among the global terms, search as under domain_effects.

        The search takes β as known, which a domain's own intercept is far from.
        """
        try:
            absorbed = with_dummies_absorbed(self.spec, self.reductions.source)
        except StorageError as error:
            raise StorageError(
                "A search beside a dummy for each domain needs the training rows. Fit them again "
                "with domain_effects=True in place of the dummies, which needs none later."
            ) from error
        if absorbed is None:
            return None
        options = replace(self.options, cov_type="nonrobust", domain_means=False)
        inner = Plan(absorbed[0], Reductions(absorbed[1]), options).fit()
        found = inner.grouping
        grouping = Grouping(
            inner.labels,
            found.selection,
            sharing=found.sharing,
            penalized_params=found.penalized_params,
            converged=found.converged,
            probabilities=None if inner.method.maximises_likelihood else inner.membership,
            doubt=found.doubt,
            notes=found.notes,
        )
        return partial(_as_given, grouping)


def _as_given(grouping: Grouping, problem: Problem) -> Grouping:
    return grouping
