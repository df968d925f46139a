"""LightGBM's scikit-learn estimators."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from hornbeam.compat.estimator import Estimator, both_classes, by_evaluation_set
from hornbeam.compat.lightgbm.booster import Booster
from hornbeam.compat.lightgbm.callback import record_evaluation
from hornbeam.compat.lightgbm.dataset import Dataset
from hornbeam.compat.lightgbm.engine import train
from hornbeam.compat.lightgbm.parameters import LIGHTGBM
from hornbeam.compat.lightgbm.translation import OBJECTIVE_NAMES
from hornbeam.compat.vocabulary import Settings, listed
from hornbeam.errors import DataError
from hornbeam.objectives.custom import signature_of
from hornbeam.runtime.arrays import Array


class _Call:
    """Calls a function of labels and predictions, which may go on to take weights and groups."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, predicted: Array, rows: Dataset) -> Any:
        arguments = rows.get_label(), predicted, rows.get_weight(), rows.get_group()
        return self.function(*arguments[: len(signature_of(self.function).parameters)])


def _weighted(weights: Any, class_weight: Any, y: Any) -> Any:
    if class_weight is None:
        return weights
    return compute_sample_weight(class_weight, y) * (1 if weights is None else np.asarray(weights))


class LGBMModel(Estimator):
    """Takes the parameters in ``defaults``, and any other of LightGBM's, by keyword."""

    defaults: ClassVar[Settings] = {
        "boosting_type": "gbdt",
        "num_leaves": 31,
        "max_depth": -1,
        "learning_rate": 0.1,
        "n_estimators": 100,
        "subsample_for_bin": 200_000,
        "objective": None,
        "class_weight": None,
        "min_split_gain": 0.0,
        "min_child_weight": 1e-3,
        "min_child_samples": 20,
        "subsample": 1.0,
        "subsample_freq": 0,
        "colsample_bytree": 1.0,
        "reg_alpha": 0.0,
        "reg_lambda": 0.0,
        "random_state": None,
        "n_jobs": None,
        "importance_type": "split",
    }
    _usual_objective = "regression"

    def _learn_labels(self, y: Any, settings: Settings) -> None:
        settings.setdefault("objective", self._usual_objective)

    def _labels(self, y: Any) -> Any:
        return y

    def _metric_names(self, names: list[str]) -> list[str]:
        return names

    def _settings(self, y: Any, added_metrics: list[Any], eval_at: Any) -> Settings:
        """Metrics named in `fit` come before the estimator's own."""
        own = {"importance_type": None, "class_weight": None}
        settings = LIGHTGBM.read({"eval_at": eval_at} | self._changed_params() | own)
        self._learn_labels(y, settings)
        usual = self._usual_objective if callable(settings["objective"]) else settings["objective"]
        names = self._metric_names([each for each in added_metrics if isinstance(each, str)])
        metrics = listed(settings.get("metric", usual))
        settings["metric"] = [name for name in names if name not in metrics] + metrics
        return settings

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        *,
        group: Any = None,
        eval_set: Any = None,
        eval_names: Sequence[str] | None = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Any = None,
        eval_at: Sequence[int] | None = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Sequence[Any] | None = None,
        init_model: Any = None,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        added = listed(eval_metric)
        settings = self._settings(y, added, eval_at)
        objective = settings["objective"]
        settings["objective"] = _Call(objective) if callable(objective) else objective

        weights = _weighted(sample_weight, self.class_weight, y)
        rows = Dataset(
            X, self._labels(y), None, weights, group, init_score, feature_name, categorical_feature
        )
        if eval_X is not None:
            eval_set = (
                zip(eval_X, eval_y, strict=True) if type(eval_X) is tuple else (eval_X, eval_y)
            )
        pairs = [eval_set] if isinstance(eval_set, tuple) else list(eval_set or ())
        extras = by_evaluation_set(
            len(pairs),
            eval_sample_weight=eval_sample_weight,
            eval_class_weight=eval_class_weight,
            eval_group=eval_group,
            eval_init_score=eval_init_score,
        )
        valid_sets = [
            rows
            if data is X and labels is y
            else Dataset(
                data, self._labels(labels), rows, _weighted(weight, by_class, labels), *rest
            )
            for (data, labels), (weight, by_class, *rest) in zip(pairs, extras, strict=True)
        ]
        history: dict[str, dict[str, list[float]]] = {}
        self._booster = train(
            settings,
            rows,
            valid_sets=valid_sets,
            valid_names=eval_names,
            feval=[_Call(each) for each in added if callable(each)],
            init_model=init_model.booster_ if isinstance(init_model, LGBMModel) else init_model,
            callbacks=[*(callbacks or ()), record_evaluation(history)],
        )
        self.evals_result_, self.objective_ = history, objective
        self._describe_booster()
        return self

    def _describe_booster(self) -> None:
        self.best_iteration_ = self._booster.best_iteration
        self.best_score_ = self._booster.best_score
        self.n_estimators_ = self.n_iter_ = self._booster.current_iteration()
        self.n_features_ = self._booster.num_feature()
        self.feature_name_ = self._booster.feature_name()

    def predict(self, X: Any, raw_score: bool = False, **options: Any) -> Any:
        """``options`` are those of `Booster.predict`."""
        return self.booster_.predict(X, raw_score=raw_score, **{"n_jobs": self.n_jobs} | options)

    @property
    def booster_(self) -> Booster:
        return self._fitted()

    @property
    def feature_importances_(self) -> Array:
        return self.booster_.feature_importance(self.importance_type)


