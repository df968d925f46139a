"""Logistic losses on the pairs of a query's rows that differ in relevance."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.queries import (
    SORTING_LINES,
    Queries,
    bind_queries,
    check_gains,
    check_ranking_target,
    gather_queries,
    normalised_gains,
    read_query,
    sort_query,
)
from hornbeam.objectives.sweeps import LANES, put_derivatives
from hornbeam.rules.elementary import exp
from hornbeam.rules.losses import pair_derivatives
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, Integers
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.vectors import (
    even_lanes,
    load,
    maximum,
    minimum,
    odd_lanes,
    spread,
    store,
    where,
)

# Both limits keep a round's cost linear in the size of a query. Under lambdarank, one row of a pair
# is among this many top ranks.
TOP_RANKS = 30
# Under pairwise, the two are at most this far apart in a fixed shuffle of their query.
WINDOW = 256
# Added to the distance between two margins, by which lambdarank divides the weight of their pair.
_LEAST_DISTANCE = 0.01

# Lines of scratch. A row's derivatives are summed apart for the pairs in which it comes first.
_GAINS, _ODDS, _GRADIENTS, _HESSIANS, _FIRST_GRADIENTS, _FIRST_HESSIANS, _LINES = range(
    SORTING_LINES, SORTING_LINES + 7
)


@helper
def _store_sum(array: Floats, index: int, eight: Any) -> None:
    four = even_lanes(eight) + odd_lanes(eight)
    two = even_lanes(four) + odd_lanes(four)
    store(array, index, even_lanes(two) + odd_lanes(two))


@helper
def _size(values: Any) -> Any:
    return maximum(values, 0 - values)


@helper
def pair_weight(
    difference: Any, drop: Any, distance: Any, by_rank: bool, margins_differ: bool
) -> Any:
    """From how far the first row's gain, discount and margin are above the second's."""
    if not by_rank:
        return where(difference == 0, 0.0, 1.0)
    swap = _size(difference) * drop
    return swap / (_LEAST_DISTANCE + distance) if margins_differ else swap


@helper
def query_scale(pulls: float) -> float:
    """A query's say grows only as the log of its pulls, so long ones do not drown the rest."""
    return math.log1p(pulls) / (math.log(2) * pulls) if pulls > 0 else 1.0


@helper
def _prepare(queries: Queries, scratch: Floats, rows: Integers, count: int) -> bool:
    """Lay out gains and odds, clear the sums, and say whether the margins differ."""
    width, lowest, highest = queries.width, math.inf, -math.inf
    for place in range(count):
        set_item(scratch, _GAINS * width + place, item(queries.gains, item(rows, place)))
        lowest = minimum(lowest, item(scratch, place))
        highest = maximum(highest, item(scratch, place))
    for block in range(0, count, LANES):
        centred = load(scratch, block, LANES) - (lowest + highest) / 2
        store(scratch, _ODDS * width + block, exp(centred))
        for line in range(_GRADIENTS, _LINES):
            store(scratch, line * width + block, spread(0.0, LANES))
    return highest > lowest


@helper
def _sum_pairs(queries: Queries, scratch: Floats, count: int, margins_differ: bool) -> float:
    """Set each row against a vector of later ones at a time. Returns the pulls' total size."""
    width, by_rank, discounts = queries.width, queries.by_rank, queries.discounts
    total = spread(0.0, LANES)
    for first in range(minimum(count - 1, queries.depth)):
        stop = count if by_rank else minimum(count, first + 1 + WINDOW)
        gain, odds = item(scratch, _GAINS * width + first), item(scratch, _ODDS * width + first)
        margin, discount = item(scratch, first), item(discounts, first)
        gradients = hessians = spread(0.0, LANES)
        for block in range((first + 1) & -LANES, stop, LANES):
            difference = gain - load(scratch, _GAINS * width + block, LANES)
            drop = discount - load(discounts, block, LANES)
            distance = margin - load(scratch, block, LANES)
            weight = pair_weight(difference, drop, distance, by_rank, margins_differ)
            ranks = load(queries.ranks, block, LANES)
            weight = where((ranks > first) & (ranks < stop), weight, 0.0)
            other_odds = load(scratch, _ODDS * width + block, LANES)
            gradient, hessian = pair_derivatives(difference, odds, other_odds)
            gradient, hessian = gradient * weight, hessian * weight
            gradients, hessians = gradients + gradient, hessians + hessian
            total += _size(gradient)
            at = _GRADIENTS * width + block
            store(scratch, at, load(scratch, at, LANES) - gradient)
            store(scratch, at + width, load(scratch, at + width, LANES) + hessian)
        _store_sum(scratch, _FIRST_GRADIENTS * width + first, gradients)
        _store_sum(scratch, _FIRST_HESSIANS * width + first, hessians)
    _store_sum(scratch, _ODDS * width, total)
    return 2 * item(scratch, _ODDS * width)


@Task
def fill_ranking_gradients(queries: Queries, index: int) -> None:
    width = queries.width
    scratch = part(queries.scratch, index * _LINES * width, _LINES * width)
    rows = part(queries.sorting, index * SORTING_LINES * width, SORTING_LINES * width)
    for query in range(item(queries.shares, index), item(queries.shares, index + 1)):
        count = read_query(queries, query, scratch, rows)
        if queries.by_rank:
            sort_query(queries, scratch, rows, count)
        total = _sum_pairs(queries, scratch, count, _prepare(queries, scratch, rows, count))
        scale = query_scale(total)
        for place in range(count):
            at, row = _GRADIENTS * width + place, item(rows, place)
            gradient = item(scratch, at) + item(scratch, at + 2 * width)
            hessian = item(scratch, at + width) + item(scratch, at + 3 * width)
            weight = scale * item(queries.weights, row)
            put_derivatives(queries.gradients, row, (gradient, hessian), weight)


class Ranking(Objective):
    """``lambdarank`` weighs a pair by the change in NDCG on swapping it; ``pairwise`` evenly."""

    default_metric = "ndcg@10"

    def __init__(self, name: str) -> None:
        self.name = name

    def check(self, target: Target) -> None:
        check_ranking_target(target, user := f"objective {self.name!r}")
        if self.name == "lambdarank":
            check_gains(target, user)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        return np.zeros(1)

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        by_rank, relevance = self.name == "lambdarank", target.values[0].astype(float)
        depth = TOP_RANKS if by_rank else None
        queries = gather_queries(target, scores, processor, depth, _LINES, shuffle=not by_rank)
        queries.gains = normalised_gains(queries, relevance) if by_rank else relevance
        queries.by_rank, queries.gradients = by_rank, gradients
        return bind_queries(fill_ranking_gradients, queries, processor)
