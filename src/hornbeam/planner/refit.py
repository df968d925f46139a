"""Makes leaf values that were fitted again, after growth, obey the plan's limits."""

from hornbeam.planner.judging import direction_at
from hornbeam.planner.state import NONE, Plan
from hornbeam.rules.gain import leaf_value
from hornbeam.runtime.arrays import Floats2D, Floats3D
from hornbeam.runtime.jit import kernel


@kernel
def newton_values(plan: Plan, sums: Floats3D, values: Floats2D) -> None:
    """From float sums of shape (nodes, outputs, 2). A leaf without hessian gets 0."""
    asked = plan.asked
    for node in range(plan.tree.size):
        for output in range(values.shape[1]):
            gradient, curvature = sums[node, output, 0], sums[node, output, 1] + asked.l2
            value = leaf_value(gradient, curvature, asked.l1, -asked.max_step, asked.max_step)
            values[node, output] = value if curvature > 0 else 0.0


@kernel
def restore_limits(plan: Plan) -> None:
    """Bound the tree's new leaf values, put them in monotone order, and shrink them.

    The bounds from growth are on another scale, so they are derived again from the new values.
    """
    nodes, values, bounds = plan.tree.nodes, plan.tree.values, plan.bounds
    for output in range(values.shape[1]):
        for node in range(plan.tree.size - 1, -1, -1):
            left = nodes[node].left
            if left != NONE:
                share = nodes[left].cover / nodes[node].cover if nodes[node].cover else 0.5
                values[node, output] = (
                    share * values[left, output] + (1 - share) * values[left + 1, output]
                )
        bounds[0, output, 0], bounds[0, output, 1] = -plan.asked.max_step, plan.asked.max_step
        for node in range(plan.tree.size):
            lower, upper, left = bounds[node, output, 0], bounds[node, output, 1], nodes[node].left
            values[node, output] = min(max(values[node, output], lower), upper) * plan.learning_rate
            if left == NONE:
                continue
            middle = min(max(0.5 * (values[left, output] + values[left + 1, output]), lower), upper)
            direction = direction_at(plan, nodes[node].feature, nodes[node].bin)
            for side, sign in enumerate((direction, -direction)):
                bounds[left + side, output, 0] = middle if sign < 0 else lower
                bounds[left + side, output, 1] = middle if sign > 0 else upper
