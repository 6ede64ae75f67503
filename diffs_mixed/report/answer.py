"""The summary's first words: what was found, and what was decided on the way."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from diffs_mixed.base.text import counted, listed
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.response import level_names
from diffs_mixed.fitting.notes import total_effect_text
from diffs_mixed.inference.findings import Findings
from diffs_mixed.report.notes import MOST_DIAGNOSED

_LEAST_RANGE = 1.5  # of a term's α, in standard deviations of its random effect
_LEVEL = 0.001


def headline(findings: Findings, outcomes: Sequence[Findings]) -> str:
    """`findings` are those of the outcome with the most domains."""
    fit = findings.fit
    count, domains = len(fit.sizes), counted(len(fit.classes.labels), "domain")
    if fit.grouping.names is not None:
        return f"A mixed model of {domains} in {counted(count, 'given subgroup')}."
    if count == 1:
        if fit.problem.options.n_subgroups or fit.method.fits_one_subgroup:
            return f"A mixed model of {domains}, without subgroups."
        return f"No subgroups were found in {domains}."
    if count > MOST_DIAGNOSED:
        return f"The {domains} are divided into {count:,} subgroups."
    verdict, terms = findings.separation.verdict, _telling_terms(findings)
    if len(outcomes) > 1:
        named = (
            (each.fit.problem.basis.layout.response, _telling_terms(each)) for each in outcomes
        )
        terms = [f"{response} ({own[0]})" for response, own in named if own]
    differ = f" They differ most in {listed(terms, 4)}." * bool(terms)
    if findings.n_separated == count:
        return f"The {domains} fall into {count} distinct subgroups.{differ}"
    if verdict == "too few":
        return (
            f"The {domains} fall into {count} subgroups, with too few domains to tell whether a "
            f"gap separates them.{differ}"
        )
    if verdict == "one spread":
        return f"The {domains} form one continuous spread, described by {count} subgroups.{differ}"
    joined = findings.separation.joined
    sets = [f"({listed(fit.names[joined == label], 12)})" for label in range(joined.max() + 1)]
    return (
        f"The {domains} fall into {count} subgroups, which gaps part into {len(sets)} distinct "
        f"sets: {listed(sets)}.{differ}"
    )


def family_lines(fit: Fit, spec: Encoding) -> list[str]:
    """Which family it is, why, and what scale the coefficients are on."""
    if fit.generalized is None:
        return []
    family, name = fit.generalized.family, spec.layout.response
    why = "".join(f", as {choice.reason}" for choice in fit.choices if choice.name == "family")
    odds = "log odds" if family.link == "logit" else "probits"
    if spec.trials or family.name == "binomial":
        success = "a success" if spec.trials else f"{name} = {level_names(spec, family)[1]}"
        scale = f"{odds} of {success}"
    elif family.levels:
        scale = f"{odds} of a higher {name}"
    elif family.has_rate:
        scale = f"logs of the rate of {name}"
    elif family.name == "two-part":
        scale = f"in the units of log({name}), where {name} is above 0"
    else:
        limits = " and ".join(f"{end:g}" for end in family.limits if np.isfinite(end))
        scale = f"in the units of {name}, as if it could pass {limits}"
        if family.link == "log":
            added = family.shift - family.limits[0]
            term = f" {'-' if added < 0 else '+'} {abs(added):.4g}" * bool(added)
            scale = f"in the units of log({name}{term}), as if {name} could pass {limits}"
    given = ", for a given domain" * bool(spec.layout.random)
    return [f"Family: {family.name}{why}.", f"Coefficients are {scale}{given}."]


def _telling_terms(findings: Findings) -> list[str]:
    """Those whose α differ by clearly more than their errors and their random effects do."""
    coefficients, names = findings.coefficients, findings.fit.problem.basis.layout.heterogeneous
    alpha, errors = map(coefficients.of_alpha, (coefficients.params, coefficients.bse))
    psi = findings.cov_re
    effects = np.array([psi.loc[name, name] if name in psi.index else 0.0 for name in names])
    first, second = np.triu_indices(len(alpha), 1)
    gaps, noise = np.abs(alpha[first] - alpha[second]), errors[first] ** 2 + errors[second] ** 2
    is_clear = gaps > -ndtri(_LEVEL / len(first)) * np.sqrt(noise)
    ranges = np.where(is_clear, gaps / np.sqrt(effects + noise), 0).max(axis=0)
    return [names[j] for j in np.argsort(-ranges, kind="stable") if ranges[j] > _LEAST_RANGE]


def decisions(findings: Findings) -> list[str]:
    """The choices that changed the fit, those that did not, and what else the fit remarked."""
    fit = findings.fit
    idle = [
        choice
        for choice in fit.choices
        if choice.value in (False, None, "nonrobust", "1", "gaussian", [])
    ]
    lines = [
        f"{c.name}={c.value!r}: {c.reason}."
        for c in fit.choices
        if c not in idle and c.name != "family"
    ]
    lines += [total_effect_text(name, *row) for name, row in findings.total_effects.items()]
    if idle:
        lines.append(f"Not needed, so {', '.join(f'{c.name}={c.value!r}' for c in idle)}.")
    lines += [note.text for note in fit.notes if note.category is None]
    pinning = " Pass a value to pin it, or another to overrule it." * bool(fit.choices)
    return [f"Decided from the data.{pinning}", *(f"  {line}" for line in lines)] * bool(lines)
