"""REML or ML for variances that differ between subgroups, by Newton's method."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance, reml
from diffs_mixed.engine.covariance import SHARED, Sharing, Structure, VarianceModel
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.newton import in_range
from diffs_mixed.engine.params import Model
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.subgroup_deviance import SubgroupDeviance, split_by_subgroup
from diffs_mixed.engine.subgroup_parameters import Parameters, with_values
from diffs_mixed.engine.variances import Variances
from diffs_mixed.exceptions import LimitError

_MOST_PARAMETERS = 6000  # a step costs their cube
_MOST_RANDOM_COLUMNS = 40  # and the fourth power of these
_EXACT_FIT = 1e-12  # residual variance, against 1 for the response
_LEAST_CURVATURE = 0.1  # of the expected; it bounds a step at ten of Fisher scoring
_FLAT = 1e-9  # an eigenvalue of the Hessian, with its diagonal scaled to about 1
_SADDLE = -1e-3  # the same
_STEP_OFF_SADDLE = 0.2


def is_within_limits(count: int, r: int, structure: Structure, sharing: Sharing) -> bool:
    """Whether `estimate` takes on so many subgroups and random columns."""
    each = sharing.n_further(structure.n_params(r))
    return not each or (count * each <= _MOST_PARAMETERS and r <= _MOST_RANDOM_COLUMNS)


def require_size(count: int, r: int, structure: Structure, sharing: Sharing) -> None:
    if not is_within_limits(count, r, structure, sharing):
        raise LimitError(
            f"Variances by subgroup are limited to {_MOST_PARAMETERS:,} parameters and "
            f"{_MOST_RANDOM_COLUMNS} random columns; there are {count:,} subgroups and {r} "
            "random columns. Use fewer, or re_var='common' and resid_var='common'."
        )


def estimate(
    data: Reduced,
    labels: Array,
    assumed: Model,
    restricted: bool,
    hints: reml.Hints,
    doubt: Doubt | None,
) -> reml.Estimate:
    """As `reml.estimate`, but the subgroups share only what is `assumed`.

    What is given is common, and so is what fewer than two subgroups can estimate alone. A σ²
    for each subgroup needs `data.within_by_domain`.
    """
    (model, structure, sharing), count = assumed, int(labels.max()) + 1
    sharing = Sharing(
        sharing.re_var if model.psi is None else "common",
        sharing.resid_var if model.scale is None else "common",
    )

    def shared() -> reml.Estimate:
        counted = (data, labels) if doubt is None else doubt.completed(data, labels, False)
        return replace(reml.estimate(*counted, model, structure, restricted, hints), labels=labels)

    if sharing == SHARED or count == 1:
        return shared()
    assert sharing.resid_var == "common" or data.within_by_domain is not None
    require_size(count, model.r, structure, sharing)
    parts = split_by_subgroup(data, labels)
    own_psi, own_scales = np.zeros(count, dtype=bool), np.zeros(count)
    if sharing.re_var != "common":
        own_psi[:] = [_can_estimate_psi(part, model, structure, sharing) for part in parts]
    if sharing.resid_var != "common":
        own_scales[:] = [_own_scale(part, model) for part in parts]
    own_psi &= own_psi.sum() > 1
    own_scales *= np.count_nonzero(own_scales) > 1
    sharing = Sharing(
        sharing.re_var if own_psi.any() else "common",
        sharing.resid_var if own_scales.any() else "common",
    )
    if sharing == SHARED:
        return shared()

    pooled = reml.rough_point(data, labels, model, structure)
    blank = Variances.common(model.design, pooled.factor, pooled.scale, count)
    blank = replace(blank, own_psi=own_psi, own_scale=own_scales > 0, sharing=sharing)
    scales = np.where(blank.own_scale, own_scales, pooled.scale)
    best, converged = None, False
    starts = _starts(parts, blank, scales, pooled.solution.beta, model, structure, restricted)
    if doubt is not None:
        parts = split_by_subgroup(*doubt.completed(data, labels, sharing.resid_var != "common"))
    for start in starts:
        point = SubgroupDeviance(parts, start, restricted, pooled.solution.null)
        if np.isinf(_value(point)):  # a σ² so small beside Ψ that rounding cannot carry it
            point = replace(point, variances=blank)
        point, settled = _minimise(point, model, structure)
        if best is None or point.value < best.value - 1e-6:
            best, converged = point, settled
    assert best is not None
    snapped, singular = Parameters(parts, best.variances, structure, False).on_boundary()
    on_boundary = replace(best, variances=snapped)
    if reml.is_no_worse(_value(on_boundary), best.value):
        best = on_boundary
    return reml.Estimate(
        labels=labels,
        solution=best.solution,
        assumptions=model,
        structure=structure,
        variances=best.variances,
        reml=restricted,
        deviance=best.value,
        converged=converged,
        singular=singular and best is on_boundary,
    )


def _can_estimate_psi(
    part: Reduced, model: VarianceModel, structure: Structure, sharing: Sharing
) -> bool:
    """Whether a subgroup has the domains for a Ψ of full rank, and every random column."""
    spare, needed = part.n_domains - 1, 1
    if sharing.re_var == "subgroup":
        needed = model.r if structure == covariance.UNSTRUCTURED else 1 + structure.factors
    random = la.transpose(la.times(part.rows[:, : part.u], np.linalg.qr(model.design)[0]))
    sizes = np.linalg.eigvalsh(la.summed_product(random, random))
    seen = sizes[0 if sharing.re_var == "subgroup" else -1] > 1e-10 * part.nobs
    return spare >= needed and bool(seen)


def _own_scale(part: Reduced, model: VarianceModel) -> float:
    """A subgroup's σ² from the residuals that no effect can reach; zero if it has none."""
    u, columns = part.u, [*range(part.q), *range(part.u, part.rows.shape[1])]
    axes = np.linalg.qr(model.design)[0]
    r, taken = axes.shape[1], 0
    products = np.zeros((len(columns),) * 2)
    products[part.q :, part.q :] = part.within
    for block in part.blocks():
        rows = part.rows[..., block]
        random, fixed = la.times(rows[:, :u], axes), rows[:, columns]
        crossed = la.matmul(la.transpose(random), np.concatenate([random, fixed], axis=1))
        explained, rank = la.semidefinite_rows(crossed, part.rank[block])
        fixed, explained = la.transpose(fixed), la.transpose(explained[:, r:])
        products += la.summed_product(fixed, fixed) - la.summed_product(explained, explained)
        taken += int(rank.sum())
    left = replace(part, within=products, rank=np.array([taken])).within_fit
    return left.rss / left.df if left.df > 0 and left.rss > _EXACT_FIT * part.nobs else 0.0


