"""A `Plan` for a fit, from its parameters."""

import math
from dataclasses import dataclass

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.data.schema import Schema, find_column
from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives.base import Objective, Target
from hornbeam.params import Params
from hornbeam.planner.features import allow_features
from hornbeam.planner.state import BUILD, NODE, Findings, Penalties, Plan, Tree, Units
from hornbeam.rules.fixed_point import MAX_TOTAL_ROWS
from hornbeam.rules.gain import TIE_BITS
from hornbeam.runtime.arrays import Bytes2D, Integers, aligned_zeros

_HISTOGRAM_BUDGET = 1 << 30
_SYMMETRIC_BUDGET = 16 << 30


def monotone_directions(params: Params, schema: Schema) -> Integers:
    directions = np.zeros(schema.n_features, np.int64)
    for name, direction in (params.monotone_constraints or {}).items():
        position = find_column(schema.names, name, "monotone_constraints")
        column = schema.columns[position]
        if direction and column.kind == "category" and not column.ordered:
            raise ParameterError(
                f"monotone_constraints names column {name!r}, which is categorical and has no "
                "order: pass it as an ordered categorical, with no level that init_model lacks"
            )
        directions[position] = direction
    return directions


def interaction_sets(params: Params, schema: Schema) -> Bytes2D:
    """Which features each set holds. A derived feature is in the sets that hold all its columns."""
    lists = params.interaction_constraints
    if lists is None:
        return np.zeros((0, schema.n_features), np.uint8)
    sets = np.zeros((len(lists) + 1, schema.n_features), np.uint8)
    for members, names in zip(sets, lists, strict=False):
        members[[find_column(schema.names, name, "interaction_constraints") for name in names]] = 1
    for feature, lookup in enumerate(schema.derived, len(schema.columns)):
        sets[:, feature] = sets[:, lookup.columns].all(axis=1)
    return sets


