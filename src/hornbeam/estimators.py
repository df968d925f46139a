"""The scikit-learn estimators. Every fitted attribute but ``history_`` is read from ``model_``."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from hornbeam.data.labels import class_positions
from hornbeam.data.series import is_dask
from hornbeam.data.vectors import finite_numbers
from hornbeam.errors import DataError, ParameterError, blaming
from hornbeam.explain.judge import Judge
from hornbeam.params import PARAMETERS, Params, check_names, parse_params
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array
from hornbeam.training import fitting
from hornbeam.training.checkpoint_file import open_checkpoint
from hornbeam.training.dataset import Dataset
from hornbeam.training.problem import Purpose
from hornbeam.training.progress import Callback, Fit, History, Interrupted

_UNSET = dict.fromkeys(PARAMETERS) | {"n_estimators": "auto"}


def _also_on_dask(method: Callable[..., Array]) -> Callable[..., Any]:
    """Lets a method that scores rows take a Dask collection, for which it returns a lazy one."""

    @functools.wraps(method)
    def either(self: "_Estimator", X: Any, *, offset: Any = None) -> Any:
        if not is_dask(X):
            return method(self, X, offset=offset)
        from hornbeam.dask import clients, prediction

        score = self._for_partitions(method.__name__)
        return prediction.score_lazily(
            clients.current_client(), score, X, offset, self._model.classes
        )

    return either


class _Estimator(BaseEstimator):
    _purpose: ClassVar[Purpose]
    __metadata_request__fit: ClassVar[dict[str, bool]] = dict.fromkeys(
        ("X_val", "y_val", "sample_weight_val", "offset_val", "groups_val"), True
    )
    n_jobs: int | None
    device: str | None
    model_: Model
    history_: History

    def __init__(self, **params: Any) -> None:
        check_names(params)
        for name, value in (_UNSET | params).items():
            setattr(self, name, value)

    # scikit-learn, help() and editors all read an estimator's parameters from here.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in _UNSET.items()
        ]
    )

    def set_params(self, **params: Any) -> Self:
        """Change parameters. If any name is unknown, nothing changes."""
        known = self.get_params(deep=False)
        check_names(name for name in params if name.partition("__")[0] not in known)
        return super().set_params(**params)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        time: Any = None,
        eval_set: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        groups_val: Any = None,
        callbacks: Sequence[Callback] | None = None,
        init_model: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_interval: float | None = None,
    ) -> Self:
        """Fit to a table. The arguments are those of `Dataset` and of `train`.

        ``X_val``, ``y_val`` and their like are one more evaluation set, named ``validation``, which
        ``Pipeline(transform_input=["X_val"])`` can transform.

        A Dask frame or array is fitted on the current client's cluster, as by `dask.train`.
        Ctrl-C leaves the estimator fitted with the rounds so far. An error leaves it as it was.
        """
        params = parse_params({name: getattr(self, name) for name in PARAMETERS})
        kind: Any = Dataset
        fit_to: Callable[..., Fit] = fitting.fit
        if is_dask(X):
            from hornbeam.dask import clients, partitions, training

            kind = partitions.Dataset
            fit_to = functools.partial(training.fit, clients.current_client())
        dataset = kind(X, y, sample_weight, offset=offset, groups=groups, time=time)
        if not is_dask(X):
            dataset.may_change = False
        validation = {
            "sample_weight": sample_weight_val,
            "offset": offset_val,
            "groups": groups_val,
        }
        if X_val is not None and y_val is not None:
            with blaming("X_val"):
                validation_set = kind(X_val, y_val, **validation)
            eval_set = fitting.named_sets(eval_set, kind) | {"validation": validation_set}
        elif any(each is not None for each in (X_val, y_val, *validation.values())):
            raise ParameterError("a validation set needs both X_val and y_val")
        opened = open_checkpoint(checkpoint, checkpoint_interval)
        try:
            fit = fit_to(dataset, params, self._purpose, eval_set, callbacks, init_model, opened)
        except Interrupted as interruption:
            self.model_, self.history_ = interruption.model, interruption.history
            raise
        self.model_, self.history_ = fit.model, fit.history
        return self

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    @property
    def best_iteration_(self) -> int:
        """The number of rounds in the model."""
        return self._model.n_rounds

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain of all splits; zeros if no tree has a split."""
        gains = np.array(list(self._model.importance("gain").values()), np.float64)
        return gains / (gains.sum() or 1)

    @property
    def n_features_in_(self) -> int:
        """The number of columns at fit."""
        return len(self._model.schema.columns)

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns, if all were text."""
        names = self._model.schema.names
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ needs a fit on columns whose names are text")
        return np.array(names, object)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An estimator that an earlier release pickled lacks the parameters added since.
        super().__setstate__(_UNSET | state)

    def _predict(self, X: Any, offset: Any, raw: bool = False) -> Array:
        return self._model.predict(
            X, raw=raw, offset=offset, n_jobs=self.n_jobs, device=self.device
        )

    def _margins(self, X: Any, offset: Any) -> Array:
        return self._predict(X, offset, raw=True)

    def _for_partitions(self, method: str) -> Callable[..., Array]:
        """Dask scores a partition on each of a worker's threads, so each takes just one."""
        twin = copy.copy(self)
        twin.n_jobs = self.n_jobs or 1
        return getattr(twin, method)

    def _scored(self, method: str, X: Any, offset: Any, **truth: Any) -> tuple[Dataset, Array]:
        """The rows' ``truth`` as a dataset in this process, and what a method gives for them."""
        if not is_dask(X):
            return Dataset(X, **truth), getattr(self, method)(X, offset=offset)
        from hornbeam.dask import clients, partitions, prediction

        rows = partitions.Dataset(X, offset=offset, **truth)
        score = self._for_partitions(method)
        scores, vectors = prediction.collect_scores(clients.current_client(), score, rows)
        return Dataset(scores.reshape(len(scores), -1), **vectors), scores

    def _measure(self, metric: str, loss: str, X: Any, offset: Any, **truth: Any) -> float:
        """A named metric, as an evaluation set would report it under that loss."""
        dataset, margins = self._scored("_margins", X, offset, **truth)
        vectors = dataset.y, dataset.weights, dataset.groups
        no_offset = np.zeros_like(margins)  # the margins include it
        judge = Judge(self._model, Params(objective=loss), dataset.source, *vectors, no_offset)
        judge.scores[:] = (margins if dataset.weights is None else margins[dataset.weights > 0]).T
        return judge.metric(metric).compute()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = self._purpose != "ranking"
        return tags


