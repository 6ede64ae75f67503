"""Each domain's own coefficient of one term: the prediction for a row that has only that column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import flag, number_between, one_of
from diffs_mixed.base.parallel import spans, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import INTERCEPT, Layout
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.prediction.glmm.placement import Placed
from diffs_mixed.prediction.glmm.rows import Batch
from diffs_mixed.prediction.intervals import interval
from diffs_mixed.prediction.placement import known_domains, shared_coefficients
from diffs_mixed.prediction.uncertainty import Covariances, ErrorLaw, error_law, variance_dfs
from diffs_mixed.rows.source import EncodedRows

_BLOCK_VALUES = 2_000_000
_NEGLIGIBLE = 0.01  # the probability of subgroups that have no such coefficient


def domain_coefficients(
    coefficients: Coefficients, term: str, alpha: float, exponentiate: bool
) -> pd.DataFrame:
    fit, alpha = coefficients.fit, number_between("alpha", alpha, 0, 1)
    _require_varying(fit.problem.basis.layout, term)
    laws = _gaussian_laws if fit.generalized is None else _family_laws
    is_open, parts = np.isnan(subgroup_values(coefficients, term)), []
    with tuned_numpy():
        for law in laws(coefficients, term):
            lacks = np.broadcast_to(is_open[law.subgroups], law.weights.shape)
            is_lost = (law.weights * lacks).sum(axis=0) > _NEGLIGIBLE
            weights = np.where(lacks & ~is_lost, 0, law.weights)
            weights /= weights.sum(axis=0)
            mean = (weights * law.offsets).sum(axis=0)
            about = law._replace(weights=weights, offsets=law.offsets - mean)
            ends = mean + interval(about, alpha, variance_dfs(fit))
            parts.append(np.where(is_lost, np.nan, [mean, np.sqrt(about.mean_square()), *ends]).T)
    columns = ["estimate", "se", "lower", "upper"]
    table = pd.DataFrame(np.vstack(parts), fit.problem.domains.copy(), columns)
    if flag("exponentiate", exponentiate):
        table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        table["se"] *= table["estimate"]
    return table.assign(subgroup=fit.names.take(fit.labels))


def subgroup_values(coefficients: Coefficients, term: str) -> Array:
    """(K,) the coefficient of a domain without random effects."""
    values = coefficients.params[coefficients.fit.is_of_column(term)]
    return np.broadcast_to(values if len(values) else 0.0, coefficients.fit.sizes.shape)


def _require_varying(layout: Layout, term: str) -> None:
    if isinstance(term, str) and term not in layout.local:
        if term == INTERCEPT and layout.absorbs_intercepts:
            raise OptionError("Under domain_effects=True these are in results.domain_intercepts.")
        if term in layout.common:
            raise OptionError(
                f"{term!r} is global, so every domain has the coefficient in results.beta. To let "
                "it differ, put it after a bar in the formula."
            )
    one_of("term", term, layout.local)


def _blocks(fit: Fit, term: str) -> Iterator[tuple[Array, Array]]:
    """Some domains' positions (m,) and their rows (d, m), which lack any domain columns."""
    columns, added = fit.problem.basis.layout.columns, fit.problem.domain_columns
    row = np.array([name == term for name in columns[:-1]] + [False], float)
    row = row if added is None else np.delete(row, added.positions)
    size = _BLOCK_VALUES // (len(fit.sizes) * len(columns) * (len(columns) + len(fit.sizes))) + 50
    for span in spans(len(fit.labels), size):
        at = np.arange(span.start, span.stop)
        yield at, row[:, None].repeat(len(at), axis=1)


def _gaussian_laws(coefficients: Coefficients, term: str) -> Iterator[ErrorLaw]:
    """Of the coefficients themselves, in the user's units."""
    fit, covariances = coefficients.fit, Covariances.of(coefficients)
    basis, placement = fit.problem.basis, known_domains(fit)
    local, shared = placement.coefficients("domain"), shared_coefficients(fit)
    for at, rows in _blocks(fit, term):
        centre = shared @ rows + (local[:, at] * rows[: len(local)]).sum(axis=0)
        design = basis.transform.T @ placement.with_levels(rows, at)[0]
        law = error_law(placement, covariances, design, at, "domain", False)
        yield law._replace(
            offsets=centre + law.offsets * basis.unit,
            variances=law.variances * basis.unit**2,
            between=law.between * basis.unit**2,
        )


def _family_laws(coefficients: Coefficients, term: str) -> Iterator[ErrorLaw]:
    """Likewise, on the link's scale. Each is normal, with the posterior's mean and variance."""
    fit = coefficients.fit
    placed, subgroups = Placed.of(fit), np.arange(len(fit.sizes))[:, None]
    placed = replace(placed, columns=placed.columns * (term == fit.problem.basis.layout.constant))
    for at, rows in _blocks(fit, term):
        ones = np.ones(len(at))
        encoded = EncodedRows(pd.Index(at), ones > 0, rows.T, ones, None, None)
        law = Batch(fit, encoded, at - at[0], placed, at, "domain").uncertain_law
        yield ErrorLaw(law.shares, law.centre, law.variance, 0 * ones, subgroups)
