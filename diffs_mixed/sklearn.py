"""The model as a scikit-learn regressor or classifier. This module needs the `sklearn` extra."""

import contextlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import patsy

from diffs_mixed.api.model import mixed_transfer
from diffs_mixed.base.arguments import one_of
from diffs_mixed.base.extras import import_extra
from diffs_mixed.base.options import FAMILY_LINKS
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import number_column
from diffs_mixed.design.factors import lags_of
from diffs_mixed.design.formula import has_response
from diffs_mixed.design.frames import as_frame, named_series, names_in
from diffs_mixed.design.missing_codes import NaValues, Spread
from diffs_mixed.engine.families.base import Family
from diffs_mixed.exceptions import FormulaError, InputError
from diffs_mixed.fitting.glmm.response import coded, level_names
from diffs_mixed.rows.memory import MemoryRows

__all__ = ["MixedTransferClassifier", "MixedTransferRegressor"]

_sklearn = import_extra("sklearn", "sklearn")
_base = import_extra("sklearn.base", "sklearn")
_metrics = import_extra("sklearn.metrics", "sklearn")
_multiclass = import_extra("sklearn.utils.multiclass", "sklearn")
_validation = import_extra("sklearn.utils.validation", "sklearn")


class _Estimator(_base.BaseEstimator):  # type: ignore[name-defined]
    """What the two share. Their parameters are the arguments of `mixed_transfer`."""

    def _fit(self, X: Any, y: pd.Series, **further: Any) -> None:
        options = self.get_params(deep=False)
        formula, namespace = options.pop("formula"), options.pop("namespace")
        if not isinstance(formula, str) or has_response(formula):
            raise FormulaError(
                f"The formula must be text without a response, as 'x | z', not {formula!r}."
            )
        frame = self._frame(X, reset=True)
        _validation.check_consistent_length(frame, y)
        response = _response_name(frame)
        self.results_ = mixed_transfer(
            f"{response} ~ {formula}",
            frame.assign(**{response: y.array}),
            eval_env=patsy.EvalEnvironment([namespace or {}]),
            **options,
            **further,
        )

    def _predict(self, X: Any, y: pd.Series | None = None, which: str = "mean") -> Array:
        """`y` serves only lags of the response."""
        _validation.check_is_fitted(self, "results_")
        frame, model = self._frame(X, reset=False), self.results_.model
        size = len(frame)
        named = model._spec.groups is not None
        if named and lags_of(model._spec.factors) and isinstance(model._source, MemoryRows):
            keys = [*self.results_.subgroups.index.names, self.time]
            frame = frame.assign(**{model.endog_names: np.nan if y is None else y.array})
            frame = _with_earlier(frame, model._source, keys)
        if model._spec.weighted and self.results_.rho is not None:  # new rows are like the last
            return self.results_.get_prediction(frame, weights=np.nan).predicted_mean[:size]
        return self.results_.predict(frame, which=which).to_numpy(copy=True)[:size]

    def _family(self) -> Family:
        generalized = self.results_._fit.generalized
        assert generalized is not None
        return generalized.family

    def _to_score(self, X: Any, y: Any, sample_weight: Any) -> pd.Series:
        """The responses, with codes for "missing" read as the fit read them."""
        _validation.check_consistent_length(X, y, sample_weight)
        _validation.check_is_fitted(self, "results_")
        spec = self.results_.model._spec
        name = spec.layout.response
        y = spec.na_values.blanked_series(_as_response(y), name)
        if name in spec.spreads and spec.response_labels is None:
            numbers = number_column(y.to_numpy(float, na_value=np.nan))
            if codes := spec.judged({name: Spread.of(numbers)}):
                raise codes[name].error(name)
        return y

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


