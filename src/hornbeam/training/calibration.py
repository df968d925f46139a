"""Shifts a finished model so that its mean prediction on the training rows is the observed one."""

from dataclasses import replace

import numpy as np

from hornbeam.data.batches.table import batches_of
from hornbeam.model.forest import Forest
from hornbeam.model.predictor import Predictor
from hornbeam.objectives import constants
from hornbeam.objectives.base import Target
from hornbeam.objectives.pointwise import Logistic, LogLink, Poisson
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Floats, Floats2D
from hornbeam.runtime.threads import thread_count
from hornbeam.training.problem import Problem


def needs_calibration(problem: Problem) -> bool:
    """Gamma and Tweedie gradients sum to zero where the totals do not agree.

    Nor do those of weighted classes, once a scorecard has undone the weights.
    """
    objective, class_weights = problem.objective, problem.class_weights
    if isinstance(objective, Logistic):
        return class_weights is not None and len(class_weights) == 2 and bool(class_weights.all())
    return isinstance(objective, LogLink)


def _predict_training_margins(model: Model, problem: Problem) -> Floats2D:
    """Shape (outputs, rows). Those of the fit differ: they use ordered target statistics."""
    examples, threads = problem.examples, thread_count(problem.params.n_jobs)
    predictor = Predictor(model.forest, model.schema)
    margins = np.empty((model.forest.n_outputs, examples.target.n_rows))
    for rows, batch in batches_of(examples.table):
        margins[:, rows] = predictor.margins(model.schema.derive(batch), None, threads).T
    return margins if examples.offset is None else margins + examples.offset


def _compute_shift(problem: Problem, margins: Floats2D) -> Floats:
    """The constant that makes the totals agree is the best one under a canonical link."""
    target = problem.examples.target
    if problem.class_weights is None:
        has_events = target.weighted_sums(constants.lines_of(target.values)) > 0
        return Poisson(len(margins), 1).best_constant(target, margins) * has_events
    weights = 1 / problem.class_weights[target.values[0].astype(np.intp)]
    weights *= 1.0 if target.weights is None else target.weights
    unweighted = Target(target.values, weights, None, target.peers, target.positions)
    correction = np.log(problem.class_weights[1] / problem.class_weights[0])
    return Logistic(1).best_constant(unweighted, margins - correction)


def _shift_last_round(forest: Forest, shift: Floats) -> Forest:
    """Earlier rounds, such as those of a continued model, keep their predictions."""
    values, width = forest.value.copy(), forest.value.shape[1]
    for tree in range(forest.n_trees - forest.trees_per_round, forest.n_trees):
        first_output = forest.tree_output[tree]
        nodes = slice(forest.tree_start[tree], forest.tree_start[tree + 1])
        values[nodes] += shift[first_output : first_output + width]
    return replace(forest, value=values)


def calibrate_mean(model: Model, problem: Problem) -> Model:
    earlier_rounds = problem.start.n_rounds if problem.start else 0
    if model.n_rounds == earlier_rounds or not needs_calibration(problem):
        return model
    shift = _compute_shift(problem, _predict_training_margins(model, problem))
    return replace(model, forest=_shift_last_round(model.forest, shift))
