"""One fit, advanced a round at a time, with its evaluation sets reported in the peers' terms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from hornbeam.compat.recipe import Recipe, pose
from hornbeam.compat.rows import Rows
from hornbeam.engines.choice import working_on
from hornbeam.errors import DataError
from hornbeam.model.scoring import Scorer
from hornbeam.objectives.custom import rows_first
from hornbeam.objectives.named_metrics import Request
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.team import Team
from hornbeam.training.booster import Booster
from hornbeam.training.loop import Run
from hornbeam.training.problem import Examples

# A user's metric: from predictions and their rows to (name, value, higher is better), or a list.
Judge = Callable[[Array, Any], Any]


class Score(NamedTuple):
    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool


class CrossScore(NamedTuple):
    """The mean and deviation of a `Score` over folds."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool
    metric_std_dev: float


class Trainer:
    """Step it inside ``with trainer.run.team``."""

    def __init__(
        self, recipe: Recipe, rows: Rows, start: Scorer | None, team: Team | None = None
    ) -> None:
        self.recipe, self.rows = recipe, rows
        self.run = Run(pose(recipe, rows, start), {}, team)
        self.earlier_rounds = start.n_rounds if start else 0
        self._watched: list[tuple[Rows, Request, dict[str, Any]]] = []

    @property
    def rounds(self) -> int:
        return self.earlier_rounds + self.run.rounds

    def watch(self, name: str, rows: Rows, strict: bool) -> None:
        """Add an evaluation set, before the first round. ``strict`` is that of `aligned`."""
        problem, booster = self.run.problem, cast(Booster, self.run.booster)  # never a blend
        target, processor = rows.target(self.recipe.kind[0]), booster.processor
        if len(target.values) != len(problem.examples.target.values):
            raise DataError(f"evaluation set {name!r} has another number of label columns")
        problem.objective.check(target)
        is_trained_on = rows is self.rows and target.n_rows == problem.examples.target.n_rows
        with working_on(problem.params.device):
            if is_trained_on and problem.params.boosting == "plain":
                scores = booster.scores
            else:
                table = rows.encode(problem.schema, strict)
                scores = booster.follow(Examples(table, target, rows.shift(booster.base_margin)))
            request = Request(name, problem.params, problem.objective, target, scores, processor)
            bound = {metric: bind(request) for metric, bind in self.recipe.measures.items()}
        self._watched.append((rows, request, bound))

    def evaluate(self, judges: Sequence[Judge], raw: bool = False) -> list[Score]:
        """``judges`` get margins if ``raw``."""
        scores = []
        for rows, request, bound in self._watched:
            with working_on(request.params.device):
                found = [(name, compute(), higher) for name, (compute, higher) in bound.items()]
                for judge in judges:
                    lines = request.scores if raw else request.predictions()
                    returned = judge(rows_first(request.processor.fetch(lines)), rows)
                    found += returned if isinstance(returned, list) else [returned]
            scores += [
                Score(request.name, name, float(value), bool(higher))
                for name, value, higher in found
            ]
        return scores

    def model(self) -> Model:
        model, start = self.run.model(), self.run.problem.start
        gain = model.forest.gain.copy()
        gain[len(start.forest.gain) if start else 0 :] /= self.recipe.steepness
        return replace(
            model,
            forest=replace(model.forest, gain=gain),
            objective=self.recipe.kind[0],
            link=self.recipe.kind[1],
            needs_offset=False,
            parameters={**model.parameters, "source_objective": self.recipe.name},
        )


def over_folds(by_fold: Sequence[Sequence[Score]]) -> list[CrossScore]:
    averaged = []
    for scores in zip(*by_fold, strict=True):
        data, metric, _, maximize = scores[0]
        values = np.array([score.metric_value for score in scores])
        averaged.append(
            CrossScore(data, metric, values.mean().item(), maximize, values.std().item())
        )
    return averaged


class Best:
    """The best value of a metric so far, counting only gains of more than ``margin``."""

    def __init__(self, maximize: bool, margin: float) -> None:
        self.sign, self.margin = -1 if maximize else 1, margin
        self.value, self.iteration = np.nan, -1

    def improves(self, value: float, iteration: int) -> bool:
        better = self.iteration < 0 or self.sign * (self.value - value) > self.margin
        if better:
            self.value, self.iteration = value, iteration
        return better
