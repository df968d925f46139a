"""Where one bin of a numeric column ends and the next begins."""

import itertools

import numpy as np

from hornbeam.data.table import SparseTable
from hornbeam.runtime.arrays import Array, Floats, Integers, Integers2D
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.memory import part

_CAP_STEPS = 5
_WORTH_COUNTING = 8192
_LARGEST = float(np.finfo(np.float64).max)


@helper
def midpoint(low: float, high: float) -> float:
    """A threshold with ``low <= threshold < high``, even for infinities and adjacent floats."""
    middle = 0.5 * max(low, -_LARGEST) + 0.5 * min(high, _LARGEST)
    return middle if low <= middle < high else low


@kernel
def _choose_edges(values: Floats, weights: Floats, budget: int, edges: Floats) -> tuple[int, int]:
    """Counts of edges and of distinct values. Overwrites the sorted values and their weights."""
    distinct = 0
    for index in range(len(values)):
        if distinct and values[index] == values[distinct - 1]:
            weights[distinct - 1] += weights[index]
        else:
            values[distinct], weights[distinct] = values[index], weights[index]
            distinct += 1

    # However common a value is, it needs one bin. So weights count up to a cap of one bin's worth.
    cap = np.inf
    for _ in range(_CAP_STEPS * (distinct > budget)):
        light, heavy = 0.0, 0
        for index in range(distinct):
            light += weights[index] if weights[index] < cap else 0.0
            heavy += weights[index] >= cap
        cap, previous = light / max(budget - heavy, 1), cap
        if cap == previous:
            break
    remaining = 0.0
    for index in range(distinct):
        remaining += min(weights[index], cap)

    count, filled = 0, 0.0
    for index in range(distinct - 1):
        filled += min(weights[index], cap)
        bins_left, following = budget - count, weights[index + 1]
        full = (filled + 0.5 * min(following, cap)) * bins_left > remaining
        # A dominant value, such as a column's zero, is set apart while there are bins to spare.
        dominant = max(following, weights[index]) >= 4 * cap and remaining < 1.25 * cap * bins_left
        if bins_left > 1 and (full or dominant or distinct - index <= bins_left):
            edges[count] = midpoint(values[index], values[index + 1])
            count, remaining, filled = count + 1, remaining - filled, 0.0
    return count, distinct


@kernel
def _choose_sparse_edges(
    stored: Floats,
    starts: Integers,
    absent: Floats,
    n_rows: int,
    budgets: Integers,
    values: Floats,
    weights: Floats,
    edges: Floats,
    counts: Integers2D,
) -> None:
    """``stored`` is sorted within each column. The columns' edges follow one another."""
    total = 0
    for column in range(len(absent)):
        first, stop = starts[column], starts[column + 1]
        lacking = n_rows - (stop - first) if absent[column] == absent[column] else 0
        size = 0
        for entry in range(first, stop + 1):
            value = stored[entry] if entry < stop else np.nan
            if lacking and not value < absent[column]:
                values[size], weights[size] = absent[column], lacking
                size, lacking = size + 1, 0
            if value == value:
                values[size], weights[size] = value, 1.0
                size += 1
        free = part(edges, total, len(edges) - total)
        count, distinct = _choose_edges(part(values, 0, size), weights, budgets[column], free)
        counts[column, 0], counts[column, 1] = count, distinct
        total += count


def sparse_edges(table: SparseTable, span: slice, budgets: Integers) -> list[tuple[Floats, int]]:
    """`choose_edges` for adjacent features at once, if rows are unweighted and no value special."""
    starts = table.by_column.indptr[span.start : span.stop + 1].astype(np.int64)
    stored = table.by_column.data[starts[0] : starts[-1]].copy()
    starts -= starts[0]
    for first, stop in itertools.pairwise(starts.tolist()):
        stored[first:stop].sort()
    scratch = np.empty((2, np.diff(starts).max() + 1))
    edges, counts = np.empty(len(stored)), np.empty((len(starts) - 1, 2), np.int64)
    described = stored, starts, table.absent[span], table.n_rows, budgets[span]
    _choose_sparse_edges(*described, scratch[0], scratch[1], edges, counts)
    ends = counts[:, 0].cumsum()
    edges = edges[: ends[-1]].copy()
    return [
        (edges[end - count : end], distinct)
        for end, (count, distinct) in zip(ends.tolist(), counts.tolist(), strict=True)
    ]


def sorted_numbers(values: Array, weights: Floats | None, special: Floats) -> tuple[Floats, Floats]:
    """Copies of the values that have a place in the numeric order, and of their weights."""
    if len(special):
        ordinary = ~np.isin(values, special)
        values, weights = values[ordinary], None if weights is None else weights[ordinary]
    if weights is None:
        values = np.sort(values)
    else:
        order = values.argsort()
        values, weights = values[order], weights[order]
    values = values[: values.searchsorted(np.inf, "right")]
    if weights is None:
        values, weights = _counted(values)
    return values.astype(np.float64, copy=False), weights[: len(values)]


def _counted(values: Array) -> tuple[Array, Floats]:
    """Sorted values with weights, and without their repeats if those are most of them."""
    changes = values[1:] != values[:-1]
    if len(values) < _WORTH_COUNTING or 8 * np.count_nonzero(changes) > len(values):
        return values, np.ones(len(values))
    firsts = np.concatenate([[0], changes.nonzero()[0] + 1])
    return values[firsts], np.diff(firsts, append=len(values)).astype(np.float64)


def choose_edges(values: Floats, weights: Floats, budget: int) -> tuple[Floats, int]:
    """Edges of at most ``budget`` bins of like weight, and the number of distinct values."""
    edges = np.empty(min(budget, len(values)))
    count, distinct = _choose_edges(values, weights, budget, edges)
    return edges[:count], distinct
