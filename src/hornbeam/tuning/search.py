"""`tune`: a search for parameters, on Optuna."""

import math
import numbers
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from hornbeam.errors import ParameterError
from hornbeam.param_values import checked_integer
from hornbeam.params import Params, parse_params
from hornbeam.public_model import Model
from hornbeam.runtime.threads import parallel_for, thread_count
from hornbeam.training.dataset import Dataset
from hornbeam.training.fitting import train
from hornbeam.training.problem import Problem, pose
from hornbeam.tuning import space as built_in
from hornbeam.tuning.studies import open_study
from hornbeam.tuning.validation import (
    Fold,
    check_dataset,
    fit_folds,
    make_folds,
    metrics_on,
    progress_bar,
)

Space = Callable[[optuna.Trial], Mapping[str, Any]]
_DEFAULT_TRIALS = 50
_MOST_ROUNDS = 5_000
_PATIENCE = 50
# Trials are compared when rounds times learning rate reaches a multiple of this, so that a slow
# learner is not pruned for being slow.
_PRUNING_STRIDE = 4
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
_ONLY_FOR_SCORING = ("metric", "early_stopping_rounds")


@dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` returns. ``model`` is ``train(dataset, **params)``.

    ``score`` is the cross-validated ``metric`` of the best trial. Being the best of many, it is
    a little optimistic.
    """

    model: Model
    params: dict[str, Any]
    metric: str
    score: float
    study: optuna.Study

    def __repr__(self) -> str:
        return f"Tuning({self.metric} {self.score:.5g}, params={self.params})"


class _Search:
    """Runs trials, on as many threads as call `work`, until the budget is spent."""

    def __init__(
        self,
        study: optuna.Study,
        folds: Sequence[Fold],
        propose: Space,
        n_trials: float,
        deadline: float,
    ) -> None:
        self._study, self._folds, self._propose = study, folds, propose
        self._sign = -1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1
        self._left = n_trials - len(study.get_trials(False, _FINISHED))
        self._has_result = bool(study.get_trials(False, [TrialState.COMPLETE]))
        self._deadline, self._has_failed = deadline, False
        self._lock = threading.Lock()

    def _must_stop(self) -> bool:
        return self._has_failed or (self._has_result and time.monotonic() > self._deadline)

    def work(self, resources: Mapping[str, Any], bar: Any) -> None:
        """``resources`` are this thread's ``n_jobs`` and ``device``."""
        try:
            while True:
                with self._lock:
                    if self._left <= 0 or self._must_stop():
                        return
                    self._left -= 1
                    trial = self._study.ask()
                self._run(trial, resources)
                bar.update()
        except BaseException:
            self._has_failed = True
            raise

    def _run(self, trial: optuna.Trial, resources: Mapping[str, Any]) -> None:
        state, score = TrialState.FAIL, None
        try:
            score = self._score(trial, resources)
            state = TrialState.COMPLETE
        except optuna.TrialPruned:
            state = TrialState.PRUNED
        except _CutShort:
            pass
        finally:
            self._study.tell(trial, score, state)
        self._has_result |= state == TrialState.COMPLETE

    def _score(self, trial: optuna.Trial, resources: Mapping[str, Any]) -> float:
        params = parse_params({**self._propose(trial), **resources, "verbose": False})
        reported = 0

        def watch(rounds: int, loss: float | None) -> None:
            nonlocal reported
            if self._must_stop():
                raise _CutShort
            step = int(rounds * params.learning_rate / _PRUNING_STRIDE)
            if loss is not None and step > reported and params.boosting != "forest":
                reported = step
                trial.report(self._sign * loss, step)
                if trial.should_prune():
                    raise optuna.TrialPruned

        outcome = fit_folds(self._folds, params, watch)
        trial.set_user_attr("n_rounds", outcome.n_rounds)
        return float(next(iter(outcome.scores.values())).mean())


class _CutShort(Exception):
    """The time ran out, or another trial failed."""


def _proposer(problem: Problem, fixed: Mapping[str, Any], space: Space | None) -> Space:
    """All the settings of a trial."""

    def propose(trial: optuna.Trial) -> dict[str, Any]:
        if trial.user_attrs.get("automatic"):
            return dict(fixed)
        drawn = space(trial) if space else built_in.suggest(trial, problem, fixed)
        if not isinstance(drawn, Mapping):
            raise ParameterError("space must return a dict of parameters")
        if both := sorted(drawn.keys() & fixed.keys()):
            raise ParameterError(f"{both[0]} is both fixed and in the space")
        if "device" in drawn:
            raise ParameterError("device cannot be searched: pass it to tune")
        settings = {**drawn, **fixed}
        if "n_estimators" not in settings:
            rate = settings.get("learning_rate", Params.learning_rate)
            patience = max(_PATIENCE // 2, round(_PATIENCE * 0.05 / rate))
            settings = {"n_estimators": _MOST_ROUNDS, "early_stopping_rounds": patience} | settings
        return settings

    return propose


def _final_settings(best: optuna.trial.FrozenTrial, propose: Space) -> dict[str, Any]:
    settings = dict(propose(best))  # type: ignore[arg-type]
    if (rounds := best.user_attrs["n_rounds"]) is None:
        return settings
    kept = {name: value for name, value in settings.items() if name not in _ONLY_FOR_SCORING}
    return kept | {"n_estimators": rounds}


def _default_folds(dataset: Dataset, params: Params) -> list[Fold]:
    """Enough held-out rows to tell trials apart, and no more."""
    folds = make_folds(dataset, params, 5)
    return folds[-math.ceil(50_000 / dataset.n_rows) :]


def _share_out(params: Params, n_trials: float) -> list[dict[str, Any]]:
    """The resources of each trial that runs at once: one a core, or one a GPU."""
    cores = thread_count(params.n_jobs)
    devices = [params.device] * (cores if params.device == "cpu" else 1)
    if params.device == "cuda":
        from hornbeam.runtime.cuda import count_cards

        devices = [f"cuda:{card}" for card in range(count_cards())]
    count = int(min(len(devices), cores, n_trials))
    return [{"device": device, "n_jobs": cores // count} for device in devices[:count]]


def _check_budget(n_trials: Any, timeout: Any) -> None:
    if n_trials is not None:
        checked_integer("n_trials", n_trials, 1)
    if not (
        timeout is None or (isinstance(timeout, numbers.Real) and 0 < float(timeout) < math.inf)
    ):
        raise ParameterError(f"timeout must be a number of seconds above 0, not {timeout!r}")


def tune(
    dataset: Dataset,
    *,
    n_trials: int | None = None,
    timeout: float | None = None,
    folds: Any = None,
    space: Space | None = None,
    storage: str | os.PathLike[str] | None = None,
    **params: Any,
) -> Tuning:
    """Search for the parameters with the best cross-validated metric, and fit all rows with them.

    The search ends after ``n_trials`` (by default 50, unless there is a timeout) or ``timeout``
    seconds, whichever comes first. ``params`` are held fixed, and ``n_jobs`` trials run at once,
    or with ``device="cuda"`` one on each GPU.

    ``folds`` is as for `cv`. ``space`` takes an Optuna trial and returns parameters, in place of
    the built-in space. ``storage`` is a file that records the trials; the same call resumes.
    """
    started = time.monotonic()
    check_dataset(dataset, "tune")
    _check_budget(n_trials, timeout)
    if not (space is None or callable(space)):
        raise ParameterError("space must be a function that takes an Optuna trial")
    settings = parse_params(params)
    fixed = {name: value for name, value in params.items() if value is not None}
    if settings.n_estimators == "auto" and space is None:
        fixed.pop("n_estimators", None)
    problem = pose(dataset, settings, None, None)
    parts = (
        _default_folds(dataset, settings) if folds is None else make_folds(dataset, settings, folds)
    )
    for fold in parts:
        fold.weighs_classes = True  # or the best trial would be one that ignores them
    first, held = parts[0].pose(settings)
    metric = metrics_on(first, held, np.zeros((held.target.n_rows, first.objective.n_outputs)))[0]
    propose = _proposer(problem, fixed, space)
    budget = n_trials or (math.inf if timeout else _DEFAULT_TRIALS)
    shares = _share_out(settings, budget)
    with open_study(storage, problem, [fold.split for fold in parts], metric, not space) as study:
        if space is None and not study.trials:
            _enqueue_starting_points(study, automatic="n_estimators" not in fixed)
        search = _Search(study, parts, propose, budget, started + (timeout or math.inf))
        with progress_bar(settings.verbose, "trial", None if timeout else int(budget)) as bar:
            parallel_for(lambda at: search.work(shares[at], bar), len(shares), len(shares))
    if not study.get_trials(False, [TrialState.COMPLETE]):
        raise ParameterError("every trial was pruned by the space")
    best = _final_settings(study.best_trial, propose)
    return Tuning(train(dataset, **best), best, metric.name, study.best_value, study)


def _enqueue_starting_points(study: optuna.Study, automatic: bool) -> None:
    """The automatic mode is one, so that tuning never settles for less than it."""
    first, *others = built_in.STARTING_POINTS
    study.enqueue_trial(first)
    if automatic:
        study.enqueue_trial({}, {"automatic": True})
    for point in others:
        study.enqueue_trial(point)
