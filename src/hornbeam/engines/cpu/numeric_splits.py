"""The best threshold of each feature in a panel, found for all eight at once."""

from typing import Any

import numpy as np

from hornbeam.engines.board import finding_of, searched_histogram
from hornbeam.engines.cpu.histograms import ROW, add_to
from hornbeam.engines.cpu.layout import LANES
from hornbeam.engines.cpu.state import Desk
from hornbeam.engines.findings import offer_threshold, tagged_gain, variant_range
from hornbeam.engines.ordering import is_occupied, rank_outside
from hornbeam.planner.features import threshold_grid
from hornbeam.planner.judging import (
    children_score,
    least_gain,
    node_totals,
    room_in,
    row_count,
    slack,
)
from hornbeam.rules.fixed_point import count_of, hessian_of, to_float
from hornbeam.rules.gain import free_lift, free_terms, tie_bits
from hornbeam.runtime.arrays import Floats
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import call_task, item, part, set_item
from hornbeam.runtime.vectors import (
    bits_of,
    even_lanes,
    float_from_bits,
    lane_bits,
    load,
    maximum,
    odd_lanes,
    spread,
    store,
    where,
)

_SIGN = -(2**63)


@Task
def rank_lane(desk: Desk, feature_and_lane: int) -> None:
    lane, size = feature_and_lane % LANES, desk.outside.shape[1]
    count = rank_outside(desk, feature_and_lane // LANES, part(desk.outside, lane * size, size))
    set_item(desk.outside_counts, lane, count)


@helper
def _rank_outside(desk: Desk, panel: int) -> int:
    """Rank each lane's occupied outside bins. Returns the number of variants to try."""
    shared, plan, most, hopeful = desk.shared, desk.shared.plan, 0, False
    described = shared.layout.panels[panel]
    if not described.outside and described.ordered_height <= 2 * LANES:
        return 1  # scanning is quicker than looking for a reason not to
    histogram, count_bits = searched_histogram(desk, desk.first_search), plan.scaled.count_bits
    rows = row_count(plan, item(plan.searched, desk.first_search))
    for lane in range(LANES):
        count, feature = 0, item(shared.layout.panel_features, panel * LANES + lane)
        if item(shared.lane_limits, panel * LANES + lane):
            place = shared.layout.places[feature]
            # A feature cannot split a node whose rows are nearly all in its commonest bin.
            common = count_of(item(histogram, place.start + place.common * ROW + 1), count_bits)
            varies = rows - common >= plan.scaled.min_count
            hopeful |= plan.symmetric | (varies & plan.allowed[desk.first_search, feature])
            special = place.bins > place.missing + 1
            if described.outside and (
                special or is_occupied(desk, place.start + place.missing * ROW)
            ):
                call_task(shared.rank_outside, desk.address, feature * LANES + lane)
                count = item(desk.outside_counts, lane)
        set_item(desk.outside_counts, lane, count)
        most = max(most, count)
    return max(1, 2 * most) if hopeful else 0


@helper
def _start_sums(desk: Desk, panel: int, variant: int, search: int) -> None:
    """Set ``desk.running`` to the sums of the outside bins that go left: a row for each output."""
    layout, histogram = desk.shared.layout, searched_histogram(desk, search)
    for output in range(desk.shared.plan.sums.shape[1]):
        store(desk.running, output * ROW, spread(0, ROW))
        for lane in range(LANES if variant else 0):
            first, stop = variant_range(variant, item(desk.outside_counts, lane))
            start = output * layout.size + layout.panels[panel].start + 2 * lane
            for rank in range(first, stop):
                sums = load(histogram, start + np.int64(desk.outside[lane, rank]) * ROW, 2)
                add_to(desk.running, output * ROW + 2 * lane, sums)


@helper
def _offer(desk: Desk, panel: int, variant: int, tagged: Any, least: float) -> None:
    """Record the best of the lanes, if it beats the worker's best so far."""
    shared, findings = desk.shared, desk.shared.plan.findings
    best = findings.splits[finding_of(desk, desk.first_search)]
    if not lane_bits(tagged >= max(least, float_from_bits(tie_bits(best.gain)))):
        return
    store(desk.lanes, 0, bits_of(tagged))
    for lane in range(LANES):
        feature = item(shared.layout.panel_features, panel * LANES + lane)
        if shared.plan.symmetric or shared.plan.allowed[desk.first_search, feature]:
            first, stop = variant_range(variant, item(desk.outside_counts, lane))
            listed = part(desk.outside, lane * desk.outside.shape[1] + first, stop - first)
            offer_threshold(desk, feature, item(desk.lanes, lane), least, listed)


@helper
def _unless_negative(signs: Any, gain: Any) -> Any:
    """The gain, made negative in the lanes where ``signs`` is."""
    return float_from_bits(bits_of(gain) | (signs & _SIGN))


@helper
def _add_gain(gains: Floats, bin_: int, gain: Any, least: float) -> None:
    store(gains, bin_ * LANES, load(gains, bin_ * LANES, LANES) + where(gain > least, gain, 0.0))


@helper
def _untried(desk: Desk, limits: Any, bin_: int) -> Any:
    """Negative in the lanes that have no threshold after this bin, or do not try it."""
    masks, phases = load(desk.grids, 0, LANES), load(desk.grids, LANES, LANES)
    return (limits - (bin_ + 1)) | (0 - ((masks & bin_) ^ phases))


@helper
def _draw_grids(desk: Desk, panel: int) -> None:
    shared = desk.shared
    for lane in range(LANES if shared.plan.max_thresholds else 0):
        feature = max(item(shared.layout.panel_features, panel * LANES + lane), 0)
        mask, phase = threshold_grid(shared.plan, desk.first_search, feature)
        set_item(desk.grids, lane, mask)
        set_item(desk.grids, LANES + lane, phase)


@helper
def _sweep(
    desk: Desk, panel: int, search: int, limits: Any, free: bool, add_up: bool
) -> tuple[Any, float]:
    """A pass for one output, in registers. Each use has constant flags, so a loop of its own.

    Returns each lane's best tagged gain and the least that counts. With ``add_up``, the allowed
    gains are added to ``desk.gains`` instead.
    """
    plan, layout, gains = desk.shared.plan, desk.shared.layout, desk.gains
    node, l2, count_bits = item(plan.searched, search), plan.scaled.l2, plan.scaled.count_bits
    total_count, total_hessian, parent_score = node_totals(plan, node)
    total_gradient, least = to_float(item(plan.sums, 2 * node)), least_gain(plan, parent_score)
    height, room = layout.panels[panel].ordered_height, room_in(plan, total_count, total_hessian)
    cells = part(searched_histogram(desk, search), layout.panels[panel].start, height * ROW)
    left, best = load(desk.running, 0, ROW), spread(0.0, LANES)
    directions = load(desk.shared.lane_directions, panel * LANES, LANES)
    terms = free_terms(total_gradient, total_hessian + 2 * l2)
    even_gain, rival = terms[3] - parent_score, plan.findings.splits[finding_of(desk, search)].gain
    hurdle = (1 - 1e-6) * rival - even_gain - 1e-12 * parent_score
    for bin_ in range(height):
        left += load(cells, bin_ * ROW, ROW)
        gradient, packed = to_float(even_lanes(left)), odd_lanes(left)
        hessian = hessian_of(packed, count_bits)
        numerator, denominator = free_lift(gradient, hessian + l2, terms)
        # Once a good split is known, few thresholds come near it. Bounds and L1 only lower a gain.
        if rival > 0 and not add_up and not lane_bits(numerator > hurdle * denominator):
            continue
        if free:
            gain = numerator / denominator + even_gain
        else:
            direction = where(limits > bin_ + 1, directions, 0.0)
            score, in_order = children_score(plan, 2 * node, gradient, hessian, direction, 0.0)
            gain = where(in_order, score - parent_score, 0.0)
        gain = _unless_negative(
            slack(count_of(packed, count_bits), hessian, room) | _untried(desk, limits, bin_), gain
        )
        if add_up:
            _add_gain(gains, bin_, gain, least)
        else:
            best = maximum(tagged_gain(gain, bin_), best)
    return best, least


@helper
def _scan_one(desk: Desk, panel: int, free: bool) -> None:
    limits = load(desk.shared.lane_limits, panel * LANES, LANES)
    _draw_grids(desk, panel)
    for variant in range(_rank_outside(desk, panel)):
        _start_sums(desk, panel, variant, desk.first_search)
        best, least = _sweep(desk, panel, desk.first_search, limits, free, False)
        _offer(desk, panel, variant, best, least)


@Task
def scan_free(desk: Desk, panel: int) -> None:
    """The usual case: one node and one output, with no L1 and no bounds."""
    _scan_one(desk, panel, True)


@Task
def scan_bounded(desk: Desk, panel: int) -> None:
    _scan_one(desk, panel, False)


@helper
def _allowed_limits(desk: Desk, panel: int, search: int) -> Any:
    """Each lane's number of ordered bins, or 0 if the node may not split on it."""
    shared = desk.shared
    for lane in range(LANES):
        feature = item(shared.layout.panel_features, panel * LANES + lane)
        limit = item(shared.lane_limits, panel * LANES + lane)
        set_item(desk.lanes, lane, limit if limit and shared.plan.allowed[search, feature] else 0)
    return load(desk.lanes, 0, LANES)


@helper
def _add_output(desk: Desk, panel: int, search: int, output: int, limits: Any) -> None:
    """Add one output's score and hessian at each threshold to ``desk.outputs``."""
    shared, plan, layout, sums = desk.shared, desk.shared.plan, desk.shared.layout, desk.outputs
    cell, l2 = 2 * (item(plan.searched, search) * plan.sums.shape[1] + output), plan.scaled.l2
    height, count_bits = layout.panels[panel].ordered_height, plan.scaled.count_bits
    free = shared.free
    start = output * layout.size + layout.panels[panel].start
    cells = part(searched_histogram(desk, search), start, height * ROW)
    curvature = hessian_of(item(plan.sums, cell + 1), count_bits) + 2 * l2
    terms = free_terms(to_float(item(plan.sums, cell)), max(curvature, 1.0))
    left = load(desk.running, output * ROW, ROW)
    directions = load(shared.lane_directions, panel * LANES, LANES)
    for bin_ in range(height):
        left += load(cells, bin_ * ROW, ROW)
        gradient, hessian = to_float(even_lanes(left)), hessian_of(odd_lanes(left), count_bits)
        if free:  # an output may have no hessian on one side
            numerator, denominator = free_lift(gradient, hessian + l2, terms)
            score = where(denominator > 0.0, numerator / denominator, 0.0) + terms[3]
        else:
            direction = where(limits > bin_ + 1, directions, 0.0)
            score, in_order = children_score(plan, cell, gradient, hessian, direction, 0.0)
            score = where(in_order, score, -np.inf)
        store(sums, bin_ * ROW, load(sums, bin_ * ROW, LANES) + score)
        store(sums, bin_ * ROW + LANES, load(sums, bin_ * ROW + LANES, LANES) + hessian)


@helper
def _add_gains(desk: Desk, panel: int, search: int, limits: Any) -> None:
    """Add one node's gain at each threshold to ``desk.gains``, where the split is allowed."""
    plan, described = desk.shared.plan, desk.shared.layout.panels[panel]
    sums, gains = desk.outputs, desk.gains
    total_count, total_hessian, parent_score = node_totals(plan, item(plan.searched, search))
    least, room = least_gain(plan, parent_score), room_in(plan, total_count, total_hessian)
    for bin_ in range(described.ordered_height):
        store(sums, bin_ * ROW, spread(0.0, ROW))
    for output in range(plan.sums.shape[1]):
        _add_output(desk, panel, search, output, limits)
    left, histogram = load(desk.running, 0, ROW), searched_histogram(desk, search)
    for bin_ in range(described.ordered_height):
        left += load(histogram, described.start + bin_ * ROW, ROW)
        gain = load(sums, bin_ * ROW, LANES) - parent_score
        hessian = load(sums, bin_ * ROW + LANES, LANES)
        count = count_of(odd_lanes(left), plan.scaled.count_bits)
        signs = slack(count, hessian, room) | _untried(desk, limits, bin_)
        _add_gain(gains, bin_, _unless_negative(signs, gain), least)


@helper
def _scan_summed(desk: Desk, panel: int, add_gains: Any) -> None:
    """The gain is summed over outputs, and over the nodes of a symmetric level."""
    height = desk.shared.layout.panels[panel].ordered_height
    _draw_grids(desk, panel)
    for variant in range(_rank_outside(desk, panel)):
        for bin_ in range(height):
            store(desk.gains, bin_ * LANES, spread(0.0, LANES))
        for search in range(desk.first_search, desk.stop_search):
            limits = _allowed_limits(desk, panel, search)
            if lane_bits(limits > 0):
                _start_sums(desk, panel, variant, search)
                add_gains(desk, panel, search, limits)
        best = spread(0.0, LANES)
        for bin_ in range(height):
            best = maximum(tagged_gain(load(desk.gains, bin_ * LANES, LANES), bin_), best)
        _offer(desk, panel, variant, best, 0.0)


@helper
def _add_free_gains(desk: Desk, panel: int, search: int, limits: Any) -> None:
    _sweep(desk, panel, search, limits, True, True)


@Task
def scan_symmetric(desk: Desk, panel: int) -> None:
    """A symmetric level with one output, no L1 and no bounds."""
    _scan_summed(desk, panel, _add_free_gains)


@Task
def scan_general(desk: Desk, panel: int) -> None:
    _scan_summed(desk, panel, _add_gains)
