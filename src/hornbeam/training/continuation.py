"""Checks and adjusts a model that a fit is to continue."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.batches.table import BatchSource
from hornbeam.data.columns import UNSEEN
from hornbeam.data.ingest import Source
from hornbeam.data.schema import Schema, find_column
from hornbeam.errors import DataError, ParameterError
from hornbeam.model.scoring import Scorer
from hornbeam.objectives.base import Objective
from hornbeam.params import OBJECTIVES, ONLY_WITH, Params, parse_settings
from hornbeam.runtime.arrays import Floats, starts_of
from hornbeam.runtime.peers import ALONE, Peers
from hornbeam.training.dataset import Dataset
from hornbeam.training.options import get_rules_version


def _get_recorded(start: Scorer, name: str) -> Any:
    """A parameter of the model's fit, in its normal form, or None."""
    return parse_settings({name: start.parameters.get(name)}).get(name)


def _is_native(start: Scorer) -> bool:
    return "source_objective" not in start.parameters


def get_earlier_weight(start: Scorer | None) -> float:
    """The weight of the rows that the model's first tree was fitted on."""
    return float(start.forest.cover[:1].sum()) if start and _is_native(start) else 0.0


def _inherit_constraints(params: Params, start: Scorer) -> Params:
    """Class weights and constraints describe the whole model, so new trees keep them."""
    names, inherited = start.schema.names, {}
    # Balancing the new rows would give other weights than the earlier trees were fitted with.
    if params.class_weight in (None, "balanced") and start.parameters.get("class_weight"):
        inherited["class_weight"] = _get_recorded(start, "class_weight")
    if earlier := _get_recorded(start, "monotone_constraints"):
        given = (params.monotone_constraints or {}).items()
        named = {
            names[find_column(names, name, "monotone_constraints")]: sign for name, sign in given
        }
        inherited["monotone_constraints"] = earlier | named
    if params.interaction_constraints is None:
        inherited["interaction_constraints"] = _get_recorded(start, "interaction_constraints")
    is_additive = start.parameters.get("max_depth") == 1 or start.parameters.get("max_leaves") == 2
    if is_additive and not params.given & {"max_depth", "max_leaves"}:
        inherited["max_depth"] = 1
    return params.setting(**{name: value for name, value in inherited.items() if value is not None})


def check_class_weights(start: Scorer, params: Params, class_weights: Floats | None) -> None:
    """Trees fitted with different weights would predict neither weighted nor real shares."""
    if class_weights is None or start.classes is None or not _is_native(start):
        return
    recorded = _get_recorded(start, "class_weight") or {}
    earlier = np.array([recorded.get(label, 1.0) for label in start.classes])
    is_same = np.allclose(earlier / earlier.sum(), class_weights / class_weights.sum())
    if not is_same and get_rules_version(params) > 1:
        raise ParameterError(
            f"class_weight={params.class_weight!r} differs from init_model's {recorded or None}: "
            "leave it unset, or weight the new rows with sample_weight"
        )


def inherit_settings(params: Params, start: Scorer) -> Params:
    """The model's loss, class weights and constraints, wherever the user has set none."""
    if _is_native(start) and get_rules_version(params) > 1:
        params = _inherit_constraints(params, start)
    if params.objective is None:
        if start.objective not in OBJECTIVES:
            raise ParameterError(
                f"init_model was fitted with a loss that is not built in ({start.objective!r}), "
                "so continuing it needs objective="
            )
        params = replace(params, objective=start.objective)
    earlier = {
        name: _get_recorded(start, name)
        for name, (other, allowed) in ONLY_WITH.items()
        if other == "objective" and start.objective in allowed and name in start.parameters
    }
    return params.defaulting(**earlier)


def check_continuation(
    start: Scorer, params: Params, objective: Objective, dataset: Dataset
) -> None:
    forest = start.forest
    width = objective.n_outputs if objective.vector_leaves else 1
    same_link = start.link == objective.link or callable(params.objective)
    shape = forest.n_outputs, forest.value.shape[1], forest.trees_per_round
    if not same_link or shape != (objective.n_outputs, width, objective.n_outputs // width):
        raise ParameterError(
            f"init_model was fitted for {start.objective!r} with {forest.n_outputs} output(s), "
            f"which cannot be continued as {objective.name!r} with {objective.n_outputs}"
        )
    if forest.averaged or params.boosting == "forest":
        raise ParameterError("init_model cannot be combined with boosting='forest', before or now")
    if start.needs_offset and dataset.offset is None:
        raise DataError("init_model was fitted with an offset, so continuing it needs one too")
    _check_columns(start, params)
    _check_constraints(start, params)


def _check_columns(start: Scorer, params: Params) -> None:
    """The model's trees fix how each column is read."""
    columns, names = start.schema.columns, start.schema.names
    for name in params.categorical_features:
        if columns[find_column(names, name, "categorical_features")].kind != "category":
            raise ParameterError(f"categorical_features names {name!r}, a number in init_model")
    for name, codes in (params.special_values or {}).items():
        if set(codes) != set(columns[find_column(names, name, "special_values")].special_values):
            raise ParameterError(f"special_values for {name!r} differ from those of init_model")


def _check_constraints(start: Scorer, params: Params) -> None:
    """A constraint is a promise about the whole model, so the earlier trees must keep it too."""
    names, recorded = start.schema.names, start.parameters
    signs = dict(recorded.get("monotone_constraints", ()))
    for name, sign in (params.monotone_constraints or {}).items():
        position = find_column(names, name, "monotone_constraints")
        derived = any(position in each.columns for each in start.schema.derived)
        if (
            sign
            and signs.get(names[position]) != sign
            and (derived or position in start.forest.feature)
        ):
            raise ParameterError(
                f"monotone_constraints on {name!r} cannot hold: init_model was fitted without it"
            )

    def as_sets(lists: Any) -> list[set[int]]:
        return [{find_column(names, at, "interaction_constraints") for at in one} for one in lists]

    if params.interaction_constraints is not None:
        allowed = as_sets(params.interaction_constraints)
        for earlier in as_sets(recorded.get("interaction_constraints", [names])):
            if len(earlier) > 1 and not any(earlier <= each for each in allowed):
                raise ParameterError(
                    "interaction_constraints cannot hold: init_model was fitted with looser ones"
                )


def widen(start: Scorer, source: Source | BatchSource, peers: Peers = ALONE) -> Scorer:
    """The same model with the new categories of a table, which its trees still treat as unseen."""
    return adopt_schema(start, start.schema.with_categories_of(source, peers))


def adopt_schema(start: Scorer, schema: Schema) -> Scorer:
    """The same model under a schema that appends categories to its own."""
    forest = start.forest
    new_codes = {
        feature: np.arange(len(before.categories), len(after.categories))
        for feature, (before, after) in enumerate(
            zip(start.schema.columns, schema.columns, strict=True)
        )
        if len(after.categories) > len(before.categories)
    }
    if not new_codes:
        return replace(start, schema=schema)
    lists = np.split(forest.exceptions, forest.exception_start[1:-1])
    for node in np.flatnonzero(np.isin(forest.feature, list(new_codes))):
        # A threshold on an ordered category separates the new codes from `UNSEEN`.
        if (UNSEEN in lists[node]) != (UNSEEN <= forest.threshold[node] < np.inf):
            lists[node] = np.append(lists[node], new_codes[forest.feature[node]])
    starts = starts_of([len(each) for each in lists[: len(forest.feature)]])
    forest = replace(forest, exceptions=np.concatenate(lists), exception_start=starts)
    return replace(start, schema=schema, forest=forest)
