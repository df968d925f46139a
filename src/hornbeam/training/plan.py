"""`TrainingPlan`: everything that a fit needs besides its data and the user's parameters.

The automatic mode returns one. A plain fit has a trivial one, and a model's recorded parameters
hold its own. `executor.execute_plan` runs them all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from hornbeam.data.schema import Schema
from hornbeam.errors import ModelFileError, ParameterError
from hornbeam.formats.checks import one, parsing
from hornbeam.param_values import checked_integer
from hornbeam.params import Params, check_combination, parse_settings
from hornbeam.training.defaults import with_plain_defaults
from hornbeam.training.options import TrainingOptions
from hornbeam.training.problem import Problem

MAX_ROUNDS = 10_000
_MAX_GIVEN_ROUNDS = 10**6
# Members share one binned table and one loss, so only the shape of their trees may differ.
_MEMBER_SETTINGS = {
    "learning_rate", "grow_policy", "max_leaves", "max_depth", "min_samples_leaf", "reg_lambda",
    "max_thresholds", "colsample_bytree", "colsample_bylevel", "colsample_bynode",
}  # fmt: skip

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Member:
    """One booster of an ensemble. ``settings`` are parameters that the user did not give."""

    settings: Settings
    weight: float = 1.0


@dataclass(frozen=True)
class TrainingPlan:
    """The ``members`` take ``round_count`` rounds between them, unless the fit stops early."""

    round_count: int
    members: tuple[Member, ...]
    options: TrainingOptions

    def to_json(self, schema: Schema) -> dict[str, Any]:
        members = [{**member.settings, "weight": member.weight} for member in self.members]
        return {"n_rounds": self.round_count, "members": members, **self.options.to_json(schema)}

    @classmethod
    def from_json(cls, entries: Mapping[str, Any], schema: Schema) -> "TrainingPlan":
        """Raises whatever a malformed entry causes, for the caller to attribute."""
        options = dict(entries)
        round_count = one(options.pop("n_rounds"), int)
        members = tuple(map(_read_member, options.pop("members")))
        if not (0 <= round_count <= _MAX_GIVEN_ROUNDS and members):
            raise ValueError(f"it has n_rounds={round_count} and {len(members)} members")
        return cls(round_count, members, TrainingOptions.from_json(options, schema))


def _read_member(entry: Mapping[str, Any]) -> Member:
    settings = dict(entry)
    weight = float(one(settings.pop("weight", 1.0), float, int))
    if not 0 < weight < float("inf"):
        raise ValueError(f"a member has weight={weight}, which must be above 0")
    return Member(parse_settings(settings), weight)


def read_given_plan(problem: Problem) -> TrainingPlan | None:
    """The plan that the parameters state, or None if they leave it to the automatic mode."""
    params = problem.params
    entries = dict(params.plan or {})
    if "members" in entries:
        raise ParameterError("plan cannot hold members: pass them as members=")
    if isinstance(params.n_estimators, int):
        max_rounds = entries.pop("max_rounds", params.n_estimators)
        entries["n_rounds"] = min(
            params.n_estimators, checked_integer("max_rounds in plan", max_rounds, 0)
        )
    if "n_rounds" not in entries:
        if params.members or entries.keys() - {"rules_version"}:
            raise ParameterError("members and plan need a number for n_estimators")
        return None
    try:
        with parsing("plan"):
            plan = TrainingPlan.from_json(
                entries | {"members": params.members or [{}]}, problem.schema
            )
    except ModelFileError as error:
        raise ParameterError(f"plan or members cannot be used: {error}") from None
    _check_members(plan.members, params)
    return plan


def _check_members(members: tuple[Member, ...], params: Params) -> None:
    for member in members:
        if unknown := sorted(member.settings.keys() - _MEMBER_SETTINGS):
            raise ParameterError(
                f"members cannot set {unknown[0]}: only {sorted(_MEMBER_SETTINGS)}"
            )
        if repeated := sorted(member.settings.keys() & params.given):
            raise ParameterError(f"{repeated[0]} is set both as a parameter and in members")
        check_combination(params.setting(**member.settings))
    if len(members) > 1 and params.boosting != "plain":
        raise ParameterError(f"members need boosting='plain', not {params.boosting!r}")


def configure_params(problem: Problem, settings: Settings) -> Params:
    """The user's parameters with ``settings``, and then the defaults that depend on the data."""
    return with_plain_defaults(replace(problem, params=problem.params.setting(**settings))).params


def apply_plan(problem: Problem, plan: TrainingPlan) -> Problem:
    """The problem with the plan's parameters, members, options and features."""
    total_weight = sum(member.weight for member in plan.members)
    # Recorded weights sum to 1 up to rounding, and must be used to the last bit.
    divisor = 1.0 if abs(total_weight - 1) < 1e-9 else total_weight
    members = tuple(
        (configure_params(problem, member.settings), member.weight / divisor)
        for member in plan.members
    )
    problem = replace(
        problem,
        params=members[0][0],
        members=members if len(members) > 1 else (),
        options=plan.options,
    )
    features = plan.options.pair_features
    return problem.with_features(features) if features else problem
