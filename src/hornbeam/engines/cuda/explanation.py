"""SHAP values on the card. A thread takes one row on the `tours` of a share of the trees.

All rows take the same steps, so a warp never diverges and reads each split once. Every sum has one
writer, and the shares depend on the model alone, so a row's values are always the same bits.
"""

import functools
import math
from typing import Annotated, Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.engines.cuda.planes import CHUNK_BYTES, PlaneWriter
from hornbeam.engines.cuda.references import DeviceMaskPlan, compute_mass
from hornbeam.errors import ParameterError
from hornbeam.explain.explainer import Explainer
from hornbeam.explain.players import TRANSFER
from hornbeam.explain.quadrature import Plan
from hornbeam.explain.references import ALL_REFERENCES, NO_PAIR, PAIR_SPLIT
from hornbeam.explain.tours import LEAF_CELL, MEETING, ROOT_CELL, STOP, plan_tour
from hornbeam.model.forest import Forest
from hornbeam.model.planes import goes_right, plan_planes
from hornbeam.runtime.arrays import Array, Bytes2D, Floats, Floats2D, Floats3D, Integers, Integers2D
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, blocks_for, cuda, to_device, to_host, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct

# Enough for a few thousand rows to fill a card.
_MOST_PARTS = 64
# How a row stands with the edge above a node. The first two are rows of a tour's ``slopes``.
_TURNED_AWAY, _FOLLOWS, _DISAGREED_EARLIER = range(3)


class _Tour(Struct):
    """A `Tour`, in parts of whole trees: ``steps[part_start[k]:part_start[k + 1]]``.

    The transfers to one cell of the result are likewise a range of ``transfer_start``.
    ``pair_index``, ``pair_splits`` and ``side_offset`` are the plan's.
    """

    steps: Annotated[Array, np.int32, 1]
    part_start: Integers
    stops: Annotated[Array, STOP, 1]
    heights: Floats2D
    known: Floats
    rates: Floats
    slopes: Floats2D
    meeting_start: Integers
    meetings: Annotated[Array, MEETING, 1]
    transfers: Annotated[Array, TRANSFER, 1]
    transfer_start: Integers
    pair_index: Annotated[Array, np.int32, 1]
    pair_splits: Annotated[Array, PAIR_SPLIT, 1]
    side_offset: int
    points: Floats
    weights: Floats
    n_cells: int
    most_points: int
    n_slots: int


class _Work(Struct):
    """A task is a part and a row, and is the last axis of ``flow``, ``standing`` and ``sums``.

    ``flow`` is by cell and point. As on the CPU, it holds the chance of reaching a split on the
    way down, and its expected value on the way up. Leaves need neither, so their cell holds the
    credits of the split in hand.

    ``masks`` has shape (predicates * sides, rows). ``passing``, by cell and side, holds the
    references that pass the tests of a node's pair.
    """

    tour: _Tour
    planes: Bytes2D
    flow: Floats3D
    standing: Bytes2D
    masks: Integers2D
    passing: Integers2D
    sums: Floats2D
    out: Floats2D


@helper
def _at(array: Array, line: int, task: int) -> int:
    return line * array.shape[-1] + task


@helper
def _flow_at(flow: Floats3D, cell: int, point: int, task: int) -> int:
    return _at(flow, cell * flow.shape[1] + point, task)


@helper
def _add(sums: Floats2D, slot: int, task: int, amount: float) -> None:
    at = _at(sums, slot, task)
    set_item(sums, at, item(sums, at) + amount)


@helper
def _go_down(known: Floats, flow: Floats3D, stop: Any, pull: float, task: int) -> None:
    share, first, here, left, right = stop.share, stop.first_point, stop.here, stop.left, stop.right
    for point in range(stop.n_points):
        reach = item(flow, _flow_at(flow, here, point, task))
        to_left = reach * (share + pull * item(known, first + point))
        if left != LEAF_CELL:
            set_item(flow, _flow_at(flow, left, point, task), to_left)
        if right != LEAF_CELL:
            set_item(flow, _flow_at(flow, right, point, task), reach - to_left)


@helper
def _compute_pair_factor(standing: int, t: float, share: float) -> float:
    return (1 - t) * share + (t if standing == _FOLLOWS else 0.0)


