"""NDCG and mean average precision. Tied rows score the mean over all their orders."""

from collections.abc import Callable

import numpy as np

from hornbeam.objectives.base import Target
from hornbeam.objectives.queries import (
    SORTING_LINES,
    Queries,
    bind_queries,
    gather_queries,
    normalised_gains,
    read_query,
    sort_query,
)
from hornbeam.runtime.arrays import Floats, Floats2D, Integers
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.vectors import maximum, minimum


@helper
def score_query(queries: Queries, margins: Floats, rows: Integers, count: int) -> float:
    """Sum a sorted query's discounted gains if ``by_rank``, and otherwise its precisions."""
    start, total, earlier = 0, 0.0, 0.0
    while start < minimum(count, queries.depth):
        stop, gain = start + 1, item(queries.gains, item(rows, start))
        while stop < count and item(margins, stop) == item(margins, start):
            stop, gain = stop + 1, gain + item(queries.gains, item(rows, stop))
        for rank in range(start, minimum(stop, queries.depth)):
            if queries.by_rank:
                worth = item(queries.discounts, rank)
            else:
                # A relevant row has the tie's other relevant rows spread evenly around it.
                tied = (rank - start) * (gain - 1) / maximum(stop - start - 1, 1)
                worth = (earlier + tied + 1) / (rank + 1)
            total += worth * gain / (stop - start)
        start, earlier = stop, earlier + gain
    return total


@Task
def score_queries(queries: Queries, index: int) -> None:
    size = SORTING_LINES * queries.width
    margins = part(queries.scratch, index * size, size)
    rows = part(queries.sorting, index * size, size)
    for query in range(item(queries.shares, index), item(queries.shares, index + 1)):
        count = read_query(queries, query, margins, rows)
        sort_query(queries, margins, rows, count)
        set_item(queries.results, query, score_query(queries, margins, rows, count))


def bind_ranking_metric(
    name: str, depth: int | None, target: Target, scores: Floats2D, processor: Processor
) -> Callable[[], float]:
    """``ndcg`` or ``map``, over queries weighted by the mean weight of their rows."""
    queries = gather_queries(target, scores, processor, depth, SORTING_LINES, shuffle=False)
    firsts, relevant = queries.starts[:-1], (target.values[0] > 0).astype(float)
    n_relevant = np.add.reduceat(relevant[queries.members], firsts)
    weights = np.add.reduceat(queries.weights[queries.members], firsts) / np.diff(queries.starts)
    weights /= sum(target.peers.gather(weights.sum()))
    # With nothing relevant, every order is the best.
    certain = float(weights[n_relevant == 0].sum())
    if name == "ndcg":
        queries.by_rank, queries.gains = True, normalised_gains(queries, target.values[0])
    else:
        queries.gains = relevant
        weights /= n_relevant.clip(1, queries.depth)
    score, shares = bind_queries(score_queries, queries, processor), processor.send(weights)

    def compute() -> float:
        score()
        return sum(target.peers.gather(certain + float((queries.results * shares).sum())))

    return compute
