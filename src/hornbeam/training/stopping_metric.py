"""The metric that decides when a fit stops, where the first reported one would mislead."""

from dataclasses import replace

import numpy as np

from hornbeam.objectives.base import Target
from hornbeam.objectives.metrics import BoundMetric, bind_metrics
from hornbeam.runtime.arrays import Floats2D
from hornbeam.runtime.processor import Processor
from hornbeam.training.problem import Problem


def apply_class_weights(problem: Problem, target: Target) -> Target:
    """An evaluation set's target, weighted as the training rows are.

    A model of weighted classes predicts their weighted shares. Unweighted rows would score it best
    before it has learnt anything. A user's metric may not take weights, so it gets none.
    """
    class_weights = problem.class_weights
    is_custom = any(map(callable, problem.params.metric[:1]))
    if class_weights is None or is_custom or not class_weights.all():
        return target
    weights = class_weights[target.values[0].astype(np.intp)]
    return replace(target, weights=weights if target.weights is None else weights * target.weights)


def bind_weighted_metric(
    problem: Problem, target: Target, scores: Floats2D, processor: Processor
) -> BoundMetric | None:
    """The first metric with the class weights, if there are any."""
    weighted = apply_class_weights(problem, target)
    if weighted is target or problem.options.rules_version == 1:
        return None
    params = replace(problem.params, metric=problem.params.metric[:1])
    (metric,) = bind_metrics(params, problem.objective, weighted, scores, processor)
    return replace(metric, name=f"weighted_{metric.name}")


def bind_relative_metric(
    problem: Problem, target: Target, scores: Floats2D, processor: Processor
) -> BoundMetric | None:
    """The mean over several targets of the default metric, each as a share of its first value."""
    if not problem.options.scale_targets or problem.params.metric:
        return None
    metrics = [
        bind_metrics(
            problem.params,
            problem.objective,
            replace(target, values=target.values[index : index + 1]),
            scores[index : index + 1],
            processor,
        )[0]
        for index in range(len(target.values))
    ]
    first_values = np.array([metric.compute() or 1.0 for metric in metrics])

    def compute() -> float:
        return float(np.mean([metric.compute() for metric in metrics] / first_values))

    return BoundMetric(f"relative_{metrics[0].name}", False, compute)
