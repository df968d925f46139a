"""Runs a `TrainingPlan`, whether it is a plain fit's, the automatic mode's or a recorded one."""

from collections.abc import Sequence
from dataclasses import replace

from hornbeam.formats.float32_audit import record_float32_conflicts
from hornbeam.training.calibration import calibrate_mean
from hornbeam.training.dependence.detection import StructureDetector, describe_choice
from hornbeam.training.evaluation_sets import EvaluationSets
from hornbeam.training.journal import Journal
from hornbeam.training.loop import boost
from hornbeam.training.plan import TrainingPlan, apply_plan
from hornbeam.training.problem import Problem
from hornbeam.training.progress import Callback, Fit, History


def _orders_rows(problem: Problem) -> bool:
    """Whether a row learns from the rows before it, which must then be independent of it."""
    params = problem.params
    has_categories = any(column.categories for column in problem.schema.columns)
    has_statistics = params.categorical_method == "target" and has_categories
    return problem.options.rules_version > 1 and (has_statistics or params.boosting == "ordered")


def prepare_problem(problem: Problem, plan: TrainingPlan) -> tuple[Problem, tuple[str, ...]]:
    """The problem as `loop.Run` takes it, and notices about any structure found in its rows."""
    planned, examples = apply_plan(problem, plan), problem.examples
    if not _orders_rows(planned):
        return planned, ()
    detector, choice = StructureDetector(examples, problem.schema), plan.options.structure
    notices: tuple[str, ...] = ()
    if choice is None:
        choice = examples.remember("structure choice", None, detector.detect)
        notices = describe_choice(choice, problem.schema, "the order of the rows")
    structure = examples.remember("structure", choice, lambda: detector.build_structure(choice))
    return replace(planned, examples=replace(planned.examples, structure=structure)), notices


def execute_plan(
    problem: Problem,
    plan: TrainingPlan,
    evaluation_sets: EvaluationSets,
    callbacks: Sequence[Callback],
    journal: Journal | None = None,
    earlier_history: History | None = None,
) -> Fit:
    """Fit all rows. The history begins with ``earlier_history``, that of a candidate."""
    problem, notices = prepare_problem(problem, plan)
    sets, stopping_name = evaluation_sets.by_name, evaluation_sets.stopping_name
    fit = boost(problem, plan.round_count, sets, callbacks, journal, earlier_history, stopping_name)
    model = calibrate_mean(fit.model, problem) if plan.options.calibrate_mean else fit.model
    model = record_float32_conflicts(model, problem.examples.table, problem.dataset.X)
    return Fit(model, fit.history, notices)