class MixedTransferRegressor(_base.RegressorMixin, _Estimator):  # type: ignore[name-defined]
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
        As in :func:`~diffs_mixed.mixed_transfer`. `trials`, `offset`, `exposure`, `event` and
        `sampling_weights` name columns of `X`.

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
        family: Any = "auto",
        link: str | None = None,
        limits: tuple[float | None, float | None] | None = None,
        trials: str | None = None,
        offset: str | None = None,
        exposure: str | None = None,
        time: Any = None,
        membership: str | None = None,
        other_groups: Any = None,
        clusters: Any = None,
        event: tuple[str, ...] | None = None,
        sampling_weights: str | None = None,
        domain_effects: bool = False,
        time_effects: bool = False,
        common_shocks: bool | str = "auto",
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
        """Rows are matched by position. `sample_weight` holds precision weights, which only a
        Gaussian response takes."""
        weights = None if sample_weight is None else np.asarray(sample_weight)
        self._fit(X, _as_response(y), weights=weights)
        return self

    def predict(self, X: Any) -> Array:
        """As ``results_.predict``, but lags can also come from the rows of the fit.

        Unseen domains get the population's mean, with a warning, and incomplete rows get NaN.
        For a binomial response it is the chance of a success, whatever the two values are.
        """
        return self._predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² over the rows that have a response and a prediction, on the scale of `predict`.

        So a binomial response counts as 0 or 1, or as its share of the trials.
        """
        y = self._to_score(X, y, sample_weight)
        return _scored(_metrics.r2_score, self._observed(X, y), self._predict(X, y), sample_weight)

    def _observed(self, X: Any, y: pd.Series) -> Array:
        spec, name = self.results_.model._spec, self.results_.model.endog_names
        if (labels := spec.response_labels) is not None:
            positions = labels.get_indexer(y)
            if len(unknown := y[(positions < 0) & y.notna()].unique()):
                raise InputError(
                    f"The response holds {quoted(unknown)}, which the fit has not seen. Its "
                    f"labels are {quoted(labels)}."
                )
            y = pd.Series(positions).where(positions >= 0)
        values = y.to_numpy(float, na_value=np.nan, copy=True)
        if self.trials is not None:
            trials = named_series(self._frame(X, reset=False), self.trials, "The trials")
            trials = spec.na_values.blanked_series(trials, self.trials)
            sizes = trials.to_numpy(float, na_value=np.nan)
            return values / np.where(sizes > 0, sizes, np.nan)
        if self.results_.family == "binomial":
            known = ~np.isnan(values)
            values[known] = coded(self._family(), values[known], name)
        return values


class MixedTransferClassifier(_base.ClassifierMixin, _Estimator):  # type: ignore[name-defined]
    """The binomial model for two classes, and the ordinal one for more.

    Two classes may have labels of any type. More must have an order: they are whole numbers or an
    ordered categorical. The parameters and `X` are as for :class:`MixedTransferRegressor`, and
    `link` is ``"logit"`` or ``"probit"``.

    Attributes
    ----------
    classes_ : ndarray
        The labels in the rows that were used. They are sorted, as scikit-learn's metrics assume,
        even where the model has them in another order.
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
        link: str = "logit",
        offset: str | None = None,
        time: Any = None,
        membership: str | None = None,
        clusters: Any = None,
        event: tuple[str, ...] | None = None,
        sampling_weights: str | None = None,
        require_gap: bool = False,
        cov_structure: str = "auto",
        re_var: str = "auto",
        domain_means: Any = "auto",
        missing: str = "drop",
        na_values: Any = None,
        seed: int = 0,
        namespace: dict[str, Any] | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any) -> Self:
        """Rows are matched by position. These families take no weights."""
        one_of("link", self.link, FAMILY_LINKS["binomial"])
        y, name = _as_response(y), _response_name(self._frame(X, reset=True))
        labels = NaValues.checked(self.na_values).blanked_series(y, name).dropna().unique()
        if y.dtype.kind == "f":
            _multiclass.check_classification_targets(np.asarray(labels, float))
        if len(labels) < 2:
            raise InputError("The response has only one class, or none. At least two are needed.")
        labels = pd.Series(np.asarray(labels)).infer_objects().to_numpy()
        if labels.dtype.kind in "Mm" or (len(labels) == 2 and isinstance(labels[0], str)):
            y = y.astype("category").cat.as_ordered()  # so that "0" and "1" are labels too
        self._fit(X, y, family="binomial" if len(labels) == 2 else "ordinal")
        levels = level_names(self.results_.model._spec, self._family())
        classes = np.asarray(levels, labels.dtype)
        self._columns = np.argsort(classes)
        self.classes_ = classes[self._columns]
        return self

    def predict_proba(self, X: Any) -> Array:
        """The chance of each of `classes_`; NaN in an incomplete row.

        Unseen domains get the population's chances, with a warning.
        """
        return self._predict(X, which="prob")[:, self._columns]

    def predict(self, X: Any) -> Array:
        """The most probable class. An incomplete row gets NaN, in an array that can hold it."""
        chances = self.predict_proba(X)
        labels = self.classes_[chances.argmax(axis=1)]
        if (incomplete := np.isnan(chances[:, 0])).any():
            labels = labels.astype(float if labels.dtype.kind in "iuf" else object)
            labels[incomplete] = np.nan
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy over the rows that have a response and a prediction."""
        y = self._to_score(X, y, sample_weight)
        chances = self._predict(X, y, "prob")[:, self._columns]
        observed = np.where(y.isna(), np.nan, pd.Index(self.classes_).get_indexer(y.to_numpy()))
        predicted = np.where(np.isnan(chances[:, 0]), np.nan, chances.argmax(axis=1))
        return _scored(_metrics.accuracy_score, observed, predicted, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on classes without an order
        return tags

    def _more_tags(self) -> dict[str, bool]:
        return {**super()._more_tags(), "poor_score": True}


def _as_response(y: Any) -> pd.Series:
    """By position. A categorical keeps its order, which an array would lose."""
    if type(y).__module__.startswith("polars") and hasattr(y, "to_frame"):
        y = as_frame(y.to_frame()).iloc[:, 0]
    if not isinstance(y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(_validation.column_or_1d(y, warn=True))
    y = pd.Series(y).reset_index(drop=True)
    if isinstance(y.dtype, pd.CategoricalDtype) and y.cat.categories.dtype.kind in "iuf":
        has_own_order = y.cat.ordered and not y.cat.categories.is_monotonic_increasing
        return y if has_own_order else pd.Series(np.asarray(y))
    return y


def _response_name(frame: pd.DataFrame) -> str:
    name = "y"
    while name in (*frame.columns, *frame.index.names):
        name += "_"
    return name


def _scored(metric: Callable[..., float], y: Array, predicted: Array, weights: Any) -> float:
    if not (scored := ~np.isnan(y + predicted)).any():
        raise InputError("No row has both a response and all its terms, so none can be scored.")
    weights = None if weights is None else np.asarray(weights)[scored]
    return float(metric(y[scored], predicted[scored], sample_weight=weights))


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
