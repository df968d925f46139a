"""The gain of a proposed split under a plan's penalties, limits and constraints."""

from typing import Any

from hornbeam.planner.state import Plan
from hornbeam.rules.fixed_point import count_of, hessian_of, to_float
from hornbeam.rules.gain import NOISE, leaf_score, leaf_value
from hornbeam.runtime.arrays import Integers
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item
from hornbeam.runtime.vectors import bits_of


@helper
def row_count(plan: Plan, node: int) -> int:
    return count_of(plan.sums[node, 0, 1], plan.scaled.count_bits)


@helper
def room_in(plan: Plan, count: int, hessian: float) -> tuple[int, int, float, float]:
    """The least and most rows, and hessian, that a node can send left."""
    limits = plan.scaled
    least = max(limits.min_hessian, limits.min_mean_hessians * hessian / max(count, 1))
    return limits.min_count, count - limits.min_count, least, hessian - least


@helper
def slack(count: Any, hessian: Any, room: tuple[int, int, float, float]) -> Any:
    """Negative unless the left side fits the room. On AVX2, signs are far cheaper than masks."""
    rows = (count - room[0]) | (room[1] - count)
    return rows | bits_of(hessian - room[2]) | bits_of(room[3] - hessian)


@helper
def value_and_score(plan: Plan, cell: int, gradient: Any, hessian: Any) -> tuple[Any, Any]:
    """Of a leaf within the bounds at ``cell``, a flat index of a node's output."""
    curvature, l1 = hessian + plan.scaled.l2, plan.scaled.l1
    value = leaf_value(
        gradient, curvature, l1, item(plan.bounds, cell), item(plan.bounds, cell + 1)
    )
    return value, leaf_score(gradient, curvature, l1, value)


@helper
def value_of(plan: Plan, cell: int) -> float:
    hessian = max(hessian_of(item(plan.sums, cell + 1), plan.scaled.count_bits), 1.0)
    return value_and_score(plan, cell, to_float(item(plan.sums, cell)), hessian)[0]


@helper
def node_totals(plan: Plan, node: int) -> tuple[int, float, float]:
    """A node's rows, its hessian, and the score that its children must exceed."""
    width, count_bits = plan.sums.shape[1], plan.scaled.count_bits
    hessian = score = 0.0
    for cell in range(2 * node * width, 2 * (node + 1) * width, 2):
        own = hessian_of(item(plan.sums, cell + 1), count_bits)
        hessian += own
        score += value_and_score(plan, cell, to_float(item(plan.sums, cell)), max(own, 1.0))[1]
    return row_count(plan, node), hessian, score


@helper
def least_gain(plan: Plan, parent_score: float) -> float:
    return max(plan.scaled.min_gain, NOISE * abs(parent_score))


@helper
def children_score(
    plan: Plan, cell: int, gradient: Any, hessian: Any, direction: Any, extra_l2: float
) -> tuple[Any, Any]:
    """For one output: both children's score, and whether their values are in the required order."""
    right_gradient = to_float(item(plan.sums, cell)) - gradient
    right_hessian = hessian_of(item(plan.sums, cell + 1), plan.scaled.count_bits) - hessian
    left_value, left_score = value_and_score(plan, cell, gradient, hessian + extra_l2)
    right_value, right_score = value_and_score(plan, cell, right_gradient, right_hessian + extra_l2)
    return left_score + right_score, direction * (right_value - left_value) >= 0.0


@helper
def direction_at(plan: Plan, feature: int, bin_: int) -> int:
    """No order is at stake when all the numbers go left, away from NaN or special values."""
    return item(plan.directions, feature) * (bin_ < item(plan.ordered_bins, feature) - 1)


@helper
def split_gain(
    plan: Plan,
    node: int,
    totals: tuple[int, float, float],
    left: Integers,
    direction: int,
    extra_l2: float,
) -> float:
    """The gain of sending the sums ``left`` left, or 0 if that is not allowed."""
    width, count_bits = plan.sums.shape[1], plan.scaled.count_bits
    count, total_hessian, parent_score = totals
    hessian, gain, ordered = 0.0, -parent_score, True
    for cell in range(0, 2 * width, 2):
        own = hessian_of(item(left, cell + 1), count_bits)
        score, in_order = children_score(
            plan, 2 * node * width + cell, to_float(item(left, cell)), own, direction, extra_l2
        )
        hessian, gain, ordered = hessian + own, gain + score, ordered & in_order
    room = room_in(plan, count, total_hessian)
    fits = slack(count_of(item(left, 1), count_bits), hessian, room) >= 0
    return gain if fits & ordered & (gain > least_gain(plan, parent_score)) else 0.0
