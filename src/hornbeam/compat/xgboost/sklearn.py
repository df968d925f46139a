"""XGBoost's scikit-learn estimators."""

import json
import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin

from hornbeam.compat.estimator import Estimator, both_classes, by_evaluation_set
from hornbeam.compat.vocabulary import Settings, listed
from hornbeam.compat.xgboost.booster import Booster, ModelSource
from hornbeam.compat.xgboost.callback import EvalsLog
from hornbeam.compat.xgboost.matrix import BorrowedMatrix, DMatrix
from hornbeam.compat.xgboost.training import train
from hornbeam.errors import DataError, ParameterError
from hornbeam.runtime.arrays import Array

_FOR_TRAINING = """
    max_depth max_leaves max_bin grow_policy learning_rate verbosity booster tree_method n_jobs
    gamma min_child_weight max_delta_step subsample sampling_method colsample_bytree
    colsample_bylevel colsample_bynode reg_alpha reg_lambda scale_pos_weight base_score random_state
    num_parallel_tree monotone_constraints interaction_constraints device validate_parameters
    feature_weights max_cat_to_onehot max_cat_threshold multi_strategy eval_metric
"""
_FOR_THE_ESTIMATOR = {
    "n_estimators": None,
    "missing": np.nan,
    "importance_type": None,
    "enable_categorical": True,
    "feature_types": None,
    "early_stopping_rounds": None,
    "callbacks": None,
}


def _call(function: Callable[..., Any], predictions: Array, rows: DMatrix) -> Any:
    """Calls a function of labels and predictions, with ``sample_weight`` if there are weights."""
    weights = rows.get_weight()
    keywords = {"sample_weight": weights} if weights.size else {}
    return function(rows.get_label(), predictions, **keywords)


class XGBModel(Estimator):
    """Takes the parameters in ``defaults``, and any other of XGBoost's, by keyword."""

    defaults: ClassVar[Settings] = (
        {"objective": None} | dict.fromkeys(_FOR_TRAINING.split()) | _FOR_THE_ESTIMATOR
    )
    _kind = "regressor"

    def get_xgb_params(self) -> Settings:
        params = self.get_params()
        return {name: params[name] for name in params if name not in _FOR_THE_ESTIMATOR}

    def _matrix(self, X: Any, **info: Any) -> DMatrix:
        return BorrowedMatrix(
            X,
            missing=self.missing,
            feature_types=self.feature_types,
            enable_categorical=self.enable_categorical,
            **info,
        )

    def _learn_labels(self, y: Any, params: Settings) -> None:
        if callable(self.objective):
            params["objective"] = self.defaults["objective"]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        if y is None:
            raise DataError("fit requires y to be passed, but the target y is None")
        params = self.get_xgb_params()
        self._learn_labels(y, params)
        metrics = listed(params["eval_metric"])
        params["eval_metric"] = [each for each in metrics if not callable(each)]
        functions = [each for each in metrics if callable(each)]

        fields = ("label", "weight", "base_margin", "group", "qid")
        given = y, sample_weight, base_margin, group, qid
        rows = self._matrix(
            X, **dict(zip(fields, given, strict=True)), feature_weights=feature_weights
        )
        pairs = list(eval_set or ())
        extras = by_evaluation_set(
            len(pairs),
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            eval_group=eval_group,
            eval_qid=eval_qid,
        )
        evals = [
            rows
            if all(a is b for a, b in zip((data, labels, *extra), (X, *given), strict=True))
            else self._matrix(data, **dict(zip(fields, (labels, *extra), strict=True)))
            for (data, labels), extra in zip(pairs, extras, strict=True)
        ]
        for each in (rows, *evals) if self._kind == "ranker" else ():
            if each.group_sizes() is None:
                raise ParameterError("ranking needs group or qid, and eval_group or eval_qid")

        def judge(predictions: Array, rows: DMatrix) -> list[tuple[str, float]]:
            return [(each.__name__, self._score(each, predictions, rows)) for each in functions]

        history: EvalsLog = {}
        self._booster = train(
            params,
            rows,
            100 if self.n_estimators is None else self.n_estimators,
            [(each, f"validation_{at}") for at, each in enumerate(evals)],
            (lambda *state: _call(self.objective, *state)) if callable(self.objective) else None,
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=history,
            verbose_eval=verbose,
            xgb_model=xgb_model.get_booster() if isinstance(xgb_model, XGBModel) else xgb_model,
            callbacks=self.callbacks,
            custom_metric=judge if functions else None,
        )
        self.evals_result_ = history
        return self

    def _score(self, function: Callable[..., Any], predictions: Array, rows: DMatrix) -> float:
        return _call(function, predictions, rows)

    def _predict(self, X: Any, base_margin: Any, iteration_range: Any, **flags: Any) -> Array:
        """After an early stop, the rounds up to the best are the default."""
        booster = self.get_booster()
        if iteration_range is None or not iteration_range[1]:
            iteration_range = 0, getattr(booster, "best_iteration", -1) + 1
        rows = self._matrix(X, base_margin=base_margin)
        return booster.predict(rows, iteration_range=iteration_range, **flags)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        flags = {"output_margin": output_margin, "validate_features": validate_features}
        return self._predict(X, base_margin, iteration_range, **flags)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Array:
        return self._predict(X, None, iteration_range, pred_leaf=True)

    def get_booster(self) -> Booster:
        return self._fitted()

    def evals_result(self) -> EvalsLog:
        return self._fitted("evals_result_")

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def feature_importances_(self) -> Array:
        booster = self.get_booster()
        scores = booster.get_score(importance_type=self.importance_type or "gain")
        names = booster.feature_names or [f"f{at}" for at in range(booster.num_features())]
        amounts = np.array([scores.get(name, 0) for name in names])
        return (amounts / (amounts.sum() or 1)).astype(np.float32)

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        booster = self.get_booster().copy()
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": self._kind}))
        booster.save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        self._booster = Booster({"nthread": self.n_jobs}, model_file=fname)
        self._booster.set_attr(scikit_learn=None)
        self.objective: Any = self._booster.params["objective"]


