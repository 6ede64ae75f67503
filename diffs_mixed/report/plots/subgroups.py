"""The domains' own estimates around their subgroups' α."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import chdtri

from diffs_mixed.base.text import counted, listed, quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputError, InputTypeError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.findings import Findings
from diffs_mixed.report.plots import palette
from diffs_mixed.report.plots.figure import INK, LITERAL, finish, new_figure
from diffs_mixed.report.plots.sampling import movers, sample_domains, sample_note

MOST_DOMAINS = 3000
MOST_DEFAULT_TERMS = 12
_IMPRECISE = 5  # times the median standard error


@dataclass(frozen=True)
class _Estimates:
    """What is drawn, for t terms."""

    terms: list[str]
    own: Array  # (M, t)
    precise: Array  # (M, t)
    alpha: Array  # (K, t)
    psi: Array  # (K, t, t); zero for a term with no random effect
    parts: list[Array]  # each subgroup's domains that are shown

    @property
    def shown(self) -> Array:
        return np.concatenate(self.parts)

    def half_width(self, term: int, dimensions: int) -> Array:
        """(K,) of the region that holds 95% of the random effects."""
        return np.sqrt(chdtri(dimensions, 0.05) * self.psi[:, term, term])


def plot_subgroups(findings: Findings, terms: Iterable[str] | None = None) -> Figure:
    """The domains' own estimates with each α_k and its spread: a plane for two terms, else rows."""
    fit, coefficients = findings.fit, findings.coefficients
    available = list(fit.problem.basis.layout.heterogeneous)
    chosen = available[:MOST_DEFAULT_TERMS] if terms is None else _checked(terms, available)
    params, bse = findings.own_tables
    own, errors = params[chosen].to_numpy(), bse[chosen]
    known = np.isfinite(own)
    usable = known.all(axis=1) if len(chosen) == 2 else known.any(axis=1)
    picked = np.array([[a == b for b in fit.problem.basis.layout.random] for a in chosen], float)
    estimates = _Estimates(
        chosen,
        own,
        errors.le(_IMPRECISE * errors.median()).to_numpy(),
        coefficients.of_alpha(coefficients.params)[:, [available.index(term) for term in chosen]],
        picked @ findings.subgroup_cov_re @ picked.T,
        sample_domains(fit, MOST_DOMAINS, usable),
    )
    figure, n_outside = _plane(estimates) if len(chosen) == 2 else _rows(estimates, fit)
    # At the left, since a centred title can run into a wide legend.
    figure.suptitle("Each domain's own estimates, by subgroup", x=0.01, ha="left")
    shape = "ellipses" if len(chosen) == 2 else "bars"
    notes = [
        "Large symbols mark α.",
        f"The {shape} hold 95% of the random effects." if estimates.psi.any() else "",
        sample_note(len(estimates.shown), int(usable.sum())),
    ]
    moves, left_out = movers(fit)
    if fit.generalized is not None:
        notes.append(_on_the_link(fit.generalized.family.link))
    notes.append(left_out)
    if len(endless := fit.names[np.isnan(estimates.alpha).any(axis=1)]):
        notes.append(f"Part of α has no finite estimate in subgroup {listed(endless)}.")
    if n_lacking := int((moves & ~known.all(axis=1)).sum()):
        notes.append(f"Left out: what {counted(n_lacking, 'domain')} cannot estimate alone.")
    if n_outside:
        notes.append(f"Beyond the axes: {counted(n_outside, 'very imprecise estimate')}.")
    if terms is None and len(chosen) < len(available):
        notes.append(f"The first {len(chosen)} of {len(available)} terms; choose with terms=.")
    return finish(figure, [*notes, palette.add_legend(figure, fit)])


def _on_the_link(link: str) -> str:
    scale = "The scale is that before censoring" if link == "identity" else f"The scale is {link}"
    return (
        f"{scale}. Own estimates are approximate and drawn toward their subgroup, so with "
        "few rows the subgroups look more distinct than they are."
    )


def _checked(terms: Iterable[str], available: list[str]) -> list[str]:
    if not isinstance(terms, Iterable):
        raise InputTypeError(f"terms must be a list of names, not {type(terms).__name__}.")
    names = [terms] if isinstance(terms, str) else list(terms)
    unknown = [name for name in names if name not in available]
    if unknown or not names:
        fault = (
            f"The fit has no heterogeneous term {quoted(unknown)}" if names else "terms is empty"
        )
        raise InputError(f"{fault}. Choose from {quoted(available, 20)}.")
    return list(dict.fromkeys(names))


def _view(estimates: _Estimates, term: int, dimensions: int) -> tuple[tuple[float, float], int]:
    """An axis's limits and the points beyond them: a domain of two rows must not set the scale."""
    shown, half = estimates.shown, estimates.half_width(term, dimensions)
    values, alpha = estimates.own[shown, term], estimates.alpha[:, term]
    spanned = np.r_[values[estimates.precise[shown, term]], alpha - half, alpha + half]
    spanned = spanned[np.isfinite(spanned)]
    low, high = (spanned.min(), spanned.max()) if len(spanned) else (0.0, 0.0)
    margin = max(0.06 * (high - low), 1e-9 * abs(high)) or 1.0
    low, high = low - margin, high + margin
    return (low, high), int(((values < low) | (values > high)).sum())


