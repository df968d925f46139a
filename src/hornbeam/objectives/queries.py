"""Rows gathered by query, and sorted within one by their margins."""

from collections.abc import Callable

import numpy as np

from hornbeam.errors import DataError
from hornbeam.objectives.base import Target
from hornbeam.objectives.checks import require, require_columns, require_finite
from hornbeam.objectives.sweeps import LANES
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, Integers, aligned_zeros, starts_of
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import load, minimum, spread, store, where

# Lines of scratch that sorting uses: the margins, a second copy to merge into, and their places.
SORTING_LINES = 3
# Up to this many rows, comparing all with all in vectors is faster than merging.
_RUN = 64
_WORTH_SHARING = 256
_MAX_RELEVANCE = 1023


class Queries(Struct):
    """Query q's rows are ``members[starts[q] : starts[q + 1]]``.

    Index i of the team takes the queries from ``shares[i]`` to ``shares[i + 1]``, and owns
    ``scratch[i]`` and ``sorting[i]``, whose lines are each ``width`` long. ``gains`` and
    ``weights`` are by row, ``discounts`` and ``ranks`` by rank, and ``results`` by query.
    """

    scores: Floats2D
    members: Integers
    starts: Integers
    shares: Integers
    width: int
    scratch: Floats2D
    sorting: Integers
    gains: Floats
    weights: Floats
    depth: int
    discounts: Floats
    ranks: Floats
    by_rank: bool
    gradients: Floats3D
    results: Floats


def check_ranking_target(target: Target, user: str) -> None:
    if target.groups is None:
        raise DataError(f"{user} needs groups: the query of each row")
    require_columns(target, 1, user)
    require_finite(target.values, user, target.peers)
    require(target.values >= 0, target.values, user, "relevances of 0 or more", target.peers)


def check_gains(target: Target, user: str) -> None:
    needed = f"relevances of at most {_MAX_RELEVANCE:,}, since a row's gain is 2**relevance - 1"
    require(target.values <= _MAX_RELEVANCE, target.values, user, needed, target.peers)


def _members(target: Target, shuffle: bool) -> tuple[Integers, Integers]:
    """A query's order comes from its own rows alone, so it is the same on any worker."""
    groups, positions = np.asarray(target.groups), target.positions
    members = np.lexsort((groups,) if positions is None else (positions, groups))
    sizes = np.unique(groups, return_counts=True)[1]
    starts = starts_of(sizes)
    if shuffle:
        firsts = np.repeat(starts[:-1], sizes)
        draws = np.random.default_rng(0).random(sizes.max(initial=0))
        members = members[np.lexsort((draws[np.arange(len(members)) - firsts], firsts))]
    return members.astype(np.int64), starts


def gather_queries(
    target: Target,
    scores: Floats2D,
    processor: Processor,
    depth: int | None,
    lines: int,
    shuffle: bool,
) -> Queries:
    """``depth`` is the number of top ranks that count, if not all."""
    members, starts = _members(target, shuffle)
    width = -(-int(np.diff(starts).max(initial=1)) // LANES) * LANES
    ranks = np.arange(width, dtype=np.float64)
    even_cuts = np.linspace(0, len(members), processor.size + 1)
    return Queries(
        scores=scores,
        members=members,
        starts=starts,
        shares=starts.searchsorted(even_cuts).astype(np.int64),
        width=width,
        scratch=aligned_zeros((processor.size, lines * width), np.float64),
        sorting=aligned_zeros((processor.size * SORTING_LINES * width,), np.int64),
        weights=np.ones(len(members)) if target.weights is None else target.weights.astype(float),
        depth=min(depth or width, width),
        discounts=1 / np.log2(ranks + 2),
        ranks=ranks,
        results=np.zeros(len(starts) - 1),
    )


def normalised_gains(queries: Queries, relevance: Floats) -> Floats:
    """Each row's 2**relevance - 1, over its query's best discounted sum of them."""
    firsts, sizes = queries.starts[:-1], np.diff(queries.starts)
    query = np.repeat(np.arange(len(sizes)), sizes)
    rows = queries.members[np.lexsort((-relevance[queries.members], query))]
    rank, top = np.arange(len(rows)) - firsts[query], relevance[rows[firsts]][query]
    # Scaled by the query's largest power, no relevance can overflow.
    gains = np.exp2(relevance[rows] - top) - np.exp2(-top)
    best = np.add.reduceat(gains * queries.discounts[rank] * (rank < queries.depth), firsts)
    by_row = np.empty(len(rows))
    by_row[rows] = gains / np.where(best > 0, best, 1)[query]
    return by_row


def bind_queries(task: Task, queries: Queries, processor: Processor) -> Callable[[], None]:
    return processor.bind(task, queries, len(queries.members) < _WORTH_SHARING)


@helper
def read_query(queries: Queries, query: int, margins: Floats, rows: Integers) -> int:
    """Copy out a query's margins and rows, and return their number."""
    first = item(queries.starts, query)
    count = item(queries.starts, query + 1) - first
    for place in range(count):
        row = item(queries.members, first + place)
        set_item(rows, place, row)
        set_item(margins, place, item(queries.scores, row))
    return count


@helper
def _sort_runs(queries: Queries, margins: Floats, rows: Integers, count: int) -> None:
    """Sort each run into the second line, by counting the rows that come before each."""
    width = queries.width
    for block in range(0, count, LANES):
        start = block & -_RUN
        own, places = load(margins, block, LANES), load(queries.ranks, block, LANES)
        before = spread(0.0, LANES)
        for other in range(start, minimum(start + _RUN, count)):
            margin = item(margins, other)
            before += where((own < margin) | ((own == margin) & (places > other)), 1.0, 0.0)
        store(margins, 2 * width + block, before)
    for place in range(count):
        to = width + (place & -_RUN) + int(item(margins, 2 * width + place))
        set_item(margins, to, item(margins, place))
        set_item(rows, to, item(rows, place))


@helper
def sort_query(queries: Queries, margins: Floats, rows: Integers, count: int) -> None:
    """A stable merge sort, highest margin first, that never branches on a comparison."""
    _sort_runs(queries, margins, rows, count)
    source, spare, run = queries.width, 0, _RUN
    while run < count:
        for start in range(0, count, 2 * run):
            left, middle = source + start, source + minimum(start + run, count)
            right, stop = middle, minimum(start + 2 * run, count)
            for place in range(spare + start, spare + stop):
                is_higher = item(margins, minimum(right, source + stop - 1)) > item(margins, left)
                from_right = (left == middle) | (is_higher & (right < source + stop))
                taken = where(from_right, right, left)
                set_item(margins, place, item(margins, taken))
                set_item(rows, place, item(rows, taken))
                left, right = left + 1 - from_right, right + from_right
        source, spare, run = spare, source, 2 * run
    for place in range(count):
        set_item(margins, place, item(margins, source + place))
        set_item(rows, place, item(rows, source + place))
