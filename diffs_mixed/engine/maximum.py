"""The maximum of the Gaussian mixture's likelihood near a start, by Newton's method."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import newton
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.likelihood import Likelihood
from diffs_mixed.engine.newton import Derivatives
from diffs_mixed.engine.params import Model, Params, with_known_variances
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import MANY_DOMAINS
from diffs_mixed.engine.space import Space
from diffs_mixed.exceptions import LimitError

MOST_PARAMETERS = 1500  # a step costs their square for each domain
MOST_RANDOM_COLUMNS = 50  # and these to the fourth power
LEAST_NOISE = 1e-4  # of the pooled σ², so that no subgroup collapses on exact fits
_LONGEST_STEP = 3.0


@dataclass(frozen=True)
class Maximum:
    """Where Newton's method ended."""

    likelihood: Likelihood
    vector: Array
    derivatives: Derivatives
    converged: bool

    @property
    def loglik(self) -> float:
        return self.derivatives.value

    @cached_property
    def parameters(self) -> Params:
        return self.likelihood.space.at(self.vector)

    @cached_property
    def membership(self) -> Array:
        """(K, M)"""
        return self.likelihood.membership(self.vector)

    def covariance_root(self, clustered: bool = False) -> Array:
        """(N, N) of the inverse observed information, or of the sandwich by domain."""
        root = newton.covariance_root(self.derivatives.hessian)
        if not clustered:
            return root
        n_domains = self.likelihood.data.n_domains
        meat = replace(self.likelihood, by_domain=True).score_products(self.vector)
        return root @ la.root_of(root.T @ meat @ root * n_domains / max(n_domains - 1, 1))


def require_size(data: Reduced, model: Model, count: int) -> None:
    size = model.n_params(count, data.q, data.p, 1 if data.terms is None else len(data.terms))
    if size > MOST_PARAMETERS or model.variances.r > MOST_RANDOM_COLUMNS:
        raise LimitError(
            f"The mixture's likelihood is limited to {MOST_PARAMETERS:,} parameters and "
            f"{MOST_RANDOM_COLUMNS} random columns; this one has {size:,} and {model.variances.r}. "
            "Use fewer subgroups or terms."
        )


def climb(data: Reduced, model: Model, start: Params, to_beat: float = -np.inf) -> Maximum:
    """The maximum near `start`."""
    require_size(data, model, start.count)
    if start.count == 1:
        model = model._replace(sharing=SHARED)
    start = replace(with_known_variances(start, model.variances), df=np.inf, noise_df=np.inf)
    likelihood = Likelihood(data, Space.around(start, model))
    # With a σ² of its own, a subgroup of exact fits has no highest likelihood.
    least = LEAST_NOISE * start.scales.min() * (model.sharing.resid_var == "subgroup")

    def evaluate(vector: Array) -> Derivatives | None:
        if likelihood.space.at(vector).scales.min() <= least:
            return None
        try:
            with np.errstate(invalid="raise", divide="raise", over="raise"):
                return likelihood.derivatives(vector)
        except (FloatingPointError, np.linalg.LinAlgError):
            if vector is likelihood.space.initial:
                raise np.linalg.LinAlgError("the start is out of range") from None
            return None

    # On many domains a step is dear, and the larger leaves 0.05 of a standard error.
    tolerance = 1e-7 if data.n_domains <= MANY_DOMAINS else 1e-3
    found = newton.maximise(evaluate, likelihood.space.initial, _LONGEST_STEP, tolerance, to_beat)
    return Maximum(likelihood, *found)
