"""Bins the training rows, after deriving any target statistics."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.batches.table import AnyTable, in_memory
from hornbeam.data.bins import find_bins
from hornbeam.data.schema import Schema
from hornbeam.data.target_statistics import Dependence, TargetEncoder
from hornbeam.engines.board import PARTITION, split_kinds
from hornbeam.engines.choice import engine_for, exact_device
from hornbeam.engines.cpu.store import Page, Store
from hornbeam.params import Params
from hornbeam.planner.setup import monotone_directions
from hornbeam.runtime.arrays import Array, Floats3D
from hornbeam.training.dependence.structure import assign_periods
from hornbeam.training.problem import Problem

_ORDERS = 3
_STATISTIC_BINS = 63
_COMBINATION_BINS = 127
_MIN_COMBINING_DEPTH = 4


@dataclass(frozen=True, eq=False)
class Features:
    """Rounds take the ``pages`` in turn: one for each order of the rows under target statistics.

    ``table`` holds the values behind the first. ``movable`` features have more values than bins.
    """

    schema: Schema
    table: AnyTable
    store: Store
    pages: list[Page]
    movable: Array


def may_combine_columns(problem: Problem) -> bool:
    """False for shallow trees, whose depth is a promise about how many columns interact."""
    params = problem.params
    max_leaves = params.max_leaves or math.inf
    leaf_depth = math.log2(max_leaves) if params.grow_policy == "symmetric" else max_leaves - 1
    is_shallow = min(params.max_depth or math.inf, leaf_depth) < _MIN_COMBINING_DEPTH
    return not is_shallow or problem.options.rules_version == 1


def _with_statistics(
    problem: Problem, levels: Array, partitioned: Array, gradients: Floats3D, threads: int
) -> tuple[Schema, list[AnyTable]]:
    """The schema with any telling target statistics, and a table for each order of the rows."""
    params, schema, table = problem.params, problem.schema, problem.examples.table
    generator, structure = np.random.default_rng(params.random_state), problem.examples.structure
    # The other kinds of boosting keep scores of their own, which belong to one order.
    has_one_order = params.boosting != "plain" or params.tree_method != "hist"
    order_count = 1 if has_one_order or structure.times is not None else _ORDERS
    orders = [structure.draw_order(table.n_rows, generator) for _ in range(order_count)]
    whole, categorical = in_memory(table), np.flatnonzero(levels > 0).tolist()
    dependence = Dependence(
        structure.units if structure.has_shared_units() else None,
        None if structure.times is None else assign_periods(structure.times),
    )
    encoder = TargetEncoder(whole, gradients, dependence, problem.options.min_category_rows)
    lookups, values = encoder.encode(
        np.intersect1d(partitioned, categorical).tolist(),
        categorical if may_combine_columns(problem) else [],
        orders,
        threads,
    )
    if not lookups:
        return schema, [table]
    schema = replace(schema, derived=(*schema.derived, *lookups))
    return schema, [whole.with_columns(columns) for columns in values]


def _find_ranked_columns(problem: Problem) -> list[int]:
    """The ordered categories with a monotone constraint, which are split by threshold."""
    directions = monotone_directions(problem.params, problem.schema)
    return [
        index
        for index, each in enumerate(problem.schema.columns)
        if each.ordered and directions[index]
    ]


def _bin(problem: Problem, gradients: Floats3D | None, threads: int) -> Features:
    params, schema, examples = problem.params, problem.schema, problem.examples
    tables, n_columns, n_given = [examples.table], len(schema.columns), schema.n_features
    ranked = _find_ranked_columns(problem)
    levels = np.array(
        [len(each.categories) if each.kind == "category" else -1 for each in schema.columns]
    )
    levels[ranked] = -1
    partitioned = np.flatnonzero(split_kinds(params, levels) == PARTITION)
    if gradients is not None and (levels > 0).any():
        schema, tables = _with_statistics(problem, levels, partitioned, gradients, threads)

    combined = [isinstance(each, Arithmetic) for each in schema.derived]
    is_new = np.arange(schema.n_features) >= n_given
    # An earlier model's statistics may have seen these rows' targets, so new trees avoid them.
    offered = is_new | ([True] * n_columns + combined)
    offered[n_columns:n_given] &= may_combine_columns(problem)
    if gradients is not None:
        offered[partitioned] = levels[partitioned] <= problem.options.max_partitioned_levels
    least = np.zeros(schema.n_features)
    least[partitioned] = np.where(offered[partitioned], params.category_smoothing, np.inf)
    budgets = np.where(is_new, min(params.max_bins, _STATISTIC_BINS), params.max_bins)
    budgets[n_columns:][combined] = min(
        params.max_bins, max(_COMBINATION_BINS, examples.target.total_rows // 200)
    )
    budgets[list(problem.options.fine_columns)] = max(params.max_bins, Params.max_bins)
    if params.tree_method == "exact":
        budgets[:] = max(2, examples.table.n_rows)

    table, target = tables[0], examples.target
    bins, coarse = find_bins(
        schema.with_ranks(ranked),
        table,
        target.weights,
        budgets,
        least,
        threads,
        target.peers,
        target.positions,
    )
    movable = coarse & offered & (params.tree_method == "approx")
    fixed = ~(movable | (is_new & (len(tables) > 1)))
    make_store = engine_for(params.device).make_store
    store = make_store(bins, table, offered, fixed, params, target.peers, threads)
    others = [store.page_for(bins, each, threads) for each in tables[1:]]
    return Features(schema, table, store, [store.page, *others], np.flatnonzero(movable))


def bin_features(
    problem: Problem,
    first_gradients: Callable[[], Floats3D],
    threads: int,
) -> Features:
    """The work is kept with the examples, for later fits that would do it the same way."""
    params, examples = problem.params, problem.examples
    key: tuple[object, ...] = (
        problem.options.max_partitioned_levels,
        problem.options.fine_columns,
        may_combine_columns(problem) or not problem.schema.derived,
        params.max_bins,
        params.bundle_features,
        params.tree_method,
        exact_device(params.device),
        _find_ranked_columns(problem),
    )
    key += params.categorical_method, params.max_onehot_categories, params.category_smoothing
    gradients = first_gradients() if params.categorical_method == "target" else None
    if gradients is not None:
        key += params.random_state, params.boosting, problem.options.structure
        key += (may_combine_columns(problem),)
        key += (hashlib.sha256(gradients.data).digest(),)
    return examples.remember("features", key, lambda: _bin(problem, gradients, threads))
