"""A peer's settings in our terms, and the `Problem` that they pose."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.compat.measures import Measure
from hornbeam.compat.rows import Rows, aligned
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.errors import DataError, ParameterError
from hornbeam.formats.imported import numbered_classes
from hornbeam.model.scoring import Scorer
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.custom import Custom
from hornbeam.objectives.registry import make_objective
from hornbeam.params import Params
from hornbeam.runtime.arrays import Array, Floats
from hornbeam.training.continuation import check_continuation, widen
from hornbeam.training.dataset import Dataset
from hornbeam.training.defaults import with_plain_defaults
from hornbeam.training.problem import RANKING, Examples, Problem

Derivatives = Callable[[Array, Array], tuple[Any, Any]]


@dataclass(frozen=True)
class Recipe:
    """``name`` is the peer's for the objective, and ``kind`` is the model's objective and link.

    ``target`` has the weights to train with. The peer's hessians are ``steepness`` times ours.
    """

    params: Params
    name: str
    kind: tuple[str, str]
    objective: Objective
    target: Target
    base_margin: Floats
    measures: Mapping[str, Measure]
    steepness: float = 1.0


def built_in(
    params: Params, target: Target, n_classes: int, replacement: Objective | None = None
) -> Objective:
    """Our objective or its ``replacement``, checked against the target, with a tree per output."""
    if params.objective in RANKING and target.groups is None:
        raise DataError("ranking needs the queries: give the data its group")
    if (params.objective == "softmax") != (n_classes > 1):
        raise ParameterError("num_class must be above 1 for a multiclass objective, and only then")
    class_count = n_classes if n_classes > 1 else None
    objective = replacement or make_objective(params, len(target.values), class_count)
    objective.vector_leaves = False
    objective.check(target)
    return objective


def from_formula(derivatives: Derivatives, n_outputs: int, link: str = "identity") -> Objective:
    objective = Custom(derivatives, n_outputs, None)
    objective.vector_leaves, objective.link = False, link
    return objective


def from_user(function: Callable[..., Any], rows: Rows, n_outputs: int, link: str) -> Objective:
    """The function takes ``(margins, rows)``, applies any weights, and may return flat arrays."""

    def derivatives(y: Array, margins: Array) -> Any:
        shape = margins.shape
        return [
            np.reshape(np.asarray(each), shape, order=rows.flat_order)
            if np.size(each) == np.prod(shape) and np.ndim(each) != len(shape)
            else each
            for each in function(margins, rows)
        ]

    return from_formula(derivatives, n_outputs, link)


def with_class_weights(target: Target, negative: float, positive: float) -> Target:
    if negative == positive == 1:
        return target
    if not 0 < positive < np.inf or len(target.values) > 1:
        raise ParameterError("scale_pos_weight must be above 0, and needs one column of labels")
    factors = np.where(target.values[0] == 1, positive, negative)
    return replace(target, weights=factors * (1.0 if target.weights is None else target.weights))


def _flattened(params: Params, steepness: float) -> Params:
    """Settings that grow the same trees from hessians that are ``steepness`` times smaller.

    A leaf of -G / (sH + λ) is 1/s times one of -G / (H + λ/s), and so is the gain.
    """
    return replace(
        params,
        learning_rate=params.learning_rate / steepness,
        reg_lambda=params.reg_lambda / steepness,
        min_child_weight=params.min_child_weight / steepness,
        min_split_gain=params.min_split_gain * steepness,
        max_delta_step=params.max_delta_step and params.max_delta_step * steepness,
    )


def _schema_of(rows: Rows, start: Scorer | None) -> tuple[Schema, Scorer | None]:
    """The schema of these rows, and ``start`` widened to it."""
    known = [len(column.categories) for column in start.schema.columns] if start else []
    if start:
        start = widen(start, aligned(rows.source, start.schema, strict=False))
        schema = start.schema
    else:
        schema = rows.infer_schema()
    columns = list(schema.columns)
    for at in rows.coded_columns(schema):
        codes, count = columns[at].categories, known[at] if known else 0
        new = rows.valid_codes(columns[at].name, codes[count:])
        columns[at] = replace(columns[at], categories=codes[:count] + new)
    schema = replace(schema, columns=tuple(columns))
    return schema, start and replace(start, schema=schema)


def _encoded(rows: Rows, schema: Schema, weights: Floats | None) -> tuple[Table, dict[str, Any]]:
    """With a place for the table's bins, which later fits with the same weights can use."""
    if rows.kept.get("columns") != schema.columns or rows.kept["weights"] is not weights:
        table = rows.encode(schema, strict=False)
        rows.kept = {"columns": schema.columns, "weights": weights, "encoded": (table, {})}
    return rows.kept["encoded"]


def pose(recipe: Recipe, rows: Rows, start: Scorer | None) -> Problem:
    """Unlike a fit of our own, this takes labels and weights just as they are."""
    objective, target = recipe.objective, recipe.target
    dataset = Dataset(rows.source, target.values.T)
    if start is not None:
        start = replace(start, link=objective.link)
        # The peers' files do not say which constraints held, and theirs bind only the new trees.
        unbound = replace(recipe.params, monotone_constraints=None, interaction_constraints=None)
        check_continuation(start, unbound, objective, dataset)
    schema, start = _schema_of(rows, start)
    table, bins = _encoded(rows, schema, target.weights)
    base_margin = start.forest.base_margin if start else recipe.base_margin
    examples = Examples(table, target, rows.shift(base_margin), bins)
    if target.weights is not None and not target.weights.all():
        weighted = np.flatnonzero(target.weights)
        dataset, examples = dataset.take(weighted), examples.take(weighted)
    classes = numbered_classes(recipe.kind[0], objective.n_outputs)
    problem = with_plain_defaults(
        Problem(
            recipe.params, schema, objective, classes, None, dataset, examples, start, base_margin
        )
    )
    # The peers put no limit on a leaf unless they are given one.
    params = replace(problem.params, max_delta_step=recipe.params.max_delta_step)
    return replace(problem, params=_flattened(params, recipe.steepness))
