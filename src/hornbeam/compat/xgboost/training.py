"""XGBoost's `train` and `cv`."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from hornbeam.compat.folds import fold_data, fold_rows
from hornbeam.compat.trainer import CrossScore, Score, Trainer, over_folds
from hornbeam.compat.vocabulary import Settings, listed
from hornbeam.compat.xgboost.booster import Booster, ModelSource
from hornbeam.compat.xgboost.callback import (
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
)
from hornbeam.compat.xgboost.matrix import DMatrix
from hornbeam.compat.xgboost.parameters import read_params
from hornbeam.compat.xgboost.translation import translate
from hornbeam.errors import DataTypeError, ParameterError

Function = Callable[..., Any]


def _require_matrices(*matrices: Any) -> None:
    for each in matrices:
        if not isinstance(each, DMatrix):
            raise DataTypeError(f"expected a DMatrix, not {type(each).__name__}")


def _settings(params: Any, rows: DMatrix) -> Settings:
    return read_params({"max_bin": getattr(rows, "max_bin", None)}) | read_params(params)


def _scores(trainer: Trainer, custom_metric: Function | None, raw: bool) -> list[Score]:
    """XGBoost's functions return (name, value), or a list of those, and no direction."""
    if custom_metric is None:
        return trainer.evaluate([])
    gives_class = trainer.recipe.name == "multi:softmax" and not raw

    def judge(predicted: Any, rows: DMatrix) -> list[tuple[Any, ...]]:
        returned = custom_metric(1.0 * predicted.argmax(axis=1) if gives_class else predicted, rows)
        return [(*pair, False) for pair in (returned if isinstance(returned, list) else [returned])]

    return trainer.evaluate([judge], raw)


def _with_built_ins(
    callbacks: Any, period: Any, show_stdv: bool, patience: int | None, maximize: bool | None
) -> list[TrainingCallback]:
    chosen = listed(callbacks)
    if not all(isinstance(each, TrainingCallback) for each in chosen):
        raise ParameterError("each callback must be a TrainingCallback of this module")
    if period:
        chosen.append(EvaluationMonitor(period=int(period), show_stdv=show_stdv))
    if patience:
        chosen.append(EarlyStopping(rounds=patience, maximize=maximize))
    return chosen


def _boost(
    model: Any,
    trainers: Sequence[Trainer],
    evaluate: Callable[[], Sequence[Score | CrossScore]],
    rounds: int,
    callbacks: Sequence[TrainingCallback],
) -> tuple[Any, EvalsLog, bool]:
    """Returns the model that the callbacks leave, the scores, and whether one stopped it."""
    history: EvalsLog = {}
    is_stopped = False
    for callback in callbacks:
        model = callback.before_training(model)
    with trainers[0].run.team:
        for epoch in range(rounds):
            if any(each.before_iteration(model, epoch, history) for each in callbacks):
                break
            for trainer in trainers:
                trainer.run.step()
            for data, metric, value, _, *deviation in evaluate():
                values = history.setdefault(data, {}).setdefault(metric, [])
                values.append((value, *deviation) if deviation else value)
            if is_stopped := any(each.after_iteration(model, epoch, history) for each in callbacks):
                break
    for callback in callbacks:
        model = callback.after_training(model)
    return model, history, is_stopped


def train(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: Function | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Booster | ModelSource | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Function | None = None,
) -> Booster:
    """The booster keeps the rounds after an early stop's best. ``xgb_model`` lends its settings."""
    evals = list(evals or ())
    _require_matrices(dtrain, *(rows for rows, _ in evals))
    start = Booster(model_file=xgb_model) if not isinstance(xgb_model, Booster) else xgb_model
    settings = start.params | _settings(params, dtrain)
    recipe = translate(settings, dtrain, obj)
    trainer = Trainer(recipe, dtrain, None if xgb_model is None else start.model)
    for rows, name in evals:
        trainer.watch(name, rows, strict=True)
    booster, history, _ = _boost(
        Booster.following(trainer, settings),
        [trainer],
        lambda: _scores(trainer, custom_metric, raw=obj is not None),
        num_boost_round,
        _with_built_ins(callbacks, verbose_eval, False, early_stopping_rounds, maximize),
    )
    if evals_result is not None:
        evals_result.update(history)
    booster.finish()
    return booster


class Fold:
    def __init__(self, trainer: Trainer, dtest: DMatrix, settings: Settings) -> None:
        self.dtrain, self.dtest = trainer.rows, dtest
        self.bst = Booster.following(trainer, settings)


class Folds:
    """The model that callbacks see in `cv`."""

    def __init__(self, cvfolds: list[Fold]) -> None:
        self.cvfolds = cvfolds

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()

    @property
    def best_iteration(self) -> int:
        return self.cvfolds[0].bst.best_iteration


def cv(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    *,
    stratified: bool = False,
    folds: Any = None,
    metrics: Any = (),
    obj: Function | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Function | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: Function | None = None,
) -> Any:
    """Returns columns such as ``test-rmse-mean`` and ``test-rmse-std``, up to an early stop's best.

    They are a pandas frame if ``as_pandas`` and pandas is installed, and otherwise a dict.
    """
    _require_matrices(dtrain)
    pairs = fold_rows(dtrain, folds, nfold, stratified, shuffle or stratified, seed)
    trainers: list[Trainer] = []
    model = Folds([])
    for rows, held, own_params in fold_data(dtrain, pairs, read_params(params), fpreproc):
        settings = _settings(own_params, rows) | read_params({"eval_metric": metrics})
        team = trainers[0].run.team if trainers else None
        trainers.append(Trainer(translate(settings, rows, obj), rows, None, team))
        trainers[-1].watch("train", rows, strict=True)
        trainers[-1].watch("test", held, strict=True)
        model.cvfolds.append(Fold(trainers[-1], held, settings))
    _, history, is_stopped = _boost(
        model,
        trainers,
        lambda: over_folds([_scores(each, custom_metric, obj is not None) for each in trainers]),
        num_boost_round,
        _with_built_ins(callbacks, verbose_eval, show_stdv, early_stopping_rounds, maximize),
    )
    kept = getattr(model, "best_iteration", num_boost_round) + 1 if is_stopped else None
    names = [(data, metric) for data, by_metric in history.items() for metric in by_metric]
    names.sort(key=lambda pair: pair[1] not in trainers[0].recipe.measures)
    columns = {
        f"{data}-{metric}-{name}": [pair[at] for pair in history[data][metric][:kept]]
        for data, metric in names
        for at, name in enumerate(("mean", "std"))
    }
    if as_pandas and importlib.util.find_spec("pandas"):
        return importlib.import_module("pandas").DataFrame(columns)
    return columns