def _starts(
    parts: list[Reduced],
    blank: Variances,
    scales: Array,
    beta: Array,
    model: VarianceModel,
    structure: Structure,
    restricted: bool,
) -> list[Variances]:
    """From the common `blank`, σ² (K,) and each subgroup's own fit with β held."""
    sizes, roots = np.array([part.n_domains for part in parts]), blank.roots
    scales = with_values(blank, roots, scales, sizes).scales
    is_own = blank.sharing.re_var == "subgroup"
    for k in np.flatnonzero(blank.own_psi):
        alone, labels = _alone(parts[k], beta), np.zeros(sizes[k], dtype=np.int64)
        held = replace(model, scale=float(scales[k]))
        if is_own:
            free = replace(model, scale=None) if blank.own_scale[k] else held
            fitted = reml.estimate(
                alone, labels, free if alone.within_fit.df > 0 else held, structure, restricted
            ).variances
            roots[k], scales[k] = fitted.roots[0], fitted.scale
        else:
            own = reml.rough_point(alone, labels, held, structure).factor * np.sqrt(scales[k])
            roots[k] *= np.linalg.norm(model.design @ own) / np.linalg.norm(model.design @ roots[k])
    counts = np.concatenate([part.counts for part in parts])
    # The fits alone have already looked for other modes.
    stretches = [1.0] if is_own or model.psi is not None else reml.stretches(counts)
    return [with_values(blank, stretch * roots, scales, sizes) for stretch in stretches]


