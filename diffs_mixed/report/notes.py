"""The summary's notes, in plain words."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from diffs_mixed.base.text import counted, listed
from diffs_mixed.engine.unequal_variances import clear_spread
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.inference.findings import Findings
from diffs_mixed.inference.sandwich import Clustered
from diffs_mixed.reduce.error_models import DomainErrors
from diffs_mixed.rows.lone import lone_note
from diffs_mixed.rows.source import Rows
from diffs_mixed.search.tuning import TUNING

MOST_DIAGNOSED = 100  # subgroups whose diagnostics the summary computes
_UNCERTAIN = 0.8
_HEAVY_TAILS = 10.0  # degrees of freedom
_FAMILY_LEVEL = 0.01
_MODELLED_SHARE = 0.01  # of a clustered variance
_FEW_DF = 4.0


def summary_notes(findings: Findings, source: Rows, timed: bool) -> list[str]:
    """What to mend in the data comes first, then in the model, then how to read the fit."""
    fit = findings.fit
    return [
        *source.notes,
        *([] if source.lone is None else [lone_note(source.lone)]),
        *(note.text for note in fit.notes if note.category is not None),
        *_on_serial_correlation(fit, timed),
        *_on_residuals(findings),
        *_on_gaps(findings),
        *(note.text for note in fit.notes if note.category is None),
        *_on_domains(findings),
        *_on_variances(fit),
        *_on_clustering(findings.coefficients),
        *_on_inference(fit),
        *_on_dropped(source),
        *_on_criteria(fit),
    ]


def _on_inference(fit: Fit) -> Iterator[str]:
    if fit.is_certain:
        return
    if fit.method.maximises_likelihood:
        yield "Standard errors allow for wrong labels, but take the count of subgroups as given."
    else:
        yield (
            "Standard errors and tests are conditional on the partition. The same data chose it, "
            "so they overstate the evidence; bootstrap() and homogeneity_test() allow for that."
        )


def _on_clustering(coefficients: Coefficients) -> Iterator[str]:
    if not isinstance(coefficients.given_labels, Clustered):
        return
    modelled = coefficients.given_labels.modelled_shares() > _MODELLED_SHARE
    if modelled.any():
        yield (
            "A single domain determines these, so their standard errors rest partly or wholly on "
            f"the model and are not robust: {listed(coefficients.names[modelled], 4)}."
        )
    rough = ~modelled & (coefficients.df < _FEW_DF)
    if rough.any():
        yield (
            f"Clustered standard errors have under {_FEW_DF:g} degrees of freedom, as few domains "
            f"bear on them, for {listed(coefficients.names[rough], 4)}. Read their intervals, "
            "which allow for that."
        )


def _on_gaps(findings: Findings) -> Iterator[str]:
    fit = findings.fit
    if fit.estimate.n_subgroups > MOST_DIAGNOSED:
        yield f"With over {MOST_DIAGNOSED} subgroups the diagnostics are left to subgroup_tests."
        return
    within, joined = findings.within_table, findings.separation.joined
    found = fit.grouping.names is None
    sets = (fit.names[(joined == label) & (fit.sizes > 1)] for label in range(joined.max() + 1))
    unseparated = [f"({listed(names, 12)})" for names in sets if len(names) > 1]
    if unseparated:
        advice = (
            " They describe one continuous spread of domains and are not distinct kinds; "
            "require_gap=True merges them."
        )
        yield f"No gap separates the subgroups {listed(unseparated)}.{advice if found else ''}"
    if len(within) > 1:
        pairs = findings.between_table
        if (~pairs["separated"] & (pairs["gap_pvalue"] < TUNING.gap_level)).any():
            yield "A pair with a small gap P is not separated if other subgroups link the two."
    misshapen = fit.names[within["shape_pvalue"].to_numpy() <= _FAMILY_LEVEL / len(within)]
    if len(misshapen):
        yield (
            f"The differences within subgroup {listed(misshapen)} do not have the shape of chi2: "
            "it may hide further subgroups, or its random effects are not Gaussian."
        )
    if (
        fit.estimate.n_subgroups == 1
        and within["shape_pvalue"].isna().all()
        and len(fit.labels) > 30
    ):
        yield "The shape test for hidden subgroups needs domains that can estimate every term."
    if within["sampled"].any() or (len(within) > 1 and findings.between_table["sampled"].any()):
        yield "D is summarised over a random sample of pairs of domains, as all would be too many."


def _on_domains(findings: Findings) -> Iterator[str]:
    fit = findings.fit
    domains, pvalues = fit.problem.domains, findings.domain_table["pvalue"].to_numpy()
    lone = domains[fit.sizes[fit.labels] == 1]
    if fit.grouping.names is None and 0 < len(lone) < len(domains):
        yield f"Alone in a subgroup, and so outliers rather than kinds: {listed(lone)}."
    far = np.flatnonzero(pvalues < _FAMILY_LEVEL / len(domains))
    if len(far):
        worst = domains[far[np.argsort(-fit.distances[far])]]
        yield f"Outlying, far from their subgroup: {listed(worst)}. See results.domains."
    unsure = np.flatnonzero(fit.probability < _UNCERTAIN)
    if len(unsure):
        least_sure = domains[unsure[np.argsort(fit.probability[unsure])]]
        yield (
            f"The subgroup is uncertain (probability below {_UNCERTAIN}) for "
            f"{counted(len(unsure), 'domain')}: {listed(least_sure, 3)}. See results.membership."
        ) + " method='mixture' gives estimates that allow for that." * (
            not fit.method.maximises_likelihood
        )


def _on_variances(fit: Fit) -> Iterator[str]:
    mixture, options = fit.grouping.mixture, fit.problem.options
    if mixture is not None and mixture.df < _HEAVY_TAILS and len(fit.labels) >= 30:
        yield (
            f"The domains have heavy tails about their subgroups (t with {mixture.df:.0f} degrees "
            "of freedom). The search allowed for that; the chi2 p-values do not."
        )
    if fit.estimate.singular:
        yield (
            "This is a boundary fit: a variance of the random effects is zero, or their "
            "correlation is perfect. Fewer random terms may do."
        )
    if fit.method.fits_domains_alone and (options.cov_re is None or options.scale is None):
        yield "The variances that were not given are the default method's estimates."


def _on_residuals(findings: Findings) -> Iterator[str]:
    fit, data = findings.fit, findings.fit.problem.data
    if fit.outliers is not None:
        wild = fit.outliers.index
        named = f": {listed(wild)}. See results.outliers" if len(wild) else ""
        yield f"robust=True found {counted(len(wild), 'wild row')} to set aside{named}."
    if isinstance(fit.error_model, DomainErrors):
        variances = findings.domain_scale
        yield (
            f"Each domain has its own residual variance, from {variances.min():.3g} to "
            f"{variances.max():.3g}; the table shows their mean. See results.domain_scale."
        )
        return
    # Beyond what the subgroups' own variances allow for.
    sums = fit.error_model.residual_sums / fit.estimate.variances.scale_of(fit.labels)
    if (spread := clear_spread(sums, data.residual_df)) is not None:
        # The spread is of log variances, so half of it on either side spans the deviations.
        fold = np.exp(spread * ndtri(0.95))
        yield (
            "The residual variances clearly differ between domains: their standard deviations "
            f"vary about {fold:,.{int(fold < 10)}f}-fold over the middle 90%. "
            "resid_var='domain' allows for that."
        )


def _on_serial_correlation(fit: Fit, timed: bool) -> Iterator[str]:
    if fit.serial is None and fit.lag_correlation is not None:
        order, remedy = ("time", "") if timed else ("the order of the rows", " with time=")
        yield (
            f"In {order}, successive residuals of a domain correlate at about "
            f"{fit.lag_correlation:.1f}. That can pass for subgroups, and misleads the standard "
            f"errors. correlation='ar1'{remedy} allows for it; a missing trend may be the cause."
        )


def _on_dropped(source: Rows) -> Iterator[str]:
    dropped = source.dropped
    parts = [
        f"{counted(count, noun)} {reason}"
        for count, noun, reason in (
            (dropped.missing_rows, "row", "with missing values"),
            (dropped.zero_weight_rows, "row", "of zero weight"),
            (dropped.domains, "domain", "with no row left"),
        )
        if count
    ]
    if parts:
        yield f"Dropped: {', '.join(parts)}."


def _on_criteria(fit: Fit) -> Iterator[str]:
    if fit.estimate.reml:
        yield (
            "Under REML the log-likelihood, AIC and BIC cannot compare formulas whose global or "
            "heterogeneous terms differ. For that, fit each with reml=False."
        )
