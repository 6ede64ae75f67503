"""The one way to estimates: given the labels, or the mixture's maximum by Newton's method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, gls, newton, subgroup_reml
from diffs_mixed.engine.covariance import SHARED, Sharing
from diffs_mixed.engine.domains import Domains
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.gaussian import Gaussian
from diffs_mixed.engine.likelihood import Likelihood
from diffs_mixed.engine.newton import Derivatives, Effort
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.prior import Prior, filled
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import MANY_DOMAINS, NO_HINTS, Estimate, Hints
from diffs_mixed.engine.space import Space
from diffs_mixed.engine.variances import Variances
from diffs_mixed.exceptions import LimitError

MOST_PARAMETERS = 1500  # a step costs their square for each domain
MOST_RANDOM_COLUMNS = 50  # and these to the fourth power
LEAST_NOISE = 1e-4  # of the pooled σ², so that no subgroup collapses on exact fits
_LONGEST_STEP = 3.0


@dataclass(frozen=True, eq=False)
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
    def points(self) -> list[Params]:
        """The `parameters` of each of the likelihood's parts."""
        return self.likelihood.points(self.vector)

    @cached_property
    def membership(self) -> Array:
        """(K, M)"""
        return self.likelihood.membership(self.vector)

    def covariance_root(self, clustered: bool = False) -> Array:
        """(N, N) of the inverse observed information, or of the sandwich by domain."""
        root = newton.covariance_root(self.derivatives.hessian)
        if not clustered:
            return root
        n_domains = self.likelihood.domains.n_domains
        meat = np.sum([each @ each.T for each in self.likelihood.scores(self.vector)], axis=0)
        return root @ la.root_of(root.T @ meat @ root * n_domains / max(n_domains - 1, 1))


def require_size(data: Reduced, model: Model, count: int) -> None:
    width = 1 if data.terms is None else len(data.terms)
    _require_size(model.n_params(count, data.q, data.p, width), model)


def _require_size(size: int, model: Model) -> None:
    if size > MOST_PARAMETERS or model.variances.r > MOST_RANDOM_COLUMNS:
        raise LimitError(
            f"The mixture's likelihood is limited to {MOST_PARAMETERS:,} parameters and "
            f"{MOST_RANDOM_COLUMNS} random columns; this one has {size:,} and {model.variances.r}. "
            "Use fewer subgroups or terms."
        )


def climb(
    domains: Domains,
    start: Params,
    to_beat: float = -np.inf,
    effort: Effort | None = None,
    labels: Array | None = None,
) -> Maximum:
    """The maximum near `start`: of the mixture, unless the `labels` (M,) are known."""
    space = space_around(start, domains.model, labels is not None)
    return ascend(Likelihood(domains, space, labels), to_beat, effort)


def space_around(start: Params, model: Model, labelled: bool, after: Space | None = None) -> Space:
    """With the model's known variances, and Gaussian tails."""
    (count, q), width = start.alpha.shape, start.logits.shape[1]
    before = 0 if after is None else len(after.initial)
    _require_size(before + model.n_params(count, q, len(start.beta), width), model)
    if labelled:
        start = replace(start, logits=np.zeros((count, 0)))
    if start.count == 1:
        model = model._replace(sharing=SHARED)
    if model.variances.psi is not None:
        start = replace(start, roots=np.array([la.root_of(model.variances.psi)] * start.count))
    if model.variances.scale is not None:
        start = replace(start, scales=np.full(start.count, model.variances.scale))
    return Space.around(replace(start, df=np.inf, noise_df=np.inf), model, after)


