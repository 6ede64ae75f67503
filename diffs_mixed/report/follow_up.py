"""Whether the length of follow-up goes with the course, which biases a fit that has no event."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.prediction.placement import known_domains
from diffs_mixed.rows.contents import NEVER
from diffs_mixed.rows.source import Rows

_LEVEL = 0.001
_LEAST_CORRELATION = 0.1


def on_follow_up(fit: Fit, source: Rows) -> Iterator[str]:
    """If leaving is by chance, a predicted coefficient has one mean at any length."""
    layout, lengths = fit.problem.basis.layout, fit.problem.data.row_counts
    is_timed = source.spans is not None and bool(np.abs(source.spans).max() < NEVER)
    if is_timed and source.spans is not None:
        lengths = source.spans[1] - source.spans[0]
    has_course = is_timed or bool({*layout.local} - {layout.constant})
    if fit.has_event or fit.grouping.names is not None or not (has_course and np.ptp(lengths)):
        return
    values = _predicted(fit)
    values = np.where(
        np.ptp(values, axis=1, keepdims=True) > 1e-9 * np.abs(values).max(), values, 0
    )
    values, lengths = values - values.mean(axis=1, keepdims=True), lengths - lengths.mean()
    sums, tiny = values @ lengths, np.finfo(float).tiny
    is_clear = sums**2 > ndtri(_LEVEL / 2 / len(sums)) ** 2 * (values**2 @ lengths**2)
    sizes = np.linalg.norm(values, axis=1) * np.linalg.norm(lengths)
    correlations = is_clear * sums / sizes.clip(tiny)
    if abs(strongest := correlations[j := np.abs(correlations).argmax()]) > _LEAST_CORRELATION:
        length = "The length of follow-up" if is_timed else "The number of a domain's rows"
        yield (
            f"{length} goes with the course: it correlates at {strongest:.2f} with the predicted "
            f"{layout.local[j]}. Where death or drop-out ends the follow-up, that can shrink or "
            "hide the subgroups that leave early. Pass event=(time, happened) to allow for it."
        )


def _predicted(fit: Fit) -> Array:
    """(u, M) each domain's local coefficients, averaged over the subgroups, up to a constant."""
    if fit.generalized is None:
        placement = replace(known_domains(fit), averaged=True, levels=None)
        return placement.coefficients("domain")
    local = fit.problem.variances.design @ fit.generalized.posterior.mean
    local[:, : fit.problem.data.q] += fit.estimate.solution.alpha[..., None]
    return fit.problem.basis.local_map @ np.einsum("kum,km->um", local, fit.membership)
