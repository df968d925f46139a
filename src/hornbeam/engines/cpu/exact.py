"""Exact greedy splits.

Each node keeps its entries of every column block together and in order. A worker gathers eight
features of a node into a panel with one bin for each value present, and the ordinary scan searches
that. So missing values, special values and constraints need no second implementation.
"""

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.data.edges import midpoint
from hornbeam.engines.board import PLACE, finding_of
from hornbeam.engines.cpu.histograms import ROW, add_to
from hornbeam.engines.cpu.layout import LANES, PANEL, Layout
from hornbeam.engines.cpu.presorted import ROW_BITS, Blocks
from hornbeam.engines.cpu.rows import LOOKAHEAD, rows_in
from hornbeam.engines.cpu.state import Desk, Shared, make_scratch
from hornbeam.engines.findings import describe_split
from hornbeam.planner.judging import row_count
from hornbeam.planner.state import NONE
from hornbeam.runtime.arrays import Bytes, Indices2D, Integers, Integers3D, aligned_zeros, starts_of
from hornbeam.runtime.jit import Task, helper, view_helper
from hornbeam.runtime.memory import call_task, item, part, prefetch, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import load, spread, store, where

_ROW_MASK = (1 << ROW_BITS) - 1


class Columns(Struct):
    """One worker's features. Its ``desk`` sees a layout and a histogram of a single panel."""

    desk: Desk
    blocks: Blocks
    first: int
    stop: int
    missing: Integers
    entries: Integers
    spare: Integers
    # For each node and own feature, the start and stop of its entries.
    ranges: Integers3D
    marks: Bytes
    # For each lane, the table-wide bin of each of the panel's bins.
    bins: Indices2D


@helper
def _mark(columns: Columns, node: int, flag: int) -> None:
    drawn, marks = columns.desk.shared.drawn, columns.marks
    for shard in range(len(drawn.ranges)):
        for row in rows_in(drawn, shard, node):
            set_item(marks, row, flag)


@view_helper
def _entries_of(columns: Columns, node: int, own: int) -> Integers:
    start = columns.ranges[node, own, 0]
    return part(columns.entries, start, columns.ranges[node, own, 1] - start)


@helper
def _separate(columns: Columns, own: int, marked: int, other: int) -> None:
    """Share the parent's entries, in order, between the marked node and the other.

    The root's come from the block, and those that are not marked were not drawn.
    """
    blocks, marks, spare = columns.blocks, columns.marks, columns.spare
    start, stop = blocks.start[columns.first + own], blocks.start[columns.first + own + 1]
    source = part(blocks.entries, start, stop - start)
    start -= blocks.start[columns.first]
    if marked:
        parent = columns.desk.shared.plan.tree.nodes[marked].parent
        source, start = _entries_of(columns, parent, own), columns.ranges[parent, own, 0]
    out, kept = part(columns.entries, start, len(source)), 0
    for index in range(len(source)):
        entry = item(source, index)
        set_item(out, kept, entry)
        set_item(spare, index - kept, entry)
        kept += item(marks, entry & _ROW_MASK)
    columns.ranges[marked, own, 0], columns.ranges[marked, own, 1] = start, start + kept
    if marked:
        for index in range(len(source) - kept):
            set_item(out, kept + index, item(spare, index))
        columns.ranges[other, own, 0] = start + kept
        columns.ranges[other, own, 1] = start + len(source)


@helper
def _gather_run(columns: Columns, entries: Integers, lane: int, output: int, rank: int) -> int:
    """Sum entries into the bins after ``rank``, one for each value. Returns the last bin used."""
    shared = columns.desk.shared
    words, size = 2 * shared.integers.shape[1], shared.layout.size
    gradients = part(shared.integers, (shared.plan.tree.output + output) * words, words)
    cells = part(shared.histograms, output * size + 2 * lane, size - 2 * lane)
    bins = part(columns.bins, lane * columns.bins.shape[1], columns.bins.shape[1])
    previous, sums = -1, spread(0, 2)
    for index in range(len(entries)):
        prefetch(
            gradients, 2 * (item(entries, min(index + LOOKAHEAD, len(entries) - 1)) & _ROW_MASK)
        )
        entry = item(entries, index)
        bin_ = entry >> ROW_BITS
        rank += bin_ != previous
        sums = (sums & where(bin_ == previous, -1, 0)) + load(gradients, 2 * (entry & _ROW_MASK), 2)
        store(cells, rank * ROW, sums)
        set_item(bins, rank, bin_)
        previous = bin_
    return rank


@helper
def _count_below(entries: Integers, bin_: int) -> int:
    low, high = 0, len(entries)
    while low < high:
        middle = (low + high) >> 1
        low, high = (
            (middle + 1, high) if item(entries, middle) >> ROW_BITS < bin_ else (low, middle)
        )
    return low


