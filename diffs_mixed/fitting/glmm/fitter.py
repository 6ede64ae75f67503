"""The stages of a fit for a family other than the Gaussian."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from diffs_mixed.base.options import FitOptions
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.terms import lagged_responses
from diffs_mixed.engine.accuracy import FINAL, accurate_maximum
from diffs_mixed.engine.params import Params
from diffs_mixed.exceptions import IdentificationError, IdentificationWarning, OutlierWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm import subgroups
from diffs_mixed.fitting.glmm.outcome import fit_at
from diffs_mixed.fitting.glmm.problem import Glmm
from diffs_mixed.fitting.glmm.response import has_several_trials
from diffs_mixed.fitting.levels.table import clusters_of_domains
from diffs_mixed.fitting.notes import total_effect_text
from diffs_mixed.fitting.reductions import Reductions
from diffs_mixed.fitting.separation import merged_note, separation
from diffs_mixed.methods.base import Note
from diffs_mixed.methods.known import known_partition
from diffs_mixed.reduce import identification
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.rows.reading import require_no_codes
from diffs_mixed.rows.source import Rows
from diffs_mixed.rows.subgroups import labels_by_domain

_LAGGED = Note(
    "A lagged response goes with the domain's random intercept, and for this family no allowance "
    "is made for that, so its coefficient is too large in short series. Add each domain's first "
    "response as a term, or fit with family='gaussian'.",
    IdentificationWarning,
)


def fit_family(spec: Encoding, reductions: Reductions, glmm: Glmm) -> Fit:
    source, options = reductions.source, glmm.options
    require_no_codes(source)
    if spec.layout.random and not glmm.family.has_rate and has_single_rows(glmm):
        raise IdentificationError(
            f"Every domain has one row, so under family={glmm.family.name!r} its random effects "
            "cannot be told from chance. Check groups=, or fit without them, as in 'y ~ x | 1 | 0'."
        )
    if glmm.family.takes_totals and not has_several_trials(glmm.responses.rows):
        raise IdentificationError(
            f"No row has more than one trial, so the extra variance of family={glmm.family.name!r} "
            "cannot show. Use family='binomial'."
        )
    if options.subgroups is None:
        if spec.levels.clusters:
            glmm = replace(glmm, clusters=clusters_of_domains(source, spec.levels.clusters))
        top, grouping = subgroups.found(glmm)
    else:
        grouping = known_partition(labels_by_domain(options.subgroups, source), source.domains)
        linear = reductions.get(False, robust=False).data
        sums = identification.subgroup_rows(linear, grouping.labels)
        identification.require_global_effects(linear, sums, spec.layout, scale_known=True)
        top = subgroups.from_labels(glmm, grouping.labels, are_known=True)
    fit = fit_at(glmm, subgroups.on_all(glmm, top), grouping)
    if options.require_gap:
        fit = _merged(glmm, fit)
    return replace(fit, notes=(*fit.notes, *reading_notes(spec, source)))


def reading_notes(spec: Encoding, source: Rows) -> Iterator[Note]:
    if lagged_responses(spec) and spec.layout.constant in spec.layout.random:
        yield _LAGGED
    if source.wild_response:
        yield Note(source.wild_response, OutlierWarning)


def has_single_rows(glmm: Glmm) -> bool:
    rows, variances = glmm.responses.rows, glmm.responses.model.variances
    return variances.psi is None and rows.sums(np.ones(len(rows.y))).max() <= 1


def _merged(glmm: Glmm, fit: Fit) -> Fit:
    """With as many subgroups as gaps separate."""
    while (count := int(separation(fit).merged.max()) + 1) < len(fit.sizes):
        fewer = replace(glmm, options=replace(glmm.options, n_subgroups=count))
        top, grouping = subgroups.found(fewer)
        notes = (*fit.grouping.notes, merged_note(len(fit.sizes), count))
        fit = fit_at(glmm, subgroups.on_all(glmm, top), replace(grouping, notes=notes))
    return fit


def with_total_effects(glmm: Glmm, fit: Fit, names: list[str]) -> Fit:
    """With a note on those global columns' coefficients in the fit of one subgroup."""
    top = subgroups.on_all(glmm, glmm.pooled)
    # The subgroups then make the random effects far from Gaussian.
    root = top.covariance_root(clustered=True)[top.likelihood.space.places[0].beta]
    notes = total_effect_notes(glmm.basis, top.parameters, root, names)
    return replace(fit, notes=(*fit.notes, *notes))


def total_effect_notes(
    basis: Basis, params: Params, root: Array, names: Sequence[str]
) -> tuple[Note, ...]:
    """`root` is that of the working β's covariance."""
    q = params.alpha.shape[1]
    errors = ndtri(0.975) * np.linalg.norm(basis.fixed_map[q:, q:] @ root, axis=1)
    beta = basis.coefficients(params.alpha, params.beta)[1]
    at = map(basis.layout.common.index, names)
    notes = (
        total_effect_text(basis.layout.common[j], beta[j], beta[j] - errors[j], beta[j] + errors[j])
        for j in at
    )
    return tuple(map(Note, notes))


def with_options(glmm: Glmm, fit: Fit, options: FitOptions) -> Fit:
    """The same maximum, under options that change only its standard errors."""
    assert fit.generalized is not None and fit.generalized.responses is not None
    top = accurate_maximum(fit.generalized.responses, fit.params, FINAL, fit.given_labels)
    return replace(fit_at(replace(glmm, options=options), top, fit.grouping), notes=fit.notes)
