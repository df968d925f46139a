"""Exact TreeSHAP as the integral of a gradient.

Let each player be known with probability t, and let a split on an unknown player send a row both
ways, in the split's shares. A Shapley value is the derivative of the expected margin in one
player's t, integrated from 0 to 1 with all t equal; an interaction is a second derivative. With
d players on a path the integrand has degree d - 1, so ceil(d / 2) Gauss-Legendre points are exact.

Say that the earlier splits on a player kept the share z of the rows, and that our row agrees with
them. Given that it arrives, the player is then known with probability t / (t + z (1 - t)), so

    chance of going left = share + pull * t / (t + z (1 - t))

where ``pull`` is 1 - share if the row belongs on the left, -share if it belongs on the right, and
0 if it disagreed earlier. A pass down a tree gives the chance of reaching each split, and a pass
back up its expected value and derivative. These are probabilities and averages of leaves, so
depth costs no precision, and an empty node needs no special case.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.explain.paths import WORD, Paths, Splits
from hornbeam.explain.players import (
    TRANSFER,
    Terms,
    build_interaction_transfers,
    build_value_transfers,
)
from hornbeam.explain.references import (
    ALL_REFERENCES,
    MASK_LANES,
    NO_PAIR,
    PAIR_SPLIT,
    REFERENCE_COUNT,
    Masks,
    PairDivision,
)
from hornbeam.model.forest import LEAF
from hornbeam.runtime.arrays import (
    Array,
    Floats,
    Floats2D,
    Indices,
    Integers,
    Integers2D,
    aligned_zeros,
    records,
    starts_of,
)
from hornbeam.runtime.bit_counts import convert_to_floats, count_bits
from hornbeam.runtime.fused import multiply_add
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import load, spread, store, where

LANES = MASK_LANES  # rows handled at once
_SIDE_LANES = 2 * LANES
_POINT_LANES = 4  # points handled at once, where rows play no part
_LANE_BITS = 1 << np.arange(LANES, dtype=np.int64)

TREE = records(
    root=np.int64, first=np.int64, last=np.int64, first_point=np.int64, n_points=np.int64
)
# A split's children, as splits that count from 1 within their tree. Every leaf is 0.
CHILDREN = records(left=np.int32, right=np.int32)
# A split meets the split on another player whose child ``edge`` leads to it.
PAIR = records(edge=np.int32, slot=np.int32)


class Plan(Struct):
    """The pairs of a split are ``pairs[pair_start[split]:pair_start[split + 1]]``, if wanted.

    ``pair_index`` and ``pair_splits`` are those of a `PairDivision`, or empty. The worth of a
    split's pair with one side known is summed in ``split.slot + side_offset * (1 + side)``.
    """

    trees: Annotated[Array, TREE, 1]
    splits: Splits
    children: Annotated[Array, CHILDREN, 1]
    heights: Floats2D
    points: Floats
    weights: Floats
    has_pairs: bool
    pair_start: Integers
    pairs: Annotated[Array, PAIR, 1]
    pair_index: Annotated[Array, np.int32, 1]
    pair_splits: Annotated[Array, PAIR_SPLIT, 1]
    side_offset: int
    transfers: Annotated[Array, TRANSFER, 1]
    n_slots: int
    largest_tree: int
    most_points: int


class _Work(Struct):
    """Scratch for one tree. ``kept`` is the z below each node. For each split and point, ``known``
    is t / (t + z (1 - t)), ``rates`` its derivative times the point's weight, and ``flow`` a
    vector of rows. ``passing`` has shape (nodes, sides, rows): the references that pass the tests
    of a node's pair. ``masks`` are the flattened `Masks`."""

    kept: Floats
    known: Floats
    rates: Floats
    flow: Floats
    edge_slopes: Floats
    credits: Floats
    sums: Floats
    passing: Indices
    masks: Indices


def cover_shares(paths: Paths) -> Floats:
    """The share of each split's training rows that went left; a half where there were none."""
    left, right = (paths.forest.cover[paths.splits[side]] / 2 for side in ("left", "right"))
    return np.divide(left, left + right, out=np.full(len(left), 0.5), where=left + right > 0)


def edge_shares(paths: Paths, shares: Floats) -> Floats:
    """Each node's share of its parent's rows."""
    edge_share = np.ones(len(paths.forest.feature))
    edge_share[paths.splits["left"]], edge_share[paths.splits["right"]] = shares, 1 - shares
    return edge_share


