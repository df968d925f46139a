"""LightGBM's `train` and `cv`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sklearn.model_selection import GroupKFold

from hornbeam.compat.folds import fold_data, fold_rows
from hornbeam.compat.lightgbm.booster import Booster, CVBooster
from hornbeam.compat.lightgbm.callback import (
    CallbackEnv,
    EarlyStopException,
    Scores,
    early_stopping,
    record_evaluation,
)
from hornbeam.compat.lightgbm.dataset import Dataset
from hornbeam.compat.lightgbm.parameters import LIGHTGBM
from hornbeam.compat.lightgbm.translation import translate
from hornbeam.compat.trainer import Trainer, over_folds
from hornbeam.compat.vocabulary import Settings, listed
from hornbeam.errors import DataTypeError, ParameterError
from hornbeam.public_model import Model


def _require_datasets(*sets: Any) -> None:
    for each in sets:
        if not isinstance(each, Dataset):
            raise DataTypeError(f"expected a Dataset, not {type(each).__name__}")


def _settings(params: Mapping[str, Any], rows: Dataset, rounds: int) -> Settings:
    """A number of rounds in ``params`` overrides the argument."""
    values = LIGHTGBM.defaults | LIGHTGBM.read({"num_boost_round": rounds})
    values |= LIGHTGBM.read(rows.params) | LIGHTGBM.read(params)
    if values["num_iterations"] < 1:
        raise ParameterError(f"num_boost_round must be above 0, not {values['num_iterations']}")
    if values["categorical_feature"] is not None and not rows.categorical_columns():
        rows.set_categorical_feature(values["categorical_feature"])
    return values


def _starting_model(init_model: Any) -> Model | None:
    if isinstance(init_model, str | os.PathLike):
        init_model = Booster(model_file=init_model)
    if not (init_model is None or isinstance(init_model, Booster)):
        raise ParameterError("init_model must be a Booster or the path of a model file")
    return None if init_model is None else init_model.model


def _boost(
    model: Booster | CVBooster,
    trainers: Sequence[Trainer],
    evaluate: Callable[[], Scores],
    params: Mapping[str, Any],
    values: Settings,
    callbacks: Sequence[Any],
    first: int,
) -> Scores:
    """Returns the scores of the best round if a callback stopped at one, or else of the last."""
    stopping = early_stopping(
        values["early_stopping_round"],
        values["first_metric_only"],
        values["verbosity"] > 0,
        values["early_stopping_min_delta"],
    )
    ordered = sorted([*callbacks, stopping], key=lambda each: getattr(each, "order", -1))
    before = [each for each in ordered if getattr(each, "before_iteration", False)]
    after = [each for each in ordered if each not in before]
    params, stop = dict(params), first + values["num_iterations"]
    with trainers[0].run.team:
        for iteration in range(first, stop):
            for callback in before:
                callback(CallbackEnv(model, params, iteration, first, stop, None))
            for trainer in trainers:
                trainer.run.step()
            scores = evaluate()
            try:
                for callback in after:
                    callback(CallbackEnv(model, params, iteration, first, stop, scores))
            except EarlyStopException as stopped:
                model.best_iteration = stopped.best_iteration + 1
                return stopped.best_score
    return scores


def train(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    valid_names: Any = None,
    feval: Any = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Sequence[Any] | None = None,
) -> Booster:
    """The rounds after an early stop's best are dropped, unless ``keep_training_booster``."""
    valid_sets, judges = listed(valid_sets), listed(feval)
    _require_datasets(train_set, *valid_sets)
    values = _settings(params, train_set, num_boost_round)
    trainer = Trainer(translate(values, train_set), train_set, _starting_model(init_model))
    booster = Booster.following(trainer, params)
    names = dict(enumerate([valid_names] if isinstance(valid_names, str) else valid_names or ()))
    if train_set in valid_sets:
        booster.train_data_name = names.get(valid_sets.index(train_set), "training")
        trainer.watch(booster.train_data_name, train_set, strict=False)
    for at, rows in enumerate(valid_sets):
        if rows is not train_set:
            trainer.watch(names.get(at, f"valid_{at}"), rows, strict=False)

    def evaluate() -> Scores:
        return trainer.evaluate(judges)

    best = _boost(booster, [trainer], evaluate, params, values, callbacks or (), trainer.rounds)
    for data, metric, value, *_ in best:
        booster.best_score.setdefault(data, {})[metric] = value
    booster.finish(keep_training_booster)
    return booster


def cv(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: Any = None,
    feval: Any = None,
    init_model: Any = None,
    fpreproc: Callable[..., Any] | None = None,
    seed: int = 0,
    callbacks: Sequence[Any] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
) -> dict[str, Any]:
    """Returns lists such as ``"valid l2-mean"`` and ``"valid l2-stdv"``, up to the best round."""
    _require_datasets(train_set)
    values, start = _settings(params, train_set, num_boost_round), _starting_model(init_model)
    if folds is None and values["objective"] == "lambdarank":
        folds = GroupKFold(nfold)
    pairs = fold_rows(train_set, folds, nfold, stratified, shuffle, seed)
    trainers: list[Trainer] = []
    for rows, held, own_params in fold_data(train_set, pairs, params, fpreproc):
        own = _settings(own_params, rows, num_boost_round)
        recipe = translate(own if metrics is None else own | {"metric": metrics}, rows)
        trainers.append(Trainer(recipe, rows, start, trainers[0].run.team if trainers else None))
        if eval_train_metric:
            trainers[-1].watch("train", rows, strict=False)
        trainers[-1].watch("valid", held, strict=False)
    model = CVBooster([Booster.following(trainer, params) for trainer in trainers])

    def evaluate() -> Scores:
        return over_folds([trainer.evaluate(listed(feval)) for trainer in trainers])

    history: dict[str, dict[str, list[float]]] = {}
    recording = [*(callbacks or ()), record_evaluation(history)]
    _boost(model, trainers, evaluate, params, values, recording, 0)
    best = model.best_iteration if model.best_iteration > 0 else None
    results: dict[str, Any] = {
        f"{data} {metric}": scores[:best]
        for data, by_metric in history.items()
        for metric, scores in by_metric.items()
    }
    if return_cvbooster:
        for booster, trainer in zip(model.boosters, trainers, strict=True):
            booster.best_iteration = trainer.earlier_rounds + best if best else -1
            booster.finish(keep_later_rounds=True)
        results["cvbooster"] = model
    return results
