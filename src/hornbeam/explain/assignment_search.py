"""Exact interventional SHAP over the columns, for splits on features of several columns.

A tree is a constant plus a step at some of its nodes, taken by the rows that reach the node. The
mixes of the explained row and the background that reach a node are a list of disjoint *states*:
a bitset of background rows, and an assignment of some of the path's columns to the explained row
or to the background. In a state with a columns from the row and c from the background, each of
the a gains (a - 1)! c! / (a + c)! of the step for each background row, and each of the c loses the
same with a and c swapped. Interactions have similar weights.

The search is depth first. A list that outgrows its buffer is passed down in parts.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.explain.outcomes import MAX_BATCH_ROWS, VECTOR_WORDS, Outcomes
from hornbeam.runtime.arrays import Array, Bytes2D, Floats, Floats2D, Integers, Integers2D, records
from hornbeam.runtime.bit_counts import count_bits, sum_lanes
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import load, spread, store, where

NO_NODE = -1
LIST_SIZE = 64
SOURCE_LANES = 32
_SUM_LANES = 8
_SCRATCH = 1
# Five counts of rows share one word.
_COUNT_BITS = MAX_BATCH_ROWS.bit_length()
_UNASSIGNED, _FROM_BACKGROUND, _FROM_ROW = range(3)
# Weight ``source - 1`` is for a column's value, and weight ``source + other_source`` for half of
# the interaction of two columns.
_WEIGHT_COUNT = 5

# A node has the test of its parent: ``flip`` is 0 for a left child and -1 for a right one, and the
# columns are ``columns[first_column:first_column + column_count]``.
NODE = records(
    first_child=np.int32,
    next_sibling=np.int32,
    predicate=np.int32,
    first_bitset=np.int32,
    first_column=np.int32,
    column_count=np.int16,
    flip=np.int8,
    has_step=np.bool_,
)
# ``weight_index`` encodes how many columns are assigned to each source.
STATE = records(row_count=np.int32, weight_index=np.int32)
# The ``state_count`` states of ``node`` come from those of its parent before ``cursor``.
FRAME = records(node=np.int64, cursor=np.int64, state_count=np.int64, path_length=np.int64)


class SearchPlan(Struct):
    """``steps`` has shape (nodes, leaf width). ``first_nodes`` are the first child of each root.
    ``weights`` is `compute_weights`, flattened, with the stride ``weight_stride`` for a."""

    nodes: Annotated[Array, NODE, 1]
    columns: Integers
    steps: Floats2D
    first_nodes: Integers
    first_outputs: Integers
    weights: Floats
    weight_stride: int
    column_count: int
    output_count: int
    has_interactions: bool


class SearchBuffers(Struct):
    """One thread's memory. The list at depth d starts at entry ``d * capacity`` of ``states``,
    ``partition_counts``, ``bitsets`` and ``sources``.
    Entry 0 is the root's state, and bitset 1 is scratch.

    ``sources`` is by position on the path. ``path_columns`` and ``column_positions`` are a sparse
    set of the path's columns, and ``split_positions`` are those of the current split.
    """

    frames: Annotated[Array, FRAME, 1]
    capacity: int
    states: Annotated[Array, STATE, 1]
    partition_counts: Integers
    bitsets: Integers2D
    sources: Bytes2D
    path_columns: Integers
    column_positions: Integers
    split_positions: Integers
    sums: Floats


def compute_weights(max_columns: int) -> Floats:
    """Shape (a, c, weights), for a and c from 0 to ``max_columns``."""
    a, c = np.arange(1, max_columns + 1)[:, None], np.arange(1, max_columns + 1)
    gain = np.zeros((max_columns + 1, max_columns + 1))
    gain[1:] = np.cumprod(np.hstack([1 / a, c / (a + c)]), axis=1)
    weights = np.zeros((*gain.shape, _WEIGHT_COUNT))
    weights[..., 0], weights[..., 1] = -gain.T, gain
    weights[:, 1:, 2], weights[:, 1:, 3] = gain.T[:, :-1] / 2, -gain[:, :-1] / 2
    weights[1:, :, 4] = gain[:-1] / 2
    return weights


@helper
def _extend_path(plan: SearchPlan, buffers: SearchBuffers, node: Any, path_length: int) -> int:
    """Add the node's columns to the path, fill in ``split_positions``, and return the length."""
    for offset in range(node.column_count):
        column = item(plan.columns, node.first_column + offset)
        position = item(buffers.column_positions, column)
        if position >= path_length or item(buffers.path_columns, position) != column:
            position, path_length = path_length, path_length + 1
            set_item(buffers.column_positions, column, position)
            set_item(buffers.path_columns, position, column)
        set_item(buffers.split_positions, offset, position)
    return path_length


