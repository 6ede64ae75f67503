"""Simulated data sets, labelled as a fit's results are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import flag, number_between, whole_number
from diffs_mixed.base.typing import Array
from diffs_mixed.datasets._designs import Draw, draw_panel, draw_paper
from diffs_mixed.exceptions import InputTypeError, OptionError

_GROUPS = "domain"
_DEFAULT_SIZES = {
    "panel": dict(n_domains=200, n_subgroups=3, n_rows=30, n_global=2, n_heterogeneous=2),
    "paper": dict(n_domains=50, n_subgroups=5, n_rows=100, n_global=10, n_heterogeneous=10),
}


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A simulated data set and the truth behind it.

    Attributes
    ----------
    data : DataFrame
        Columns ``y``, ``x1``…, ``z1``… and ``domain`` (0, 1, …), sorted by domain.
    formula : str
        The model that made the data.
    groups : str
        The name of the domain column.
    subgroups : Series
        Each domain's subgroup, numbered from 1 by decreasing size.
    beta : Series
        The global coefficients.
    alpha : DataFrame
        The heterogeneous coefficients, subgroup by column.
    cov_re : DataFrame
        The covariance Ψ of the random effects; with ``spreads``, its mean over domains.
    scale : float
        The residual variance; with ``noises`` or ``noise_spread``, its expectation over domains.
    random_effects : DataFrame
        The drawn u, domain by column.
    subgroup_cov_re : DataFrame
        Each subgroup's Ψ, as ``.loc[k]``.
    subgroup_scale : Series
        Each subgroup's residual variance.
    outliers : Index
        The rows that ``wild`` corrupted.
    """

    data: pd.DataFrame
    formula: str
    groups: str
    subgroups: pd.Series
    beta: pd.Series
    alpha: pd.DataFrame
    cov_re: pd.DataFrame
    scale: float
    random_effects: pd.DataFrame
    subgroup_cov_re: pd.DataFrame | None = None
    subgroup_scale: pd.Series | None = None
    outliers: pd.Index | None = None

    def __repr__(self) -> str:
        return (
            f"Simulation({self.formula!r}, rows={len(self.data)}, "
            f"domains={len(self.subgroups)}, subgroups={len(self.alpha)})"
        )


