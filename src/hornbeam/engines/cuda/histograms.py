"""Filling histograms on the device, to the same integers as the CPU's.

Shared memory adds 32 bits at a time quickly, and 64 slowly. So a block keeps the low 32 bits of
each sum there, and adds to the histogram itself only what overflows. Scales are set by the total,
so that happens about 200,000 times a feature in a pass, however many rows there are.
"""

from typing import Any

import numpy as np

from hornbeam.engines.board import histogram_of
from hornbeam.engines.cuda.blocks import widen
from hornbeam.engines.cuda.codes import code_of
from hornbeam.engines.cuda.state import Growth, buffer_of, count_rows, own_rows
from hornbeam.planner.state import NONE
from hornbeam.runtime.arrays import Indices, Integers
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, blocks_for, cuda
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, part, set_item

# A tile is [bin][16 features] for each of gradient, hessian and count: the 48 KB that every card
# gives a block. Four threads share a row, with a word of four codes each.
_TILE = 16
_PLANE = 256 * _TILE
_SHARED_WORDS = 3 * _PLANE
_THREADS = 2 * BLOCK
# With fewer rows than this, a block would spend its time clearing and adding up its tile.
_LEAST_SHARE = 8 * BLOCK


@helper
def _wrapped(value: int) -> int:
    return ((value + 2**31) & (2**32 - 1)) - 2**31


@helper
def _add_low_bits(tile: Any, cell: int, value: int) -> int:
    """Returns what the cell could not hold."""
    before = widen(cuda.atomic.add(tile, cell, np.int32(_wrapped(value))))
    return before + value - _wrapped(before + value)


@helper
def _add_to_bin(
    state: Growth, histogram: Integers, feature: int, bin_: int, gradient: int, packed: int
) -> None:
    word = state.layout.places[feature].start + 2 * bin_
    if gradient:
        cuda.atomic.add(histogram, word, gradient)
    if packed:
        cuda.atomic.add(histogram, word + 1, packed)


@helper
def _fill_tile(
    state: Growth, tile: Any, first: int, rows: Indices, integers: Integers, histogram: Integers
) -> None:
    """Add ``rows`` to the histograms of the narrow columns from ``first``."""
    thread, words = widen(cuda.threadIdx.x), state.codes.words
    count_bits = state.plan.scaled.count_bits
    features = part(state.narrow_features, first, min(_TILE, len(state.narrow_features) - first))
    height = 0
    for lane in range(len(features)):
        height = max(height, state.layout.places[item(features, lane)].bins)
    for cell in range(thread, height * _TILE, _THREADS):
        for plane in range(3):
            tile[plane * _PLANE + cell] = 0
    cuda.syncthreads()

    # Hessians are added less a typical one, so that equal ones cost nothing.
    typical, own = item(integers, 2 * widen(item(rows, 0)) + 1) >> count_bits, 4 * (thread & 3)
    for index in range(thread >> 2, len(rows) * (own < len(features)), _THREADS >> 2):
        row = widen(item(rows, index))
        four = widen(item(words, row * words.shape[1] + ((first + own) >> 2)))
        gradient = item(integers, 2 * row)
        hessian = (item(integers, 2 * row + 1) >> count_bits) - typical
        for turn in range(4):
            # Neighbouring rows take their codes in another order, and so use other banks.
            byte = (turn + (thread >> 2)) & 3
            lane, bin_ = own + byte, (four >> (8 * byte)) & 255
            if lane < len(features):
                cell = bin_ * _TILE + lane
                cuda.atomic.add(tile, 2 * _PLANE + cell, np.int32(1))
                spilt = _add_low_bits(tile, cell, gradient)
                curved = _add_low_bits(tile, _PLANE + cell, hessian) if hessian else 0
                if spilt | curved:
                    feature = item(features, lane)
                    _add_to_bin(state, histogram, feature, bin_, spilt, curved << count_bits)
    cuda.syncthreads()

    for cell in range(thread, height * _TILE, _THREADS):
        count = widen(tile[2 * _PLANE + cell])
        if count:
            packed = ((tile[_PLANE + cell] + count * typical) << count_bits) + count
            feature = item(features, cell % _TILE)
            _add_to_bin(state, histogram, feature, cell // _TILE, widen(tile[cell]), packed)
    cuda.syncthreads()


@helper
def _fill_wide(state: Growth, rows: Indices, integers: Integers, histogram: Integers) -> None:
    """Features with more bins than a tile has go straight to the histogram."""
    for index in range(cuda.threadIdx.x, len(rows), _THREADS):
        row = widen(item(rows, index))
        gradient, packed = item(integers, 2 * row), item(integers, 2 * row + 1)
        for place in range(len(state.wide_features)):
            feature = item(state.wide_features, place)
            bin_ = code_of(state.codes, row, feature)
            _add_to_bin(state, histogram, feature, bin_, gradient, packed)


@DeviceKernel.bounded(512, 2)
def _fill(state: Growth) -> None:
    """The grid's first axis is the tiles, so that blocks that read the same rows run together."""
    tile = cuda.shared.array(_SHARED_WORDS, np.int32)
    plan, n_rows, size, total, before = state.plan, state.rows.shape[1], state.layout.size, 0, 0
    for index in range(plan.n_builds):
        total += count_rows(state, plan.builds[index].node)
    share, first = max(-(-total // cuda.gridDim.y), _LEAST_SHARE), cuda.blockIdx.x * _TILE
    for index in range(plan.n_builds):
        node = plan.builds[index].node
        start, stop = own_rows(state, node, before, cuda.blockIdx.y * share, share)
        before += count_rows(state, node)
        for output in range(plan.sums.shape[1] * (start < stop)):
            rows = part(state.rows, buffer_of(state, node) * n_rows + start, stop - start)
            integers = part(state.integers, 2 * n_rows * (plan.tree.output + output), 2 * n_rows)
            histogram = part(histogram_of(state, node), output * size, size)
            if first < len(state.narrow_features):
                _fill_tile(state, tile, first, rows, integers, histogram)
            else:
                _fill_wide(state, rows, integers, histogram)


def fill(state: Growth) -> None:
    n_tiles = -(-len(state.narrow_features) // _TILE) + (len(state.wide_features) > 0)
    # Half as many as of ordinary blocks fit on a card, since each is twice the size.
    shares = max(1, blocks_for(state.rows.shape[1]) // max(2 * n_tiles, 1))
    _fill.launch(state, (n_tiles, shares), _THREADS)


@DeviceKernel
def subtract(state: Growth) -> None:
    """Derive each build's sibling, which holds their parent's histogram."""
    for index in range(state.plan.n_builds):
        build = state.plan.builds[index]
        if build.sibling != NONE:
            parent, child = histogram_of(state, build.sibling), histogram_of(state, build.node)
            for word in range(cuda.grid(1), len(parent), cuda.gridsize(1)):
                set_item(parent, word, item(parent, word) - item(child, word))
