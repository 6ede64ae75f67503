"""What the summary's tables hold."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.text import by_response, counted, listed
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.levels import OtherGroups
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.unequal_variances import clear_spread
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.classification import membership_tables, relative_entropy
from diffs_mixed.inference.findings import Findings
from diffs_mixed.report import cells
from diffs_mixed.report.answer import decisions, family_lines, headline
from diffs_mixed.report.cells import figure, probability
from diffs_mixed.report.notes import MOST_DIAGNOSED, summary_notes
from diffs_mixed.report.omitted import omitted_columns
from diffs_mixed.report.printed import Remark
from diffs_mixed.report.render import WIDTH, Section, Summary, shorten
from diffs_mixed.report.study import study_lines, study_sections, weight_lines
from diffs_mixed.report.two_steps import MembershipResults, log_odds_section
from diffs_mixed.rows.source import Rows

_MOST_IN_FULL = 12  # subgroups; more get a line each
_MOST_PAIRS = 10
_TERMS_ACROSS = 3
_MOST_CORRELATIONS = 6
_FEW_DF = 4  # with fewer, a large t can have a large p-value
_UNSURE = 0.8  # a probability

Column = tuple[str, Iterable[str]]  # a heading, and a cell for each subgroup


class Shown(NamedTuple):
    """One outcome."""

    findings: Findings
    spec: Encoding
    source: Rows


def summarize(outcomes: Sequence[Shown], alpha: float, title: str | None, omit: Any) -> Summary:
    findings = max((each.findings for each in outcomes), key=lambda each: len(each.fit.labels))
    fit, count = findings.fit, findings.fit.estimate.n_subgroups
    layouts = ((each.spec, each.findings.fit.problem.basis.layout) for each in outcomes)
    omitted = omitted_columns(omit, *layouts)
    with tuned_numpy():
        answer = (
            headline(findings, [each.findings for each in outcomes]) if title is None else title
        )
        own = [_estimates(*each, alpha) for each in zip(outcomes, omitted, strict=True)]
        shared = study_sections(fit)
        # Without terms, the log odds would only repeat a study's shares.
        if count > 1 and fit.grouping.prior and (fit.problem.data.terms is not None or not shared):
            logit = MembershipResults(*membership_tables(fit), len(fit.labels), ())
            hidden = {*chain(*(chain(*each.values()) for each in omitted))}
            shared.append(log_odds_section(logit, alpha, hidden))
        tables = [_overview(findings, outcomes, str(answer))]
        if len(outcomes) == 1:
            tables += [*own[0][0], *shared, *own[0][1]]
            if count <= MOST_DIAGNOSED:
                tables += [_within(findings), *([_between(findings)] if count > 1 else [])]
        else:
            tables += shared
            for each, (coefficients, others) in zip(outcomes, own, strict=True):
                rows = [*_model_lines(each), *_remarks(each)]
                tables += [Section(f"Outcome {each.spec.layout.response}", [], rows)]
                tables += [*coefficients, *others]
        notes = {
            each.spec.layout.response: summary_notes(
                each.findings, each.source, each.spec.time is not None
            )
            for each in outcomes
        }
        return Summary(tables, [*map(Remark, by_response(notes))])


def _estimates(
    shown: Shown, omitted: dict[str, list[str]], alpha: float
) -> tuple[list[Section], list[Section]]:
    """The tables of the coefficients, and those of the other parameters."""
    (findings, spec, _), fit = shown, shown.findings.fit
    coefficients = _coefficients(findings, alpha, {*chain(*omitted.values())})
    if omitted:
        names = (name + f" ({len(of)} columns)" * (len(of) > 1) for name, of in omitted.items())
        coefficients = coefficients or [Section("", [], [])]
        coefficients[-1].rows.append([f"In the model but not shown: {', '.join(names)}."])
    others = _family_parameters(findings, spec)
    if _has_residual(fit) or spec.layout.random:
        others.append(_variances(findings, spec))
    others += map(_other_variances, spec.levels.groups)
    if fit.estimate.variances.sharing != SHARED:
        others += _variances_by_subgroup(findings)
    return coefficients, others


def _overview(findings: Findings, outcomes: Sequence[Shown], title: str) -> Section:
    fit, spec, is_one = findings.fit, outcomes[0].spec, len(outcomes) == 1
    options = fit.problem.options
    counts = np.concatenate([each.findings.fit.problem.data.row_counts for each in outcomes])
    subgroups = f"{fit.estimate.n_subgroups:,}"
    if 1 < fit.estimate.n_subgroups <= MOST_DIAGNOSED:
        shown = findings.n_separated
        subgroups += f" ({shown} separated)" if shown > 1 else " (no gap shown)"
    fewest, most = counts.min(), counts.max()
    left = {
        "Rows": f"{counts.sum():,}",
        "Domains": f"{len(fit.classes.labels):,}",
        "Rows a domain": f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}",
        "Subgroups": subgroups,
        "Method": "given" if fit.grouping.names is not None else options.method,
    }
    right = {
        "Estimation": "REML" if fit.estimate.reml else "ML",
        "Log-likelihood": f"{fit.llf:.2f}",
        "AIC": f"{findings.aic:.2f}",
        "BIC": f"{findings.bic:.2f}",
        "Covariance type": "cluster" if fit.cluster_errors else options.cov_type,
    }
    if fit.method.maximises_likelihood and "n_starts" in fit.grouping.selection:
        left["Starts"] = str(fit.grouping.selection.query("chosen")["n_starts"].iloc[0])
        right["Entropy"] = f"{relative_entropy(fit):.3f}"
    elif not fit.is_certain:
        left["Unsure labels"] = f"{np.count_nonzero(fit.probability < _UNSURE):,}"
        right["Entropy"] = f"{relative_entropy(fit):.3f}"
    rows = [
        *(_model_lines(outcomes[0]) if is_one else []),
        [
            f"Groups: {spec.groups_name}"
            + ", each with a fixed intercept" * spec.layout.absorbs_intercepts
        ],
        *[[f"Time: {spec.time}{_by_time(spec)}"]] * (spec.time is not None),
        *_cluster_lines(fit, spec),
        *([line] for line in study_lines(fit, is_one)),
        *([f"{a}:", left[a], f"{b}:", right[b]] for a, b in zip(left, right, strict=True)),
        *(_remarks(outcomes[0]) if is_one else []),
    ]
    return Section(title, [], rows, text_columns=(0, 2))


def _cluster_lines(fit: Fit, spec: Encoding) -> list[list[str]]:
    if fit.cluster_errors is None:
        return []
    count, columns = f"{fit.cluster_errors.df + 1:,.0f}", spec.levels.clusters
    size = f"{count} of them" if len(columns) == 1 else f"crossed; the fewer are {count}"
    return [[f"Clusters: {listed(columns)} ({size})"]]


def _model_lines(shown: Shown) -> list[list[str]]:
    spec = shown.spec
    formula = f"Formula: {spec.formula}" if spec.formula else f"Response: {spec.layout.response}"
    lines = *family_lines(shown.findings.fit, spec), formula, *weight_lines(spec)
    return [[line] for line in lines]


def _remarks(shown: Shown) -> list[list[str]]:
    rows = _dropped(shown.source)
    if shown.findings.fit.estimate.reml:
        advice = "To compare formulas by the log-likelihood, AIC or BIC, fit with reml=False."
        rows.append([Remark(advice, "")])
    decided = [*map(Remark, decisions(shown.findings))]
    if decided and not any(line.printed for line in decided[1:]):
        decided[0].printed = ""  # a heading over nothing
    return rows + [[line] for line in decided]


def _by_time(spec: Encoding) -> str:
    by_time = spec.levels.by_time
    fixed = ", each with a fixed intercept" * spec.levels.has_time_effects
    return fixed + ", and common shocks" * bool(by_time is not None and len(by_time.shocks))


def _dropped(source: Rows) -> list[list[str]]:
    parts = [
        f"{counted(count, noun)} {reason}"
        for count, noun, reason in (
            (source.dropped.missing_rows, "row", "with missing values"),
            (source.dropped.zero_weight_rows, "row", "of zero weight"),
            (source.dropped.domains, "domain", "with no row left"),
        )
        if count
    ]
    return [[f"Dropped: {', '.join(parts)}."]] * bool(parts)


def _members(fit: Fit, k: int, width: int) -> str:
    """The first few domains of a subgroup, as many as fit."""
    domains = fit.problem.domains[np.flatnonzero(fit.labels == k)[:6]]
    labels = [shorten(str(label), 24) for label in domains]
    while len(labels) > 1 and len(", ".join(labels)) + 5 > width:
        labels.pop()
    return ", ".join(labels + ["..."] * int(len(labels) < fit.sizes[k]))


def _coefficients(findings: Findings, alpha: float, hidden: set[str]) -> list[Section]:
    fit, coefficients = findings.fit, findings.coefficients
    layout = fit.problem.basis.layout
    p, q = len(layout.common), len(layout.heterogeneous)
    in_full = fit.estimate.n_subgroups <= _MOST_IN_FULL
    columns = [coefficients.params, coefficients.bse, coefficients.tvalues, coefficients.pvalues]
    values = np.column_stack([*columns, coefficients.intervals(alpha)])
    rows = cells.coefficient_lines(layout.common, values, hidden)
    rows = [["Global"], *rows] if rows else []
    for k, name in enumerate(fit.names if in_full else []):
        heading = f"Subgroup {shorten(str(name), 24)}, {counted(fit.sizes[k], 'domain')}"
        # A paper must not name its participants.
        rows.append([Remark(f"{heading}: {_members(fit, k, WIDTH - len(heading) - 2)}", heading)])
        rows += cells.coefficient_lines(layout.heterogeneous, values[p + k * q :], hidden)
    is_hidden = np.any([fit.is_of_column(name) for name in hidden], axis=0)
    if len(rough := coefficients.names[(coefficients.df < _FEW_DF) & ~is_hidden]) and rows:
        few = f"Few {'clusters' if fit.cluster_errors else 'domains'} bear on {listed(rough, 3)}"
        rows.append([f"{few}, whose tests have under {_FEW_DF} degrees of freedom."])
    letter = "z" if fit.method.maximises_likelihood and not fit.cluster_errors else "t"
    header = cells.coefficient_header("Coefficients", letter, alpha)
    return [Section("", header, rows)] * bool(rows) + (
        [] if in_full else _many_subgroups(findings, hidden)
    )


def _listing(
    fit: Fit, title: str, columns: list[Column], where: str, text_columns: tuple[int, ...] = (0,)
) -> Section:
    """A line for each of the first subgroups, and one that says `where` the rest are."""
    headings, values = zip(("Subgroup", map(str, fit.names)), *columns, strict=True)
    rows = [list(row) for row in islice(zip(*values, strict=True), cells.MOST_LISTED)]
    rows += cells.rest_lines(len(fit.names), where)
    return Section(title, list(headings), rows, text_columns)


def _listings(fit: Fit, title: str, columns: list[Column], where: str = "") -> list[Section]:
    """One for every few columns."""
    return [
        _listing(fit, "" if start else title, columns[start : start + _TERMS_ACROSS], where)
        for start in range(0, len(columns), _TERMS_ACROSS)
    ]


def _many_subgroups(findings: Findings, hidden: set[str]) -> list[Section]:
    fit, coefficients = findings.fit, findings.coefficients
    alpha, errors = map(coefficients.of_alpha, (coefficients.params, coefficients.bse))
    terms: list[Column] = [
        (term, map(lambda a, e: f"{figure(a)} ({figure(e, 2)})", alpha[:, j], errors[:, j]))
        for j, term in enumerate(fit.problem.basis.layout.heterogeneous)
        if term not in hidden
    ]
    members = (Remark(_members(fit, k, 24), "") for k in range(len(fit.sizes)))
    named: Column = Remark("first members", ""), members
    first = [("domains", map("{:,}".format, fit.sizes)), *terms[:2], named]
    title, where = "Coefficients by subgroup (standard errors)", ", in results.alpha"
    opening = _listing(fit, title, first, where, text_columns=(0, len(first)))
    return [opening, *_listings(fit, "", terms[2:], where)]


def _has_residual(fit: Fit) -> bool:
    return fit.generalized is None or fit.generalized.family.has_scale


def _family_parameters(findings: Findings, spec: Encoding) -> list[Section]:
    tables = {"Family": findings.family_table, "Thresholds": findings.threshold_table(spec)}
    return [
        Section(
            "",
            [title, "estimate", "std err"],
            [[f"  {name}", *map(figure, values)] for name, *values in table.itertuples()],
        )
        for title, table in tables.items()
        if table is not None and len(table)
    ]


def _variances(findings: Findings, spec: Encoding) -> Section:
    estimate, width = findings.fit.estimate, len(findings.cov_re)
    headings, rows = _covariance_table(findings.cov_re)
    if _has_residual(findings.fit):
        figures = [figure(findings.scale), figure(findings.scale**0.5)]
        rows.append(["  Residual", *figures, *[""] * (len(headings) - len(figures))])
    if (serial := findings.fit.serial) is not None:
        assert spec.clock is not None
        apart = f"{spec.clock.worded(serial.decay.usual_gap)} apart in {spec.time}"
        rows.append([f"  AR(1) errors: rho = {figure(serial.decay.rho)} for rows {apart}"])
    rows += ([Remark(f"  {line}")] for line in _on_variances(findings))
    kind = "held fixed" if estimate.assumptions.psi is not None else str(estimate.structure)
    tells_kind = width > 1 or (width and kind == "held fixed")
    title = f"Variances ({kind})" if tells_kind else "Variances"
    shared = estimate.variances.sharing == SHARED
    return Section("" if shared else "Averaged over the domains:", [title, *headings], rows)


def _covariance_table(cov_re: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """The headings of its figures, and its rows."""
    psi = cov_re.to_numpy()
    deviations = np.sqrt(np.diag(psi))
    correlations = psi / np.where(psi != 0, np.outer(deviations, deviations), np.nan)
    correlated = np.count_nonzero(np.tril(psi, -1)) > 0
    across = len(psi) - 1 if correlated and len(psi) <= _MOST_CORRELATIONS else 0
    rows = []
    for i, name in enumerate(cov_re.index):
        below = [f"{c:.2f}".replace("nan", "-") for c in correlations[i, : min(i, across)]]
        blanks = [""] * (across - len(below))
        rows.append([f"  {name}", figure(psi[i, i]), figure(deviations[i]), *below, *blanks])
    return ["variance", "std dev", *["corr", *[""] * across][:across]], rows


def _other_variances(level: OtherGroups) -> Section:
    assert level.effects is not None
    headings, rows = _covariance_table(level.cov_re)
    title = f"{shorten(str(level.column), 24)}, {counted(len(level.effects), 'group')}"
    return Section("", [title, *headings], rows)


def _on_variances(findings: Findings) -> Iterator[str]:
    fit, options = findings.fit, findings.fit.problem.options
    if fit.estimate.singular:
        yield "On the boundary: a variance is zero, or a correlation perfect."
    if fit.method.fits_domains_alone and (options.cov_re is None or options.scale is None):
        yield "Those that were not given are the default method's estimates."
    if fit.outliers is not None and "robust" not in fit.automatic:
        yield f"Without {counted(len(fit.outliers.index), 'wild row')}; see results.outliers."
    if fit.generalized is not None:
        return
    # Beyond what the subgroups' own variances allow for.
    sums = fit.error_model.residual_sums / fit.estimate.variances.scale_of(fit.labels)
    if fit.error_model.estimates_weights:
        least, most = findings.domain_scale.min(), findings.domain_scale.max()
        yield f"Residual variances by domain, from {least:.3g} to {most:.3g}: results.domain_scale."
    elif (spread := clear_spread(sums, fit.problem.data.residual_df)) is not None:
        # The spread is of log variances, so half of it on either side spans the deviations.
        fold = np.exp(spread * ndtri(0.95))
        yield (
            f"The residuals' size varies about {fold:,.{int(fold < 10)}f}-fold between domains; "
            "resid_var='domain' would weigh them by it."
        )


def _variances_by_subgroup(findings: Findings) -> list[Section]:
    """Those that differ."""
    fit, sharing = findings.fit, findings.fit.estimate.variances.sharing
    variances = []
    if sharing.re_var != "common":
        diagonals = np.einsum("kii->ik", findings.subgroup_cov_re)
        variances += list(zip(fit.problem.basis.layout.random, diagonals, strict=True))
    if sharing.resid_var != "common":
        variances.append(("Residual", findings.subgroup_scale))
    columns: list[Column] = [
        (name, (f"{figure(v)} ({figure(v**0.5, 3)})" for v in values)) for name, values in variances
    ]
    title = "Variances by subgroup (standard deviations)"
    where = (
        f", with re_var={sharing.re_var!r} and resid_var={sharing.resid_var!r}. See "
        "results.subgroup_cov_re and results.subgroup_scale."
    )
    how = ", with proportional covariances of the random effects" * (
        sharing.re_var == "proportional"
    )
    return _listings(fit, Remark(title + where, f"{title}{how}."), columns)


def _within(findings: Findings) -> Section:
    tests, nu = findings.within_table, findings.fit.problem.options.nu
    columns: list[Column] = [
        ("mean D", (figure(value, 3) for value in tests["mean_delta"])),
        ("expected", (figure(value, 3) for value in tests["expected"])),
        ("max D", (figure(value, 3) for value in tests["max_delta"])),
        ("over", ("-" if np.isnan(share) else f"{share:.1%}" for share in tests["share_over"])),
        ("chi2", map(figure, tests["statistic"].where(tests["df"] != 0))),
        ("df", map(str, tests["df"])),
        ("P>chi2", map(probability, tests["pvalue"])),
        ("shape P", map(probability, tests["shape_pvalue"])),
    ]
    title = (
        "Within subgroups. D is the squared standardized difference of two domains; "
        f"'over' is the share of pairs past the chi2 threshold at level {nu:g}. A small shape P "
        "comes of skew, heavy tails or further subgroups."
        + " These are of the working response, and rough where domains have few rows."
        * (findings.fit.generalized is not None)
        + " D is sampled." * bool(tests["sampled"].any())
    )
    return _listing(findings.fit, title, columns, ", in results.subgroup_tests")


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
        "of the domains' own estimates where those effects are negligible. Two that others link "
        "are not separated, whatever their gap P." + " D is sampled." * bool(tests["sampled"].any())
    )
    header = ["Subgroups", "mean D", "distance", "Wald", "df", "gap P", "separated"]
    return Section(title, header, rows)