def expected_margin(paths: Paths, shares: Floats) -> Floats:
    """The margin of a row of which nothing is known."""
    forest, edge_share = paths.forest, edge_shares(paths, shares)
    split_reach = np.ones(len(shares))
    for below, _, edge in paths.ancestors():
        split_reach[below] *= edge_share[edge]
    leaves = np.flatnonzero(forest.feature == LEAF)
    reach = edge_share[leaves] * np.append(split_reach, 1)[paths.split_above[leaves]]
    first_output = forest.tree_output[forest.tree_of_nodes()[leaves]]
    outputs = first_output[:, None] + np.arange(forest.value.shape[1])
    amounts = reach[:, None] * forest.value[leaves]
    return forest.base_margin + np.bincount(outputs.ravel(), amounts.ravel(), forest.n_outputs)


def _list_terms(
    paths: Paths, division: PairDivision | None
) -> tuple[list[Terms], list[Terms], Array]:
    """The terms of the values, those of the interactions within pairs, and each slot's output."""
    players, slot_player = paths.players, paths.slot_player
    values = players.list_values(slot_player)
    if division is None:
        return [values], [], paths.slot_output
    # The slots of combined players come last, and are repeated for each side.
    outputs = paths.slot_output[players.is_combined(slot_player)]
    slots = np.flatnonzero(division.sensitivities[slot_player].any(axis=1))
    pair_values, interactions = players.list_pair_terms(slots, slot_player[slots], len(outputs))
    slot_outputs = np.concatenate([paths.slot_output, outputs, outputs])
    return [values, pair_values], [interactions], slot_outputs