class Regressor(RegressorMixin, _Estimator):
    """Boosted trees for a numeric target, or for several as the columns of ``y``.

    `docs/parameters.md` lists the parameters. One that is None is left to the library.
    """

    _purpose = "regression"

    @_also_on_dask
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Shape (rows,), or (rows, outputs) for several targets or quantiles."""
        return self._predict(X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R², or the concordance index of a survival model."""
        from sklearn.metrics import r2_score  # a quarter of the start-up time, so not above

        if (loss := self._model.objective) in ("cox", "aft"):
            return self._measure("concordance", loss, X, offset, y=y, sample_weight=sample_weight)
        dataset, prediction = self._scored("predict", X, offset, y=y, sample_weight=sample_weight)
        truth = finite_numbers(dataset.y, "y").T
        if loss == "quantile" and prediction.ndim > 1:
            raise ParameterError("R² is not defined for several quantiles: pass a scoring function")
        return float(r2_score(truth, prediction, sample_weight=dataset.weights))


class Classifier(ClassifierMixin, _Estimator):
    """Boosted trees for class labels, or for several labels a row as columns of 0 and 1.

    `docs/parameters.md` lists the parameters. One that is None is left to the library.
    """

    _purpose = "classification"

    @property
    def classes_(self) -> Array:
        """The labels, in the order of `predict_proba`; with several a row, their positions."""
        model = self._model
        labels = list(model.classes or range(model.forest.n_outputs))
        array = np.array(labels)
        return array if array.tolist() == labels else np.array(labels, object)

    @_also_on_dask
    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """Margins: of shape (rows,) for two classes, where they are log odds of the second."""
        margins = self._margins(X, offset)
        is_pair = self._model.classes is not None and margins.shape[1:] == (2,)
        return margins[:, 1] - margins[:, 0] if is_pair else margins

    @_also_on_dask
    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of each of `classes_`, with shape (rows, classes)."""
        probabilities = self._predict(X, offset)
        if len(self.classes_) == 1:
            return np.ones((len(probabilities), 1))
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities

    @_also_on_dask
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Each row's likeliest label; with several labels a row, 0 or 1 for each."""
        chosen = self._choose(X, offset)
        return chosen if self._model.classes is None else self.classes_[chosen]

    def _choose(self, X: Any, offset: Any) -> Array:
        probabilities = self.predict_proba(X, offset=offset)
        if self._model.classes is None:
            return (probabilities > 0.5).astype(np.int64)
        return probabilities.argmax(axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows whose labels are all predicted rightly."""
        dataset, chosen = self._scored("_choose", X, offset, y=y, sample_weight=sample_weight)
        classes, n_labels = self._model.classes, chosen.size // dataset.n_rows
        if len(dataset.y) != n_labels:
            raise DataError(f"y has {len(dataset.y)} column(s), but had {n_labels} at fit")
        if classes is None:
            right = (chosen == finite_numbers(dataset.y, "y").T).all(axis=1)
        else:
            right = class_positions(dataset.y[0], classes, allow_unseen=True) == chosen
        return float(np.average(right, weights=dataset.weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Ranker(_Estimator):
    """Boosted trees that order the rows of each query. ``groups`` is one query id a row.

    `docs/parameters.md` lists the parameters. One that is None is left to the library.
    """

    _purpose = "ranking"
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"groups": True}

    @_also_on_dask
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """A score for each row: within a query, higher comes first."""
        return self._predict(X, offset)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG of the queries."""
        if groups is None:
            raise DataError(
                "Ranker.score needs groups. In a search or a cross-validation, pass them with "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        return self._measure(
            "ndcg", "lambdarank", X, offset, y=y, sample_weight=sample_weight, groups=groups
        )
