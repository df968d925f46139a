"""`train`, and the `fit` behind it that estimators share."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hornbeam.errors import DataTypeError, ParameterError, blaming
from hornbeam.formats import native
from hornbeam.loading import load
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer
from hornbeam.params import Params, parse_params
from hornbeam.public_model import Model
from hornbeam.runtime.peers import ALONE
from hornbeam.training.automatic.evaluation import CandidateEvaluator
from hornbeam.training.automatic.search import SearchOutcome, plan_from_results, search_plan
from hornbeam.training.checkpoint_file import Checkpoint, open_checkpoint, reading
from hornbeam.training.dataset import Dataset
from hornbeam.training.evaluation_sets import EvaluationSets, choose_stopping_set
from hornbeam.training.executor import execute_plan
from hornbeam.training.journal import Journal
from hornbeam.training.plan import read_given_plan
from hornbeam.training.problem import Problem, Purpose, pose
from hornbeam.training.progress import Callback, Fit, Interrupted
from hornbeam.training.released_checkpoints import (
    read_search_results,
    use_released_rules,
    write_released_model,
)

# Beyond this, a probability rounds to 1.
_CERTAIN_LOG_ODDS = 37


def named_sets(eval_set: Any, kind: type) -> dict[str, Any]:
    """From one set, a list of them or a dict by name. A set is a pair, or of that ``kind``."""
    if isinstance(eval_set, Mapping):
        return dict(eval_set)
    several = isinstance(eval_set, list) or (
        isinstance(eval_set, tuple) and all(isinstance(each, kind | tuple) for each in eval_set)
    )
    sets = eval_set if several else [] if eval_set is None else [eval_set]
    return {f"valid_{index}": each for index, each in enumerate(sets)}


def _as_dataset(rows: Any) -> Dataset:
    if isinstance(rows, Dataset):
        return rows
    if not (isinstance(rows, tuple | list) and len(rows) == 2):
        raise ParameterError("eval_set must be a list of (X, y) pairs or of Dataset")
    with blaming("eval_set"):
        dataset = Dataset(*rows)
    dataset.may_change = False
    return dataset


def checked_callbacks(callbacks: Any) -> Sequence[Callback]:
    listed = [] if callbacks is None else callbacks
    if not (isinstance(listed, list | tuple) and all(map(callable, listed))):
        raise ParameterError("callbacks must be a list of functions, each taking a Progress")
    return listed


def starting_model(init_model: Any) -> Scorer | None:
    if isinstance(init_model, str | os.PathLike):
        return load(init_model)
    model = getattr(init_model, "model_", init_model)
    if not (model is None or isinstance(model, Scorer)):
        raise ParameterError(
            "init_model must be a Model, a fitted estimator or the path of a model file"
        )
    return model


def _find_plan(
    problem: Problem, sets: EvaluationSets, evaluator: CandidateEvaluator, journal: Journal | None
) -> SearchOutcome:
    """The plan that the parameters state, or that the checkpoint holds, or else a new one."""
    if plan := read_given_plan(problem):
        return SearchOutcome(plan, {})
    stops_early = sets.stopping_set is not None
    if journal and journal.findings is not None:
        with reading(journal.name):
            if journal.version > 1:
                return SearchOutcome.from_json(journal.findings, problem.schema)
            results = read_search_results(journal.findings, problem)
        return plan_from_results(problem, results, stops_early)
    outcome = search_plan(problem, sets.stopping_set, evaluator)
    if journal and journal.version > 1:
        journal.findings = outcome.to_json(problem.schema)
    return outcome


def fit_problem(
    problem: Problem,
    sets: EvaluationSets,
    callbacks: Sequence[Callback],
    journal: Journal | None = None,
) -> Fit:
    """Plan the fit and run it. Ctrl-C raises `Interrupted` with the best model so far."""
    evaluator = CandidateEvaluator(problem)
    try:
        outcome = _find_plan(problem, sets, evaluator, journal)
        result = execute_plan(problem, outcome.plan, sets, callbacks, journal, outcome.history)
    except KeyboardInterrupt as interruption:
        final_fit = interruption.fit if isinstance(interruption, Interrupted) else None
        if (best_fit := evaluator.choose_fit(final_fit)) is None:
            raise
        raise Interrupted(best_fit) from None
    return replace(result, notices=(*sets.notices, *outcome.notices, *result.notices))


def fit(
    dataset: Dataset,
    params: Params,
    purpose: Purpose | None = None,
    eval_set: Any = None,
    callbacks: Sequence[Callback] | None = None,
    init_model: Any = None,
    checkpoint: Checkpoint | None = None,
) -> Fit:
    sets = {name: _as_dataset(each) for name, each in named_sets(eval_set, Dataset).items()}
    callbacks, start = checked_callbacks(callbacks), starting_model(init_model)
    if params.n_estimators != "auto" and not (sets or params.plan):
        for name in ("early_stopping_rounds", "metric"):
            if getattr(params, name):
                raise ParameterError(f"{name} needs an eval_set when n_estimators is a number")
    journal = Journal(checkpoint) if checkpoint else None
    is_released = journal is not None and journal.version == 1
    problem = pose(dataset, use_released_rules(params) if is_released else params, purpose, start)
    with blaming("eval_set"):
        evaluations = {name: problem.evaluation_examples(each) for name, each in sets.items()}
    if journal:
        write_model = write_released_model if is_released else native.to_bytes
        journal.check_inputs(
            problem, evaluations, write_model(problem.start) if problem.start else b""
        )
    result = fit_problem(problem, choose_stopping_set(problem, evaluations), callbacks, journal)
    if dataset.peers is ALONE:  # a worker's warnings would reach only its log
        emit_warnings(result)
    return result


def emit_warnings(result: Fit) -> None:
    for notice in result.notices:
        warnings.warn(notice, stacklevel=4)
    # Rows of a rare class have tiny hessians, which a Newton step divides by.
    forest = result.model.forest
    largest = abs(forest.value[forest.feature == LEAF]).max(initial=0)
    if result.model.link in ("logit", "softmax") and largest > _CERTAIN_LOG_ODDS:
        warnings.warn(
            f"a leaf moves the log odds by {largest:,.0f}, so some probabilities are 0 or 1 and "
            "may be badly wrong: raise reg_lambda or min_child_weight, or set max_delta_step",
            stacklevel=4,
        )


def train(
    dataset: Dataset,
    *,
    eval_set: Any = None,
    callbacks: Sequence[Callback] | None = None,
    init_model: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_interval: float | None = None,
    **params: Any,
) -> Model:
    """Fit a model. `docs/parameters.md` lists the parameters.

    Without an ``objective``, a target of text, of booleans, or of zeros and ones is classified.
    Other numbers are regressed.
    ``eval_set`` is a list, or a dict by name, of ``(X, y)`` or of `Dataset`. Each callback gets a
    `Progress` after every round. ``init_model`` is continued. Ctrl-C raises `Interrupted`.

    The file at ``checkpoint`` is written every ``checkpoint_interval`` seconds, 60 by default. If
    it exists, the fit resumes from it and gives the model of an unbroken fit.
    """
    if not isinstance(dataset, Dataset):
        raise DataTypeError("train takes a Dataset: call train(Dataset(X, y), ...)")
    checked, opened = parse_params(params), open_checkpoint(checkpoint, checkpoint_interval)
    return fit(dataset, checked, None, eval_set, callbacks, init_model, opened).model
