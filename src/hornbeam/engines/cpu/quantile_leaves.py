"""Refits each leaf to a weighted quantile of its rows' residuals."""

import numpy as np

from hornbeam.engines.base import drawn_weight
from hornbeam.engines.cpu.rows import RowSet, rows_in
from hornbeam.planner.state import NONE
from hornbeam.rules.selection import BUCKETS, TIE, bucket_of
from hornbeam.runtime.arrays import Floats, Floats2D, Integers, Integers2D, Integers3D
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct


class QuantileRefit(Struct):
    drawn: RowSet
    targets: Floats
    level: float
    # If not empty, each row's multiplier under sampling.
    factors: Floats
    # Scratch space of shape (2, rows).
    residuals: Floats2D
    weights: Integers2D
    # On a cluster instead: a pass of a radix select, with buckets for each worker and search.
    firsts: Integers
    shift: int
    buckets: Integers3D


@helper
def _select(
    values: Floats, weights: Integers, start: int, stop: int, other: int, wanted: float
) -> float:
    """The least value with ``wanted`` weight up to it, averaged with the next if that is exact.

    A quickselect without branches: each pass copies the range to the other half of the arrays.
    """
    margin, above = TIE * wanted, np.inf
    while True:
        first, middle = item(values, start), item(values, (start + stop) >> 1)
        last = item(values, stop - 1)
        pivot = max(min(first, middle), min(max(first, middle), last))
        low, high, below, equal = start + other, stop + other - 1, 0, 0
        for index in range(start, stop):
            value, weight = item(values, index), item(weights, index)
            set_item(values, low, value)
            set_item(weights, low, weight)
            set_item(values, high, value)
            set_item(weights, high, weight)
            below, equal = below + weight * (value < pivot), equal + weight * (value == pivot)
            low, high = low + (value < pivot), high - (value > pivot)
        start, stop, other = start + other, stop + other, -other
        if wanted - margin <= below and low > start:
            stop, above = low, pivot
        elif wanted - margin > below + equal and high + 1 < stop:
            start, wanted = high + 1, wanted - (below + equal)
        else:
            for index in range(high + 1, stop):
                above = min(above, item(values, index))
            exact = wanted + margin >= below + equal and above < np.inf
            return 0.5 * (pivot + above) if exact else pivot


@Task
def refit_quantiles(state: QuantileRefit, worker: int) -> None:
    drawn, tree, residuals, weights = state.drawn, state.drawn.tree, state.residuals, state.weights
    n_shards, n_rows = len(drawn.ranges), len(state.targets)
    scores, targets = part(drawn.scores, tree.output * n_rows, n_rows), state.targets
    total_rows = stop = 0
    for shard in range(n_shards):
        total_rows += len(rows_in(drawn, shard, 0))
    for node in range(tree.size):
        if tree.nodes[node].left != NONE:
            continue
        start = stop
        for shard in range(n_shards):
            stop += len(rows_in(drawn, shard, node))
        if stop == start or (start + stop) * drawn.n_workers // (2 * total_rows) != worker:
            continue
        place, total = start, 0
        for shard in range(n_shards):
            for row in rows_in(drawn, shard, node):
                weight = drawn_weight(drawn.weights, state.factors, row)
                set_item(residuals, place, item(targets, row) - item(scores, row))
                set_item(weights, place, weight)
                place, total = place + 1, total + weight
        tree.values[node, 0] = _select(residuals, weights, start, stop, n_rows, state.level * total)


@Task
def weigh_buckets(state: QuantileRefit, worker: int) -> None:
    drawn, tree, targets = state.drawn, state.drawn.tree, state.targets
    scores = part(drawn.scores, tree.output * len(targets), len(targets))
    for shard in range(worker, len(drawn.ranges), drawn.n_workers):
        for node in range(tree.size):
            if tree.nodes[node].left != NONE:
                continue
            for row in rows_in(drawn, shard, node):
                residual = item(targets, row) - item(scores, row)
                for search in range(2 * node, 2 * node + 2):
                    bucket = bucket_of(residual, item(state.firsts, search), state.shift)
                    if 0 <= bucket < BUCKETS:
                        weight = drawn_weight(drawn.weights, state.factors, row)
                        state.buckets[worker, search, bucket] += weight
