"""The boosting loop: rounds, evaluation, early stopping and callbacks."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from hornbeam.engines.choice import working_on
from hornbeam.model.rerouting import balance_unseen_categories
from hornbeam.objectives.metrics import BoundMetric, bind_metrics
from hornbeam.public_model import Model
from hornbeam.runtime.team import Team
from hornbeam.runtime.threads import thread_count
from hornbeam.training.blend import Blend
from hornbeam.training.booster import Booster
from hornbeam.training.dart import Dart
from hornbeam.training.journal import Journal
from hornbeam.training.ordered import Ordered
from hornbeam.training.problem import Examples, Problem
from hornbeam.training.profiling import add_reference_values, mark_missing_features
from hornbeam.training.progress import Callback, Fit, History, Interrupted, Progress, ProgressBar
from hornbeam.training.random_forest import RandomForest
from hornbeam.training.record import record
from hornbeam.training.stopping_metric import bind_relative_metric, bind_weighted_metric

_BOOSTERS: dict[str, type[Booster]] = {
    "plain": Booster,
    "ordered": Ordered,
    "dart": Dart,
    "forest": RandomForest,
}


# Scanning a column's bins takes about as long as sweeping this many of its rows.
_ROWS_A_SCAN = 1_500
_CELLS_A_THREAD = 50_000


def team_for(problem: Problem) -> Team:
    """Fewer threads for a small table, whose steps are hardly longer than a hand-over."""
    table = problem.examples.table
    work = table.n_features * (table.n_rows + _ROWS_A_SCAN)
    return Team(min(thread_count(problem.params.n_jobs), max(1, work // _CELLS_A_THREAD)))


class Run:
    """A fit that its caller advances a round at a time, inside ``with run.team``.

    Every setting is used as it stands in ``problem.params``. `loss` follows the last of the
    ``evaluations``. If ``weighs_classes``, that set lacks the class weights, and `loss` adds them.
    """

    def __init__(
        self,
        problem: Problem,
        evaluations: Mapping[str, Examples],
        team: Team | None = None,
        weighs_classes: bool = False,
    ) -> None:
        self.problem, self.team = problem, team or team_for(problem)
        with working_on(problem.params.device):
            self._begin(evaluations, weighs_classes)

    def _begin(self, evaluations: Mapping[str, Examples], weighs_classes: bool) -> None:
        problem = self.problem
        kind = Blend if problem.members else _BOOSTERS[problem.params.boosting]
        self.booster: Booster | Blend = kind(problem, self.team)
        self.advance: Callable[[], None] = self.booster.advance
        self.scores = {name: self.booster.follow(each) for name, each in evaluations.items()}
        self.history: History = {}
        self._tracked: list[tuple[BoundMetric, list[float]]] = []
        last_name, processor = next(reversed(list(evaluations)), None), self.booster.processor
        for name, examples in evaluations.items():
            arguments = examples.target, self.scores[name], processor
            metrics = bind_metrics(problem.params, problem.objective, *arguments)
            deciding = None
            if name == last_name:
                deciding = bind_relative_metric(problem, *arguments)
                deciding = deciding or (
                    bind_weighted_metric(problem, *arguments) if weighs_classes else None
                )
            metrics += [deciding] if deciding else []
            self.history[name] = {metric.name: [] for metric in metrics}
            self._tracked += [(metric, self.history[name][metric.name]) for metric in metrics]
            self._deciding = self._tracked[-1 if deciding else -len(metrics)]
        self._schema = self.booster.features.schema
        if problem.options.rules_version > 1:
            self._schema = add_reference_values(self._schema, problem.examples)

    @property
    def rounds(self) -> int:
        return self.booster.rounds

    def step(self) -> None:
        with working_on(self.problem.params.device):
            self.advance()
            for metric, values in self._tracked:
                values.append(metric.compute())

    def loss(self) -> float:
        """The deciding metric after the last round, signed so that lower is better."""
        if not self._tracked:
            return math.inf
        metric, values = self._deciding
        return -values[-1] if metric.higher_is_better else values[-1]

    def compute_loss(self) -> float:
        """`loss`, also before the first round."""
        metric, _ = self._deciding
        with working_on(self.problem.params.device):
            return -metric.compute() if metric.higher_is_better else metric.compute()

    def model(self, rounds: int | None = None) -> Model:
        """The model of the first ``rounds`` rounds, or of all."""
        problem, schema, start = self.problem, self._schema, self.problem.start
        rounds = self.rounds if rounds is None else rounds
        forest, link = self.booster.forest(rounds), start.link if start else problem.objective.link
        if problem.options.rules_version > 1:
            if link == "logit":  # only a scorecard asks
                schema = mark_missing_features(
                    schema, self.booster.get_trees(rounds), start.schema if start else None
                )
            if problem.options.balance_unseen:
                forest = balance_unseen_categories(
                    forest, schema, start.forest.n_trees if start else 0
                )
        return Model(
            schema=schema,
            forest=forest,
            objective=problem.objective.name,
            link=link,
            classes=problem.classes,
            needs_offset=problem.examples.offset is not None,
            parameters=record(problem, rounds),
        )


def step_together(
    runs: Sequence[Run], rounds: int, stops: Callable[[int, int, float], object]
) -> tuple[int, float]:
    """Advance runs that share a team. Returns the round of their least mean loss, and that loss.

    After each round, ``stops`` is asked with the rounds done and those two values so far. The
    round that it gets is 0 until a loss is finite.
    """
    best_rounds, best_loss = 0, math.inf
    with runs[0].team:
        for done in range(1, rounds + 1):
            for run in runs:
                run.step()
            if (loss := sum(run.loss() for run in runs) / len(runs)) < best_loss:
                best_rounds, best_loss = done, loss
            if stops(done, best_rounds, best_loss):
                break
    return max(best_rounds, 1), best_loss


def boost(
    problem: Problem,
    rounds: int,
    evaluations: Mapping[str, Examples],
    callbacks: Sequence[Callback],
    journal: Journal | None = None,
    earlier: History | None = None,
    stopping_name: str | None = None,
) -> Fit:
    """Run up to ``rounds`` rounds. The history also holds the ``earlier`` sets of a candidate.

    Early stopping follows the evaluation set ``stopping_name``, and is off without one.
    """
    stopping_rounds = problem.params.early_stopping_rounds if stopping_name is not None else None
    ordered = dict(sorted(evaluations.items(), key=lambda entry: entry[0] == stopping_name))
    run = Run(problem, ordered, weighs_classes=bool(stopping_rounds))
    run.history = {name: run.history[name] for name in evaluations} | (earlier or {})
    if journal:
        run.advance = journal.follow(problem, run.booster)
    bar = ProgressBar(problem.params.verbose, None if stopping_rounds else rounds)
    callbacks = [*callbacks, bar] if bar.wanted else callbacks
    kept: int | None = None

    def stops(done: int, best_rounds: int, _: float) -> object:
        nonlocal kept
        kept = best_rounds if stopping_rounds and best_rounds else None
        answers = [
            each(Progress(done, run.history, functools.partial(run.model, done)))
            for each in callbacks
        ]
        return True in answers or (stopping_rounds and done - best_rounds >= stopping_rounds)

    try:
        step_together([run], rounds, stops)
    except KeyboardInterrupt:
        raise Interrupted(Fit(run.model(kept), run.history)) from None
    finally:
        bar.close()
        if journal:
            journal.save()
    return Fit(run.model(kept), run.history)
