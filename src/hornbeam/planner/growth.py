"""Growth policies. `advance` reads the splits that an engine found and gives its next orders."""

from typing import Any

from hornbeam.planner.judging import (
    direction_at,
    node_totals,
    row_count,
    split_gain,
    value_of,
)
from hornbeam.planner.state import NONE, Plan
from hornbeam.planner.units import enter_units
from hornbeam.rules.elementary import mix
from hornbeam.rules.gain import beats
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import call_task, item, part, set_item

# Building both children of a node that kept no histogram takes two slots.
RESERVED_SLOTS = 2


@helper
def _take_slot(plan: Plan, node: int) -> None:
    plan.n_free_slots -= 1
    plan.tree.nodes[node].slot = item(plan.free_slots, plan.n_free_slots)


@helper
def _release_slot(plan: Plan, node: int) -> None:
    record = plan.tree.nodes[node]
    if record.slot != NONE:
        set_item(plan.free_slots, plan.n_free_slots, record.slot)
        plan.n_free_slots += 1
        record.slot = NONE


@helper
def _comes_first(plan: Plan, node: int, other: int) -> bool:
    first, second = plan.tree.nodes[node], plan.tree.nodes[other]
    depth = plan.depth_order * (first.depth - second.depth)
    return depth < 0 if depth else beats(first.gain, first.feature, first.bin, second)


@helper
def push(plan: Plan, node: int) -> None:
    heap, place = plan.waiting, plan.n_waiting
    plan.n_waiting += 1
    while place and _comes_first(plan, node, item(heap, (place - 1) >> 1)):
        set_item(heap, place, item(heap, (place - 1) >> 1))
        place = (place - 1) >> 1
    set_item(heap, place, node)


@helper
def pop(plan: Plan) -> int:
    heap = plan.waiting
    plan.n_waiting -= 1
    first, last, place = item(heap, 0), item(heap, plan.n_waiting), 0
    while 2 * place + 1 < plan.n_waiting:
        child = 2 * place + 1
        if child + 1 < plan.n_waiting:
            child += _comes_first(plan, item(heap, child + 1), item(heap, child))
        if not _comes_first(plan, item(heap, child), last):
            break
        set_item(heap, place, item(heap, child))
        place = child
    set_item(heap, place, last)
    return first


@helper
def _new_node(plan: Plan, parent: int, depth: int, key: int) -> int:
    node = plan.tree.size
    plan.tree.size += 1
    record = plan.tree.nodes[node]
    record.parent, record.depth, record.key = parent, depth, key
    record.left = record.slot = NONE
    record.gain = 0.0
    return node


@helper
def _order_search(plan: Plan, node: int) -> None:
    set_item(plan.searched, plan.n_searched, node)
    plan.n_searched += 1


@helper
def _order_build(plan: Plan, node: int, sibling: int, searched: bool) -> None:
    _take_slot(plan, node)
    build = plan.builds[plan.n_builds]
    build.node, build.sibling, build.searched = node, sibling, searched
    plan.n_builds += 1


@helper
def _is_open(plan: Plan, node: int) -> bool:
    depth = plan.level if plan.symmetric else plan.tree.nodes[node].depth
    return (depth < plan.max_depth) & (row_count(plan, node) >= 2 * plan.scaled.min_count)


@helper
def smaller_child(plan: Plan, node: int) -> int:
    left = plan.tree.nodes[node].left
    return left + (row_count(plan, left + 1) < row_count(plan, left))


@helper
def commit(plan: Plan, node: int, has_room: bool) -> None:
    """Make a node's children and, if the tree has room, order the work that their splits need."""
    record, stride = plan.tree.nodes[node], 2 * plan.sums.shape[1]
    record.left = left = plan.tree.size
    for side in range(2):
        _new_node(plan, node, record.depth + 1, mix(record.key, side))
    sums, bounds = plan.sums, plan.bounds
    for cell in range(stride):
        own, sent = node * stride + cell, item(plan.left_sums, node * stride + cell)
        set_item(sums, left * stride + cell, sent)
        set_item(sums, (left + 1) * stride + cell, item(sums, own) - sent)
        for child in range(left, left + 2):
            set_item(bounds, child * stride + cell, item(bounds, own))
    direction = direction_at(plan, record.feature, record.bin)
    if direction:
        # No leaf below one child may cross the middle towards the other.
        for cell in range(left * stride, (left + 1) * stride, 2):
            middle = 0.5 * (value_of(plan, cell) + value_of(plan, cell + stride))
            set_item(bounds, cell + (direction > 0), middle)
            set_item(bounds, cell + stride + (direction < 0), middle)

    set_item(plan.partitions, plan.n_partitions, node)
    plan.n_partitions += 1
    small = smaller_child(plan, node)
    large = 2 * left + 1 - small
    if not (has_room and _is_open(plan, large)):
        _release_slot(plan, node)
        return
    _order_search(plan, large)
    both = _is_open(plan, small)
    if both:
        _order_search(plan, small)
    if record.slot != NONE:
        plan.tree.nodes[large].slot, record.slot = record.slot, NONE
        _order_build(plan, small, large, both)
    else:
        _order_build(plan, large, NONE, True)
        if both:
            _order_build(plan, small, NONE, True)


