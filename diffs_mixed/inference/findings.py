"""What a fit shows, in the user's units. The results and the report both read it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from diffs_mixed._typing import Array
from diffs_mixed.fit import Fit
from diffs_mixed.inference import own, tables
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.inference.separation import Separation, separation


@dataclass(frozen=True, eq=False)
class Findings:
    """The costly parts are computed when first read and then shared, so copy before editing."""

    fit: Fit

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.fit)

    @property
    def scale(self) -> float:
        """σ²."""
        return self.fit.estimate.scale * self.fit.problem.basis.unit**2

    @property
    def domain_scale(self) -> Array:
        """(M,) each domain's residual variance."""
        return self.scale * self.fit.error_model.ratios

    @property
    def _effects_root(self) -> Array:
        """(r, c) a root of Ψ over the working σ²."""
        return self.fit.estimate.variances.to_user @ self.fit.estimate.factor

    @property
    def cov_re(self) -> pd.DataFrame:
        """Ψ."""
        root, names = self._effects_root, list(self.fit.problem.basis.layout.random)
        return pd.DataFrame(self.fit.estimate.scale * root @ root.T, index=names, columns=names)

    @property
    def random_effects(self) -> Array:
        """(M, r) the predicted u of each domain."""
        return (self._effects_root @ self.fit.spherical_effects).T

    @property
    def _n_params(self) -> int:
        return self.fit.estimate.solution.n_params + self.fit.n_variance_params

    @property
    def aic(self) -> float:
        return -2 * self.fit.llf + 2 * self._n_params

    @property
    def bic(self) -> float:
        return -2 * self.fit.llf + float(np.log(self.fit.problem.data.nobs)) * self._n_params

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
