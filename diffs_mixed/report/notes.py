"""The summary's notes: what the user must do something about."""

from collections.abc import Iterator

import numpy as np

from diffs_mixed.base.text import listed
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.inference.findings import Findings
from diffs_mixed.inference.sandwich import Clustered
from diffs_mixed.report.follow_up import on_follow_up
from diffs_mixed.rows.lone import lone_note
from diffs_mixed.rows.source import Rows

MOST_DIAGNOSED = 100  # subgroups whose diagnostics the summary computes
_FAMILY_LEVEL = 0.01
_HEAVY_TAILS = 10.0  # degrees of freedom
_PERSISTENT = 0.95  # ρ
_MODELLED_SHARE = 0.01  # of a clustered variance


def summary_notes(findings: Findings, source: Rows, timed: bool) -> list[str]:
    """What to mend in the data comes first, and then in the model."""
    fit = findings.fit
    return [
        *source.notes,
        *(source.shape_notes if fit.generalized is None else ()),
        *([] if source.lone is None else [lone_note(source.lone)]),
        *(note.text for note in fit.notes if note.category is not None),
        *on_follow_up(fit, source),
        *_on_domains(findings),
        *_on_serial_correlation(fit, timed),
        *_on_clustering(findings.coefficients),
        *_on_wrong_labels(fit),
    ]


def _on_domains(findings: Findings) -> Iterator[str]:
    fit = findings.fit
    domains, selection = fit.problem.domains, fit.grouping.selection
    is_lone = (fit.sizes[fit.labels] == 1) & (fit.grouping.names is None) & (fit.sizes.max() > 1)
    # Under heavy or skewed tails some domains are bound to be far.
    shape = selection[selection["chosen"]].iloc[0]
    is_gaussian = shape.get("tail_df", np.inf) > _HEAVY_TAILS and not shape.get("skewed", False)
    level = _FAMILY_LEVEL / len(domains) * is_gaussian
    odd = np.flatnonzero(is_lone | (findings.domain_table["pvalue"].to_numpy() < level))
    if len(odd):
        worst = domains[odd[np.lexsort((-fit.distances[odd], ~is_lone[odd]))]]
        yield (
            f"Outlying, far from their subgroup or alone in one: {listed(worst)}. Check their "
            "rows, and see results.domains."
        )


def _on_serial_correlation(fit: Fit, timed: bool) -> Iterator[str]:
    """The sandwich mends the standard errors, but not a search."""
    if fit.serial and "correlation" in fit.automatic and fit.serial.decay.rho > _PERSISTENT:
        yield (
            "The errors are close to a random walk, so the coefficients rest on changes from one "
            "time to the next, and the errors take the place of the domains' levels. Add any "
            "missing trend, and compare with the fit under correlation=None."
        )
    harmless = fit.is_certain and fit.problem.options.cov_type == "cluster"
    if fit.serial is None and fit.lag_correlation is not None and not harmless:
        order = "time" if timed else "the order of the rows"
        yield (
            f"In {order}, successive residuals of a domain correlate at about "
            f"{fit.lag_correlation:.1f}, which can pass for subgroups. Add any missing trend, or "
            f"allow for it with {'' if timed else 'time= and '}correlation='ar1'."
        )


def _on_clustering(coefficients: Coefficients) -> Iterator[str]:
    if isinstance(errors := coefficients.given_labels, Clustered):
        names = coefficients.names[errors.modelled_shares() > _MODELLED_SHARE]
        if len(names):
            yield (
                "A single domain determines these, so their standard errors rest on the model and "
                f"are not robust: {listed(names, 4)}. Do not rely on their tests."
            )


def _on_wrong_labels(fit: Fit) -> Iterator[str]:
    allowed_for = fit.method.maximises_likelihood or fit.grouping.doubt is not None
    if not (fit.is_certain or allowed_for) and (1 - fit.probability).sum() > 0.5:
        yield (
            "Some labels are unsure, and these estimates and standard errors take them as right. "
            "A fit by the default method allows for that."
        )
