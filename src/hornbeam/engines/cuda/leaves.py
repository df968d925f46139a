"""Walks rows down a tree: to add it to their scores, or to sum something over each leaf."""

import numpy as np

from hornbeam.engines.base import drawn_weight
from hornbeam.engines.cuda.codes import DeviceCodes
from hornbeam.engines.cuda.partition import sends_left
from hornbeam.planner.state import NONE, Tree
from hornbeam.rules.selection import BUCKETS, bucket_of
from hornbeam.runtime.arrays import Floats, Floats2D, Integers, Integers3D
from hornbeam.runtime.cuda import DeviceKernel, blocks_for, cuda, to_host, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct

# Threads add into copies of the sums, so that they seldom queue at one address.
_MOST_COPIES = 1024
_WORDS_OF_COPIES = 1 << 20


class Walk(Struct):
    """``weights`` are in fixed point and ``factors`` are 0 for undrawn rows; each may be empty."""

    tree: Tree
    codes: DeviceCodes
    scores: Floats2D
    factor: float
    weights: Integers
    factors: Floats

    # What to sum, by the kernel. `sums` has shape (copies, nodes, words).
    drawn: bool
    integers: Integers3D
    targets: Floats
    firsts: Integers
    shift: int
    sums: Integers3D


@helper
def _leaf_of(state: Walk, row: int) -> int:
    tree, node = state.tree, 0
    while tree.nodes[node].left != NONE:
        node = tree.nodes[node].left + (0 if sends_left(tree, node, state.codes, row) else 1)
    return node


@DeviceKernel
def add_tree(state: Walk) -> None:
    tree, n_rows = state.tree, state.scores.shape[1]
    for row in range(cuda.grid(1), n_rows, cuda.gridsize(1)):
        leaf = _leaf_of(state, row)
        for output in range(tree.values.shape[1]):
            place = (tree.output + output) * n_rows + row
            value = tree.values[leaf, output] * state.factor
            set_item(state.scores, place, item(state.scores, place) + value)


@helper
def _is_drawn(state: Walk, row: int) -> bool:
    return len(state.factors) == 0 or item(state.factors, row) > 0


@helper
def _add(state: Walk, leaf: int, word: int, value: int) -> None:
    cuda.atomic.add(state.sums, (cuda.grid(1) % len(state.sums), leaf, word), value)


@DeviceKernel
def sum_weights(state: Walk) -> None:
    for row in range(cuda.grid(1), state.scores.shape[1], cuda.gridsize(1)):
        if _is_drawn(state, row) == (state.drawn != 0):
            weight = item(state.weights, row) if len(state.weights) else 1
            _add(state, _leaf_of(state, row), 0, weight)


@DeviceKernel
def sum_integers(state: Walk) -> None:
    for row in range(cuda.grid(1), state.scores.shape[1], cuda.gridsize(1)):
        leaf = _leaf_of(state, row)
        for word in range(state.sums.shape[2]):
            _add(state, leaf, word, state.integers[state.tree.output + word // 2, row, word % 2])


@DeviceKernel
def sum_buckets(state: Walk) -> None:
    """A pass of `Engine.select_quantiles`."""
    for row in range(cuda.grid(1), state.scores.shape[1], cuda.gridsize(1)):
        if not _is_drawn(state, row):
            continue
        leaf = _leaf_of(state, row)
        residual = item(state.targets, row) - state.scores[state.tree.output, row]
        for end in range(2):
            bucket = bucket_of(residual, item(state.firsts, 2 * leaf + end), state.shift)
            if 0 <= bucket < BUCKETS:
                weight = drawn_weight(state.weights, state.factors, row)
                _add(state, leaf, end * BUCKETS + bucket, weight)


def sum_over_leaves(kernel: DeviceKernel, state: Walk, words: int) -> Integers:
    """The kernel's sums on the host, with shape (nodes, words)."""
    n_rows, size = state.scores.shape[1], state.tree.size
    copies = max(1, min(_MOST_COPIES, _WORDS_OF_COPIES // (size * words), n_rows // size))
    state.sums = xp.zeros((copies, size, words), np.int64)
    kernel.launch(state, blocks_for(n_rows))
    return to_host(state.sums.sum(axis=0))
