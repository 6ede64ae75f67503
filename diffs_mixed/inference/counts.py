"""The table of mixtures by count, with McLachlan's bootstrap likelihood-ratio test."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import whole_number
from diffs_mixed.base.parallel import progress, tuned_numpy
from diffs_mixed.engine.draws import draw_members
from diffs_mixed.engine.gaussian import Gaussian
from diffs_mixed.engine.maximise import climb
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.reduced import some_domains
from diffs_mixed.exceptions import InputTypeError, OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.classification import (
    classification_table,
    relative_entropy,
    total_entropy,
)
from diffs_mixed.inference.family_draws import OneMore
from diffs_mixed.inference.findings import Findings
from diffs_mixed.inference.resampling import Draws
from diffs_mixed.methods.mixture import best_maxima
from diffs_mixed.search.evidence import gather_evidence
from diffs_mixed.search.order import canonical_order


def compare_counts(
    fit_of: Callable[[int], Fit], counts: Iterable[int], n_boot: int, seed: int
) -> pd.DataFrame:
    """`fit_of` gives the mixture of a count."""
    if isinstance(counts, str) or not isinstance(counts, Iterable):
        raise InputTypeError(f"counts must be several, such as range(1, 6), not {counts!r}.")
    counts = sorted({whole_number("Each of counts", count, least=1) for count in counts})
    if not counts:
        raise OptionError("counts is empty. Give at least one, such as range(1, 6).")
    whole_number("seed", seed, least=0)
    needed = {*counts}
    if whole_number("n_boot", n_boot, least=0):
        needed |= {count - 1 for count in counts if count > 1}
    fits = {}
    with progress("Fitting mixtures", len(needed), "count") as bar:
        for count in sorted(needed, reverse=True):  # too large a count is then refused at once
            fits[count] = fit_of(count)
            bar.update()
    table = pd.DataFrame([_row(fits[k]) for k in counts], pd.Index(counts, name="n_subgroups"))
    if n_boot:
        table["pvalue"] = [np.nan if k == 1 else _pvalue(fits[k - 1], n_boot, seed) for k in counts]
    return table


def _row(fit: Fit) -> dict[str, Any]:
    findings = Findings(fit)
    weights = None if fit.study is None else fit.study.weights
    most_probable = np.bincount(fit.classes.membership.argmax(axis=0), weights, len(fit.sizes))
    return {
        "llf": fit.llf,
        "n_params": fit.n_params,
        "aic": findings.aic,
        "bic": findings.bic,
        "sabic": -2 * fit.llf + fit.n_params * np.log((fit.n_effective + 2) / 24),
        "icl": findings.bic + 2 * total_entropy(fit),
        "entropy": relative_entropy(fit),
        "smallest_share": most_probable.min() / fit.n_effective,
        "least_probability": np.diag(classification_table(fit)).min(),
        "converged": fit.grouping.converged,
    }


@dataclass(frozen=True)
class _Null:
    """The mixture of one subgroup fewer. Data and draws get the same starts and steps."""

    domains: Gaussian  # with the sharing that was asked for, which one subgroup does not show
    parameters: Params
    seed: int

    @classmethod
    def of(cls, fewer: Fit) -> "_Null":
        problem = fewer.problem
        data = some_domains(problem.data, canonical_order(problem.evidence, len(fewer.labels)))
        model = fewer.estimate.model._replace(sharing=problem.sharing())
        start = fewer.estimate.params(data, fewer.prior)
        return cls(Gaussian(data, model), start, problem.options.seed)

    def gain(self, drawn: Gaussian | None = None) -> float:
        domains = drawn or self.domains
        data, model, count = domains.data, domains.model, self.parameters.count
        evidence = gather_evidence(data, model.variances)

        def highest(count: int) -> float:
            best = best_maxima(data, evidence, count, model.sharing, self.seed, patient=False)[
                0
            ].top
            if best.likelihood.domains.n_domains < data.n_domains:
                best = climb(Gaussian(data, best.likelihood.space.model), best.parameters)
            return best.loglik

        null = climb(domains, self.parameters).loglik
        return highest(count + 1) - (null if count == 1 else max(null, highest(count)))

    def __call__(self, rng: np.random.Generator) -> float:
        labels = draw_members(self.parameters, self.domains.data, rng)
        return self.gain(self.domains.draw(self.parameters, labels, rng))


def _pvalue(fewer: Fit, n_boot: int, seed: int) -> float:
    runs = Draws[float](n_boot, seed, least=1)
    with tuned_numpy():
        null = _Null.of(fewer) if fewer.generalized is None else OneMore.of(fewer)
        observed = null.gain()
    gains = np.fromiter(runs.run(null, f"Testing {len(fewer.sizes) + 1} subgroups"), float)
    return float((1 + (gains >= observed - 1e-6).sum()) / (1 + len(gains)))
