"""What the summary's tables hold."""

from dataclasses import replace

import numpy as np

from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.text import counted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.classification import membership_tables, relative_entropy
from diffs_mixed.inference.findings import Findings
from diffs_mixed.report.cells import coefficient_header, coefficient_line, figure, probability
from diffs_mixed.report.membership import log_odds_section
from diffs_mixed.report.notes import MOST_DIAGNOSED, summary_notes
from diffs_mixed.report.render import WIDTH, Section, Summary, shorten
from diffs_mixed.rows.source import Rows

_MOST_IN_FULL = 12  # subgroups; more get a line each
_MOST_LISTED = 50
_MOST_PAIRS = 10
_TERMS_ACROSS = 3
_MOST_CORRELATIONS = 6


def summarize(
    findings: Findings, spec: Encoding, source: Rows, alpha: float, title: str | None
) -> Summary:
    count = findings.fit.estimate.n_subgroups
    with tuned_numpy():
        tables = [_overview(findings, spec), *_coefficients(findings, alpha)]
        if title is not None:
            tables[0] = replace(tables[0], title=str(title))
        if count > 1 and findings.fit.grouping.prior is not None:
            tables.append(log_odds_section(*membership_tables(findings.fit), alpha))
        tables.append(_variances(findings, spec))
        if findings.fit.estimate.variances.sharing != SHARED:
            tables += _variances_by_subgroup(findings)
        if count <= MOST_DIAGNOSED:
            tables.append(_within(findings))
            if count > 1:
                tables.append(_between(findings))
        return Summary(tables, summary_notes(findings, source, spec.time is not None))


def _answer(findings: Findings) -> str:
    fit = findings.fit
    count, domains = len(fit.sizes), counted(len(fit.labels), "domain")
    if fit.grouping.names is not None:
        return f"A mixed model of {domains} in {counted(count, 'given subgroup')}."
    if count == 1:
        searched = not (fit.problem.options.n_subgroups or fit.method.fits_one_subgroup)
        return (
            f"No subgroups were found in {domains}."
            if searched
            else f"A mixed model of {domains}, without subgroups."
        )
    if count > MOST_DIAGNOSED:
        return f"The {domains} are divided into {count:,} subgroups."
    if findings.n_separated == count:
        return f"The {domains} fall into {count} distinct subgroups."
    spread = (
        "one continuous spread"
        if findings.n_separated == 1
        else f"{findings.n_separated} distinct sets"
    )
    return f"The {domains} form {spread}, described by {count} subgroups."


def _overview(findings: Findings, spec: Encoding) -> Section:
    fit = findings.fit
    options, counts = fit.problem.options, fit.problem.data.row_counts
    subgroups = f"{fit.estimate.n_subgroups:,}"
    if 1 < fit.estimate.n_subgroups <= MOST_DIAGNOSED:
        subgroups += f" ({findings.n_separated} separated)"
    fewest, most = counts.min(), counts.max()
    left = {
        "Rows": f"{counts.sum():,}",
        "Domains": f"{len(counts):,}",
        "Rows a domain": f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}",
        "Subgroups": subgroups,
        "Method": "given" if fit.grouping.names is not None else options.method,
    }
    right = {
        "Estimation": "REML" if fit.estimate.reml else "ML",
        "Log-likelihood": f"{fit.llf:.2f}",
        "AIC": f"{findings.aic:.2f}",
        "BIC": f"{findings.bic:.2f}",
        "Covariance type": options.cov_type,
    }
    if fit.method.maximises_likelihood:
        left["Starts"] = str(fit.grouping.selection["n_starts"].iloc[0])
        right["Entropy"] = f"{relative_entropy(fit):.3f}"
    rows = [
        [f"Formula: {spec.formula}" if spec.formula else f"Response: {spec.layout.response}"],
        [
            f"Groups: {spec.groups_name}"
            + ", each with a fixed intercept" * spec.layout.absorbs_intercepts
        ],
        *[[f"Time: {spec.time}"]] * (spec.time is not None),
        *([f"{a}:", left[a], f"{b}:", right[b]] for a, b in zip(left, right, strict=True)),
    ]
    return Section(_answer(findings), [], rows, text_columns=(0, 2))


