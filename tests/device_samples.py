"""Small kernels that use each thing that GPU code shares with the CPU."""

import math
from typing import Annotated

import numpy as np

from hornbeam.planner.judging import direction_at, node_totals, split_gain
from hornbeam.planner.state import Plan
from hornbeam.rules import losses
from hornbeam.rules.elementary import exp, log, mix, uniform
from hornbeam.rules.fixed_point import scale_for, to_integer
from hornbeam.rules.gain import beats, leaf_score, leaf_value
from hornbeam.rules.lifetimes import lifetime_loss
from hornbeam.rules.losses import tweedie_derivatives
from hornbeam.rules.routing import goes_left, is_listed
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers, Integers2D, records
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, cuda
from hornbeam.runtime.jit import helper, kernel, view_helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct

BRANCH = records(gain=np.float64, slot=np.int32)


class Samples(Struct):
    values: Floats
    keys: Integers
    reals: Floats2D
    integers: Integers2D


class Leaf(Struct):
    scale: float
    count: int
    values: Floats


class Branch(Struct):
    out: Floats
    leaf: Leaf
    nodes: Annotated[Array, BRANCH, 1]


@helper
def _slope(derivatives, margin):
    return derivatives(1.0, margin, 1.5)[0]


@view_helper
def _row_of(table, row):
    return table[row]


@helper
def _apply_to(samples, row):
    x, key, out = item(samples.values, row), samples.keys[row], _row_of(samples.reals, row)
    out[0], out[1] = exp(x), log(1.5 + abs(x)) if math.isfinite(x) else 0.0
    out[2], out[3] = uniform(key, row), leaf_value(1.0, x, 0.0, -math.inf, math.inf)
    out[4], out[5] = _slope(tweedie_derivatives, x), _slope(losses.logistic_derivatives, x)
    out[6] = leaf_score(x, 3.0, 0.1, x)
    set_item(part(samples.reals, 8 * row, 8), 7, goes_left(x, 0.0, True, False))
    samples.integers[row, 0] = mix(mix(key, row), 3)
    samples.integers[row, 1] = to_integer(x * 1000) if math.isfinite(x) else 0


@DeviceKernel
def apply_rules(samples: Samples):
    for row in range(cuda.grid(1), len(samples.values), cuda.gridsize(1)):
        _apply_to(samples, row)


@kernel
def apply_rules_on_cpu(samples):
    for row in range(len(samples.values)):
        _apply_to(samples, row)


@DeviceKernel
def read_branch(branch: Branch):
    branch.out[0] = 0.0
    for value in part(branch.leaf.values, 0, branch.leaf.count):
        branch.out[0] += branch.leaf.scale * value


@DeviceKernel
def use_records(branch: Branch):
    first, second = branch.nodes[0], branch.nodes[1]
    branch.out[0] = first.slot * 2
    second.gain += first.gain
    second.slot = branch.nodes[0].slot + 1


@helper
def _swap(shared, thread, value):
    shared[thread] = value
    cuda.syncthreads()
    return shared[BLOCK - 1 - thread]


@DeviceKernel.bounded(256, 2)
def reverse_blocks(leaf: Leaf):
    shared = cuda.shared.array(BLOCK, np.float64)
    leaf.values[cuda.grid(1)] = _swap(shared, cuda.threadIdx.x, leaf.values[cuda.grid(1)])


@DeviceKernel
def judge(plan: Plan):
    """Only compiled, for the rules that the kernels above leave out."""
    left = part(plan.left_sums, 0, 2)
    gain = split_gain(plan, 0, node_totals(plan, 0), left, direction_at(plan, 0, 0), 0.0)
    if beats(gain, 0, 0, plan.tree.nodes[0]) or is_listed(gain, plan.column_shares, 0, 2):
        plan.tree.nodes[0].gain = lifetime_loss(0.0, gain, 0.0, 1.0, plan.level)[0]
    plan.tree.nodes[1].gain = scale_for(gain, 50, plan.level)
