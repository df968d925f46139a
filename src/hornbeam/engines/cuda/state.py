"""What the GPU's kernels share while a tree grows."""

from typing import Annotated

import numpy as np

from hornbeam.engines.board import Board
from hornbeam.engines.cuda.codes import DeviceCodes
from hornbeam.planner.state import Findings
from hornbeam.runtime.arrays import (
    Array,
    Floats2D,
    Indices2D,
    Integers,
    Integers2D,
    Integers3D,
)
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item
from hornbeam.runtime.struct import Struct

Counts2D = Annotated[Array, np.int32, 2]


class Scratch(Struct):
    """A row for each block of a search. Its fields are those of `Search`, and ``outside``."""

    outside: Indices2D
    order: Indices2D
    keys: Floats2D
    pooled: Floats2D
    running: Integers2D
    gains: Floats2D


class Growth(Board):
    """``plan`` mirrors the planner's, but its findings are those of the device's own workers."""

    codes: DeviceCodes
    # The features that may split: all, those with a byte a code by their column, and the others.
    features: Integers
    narrow_features: Integers
    wide_features: Integers
    integers: Integers3D
    # A node is the range `ranges[node]` of one of three rows of `rows`. The root's stay in the
    # first, and levels alternate between the others.
    rows: Indices2D
    ranges: Counts2D
    # For each search, like its histogram, but each ordered bin includes those before it.
    running: Integers2D
    scratch: Scratch
    # The best of the workers' findings, for the planner.
    chosen: Findings


@helper
def buffer_of(state: Growth, node: int) -> int:
    depth = state.plan.tree.nodes[node].depth
    return 1 + (depth & 1) if depth else 0


@helper
def count_rows(state: Growth, node: int) -> int:
    """On this card, which may hold only part of the table."""
    return item(state.ranges, 2 * node + 1) - item(state.ranges, 2 * node)


@helper
def own_rows(state: Growth, node: int, before: int, first: int, share: int) -> tuple[int, int]:
    """The part of a node's range that a block takes, which may be empty.

    A step's nodes are laid end to end, ``before`` rows ahead of this one, and the block takes
    ``share`` rows from ``first``. So blocks have equal work whatever the sizes of the nodes.
    """
    start = item(state.ranges, 2 * node)
    stop = start + min(first + share - before, count_rows(state, node))
    return start + max(first - before, 0), stop
