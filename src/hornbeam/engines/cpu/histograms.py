"""Filling histograms from rows, and completing them: merging, unpacking and subtracting."""

from typing import Any

import numpy as np

from hornbeam.engines.board import histogram_of
from hornbeam.engines.cpu.layout import LANES, SPARSE
from hornbeam.engines.cpu.rows import LOOKAHEAD, rows_in
from hornbeam.engines.cpu.state import Desk, Shared
from hornbeam.planner.state import NONE
from hornbeam.runtime.arrays import Bytes, Indices, Integers
from hornbeam.runtime.jit import Task, helper, view_helper
from hornbeam.runtime.memory import call_task, item, part, prefetch, read_bytes
from hornbeam.runtime.vectors import load, spread, store

ROW = 2 * LANES  # the words of one bin across a panel
# A band of groups is filled in one pass over the rows, and its histogram stays in the L2 cache.
_BAND_WORDS = 8 * 256 * ROW


@helper
def add_to(histogram: Integers, word: int, sums: Any) -> None:
    store(histogram, word, load(histogram, word, 2) + sums)


@view_helper
def _destination(desk: Desk) -> Integers:
    """All outputs' histograms that the desk is filling: its node's, or a spare."""
    own = histogram_of(desk.shared, desk.node)
    return own if desk.spare == NONE else part(desk.shared.spares, desk.spare * len(own), len(own))


@helper
def _operands(desk: Desk, shard: int) -> tuple[Integers, Integers, Any, int]:
    """The histogram to fill, the gradients, and the rows with room to look ahead."""
    shared = desk.shared
    size, integers = shared.layout.size, shared.integers
    words = 2 * integers.shape[1]
    gradients = part(integers, (shared.plan.tree.output + desk.output) * words, words)
    count = len(rows_in(shared.drawn, shard, desk.node))
    rows = part(shared.drawn.rows, shared.drawn.ranges[shard, desk.node, 0], count + LOOKAHEAD)
    return part(_destination(desk), desk.output * size, size), gradients, rows, count


@helper
def _fetch(
    codes: Bytes, gradients: Integers, rows: Indices, index: int, span: tuple[int, ...]
) -> tuple[Any, Any]:
    """Where a row's codes start, and its sums. Prefetches the bytes ``span`` of a later row."""
    row_bytes, first_byte, last_byte = span
    ahead = np.int64(item(rows, index + LOOKAHEAD))
    prefetch(codes, ahead * row_bytes + first_byte)
    prefetch(codes, ahead * row_bytes + last_byte)
    prefetch(gradients, 2 * ahead)
    row = np.int64(item(rows, index))
    return row * row_bytes, load(gradients, 2 * row, 2)


@helper
def _fetch_within(
    codes: Bytes, gradients: Integers, rows: Indices, index: int, span: tuple[int, ...], count: int
) -> tuple[Any, Any]:
    """Past the end, the last row again, with sums of zero."""
    byte, sums = _fetch(codes, gradients, rows, min(index, count - 1), span)
    return byte, sums & -np.int64(index < count)


@Task
def fill_tiles(desk: Desk, shard: int) -> None:
    """One 128-bit add updates a bin's gradient, hessian and count. Only the last tile is short."""
    histogram, gradients, rows, count = _operands(desk, shard)
    codes, layout = desk.shared.row_codes, desk.shared.layout
    groups = part(layout.groups, desk.band_start, desk.band_stop - desk.band_start)
    last, first_byte = groups[len(groups) - 1], groups[0].byte
    n_lanes, last_start = last.stop_lane - groups[0].first_lane, last.start
    stride = layout.lanes[last.first_lane].stride if n_lanes else 0
    span = layout.row_bytes, first_byte, first_byte + n_lanes - 1
    for index in range(count):
        byte, sums = _fetch(codes, gradients, rows, index, span)
        byte += first_byte
        for tile in range(n_lanes >> 3):
            start, eight = groups[tile].start, read_bytes(codes, byte, np.uint64)
            for lane in range(LANES):
                add_to(histogram, start + ((eight >> (8 * lane)) & 255) * ROW + 2 * lane, sums)
            byte += LANES
        eight = read_bytes(codes, byte, np.uint64)
        for lane in range(LANES - 1):
            if lane < n_lanes & 7:
                add_to(
                    histogram,
                    last_start
                    + ((eight >> (8 * lane)) & 255) * (ROW if lane else stride)
                    + 2 * lane,
                    sums,
                )


@Task
def fill_lanes(desk: Desk, shard: int) -> None:
    """Any codes, or only some. Four rows share the reading of each lane's description."""
    histogram, gradients, rows, count = _operands(desk, shard)
    codes, layout = desk.shared.row_codes, desk.shared.layout
    first = layout.groups[desk.band_start].first_lane
    lanes = part(layout.lanes, first, layout.groups[desk.band_stop - 1].stop_lane - first)
    if len(lanes) == 0:
        return
    span = layout.row_bytes, lanes[0].byte, lanes[len(lanes) - 1].byte
    for index in range(0, count, 4):
        four = (
            _fetch(codes, gradients, rows, index, span),
            _fetch_within(codes, gradients, rows, index + 1, span, count),
            _fetch_within(codes, gradients, rows, index + 2, span, count),
            _fetch_within(codes, gradients, rows, index + 3, span, count),
        )
        for lane in lanes:
            at, mask, start, stride = lane.byte, lane.mask, lane.start, lane.stride
            for byte, sums in four:
                code = read_bytes(codes, byte + at, np.uint32) & mask
                add_to(histogram, start + code * stride, sums)


