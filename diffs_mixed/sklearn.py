"""The model as a scikit-learn regressor. This module needs the `sklearn` extra."""

import contextlib
from typing import Any, Self

import numpy as np
import pandas as pd
import patsy

from diffs_mixed.api.model import mixed_transfer
from diffs_mixed.base.extras import import_extra
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import number_column
from diffs_mixed.design.factors import lags_of
from diffs_mixed.design.formula import has_response
from diffs_mixed.design.frames import as_frame, named_series, names_in
from diffs_mixed.design.missing_codes import Spread
from diffs_mixed.exceptions import FormulaError, InputError
from diffs_mixed.rows.memory import MemoryRows

__all__ = ["MixedTransferRegressor"]

_sklearn = import_extra("sklearn", "sklearn")
_base = import_extra("sklearn.base", "sklearn")
_metrics = import_extra("sklearn.metrics", "sklearn")
_validation = import_extra("sklearn.utils.validation", "sklearn")


class MixedTransferRegressor(_base.RegressorMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """:func:`~diffs_mixed.mixed_transfer` for pipelines and grid searches.

    `X` is a frame with the formula's columns and the groups column. The columns of a plain array
    are named ``x0``, ``x1`` and so on.

    Parameters
    ----------
    formula
        ``global | heterogeneous | random``, without a response.
    groups
        The name of the domains' column, or a list of names.
    namespace
        A dict of the functions and constants that the formula uses, beyond ``np`` and ``pd``.
    **others
        As in :func:`~diffs_mixed.mixed_transfer`.

    Attributes
    ----------
    results_ : MixedTransferResults
        The fit.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        formula: str,
        *,
        groups: Any,
        n_subgroups: int | None = None,
        method: str = "diffs",
        time: Any = None,
        membership: str | None = None,
        domain_effects: bool = False,
        correlation: str | None = "auto",
        require_gap: bool = False,
        cov_structure: str = "auto",
        reml: bool = True,
        re_var: str = "auto",
        resid_var: str = "auto",
        robust: bool | float | str = "auto",
        domain_means: Any = "auto",
        missing: str = "drop",
        na_values: Any = None,
        seed: int = 0,
        namespace: dict[str, Any] | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows are matched by position. `sample_weight` holds precision weights."""
        options = self.get_params(deep=False)
        formula, namespace = options.pop("formula"), options.pop("namespace")
        if not isinstance(formula, str) or has_response(formula):
            raise FormulaError(
                f"The formula must be text without a response, as 'x | z', not {formula!r}."
            )
        frame, response = self._frame(X, reset=True), "y"
        while response in (*frame.columns, *frame.index.names):
            response += "_"
        y = _validation.column_or_1d(y, warn=True)
        _validation.check_consistent_length(frame, y)
        self.results_ = mixed_transfer(
            f"{response} ~ {formula}",
            frame.assign(**{response: y}),
            weights=None if sample_weight is None else np.asarray(sample_weight),
            eval_env=patsy.EvalEnvironment([namespace or {}]),
            **options,
        )
        return self

    def predict(self, X: Any) -> Array:
        """As ``results_.predict``, but lags can also come from the rows of the fit.

        Unseen domains get the population's mean, with a warning, and incomplete rows get NaN.
        """
        return self._predict(X, np.nan)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² over the rows that have a response and a prediction."""
        _validation.check_consistent_length(X, y, sample_weight)
        _validation.check_is_fitted(self, "results_")
        spec = self.results_.model._spec
        name, y = spec.layout.response, pd.Series(_validation.column_or_1d(y))
        y = spec.na_values.blanked_series(y, name).to_numpy(float, na_value=np.nan)
        if name in spec.spreads and (coded := spec.judged({name: Spread.of(number_column(y))})):
            raise coded[name].error(name)
        predicted = self._predict(X, y)
        if not (scored := ~np.isnan(y + predicted)).any():
            raise InputError("No row has both a response and all its terms, so none can be scored.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[scored]
        return float(_metrics.r2_score(y[scored], predicted[scored], sample_weight=weights))

    def _predict(self, X: Any, y: Array | float) -> Array:
        """`y` serves only lags of the response."""
        _validation.check_is_fitted(self, "results_")
        frame, model = self._frame(X, reset=False), self.results_.model
        size = len(frame)
        named = model._spec.groups is not None
        if named and lags_of(model._spec.factors) and isinstance(model._source, MemoryRows):
            keys = [*self.results_.subgroups.index.names, self.time]
            frame = _with_earlier(frame.assign(**{model.endog_names: y}), model._source, keys)
        if model._spec.weighted and self.results_.rho is not None:  # new rows are like the last
            return self.results_.get_prediction(frame, weights=np.nan).predicted_mean[:size]
        return self.results_.predict(frame).to_numpy(copy=True)[:size]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def _more_tags(self) -> dict[str, bool]:
        """The same for scikit-learn before 1.6."""
        return {"allow_nan": self.missing == "drop"}

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        named = hasattr(X, "columns") and all(
            isinstance(name, str) for name in getattr(X, "column_names", X.columns)
        )
        if not hasattr(X, "columns"):  # a frame keeps its dtypes, and so the digits of its ids
            with _sklearn.config_context(assume_finite=self.missing == "drop"):
                X = pd.DataFrame(_validation.check_array(X))
        frame = as_frame(X)
        if not named:
            frame = frame.set_axis([f"x{j}" for j in range(frame.shape[1])], axis=1)
        if reset:
            self.n_features_in_ = frame.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if named:
                self.feature_names_in_ = frame.columns.to_numpy(object)
        elif not named and frame.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame


def _with_earlier(frame: pd.DataFrame, fitted: MemoryRows, keys: list[Any]) -> pd.DataFrame:
    """The frame's rows, and then the fitted ones at other domains and times."""
    old = fitted.used_columns()
    old = old[[name for name in old if name in keys or name in names_in(frame)]]
    new = pd.DataFrame({name: named_series(frame, name, "The column").array for name in old})
    for name in keys:  # ids that were read as text, or times in another zone
        if new[name].dtype.kind not in "iuf" and old[name].dtype.kind in "iuM":
            with contextlib.suppress(ValueError, TypeError):
                new[name] = new[name].astype(old[name].dtype)
    repeated = pd.MultiIndex.from_frame(old[keys]).isin(pd.MultiIndex.from_frame(new[keys]))
    return pd.concat([new, old[~repeated]], ignore_index=True)
