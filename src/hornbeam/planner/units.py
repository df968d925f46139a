"""The units of a round's integer sums, and the penalties restated in them."""

import numpy as np

from hornbeam.planner.state import Plan, Units
from hornbeam.rules.fixed_point import SUM_BITS, hessian_of, scale_for
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item


@helper
def choose_scales(units: Units) -> None:
    """From the totals. The exponents are capped so that squares and penalties stay finite."""
    units.finite = True
    for first in range(0, len(units.totals), units.width):
        gradient = hessian = 0.0
        for output in range(first, first + units.width):
            gradient = gradient + units.totals[output, 0]
            hessian = hessian + units.totals[output, 1]
        units.finite &= gradient + hessian < np.inf
        for output in range(first, first + units.width):
            units.scales[output, 0] = scale_for(gradient, SUM_BITS, 900)
            units.scales[output, 1] = scale_for(hessian, min(SUM_BITS, 62 - units.count_bits), 200)


@helper
def enter_units(plan: Plan) -> None:
    """Take the root's sums, and restate the penalties in their units."""
    units, asked, scaled, first = plan.units, plan.asked, plan.scaled, plan.tree.output
    gradient_scale, hessian_scale = item(units.scales, 2 * first), item(units.scales, 2 * first + 1)
    hessian = 0.0
    for output in range(units.width):
        for word in range(2 * output, 2 * output + 2):
            set_item(plan.sums, word, item(units.sums, 2 * first + word))
        hessian += hessian_of(item(plan.sums, 2 * output + 1), units.count_bits)
    hessian_per_weight = hessian / units.width / plan.total_weight
    plan.value_unit = hessian_scale / gradient_scale
    plan.gain_unit = plan.value_unit / gradient_scale
    scaled.l1, scaled.l2 = asked.l1 * gradient_scale, asked.l2 * hessian_scale
    scaled.max_step = asked.max_step / plan.value_unit
    scaled.min_gain = asked.min_gain / plan.value_unit * gradient_scale
    scaled.min_hessian = max(np.ceil(asked.min_hessian * hessian_scale), 1.0)
    scaled.category_l2 = asked.category_l2 * hessian_scale
    # Weights are told from hessians, with rounding, so a little below a limit still meets it.
    scaled.least_category = asked.least_category * hessian_per_weight * (1 - 1e-9)
    scaled.category_step = asked.category_step * hessian_per_weight * (1 - 1e-9)
