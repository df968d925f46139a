"""The best split of each searched node. A block takes a feature, and a thread a threshold.

Categories, and the bins outside a number's order, are ranked by one thread with the CPU's code.
"""

from typing import Any, NamedTuple

import numpy as np

from hornbeam.engines.board import NUMERIC, finding_of, searched_histogram
from hornbeam.engines.category_splits import scan_category
from hornbeam.engines.cuda.blocks import largest, running_sums, widen
from hornbeam.engines.cuda.state import Growth
from hornbeam.engines.findings import (
    clear_finding,
    describe_split,
    offer_threshold,
    tagged_gain,
    variant_range,
)
from hornbeam.engines.ordering import rank_outside
from hornbeam.planner.features import threshold_grid
from hornbeam.planner.judging import (
    children_score,
    direction_at,
    least_gain,
    node_totals,
    room_in,
    slack,
)
from hornbeam.rules.fixed_point import count_of, hessian_of, to_float
from hornbeam.rules.gain import beats
from hornbeam.runtime.arrays import Array, Floats, Indices, Integers
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, cuda
from hornbeam.runtime.jit import helper, view_helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.vectors import bits_of

_SPACE = 2 * BLOCK


class _Desk(NamedTuple):
    """A `Search` in a thread's registers."""

    shared: Growth
    worker: int
    first_search: int
    stop_search: int
    outside: Indices
    order: Indices
    keys: Floats
    pooled: Floats
    running: Integers
    gains: Floats


@view_helper
def _line(array: Array, index: int) -> Array:
    return part(array, index * array.shape[1], array.shape[1])


@view_helper
def _desk(state: Growth, worker: int, first: int) -> Any:
    plan, scratch, own = state.plan, state.scratch, first * state.plan.n_workers + worker
    return _Desk(
        state,
        worker,
        first,
        plan.n_searched if plan.symmetric else first + 1,
        _line(scratch.outside, own),
        _line(scratch.order, own),
        _line(scratch.keys, own),
        _line(scratch.pooled, own),
        _line(scratch.running, own),
        _line(scratch.gains, own),
    )


@helper
def _accumulate(desk: Any, search: int, place: Any, space: Any) -> None:
    state, histogram = desk.shared, searched_histogram(desk, search)
    running = _line(state.running, search)
    for start in range(place.start, len(histogram), state.layout.size):
        gradient = packed = 0
        for first in range(0, place.missing, BLOCK):
            bin_ = first + cuda.threadIdx.x
            word, inside = start + 2 * bin_, bin_ < place.missing
            sums = running_sums(
                space,
                item(histogram, word) if inside else 0,
                item(histogram, word + 1) if inside else 0,
            )
            if inside:
                set_item(running, word, gradient + sums[0])
                set_item(running, word + 1, packed + sums[1])
            gradient, packed = gradient + space[_SPACE - 2], packed + space[_SPACE - 1]
            cuda.syncthreads()


@helper
def _gain_at(desk: Any, search: int, feature: int, bin_: int, listed: Indices) -> float:
    """Of sending left the bins up to ``bin_`` and those ``listed``; 0 if that is not allowed."""
    state, plan, histogram = desk.shared, desk.shared.plan, searched_histogram(desk, search)
    node, width = item(plan.searched, search), plan.sums.shape[1]
    count_bits = plan.scaled.count_bits
    running, direction = _line(state.running, search), direction_at(plan, feature, bin_)
    total_count, total_hessian, parent_score = node_totals(plan, node)
    gain, hessian, packed, ordered = -parent_score, 0.0, 0, True
    for output in range(width):
        start = output * state.layout.size + state.layout.places[feature].start
        gradient, packed = item(running, start + 2 * bin_), item(running, start + 2 * bin_ + 1)
        for entry in range(len(listed)):
            word = start + 2 * widen(item(listed, entry))
            gradient, packed = gradient + item(histogram, word), packed + item(histogram, word + 1)
        own = hessian_of(packed, count_bits)
        cell = 2 * (node * width + output)
        score, in_order = children_score(plan, cell, to_float(gradient), own, direction, 0.0)
        gain, hessian, ordered = gain + score, hessian + own, ordered & in_order
    room = room_in(plan, total_count, total_hessian)
    allowed = ordered & (slack(count_of(packed, count_bits), hessian, room) >= 0)
    return gain if allowed & (gain > least_gain(plan, parent_score)) else 0.0


@helper
def _scan_number(desk: Any, feature: int, space: Any) -> None:
    plan, place = desk.shared.plan, desk.shared.layout.places[feature]
    is_first = cuda.threadIdx.x == 0
    for search in range(desk.first_search, desk.stop_search):
        _accumulate(desk, search, place, space)
    n_outside = largest(space, rank_outside(desk, feature, desk.outside) if is_first else 0)
    mask, phase = threshold_grid(plan, desk.first_search, feature)
    for variant in range(max(1, 2 * n_outside)):
        first, stop = variant_range(variant, n_outside)
        listed, best = part(desk.outside, first, stop - first), 0
        for bin_ in range(phase + cuda.threadIdx.x * (mask + 1), place.missing, BLOCK * (mask + 1)):
            gain = 0.0
            for search in range(desk.first_search, desk.stop_search):
                if plan.allowed[search, feature]:
                    gain += _gain_at(desk, search, feature, bin_, listed)
            best = max(best, bits_of(tagged_gain(gain, bin_)))
        best = largest(space, best)
        if is_first:
            offer_threshold(desk, feature, best, 0.0, listed)


@DeviceKernel
def scan(state: Growth) -> None:
    """The grid is (searches that have a split of their own, workers)."""
    space = cuda.shared.array(_SPACE, np.int64)
    plan, is_first = state.plan, cuda.threadIdx.x == 0
    desk = _desk(state, widen(cuda.blockIdx.y), widen(cuda.blockIdx.x))
    if is_first:
        clear_finding(desk, desk.first_search)
    for index in range(desk.worker, len(state.features), plan.n_workers):
        feature, allowed = item(state.features, index), False
        for search in range(desk.first_search, desk.stop_search):
            allowed |= plan.allowed[search, feature] != 0
        if allowed and item(state.kinds, feature) == NUMERIC:
            _scan_number(desk, feature, space)
        elif allowed and is_first:
            scan_category(desk, feature)


@helper
def _copy(source: Array, start: int, out: Array, place: int, count: int) -> None:
    for index in range(count):
        set_item(out, place + index, item(source, start + index))


@DeviceKernel
def choose(state: Growth) -> None:
    """Describe the best of the workers' splits, for the planner. A block is one thread."""
    findings, chosen, first = state.plan.findings, state.chosen, widen(cuda.blockIdx.x)
    spacing, winner = len(findings.splits) // state.plan.n_workers, 0
    for worker in range(1, state.plan.n_workers):
        found = findings.splits[worker * spacing + first]
        best = findings.splits[winner * spacing + first]
        winner = worker if beats(found.gain, found.feature, found.bin, best) else winner
    desk = _desk(state, winner, first)
    describe_split(desk)
    place, words = finding_of(desk, first), 2 * findings.left_sums.shape[1]
    found, out = findings.splits[place], chosen.splits[first]
    out.gain, out.feature, out.bin = found.gain, found.feature, found.bin
    out.threshold, out.listed, out.absent = found.threshold, found.listed, found.absent
    if found.gain > 0:
        most, n_sums = chosen.listed.shape[1], (desk.stop_search - first) * words
        _copy(
            findings.listed, place * most, chosen.listed, first * most, found.listed + found.absent
        )
        _copy(findings.left_sums, place * words, chosen.left_sums, first * words, n_sums)
