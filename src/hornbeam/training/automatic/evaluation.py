"""Fits a candidate on part of the rows, and scores it on the rest."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hornbeam.errors import DataError
from hornbeam.objectives.metrics import bind_metrics
from hornbeam.public_model import Model
from hornbeam.runtime.team import Team
from hornbeam.training.automatic.candidates import CANDIDATE_LEARNING_RATE
from hornbeam.training.automatic.results import HOLDOUT, CandidateResult
from hornbeam.training.dependence.holdout import (
    PART_COUNT,
    drop_redundant_times,
    interleave_periods,
    split_holdouts,
)
from hornbeam.training.dependence.structure import RowStructure
from hornbeam.training.loop import Run, step_together, team_for
from hornbeam.training.options import TrainingOptions
from hornbeam.training.plan import MAX_ROUNDS, Settings, configure_params
from hornbeam.training.problem import Examples, Problem
from hornbeam.training.progress import Fit
from hornbeam.training.subsets import for_training, gathered, positions_of, sample, subset

MAX_CANDIDATE_ROWS = 250_000
_MAX_CANDIDATE_ROUNDS = 250
_MIN_HELD_ROWS = 5
# Small tables get several hold-outs, until about this many rows have been scored.
_TARGET_HELD_ROWS = 1_500
_CHEAP_CELLS = 1_000_000
# A final fit has more rows, so it overtakes a candidate at this share of the same distance.
_MIN_DISTANCE_SHARE = 0.75
# To add rounds to a model, they must lower the loss by this share, over the held-out row count.
_CHANCE_IMPROVEMENT = 16.0


@dataclass(frozen=True)
class Fold:
    """Rows to fit and rows to score. The sample has ``growth`` times the rows of ``problem``."""

    problem: Problem
    held: Examples
    growth: float

    def with_options(self, options: TrainingOptions) -> "Fold":
        problem = self.problem
        if features := options.pair_features[len(problem.options.pair_features) :]:
            problem = problem.with_features(features)
        return replace(self, problem=replace(problem, options=options))


def draw_sample(problem: Problem, examples: Examples) -> tuple[Examples, float]:
    """Rows in memory for the candidates, and how many times more ``examples`` hold."""
    params = problem.params
    # Drawing classes unevenly takes weights, which a user's metric may not accept.
    class_count = 0 if any(map(callable, params.metric)) else len(problem.classes or ())
    return sample(examples, MAX_CANDIDATE_ROWS, class_count, params.random_state)


def _can_score(fold: Fold) -> bool:
    """A hold-out may lack what a metric needs, such as a class or an event."""
    objective, target = fold.problem.objective, fold.held.target
    if target.total_rows < _MIN_HELD_ROWS:
        return False
    try:
        objective.check(fold.problem.examples.target)
        scores = np.zeros((objective.n_outputs, target.n_rows))
        bind_metrics(fold.problem.params, objective, target, scores, Team(1))[0].compute()
    except DataError:
        return False
    return True


def make_folds(
    problem: Problem, split_structure: RowStructure, interleaves: bool = False
) -> list[Fold]:
    """Hold-outs by ``split_structure``. A table that is too small for one gets none."""
    examples, target = problem.examples, problem.examples.target
    row_count, own_rows = target.total_rows, positions_of(target)
    gather = functools.partial(gathered, target)
    units, times = split_structure.units, split_structure.times
    whole = replace(
        split_structure,
        units=None if units is None else gather(units),
        times=None if times is None else gather(times),
    )
    targets = gather(target.values[0])
    whole = drop_redundant_times(whole, targets)
    labels = None if problem.classes is None else targets.astype(np.intp)
    cell_count = row_count * examples.table.n_features * problem.objective.n_outputs
    # Dependent rows tell less about a loss, so more of them are scored.
    independent_rows = (
        row_count if whole.units is None else np.count_nonzero(np.bincount(whole.units))
    )
    count_by_rows = round(_TARGET_HELD_ROWS * PART_COUNT / independent_rows)
    count = max(
        1, min(count_by_rows if whole.times is None else PART_COUNT, _CHEAP_CELLS // cell_count)
    )
    seed, folds = problem.params.random_state, []
    if interleaves:
        holdouts = interleave_periods(whole, row_count, count, seed)
    else:
        holdouts = split_holdouts(whole, labels, row_count, count, seed)
    for holdout in holdouts:
        is_training = for_training(target, holdout.training[own_rows])
        training = subset(examples, is_training)
        held = subset(examples, holdout.held[own_rows] & ~is_training)
        growth = row_count / training.target.total_rows
        folds.append(Fold(replace(problem, examples=training), held, growth))
    return [fold for fold in folds if _can_score(fold)]


def _get_distance(model: Model) -> float:
    """The rounds of a fit times their learning rate, averaged over any members."""
    parameters = model.parameters
    members = [{**parameters, **member} for member in parameters.get("members", [{"weight": 1}])]
    rate = sum(member["weight"] * member["learning_rate"] for member in members) / len(members)
    return float(parameters["plan"]["n_rounds"] * rate)


class CandidateEvaluator:
    """Evaluates candidates for ``problem``, and keeps the best one's model for Ctrl-C.

    Attributes:
        best_fit: The first fold's fit of the best candidate so far, at its best round.
        best_loss: That candidate's loss.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.best_fit: Fit | None = None
        self.best_loss = math.inf

    def choose_fit(self, final_fit: Fit | None) -> Fit | None:
        """The better of the best candidate and an interrupted final fit."""
        if final_fit is None or self.best_fit is None:
            return final_fit or self.best_fit
        final_distance, distance = (_get_distance(fit.model) for fit in (final_fit, self.best_fit))
        return final_fit if final_distance >= _MIN_DISTANCE_SHARE * distance else self.best_fit

    def _get_loss_to_beat(self, runs: Sequence[Run], folds: Sequence[Fold]) -> float:
        """New rounds must beat ``init_model`` by more than they would by chance."""
        if self._problem.start is None:
            return math.inf
        loss = sum(run.compute_loss() for run in runs) / len(runs)
        # The chance gain of a log-likelihood is absolute, however low the loss is.
        is_likelihood = (
            self._problem.objective.link != "identity" and not runs[0].problem.params.metric
        )
        scale = max(abs(loss), 0.5 * is_likelihood)
        return loss - _CHANCE_IMPROVEMENT * scale / sum(
            fold.held.target.total_rows for fold in folds
        )

    def evaluate_candidate(
        self, folds: Sequence[Fold], settings: Settings, min_rounds: int = 0
    ) -> tuple[CandidateResult, list[float]]:
        """Boost on every fold in step, until the mean of their losses stops falling.

        Returns the result, and that mean after each round, of which ``min_rounds`` or more run.
        """
        params, team = configure_params(self._problem, settings), team_for(folds[0].problem)
        max_rounds = _MAX_CANDIDATE_ROUNDS * CANDIDATE_LEARNING_RATE / params.learning_rate
        runs = [
            Run(replace(fold.problem, params=params), {HOLDOUT: fold.held}, team) for fold in folds
        ]
        loss_to_beat, losses = self._get_loss_to_beat(runs, folds), []

        def should_stop(round_count: int, best_round_count: int, _: float) -> bool:
            losses.append(sum(run.loss() for run in runs) / len(runs))
            stopping_rounds = params.early_stopping_rounds or 12 + best_round_count // 5
            return round_count >= max(min_rounds, best_round_count + stopping_rounds)

        try:
            step_together(runs, min(MAX_ROUNDS, math.ceil(max_rounds)), should_stop)
        finally:
            result = self._record(runs, settings, losses, loss_to_beat)
        return result, losses

    def _record(
        self, runs: Sequence[Run], settings: Settings, losses: list[float], loss_to_beat: float
    ) -> CandidateResult:
        finite_losses = np.nan_to_num([*losses, math.inf], nan=math.inf, posinf=math.inf)
        round_count, loss = int(finite_losses.argmin()) + 1, float(finite_losses.min())
        if loss >= loss_to_beat and self._problem.start is not None:
            round_count, loss = 0, loss_to_beat
        curves = {
            name: np.mean([run.history[HOLDOUT][name][: len(losses)] for run in runs], 0).tolist()
            for name in runs[0].history[HOLDOUT]
        }
        if losses and (loss < self.best_loss or self.best_fit is None):
            self.best_fit, self.best_loss = Fit(runs[0].model(round_count), {HOLDOUT: curves}), loss
        return CandidateResult(settings, round_count, loss, curves)