@helper
def _descend_pair(
    work: _Work, stop: Any, pair: Any, standings: tuple[int, int, int], row: int, task: int
) -> None:
    """`_go_down` through a pair's split, as on the CPU. ``standings`` are those of the previous
    node and of the two children."""
    flow, passing, (previous, left, right) = work.flow, work.passing, standings
    for side in range(2):
        arriving = item(passing, _at(passing, 2 * stop.previous + side, task))
        to_left = arriving & item(work.masks, _at(work.masks, 2 * pair.predicate + side, row))
        set_item(passing, _at(passing, 2 * stop.left + side, task), to_left)
        set_item(passing, _at(passing, 2 * stop.right + side, task), arriving ^ to_left)
    for point in range(stop.n_points):
        t = item(work.tour.points, stop.first_point + point)
        reach = item(flow, _flow_at(flow, stop.here, point, task))
        reach /= _compute_pair_factor(previous, t, pair.previous_share)
        if stop.left != LEAF_CELL:
            factor = _compute_pair_factor(left, t, pair.left_share)
            set_item(flow, _flow_at(flow, stop.left, point, task), reach * factor)
        if stop.right != LEAF_CELL:
            factor = _compute_pair_factor(right, t, pair.right_share)
            set_item(flow, _flow_at(flow, stop.right, point, task), reach * factor)


@helper
def _credit_sides(
    work: _Work, split: int, output: int, previous: int, pull: float, row: int, task: int
) -> None:
    """Add a split's term of the sum in `explain.references`, for each side."""
    tour, flow, passing = work.tour, work.flow, work.passing
    stop, pair = tour.stops[split], tour.pair_splits[item(tour.pair_index, split)]
    left, right, total, left_total = stop.left, stop.right, 0.0, 0.0
    height = item(tour.heights, split * tour.heights.shape[1] + output)
    for point in range(stop.n_points):
        index = stop.first_point + point
        on_left = 0.0 if left == LEAF_CELL else item(flow, _flow_at(flow, left, point, task))
        on_right = 0.0 if right == LEAF_CELL else item(flow, _flow_at(flow, right, point, task))
        reach = item(flow, _flow_at(flow, stop.here, point, task))
        reach /= _compute_pair_factor(previous, item(tour.points, index), pair.previous_share)
        term = reach * (on_left - on_right + height) * item(tour.weights, index)
        total += term
        left_total += term * (stop.share + pull * item(tour.known, index))
    for side in range(2):
        arriving = item(passing, _at(passing, 2 * stop.previous + side, task))
        to_left = arriving & item(work.masks, _at(work.masks, 2 * pair.predicate + side, row))
        left_baseline = pair.left_baseline_1 if side else pair.left_baseline_0
        baseline = pair.previous_baseline_1 if side else pair.previous_baseline_0
        amount = compute_mass(to_left, left_baseline) * total
        amount -= compute_mass(arriving, baseline) * left_total
        _add(work.sums, stop.slot + tour.side_offset * (1 + side) + output, task, amount)


@helper
def _go_up(tour: _Tour, flow: Floats3D, stop: Any, pull: float, height: float, task: int) -> float:
    """The split's credit, for a pull of 1."""
    share, first, here, left, right = stop.share, stop.first_point, stop.here, stop.left, stop.right
    known, rates, has_pairs, total = tour.known, tour.rates, len(tour.meetings) > 0, 0.0
    for point in range(stop.n_points):
        on_left = 0.0 if left == LEAF_CELL else item(flow, _flow_at(flow, left, point, task))
        on_right = 0.0 if right == LEAF_CELL else item(flow, _flow_at(flow, right, point, task))
        at, gap = _flow_at(flow, here, point, task), on_left - on_right + height
        credit = item(flow, at) * item(rates, first + point) * gap
        total += credit
        if here != ROOT_CELL:
            set_item(flow, at, (share + pull * item(known, first + point)) * gap + on_right)
        if has_pairs:
            set_item(flow, _flow_at(flow, LEAF_CELL, point, task), credit)
    return total


