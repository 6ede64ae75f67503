"""The stages of a fit, from reduced data to estimates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from diffs_mixed.base.options import FitOptions
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, reml, subgroup_reml
from diffs_mixed.engine.covariance import SHARED, Structure, VarianceModel
from diffs_mixed.engine.gaussian import Gaussian
from diffs_mixed.engine.maximise import maximise
from diffs_mixed.engine.params import Model
from diffs_mixed.exceptions import IdentificationWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.notes import fit_notes
from diffs_mixed.fitting.numbering import in_order, numbered_as_before
from diffs_mixed.fitting.reductions import Reduction
from diffs_mixed.fitting.separation import merged_note, separation
from diffs_mixed.methods import diffs, paper, repair
from diffs_mixed.methods.base import Grouping, Method, Note, Problem
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.reduce import identification
from diffs_mixed.reduce.error_models import ErrorModel, error_model

Find = Callable[[Problem], Grouping]


def fit_problem(problem: Problem, reduction: Reduction, find: Find) -> Fit:
    """To the data of `reduction`, which may be those of `problem` under other weights."""
    wild_response = None if problem.options.robust else reduction.rows.wild_response
    identification.require_digits_beside(wild_response, reduction.data)
    problem, errors = weigh_errors(problem.on(reduction.data), reduction.residual_sums)
    problem = prepare_for(METHODS[problem.options.method], problem)
    grouping = find(problem)
    fit = Fit(problem, *estimate_partition(problem, grouping), errors)
    if problem.options.require_gap:
        fit = merge_unseparated(fit)
    if reduction.earlier is not None and fit.grouping.names is None:
        fit = numbered_as_before(fit, reduction.earlier)
    if problem.data.terms is not None:
        fit = replace(fit, grouping=replace(fit.grouping, prior=fit.prior))
    grouping = repair.with_final_count(fit.grouping)
    notes = fit_notes(fit, problem.sharing(grouping.sharing), wild_response)
    return replace(fit, grouping=grouping, notes=tuple(dict.fromkeys([*grouping.notes, *notes])))


def needs_products_by_domain(options: FitOptions) -> bool:
    """Whether the fit reads each domain's own cross-products of [X y], and not just their sum."""
    return (
        METHODS[options.method].fits_domains_alone
        or error_model(options).needs_products_by_domain
        or options.cov_type == "cluster"
        or options.resid_var == "subgroup"
    )


def weigh_errors(problem: Problem, residual_sums: Array) -> tuple[Problem, ErrorModel]:
    """Learn the errors' model, and weight the rows by it."""
    kind, variances = error_model(problem.options), problem.variances
    if kind.estimates_weights:
        identification.require_residual_variance(problem.data, variances, problem.basis.layout)
    errors = kind.learn(problem.data, residual_sums)
    if errors.scale is not None:
        variances = replace(variances, scale=errors.scale)
    return replace(problem, data=errors.weigh(problem.data), variances=variances), errors


def prepare_for(method: Method, problem: Problem) -> Problem:
    """Refuse data that the method cannot fit, and give it the variances if it needs them."""
    data, variances, count = problem.data, problem.variances, problem.options.n_subgroups or 1
    identification.require_given_variances(data, variances)
    if 1 < count < data.n_domains and variances.r and not method.maximises_likelihood:
        least = variances.settled_structure(data.n_domains - count) or covariance.ISOTROPIC
        subgroup_reml.require_size(count, variances.r, least, problem.sharing())
    if method.fits_domains_alone:
        paper.require_full_rank(problem)
        return _with_variances(problem)
    identification.require_residual_variance(data, variances, problem.basis.layout)
    return problem


def merge_unseparated(fit: Fit) -> Fit:
    """Merge subgroups, and estimate again, until a gap separates every two."""
    while (joined := separation(fit).merged).max() + 1 < len(joined):
        merged = repair.relabel(fit.grouping, joined)
        note = merged_note(len(joined), joined.max() + 1)
        merged = replace(merged, notes=(*merged.notes, note))
        fit = Fit(fit.problem, *estimate_partition(fit.problem, merged), fit.error_model)
    return fit


