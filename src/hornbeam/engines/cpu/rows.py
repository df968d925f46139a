"""Rows as ranges of an index array: partitioning them, and adding leaf values to their scores.

Each worker owns a shard of every page of rows, and partitions only its own. A shard has three
buffers: the root's rows stay in the first, and levels alternate between the others.
"""

from typing import Any

import numpy as np

from hornbeam.data.bins import BYTE_BINS
from hornbeam.data.codes import Codes
from hornbeam.engines.cpu.column_copies import ColumnCopies
from hornbeam.planner.state import NONE, Tree
from hornbeam.runtime.arrays import Bytes, Bytes2D, Floats2D, Indices, Integers, Integers3D
from hornbeam.runtime.jit import Task, helper, kernel, view_helper
from hornbeam.runtime.memory import call_task, item, part, prefetch, read_bytes, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.team import STRIPE
from hornbeam.runtime.vectors import spread, store

# Kernels read this far past a range, to prefetch.
LOOKAHEAD = 32
MAX_SHARDS = 1 << 16


class RowSet(Struct):
    """``ranges[shard, node]`` is a start, a stop, and the weight of the rows between."""

    tree: Tree
    codes: Codes
    rows: Indices
    buffer_size: int
    page_rows: int
    n_workers: int
    ranges: Integers3D
    scores: Floats2D
    factor: float
    # Fixed point, so that covers do not depend on the shards. Empty if all are 1.
    weights: Integers
    bin_flags: Bytes2D
    row_flags: Bytes2D
    copies: ColumnCopies
    leaves: Indices
    leaf_weights: Integers
    partition: int


@helper
def stripes_of(row_set: RowSet, shard: int) -> tuple[int, int, int]:
    """The start of a shard's first stripe, the end of its page, and the step between stripes."""
    page, worker = shard // row_set.n_workers, shard % row_set.n_workers
    start = page * row_set.page_rows
    stop = min(start + row_set.page_rows, row_set.buffer_size)
    return start + worker * STRIPE, stop, row_set.n_workers * STRIPE


