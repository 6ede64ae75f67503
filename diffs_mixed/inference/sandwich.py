"""The sandwich by domain, with Bell and McCaffrey's correction (CR2) and degrees of freedom.

Rows are whitened by the fitted covariance first. A domain with rows H_i and residuals e_i then
contributes H_iᵀ(I − H_iH_iᵀ)^(−1/2) e_i, which makes the sandwich unbiased when the model holds.
Along a direction of leverage 1, as for a domain alone in its subgroup, the residuals are zero
whatever the errors were. There the model's variance stands in, since the sandwich's would be zero.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import spans, thread_map, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import factored
from diffs_mixed.engine.factored import Products
from diffs_mixed.engine.reduced import whiten
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.satterthwaite import ModelBased
from diffs_mixed.inference.whitened import Arrow, Contrasts, Roots

_FULL_LEVERAGE = 1e-6  # short of 1
_SMALL_LEVERAGE = 1e-3  # below this, three terms of a series replace the eigenvectors
_LEAST_SLOPE = 0.25  # the weights are updated only a few times, which bounds their feedback
_MOST_MULTIPLICATIONS = 2e8  # for following every α through the domains of other subgroups
_WIDE = 50  # global columns; the exact df of them all cost about their cube for each domain
_SLIGHT_WIDENING = 0.003  # as a share of an interval
_MOST_ENTRIES = 2**24  # of the influences that one thread holds


class _Domains(NamedTuple):
    """What some domains contribute. Their coordinates are their subgroup's, then the shared."""

    labels: Array  # (m,)
    rows: Array  # (t, q + p, m) H, or any other rows with its cross-products
    adjusted: Array  # (t, q + p, m) (I − HHᵀ)^(−1/2) H, and zero along full leverage
    leverage: Array  # (t, t, m) HHᵀ
    scores: Array  # (q + p, m) adjusted, over σ
    saturated: Array  # (t, q + p, b) roots of the projectors on the directions of full leverage
    saturated_labels: Array  # (b,)


def _domains(fit: Fit, block: slice, within: Products) -> _Domains:
    """`within` (p + 1, p + 1, m) are those domains' own cross-products."""
    data, estimate, labels = fit.problem.data, fit.estimate, fit.labels[block]
    solution, q, size = estimate.solution, data.q, data.q + data.p
    rows = whiten(data.rows[..., block], estimate.variances.local_factor(labels))[0]

    # From [Z X y] to the whitened coordinates and the residual.
    common = solution.whitener
    used, local = np.unique(labels, return_inverse=True)
    shift = -solution.coupling[used] @ solution.beta_root
    own = np.concatenate([solution.alpha_root[used], shift, -solution.alpha[used, :, None]], axis=2)
    design = la.matmul(rows[:, :q], la.domains_last(own).take(local, axis=-1))
    design[:, q:] += la.times(rows[:, data.u :], common)
    rank = min(data.p, int(data.residual_df[block].max())) + 1
    others = la.times(factored.rows_of(within, rank), common)
    design = np.concatenate([design, np.pad(others, ((0, 0), (q, 0), (0, 0)))])
    design *= np.sqrt(estimate.scale / estimate.variances.scale_of(labels))
    rows, resid = design[:, :size], design[:, size]
    if data.frequency is not None:  # the squares of both rows and scores then count by it
        rows *= np.sqrt(data.frequency[block])

    leverage = la.matmul(rows, la.transpose(rows))
    adjustment = leverage / 2 + 3 / 8 * la.matmul(leverage, leverage)
    la.diagonal(adjustment)[...] += 1
    large = np.flatnonzero(la.diagonal(leverage).sum(axis=0) > _SMALL_LEVERAGE)
    values, vectors = np.linalg.eigh(la.domains_first(leverage[..., large]))
    full = values > 1 - _FULL_LEVERAGE
    stretch = ~full / np.sqrt(np.where(full, 1.0, 1 - values))
    adjustment[..., large] = la.domains_last(vectors * stretch[:, None] @ vectors.swapaxes(1, 2))
    adjusted = la.matmul(adjustment, rows)
    scores = la.matvec(la.transpose(adjusted), resid) / np.sqrt(estimate.scale)

    saturated = full.any(axis=1)
    axes = la.domains_last((vectors[saturated] * full[saturated, None]).swapaxes(1, 2))
    roots = la.matmul(axes, rows[..., large[saturated]])
    return _Domains(labels, rows, adjusted, leverage, scores, roots, labels[large[saturated]])


