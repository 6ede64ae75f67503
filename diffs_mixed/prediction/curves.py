"""Each subgroup's mean curve along one column, with the other columns held."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import did_you_mean, number_between
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import lags_of, stored_columns
from diffs_mixed.engine.families.base import Family
from diffs_mixed.exceptions import InputError, InputTypeError, OptionError
from diffs_mixed.fitting.glmm.response import level_names
from diffs_mixed.prediction.kinds import AnyPredictor, prediction
from diffs_mixed.rows.reading import encode_new
from diffs_mixed.rows.source import Rows

_POINTS = 101
_JUDGED_ROWS = 20_000  # from which typical values are taken
_MOST_BINS = 12
_MOST_UNBINNED = 16  # values of x
_LEAST_WEIGHT = 0.5  # of rows behind an observed mean; less is other subgroups' leakage


@dataclass(frozen=True)
class Curves:
    """Of K subgroups at G points, and the n rows behind them."""

    x: pd.Series  # (G,)
    means: Array  # (K, G)
    bands: Array  # (K, G, 2) 95% intervals
    held: dict[Any, Any]  # the value of each other column
    matched: tuple[Any, ...]  # those of them whose value the rows have too
    row_x: pd.Series  # (n,)
    row_y: Array  # (n,) on the scale of the means
    row_sizes: Array  # (n,) their trials or exposures, by which they count in a mean
    row_domains: Array  # (n,) positions among the fit's domains, or −1 if not to be drawn
    scale: str  # what the means are
    labels: pd.Index | None  # the categories for which 0, 1, 2 and so on stand


class ObservedMeans(NamedTuple):
    """Of one subgroup, in B bins."""

    x: Array  # (B,)
    y: Array  # (B,)
    rows: Array  # (B,) each counted by its domain's probability


def subgroup_curves(predictor: AnyPredictor, source: Rows, x: Any, at: Any = None) -> Curves:
    """`at` maps columns to the values at which to hold them."""
    spec = predictor.spec.without_membership().without_trials()
    x = _chosen_column(spec, x)
    family = None if predictor.fit.generalized is None else predictor.fit.generalized.family
    # Counts over unequal exposures can be compared only as rates.
    as_rates = bool(spec.offsets) and family is not None and family.has_rate
    used = stored_columns(spec.factors[:-1])
    if spec.levels.by_time is not None:
        used = list(dict.fromkeys([*used, spec.time]))
    shaping = _outside_offsets(spec) if as_rates else used
    frame = source.columns(list(dict.fromkeys([x, *used])))
    judged = frame.iloc[:: -(-len(frame) // _JUDGED_ROWS)].dropna().sort_values(x, kind="stable")
    at = _checked_values(at, spec, frame[[name for name in shaping if name != x]])
    free = [name for name in shaping if name not in at]
    moving = [name for name in free if name == x or _follows(judged[name], judged[x])]
    if not moving:
        raise InputError(
            f"No term of the formula depends on {x!r}, so every curve would be flat. Choose x "
            f"from {shaping}. {did_you_mean(x, shaping)}"
        )
    has_steps = _is_coded(spec, x) or (spec.levels.by_time is not None and x == spec.time)
    grid = _grid(judged, x, smooth=moving == [x] and not has_steps)
    held = {name: _typical(judged[name]) for name in used if name not in moving} | at
    for name, value in held.items():
        dtype = float if isinstance(value, float) and name in at else frame[name].dtype
        grid[name] = pd.Series(value, grid.index, dtype)
    grid = grid[list(dict.fromkeys([x, *used]))]
    predictions = [
        prediction(predictor.of_subgroup(name), grid, "subgroup") for name in predictor.fit.names
    ]
    rows = source.encoded()
    assert rows.domain_codes is not None
    y, per = predictor.observed(rows), np.ones(len(grid))
    sizes = np.ones(len(y)) if rows.trials is None else rows.trials
    if as_rates:
        per = per * np.exp(encode_new(spec, grid, groups=None, need_groups=False).offset)
        sizes = sizes * np.exp(rows.offset)
    # Beside the curves of men, the means of both sexes would mislead.
    matches = {name: frame[name].isin([value]).to_numpy() for name, value in at.items()}
    matched = [n for n in at if matches[n].any() and judged[n].nunique() <= _MOST_UNBINNED]
    kept = np.all([np.ones(len(y), bool), *(matches[name] for name in matched)], axis=0)
    domains = predictor.fit.problem.domains.get_indexer(source.domains)[rows.domain_codes]
    return Curves(
        x=grid[x],
        means=np.array([each.predicted_mean for each in predictions]) / per,
        bands=np.array([each.conf_int() for each in predictions]) / per[:, None],
        held={name: value for name, value in held.items() if name in shaping},
        matched=tuple(matched) if kept.any() else (),
        row_x=frame[x],
        row_y=y / sizes if as_rates else y,
        row_sizes=sizes,
        row_domains=np.where(kept | ~kept.any(), domains, -1),
        scale=_scale(predictor.spec, family),
        labels=spec.response_labels if family is not None and family.name == "ordinal" else None,
    )


def observed_means(curves: Curves, x: Array, membership: Array) -> list[ObservedMeans]:
    """Along the rows' `x` (n,) as numbers, by the domains' probabilities (K, M).

    Means of the most probable members alone would lie further apart than the curves.
    """
    at = np.flatnonzero((curves.row_domains >= 0) & np.isfinite(x + curves.row_y))
    at = at[np.argsort(x[at], kind="stable")]
    x, y, sizes, domains = x[at], curves.row_y[at], curves.row_sizes[at], curves.row_domains[at]
    firsts = np.flatnonzero(np.diff(x, prepend=-np.inf))
    is_binned = len(firsts) > _MOST_UNBINNED and curves.x.dtype.kind != "O"

    def of_subgroup(probabilities: Array) -> ObservedMeans:
        weights = probabilities[domains]
        starts = firsts[_bins(np.add.reduceat(weights, firsts))] if is_binned else firsts
        rows = np.add.reduceat(weights, starts)
        kept = rows >= _LEAST_WEIGHT
        total, of_x, of_y = (np.add.reduceat(weights * sizes * v, starts)[kept] for v in (1, x, y))
        return ObservedMeans(of_x / total, of_y / total, rows[kept])

    return [*map(of_subgroup, membership)]


def _bins(weights: Array) -> Array:
    """Where runs of about equal weight start. A small subgroup gets few, or they would be noise."""
    total = weights.sum().clip(_LEAST_WEIGHT)
    count = np.clip(np.sqrt(total) // 2, 2, _MOST_BINS)
    bins = (count * (np.cumsum(weights) - weights / 2) // total).clip(max=count - 1)
    return np.flatnonzero(np.diff(bins, prepend=-1))


def _outside_offsets(spec: Encoding) -> list[str]:
    codes = {code for recipe in spec.recipes for code, _ in recipe}
    return stored_columns([factor for factor in spec.factors[:-1] if factor.code in codes])


def _scale(spec: Encoding, family: Family | None) -> str:
    response = spec.layout.response
    if family is None:
        return response
    if spec.trials is not None:
        return f"{response} as a share of {spec.trials}"
    if family.name == "binomial":
        return f"Chance of {response} = {level_names(spec, family)[1]}"
    if family.has_rate and spec.offsets:
        total = " + ".join(spec.offsets)
        exposure = re.fullmatch(r"np\.log\((\w+|Q\([^()]*\))\)", total)
        return f"Mean {response} per unit of {exposure[1] if exposure else f'exp({total})'}"
    if spec.response_labels is not None:
        return f"Mean category of {response}"
    return f"Mean {response}" if family.is_discrete else response


def _chosen_column(spec: Encoding, x: Any) -> Any:
    if spec.formula is None or lags_of(spec.factors):
        raise OptionError(
            "plot_trajectories needs a model from a formula without lag(). Make a grid of your "
            "own, and draw get_prediction(grid, subgroup=k)."
        )
    if x is None and spec.time is None:
        raise OptionError(
            "Name the column for the horizontal axis, as in plot_trajectories('age')."
        )
    return spec.time if x is None else x


def _checked_values(at: Any, spec: Encoding, others: pd.DataFrame) -> dict[Any, Any]:
    if not isinstance(at, Mapping | None):
        raise InputTypeError(f"at must be a dict from column to value, not {at!r}.")
    checked = dict(at or {})
    for name, value in checked.items():
        if name not in others:
            raise OptionError(
                f"at names {name!r}, but the columns that can be held are {[*others]}. "
                f"{did_you_mean(name, others)}".rstrip()
            )
        column = others[name].dropna()
        if column.dtype.kind in "fiu" and not _is_coded(spec, name):
            checked[name] = number_between(f"at[{name!r}]", value)
        elif pd.api.types.is_scalar(value) and (is_same := column.isin([value])).any():
            checked[name] = column[is_same].iloc[0]
        else:
            known = quoted(column.unique(), 12)
            raise OptionError(f"at has {value!r} for {name!r}, whose values are {known}.")
    return checked


def _follows(column: pd.Series, x: pd.Series) -> bool:
    """Whether it is a function of the sorted `x`, as a square or a rescaled time would be."""
    if column.nunique() == 1:
        return False
    if x.nunique() < len(x) / 2:
        return bool(column.groupby(x.to_numpy()).nunique().max() == 1)
    if column.dtype.kind not in "fiu" or column.nunique() < len(x) / 4:
        return False
    steps = np.sign(np.diff(column.to_numpy(float)))
    return bool(np.count_nonzero(np.diff(steps[steps != 0])) < len(x) / 20)  # it seldom turns


def _is_coded(spec: Encoding, x: Any) -> bool:
    return any(x in factor.columns and factor.levels is not None for factor in spec.factors)


def _grid(ordered: pd.DataFrame, x: Any, smooth: bool) -> pd.DataFrame:
    rows = ordered.drop_duplicates(x)
    if smooth and rows[x].dtype.kind in "fiu":
        return pd.DataFrame({x: np.linspace(rows[x].iloc[0], rows[x].iloc[-1], _POINTS)})
    chosen = np.unique(np.linspace(0, len(rows) - 1, _POINTS).round().astype(int))
    return rows.iloc[chosen].reset_index(drop=True)


def _typical(column: pd.Series) -> Any:
    """A value that occurs: the lower median of numbers, and the commonest of anything else."""
    if column.dtype.kind in "fiu":
        return column.sort_values().iloc[(len(column) - 1) // 2]
    return column.mode().iloc[0]