@helper
def _intersect_rows(
    bitsets: Integers2D, source: int, words: Integers2D, outcome: int, flip: int, target: int
) -> int:
    """Set bitset ``target`` to ``source & (outcome ^ flip)``, and count its rows."""
    size, counts = words.shape[1], spread(0, VECTOR_WORDS)
    for word in range(0, size, VECTOR_WORDS):
        rows = load(bitsets, source * size + word, VECTOR_WORDS)
        rows &= load(words, outcome * size + word, VECTOR_WORDS) ^ flip
        store(bitsets, target * size + word, rows)
        counts += count_bits(rows)
    return sum_lanes(counts)


@helper
def _select_outcome(node: Any, column_count: int, variant: int, row_outcome: int) -> int:
    """The index of a variant's bitset in `Outcomes`."""
    return where(variant == (1 << column_count) - 1, row_outcome, node.first_bitset + variant)


@helper
def _append_state(
    lists: tuple[Any, ...],
    column_count: int,
    parent: int,
    target: int,
    row_count: int,
    variant: int,
    new_bits: int,
) -> int:
    """Write state ``target``, but not its bitset: ``parent`` with the columns ``new_bits``
    assigned as in ``variant``. Returns the next target, which is the same if there are no rows."""
    states, sources, positions, weight_stride = lists
    stride, weight_index = sources.shape[1], np.int64(states[np.uint64(parent)].weight_index)
    for start in range(0, stride, SOURCE_LANES):
        store(
            sources, target * stride + start, load(sources, parent * stride + start, SOURCE_LANES)
        )
    for offset in range(column_count):
        is_from_row = (variant >> offset) & 1
        cell = target * stride + item(positions, offset)
        set_item(sources, cell, np.uint8(_FROM_BACKGROUND + is_from_row))
        step = where(is_from_row == 1, weight_stride, _WEIGHT_COUNT)
        weight_index += ((new_bits >> offset) & 1) * step
    state = states[np.uint64(target)]
    state.row_count, state.weight_index = row_count, weight_index
    return target + (row_count > 0)


@helper
def _partition_rows(
    bitsets: Integers2D, parent: int, words: Integers2D, outcomes: Any, flip: int, word: int
) -> tuple[Any, Any, Any, Any, Any]:
    """One vector of the rows that arrive under all four ``outcomes``, and of the others that
    arrive under each."""
    size = words.shape[1]
    rows = load(bitsets, parent * size + word, VECTOR_WORDS)
    rows_0 = rows & (load(words, outcomes[0] * size + word, VECTOR_WORDS) ^ flip)
    rows_1 = rows & (load(words, outcomes[1] * size + word, VECTOR_WORDS) ^ flip)
    rows_2 = rows & (load(words, outcomes[2] * size + word, VECTOR_WORDS) ^ flip)
    rows_3 = rows & (load(words, outcomes[3] * size + word, VECTOR_WORDS) ^ flip)
    common = rows_0 & rows_1 & rows_2 & rows_3
    return common, rows_0 ^ common, rows_1 ^ common, rows_2 ^ common, rows_3 ^ common


@helper
def _read_assignment(lists: tuple[Any, ...], column_count: int, state: int) -> tuple[int, int]:
    """Masks of the split's columns: those from the explained row, and those still unassigned."""
    _, sources, positions, _ = lists
    variant = free_bits = 0
    for offset in range(column_count):
        source = np.int64(item(sources, state * sources.shape[1] + item(positions, offset)))
        variant |= (source == _FROM_ROW) << offset
        free_bits |= (source == _UNASSIGNED) << offset
    return variant, free_bits


@helper
def _select_outcomes(
    node: Any, column_count: int, variant: int, free_bits: int, row_outcome: int
) -> tuple[int, int, int, int]:
    return (
        _select_outcome(node, column_count, variant, row_outcome),
        _select_outcome(node, column_count, variant | free_bits & 1, row_outcome),
        _select_outcome(node, column_count, variant | free_bits & 2, row_outcome),
        _select_outcome(node, column_count, variant | free_bits, row_outcome),
    )


@helper
def _count_partition(
    lists: tuple[Any, ...],
    bitsets: Integers2D,
    words: Integers2D,
    node: Any,
    column_count: int,
    row_outcome: int,
    parent: int,
) -> int:
    """The sizes of the five parts of `_partition_rows`, packed into one integer."""
    variant, free_bits = _read_assignment(lists, column_count, parent)
    outcomes = _select_outcomes(node, column_count, variant, free_bits, row_outcome)
    packed = spread(0, VECTOR_WORDS)
    for word in range(0, words.shape[1], VECTOR_WORDS):
        parts = _partition_rows(bitsets, parent, words, outcomes, node.flip, word)
        packed += count_bits(parts[0]) + (count_bits(parts[1]) << _COUNT_BITS)
        packed += count_bits(parts[4]) << 4 * _COUNT_BITS
        if column_count == 2:
            packed += count_bits(parts[2]) << 2 * _COUNT_BITS
            packed += count_bits(parts[3]) << 3 * _COUNT_BITS
    return sum_lanes(packed)


