"""Writes the planes of one value, or of a block of dense or sparse rows."""

from typing import Any

import numpy as np

from hornbeam.data.table import read_feature
from hornbeam.model.planes import FAN_OUT, MISSING_BIT, NO_TABLE, PLANES_PER_WORD, WINDOW, Planes
from hornbeam.runtime.arrays import Array, Bytes, Floats, Integers, Integers2D
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.lanes import GROUP, count_lanes, gather, resize_lanes, stack_array
from hornbeam.runtime.memory import item, part, prefetch, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import load, maximum, minimum, spread, store, where

BLOCK = 256
# Rows are read a strip at a time, so that the cache lines of a row-major matrix stay in L1.
_STRIP = 64
_LANES = 32


class Block(Struct):
    """`BLOCK` bytes for each plane, and the rows they come from, which end before ``stop``.

    The rows are the ``layout`` of a `DenseTable`, or else the arrays of a CSR matrix.
    """

    planes: Planes
    bytes: Bytes
    stop: int
    layout: Integers2D
    row_start: Integers
    features: Integers
    values: Floats
    absent_bytes: Bytes


@helper
def _child(cuts: Floats, root: int, node: int, value: float) -> int:
    return node * FAN_OUT + 1 + count_lanes(load(cuts, root + node * FAN_OUT, FAN_OUT) < value)


@helper
def write_value(
    planes: Planes, channel: Any, value: float, out: Bytes, row: int, stride: int
) -> None:
    """Set ``out[plane * stride + row]`` for the planes of a channel."""
    node = 0
    for _ in range(channel.depth):
        node = _child(planes.cuts, channel.root, node, value)
    write_found(planes, channel, value, node, out, row, stride)


@helper
def write_found(
    planes: Planes, channel: Any, value: float, node: int, out: Bytes, row: int, stride: int
) -> None:
    """`write_value`, given the node at which the search for the value ended."""
    rank, at = node - channel.first_bin, channel.first_plane * stride + row
    if channel.table == NO_TABLE:
        missing = where(value == value, 0, MISSING_BIT)
        for _ in range(channel.n_planes):
            set_item(out, at, minimum(maximum(rank, 0), WINDOW) | missing)
            rank, at = rank - WINDOW, at + stride
    else:
        n_bins = channel.n_cuts + 2
        word = channel.table + where(value == value, rank, n_bins - 1)
        for _ in range(channel.n_planes // PLANES_PER_WORD):
            bits = item(planes.words, word)
            for byte in range(PLANES_PER_WORD):
                set_item(out, at + byte * stride, bits >> 8 * byte & 0xFF)
            word, at = word + n_bins, at + PLANES_PER_WORD * stride


@helper
def write_feature(
    planes: Planes, feature: int, value: float, out: Bytes, row: int, stride: int
) -> None:
    """`write_value` for each channel of a feature."""
    for index in range(
        item(planes.channel_start, feature), item(planes.channel_start, feature + 1)
    ):
        write_value(planes, planes.channels[index], value, out, row, stride)


@helper
def _search_strip(cuts: Floats, channel: Any, values: Floats, count: int, nodes: Array) -> None:
    """The root's cuts are tried on many rows at once; below it, a row tries many cuts at once."""
    root = channel.root
    for lane in range(0, count, _LANES):
        group, node = load(values, lane, _LANES), spread(1, _LANES)
        for cut in range(root, root + channel.n_root_cuts):
            node = where(group > item(cuts, cut), node + 1, node)
        store(nodes, lane, resize_lanes(node, np.int32))
    for _ in range(channel.depth - 1):
        for row in range(count):
            set_item(nodes, row, _child(cuts, root, item(nodes, row), item(values, row)))


@helper
def _prefetch_strip(layout: Integers2D, feature: int, first: int, turn: int) -> None:
    """Every eighth row covers a column. In a row-major matrix, neighbours take the rows in turn."""
    stride = item(layout, 3 * feature + 1)
    distance = (
        item(layout, 3 * feature) + (first + (turn & 7)) * stride - np.int64(layout.ctypes.data)
    )
    for row in range(0, _STRIP, 8):
        prefetch(layout, distance + row * stride >> 3)


@Task
def fill_dense(block: Block, start: int) -> None:
    planes, out = block.planes, block.bytes
    channels, cuts, table = planes.channels, planes.cuts, planes.words
    values, nodes = stack_array(_STRIP, np.float64), stack_array(_STRIP, np.int32)
    words = stack_array(_STRIP, np.uint32)
    for first in range(start, minimum(start + BLOCK, block.stop), _STRIP):
        count = minimum(_STRIP, block.stop - first)
        for index in range(len(channels)):
            channel = channels[index]
            read_feature(block.layout, channel.feature, first, count, values)
            _prefetch_strip(block.layout, channel.feature, first + _STRIP, index)
            _search_strip(cuts, channel, values, count, nodes)
            strip, rank = load(values, 0, _STRIP), load(nodes, 0, _STRIP) - channel.first_bin
            at = channel.first_plane * BLOCK + first - start
            if channel.table == NO_TABLE:
                missing = where(strip == strip, 0, spread(np.uint8(MISSING_BIT), _STRIP))
                for _ in range(channel.n_planes):
                    window = resize_lanes(minimum(maximum(rank, 0), WINDOW), np.uint8)
                    store(out, at, window | missing)
                    rank, at = rank - WINDOW, at + BLOCK
            else:
                n_bins, word = channel.n_cuts + 2, channel.table
                # Lanes past ``count`` were not searched, and must still stay inside the table.
                store(nodes, 0, where((strip == strip) & (rank >= 0), rank, n_bins - 1))
                for _ in range(channel.n_planes // PLANES_PER_WORD):
                    for row in range(0, count, GROUP):
                        store(words, row, gather(part(table, word, n_bins), nodes, row))
                    bits = load(words, 0, _STRIP)
                    for byte in range(PLANES_PER_WORD):
                        store(out, at + byte * BLOCK, resize_lanes(bits >> 8 * byte, np.uint8))
                    word, at = word + n_bins, at + PLANES_PER_WORD * BLOCK


@Task
def fill_sparse(block: Block, start: int) -> None:
    planes, out = block.planes, block.bytes
    count = minimum(BLOCK, block.stop - start)
    for plane in range(planes.n_planes):
        for lane in range(0, count, _STRIP):
            store(out, plane * BLOCK + lane, spread(item(block.absent_bytes, plane), _STRIP))
    for row in range(start, start + count):
        for entry in range(item(block.row_start, row), item(block.row_start, row + 1)):
            feature, value = item(block.features, entry), item(block.values, entry)
            write_feature(planes, feature, value, out, row - start, BLOCK)