def _members(fit: Fit, k: int, width: int) -> str:
    """The first few domains of a subgroup, as many as fit."""
    domains = fit.problem.domains[np.flatnonzero(fit.labels == k)[:6]]
    labels = [shorten(str(label), 24) for label in domains]
    while len(labels) > 1 and len(", ".join(labels)) + 5 > width:
        labels.pop()
    return ", ".join(labels + ["..."] * int(len(labels) < fit.sizes[k]))


def _coefficients(findings: Findings, alpha: float) -> list[Section]:
    fit, coefficients = findings.fit, findings.coefficients
    layout = fit.problem.basis.layout
    p, q = len(layout.common), len(layout.heterogeneous)
    in_full = fit.estimate.n_subgroups <= _MOST_IN_FULL
    columns = [coefficients.params, coefficients.bse, coefficients.tvalues, coefficients.pvalues]
    values = np.column_stack([*columns, coefficients.intervals(alpha)])

    def line(name: str, at: int) -> list[str]:
        return coefficient_line(name, values[at])

    rows = [["Global"], *(line(name, j) for j, name in enumerate(layout.common))] if p else []
    for k, name in enumerate(fit.names if in_full else []):
        heading = f"Subgroup {shorten(str(name), 24)}, {counted(fit.sizes[k], 'domain')}: "
        rows.append([heading + _members(fit, k, WIDTH - len(heading))])
        rows += [line(term, p + k * q + j) for j, term in enumerate(layout.heterogeneous)]
    header = coefficient_header(
        "Coefficients", "z" if fit.method.maximises_likelihood else "t", alpha
    )
    return [Section("", header, rows)] * bool(rows) + ([] if in_full else _many_subgroups(findings))


def _many_subgroups(findings: Findings) -> list[Section]:
    """A line a subgroup, and a table for every few terms."""
    fit, coefficients = findings.fit, findings.coefficients
    terms = fit.problem.basis.layout.heterogeneous
    alpha, errors = map(coefficients.of_alpha, (coefficients.params, coefficients.bse))
    shown = range(min(fit.estimate.n_subgroups, _MOST_LISTED))
    rest = [[f"... and {fit.estimate.n_subgroups - len(shown):,} more, in results.alpha"]]
    rest *= fit.estimate.n_subgroups > len(shown)

    def cells(k: int, columns: range) -> list[str]:
        return [f"{figure(alpha[k, j])} ({figure(errors[k, j], 2)})" for j in columns]

    first = range(min(len(terms), 2))
    rows = [
        [str(fit.names[k]), f"{fit.sizes[k]:,}", *cells(k, first), _members(fit, k, 24)]
        for k in shown
    ]
    header = ["Subgroup", "domains", *(terms[j] for j in first), "first members"]
    title = "Coefficients by subgroup (standard errors)"
    tables = [Section(title, header, rows + rest, text_columns=(0, len(header) - 1))]
    for start in range(len(first), len(terms), _TERMS_ACROSS):
        columns = range(start, min(start + _TERMS_ACROSS, len(terms)))
        rows = [[str(fit.names[k]), *cells(k, columns)] for k in shown]
        tables.append(Section("", ["Subgroup", *(terms[j] for j in columns)], rows + rest))
    return tables


def _variances(findings: Findings, spec: Encoding) -> Section:
    estimate, psi = findings.fit.estimate, findings.cov_re.to_numpy()
    deviations = np.sqrt(np.diag(psi))
    correlations = psi / np.where(psi != 0, np.outer(deviations, deviations), np.nan)
    correlated = np.count_nonzero(np.tril(psi, -1)) > 0
    across = len(psi) - 1 if correlated and len(psi) <= _MOST_CORRELATIONS else 0
    rows = [
        [
            f"  {name}",
            figure(psi[i, i]),
            figure(deviations[i]),
            *(
                f"{c:.2f}".replace("nan", "-") if j < i else ""
                for j, c in enumerate(correlations[i, :across])
            ),
        ]
        for i, name in enumerate(findings.fit.problem.basis.layout.random)
    ]
    rows.append(["  Residual", figure(findings.scale), figure(findings.scale**0.5), *[""] * across])
    if (serial := findings.fit.serial) is not None:
        assert spec.clock is not None
        apart = f"{spec.clock.worded(serial.decay.usual_gap)} apart in {spec.time}"
        rows.append([f"  AR(1) errors: rho = {figure(serial.decay.rho)} for rows {apart}"])
    kind = "held fixed" if estimate.assumptions.psi is not None else str(estimate.structure)
    title = (
        f"Variances ({kind})"
        if len(psi) > 1 or (len(psi) and kind == "held fixed")
        else "Variances"
    )
    header = [title, "variance", "std dev", *["corr", *[""] * across][:across]]
    shared = estimate.variances.sharing == SHARED
    return Section("" if shared else "Averaged over the domains:", header, rows)