@helper
def _expand_narrow_state(
    lists: tuple[Any, ...],
    bitsets: Integers2D,
    words: Integers2D,
    node: Any,
    column_count: int,
    row_outcome: int,
    parent: int,
    target: int,
    counts: int,
) -> int:
    """`_expand_wide_state` for one or two columns, given the ``counts`` of `_count_partition`."""
    size, flip, is_pair = words.shape[1], node.flip, column_count == 2
    variant, free_bits = _read_assignment(lists, column_count, parent)
    outcomes = _select_outcomes(node, column_count, variant, free_bits, row_outcome)
    mask = (1 << _COUNT_BITS) - 1
    # With one free column, the middle variants repeat the outer ones.
    middle_mask = where(free_bits == 3, mask, 0)
    target_0 = _append_state(lists, 0, parent, target, counts & mask, 0, 0)
    count = counts >> _COUNT_BITS & mask
    target_1 = _append_state(lists, column_count, parent, target_0, count, variant, free_bits)
    target_2 = target_3 = target_1
    if is_pair:
        count = counts >> 2 * _COUNT_BITS & middle_mask
        target_2 = _append_state(lists, 2, parent, target_1, count, 1, free_bits)
        count = counts >> 3 * _COUNT_BITS & middle_mask
        target_3 = _append_state(lists, 2, parent, target_2, count, 2, free_bits)
    count = counts >> 4 * _COUNT_BITS
    end = _append_state(
        lists, column_count, parent, target_3, count, variant | free_bits, free_bits
    )
    for word in range(0, size if node.first_child != NO_NODE else 0, VECTOR_WORDS):
        parts = _partition_rows(bitsets, parent, words, outcomes, flip, word)
        store(bitsets, target * size + word, parts[0])
        store(bitsets, target_0 * size + word, parts[1])
        if is_pair:
            store(bitsets, target_1 * size + word, parts[2])
            store(bitsets, target_2 * size + word, parts[3])
        store(bitsets, target_3 * size + word, parts[4])
    return end


@helper
def _expand_wide_state(
    lists: tuple[Any, ...],
    bitsets: Integers2D,
    words: Integers2D,
    node: Any,
    column_count: int,
    row_outcome: int,
    parent: int,
    target: int,
) -> int:
    """Append, from ``target`` on, the states in which ``parent`` reaches ``node``, and return the
    end. The rows that arrive under every assignment of the free columns get no assignment."""
    variant, free_bits = _read_assignment(lists, column_count, parent)
    flip, source, subset, count = node.flip, parent, 0, 0
    while source == parent or subset:
        outcome = _select_outcome(node, column_count, variant | subset, row_outcome)
        count = _intersect_rows(bitsets, source, words, outcome, flip, target)
        source, subset = target, (subset - free_bits) & free_bits
    has_more = _intersect_rows(bitsets, parent, bitsets, target, -1, _SCRATCH) > 0
    target = _append_state(lists, 0, parent, target, count, 0, 0)
    while has_more:
        outcome = _select_outcome(node, column_count, variant | subset, row_outcome)
        count = _intersect_rows(bitsets, _SCRATCH, words, outcome, flip, target)
        target = _append_state(
            lists, column_count, parent, target, count, variant | subset, free_bits
        )
        subset = (subset - free_bits) & free_bits
        has_more = subset != 0
    return target


@helper
def _expand_states(
    plan: SearchPlan,
    buffers: SearchBuffers,
    outcomes: Outcomes,
    node: Any,
    column_count: int,
    depth: int,
) -> None:
    """Fill the list at ``depth`` from the next states of the list above it."""
    bitsets, sources, positions = buffers.bitsets, buffers.sources, buffers.split_positions
    lists, words = (buffers.states, sources, positions, plan.weight_stride), outcomes.words
    frame, partition_counts = buffers.frames[np.uint64(depth)], buffers.partition_counts
    first_parent, first = (depth - 1) * buffers.capacity, depth * buffers.capacity
    parent, target = first_parent + frame.cursor, first
    last_parent = first_parent + buffers.frames[np.uint64(depth - 1)].state_count
    row_outcome: Any = np.int64(item(outcomes.row_goes_left, node.predicate))
    if column_count > 2:
        while parent < last_parent and target < first + LIST_SIZE:
            target = _expand_wide_state(
                lists, bitsets, words, node, column_count, row_outcome, parent, target
            )
            parent += 1
    else:
        # Counting comes first, so that no store address has to wait for a population count.
        for index in range(parent, last_parent if parent == first_parent else 0):
            counts = _count_partition(lists, bitsets, words, node, column_count, row_outcome, index)
            set_item(partition_counts, index, counts)
        while parent < last_parent and target < first + LIST_SIZE:
            counts = item(partition_counts, parent)
            if counts:
                target = _expand_narrow_state(
                    lists, bitsets, words, node, column_count, row_outcome, parent, target, counts
                )
            parent += 1
    frame.cursor, frame.state_count = parent - first_parent, target - first


