"""Turns a dataset and parameters into what boosting works on: features, a target and a loss."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.batches.table import AnyTable, BatchSource
from hornbeam.data.ingest import Source
from hornbeam.data.joining import renumbered
from hornbeam.data.labels import class_positions, class_weights, find_classes
from hornbeam.data.pooling import pool_rare_levels
from hornbeam.data.raw import RawColumn, is_fractional
from hornbeam.data.schema import Schema, infer_schema
from hornbeam.data.vectors import finite_numbers, offset_numbers
from hornbeam.errors import DataError, ParameterError
from hornbeam.model.scoring import Scorer
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.registry import make_objective
from hornbeam.params import Params, check_combination
from hornbeam.runtime.arrays import Array, Floats, Floats2D
from hornbeam.runtime.peers import Peers
from hornbeam.runtime.sums import exact_sums
from hornbeam.runtime.threads import thread_count
from hornbeam.training.continuation import (
    adopt_schema,
    check_class_weights,
    check_continuation,
    inherit_settings,
)
from hornbeam.training.dataset import Dataset, memoize
from hornbeam.training.dependence.structure import INDEPENDENT, RowStructure
from hornbeam.training.options import TrainingOptions, get_rules_version

Purpose = Literal["regression", "classification", "ranking"]
RANKING = ("lambdarank", "pairwise")
# These sort or revisit the values of all rows, which batches and workers keep only as bins.
_NEED_VALUES = {
    "tree_method": ("exact", "approx"),
    "categorical_method": ("target",),
    "boosting": ("ordered",),
}
_DROP_IN_OPTIONS = TrainingOptions(rules_version=1)


@dataclass(frozen=True, eq=False)
class Examples:
    """Encoded rows with their truth. ``kept`` holds their binned forms between fits."""

    table: AnyTable
    target: Target
    offset: Floats2D | None
    kept: dict[str, Any] = field(default_factory=dict)
    structure: RowStructure = INDEPENDENT

    def take(self, rows: Array) -> "Examples":
        offset = None if self.offset is None else self.offset.take(rows, axis=1)
        target, structure = self.target.take(rows), self.structure.take(rows)
        return Examples(self.table.take(rows), target, offset, {}, structure)

    def remember[Result](self, stage: str, key: Any, compute: Callable[[], Result]) -> Result:
        return memoize(self.kept, stage, key, compute)


@dataclass(frozen=True, eq=False)
class Problem:
    """``dataset`` holds just the rows of ``examples``. ``start`` is the model to continue."""

    params: Params
    schema: Schema
    objective: Objective
    classes: tuple[Any, ...] | None
    class_weights: Floats | None
    dataset: Dataset
    examples: Examples
    start: Scorer | None
    # If set, boosting begins here and not at the best constant.
    base_margin: Floats | None = None
    # If any, the settings and weights of boosters to blend.
    members: tuple[tuple[Params, float], ...] = ()
    options: TrainingOptions = _DROP_IN_OPTIONS

    @property
    def is_native(self) -> bool:
        """False for the fit of a drop-in module."""
        return self.options is not _DROP_IN_OPTIONS

    def with_features(self, features: Sequence[Arithmetic]) -> "Problem":
        schema = replace(self.schema, derived=(*self.schema.derived, *features))
        examples = replace(self.examples, table=schema.derive(self.examples.table), kept={})
        return replace(self, schema=schema, examples=examples)

    def evaluation_examples(self, dataset: Dataset) -> Examples:
        dataset = dataset.read_current().weighted_rows()
        _check_batches_allow(dataset, self.params, ["tree_method"])
        if self.examples.offset is not None and dataset.offset is None:
            raise DataError("offset is missing, though the fit has one: pass a Dataset with it")
        if self.params.objective in RANKING and dataset.groups is None:
            raise DataError("groups are missing, which ranking needs: pass a Dataset with them")
        names = self.dataset.y_names
        if len(dataset.y) != len(self.dataset.y):
            raise DataError("y has another number of columns than y in training")
        values = target_values(dataset, self.classes, self.params)
        if names and set(names) == set(dataset.y_names):
            values = values[[dataset.y_names.index(name) for name in names]]
        target = _target(values, dataset.weights, dataset)
        self.objective.check(target)
        table = self.schema.encode_rows(dataset.X)
        return Examples(table, target, _offset(dataset, self.objective))


def _check_batches_allow(dataset: Dataset, params: Params, names: Iterable[str]) -> None:
    for name in names:
        if isinstance(dataset.X, BatchSource) and getattr(params, name) in _NEED_VALUES[name]:
            raise ParameterError(
                f"{name}={getattr(params, name)!r} needs all the rows in one process's memory, "
                "so it cannot be used on batches, Parquet folders or Dask"
            )


def _target(values: Floats2D, weights: Floats | None, dataset: Dataset) -> Target:
    return Target(values, weights, dataset.groups, dataset.peers, dataset.positions)


def _holds_zeros_and_ones(labels: RawColumn, peers: Peers) -> bool:
    if labels.kind != "number":
        return False
    counts = [np.count_nonzero(labels.values == label) for label in (0, 1)]
    zeros, ones, rows = np.sum(peers.gather([*counts, len(labels.values)]), axis=0)
    return bool(zeros and ones and zeros + ones == rows)


def _classifies(dataset: Dataset, params: Params, purpose: Purpose | None) -> bool:
    """Whether y is one column of labels, and not numbers, probabilities or several labels a row."""
    labels, objective = dataset.y[0], params.objective
    if len(dataset.y) > 1 or purpose in ("regression", "ranking"):
        return False
    if purpose == "classification" or objective == "softmax":
        return True
    if objective == "logistic":
        return not any(dataset.peers.gather(is_fractional(labels)))
    unnamed = objective is None or callable(objective)
    if unnamed and (labels.kind == "category" or labels.values.dtype == bool):
        return True
    is_inferred = objective is None and get_rules_version(params) > 1
    return is_inferred and _holds_zeros_and_ones(labels, dataset.peers)


def _objective_for(params: Params, classes: tuple[Any, ...] | None, purpose: Purpose | None) -> Any:
    chosen = params.objective
    if purpose == "classification" or classes is not None:
        fitting = "softmax" if classes and len(classes) > 2 else "logistic"
        if isinstance(chosen, str) and chosen not in (fitting, "softmax" if classes else fitting):
            count = f"{len(classes)} classes" if classes else "several labels a row"
            raise ParameterError(f"objective={chosen!r} cannot classify {count}: use {fitting!r}")
        return chosen or fitting
    return chosen or ("lambdarank" if purpose == "ranking" else "squared_error")


def target_values(dataset: Dataset, classes: tuple[Any, ...] | None, params: Params) -> Floats2D:
    if classes is None:
        return finite_numbers(dataset.y, "y", allow_infinity=params.objective == "aft")
    return class_positions(dataset.y[0], classes)[None]


def _offset(dataset: Dataset, objective: Objective) -> Floats2D | None:
    return None if dataset.offset is None else offset_numbers(dataset.offset, objective.n_outputs)


def _mean(weights: Floats, peers: Peers) -> float:
    return exact_sums(weights.__getitem__, len(weights), peers)[0] / sum(peers.gather(len(weights)))


def _scaled(weights: Floats | None, dataset: Dataset) -> Floats | None:
    """Penalties and limits are in units of a row, and would swamp weights that sum to 1."""
    if weights is None:
        return None
    gather = dataset.peers.gather
    if dataset.scales_weights and _mean(weights, dataset.peers) < 1:
        weights = weights / max(gather(weights.max()))  # so that equal weights become exactly 1
        weights /= _mean(weights, dataset.peers)
    return None if all(gather((weights == 1).all())) else weights


def _find_classes(
    dataset: Dataset, params: Params, purpose: Purpose | None, start: Scorer | None
) -> tuple[Any, ...] | None:
    if start is None or start.classes is None or purpose in ("regression", "ranking"):
        classifies = _classifies(dataset, params, purpose)
        return find_classes(dataset.y[0], dataset.peers) if classifies else None
    if len(dataset.y) > 1:
        raise DataError("init_model was fitted on one column of labels, but y has several")
    return start.classes


def _weigh_classes(
    target: Target, params: Params, classes: tuple[Any, ...] | None
) -> tuple[Floats, Floats]:
    """The multiplier of each class, and the rows' weights with it."""
    if classes is None:
        raise ParameterError("class_weight needs a target that is one column of class labels")
    positions = target.values[0].astype(np.intp)
    by_class = class_weights(params.class_weight, classes, positions, target.weights, target.peers)
    weights = by_class[positions] * (1.0 if target.weights is None else target.weights)
    has_weight = target.peers.gather(weights.any())
    if not any(has_weight):
        raise ParameterError("class_weight is zero for every class")
    if not all(has_weight):
        raise ParameterError(
            "class_weight is zero for all the rows of a worker: filter those classes out first"
        )
    return by_class, weights


