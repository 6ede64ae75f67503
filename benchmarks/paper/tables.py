"""From a record of each fit to Markdown tables, among them every loss of the default."""

import pandas as pd

from benchmarks.paper import real, simulated
from benchmarks.paper.protocol import DEFAULT, SKLEARN, UNAIDED

MEASURES = {
    "subgroups": "Subgroups found",
    "nmi": "Normalised mutual information",
    "rand": "Adjusted Rand index",
    "exact": "Exact recovery",
    "beta_error": "RMS error of β",
    "theta_error": "RMS error of θ",
    "error_nearest": "Test error, nearest",
    "error_residual": "Test error, residual",
    "error_likelihood": "Test error, likelihood",
    "error_six_rows": "Test error, six rows",
    "seconds": "CPU seconds",
}
_HIGHER_IS_BETTER = ("nmi", "rand", "exact")
_TIE = 1e-2  # relative difference of means
_PUBLISHED = {
    (real.NOAA, "diffs-paper"): ("82.44 ± 3.44", "33.79"),
    (real.NOAA, "kmeans"): ("88.72 ± 8.91", "119.73"),
    (real.NOAA, "cd-fusion"): ("", "25.83 h an iteration"),
    (real.NOAA, "metag"): ("> 10²⁰⁰", "32.49"),
    (real.MICROARRAY, "diffs-paper"): ("0.93 ± 0.14", "0.0169"),
    (real.MICROARRAY, "kmeans"): ("0.96 ± 0.13", "0.2677"),
    (real.MICROARRAY, "metag"): ("0.90 ± 0.14", "0.2988"),
}
_CAUTIONS = {
    real.NOAA: (
        "The published errors are not on quite the same data: the authors' preprocessing keeps "
        "NOAA's missing-value codes for August to December 2020 as numbers. They use the rule "
        '"nearest". Published times are from another machine and language.'
    ),
    real.MICROARRAY: (
        "A reconstruction: the data set, the genes' roles (model-labelled) and the split into X "
        "and Z are guesses. Published times are from another machine and language."
    ),
}


def measures_in(records: pd.DataFrame) -> list[str]:
    return [name for name in MEASURES if name in records and records[name].notna().any()]


def losses(records: pd.DataFrame) -> pd.DataFrame:
    """A row for each case, measure and rival whose mean beats the default's.

    A loss is `clear` if it is over two standard errors of the paired differences.
    """
    rows = []
    for case, own in records[records["method"] != UNAIDED].groupby("case", sort=False):
        for measure in (name for name in measures_in(own) if name != "subgroups"):
            values = own.pivot(index="repeat", columns="method", values=measure)
            sign = -1 if measure in _HIGHER_IS_BETTER else 1
            for rival in values.columns.drop(DEFAULT):
                paired = values[[DEFAULT, rival]].dropna()
                shortfall = sign * (paired[DEFAULT] - paired[rival])
                if shortfall.mean() > _TIE * paired[DEFAULT].mean():
                    clear = shortfall.mean() > 2 * shortfall.sem()
                    rows.append((case, measure, rival, *paired.mean(), clear))
    return pd.DataFrame(rows, columns=["case", "measure", "rival", "default", "theirs", "clear"])


def report(records: pd.DataFrame, preamble: list[str]) -> str:
    parts = ["# The paper's experiments", *preamble]
    drawn = records[records["case"].isin(simulated.CASES)]
    for measure in measures_in(drawn):
        means = drawn.pivot_table(measure, "case", "method", sort=False)
        parts += [f"## Simulation: {MEASURES[measure]}", markdown(means.reset_index())]
    for case, caution in _CAUTIONS.items():
        if len(own := records[records["case"] == case]):
            parts += [f"## {case}", caution, markdown(_beside_published(case, own))]
    parts += ["## Where the default loses", markdown(losses(records))]
    if len(drawn):
        # Neither of these two is given the true variances to find its partition.
        pair = drawn[drawn["method"].isin([UNAIDED, SKLEARN])]
        lost = losses(pair.replace({"method": {UNAIDED: DEFAULT}}))
        parts += [f"## Where it loses to the {SKLEARN}, variances estimated", markdown(lost)]
    troubled = records[(records["failure"] != "") | records["converged"].eq(False)]
    reasons = troubled.assign(failure=troubled["failure"].replace("", "did not converge"))
    counts = reasons.value_counts(["case", "method", "failure"], sort=False)
    return "\n\n".join([*parts, "## Failed fits", markdown(counts.reset_index())]) + "\n"


def _beside_published(case: str, records: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for method, own in records.groupby("method", sort=False):
        error, seconds = _PUBLISHED.get((case, str(method)), ("", ""))
        ours = {
            MEASURES[name]: f"{own[name].mean():.4g} ± {own[name].std():.3g}".removesuffix(" ± nan")
            for name in measures_in(records)
        }
        rows.append({"method": method, **ours, "Published error": error, "Published time": seconds})
    return pd.DataFrame(rows)


def markdown(table: pd.DataFrame) -> str:
    if table.empty:
        return "None."
    cells = table.map(lambda value: f"{value:.4g}" if isinstance(value, float) else str(value))
    rows = [table.columns, ["---"] * table.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
