"""The maximum of the mixture's likelihood: EM from many starts, then Newton's method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import LimitError
from diffs_mixed.likelihood.mixture import Likelihood
from diffs_mixed.likelihood.parameters import Model, Parameters, Space, with_known_variances
from diffs_mixed.likelihood.starts import climbed_starts
from diffs_mixed.lmm import newton
from diffs_mixed.lmm.covariance import SHARED
from diffs_mixed.lmm.newton import Derivatives
from diffs_mixed.lmm.reduced import Reduced, some_domains
from diffs_mixed.mixture.evidence import Evidence
from diffs_mixed.mixture.model import Mixture
from diffs_mixed.mixture.order import canonical_order
from diffs_mixed.mixture.prior import starting_logits
from diffs_mixed.mixture.tuning import TUNING

MOST_PARAMETERS = 1500  # a step costs their square for each domain
MOST_RANDOM_COLUMNS = 50  # and these to the fourth power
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
    def parameters(self) -> Parameters:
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


class Contest(NamedTuple):
    """The outcome of many starts."""

    maxima: list[Maximum]  # on a sample of the domains if they are many, the best first
    n_starts: int


def require_size(data: Reduced, model: Model, count: int) -> None:
    size = model.n_params(count, data.q, data.p, 1 if data.terms is None else len(data.terms))
    if size > MOST_PARAMETERS or model.variances.r > MOST_RANDOM_COLUMNS:
        raise LimitError(
            f"The mixture's likelihood is limited to {MOST_PARAMETERS:,} parameters and "
            f"{MOST_RANDOM_COLUMNS} random columns; this one has {size:,} and {model.variances.r}. "
            "Use fewer subgroups or terms."
        )


def climb(data: Reduced, model: Model, start: Parameters, to_beat: float = -np.inf) -> Maximum:
    """The maximum near `start`."""
    require_size(data, model, start.count)
    if start.count == 1:
        model = model._replace(sharing=SHARED)
    start = with_known_variances(start, model.variances)
    likelihood = Likelihood(data, Space.around(start, model))
    # With a σ² of its own, a subgroup of exact fits has no highest likelihood.
    least = TUNING.least_noise * start.scales.min() * (model.sharing.resid_var == "subgroup")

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

    tolerance = TUNING.newton_tolerance(data.n_domains)
    found = newton.maximise(evaluate, likelihood.space.initial, _LONGEST_STEP, tolerance, to_beat)
    return Maximum(likelihood, *found)


def parameters_of(mixture: Mixture, evidence: Evidence) -> Parameters:
    own, width = mixture.variances, 1 if evidence.terms is None else len(evidence.terms)
    return Parameters(
        alpha=mixture.alpha,
        beta=evidence.beta_at(mixture.gamma),
        logits=mixture.logits_or_shares(width) if width > 1 else starting_logits(mixture.shares, 1),
        roots=np.array([*map(la.root_of, own.psi)]),
        scales=own.scale,
    )


def contest(data: Reduced, evidence: Evidence, model: Model, found: Mixture, seed: int) -> Contest:
    """Newton's method from the best ends of EM, whose starts include the search's `found`."""
    require_size(data, model, found.count)
    order = canonical_order(evidence, seed, round(TUNING.largest_sample / TUNING.sample_share))
    sample = evidence.take(order)
    ends, n_starts = climbed_starts(sample, found, model, np.random.default_rng(seed))
    data, maxima, best = some_domains(data, order), [], -np.inf
    for end in ends:
        maxima.append(climb(data, model, parameters_of(end, sample), best))
        best = max(best, maxima[-1].loglik if maxima[-1].converged else best)
    return Contest(sorted(maxima, key=lambda top: (not top.converged, -top.loglik)), n_starts)