@helper
def _adopt(plan: Plan, search: int) -> bool:
    """Give a searched node the best split that any worker found, if it is allowed there."""
    findings, node = plan.findings, item(plan.searched, search)
    spacing = len(findings.splits) // plan.n_workers
    best = shared = 0 if plan.symmetric else search
    for place in range(shared + spacing, len(findings.splits), spacing):
        found = findings.splits[place]
        best = place if beats(found.gain, found.feature, found.bin, findings.splits[best]) else best
    found, record = findings.splits[best], plan.tree.nodes[node]
    if found.gain <= 0:
        return False
    record.feature, record.bin, record.threshold = found.feature, found.bin, found.threshold
    record.gain, record.listed, record.absent = found.gain, found.listed, found.absent
    for entry in range(found.listed + found.absent):
        plan.tree.listed[node, entry] = findings.listed[best, entry]
    stride = 2 * plan.sums.shape[1]
    left = part(plan.left_sums, node * stride, stride)
    for cell in range(stride):
        set_item(left, cell, item(findings.left_sums, (best + search - shared) * stride + cell))
    if plan.symmetric:
        direction = direction_at(plan, found.feature, found.bin)
        record.gain = split_gain(plan, node, node_totals(plan, node), left, direction, 0.0)
        record.gain *= plan.allowed[search, found.feature]
    return record.gain > 0


@helper
def _begin(plan: Plan) -> None:
    """Order the root's histogram. The engine has set the round's units."""
    enter_units(plan)
    plan.level = plan.n_waiting = plan.n_searched = 0
    plan.n_free_slots = plan.n_slots
    for place in range(plan.n_slots):
        set_item(plan.free_slots, place, plan.n_slots - 1 - place)
    root = _new_node(plan, NONE, 0, mix(plan.key, -2))
    for output in range(plan.sums.shape[1]):
        set_item(plan.bounds, 2 * output, -plan.scaled.max_step)
        set_item(plan.bounds, 2 * output + 1, plan.scaled.max_step)
    _order_build(plan, root, NONE, True)
    _order_search(plan, root)


@helper
def read_findings(plan: Plan, n_builds: int) -> None:
    """Queue the searched nodes that can be split, and free the histograms of the others."""
    for build in range(n_builds):
        if not plan.builds[build].searched:
            _release_slot(plan, plan.builds[build].node)
    passing = 0
    for search in range(plan.n_searched):
        node = item(plan.searched, search)
        if _adopt(plan, search):
            push(plan, node)
            is_spared = (
                plan.n_free_slots < RESERVED_SLOTS or row_count(plan, node) < plan.keeps_from
            )
            if is_spared and not plan.symmetric:
                _release_slot(plan, node)
        elif plan.symmetric:  # a node that cannot take this level's split waits for the next
            set_item(plan.searched, passing, node)
            passing += 1
        else:
            _release_slot(plan, node)
    plan.level += 1
    plan.n_searched = passing * (plan.n_waiting > 0) * (plan.level < plan.max_depth)


@helper
def _continue(plan: Plan, n_builds: int) -> None:
    read_findings(plan, n_builds)
    most_nodes = 2 * plan.max_leaves - 1
    while plan.n_waiting and plan.tree.size < most_nodes:
        commit(plan, pop(plan), plan.tree.size + 2 < most_nodes)
        if plan.n_builds and not plan.symmetric:
            break


@helper
def take_step(plan: Plan, go_on: Any) -> None:
    n_builds = plan.n_builds
    plan.n_partitions = plan.n_builds = 0
    if plan.tree.size:
        go_on(plan, n_builds)
    else:
        _begin(plan)
    if plan.allow_features:
        for search in range(plan.n_searched):
            call_task(plan.allow_features, plan.address, search)


@Task
def advance(plan: Plan, _: int) -> None:
    """Begin a tree if its size is 0. The tree is complete when there is nothing to search."""
    take_step(plan, _continue)
