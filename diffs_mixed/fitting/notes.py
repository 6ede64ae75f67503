"""What a fit must tell its user at once. These notes are saved with it."""

from collections.abc import Iterator

import numpy as np

from diffs_mixed.base.text import by_response, counted, listed
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.prior import Prior, separating_direction
from diffs_mixed.engine.residuals import wild_domains
from diffs_mixed.exceptions import ConvergenceWarning, IdentificationWarning, OutlierWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.methods.base import Note
from diffs_mixed.reduce.robust import MOST_WILD_SHARE, Outliers


def fit_notes(fit: Fit, wanted: Sharing, wild_response: str | None) -> Iterator[Note]:
    yield from _on_pooling(fit, wanted)
    yield from _on_undetermined(fit)
    yield from mixture_notes(fit)
    if not fit.estimate.converged:
        text = "The variance estimates did not converge. Try fewer random terms, or give cov_re."
        yield Note(text, ConvergenceWarning)
    if wild_response is not None:
        yield Note(wild_response, OutlierWarning)
    else:
        yield from _on_wild_domains(fit)


def warn_of(*fits: Fit) -> None:
    """Of one outcome's notes, or of several outcomes'."""
    for category in dict.fromkeys(note.category for fit in fits for note in fit.notes):
        texts = {
            fit.problem.basis.layout.response: [n.text for n in fit.notes if n.category is category]
            for fit in fits
        }
        if category is not None:
            for text in by_response(texts):
                warn(text, category)


def wild_row_notes(outliers: Outliers | None, nobs: int, rows: str = "rows") -> Iterator[Note]:
    share = 0 if outliers is None else len(outliers.index) / nobs
    if share > MOST_WILD_SHARE:
        text = (
            f"robust=True set aside {share:.0%} of the {rows}, and is meant for up to 5%. So many "
            "are more likely the response's own shape, such as steps or a long tail, and the "
            "standard errors are then too small. Look at results.outliers, or fit without it."
        )
        yield Note(text, OutlierWarning)


def _on_pooling(fit: Fit, wanted: Sharing) -> Iterator[Note]:
    """Name the subgroups that were to have variances of their own, and cannot."""
    estimate = fit.estimate
    kinds = [
        (
            wanted.re_var != "common" and estimate.assumptions.psi is None,
            estimate.variances.own_psi,
            "covariance of the random effects",
            "too few domains, or a random column that is zero or collinear there",
        ),
        (
            wanted.resid_var != "common" and estimate.assumptions.scale is None,
            estimate.variances.own_scale,
            "residual variance",
            "no residual degrees of freedom, or an exact fit",
        ),
    ]
    for is_wanted, own, what, why in kinds:
        if not is_wanted or len(own) == 1 or own.all():
            continue
        if own.any():
            yield Note(
                f"The {what} in subgroup {listed(fit.names[~own])} is the others' pooled value, "
                f"since it cannot be estimated there ({why})."
            )
        else:
            yield Note(
                f"The subgroups share one pooled {what}, since no two of them can estimate their "
                f"own ({why})."
            )


def mixture_notes(fit: Fit) -> Iterator[Note]:
    if fit.grouping.prior is not None:
        columns = fit.problem.basis.layout.membership
        if text := separation_note(fit.prior, fit.problem.data.terms, columns):
            yield Note(text, IdentificationWarning)
    if not fit.method.maximises_likelihood:
        return
    if not fit.grouping.converged:
        text = (
            "No start reached a maximum of the mixture's likelihood, so the estimates and their "
            "errors may be far off. Use fewer subgroups or random terms, or common variances."
        )
        yield Note(text, ConvergenceWarning)
    won = np.bincount(fit.membership.argmax(axis=0), minlength=len(fit.sizes))
    if not won.all():
        text = (
            f"Subgroup {listed(fit.names[won == 0])} is the most probable for no domain, and lists "
            "the one that suits it best. The data may not hold so many: see compare_counts()."
        )
        yield Note(text, IdentificationWarning)


def _on_undetermined(fit: Fit) -> Iterator[Note]:
    if fit.estimate.solution.null is None:
        return
    names = fit.coefficient_names[fit.is_undetermined]
    text = (
        f"The data do not determine {listed(names)}: in that subgroup the term is constant, or "
        "collinear with the other heterogeneous terms. Such coefficients are NaN, and so are the "
        "predictions that need them. If the term need not differ, move it before the bar."
    )
    yield Note(text, IdentificationWarning)


def _on_wild_domains(fit: Fit) -> Iterator[Note]:
    wild = wild_domains(fit.problem.data, fit.error_model.residual_sums)
    if len(wild):
        text = (
            f"The residuals are over ten times their typical size in {counted(len(wild), 'domain')}"
            f": {listed(fit.problem.domains[wild])}. Check their rows for errors or missing-value "
            "codes, which can hide subgroups."
        ) + " robust=True sets wild rows aside." * (not fit.problem.options.robust)
        # With a variance of their own such domains count for little, so they need no warning.
        yield Note(text, None if fit.error_model.estimates_weights else OutlierWarning)


def total_effect_text(name: str, effect: float, low: float, high: float) -> str:
    return (
        f"In all, {name} has an effect of {effect:.4g} ({low:.4g} to {high:.4g}), of which its "
        "coefficient below is the part within subgroups."
    )


def separation_note(prior: Prior, terms: Array | None, columns: tuple[str, ...]) -> str | None:
    direction = separating_direction(prior, terms)
    if direction is None:
        return None
    return (
        f"The membership column {columns[np.abs(direction[1:]).argmax()]!r}, perhaps with others, "
        "separates the subgroups perfectly, so some log odds are infinite and their printed values "
        "and errors mean nothing. Merge its rare levels, or leave it out."
    )
