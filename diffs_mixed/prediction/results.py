"""Predictions with their standard errors and intervals, in the manner of statsmodels."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import number_between
from diffs_mixed.base.parallel import thread_map, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputTypeError
from diffs_mixed.prediction import uncertainty
from diffs_mixed.prediction.intervals import interval
from diffs_mixed.prediction.means import Match
from diffs_mixed.prediction.placement import unseen_domains
from diffs_mixed.prediction.predictor import Predictor
from diffs_mixed.prediction.uncertainty import ErrorLaw
from diffs_mixed.rows.source import no_weights_error


class PredictionResults:
    """Predicted means with their uncertainty, from ``get_prediction``.

    The uncertainty is that of the coefficients, of the domain's random effects and of its
    subgroup. Where the subgroup is uncertain, an interval is not symmetric about the mean.
    Incomplete rows hold NaN.

    Attributes
    ----------
    row_labels : Index
        The index of the rows.
    """

    def __init__(
        self, predictor: Predictor, data: Any, level: str, groups: Any, weights: Any
    ) -> None:
        self._predictor, self._rows = predictor.read(data, level, groups, weights)
        self._level = level
        self._coefficients = means = self._predictor.means(level)
        self._matches = means.match(self._rows)
        self._means = means.of(self._rows, self._matches).to_numpy()
        self.row_labels = self._rows.index.copy()

    def __getstate__(self) -> dict[str, Any]:
        predictor = self._predictor.without_rows()
        return vars(self) | {"_predictor": predictor, "_coefficients": predictor.means(self._level)}

    def __repr__(self) -> str:
        return f"PredictionResults(rows={len(self._means)}, level={self._level!r})"

    @property
    def predicted_mean(self) -> Array:
        """The values of ``predict``."""
        return self._means.copy()

    @cached_property
    def _se_mean(self) -> Array:
        return self._by_row(lambda law: np.sqrt(law.mean_square()), 1, obs=False)[:, 0]

    @property
    def se_mean(self) -> Array:
        """The root mean squared error of `predicted_mean` for the true mean at this level."""
        return self._se_mean.copy()

    @cached_property
    def _se_obs(self) -> Array:
        return self._by_row(lambda law: np.sqrt(law.mean_square()), 1, obs=True)[:, 0]

    @property
    def se_obs(self) -> Array:
        """The same for a new observation."""
        return self._se_obs.copy()

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """(n, 2) intervals of level 1 − `alpha` for the mean, or with `obs` for an observation.

        At the levels "subgroup" and "population" that observation is from a fresh domain of the
        subgroup or of the population.
        """
        if not isinstance(obs, bool | np.bool_):
            raise InputTypeError(f"obs must be True or False, not {obs!r}. Pass a level as alpha=.")
        return self._interval(bool(obs), number_between("alpha", alpha, 0, 1))

    def _interval(self, obs: bool, alpha: float) -> Array:
        dfs = uncertainty.variance_dfs(self._predictor.fit)
        return self._means[:, None] + self._by_row(lambda law: interval(law, alpha, dfs), 2, obs)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The means, their standard errors and both intervals, on the rows' index."""
        ends = [f"{kind}_ci_{end}" for kind in ("mean", "obs") for end in ("lower", "upper")]
        intervals = self.conf_int(False, alpha), self.conf_int(True, alpha)
        values = np.column_stack([self._means, self.se_mean, *intervals])
        return pd.DataFrame(values, self._rows.index.copy(), ["mean", "mean_se", *ends])

    def _by_row(self, measure: Callable[[ErrorLaw], Array], width: int, obs: bool) -> Array:
        """(n, width) in the response's units."""
        basis, covariances = self._predictor.fit.problem.basis, self._predictor.covariances
        result = np.full((len(self._means), width), np.nan)

        def fill(job: tuple[Match, Array, Array]) -> None:
            result[job[1]] = np.atleast_2d(measure(self._law(*job, obs))).T * basis.unit

        count, size = covariances.by_subgroup.shape[:2]
        jobs: list[tuple[Match, Array, Array]] = []
        for match in self._matches:
            placement = self._predictor.placements_at(self._level)[match.placement]
            entries = size * (size if placement.membership is None else max(size, count))
            jobs += ((match, *block) for block in match.blocks(entries))
        if obs and not self._rows.has_weights:
            raise no_weights_error("An interval for an observation, unlike conf_int() for a mean,")
        with tuned_numpy():
            list(thread_map(fill, jobs, "Predicting"))
        result[np.isnan(self._means)] = np.nan
        return result

    def _law(self, match: Match, at: Array, positions: Array, obs: bool) -> ErrorLaw:
        fit, covariances, level = self._predictor.fit, self._predictor.covariances, self._level
        rows, terms = self._rows, None
        placement = self._predictor.placements_at(level)[match.placement]
        anchored = self._coefficients.anchors[match.placement].apply(rows, at, positions)
        design, of_levels = placement.with_levels(anchored.design, positions)
        design = fit.problem.basis.transform.T @ design
        intercepts = placement.intercept_variances(obs or level == "domain")[positions]
        if (shares := self._coefficients.probabilities(rows, match, at)) is not None:
            assert rows.membership is not None
            placement, positions = unseen_domains(fit, shares), np.arange(len(at))
            terms = fit.problem.basis.terms(rows.membership[:, at])
        if placement.like is not None:
            covariances = covariances._replace(by_subgroup=covariances.by_subgroup[placement.like])
        if level == "population" and not obs:
            law = uncertainty.population_law(fit, covariances, design, terms)
        else:
            law = uncertainty.error_law(placement, covariances, design, positions, level, obs)
        variances = law.variances + intercepts * anchored.intercept_share
        variances += of_levels * (obs or level == "domain")
        of_groups = np.broadcast_to(rows.shared_effects[1], len(rows.index))[at]
        variances += of_groups / fit.problem.basis.unit**2 * (obs or level == "domain")
        if obs:
            assert law.subgroups is not None
            with np.errstate(divide="ignore"):  # a weight of zero is an infinite variance
                noise = anchored.noise_share * placement.ratios[positions] / rows.weights[at]
            variances += placement.fit.estimate.variances.scale_of(law.subgroups) * noise
        law = law._replace(variances=variances)
        return law if placement.like is None else law._replace(subgroups=placement.like[:, None])
