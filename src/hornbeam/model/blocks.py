"""Scores rows a block at a time, with a byte lane for each row."""

from typing import Any

import numpy as np

from hornbeam.model.crowns import CROWN, DEEP, TABLE, VALUE_LANES, Crowns
from hornbeam.model.descent import descend
from hornbeam.model.filling import BLOCK, Block
from hornbeam.model.planes import goes_right
from hornbeam.runtime.arrays import Array, Bytes, Floats, Floats2D, Indices
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.lanes import GROUP, gather, resize_lanes, stack_array
from hornbeam.runtime.memory import call_task, item, part, set_item
from hornbeam.runtime.vectors import load, maximum, minimum, spread, store, where

_LANES = 64


@helper
def _goes_right(planes: Bytes, step: Any) -> Any:
    return goes_right(load(planes, step.offset, BLOCK), step.mask, step.cut)


@helper
def _take_steps(crowns: Crowns, tree: Any, done: int, planes: Bytes, slots: Bytes) -> int:
    """Take the steps after ``done`` whose outcome fits a byte, and count all taken so far."""
    steps, slot, label = crowns.steps, spread(np.uint8(0), BLOCK), spread(np.uint8(1), BLOCK)
    stop = minimum(done + 8, tree.n_steps) if tree.kind == TABLE else tree.n_steps
    if tree.kind == TABLE:
        for index in range(tree.first_step + done, tree.first_step + stop):
            slot = where(_goes_right(planes, steps[index]), slot | label, slot)
            label += label
    else:
        for index in range(tree.first_step, tree.first_step + stop):
            step = steps[index]
            slot = where(_goes_right(planes, step) & (slot == step.source), label, slot)
            label += 1
    store(slots, 0, slot)
    return stop


@helper
def _find_wide_slots(
    crowns: Crowns, tree: Any, planes: Bytes, count: int, byte_slots: Bytes, slots: Indices
) -> None:
    """Set ``slots`` to the slot of each row's leaf, counted across the forest."""
    store(slots, 0, spread(np.uint32(tree.first_slot), BLOCK))
    done = 0
    while done < tree.n_steps:
        shift, done = done, _take_steps(crowns, tree, done, planes, byte_slots)
        for lane in range(0, count, _LANES):
            bits = resize_lanes(load(byte_slots, lane, _LANES), np.uint32) << shift
            store(slots, lane, load(slots, lane, _LANES) + bits)
    if tree.kind == DEEP:
        slot_place, splits = crowns.slot_place, crowns.paths.splits
        for row in range(0, count, GROUP):
            store(slots, row, gather(slot_place, slots, row))
        descend(splits, planes, BLOCK, 1, part(slots, 0, count), slots)
        # Lanes past ``count`` may still be at a split, and become slot 0.
        for lane in range(0, count, _LANES):
            store(slots, lane, maximum(load(slots, lane, _LANES), len(splits)) - len(splits))


@helper
def _add_values(
    values: Floats2D, first: int, slots: Array, count: int, scale: float, sums: Floats, at: int
) -> None:
    """Add to the ``sums`` from ``at`` on the values of ``slots``, counted from ``first``."""
    width = values.shape[1]
    flat = part(values, first * width, (len(values) - first) * width)
    if width == 1:
        for row in range(0, count, GROUP):
            store(sums, at + row, load(sums, at + row, GROUP) + gather(flat, slots, row) * scale)
    else:
        for lane in range(0, width, VALUE_LANES):
            for row in range(count):
                leaf = load(flat, item(slots, row) * width + lane, VALUE_LANES) * scale
                cell = lane * BLOCK + row * VALUE_LANES
                store(sums, cell, load(sums, cell, VALUE_LANES) + leaf)


@helper
def _first_sum(output: int, lanes: int) -> int:
    """Sums are kept for ``lanes`` outputs side by side, row after row."""
    return (output - (output & lanes - 1)) * BLOCK + (output & lanes - 1)


@kernel
def score_blocks(
    crowns: Crowns,
    block: Block,
    fill: int,
    start: int,
    n_trees: int,
    scale: float,
    sums: Floats,
    margins: Floats2D,
    leaves: Array,
) -> None:
    """Set ``margins``, or ``leaves`` if it has columns, for the rows from ``start``.

    ``fill`` is the address of a task of `filling`. ``sums`` has `BLOCK` items for each output,
    padded to `VALUE_LANES`.
    """
    slots, byte_slots = stack_array(BLOCK, np.uint32), stack_array(BLOCK, np.uint8)
    paths, values, n_outputs = crowns.paths, crowns.slot_value, margins.shape[1]
    lanes = minimum(values.shape[1], VALUE_LANES)
    for first in range(start, block.stop, BLOCK):
        count = minimum(BLOCK, block.stop - first)
        call_task(fill, block.address, first)
        for output in range(n_outputs):
            at, base = _first_sum(output, lanes), item(paths.base_margin, output)
            for row in range(count):
                set_item(sums, at + row * lanes, base)
        for index in range(n_trees):
            tree, at = crowns.trees[index], item(paths.tree_output, index) * BLOCK
            fits_a_byte = tree.kind == CROWN or (tree.kind == TABLE and tree.n_steps <= 8)
            if fits_a_byte and not leaves.shape[1]:
                _take_steps(crowns, tree, 0, block.bytes, byte_slots)
                _add_values(values, tree.first_slot, byte_slots, count, scale, sums, at)
                continue
            _find_wide_slots(crowns, tree, block.bytes, count, byte_slots, slots)
            if leaves.shape[1]:
                for row in range(count):
                    node = item(crowns.slot_place, item(slots, row)) - len(paths.splits)
                    set_item(leaves, (first + row) * n_trees + index, node - tree.root)
            else:
                _add_values(values, 0, slots, count, scale, sums, at)
        for output in range(n_outputs):
            at = _first_sum(output, lanes)
            for row in range(count):
                set_item(margins, (first + row) * n_outputs + output, item(sums, at + row * lanes))