class LGBMRegressor(RegressorMixin, LGBMModel):
    """LightGBM's regressor, by default with squared error."""


class LGBMRanker(LGBMModel):
    """LightGBM's ranker. ``fit`` needs ``group``: the number of rows in each query."""

    _usual_objective = "lambdarank"


class LGBMClassifier(ClassifierMixin, LGBMModel):
    """LightGBM's classifier, for labels of any kind."""

    def _learn_labels(self, y: Any, settings: Settings) -> None:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        self.n_classes_ = len(self.classes_)
        is_multiclass = OBJECTIVE_NAMES.get(str(settings.get("objective"))) == "multiclass"
        self._usual_objective = "multiclass" if self.n_classes_ > 2 or is_multiclass else "binary"
        if self._usual_objective == "multiclass":
            settings["num_class"] = self.n_classes_
        super()._learn_labels(y, settings)

    def _labels(self, y: Any) -> Any:
        y = column_or_1d(y)
        positions = np.searchsorted(self.classes_, y).clip(max=self.n_classes_ - 1)
        if (unknown := y[self.classes_[positions] != y]).size:
            raise DataError(f"eval_set has the label {unknown[0]!r}, which y does not have")
        return positions

    def _metric_names(self, names: list[str]) -> list[str]:
        """Log loss and error take the form that suits the number of classes."""
        prefix = "binary_" if self._usual_objective == "binary" else "multi_"
        stems = [name.removeprefix("binary_").removeprefix("multi_") for name in names]
        return [
            prefix + stem if stem in ("logloss", "error") else name
            for name, stem in zip(names, stems, strict=True)
        ]

    def _is_unconverted(self, raw_score: bool, options: Settings) -> bool:
        wanted = raw_score or options.get("pred_leaf") or options.get("pred_contrib")
        return bool(wanted) or callable(self.objective_)

    def predict_proba(self, X: Any, raw_score: bool = False, **options: Any) -> Any:
        result = super().predict(X, raw_score, **options)
        if callable(self.objective_) and not raw_score:
            warnings.warn("a custom objective gives raw scores, not probabilities", stacklevel=2)
        return result if self._is_unconverted(raw_score, options) else both_classes(result)

    def predict(self, X: Any, raw_score: bool = False, **options: Any) -> Any:
        result = self.predict_proba(X, raw_score, **options)
        if self._is_unconverted(raw_score, options):
            return result
        return self.classes_[result[:, : self.n_classes_].argmax(axis=1)]

    def decision_function(self, X: Any, **options: Any) -> Array:
        return super().predict(X, True, **options)