def make_row_set(
    tree: Tree, codes: Codes, scores: Floats2D, n_bins: int, n_workers: int, page_rows: int
) -> RowSet:
    n_rows = codes.n_rows
    n_shards = n_workers * -(-n_rows // page_rows)
    row_set = RowSet(
        tree=tree,
        codes=codes,
        rows=np.zeros(3 * n_rows + LOOKAHEAD, np.uint32),
        buffer_size=n_rows,
        page_rows=page_rows,
        n_workers=n_workers,
        ranges=np.zeros((n_shards, len(tree.nodes) + 8, 3), np.int64),
        scores=scores,
        factor=1.0,
        weights=np.empty(0, np.int64),
        bin_flags=np.zeros((n_workers, n_bins + BYTE_BINS + 64), np.uint8),
        row_flags=np.zeros((n_workers, n_rows * bool((codes.absent >= 0).any())), np.uint8),
        copies=ColumnCopies(),
        partition=partition.address,
    )
    stripe, stop = np.arange(STRIPE, dtype=np.uint32), 0
    for shard in range(n_shards):
        first, end, step = stripes_of(row_set, shard)
        own = (np.arange(first, end, step, dtype=np.uint32)[:, None] + stripe).ravel()
        start, stop = stop, stop + int(np.searchsorted(own, np.uint32(end)))
        row_set.rows[start:stop], row_set.ranges[shard, 0, :2] = own[: stop - start], (start, stop)
    return row_set


@view_helper
def rows_in(row_set: RowSet, shard: int, node: int) -> Indices:
    place = 3 * (shard * row_set.ranges.shape[1] + node)
    start = item(row_set.ranges, place)
    return part(row_set.rows, start, item(row_set.ranges, place + 1) - start)


@helper
def _place(row: int, to_left: Any, out: Indices, left: int, right: int) -> tuple[int, int]:
    """Write a row at both ends and keep one, so that there is no branch to mispredict."""
    set_item(out, left, row)
    set_item(out, right, row)
    return left + to_left, right + to_left - 1


@helper
def _split_at(rows: Indices, column: Bytes, last: int, out: Indices) -> int:
    left, right = 0, len(rows) - 1
    for index in range(len(rows)):
        row = item(rows, index)
        left, right = _place(row, np.int64(item(column, row)) <= last, out, left, right)
    return left


@helper
def _split_bytes(rows: Indices, column: Bytes, to_left: Bytes, out: Indices) -> int:
    left, right = 0, len(rows) - 1
    for index in range(len(rows)):
        row = item(rows, index)
        left, right = _place(row, np.int64(item(to_left, item(column, row))), out, left, right)
    return left


@helper
def _split_any(
    rows: Indices, column: Bytes, step: int, width: int, last: int, listed: Bytes, out: Indices
) -> int:
    left, right, mask = 0, len(rows) - 1, (1 << (8 * width)) - 1
    for index in range(len(rows)):
        row = item(rows, index)
        prefetch(column, item(rows, min(index + LOOKAHEAD, len(rows) - 1)) * step)
        code = read_bytes(column, row * step, np.uint32) & mask
        left, right = _place(row, np.int64((code <= last) | item(listed, code)), out, left, right)
    return left


@view_helper
def _column(row_set: RowSet, feature: int) -> tuple[Bytes, int]:
    """A feature's codes, and the bytes from one to the next."""
    codes, copies, length = row_set.codes, row_set.copies, row_set.codes.length[feature]
    if not len(copies.row_byte) or copies.row_byte[feature] == NONE:
        step = codes.width[feature]
        return part(codes.data, codes.start[feature], step * length + 3), step
    if copies.start[feature] != NONE:
        return part(copies.data, copies.start[feature], length + 3), 1
    step = copies.row_bytes
    return part(copies.row_codes, copies.row_byte[feature], step * (length - 1) + 4), step


@helper
def _flag_stored(codes: Codes, split: Any, column: Bytes, listed: Bytes, flags: Bytes) -> None:
    """Flag a sparse feature's rows that go against its absent ones; list the flag going left."""
    width, absent, last = codes.width[split.feature], codes.absent[split.feature], int(split.bin)
    stored = part(codes.rows, codes.row_start[split.feature], codes.length[split.feature])
    absent_left = (absent <= last) | (listed[absent] == 1)
    for entry in range(len(stored)):
        code = read_bytes(column, entry * width, np.uint32) & ((1 << (8 * width)) - 1)
        goes_left = (code <= last) | (item(listed, code) == 1)
        set_item(flags, item(stored, entry), goes_left != absent_left)
    listed[0], listed[1] = absent_left, not absent_left


@helper
def _split(row_set: RowSet, worker: int, node: int, rows: Indices, out: Indices) -> int:
    """Returns how many rows went left. The worker's flags are all zero before and after."""
    codes, split, size = row_set.codes, row_set.tree.nodes[node], row_set.bin_flags.shape[1]
    feature, last, is_sparse = split.feature, int(split.bin), codes.absent[split.feature] >= 0
    (column, step), listed = _column(row_set, feature), part(row_set.bin_flags, worker * size, size)
    if step == 1 and split.listed == 0 and not is_sparse:
        return _split_at(rows, column, last, out)
    for entry in range(split.listed):
        listed[row_set.tree.listed[node, entry]] = 1
    if is_sparse:
        flags = part(row_set.row_flags, worker * codes.n_rows, codes.n_rows)
        _flag_stored(codes, split, column, listed, flags)
        column, step, last = flags, 1, NONE
    if step == 1:
        for code in range(last + 1):
            set_item(listed, code, 1)
        n_left = _split_bytes(rows, column, listed, out)
        store(listed, 0, spread(np.uint8(0), BYTE_BINS))
    else:
        n_left = _split_any(rows, column, step, codes.width[feature], last, listed, out)
    for row in part(codes.rows, codes.row_start[feature], codes.length[feature] * is_sparse):
        set_item(column, row, 0)
    for entry in range(split.listed):
        listed[row_set.tree.listed[node, entry]] = 0
    return n_left


@Task
def partition(row_set: RowSet, shard_and_node: int) -> None:
    node, shard = shard_and_node // MAX_SHARDS, shard_and_node % MAX_SHARDS
    split, rows = row_set.tree.nodes[node], rows_in(row_set, shard, node)
    step = -1 if split.depth and split.depth % 2 == 0 else 1
    start = row_set.ranges[shard, node, 0] + step * row_set.buffer_size
    out = part(row_set.rows, start, len(rows))
    n_left = _split(row_set, shard % row_set.n_workers, node, rows, out)
    children = part(row_set.ranges, 3 * (shard * row_set.ranges.shape[1] + split.left), 6)
    children[0], children[1] = start, start + n_left
    children[3], children[4] = start + n_left, start + len(rows)


@helper
def partition_node(row_set: RowSet, shard: int, node: int) -> None:
    call_task(row_set.partition, row_set.address, node * MAX_SHARDS + shard)


@Task
def route(row_set: RowSet, worker: int) -> None:
    """Send rows that took no part in growing the tree to its leaves."""
    for shard in range(worker, len(row_set.ranges), row_set.n_workers):
        for node in range(row_set.tree.size):
            if row_set.tree.nodes[node].left != NONE:
                partition_node(row_set, shard, node)


@kernel
def rejoin(row_set: RowSet, nodes: Integers) -> None:
    """Give nodes back their rows, which the partitions of their children wrote over."""
    for shard in range(len(row_set.ranges)):
        for node in nodes:
            own = rows_in(row_set, shard, node)
            start = row_set.ranges[shard, row_set.tree.nodes[node].left, 0]
            children = part(row_set.rows, start, len(own))
            for index in range(len(own)):
                set_item(own, index, item(children, index))


@Task
def weigh_shards(row_set: RowSet, worker: int) -> None:
    weights = row_set.weights
    for shard in range(worker, len(row_set.ranges), row_set.n_workers):
        for node in range(row_set.tree.size):
            if row_set.tree.nodes[node].left == NONE:
                rows, total = rows_in(row_set, shard, node), 0
                for index in range(len(rows)):
                    total += item(weights, item(rows, index))
                row_set.ranges[shard, node, 2] = total


@Task
def weigh_leaves(row_set: RowSet, _: int) -> None:
    """If there are weights, `weigh_shards` comes first."""
    ranges = row_set.ranges
    for node in range(row_set.tree.size):
        total = 0
        for shard in range(len(ranges)):
            count = len(rows_in(row_set, shard, node))
            total += ranges[shard, node, 2] if len(row_set.weights) else count
        set_item(row_set.leaf_weights, node, total)


@Task
def add_leaves(row_set: RowSet, worker: int) -> None:
    tree, n_rows = row_set.tree, row_set.scores.shape[1]
    for shard in range(worker, len(row_set.ranges), row_set.n_workers):
        for output in range(tree.values.shape[1]):
            scores = part(row_set.scores, (tree.output + output) * n_rows, n_rows)
            for node in range(tree.size):
                if tree.nodes[node].left == NONE:
                    rows = rows_in(row_set, shard, node)
                    value = tree.values[node, output] * row_set.factor
                    for index in range(len(rows)):
                        row = item(rows, index)
                        set_item(scores, row, item(scores, row) + value)


@Task
def mark_leaves(row_set: RowSet, worker: int) -> None:
    leaves = row_set.leaves
    for shard in range(worker, len(row_set.ranges), row_set.n_workers):
        for node in range(row_set.tree.size):
            if row_set.tree.nodes[node].left == NONE:
                for row in rows_in(row_set, shard, node):
                    set_item(leaves, row, node)