@Task
def choose_lanes(shared: Shared, _: int) -> None:
    """Leave in the layout only the lanes that this tree may split on. The others stay empty."""
    layout, drawn = shared.layout, shared.plan.drawn_features
    every_lane, count = shared.every_lane, 0
    for index in range(len(layout.groups)):
        group, whole = layout.groups[index], shared.every_group[index]
        group.first_lane = count
        for lane in range(whole.first_lane, whole.stop_lane):
            layout.lanes[count] = every_lane[lane]
            count += every_lane[lane].feature == NONE or drawn[every_lane[lane].feature] != 0
        group.stop_lane = count


@Task
def fill_sparse(desk: Desk, shard: int) -> None:
    histogram, gradients, rows, count = _operands(desk, shard)
    layout = desk.shared.layout
    size, cells = layout.sparse_starts.shape[1], layout.sparse_cells
    starts = part(layout.sparse_starts, layout.groups[desk.band_start].sparse * size, size)
    for index in range(count):
        ahead = np.int64(item(rows, index + LOOKAHEAD))
        prefetch(starts, ahead)
        prefetch(gradients, 2 * ahead)
        nearer = item(starts, item(rows, index + LOOKAHEAD // 2))
        prefetch(cells, nearer)
        prefetch(cells, nearer + 16)
        row = np.int64(item(rows, index))
        sums = load(gradients, 2 * row, 2)
        for entry in range(item(starts, row), item(starts, row + 1)):
            add_to(histogram, item(cells, entry), sums)


@helper
def choose_band(desk: Desk, first: int, stop: int) -> tuple[int, int]:
    """Make the desk's band the groups from ``first`` that go together. Returns its words."""
    groups = desk.shared.layout.groups
    last = first
    while (
        last + 1 < stop
        and groups[last + 1].form == groups[first].form != SPARSE
        and groups[last + 1].stop - groups[first].start <= _BAND_WORDS
    ):
        last += 1
    desk.band_start, desk.band_stop = first, last + 1
    return groups[first].start, groups[last].stop


@helper
def fill_band(desk: Desk, start: int, stop: int, first: int, last: int) -> None:
    """Clear the words ``start:stop`` of each output's histogram, then add shards ``first:last``."""
    shared, histogram = desk.shared, _destination(desk)
    task = item(shared.fills, shared.layout.groups[desk.band_start].form)
    for output in range(shared.plan.sums.shape[1]):
        base = output * shared.layout.size
        for word in range(base + start, base + stop, ROW):
            store(histogram, word, spread(0, ROW))
        desk.output = output
        for shard in range(first, last):
            call_task(task, desk.address, shard)


@helper
def _derive_commonest(
    shared: Shared, histogram: Integers, panel: int, total: Any, sums: Integers
) -> None:
    layout = shared.layout
    start, filled = layout.panels[panel].start, spread(0, ROW)
    for word in range(start, start + layout.panels[panel].height * ROW, ROW):
        filled += load(histogram, word, ROW)
    store(sums, 0, filled)
    for lane in range(LANES):
        feature = item(layout.panel_features, panel * LANES + lane)
        if feature != NONE:
            word = start + layout.places[feature].common * ROW + 2 * lane
            store(histogram, word, total - load(sums, 2 * lane, 2))


@helper
def complete(desk: Desk, index: int, group: Any) -> None:
    """Finish a group of a build's node."""
    shared = desk.shared
    plan, layout, build = shared.plan, shared.layout, shared.plan.builds[index]
    width, size = plan.sums.shape[1], layout.size
    for output in range(width):
        histogram = part(histogram_of(shared, build.node), output * size, size)
        for other in range((plan.n_workers - 1) * shared.by_rows):
            spare = ((index * (plan.n_workers - 1) + other) * width + output) * size
            for word in range(group.start, group.stop, ROW):
                store(
                    histogram,
                    word,
                    load(histogram, word, ROW) + load(shared.spares, spare + word, ROW),
                )
        pairs = layout.pairs
        for pair in range(group.first_pair, group.stop_pair):
            add_to(histogram, item(pairs, 2 * pair + 1), load(histogram, item(pairs, 2 * pair), 2))
        total = load(plan.sums, 2 * (build.node * width + output), 2)
        for panel in range(group.first_panel, group.stop_panel):
            if layout.panels[panel].implicit:
                _derive_commonest(shared, histogram, panel, total, desk.lanes)


@helper
def subtract(shared: Shared, index: int, group: Any) -> None:
    """Derive a group of a build's sibling, which holds their parent's histogram."""
    build, size = shared.plan.builds[index], shared.layout.size
    if build.sibling != NONE:
        parent, histogram = histogram_of(shared, build.sibling), histogram_of(shared, build.node)
        for base in range(0, len(parent), size):
            for word in range(base + group.start, base + group.stop, ROW):
                store(parent, word, load(parent, word, ROW) - load(histogram, word, ROW))