def _alone(part: Reduced, beta: Array) -> Reduced:
    """One subgroup's data, with Xβ taken from the response."""
    contrast = np.r_[-beta, 1.0]
    within = np.array([[contrast @ part.within @ contrast]])
    return replace(part, rows=part.with_beta(beta), within=within)


def _value(point: SubgroupDeviance) -> float:
    value = in_range(lambda: point.value)
    return np.inf if value is None else value


def _minimise(
    point: SubgroupDeviance, model: VarianceModel, structure: Structure
) -> tuple[SubgroupDeviance, bool]:
    """The minimum, and whether it was reached."""
    noise = reml.rounding_error(point.value, sum(part.nobs for part in point.parts))
    least_gain = max(reml.TOLERANCE, noise)
    with progress("Estimating variances by subgroup") as bar:
        for _ in range(reml.MOST_STEPS):
            parameters = Parameters(point.parts, point.variances, structure, model.scale is None)
            derivatives = point.derivatives(parameters.entries)
            slope = parameters.gradient(derivatives)
            step, off_saddles = _newton_step(
                slope,
                parameters.observed_hessian(derivatives, point.reml),
                parameters.from_blocks(derivatives.first_order),
                parameters.blocks(),
            )
            gain, trial = -slope @ step / 2, None
            if gain > least_gain:
                trial = _line_search(point, parameters, step, 2e-4 * gain, 0.0)
            if trial is None and off_saddles.any():
                trial = _line_search(point, parameters, off_saddles, 0.0, least_gain)
            if trial is None:
                return point, bool(gain < max(reml.NEAR_ENOUGH, noise))
            point = trial
            bar.update()
    return point, False


def _line_search(
    point: SubgroupDeviance, parameters: Parameters, step: Array, rate: float, margin: float
) -> SubgroupDeviance | None:
    """The first of ever shorter steps that gains `rate` times its length, and `margin` more."""
    for length in 3.0 ** -np.arange(20 if rate else 5):
        with np.errstate(all="ignore"):
            trial = replace(point, variances=parameters.moved(length * step))
        if _value(trial) < point.value - rate * length - margin:
            return trial
    return None


def _newton_step(
    slope: Array, hessian: Array, information: Array, blocks: list[Array]
) -> tuple[Array, Array]:
    """A step downhill (N,), and one (N,) along which blocks of the Hessian curve down.

    Each block is made positive by itself, so that one awkward subgroup does not slow the others.
    The second step frees a variance that is stuck at zero, where its factor has no gradient.
    """
    sizes = np.sqrt(np.abs(np.diag(hessian)) + np.diag(information).clip(0))
    sizes[sizes == 0] = 1
    hessian, information = (matrix / np.outer(sizes, sizes) for matrix in (hessian, information))
    positive, off_saddles = np.zeros_like(hessian), np.zeros(len(slope))
    for block in blocks:
        square = np.ix_(block, block)
        floor = _LEAST_CURVATURE * information[square]
        values, vectors = np.linalg.eigh(hessian[square] - floor)
        positive[square] = floor + (vectors * np.abs(values).clip(_FLAT)) @ vectors.T
        if vectors[:, 0] @ hessian[square] @ vectors[:, 0] < _SADDLE:
            down = vectors[:, 0] / sizes[block]
            down *= -1 if down @ slope[block] > 0 else 1
            off_saddles[block] = _STEP_OFF_SADDLE * down / np.abs(down).max()
        hessian[square] = positive[square]
    # What links the blocks is weakened until the whole is positive too.
    for link in 1.0, 0.97, 0.9, 0.7, 0.4, 0.0:
        lower, failed = dpotrf(link * hessian + (1 - link) * positive, lower=True)
        if not failed:
            break
    return -cho_solve((lower, True), slope / sizes) / sizes, off_saddles
