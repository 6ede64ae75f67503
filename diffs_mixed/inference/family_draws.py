"""The bootstraps for a family other than the Gaussian, whose draws are rows."""

from dataclasses import dataclass, replace

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import ROUGH, accurate_maximum, sufficient
from diffs_mixed.engine.draws import draw_members
from diffs_mixed.engine.maximise import Maximum, climb
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.exceptions import StorageError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.outcome import FLAT
from diffs_mixed.inference.refits import Coefficients, Refit, matched, within_subgroups
from diffs_mixed.inference.resampling import DrawFailed
from diffs_mixed.search.challenge import criterion
from diffs_mixed.search.regrouping import with_subgroups
from diffs_mixed.search.splitting import Search, sampled

# A draw starts at its truth, so stopping early would understate the errors.
_CLOSE = ROUGH._replace(error=0.05, tolerance=1e-5)


def responses_of(fit: Fit) -> Quadrature:
    assert fit.generalized is not None
    if fit.generalized.responses is None:
        raise StorageError(
            f"Resampling under family={fit.generalized.family.name!r} needs the training rows, "
            "which a saved fit and remove_data() leave out. Fit the model to the data again."
        )
    return fit.generalized.responses


@dataclass(frozen=True)
class ByQuadrature:
    """Draws from the fit, or with `clustered` whole domains within its subgroups."""

    fit: Fit
    responses: Quadrature
    labels: Array
    clustered: bool

    @classmethod
    def of(cls, fit: Fit, order: Array, clustered: bool) -> "ByQuadrature":
        labels, responses = fit.labels[order], replace(responses_of(fit).of(order), level=0)
        known = None if fit.grouping.names is None else labels
        responses = sufficient(responses, fit.params, _CLOSE, known)
        return cls(fit.without_rows(), responses, labels, clustered)

    def _climbed(self, responses: Quadrature, labels: Array) -> Maximum:
        known = None if self.fit.grouping.names is None else labels
        return climb(responses, self.fit.params, effort=_CLOSE.effort(len(labels)), labels=known)

    @property
    def truth(self) -> Coefficients:
        top = self._climbed(self.responses, self.labels)
        return self._coefficients(top, np.arange(len(self.fit.sizes)))

    def __call__(self, rng: np.random.Generator) -> Refit:
        labels, params, is_given = self.labels, self.fit.params, self.fit.grouping.names is not None
        if self.clustered:
            drawn = self.responses.of(within_subgroups(labels, rng))
        else:
            labels = labels if is_given else draw_members(params, self.responses, rng)
            drawn = self.responses.draw(params, labels, rng)
        if not (top := self._climbed(drawn, labels)).converged:
            raise DrawFailed("the likelihood reached no maximum")
        subgroup_of = matched(top.membership, labels)
        placed = replace(top.likelihood, domains=self.responses).membership(top.vector)
        kept = subgroup_of[placed.argmax(axis=0)] == self.labels
        return Refit(self._coefficients(top, np.argsort(subgroup_of)), kept)

    def _coefficients(self, top: Maximum, order: Array) -> Coefficients:
        """With subgroup `order[k]` in place k."""
        fit, params = self.fit, top.parameters
        p, root = len(params.beta), top.likelihood.space.root_by_kind(top.covariance_root())[0]
        root = np.vstack([root[:p], *root[p:].reshape(*params.alpha.shape, -1)[order]])
        if (np.linalg.norm(root, axis=1) > FLAT).any() and not fit.is_undetermined.any():
            raise DrawFailed("a coefficient had no finite estimate")
        alpha, beta = fit.problem.basis.coefficients(params.alpha[order], params.beta)
        values = np.c_[np.r_[beta, alpha.ravel()], fit.in_user_units(root)]
        if len(intercepts := fit.ordinal_intercepts):
            values[intercepts] -= values[intercepts[0]].copy()
        errors = np.linalg.norm(values[:, 1:], axis=1)
        return Coefficients(values[:, 0], np.where(errors > 0, errors, 1.0))


@dataclass(frozen=True)
class OneMore:
    """What one more subgroup gains. Data and draws get the same starts and steps."""

    responses: Quadrature
    null: Params

    @classmethod
    def of(cls, fit: Fit, pooled: bool = False) -> "OneMore":
        """The null model is the fit, or if `pooled` one subgroup without membership terms."""
        responses, null = replace(responses_of(fit), level=0), fit.params
        responses = responses.of(sampled(responses, responses.n_domains))
        if pooled:
            responses = responses.with_terms(None)
            null = _one_subgroup(responses, replace(null, logits=null.logits[:, :1])).parameters
        return cls(responses, null)

    def gain(self, responses: Quadrature | None = None) -> float:
        """In the criterion."""
        search = Search(_one_subgroup(responses or self.responses, self.null), patient=False)
        count = self.null.count
        return criterion(search.reach(count)) - criterion(search.reach(count + 1))

    def __call__(self, rng: np.random.Generator) -> float:
        labels = draw_members(self.null, self.responses, rng)
        return self.gain(self.responses.draw(self.null, labels, rng))


def _one_subgroup(responses: Quadrature, params: Params) -> Maximum:
    start = with_subgroups(params, [0])
    if params.count > 1:  # the rough fit, at 0, is nearer than a subgroup that may have no end
        start = replace(
            start, alpha=0 * start.alpha, roots=start.roots + np.eye(len(start.roots[0]))
        )
    return accurate_maximum(responses, start, ROUGH)
