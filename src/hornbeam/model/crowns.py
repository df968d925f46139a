"""Lays out each tree as a list of steps, each of which tests a whole block of rows at once.

The steps lead a row to one of its tree's *slots*, which names a node. A tree is one of:

- `TABLE`: it has few distinct tests, as symmetric trees do. Step ``k`` gives bit ``k`` of the slot.
- `CROWN`: all rows start in slot 0, and step ``k`` moves those of slot ``source`` that go right to
  slot ``k + 1``.
- `DEEP`: a crown over the busiest splits, below which rows go on one by one.
"""

from typing import Annotated

import numpy as np

from hornbeam.model.descent import Paths, places_of_nodes
from hornbeam.model.filling import BLOCK
from hornbeam.model.forest import LEAF, Forest
from hornbeam.model.planes import ByteTests, place_among_equals, ragged_range
from hornbeam.runtime.arrays import Array, Floats2D, Indices, aligned_zeros, records, starts_of
from hornbeam.runtime.struct import Struct

TABLE, CROWN, DEEP = range(3)
VALUE_LANES = 4
_MAX_CROWN_STEPS = 255
_MAX_TABLE_STEPS = 16
_MAX_SLOTS_PER_NODE = 8

STEP = records(offset=np.int64, mask=np.uint8, cut=np.uint8, source=np.uint8)
TREE = records(
    kind=np.int64, first_step=np.int64, n_steps=np.int64, first_slot=np.int64, root=np.int64
)


class Crowns(Struct):
    """``slot_value`` is padded to `VALUE_LANES` if leaves are vectors.

    If any tree is `DEEP`, the first slots are the forest's nodes, so a leaf is its own slot.
    """

    paths: Paths
    trees: Annotated[Array, TREE, 1]
    steps: Annotated[Array, STEP, 1]
    slot_place: Indices
    slot_value: Floats2D


class _Shape:
    """How the nodes hang together, numbered across the whole forest."""

    def __init__(self, forest: Forest) -> None:
        self.tree, self.roots = forest.tree_of_nodes(), forest.tree_start[:-1]
        self.is_split = forest.feature != LEAF
        self.splits = np.flatnonzero(self.is_split)
        self.children = np.stack([forest.left, forest.right]) + self.roots[self.tree]
        self.parent = np.arange(len(self.tree))
        self.parent[self.children[:, self.splits]] = self.splits

    def count_by_tree(self, nodes: Array) -> Array:
        return np.bincount(self.tree[nodes], minlength=len(self.roots))


def _busiest(shape: _Shape, cover: Array, splits: Array) -> Array:
    """Of the given splits, those that most rows reach, closed under taking the parent."""
    # A file may give a child more cover than its parent. Each pass looks twice as far up.
    above, cover = shape.parent, np.minimum(cover, cover[shape.parent])
    while not np.array_equal(above, higher := above[above]):
        above, cover = higher, np.minimum(cover, cover[higher])
    splits = splits[np.lexsort((-cover[splits], shape.tree[splits]))]
    return np.sort(splits[place_among_equals(shape.tree[splits]) < _MAX_CROWN_STEPS])


def _crown_slots(shape: _Shape, steps: Array) -> tuple[Array, Array]:
    """Each node's slot, and the nodes at which the steps end."""
    left, right = shape.children[:, steps]
    slot = np.zeros(len(shape.tree), np.int64)
    slot[right] = place_among_equals(shape.tree[steps]) + 1
    giver = np.arange(len(slot))
    giver[left] = steps
    while not np.array_equal(giver, higher := giver[giver]):
        giver = higher
    is_end = np.zeros(len(slot), bool)
    is_end[left] = is_end[right] = True
    is_end[steps] = False
    return slot[giver], np.flatnonzero(is_end)


def _table_leaves(shape: _Shape, bit: Array, tree: Array, slot: Array) -> Array:
    """The leaf that the bits of each slot lead to."""
    nodes = shape.roots[tree]
    busy = np.flatnonzero(shape.is_split[nodes])
    while len(busy):
        at = nodes[busy]
        at = nodes[busy] = shape.children[slot[busy] >> bit[at] & 1, at]
        busy = busy[shape.is_split[at]]
    return nodes


def _distinct_tests(shape: _Shape, tests: ByteTests) -> tuple[Array, Array]:
    """A node for each distinct test of each tree, and the number of each node's test."""
    splits = shape.splits
    _, test = np.unique(
        (tests.plane << 16 | tests.mask << 8 | tests.cut)[splits], return_inverse=True
    )
    keys, which = np.unique(shape.tree[splits] << 32 | test, return_inverse=True)
    distinct, number = np.empty_like(keys), np.zeros(len(shape.tree), np.int64)
    distinct[which], number[splits] = splits, place_among_equals(keys >> 32)[which]
    return distinct, number


def _padded(values: Floats2D) -> Floats2D:
    width = values.shape[1]
    padded = aligned_zeros((len(values), width + (width > 1) * (-width % VALUE_LANES)), np.float64)
    padded[:, :width] = values
    return padded


def plan_crowns(forest: Forest, paths: Paths, tests: ByteTests) -> Crowns:
    shape = _Shape(forest)
    distinct, bit = _distinct_tests(shape, tests)
    n_tests, n_splits = shape.count_by_tree(distinct), shape.count_by_tree(shape.splits)
    most_slots = _MAX_SLOTS_PER_NODE * np.diff(forest.tree_start)
    is_table = n_tests <= np.minimum(np.log2(most_slots), _MAX_TABLE_STEPS)
    is_deep = ~is_table & (n_splits > _MAX_CROWN_STEPS)

    crown = shape.splits[~is_table[shape.tree[shape.splits]]]
    if is_deep.any():
        crown = _busiest(shape, forest.cover, crown)
    slot, ends = _crown_slots(shape, crown)
    nodes = np.concatenate([distinct[is_table[shape.tree[distinct]]], crown])
    nodes = nodes[np.argsort(shape.tree[nodes], kind="stable")]
    steps = np.zeros(len(nodes), STEP)
    steps["offset"], steps["source"] = tests.plane[nodes] * BLOCK, slot[nodes]
    steps["mask"], steps["cut"] = tests.mask[nodes], tests.cut[nodes]

    n_steps = shape.count_by_tree(nodes)
    table_size = is_table << np.minimum(n_steps, _MAX_TABLE_STEPS)
    first_slot = starts_of(np.where(is_table, table_size, n_steps + 1))
    first_slot += len(shape.tree) * is_deep.any()
    slot_node = np.arange(first_slot[-1])
    slot_node[first_slot[shape.tree[ends]] + slot[ends]] = ends
    tree, entry = ragged_range(table_size)
    slot_node[first_slot[tree] + entry] = _table_leaves(shape, bit, tree, entry)

    trees = np.zeros(forest.n_trees, TREE)
    trees["kind"], trees["root"] = np.select([is_table, is_deep], [TABLE, DEEP], CROWN), shape.roots
    trees["first_step"], trees["n_steps"] = starts_of(n_steps)[:-1], n_steps
    trees["first_slot"] = first_slot[:-1]
    return Crowns(
        paths=paths,
        trees=trees,
        steps=steps,
        slot_place=places_of_nodes(forest)[slot_node],
        slot_value=_padded(forest.value[slot_node]),
    )
