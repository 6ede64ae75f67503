"""The table of mixtures by count, with McLachlan's bootstrap likelihood-ratio test."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import whole_number
from diffs_mixed.base.parallel import progress, tuned_numpy
from diffs_mixed.engine.covariance import SHARED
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
from diffs_mixed.inference.resampling import Draws, finite
from diffs_mixed.methods.mixture import best_maxima
from diffs_mixed.search import brief, race
from diffs_mixed.search.evidence import Evidence, gather_evidence
from diffs_mixed.search.moves import Neighbourhood
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.starts import mixture_at
from diffs_mixed.search.tuning import TUNING

# More than the homogeneity test's: Gaussian mixtures have more maxima, and EM is slower to them.
_BUDGET = brief.Budget(n_worst=2, n_random=3, heat=4, finalists=2, final=12)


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
            if n_boot:
                fits[count].require_no_clusters("n_boot", "Leave it out")
            bar.update()
    table = pd.DataFrame([_row(fits[k]) for k in counts], pd.Index(counts, name="n_subgroups"))
    if n_boot:
        table["pvalue"] = [
            np.nan if k == 1 else _pvalue(fits[k - 1], fits[k], n_boot, seed) for k in counts
        ]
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
            maxima = best_maxima(data, evidence, count, model.sharing, self.seed, patient=False)
            best = maxima[0].top
            if best.likelihood.domains.n_domains < data.n_domains:
                best = climb(Gaussian(data, best.likelihood.space.model), best.parameters)
            return best.loglik

        null = climb(domains, self.parameters).loglik
        return highest(count + 1) - (null if count == 1 else max(null, highest(count)))

    def _draw(self, rng: np.random.Generator) -> Gaussian:
        labels = draw_members(self.parameters, self.domains.data, rng)
        return self.domains.draw(self.parameters, labels, rng)

    def __call__(self, rng: np.random.Generator) -> float:
        return self.gain(self._draw(rng))

    @cached_property
    def evidence(self) -> Evidence:
        found = gather_evidence(self.domains.data, self.domains.model.variances)
        return replace(found, gaussian=True)

    @property
    def allows_brief(self) -> bool:
        """A brief search has one Ψ and one σ², and takes no sample of the domains."""
        return (
            self.domains.model.sharing == SHARED and self.domains.n_domains <= TUNING.whole_sample
        )

    def brief_gains(self, draws: list[Evidence]) -> list[float]:
        quick, point = brief.BriefSearch(draws, _BUDGET, self.seed), self.parameters
        structure = self.domains.model.structure
        fewer = [mixture_at(draw, point, structure) for draw in draws]
        if point.count == 1:
            fewer = quick.refined(fewer)
        else:  # a draw's own maximum may lie far from the mixture that made it
            merged = [Neighbourhood(*each).merges(1)[0] for each in zip(draws, fewer, strict=True)]
            fewer = quick.grown(quick.refined(merged), also=[[null] for null in fewer])
        price = race.price_of_one_more(draws[0], fewer[0])
        pairs = zip(fewer, quick.grown(fewer), strict=True)
        return [max(null.criterion - more.criterion + price, 0) / 2 for null, more in pairs]

    def briefly(self, rngs: list[np.random.Generator]) -> list[float]:
        draws = [self.evidence.redrawn(self._draw(rng).data) for rng in rngs]
        return [*map(finite, self.brief_gains(draws))]


def _pvalue(fewer: Fit, more: Fit, n_boot: int, seed: int) -> float:
    runs, description = Draws[float](n_boot, seed, least=1), f"Testing {len(more.sizes)} subgroups"
    with tuned_numpy():
        null = _Null.of(fewer) if fewer.generalized is None else OneMore.of(fewer)
        found = None
        if isinstance(null, _Null) and null.allows_brief:
            (observed,) = null.brief_gains([null.evidence])
            if brief.suffices(2 * observed, 2 * (more.llf - fewer.llf)):
                found = runs.run_together(null.briefly, TUNING.draws_together, description)
        if found is None:
            observed, found = null.gain(), runs.run(null, description)
    gains = np.fromiter(found, float)
    return float((1 + (gains >= observed - 1e-6).sum()) / (1 + len(gains)))
