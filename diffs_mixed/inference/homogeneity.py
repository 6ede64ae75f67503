"""Are there subgroups at all? The search is repeated on draws from the one-subgroup fit."""

import textwrap
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from diffs_mixed.base.options import known_covariance
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import draws
from diffs_mixed.engine.covariance import VarianceModel
from diffs_mixed.engine.reduced import Reduced, some_domains
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.family_draws import OneMore
from diffs_mixed.inference.resampling import Draws, finite
from diffs_mixed.methods.base import Problem
from diffs_mixed.methods.diffs import gain_over_one, has_room_for_two
from diffs_mixed.reduce.assumptions import variance_model
from diffs_mixed.search import brief, noise, race
from diffs_mixed.search.evidence import Evidence, gather_evidence
from diffs_mixed.search.linkage import quick_proposals
from diffs_mixed.search.model import GAUSSIAN_DF, Mixture
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.population import Population, fit_population
from diffs_mixed.search.search import opening_structure, pooled_start, search
from diffs_mixed.search.tuning import TUNING

_BUDGET = brief.Budget(n_worst=1, n_random=0, heat=3, finalists=1, final=8)
_SHAPE_NOTE = (
    "Flat-topped or curved clouds of domains can also lead to rejection. Whether a gap separates "
    "the subgroups is in results.separation_tests."
)
_FAMILY_NOTE = (
    "Skewed random effects can also lead to rejection. Whether a gap separates the subgroups is in "
    "results.separation_tests."
)