@helper
def _credit_meetings(work: _Work, split: int, output: int, pull: float, task: int) -> None:
    tour, flow, standing, sums = work.tour, work.flow, work.standing, work.sums
    meetings, slopes, n_points = tour.meetings, tour.slopes, tour.stops[split].n_points
    for at in range(item(tour.meeting_start, split), item(tour.meeting_start, split + 1)):
        meeting = meetings[at]
        how = item(standing, _at(standing, meeting.cell, task))
        if how != _DISAGREED_EARLIER:
            first, total = how * slopes.shape[1] + meeting.first_point, 0.0
            for point in range(n_points):
                credit = item(flow, _flow_at(flow, LEAF_CELL, point, task))
                total += credit * item(slopes, first + point)
            _add(sums, meeting.slot + output, task, pull * total)


@helper
def _take_steps(work: _Work, first: int, last: int, output: int, row: int, task: int) -> None:
    tour, planes, flow, standing, sums = work.tour, work.planes, work.flow, work.standing, work.sums
    steps, stops, heights = tour.steps, tour.stops, tour.heights
    for index in range(first, last):
        step = item(steps, index)
        split = step if step >= 0 else ~step
        stop = stops[split]
        pull, left, right = 0.0, _DISAGREED_EARLIER, _DISAGREED_EARLIER
        previous = item(standing, _at(standing, stop.previous, task))
        pair_index = item(tour.pair_index, split) if len(tour.pair_index) else NO_PAIR
        if previous == _FOLLOWS:
            is_right = goes_right(item(planes, _at(planes, stop.plane, row)), stop.mask, stop.cut)
            pull = -stop.share if is_right else 1 - stop.share
            left, right = (_TURNED_AWAY, _FOLLOWS) if is_right else (_FOLLOWS, _TURNED_AWAY)
        if step >= 0:
            set_item(standing, _at(standing, stop.left, task), left)
            set_item(standing, _at(standing, stop.right, task), right)
            if pair_index == NO_PAIR:
                _go_down(tour.known, flow, stop, pull, task)
            else:
                pair = tour.pair_splits[pair_index]
                _descend_pair(work, stop, pair, (previous, left, right), row, task)
        else:
            if pair_index != NO_PAIR:
                _credit_sides(work, split, output, previous, pull, row, task)
            height = item(heights, split * heights.shape[1] + output)
            credit = _go_up(tour, flow, stop, pull, height, task)
            _add(sums, stop.slot + output, task, pull * credit)
            if len(tour.meetings):
                _credit_meetings(work, split, output, pull, task)


@DeviceKernel.bounded(BLOCK, 3)
def _integrate(work: _Work) -> None:
    tour, flow, n_rows = work.tour, work.flow, work.planes.shape[1]
    for task in range(cuda.grid(1), flow.shape[2], cuda.gridsize(1)):
        part, row = task // n_rows, task % n_rows
        first, last = item(tour.part_start, part), item(tour.part_start, part + 1)
        set_item(work.standing, _at(work.standing, ROOT_CELL, task), _FOLLOWS)
        for side in range(2 if len(tour.pair_index) else 0):
            set_item(work.passing, _at(work.passing, 2 * ROOT_CELL + side, task), ALL_REFERENCES)
        for point in range(tour.most_points):
            set_item(flow, _flow_at(flow, ROOT_CELL, point, task), 1.0)
        for output in range(tour.heights.shape[1]):
            _take_steps(work, first, last, output, row, task)


@DeviceKernel
def _transfer(work: _Work) -> None:
    """Each cell of the result adds up its slots, a part at a time."""
    tour, sums, out = work.tour, work.sums, work.out
    transfers, starts = tour.transfers, tour.transfer_start
    n_rows, n_tasks = len(out), sums.shape[1]
    for index in range(cuda.grid(1), (len(starts) - 1) * n_rows, cuda.gridsize(1)):
        target, row, total = index // n_rows, index % n_rows, 0.0
        for at in range(item(starts, target), item(starts, target + 1)):
            transfer, of_slot = transfers[at], 0.0
            for task in range(row, n_tasks, n_rows):
                of_slot += item(sums, _at(sums, transfer.slot, task))
            total += transfer.weight * of_slot
        set_item(out, row * out.shape[1] + transfers[item(starts, target)].cell, total)


def _task_bytes(tour: _Tour) -> int:
    passing_bytes = 16 if len(tour.pair_index) else 0
    return tour.n_cells * (8 * tour.most_points + 1 + passing_bytes) + 8 * tour.n_slots