@helper
def _sum_weights(plan: SearchPlan, buffers: SearchBuffers, depth: int, other_position: int) -> None:
    """Set ``sums`` to each position's value for a step of 1, or, unless ``other_position`` is
    negative, to half of its interaction with that position."""
    states, sources, weights = buffers.states, buffers.sources, plan.weights
    frame, first = buffers.frames[np.uint64(depth)], depth * buffers.capacity
    stride = sources.shape[1]
    for start in range(0, frame.path_length, _SUM_LANES):
        total = spread(0.0, _SUM_LANES)
        for index in range(first, first + frame.state_count):
            state = states[np.uint64(index)]
            weight_index, count = np.int64(state.weight_index), np.float64(state.row_count)
            if other_position >= 0:
                other_source = np.int64(item(sources, index * stride + other_position))
                weight_index += other_source + 1
                count *= other_source != _UNASSIGNED
            lanes = load(sources, index * stride + start, _SUM_LANES)
            amounts = where(lanes == _FROM_BACKGROUND, item(weights, weight_index) * count, 0.0)
            total += where(lanes == _FROM_ROW, item(weights, weight_index + 1) * count, amounts)
        store(buffers.sums, start, total)


@helper
def _add_step(plan: SearchPlan, node_index: int, weight: float, out: Floats, start: int) -> None:
    width = plan.steps.shape[1]
    for offset in range(width):
        amount = weight * item(plan.steps, node_index * width + offset)
        set_item(out, start + offset, item(out, start + offset) + amount)


@helper
def _credit_step(
    plan: SearchPlan, buffers: SearchBuffers, depth: int, first_output: int, out: Floats
) -> None:
    frame, columns, sums = buffers.frames[np.uint64(depth)], buffers.path_columns, buffers.sums
    output_count, column_count = plan.output_count, plan.column_count
    diagonal_stride = (column_count + 1 if plan.has_interactions else 1) * output_count
    _sum_weights(plan, buffers, depth, -1)
    for position in range(frame.path_length):
        cell = item(columns, position) * diagonal_stride + first_output
        _add_step(plan, frame.node, item(sums, position), out, cell)
    for other_position in range(1, frame.path_length if plan.has_interactions else 0):
        _sum_weights(plan, buffers, depth, other_position)
        for position in range(other_position):
            pair, half = (
                (item(columns, position), item(columns, other_position)),
                item(sums, position),
            )
            for row, column in (pair, (pair[1], pair[0])):
                cell = (row * column_count + column) * output_count + first_output
                _add_step(plan, frame.node, half, out, cell)
                _add_step(plan, frame.node, -half, out, row * diagonal_stride + first_output)


@kernel
def search_forest(
    plan: SearchPlan, buffers: SearchBuffers, outcomes: Outcomes, out: Floats
) -> None:
    """Add to ``out`` one row's values or interactions, summed over a batch of background rows."""
    nodes, frames = plan.nodes, buffers.frames
    for tree in range(len(plan.first_nodes)):
        depth = 1
        frames[1].node, frames[1].cursor = item(plan.first_nodes, tree), 0
        while depth:
            frame, above = frames[np.uint64(depth)], frames[np.uint64(depth - 1)]
            if frame.node == NO_NODE:
                depth -= 1
                continue
            node = nodes[np.uint64(frame.node)]
            if frame.cursor == above.state_count:
                frame.node, frame.cursor = node.next_sibling, 0
                continue
            frame.path_length = _extend_path(plan, buffers, node, above.path_length)
            # A constant count lets the compiler unroll the loops over the columns.
            if node.column_count == 1:
                _expand_states(plan, buffers, outcomes, node, 1, depth)
            elif node.column_count == 2:
                _expand_states(plan, buffers, outcomes, node, 2, depth)
            else:
                _expand_states(plan, buffers, outcomes, node, node.column_count, depth)
            if frame.state_count:
                if node.has_step:
                    _credit_step(plan, buffers, depth, item(plan.first_outputs, tree), out)
                depth += 1
                below = frames[np.uint64(depth)]
                below.node, below.cursor = node.first_child, 0
