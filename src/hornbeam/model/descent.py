"""Walks many paths at once, a level at a time, so that no step waits for another or branches."""

import numpy as np

from hornbeam.model.filling import BLOCK, write_feature, write_value
from hornbeam.model.forest import LEAF, Forest
from hornbeam.model.planes import ByteTests, Planes, goes_right
from hornbeam.runtime.arrays import (
    Bytes,
    Bytes2D,
    Floats,
    Floats2D,
    Indices,
    Integers,
    records,
    starts_of,
)
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.lanes import stack_array
from hornbeam.runtime.memory import item, part, read_bytes, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import minimum

# Each split takes sixteen bytes, and these are where its fields lie among them.
_PLANE, _MASK, _CUT, _CHILDREN = 0, 4, 5, 8
_SPLIT = records(plane=np.uint32, mask=np.uint8, cut=np.uint8, left=np.uint32, right=np.uint32)
_TWO_LEVELS = 2 * BLOCK


class Paths(Struct):
    """The *place* of a split is its offset in ``splits``, and of a leaf ``len(splits) + node``."""

    planes: Planes
    splits: Bytes
    roots: Indices
    tree_output: Integers
    value: Floats2D
    base_margin: Floats


def places_of_nodes(forest: Forest) -> Indices:
    is_split = forest.feature != LEAF
    offsets = starts_of(is_split) * _SPLIT.itemsize
    places = np.where(is_split, offsets[:-1], offsets[-1] + np.arange(len(is_split)))
    return places.astype(np.uint32)


def plan_paths(forest: Forest, planes: Planes, tests: ByteTests) -> Paths:
    places, nodes = places_of_nodes(forest), np.flatnonzero(forest.feature != LEAF)
    root = forest.tree_start[forest.tree_of_nodes()[nodes]]
    splits = np.zeros(len(nodes), _SPLIT)
    for name in ("plane", "mask", "cut"):
        splits[name] = getattr(tests, name)[nodes]
    for side in ("left", "right"):
        splits[side] = places[root + getattr(forest, side)[nodes]]
    return Paths(
        planes=planes,
        splits=splits.view(np.uint8),
        roots=places[forest.tree_start[:-1]],
        tree_output=forest.tree_output.astype(np.int64),
        value=forest.value,
        base_margin=forest.base_margin,
    )


@helper
def _next_place(splits: Bytes, place: int, planes: Bytes, stride: int, row: int) -> int:
    byte = item(planes, read_bytes(splits, place + _PLANE, np.uint32) * stride + row)
    is_right = goes_right(byte, item(splits, place + _MASK), item(splits, place + _CUT))
    return read_bytes(splits, place + _CHILDREN + 4 * is_right, np.uint32)


@helper
def descend(
    splits: Bytes, planes: Bytes, stride: int, step: int, starts: Indices, ends: Indices
) -> None:
    """Follow up to `BLOCK` paths down. Path ``i`` reads ``planes[plane * stride + i * step]``."""
    # The paths under way and their places. A level reads one half of each and fills the other.
    busy, places = stack_array(_TWO_LEVELS, np.uint32), stack_array(_TWO_LEVELS, np.uint32)
    half = n_busy = 0
    for path in range(len(starts)):
        place = item(starts, path)
        set_item(ends, path, place)
        set_item(busy, n_busy, path)
        set_item(places, n_busy, place)
        n_busy += place < len(splits)
    while n_busy > half:
        first, stop = half, n_busy
        n_busy = half = BLOCK - half
        for index in range(first, stop):
            path = item(busy, index)
            place = _next_place(splits, item(places, index), planes, stride, path * step)
            set_item(ends, path, place)
            set_item(busy, n_busy, path)
            set_item(places, n_busy, place)
            n_busy += bool(np.uint64(place) < np.uint64(len(splits)))


@helper
def _write_row(planes: Planes, rows: Floats, first: int, out: Bytes) -> None:
    channels = planes.channels
    for index in range(len(channels)):
        channel = channels[index]
        write_value(planes, channel, item(rows, first + channel.feature), out, 0, 1)


@helper
def _add_trees(paths: Paths, row_bytes: Bytes, n_trees: int, scale: float, margin: Floats) -> None:
    places, first_leaf = stack_array(BLOCK, np.uint32), len(paths.splits)
    value, roots, tree_output = paths.value, paths.roots, paths.tree_output
    width = value.shape[1]
    for output in range(len(margin)):
        set_item(margin, output, item(paths.base_margin, output))
    for first in range(0, n_trees, BLOCK):
        count = minimum(BLOCK, n_trees - first)
        descend(paths.splits, row_bytes, 1, 0, part(roots, first, count), places)
        if width == len(margin):
            # The running sum stays in a register.
            for output in range(width):
                total = item(margin, output)
                for tree in range(count):
                    leaf = item(places, tree) - first_leaf
                    total += scale * item(value, leaf * width + output)
                set_item(margin, output, total)
        else:
            for tree in range(count):
                output = item(tree_output, first + tree)
                leaf_value = scale * item(value, (item(places, tree) - first_leaf))
                set_item(margin, output, item(margin, output) + leaf_value)


@kernel
def score_rows(
    paths: Paths, rows: Floats2D, n_trees: int, scale: float, row_bytes: Bytes, margins: Floats2D
) -> None:
    """Score a few rows, one by one. The planes of the last are left in ``row_bytes``."""
    n_outputs = margins.shape[1]
    for row in range(len(rows)):
        _write_row(paths.planes, rows, row * rows.shape[1], row_bytes)
        _add_trees(paths, row_bytes, n_trees, scale, part(margins, row * n_outputs, n_outputs))


@kernel
def score_sparse_rows(
    paths: Paths,
    row_start: Integers,
    features: Integers,
    values: Floats,
    n_trees: int,
    scale: float,
    row_bytes: Bytes2D,
    margins: Floats2D,
) -> bool:
    """Score a few CSR rows, unless their entries are out of order or range.

    ``row_bytes`` holds, for each row, the planes of a row with no entries.
    """
    planes, n_outputs = paths.planes, margins.shape[1]
    for row in range(len(margins)):
        out, least = part(row_bytes, row * planes.n_planes, planes.n_planes), 0
        for entry in range(item(row_start, row), item(row_start, row + 1)):
            feature = item(features, entry)
            if not least <= feature < len(planes.channel_start) - 1:
                return False
            write_feature(planes, feature, item(values, entry), out, 0, 1)
            least = feature + 1
        _add_trees(paths, out, n_trees, scale, part(margins, row * n_outputs, n_outputs))
    return True
