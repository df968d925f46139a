"""Several leaves a step, for engines whose steps are dear: on disk, on a cluster or on a GPU.

Each step replays best-first growth over the splits known so far, and expands the leaves that it
would reach. Some are later overtaken, and `prune` drops them. So the tree, and the numbering of
its nodes, are those that one leaf a step gives.
"""

import numpy as np

from hornbeam.planner.growth import (
    RESERVED_SLOTS,
    commit,
    pop,
    push,
    read_findings,
    smaller_child,
    take_step,
)
from hornbeam.planner.state import NONE, Plan
from hornbeam.runtime.arrays import Integers
from hornbeam.runtime.jit import Task, helper


@helper
def _can_venture(plan: Plan, certain: int) -> bool:
    """Whether to expand a leaf that is not sure to be split. ``certain`` splits are sure."""
    left = plan.max_leaves - 1 - certain
    # A leaf in the later half of the order is more often overtaken than not.
    likely = plan.depth_order != 0 or 2 * (plan.n_splits - certain) < left
    return (
        likely
        and plan.n_searched + 2 <= len(plan.searched)
        and plan.n_free_slots >= RESERVED_SLOTS
        and plan.tree.size + 2 * (left + 1) <= len(plan.tree.nodes)
    )


@helper
def _replay(plan: Plan) -> None:
    nodes = plan.tree.nodes
    plan.n_waiting = plan.n_splits = certain = 0
    if nodes[0].gain > 0:
        push(plan, 0)
    while plan.n_waiting and plan.n_splits < plan.max_leaves - 1:
        node = pop(plan)
        if nodes[node].left == NONE:
            if plan.n_searched and not _can_venture(plan, certain):
                break
            certain = certain if plan.n_searched else plan.n_splits + 1
            commit(plan, node, plan.n_splits + 2 < plan.max_leaves)
        plan.split_order[plan.n_splits] = node
        plan.n_splits += 1
        small = smaller_child(plan, node)
        for child in (2 * nodes[node].left + 1 - small, small):
            if nodes[child].gain > 0:
                push(plan, child)
    plan.n_waiting = 0


@helper
def _continue(plan: Plan, n_builds: int) -> None:
    read_findings(plan, n_builds)
    _replay(plan)


@Task
def advance_widely(plan: Plan, _: int) -> None:
    """Like `growth.advance`, but the complete tree must then be pruned."""
    take_step(plan, _continue)


def overtaken(plan: Plan) -> Integers:
    """The nodes of a complete tree that were expanded in vain, children before parents."""
    in_vain = plan.tree.nodes["left"][: plan.tree.size] != NONE
    in_vain[plan.split_order[: plan.n_splits]] = False
    return np.flatnonzero(in_vain)[::-1].copy()


def prune(plan: Plan) -> Integers:
    """Keep the nodes of the best-first tree, in its order. Returns their former numbers."""
    tree, split = plan.tree, plan.split_order[: plan.n_splits]
    kept = np.append(0, tree.nodes["left"][split, None] + np.arange(2))
    numbers = np.empty(tree.size, np.int32)
    tree.size = size = len(kept)
    numbers[kept] = np.arange(size)
    for array in (tree.nodes, tree.listed, plan.sums, plan.bounds):
        array[:size] = array.take(kept, axis=0)
    tree.nodes["left"][:size] = NONE
    tree.nodes["left"][numbers[split]] = np.arange(1, size, 2)
    tree.nodes["parent"][1:size] = numbers[split].repeat(2)
    return kept