def simulate(
    design: Literal["panel", "paper"] = "panel",
    *,
    n_domains: int | None = None,
    n_subgroups: int | None = None,
    n_rows: int | tuple[int, int] | None = None,
    n_global: int | None = None,
    n_heterogeneous: int | None = None,
    shares: Sequence[float] | None = None,
    gap: float | None = None,
    tail_df: float | None = None,
    skew: float | Sequence[float] | None = None,
    noise_spread: float | None = None,
    serial_correlation: float | None = None,
    flat: bool = False,
    spreads: Sequence[float] | None = None,
    noises: Sequence[float] | None = None,
    floor: float = 0.0,
    ceiling: float = 0.0,
    wild: float = 0.0,
    seed: int = 0,
) -> Simulation:
    """Draw a data set whose subgroups and parameters are known.

    Parameters
    ----------
    design : {"panel", "paper"}
        ``"panel"`` has an intercept and slopes that differ by subgroup, and correlated random
        effects. ``"paper"`` is the simulation of Xu, Wang and Wang (2022): no intercept,
        covariates correlated at 0.3, Ψ = I and σ² = 2. Its defaults are the paper's base case.
    n_domains : int
        Default 200 (panel) or 50 (paper).
    n_subgroups : int
        Default 3 or 5. Each has at least one domain.
    n_rows : int or (int, int)
        Rows a domain, or a range with both ends included, drawn log-uniformly. Default 30 or 100.
    n_global : int
        Columns of X. Default 2 or 10.
    n_heterogeneous : int
        Columns of Z, the panel's intercept included. Default 2 or 10.
    shares : sequence of float
        The subgroups' expected relative sizes. Equal by default.
    gap : float
        Panel only. The distance between the closest two subgroups, in standard deviations of the
        random effects. Default 6.
    tail_df : float
        Panel only. Student t random effects with these degrees of freedom, above 2.
    skew : float or sequence of float
        Panel only. Log-normal random effects with this log standard deviation, at most 5; or one
        for each of the independent directions that make up the effects.
    noise_spread : float
        Panel only. The standard deviation, across domains, of the log residual standard
        deviation, at most 5.
    serial_correlation : float
        Panel only. The lag-1 correlation of a domain's residuals, which follow an AR(1).
    flat : bool
        Panel only. Uniform random effects.
    spreads, noises : sequence of float
        For each subgroup, in the order of ``shares``, a multiple of the standard deviations of
        its random effects, and of its residuals.
    floor, ceiling : float
        The share of responses that pile up at the lowest score, and at the highest; at most 0.5.
    wild : float
        The expected share of rows that are off by 20 to 200 residual standard deviations. The
        other rows are as they would be without it.
    seed : int
        The same arguments and seed give the same data.

    Returns
    -------
    Simulation
    """
    if not isinstance(design, str) or design not in _DEFAULT_SIZES:
        raise OptionError(f"design must be 'panel' or 'paper', not {design!r}.")

    def count(name: str, value: int | None, minimum: int) -> int:
        return _DEFAULT_SIZES[design][name] if value is None else whole_number(name, value, minimum)

    n_domains = count("n_domains", n_domains, 1)
    n_subgroups = count("n_subgroups", n_subgroups, 1)
    if n_subgroups > n_domains:
        raise OptionError(
            f"n_subgroups={n_subgroups} needs at least as many domains, but n_domains={n_domains}."
        )
    n_global = count("n_global", n_global, 0)
    n_heterogeneous = count("n_heterogeneous", n_heterogeneous, 1)
    row_range = _check_row_range(_DEFAULT_SIZES[design]["n_rows"] if n_rows is None else n_rows)
    panel_options: dict[str, Any] = {
        name: number_between(name, value, low, high, closed=closed)
        for name, value, low, high, closed in (
            ("gap", gap, 0, np.inf, True),
            ("tail_df", tail_df, 2, np.inf, False),
            ("noise_spread", noise_spread, 0, 5, True),
            ("serial_correlation", serial_correlation, -1, 1, False),
        )
        if value is not None
    }
    panel_options |= _check_shape(skew, flat, n_heterogeneous)
    weights, *multiples = (
        np.ones(n_subgroups)
        if given is None
        else _check_each(name, given, n_subgroups, "subgroup", low=0)
        for name, given in (("shares", shares), ("spreads", spreads), ("noises", noises))
    )
    floor, ceiling, wild = (
        number_between(name, share, 0, 0.5, closed=True)
        for name, share in (("floor", floor), ("ceiling", ceiling), ("wild", wild))
    )
    if design == "paper" and panel_options:
        raise OptionError(
            f"design='paper' takes no {' or '.join(panel_options)}. Use design='panel'."
        )

    rng = np.random.default_rng(whole_number("seed", seed, 0))
    labels, by_size = _draw_labels(rng, n_domains, weights / weights.sum())
    sizes = _draw_sizes(rng, n_domains, *row_range)
    draw_design = draw_paper if design == "paper" else draw_panel
    draw = draw_design(rng, sizes, n_subgroups, n_global, n_heterogeneous, **panel_options)
    simulation = _assemble(draw, labels, sizes, *(given[by_size] for given in multiples))
    return _distort(simulation, floor, ceiling, wild, rng)


def _check_shape(skew: Any, flat: Any, n_columns: int) -> dict[str, Any]:
    """The options for the shape of the random effects that were given."""
    if flag("flat", flat):
        if skew is not None:
            raise OptionError("Random effects cannot be both flat and skewed. Drop one of the two.")
        return {"flat": True}
    if np.iterable(skew) and not isinstance(skew, str):
        return {"skew": _check_each("skew", skew, n_columns, "column", low=0, high=5, closed=True)}
    return {} if skew is None else {"skew": number_between("skew", skew, 0, 5, closed=True)}


def _check_row_range(n_rows: Any) -> tuple[int, int]:
    """The fewest and the most rows of a domain, from a count or a pair."""
    ends = n_rows if isinstance(n_rows, tuple | list) else (n_rows, n_rows)
    if len(ends) != 2:
        raise OptionError(f"n_rows must be a count or a (low, high) pair, not {n_rows!r}.")
    low, high = (whole_number("n_rows", end, 1) for end in ends)
    if low > high:
        raise OptionError(f"n_rows={n_rows!r} is reversed. Give ({high}, {low}).")
    return low, high