def _scatter(
    axes: Axes, parts: list[Array], points: Array, centres: Array, crowd: int, size: float
) -> None:
    """The `parts` of the domains' `points` (M, 2), styled for a `crowd`, and the centres (K, 2)."""
    for k, alike in enumerate(_by_symbol(len(parts))):
        shown = np.concatenate([parts[at] for at in alike])
        axes.scatter(*points[shown].T, gid="domains", **palette.point_style(k, crowd))
        for edge, width in ("white", 3.5), (INK, 1.2):  # white lifts it from its own colour
            style = palette.point_style(k, 1)
            style.update(s=size, edgecolors=edge, linewidths=width)
            axes.scatter(*centres[alike].T, zorder=4, gid="alpha", **style)


def _by_symbol(count: int) -> list[Array]:
    """The subgroups that share each symbol, so that thousands cost no more artists than dozens."""
    step = palette.MOST_DISTINCT
    return [np.arange(k, count, step) for k in range(min(count, step))]


def _ellipses(estimates: _Estimates) -> Array:
    """(K, points, 2) about each α; a last point of NaN lifts the pen."""
    angles, psi = np.r_[np.linspace(0, 2 * np.pi, 121), np.nan], estimates.psi
    # By the correlation, so that it holds for a singular Ψ and for terms of very unlike sizes.
    spreads = np.sqrt(psi[:, 0, 0] * psi[:, 1, 1])
    lags = np.arccos(np.clip(psi[:, 0, 1] / np.where(spreads > 0, spreads, 1), -1, 1))
    x = estimates.half_width(0, 2)[:, None] * np.cos(angles)
    y = estimates.half_width(1, 2)[:, None] * np.cos(angles - lags[:, None])
    return estimates.alpha[:, None] + np.stack([x, y], axis=2)


def _plane(estimates: _Estimates) -> tuple[Figure, int]:
    figure = new_figure(6.2, 5)
    axes, n_shown = figure.subplots(), len(estimates.shown)
    ellipses = _ellipses(estimates)
    few = len(estimates.alpha) <= 2 * len(palette.COLOURS)
    _scatter(axes, estimates.parts, estimates.own, estimates.alpha, n_shown, 150 if few else 60)
    for alike in _by_symbol(len(ellipses)):
        rings = ellipses[alike].reshape(-1, 2)
        axes.plot(*rings.T, color=INK, linewidth=0.8 if few else 0.3, zorder=0.9, gid="spread")
    (xlim, x_outside), (ylim, y_outside) = (_view(estimates, term, 2) for term in (0, 1))
    axes.set(xlim=xlim, ylim=ylim)
    axes.set_xlabel(estimates.terms[0], **LITERAL)
    axes.set_ylabel(estimates.terms[1], **LITERAL)
    return figure, x_outside + y_outside


def _rows(estimates: _Estimates, fit: Fit) -> tuple[Figure, int]:
    """A panel for each term, with a row for each subgroup."""
    n_terms, count = len(estimates.terms), len(estimates.alpha)
    n_lines = math.ceil(n_terms / (4 if count <= 16 else 6))
    n_columns = math.ceil(n_terms / n_lines)
    height = float(np.clip(0.7 + 0.28 * count, 1.9, 7.5))
    figure = new_figure(max(6.2, 2.5 * n_columns), max(3.2, 0.8 + height * n_lines))
    panels = figure.subplots(n_lines, n_columns, squeeze=False).ravel()
    heights = fit.labels.astype(float)
    for part in estimates.parts:  # a part's order is random, so this scatters its points evenly
        heights[part] += np.linspace(-0.36, 0.36, len(part) + 2)[1:-1]
    names = [palette.short_label(name) for name in fit.names[: palette.MOST_DISTINCT]]
    crowd, n_outside = max(len(estimates.shown) * min(n_terms, 2), 800), 0  # rows are thin
    for term, axes in enumerate(panels[:n_terms]):
        alpha, half = estimates.alpha[:, term], estimates.half_width(term, 1)
        points, centres = np.c_[estimates.own[:, term], heights], np.c_[alpha, range(count)]
        _scatter(axes, estimates.parts, points, centres, crowd, 120 if count <= 16 else 50)
        axes.hlines(range(count), alpha - half, alpha + half, color=INK, zorder=3, gid="spread")
        xlim, outside = _view(estimates, term, 1)
        n_outside += outside
        axes.set(xlim=xlim, ylim=(count - 0.5, -0.5), yticks=[])
        axes.locator_params(axis="x", nbins=5)
        axes.set_xlabel(estimates.terms[term], **LITERAL)
        if term % n_columns == 0:
            axes.set_ylabel("Subgroup")
            if len(names) == count:
                axes.set_yticks(range(count), names, fontsize=8, **LITERAL)
    for axes in panels[n_terms:]:
        axes.remove()
    return figure, n_outside
