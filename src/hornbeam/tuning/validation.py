"""`cv`: a fit for each fold, advanced together so that they stop on their mean loss."""

import copy
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from hornbeam.data.vectors import finite_numbers
from hornbeam.errors import DataError, DataTypeError
from hornbeam.objectives.metrics import BoundMetric, bind_metrics
from hornbeam.params import Params, parse_params
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.team import Team
from hornbeam.training.batched import BatchedDataset
from hornbeam.training.dataset import Dataset
from hornbeam.training.evaluation_sets import EvaluationSets
from hornbeam.training.executor import prepare_problem
from hornbeam.training.fitting import fit_problem
from hornbeam.training.loop import Run, step_together, team_for
from hornbeam.training.plan import TrainingPlan, read_given_plan
from hornbeam.training.problem import Examples, Problem, pose
from hornbeam.training.progress import ProgressBar
from hornbeam.training.stopping_metric import apply_class_weights
from hornbeam.tuning.folds import Split, make_splits

# Gets the rounds so far and the best mean loss yet, if there is one. True ends the fits.
Watcher = Callable[[int, float | None], bool | None]
_HELD = "held_out"
_QUIET_SECONDS = 3


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """What `cv` returns.

    ``scores`` has each metric's value in each fold. ``history`` has its mean after each round;
    it is empty, and ``n_rounds`` is None, when each fold chose its own rounds. ``predictions``
    are out of fold: NaN for a row never held out, and the mean for one held out several times.
    """

    scores: dict[str, Array]
    history: dict[str, Array]
    n_rounds: int | None
    predictions: Array
    models: list[Model]
    folds: list[Split]

    @property
    def mean(self) -> dict[str, float]:
        return {metric: float(values.mean()) for metric, values in self.scores.items()}

    def __repr__(self) -> str:
        rounds = "" if self.n_rounds is None else f", {self.n_rounds:,} rounds"
        scores = (
            f"{name} {each.mean():.5g} ± {each.std():.2g}" for name, each in self.scores.items()
        )
        return f"CrossValidation({len(self.folds)} folds{rounds}: {', '.join(scores)})"


class Fold:
    """Its fits see just the training rows, as `train` would. Later fits reuse their bins."""

    def __init__(self, whole: Problem, dataset: Dataset, split: Split, number: int) -> None:
        self._classes, self._dataset = whole.classes, dataset
        self._objective = whole.params.objective
        self.split, self._number = split, number
        self._training: dict[tuple[str, str], Dataset] = {}
        self._lock = threading.Lock()
        self.held = dataset.take(split[1])
        # Whether every metric of the held-out rows takes the class weights.
        self.weighs_classes = False

    def pose(self, params: Params) -> tuple[Problem, Examples]:
        # The fold's own target might suggest another objective than the whole one does.
        params = replace(params, objective=params.objective or self._objective)
        with self._lock:
            # A dataset keeps one binned form, and a search goes to and fro between methods and
            # cards. A copy shares its rows, but not that form.
            form = params.categorical_method, params.device
            if form not in self._training:
                earlier = next(iter(self._training.values()), None)
                self._training[form] = copy.copy(earlier or self._dataset.take(self.split[0]))
            problem = pose(self._training[form], params, None, None)
            if problem.classes != self._classes:
                absent = set(self._classes or ()) - set(problem.classes or ())
                raise DataError(
                    f"fold {self._number} has no training row of the class {min(absent)!r}: use "
                    "other folds, or merge the rare classes"
                )
            key = params.categorical_features, params.special_values
            held = self.held.remember(
                f"held out on {params.device}", key, lambda: problem.evaluation_examples(self.held)
            )
        if self.weighs_classes:
            held = replace(held, target=apply_class_weights(problem, held.target))
        return problem, held


def _predict(model: Model, rows: Dataset, raw: bool, n_jobs: int | None) -> Array:
    offset = None if rows.offset is None else finite_numbers(rows.offset, "offset").T
    source = replace(rows.source, is_synthetic=True)  # unseen levels are expected of a fold
    return model.predict(source, raw=raw, offset=offset, n_jobs=n_jobs)


@dataclass(frozen=True)
class Outcome:
    """The folds' fits, and the ``scores`` of their held-out rows. The first metric decides."""

    models: Callable[[], list[Model]]
    scores: dict[str, Array]
    n_rounds: int | None = None
    history: dict[str, Array] = field(default_factory=dict)


def make_folds(dataset: Dataset, params: Params, folds: Any) -> list[Fold]:
    dataset = dataset.read_current()
    whole = pose(dataset, params, None, None)
    splits, notices = make_splits(dataset, params, folds)
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return [Fold(whole, dataset, split, number) for number, split in enumerate(splits)]


