"""What the summary says of weights and of an event."""

from diffs_mixed.design.encoding import Encoding
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.survival import hazard_table
from diffs_mixed.report import cells
from diffs_mixed.report.cells import figure
from diffs_mixed.report.printed import Remark
from diffs_mixed.report.render import Section


def weight_lines(spec: Encoding) -> list[str]:
    if not spec.weighted:
        return []
    text = (
        f"Weights: {spec.weights or 'given'}, of precision: a row's error variance is 1 / weight."
    )
    return [Remark(f"{text} For a survey's, use sampling_weights=.", text)]


def study_lines(fit: Fit, is_one: bool) -> list[str]:
    if (study := fit.study) is None:
        return []
    lines, cohort = [], study.cohort
    if len(study.responses) > 1:
        whose = " The log-likelihood and the criteria are those of all." * is_one
        lines.append(f"Outcomes that share the subgroups: {', '.join(study.responses)}.{whose}")
    if cohort.event:
        *entry, time, happened = cohort.event
        entered = f", entry: {entry[0]}" if entry else ""
        count = f"{cohort.events[2].sum():,.0f} of {len(study.labels):,} domains"
        lines.append(f"Event: {happened}, in {count} (time: {time}{entered}).")
    if cohort.weights is not None:
        lines.append(
            f"Sampling weights: {cohort.weights}, the domains that each stands for. The "
            f"log-likelihood and the criteria count {fit.n_effective:,.0f} effective domains."
        )
    return lines


def study_sections(fit: Fit) -> list[Section]:
    """The shares, which the counts of domains do not show, and the hazards."""
    if (study := fit.study) is None or (study.hazards is None and len(fit.sizes) == 1):
        return []
    title, header = "Shares of the population", ["Subgroup", "share"]
    pairs = [zip(study.shares, study.share_errors, strict=True)]
    if (hazards := hazard_table(fit)) is not None:
        title, header = f"{title}, and Weibull hazards", [*header, "scale", "shape", "median"]
        pairs += [zip(hazards[n], hazards[f"{n}_se"], strict=True) for n in ("scale", "shape")]
    columns = [[f"{figure(v, 3)} ({figure(e, 2)})" for v, e in each] for each in pairs]
    if hazards is not None:
        columns.append([figure(value, 3) for value in hazards["median"]])
    rows = [[*row] for row in zip(map(str, fit.names), *columns, strict=True)]
    rows = rows[: cells.MOST_LISTED] + cells.rest_lines(len(rows), ", in results.tidy()")
    return [Section(f"{title} (standard errors)", header, rows)]