def _tree_limits(params: Params, n_rows: int) -> tuple[int, int]:
    """The most leaves and the greatest depth, each tightened by the other and by the rows."""
    leafwise = params.grow_policy == "leafwise"
    leaves = params.max_leaves or (31 if leafwise else n_rows)
    depth = params.max_depth or (leaves if leafwise else 6)
    if params.grow_policy == "symmetric" and params.max_leaves:
        depth = min(depth, leaves.bit_length() - 1)
    return max(1, min(leaves, 2 ** min(depth, 40), n_rows // params.min_samples_leaf)), depth


def _penalties(params: Params, n_rows: int) -> Penalties:
    return Penalties(
        l1=params.reg_alpha,
        l2=params.reg_lambda,
        max_step=params.max_delta_step or np.inf,
        min_gain=params.min_split_gain,
        min_hessian=params.min_child_weight,
        min_count=params.min_samples_leaf,
        min_mean_hessians=params.min_mean_hessians,
        count_bits=n_rows.bit_length(),
        max_categories=params.max_split_categories,
        category_l2=params.category_smoothing,
        least_category=params.category_smoothing,
        category_step=params.min_samples_category,
    )


def _offer_features(plan: Plan, params: Params, schema: Schema, usable: Integers) -> None:
    shares = np.array([params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode])
    sets = interaction_sets(params, schema)
    offered = np.zeros(schema.n_features, np.uint8)
    offered[usable] = 1
    for feature, derived in enumerate(schema.derived, len(schema.columns)):
        if len(sets) and len(derived.columns) > 1:  # it is an interaction in itself
            offered[feature] &= sets[:, feature].any()
    plan.update(
        directions=monotone_directions(params, schema),
        allow_features=allow_features.address if len(sets) or (shares < 1).any() else 0,
        interaction_sets=sets,
        column_shares=shares,
        max_thresholds=params.max_thresholds or 0,
        tree_features=offered,
        drawn_features=offered.copy(),
        allowed=np.tile(offered, (len(plan.searched), 1)),
    )


@dataclass(frozen=True)
class Means:
    """An engine's bytes for one output's histogram, its workers, and its most leaves a step."""

    histogram_bytes: int
    n_workers: int
    leaves_a_step: int


def _make_room(plan: Plan, means: Means, listed: int) -> None:
    """Allocate the tree and the batches. A split lists up to ``listed`` bins."""
    max_leaves, width = plan.max_leaves, plan.units.width
    slot_bytes = width * means.histogram_bytes
    if plan.symmetric:
        n_slots = searches = min(max_leaves, 2 ** (plan.max_depth - 1)) + 1
        if n_slots * slot_bytes > _SYMMETRIC_BUDGET:
            raise ParameterError(
                f"symmetric trees of max_depth={plan.max_depth} need {n_slots * slot_bytes >> 30} "
                "GiB of histograms on this table: lower max_depth or max_bins"
            )
    else:
        plan.looks_ahead = means.leaves_a_step > 1
        max_leaves *= 1 + plan.looks_ahead
        n_slots = min(max_leaves + 3, max(4, _HISTOGRAM_BUDGET // slot_bytes))
        searches = 2 * min(means.leaves_a_step, n_slots // 2, plan.max_leaves // 2 + 1)
    n_nodes = 2 * max_leaves - 1
    # Spacing the workers' findings keeps them on separate cache lines.
    places = means.n_workers * (searches + 8)
    plan.update(
        n_slots=n_slots,
        n_workers=means.n_workers,
        tree=Tree(
            nodes=np.zeros(n_nodes, NODE),
            listed=np.zeros((n_nodes, listed), np.uint32),
            values=np.zeros((n_nodes, width)),
        ),
        sums=np.zeros((n_nodes, width, 2), np.int64),
        left_sums=np.zeros((n_nodes, width, 2), np.int64),
        bounds=np.zeros((n_nodes, width, 2)),
        leaf_weights=np.zeros(n_nodes, np.int64),
        split_order=np.zeros(plan.max_leaves, np.int64),
        waiting=np.zeros(max_leaves + 1, np.int64),
        free_slots=np.zeros(n_slots, np.int64),
        partitions=np.zeros(plan.max_leaves, np.int64),
        builds=np.zeros(searches, BUILD),
        searched=np.zeros(searches, np.int64),
        findings=Findings(
            splits=aligned_zeros((places,), NODE),
            listed=aligned_zeros((places, listed), np.uint32),
            left_sums=aligned_zeros((places, width, 2), np.int64),
        ),
    )


def make_plan(
    params: Params,
    schema: Schema,
    bins: Bins,
    usable: Integers,
    target: Target,
    objective: Objective,
    means: Means,
) -> Plan:
    """``usable`` are the features that vary."""
    if bins.counts.max() >= 1 << TIE_BITS:
        raise ParameterError(
            f"column {schema.feature_name(int(bins.counts.argmax()))!r} needs over "
            f"{1 << TIE_BITS:,} bins: use tree_method='hist' for a number, or "
            "categorical_method='target' for a category"
        )
    n_rows, weight = target.total_rows, target.total_weight
    if n_rows > MAX_TOTAL_ROWS:
        raise DataError(f"X is past the limit of {MAX_TOTAL_ROWS:,} rows on all workers together")
    is_weighted = any(target.peers.gather(target.weights is not None))
    max_leaves, max_depth = _tree_limits(params, n_rows)
    # Without a leaf limit any order grows the same tree, and depth first stays in cache.
    unlimited = max_leaves >= min(2 ** min(max_depth, 40), n_rows // params.min_samples_leaf)
    plan = Plan(
        asked=_penalties(params, n_rows),
        scaled=_penalties(params, n_rows),
        learning_rate=params.learning_rate,
        max_leaves=max_leaves,
        max_depth=max_depth,
        symmetric=params.grow_policy == "symmetric",
        depth_order=-1 if unlimited else int(params.grow_policy != "leafwise"),
        ordered_bins=bins.ordered,
        total_weight=weight,
        weight_unit=math.ldexp(1.0, math.frexp(weight)[1] - 52) if is_weighted else 1.0,
        units=Units.blank(objective.n_outputs, objective.width, n_rows.bit_length()),
    )
    outside = int((bins.counts - bins.missing).max())
    max_listed = max(params.max_split_categories, 1 + params.onehot_with_missing)
    _make_room(plan, means, outside + max_listed * int((bins.levels >= 0).any()))
    _offer_features(plan, params, schema, usable)
    return plan
