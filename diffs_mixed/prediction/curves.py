"""Each subgroup's mean curve along one column, with the other columns held."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import did_you_mean
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import lags_of, stored_columns
from diffs_mixed.exceptions import InputError, OptionError
from diffs_mixed.prediction.kinds import AnyPredictor, prediction
from diffs_mixed.rows.source import Rows

_POINTS = 101
_JUDGED_ROWS = 20_000  # from which typical values are taken


@dataclass(frozen=True)
class Curves:
    """Of K subgroups at G points, and the n rows behind them."""

    x: pd.Series  # (G,)
    means: Array  # (K, G)
    bands: Array  # (K, G, 2) 95% intervals
    held: dict[Any, Any]  # the value of each other column
    row_x: pd.Series  # (n,)
    row_y: Array  # (n,)
    row_domains: Array  # (n,) positions among the fit's domains, or −1


def subgroup_curves(predictor: AnyPredictor, source: Rows, x: Any) -> Curves:
    spec = predictor.spec.without_membership().without_trials()
    x = _chosen_column(spec, x)
    used = list(dict.fromkeys(stored_columns(spec.factors[:-1])))
    frame = source.columns(list(dict.fromkeys([x, *used])))
    judged = frame.iloc[:: -(-len(frame) // _JUDGED_ROWS)].dropna().sort_values(x, kind="stable")
    moving = [name for name in used if name == x or _follows(judged[name], judged[x])]
    if not moving:
        raise InputError(
            f"No term of the formula depends on {x!r}, so every curve would be flat. Choose x "
            f"from {used}. {did_you_mean(x, used)}"
        )
    grid = _grid(judged, x, smooth=moving == [x] and not _is_coded(spec, x))
    held = {name: _typical(judged[name]) for name in used if name not in moving}
    grid = grid.assign(
        **{name: pd.Series(value, grid.index, frame[name].dtype) for name, value in held.items()}
    )
    grid = grid[list(dict.fromkeys([x, *used]))]
    predictions = [
        prediction(predictor.of_subgroup(name), grid, "subgroup") for name in predictor.fit.names
    ]
    rows = source.encoded()
    assert rows.domain_codes is not None
    return Curves(
        x=grid[x],
        means=np.array([each.predicted_mean for each in predictions]),
        bands=np.array([each.conf_int() for each in predictions]),
        held=held,
        row_x=frame[x],
        row_y=predictor.observed(rows),
        row_domains=predictor.fit.problem.domains.get_indexer(source.domains)[rows.domain_codes],
    )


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