def ascend(
    likelihood: Likelihood, to_beat: float = -np.inf, effort: Effort | None = None
) -> Maximum:
    """From the start of its spaces."""
    spaces = [space for _, space in likelihood.parts]
    # With a σ² of its own, a subgroup of exact fits has no highest likelihood.
    floors = [
        (space, LEAST_NOISE * space.start.scales.min())
        for space in spaces
        if space.model.sharing.resid_var == "subgroup"
    ]

    def evaluate(vector: Array) -> Derivatives | None:
        if any(space.at(vector).scales.min() <= least for space, least in floors):
            return None
        return newton.in_range(lambda: likelihood.derivatives(vector))

    # On many domains a step is dear, and the larger leaves 0.05 of a standard error.
    effort = effort or Effort(1e-7 if likelihood.domains.n_domains <= MANY_DOMAINS else 1e-3)
    found = newton.maximise(evaluate, spaces[-1].initial, _LONGEST_STEP, effort, to_beat)
    return Maximum(likelihood, *found)


class Maximised(NamedTuple):
    estimate: Estimate
    converged: bool
    # None where the labels were given.
    prior: Prior | None = None
    top: Maximum | None = None


def maximise(
    domains: Gaussian,
    start: Params | None = None,
    labels: Array | None = None,
    *,
    doubt: Doubt | None = None,
    reml: bool = False,
    clustered: bool = False,
    hints: Hints = NO_HINTS,
) -> Maximised:
    """With `labels` (M,), of which some may be in `doubt`, REML or ML and then GLS. Without, the
    mixture's maximum near `start`, whose covariance may be `clustered` by domain."""
    if labels is not None:
        estimate = subgroup_reml.estimate(domains.data, labels, domains.model, reml, hints, doubt)
        return Maximised(estimate, estimate.converged)
    assert start is not None
    top = climb(domains, start)
    return mixture_estimate(top, domains.data, top.covariance_root(clustered))


def mixture_estimate(top: Maximum, data: Reduced, root: Array) -> Maximised:
    """With the most probable labels. `root` (N, N) is that of the covariance of all parameters."""
    labels = filled(top.membership.argmax(axis=0), top.membership, data.rank)
    fixed_root, logits_root = top.likelihood.space.root_by_kind(root)
    estimate = estimate_at(top, data, labels, fixed_root)
    return Maximised(estimate, top.converged, Prior(top.parameters.logits, logits_root), top)


def estimate_at(top: Maximum, data: Reduced, labels: Array, root: Array) -> Estimate:
    """`root` is that of the covariance of β and each α_k. `data` may be of a working response."""
    point, model = top.parameters, top.likelihood.space.model
    variances, singular = _variances(point, model, labels, data)
    factors, null = variances.design @ variances.factors, gls.null_projectors(data, labels)
    solution = replace(
        gls.solve_soft(data, top.membership, factors, null),
        alpha=point.alpha,
        beta=point.beta,
        joint_root=root,
        log_det_rows=0.0,
    )
    return Estimate(
        labels=labels,
        solution=solution,
        assumptions=model.variances,
        structure=model.structure,
        variances=variances,
        reml=False,
        deviance=-2 * top.loglik,
        converged=True,
        singular=singular,
    )


def _variances(point: Params, model: Model, labels: Array, data: Reduced) -> tuple[Variances, bool]:
    """And whether some Ψ_k is singular."""
    design, (re_var, resid_var) = model.variances.design, model.sharing
    factors, singular = point.roots / np.sqrt(point.scales)[:, None, None], False
    if model.variances.psi is None:
        smallest = covariance.NEGLIGIBLE_SD * np.sqrt(data.n_domains / data.nobs)
        snapped, flags = zip(
            *(model.structure.on_boundary(f, design, smallest) for f in factors), strict=True
        )
        factors, singular = np.array(snapped), any(flags)
    else:
        re_var = "common"
    scale = float(point.scales[labels].mean() if resid_var == "subgroup" else point.scales[0])
    own_psi, own_scale = (np.full(point.count, kind != "common") for kind in (re_var, resid_var))
    sharing = Sharing(re_var, resid_var)
    return Variances(design, factors, point.scales, scale, own_psi, own_scale, sharing), singular
