"""method="mixture": the Gaussian mixture by maximum likelihood, as lcmm's hlme fits it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.options import FitOptions
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, gls
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.maximum import climb, require_size
from diffs_mixed.engine.params import Model, Parameters
from diffs_mixed.engine.prior import Prior, starting_logits
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import Estimate
from diffs_mixed.engine.variances import Variances
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.methods import diffs, repair
from diffs_mixed.methods.base import Grouping, Note, Problem, require_searchable_count
from diffs_mixed.reduce import identification
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.search import opening_structure, pooled_start, search
from diffs_mixed.search.starts import Summit, maxima
from diffs_mixed.search.tuning import TUNING


def asked_sharing(options: FitOptions) -> Sharing:
    re_var = "common" if options.re_var == "auto" else options.re_var
    return Sharing(re_var, "subgroup" if options.resid_var == "subgroup" else "common")


def find(problem: Problem) -> Grouping:
    options, sharing = problem.options, asked_sharing(problem.options)
    require_searchable_count(options.n_subgroups)
    # The smallest model that the searches could end with.
    spare = problem.data.n_domains - (options.n_subgroups or TUNING.most_subgroups)
    least = problem.variances.settled_structure(spare) or covariance.ISOTROPIC
    require_size(problem.data, Model(problem.variances, least, sharing), options.n_subgroups or 1)
    count, notes = (options.n_subgroups, ()) if options.n_subgroups else _default_count(problem)
    if count > 1 and count >= problem.data.n_domains:
        raise IdentificationError(
            f"A mixture of {count} subgroups needs more than {problem.data.n_domains} domains. "
            "Ask for fewer subgroups."
        )
    summits = best_maxima(problem.data, problem.evidence, count, sharing, options.seed)
    best = summits[0].top
    selection = pd.DataFrame(
        {
            "n_subgroups": count,
            "criterion": [2 * (best.loglik - summit.top.loglik) for summit in summits],
            "chosen": [summit.top is best for summit in summits],
            "converged": [summit.top.converged for summit in summits],
            "n_starts": [summit.n_starts for summit in summits],
        }
    )
    start = best.likelihood.space.model, best.parameters
    return Grouping(np.zeros(0, np.int64), selection, start=start, notes=notes)


def _default_count(problem: Problem) -> tuple[int, tuple[Note, ...]]:
    default = diffs.find(problem)
    count = int(default.labels.max()) + 1
    text = f"The count of {count} is the default method's; compare_counts() weighs others."
    if (sharing := default.sharing) not in (None, asked_sharing(problem.options)):
        assert sharing is not None
        text += (
            f" That method chose re_var={sharing.re_var!r} and resid_var={sharing.resid_var!r}; "
            "pass them to let the mixture's variances differ too."
        )
    return count, (Note(text),)


def best_maxima(
    data: Reduced, evidence: Evidence, count: int, sharing: Sharing, seed: int
) -> list[Summit]:
    variances = evidence.variances
    settled = variances.settled_structure(data.n_domains - count)
    if count == 1 and settled:
        found = race.refine(evidence, [pooled_start(evidence, opening_structure(evidence))])[0]
    else:
        found = search(evidence, count).last.plain[count]
    structure = settled or found.structure.final
    return maxima(data, evidence, Model(variances, structure, sharing), found, seed)


def start_at(estimate: Estimate, prior: Prior | None, data: Reduced) -> tuple[Model, Parameters]:
    """From any fit's estimates."""
    solution, variances = estimate.solution, estimate.variances
    width = 1 if data.terms is None else len(data.terms)
    logits = starting_logits(np.bincount(estimate.labels), width) if prior is None else prior.logits
    model = Model(estimate.assumptions, estimate.structure, variances.sharing)
    return model, Parameters(
        solution.alpha, solution.beta, logits, variances.roots, variances.scales
    )


def estimate(problem: Problem, grouping: Grouping) -> tuple[Grouping, Estimate]:
    """The maximum near the grouping's start, with subgroups numbered by decreasing size."""
    assert grouping.start is not None
    data, (model, start) = problem.data, grouping.start
    top = climb(data, model._replace(variances=problem.variances), start)
    labels = top.membership.argmax(axis=0)
    sizes = np.bincount(labels, minlength=start.count)
    order = np.lexsort((*top.parameters.alpha.round(6).T[::-1], -sizes))
    labels = np.argsort(order)[repair.filled(labels, top.membership, data.rank)]
    rows = identification.subgroup_rows(data, labels)
    identification.require_global_effects(
        data, rows, problem.basis.layout, problem.variances.scale is not None
    )

    point, space = top.parameters.reordered(order), top.likelihood.space
    root, logits_root = space.root_by_kind(
        top.covariance_root(problem.options.cov_type == "cluster")
    )
    by_subgroup = root[data.p :].reshape(start.count, data.q, -1)[order]
    variances, singular = _variances(point, space.model, labels, data)
    solution = gls.solve_soft(
        data,
        top.membership[order],
        problem.variances.design @ variances.factors,
        gls.null_projectors(data, labels),
    )
    joint_root = np.vstack([root[: data.p], *by_subgroup])
    solution = replace(
        solution, alpha=point.alpha, beta=point.beta, joint_root=joint_root, log_det_rows=0.0
    )
    found = Estimate(
        labels=labels,
        solution=solution,
        assumptions=problem.variances,
        structure=model.structure,
        variances=variances,
        reml=False,
        deviance=-2 * top.loglik,
        converged=True,
        singular=singular,
    )
    grouping = replace(
        grouping,
        labels=labels,
        start=(model, point),
        prior=Prior(point.logits, logits_root[order]),
        converged=top.converged,
    )
    return grouping, found


def _variances(
    point: Parameters, model: Model, labels: Array, data: Reduced
) -> tuple[Variances, bool]:
    """And whether some Ψ_k is singular."""
    design, (re_var, resid_var) = model.variances.design, model.sharing
    factors, singular = point.roots / np.sqrt(point.scales)[:, None, None], False
    if model.variances.psi is None:
        smallest = covariance.NEGLIGIBLE_SD * np.sqrt(data.n_domains / data.nobs)
        snapped, flags = zip(
            *(model.structure.on_boundary(f, design, smallest) for f in factors), strict=True
        )
        factors, singular = np.array(snapped), any(flags)
    else:
        re_var = "common"
    scale = (
        float(point.scales[labels].mean()) if resid_var == "subgroup" else float(point.scales[0])
    )
    own_psi, own_scale = (np.full(point.count, kind != "common") for kind in (re_var, resid_var))
    sharing = Sharing(re_var, resid_var)
    return Variances(design, factors, point.scales, scale, own_psi, own_scale, sharing), singular
