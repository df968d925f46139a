"""Margins and leaves on the card. A thread takes one row through all the trees, in their order."""

from typing import Annotated, Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.engines.cuda.planes import PlaneWriter
from hornbeam.errors import ParameterError
from hornbeam.model.forest import LEAF, Forest
from hornbeam.model.planes import ByteTests, goes_right, place_among_equals
from hornbeam.model.predictor import Predictor
from hornbeam.runtime.arrays import Array, Bytes, Bytes2D, Floats, Floats2D, Integers, starts_of
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, blocks_for, cuda, to_device, to_host, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct

# A block copies its rows' busiest planes to a tile in shared memory. Four planes of a row lie side
# by side there, so each thread of a warp keeps to a bank of its own, whatever plane it reads.
_TILE_PLANES = 128
_TILE_BYTES = _TILE_PLANES * BLOCK
# A node is one word. From its lowest bit on: the cut, the source of its byte, the mask, and the
# distance to its left child, which the right one follows. The source is an offset in the tile or,
# if the word is negative, a plane. A leaf is zero.
_OUTSIDE_TILE = -(1 << 63)
_SOURCE, _MASK, _DISTANCE = 8, 32, 40
_MOST_SOURCES, _MOST_NODES = 1 << 24, 1 << 23


class _Trees(Struct):
    """Nodes are in the order of their *places*, which puts siblings together.

    Output ``k`` has the trees ``by_output[output_start[k]:output_start[k + 1]]``.
    """

    nodes: Integers
    node_in_tree: Annotated[Array, np.int32, 1]
    roots: Integers
    by_output: Integers
    output_start: Integers
    tile_planes: Integers
    base_margin: Floats


class _Walk(Struct):
    """Rows are the last axis, so the threads of a warp read and write neighbours."""

    trees: _Trees
    n_trees: int
    value: Floats2D
    planes: Bytes2D
    margins: Floats2D
    leaves: Annotated[Array, np.int32, 2]


@helper
def _tile_offset(position: Any) -> Any:
    return (position >> 2) * 4 * BLOCK + (position & 3)


@helper
def _source(node: int) -> int:
    return node >> _SOURCE & _MOST_SOURCES - 1


@helper
def _distance(node: int, byte: int) -> int:
    return (node >> _DISTANCE & _MOST_NODES - 1) + goes_right(byte, node >> _MASK, node & 0xFF)


@helper
def _find_leaf(
    nodes: Integers, place: int, tile: Bytes, lane: int, planes: Bytes2D, row: int
) -> int:
    node = item(nodes, place)
    while node:
        # In one loop with two branches, every step would pay for an address outside the tile.
        while node > 0:
            place += _distance(node, item(tile, lane + _source(node)))
            node = item(nodes, place)
        if node < 0:
            place += _distance(node, item(planes, _source(node) * planes.shape[1] + row))
            node = item(nodes, place)
    return place


@helper
def _add_numbers(walk: _Walk, tile: Bytes, lane: int, row: int) -> None:
    """An output at a time, so that its sum stays in a register."""
    trees, planes, value, n_trees = walk.trees, walk.planes, walk.value, walk.n_trees
    nodes, roots, by_output = trees.nodes, trees.roots, trees.by_output
    for output in range(len(walk.margins)):
        total = item(trees.base_margin, output)
        for at in range(item(trees.output_start, output), item(trees.output_start, output + 1)):
            tree = item(by_output, at)
            if tree < n_trees:
                total += item(value, _find_leaf(nodes, item(roots, tree), tile, lane, planes, row))
        set_item(walk.margins, output * planes.shape[1] + row, total)


@helper
def _add_vectors(walk: _Walk, tile: Bytes, lane: int, row: int) -> None:
    nodes, roots, planes = walk.trees.nodes, walk.trees.roots, walk.planes
    value, margins = walk.value, walk.margins
    width, n_rows = margins.shape
    for output in range(width):
        set_item(margins, output * n_rows + row, item(walk.trees.base_margin, output))
    for tree in range(walk.n_trees):
        first = _find_leaf(nodes, item(roots, tree), tile, lane, planes, row) * width
        for output in range(width):
            cell = output * n_rows + row
            set_item(margins, cell, item(margins, cell) + item(value, first + output))


