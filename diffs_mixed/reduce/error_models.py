"""How the errors ε are weighted, so that later stages see independent errors of one variance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from diffs_mixed.base.options import FitOptions
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.reduced import Reduced, reweighted
from diffs_mixed.engine.residuals import sums_at
from diffs_mixed.engine.unequal_variances import VariancePrior, shrunk_variances
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.reduction import reduce_under
from diffs_mixed.rows.source import Rows


@dataclass(frozen=True)
class ErrorModel(ABC):
    """What a fit has learned of its errors, and the weights that follow for old rows and new."""

    residual_sums: Array  # (M,) before any weighting; see `engine.residuals`
    ratios: Array  # (M,) each domain's residual variance over σ²

    # Whether it reads each domain's own cross-products of [X y].
    needs_products_by_domain: ClassVar[bool] = False
    # Whether the weights come from the residuals, so that REML's estimates are not at a maximum.
    estimates_weights: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def learn(cls, data: Reduced, residual_sums: Array) -> Self:
        """From the rows as the user weighted them."""

    @property
    def scale(self) -> float | None:
        """σ², if the model settles it."""
        return None

    def n_params(self, data: Reduced) -> int | None:
        """The parameters that it has in place of σ², if it settles that."""
        return None

    def weigh(self, data: Reduced) -> Reduced:
        """The fit's own rows, with errors of one variance."""
        return data

    def unweigh(self, data: Reduced) -> Reduced:
        """The inverse of `weigh`."""
        return data

    def ratios_for(self, sums: Array, df: Array) -> Array:
        """(m,) the `ratios` of new domains with these residual sums of squares."""
        return np.ones(len(sums))

    def reduce(
        self, rows: Rows, basis: Basis, beta: Array, by_domain: bool
    ) -> tuple[Reduced, Array]:
        """New rows in the fit's coordinates, weighted as its own were, and their `ratios`."""
        data = reduce_under(rows, basis.transform, by_domain)
        return data, np.ones(data.n_domains)


@dataclass(frozen=True)
class IndependentErrors(ErrorModel):
    """Independent errors that need no weights beyond the user's."""

    @classmethod
    def learn(cls, data: Reduced, residual_sums: Array) -> Self:
        return cls(residual_sums, np.broadcast_to(1.0, data.n_domains))


@dataclass(frozen=True)
class DomainErrors(ErrorModel):
    """Independent errors with a variance for each domain, shrunk together."""

    prior: VariancePrior

    needs_products_by_domain = True
    estimates_weights = True

    @classmethod
    def learn(cls, data: Reduced, residual_sums: Array) -> Self:
        return cls(residual_sums, *shrunk_variances(data))

    @property
    def scale(self) -> float:
        # The weights come from the residuals, so estimating σ² from them again would take back
        # the allowance that the ratios make for their own uncertainty.
        return self.prior.scale

    def n_params(self, data: Reduced) -> int:
        return round(self.prior.n_effective(self.residual_sums, data.residual_df))

    def weigh(self, data: Reduced) -> Reduced:
        return reweighted(data, 1 / self.ratios)

    def unweigh(self, data: Reduced) -> Reduced:
        return reweighted(data, self.ratios)

    def ratios_for(self, sums: Array, df: Array) -> Array:
        return self.prior.ratios(sums, df)

    def reduce(
        self, rows: Rows, basis: Basis, beta: Array, by_domain: bool
    ) -> tuple[Reduced, Array]:
        data = reduce_under(rows, basis.transform, by_domain=True)
        ratios = self.ratios_for(sums_at(data, beta), data.residual_df)
        return reweighted(data, 1 / ratios), ratios


def error_model(options: FitOptions) -> type[ErrorModel]:
    """The kind that the options ask for."""
    return DomainErrors if options.resid_var == "domain" else IndependentErrors