def _keep_rows(dataset: Dataset, rows: Array) -> Dataset:
    dataset = dataset.take(rows)
    if dataset.positions is not None:
        dataset.positions = renumbered(dataset.positions, dataset.peers)
    return dataset


def _encode(
    dataset: Dataset, params: Params, options: TrainingOptions, start: Scorer | None
) -> tuple[Schema, AnyTable, dict[str, Any]]:
    """With a cache for the table's binned forms, which also depend on the weights."""
    reading, peers = (params.categorical_features, params.special_values), dataset.peers

    def encode() -> tuple[Schema, AnyTable, dict[str, Any]]:
        X = dataset.X.reading_once() if isinstance(dataset.X, Source) else dataset.X
        threads, earlier = thread_count(params.n_jobs), start.schema if start else None
        if earlier is None:
            schema = infer_schema(X, *reading, peers, threads, format_version=options.rules_version)
        else:
            schema = earlier.with_categories_of(X, peers)
        table = schema.encode_rows(X, threads)
        if options.rules_version == 1:
            return schema, table, {}
        pooled = pool_rare_levels(schema, earlier, table, options.min_category_rows, peers)
        return (
            pooled,
            table if pooled.columns == schema.columns else pooled.encode_rows(X, threads),
            {},
        )

    key = reading, params.class_weight, options.rules_version, start
    return dataset.remember("features", key, encode)


