"""How the path-dependent value of a pair of columns is divided between the two.

The pair's features are one player of `quadrature`. Let w(a) be that player's Shapley value when its
features are computed from the row's a and a reference value of b, averaged over the references;
w(b) likewise; and w(0) the average with both from references. The inner game is worth the pair's
value with both columns known, w(a) - s(b) w(0) with only a, and w(b) - s(a) w(0) with only b. The
sensitivities s add up to 1. Without that term, a column that never changes an outcome would get
credit for the difference between the references, which are marginal, and the covers, which are not.

Each such worth is linear in a mass d(node): the fraction of the mixed rows that pass the pair's
tests on the way to the node, less a baseline that is the same for all rows. Summed by parts, it is

    sum over the pair's splits of  reach * gap * (d(left) - d(previous) * chance of going left)

integrated over t, where ``reach`` omits the pair's own factor. So it needs no further pass.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.explain.mixed_features import (
    LookupCache,
    MixedFeatures,
    Operands,
    clear_lookup_cache,
    compile_features,
    compute_operands,
    create_lookup_cache,
    mix_values,
)
from hornbeam.explain.paths import Paths
from hornbeam.explain.predicates import (
    BATCH_SIZE,
    PREDICATE,
    evaluate_batch,
    find_predicates,
    read_rows,
)
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers, Integers2D, records
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.memory import set_item
from hornbeam.runtime.struct import Struct

REFERENCE_COUNT = BATCH_SIZE
ALL_REFERENCES = (1 << REFERENCE_COUNT) - 1
MASK_LANES = 16
NO_PAIR = -1
# The pair's factor is divided out of the chance of reaching a split, so it must not be zero.
_MIN_COVER_SHARE = 1e-100

# Side 0 knows the pair's lower column and side 1 the higher. ``*_share`` is the product of the
# cover shares of the pair's splits down to a node, and the baselines are by side.
PAIR_SPLIT = records(
    predicate=np.int64,
    previous_share=np.float64,
    left_share=np.float64,
    right_share=np.float64,
    previous_baseline_0=np.float64,
    previous_baseline_1=np.float64,
    left_baseline_0=np.float64,
    left_baseline_1=np.float64,
)
# Shape (row groups, predicates, sides, `MASK_LANES`). A bit is a reference value that goes left.
Masks = Annotated[Array, np.uint32, 4]


class MaskPlan(Struct):
    """``references`` has shape (`REFERENCE_COUNT`, columns), for the schema's ``columns``.
    Mixed feature ``f`` has the predicates ``predicate_ranges[f]``."""

    columns: Integers
    references: Floats2D
    operands: Operands
    mixed: MixedFeatures
    predicates: Annotated[Array, PREDICATE, 1]
    predicate_ranges: Integers2D
    exceptions: Floats


@dataclass(frozen=True)
class PairDivision:
    """``pair_index`` maps each split to its entry of ``pair_splits``, or to `NO_PAIR`.
    ``sensitivities`` has shape (players, sides), and is zero for a player that is not divided."""

    mask_plan: MaskPlan
    pair_index: Array
    pair_splits: Array
    sensitivities: Floats2D

    def compute_masks(self, table: Table, start: int, stop: int) -> Masks:
        return _compute_masks(self.mask_plan, read_rows(table, start, stop, self.mask_plan.columns))


def get_reference_values(schema: Schema, column_index: int) -> Floats | None:
    """`REFERENCE_COUNT` values at equally spaced ranks, or None if the model stores none."""
    profile = schema.columns[column_index].profile
    if profile is None or not profile.reference_values:
        return None
    ranks = (np.arange(REFERENCE_COUNT) + 0.5) / REFERENCE_COUNT
    return np.take(profile.reference_values, (ranks * len(profile.reference_values)).astype(int))


def plan_division(schema: Schema, paths: Paths, edge_shares: Floats) -> PairDivision | None:
    """None unless a split tests a feature of two columns that both have reference values."""
    forest, splits = paths.forest, paths.splits
    derived = {
        feature: schema.derived[feature - len(schema.columns)]
        for feature in paths.used_features.tolist()
        if paths.players.is_combined(paths.players.of_feature[feature])
    }
    derived = {
        feature: definition
        for feature, definition in derived.items()
        if len(definition.columns) == 2
        and all(get_reference_values(schema, index) is not None for index in definition.columns)
    }
    if not derived:
        return None
    features = np.array(list(derived))
    selected = np.flatnonzero(np.isin(forest.feature[splits["node"]], features))
    splits, players = splits[selected], paths.player[selected]
    predicates, predicate_indexes = find_predicates(forest, splits["node"])
    columns = np.unique([definition.columns for definition in derived.values()])
    references = np.array(
        [get_reference_values(schema, index) for index in columns], float
    ).T.copy()
    mixed = compile_features(list(derived.values()), columns)
    plan = MaskPlan(
        columns=columns,
        references=references,
        operands=compute_operands(mixed, references),
        mixed=mixed,
        predicates=predicates,
        predicate_ranges=np.searchsorted(predicates["feature"], features[:, None] + np.arange(2)),
        exceptions=forest.exceptions,
    )
    # Shape (predicates, sides, references): the outcomes on the grid of all reference pairs.
    grids = np.concatenate(list(_compute_masks(plan, references)), axis=2)
    sensitivities = _compute_sensitivities(grids, predicate_indexes, players, len(paths.players))
    cover_shares, grid_shares = _compute_path_shares(
        splits, edge_shares, grids[predicate_indexes, 0]
    )
    pair_splits = np.zeros(len(splits), PAIR_SPLIT)
    pair_splits["predicate"], weights = predicate_indexes, sensitivities[players]
    for name in ("previous", "left", "right"):
        pair_splits[f"{name}_share"] = np.maximum(cover_shares[splits[name]], _MIN_COVER_SHARE)
    for name in ("previous", "left"):
        cover_share, grid_share = cover_shares[splits[name], None], grid_shares[splits[name], None]
        baselines = grid_share + weights * (cover_share - grid_share)
        pair_splits[f"{name}_baseline_0"], pair_splits[f"{name}_baseline_1"] = baselines.T
    pair_index = np.full(len(paths.splits), NO_PAIR, np.int32)
    pair_index[selected] = np.arange(len(selected))
    return PairDivision(plan, pair_index, pair_splits, sensitivities)


def _compute_sensitivities(
    grids: Array, predicate_indexes: Array, players: Array, player_count: int
) -> Floats2D:
    """Each column's share of the variance of the splits' outcomes, with the other column fixed."""
    fractions = np.bitwise_count(grids) / REFERENCE_COUNT
    variances = (fractions * (1 - fractions)).sum(axis=2)[:, ::-1]
    totals = np.zeros((player_count, 2))
    np.add.at(totals, players, variances[predicate_indexes])
    totals[players[~totals[players].any(axis=1)]] = 1
    totals[players] /= totals[players].sum(axis=1, keepdims=True)
    return totals


def _compute_path_shares(splits: Array, edge_shares: Floats, grids: Array) -> tuple[Floats, Floats]:
    """For each node: the product of cover shares, and the fraction of the reference grid, that
    pass the tests of its parent's player. ``grids`` has shape (splits, references)."""
    cover_shares, grid_shares = np.ones((2, len(edge_shares)))
    # Row 0 stands for every root. The children of split i have rows 2 i + 1 and 2 i + 2.
    passing = np.full((2 * len(splits) + 1, REFERENCE_COUNT), ALL_REFERENCES, np.uint32)
    row_of_node = np.zeros(len(edge_shares), np.int64)
    row_of_node[splits["left"]] = 2 * np.arange(len(splits)) + 1
    row_of_node[splits["right"]] = row_of_node[splits["left"]] + 1
    is_done, pending = row_of_node == 0, np.arange(len(splits))
    while len(pending):
        is_ready = is_done[splits["previous"][pending]]
        ready, pending = pending[is_ready], pending[~is_ready]
        previous = splits["previous"][ready]
        for name, outcomes in (("left", grids[ready]), ("right", ~grids[ready])):
            children = splits[name][ready]
            passing[row_of_node[children]] = bits = passing[row_of_node[previous]] & outcomes
            grid_shares[children] = np.bitwise_count(bits).sum(axis=1) / REFERENCE_COUNT**2
            cover_shares[children] = cover_shares[previous] * edge_shares[children]
            is_done[children] = True
    return cover_shares, grid_shares


