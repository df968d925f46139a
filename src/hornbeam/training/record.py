"""The settings of a fit, as a model keeps them."""

from collections.abc import Mapping
from typing import Any

from hornbeam.data.schema import find_column
from hornbeam.param_values import FunctionName
from hornbeam.params import ONLY_WITH, PARAMETERS, Params
from hornbeam.training.problem import Problem

# The first four do not change the model. The last two are recorded from the problem.
_NOT_RECORDED = ("n_jobs", "verbose", "device", "bundle_features", "members", "plan")
# So that no function is taken for the built-in objective or metric of the same name.
FUNCTION_PREFIX = "function "


def _as_json(value: Any) -> Any:
    """A mapping becomes a list of pairs, since its keys need not be text."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, str | int | float):
        return value
    if not callable(value):
        return str(value)
    # The text of a callable object holds its address, which differs between processes.
    name = getattr(value, "name", getattr(value, "__name__", type(value).__name__))
    recorded = FunctionName(f"{FUNCTION_PREFIX}{name}")
    recorded.function = value
    return recorded


def _is_recorded(params: Params, name: str) -> bool:
    value = getattr(params, name)
    if name in _NOT_RECORDED or value is None:
        return False
    other, allowed = ONLY_WITH.get(name, (name, (value,)))
    # A default that is spelt out may stand in for one that depends on the data.
    is_spelt_out = name in params.given and value == PARAMETERS[name].default
    return getattr(params, other) in allowed or is_spelt_out


def applied(params: Params) -> dict[str, Any]:
    return {
        name: _as_json(getattr(params, name)) for name in PARAMETERS if _is_recorded(params, name)
    }


def record(problem: Problem, round_count: int | None = None) -> dict[str, Any]:
    """The parameters that repeat the fit, which took ``round_count`` rounds.

    ``members`` holds the settings in which the members of an ensemble differ.
    """
    settings, names = applied(problem.params), problem.schema.names
    if problem.members:
        members = [applied(params) | {"weight": weight} for params, weight in problem.members]
        settings = {
            name: value
            for name, value in members[0].items()
            if name != "weight" and all(each.get(name) == value for each in members)
        }
        settings["members"] = [
            {name: value for name, value in each.items() if name not in settings}
            for each in members
        ]
    plan = problem.options.to_json(problem.schema)
    params = problem.params
    if round_count is not None and params.n_estimators == "auto":
        plan = {"n_rounds": round_count} | plan
    elif round_count is not None and (
        params.early_stopping_rounds or params.metric or "max_rounds" in (params.plan or {})
    ):
        plan = {"max_rounds": round_count} | plan  # so that a refit needs no eval_set
    if plan and problem.is_native:
        settings["plan"] = plan
    if constraints := problem.params.monotone_constraints:
        settings["monotone_constraints"] = [
            [names[find_column(names, name, "monotone_constraints")], sign]
            for name, sign in constraints.items()
        ]
    if problem.classes and problem.class_weights is not None:
        settings["class_weight"] = _as_json(
            list(zip(problem.classes, problem.class_weights.tolist(), strict=True))
        )
    return settings