def _variances_by_subgroup(findings: Findings) -> list[Section]:
    """A line a subgroup, and a table for every few of the variances that differ."""
    fit, sharing = findings.fit, findings.fit.estimate.variances.sharing
    columns: list[tuple[str, Array]] = []
    if sharing.re_var != "common":
        variances = np.einsum("kii->ik", findings.subgroup_cov_re)
        columns += zip(fit.problem.basis.layout.random, variances, strict=True)
    if sharing.resid_var != "common":
        columns.append(("Residual", findings.subgroup_scale))
    shown = range(min(len(fit.names), _MOST_LISTED))
    rest = [[f"... and {len(fit.names) - len(shown):,} more"]] * (len(fit.names) > len(shown))
    title = (
        f"Variances by subgroup (standard deviations), with re_var={sharing.re_var!r} and "
        f"resid_var={sharing.resid_var!r}. See results.subgroup_cov_re and results.subgroup_scale."
    )
    tables = []
    for start in range(0, len(columns), _TERMS_ACROSS):
        names, values = zip(*columns[start : start + _TERMS_ACROSS], strict=True)
        rows = [
            [str(fit.names[k]), *(f"{figure(v[k])} ({figure(v[k] ** 0.5, 3)})" for v in values)]
            for k in shown
        ]
        tables.append(Section("" if start else title, ["Subgroup", *names], rows + rest))
    return tables


def _within(findings: Findings) -> Section:
    tests = findings.within_table
    rows = [
        [
            str(row.Index),
            figure(row.mean_delta, 3),
            figure(row.expected, 3),
            figure(row.max_delta, 3),
            "-" if np.isnan(row.share_over) else f"{row.share_over:.1%}",
            figure(row.statistic) if row.df else "-",
            str(row.df),
            probability(row.pvalue),
            probability(row.shape_pvalue),
        ]
        for row in tests.head(_MOST_LISTED).itertuples()
    ]
    if len(tests) > len(rows):
        rows.append([f"... and {len(tests) - len(rows):,} more, in results.subgroup_tests"])
    header = ["Subgroup", "mean D", "expected", "max D", "over", "chi2", "df", "P>chi2", "shape P"]
    nu = findings.fit.problem.options.nu
    title = (
        "Within subgroups. D is the squared standardized difference of two domains; "
        f"'over' is the share of pairs past the chi2 threshold at nu={nu:g}."
    )
    return Section(title, header, rows)


def _between(findings: Findings) -> Section:
    tests = findings.between_table
    closest = tests.nsmallest(_MOST_PAIRS, "observed_distance").sort_index()
    rows = [
        [
            f"{row.subgroup_i} vs {row.subgroup_j}",
            figure(row.mean_delta, 3),
            figure(row.distance, 3),
            figure(row.statistic),
            str(row.df),
            probability(row.gap_pvalue),
            "yes" if row.separated else "no",
        ]
        for row in closest.itertuples()
    ]
    which = f": the {len(rows)} closest of {len(tests):,} pairs" if len(tests) > len(rows) else ""
    title = (
        f"Between subgroups{which}. Distance is in standard deviations of the random effects, or "
        "of the domains' own estimates where those effects are negligible."
    )
    header = ["Subgroups", "mean D", "distance", "Wald", "df", "gap P", "separated"]
    return Section(title, header, rows)