@helper
def _gather(columns: Columns, node: int, own: int, lane: int) -> None:
    """Fill a lane, with the ordered bins first and then all those outside the order."""
    shared = columns.desk.shared
    plan, layout, cells = shared.plan, shared.layout, shared.histograms
    feature, entries = columns.blocks.features[columns.first + own], _entries_of(columns, node, own)
    missing, absent = columns.missing[feature], shared.drawn.codes.absent[feature]
    outside = shared.bin_start[feature + 1] - shared.bin_start[feature] - missing
    has_absent = row_count(plan, node) > len(entries)
    n_ordered = _count_below(entries, missing)
    cut = _count_below(entries, absent) if has_absent and absent < missing else n_ordered
    place, ordered = layout.places[feature], 0
    for output in range(plan.sums.shape[1]):
        start, rank, absent_rank = output * layout.size + 2 * lane, -1, NONE
        for first, stop in ((0, cut), (cut, n_ordered)):
            rank = _gather_run(columns, part(entries, first, stop - first), lane, output, rank)
            if has_absent and absent < missing and absent_rank == NONE:
                absent_rank = rank = rank + 1
                columns.bins[lane, rank] = absent
                store(cells, start + rank * ROW, spread(0, 2))
        ordered = rank + 1
        for rank in range(ordered, ordered + outside):
            store(cells, start + rank * ROW, spread(0, 2))
        for index in range(n_ordered, len(entries)):
            entry = item(entries, index)
            row = (plan.tree.output + output) * shared.integers.shape[1] + (entry & _ROW_MASK)
            rank = ordered + (entry >> ROW_BITS) - missing
            add_to(cells, start + rank * ROW, load(shared.integers, 2 * row, 2))
        if has_absent:
            rest = load(plan.sums, 2 * (node * plan.sums.shape[1] + output), 2)
            for rank in range(ordered + outside):
                rest -= load(cells, start + rank * ROW, 2)
            store(
                cells,
                start + (absent_rank if absent < missing else ordered + absent - missing) * ROW,
                rest,
            )
    place.start, place.stride, place.missing, place.bins = 2 * lane, ROW, ordered, ordered + outside
    layout.panel_features[0, lane], shared.lane_limits[0, lane] = feature, ordered
    shared.lane_directions[0, lane] = plan.directions[feature]
    layout.panels[0].ordered_height = max(layout.panels[0].ordered_height, ordered)


@helper
def _restate(columns: Columns, lane: int) -> None:
    """Complete the best split, and put its bins in the numbering of the whole table."""
    desk, shared = columns.desk, columns.desk.shared
    findings, finding = shared.plan.findings, finding_of(desk, desk.first_search)
    best = findings.splits[finding]
    describe_split(desk)
    ordered, missing = shared.lane_limits[0, lane], columns.missing[best.feature]
    for entry in range(best.listed + best.absent):
        findings.listed[finding, entry] += missing - ordered
    if best.bin == ordered - 1:
        best.bin, best.threshold = missing - 1, np.inf
        return
    values = part(columns.blocks.values, shared.bin_start[best.feature], missing)
    low, high = np.int64(columns.bins[lane, best.bin]), np.int64(columns.bins[lane, best.bin + 1])
    best.threshold = midpoint(values[low], values[high])
    while low + 1 < high:  # rows that were not drawn may lie between the two
        middle = (low + high) >> 1
        low, high = (middle, high) if values[middle] <= best.threshold else (low, middle)
    best.bin = low


@Task
def search_exact(columns: Columns, worker: int) -> None:
    desk, shared = columns.desk, columns.desk.shared
    plan, count = shared.plan, columns.stop - columns.first
    other = plan.searched[0]
    sibling_of = plan.tree.nodes[plan.tree.nodes[other].parent].left * 2 + 1
    marked = sibling_of - other if other else 0
    _mark(columns, marked, 1)
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        for lane in range(lanes):
            _separate(columns, first + lane, marked, other)
        for search in range(plan.n_searched):
            shared.layout.panels[0].ordered_height = 0
            store(shared.lane_limits, 0, spread(0, LANES))
            for lane in range(lanes):
                if plan.allowed[search, columns.blocks.features[columns.first + first + lane]]:
                    _gather(columns, plan.searched[search], first + lane, lane)
            desk.first_search, desk.stop_search = search, search + 1
            call_task(shared.scan_panel, desk.address, 0)
            best = plan.findings.splits[finding_of(desk, search)]
            for lane in range(lanes):
                if (
                    shared.lane_limits[0, lane]
                    and best.feature == shared.layout.panel_features[0, lane]
                ):
                    _restate(columns, lane)
    _mark(columns, marked, 0)


def deal_columns(shared: Shared, blocks: Blocks, bins: Bins, n_rows: int) -> list[Columns]:
    """Share the features among the workers, and have ``shared`` search them."""
    plan = shared.plan
    width, height = plan.sums.shape[1], int(bins.counts[blocks.features].max())
    # Each distinct value costs a bin to write and to scan.
    work = blocks.start + starts_of(64 + bins.counts[blocks.features])
    firsts = np.searchsorted(work, np.linspace(0, work[-1], plan.n_workers + 1)).tolist()
    everyone, spacing = Columns.spaced(plan.n_workers)
    for worker, columns in enumerate(everyone):
        first, stop = firsts[worker : worker + 2]
        layout = Layout(
            size=height * ROW,
            panels=aligned_zeros((1,), PANEL),
            panel_features=aligned_zeros((1, LANES), np.int64),
            places=aligned_zeros((len(bins.missing),), PLACE),
        )
        layout.panels["outside"] = True
        view = shared.replace(
            layout=layout,
            histograms=aligned_zeros((1, width * layout.size), np.int64),
            slot_step=0,
            lane_limits=aligned_zeros((1, LANES), np.int64),
            lane_directions=aligned_zeros((1, LANES), np.float64),
        )
        columns.update(
            desk=Desk(shared=view, worker=worker, **make_scratch(bins, height, width)),
            blocks=blocks,
            first=first,
            stop=stop,
            missing=bins.missing,
            entries=np.empty(blocks.start[stop] - blocks.start[first], np.int64),
            spare=np.empty(n_rows, np.int64),
            ranges=np.zeros((len(plan.tree.nodes), stop - first, 2), np.int64),
            marks=np.zeros(n_rows, np.uint8),
            bins=np.empty((LANES, height), np.uint32),
        )
    shared.update(
        search_exact=search_exact.address, columns=everyone[0].address, column_spacing=spacing
    )
    return everyone