def _influence(part: _Domains, sets: list[Contrasts]) -> tuple[Array, Array]:
    """For n sets of J contrasts, f (n, q + p, J, m), and each domain's own term (n, m).

    Two domains' adjusted scores have the covariance −f_iᵀf_j.
    """
    own, shared = (np.concatenate(pieces, axis=-2) for pieces in zip(*sets, strict=True))
    shared = np.broadcast_to(shared, (len(own), *shared.shape[-2:]))
    mine = np.concatenate([own[part.labels], shared[part.labels]], axis=2).T
    adjusted = la.matmul(part.adjusted, mine)
    adjusted, f = (
        stack.reshape(len(stack), len(sets), -1, len(part.labels)).swapaxes(0, 1)
        for stack in (adjusted, la.matmul(la.transpose(part.rows), adjusted))
    )
    overlap = la.gram(f)
    variance = la.gram(adjusted) - overlap
    return f, _traces(np.moveaxis(variance, 0, 2)) - _traces(np.moveaxis(overlap, 0, 2))


def _weight_feedback(fit: Fit) -> Array:
    """(p, p) how weights that were estimated from the residuals magnify the error of β.

    An error in β lowers the weight of the domains that would correct it, so the estimating
    equation is flatter than GᵀWG, as for any M-estimator.
    """
    data, solution, errors = fit.problem.data, fit.estimate.solution, fit.error_model
    assert data.within_by_domain is not None
    contrast, df = np.r_[-solution.beta, 1.0], data.residual_df
    moments = factored.times(data.within_by_domain, contrast)
    sums, scores = contrast @ moments, solution.beta_root.T @ moments[:-1]
    raised, plain = (errors.ratios_for(errors.residual_sums * step, df) for step in (1.001, 1.0))
    elasticity = np.log(raised / plain) / np.log(1.001)
    weights = np.divide(2 * elasticity, sums, out=np.zeros_like(sums), where=sums > 0)
    values, vectors = np.linalg.eigh(np.eye(data.p) - scores * weights @ scores.T)
    return vectors / values.clip(_LEAST_SLOPE) @ vectors.T


def _traces(matrices: Array) -> Array:
    """tr(A)² + tr(A²) of symmetric matrices (J, J, ...): J(J + 1) df⁻¹ for a Wishart mean."""
    return np.trace(matrices) ** 2 + (matrices**2).sum(axis=(0, 1))


