"""The defaults of a plain fit that depend on the data or on other settings."""

from dataclasses import replace

from hornbeam.training.continuation import get_earlier_weight
from hornbeam.training.problem import Problem


def with_plain_defaults(problem: Problem) -> Problem:
    params, target = problem.params, problem.examples.target
    n_rows, weight = target.total_rows, target.total_weight
    if problem.options.rules_version > 1:
        # A few new rows do not make a small table of one that a model has learnt from.
        n_rows = max(n_rows, int(min(get_earlier_weight(problem.start), 40)))
    params = params.defaulting(
        min_samples_leaf=20 if n_rows >= 40 else max(1, n_rows // 5),
        min_samples_category=min(100, max(1, int(weight / 20))),
        category_smoothing=min(10.0, weight / 100),
        max_delta_step=problem.objective.max_delta_step,
    )
    if params.boosting == "forest":
        params = replace(params.defaulting(subsample=0.632), learning_rate=1.0)
    if params.sampling == "mvs":
        params = params.defaulting(subsample=0.5)
    return replace(problem, params=params)