def pose(
    dataset: Dataset, params: Params, purpose: Purpose | None, start: Scorer | None
) -> Problem:
    """``purpose`` is the estimator's, if one is asking."""
    dataset = dataset.read_current().weighted_rows()
    _check_batches_allow(dataset, params, _NEED_VALUES)
    if not dataset.n_rows:
        raise DataError("a worker that holds no rows cannot take part in training")
    params = params if start is None else inherit_settings(params, start)
    classes = _find_classes(dataset, params, purpose, start)
    params = replace(params, objective=_objective_for(params, classes, purpose))
    check_combination(params)
    if params.objective in RANKING and dataset.groups is None:
        raise DataError(f"objective={params.objective!r} needs groups: one query id for each row")
    values = target_values(dataset, classes, params)
    n_classes = None if classes is None else max(2, len(classes))
    if purpose == "classification" and classes is None:
        if not np.isin(values, (0, 1)).all():
            raise DataError("Unknown label type: a y of several columns may hold only 0 and 1")
        n_classes = 2
    objective = make_objective(params, len(values), n_classes)

    target, by_class = _target(values, _scaled(dataset.weights, dataset), dataset), None
    if params.class_weight is not None:
        by_class, weights = _weigh_classes(target, params, classes)
        if not all(dataset.peers.gather(weights.all())):
            rows = np.flatnonzero(weights)
            dataset, weights = _keep_rows(dataset, rows), weights[rows]
            values = values.take(rows, axis=1)
        target = _target(values, _scaled(weights, dataset), dataset)
    objective.check(target)

    if start is not None:
        check_continuation(start, params, objective, dataset)
        check_class_weights(start, params, by_class)
    options = TrainingOptions(rules_version=get_rules_version(params))
    schema, table, kept = _encode(dataset, params, options, start)
    start = start and adopt_schema(start, schema)
    has_time = dataset.time is not None and options.rules_version > 1
    structure = RowStructure(None, dataset.time) if has_time else INDEPENDENT
    examples = Examples(table, target, _offset(dataset, objective), kept, structure)
    return Problem(
        params, schema, objective, classes, by_class, dataset, examples, start, options=options
    )