def plan_values(paths: Paths, division: PairDivision | None) -> Plan:
    forest = paths.forest
    trees = np.zeros(forest.n_trees, TREE)
    trees["root"] = forest.tree_start[:-1]
    trees["first"], trees["last"] = paths.split_start[:-1], paths.split_start[1:]
    np.maximum.at(trees["n_points"], paths.tree, (paths.n_players + 1) // 2)
    sizes = np.union1d(trees["n_points"][paths.tree], [1])
    trees["first_point"] = starts_of(sizes)[np.searchsorted(sizes, trees["n_points"])]
    points, weights = np.hstack([np.polynomial.legendre.leggauss(size) for size in sizes])
    number = np.zeros(len(forest.feature), np.int32)
    number[paths.splits["node"]] = 1 + np.arange(len(paths.splits)) - paths.split_start[paths.tree]
    children = np.zeros(len(paths.splits), CHILDREN)
    for side in ("left", "right"):
        children[side] = number[paths.splits[side]]
    values, _, slot_outputs = _list_terms(paths, division)
    return Plan(
        trees=trees,
        splits=paths.splits,
        children=children,
        heights=paths.heights,
        points=np.pad((points + 1) / 2, (0, _POINT_LANES), "edge"),
        weights=np.pad(weights / 2, (0, _POINT_LANES)),
        pair_index=division.pair_index if division else np.zeros(0, np.int32),
        pair_splits=division.pair_splits if division else np.zeros(0, PAIR_SPLIT),
        side_offset=(len(slot_outputs) - len(paths.slot_output)) // 2,
        transfers=build_value_transfers(values, slot_outputs, forest.n_outputs),
        n_slots=len(slot_outputs),
        largest_tree=paths.largest_tree,
        most_points=sizes[-1],
    )


def plan_interactions(paths: Paths, division: PairDivision | None) -> Plan:
    plan, n_players = plan_values(paths, division), len(paths.players)
    found = np.hstack([np.zeros((3, 0), np.int64), *map(np.array, paths.ancestors())])
    found = found[:, paths.player[found[0]] != paths.player[found[1]]]
    below, above, edge = found[:, np.argsort(found[0], kind="stable")]
    low, high = np.sort([paths.player[below], paths.player[above]], axis=0)
    slot, key, output = paths.slots(low * n_players + high, paths.tree[below])
    plan.pair_start = starts_of(np.bincount(below, minlength=len(paths.splits)))
    plan.pairs = np.zeros(len(below), PAIR)
    plan.pairs["edge"], plan.pairs["slot"] = edge, plan.n_slots + slot
    values, interactions, slot_outputs = _list_terms(paths, division)
    first, second = np.divmod(key, n_players)
    sensitivities = division.sensitivities if division else None
    interactions.append(paths.players.list_interactions(plan.n_slots, first, second, sensitivities))
    slot_outputs = np.append(slot_outputs, output)
    plan.transfers = build_interaction_transfers(
        values, interactions, slot_outputs, paths.players.n_columns, paths.forest.n_outputs
    )
    plan.n_slots, plan.has_pairs = len(slot_outputs), True
    return plan


def integrate(
    plan: Plan, shares: Floats, agrees: Integers2D, out: Floats2D, masks: Masks | None = None
) -> None:
    """Add to ``out``, of shape (rows, cells), the values of the rows that ``agrees`` describes.
    A plan with ``pair_splits`` needs their ``masks`` too."""
    n_splits, n_points = plan.largest_tree // 2 + 1, plan.most_points
    n_edges = plan.largest_tree if plan.has_pairs else 0
    work = _Work(
        kept=np.ones(plan.largest_tree),
        known=np.empty(n_splits * n_points + _POINT_LANES),
        rates=np.empty(n_splits * n_points + _POINT_LANES),
        flow=aligned_zeros((n_splits * n_points * LANES,), np.float64),
        edge_slopes=aligned_zeros((n_edges * n_points * LANES,), np.float64),
        credits=np.empty(n_points * LANES),
        sums=aligned_zeros((plan.n_slots * LANES,), np.float64),
    )
    if masks is not None:
        work.masks = masks.ravel()
        work.passing = np.full(plan.largest_tree * 2 * LANES, ALL_REFERENCES, np.uint32)
    _integrate(plan, work, shares, agrees, out)


@helper
def _add(array: Floats, index: int, vector: Any) -> None:
    store(array, index, load(array, index, LANES) + vector)


@helper
def _agreeing(agrees: Integers, node: int, shift: int) -> Any:
    return ((item(agrees, node) >> shift) & load(_LANE_BITS, 0, LANES)) > 0


@helper
def _pull(split: Any, share: float, agrees: Integers, shift: int) -> Any:
    pull = where(_agreeing(agrees, split.left, shift), 1 - share, 0.0)
    return where(_agreeing(agrees, split.right, shift), -share, pull)


@helper
def _chance_of_left(share: float, pull: Any, known: float) -> Any:
    return multiply_add(pull, spread(known, LANES), spread(share, LANES))


@helper
def known_and_rate(t: Any, weight: Any, z: Any) -> tuple[Any, Any]:
    """t / (t + z (1 - t)), and its derivative times the point's weight."""
    inverse = 1.0 / (t + z * (1.0 - t))
    return t * inverse, weight * z * inverse * inverse


@helper
def edge_slopes(t: Any, z: Any, z_below: Any) -> tuple[Any, Any]:
    """The derivative, in its player's t, of the logarithm of an edge's chance: for a row that
    the edge turns away, and for one that follows it."""
    above, below = t + z * (1 - t), t + z_below * (1 - t)
    return 1 / (above * (t - 1)), (z - z_below) / (above * below)


@helper
def _weigh(plan: Plan, work: _Work, tree: Any, shares: Floats) -> None:
    """Fill in ``kept``, ``known`` and ``rates``, which are the same for every row."""
    splits, points, weights, root = plan.splits, plan.points, plan.weights, tree.root
    kept, known, rates, first = work.kept, work.known, work.rates, tree.first
    first_point, n_points = tree.first_point, tree.n_points
    for at in range(first, tree.last):
        split, share, here = splits[np.uint64(at)], item(shares, at), (at - first + 1) * n_points
        z = item(kept, split.previous - root)
        set_item(kept, split.left - root, z * share)
        set_item(kept, split.right - root, z * (1 - share))
        for point in range(0, n_points, _POINT_LANES):
            t = load(points, first_point + point, _POINT_LANES)
            chance, rate = known_and_rate(t, load(weights, first_point + point, _POINT_LANES), z)
            store(known, here + point, chance)
            store(rates, here + point, rate)


@helper
def _compute_pair_factor(is_passing: Any, t: float, share: float) -> Any:
    """The pair's factor in the chance of reaching a node."""
    return where(is_passing, t + (1 - t) * share, (1 - t) * share)


@helper
def _descend_pair(
    plan: Plan, work: _Work, tree: Any, index: int, agrees: Integers, shift: int
) -> None:
    """`_descend` through a pair's split, free of cancellation, since `_credit_sides` divides."""
    split, below = plan.splits[np.uint64(index)], plan.children[np.uint64(index)]
    pair, flow = plan.pair_splits[np.uint64(item(plan.pair_index, index))], work.flow
    arrives, n_points = _agreeing(agrees, split.previous, shift), tree.n_points
    is_left, is_right = _agreeing(agrees, split.left, shift), _agreeing(agrees, split.right, shift)
    for point in range(n_points):
        t = item(plan.points, tree.first_point + point)
        reach = load(flow, ((index - tree.first + 1) * n_points + point) * LANES, LANES)
        reach = reach / _compute_pair_factor(arrives, t, pair.previous_share)
        to_left = reach * _compute_pair_factor(is_left, t, pair.left_share)
        to_right = reach * _compute_pair_factor(is_right, t, pair.right_share)
        store(flow, (below.left * n_points + point) * LANES, to_left)
        store(flow, (below.right * n_points + point) * LANES, to_right)


@helper
def _route_references(plan: Plan, work: _Work, tree: Any, first_mask: int) -> None:
    """Fill in ``passing``."""
    passing, root = work.passing, tree.root
    for index in range(tree.first, tree.last):
        if item(plan.pair_index, index) != NO_PAIR:
            split = plan.splits[np.uint64(index)]
            pair = plan.pair_splits[np.uint64(item(plan.pair_index, index))]
            arriving = load(passing, (split.previous - root) * _SIDE_LANES, _SIDE_LANES)
            mask = load(work.masks, first_mask + pair.predicate * _SIDE_LANES, _SIDE_LANES)
            store(passing, (split.left - root) * _SIDE_LANES, arriving & mask)
            store(passing, (split.right - root) * _SIDE_LANES, arriving ^ (arriving & mask))


@helper
def _compute_mass(work: _Work, node: int, side: int, baseline: float) -> Any:
    counts = count_bits(load(work.passing, node * _SIDE_LANES + side * LANES, LANES))
    return convert_to_floats(counts) * (1 / REFERENCE_COUNT) - baseline


@helper
def _credit_sides(
    plan: Plan,
    work: _Work,
    tree: Any,
    index: int,
    output: int,
    share: float,
    pull: Any,
    arrives: Any,
) -> None:
    """Add a split's term of the sum in `references`, for each side."""
    split, below = plan.splits[np.uint64(index)], plan.children[np.uint64(index)]
    pair, flow = plan.pair_splits[np.uint64(item(plan.pair_index, index))], work.flow
    n_points, height = tree.n_points, item(plan.heights, index * plan.heights.shape[1] + output)
    here, total, left_total = (
        (index - tree.first + 1) * n_points,
        spread(0.0, LANES),
        spread(0.0, LANES),
    )
    for point in range(n_points):
        t = item(plan.points, tree.first_point + point)
        on_left = load(flow, (below.left * n_points + point) * LANES, LANES)
        gap = on_left - load(flow, (below.right * n_points + point) * LANES, LANES) + height
        reach = load(flow, (here + point) * LANES, LANES)
        reach = reach / _compute_pair_factor(arrives, t, pair.previous_share)
        term = reach * gap * item(plan.weights, tree.first_point + point)
        total += term
        left_total += term * _chance_of_left(share, pull, item(work.known, here + point))
    for side in range(2):
        left_baseline = pair.left_baseline_1 if side else pair.left_baseline_0
        baseline = pair.previous_baseline_1 if side else pair.previous_baseline_0
        left = _compute_mass(work, split.left - tree.root, side, left_baseline)
        previous = _compute_mass(work, split.previous - tree.root, side, baseline)
        slot = split.slot + plan.side_offset * (1 + side) + output
        _add(work.sums, slot * LANES, left * total - previous * left_total)


@helper
def _descend(
    plan: Plan, work: _Work, tree: Any, shares: Floats, agrees: Integers, shift: int
) -> None:
    """Fill ``flow`` with the chance of reaching each split."""
    splits, children, first, n_points = plan.splits, plan.children, tree.first, tree.n_points
    known, flow, pair_index = work.known, work.flow, plan.pair_index
    for point in range(n_points):
        store(flow, (n_points + point) * LANES, spread(1.0, LANES))
    for at in range(first, tree.last):
        if len(pair_index) and item(pair_index, at) != NO_PAIR:
            _descend_pair(plan, work, tree, at, agrees, shift)
            continue
        split, below, share = splits[np.uint64(at)], children[np.uint64(at)], item(shares, at)
        here, pull = (at - first + 1) * n_points, _pull(split, share, agrees, shift)
        left, right = below.left * n_points, below.right * n_points
        for point in range(n_points):
            reach = load(flow, (here + point) * LANES, LANES)
            to_left = reach * _chance_of_left(share, pull, item(known, here + point))
            store(flow, (left + point) * LANES, to_left)
            store(flow, (right + point) * LANES, reach - to_left)


@helper
def _slope_edges(plan: Plan, work: _Work, tree: Any, agrees: Integers, shift: int) -> None:
    """Fill in the `edge_slopes` of each row."""
    splits, root, n_points = plan.splits, tree.root, tree.n_points
    points = part(plan.points, tree.first_point, n_points)
    kept, slopes = work.kept, work.edge_slopes
    for at in range(tree.first, tree.last):
        split = splits[np.uint64(at)]
        z, arrives = item(kept, split.previous - root), _agreeing(agrees, split.previous, shift)
        for child in (split.left, split.right):
            z_below, follows = item(kept, child - root), _agreeing(agrees, child, shift)
            for point in range(n_points):
                turned_away, followed = edge_slopes(item(points, point), z, z_below)
                slope = where(follows, followed, where(arrives, turned_away, 0.0))
                store(slopes, ((child - root) * n_points + point) * LANES, slope)


@helper
def _credit_pairs(plan: Plan, work: _Work, tree: Any, split: int, output: int, pull: Any) -> None:
    """A split's credit is proportional to the chance of each edge above it, so its derivative in
    that edge's player is the credit times the edge's slope."""
    pairs, credits, slopes, sums = plan.pairs, work.credits, work.edge_slopes, work.sums
    root, n_points = tree.root, tree.n_points
    for at in range(item(plan.pair_start, split), item(plan.pair_start, split + 1)):
        pair = pairs[np.uint64(at)]
        edge, total = (pair.edge - root) * n_points, spread(0.0, LANES)
        for point in range(n_points):
            slope = load(slopes, (edge + point) * LANES, LANES)
            total = multiply_add(load(credits, point * LANES, LANES), slope, total)
        _add(sums, (pair.slot + output) * LANES, pull * total)


@helper
def _ascend(
    plan: Plan, work: _Work, tree: Any, output: int, shares: Floats, agrees: Integers, shift: int
) -> None:
    """Credit each split's player, and overwrite ``flow`` with each split's expected value, less
    that of its rightmost leaf."""
    splits, children, first, n_points = plan.splits, plan.children, tree.first, tree.n_points
    known, rates, flow, pair_index = work.known, work.rates, work.flow, plan.pair_index
    heights, credits, sums, has_pairs = plan.heights, work.credits, work.sums, plan.has_pairs
    for point in range(n_points):
        store(flow, point * LANES, spread(0.0, LANES))
    for at in range(tree.last - 1, first - 1, -1):
        split, below, share = splits[np.uint64(at)], children[np.uint64(at)], item(shares, at)
        here, pull = (at - first + 1) * n_points, _pull(split, share, agrees, shift)
        left, right = below.left * n_points, below.right * n_points
        if len(pair_index) and item(pair_index, at) != NO_PAIR:
            arrives = _agreeing(agrees, split.previous, shift)
            _credit_sides(plan, work, tree, at, output, share, pull, arrives)
        height, total = item(heights, at * heights.shape[1] + output), spread(0.0, LANES)
        for point in range(n_points):
            on_right = load(flow, (right + point) * LANES, LANES)
            gap = load(flow, (left + point) * LANES, LANES) - on_right + height
            weight = load(flow, (here + point) * LANES, LANES) * item(rates, here + point)
            chance = _chance_of_left(share, pull, item(known, here + point))
            store(flow, (here + point) * LANES, multiply_add(chance, gap, on_right))
            total = multiply_add(weight, gap, total)
            if has_pairs:
                store(credits, point * LANES, weight * gap)
        _add(sums, (split.slot + output) * LANES, pull * total)
        if has_pairs:
            _credit_pairs(plan, work, tree, at, output, pull)


@kernel
def _integrate(plan: Plan, work: _Work, shares: Floats, agrees: Integers2D, out: Floats2D) -> None:
    sums, mask_count = work.sums, len(work.masks) // ((len(out) + LANES - 1) // LANES)
    for first in range(0, len(out), LANES):
        word, shift = agrees[first // WORD], first % WORD
        for at in range(len(sums)):
            set_item(sums, at, 0.0)
        for tree in plan.trees:
            _weigh(plan, work, tree, shares)
            if len(plan.pair_index):
                _route_references(plan, work, tree, first // LANES * mask_count)
            if plan.has_pairs:
                _slope_edges(plan, work, tree, word, shift)
            for output in range(plan.heights.shape[1]):
                _descend(plan, work, tree, shares, word, shift)
                _ascend(plan, work, tree, output, shares, word, shift)
        count, n_cells = min(LANES, len(out) - first), out.shape[1]
        for transfer in plan.transfers:
            slot, weight = transfer.slot * LANES, transfer.weight
            for lane in range(count):
                cell = (first + lane) * n_cells + transfer.cell
                set_item(out, cell, item(out, cell) + weight * item(sums, slot + lane))
