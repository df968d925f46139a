"""Completes a grown tree with its covers and its Newton leaves."""

from hornbeam.planner.judging import value_of
from hornbeam.planner.state import NONE, Plan
from hornbeam.runtime.jit import Task
from hornbeam.runtime.memory import item, set_item


@Task
def finish(plan: Plan, _: int) -> None:
    """``plan.leaf_weights`` are those of the rows that grew the tree."""
    nodes, unit = plan.tree.nodes, plan.value_unit * plan.learning_rate
    for node in range(plan.tree.size - 1, -1, -1):
        record = nodes[node]
        if record.left == NONE:
            record.gain, record.feature, record.listed = 0.0, NONE, 0
            record.cover = item(plan.leaf_weights, node) * plan.weight_unit
        else:
            left, right = nodes[record.left].cover, nodes[record.left + 1].cover
            record.cover = left + right
            record.gain *= plan.gain_unit
            record.listed += record.absent * (left > right)
    for place in range(plan.tree.size * plan.sums.shape[1]):
        set_item(plan.tree.values, place, value_of(plan, 2 * place) * unit)


@Task
def add_covers(plan: Plan, _: int) -> None:
    """Count the ``plan.leaf_weights`` of other rows into a finished tree."""
    nodes = plan.tree.nodes
    for node in range(plan.tree.size - 1, -1, -1):
        left = nodes[node].left
        if left == NONE:
            nodes[node].cover += item(plan.leaf_weights, node) * plan.weight_unit
        else:
            nodes[node].cover = nodes[left].cover + nodes[left + 1].cover