def _compute_masks(plan: MaskPlan, rows: Floats2D) -> Masks:
    masks = np.zeros((-(-len(rows) // MASK_LANES), len(plan.predicates), 2, MASK_LANES), np.uint32)
    _fill_masks(plan, rows, create_lookup_cache(), np.empty(REFERENCE_COUNT), masks)
    return masks


@kernel
def _fill_masks(
    plan: MaskPlan, rows: Floats2D, cache: LookupCache, values: Floats, masks: Masks
) -> None:
    mixed, predicates, exceptions = plan.mixed, plan.predicates, plan.exceptions
    for feature_index in range(len(mixed.features)):
        feature = mixed.features[feature_index]
        first, last = plan.predicate_ranges[feature_index]
        clear_lookup_cache(cache)
        for member in range(2):
            known = mixed.members[feature.first_member + member]
            side = known.input > mixed.members[feature.first_member + 1 - member].input
            for row in range(len(rows)):
                mix_values(mixed, feature, 1 << member, rows[row], plan.operands, cache, values)
                start = (row // MASK_LANES * len(predicates) * 2 + side) * MASK_LANES
                start += row % MASK_LANES
                for index in range(first, last):
                    bits = evaluate_batch(predicates[np.uint64(index)], exceptions, values, 0)
                    set_item(masks, start + 2 * index * MASK_LANES, np.uint32(bits))