class Clustered:
    """The covariance under ``cov_type="cluster"``; `middle` is the meat over σ²."""

    def __init__(self, fit: Fit) -> None:
        self._fitted, self._fit, self._model = fit, fit.completed, ModelBased(fit)
        self._count, self._q = fit.estimate.n_subgroups, fit.problem.data.q

    def _parts(self) -> Iterator[_Domains]:
        data = self._fit.problem.data
        blocks = la.domain_blocks(data.n_domains, data.rows.shape[1] ** 2)
        within, doubt = self._fitted.problem.data.within_by_domain, self._fitted.grouping.doubt
        origins = None if doubt is None else doubt.origins(len(self._fitted.labels))

        def of_block(block: slice) -> _Domains:
            assert within is not None
            own = factored.part(within, block if origins is None else origins[block])
            return _domains(self._fit, block, own)

        with tuned_numpy():
            yield from thread_map(of_block, blocks, "Clustering the errors")

    @cached_property
    def _meat(self) -> tuple[Arrow, Arrow | None]:
        """The whole, and the part that the model supplies, if any."""
        count, q, modelled = self._count, self._q, None
        identity = self._model.middle
        total = Arrow(0 * identity.own, identity.cross, 0 * identity.shared)
        for part in self._parts():
            total += Arrow.summed(part.scores[None], part.labels, count, q)
            if len(part.saturated_labels):
                from_model = Arrow.summed(part.saturated, part.saturated_labels, count, q)
                modelled = from_model if modelled is None else modelled + from_model
        if self._fit.error_model.estimates_weights:
            feedback = _weight_feedback(self._fitted)
            total = Arrow(total.own, total.cross @ feedback, feedback @ total.shared @ feedback)
        return total if modelled is None else total + modelled, modelled

    @property
    def middle(self) -> Arrow:
        return self._meat[0]

    def modelled_shares(self) -> Array:
        """(p + Kq,) of each coefficient's variance that the domains' scores cannot show."""
        roots = Roots.of(self._fit.estimate.solution, 1.0, self._fit.problem.basis.fixed_map)
        modelled, whole = self._meat[1], self._model.middle.diagonal(roots)
        return 0 * whole if modelled is None else modelled.diagonal(roots) / whole

    def _sampling_variances(self, sets: list[Contrasts], inside_only: bool = False) -> Array:
        """For each set of contrasts, the summed variances of the entries of their sandwich over σ²
        when the model holds. With `inside_only`, (sets, K): of each subgroup's domains alone."""
        count, q, data = self._count, self._q, self._fit.problem.data
        if data.n_domains < data.p and not inside_only:
            return self._by_pairs_of_domains(sets)
        totals = np.zeros((len(sets), count))
        tops, corners = [np.zeros(())] * len(sets), [np.zeros(())] * len(sets)
        for part in self._parts():
            for at, (f, alone) in enumerate(zip(*_influence(part, sets), strict=True)):
                totals[at] += np.bincount(part.labels, alone, count)
                by_label = f if inside_only else f[:q]
                outer = by_label[:, :, None, None] * f
                tops[at] = tops[at] + la.sum_by_label(outer, part.labels, count)
                corners[at] = corners[at] + np.tensordot(f[q:], f[q:], (2, 2))
        if inside_only:
            return totals + [_pair_sums(top) for top in tops]
        pairs = [
            _pair_sums(top[:, :, :q]).sum() + 2 * _pair_sums(top[:, :, q:]).sum() + _pair_sums(end)
            for top, end in zip(tops, corners, strict=True)
        ]
        return totals.sum(axis=1) + pairs

    def _by_pairs_of_domains(self, sets: list[Contrasts]) -> Array:
        """The same sums, in the order that is cheaper where columns outnumber domains."""
        labels, q, size = self._fit.labels, self._q, len(sets[0].shared)
        parts, same = list(self._parts()), (labels[:, None] == labels)[:, None, :, None]

        def of_sets(some: slice) -> Array:
            influences, alone = zip(*(_influence(part, sets[some]) for part in parts), strict=True)
            totals = np.hstack(alone).sum(axis=1)
            for at in range(len(totals)):
                f = np.concatenate([each[at].T for each in influences])
                own, shared = (side.reshape(len(f) * size, -1) for side in (f[..., :q], f[..., q:]))
                pairs = (shared @ shared.T).reshape(f.shape[:2] * 2)
                pairs += same * (own @ own.T).reshape(pairs.shape)
                totals[at] += (np.einsum("isjs->ij", pairs) ** 2).sum()
                totals[at] += np.einsum("isjt,itjs->", pairs, pairs)
            return totals

        together = _MOST_ENTRIES // (len(labels) * size * len(parts[0].scores))
        with tuned_numpy():
            return np.concatenate([*thread_map(of_sets, spans(len(sets), max(together, 1)))])

    def _df(self, noise: Array, variances: Array, modelled: Array | None) -> Array:
        noise = noise / 2 + (0 if modelled is None else modelled)
        return 1 / (noise / variances**2).clip(1e-12, 1.0)

    def contrast_df(self, contrasts: Contrasts) -> Array:
        singles = [contrasts.combined(row[None]) for row in np.eye(len(contrasts.shared))]
        from_model, modelled = self._meat[1], None
        if from_model is not None:
            supplied = np.diag(from_model.between(contrasts))
            modelled = supplied**2 / self._model.contrast_df(contrasts)
        variances = (contrasts.flat() ** 2).sum(axis=1)
        return self._df(self._sampling_variances(singles), variances, modelled)

    def _wide_sampling_variances(self, roots: Roots, variances: Array) -> Array:
        """Of every coefficient, as a rule in one pass for all.

        Two domains' covariance is taken only along the coefficient's own contrast. Where what lies
        beside that could move an interval, the exact sums are taken after all.
        """
        q, units, sums = self._q, np.eye(len(variances)), np.zeros((4, len(variances)))
        each = roots.contrasts(units)
        for part in self._parts():
            both = np.concatenate([la.domains_first(part.adjusted), la.domains_first(part.rows)], 1)
            values = np.tensordot(both[..., q:], each.shared.T, 1)
            values += both[..., :q] @ each.own[part.labels].swapaxes(1, 2)
            adjusted, plain = np.split(values, 2, axis=1)  # (m, t, J)
            overlap = (adjusted * (la.domains_first(part.leverage) @ adjusted)).sum(axis=1)
            own = (adjusted**2).sum(axis=1) - overlap
            along = (adjusted * plain).sum(axis=1) ** 2 / variances
            sums += np.sum([own**2, along, along**2, overlap - along], axis=1)
        noise, beside = 2 * (sums[0] + sums[1] ** 2 - sums[2]), sums[3] / variances
        doubtful = np.flatnonzero(beside > _SLIGHT_WIDENING * self._df(noise, variances, None))
        # Each set keeps a square matrix, unless the sums go by pairs of domains.
        p = len(roots.in_beta)
        together = len(variances) if len(self._fit.labels) < p else 4 * _MOST_ENTRIES // p**2
        for span in spans(len(doubtful), max(together, 1)):
            sets = [each.combined(units[[at]]) for at in doubtful[span]]
            noise[doubtful[span]] = self._sampling_variances(sets)
        return noise

    def coefficient_df(self, roots: Roots) -> Array:
        count, q, p = roots.in_alpha.shape
        size, variances = p + count * q, self._model.middle.diagonal(roots)
        from_model, modelled = self._meat[1], None
        if from_model is not None:
            modelled = from_model.diagonal(roots) ** 2 / self._model.coefficient_df(roots)
        if p >= _WIDE:
            return self._df(self._wide_sampling_variances(roots, variances), variances, modelled)
        cost = count * q * (len(self._fit.labels) + 100 * count) * (q + p) ** 2
        exact = size if cost <= _MOST_MULTIPLICATIONS else p
        noise = self._sampling_variances(
            [roots.contrasts(np.eye(1, size, at)) for at in range(exact)]
        )
        if exact < size:
            # Other subgroups reach α_k only through β, so their part has about β's df.
            sets = [Contrasts(roots.own[:, [j]], roots.in_alpha[:, [j]]) for j in range(q)]
            inside = self._sampling_variances(sets, inside_only=True).T
            through_beta = (roots.in_alpha**2).sum(axis=2) ** 2
            worst = (noise / variances[:p] ** 2).max(initial=0)
            noise = np.r_[noise, (inside + worst * through_beta).ravel()]
        return self._df(noise, variances, modelled)

    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]:
        """The denominator df of an F test of orthonormal contrasts, and a factor for F.

        The sandwich is matched to a Wishart matrix, so that the statistic is Hotelling's T².
        """
        size, noise = len(contrasts.shared), self._sampling_variances([contrasts])[0]
        if (from_model := self._meat[1]) is not None:
            noise += _traces(from_model.between(contrasts)) / self._model.joint_df(contrasts)[0]
        wishart = size * (size + 1) / max(noise, 1e-12)
        return float(wishart - size + 1), float((wishart - size + 1) / wishart)


def _pair_sums(outer: Array) -> Array:
    """Σ_ij tr(f_iᵀf_j)² + tr((f_iᵀf_j)²), from `outer`[x, s, y, t] = Σ_i f_i[x, s] f_i[y, t]."""
    return (outer * (outer + outer.swapaxes(1, 3))).sum(axis=(0, 1, 2, 3))