class XGBRegressor(RegressorMixin, XGBModel):
    """XGBoost's regressor, by default with squared error."""

    defaults: ClassVar[Settings] = XGBModel.defaults | {"objective": "reg:squarederror"}


class XGBRanker(XGBModel):
    """XGBoost's ranker. ``fit`` needs ``group`` or ``qid``."""

    defaults: ClassVar[Settings] = XGBModel.defaults | {"objective": "rank:ndcg"}
    _kind = "ranker"

    def _score(self, function: Callable[..., Any], predictions: Array, rows: DMatrix) -> float:
        """The function scores one query at a time."""
        ends = np.cumsum(rows.get_group())[:-1]
        queries = zip(np.split(rows.get_label(), ends), np.split(predictions, ends), strict=True)
        scores = [function(y, each) if len(y) > 1 else 1.0 for y, each in queries]
        return float(np.average(scores, weights=rows.arrays.get("weight")))


class XGBClassifier(ClassifierMixin, XGBModel):
    """XGBoost's classifier, for the labels 0, 1, 2 and so on, or for several columns of 0 and 1."""

    defaults: ClassVar[Settings] = XGBModel.defaults | {"objective": "binary:logistic"}
    _kind = "classifier"

    def _learn_labels(self, y: Any, params: Settings) -> None:
        super()._learn_labels(y, params)
        classes = np.unique(np.asarray(y))
        if not np.array_equal(classes, np.arange(len(classes))):
            raise DataError(
                f"Invalid classes inferred from unique values of y: expected 0 to "
                f"{len(classes) - 1}, but got {classes[:20]}"
            )
        if len(classes) > 2 and params["objective"] != "multi:softmax":
            params["objective"] = "multi:softprob"
        params["objective"] = params["objective"] or self.defaults["objective"]
        if params["objective"].startswith("multi:"):
            params["num_class"] = max(len(classes), params.get("num_class") or 2)

    @property
    def n_classes_(self) -> int:
        return self.get_booster().params.get("num_class") or 2

    @property
    def classes_(self) -> Array:
        return np.arange(self.n_classes_)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        gives_class = self.get_booster().params["objective"] == "multi:softmax"
        result = super().predict(X, gives_class, validate_features, base_margin, iteration_range)
        return softmax(result, axis=1) if gives_class else both_classes(result)

    def predict(self, X: Any, output_margin: bool = False, *more: Any, **options: Any) -> Array:
        result = super().predict(X, output_margin, *more, **options)
        objective = self.get_booster().params["objective"]
        if output_margin:
            return result
        if objective.startswith("multi:"):
            return result.argmax(axis=1) if result.ndim > 1 else result.astype(np.int32)
        is_positive = result > (0 if objective == "binary:logitraw" else 0.5)
        return is_positive.astype(np.int64 if result.ndim == 1 else np.float64)