def _with_variances(problem: Problem) -> Problem:
    """The published method needs Ψ and σ²; those not given come from the default fit."""
    variances = problem.variances
    if variances.psi is not None and variances.scale is not None:
        return problem
    identification.require_residual_variance(problem.data, variances, problem.basis.layout)
    common = replace(problem, options=replace(problem.options, **SHARED._asdict()))
    estimate = estimate_partition(common, diffs.find(common))[1]
    psi = estimate.variances.psi[0]
    fixed = replace(variances, structure=covariance.KNOWN, psi=psi, scale=estimate.scale)
    return replace(problem, variances=fixed)


def _assumptions(problem: Problem) -> VarianceModel:
    """Those of the problem, without any borrowed variance that is wanted by subgroup."""
    options, model = problem.options, problem.variances
    if options.re_var not in ("auto", "common") and model.r:
        named = None if options.cov_structure == "auto" else Structure(options.cov_structure)
        model = replace(model, psi=None, structure=named)
    return replace(model, scale=None) if options.resid_var == "subgroup" else model


def estimate_partition(
    problem: Problem, grouping: Grouping, hints: reml.Hints = reml.NO_HINTS
) -> tuple[Grouping, reml.Estimate]:
    """The estimates, with found subgroups numbered by decreasing size."""
    if not METHODS[problem.options.method].maximises_likelihood:
        return _given_labels(problem, grouping, hints)
    data, start = problem.data, grouping.start
    if start is None:
        grouping, given = _given_labels(problem, grouping)
        start = given.model, given.params(data)
    domains = Gaussian(data, start[0]._replace(variances=problem.variances))
    clustered = problem.options.cov_type == "cluster"
    estimate, converged, prior, _ = maximise(domains, start[1], clustered=clustered)
    _require_global_effects(problem, estimate.labels, problem.variances)
    grouping = replace(grouping, labels=estimate.labels, prior=prior, converged=converged)
    return _by_size(grouping, estimate)


def _require_global_effects(problem: Problem, labels: Array, variances: VarianceModel) -> None:
    rows = identification.subgroup_rows(problem.data, labels)
    identification.require_global_effects(
        problem.data, rows, problem.basis.layout, variances.scale is not None
    )


def _given_labels(
    problem: Problem, grouping: Grouping, hints: reml.Hints = reml.NO_HINTS
) -> tuple[Grouping, reml.Estimate]:
    """REML or ML, and then GLS."""
    data, variances = problem.data, _assumptions(problem)
    _require_global_effects(problem, grouping.labels, variances)
    count = int(grouping.labels.max()) + 1
    if count == data.n_domains and variances.psi is None:
        variances = replace(variances, psi=np.zeros((variances.r,) * 2), structure=covariance.KNOWN)
        note = Note(
            "Every domain is its own subgroup, so the data say nothing of the random effects. "
            "Their covariance is set to zero, and the estimates hold for these domains only.",
            IdentificationWarning,
        )
        grouping = replace(grouping, notes=(*grouping.notes, note))
    structure = variances.structure or _final_structure(problem, variances, grouping, count)
    sharing = problem.sharing(grouping.sharing)
    if not subgroup_reml.is_within_limits(count, variances.r, structure, sharing):
        # Only what the user asked for is worth an error.
        sharing = problem.sharing()
    found = grouping.mixture
    if hints.guess is None and found is not None and found.count == count:
        hints = hints._replace(guess=found.psi / found.scale)
    domains, restricted = Gaussian(data, Model(variances, structure, sharing)), problem.options.reml
    estimate = maximise(
        domains, labels=grouping.labels, doubt=grouping.doubt, reml=restricted, hints=hints
    ).estimate
    return (grouping, estimate) if grouping.names is not None else _by_size(grouping, estimate)


def _final_structure(
    problem: Problem, variances: VarianceModel, grouping: Grouping, count: int
) -> Structure:
    n_domains = problem.data.n_domains
    if variances.supports_unstructured(n_domains - count):
        return covariance.UNSTRUCTURED
    if grouping.mixture is not None:
        return grouping.mixture.structure.final

    def bic(structure: Structure) -> float:
        fitted = reml.estimate(problem.data, grouping.labels, variances, structure, reml=True)
        return fitted.deviance + structure.n_params(variances.r) * np.log(n_domains)

    return min((s for s in variances.structures(n_domains - count + 1) if s == s.final), key=bic)


def _by_size(grouping: Grouping, estimate: reml.Estimate) -> tuple[Grouping, reml.Estimate]:
    order = np.lexsort((*estimate.solution.alpha.round(6).T[::-1], -np.bincount(grouping.labels)))
    return in_order(grouping, estimate, order)