@dataclass(frozen=True, eq=False, repr=False)
class HomogeneityTest:
    """The result of :meth:`MixedTransferResults.homogeneity_test`.

    Attributes
    ----------
    statistic : float
        How far the search's criterion for its best several subgroups lies below that for one.
        It is negative when one subgroup is preferred.
    pvalue : float
        (1 + draws with a statistic at least as large) / (1 + draws that succeeded).
    null : str
        The null hypothesis.
    null_statistics : ndarray
        The statistic of each draw that succeeded.
    tail_df : float
        Degrees of freedom of the t distribution that was drawn from, before any skew; infinite
        for the Gaussian.
    n_boot, n_failed : int
        The draws asked for, and those left out.
    notes : tuple of str
    """

    statistic: float
    pvalue: float
    null: str
    null_statistics: Array
    tail_df: float
    n_boot: int
    n_failed: int
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        least = (self.null_statistics < self.statistic).all()
        tails = "Gaussian" if np.isinf(self.tail_df) else f"t with {self.tail_df:.1f} df"
        lines = [
            "Test for subgroups, by a parametric bootstrap of the search",
            f"H0: {self.null}",
            f"Statistic: {self.statistic:.2f} (gain in the criterion over one subgroup)",
            f"P-value: {self.pvalue:.4f}" + " (the least that these draws can give)" * bool(least),
            f"Draws: {len(self.null_statistics)}, {tails}",
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n".join(textwrap.fill(line, 88, subsequent_indent="    ") for line in lines)


def homogeneity_test(fit: Fit, n_boot: int, seed: int) -> HomogeneityTest:
    """A test of the data: the fit's method, partition and membership terms play no part in it."""
    fit.require_no_clusters("homogeneity_test", "Go by the default method's count")
    runs: Draws[float] = Draws(n_boot, seed, least=1)
    if fit.generalized is not None:
        return _family_test(fit, runs)
    problem = replace(fit.problem, data=replace(fit.problem.data, terms=None))
    variances = _given_variances(problem)
    with tuned_numpy():
        evidence = gather_evidence(problem.data, variances)
        _require_room_for_two(evidence)
        statistic, seed = search_gain(evidence), problem.options.seed
        order = canonical_order(evidence, evidence.n_domains)
        evidence = evidence.take(order)
        null = _Null.of(some_domains(problem.data, order), evidence, seed)
        quick = _brief_gains([evidence], seed)[0] if _allows_brief(evidence) else None
    if quick is not None and brief.suffices(quick, statistic):
        statistic, several = quick, partial(_brief_null_gains, null, evidence, seed)
        found = runs.run_together(several, TUNING.draws_together, "Testing for subgroups")
    else:
        found = runs.run(partial(_null_gain, null), "Testing for subgroups")
    gains = np.fromiter(found, float)
    return HomogeneityTest(
        statistic=statistic,
        pvalue=float((1 + (gains >= statistic).sum()) / (1 + len(gains))),
        null=_null_hypothesis(variances),
        null_statistics=gains,
        tail_df=null.tail_df,
        n_boot=runs.n_boot,
        n_failed=runs.n_failed,
        notes=(*runs.notes, *_scope_notes(fit, variances)),
    )


def _family_test(fit: Fit, runs: Draws[float]) -> HomogeneityTest:
    """Against two subgroups, with Gaussian random effects."""
    with tuned_numpy():
        null = OneMore.of(fit, pooled=True)
        statistic = null.gain()
    gains = np.fromiter(runs.run(null, "Testing for subgroups"), float)
    effects = "Gaussian" if fit.estimate.assumptions.r else "no"
    return HomogeneityTest(
        statistic=statistic,
        pvalue=float((1 + (gains >= statistic).sum()) / (1 + len(gains))),
        null=f"All domains share one α, with {effects} random effects.",
        null_statistics=gains,
        tail_df=np.inf,
        n_boot=runs.n_boot,
        n_failed=runs.n_failed,
        notes=(*runs.notes, _FAMILY_NOTE),
    )


def search_gain(evidence: Evidence) -> float:
    """The criterion of one subgroup less that of the best several, on all the domains."""
    tables = search(evidence, 2 if evidence.n_domains <= TUNING.few_domains else None).tables
    if max(tables[0].plain) == 1:  # two were too dear for the search to propose unasked
        tables = search(evidence, 2).tables
    first, last = tables[0].plain, tables[-1]
    # After a sample the search carries on with its leader alone, but the gain needs both sides.
    if np.isinf(last.leader.criterion):
        last.enter([last.leader], last.leader.count)
    if 1 not in last.plain:
        last.enter([first[1]], 1)
    if max(last.plain) == 1:
        several = min((m for m in first.values() if m.count > 1), key=lambda m: m.criterion)
        last.enter([several], several.count)
    return float(gain_over_one(last))


@dataclass(frozen=True)
class _Null:
    """One population, fitted to the data."""

    data: Reduced
    variances: VarianceModel
    pooled: Mixture
    population: Population | None  # if the random effects are not Gaussian
    noise_ratios: Array | None  # (M,) if the domains' residual variances clearly differ

    @classmethod
    def of(cls, data: Reduced, evidence: Evidence, seed: int) -> "_Null":
        pooled, population = _one_subgroup(evidence), None
        if evidence.variances.psi is None:
            population = fit_population(evidence, pooled, seed)
        if population is not None and not population.is_skewed and np.isinf(pooled.tail_df):
            population = None
        return cls(data, evidence.variances, pooled, population, noise.domain_ratios(evidence))

    @property
    def tail_df(self) -> float:
        fitted = self.pooled if self.population is None else self.population.peak
        return fitted.df if fitted.df < GAUSSIAN_DF / 10 else np.inf

    def draw(self, rng: np.random.Generator) -> Reduced:
        data, beta = self.data, np.zeros(self.data.p)  # the statistic does not depend on β
        if self.population is None:
            components = np.zeros(data.n_domains, dtype=np.int64)
            return draws.draw(
                data, self.variances.design, self.pooled.params(beta), components, rng
            )
        stretch = 1.0 if self.noise_ratios is None else np.sqrt(self.noise_ratios)
        local = self.population.draw(data.n_domains, rng)
        return draws.draw_response(data, local, beta, self.pooled.scale, rng, stretch)


def _null_gain(null: _Null, rng: np.random.Generator) -> float:
    return finite(search_gain(gather_evidence(null.draw(rng), null.variances)))


def _brief_null_gains(
    null: _Null, evidence: Evidence, seed: int, rngs: list[np.random.Generator]
) -> list[float]:
    return [*map(finite, _brief_gains([evidence.redrawn(null.draw(rng)) for rng in rngs], seed))]


def _allows_brief(evidence: Evidence) -> bool:
    """Not where a simpler Ψ may be needed; nor on so many domains that the search takes samples."""
    richest = evidence.variances.structures(evidence.n_domains)[-1]
    return (
        opening_structure(evidence) == richest
        and race.admissible(evidence, 2, richest)
        and evidence.n_domains <= TUNING.whole_sample
    )


def _brief_gains(draws: list[Evidence], seed: int) -> list[float]:
    """As `search_gain`, with one structure of Ψ and at most three subgroups."""
    quick, structure = brief.BriefSearch(draws, _BUDGET, seed), opening_structure(draws[0])
    pooled = quick.refined([pooled_start(draw, structure) for draw in draws])
    best = quick.grown(pooled, also=[*map(quick_proposals, draws, pooled)])
    return [one.criterion - more.criterion for one, more in zip(pooled, best, strict=True)]


def _one_subgroup(evidence: Evidence) -> Mixture:
    """With the richest Ψ: a correlation left out of the draws would count toward subgroups."""
    start = pooled_start(evidence, evidence.variances.structures(evidence.n_domains)[-1])
    return race.refine(evidence, [start], tolerance=1e-3, most_steps=200)[0]


def _given_variances(problem: Problem) -> VarianceModel:
    """Only what the user fixed. Some methods plug in a Ψ that was estimated within subgroups."""
    options, basis = problem.options, problem.basis
    cov_re = known_covariance(options.cov_re, basis.layout.random)
    return variance_model(basis, options.cov_structure, cov_re, options.scale)


def _require_room_for_two(evidence: Evidence) -> None:
    if not has_room_for_two(evidence):
        raise IdentificationError(
            f"With {evidence.n_domains} domains and this formula two subgroups cannot be searched "
            "for, so there is nothing to test. Use more domains, fewer heterogeneous terms or a "
            "simpler cov_structure; or give a partition as subgroups= and use wald_test."
        )


def _null_hypothesis(variances: VarianceModel) -> str:
    if not variances.r:
        return "All domains share one α, with no random effects."
    if variances.psi is not None:
        return "All domains share one α, with Gaussian random effects of the given covariance."
    return "All domains share one α, and their random effects have one peak, perhaps skewed."


def _scope_notes(fit: Fit, variances: VarianceModel) -> list[str]:
    notes, method = [], fit.problem.options.method
    if fit.grouping.names is not None:
        notes.append("The given partition plays no part. To compare its subgroups use wald_test.")
    elif not fit.method.follows_mixture:
        notes.append(f"The test uses the default search, not method={method!r}.")
    if variances.psi is None:
        notes.append(_SHAPE_NOTE)
    else:
        notes.append("Domains that vary more than the fixed covariance allows lead to rejection.")
    return notes
