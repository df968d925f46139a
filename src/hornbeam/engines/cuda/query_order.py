"""Sorting every query at once, and scoring the result.

There is a thread for each row, not a block for each query, so queries of any mix of sizes keep
the card equally busy.
"""

from collections.abc import Callable

import numpy as np

from hornbeam.engines.cuda.launches import Launch, in_turn
from hornbeam.objectives.queries import Queries
from hornbeam.objectives.ranking_metrics import score_query
from hornbeam.runtime.arrays import Floats, Indices, Integers
from hornbeam.runtime.cuda import DeviceKernel, cuda, to_device, to_host, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import minimum

# Up to this many rows, comparing all with all is faster than merging.
_FIRST_RUN = 32


class Order(Struct):
    """The queries laid end to end, each sorted in runs of ``run`` rows, highest margin first.

    ``query``, ``margins`` and ``rows`` are by place. The halves are sorted in runs half as long.
    """

    queries: Queries
    query: Indices
    run: int
    margins: Floats
    rows: Integers
    half_margins: Floats
    half_rows: Integers


@helper
def extent_of(order: Order, query: int) -> tuple[int, int]:
    """A query's first place and its number of rows."""
    first = item(order.queries.starts, query)
    return first, item(order.queries.starts, query + 1) - first


@helper
def _run_around(order: Order, place: int) -> tuple[int, int]:
    first, count = extent_of(order, item(order.query, place))
    start = first + ((place - first) & -order.run)
    return start, minimum(start + order.run, first + count)


@DeviceKernel
def _sort_runs(order: Order) -> None:
    """A row goes after as many others as come before it."""
    scores, members = order.queries.scores, order.queries.members
    for place in range(cuda.grid(1), members.size, cuda.gridsize(1)):
        start, stop = _run_around(order, place)
        row, to = item(members, place), start
        own = item(scores, row)
        for other in range(start, stop):
            margin = item(scores, item(members, other))
            if margin > own or (margin == own and other < place):
                to += 1
        set_item(order.margins, to, own)
        set_item(order.rows, to, row)


@DeviceKernel
def _merge_halves(order: Order) -> None:
    """Each row finds by bisection how many of the other half come before it."""
    margins = order.half_margins
    for place in range(cuda.grid(1), margins.size, cuda.gridsize(1)):
        start, stop = _run_around(order, place)
        own, middle = item(margins, place), minimum(start + order.run // 2, stop)
        low, high = (middle, stop) if place < middle else (start, middle)
        while low < high:
            other = (low + high) >> 1
            margin = item(margins, other)
            if margin > own or (margin == own and other < place):
                low = other + 1
            else:
                high = other
        to = place + low - middle
        set_item(order.margins, to, own)
        set_item(order.rows, to, item(order.half_rows, place))


def plan_order(queries: Queries, is_sorted: bool) -> tuple[Order, list[Launch]]:
    """An order, and the launches that bring it up to date. Ties keep the order of ``members``."""
    sizes, n_rows = np.diff(to_host(queries.starts)), queries.members.size
    order = Order(
        queries=queries,
        query=to_device(np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)),
        run=_FIRST_RUN if is_sorted else 1,
        margins=xp.zeros(n_rows),
        rows=xp.zeros(n_rows, np.int64),
    )
    launches: list[Launch] = [(_sort_runs, order, n_rows)]
    if is_sorted and order.run < queries.width:
        order.update(half_margins=order.margins.copy(), half_rows=order.rows.copy())
    while is_sorted and order.run < queries.width:
        order = order.replace(
            run=2 * order.run,
            margins=order.half_margins,
            rows=order.half_rows,
            half_margins=order.margins,
            half_rows=order.rows,
        )
        launches.append((_merge_halves, order, n_rows))
    return order, launches


@DeviceKernel
def _score_queries(order: Order) -> None:
    queries = order.queries
    for query in range(cuda.grid(1), queries.results.size, cuda.gridsize(1)):
        first, count = extent_of(order, query)
        margins, rows = part(order.margins, first, count), part(order.rows, first, count)
        set_item(queries.results, query, score_query(queries, margins, rows, count))


def bind_query_scores(queries: Queries) -> Callable[[], None]:
    order, launches = plan_order(queries, is_sorted=True)
    return in_turn([*launches, (_score_queries, order, queries.results.size)])
