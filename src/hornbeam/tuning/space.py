"""The built-in search space."""

from collections.abc import Callable, Mapping
from typing import Any

from optuna import Trial

from hornbeam.errors import ParameterError
from hornbeam.params import parse_params
from hornbeam.training.problem import Problem

# The search starts from settings that are good on many tables and unlike each other.
STARTING_POINTS: tuple[dict[str, Any], ...] = (
    {
        "grow_policy": "leafwise", "max_leaves": 24, "learning_rate": 0.05, "min_samples_leaf": 10,
        "reg_lambda": 3.0, "subsample": 0.8, "colsample_bynode": 0.4,
        "categorical_method": "target",
    },
    {
        "grow_policy": "symmetric", "max_depth": 6, "learning_rate": 0.06, "min_samples_leaf": 1,
        "reg_lambda": 3.0, "subsample": 0.8, "colsample_bylevel": 0.6,
        "categorical_method": "target",
    },
    {
        "grow_policy": "leafwise", "max_leaves": 6, "learning_rate": 0.06, "min_samples_leaf": 10,
        "reg_lambda": 1.0, "subsample": 0.7, "colsample_bynode": 0.4, "categorical_method": "auto",
    },
    {
        "grow_policy": "leafwise", "max_leaves": 128, "learning_rate": 0.05, "min_samples_leaf": 5,
        "reg_lambda": 3.0, "subsample": 0.8, "colsample_bynode": 0.5, "categorical_method": "auto",
    },
)  # fmt: skip


def suggest(trial: Trial, problem: Problem, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what the user fixed, and whatever would contradict it."""
    chosen: dict[str, Any] = {}

    def offer(name: str, example: Any, draw: Callable[..., Any], *span: Any, **how: Any) -> None:
        if name in fixed:
            return
        try:
            parse_params({**fixed, **chosen, name: example})
        except ParameterError:
            return
        chosen[name] = draw(name, *span, **how)

    number, integer, choice = trial.suggest_float, trial.suggest_int, trial.suggest_categorical
    offer("learning_rate", 0.05, number, 0.015, 0.15, log=True)
    if "max_leaves" not in fixed:
        offer("grow_policy", "symmetric", choice, ("leafwise", "symmetric"))
    policy = {**fixed, **chosen}.get("grow_policy", "leafwise")
    if policy == "leafwise":
        offer("max_leaves", 8, integer, 4, 256, log=True)
    else:
        offer("max_depth", 4, integer, 3, 9)
    offer("colsample_bylevel" if policy == "symmetric" else "colsample_bynode", 0.5, number, 0.1, 1)
    # A large leaf on a small table would leave nothing to split.
    largest = min(200, max(10, problem.dataset.n_rows // 25))
    offer("min_samples_leaf", 1, integer, 1, largest, log=True)
    offer("reg_lambda", 1.0, number, 0.01, 100, log=True)
    offer("subsample", 0.5, number, 0.5, 1)
    most = max(len(column.categories) for column in problem.schema.columns)
    if most > problem.params.max_onehot_categories:
        offer("categorical_method", "target", choice, ("auto", "target"))
    return chosen