@helper
def _name_leaves(walk: _Walk, tile: Bytes, lane: int, row: int) -> None:
    nodes, roots, planes, leaves = walk.trees.nodes, walk.trees.roots, walk.planes, walk.leaves
    for tree in range(len(leaves)):
        place = _find_leaf(nodes, item(roots, tree), tile, lane, planes, row)
        set_item(leaves, tree * leaves.shape[1] + row, item(walk.trees.node_in_tree, place))


@DeviceKernel.bounded(BLOCK, 4)
def _walk(walk: _Walk) -> None:
    # A thread reads only the bytes that it wrote, so there is nothing to wait for.
    tile, lane = cuda.shared.array(_TILE_BYTES, np.uint8), 4 * cuda.threadIdx.x
    planes, tile_planes = walk.planes, walk.trees.tile_planes
    for row in range(cuda.grid(1), planes.shape[1], cuda.gridsize(1)):
        for position in range(len(tile_planes)):
            byte = item(planes, item(tile_planes, position) * planes.shape[1] + row)
            set_item(tile, lane + _tile_offset(position), byte)
        if len(walk.leaves):
            _name_leaves(walk, tile, lane, row)
        elif walk.value.shape[1] > 1:
            _add_vectors(walk, tile, lane, row)
        else:
            _add_numbers(walk, tile, lane, row)


def _upload_trees(forest: Forest, tests: ByteTests, n_planes: int) -> tuple[_Trees, Floats2D]:
    """The trees, and the value at each place."""
    largest = np.diff(forest.tree_start).max(initial=0)
    if largest > _MOST_NODES or n_planes > _MOST_SOURCES:
        raise ParameterError(
            f"the model is too large for a GPU, with {largest:,} nodes in a tree and {n_planes:,} "
            "bytes for a binned row: score it with device='cpu'"
        )
    splits, tree = np.flatnonzero(forest.feature != LEAF), forest.tree_of_nodes()
    root, place = forest.tree_start[tree[splits]], np.arange(len(tree))
    left_place = root + 2 * place_among_equals(root) + 1
    place[root + forest.left[splits]] = left_place
    place[root + forest.right[splits]] = left_place + 1

    visits = np.bincount(tests.plane[splits], forest.cover[splits], n_planes)
    tile_planes = np.argsort(-visits, kind="stable")[:_TILE_PLANES]
    source = np.arange(n_planes) << _SOURCE | _OUTSIDE_TILE
    source[tile_planes] = _tile_offset(np.arange(len(tile_planes))) << _SOURCE
    words = tests.mask << _MASK | tests.cut
    words[splits] |= (left_place - place[splits]) << _DISTANCE | source[tests.plane[splits]]

    order = np.argsort(place)
    trees = _Trees(
        nodes=to_device(words[order]),
        node_in_tree=to_device((order - forest.tree_start[tree]).astype(np.int32)),
        roots=to_device(forest.tree_start),
        by_output=to_device(np.argsort(forest.tree_output, kind="stable")),
        output_start=to_device(starts_of(np.bincount(forest.tree_output, None, forest.n_outputs))),
        tile_planes=to_device(tile_planes),
        base_margin=to_device(forest.base_margin),
    )
    return trees, to_device(forest.value[order])


class DevicePredictor(Predictor):
    """Threads may share it: they encode their chunks side by side, and take turns on the card."""

    few_rows, chunk_scale = -1, 8

    def __init__(self, forest: Forest, schema: Schema, device: str) -> None:
        super().__init__(forest, schema)
        self._writer = PlaneWriter(self._planes, device)
        with self._writer.turn():
            self._trees, self._value = _upload_trees(self._forest, self._tests, self._n_planes)

    def _score(
        self, table: Table, n_rounds: int | None, threads: int, margins: Floats2D, leaves: Array
    ) -> None:
        n_trees, scale = self._first(n_rounds)
        name, out = ("leaves", leaves) if leaves.size else ("margins", margins)
        if not out.size:
            return
        with self._writer.turn():
            value = self._value if scale == 1 else self._value * scale
            for rows, planes in self._writer.chunks(table, 2 * out[0].nbytes):
                found = xp.empty((out.shape[1], planes.shape[1]), out.dtype)
                walk = _Walk(trees=self._trees, n_trees=n_trees, value=value, planes=planes)
                walk.update(**{name: found})
                _walk.launch(walk, blocks_for(planes.shape[1]))
                out[rows] = to_host(xp.ascontiguousarray(found.T))
