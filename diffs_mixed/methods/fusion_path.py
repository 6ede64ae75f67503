"""From a fusion penalty to a partition: trace the path in λ, and choose on it."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd

from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import OptionError
from diffs_mixed.methods import fusion
from diffs_mixed.methods.base import Grouping, Note, Problem
from diffs_mixed.methods.fusion import Loss, PathPoint, Slope
from diffs_mixed.methods.scoring import Scorer, select

MOST_DOMAINS = 1_000
_RESOLUTION = 1e-4  # as a share of the spread of the domains' own estimates
_GROWTH = 1.3
_MOST_STRENGTHS = 100
_EXTRA_STRENGTHS = 12
_EXTRA_FOR_WANTED = 30
_FEW = 20  # the path is refined only where it skips counts up to this


def group_by_fusion(
    problem: Problem,
    scorer: Scorer,
    loss: Loss,
    slope: Slope,
    first_strength: Callable[[Loss, Array], float],
) -> Grouping:
    """`first_strength` gives, from the domains' own estimates, a λ that fuses few of them."""
    wanted, method = problem.options.n_subgroups, problem.options.method
    start = np.linalg.solve(loss.to_working, scorer.own.theta).T
    repoint = _RESOLUTION * max(float(np.sqrt(start.var(axis=0).sum())), 1.0)
    with progress(f"Tracing the path of {method}", unit="λ") as bar:

        def solve(strength: float, theta: Array) -> PathPoint:
            bar.update()
            return fusion.solve(loss, slope, strength, theta, repoint)

        path = [solve(0.0, start)]
        strength = max(first_strength(loss, start), repoint / len(start))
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
    with progress("Scoring the path", len(path), "λ") as bar:
        rows = []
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
