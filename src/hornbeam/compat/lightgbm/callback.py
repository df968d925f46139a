"""LightGBM's callbacks. Each is called with a `CallbackEnv`, in ascending ``order``."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hornbeam.compat.lightgbm.parameters import LIGHTGBM
from hornbeam.compat.trainer import Best, CrossScore, Score
from hornbeam.compat.vocabulary import numbers_in
from hornbeam.errors import ParameterError

Scores = Sequence[Score | CrossScore]


@dataclass
class CallbackEnv:
    model: Any
    params: dict[str, Any]
    iteration: int
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: Any


class EarlyStopException(Exception):
    """Raise it in a callback to stop training. ``best_iteration`` counts from 0."""

    def __init__(self, best_iteration: int, best_score: Scores) -> None:
        super().__init__(best_iteration, best_score)
        self.best_iteration, self.best_score = best_iteration, best_score


def _line(iteration: int, scores: Scores, show_stdv: bool = True) -> str:
    cells = [
        f"{score.dataset_name}'s {score.metric_name}: {score.metric_value:g}"
        + (f" + {score.metric_std_dev:g}" if show_stdv and isinstance(score, CrossScore) else "")
        for score in scores
    ]
    return "\t".join([f"[{iteration + 1}]", *cells])


@dataclass(eq=False)
class log_evaluation:
    """Prints the scores every ``period`` rounds."""

    period: int = 1
    show_stdv: bool = True
    order = 10

    def __call__(self, env: CallbackEnv) -> None:
        if (
            self.period > 0
            and env.evaluation_result_list
            and (env.iteration + 1) % self.period == 0
        ):
            print(_line(env.iteration, env.evaluation_result_list, self.show_stdv))


@dataclass(eq=False)
class record_evaluation:
    """Fills ``eval_result`` with ``{set: {metric: values}}``."""

    eval_result: dict[str, dict[str, list[float]]]
    order = 20

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration:
            self.eval_result.clear()
        for score in env.evaluation_result_list:
            values = {"": score.metric_value}
            if isinstance(score, CrossScore):
                values = {"-mean": score.metric_value, "-stdv": score.metric_std_dev}
            metrics = self.eval_result.setdefault(score.dataset_name, {})
            for suffix, value in values.items():
                metrics.setdefault(score.metric_name + suffix, []).append(value)


@dataclass(eq=False)
class early_stopping:
    """Stops once any metric on any validation set has not improved for ``stopping_rounds``."""

    stopping_rounds: int
    first_metric_only: bool = False
    verbose: bool = True
    min_delta: float | list[float] = 0.0
    order = 30

    def _begin(self, env: CallbackEnv) -> None:
        scores = env.evaluation_result_list
        if not scores:
            raise ParameterError("early stopping needs at least one validation set and metric")
        metrics = list(dict.fromkeys(score.metric_name for score in scores))
        deltas = numbers_in("min_delta", self.min_delta) or [0.0]
        if len(deltas) not in (1, len(metrics)) or min(deltas) < 0:
            raise ParameterError("min_delta must be 0 or more: one number, or one for each metric")
        training = "train" if isinstance(scores[0], CrossScore) else env.model.train_data_name
        self._bests = {
            at: Best(score.maximize, deltas[metrics.index(score.metric_name) % len(deltas)])
            for at, score in enumerate(scores)
            if score.dataset_name != training
            and (score.metric_name == metrics[0] or not self.first_metric_only)
        }
        self._best_scores: dict[int, Scores] = {}
        boosting = [name for name in env.params if LIGHTGBM.main_names.get(name) == "boosting"]
        if not self._bests or "dart" in map(env.params.get, boosting):
            self._bests = {}
            warnings.warn(
                "early stopping is off with dart, or with only the training set", stacklevel=2
            )
        elif self.verbose:
            print(
                f"Training until validation scores don't improve for {self.stopping_rounds} rounds"
            )

    def __call__(self, env: CallbackEnv) -> None:
        if self.stopping_rounds <= 0:
            return
        if env.iteration == env.begin_iteration:
            self._begin(env)
        for at, best in self._bests.items():
            if best.improves(env.evaluation_result_list[at].metric_value, env.iteration):
                self._best_scores[at] = env.evaluation_result_list
            is_stale = env.iteration - best.iteration >= self.stopping_rounds
            if is_stale or env.iteration == env.end_iteration - 1:
                if self.verbose:
                    why = (
                        "Early stopping, best" if is_stale else "Did not meet early stopping. Best"
                    )
                    print(f"{why} iteration is:\n{_line(best.iteration, self._best_scores[at])}")
                raise EarlyStopException(best.iteration, self._best_scores[at])
