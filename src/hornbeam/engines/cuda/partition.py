"""Divides nodes' rows between their children.

The order of rows within a node differs from run to run. Integer sums do not depend on it.
"""

import numpy as np

from hornbeam.engines.cuda.blocks import claim_place, widen
from hornbeam.engines.cuda.codes import DeviceCodes, code_of
from hornbeam.engines.cuda.state import Growth, buffer_of, count_rows, own_rows
from hornbeam.planner.state import NONE, Tree
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, cuda
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, part, set_item


@helper
def sends_left(tree: Tree, node: int, codes: DeviceCodes, row: int) -> bool:
    split = tree.nodes[node]
    code = code_of(codes, row, split.feature)
    left = code <= split.bin
    for entry in range(split.listed):
        left |= code == item(tree.listed, node * tree.listed.shape[1] + entry)
    return left


@helper
def _needs_rows(state: Growth, node: int) -> bool:
    """Leaves are found by walking the tree, so only children that are searched need their rows."""
    nodes = state.plan.tree.nodes
    left = nodes[node].left
    return nodes[left].slot != NONE or nodes[left + 1].slot != NONE


@DeviceKernel
def prepare_step(state: Growth) -> None:
    """Clear the histograms to build, and start each pair of children empty, at opposite ends."""
    plan, words = state.plan, state.histograms.shape[1]
    for order in range(cuda.grid(1), plan.n_partitions, cuda.gridsize(1)):
        node = item(plan.partitions, order)
        for word in range(4):
            end = item(state.ranges, 2 * node + word // 2)
            set_item(state.ranges, 2 * plan.tree.nodes[node].left + word, end)
    for index in range(plan.n_builds):
        start = plan.tree.nodes[plan.builds[index].node].slot * words
        for word in range(cuda.grid(1), words, cuda.gridsize(1)):
            set_item(state.histograms, start + word, 0)


@DeviceKernel
def partition(state: Growth) -> None:
    tally = cuda.shared.array(4, np.int32)
    plan, n_rows, total, before = state.plan, state.rows.shape[1], 0, 0
    cursors = part(state.ranges, 0, state.ranges.size)
    for order in range(plan.n_partitions):
        node = item(plan.partitions, order)
        total += count_rows(state, node) * _needs_rows(state, node)
    share = -(-total // (cuda.gridDim.x * BLOCK)) * BLOCK
    for order in range(plan.n_partitions):
        node = item(plan.partitions, order)
        if not _needs_rows(state, node):
            continue
        start, stop = own_rows(state, node, before, cuda.blockIdx.x * share, share)
        before += count_rows(state, node)
        left = widen(plan.tree.nodes[node].left)
        source, out = buffer_of(state, node) * n_rows, buffer_of(state, left) * n_rows
        for first in range(start, stop, BLOCK):
            index, row, side = first + cuda.threadIdx.x, 0, -1
            if index < stop:
                row = widen(item(state.rows, source + index))
                side = 0 if sends_left(plan.tree, node, state.codes, row) else 1
            place = claim_place(tally, cursors, 2 * left + 1, 2 * left + 2, side)
            if side >= 0:
                set_item(state.rows, out + place, row)
