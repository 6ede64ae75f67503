"""CD Fusion and MeTaG: trace the path of a fusion penalty in λ, and choose a partition on it."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import OptionError
from diffs_mixed.methods import fusion
from diffs_mixed.methods.base import Grouping, Note, Problem
from diffs_mixed.methods.fusion import Loss, PathPoint, Slope
from diffs_mixed.methods.scoring import Scorer, select
from diffs_mixed.search.search import search

MOST_DOMAINS = 1_000
CONCAVITY = 3.7  # CD Fusion's γ: domains more than γλ apart do not attract each other
_FIRST_SHARE = 0.2
_RESOLUTION = 1e-4  # as a share of the spread of the domains' own estimates
_GROWTH = 1.3
_MOST_STRENGTHS = 100
_EXTRA_STRENGTHS = 12
_EXTRA_FOR_WANTED = 30
_FEW = 20  # the path is refined only where it skips counts up to this


def cd_fusion(problem: Problem) -> Grouping:
    """Cheng et al. (2020): GLS with a minimax concave penalty on every ‖θ_i − θ_j‖."""
    scorer = Scorer(problem.evidence)
    # GLS needs Ψ. That of one subgroup swallows the subgroups, so ask the default search.
    source = scorer.pooled
    if problem.variances.psi is None and len(problem.domains) >= 4 and scorer.can_score(2):
        source = search(problem.evidence).last.choice.mixture
    factor = problem.variances.design @ la.root_of(source.psi / source.scale)
    loss = Loss.of(problem.data, factor, source.scale)
    # The path starts where a tenth of the domains attract their nearest neighbour.
    theta = _own_estimates(scorer, loss)
    nearest = KDTree(theta).query(theta, min(2, len(theta)))[0].reshape(len(theta), -1)[:, -1]
    first = float(np.quantile(nearest, 0.1)) / CONCAVITY
    return _group_by_fusion(problem, scorer, loss, concave_slope, first)


def metag(problem: Problem) -> Grouping:
    """Han and Zhang (2015): least squares with a convex penalty on every ‖θ_i − θ_j‖.

    MeTaG writes θ_i as a sum of levels, each with a weaker penalty than the one before. By the
    triangle inequality, moving a difference between domains to the last level never raises the
    objective. So its minimum is that of the last level alone, whose λ is the one traced here.
    """
    scorer, data = Scorer(problem.evidence), problem.data
    loss = Loss.of(data, np.zeros((data.u, 0)), scorer.pooled.scale)
    # A share of the λ at which the others could hold a typical domain at the pooled fit, θ = 0.
    forces = np.linalg.norm(loss.gradient(np.zeros((data.n_domains, data.q))), axis=1)
    first = _FIRST_SHARE * float(np.median(forces)) / data.n_domains
    return _group_by_fusion(problem, scorer, loss, convex_slope, first)


def concave_slope(distances: Array, strength: float) -> Array:
    return np.maximum(strength - distances / CONCAVITY, 0)


def convex_slope(distances: Array, strength: float) -> float:
    return strength


def _own_estimates(scorer: Scorer, loss: Loss) -> Array:
    return np.linalg.solve(loss.to_working, scorer.own.theta).T


def _group_by_fusion(
    problem: Problem, scorer: Scorer, loss: Loss, slope: Slope, first_strength: float
) -> Grouping:
    wanted, method = problem.options.n_subgroups, problem.options.method
    start = _own_estimates(scorer, loss)
    resolution = _RESOLUTION * max(float(np.sqrt(start.var(axis=0).sum())), 1.0)
    with progress(f"Tracing the path of {method}", unit="λ") as bar:

        def solve(strength: float, theta: Array) -> PathPoint:
            bar.update()
            return fusion.solve(loss, slope, strength, theta, resolution)

        path = [solve(0.0, start)]
        strength = max(first_strength, resolution / len(start))
        while path[-1].count > 1 and len(path) < _MOST_STRENGTHS:
            path.append(solve(strength, path[-1].theta))
            strength *= _GROWTH
        for _ in range(_EXTRA_FOR_WANTED if wanted else _EXTRA_STRENGTHS):
            if (at := _widest_gap(path, wanted)) is None:
                break
            middle = (path[at].strength + path[at + 1].strength) / 2
            path.insert(at + 1, solve(middle, path[at].theta))

    if wanted and all(point.count != wanted for point in path):
        raise OptionError(_skipped(method, wanted, path))
    rows = []
    with progress("Scoring the path", len(path), "λ") as bar:
        for point in path:
            rows.append(_describe(point, scorer))
            bar.update()
    selection, row = select(pd.DataFrame(rows), wanted)
    chosen = path[row]
    return Grouping(
        chosen.labels,
        selection,
        penalized_params=_in_user_units(problem, loss, chosen.theta),
        notes=_notes(method, chosen, path),
    )


def _widest_gap(path: list[PathPoint], wanted: int | None) -> int | None:
    """Where on the path a count of interest was skipped, if anywhere."""
    sought = {wanted} if wanted else set(range(1, _FEW + 1))
    sought -= {point.count for point in path}
    widths = {
        at: 1 - weaker.strength / stronger.strength
        for at, (weaker, stronger) in enumerate(pairwise(path))
        if any(stronger.count < count < weaker.count for count in sought)
    }
    # Rounded, so that equal widths tie whatever the order of the rows.
    return max(widths, key=lambda at: (round(widths[at], 9), at), default=None)


def _describe(point: PathPoint, scorer: Scorer) -> dict[str, object]:
    return {
        "n_subgroups": point.count,
        "criterion": scorer.criterion(point.labels),
        "lambda": point.strength,
        "n_steps": point.n_steps,
        "converged": point.converged,
    }


def _skipped(method: str, wanted: int, path: list[PathPoint]) -> str:
    counts = sorted({point.count for point in path})
    nearest = [k for k in counts if k < wanted][-1:] + [k for k in counts if k > wanted][:1]
    return (
        f"The path of method={method!r} skips n_subgroups={wanted}, since several domains fuse "
        f"at once. Ask for {' or '.join(map(str, nearest))}, or use the default method."
    )


def _in_user_units(problem: Problem, loss: Loss, theta: Array) -> pd.DataFrame:
    layout = problem.basis.layout
    alpha, beta = problem.basis.coefficients(theta @ loss.to_working.T, loss.beta(theta))
    values = np.c_[np.tile(beta, (len(alpha), 1)), alpha]
    return pd.DataFrame(values, problem.domains, [*layout.common, *layout.heterogeneous])


def _notes(method: str, chosen: PathPoint, path: list[PathPoint]) -> tuple[Note, ...]:
    failed = sum(not point.converged for point in path)
    if not failed:
        return ()
    text = (
        f"method={method!r} did not converge in {fusion.MOST_STEPS:,} steps at {failed} of its "
        f"{len(path)} penalties"
    )
    if chosen.converged:
        return (Note(f"{text}, but did at the chosen one. See results.selection."),)
    raise OptionError(
        f"{text}, the chosen one among them, so its subgroups are unfinished. Use the default "
        "method."
    )