def _check_each(name: str, values: Any, count: int, unit: str, **limits: Any) -> Array:
    """One number for each of `count` subgroups or columns, within `number_between`'s limits."""
    if not np.iterable(values) or isinstance(values, str):
        raise InputTypeError(f"{name} must be a list with a number a {unit}, not {values!r}.")
    numbers = np.array([number_between(name, value, **limits) for value in values])
    if len(numbers) != count:
        raise OptionError(
            f"{name} has {len(numbers)} entries. Give one {name.removesuffix('s')} for each "
            f"{unit}; there are {count}."
        )
    return numbers


def _draw_labels(rng: np.random.Generator, n_domains: int, shares: Array) -> tuple[Array, Array]:
    """Each domain's subgroup, from 0 for the largest, and each subgroup's place in `shares`."""
    members = 1 + rng.multinomial(n_domains - len(shares), shares)
    by_size = np.argsort(-members, kind="stable")
    return rng.permutation(np.repeat(np.arange(len(shares)), members[by_size])), by_size


def _draw_sizes(rng: np.random.Generator, n_domains: int, low: int, high: int) -> Array:
    """Rows a domain. Log-uniform, since real panels have many small domains and few large."""
    sizes = low * ((high + 1) / low) ** rng.random(n_domains)
    return np.minimum(sizes.astype(np.int64), high)


def _assemble(draw: Draw, labels: Array, sizes: Array, spreads: Array, noises: Array) -> Simulation:
    """Add up the response and put names on everything."""
    global_columns = {f"x{number}": column for number, column in enumerate(draw.X, 1)}
    slope_columns = {f"z{number}": column for number, column in enumerate(draw.Z, 1)}
    heterogeneous = {"Intercept": 1.0, **slope_columns} if draw.intercept else slope_columns

    effects = draw.random_effects * spreads[labels, None]
    theta = draw.alpha[labels] + effects
    y = draw.beta @ draw.X + draw.noise * np.repeat(noises[labels], sizes)
    for coefficient, column in zip(theta.T, heterogeneous.values(), strict=True):
        y += np.repeat(coefficient, sizes) * column

    lead = [] if draw.intercept else ["0"]
    parts = [" + ".join([*lead, *columns]) or "1" for columns in (global_columns, slope_columns)]
    domains = pd.Index(np.arange(len(sizes)), name=_GROUPS)
    subgroups = pd.Index(np.arange(1, len(draw.alpha) + 1), name="subgroup")
    names = list(heterogeneous)
    row_domains = np.repeat(domains.to_numpy(), sizes)
    columns = {"y": y, **global_columns, **slope_columns, _GROUPS: row_domains}
    return Simulation(
        data=pd.DataFrame(columns, copy=False),
        formula="y ~ " + " | ".join(parts),
        groups=_GROUPS,
        subgroups=pd.Series(labels + 1, index=domains, name="subgroup"),
        beta=pd.Series(draw.beta, index=list(global_columns)),
        alpha=pd.DataFrame(draw.alpha, index=subgroups, columns=names),
        cov_re=pd.DataFrame(
            draw.cov_re * np.mean(spreads[labels] ** 2), index=names, columns=names
        ),
        scale=draw.scale * float(np.mean(noises[labels] ** 2)),
        random_effects=pd.DataFrame(effects, index=domains, columns=names),
        subgroup_cov_re=pd.DataFrame(
            np.kron(spreads[:, None] ** 2, draw.cov_re),
            pd.MultiIndex.from_product([subgroups, names]),
            names,
        ),
        subgroup_scale=pd.Series(draw.scale * noises**2, subgroups, name="scale"),
    )


def _distort(
    simulation: Simulation, floor: float, ceiling: float, wild: float, rng: np.random.Generator
) -> Simulation:
    """Bound the response, and then corrupt some rows."""
    data = simulation.data
    if floor or ceiling:
        data["y"] = data["y"].clip(*data["y"].quantile([floor, 1 - ceiling]))
    outliers = data.index[rng.random(len(data)) < wild] if wild else data.index[:0]
    errors = rng.choice([-1, 1], len(outliers)) * rng.uniform(20, 200, len(outliers))
    data.loc[outliers, "y"] += np.sqrt(simulation.scale) * errors
    return replace(simulation, outliers=outliers)
