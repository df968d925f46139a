"""Ranking gradients. Each row sums its own pairs, so no atomic makes two runs differ."""

import math
from collections.abc import Callable

from hornbeam.engines.cuda.launches import in_turn
from hornbeam.engines.cuda.query_order import Order, extent_of, plan_order
from hornbeam.objectives.queries import Queries
from hornbeam.objectives.ranking import TOP_RANKS, WINDOW, pair_weight, query_scale
from hornbeam.objectives.sweeps import put_derivatives
from hornbeam.rules.elementary import exp
from hornbeam.rules.losses import pair_derivatives
from hornbeam.runtime.arrays import Floats, Floats2D
from hornbeam.runtime.cuda import DeviceKernel, cuda, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import maximum, minimum

# Under lambdarank a top row meets its whole query. So that no thread is left with all that, a long
# query is cut into pieces, and the k-th place of each stands in for rank k there.
_PIECE = 2 * TOP_RANKS


class Pairs(Struct):
    """``lowest`` and ``highest`` (margins) and ``scales`` are by query, and the rest by place.

    ``as_first`` and ``as_second`` sum the derivatives of the pairs in which a row comes first or
    second, and ``pulls`` the sizes of the latter's gradients.
    """

    order: Order
    lowest: Floats
    highest: Floats
    scales: Floats
    gains: Floats
    odds: Floats
    as_first: Floats2D
    as_second: Floats2D
    pulls: Floats


@DeviceKernel
def _find_extremes(pairs: Pairs) -> None:
    order = pairs.order
    for query in range(cuda.grid(1), pairs.scales.size, cuda.gridsize(1)):
        start, count = extent_of(order, query)
        lowest, highest = math.inf, -math.inf
        # Those of a sorted query are at its ends.
        step = maximum(count - 1, 1) if order.queries.by_rank else 1
        for place in range(start, start + count, step):
            lowest = minimum(lowest, item(order.margins, place))
            highest = maximum(highest, item(order.margins, place))
        set_item(pairs.lowest, query, lowest)
        set_item(pairs.highest, query, highest)


@DeviceKernel
def _lay_out(pairs: Pairs) -> None:
    order = pairs.order
    for place in range(cuda.grid(1), pairs.odds.size, cuda.gridsize(1)):
        query = item(order.query, place)
        centre = (item(pairs.lowest, query) + item(pairs.highest, query)) / 2
        set_item(pairs.odds, place, exp(item(order.margins, place) - centre))
        set_item(pairs.gains, place, item(order.queries.gains, item(order.rows, place)))


@helper
def _derivatives(
    pairs: Pairs, start: int, first: int, second: int, margins_differ: bool
) -> tuple[float, float]:
    """Of the first of two ranks in the query at ``start``."""
    queries, margins = pairs.order.queries, pairs.order.margins
    difference = item(pairs.gains, start + first) - item(pairs.gains, start + second)
    if difference == 0:  # the pair has no weight, so spare its divisions
        return 0.0, 0.0
    drop = item(queries.discounts, first) - item(queries.discounts, second)
    distance = item(margins, start + first) - item(margins, start + second)
    weight = pair_weight(difference, drop, distance, queries.by_rank != 0, margins_differ)
    odds, other_odds = item(pairs.odds, start + first), item(pairs.odds, start + second)
    gradient, hessian = pair_derivatives(difference, odds, other_odds)
    return gradient * weight, hessian * weight


@helper
def _last_piece(count: int) -> int:
    """The rank at which it begins. It takes what is left over, so it is never too short."""
    return maximum(count // _PIECE - 1, 0) * _PIECE


@helper
def _share_as_first(queries: Queries, rank: int, count: int) -> tuple[int, int, int]:
    """The rank that a place stands in for, and the range of later ranks that it meets."""
    if not queries.by_rank:
        return rank, rank + 1, minimum(count, rank + 1 + WINDOW)
    piece = minimum(rank - rank % _PIECE, _last_piece(count))
    first, stop = rank - piece, count if piece == _last_piece(count) else piece + _PIECE
    return first, maximum(piece, first + 1), stop if first < queries.depth else 0


@DeviceKernel
def _sum_pairs(pairs: Pairs) -> None:
    order, queries = pairs.order, pairs.order.queries
    for place in range(cuda.grid(1), pairs.odds.size, cuda.gridsize(1)):
        query = item(order.query, place)
        start, count = extent_of(order, query)
        rank, margins_differ = place - start, item(pairs.highest, query) > item(pairs.lowest, query)
        gradients = hessians = pulls = 0.0
        earliest = 0 if queries.by_rank else maximum(rank - WINDOW, 0)
        for first in range(earliest, minimum(rank, queries.depth)):
            gradient, hessian = _derivatives(pairs, start, first, rank, margins_differ)
            gradients, hessians = gradients - gradient, hessians + hessian
            pulls += abs(gradient)
        put_derivatives(pairs.as_second, place, (gradients, hessians), 1.0)
        set_item(pairs.pulls, place, pulls)
        gradients = hessians = 0.0
        first, earliest, stop = _share_as_first(queries, rank, count)
        for second in range(earliest, stop):
            gradient, hessian = _derivatives(pairs, start, first, second, margins_differ)
            gradients, hessians = gradients + gradient, hessians + hessian
        put_derivatives(pairs.as_first, place, (gradients, hessians), 1.0)


@DeviceKernel
def _find_scales(pairs: Pairs) -> None:
    for query in range(cuda.grid(1), pairs.scales.size, cuda.gridsize(1)):
        start, count = extent_of(pairs.order, query)
        total = 0.0
        for place in range(start, start + count):
            total += item(pairs.pulls, place)
        set_item(pairs.scales, query, query_scale(2 * total))


@DeviceKernel
def _put_gradients(pairs: Pairs) -> None:
    order, queries = pairs.order, pairs.order.queries
    for place in range(cuda.grid(1), pairs.odds.size, cuda.gridsize(1)):
        query, row = item(order.query, place), item(order.rows, place)
        start, count = extent_of(order, query)
        gradient, hessian = item(pairs.as_second, 2 * place), item(pairs.as_second, 2 * place + 1)
        if place - start < queries.depth:
            last = place + (_last_piece(count) if queries.by_rank else 0)
            for stand_in in range(place, last + 1, _PIECE):
                gradient += item(pairs.as_first, 2 * stand_in)
                hessian += item(pairs.as_first, 2 * stand_in + 1)
        weight = item(pairs.scales, query) * item(queries.weights, row)
        put_derivatives(queries.gradients, row, (gradient, hessian), weight)


def bind_ranking_gradients(queries: Queries) -> Callable[[], None]:
    order, sorting = plan_order(queries, is_sorted=queries.by_rank)
    n_queries, n_rows = queries.results.size, queries.members.size
    pairs = Pairs(
        order=order,
        lowest=xp.empty(n_queries),
        highest=xp.empty(n_queries),
        scales=xp.empty(n_queries),
        gains=xp.empty(n_rows),
        odds=xp.empty(n_rows),
        as_first=xp.empty((n_rows, 2)),
        as_second=xp.empty((n_rows, 2)),
        pulls=xp.empty(n_rows),
    )
    return in_turn(
        [
            *sorting,
            (_find_extremes, pairs, n_queries),
            (_lay_out, pairs, n_rows),
            (_sum_pairs, pairs, n_rows),
            (_find_scales, pairs, n_queries),
            (_put_gradients, pairs, n_rows),
        ]
    )
