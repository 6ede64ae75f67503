"""What a fit shows, in the user's units. The results and the report both read it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.response import level_names
from diffs_mixed.fitting.separation import Separation, separation
from diffs_mixed.fitting.stages import estimate_partition
from diffs_mixed.inference import own, tables
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.inference.two_step import TwoSteps
from diffs_mixed.methods.known import one_subgroup


@dataclass(frozen=True, eq=False)
class Findings:
    """The costly parts are computed when first read and then shared, so copy before editing."""

    fit: Fit

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.fit)

    @property
    def scale(self) -> float:
        """σ², averaged over the domains."""
        return self.fit.estimate.scale * self.fit.problem.basis.unit**2

    @property
    def domain_scale(self) -> Array:
        """(M,) each domain's residual variance."""
        return self.subgroup_scale[self.fit.labels] * self.fit.error_model.ratios

    @property
    def subgroup_scale(self) -> Array:
        """(K,) the σ_k²."""
        return self.fit.estimate.variances.scales * self.fit.problem.basis.unit**2

    @property
    def subgroup_cov_re(self) -> Array:
        """(K, r, r) the Ψ_k."""
        roots = self.fit.estimate.assumptions.to_user @ self.fit.estimate.variances.roots
        return roots @ roots.swapaxes(1, 2)

    @property
    def cov_re(self) -> pd.DataFrame:
        """Ψ, averaged over the domains."""
        each, names = self.subgroup_cov_re, list(self.fit.problem.basis.layout.random)
        # About the first, so that a common Ψ comes back to the last digit.
        mean = each[0] + np.tensordot(self.fit.sizes / len(self.fit.labels), each - each[0], 1)
        return pd.DataFrame(mean, index=names, columns=names)

    @property
    def random_effects(self) -> Array:
        """(M, r) the predicted u of each domain."""
        fit = self.fit
        if fit.generalized is not None:
            return (
                fit.generalized.posterior.mean_in(fit.labels).T @ fit.estimate.assumptions.to_user.T
            )
        in_user_units = replace(fit.estimate.variances, design=fit.estimate.assumptions.to_user)
        return la.apply(in_user_units.local_factor(fit.labels), fit.spherical_effects).T

    @property
    def aic(self) -> float:
        return -2 * self.fit.llf + 2 * self.fit.n_params

    @property
    def bic(self) -> float:
        """A mixture's independent units are the domains; given the labels, lme4 counts rows."""
        fit, data = self.fit, self.fit.problem.data
        is_searched = fit.problem.options.method == "diffs" and fit.grouping.names is None
        size = fit.n_effective if is_searched or fit.method.maximises_likelihood else data.nobs
        return -2 * fit.llf + float(np.log(size)) * fit.n_params

    @cached_property
    def pooled(self) -> Coefficients | None:
        """Of the fit of one subgroup, if global columns were chosen as membership terms."""
        fit, layout = self.fit, self.fit.problem.basis.layout
        is_chosen = any(choice.name == "membership" for choice in fit.choices)
        if not (layout.membership and is_chosen) or fit.method.maximises_likelihood:
            return None
        # The subgroups then make the random effects far from Gaussian, and unequal.
        cov_type = "nonrobust" if fit.problem.data.within_by_domain is None else "cluster"
        problem = replace(fit.problem, options=replace(fit.problem.options, cov_type=cov_type))
        grouping, estimate = estimate_partition(problem, one_subgroup(problem))
        return Coefficients(Fit(problem, grouping, estimate, fit.error_model))

    @property
    def total_effects(self) -> dict[str, Array]:
        """For each of those columns, its coefficient there and the 95% interval of that."""
        if (pooled := self.pooled) is None:
            return {}
        table, layout = np.c_[pooled.params, pooled.intervals(0.05)], self.fit.problem.basis.layout
        return {name: table[layout.common.index(name)] for name in layout.membership}

    @property
    def family_table(self) -> pd.DataFrame:
        """The family's own parameters and their standard errors, but for σ² and thresholds."""
        if (own := self.fit.generalized) is None:
            return pd.DataFrame(columns=["estimate", "se"], dtype=float)
        values, step = pd.Series(own.family.named(own.shape), dtype=float), 1e-7
        moved = [[*own.family.named(own.shape + step * e).values()] for e in np.eye(len(own.shape))]
        slopes = (np.reshape(moved, (len(own.shape), len(values))) - values.to_numpy()) / step
        errors = np.linalg.norm(slopes.T @ own.own_root[0, : len(own.shape)], axis=1)
        return pd.DataFrame({"estimate": values, "se": errors if len(own.shape) else np.nan})

    def threshold_table(self, spec: Encoding) -> pd.DataFrame | None:
        """Of an ordinal response, with their standard errors."""
        if (own := self.fit.generalized) is None or not own.family.n_held:
            return None
        names = [f"{low}|{high}" for low, high in pairwise(level_names(spec, own.family))]
        errors = np.linalg.norm(own.own_root[0], axis=1)
        return pd.DataFrame({"estimate": own.shape, "se": errors}, names)

    @cached_property
    def two_steps(self) -> TwoSteps:
        study = self.fit.study
        return TwoSteps(self.fit, None if study is None else study.cohort.sampling_weights)

    @cached_property
    def separation(self) -> Separation:
        return separation(self.fit)

    @property
    def n_separated(self) -> int:
        return int(self.separation.joined.max()) + 1

    @cached_property
    def domain_table(self) -> pd.DataFrame:
        return tables.domain_table(self.fit)

    @cached_property
    def own_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The domains' own coefficients, and their standard errors."""
        return own.own_tables(self.fit)

    @cached_property
    def within_table(self) -> pd.DataFrame:
        return tables.within_table(self.fit)

    @cached_property
    def between_table(self) -> pd.DataFrame:
        wald = self.coefficients.subgroup_differences()
        return tables.between_table(self.fit, self.separation, wald)
