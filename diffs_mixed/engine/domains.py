"""What the likelihood needs of the data. A family of responses is one implementation of it."""

from typing import Protocol

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.newton import Derivatives
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import Estimate, Hints


class Density(Protocol):
    """Of m domains' responses, if they were in one subgroup."""

    log_density: Array  # (m,)

    def derivatives(self, changes: Array, weights: Array) -> tuple[Array, Array, Array]:
        """In α, β, along n `changes` (n, r, r) of Ψ, and in log σ², in that order.

        Returns the scores by domain (q + p + n + 1, m); and, summed with `weights` (m,), the
        Hessian and the gradient (r, r) in Ψ.
        """


class Domains(Protocol):
    """The responses of M domains, under a model of them."""

    @property
    def model(self) -> Model: ...

    @property
    def data(self) -> Reduced:
        """The Gaussian rows that stand for them in the search, in GLS and in the diagnostics."""

    def densities(self, params: Params, block: slice) -> list[Density]:
        """Of some domains, in each subgroup."""

    def common(self, params: Params) -> Derivatives | None:
        """In β and log σ², the sum of whatever `densities` leave out as alike in all subgroups."""

    def by_domain(self) -> "Domains":
        """With nothing left to `common`, so that each domain has its whole score."""

    def given(self, labels: Array, doubt: Doubt | None, reml: bool, hints: Hints) -> Estimate:
        """The estimates if the subgroups (M,), or their probabilities, are known."""

    def draw(self, params: Params, labels: Array, rng: np.random.Generator) -> "Domains":
        """With new responses from the subgroups `labels` (M,)."""
