"""XGBoost's callbacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hornbeam.compat.trainer import Best
from hornbeam.errors import ParameterError

# {set: {metric: values}}. In `cv`, each value is a mean and a deviation.
EvalsLog = dict[str, dict[str, list[Any]]]


class TrainingCallback:
    """Override any of these. Returning True from a round's hook stops the training."""

    EvalsLog = EvalsLog

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False


@dataclass(eq=False, kw_only=True)
class EvaluationMonitor(TrainingCallback):
    """Prints the scores every ``period`` rounds, and those of the last."""

    period: int = 1
    show_stdv: bool = False
    logger: Callable[[str], Any] = print
    _unprinted = ""

    def _number(self, value: Any) -> str:
        numbers = value[: 1 + self.show_stdv] if isinstance(value, tuple) else [value]
        return "+".join(f"{each:.5f}" for each in numbers)

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        cells = [
            f"\t{data}-{metric}:{self._number(values[-1])}"
            for data, metrics in evals_log.items()
            for metric, values in metrics.items()
        ]
        self._unprinted = f"[{epoch}]{''.join(cells)}" if cells else ""
        if epoch % self.period == 0:
            self.after_training(model)
        return False

    def after_training(self, model: Any) -> Any:
        if self._unprinted:
            self.logger(self._unprinted)
        self._unprinted = ""
        return model


@dataclass(eq=False, kw_only=True)
class EarlyStopping(TrainingCallback):
    """Stops after ``rounds`` without improvement, by default in the last metric on the last set."""

    rounds: int
    metric_name: str | None = None
    data_name: str | None = None
    maximize: bool | None = None
    save_best: bool = False
    min_delta: float = 0.0

    def before_training(self, model: Any) -> Any:
        if self.min_delta < 0:
            raise ParameterError("min_delta must be 0 or more")
        if self.save_best and hasattr(model, "cvfolds"):
            raise ParameterError("save_best does not apply to cv, which returns no model")
        self._earlier_rounds = model.num_boosted_rounds()
        self._best: Best | None = None
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if not evals_log:
            raise ParameterError("early stopping needs at least one evaluation set and metric")
        metrics = evals_log[_chosen("data_name", self.data_name, list(evals_log))]
        name = _chosen("metric_name", self.metric_name, list(metrics))
        if self._best is None:
            rises = name.startswith(("auc", "pre", "map", "ndcg")) and name != "mape"
            self._best = Best(rises if self.maximize is None else self.maximize, self.min_delta)
        latest, epoch = metrics[name][-1], epoch + self._earlier_rounds
        if self._best.improves(latest[0] if isinstance(latest, tuple) else latest, epoch):
            model.set_attr(best_iteration=epoch, best_score=self._best.value)
        return epoch - self._best.iteration >= self.rounds

    def after_training(self, model: Any) -> Any:
        if not self.save_best or self._best is None:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(**model.attributes())
        return best


def _chosen(parameter: str, name: str | None, names: list[str]) -> str:
    if name and name not in names:
        raise ParameterError(f"{parameter} cannot be {name!r}: the choices are {names}")
    return name or names[-1]