def metrics_on(problem: Problem, held: Examples, margins: Array) -> list[BoundMetric]:
    scores = margins.reshape(held.target.n_rows, -1).T.copy()
    return bind_metrics(problem.params, problem.objective, held.target, scores, Team(1))


def _fit_apart(folds: Sequence[Fold], params: Params, watch: Watcher) -> Outcome:
    """An automatic fit stops on a hold-out of its own, so the fold's rows stay unseen."""
    models, scores = [], []
    for fold in folds:
        problem, held = fold.pose(params)
        callbacks = [lambda progress: watch(progress.rounds, None)]
        models.append(fit_problem(problem, EvaluationSets(), callbacks).model)
        margins = _predict(models[-1], fold.held.weighted_rows(), True, params.n_jobs)
        scores.append({each.name: each.compute() for each in metrics_on(problem, held, margins)})
    by_metric = {name: np.array([each[name] for each in scores]) for name in scores[0]}
    return Outcome(lambda: models, by_metric)


def _fit_together(folds: Sequence[Fold], params: Params, rounds: int, watch: Watcher) -> Outcome:
    posed = [fold.pose(params) for fold in folds]
    team, stopping_rounds = team_for(posed[0][0]), params.early_stopping_rounds
    weighs_classes = bool(stopping_rounds) and not folds[0].weighs_classes
    plan = cast(TrainingPlan, read_given_plan(posed[0][0]))  # a number of rounds states one
    runs = [
        Run(
            prepare_problem(problem, plan)[0],
            {_HELD: held},
            team,
            weighs_classes,
        )
        for problem, held in posed
    ]

    def stops(done: int, best_rounds: int, best_loss: float) -> object:
        return watch(done, best_loss) or (stopping_rounds and done - best_rounds >= stopping_rounds)

    best_rounds, _ = step_together(runs, rounds, stops)
    kept = best_rounds if stopping_rounds else runs[0].rounds
    curves = {
        name: np.array([run.history[_HELD][name] for run in runs])
        for name in runs[0].history[_HELD]
    }
    return Outcome(
        lambda: [run.model(kept) for run in runs],
        {name: curve[:, kept - 1] for name, curve in curves.items()},
        kept,
        {name: curve.mean(axis=0) for name, curve in curves.items()},
    )


def fit_folds(folds: Sequence[Fold], params: Params, watch: Watcher) -> Outcome:
    if isinstance(params.n_estimators, str):
        return _fit_apart(folds, params, watch)
    return _fit_together(folds, params, params.n_estimators, watch)


def _out_of_fold(folds: Sequence[Fold], models: list[Model], n_rows: int, params: Params) -> Array:
    parts = [
        _predict(model, fold.held, False, params.n_jobs)
        for fold, model in zip(folds, models, strict=True)
    ]
    rows = np.concatenate([fold.split[1] for fold in folds])
    totals = np.zeros((n_rows, *parts[0].shape[1:]))
    np.add.at(totals, rows, np.concatenate(parts))
    counts = np.bincount(rows, minlength=n_rows)
    return (totals.T / np.where(counts, counts, np.nan)).T


def progress_bar(verbose: bool | None, unit: str, total: int | None) -> Any:
    from tqdm import tqdm

    hidden, delay = not ProgressBar(verbose, total).wanted, 0 if verbose else _QUIET_SECONDS
    return tqdm(total=total, unit=unit, desc="hornbeam", disable=hidden, delay=delay)


def check_dataset(dataset: Any, caller: str) -> None:
    if not isinstance(dataset, Dataset):
        raise DataTypeError(f"{caller} takes a Dataset: call {caller}(Dataset(X, y), ...)")
    if isinstance(dataset, BatchedDataset):
        raise DataError(
            f"{caller} needs the rows in memory, so it cannot take a dataset of batches"
        )


def cv(dataset: Dataset, *, folds: Any = 5, **params: Any) -> CrossValidation:
    """Cross-validate the fit that ``train(dataset, **params)`` would make.

    ``folds`` is a number, a scikit-learn splitter, or a list of (training rows, held-out rows).
    With a number, folds are stratified by class and keep the dataset's groups whole; if it has
    times, each trains on the past only. With a number of rounds, ``early_stopping_rounds``
    follows the mean of the folds.
    """
    check_dataset(dataset, "cv")
    settings = parse_params(params)
    parts = make_folds(dataset, settings, folds)
    with progress_bar(settings.verbose, "round", None) as bar:

        def watch(rounds: int, loss: float | None) -> None:
            bar.update()

        outcome = fit_folds(parts, replace(settings, verbose=False), watch)
    models = outcome.models()
    return CrossValidation(
        outcome.scores,
        outcome.history,
        outcome.n_rounds,
        _out_of_fold(parts, models, dataset.n_rows, settings),
        models,
        [fold.split for fold in parts],
    )