def _part_starts(tree_steps: Integers, tour: _Tour) -> Integers:
    """A part has sums of its own, so it must have the work to pay for them, and they must fit."""
    n_steps = int(tree_steps[-1])
    worthwhile = n_steps * tour.heights.shape[1] // (tour.n_slots + 1)
    n_parts = max(1, min(_MOST_PARTS, worthwhile, CHUNK_BYTES // (_task_bytes(tour) * BLOCK)))
    first_trees = np.searchsorted(tree_steps, np.arange(n_parts) * n_steps // n_parts)
    return np.append(np.unique(tree_steps[first_trees]), n_steps)


def _explain_chunk(tour: _Tour, planes: Bytes2D, masks: Integers2D, width: int) -> Floats2D:
    n_rows = planes.shape[1]
    n_tasks = (len(tour.part_start) - 1) * n_rows
    work = _Work(
        tour=tour,
        planes=planes,
        flow=xp.empty((tour.n_cells, tour.most_points, n_tasks), np.float64),
        standing=xp.empty((tour.n_cells, n_tasks), np.uint8),
        masks=masks,
        passing=xp.empty((2 * tour.n_cells if len(tour.pair_index) else 0, n_tasks), np.int64),
        sums=xp.zeros((tour.n_slots, n_tasks), np.float64),
        out=xp.zeros((n_rows, width), np.float64),
    )
    _integrate.launch(work, blocks_for(n_tasks))
    _transfer.launch(work, blocks_for(len(tour.transfer_start) * n_rows))
    return to_host(work.out)


class DeviceExplainer(Explainer):
    def __init__(self, schema: Schema, forest: Forest, device: str) -> None:
        super().__init__(schema, forest)
        planes, self._tests = plan_planes(forest, schema)
        self._writer = PlaneWriter(planes, device)
        self._tours: dict[Plan, _Tour] = {}

    @functools.cached_property
    def _mask_plan(self) -> DeviceMaskPlan | None:
        return DeviceMaskPlan(self._division.mask_plan) if self._division else None

    def check(self, background: Any) -> None:
        if background is not None:
            raise ParameterError("background= is not available on a GPU: explain with device='cpu'")

    def _upload(self, plan: Plan) -> _Tour:
        tour = plan_tour(self._paths, plan, self._shares, self._tests)
        is_new_cell = np.diff(plan.transfers["cell"], prepend=-1, append=-1)
        uploaded = _Tour(
            steps=to_device(tour.steps),
            stops=to_device(tour.stops),
            heights=to_device(plan.heights),
            known=to_device(tour.known),
            rates=to_device(tour.rates),
            slopes=to_device(tour.slopes),
            meeting_start=to_device(tour.meeting_start),
            meetings=to_device(tour.meetings),
            transfers=to_device(plan.transfers),
            transfer_start=to_device(np.flatnonzero(is_new_cell)),
            pair_index=to_device(plan.pair_index),
            pair_splits=to_device(plan.pair_splits),
            side_offset=plan.side_offset,
            points=to_device(tour.points),
            weights=to_device(tour.weights),
            n_cells=tour.n_cells,
            most_points=plan.most_points,
            n_slots=plan.n_slots,
        )
        uploaded.part_start = to_device(_part_starts(tour.tree_steps, uploaded))
        return uploaded

    def _solve(
        self,
        plan: Plan,
        table: Table,
        shape: tuple[int, ...],
        n_jobs: int | None,
    ) -> Array:
        out = np.empty((table.n_rows, math.prod(shape)))
        with self._writer.turn():
            tour = self._tours.get(plan) or self._tours.setdefault(plan, self._upload(plan))
            row_bytes = (len(tour.part_start) - 1) * _task_bytes(tour) + 8 * out.shape[1]
            mask_plan, masks = self._mask_plan, xp.empty((0, 0), np.int64)
            row_bytes += mask_plan.row_bytes if mask_plan else 0
            for rows, planes in self._writer.chunks(table, row_bytes):
                if mask_plan:
                    masks = mask_plan.compute_masks(table, rows)
                out[rows] = _explain_chunk(tour, planes, masks, out.shape[1])
        return out.reshape(table.n_rows, *shape)
